from fractions import Fraction
from math import ceil

import numpy as np
import pytest

from coverfold.calibration.ranks import Calibration, critical_rank, rows_needed, significance, warn_too_few
from coverfold.sets.shapes import margin_over


@pytest.mark.parametrize(("n", "level", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (99, 0.9, 90), (24, 0.56, 14)])
def test_the_level_is_the_typed_decimal(n, level, rank):
    assert -Calibration.of(-np.arange(1.0, n + 1)).threshold(level) == pytest.approx(rank)


def test_critical_ranks_match_exact_arithmetic():
    sizes = np.r_[0:400, 10**6 - 1, 10**9 - 1]
    for thousandths in range(1, 1000, 3):
        exact = [int(n) + 1 - ceil((int(n) + 1) * Fraction(thousandths, 1000)) for n in sizes]
        assert critical_rank(sizes, thousandths / 1000).tolist() == exact


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("level", [0.05, 0.5, 0.8, 0.9, 0.99])
def test_p_values_and_thresholds_follow_the_definition(weighted, level):
    rng = np.random.default_rng(0)
    scores, queries = rng.integers(-9, 9, 39).astype(float), np.arange(-10, 10, 0.5)
    weights = rng.choice([0, 1 / 3, 0.5, 2], 39) if weighted else np.ones(39)
    own = rng.choice([0, 0.25, 1, 30], len(queries)) if weighted else 1.0
    calibration = Calibration.of(scores, weights if weighted else None)
    p = calibration.p_value(queries, own)
    np.testing.assert_allclose(p, (own + (scores <= queries[:, None]) @ weights) / (own + weights.sum()))
    threshold = calibration.threshold(level, own)
    np.testing.assert_array_equal(queries >= threshold, p > significance(level))
    finite = np.isfinite(threshold)
    assert (calibration.p_value(threshold, own) > significance(level)).all()
    assert (calibration.p_value(np.nextafter(threshold, -np.inf), own) <= significance(level))[finite].all()


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_only_rounding_ties_in_any_unit(unit):
    calibration = Calibration.of(unit * np.array([-0.3, 0.0, 0.3]))
    rounded = unit * np.array([1000.0 - 1000.3000000000001, 0.3 - (0.1 + 0.2), 0.3 - 1e-15])
    assert calibration.p_value(rounded).tolist() == [0.5, 0.75, 1]
    assert calibration.p_value(rounded - 1e-7 * unit).tolist() == [0.25, 0.5, 0.75]


def test_infinite_scores_rank_at_the_ends():
    calibration = Calibration.of([np.inf, 0, -np.inf])
    assert calibration.p_value([-np.inf, 0, 1e300, np.inf]).tolist() == [0.5, 0.75, 0.75, 1]
    assert margin_over(np.array([np.inf, 5]), calibration.threshold(0.25)).tolist()[0] == np.inf


@pytest.mark.parametrize("weights", [None, [1, 2, 3]])
def test_levels_past_the_ends_give_whole_and_empty_sets(weights):
    calibration, scores = Calibration.of([1, 2, 3], weights), np.array([-np.inf, 2, np.inf])
    for level, margin in [(1, np.inf), (1.3, np.inf), (0.9, np.inf), (0, -np.inf), (-0.2, -np.inf)]:
        assert (margin_over(scores, calibration.threshold(level)) == margin).all()


@pytest.mark.parametrize(("level", "needed"), [(0.9, 9), (0.95, 19), (0.56, 2), (0.3, 1), (0.999, 999)])
def test_the_warning_says_how_many_rows_are_needed(level, needed):
    assert rows_needed(level) == needed
    assert Calibration.of(np.zeros(needed - 1)).threshold(level) == -np.inf
    assert Calibration.of(np.zeros(needed)).threshold(level) == 0
    with pytest.warns(UserWarning, match=f"at least {needed} are needed") as caught:
        warn_too_few(needed - 1, level)
    assert caught[0].filename == __file__


def test_bad_scores_and_weights_are_refused_by_row():
    with pytest.raises(ValueError, match=r"row 1.*NaN"):
        Calibration.of([0, np.nan])
    with pytest.raises(ValueError, match=r"row 2.*negative"):
        Calibration.of([0, 1, 2], [1, 1, -1])
    with pytest.raises(ValueError, match="sorted"):
        Calibration(np.array([2.0, 1.0]))
