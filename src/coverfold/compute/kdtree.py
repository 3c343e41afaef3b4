"""A balanced k-d tree in flat arrays, for kernels to walk."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array


class KDTree(NamedTuple):
    """Node i has the children 2i + 1 and 2i + 2, and holds the rows `order[start[i]:stop[i]]`.

    All leaves are equally deep: they are the nodes from `len(split)` on. Rows that tie with a median
    may fall on either side of it.
    """

    order: Array
    start: Array
    stop: Array
    low: Array  # (nodes, columns): each node's tight box
    high: Array
    split: Array  # The column at whose median each inner node is cut


def build_kdtree(points: Array, leaf_size: int) -> KDTree:
    """Halve one or more finite points along their widest column, until no leaf exceeds `leaf_size` ≥ 2."""
    count = len(points)
    depth = ((count - 1) // leaf_size).bit_length()
    edges = [np.arange(2**level + 1) * count >> level for level in range(depth + 1)]
    order, columns = np.arange(count), np.ascontiguousarray(points.T)
    lows, highs, splits = [], [], [np.zeros(0, np.int64)]
    for level, edge in enumerate(edges):
        lows.append(np.minimum.reduceat(columns, edge[:-1], axis=1).T)
        highs.append(np.maximum.reduceat(columns, edge[:-1], axis=1).T)
        if level < depth:
            splits.append((highs[-1] - lows[-1]).argmax(axis=1))
            moves = _halve(columns, splits[-1], edge, edges[level + 1][1::2])
            order, columns = order[moves], columns.take(moves, axis=1)
    start, stop = np.concatenate([edge[:-1] for edge in edges]), np.concatenate([edge[1:] for edge in edges])
    low, high = (np.ascontiguousarray(np.concatenate(boxes)) for boxes in (lows, highs))
    return KDTree(order, start, stop, low, high, np.concatenate(splits))


def _halve(columns: Array, split: Array, edge: Array, middle: Array) -> Array:
    """The permutation that puts the lower half of each node first. A level's nodes are cut at once."""
    start, stop = edge[:-1, None], edge[1:, None]
    slots = start + np.arange((stop - start).max())
    keys = np.where(slots < stop, columns[split[:, None], np.minimum(slots, stop - 1)], np.inf)
    moves = start + np.argpartition(keys, np.unique(middle - edge[:-1]), axis=1)
    return moves[moves < stop]
