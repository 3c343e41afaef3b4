from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coverfold.learners.neighbours.index import NeighbourIndex
from coverfold.learners.neighbours.random_trees import NonAdaptiveForest


def naive_voters(X, query, k, periods=None):
    """A mask, straight from the definition. Periodic columns are unrolled about the query."""
    if periods is not None:
        X = X + periods * (X - query < -periods / 2) - periods * (X - query >= periods / 2)
    between = [
        (((query <= X) & (row >= X)) | ((row <= X) & (query >= X))).all(1) & (row != X).any(1) for row in X
    ]
    return np.sum(between, axis=1) < k


def search(X, queries, k, periods=None):
    periods = np.zeros(X.shape[1]) if periods is None else periods
    return NeighbourIndex(X, periods).voters(queries, k).toarray() > 0


@st.composite
def problems(draw):
    """Columns that are constant, coarse or continuous, some periodic; repeated rows; queries that tie."""
    levels = np.array(draw(st.lists(st.sampled_from([1, 2, 4, 12, 2**20]), min_size=1, max_size=6)))
    wraps = draw(st.booleans())
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count = draw(st.sampled_from([1, 2, 7, 32, 33, 100, 300]))
    X = rng.integers(levels, size=(count, len(levels))).astype(float)
    if draw(st.booleans()):
        X = X[rng.integers(1 + count // 3, size=count)]
    periods = levels * (wraps * rng.random(len(levels)) > 0.5) * 1.0
    queries = rng.integers(-1, 2 * levels + 1, size=(3, len(levels))) / 2
    queries = np.r_[np.where(periods > 0, queries % levels, queries), X[:1]]
    return X, queries, draw(st.sampled_from([1, 2, 5, 40])), periods


@given(problems())
@settings(max_examples=200, derandomize=True, deadline=None)
def test_voters_equal_the_definition(problem):
    X, queries, k, periods = problem
    expected = [naive_voters(X, query, k, periods) for query in queries]
    np.testing.assert_array_equal(search(X, queries, k, periods), expected)


@pytest.mark.parametrize(
    ("columns", "period", "levels"), [(2, 0, 2**30), (2, 64, 64), (3, 0, 16), (12, 0, 3)]
)
def test_deep_trees_agree_with_the_definition(columns, period, levels):
    rng = np.random.default_rng(columns)
    X, query = rng.integers(levels, size=(1500, columns)) * 1.0, rng.integers(levels, size=(1, columns)) * 1.0
    periods = np.full(columns, float(period))
    np.testing.assert_array_equal(search(X, query, 3, periods)[0], naive_voters(X, query[0], 3, periods))


def test_many_columns_that_move_together():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1)) + 0.02 * rng.normal(size=(300, 200))
    expected = naive_voters(X, X.mean(0), 2)
    assert 2 < expected.sum() < 150
    np.testing.assert_array_equal(search(X, X.mean(0, keepdims=True), 2)[0], expected)


def test_a_far_query_does_not_round_rows_together():
    X = np.array([[1e-20], [3e-20], [2e-20], [-1e308]])
    np.testing.assert_array_equal(search(X, np.array([[1.0], [1e308]]), 1), [[0, 1, 0, 0]] * 2)


def test_copies_vote_together_and_each_blocks():
    X = np.repeat([[0.0], [1.0], [2.0], [3.0]], 25_000, axis=0)
    index = NeighbourIndex(X, np.zeros(1))
    for k, nearest in [(1, [0, 1]), (25_000, [0, 1]), (25_001, [0, 1, 2]), (10**12, [0, 1, 2, 3])]:
        np.testing.assert_array_equal(
            index.voters(np.array([[0.5]]), k).toarray()[0], np.isin(X[:, 0], nearest)
        )


def test_a_periodic_column_takes_the_shorter_arc():
    index = NeighbourIndex(np.array([[10.0], [100.0], [300.0], [340.0]]), np.array([360.0]))
    assert list(index.voters(np.array([[355.0]]), 1).indices) == [0, 3]
    np.testing.assert_array_equal(index.offsets(np.arange(4), np.array([355.0]))[:, 0], [15, 105, -55, -15])


def grow(X, k, trees, periods=None):
    index = NeighbourIndex(X, np.zeros(X.shape[1]) if periods is None else periods)
    return index, NonAdaptiveForest.grow(index, k, trees, np.random.default_rng(0), 1)


@given(problems(), st.sampled_from([1, 8]))
@settings(max_examples=120, derandomize=True, deadline=None)
def test_every_row_with_forest_weight_is_a_voter(problem, trees):
    X, queries, k, periods = problem
    index, forest = grow(X, k, trees, periods)
    weights = forest.weights(index, queries).toarray()
    np.testing.assert_allclose(weights.sum(1), 1)
    for row, query in zip(weights, queries, strict=True):
        assert naive_voters(X, query, k, periods)[row != 0].all()


def test_enough_trees_reach_every_voter():
    X, query = np.random.default_rng(1).random((12, 2)), np.array([[0.5, 0.5]])
    index, forest = grow(X, 2, 2000)
    np.testing.assert_array_equal(forest.weights(index, query).toarray()[0] > 0, naive_voters(X, query[0], 2))


def test_forest_weights_match_their_closed_form():
    # The first cut isolates either end row alike. From 0, the leaf is then {0} or {0, 1}.
    index, forest = grow(np.array([[0.0], [1.0], [2.0]]), 2, 2000)
    weights = forest.weights(index, np.array([[0.0], [1.0]])).toarray()
    np.testing.assert_allclose(weights, [[0.75, 0.25, 0], [0.25, 0.5, 0.25]], atol=0.02)


def test_the_forest_has_no_edge_on_a_circle():
    index, forest = grow(np.arange(24.0)[:, None], 3, 1000, np.array([24.0]))
    weights = forest.weights(index, np.array([[0.0], [12.0]])).toarray()
    np.testing.assert_allclose(weights[0], np.roll(weights[1], 12), atol=0.04)


def test_a_tree_with_a_loop_is_refused():
    _, forest = grow(np.arange(9.0)[:, None], 2, 1)
    nodes = forest.nodes.copy()
    nodes[0, 2] = 0
    with pytest.raises(ValueError, match="children to follow"):
        replace(forest, nodes=nodes)
