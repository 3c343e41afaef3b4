"""A forest as weights over its training rows."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from coverfold.compute.arrays import (
    Array,
    join_fields,
    require,
    require_array,
    require_constants,
    require_indices,
)
from coverfold.compute.jit import kernel
from coverfold.compute.threads import blocks, map_blocks, map_workers
from coverfold.learners.trees.growing import Ranks, Tree, grow, pad_targets

_FULL_BAG_ROWS = 40_000
_TREES_PER_TASK = 8
_ROWS_PER_TASK = 1024


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees laid end to end, as `Tree` describes them. Each was grown on a bag: a share of the rows."""

    row_count: int
    roots: Array
    feature: Array
    threshold: Array
    left: Array
    start: Array
    stop: Array
    members: Array
    relevance: Array  # Each feature's share of the squared error that splits removed
    leaf_rows: int = 64  # The most that are read from one leaf

    def __post_init__(self) -> None:
        require_constants(self, "leaf_rows")
        count = len(self.left)
        for name in ("feature", "left", "start", "stop"):
            require_array(name, getattr(self, name), np.int32, count)
        require_array("threshold", self.threshold, np.float64, count)
        require_array("roots", self.roots, np.int32, None)
        require_array("members", self.members, np.int32, None)
        require_array("relevance", self.relevance, np.float64, None)
        require(len(self.roots) and 0 < self.row_count < 2**31, "trees and rows")
        require_indices("roots", self.roots, count)
        require_indices("feature", self.feature, len(self.relevance))
        require_indices("members", self.members, self.row_count)
        require_indices("start", self.start, len(self.members))
        require(np.all((self.start < self.stop) & (self.stop <= len(self.members))), "rows in every node")
        descends = (np.arange(count) < self.left) & (self.left < count - 1)
        require(np.all(descends | (self.left == 0)), "children to follow their parents")
        # Trees that shared nodes or rows would take far longer to walk than their size suggests.
        require(self.roots[0] == 0 and np.all(np.diff(self.roots) > 0), "trees laid end to end")
        ends = np.append(self.roots[1:], count)
        require(np.all(np.maximum.reduceat(self.left + descends, self.roots) < ends), "separate trees")
        first, last = np.minimum.reduceat(self.start, self.roots), np.maximum.reduceat(self.stop, self.roots)
        require(np.all(last[:-1] <= first[1:]), "a bag for each tree")

    @classmethod
    def grow(
        cls,
        ranks: Ranks,
        targets: Array,
        rng: np.random.Generator,
        *,
        trees: int = 64,
        leaf_size: int = 5,
        feature_share: float = 0.5,
        bag_share: float | None = None,
        groups: Array | None = None,
        n_jobs: int | None = None,
    ) -> Self:
        """Fit `(rows, outputs)` targets. A bag holds whole `groups`, which are codes from 0.

        By default a bag holds half of the rows, and a falling share of very many.
        """
        bag_share = bag_share or 0.5 * min(1, _FULL_BAG_ROWS / len(targets)) ** 0.5
        tries = int(np.ceil(feature_share * len(ranks.codes)))
        seeds = rng.integers(2**62, size=trees)
        work = partial(_grow_trees, ranks, pad_targets(targets), groups, bag_share, leaf_size, tries)
        tasks = [seeds[block] for block in blocks(trees, _TREES_PER_TASK)]
        grown = [tree for part in map_workers(work, tasks, n_jobs) for tree in part]
        roots = np.cumsum([0] + [len(tree.left) for tree in grown[:-1]], dtype=np.int32)
        firsts = np.cumsum([0] + [len(tree.members) for tree in grown[:-1]], dtype=np.int32)
        for tree, root, first in zip(grown, roots, firsts, strict=True):
            tree.left[tree.left > 0] += root
            tree.start[:] += first
            tree.stop[:] += first
        *arrays, gains = join_fields(grown)
        gains = gains.reshape(trees, -1).sum(axis=0)
        feature, threshold, left, start, stop, members = arrays
        relevance = gains / (gains.sum() or 1)
        return cls(len(targets), roots, feature, threshold, left, start, stop, members, relevance)

    def leaves(self, features: Array, training_rows: Array | None = None, n_jobs: int | None = None) -> Array:
        """`(queries, trees)` nodes. Queries that are `training_rows` get -1 from trees that saw them."""
        require_array("features", features, np.float64, None, len(self.relevance))

        def descend(block: slice) -> Array:
            shape = (block.stop - block.start, len(self.roots))
            found = np.zeros(shape, np.int32)
            if training_rows is not None:
                found -= self._in_bag[training_rows[block]]
            queries = np.ascontiguousarray(features[block])
            _descend(queries, self.roots, self.feature, self.threshold, self.left, found)
            return found

        return map_blocks(descend, len(features), _ROWS_PER_TASK, n_jobs)

    def neighbours(self, leaves: Array, most: int) -> tuple[Array, Array]:
        """`(queries, most)` training rows and their weights, which sum to 1 and end in zeros.

        Rows that weigh under 1 / `most` are thinned evenly and the survivors weigh more, so that far
        neighbours keep their share. A query that no tree answers has no weights.
        """
        rows, weights = np.zeros((len(leaves), most), np.int32), np.zeros((len(leaves), most))
        totals = np.zeros(self.row_count, np.float32)
        _weigh(leaves, self.start, self.stop, self.members, int(self.leaf_rows), totals, rows, weights)
        return rows, weights

    def average(self, leaves: Array, values: Array, n_jobs: int | None = None) -> Array:
        """The weighted means of the training rows' `(rows, outputs)` values; 0 where no tree answers."""
        require_array("values", values, np.float64, self.row_count, None)
        values = np.ascontiguousarray(values)

        def average(block: slice) -> Array:
            means = np.zeros((block.stop - block.start, values.shape[1]))
            _average(leaves[block], self.start, self.stop, self.members, int(self.leaf_rows), values, means)
            return means

        return map_blocks(average, len(leaves), _ROWS_PER_TASK, n_jobs)

    @cached_property
    def _in_bag(self) -> Array:
        in_bag = np.zeros((self.row_count, len(self.roots)), bool)
        for tree, root in enumerate(self.roots):
            in_bag[self.members[self.start[root] : self.stop[root]], tree] = True
        return in_bag


def _grow_trees(
    ranks: Ranks, targets: Array, groups: Array | None, share: float, leaf_size: int, tries: int, seeds: Array
) -> list[Tree]:
    count = len(targets) if groups is None else int(groups.max()) + 1
    trees = []
    for seed in seeds:
        draws = np.random.default_rng(seed).random(count)
        draws = draws if groups is None else draws[groups]
        bag = np.flatnonzero(draws <= max(share, draws.min()))
        trees.append(grow(ranks, targets, bag, leaf_size, tries, int(seed)))
    return trees


@kernel
def _descend(
    queries: Array, roots: Array, feature: Array, threshold: Array, left: Array, found: Array
) -> None:
    """Fill in the zeros of `found`. Queries step down together, which hides the wait for each one's node."""
    waiting, nodes = np.empty(len(queries) + 1, np.uint32), np.empty(len(queries) + 1, np.uint32)
    for tree in range(len(roots)):
        count = 0
        for i in range(len(queries)):
            waiting[count], nodes[count] = i, roots[tree]
            count += found[i, tree] == 0
        while count:
            kept = np.uint32(0)
            for k in range(count):
                i, node = waiting[k], nodes[k]
                found[i, tree], waiting[kept] = node, i
                nodes[kept] = left[node] + (queries[i, np.uint32(feature[node])] > threshold[node])
                kept = np.uint32(kept + (left[node] > 0))
            count = np.int64(kept)  # type: ignore[assignment]


@kernel
def _gather(
    leaves: Array, start: Array, stop: Array, members: Array, leaf_rows: int, rows: Array, shares: Array
) -> int:
    """List the rows in one query's leaves, with their weights. Returns their number.

    A huge leaf, as few-valued features give, is sampled evenly, from another offset in each tree.
    """
    count, trees = 0, 0
    for leaf in leaves:
        trees += leaf >= 0
    for tree in range(len(leaves)):
        if leaves[tree] >= 0:
            first, size = start[leaves[tree]], stop[leaves[tree]] - start[leaves[tree]]
            taken = min(size, leaf_rows)
            step, share = size / taken, 1 / (taken * trees)
            for k in range(taken):
                at = np.uint32(count + k)
                rows[at], shares[at] = first + int((k + (tree + 0.5) / len(leaves)) * step), share
            count += taken
    for k in range(count):  # In a loop of their own, these far reads overlap.
        rows[k] = members[rows[k]]
    return count


@kernel
def _weigh(
    leaves: Array,
    start: Array,
    stop: Array,
    members: Array,
    leaf_rows: int,
    totals: Array,
    rows: Array,
    weights: Array,
) -> None:
    most, room = rows.shape[1], leaves.shape[1] * leaf_rows
    leaf_mates, shares = np.empty(room, np.uint32), np.empty(room)
    for i in range(len(leaves)):
        count = 0
        for k in range(_gather(leaves[i], start, stop, members, leaf_rows, leaf_mates, shares)):
            row = leaf_mates[k]
            leaf_mates[np.uint32(count)] = row
            count += totals[row] == 0
            totals[row] += shares[k]
        least = 1 / most if count > most else 0.0
        kept, owed, whole = 0, least / 2, 0.0
        for k in range(count):
            weight = totals[leaf_mates[k]]
            totals[leaf_mates[k]] = 0
            owed += min(weight, least)
            if owed >= least and kept < most:
                owed -= least
                rows[i, kept], weights[i, kept] = leaf_mates[k], max(weight, least)
                whole += weights[i, kept]
                kept += 1
        for k in range(kept):
            weights[i, k] /= whole


@kernel
def _average(
    leaves: Array, start: Array, stop: Array, members: Array, leaf_rows: int, values: Array, means: Array
) -> None:
    room = leaves.shape[1] * leaf_rows
    leaf_mates, shares = np.empty(room, np.uint32), np.empty(room)
    for i in range(len(leaves)):
        count = _gather(leaves[i], start, stop, members, leaf_rows, leaf_mates, shares)
        for c in range(values.shape[1]):
            total = 0.0
            for k in range(count):
                total += shares[k] * values[leaf_mates[k], c]
            means[i, c] = total
