"""K-d trees in flat arrays, for kernels to walk. One set of arrays holds a tree for each run of rows.

Nodes are in preorder. Each has three `links`: its first row, the row past its last, and the node past its
subtree. So the left child is the next node, the right child is the one past the left's subtree, and a walk
needs no stack. Every leaf but a tree's last is full, so vectorised loops over leaves have no remainder.
"""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel


def layout(offsets: Array, leaf_size: int) -> tuple[Array, Array]:
    """The roots, which end with the number of nodes, and the links, for the rows between `offsets`."""
    leaves = -(-np.diff(offsets) // leaf_size)
    roots = np.concatenate([[0], np.cumsum(np.maximum(2 * leaves - 1, 0))])
    links = np.empty((roots[-1], 3), np.int64)
    filled = np.flatnonzero(leaves)
    links[roots[filled], 0], links[roots[filled], 1] = offsets[filled], offsets[filled + 1]
    _link(links, leaf_size)
    return roots, links


def arrange(points: Array, links: Array) -> tuple[Array, Array]:
    """The order of finite points that makes every node compact, and the column that cut each node's parent.

    Rows that tie with a cut may fall on either side of it.
    """
    order, cuts = np.arange(len(points)), np.zeros(len(links), np.int64)
    _split(np.array(points, order="C"), links, order, cuts)
    return order, cuts


def bounding_boxes(columns: Array, links: Array) -> tuple[Array, Array]:
    """`(nodes, D)`: the low and the high corner of each node, for C-ordered `(D, rows)` points."""
    low, high = np.empty((2, len(links), len(columns)), columns.dtype)
    _bound(columns, links, low, high)
    return low, high


@kernel
def _link(links: Array, leaf_size: int) -> None:
    """Fill in every node, given the rows of the roots."""
    for node in range(len(links)):
        start, stop = links[node, 0], links[node, 1]
        leaves = (stop - start + leaf_size - 1) // leaf_size
        links[node, 2] = node + 2 * leaves - 1
        if leaves > 1:
            middle, right = start + leaves // 2 * leaf_size, node + leaves // 2 * 2
            links[node + 1, 0], links[node + 1, 1] = start, middle
            links[right, 0], links[right, 1] = middle, stop


@kernel
def _split(points: Array, links: Array, order: Array, cuts: Array) -> None:
    """Divide each node's rows between its children along their widest coordinate, by Hoare's selection."""
    draw = 1
    for node in range(len(links)):
        if links[node, 2] == node + 1:
            continue
        first, last, middle = links[node, 0], links[node, 1] - 1, links[node + 1, 1]
        axis, widest = 0, 0.0
        for d in range(points.shape[1]):
            low = high = points[first, d]
            for i in range(first, last + 1, 1 + (last - first) // 256):
                low, high = min(low, points[i, d]), max(high, points[i, d])
            if high - low > widest:
                axis, widest = d, high - low
        cuts[node + 1] = cuts[links[node + 1, 2]] = axis
        while first < last:
            draw = draw * 48271 % 2147483647  # Scattered pivots keep sorted input quick.
            pivot, i, j = points[first + draw % (last - first + 1), axis], first, last
            while i <= j:
                while points[i, axis] < pivot:
                    i += 1
                while points[j, axis] > pivot:
                    j -= 1
                if i <= j:
                    order[i], order[j] = order[j], order[i]
                    for d in range(points.shape[1]):
                        points[i, d], points[j, d] = points[j, d], points[i, d]
                    i, j = i + 1, j - 1
            if j < middle:
                first = i
            if middle < i:
                last = j


@kernel
def _bound(columns: Array, links: Array, low: Array, high: Array) -> None:
    for node in range(len(links) - 1, -1, -1):
        for d in range(len(columns)):
            if links[node, 2] == node + 1:
                least = most = columns[d, links[node, 0]]
                for i in range(links[node, 0], links[node, 1]):
                    least, most = min(least, columns[d, i]), max(most, columns[d, i])
            else:
                left, right = node + 1, links[node + 1, 2]
                least, most = min(low[left, d], low[right, d]), max(high[left, d], high[right, d])
            low[node, d], high[node, d] = least, most
