import numpy as np
import pytest
from scipy.spatial.distance import cdist

from coverfold.learners.kernels.sums import compare_sums, exact_sums, symmetric_sums, weighted_sums
from coverfold.learners.kernels.tree import build_tree, tree_order


def kernels(a, b, bandwidth):
    return np.exp(-cdist(a, b, "sqeuclidean") / (2 * bandwidth**2))


def tree_of(points, sizes, bandwidth):
    offsets = np.r_[0, np.cumsum(sizes)]
    points = points[tree_order(points, offsets)]
    return build_tree(points, offsets, np.full(len(sizes), bandwidth)), np.split(points, offsets[1:-1])


def one_kernel(distances):
    ones = np.ones((1, 1))
    return weighted_sums(distances[None, :, None], 0 * ones, np.zeros((1, 1), np.int32), ones, ones)[0]


def test_exponential_is_exact_but_for_the_rounding_of_its_argument():
    distances = np.linspace(0, 37, 20_001)
    error = abs(one_kernel(distances) / np.exp(-(distances**2) / 2) - 1)
    assert (error <= 1e-15 + 3e-16 * distances**2).all()
    assert one_kernel(np.array([0, 38, 1e3, 1e10, 1e200, np.inf])).tolist() == [1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("width", "count"), [(1, 1), (2, 17), (3, 128), (4, 40), (8, 5), (9, 33)])
def test_weighted_sums_match_their_definition_in_any_batch(width, count):
    rng = np.random.default_rng(width)
    points, centres = rng.normal(size=(5, 7, width)), rng.normal(size=(50, width))
    rows, (weights, bandwidths) = rng.integers(50, size=(5, count)), rng.uniform(0.5, 2, (2, 5, count))
    squares = ((points[:, :, None] - centres[rows][:, None]) ** 2).sum(axis=-1)
    sums = weighted_sums(points, centres, rows, weights, bandwidths)
    expected = (weights[:, None] * np.exp(-squares / (2 * bandwidths[:, None] ** 2))).sum(axis=-1)
    np.testing.assert_allclose(sums, expected, rtol=1e-13)
    assert weighted_sums(points[3:4, 2:3], centres, rows[3:4], weights[3:4], bandwidths[3:4]) == sums[3, 2]
    with pytest.raises(ValueError, match="rows below 50"):
        weighted_sums(points, centres, rows + 50, weights, bandwidths)


@pytest.mark.parametrize("bandwidth", [0.01, 0.3, 30])
@pytest.mark.parametrize(("width", "shift"), [(1, 1e9), (3, 0), (5, 0)])
def test_sums_and_their_bounds_match_the_definition(width, shift, bandwidth):
    rng, sizes = np.random.default_rng(0), [1, 64, 0, 65, 700]
    tree, parts = tree_of(rng.normal(size=(sum(sizes), width)).round(2) + shift, sizes, bandwidth)
    sums = symmetric_sums(tree, 1)
    np.testing.assert_allclose(
        sums, np.concatenate([kernels(p, p, bandwidth).sum(1) for p in parts]), rtol=1e-14
    )

    points, cells = 2 * rng.normal(size=(200, width)) + shift, np.full(200, 4)
    added = kernels(points, parts[4], bandwidth)
    totals, lifted = exact_sums(tree, sums, cells, points, 1e-12)
    np.testing.assert_allclose(1 + totals, 1 + added.sum(1), rtol=1e-14)
    limits = (1 + added.sum(1, keepdims=True)) * (1 + 1e-12)
    assert (lifted == ((sums[-700:] <= limits) & (sums[-700:] + added > limits)).sum(1)).all()
    tails = exact_sums(tree, sums, cells, points, 0.0, tails=True)[0]
    np.testing.assert_allclose(tails, added.sum(1), rtol=1e-12, atol=1e-300)

    for factor, allowed in [(0.5, {1}), (1 - 1e-7, {0, 1}), (1, {0}), (1 + 1e-7, {0, -1}), (2, {-1})]:
        thresholds = factor * (1 + totals)
        assert set(compare_sums(tree, cells, points, thresholds, thresholds)) <= allowed


@pytest.mark.parametrize("sizes", [[5000], [40] * 3000])
def test_threads_do_not_change_a_bit(sizes):
    tree, parts = tree_of(np.random.default_rng(0).normal(size=(sum(sizes), 2)), sizes, 0.2)
    sums = symmetric_sums(tree, 1)
    assert (sums == symmetric_sums(tree, 3)).all()
    np.testing.assert_allclose(sums[-40:], kernels(parts[-1][-40:], parts[-1], 0.2).sum(1), rtol=1e-13)


def test_leaves_are_runs_of_neighbours():
    points = np.random.default_rng(0).permutation(1000)[:, None]
    ordered = points[tree_order(points, np.array([0, 1000])), 0]
    assert (ordered // 64 == np.arange(1000) // 64).all()
