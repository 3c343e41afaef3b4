"""Densities that keep edges, against the distributions that made their data."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import coverfold as cf
from tests.io.models import edged_models


def growing(n, seed, power=1.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 2))
    mean = 10 * 1000 ** X[:, 0]
    spread = 1.5 * (mean / 10) ** power
    return X, mean + spread * rng.normal(size=n), mean, spread


def spending(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    zero, middle = expit(1.7 + 1.2 * X[:, 0]), np.exp(6 + 0.6 * X[:, 1])
    return X, middle * rng.lognormal(0, 0.9, n) * (rng.random(n) > zero), zero, middle


@pytest.fixture(scope="module")
def spent():
    return cf.ConformalForest(random_state=0).fit(*spending(4000, 0)[:2])


@pytest.mark.parametrize(("wrapped", "power"), [(False, 1), (False, 0.5), (True, 1), (True, 0.5)])
def test_noise_that_grows_is_covered_evenly(wrapped, power):
    (X, y, mean, _), (new, later, level, spread) = growing(8000, 0, power), growing(5000, 1, power)
    model = (
        cf.conformalize(None, mean, y, random_state=0)
        if wrapped
        else cf.ConformalForest(random_state=0).fit(X, y)
    )
    queries = level if wrapped else new
    sets, (low, high) = model.predict_set(queries), model.predict_interval(queries).T
    for fifth in np.argsort(level).reshape(5, -1):
        assert 0.85 < sets[fifth].contains(later[fifth]).mean() < 0.95
        assert 0.85 < ((low <= later) & (later <= high))[fifth].mean() < 0.95
        assert (high - low)[fifth].mean() < 1.3 * 3.29 * spread[fifth].mean()
        assert sets[fifth[::40]].volume().mean() < 1.3 * 3.29 * spread[fifth[::40]].mean()
    assert (model.predict(queries) / level).mean() == pytest.approx(1, abs=0.03)


def test_zeros_have_their_chance_and_nothing_is_negative(spent):
    X, y, zero, middle = spending(3000, 1)
    sets = spent.predict_set(X)
    assert 0.86 < sets.contains(y).mean() < 0.94
    assert sets[zero < 0.5].contains(y[zero < 0.5]).mean() > 0.75
    assert all(1 <= len(ranges) <= 3 and ranges[0].low >= 0 for ranges in sets[:60].intervals())
    assert spent.predict_interval(X).min() == spent.predict_quantiles(X, 0.01).min() == 0
    assert not spent.cdf(X, -1).any()
    chances = spent.probability(X[:100], lambda values: values == 0)
    assert abs(chances - zero[:100]).mean() < 0.04
    np.testing.assert_allclose(np.exp(spent.log_density(X[:100], np.zeros(100))), chances)
    assert spent.predict(X).mean() == pytest.approx(((1 - zero) * middle).mean() * np.exp(0.405), rel=0.2)


def test_draws_density_and_mean_agree(spent):
    row, grid = np.array([[-1.5, 0.3, 0]]), np.geomspace(1e-3, 1e6, 3000)
    draws, density = (
        spent.sample(row, 40_000, 0)[0],
        np.exp(spent.log_density(row.repeat(3000, axis=0), grid)),
    )
    assert draws.min() == 0
    assert (draws > 0).mean() == pytest.approx(np.trapezoid(density, grid), abs=0.01)
    assert (draws > 900).mean() == pytest.approx(np.trapezoid(density * (grid > 900), grid), abs=0.01)
    assert draws.mean() == pytest.approx(spent.predict(row)[0], rel=0.1)


def test_counts_have_probabilities_that_sum_to_one():
    rng = np.random.default_rng(0)
    X, values = rng.uniform(size=(2000, 1)), np.arange(80)
    model = cf.ConformalForest(random_state=0).fit(X, rng.poisson(np.exp(4 * X[:, 0] - 1.5)))
    for x in (0.1, 0.5, 0.9):
        masses = np.exp(model.log_density(np.full((80, 1), x), values))
        assert masses.sum() == pytest.approx(1, abs=0.005)
        assert abs(masses - stats.poisson.pmf(values, np.exp(4 * x - 1.5))).sum() < 0.25
        assert np.isin(model.sample([[x]], 500), np.arange(1000)).all()
    assert not model.predict_set([[0.9]])[0].contains([8.5, -1]).any()


def test_the_likeliest_outcome_is_in_every_set():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1500, 1))
    y = rng.exponential(size=1500) * (rng.random(1500) < 0.06 * X[:, 0])
    assert cf.ConformalForest(random_state=0).fit(X, y).predict_set(X).contains(0 * y).all()


@pytest.mark.parametrize("is_whole", [False, True])
def test_rows_that_break_a_rule_still_rank(is_whole):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(5000, 1))
    y = np.maximum(6 * X[:, 0] + rng.normal(0, 2, 5000), 0).round(0 if is_whole else 9)
    y[500:] -= rng.exponential(size=4500) * (rng.random(4500) < 0.6)
    model = cf.ConformalForest(calibration_size=0, random_state=0).fit(X[:500], y[:500])
    sets = model.conformalize(X[500:2500], y[500:2500]).predict_set(X[2500:])
    low, high = model.predict_interval(X[2500:]).T
    assert sets.contains(y[2500:]).mean() == pytest.approx(0.9, abs=0.03)
    assert ((low <= y[2500:]) & (y[2500:] <= high)).mean() == pytest.approx(0.9, abs=0.03)
    grid = np.arange(-400, 800) / 8
    for one, row in zip(sets[:8], sets[:8].to_frame().itertuples(), strict=True):
        assert -50 < row.low <= grid[one.contains(grid)].min() < grid[one.contains(grid)].max() <= row.high


def test_a_stated_line_has_no_edges():
    X, y, *_ = spending(300, 0)
    assert cf.ConformalForest(cf.Euclidean(), random_state=0).fit(X, y).sample(X, 20).min() < 0


@pytest.mark.parametrize("manifold", [cf.Simplex(3), None])
def test_faces_hold_probability(manifold):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    zero = expit(-0.5 + 1.3 * X)
    y = rng.gamma(5, size=(4000, 3)) * np.c_[rng.random((4000, 2)) > zero, np.ones(4000)]
    y = y / y.sum(axis=1, keepdims=True) if manifold else y
    model, new, later = (
        cf.ConformalForest(manifold, random_state=0).fit(X[:2500], y[:2500]),
        X[2500:],
        y[2500:],
    )
    assert abs(model.probability(new[:60], lambda p: p[:, 0] == 0) - zero[2500:2560, 0]).mean() < 0.08
    sets, on_face = model.predict_set(new), (later == 0).any(axis=1)
    for rows in (on_face, ~on_face):
        assert 0.82 < sets[rows].contains(later[rows]).mean() < 0.97
    table = sets[:4].to_frame()
    for row, draws in enumerate(model.sample(new[:4], 500, 0)):
        inside = draws[sets[row].contains(draws)]
        assert draws.min() == 0
        assert (table.filter(like="_low").to_numpy()[row] <= inside.min(axis=0) + 0.02).all()
        assert (table.filter(like="_high").to_numpy()[row] >= 0.97 * inside.max(axis=0)).all()


@pytest.mark.parametrize("name", ["amounts", "counts", "faces"])
def test_answers_survive_a_file_and_ignore_their_batch(name, tmp_path):
    model, X, y = edged_models()[name]
    cf.save(model, tmp_path / "model")
    loaded = cf.load(tmp_path / "model")
    for answer in (
        lambda own, at: own.p_value(X[at], y[at]),
        lambda own, at: own.predict(X[at]),
        lambda own, at: own.log_density(X[at], y[at]),
        lambda own, at: own.sample(X[at], 3, 0),
    ):
        np.testing.assert_array_equal(answer(loaded, slice(2, 4)), answer(model, slice(5))[2:4])


@pytest.mark.parametrize("is_whole", [False, True])
def test_rows_that_are_surely_zero_do_not_cost_the_others_their_coverage(is_whole):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 2))
    amounts = rng.poisson(30, 9000) if is_whole else rng.lognormal(0, 0.8, 9000)
    y = amounts * (rng.random(9000) < expit(7 * X[:, 0] - 6))
    model = cf.ConformalForest(effort="quick", calibration_size=3000, random_state=0).fit(X[:5000], y[:5000])
    likely = 5000 + np.flatnonzero(X[5000:, 0] > 1.1)
    assert 0.8 < model.predict_set(X[likely]).contains(y[likely]).mean() < 0.93
    assert not model.cdf(X[:9], -1).any()
