import numpy as np
import pytest

from coverfold.compute.kdtree import build_kdtree


@pytest.mark.parametrize("count", [1, 2, 8, 9, 64, 333])
@pytest.mark.parametrize("levels", [1, 3, 10**6])
def test_nodes_halve_their_rows_inside_tight_boxes(count, levels):
    points = np.random.default_rng(count).integers(levels, size=(count, 3)).astype(float)
    tree = build_kdtree(points, leaf_size=8)
    assert sorted(tree.order) == list(range(count))
    for node, (start, stop) in enumerate(zip(tree.start, tree.stop, strict=True)):
        held = points[tree.order[start:stop]]
        np.testing.assert_array_equal([tree.low[node], tree.high[node]], [held.min(0), held.max(0)])
        if node < len(tree.split):
            left, right, column = 2 * node + 1, 2 * node + 2, tree.split[node]
            assert (tree.start[left], tree.stop[left], tree.stop[right]) == (start, tree.start[right], stop)
            assert tree.high[left, column] <= tree.low[right, column]
        else:
            assert 1 <= len(held) <= 8
