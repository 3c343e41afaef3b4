"""One k-d tree for each cell of a partition, with what is needed to bound a kernel sum over any node."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel
from coverfold.compute.kdtree import arrange, bounding_boxes, layout

LEAF_ROWS = 64


class KernelTree(NamedTuple):
    """`roots` and `links` are as `compute.kdtree` describes them."""

    columns: Array  # (D, n): the points, cell by cell
    rates: Array  # (cells,): the kernel is 2^(−rate · distance²)
    offsets: Array  # (cells + 1,): each cell's first row
    roots: Array  # (cells + 1,): each cell's first node
    links: Array  # (nodes, 3)
    boxes: Array  # (nodes, 3, D): the low corner, the high corner, and the mean less the low corner
    spreads: Array  # (nodes,): the mean squared distance from the mean


def tree_order(points: Array, offsets: Array) -> Array:
    """The permutation, within each cell, that makes every node a compact run of rows."""
    return arrange(np.asarray(points, float), layout(offsets, LEAF_ROWS)[1])[0]


def build_tree(points: Array, offsets: Array, bandwidths: Array) -> KernelTree:
    """The trees over points `(n, D)`. Their bounds hold in any order, and are tight in `tree_order`."""
    roots, links = layout(offsets, LEAF_ROWS)
    columns = np.array(points.T, dtype=float, order="C")
    boxes, spreads = np.empty((len(links), 3, len(columns))), np.zeros(len(links))
    boxes[:, 0], boxes[:, 1] = bounding_boxes(columns, links)
    _describe(columns, links, boxes, spreads)
    return KernelTree(
        columns, np.log2(np.e) / 2 / bandwidths**2, np.array(offsets), roots, links, boxes, spreads
    )


@kernel
def _describe(columns: Array, links: Array, boxes: Array, spreads: Array) -> None:
    for node in range(len(links)):
        start, stop = links[node, 0], links[node, 1]
        for d in range(len(columns)):
            # Measured from the corner, the mean stays accurate however far the points lie from zero.
            low, mean = boxes[node, 0, d], 0.0
            for i in range(start, stop):
                mean += columns[d, i] - low
            mean /= stop - start
            squares = 0.0
            for i in range(start, stop):
                gap = columns[d, i] - low - mean
                squares += gap * gap
            boxes[node, 2, d] = mean
            spreads[node] += squares / (stop - start)
