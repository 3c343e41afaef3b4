"""One k-d tree for each cell of a partition, with what is needed to bound a kernel sum over any node."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel

# Every leaf but a cell's last is full, so vectorised loops over leaves have no remainder.
LEAF_ROWS = 64


class KernelTree(NamedTuple):
    """Nodes are in preorder, so a walk needs no stack: it goes to the next node, or skips a subtree."""

    columns: Array  # (D, n): the points, cell by cell
    rates: Array  # (cells,): the kernel is 2^(−rate · distance²)
    offsets: Array  # (cells + 1,): each cell's first row
    roots: Array  # (cells + 1,): each cell's first node
    links: Array  # (nodes, 3): the first row, the row past the last, and the node past the subtree
    boxes: Array  # (nodes, 3, D): the low corner, the high corner, and the mean less the low corner
    spreads: Array  # (nodes,): the mean squared distance from the mean


def tree_order(points: Array, offsets: Array) -> Array:
    """The permutation, within each cell, that makes every node a compact run of rows."""
    order = np.arange(len(points))
    _split(np.array(points, dtype=float, order="C"), _layout(offsets)[1], order)
    return order


def build_tree(points: Array, offsets: Array, bandwidths: Array) -> KernelTree:
    """The trees over points `(n, D)`. Their bounds hold in any order, and are tight in `tree_order`."""
    roots, links = _layout(offsets)
    columns = np.array(points.T, dtype=float, order="C")
    boxes, spreads = np.empty((len(links), 3, len(columns))), np.zeros(len(links))
    _describe(columns, links, boxes, spreads)
    return KernelTree(
        columns, np.log2(np.e) / 2 / bandwidths**2, np.array(offsets), roots, links, boxes, spreads
    )


def _layout(offsets: Array) -> tuple[Array, Array]:
    leaves = -(-np.diff(offsets) // LEAF_ROWS)
    roots = np.concatenate([[0], np.cumsum(np.maximum(2 * leaves - 1, 0))])
    links = np.empty((roots[-1], 3), np.int64)
    filled = np.flatnonzero(leaves)
    links[roots[filled], 0], links[roots[filled], 1] = offsets[filled], offsets[filled + 1]
    _link(links)
    return roots, links


@kernel
def _link(links: Array) -> None:
    """Fill in every node, given the rows of the roots."""
    for node in range(len(links)):
        start, stop = links[node, 0], links[node, 1]
        leaves = (stop - start + LEAF_ROWS - 1) // LEAF_ROWS
        links[node, 2] = node + 2 * leaves - 1
        if leaves > 1:
            middle, right = start + leaves // 2 * LEAF_ROWS, node + leaves // 2 * 2
            links[node + 1, 0], links[node + 1, 1] = start, middle
            links[right, 0], links[right, 1] = middle, stop


@kernel
def _split(points: Array, links: Array, order: Array) -> None:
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
def _describe(columns: Array, links: Array, boxes: Array, spreads: Array) -> None:
    for node in range(len(links)):
        start, stop = links[node, 0], links[node, 1]
        for d in range(len(columns)):
            low = high = columns[d, start]
            for i in range(start, stop):
                low, high = min(low, columns[d, i]), max(high, columns[d, i])
            # Measured from the corner, the mean stays accurate however far the points lie from zero.
            mean = 0.0
            for i in range(start, stop):
                mean += columns[d, i] - low
            mean /= stop - start
            squares = 0.0
            for i in range(start, stop):
                gap = columns[d, i] - low - mean
                squares += gap * gap
            boxes[node, 0, d], boxes[node, 1, d], boxes[node, 2, d] = low, high, mean
            spreads[node] += squares / (stop - start)
