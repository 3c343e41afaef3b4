"""The filter against dense Gaussian algebra."""

import numpy as np
import pytest
from scipy import linalg
from scipy.signal import lfilter

from coverfold.learners.series.noise import Noise
from coverfold.learners.series.process import Process, order_evidence


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_whitening_is_the_inverse_of_choleskys_factor(rng):
    series, times = np.repeat([0, 1, 2], [12, 1, 9]), np.cumsum(rng.choice([0, 0.3, 4], 22))
    process = Process(series, times, np.array([0.2, 0.4, 0.3]), np.array([0, 0.1, 2.0]))
    shared = np.exp(-abs(times - times[:, None])[..., None] * process.rates) @ process.shares
    correlations = shared * (series == series[:, None]) + 0.1 * np.eye(22)
    whitener = np.linalg.inv(np.linalg.cholesky(correlations))
    np.testing.assert_allclose(process.whiten(np.eye(22)), whitener.T, atol=1e-12)
    np.testing.assert_allclose(process.pull_back(np.eye(22)), whitener, atol=1e-12)
    assert process.log_determinant == pytest.approx(np.linalg.slogdet(whitener)[1])
    assert process.inflation == pytest.approx(22 / np.linalg.inv(correlations).sum())


def test_an_autoregression_and_a_groups_level_are_recovered(rng):
    series, times = np.repeat(np.arange(150), 60), np.tile(np.arange(60.0), 150)
    wander = lfilter([0.6], [1, -0.8], rng.normal(size=9000))
    residuals = rng.normal(size=150)[series] + wander + rng.normal(size=9000)
    process = Process.fit(series, times, residuals[:, None], 2)
    np.testing.assert_allclose(process.shares, [1 / 3, 1 / 3, 0], atol=0.06)
    assert np.exp(-process.rates[1]) == pytest.approx(0.8, abs=0.06)


def test_order_shows_in_a_slow_faint_wander_and_seldom_by_chance(rng):
    series = np.zeros(3000, np.int64)
    chance = [order_evidence(series, rng.standard_t(3, (3000, 1))) for _ in range(100)]
    assert np.mean(np.array(chance) > 2.5) < 0.08
    slow = lfilter([0.03], [1, -0.99], rng.normal(size=3000))
    assert order_evidence(series, (slow + rng.normal(size=3000))[:, None]) > 4


@pytest.mark.parametrize("power", [0.5, 1])
def test_residuals_are_unshrunk_within_their_units(rng, power):
    root, residuals = 0.12 * rng.normal(size=(12, 4)), rng.normal(size=(12, 2))
    units = np.repeat([0, 1, 2], 4)
    kept = np.eye(12) - root @ root.T * (units == units[:, None])
    found = Noise(np.ones(12), units=units).unshrink(root, residuals, power)
    np.testing.assert_allclose(found, linalg.fractional_matrix_power(kept, -power) @ residuals, atol=0.01)
