import numpy as np
import pytest

from coverfold.compute.kdtree import arrange, bounding_boxes, layout


@pytest.mark.parametrize("count", [1, 2, 8, 9, 64, 333])
@pytest.mark.parametrize("levels", [1, 3, 10**6])
def test_nodes_divide_their_rows_inside_tight_boxes(count, levels):
    points = np.random.default_rng(count).integers(levels, size=(count, 3)).astype(float)
    links = layout(np.array([0, count]), leaf_size=8)[1]
    order, cuts = arrange(points, links)
    low, high = bounding_boxes(points[order].T.copy(), links)
    assert sorted(order) == list(range(count))
    for node, (start, stop, past) in enumerate(links):
        held = points[order[start:stop]]
        np.testing.assert_array_equal([low[node], high[node]], [held.min(0), held.max(0)])
        if past > node + 1:
            left, right, column = node + 1, links[node + 1, 2], cuts[node + 1]
            assert (links[left, 0], links[left, 1], links[right, 1]) == (start, links[right, 0], stop)
            assert cuts[right] == column
            assert high[left, column] <= low[right, column]
        else:
            assert len(held) == min(8, count - start)
