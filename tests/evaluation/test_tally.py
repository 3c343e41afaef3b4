import pickle
from functools import reduce
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import coverfold as cf
from coverfold.evaluation import Tally, score_rows, summarise
from coverfold.evaluation.sample import SAMPLE_ROWS
from tests.evaluation.rows import ball


def zeros(X):
    return np.zeros(len(X))


def tally(model, errors, start, level=0.9, **options):
    return Tally.of(score_rows(model, zeros(errors), errors, level, **options), start)


@pytest.mark.parametrize("groups", [None, "storm"])
@pytest.mark.parametrize("count", [700, 30_001])
def test_the_result_does_not_depend_on_the_chunks_or_their_order(count, groups):
    rng, row = np.random.default_rng(0), np.arange(count)
    X = pd.DataFrame({"x": rng.normal(size=count), "storm": row // 9, "week": row * 52 // count})
    X["site"] = np.where(row < 5, None, np.where(row < count // 2, "early", "late"))
    X["month"] = row * 12 // count
    y, options = rng.normal(size=count), {"by": ["x", "site", "week", "month"], "groups": groups}
    model = cf.ConformalRegressor(zeros, shape="ball").conformalize(X[:199], rng.normal(size=199))
    expected = cf.evaluate(model, X, y, **options)
    assert expected.by_group.query("column == 'month'")["rows"].sum() == count
    assert expected.by_group.query("column == 'week'")["rows"].sum() == min(count, SAMPLE_ROWS)
    for _ in range(2):
        cuts = np.sort(np.r_[0, 1, 5, 5, rng.integers(count, size=5), count])
        scored = [(pickle.dumps(score_rows(model, X[a:b], y[a:b], **options)), a) for a, b in pairwise(cuts)]
        parts = [pickle.loads(pickle.dumps(Tally.of(pickle.loads(chunk), start))) for chunk, start in scored]
        result = summarise(model, reduce(Tally.merge, [parts[k] for k in rng.permutation(len(parts))]))
        assert result.to_dict() == expected.to_dict()
        np.testing.assert_array_equal(result.missed.rows, expected.missed.rows)


def test_memory_is_bounded_and_the_sample_is_spread_evenly():
    model, errors, size = ball(np.arange(99.0)), np.arange(50_000.0) % 100, 50_000
    total, sizes = tally(model, errors, 0), []
    for start in range(size, 8 * size, size):
        total = total.merge(tally(model, errors, start))
        sizes.append(len(pickle.dumps(total)))
    assert max(sizes) - min(sizes) < 100
    positions = total.sample.fields["position"]
    for classes in (positions // size, positions % 8):
        assert np.bincount(classes) == pytest.approx(SAMPLE_ROWS / 8, rel=0.08)
    assert summarise(model, total).coverage == 0.9


def test_a_chunk_far_into_a_file_merges_with_the_first():
    model = ball(np.arange(99.0))
    merged = tally(model, np.zeros(10), 0).merge(tally(model, np.zeros(7), 10**12))
    assert merged.by_position[0][merged.by_position[0] > 0].tolist() == [10, 7]


@pytest.mark.parametrize("starts", [(0, 0), (0, 11), (10, 20), (0, 0, 20)])
def test_gaps_and_overlaps_are_refused(starts):
    model = ball(np.arange(99.0))
    with pytest.raises(ValueError, match="overlap or leave a gap"):
        summarise(model, reduce(Tally.merge, [tally(model, np.zeros(10), start) for start in starts]))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"level": 0.8, "by": [1, 2]}, "one level"), ({"by": ["a", "b"]}, "a number, and others")],
)
def test_unlike_chunks_are_refused(options, message):
    model = ball(np.arange(99.0))
    with pytest.raises(ValueError, match=message):
        tally(model, np.zeros(2), 0, by=[1, 2]).merge(tally(model, np.zeros(2), 2, **options))


def test_examples_carry_the_callers_row_numbers():
    model, errors = ball(np.arange(99.0)), np.arange(100.0)
    missed = summarise(model, tally(model, errors, 0, row_numbers=2 * errors + 7)).missed
    np.testing.assert_array_equal(missed.rows, 2 * missed.observed + 7)
