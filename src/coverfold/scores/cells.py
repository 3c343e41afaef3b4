"""The ranked responses of every cell, and what their kernel densities say of a candidate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.threads import blocks, map_blocks
from coverfold.inputs.limits import check_units, scaled_embedding
from coverfold.learners.kernels.sums import compare_sums, exact_sums, symmetric_sums
from coverfold.learners.kernels.tree import KernelTree, build_tree, tree_order
from coverfold.learners.trees.outliers import isolated_rows
from coverfold.manifolds import Manifold

TIE = 1e-12
"""Sums of positive terms tie within this share: row i conforms no better if sᵢ ≤ s·(1 + TIE)."""

_PAIRS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class CellDensities:
    """Rows are stored cell by cell. The last cell is empty, and stands for all that no row fell into.

    Methods take candidates as points `(m, *shape)`, each with the number of its cell.
    """

    manifold: Manifold
    scale: Array  # (D,): kernels act on the embedding divided by this
    bandwidths: Array
    offsets: Array  # Each cell's first row, and then the number of rows
    points: Array
    embedded: Array
    sums: Array  # Each row's kernel sum over its cell, itself included
    is_wild: Array | None = None  # The rows that the sets' centres ignore, if there are any

    def __post_init__(self) -> None:
        require_array("sums", self.sums, np.float64, None)
        require_array("points", self.points, np.float64, len(self.sums), *self.manifold.shape)
        require(len(self.sums), "at least one ranked row")
        require_array("scale", self.scale, np.float64, self.manifold.embed(self.points[:1]).shape[1])
        require_array("embedded points", self.embedded, np.float64, len(self.sums), len(self.scale))
        require_array("bandwidths", self.bandwidths, np.float64, None)
        require_array("offsets", self.offsets, np.int64, len(self.bandwidths) + 1)
        require((self.offsets[1:] >= self.offsets[:-1]).all(), "rising offsets")
        require(self.offsets[0] == 0 and self.offsets[-1] == len(self.sums), "cells that hold every row")
        require((self.bandwidths > 0).all() and (self.scale > 0).all(), "positive bandwidths and scales")
        require(self.counts[:-1].all() and not self.counts[-1], "rows in every cell but the last")
        numbers = (self.scale, self.bandwidths, self.points, self.embedded, self.sums)
        require(all(np.isfinite(part).all() for part in numbers), "finite responses and sums")
        if self.is_wild is not None:
            require_array("wild rows", self.is_wild, np.bool_, len(self.sums))
            require(not np.logical_and.reduceat(self.is_wild, self.offsets[:-2]).any(), "a tame row a cell")

    @classmethod
    def fit(
        cls,
        manifold: Manifold,
        scale: Array,
        bandwidths: Array,
        points: Array,
        cells: Array,
        n_jobs: int | None,
    ) -> Self:
        """Sort the rows into their cells, and sum the kernels."""
        check_units(manifold, points)
        offsets = np.concatenate([[0], np.cumsum(np.bincount(cells, minlength=len(bandwidths)))])
        order, embedded = np.argsort(cells, kind="stable"), scaled_embedding(manifold, points, scale)
        order = order[tree_order(embedded[order], offsets)]
        sums = symmetric_sums(build_tree(embedded[order], offsets, bandwidths), n_jobs)
        is_wild = _wild_rows(np.split(embedded[order], offsets[1:-2]))
        wild = is_wild if is_wild.any() else None
        return cls(manifold, scale, bandwidths, offsets, points[order], embedded[order], sums, wild)

    @cached_property
    def counts(self) -> Array:
        """The number of rows in each cell."""
        return np.diff(self.offsets)

    @cached_property
    def means(self) -> Array:
        """Each cell's Fréchet mean; for the empty cell, that of all rows."""
        return cell_means(self.manifold, self.points, self._cells)

    @cached_property
    def centres(self) -> Array:
        """The same without the wild rows, one of which could take a mean far from its cell's set."""
        if self.is_wild is None:
            return self.means
        return cell_means(self.manifold, self.points[~self.is_wild], self._cells[~self.is_wild])

    def count_no_better(self, cells: Array, points: Array, n_jobs: int | None) -> Array:
        """How many rows of its cell conform no better than each candidate: the sum in equation 6."""

        def count(block: slice) -> Array:
            return self._no_better(cells[block], self._embed(points[block]))[0]

        return map_blocks(count, len(cells), self._block_size, n_jobs)

    def critical_sums(self, cells: Array, ranks: Array) -> Array:
        """The sum of each rank, from 1 at the lowest: 0 for rank 0, and infinite past the last."""
        sums = self._ascending.imag.take(self.offsets[cells] + ranks - 1, mode="clip")
        return np.where(ranks == 0, 0, np.where(ranks > self.counts[cells], np.inf, sums))

    def reach_rank(self, cells: Array, points: Array, ranks: Array) -> Array:
        """Whether at least `ranks` rows conform no better than each candidate.

        A candidate adds between 0 and 1 to each row's sum. So it is outside if its own sum is below the
        critical one, and inside if it is 1 above; bounds from the tree nearly always show which.
        """
        embedded, critical = self._embed(points), self.critical_sums(cells, ranks)
        sides = np.where(ranks == 0, 1, 0)
        rows = np.flatnonzero(ranks > 0)
        sides[rows] = compare_sums(
            self._tree, cells[rows], embedded[rows], critical[rows], critical[rows] + 1
        )
        if len(rows := np.flatnonzero(sides == 0)):
            sides[rows] = self._no_better(cells[rows], embedded[rows])[0] >= ranks[rows]
        return sides > 0

    def margins(self, cell: int, points: Array, rank: int) -> Array:
        """The log-ratio of each candidate's sum to the sum of this rank, once the candidate is added.

        Both sums are over the other rows. The set must be neither whole nor empty.
        """
        from scipy.spatial.distance import cdist

        embedded, rows = self._embed(points), self._rows(cell)
        no_better, totals = self._no_better(np.full(len(points), cell), embedded)
        sums, critical = self.sums[rows], self.critical_sums(np.array([cell]), np.array([rank]))[0]
        # Only rows within 1 of the critical sum can take its rank.
        close = (sums >= critical - 1) & (sums <= critical + 1)
        place, thresholds = rank - 1 - (sums < critical - 1).sum(), np.empty(len(points))
        for block in blocks(len(points), 1 + 2**18 // close.sum()):
            squares = cdist(embedded[block], self.embedded[rows][close], "sqeuclidean")
            lifted = sums[close] - 1 + np.exp(-squares / (2 * self.bandwidths[cell] ** 2))
            thresholds[block] = np.partition(lifted, place, axis=1)[:, place]
        margins = np.log((totals + (1 + totals) * TIE) / thresholds)
        return np.where(no_better >= rank, abs(margins), -np.maximum(abs(margins), 1e-300))

    def members(self, cell: int, least_sum: float = 0.0) -> tuple[Array, float]:
        """A cell's points whose sums are at least `least_sum`, and its bandwidth."""
        rows = self._rows(cell)
        return self.points[rows][self.sums[rows] >= least_sum], self.bandwidths[cell]

    def sums_at(self, cells: Array, points: Array, n_jobs: int | None, *, tails: bool = True) -> Array:
        """Each candidate's kernel sum over its cell: equation 4, unscaled. Far `tails` may be left out."""

        def add(block: slice) -> Array:
            return exact_sums(
                self._tree, self.sums, cells[block], self._embed(points[block]), TIE, tails=tails
            )[0]

        return map_blocks(add, len(cells), self._block_size, n_jobs)

    @cached_property
    def _tree(self) -> KernelTree:
        return build_tree(self.embedded, self.offsets, self.bandwidths)

    @cached_property
    def _ascending(self) -> Array:
        """Cell + sum·i. Complex numbers sort by their real part first, so one search serves every cell."""
        return np.sort(self._cells + 1j * self.sums)

    @cached_property
    def masses(self) -> Array:
        """The integrals of the cells' kernel sums, filled in as they are asked for."""
        return np.full(len(self.counts), np.nan)

    @cached_property
    def _block_size(self) -> int:
        return int(np.clip(_PAIRS_AT_ONCE // self.counts.max(), 16, 8192))

    @property
    def _cells(self) -> Array:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def _rows(self, cell: int) -> slice:
        return slice(self.offsets[cell], self.offsets[cell + 1])

    def _embed(self, points: Array) -> Array:
        return np.ascontiguousarray(scaled_embedding(self.manifold, points, self.scale))

    def _no_better(self, cells: Array, embedded: Array) -> tuple[Array, Array]:
        """How many rows conform no better than each candidate, and the candidate's kernel sum."""
        totals, lifted = exact_sums(self._tree, self.sums, cells, embedded, TIE)
        below = np.searchsorted(self._ascending, cells + 1j * ((1 + totals) * (1 + TIE)), "right")
        return below - self.offsets[cells] - lifted, totals


def _wild_rows(cells: list[Array]) -> Array:
    """The rows that stand apart within their cell, or among the offsets of all rows from their own cells."""
    counts = np.array([len(cell) for cell in cells])
    overall = isolated_rows(np.concatenate([cell - np.median(cell, axis=0) for cell in cells]))
    is_wide = np.add.reduceat(1.0 * overall, counts.cumsum() - counts) > counts / 4
    return (overall & ~is_wide.repeat(counts)) | np.concatenate([isolated_rows(cell) for cell in cells])


def cell_means(manifold: Manifold, points: Array, cells: Array) -> Array:
    """The Fréchet mean of each cell, none of which is empty, and then that of all the rows."""
    weights = sparse.csr_array((np.ones(len(cells)), (cells, np.arange(len(cells)))))
    return np.concatenate([manifold.mean(points, weights), manifold.mean(points)[None]])
