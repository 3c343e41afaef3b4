"""A few wild responses move no centre, and rows that only look wild are kept."""

import numpy as np
import pytest

import coverfold as cf
from coverfold.learners.trees.outliers import find_outliers


def line(rows=1000, outputs=()):
    rng = np.random.default_rng(0)
    X = np.c_[np.linspace(0, 1, rows), rng.random(rows)]
    mean = np.multiply.outer(20 + 4 * X[:, 0], np.ones(outputs))
    return X, mean, mean + rng.normal(size=mean.shape)


CODES = {
    "two": ([300, 700], 1e9),
    "neighbours": ([0, 1], 1e9),
    "outage": (slice(500, 520), -9999),
    "mild": (slice(0, None, 100), 150),
    "sizes": (slice(0, None, 50), np.geomspace(1e3, 1e9, 20)[np.arange(20) * 7 % 20]),
    "huge": (slice(0, None, 200), 1e300),
}


@pytest.mark.parametrize(("rows", "value"), CODES.values(), ids=CODES)
def test_the_forests_centres_stay_near_the_mean_and_inside_their_sets(rows, value):
    X, mean, y = line()
    y[rows] = value
    sets = cf.ConformalForest(random_state=0).fit(X, y).predict_set(X[::10])
    # The noise is 1. Without outliers, a fit errs by 0.07 to 0.14.
    assert np.sqrt(np.mean((sets.centre - mean[::10]) ** 2)) < 0.15
    assert sets.contains(sets.centre).all()


def test_a_code_for_missing_is_no_edge_and_hides_none():
    rng = np.random.default_rng(0)
    X = rng.random((2000, 2))
    y = np.exp(3 * X[:, 0]) * rng.lognormal(0, 0.3, 2000) * (rng.random(2000) < 0.7)
    y[::50] = -9999
    model = cf.ConformalForest(random_state=0).fit(X, y)
    assert np.median(model.predict(X) / np.exp(3 * X[:, 0] + 0.045)) == pytest.approx(0.7, rel=0.1)


@pytest.mark.parametrize("name", ["two", "neighbours", "outage", "huge"])
def test_the_mean_leaves_out_absurd_ones_and_says_so(name):
    (X, mean, y), (rows, value) = line(), CODES[name]
    y[rows] = value
    with pytest.warns(UserWarning, match="left out of the mean"):
        model = cf.ForestRegressor(random_state=0).fit(X, y)
    assert model.left_out_ == tuple(np.arange(1000)[rows])
    assert abs(model.predict(X) - mean).max() < 0.4
    assert model.weights(X[:3]) @ y == pytest.approx(model.predict(X[:3]))


def test_a_wild_matrix_moves_no_centre():
    rng, manifold = np.random.default_rng(0), cf.SPD(2)
    X, y = rng.random((600, 1)), manifold.exp(np.eye(2), 0.1 * rng.normal(size=(600, 3)))
    y[::60] *= 1e9
    centres = cf.ConformalForest(manifold, random_state=0).fit(X, y).predict(X)
    assert manifold.distance(centres, np.eye(2)).max() < 0.15


@pytest.mark.parametrize("shape", ["density", "ellipsoid"])
def test_one_wild_column_does_not_stretch_the_sets(shape):
    X, mean, y = line(outputs=3)
    y[::33, 1] = 1e9
    sets = cf.conformalize(None, mean, y, X=X, shape=shape, random_state=0).predict_set(mean[:20], X=X[:20])
    # The ball that holds 0.9 / 0.97 of a standard Gaussian has a radius of 2.65.
    assert sets.volume().mean() == pytest.approx(4 / 3 * np.pi * 2.65**3, rel=0.25)


def test_a_partition_has_centres_without_them():
    X, mean, y = line()
    y[::50] = 1e9
    model = cf.ConformalPartition(random_state=0).fit(X, y)
    assert abs(model.predict_set(X).centre - mean).max() < 1.2
    assert model.predict(X).max() > 1e6  # The paper's mean


def test_a_code_is_found_beside_a_steep_trend():
    X, mean, y = line()
    y += 1000 * X[:, 0]
    y[[200, 800]] = 9999
    excess, mended = find_outliers(X, y[:, None], None, 1)
    assert np.flatnonzero(excess).tolist() == [200, 800]
    assert mended[:, 0] == pytest.approx(mean + 1000 * X[:, 0], abs=10)


@pytest.mark.parametrize("kind", ["peak", "claims", "events", "mode", "jackpot"])
def test_the_mean_keeps_what_is_foretold_or_common_or_part_of_a_tail(kind):
    rng = np.random.default_rng(0)
    X, noise, chance = rng.random((1000, 2)), rng.normal(size=1000), rng.random(1000)
    y = {
        "peak": noise + 1000 * (abs(X[:, 0] - 0.5) < 0.01),
        "claims": (chance < 0.05) * np.exp(7 + 1.5 * noise),
        "events": 1.0 * (chance < 0.02),
        "mode": noise + 100 * (chance < 0.06),
        "jackpot": noise + 500 * (chance < 0.005),
    }[kind]
    assert cf.ForestRegressor(random_state=0).fit(X, y).left_out_ == ()


def test_a_rare_far_mode_stays_in_the_density():
    X, _, y = line()
    y[::20] += 100
    model = cf.ConformalForest(random_state=0).fit(X, y)
    assert model.probability(X[::100], lambda points: points > 70).mean() == pytest.approx(0.05, abs=0.02)


def test_a_few_codes_for_missing_do_not_widen_the_sets():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1500, 3))
    y = X[:, 0] + rng.normal(0, 0.1, 1500)
    y[::250] = 99999
    sets = cf.ConformalForest(random_state=0).fit(X, y).predict_set(X[:40])
    assert sets.volume().mean() == pytest.approx(2 * 1.645 * 0.1, rel=0.15)
