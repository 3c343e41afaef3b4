import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coverfold.calibration.ranking import Ranking
from coverfold.calibration.row_info import RowInfo
from coverfold.calibration.splits import BLOCKS, SPLITS, count_blocks, ranked_count, split_rows


def info_of(count, strata=None, groups=None):
    return RowInfo.learn(np.zeros((count, 1)), strata, groups)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(1, 5000), st.floats(0, 0.99) | st.just("auto"), st.sampled_from(SPLITS))
def test_every_row_has_one_side(rows, size, split):
    learning, ranked, units = split_rows(info_of(rows), size, split, np.random.default_rng(0))
    assert sorted([*learning, *ranked]) == list(range(rows))
    assert len(ranked) == ranked_count(size, rows, rows)
    assert len(units) == len(learning) > 0


def test_an_ordered_split_ranks_the_latest_rows_and_groups():
    rng = np.random.default_rng(0)
    assert split_rows(info_of(10), 3, "ordered", rng).ranked.tolist() == [7, 8, 9]
    assert split_rows(info_of(8, groups=list("zzaammbb")), 0.25, "ordered", rng).ranked.tolist() == [6, 7]


def test_a_group_is_never_split():
    rng = np.random.default_rng(0)
    groups = rng.integers(60, size=900)
    learning, ranked, units = split_rows(info_of(900, groups=groups), "auto", "blocks", rng)
    assert len(set(groups[ranked])) == 19
    assert not set(groups[learning]) & set(groups[ranked])
    assert len(set(zip(units, groups[learning], strict=True))) == len(set(units)) == 41


def test_each_stratum_has_its_own_ranked_rows():
    strata = np.repeat(["rare", "common"], [50, 5000])
    ranked = split_rows(info_of(5050, strata), "auto", "blocks", np.random.default_rng(0)).ranked
    assert np.sum(strata[ranked] == "rare") == 19


@pytest.mark.parametrize("rows", [400, 3000, 50_000])
def test_blocks_keep_coverage_on_a_file_sorted_by_its_error(rows):
    scores, info, coverages = -np.arange(rows, dtype=float), info_of(rows), []
    for seed in range(40):
        ranked = split_rows(info, "auto", "blocks", np.random.default_rng(seed)).ranked
        coverages.append(
            np.mean(Ranking.of(scores[ranked], info[ranked]).calibrations[0].p_value(scores) > 0.1)
        )
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.015)
    assert min(coverages) > 0.87


def test_blocks_keep_neighbours_together():
    ranked = split_rows(info_of(9000), "auto", "blocks", np.random.default_rng(0)).ranked
    assert np.isin(ranked + 1, ranked).mean() > 0.9


def test_only_a_path_gets_longer_blocks():
    rng = np.random.default_rng(0)
    path = np.sin(np.linspace(0, 1, 3000)[:, None] * [5, 9, 13])
    assert count_blocks(path, path[:, :1] ** 2) < 40
    X = np.sort(rng.random((3000, 1)), axis=0)
    y = 3 * X + 0.1 * rng.normal(size=X.shape)
    order = np.argsort(y[:, 0])
    assert count_blocks(y, X) == count_blocks(y[order], X[order]) == BLOCKS
    for _ in range(200):
        assert count_blocks(rng.standard_cauchy((300, 1)), rng.poisson(0.01, (300, 1))) == BLOCKS


def test_a_group_weighs_as_much_as_one_row():
    ranking = Ranking.of(np.array([1.0, 2, 3, 4]), info_of(4, groups=list("aaab")))
    assert ranking.calibrations[0].p_value(np.array([0.5, 1.5, 3.5, 4.5])) == pytest.approx(
        [1 / 3, 4 / 9, 2 / 3, 1]
    )


@pytest.mark.parametrize("size", [3, 7, 10, 49, 217])
def test_nine_groups_of_any_size_are_enough_at_ninety_per_cent(size):
    scores = np.arange(9.0 * size)
    ranking = Ranking.of(scores, info_of(len(scores), groups=scores // size))
    assert ranking.calibrations[0].threshold(0.9) == pytest.approx(0, abs=1e-5)
