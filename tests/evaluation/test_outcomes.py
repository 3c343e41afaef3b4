"""A true model is not blamed for rows that were chosen by their outcome, and a false one still is."""

import numpy as np
import pandas as pd
import pytest

import coverfold as cf
from tests.cases import MANIFOLDS, regression
from tests.evaluation.rows import ball, check


@pytest.fixture(scope="module")
def model():
    return ball(np.random.default_rng(0).normal(size=9999))


def linear(rows, seed=1):
    rng = np.random.default_rng(seed)
    predicted = rng.random(rows)
    return predicted, predicted + rng.normal(size=rows)


@pytest.mark.parametrize(
    "function",
    [
        lambda y, _: y,
        lambda y, _: np.round(y**2, 1),
        lambda y, _: np.floor(y),
        lambda y, _: np.where(y > 2, "extreme", "usual"),
        lambda y, _: abs(y) > 1.5,
        lambda y, predicted: abs(y - predicted),
    ],
)
@pytest.mark.parametrize("rows", [300, 3000])
def test_a_function_of_the_response_gives_no_finding(model, function, rows):
    predicted, y = linear(rows)
    result = cf.evaluate(model, predicted, y, by=function(y, predicted), volume_rows=0)
    assert result.by_group["high"].min() < 0.9
    assert result.by_group["is_outcome"].all()
    assert result.status == "holds"
    assert "follows from the response" in repr(result)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("cylinder", lambda y: y[:, 1]),
        ("cylinder", lambda y: y[:, 1] * np.sin(np.radians(y[:, 0]))),
        ("sphere", lambda y: cf.Sphere.to_lat_lon(y)[1]),
        ("spd", np.linalg.det),
        ("rotations", lambda y: cf.Rotations().to_euler(y, convention="bunge", period=360)[:, 2]),
    ],
)
def test_on_other_manifolds(name, function):
    X, y = regression(MANIFOLDS[name], 1500, np.random.default_rng(0), noise=0.4)
    model = cf.ConformalPartition(MANIFOLDS[name], random_state=0).fit(X[:500], y[:500])
    by = {"outcome": function(y[500:]), "covariate": X[500:, 0], "foreseen": X[500:].sum(axis=1)}
    groups = cf.evaluate(model, X[500:], y[500:], by=by, volume_rows=0).by_group
    assert groups["is_outcome"].tolist() == (groups["column"] == "outcome").tolist()


@pytest.mark.parametrize("shift", [2, 4, 20])
def test_a_broken_station_is_still_found(model, shift):
    rng = np.random.default_rng(0)
    broken = rng.random(2000) < 0.1
    result = check(model, rng.normal(size=2000) + shift * broken, by=broken)
    assert result.by_group["too_low"].tolist() == [False, True]


def test_a_covariate_that_decides_the_response_is_still_judged(model):
    x = pd.DataFrame({"x": np.random.default_rng(0).normal(size=1000)})
    result = cf.evaluate(model, np.zeros(1000), x["x"], covariates=x, by="x", volume_rows=0)
    assert result.by_group["too_low"].any()


@pytest.mark.parametrize("key", [lambda y, _: y, lambda y, _: -y.round(1), lambda y, p: abs(y - p)])
def test_rows_sorted_by_their_outcome_do_not_drift(model, key):
    predicted, y = linear(3000)
    y = y.round(1)
    order = np.argsort(key(y, predicted), kind="stable")
    result, unsorted = (cf.evaluate(model, predicted[o], y[o], volume_rows=0) for o in (order, slice(None)))
    assert (result.status, result.drift.detected, result.to_dict()["drift"]["p_value"]) == (
        "holds",
        False,
        None,
    )
    assert result.interval == pytest.approx(unsorted.interval, abs=0.003)
    assert "sorted by their response" in cf.plots.report_page(result)


def test_a_response_that_grows_with_time_still_drifts(model):
    time = np.arange(2000.0)
    result = cf.evaluate(model, time, time + 3 * (time > 1200) + np.sin(time) / 3, volume_rows=0)
    assert result.drift.detected
