"""Every estimator runs where nothing is writable, from several threads at once, and after a fork."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import coverfold as cf
from tests.cases import regression

X, Y = np.arange(1.0, 9)[:, None], np.array([3.0, 8, 2, 9, 5, 12, 6, 1])
QUERIES = np.array([[3.5], [4.5], [6.5]])


class Case(NamedTuple):
    fit: Callable  # From X and y to a fitted model
    ask: Callable  # From the model and queries to one number each, by way of its compiled kernels
    expected: list  # At QUERIES, after fitting X and Y


CASES = {
    "partition": Case(
        lambda X, y: cf.ConformalPartition(bins=[[0, 4, 6, 9]], bandwidth=2, n_jobs=2).fit(X, y),
        lambda model, queries: model.p_value(queries, np.full(len(queries), 10.0)),
        [1 / 4, 2 / 3, 4 / 4],
    ),
    "neighbours": Case(
        lambda X, y: cf.PNNRegressor(k=2, n_jobs=2).fit(X, y),
        lambda model, queries: model.predict(queries),
        [6, 7, 6],  # The mean of the two nearest rows on each side
    ),
}
every_case = pytest.mark.parametrize("name", CASES)


def answers(name, copies=1):
    case = CASES[name]
    model = case.fit(np.tile(X, (copies, 1)), np.tile(Y, copies))
    return case.ask(model, np.tile(QUERIES, (copies, 1))).tolist()


def forest_predictions():
    X, Y = regression(cf.Circle(period=360), 400, np.random.default_rng(0))
    return cf.ConformalForest(cf.Circle(period=360), random_state=0).fit(X, Y).predict(X[:5]).tolist()


def test_nothing_needs_to_be_writable(tmp_path):
    # Permissions do not bind root, so files stand where the cache folders would have to be.
    package = shutil.copytree(
        Path(cf.__file__).parent, tmp_path / "coverfold", ignore=shutil.ignore_patterns("__pycache__")
    )
    for marker in [*package.rglob("__init__.py")]:
        (marker.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "XDG"))}
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(Path(__file__).parents[1])}
    program = (
        "import json; from tests.test_running import CASES, answers, cf, forest_predictions;"
        "print(json.dumps([cf.__file__, {name: answers(name) for name in CASES}, forest_predictions()]))"
    )
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    source, found, predictions = json.loads(run.stdout)
    assert Path(source).parent.samefile(package)
    assert not [*tmp_path.rglob("*.nbi")]
    assert found == {name: pytest.approx(case.expected) for name, case in CASES.items()}
    assert predictions == forest_predictions()  # Freshly compiled kernels round just as cached ones do.


@every_case
def test_threads_may_share_a_model(name):
    case = CASES[name]
    model = case.fit(X, Y)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: case.ask(model, QUERIES), range(400)):
            assert found == pytest.approx(case.expected)


@every_case
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_still_work_after_a_fork(name):
    copies = 1000  # Enough rows for the work to be spread over threads
    before, context = answers(name, copies), multiprocessing.get_context("fork")
    child = context.Process(target=lambda: sys.exit(answers(name, copies) != before), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
