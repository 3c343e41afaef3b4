import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(300, 2)), rng.integers(3, size=300), np.ones(300)]
    Y = np.c_[np.sin(X[:, 0]), X[:, 2]] + 0.1 * rng.normal(size=(300, 2))
    return Forest.grow(rank(X), Y, rng, trees=20, leaf_size=4, groups=np.arange(300) // 5), X, Y


def members(forest, node):
    return forest.members[forest.start[node] : forest.stop[node]]


def walk(forest, node, x):
    while forest.left[node]:
        node = forest.left[node] + (x[forest.feature[node]] > forest.threshold[node])
    return node


def test_weights_equal_those_by_definition(fitted):
    forest, X, Y = fitted
    queries = X[:40] + 0.1
    expected = np.zeros((40, 300))
    for i, x in enumerate(queries):
        for root in forest.roots:
            rows = members(forest, walk(forest, root, x))
            expected[i, rows] += 1 / len(rows) / 20
    leaves = forest.leaves(queries)
    rows, weights = forest.neighbours(leaves, 300)
    found = np.zeros((40, 300))
    np.add.at(found, (np.arange(40)[:, None], rows), weights)
    assert found == pytest.approx(expected, abs=1e-6)
    assert forest.average(leaves, Y) == pytest.approx(expected @ Y)
    rows, weights = forest.neighbours(leaves, 24)
    assert weights.sum(axis=1) == pytest.approx(1)
    assert np.abs(np.einsum("ij,ijk->ik", weights, Y[rows]) - expected @ Y).mean() < 0.03


def test_training_rows_reach_the_leaves_that_hold_them(fitted):
    forest, X, _ = fitted
    for root in forest.roots:
        for row in members(forest, root):
            leaf = members(forest, walk(forest, root, X[row]))
            assert row in leaf
            assert len(leaf) >= 4


def test_out_of_bag_weights_leave_out_the_whole_group(fitted):
    forest, X, _ = fitted
    rows, weights = forest.neighbours(forest.leaves(X, np.arange(300)), 300)
    assert weights.sum(axis=1) == pytest.approx(1)
    assert not weights[rows // 5 == np.arange(300)[:, None] // 5].any()


def test_relevance_names_the_columns_that_matter(fitted):
    relevance = fitted[0].relevance
    assert min(relevance[0], relevance[2]) > 5 * relevance[1] > relevance[3] == 0


@pytest.mark.parametrize("outputs", [1, 6])
def test_the_first_split_is_the_best_where_bins_hold_one_value_each(outputs):
    rng = np.random.default_rng(outputs)
    X, Y = rng.integers(12, size=(400, 5)).astype(float), rng.normal(size=(400, outputs))
    ours = Forest.grow(rank(X), Y, rng, trees=1, leaf_size=1, feature_share=1, bag_share=1)
    theirs = DecisionTreeRegressor(max_depth=1).fit(X, Y).tree_
    assert (ours.feature[0], ours.threshold[0]) == (
        theirs.feature[0],
        pytest.approx(theirs.threshold[0], abs=1e-4),
    )


def test_huge_leaves_are_sampled_evenly():
    X, Y = np.arange(40_000.0)[:, None] % 2, np.arange(40_000.0)[:, None] / 40_000
    forest = Forest.grow(rank(X), X, np.random.default_rng(0))
    rows, weights = forest.neighbours(forest.leaves(X[:2]), 100)
    assert (X[rows, 0] * weights).sum(axis=1) == pytest.approx([0, 1])
    assert forest.average(forest.leaves(X[:2]), np.c_[X, Y]) == pytest.approx(
        np.array([[0, 0.5], [1, 0.5]]), abs=0.005
    )


def test_timestamps_a_millisecond_apart_stay_apart():
    X, Y = 1.7e9 + np.arange(200.0)[:, None] / 1000, np.arange(200.0)[:, None]
    forest = Forest.grow(rank(X), Y, np.random.default_rng(0), trees=1, leaf_size=1, bag_share=1)
    assert forest.average(forest.leaves(X), Y) == pytest.approx(Y)
