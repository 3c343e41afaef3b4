"""Files that were damaged or edited. A crash or a hang here ends the test run."""

import faulthandler
import io
import json
import pickle
import tracemalloc
import warnings
import zipfile
from collections import Counter

import numpy as np
import pytest
from numpy.lib import format as npy

import coverfold as cf
from coverfold.compute.threads import thread_count
from coverfold.io.model import archive
from coverfold.io.model.records import record
from tests.io.corruptions import damage_bytes, edit, pack, unpack, with_field
from tests.io.models import NAMES, answers, assert_same, fitted_models, load, save, table

ROWS = table(4, 1)


@pytest.fixture
def path(tmp_path):
    faulthandler.dump_traceback_later(600, exit=True, file=2)
    yield tmp_path / "model.coverfold"
    faulthandler.cancel_dump_traceback_later()


def saved(name, path):
    save(fitted_models()[name], path)
    return path.read_bytes()


def refusal(path, content):
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=path.name) as caught:
            cf.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    return str(caught.value)


def test_a_thousand_corruptions_are_refused_or_change_nothing(path):
    outcomes = Counter()
    for number, name in enumerate(NAMES):
        content, expected = saved(name, path), answers(fitted_models()[name], *ROWS, volumes=False)
        for seed in range(100):
            rng = np.random.default_rng([number, seed])
            path.write_bytes(damage_bytes(content, rng) if seed % 3 else pack(edit(content, rng)))
            try:
                model = load(path, name)
            except ValueError:
                outcomes["refused"] += 1
            else:
                outcomes["same"] += 1
                assert_same(answers(model, *ROWS, volumes=False), expected)
    assert outcomes.total() >= 1000
    assert outcomes["refused"] > outcomes["same"] > 0


@pytest.mark.parametrize("name", NAMES)
def test_an_edit_under_fresh_checksums_cannot_crash_or_hang(name, path):
    content, outcomes = saved(name, path), Counter()
    for seed in range(40):
        path.write_bytes(pack(edit(content, np.random.default_rng(seed)), sign=True))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The numbers may now be infinite.
            try:
                answers(load(path, name), *ROWS, volumes=False)
                outcomes["answered"] += 1
            except ValueError:
                outcomes["refused"] += 1
    assert outcomes.keys() == {"answered", "refused"}


def test_the_message_says_what_is_wrong(path, monkeypatch):
    content = saved("pnn_forest", path)
    members = unpack(content)
    for length in (0, 2, 100, len(content) - 1):
        assert "is cut short" in refusal(path, content[:length])
    assert "is not a coverfold model" in refusal(path, pickle.dumps(fitted_models()["pnn_forest"]))
    assert "is not a coverfold model" in refusal(path, pack({"sheet.xml": b""}))
    assert "is damaged or was altered" in refusal(path, content.replace(b'"fitted_k":5', b'"fitted_k":6'))
    other_k = members["model.json"].replace(b'"fitted_k":5', b'"fitted_k":6')
    assert "was altered after it was saved" in refusal(path, pack(members | {"model.json": other_k}))
    assert "is newer" in refusal(path, pack({"model.json": b'{"coverfold_format": 3}'}))
    monkeypatch.setattr(archive, "MOST_BYTES", len(content) - 1)
    assert "is oversized" in refusal(path, content)


def test_a_kind_from_a_later_release_is_called_newer(path):
    members = unpack(with_field(saved("pnn_forest", path), "index", {"record": "later/1", "fields": {}}))
    document = json.loads(members["model.json"]) | {"written_by": "99.0.0"}
    assert "is newer" in refusal(
        path, pack(members | {"model.json": json.dumps(document).encode()}, sign=True)
    )


def test_declared_sizes_allocate_nothing(path):
    members = unpack(saved("pnn_forest", path))
    for name, cause in (("model.json", "is oversized"), ("arrays/0.npy", "is compressed")):
        bomb = pack(members | {name: bytes(2**25 + 1)}, compression=zipfile.ZIP_DEFLATED)
        assert cause in refusal(path, bomb)
    overlapping = bytearray(pack(members))
    size_of_last = overlapping.rfind(b"PK\x01\x02") + 20
    overlapping[size_of_last : size_of_last + 8] = (2**30).to_bytes(4, "little") * 2
    assert "claim more bytes" in refusal(path, overlapping)
    for shape, cause in (((10**12,), "is not that size"), ((10**12, 0), "is oversized")):
        header = io.BytesIO()
        npy.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
        assert cause in refusal(path, pack(members | {"arrays/0.npy": header.getvalue()}, sign=True))


def test_loading_runs_no_code(path):
    class Touch:
        def __reduce__(self):
            return path.with_name("touched").touch, ()

    content = saved("pnn_forest", path)
    assert "array of type object" in refusal(
        path, with_field(content, "embedded_responses", lambda _: [Touch()])
    )
    for name in ("os:system", "builtins.eval", "conformal.sets:PredictionSets"):
        assert "no kind of record" in refusal(path, with_field(content, "k", record(name, {})))
    assert "pnn_regressor/1 has no field predict" in refusal(path, with_field(content, "predict", 1))
    assert list(path.parent.iterdir()) == [path]


def manifold(name, **fields):
    return record(f"{name.lower()}/1", fields)


def bits(name, **state):
    pairs = {"dict": [["bit_generator", name], ["has_uint32", 0], ["uinteger", 0]]}
    pairs["dict"].append(["state", {"dict": list(state.items())}])
    return {"random": {"kind": "BitGenerator", "state": pairs}}


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("name", "route", "value", "cause"),
    [
        ("pnn_forest", "manifold", manifold("Torus", n=10**9, period=1, centred=False), "is oversized"),
        ("pnn_forest", "fitted_manifold", manifold("SPD", n=10**4), "is oversized"),
        ("pnn_forest", "k", [manifold("Sphere", dim=20_000)] * 100, "is oversized"),
        ("pnn_forest", "manifold", manifold("Rotations", symmetry="C999999", side="right"), "1 to 24 folds"),
        ("pnn_forest", "fitted_manifold", manifold("Sphere", dim=5), "responses"),
        ("pnn_forest", "k", nested(100), "nested"),
        ("pnn_forest", "fitted_k", "five", "another type"),
        ("pnn_forest", "n_jobs", "all", "n_jobs"),
        ("pnn_forest", "periodic", {"dict": [[2**61, 1]]}, "names or positions"),
        ("pnn_forest", "random_state", bits("MT19937", key=[1] * 624, pos=10**9), "position"),
        ("pnn_forest", "random_state", bits("PCG64", state=0, inc=0), "a generator that moves"),
        ("pnn_forest", "forest.members", lambda members: members[:, :-1], "members"),
        ("pnn_forest", "forest.nodes", lambda n: np.where(n[:, :1] < 0, n * n * n, n), "rows in leaves"),
        ("pnn_forest", "index.values", {"array": 0}, "one use of each array"),
        ("partition", "densities.offsets", lambda offsets: offsets + 1, "cells that hold every row"),
        ("partition", "partition.feature", lambda columns: columns + 9 * (columns >= 0), "boxes cut on"),
        ("conformal_forest", "density.pilot.forest.trees.roots", np.zeros_like, "end to end"),
        ("conformal_forest", "density.pilot.forest.trees.start", np.zeros_like, "a bag for each tree"),
        ("conformal_forest", "density.pilot.forest.trees.row_count", 2**31 - 1, "detrended"),
        ("conformal_forest", "density.networks.manifold", manifold("Euclidean", n=2), "manifold"),
        ("conformal_forest", "density.networks.weights", lambda weights: weights[:0], "one network"),
        ("forest_regressor", "scales", lambda scales: scales[1:], "scales"),
        ("online", "model", None, "a conformal model"),
    ],
)
def test_state_that_would_mislead_a_kernel_or_exhaust_the_machine(name, route, value, cause, path):
    assert cause in refusal(path, with_field(saved(name, path), route, value))


def test_settings_in_a_file_start_no_work(path):
    path.write_bytes(with_field(saved("online", path), "window", 10**15))
    assert len(cf.load(path).recent_) == len(fitted_models()["online"].recent_)
    path.write_bytes(with_field(saved("partition", path), "n_jobs", 10**9))
    assert thread_count(cf.load(path).n_jobs) == 8 * thread_count(-1)
