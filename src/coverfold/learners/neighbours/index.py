"""Potential nearest neighbours: the rows that a forest with leaves of k rows could put beside a query."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.kdtree import arrange, bounding_boxes, layout
from coverfold.learners.neighbours.search import CUT, LEAF_SIZE, ORIGIN, TIED, TURN, SearchTree, search

MOST_ROWS = 2**28  # Ranks, doubled and turned about a circle, must fit 32 bits.


class DistinctRows(NamedTuple):
    """Each distinct row's ranks, and its `copies`: the training rows `members[first : first + copies]`."""

    ranks: Array
    first: Array
    copies: Array
    members: Array

    def take(self, order: Array) -> "DistinctRows":
        return DistinctRows(self.ranks[order], self.first[order], self.copies[order], self.members)

    def expand(self, values: Array, positions: Array, bounds: Array) -> Any:
        """CSR weights on all rows, from the three arrays of those on distinct rows, given to every copy."""
        slots = self.first[positions]
        if len(self.first) < len(self.members):
            copies = self.copies[positions]
            slots = joined_ranges(slots, copies)
            values, bounds = np.repeat(values, copies), np.concatenate([[0], np.cumsum(copies)])[bounds]
        expanded = sparse.csr_array(
            (values, self.members[slots], bounds), (len(bounds) - 1, len(self.members))
        )
        expanded.sort_indices()
        return expanded


@dataclass(frozen=True, eq=False)
class NeighbourIndex:
    """Training covariates, and the tree that finds the voters among them."""

    values: Array
    periods: Array  # 0 where a column is not periodic

    def __post_init__(self) -> None:
        require_array("periods", self.periods, np.float64, None)
        require_array("values", self.values, np.float64, None, len(self.periods))
        require(self.values.size and len(self.values) <= MOST_ROWS, f"1 to {MOST_ROWS:,} rows")
        require(np.isfinite(self.values).all(), "finite covariates")

    def voters(self, queries: Array, k: int) -> Any:
        """CSR ones at the rows with fewer than k others in the box that they span with each query.

        Copies of a row do not count against it. A periodic column takes the shorter arc, and the
        descending one where both are equal.
        """
        tree, rows, in_order = self._tree
        found = search(tree, self._frames(queries), min(k, len(self.values)), in_order)
        bounds = np.cumsum([0, *map(len, found)])
        positions = np.concatenate([np.zeros(0, int), *found])
        return rows.expand(np.ones(len(positions)), positions, bounds)

    def offsets(self, rows: Array, query: Array) -> Array:
        """The signed steps from a query to some rows, along the shorter arc where a column is periodic."""
        steps = self.values[rows] - query
        return steps - self.periods * (1.0 * (steps >= self.periods / 2) - (steps < -self.periods / 2))

    def nearest_pairs(self, query: Array, count: int) -> tuple[Array, Array]:
        """The `count` rows that are nearest in rank to one query, and each one's nearest among them."""
        tree, turn = self._rank_tree, 2 * len(self.values)
        rows = np.atleast_1d(tree.query(self.rank(query[None])[0], count)[1])
        gaps = abs(tree.data[rows, None] - tree.data[rows])
        distances = (np.where(self.periods > 0, np.minimum(gaps, turn - gaps), gaps) ** 2).sum(axis=2)
        # Ties go to the next in line, so that the copies of a row do not all choose one partner.
        distances += (np.arange(count) - np.arange(count)[:, None]) % count / count
        np.fill_diagonal(distances, np.inf)
        return rows, rows[distances.argmin(axis=1)]

    def voting_share(self, k: int) -> float:
        """The share of the rows that vote at a typical place, judged by leaving out a few rows in turn."""
        rows = self.distinct
        probes = np.linspace(0, len(rows.first), 5, endpoint=False).astype(int)
        # A probe's copies block every row once each, which a larger k undoes.
        found = [
            self.voters(self.values[rows.members[rows.first[[i]]]], k + int(rows.copies[i])) for i in probes
        ]
        return float(np.mean([voters.nnz for voters in found])) / len(self.values)

    def rank(self, points: Array) -> Array:
        """Twice the number of rows below each value, plus those that tie: a code that keeps every order."""
        require_array("points", points, np.float64, None, len(self.periods))
        ranks = np.empty(points.shape, np.int32)
        for c, column in enumerate(self._sorted):
            order = points[:, c].argsort()  # Searches in rising order stay in the cache.
            rising = points[order, c]
            ranks[order, c] = column.searchsorted(rising) + column.searchsorted(rising, "right")
        return ranks

    @cached_property
    def distinct(self) -> DistinctRows:
        ranks = self.rank(self.values)
        if any((column[1:] > column[:-1]).all() for column in self._sorted):
            members = first = np.arange(len(ranks))
        else:
            members = np.lexsort(ranks.T)
            first = np.flatnonzero(np.diff(ranks[members], axis=0, prepend=-1).any(axis=1))
        copies = np.diff(first, append=len(ranks)).astype(np.int32)
        return DistinctRows(ranks[members[first]], first, copies, members)

    @cached_property
    def _tree(self) -> tuple[SearchTree, DistinctRows, bool]:
        """The tree, its rows in order, and whether one walk is enough."""
        links = layout(np.array([0, len(self.distinct.ranks)]), LEAF_SIZE)[1]
        order, cuts = arrange(self.distinct.ranks, links)
        rows = self.distinct.take(order)
        columns = np.ascontiguousarray(np.pad(rows.ranks.T, [(0, 0), (0, LEAF_SIZE)]))
        low, high = bounding_boxes(columns, links)
        left = 1 + np.flatnonzero(links[:, 2] > 1 + np.arange(len(links)))
        in_order = not self.periods.any() and (high[left, cuts[left]] < low[links[left, 2], cuts[left]]).all()
        return SearchTree(links, low, high, cuts, columns, rows.copies), rows, bool(in_order)

    @cached_property
    def _rank_tree(self) -> Any:
        from scipy import spatial

        return spatial.KDTree(self.rank(self.values), boxsize=2.0 * len(self.values) * (self.periods > 0))

    @cached_property
    def _sorted(self) -> Array:
        return np.sort(np.ascontiguousarray(self.values.T))

    @cached_property
    def _turned(self) -> dict[int, Array]:
        return {int(c): self._sorted[c] - self.periods[c] / 2 for c in np.flatnonzero(self.periods)}

    def _frames(self, queries: Array) -> Array:
        turn = 2 * len(self.values)
        frames = np.zeros((len(queries), 4, len(self.periods)), np.int32)
        frames[:, ORIGIN], frames[:, CUT] = self.rank(queries), turn
        nearest = np.minimum(frames[:, ORIGIN] // 2, len(self.values) - 1)
        frames[:, TIED] = self._sorted[np.arange(len(self.periods)), nearest] == queries
        for c, turned in self._turned.items():
            # Only a value above half a period matters once that is taken from it, and that is exact.
            beyond = queries[:, c] - self.periods[c] / 2
            below = np.where(
                beyond < 0, turned.searchsorted(queries[:, c]), self._sorted[c].searchsorted(beyond)
            )
            frames[:, CUT, c], frames[:, TURN, c] = 2 * below, turn
            frames[beyond >= 0, ORIGIN, c] -= turn
        return frames


def joined_ranges(starts: Array, lengths: Array) -> Array:
    """The ranges `start, …, start + length - 1`, end to end."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def normalise(weights: Any) -> Any:
    """Scale each row of a CSR matrix without empty rows, in place, to sum to 1."""
    weights.data /= np.repeat(np.add.reduceat(weights.data, weights.indptr[:-1]), np.diff(weights.indptr))
    return weights
