"""Regions on series and clusters, against the variances that the known noise gives."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

import coverfold as cf

LINE = np.linspace(-1, 1, 6)[:, None]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def wander(rho, rows, rng):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=rows + 200))[200:]


def long_memory(hurst, columns, rng):
    """A thousand rows of fractional Gaussian noise."""
    powers = abs(np.arange(-1, 1001)) ** (2 * hurst)
    return np.linalg.cholesky(toeplitz(np.diff(powers, 2) / 2)) @ rng.normal(size=(1000, columns))


def fit(X, y, manifold=None, **rows):
    return cf.ForestRegressor(manifold=manifold, random_state=0, n_jobs=1).fit(X, y, **rows)


def covered(region, truth):
    low, high = region.intervals().T
    return np.mean((low <= truth) & (truth <= high))


def series(rng):
    x = wander(0.9, 800, rng)
    return x[:, None], np.sin(x) + wander(0.9, 800, rng), {}


def shuffled_series(rng):
    X, y, _ = series(rng)
    order = rng.permutation(800)
    return X[order], y[order], {"time": pd.Timestamp("2024") + pd.to_timedelta(order, "h")}


def clusters(rng):
    groups = rng.permutation(np.arange(800) % 40)
    x = rng.normal(size=40)[groups] + 0.4 * rng.normal(size=800)
    return (
        x[:, None],
        np.sin(x) + rng.normal(size=40)[groups] + 0.5 * rng.normal(size=800),
        {"groups": groups},
    )


@pytest.mark.parametrize(
    ("draw", "variance"), [(series, 19 / 800), (shuffled_series, 19 / 800), (clusters, 1 / 40)]
)
def test_intervals_cover_and_are_as_wide_as_the_mean_of_the_noise_implies(rng, draw, variance):
    regions = [fit(X, y, **rows).confidence_region(LINE) for X, y, rows in map(draw, [rng] * 14)]
    assert np.mean([covered(region, np.sin(LINE[:, 0])) for region in regions]) > 0.8
    errors = np.median([region.standard_errors for region in regions])
    assert 0.85 < errors / np.sqrt(variance) < 1.35


@pytest.mark.parametrize("draw", [series, clusters])
def test_the_voters_intervals_cover_at_two_levels(rng, draw):
    results = []
    for X, y, rows in map(draw, [rng] * 12):
        model = cf.PNNRegressor(60).fit(X, y - np.sin(X[:, 0]), **rows)
        results.append([covered(model.expectation_region(LINE, level), 0) for level in (0.95, 0.5)])
    high, half = np.mean(results, axis=0)
    assert high > 0.85
    assert 0.3 < half < 0.75


def test_times_restore_the_voters_order_and_leave_their_estimate_alone(rng):
    (X, y, _), order = series(rng), rng.permutation(800)
    fits = (X, y, None, None), (X[order], y[order], None, order), (X[order], y[order], None, None)
    ordered, timed, blind = (cf.PNNRegressor(60).fit(*rows).expectation_region(LINE) for rows in fits)
    np.testing.assert_allclose(timed.standard_errors, ordered.standard_errors)
    np.testing.assert_allclose(blind.estimate, ordered.estimate)
    assert blind.standard_errors.mean() < 0.7 * ordered.standard_errors.mean()


def test_a_steady_wind_has_no_season_and_a_turning_one_has(rng):
    days, at, circle = np.arange(2000.0)[:, None], np.linspace(100, 1900, 5)[:, None], cf.Circle(360)

    def p_value(turn):
        y = (turn * np.sin(days[:, 0] / 300) + 40 * wander(0.93, 2000, rng)) % 360
        return fit(days, y, circle).confidence_region(at).test(np.diff(np.eye(5), axis=0)).p_value

    assert sum(p_value(0) < 0.05 for _ in range(6)) <= 1
    assert p_value(70) < 0.01


def test_a_covariate_measured_with_error_keeps_the_slope_of_the_mean(rng):
    """From one row to the next it changes mostly by its error, which would flatten a whitened fit."""
    true = wander(0.95, 3000, rng)
    model = fit((true + 0.5 * rng.normal(size=3000))[:, None], true + 0.3 * wander(0.9, 3000, rng))
    slope = model.confidence_region([[0.0], [1.0]]).contrast([-1, 1])
    assert slope.estimate[0] == pytest.approx(0.8, abs=0.12)


@pytest.mark.parametrize("key", [0, 1], ids=["by the covariate", "by the response"])
def test_sorting_independent_rows_costs_little(rng, key):
    x = rng.uniform(-1.2, 1.2, 600)
    y = np.sin(4 * x) + 0.5 * rng.normal(size=600)
    order = np.argsort([x, y][key])
    errors = [fit(x[i, None], y[i]).confidence_region(LINE).standard_errors for i in (slice(None), order)]
    np.testing.assert_allclose(*errors, rtol=0.25)


def test_a_table_sorted_by_one_of_many_labels_still_learns_them(rng):
    shops, effects = np.repeat(np.arange(100), 12), rng.normal(size=100)
    X = pd.DataFrame({"shop": [f"shop {k:03}" for k in shops], "x": rng.normal(size=1200)})
    truth = effects[shops] + X.x
    region = fit(X, truth + 0.5 * rng.normal(size=1200)).confidence_region(X[::12])
    assert np.std(region.estimate - truth[::12]) < 0.35
    assert covered(region, truth[::12]) > 0.9


@pytest.mark.parametrize("stated", [None, "groups", "time"])
def test_copied_rows_count_once(rng, stated):
    X, y, labels = rng.normal(size=(200, 1)), rng.normal(size=200), np.arange(200) // 4
    once, thrice = (
        fit(X[rows], y[rows], **({stated: labels[rows]} if stated else {})).confidence_region(LINE)
        for rows in (np.arange(200), np.tile(np.arange(200), 3))
    )
    np.testing.assert_allclose(thrice.intervals(), once.intervals())


@pytest.mark.parametrize("hurst", [0.5, 0.8])
def test_long_memory_adds_what_the_blocks_miss_and_short_memory_does_not(rng, hurst):
    noise = long_memory(hurst, 9, rng)
    regions = (fit(rng.normal(size=(1000, 1)), y).confidence_region([[0.0]]) for y in noise.T)
    errors = np.median([region.standard_errors for region in regions])
    assert 0.75 < errors / 1000 ** (hurst - 1) < 1.4


def test_one_group_cannot_measure_its_own_level(rng):
    X, y, _ = clusters(rng)
    assert np.isinf(fit(X, y, groups=np.zeros(800)).confidence_region(LINE).intervals()).all()


def test_weights_and_files_follow_the_rows_own_order(rng, tmp_path):
    X, y, rows = shuffled_series(rng)
    model = fit(X, y, **rows)
    np.testing.assert_allclose(model.weights(LINE) @ y, model.predict(LINE), atol=1e-8)
    cf.save(model, tmp_path / "model")
    first, second = (
        m.partial_dependence(X, {0: [0, 1]}).band() for m in (model, cf.load(tmp_path / "model"))
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"time": [0, np.nan, 2]}, "time, row 1: the time is missing"),
        ({"groups": ["a", None, "b"]}, "groups, row 1"),
        ({"sample_weight": [1, 1, -1]}, "sample_weight, row 2"),
        ({"sample_weight": [0, 0, 0]}, "zero"),
        ({"time": [0, 1]}, "time"),
    ],
)
def test_bad_descriptions_of_the_rows_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        fit(np.eye(3), np.arange(3.0), **rows)


def test_long_memory_does_not_depend_on_where_north_is(rng):
    X, turns = rng.normal(size=(1000, 1)), 0.3 * long_memory(0.9, 1, rng)[:, 0]
    errors = [
        fit(X, mean + turns, cf.Circle(2 * np.pi)).confidence_region([[0.0]]).standard_errors
        for mean in (0.8, 2.4)
    ]
    np.testing.assert_allclose(*errors, rtol=0.15)
