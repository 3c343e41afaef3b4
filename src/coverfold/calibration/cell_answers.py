"""A partition's cells as distributions, and their intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import softmax

from coverfold.calibration.intervals import IntervalRule
from coverfold.calibration.ranks import critical_rank
from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.learners.kernels.cover import cover_cells
from coverfold.manifolds import edges
from coverfold.scores.cells import CellDensities
from coverfold.scores.distribution import Distributions
from coverfold.scores.drawing import reject
from coverfold.sets.volumes.integrals import Integral, integrate
from coverfold.sets.volumes.proposal import Proposal

_FIRST_ROUND = 512


@dataclass(frozen=True, eq=False)
class CellDistributions(Distributions):
    """The kernel densities of some rows' cells. A cell with no ranked rows has the uniform one."""

    densities: CellDensities
    cells: Array
    proposals: dict[int, Proposal]  # By cell, filled in as they are needed

    def log_likelihood(self, points: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(normalised_densities(self.densities, self.cells, points, None))

    def sample(self, n: int, seeds: Sequence[int]) -> Array:
        manifold = self.densities.manifold
        draws = np.empty((len(seeds), n, *manifold.shape))
        for row, cell in enumerate(self.cells.tolist()):
            rng = np.random.default_rng(seeds[row])
            draws[row] = reject(manifold, partial(self._propose, cell), n, _FIRST_ROUND, rng)
        return draws

    def weighted_points(self, count: int) -> Iterator[tuple[Array, Array]]:
        drawn = {cell: self._draw(cell, count, 0, quasi=True) for cell in set(self.cells.tolist())}
        for points, log_weights in map(drawn.__getitem__, self.cells):
            weights = softmax(log_weights)
            yield points[weights > 0], weights[weights > 0]

    def _propose(self, cell: int, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        (points, logs) = self._draw(cell, size, int(rng.integers(2**62)), quasi=False)
        order = rng.permutation(size)
        return points[order], logs[order]

    def _draw(self, cell: int, size: int, seed: int, *, quasi: bool) -> tuple[Array, Array]:
        densities, cells = self.densities, np.array([cell])
        if not densities.counts[cell]:
            return densities.manifold.sample_uniform(size, seed), np.zeros(size)
        if cell not in self.proposals:
            self.proposals[cell] = _integral(densities, cells).proposal
        draw = self.proposals[cell].draw(size, seed, quasi=quasi)
        with np.errstate(all="ignore"):
            logs = np.where(
                draw.valid, _log_sums(densities, cells, draw.points) - draw.log_density(), -np.inf
            )
        return edges.nearest(densities.manifold, draw.points[0]), logs[0]


def normalised_densities(densities: CellDensities, cells: Array, points: Array, n_jobs: int | None) -> Array:
    """The paper's equation 4, normalised, at one point for each of the `cells`."""
    masses, filled = densities.masses, densities.counts[cells] > 0
    if len(new := np.unique(cells[filled & np.isnan(masses[cells])])):
        masses[new] = map_blocks(
            lambda at: np.exp(_integral(densities, new[at]).log_value), len(new), 1, n_jobs
        )
    sums = densities.sums_at(cells, points, n_jobs)
    return np.where(filled, sums / masses[cells], 1 / densities.manifold.volume)


def cell_intervals(values: list[Array], level: float) -> Array:
    """Two order statistics of each cell's ascending values; NaN where it has too few.

    The other cells choose how the miss is shared between the tails. Its own would cover too little.
    The share is the same at every level, so that the intervals nest.
    """
    rule, counts = IntervalRule(), np.array([len(own) for own in values])
    ordered, starts, misses = np.concatenate(values), counts.cumsum() - counts, critical_rank(counts, level)
    tried = ordered.take(starts[:, None] + (counts[:, None] * rule.tried).astype(int), mode="clip")
    widths = np.diff(tried.reshape(len(counts), 2, -1), axis=1)[:, 0] * counts[:, None]
    low = np.rint(misses * rule.best_shares(abs(widths.sum(axis=0) - widths))).astype(int).clip(1, misses - 1)
    ends = ordered.take(starts[:, None] + np.c_[low - 1, counts - (misses - low)], mode="clip")
    return np.where(misses[:, None] > 1, ends, np.nan)


def _integral(densities: CellDensities, cells: Array) -> Integral:
    manifold = densities.manifold
    cover = cover_cells(manifold, densities.scale, map(densities.members, cells), whole_kernels=True)
    return integrate(
        edges.filled(manifold), cover, lambda rows, at: _log_sums(densities, cells[rows], at), tolerance=0.002
    )


def _log_sums(densities: CellDensities, cells: Array, points: Array) -> Array:
    own, flat = np.repeat(cells, points.shape[1]), points.reshape(-1, *densities.manifold.shape)
    flat = edges.nearest(densities.manifold, flat)
    return np.log(densities.sums_at(own, flat, None, tails=False)).reshape(points.shape[:2])
