"""Kernels on every training response, which follow coasts, faults and streets that all rows share.

The responses are cut into cells. A row weighs each cell by its networks' density at the cell's landmark, so
the networks say roughly where the response lies, and the kernels add the detail.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.jit import vector_kernel
from coverfold.compute.kdtree import arrange, bounding_boxes, layout
from coverfold.learners.kernels.fitting import volume_ratios
from coverfold.manifolds import Manifold

_LEAF_ROWS = 16
_MOST_ROWS, _MOST_CELLS, _MOST_MODES = 2**16, 256, 1024
_NEIGHBOURS = [1, 4, 16]  # A response has one kernel for the distance to each of these.
_REACH = 2.7  # A kernel's radius, in those distances
_REPEATED = 1 / 16  # A copy counts as this far away, in distances to the nearest other response.
_POWER = 8  # A kernel is (1 − distance² / radius²) to this power, which is close to a Gaussian.


@dataclass(frozen=True, eq=False)
class PooledKernels:
    """Kernels in the scaled embedding, in the order of a k-d tree with leaves of 16, and cell by cell."""

    centres: Array
    radii: Array  # (scales, responses)
    volume_ratios: Array  # The embedding's volume over the manifold's
    dim: int
    cell_starts: Array
    landmarks: Array  # A point of the manifold for each cell
    log_factors: Array  # On the networks' density there. They give each cell its true share of all rows.
    shares: Array  # Of the whole density, for each scale. The networks keep the rest.

    def __post_init__(self) -> None:
        require_array("centres", self.centres, np.float64, None, None)
        require_array("radii", self.radii, np.float64, None, len(self.centres))
        require_array("volume ratios", self.volume_ratios, np.float64, len(self.centres))
        require_array("cells", self.cell_starts, np.int64, len(self.landmarks))
        require_array("factors", self.log_factors, np.float64, len(self.landmarks))
        require_array("shares", self.shares, np.float64, len(self.radii))
        require(0 < self.dim <= self.centres.shape[1], "kernels within their embedding")
        require(len(self.landmarks) and self.cell_starts[0] == 0 < self.sizes.min(), "rows in every cell")
        require(len(self.radii) and not (self.cell_starts % _LEAF_ROWS).any(), "cells of whole leaves")

    @classmethod
    def place(
        cls, manifold: Manifold, scale: Array, points: Array, usual_logs: Callable[[Array], Array]
    ) -> Self | None:
        """On these points. `usual_logs` gives the networks' log-densities at some points, for many rows."""
        from scipy.spatial import KDTree

        points = points[:: 1 + len(points) // _MOST_ROWS]
        centres = manifold.embed(points) / scale
        if len(distinct := np.unique(centres, axis=0)) <= _NEIGHBOURS[-1]:
            return None
        links = layout(np.array([0, len(points)]), _LEAF_ROWS)[1]
        order = arrange(centres, links)[0]
        points, centres = points[order], centres[order]
        distances = KDTree(centres).query(centres, np.add(_NEIGHBOURS, 1))[0].T
        if len(distinct) < len(centres):
            distances = np.maximum(distances, _REPEATED * KDTree(distinct).query(centres, [2])[0].T)
        is_cell = links[:, 1] - links[:, 0] <= max(_LEAF_ROWS, 1.5 * len(points) / _MOST_CELLS)
        starts = np.unique(np.r_[0, np.maximum.accumulate(links[:, 1] * is_cell)])[:-1]
        cells = np.split(centres, starts[1:])
        landmarks = points[starts + [np.argmin(((c - c.mean(axis=0)) ** 2).sum(axis=1)) for c in cells]]
        factors = _balanced(usual_logs(landmarks), np.diff(starts, append=len(points)) / len(points))
        radii = np.ascontiguousarray(np.maximum(_REACH * distances, 1e-9))
        ratios = volume_ratios(manifold, scale, points)
        return cls(centres, radii, ratios, manifold.dim, starts, landmarks, factors, np.ones(len(radii)))

    @cached_property
    def sizes(self) -> Array:
        """The responses in each cell."""
        return np.diff(self.cell_starts, append=len(self.centres))

    @property
    def share(self) -> float:
        """Of the whole density."""
        return float(self.shares.sum())

    def gates(self, logs: Array) -> Array:
        """`(m, cells)` weights that sum to 1, from the networks' log-densities at the landmarks."""
        return softmax(np.fmax(logs, -1e6) + self.log_factors, axis=1)

    def density(self, gates: Array, embedded: Array) -> Array:
        """`(m, k)` at points `(m, k, D)`. It holds a mass of about `share`."""
        require_array("gates", gates, np.float64, len(embedded), len(self.landmarks))
        require_array("points", embedded, np.float64, None, None, self.centres.shape[1])
        sums = np.zeros(embedded.shape[:2])
        _add_kernels(np.ascontiguousarray(embedded), np.ascontiguousarray(gates), *self._tree, sums)
        return sums

    def by_scale(self, gates: Array, embedded: Array) -> Array:
        """`(m, scales)`: each scale's own density at one point a row."""
        alone = (replace(self, radii=radii[None], shares=np.ones(1)) for radii in self.radii)
        return np.hstack([part.density(gates, embedded[:, None]) for part in alone])

    def pick(self, gates: Array, uniform: Array) -> tuple[Array, Array]:
        """For one row, the responses and the widths of the kernels that some uniform numbers choose."""
        edges = np.r_[0, self.shares.cumsum()] / self.share
        scales = edges[1:-1].searchsorted(uniform, "right")
        rest = (uniform - edges[scales]) / np.diff(edges)[scales]
        rows = np.interp(rest, np.r_[0, gates.cumsum()], np.r_[self.cell_starts, len(self.centres)])
        rows = np.minimum(rows.astype(int), len(self.centres) - 1)
        return rows, self._width * self.radii[scales, rows]

    def log_shape(self, squares: Array) -> Array:
        """The log-density of a kernel of width 1, at these squared distances."""
        with np.errstate(divide="ignore"):
            logs = _POWER * np.log(np.maximum(1 - self._width**2 * squares, 0))
        return logs + math.log(self._peak * self._width**self.dim)

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """`(cells, D)`: the mean and the standard deviation of each cell's kernels."""

        def by_cell(values: Array) -> Array:
            return np.add.reduceat(values, self.cell_starts) / self.sizes[:, None]

        means, own = by_cell(self.centres), self.shares @ (self._width * self.radii) ** 2 / self.share
        return means, np.sqrt(by_cell((self.centres - means.repeat(self.sizes, axis=0)) ** 2 + own[:, None]))

    def modes(self, gates: Array, least: Array) -> tuple[Array, Array]:
        """`(m, k)`: the responses at which each row's density is about its `least`, or more.

        Each may have a piece of the set to itself. They come with their narrowest widths, or 0 for padding.
        Of very many, the isolated peaks are listed.
        """
        peaks, cells, heights = self._peaks
        count = min(len(peaks), _MOST_MODES)
        rows, widths = np.zeros((len(gates), count), int), np.zeros((len(gates), count))
        for i, own in enumerate(gates):
            found = peaks[np.flatnonzero(own[cells] * heights > least[i])[:count]]
            rows[i, : len(found)], widths[i, : len(found)] = found, self._width * self.radii[0, found]
        return rows, widths

    @cached_property
    def _peaks(self) -> tuple[Array, Array, Array]:
        """The distinct responses, with their cells and heights. Isolated peaks come first."""
        from scipy.spatial import KDTree

        rows = np.unique(self.centres, axis=0, return_index=True)[1]
        centres = self.centres[rows]
        heights = self.density(np.ones((1, len(self.landmarks))), centres[None])[0]
        nearest = KDTree(centres).query(centres, np.arange(1, min(6, len(rows) + 1)))[1]
        order = np.lexsort((-self.radii[-1, rows], heights < heights[nearest].max(axis=1)))
        return rows[order], self.cell_starts.searchsorted(rows[order], "right") - 1, heights[order]

    @property
    def _width(self) -> float:
        """The standard deviation of a kernel of radius 1."""
        return (2 * _POWER + self.dim + 2) ** -0.5

    @property
    def _peak(self) -> float:
        return math.gamma(_POWER + 1 + self.dim / 2) / math.gamma(_POWER + 1) / math.pi ** (self.dim / 2)

    @cached_property
    def _tree(self) -> tuple[Array, Array, Array, Array, Array]:
        """Its links, each node's cell and the box that its kernels reach, and its leaves' numbers."""
        links = layout(np.array([0, len(self.centres)]), _LEAF_ROWS)[1]
        columns, reach = self.centres.T, self.radii.max(axis=0)
        low = bounding_boxes(np.ascontiguousarray(columns - reach), links)[0]
        high = bounding_boxes(np.ascontiguousarray(columns + reach), links)[1]
        heights = self._peak * self.volume_ratios / self.sizes.repeat(self.sizes) / self.radii**self.dim
        numbers = np.r_[columns, self.radii**-2, self.shares[:, None] * heights]
        numbers = np.pad(numbers, ((0, 0), (0, -len(self.centres) % _LEAF_ROWS)))
        leaves = np.ascontiguousarray(numbers.reshape(len(numbers), -1, _LEAF_ROWS).swapaxes(0, 1))
        return links, self.cell_starts.searchsorted(links[:, 0], "right") - 1, low, high, leaves


def _balanced(logs: Array, shares: Array) -> Array:
    """Sinkhorn's iteration: log-factors on the columns, under which the rows' mean weights are `shares`."""
    densities, factors = softmax(np.fmax(logs, -1e6), axis=1) + 1e-12, shares.copy()
    for _ in range(8):
        factors = shares / (1 / (densities @ factors) @ densities)
    return np.log(factors)


@vector_kernel
def _add_kernels(
    points: Array,
    gates: Array,
    links: Array,
    cells: Array,
    low: Array,
    high: Array,
    leaves: Array,
    sums: Array,
) -> None:
    """A row's points walk the tree together. Those in a node's box are swapped to the front of `order`."""
    width, lanes = points.shape[2], leaves.shape[2]
    scales, squares = (leaves.shape[1] - width) // 2, np.empty(lanes)
    order, counts = np.empty(points.shape[1], np.uint32), np.empty(len(links), np.int64)
    for i in range(points.shape[0]):
        for k in range(len(order)):
            order[k] = k
        node, counts[0] = 0, len(order)
        while node < len(links):
            count = counts[node]
            for d in range(width):
                kept, least, most = 0, low[node, d], high[node, d]
                for j in range(count):
                    k = order[j]
                    order[j], order[np.uint32(kept)] = order[np.uint32(kept)], k
                    kept += (least < points[i, k, d]) & (points[i, k, d] < most)
                count = kept
            if links[node, 2] > node + 1:
                counts[node + 1] = counts[links[node + 1, 2]] = count
            else:
                leaf, gate = np.uint64(links[node, 0] // lanes), gates[i, cells[node]]
                for at in range(count):
                    k, total = order[at], 0.0
                    for j in range(lanes):
                        squares[j] = 0
                    for d in range(width):
                        for j in range(lanes):
                            squares[j] += (leaves[leaf, d, j] - points[i, k, d]) ** 2
                    for s in range(width, width + scales):
                        for j in range(lanes):
                            value = 1 - squares[j] * leaves[leaf, s, j]
                            value = value * value if value > 0 else 0.0
                            total += leaves[leaf, s + scales, j] * (value * value) * (value * value)
                    sums[i, k] += gate * total
            node = node + 1 if count else links[node, 2]
