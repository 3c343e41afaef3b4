import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation
from sklearn.linear_model import LinearRegression

import coverfold as cf
from tests.cases import MANIFOLDS, regression
from tests.evaluation.rows import ball, check


@pytest.fixture(scope="module")
def uneven():
    """One width for all rows, though the errors are three times as wide where `x` exceeds 0.8."""

    def rows(count, rng):
        X = pd.DataFrame({"x": rng.uniform(size=count), "z": rng.normal(size=count)})
        X["site"] = rng.choice(["north", "south", "east"], count)
        return X, rng.normal(size=count) * np.where(X["x"] > 0.8, 3, 1)

    rng = np.random.default_rng(0)
    model = cf.ConformalRegressor(lambda X: np.zeros(len(X)), shape="ball").conformalize(*rows(1999, rng))
    return model, *rows(4000, rng)


def test_counts_are_those_of_the_sets_at_every_level(uneven):
    model, X, y = uneven
    result = cf.evaluate(model, X, y, confidence_level=0.8, by="site")
    inside = model.predict_set(X, 0.8).contains(y)
    assert (result.rows, result.covered, result.coverage) == (4000, inside.sum(), inside.mean())
    expected = pd.Series(inside).groupby(X["site"]).agg(["size", "mean"])
    assert result.by_group["group"].tolist() == expected.index.tolist()
    np.testing.assert_array_equal(result.by_group[["rows", "coverage"]], expected)
    for level, coverage in result.calibration[["level", "coverage"]].to_numpy()[::7]:
        assert coverage == model.predict_set(X, level).contains(y).mean()


def test_bins_and_the_worst_slice_find_the_hard_rows(uneven):
    model, X, y = uneven
    result = cf.evaluate(model, X, y, by=["x", "site"])
    bins = result.by_group.query("column == 'x'")
    assert bins["rows"].sum() == 4000
    assert bins["too_low"].tolist() == [False] * 4 + [True]
    edge = float(bins["group"].iloc[-1].split()[0])
    assert bins["coverage"].iloc[-1] == model.predict_set(X).contains(y)[X["x"] >= edge].mean()
    worst, truth = result.worst_slice, 2 * stats.norm.cdf(result.volume / 2 / 3) - 1
    assert (worst.column, worst.too_low, result.status) == ("x", True, "caution")
    assert float(worst.values.removesuffix(" and over")) == pytest.approx(0.8, abs=0.025)
    assert worst.interval[0] < truth < worst.interval[1]
    assert f"x is {worst.values}" in result.verdict
    assert all(word in str(result) for word in ("north", "too low", "Worst slice", "a sample of 500 rows"))


def test_a_slice_of_an_angle_may_cross_north():
    rng = np.random.default_rng(0)
    predicted = rng.uniform(0, 360, 6000)
    observed = predicted + rng.normal(size=6000) * np.where((predicted + 36) % 360 < 72, 20, 5)
    model = cf.conformalize(cf.Circle(period=360), predicted[:2000], observed[:2000] % 360, shape="ball")
    worst = cf.evaluate(model, predicted[2000:], observed[2000:]).worst_slice
    start, stop = map(float, worst.values.split(" round to under "))
    assert (start, stop) == pytest.approx((324, 36), abs=6)


def test_volume_is_a_sample_with_a_standard_error_that_holds_the_mean():
    rng = np.random.default_rng(0)
    spread = rng.uniform(1, 5, 3000)
    variance, y = spread[:, None, None] ** 2, spread * rng.normal(size=3000)
    model = cf.conformalize(None, 0 * y[:999], y[:999], shape="ellipsoid", covariance=variance[:999])
    volumes = model.predict_set(0 * y, covariance=variance).volume()
    some = check(model, y, covariance=variance, volume_rows=200, by=spread > 3)
    assert abs(some.volume - volumes.mean()) < 3 * some.volume_error
    assert some.volume_error == pytest.approx(volumes.std() * (1 / 200 - 1 / 3000) ** 0.5, rel=0.15)
    by_group = [volumes[spread <= 3].mean(), volumes[spread > 3].mean()]
    assert (abs(some.by_group["volume"] - by_group) < 3 * some.by_group["volume_error"]).all()
    every = check(model, y, covariance=variance, volume_rows=10_000)
    assert (every.volume, every.median_volume) == pytest.approx((volumes.mean(), np.median(volumes)))
    assert (every.volume_error, every.volume_rows) == (0, 3000)


@pytest.mark.parametrize("manifold", [cf.Circle(period=360), cf.Euclidean()])
def test_whole_sets_are_called_so_and_are_strict_json(manifold):
    model = cf.conformalize(manifold, np.zeros(5), np.arange(5.0), shape="ball")
    with pytest.warns(UserWarning, match="at least 9 are needed"):
        result = cf.evaluate(model, np.zeros(200), np.linspace(0, 300, 200))
    assert (result.coverage, result.nearly_whole, result.status) == (1, 1, "caution")
    assert result.volume == pytest.approx(manifold.volume)
    assert "say little" in json.loads(json.dumps(result.to_dict(), allow_nan=False))["verdict"]


@pytest.mark.parametrize(
    ("scale", "status", "words"), [(1, "holds", "agrees"), (1.5, "fails", "too low"), (0.6, "holds", "above")]
)
def test_verdicts(scale, status, words):
    model = ball(stats.norm.ppf(np.arange(1, 2000) / 2000))
    result = check(model, scale * np.random.default_rng(0).normal(size=2000))
    assert result.status == status
    assert words in result.verdict


def test_an_unlucky_calibration_is_not_passed_in_silence():
    result = check(ball(np.linspace(0, 1.5, 49)), np.random.default_rng(0).normal(size=5000))
    assert result.fitted_interval[1] < 0.85 < 0.9 < result.interval[1]
    assert (result.status, "falls short" in result.verdict) == ("caution", True)


@pytest.mark.parametrize("count", [1, 2, 3, 17, 41])
def test_a_few_rows_say_little(count):
    result = check(
        ball(np.linspace(0, 1, 99)), np.r_[5.0, np.zeros(count - 1)], volume_rows=5, by=["a"] * count
    )
    assert result.covered == count - 1
    assert result.status != "fails"
    assert not result.drift.detected
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("name", MANIFOLDS)
def test_every_manifold_with_examples_that_are_the_rows_named(name):
    manifold, rng = MANIFOLDS[name], np.random.default_rng(0)
    predicted, y = regression(manifold, 400, rng)[1], regression(manifold, 400, rng)[1]
    model = cf.conformalize(manifold, predicted[:199], y[:199], shape="ball")
    result = cf.evaluate(model, predicted[199:], y[199:], volume_rows=4)
    assert result.covered == model.predict_set(predicted[199:]).contains(y[199:]).sum()
    for examples, inside in ((result.typical, True), (result.missed, False)):
        assert examples.sets.contains(examples.observed).tolist() == [inside] * 4
        np.testing.assert_allclose(examples.observed, y[199:][examples.rows], atol=1e-9)


def test_scipy_rotations():
    predicted, y = (Rotation.random(150, rng=seed) for seed in (0, 1))
    model = cf.conformalize(cf.Rotations(), predicted[:99], y[:99], shape="ball")
    result = cf.evaluate(model, predicted[99:], y[99:], volume_rows=2)
    assert result.covered == model.predict_set(predicted[99:]).contains(y[99:]).sum()


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("kind", ["forest", "partition", "wrapper", "strata"])
def test_every_model_agrees_with_its_sets_and_is_unchanged(kind, online):
    X, y = regression(cf.Euclidean(), 900, np.random.default_rng(0))
    old, new = (
        {"strata": X[rows, 0] > 0} if kind == "strata" else {} for rows in (slice(500), slice(500, None))
    )
    model = {
        "forest": cf.ConformalForest(random_state=0),
        "wrapper": cf.ConformalRegressor(LinearRegression().fit(X, y), shape="ellipsoid", random_state=0),
    }.get(kind, cf.ConformalPartition(random_state=0))
    model, level = model.fit(X[:500], y[:500], **old), (0.8,)
    if online:
        model, level = cf.OnlineConformal(model, 0.8).update(X[:500], y[:500] + 0.2, **old), ()
    before = dict(vars(model))
    result = cf.evaluate(model, X[500:], y[500:], *level, by=1, volume_rows=8, **new)
    assert all(value is before[name] for name, value in vars(model).items())
    assert result.covered == model.predict_set(X[500:], *level, **new).contains(y[500:]).sum()
    assert (result.confidence_level, "online" in result.verdict) == (0.8, online)
    assert result.missed.sets.contains(result.missed.observed).sum() == 0
    assert 20 < result.effective_ranked <= 500


def test_each_stratum_rests_on_its_own_calibration():
    rng = np.random.default_rng(0)
    model = ball(rng.normal(size=2018), strata=["few"] * 19 + ["many"] * 1999)
    strata = np.tile(["few", "many"], 2000)
    few, many = check(model, rng.normal(size=4000), strata=strata, by=strata).by_group.itertuples()
    assert few.high - few.low > 3 * (many.high - many.low)


def test_covariates_and_ratios_of_saved_predictions():
    rng = np.random.default_rng(0)
    X, ratio = pd.DataFrame({"lead": rng.integers(1, 4, 600)}), rng.uniform(0.5, 2, 600)
    y = X["lead"] * rng.normal(size=600)
    model = cf.conformalize(None, 0 * y, y, shape="ellipsoid", X=X, likelihood_ratio=ratio, random_state=0)
    result = check(model, y, covariates=X, likelihood_ratio=ratio, by="lead", volume_rows=60)
    assert result.covered == model.predict_set(0 * y, X=X, likelihood_ratio=ratio).contains(y).sum()
    assert result.by_group["group"].tolist() == ["1", "2", "3"]
    assert result.by_group["volume"].is_monotonic_increasing


def test_ways_to_say_by_agree_and_match_rows_by_position(uneven):
    model, X, y = uneven
    expected, backwards = cf.evaluate(model, X, y, by="site").to_dict(), X.set_index(X.index[::-1])
    for frame, by in (
        (backwards, backwards["site"]),
        (X, {"site": X["site"].tolist()}),
        (X, X[["site"]].astype("category")),
        (pl.from_pandas(X), ["site"]),
    ):
        assert cf.evaluate(model, frame, y, by=by).to_dict() == expected


def test_dates_and_missing_values_in_by():
    days = pd.date_range("2020-01-01", periods=100)
    by = {"day": days, "site": ["a", None] * 50, "few": pd.array([1, 10, 2, None] * 25), "none": [None] * 100}
    groups = (
        check(ball(np.arange(99.0)), np.arange(100.0), by=by).by_group.groupby("column")["group"].agg(list)
    )
    assert groups["day"][:2] == ["before 2020-01-21", "2020-01-21 to under 2020-02-10"]
    assert groups[["site", "few", "none"]].tolist() == [
        ["a", "(missing)"],
        ["1", "2", "10", "(missing)"],
        ["(missing)"],
    ]


def test_later_changes_to_the_rows_change_no_result():
    predicted, y = np.zeros(300), np.random.default_rng(0).normal(size=300)
    result = cf.evaluate(ball(y), predicted, y)
    observed = result.missed.observed.copy()
    predicted += 9
    y += 9
    assert (result.missed.sets.centre == 0).all()
    np.testing.assert_array_equal(result.missed.observed, observed)


def test_a_warning_names_the_true_row():
    model, strata = ball(np.arange(99.0), strata=["a"] * 99), ["a"] * 70 + ["b"] + ["a"] * 29
    with warnings.catch_warnings(record=True, action="always") as caught:
        check(model, np.arange(100.0), strata=strata)
    assert {str(warning.message).split(":")[0] for warning in caught} == {"strata, row 70"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "sight"}, "by names the column 'sight', but X has the columns"),
        ({"by": ["x", "sight"]}, "'sight'"),
        ({"by": [1, 2, 3]}, "numbers of rows differ"),
        ({"by": np.zeros((4000, 2))}, "one value a row"),
        ({"by": np.arange(4000).astype(str)}, "over 1,000 different labels"),
        ({"groups": [1, None] * 2000}, "groups, row 1"),
        ({"confidence_level": 90}, "strictly between 0 and 1"),
        ({"volume_rows": -1}, "volume_rows"),
    ],
)
def test_bad_arguments(uneven, options, message):
    with pytest.raises(ValueError, match=message):
        cf.evaluate(*uneven, **options)


def test_what_cannot_be_evaluated(uneven):
    model, X, y = uneven
    with pytest.raises(ValueError, match="no rows"):
        cf.evaluate(model, X[:0], y[:0], by="site")
    with pytest.raises(ValueError, match="LinearRegression gives no prediction sets"):
        cf.evaluate(LinearRegression(), X, y)
    with pytest.raises(ValueError, match=r"aims at 0\.9"):
        cf.evaluate(cf.OnlineConformal(model), X, y, 0.8)
