from dataclasses import replace

import numpy as np
import pytest

from coverfold.calibration.ledger import Ledger
from coverfold.calibration.ranks import Calibration


def misses(first, scores, delay, level, series=1, **constants):
    issued = np.arange(len(scores)) // series * 1.0
    names = np.arange(len(scores)) % series * 1.0
    ledger = replace(Ledger.of(first, 0.0), **constants).extended(names, issued, issued + delay, scores)
    return scores < ledger.thresholds(names, issued, level)


@pytest.mark.parametrize(("count", "level"), [(9, 0.9), (19, 0.9), (500, 0.8), (99, 0.95)])
def test_it_starts_from_the_rank_rule(count, level):
    scores = np.random.default_rng(0).normal(size=count)
    found = Ledger.of(scores, 0.0).thresholds(np.zeros(1), np.zeros(1), level)[0]
    assert found == pytest.approx(float(Calibration.of(scores).threshold(level)), rel=1e-6)


def test_the_replay_is_the_rule_applied_one_response_at_a_time():
    rng, delay, alpha = np.random.default_rng(0), 3, 0.2
    first, scores = rng.normal(size=40), rng.normal(-np.linspace(0, 2, 300))
    shift, missed = 0.0, []
    for time, score in enumerate(scores):
        if time >= delay:
            shift += 0.01 * (alpha - missed[time - delay])
        window = np.r_[first, scores[: max(time - delay + 1, 0)]][-50:]
        missed.append((1 + np.sum(window <= score)) / (1 + len(window)) <= alpha * np.exp(shift))
    assert np.array_equal(misses(first, scores, delay, 0.8, window=50, renewals=64), missed)


@pytest.mark.parametrize("delay", [1, 50])
def test_the_bound_holds_when_every_score_is_worse_than_all_before(delay):
    missed = misses(np.arange(100.0), -(np.arange(1.0, 40_001) ** 4), delay, 0.9)
    excess = np.cumsum(missed - 0.1)
    assert 0 < excess.max() <= 12 / 0.01 + delay


def test_series_that_err_together_do_not_make_the_level_swing():
    rng = np.random.default_rng(0)
    scores = (0.3 * rng.normal(size=(300, 1)) + rng.normal(size=(300, 200))).ravel()
    missed = misses(rng.permutation(scores)[:5000], scores, 6, 0.9, series=200)
    assert missed.reshape(10, -1).mean(axis=1) == pytest.approx(0.1, abs=0.035)


def test_each_series_is_covered_though_one_differs():
    rng = np.random.default_rng(0)
    scores = -rng.exponential([2.5, 1, 1, 1, 1], (8000, 5))
    missed = misses(-rng.exponential(size=500), scores.ravel(), 2, 0.9, series=5)
    assert missed.reshape(-1, 5)[2000:].mean(axis=0) == pytest.approx(0.1, abs=0.01)


def test_a_few_scores_soon_give_way_to_worse_ones():
    rng = np.random.default_rng(0)
    assert misses(rng.normal(size=40), rng.normal(-9, 1, 60), 1, 0.9).mean() < 0.5


def test_ties_are_covered():
    assert not misses(np.zeros(50), np.zeros(5000), 1, 0.9).any()
