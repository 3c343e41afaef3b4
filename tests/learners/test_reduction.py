"""Wide covariates."""

import numpy as np
import pytest
from scipy import stats

import coverfold as cf
from coverfold.learners.ridge import Ridge


@pytest.mark.parametrize("width", [3, 60])
def test_left_out_fits_equal_refits_without_the_cluster(width):
    rng, clusters = np.random.default_rng(0), np.arange(50) // 5
    X = rng.normal(size=(50, width)) * np.geomspace(1, 0.01, width)
    X -= X.mean(axis=0)
    y = 3 * X[:, 0] + rng.normal(size=50)
    y -= y.mean()
    ridge = Ridge(X)
    fit = ridge.fit(y[:, None])
    penalty = ridge.squares[0] * (1 / fit.shrinkage[0] - 1)

    def slopes(rows):
        return np.linalg.solve(X[rows].T @ X[rows] + penalty * np.eye(width), X[rows].T @ y[rows])

    expected = np.concatenate([X[clusters == cluster] @ slopes(clusters != cluster) for cluster in range(10)])
    assert y - ridge.held_out_residuals(fit, clusters)[:, 0] == pytest.approx(expected)
    assert fit.slopes[:, 0] == pytest.approx(slopes(clusters >= 0), abs=1e-6)
    assert y @ ridge.influence(fit) == pytest.approx(slopes(clusters >= 0), abs=1e-6)
    hat = X @ np.linalg.solve(X.T @ X + penalty * np.eye(width), X.T)
    assert ridge.leverages(fit) == pytest.approx(hat.diagonal())


def test_the_size_of_a_spread_out_effect_is_found_and_none_in_noise():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(600, 300)), rng.normal(size=600)
    effect = X @ rng.normal(size=300) / 300**0.5
    sizes = Ridge(X - X.mean(axis=0)).effect_sizes(np.c_[effect + noise, noise])
    assert sizes == pytest.approx([effect.std(), 0], rel=0.2)


def embedding(kind, rows, rng):
    """384 columns, a mean, and a standard deviation that varies sevenfold between the outer fifths."""
    X = rng.normal(size=(rows, 384))
    mean, hardness = X[:, :2].T.copy()
    if kind == "spread":
        X += np.c_[mean, hardness] @ rng.normal(size=(2, 384)) / 4
        X[:, :2] = rng.normal(size=(rows, 2))
    return X, 2 * np.sin(mean), np.exp(0.7 * hardness)


@pytest.mark.parametrize("kind", ["column", "spread"])
@pytest.mark.parametrize("shape", ["forest", "density", "ellipsoid"])
def test_sets_on_an_embedding_follow_the_noise(shape, kind, tmp_path):
    rng = np.random.default_rng(0)
    X, mean, noise = embedding(kind, 3000, rng)
    y, old, new = mean + noise * rng.normal(size=3000), slice(1200), slice(1200, None)
    if shape == "forest":
        model, rows, named = cf.ConformalForest(random_state=0).fit(X[old], y[old]), X[new], {}
    else:
        model = cf.conformalize(None, mean[old], y[old], X=X[old], shape=shape, random_state=0)
        rows, named = mean[new], {"X": X[new]}
    cf.save(model, tmp_path / "model")
    model = cf.load(tmp_path / "model")
    sets, p = model.predict_set(rows, **named), model.p_value(rows, y[new], **named)
    is_held = p >= np.quantile(p, 0.1)  # Free of the luck of the ranked rows
    # One width for all would hold 62% of the hardest fifth, and be 1.17 times the truth's 3.29 deviations.
    assert is_held[noise[new] > np.exp(0.7 * 0.84)].mean() > 0.72
    assert sets.contains(y[new])[noise[new] > np.exp(0.7 * 0.84)].mean() > 0.72
    assert sets[:200].volume().mean() < 1.15 * 3.29 * noise[new][:200].mean()


def test_sets_of_many_outputs_are_nearly_as_small_as_the_truths():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2200, 5))
    noise = 1 + X[:, 0] / 3
    y = np.sin(2 * X) @ rng.normal(size=(5, 50)) + noise[:, None] * rng.normal(size=(2200, 50))
    model = cf.ConformalForest(calibration_size=500, random_state=0).fit(X[:2000], y[:2000])
    rows = 2000 + np.argsort(X[2000:, 0])[12::25]
    truths = cf.Euclidean(50).log_ball_volume(y[rows], noise[rows, None] * stats.chi(50).ppf(0.9))
    ratio = np.exp((model.predict_set(X[rows]).log_volume() - truths).mean() / 50)  # Of the radii
    assert 1 < ratio < 1.12


def test_a_region_allows_for_columns_that_the_series_has_no_room_for():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1700, 384))
    mean = X @ rng.normal(size=384) / 10
    model = cf.ForestRegressor(random_state=0).fit(X[:1500], mean[:1500] + rng.normal(size=1500))
    low, high = model.confidence_region(X[1500:]).intervals().T
    assert 0.89 < ((low < mean[1500:]) & (mean[1500:] < high)).mean() < 0.995


def test_a_fingerprints_first_new_bit_leaves_its_set_of_a_sensible_size():
    rng = np.random.default_rng(0)
    X = (rng.random((900, 200)) < np.r_[0, np.full(199, 0.1)]).astype(float)
    y = X @ rng.normal(size=200) / 4 + 0.5 * rng.normal(size=900)
    model = cf.ConformalForest(effort="quick", random_state=0).fit(X, y)
    assert np.ptp(model.predict_interval(np.c_[1, X[:1, 1:]])) < 4 * y.std()
