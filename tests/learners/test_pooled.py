"""Pooled kernels against a naive twin, and densities with many tight modes against their truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

import coverfold as cf
from coverfold.learners.kernels.pooled import PooledKernels

TOWNS, SPREAD = np.random.default_rng(0).uniform(-1, 1, (60, 2)), 0.01


def chances(X):
    weights = np.exp(2 * X[:, :1] * TOWNS[:, 0])
    return weights / weights.sum(axis=1, keepdims=True)


def trips(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 2))
    town = (chances(X).cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    return X, TOWNS[town] + SPREAD * rng.normal(size=(rows, 2))


@pytest.fixture(scope="module")
def model():
    return cf.ConformalForest(cf.Euclidean(2), random_state=0).fit(*trips(3000, 1))


def test_the_tree_adds_what_a_loop_over_every_kernel_does():
    rng = np.random.default_rng(0)
    points = rng.standard_t(3, (1003, 2))[rng.integers(1003, size=1003)]
    pooled = PooledKernels.place(cf.Euclidean(2), np.ones(2), points, lambda at: np.zeros((1, len(at))))
    pooled = replace(pooled, shares=np.array([0.1, 0.3, 0.4]))
    gates, at = rng.dirichlet(np.ones(len(pooled.sizes)), 3), rng.standard_t(3, (3, 200, 2))
    squares = ((at[:, :, None, None] - pooled.centres) ** 2).sum(axis=4) / pooled.radii**2
    kernels = 9 / np.pi * np.maximum(1 - squares, 0) ** 8 / pooled.radii**2
    weights = (gates / pooled.sizes).repeat(pooled.sizes, axis=1)
    assert pooled.density(gates, at) == pytest.approx(
        np.einsum("mksn,s,mn->mk", kernels, pooled.shares, weights)
    )


def test_sets_and_densities_follow_sixty_tight_modes(model):
    X, y = trips(1500, 2)
    squares = ((y[:, None] - TOWNS) ** 2).sum(axis=2) / SPREAD**2
    truth = logsumexp(-squares / 2, axis=1, b=chances(X)) - np.log(2 * np.pi * SPREAD**2)
    assert 0 < np.mean(truth - model.log_density(X, y)) < 0.35
    sets = model.predict_set(X, 0.9)
    assert sets.contains(y).mean() == pytest.approx(0.9, abs=0.04)
    assert sets[:3].volume().mean() < 1.5 * 60 * np.pi * 4.605 * SPREAD**2


def test_draws_probabilities_ranges_and_the_density_agree_on_a_grid(model):
    x, line = np.array([[0.8, 0.0]]), np.linspace(-1.5, 1.5, 751)
    grid = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    masses = np.exp(model.ask(x).scorer.at(slice(1)).log_density(grid[None])[0]) * np.diff(line)[0] ** 2
    assert masses.sum() == pytest.approx(1, abs=0.02)

    def is_near(points):
        return (points[:, 0] > 0.2) & (
            ((points[:, None] - TOWNS) ** 2).sum(axis=2).min(axis=1) < SPREAD**2 * 2
        )

    expected = masses[is_near(grid)].sum()
    assert model.probability(x, is_near)[0] == pytest.approx(expected, abs=0.025)
    assert is_near(model.sample(x, 8000)[0]).mean() == pytest.approx(expected, abs=0.025)
    one = model.predict_set(x, 0.9)
    inside, table = grid[one[0].contains(grid)], one.to_frame().iloc[0]
    assert table["volume"] == pytest.approx(len(inside) * np.diff(line)[0] ** 2, rel=0.04)
    assert (inside.min(axis=0) >= table[["y0_low", "y1_low"]].to_numpy(float) - 1e-3).all()
    assert (inside.max(axis=0) <= table[["y0_high", "y1_high"]].to_numpy(float) + 1e-3).all()


def test_places_along_a_line_on_the_sphere_need_no_covariates():
    rng, width = np.random.default_rng(0), 0.005
    longitude = rng.uniform(-np.pi, np.pi, 3000)
    middle, offset = 0.3 * np.sin(5 * longitude), width * rng.normal(size=3000)
    points, X = cf.Sphere.from_lat_lon(*np.degrees([middle + offset, longitude])), np.zeros((3000, 1))
    truth = -((offset / width) ** 2) / 2 - np.log((2 * np.pi) ** 1.5 * width * np.cos(middle + offset))
    model = cf.ConformalForest(cf.Sphere(2), random_state=0).fit(X[300:], points[300:])
    assert 0 < np.mean(truth[:300] - model.log_density(X[:300], points[:300])) < 0.6


def test_a_smooth_density_keeps_no_pooled_kernels():
    X, y = np.random.default_rng(0).normal(size=(2, 1500, 2))
    assert cf.ConformalForest(cf.Euclidean(2), random_state=0).fit(X, X + y).density_.pooled is None


def test_a_number_with_twenty_tight_modes_gets_a_piece_at_each():
    rng = np.random.default_rng(0)
    X, y = rng.random((3000, 2)), rng.integers(20, size=3000) + 0.03 * rng.normal(size=3000)
    model = cf.ConformalForest(random_state=0).fit(X, y)
    assert model.predict_set(X[:20], 0.9).volume().mean() < 1.5 * 20 * 3.29 * 0.03
    between = np.arange(0.5, 19)
    assert model.cdf(X[:19], between) == pytest.approx((between + 0.5) / 20, abs=0.1)


def test_heaps_on_round_numbers_are_no_stray_pieces():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    y = np.rint(1e5 * (3 * X[:, 0] + 0.3 * rng.normal(size=3000)))
    y[::6] = 25_000 * np.rint(y[::6] / 25_000)
    table = cf.ConformalForest(random_state=0).fit(X, y).predict_set(X[:60], 0.9).to_frame()
    assert np.mean(table.high - table.low) < 1.03 * table.volume.mean()
