"""The calibration of intervals and quantiles, on distributions that are known, rightly or wrongly."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import coverfold as cf
from coverfold.calibration.cell_answers import cell_intervals
from coverfold.scores.distribution import LocalDistribution


@dataclass
class Known(LocalDistribution):
    """SciPy's `law`, with the prediction as its parameter."""

    law: object
    centre: np.ndarray

    numbers = property(lambda self: self)
    cover = log_likelihood = sample = weighted_points = None

    def take(self, rows):
        return Known(self.law, self.centre[rows])

    def score(self, points):
        return -abs(points - self.centre[:, None])

    def log_odds(self, values):
        law, step = self.law(self.centre[:, None]), isinstance(self.law, stats.rv_discrete)
        return tuple(law.logcdf(at) - law.logsf(at) for at in (values - step, values))

    def quantiles(self, log_odds):
        law = self.law(self.centre[:, None])
        return np.where(log_odds < 0, law.ppf(special.expit(log_odds)), law.isf(special.expit(-log_odds)))


class KnownScore(cf.Score):
    conformity = None

    def __init__(self, law):
        self.law = law

    def at(self, rows):
        return Known(self.law, rows.predicted)

    block_size = 2**16


def calibrated(law, parameters, y, **named):
    return cf.conformalize(None, parameters, y, shape=KnownScore(law), n_jobs=1, **named)


def holds(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


def test_coverage_over_recalibrations_is_exact_even_where_the_cdf_saturates():
    rng, found = np.random.default_rng(0), []
    for _ in range(150):
        centres = rng.normal(size=24)
        # The errors are skewed, and most lie where the stated Gaussian's cdf is 1 to the last digit.
        model = calibrated(stats.norm, centres, centres + rng.uniform(-5, 30, 24))
        (low, high), quantiles = (
            model.predict_interval([0.0], 0.8)[0],
            model.predict_quantiles([0.0], [0.1, 0.8]),
        )
        found.append(
            np.diff(stats.uniform(-5, 35).cdf([[low, high], *([-5, q] for q in quantiles[0])]))[:, 0]
        )
    errors = (np.mean(found, axis=0) - [0.8, 0.1, 0.8]) / stats.sem(found)
    assert abs(errors).max() < 3.3


@pytest.mark.parametrize(
    "law", [stats.norm, stats.expon, lambda s: stats.lognorm(1, scale=s), stats.weibull_max]
)
def test_intervals_are_nearly_the_shortest_and_cover_every_row_alike(law):
    rng, new = np.random.default_rng(0), np.array([1.0, 2.0, 5.0])
    parameters = rng.uniform(1, 5, 20_000)
    model = calibrated(law, parameters, law(parameters).rvs(random_state=rng))
    ends, lows = model.predict_interval(new), np.linspace(0, 0.1, 500)[:, None]
    np.testing.assert_allclose(np.diff(law(new).cdf(ends.T), axis=0), 0.9, atol=0.006)
    shortest = (law(new).ppf(lows + 0.9) - law(new).ppf(lows)).min(axis=0)
    np.testing.assert_allclose(np.diff(ends)[:, 0], shortest, 0.035)
    inner = model.predict_interval(new, 0.89)
    assert (ends[:, 0] < inner[:, 0]).all()
    assert (inner[:, 1] < ends[:, 1]).all()


def test_rows_that_are_nearly_always_zero_do_not_take_the_others_coverage():
    rng = np.random.default_rng(0)
    rates = np.where(rng.random(20_000) < 0.9, rng.uniform(0.001, 0.002, 20_000), rng.uniform(20, 40, 20_000))
    model, law = calibrated(stats.poisson, rates, rng.poisson(rates)), stats.poisson(30)
    easy, (low, high) = model.predict_interval([0.001, 30])
    assert easy.tolist() == [0, 0]
    assert 0.86 < law.cdf(high) - law.cdf(low - 1) < 0.93
    np.testing.assert_allclose(
        model.predict_quantiles([30], [0.1, 0.5, 0.9])[0], law.ppf([0.1, 0.5, 0.9]), atol=1
    )
    np.testing.assert_allclose(
        model.cdf([0.7, 0.7, 0.7], [-1, 0, 1]), stats.poisson(0.7).cdf([-1, 0, 1]), atol=0.015
    )


def test_strata_groups_and_ratios_weigh_the_ranked_rows():
    rng = np.random.default_rng(0)
    centres, is_wide = rng.normal(size=20_000), rng.random(20_000) < 0.5
    y, ends = centres + rng.normal(size=20_000) * np.where(is_wide, 3, 1), stats.norm.ppf([0.05, 0.95])
    # Each way leaves the weight with the wide rows.
    for given, asked in [
        ({"strata": is_wide}, {"strata": [True]}),
        ({"groups": np.where(is_wide, np.arange(20_000), -1)}, {}),
        ({"likelihood_ratio": 1.0 * is_wide}, {"likelihood_ratio": [1]}),
    ]:
        model = calibrated(stats.norm, centres, y, **given)
        np.testing.assert_allclose(model.predict_interval([0.0], **asked)[0], 3 * ends, 0.04)
        np.testing.assert_allclose(model.predict_quantiles([0.0], [0.05, 0.95], **asked)[0], 3 * ends, 0.04)
        np.testing.assert_allclose(model.cdf([0.0], 3, **asked), stats.norm.cdf(1), atol=0.01)
    with pytest.warns(cf.InputWarning, match="the quantile at 0.9 needs"):
        assert model.predict_quantiles([0.0], 0.9, likelihood_ratio=[5000]) == np.inf


def test_too_few_rows_give_infinite_ends_and_the_cdf_still_has_tails():
    model = calibrated(stats.norm, np.zeros(19), y := np.linspace(-2, 2, 19))
    np.testing.assert_allclose(model.predict_quantiles([0.0], [0.95, 0.05, 0.5])[0], y[[-1, 0, 9]], atol=1e-4)
    assert np.isfinite(model.predict_interval([0.0], 0.95)).all()
    with pytest.warns(cf.InputWarning, match="at least 24 are needed"):
        assert model.predict_interval([0.0], 0.96).tolist() == [[-np.inf, np.inf]]
    with pytest.warns(cf.InputWarning, match="the quantile at 0.04 needs 24 ranked rows"):
        assert model.predict_quantiles([0.0], [0.04, 0.96]).tolist() == [[-np.inf, np.inf]]
    chances = model.cdf(np.zeros(5), [-np.inf, -6, -3, -2, 100])
    assert 0 == chances[0] < chances[1] < 1e-5 < chances[2] < chances[3] < 0.051 < chances[4] == 1


def test_responses_that_the_distribution_rules_out_still_rank():
    y = np.random.default_rng(0).exponential(size=500) - 0.5
    model = calibrated(stats.expon, np.zeros(500), y)
    assert holds(model.predict_interval(np.zeros(500)), y).mean() >= 0.9
    assert model.predict_quantiles([0.0], 0.2) == -np.inf


@pytest.mark.parametrize("shape", ["ball", "ellipsoid"])
def test_counts_have_a_stepped_cdf_and_no_empty_interval(shape):
    rng = np.random.default_rng(0)
    means = rng.uniform(0, 3, 300)
    model = cf.conformalize(cf.Counts(), means, rng.poisson(means), shape=shape, random_state=0)
    assert model.cdf(means, 1).tolist() == model.cdf(means, 1.9).tolist()
    quantiles = model.predict_quantiles(means, 0.7)
    assert model.cdf(means, quantiles - 1).max() <= 0.7 <= model.cdf(means, quantiles).min()
    assert model.predict_interval([1.45, 1.55], 0.1).tolist() == [[1, 1], [2, 2]]


def test_the_intervals_of_cells_nest():
    for seed in range(10):
        cells = list(np.sort(np.random.default_rng(seed).standard_t(4, (3, 100))))
        ends = np.array([cell_intervals(cells, level) for level in np.arange(0.5, 0.96, 0.03)])
        assert (np.diff(ends, axis=0) * [-1, 1] >= 0).all()
