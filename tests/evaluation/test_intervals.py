"""Over independent refits, intervals hold the truth often enough and are no wider than that needs."""

import numpy as np
import pytest
from scipy import stats

from coverfold.evaluation import Tally, score_rows
from coverfold.evaluation.intervals import Estimate
from coverfold.evaluation.slices import halves
from tests.evaluation.rows import autoregression, ball, check, clustered


def in_series(ranked, count, rho):
    def refit(rng):
        by = np.arange(count) * 6 // count
        return check(ball(autoregression(rng, ranked, rho)), autoregression(rng, count, rho), by=by)

    return refit


def in_groups(rng):
    (old, old_groups), (new, groups) = clustered(rng, 199, 10, 0.8), clustered(rng, 60, 30, 0.8)
    return check(ball(old, groups=old_groups), new, groups=groups, by=groups % 3)


@pytest.mark.parametrize(
    "refit",
    [in_series(59, 2000, 0), in_series(1999, 200, 0), in_series(999, 2000, 0.95), in_groups],
    ids=["few ranked", "few rows", "autocorrelated", "groups"],
)
def test_intervals_hold_the_expected_coverage_from_both_sides(refit):
    rng = np.random.default_rng(0)
    results = [refit(rng) for _ in range(100)]
    coverages, (low, high) = [r.coverage for r in results], np.transpose([r.interval for r in results])
    truth = np.mean(coverages)
    assert max((low > truth).sum(), (high < truth).sum()) <= 7
    assert 0.9 < (high - low).mean() / (3.92 * np.std(coverages)) < 1.45
    assert np.mean([r.by_group["low"].le(truth) & r.by_group["high"].ge(truth) for r in results]) > 0.92
    assert sum(r.by_group["too_low"].any() for r in results) <= 7


def test_independent_rows_give_clopper_and_pearsons_interval():
    exact = stats.binomtest(43, 50).proportion_ci()
    assert Estimate(43 / 50, 50, np.inf).interval() == pytest.approx(tuple(exact))


def test_copies_of_rows_add_no_certainty():
    rng = np.random.default_rng(0)
    model, errors = ball(rng.normal(size=999)), rng.normal(size=500)
    repeated, tiled = np.repeat(errors, 20), np.tile(errors, 20)
    assert 300 < check(model, repeated).effective_rows < 700
    assert 300 < check(model, tiled, groups=np.arange(10_000) % 500).effective_rows < 700


def test_a_drift_does_not_hide_a_shortfall_in_a_wide_interval():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=100_000) * np.repeat([1, 1.4], 50_000)
    result = check(ball(rng.normal(size=999)), errors)
    assert result.status == "fails"
    assert result.interval[1] - result.interval[0] < 0.07


def test_the_worst_slice_of_even_coverage_is_measured_without_bias():
    rng, found = np.random.default_rng(0), []
    model = ball(stats.norm.ppf(np.arange(1, 1000) / 1000))
    for _ in range(50):
        by = {name: autoregression(rng, 1500, 0.9) for name in "abc"}
        found.append(check(model, autoregression(rng, 1500, 0.9), by=by).worst_slice)
    assert np.mean([worst.coverage for worst in found]) == pytest.approx(0.9, abs=0.025)
    assert sum(worst.too_low for worst in found) <= 4


def test_the_halves_share_no_group_and_no_neighbours():
    model, zeros, groups = ball(np.arange(99.0)), np.zeros(4000), np.arange(4000) % 37
    for given in (groups, None):
        tally = Tally.of(score_rows(model, zeros, zeros, groups=given))
        searching, measuring = (tally.sample.fields["position"][half] for half in halves(tally))
        assert min(len(searching), len(measuring)) > 1500
        if given is None:
            assert abs(searching[:, None] - measuring).min() >= 50
        else:
            assert not set(groups[searching]) & set(groups[measuring])
