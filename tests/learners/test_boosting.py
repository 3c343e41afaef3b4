"""Boosted trees against a naive twin, and their held-out predictions against fresh rows."""

import numpy as np
import pytest

from coverfold.learners.effort import plan
from coverfold.learners.trees.boosting import BoostedTrees
from coverfold.learners.trees.complete import Trees, boost


def walk(trees, table):
    """Each tree's leaf for each row, and its value."""
    at, leaves, values = 0, [], []
    for depth in trees.depths:
        nodes = np.ones(len(table), int)
        for _ in range(depth):
            cut = table[np.arange(len(table)), trees.feature[at + nodes]] > trees.threshold[at + nodes]
            nodes = 2 * nodes + cut
        leaves.append(nodes - 2**depth)
        values.append(trees.values[at + leaves[-1]].astype(float))
        at += 2**depth
    return leaves, np.array(values)


def fitted(X, Y, clusters=None, n_jobs=1):
    clusters = np.arange(len(X)) if clusters is None else clusters
    settings = np.ones(X.shape[1]), plan("full", len(X)), np.random.default_rng(0), n_jobs
    return BoostedTrees.fit(X, Y, clusters, *settings)


def steps(X):
    return np.c_[3.0 * (X[:, 0] > 0.3) * (X[:, 1] > 0.6), np.sin(6 * X[:, 2])]


@pytest.mark.parametrize("window", [50, 1000])
def test_a_leaf_holds_the_shrunk_mean_error_of_its_learning_rows(window):
    rng, effort = np.random.default_rng(0), plan("full", 300)._replace(window=window)
    table, errors = rng.random((300, 32), np.float32), rng.uniform(-1, 1, 300).astype(np.float32)
    left, learning = errors.astype(float), np.arange(250, 450) % 300
    trees = boost(table, errors, (250, 200), Trees.blank(4, 3), effort, rng.random(2048, np.float32), 7)
    for leaves, values in zip(*walk(trees, table), strict=True):
        sums, counts = (np.bincount(leaves[learning], weights, 8) for weights in (left[learning], None))
        assert values == pytest.approx((effort.rate * sums / (counts + 3))[leaves], abs=1e-6)
        left -= values
    assert errors == pytest.approx(left, abs=1e-5)


def test_predictions_are_the_sums_of_the_trees_in_any_batch_and_with_any_threads():
    X = np.random.default_rng(0).random((400, 5))
    model, _ = fitted(X, steps(X))
    values = walk(model, X.astype(np.float32))[1]
    sums = np.transpose([part.sum(axis=0) for part in np.split(values, model.ends[:-1])])
    assert model.predict(X) == pytest.approx(model.intercepts + X @ model.slopes.T + sums)
    assert np.array_equal(model.predict(X[7:8]), model.predict(X)[7:8])
    assert np.array_equal(fitted(X, steps(X), n_jobs=3)[0].values, model.values)


def test_it_learns_steps_and_its_held_out_errors_are_those_of_fresh_rows():
    rng = np.random.default_rng(1)
    X, new = rng.random((2, 2000, 5))
    Y = steps(X) + 0.3 * rng.normal(size=(2000, 2))
    model, honest = fitted(X, Y)
    errors = (model.predict(new) - steps(new)).std(axis=0)
    assert (errors < 0.2).all()
    assert (Y - honest).std(axis=0) == pytest.approx(np.hypot(errors, 0.3), rel=0.08)


def test_no_row_is_predicted_from_its_own_cluster():
    rng, clusters = np.random.default_rng(2), np.arange(1000) // 5
    X, Y = rng.random((200, 4))[clusters], rng.normal(size=(200, 1))[clusters]
    assert (Y - fitted(X, Y, clusters)[1]).std() > 0.95 * Y.std()
    assert (Y - fitted(X, Y)[1]).std() < 0.5 * Y.std()
