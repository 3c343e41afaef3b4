"""The non-adaptive, non-bagged forest: trees that see every row and no response."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array, require, require_array, require_indices
from coverfold.compute.jit import kernel
from coverfold.compute.threads import map_workers
from coverfold.learners.neighbours.index import DistinctRows, NeighbourIndex, joined_ranges, normalise

_LEAF = -1


@dataclass(frozen=True, eq=False)
class NonAdaptiveForest:
    """Trees that cut a random column at a random rank, until a leaf holds k rows or only copies of one.

    A node is `(column, threshold, left)`: smaller ranks go to `left`, and the rest to `left + 1`, counted
    from the tree's root. A leaf is `(_LEAF, start, stop)`: a range of its tree's row of `members`.
    """

    k: int
    roots: Array
    nodes: Array
    members: Array  # (trees, distinct rows)
    seams: Array  # (trees, columns): the rank at which each tree opens a periodic column's circle, else 0

    def __post_init__(self) -> None:
        require_array("roots", self.roots, np.int64, None)
        require_array("nodes", self.nodes, np.int32, None, 3)
        require_array("members", self.members, np.int32, len(self.roots), None)
        require_array("seams", self.seams, np.int32, len(self.roots), None)
        require(isinstance(self.k, int) and self.k > 0 and len(self.roots), "trees with leaves")
        require_indices("roots", self.roots, len(self.nodes))
        require(self.roots[0] == 0 and (np.diff(self.roots) > 0).all(), "trees laid end to end")
        require_indices("members", self.members, self.members.shape[1])
        require_indices("columns", self.nodes[:, 0] - _LEAF, self.seams.shape[1] + 1)
        for tree in np.split(self.nodes, self.roots[1:]):
            inner, (_, start, stop) = np.flatnonzero(tree[:, 0] != _LEAF), tree[tree[:, 0] == _LEAF].T
            require((tree[inner, 2] > inner).all(), "children to follow their parents")
            require_indices("children", tree[inner, 2], len(tree) - 1)
            require(((start >= 0) & (start < stop) & (stop <= self.members.shape[1])).all(), "rows in leaves")
            require((stop - start).max() <= self.k, "at most k rows in a leaf")

    @classmethod
    def grow(
        cls, index: NeighbourIndex, k: int, trees: int, rng: np.random.Generator, n_jobs: int | None
    ) -> Self:
        turn = 2 * len(index.values)
        seams = rng.integers(turn, size=(trees, len(index.periods)), dtype=np.int32) * (index.periods > 0)
        tasks = zip(seams, rng.integers(2**62, size=trees), strict=True)
        k = min(k, len(index.values))
        nodes, members = zip(*map_workers(partial(_grow_tree, index.distinct, k), tasks, n_jobs), strict=True)
        roots = np.cumsum([0, *map(len, nodes[:-1])], dtype=np.int64)
        return cls(k, roots, np.concatenate(nodes), np.stack(members), seams)

    def weights(self, index: NeighbourIndex, queries: Array) -> Any:
        """CSR: the mean, over trees, of equal weights on the rows in the query's leaf."""
        rows, trees = index.distinct, len(self.roots)
        _, start, stop = self.nodes[self._leaves(index.rank(queries), 2 * len(index.values))].T
        sizes = stop - start
        found = self.members[np.repeat(np.arange(len(sizes)) % trees, sizes), joined_ranges(start, sizes)]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        shares = np.repeat(1 / np.add.reduceat(rows.copies[found], bounds[:-1]), sizes)
        votes = sparse.csr_array((shares, found, bounds[::trees].copy()), (len(queries), len(rows.first)))
        votes.check_format()
        votes.sum_duplicates()
        votes = rows.expand(votes.data, votes.indices, votes.indptr)
        if index.periods.any():
            # A leaf may reach a row the long way round, and the shorter arc may be blocked.
            voters = index.voters(queries, self.k)
            votes = votes.multiply(voters)
            votes += sparse.diags_array(1.0 * (np.diff(votes.indptr) == 0)) @ voters
            votes.sort_indices()
        return normalise(votes)

    def _leaves(self, ranks: Array, turn: int) -> Array:
        """Each query's leaf in each tree, query by query."""
        trees = len(self.roots)
        at = np.tile(self.roots, len(ranks))
        moving = np.arange(len(at))
        while len(moving := moving[self.nodes[at[moving], 0] != _LEAF]):
            (query, tree), (column, threshold, left) = np.divmod(moving, trees), self.nodes[at[moving]].T
            opened = _open(ranks[query, column], self.seams[tree, column], turn)
            at[moving] = self.roots[tree] + left + (opened >= threshold)
        return at


def _open(ranks: Array, seams: Array, turn: int) -> Array:
    return ranks + np.int32(turn) * (ranks < seams)


def _grow_tree(rows: DistinctRows, k: int, task: tuple[Array, int]) -> tuple[Array, Array]:
    seams, seed = task
    ranks = np.ascontiguousarray(_open(rows.ranks, seams, 2 * len(rows.members)).T)
    members, nodes = np.arange(len(rows.first), dtype=np.int32), np.empty((2 * len(rows.first), 3), np.int32)
    rng = np.random.default_rng(seed)
    count = _cut(ranks, np.array(rows.copies), k, rng, members, nodes, np.arange(len(ranks)))
    return nodes[:count].copy(), members


@kernel
def _cut(
    ranks: Array,
    copies: Array,
    k: int,
    rng: np.random.Generator,
    members: Array,
    nodes: Array,
    columns: Array,
) -> int:
    """Fill `nodes`, ordering `members` to match, and return their number."""
    nodes[0, 0], nodes[0, 1], nodes[0, 2] = _LEAF, 0, len(members)
    count = 1
    for node in range(len(nodes)):
        if node == count:
            break
        start, stop = nodes[node, 1], nodes[node, 2]
        held = 0
        for i in range(start, min(stop, start + k + 1)):
            held += copies[members[i]]
        if held <= k or stop - start == 1:
            continue
        # Draw columns without replacement until one varies. One does, because the rows are distinct.
        c, low, high, untried = 0, 0, 0, len(columns)
        while low == high:
            pick = int(rng.random() * untried)
            untried -= 1
            c = columns[pick]
            columns[pick], columns[untried] = columns[untried], c
            low = high = ranks[c, members[start]]
            for i in range(start, stop):
                low, high = min(low, ranks[c, members[i]]), max(high, ranks[c, members[i]])
        threshold, middle = low + 1 + int(rng.random() * (high - low)), start
        for i in range(start, stop):
            row = members[i]
            members[i], members[middle] = members[middle], row
            middle += ranks[c, row] < threshold
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = c, threshold, count
        nodes[count, 0], nodes[count, 1], nodes[count, 2] = _LEAF, start, middle
        nodes[count + 1, 0], nodes[count + 1, 1], nodes[count + 1, 2] = _LEAF, middle, stop
        count += 2
    return count
