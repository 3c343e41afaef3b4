"""What each kind of record holds is fixed, whatever becomes of the classes."""

import json
from copy import copy
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest

import coverfold as cf
from coverfold.io.model.records import ESTIMATORS, KINDS, RECORDS, UPGRADES, attributes, evaluator, record
from tests.io.corruptions import pack, unpack
from tests.io.models import fitted_models, save, table
from tests.io.saved.write import write_command

SAVED = Path(__file__).parent / "saved"
LISTED = {kind: names for kind, *names in map(str.split, (SAVED / "records.txt").read_text().splitlines())}


def test_records_have_the_listed_fields():
    """A line of a released kind never changes. A record with other fields is a new version, on a new line."""
    assert {kind: sorted(attributes(kind)) for kind in KINDS.values()} == {
        kind: names for kind, names in LISTED.items() if kind not in UPGRADES
    }


@pytest.mark.parametrize("kind", KINDS.values())
def test_a_record_holds_every_field_of_its_class(kind):
    cls, held = evaluator(kind), sorted(attributes(kind).values())
    assert KINDS[f"{cls.__module__}:{cls.__qualname__}"] == kind
    if is_dataclass(cls):
        assert held == sorted(field.name for field in fields(cls) if field.init)


def records_in(node):
    if isinstance(node, dict) and "record" in node:
        yield node
    for part in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from records_in(part)


def document_of(path):
    return json.loads(unpack(path.read_bytes())["model.json"])


def rewrite(path, document):
    members = unpack(path.read_bytes()) | {"model.json": json.dumps(document).encode()}
    path.write_bytes(pack(members, sign=True))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.coverfold"


@pytest.fixture
def edit_table(monkeypatch):
    """Stands for a later release, in which an estimator's kind has another entry."""

    def edit(kind, entry):
        monkeypatch.setitem(RECORDS, kind, entry)
        monkeypatch.setitem(ESTIMATORS, kind, entry)
        monkeypatch.setitem(KINDS, f"coverfold.{entry[0]}", kind)
        attributes.cache_clear()

    yield edit
    attributes.cache_clear()


def test_the_files_of_the_releases_hold_every_kind():
    """A new kind of record needs a model in `tests.io.saved.write`, and so a file."""
    paths = [*SAVED.rglob("*.coverfold"), *SAVED.rglob("*.model")]
    assert {node["record"] for node in records_in([*map(document_of, paths)])} == set(LISTED)


def test_every_manifold_states_a_kind_of_its_own():
    public = [getattr(cf, name) for name in cf.__all__ if name[0].isupper()]
    manifolds = {cls for cls in public if issubclass(cls, cf.Manifold)} - {cf.Manifold}
    assert manifolds == {evaluator(cls.record_kind) for cls in manifolds}


def test_state_that_no_field_holds_is_refused(path, monkeypatch):
    model = copy(fitted_models()["pnn_forest"])
    model.later_ = None
    with pytest.raises(ValueError, match=r"pnn_regressor/1 has no field for PNNRegressor\.later_"):
        cf.save(model, path)
    monkeypatch.setitem(cf.PNNRegressor.__annotations__, "constant_", int)
    monkeypatch.setattr(cf.PNNRegressor, "constant_", 3, raising=False)
    with pytest.raises(ValueError, match=r"no field for PNNRegressor\.constant_"):
        cf.save(fitted_models()["pnn_forest"], path)


def test_no_field_has_a_default(path):
    save(fitted_models()["conformal_forest"], path)
    document = document_of(path)
    for node in {node["record"]: node for node in records_in(document)}.values():
        for name in list(node["fields"]):
            value = node["fields"].pop(name)
            rewrite(path, document)
            with pytest.raises(ValueError, match=f"{node['record']} lacks the field {name}$"):
                cf.load(path)
            node["fields"][name] = value


def test_each_constant_of_the_support_is_in_the_file(path):
    cls, held = evaluator("support/1"), attributes("support/1")
    constants = {field.name: field.default for field in fields(cls) if field.default is not MISSING}
    save(fitted_models()["conformal_forest"], path)
    document = document_of(path)
    supports = [node for node in records_in(document) if node["record"] == "support/1"]
    assert supports
    assert constants
    for node in supports:
        assert {
            held[name]: value for name, value in node["fields"].items() if held[name] in constants
        } == constants
        node["fields"] |= {
            name: type(value)(0.9 * value)
            for name, value in node["fields"].items()
            if held[name] in constants
        }
    rewrite(path, document)
    cf.save(cf.load(path), path)
    assert document_of(path) == document  # The file's values were used, and not the class's.


def test_a_renamed_attribute_changes_no_file(path, edit_table):
    model = fitted_models()["likelihood_ratio"]
    cf.save(model, path)
    before, (home, names) = path.read_bytes(), RECORDS["likelihood_ratio/1"]
    old = attributes("likelihood_ratio/1")["effective_size"]
    edit_table("likelihood_ratio/1", (home, names.replace(f"={old}", "=renamed_")))
    loaded = cf.load(path)
    assert loaded.renamed_ == getattr(model, old)
    cf.save(loaded, path)
    assert path.read_bytes() == before


def test_an_upgrade_replaces_a_retired_version(path, edit_table, monkeypatch):
    def upgrade(old, arrays):
        arrays.append(np.arange(len(arrays[old["coefficients"]["array"]])))
        return record("likelihood_ratio/2", old | {"added": {"array": len(arrays) - 1}})

    model, X = fitted_models()["likelihood_ratio"], table(6, 1)[0]
    cf.save(model, path)
    home, names = RECORDS["likelihood_ratio/1"]
    edit_table("likelihood_ratio/2", (home, f"{names} added=added_"))
    monkeypatch.setitem(UPGRADES, "likelihood_ratio/1", upgrade)
    for old in (path, SAVED / "0.1.0" / "likelihood_ratio.coverfold"):
        assert cf.load(old).added_[:3].tolist() == [0, 1, 2]
    np.testing.assert_array_equal(cf.load(path).predict(X), model.predict(X))


@pytest.mark.parametrize("kind", ["table_model/1", "conformal_partition/1", "covariates/1", "euclidean/1"])
def test_a_later_version_of_a_record_is_called_newer(kind, tmp_path):
    write_command(tmp_path)
    path = tmp_path / "dates_and_labels.model"
    later = kind.replace("/1", "/10")
    rewrite(path, json.loads(json.dumps(document_of(path)).replace(kind, later)))
    with pytest.raises(ValueError, match=f"is newer than this coverfold: it holds {later}, not {kind}"):
        cf.load(path)
