"""Points spread through each set, from which every search starts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.sets.shapes import Shapes
from coverfold.sets.steps import holds, step
from coverfold.sets.volumes.integrals import final_log_volumes, measure, round_size
from coverfold.sets.witnesses import witnesses

__all__ = ["Cloud", "atom_points", "holds", "holds_atoms", "step", "survey"]


@dataclass(frozen=True)
class Cloud:
    """n points for each of m sets. An empty set has none inside, and nor has one of infinite volume."""

    shapes: Shapes
    points: Array  # (m, n, *shape)
    inside: Array  # (m, n)
    weights: Array  # (m, n): the share of the set's volume that each point stands for
    log_volume: Array  # (m,)
    grain: Array  # (m, dim): the width of the score's narrowest peaks

    def place(self, rows: Array, points: Array) -> Array:
        """`(r, k, D)`: points in the embedding, in units of their set's spread, to tell near from far."""
        middles, spreads = self._moments
        return (self.shapes.manifold.embed(points) - middles[rows]) / spreads[rows]

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        manifold = self.shapes.manifold
        some = slice(0, round_size(manifold), 5)
        weights = self.weights[:, None, some]
        embedded = np.where(weights[:, 0, :, None] > 0, manifold.embed(self.points[:, some]), 0)
        weights = weights / weights.sum(axis=2, keepdims=True).clip(1e-300)
        middles = weights @ embedded
        spreads = np.sqrt(weights @ (embedded - middles) ** 2)
        return middles, np.where(spreads > 1e-12 * spreads.max(axis=2, keepdims=True), spreads, np.inf)


def survey(shapes: Shapes) -> Cloud:
    """Measure the sets, and keep the points that did it, then the centre, and a point of each small piece."""
    manifold, m, n = shapes.manifold, len(shapes), round_size(shapes.manifold)
    rows, extra = np.flatnonzero(~shapes.whole & ~shapes.empty), 0
    if len(rows):
        proper = shapes.take(rows)
        integral = measure(proper, cover := proper.cover())
        sites, found = witnesses(proper, cover)
        extra = found.shape[1]
    points = np.repeat(shapes.centre[:, None], n + 1 + extra, axis=1)
    weights, logs, grain = np.zeros(points.shape[:2]), np.zeros(m), np.ones((m, manifold.dim))
    inside = np.zeros(weights.shape, bool)
    if manifold.volume < np.inf and shapes.whole.any():
        points[shapes.whole, :n], weights[shapes.whole, :n] = manifold.sample_uniform(n, 0), 1 / n
    if len(rows):
        points[rows, :n], weights[rows, :n] = integral.points, integral.weights
        points[rows, n + 1 :], inside[rows, n + 1 :], logs[rows] = sites.points, found, integral.log_value
        inside[rows, n] = proper.contains(proper.centre[:, None])[:, 0] & ~manifold.is_atom(proper.centre)
        grain[rows] = np.nan_to_num(
            sites.widths.min(axis=1, where=sites.widths > 0, initial=np.inf), posinf=0
        )
    return Cloud(shapes, points, inside | (weights > 0), weights, final_log_volumes(shapes, logs), grain)


def atom_points(manifold: Manifold) -> Array:
    """`(atoms, *shape)`: the outcomes that have a probability but no volume."""
    return np.array(list(manifold.atoms.values()), float).reshape(-1, *manifold.shape)


def holds_atoms(shapes: Shapes) -> Array:
    """`(m, atoms)`: which of those outcomes each set holds."""
    if not len(atoms := atom_points(shapes.manifold)):
        return np.zeros((len(shapes), 0), bool)
    return shapes.contains(np.repeat(atoms[None], len(shapes), axis=0))
