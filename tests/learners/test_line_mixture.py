"""The formulas for a mixture in a Euclidean space, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

from coverfold.learners.flat_draws import flat_draws
from coverfold.learners.line_mixture import LineMixture


def mixture(students, kernels, roughness, unit=1.0):
    rng, shape = np.random.default_rng(0), (40, students + kernels)
    shares = rng.random(shape) * (rng.random(shape) < 0.8) + np.eye(1, shape[1])
    means, widths = rng.normal(5, roughness**2, shape), rng.lognormal(0, roughness, shape)
    return LineMixture(shares, unit * means, unit * widths, students)


def naive_log_odds(line, values):
    z = (values[..., None] - line.means[:, None]) / line.widths[:, None]
    is_t = np.arange(z.shape[2]) < line.students
    below, above = (
        np.where(is_t, stats.t.cdf(s, 12), stats.norm.cdf(s)) * line.shares[:, None] for s in (z, -z)
    )
    return np.log(below.sum(axis=2) / above.sum(axis=2))


@pytest.mark.parametrize("unit", [1e-130, 1, 1e130])
@pytest.mark.parametrize(
    ("students", "kernels", "roughness"), [(1, 0, 1), (8, 0, 3), (5, 37, 0.5), (5, 37, 3)]
)
def test_quantiles_invert_the_true_cdf(students, kernels, roughness, unit):
    line = mixture(students, kernels, roughness, unit)
    odds = np.tile(special.logit([0.5, 1e-4, 0.03, 0.031, 0.9, 0.9999]), (40, 1))
    found = line.quantiles(odds)
    np.testing.assert_allclose(naive_log_odds(line, found), odds, atol=2e-5)
    np.testing.assert_allclose(line.log_odds(found)[1], odds, atol=2e-6)


def test_far_tails_keep_their_precision():
    line, values = mixture(4, 4, 0.5), np.tile([-1e12, -1e3, 1e3, 1e12], (40, 1))
    odds = line.log_odds(values)[0]
    np.testing.assert_allclose(odds, naive_log_odds(line, values), 1e-9)
    np.testing.assert_allclose(line.quantiles(odds)[:, 1:3], values[:, 1:3], 1e-6)


@pytest.mark.parametrize("direction", [[1, 0, 0], [0, 0, 1], [1, -2, 0.5]])
def test_draws_follow_the_mixture_along_any_direction(direction):
    rng = np.random.default_rng(0)
    shares, means = np.array([[0.2, 0, 0.9, 0.4, 0.5]]), rng.normal(size=(1, 5, 3))
    roots, widths = np.tril(rng.normal(size=(1, 3, 3, 3))), rng.random((1, 2, 3))
    draws = flat_draws(shares, means, roots, widths, 12, 100_000, [2**100 + 7])
    spreads = np.linalg.norm(np.hstack([np.array(direction) @ roots, widths * direction]), axis=2)
    line = LineMixture(shares, means @ direction, spreads, 3)
    assert stats.kstest(special.expit(naive_log_odds(line, draws @ direction))[0], "uniform").pvalue > 0.001
    assert np.array_equal(flat_draws(shares, means, roots, widths, 12, 7, [2**100 + 7]), draws[:, :7])
