"""Points spread through each set, from which every search starts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.conformal.measuring.proposal import wrap
from coverfold.conformal.measuring.volume import landmarks, measure, round_size, settled_log_volumes
from coverfold.conformal.shapes import Shapes
from coverfold.manifolds.base import Manifold


@dataclass(frozen=True)
class Cloud:
    """n points for each of m sets. An empty set has none inside, and nor has one of infinite volume."""

    shapes: Shapes
    points: Array  # (m, n, *shape)
    inside: Array  # (m, n)
    weights: Array  # (m, n): the share of the set's volume that each point stands for
    log_volume: Array  # (m,)

    @cached_property
    def places(self) -> Array:
        """`(m, n, D)`: the embedding in units of each set's spread, to tell near points from far ones."""
        drawn = round_size(self.shapes.manifold)
        embedded = np.where(self.inside[..., None], self.shapes.manifold.embed(self.points), 0)
        weights = self.weights[:, None, :drawn]
        embedded -= weights @ embedded[:, :drawn]
        spread = np.sqrt(weights @ embedded[:, :drawn] ** 2)
        return embedded / np.where(spread > 1e-12 * spread.max(axis=2, keepdims=True), spread, np.inf)


def survey(shapes: Shapes) -> Cloud:
    """Measure the sets, and keep the points that did it."""
    manifold, m, n = shapes.manifold, len(shapes), round_size(shapes.manifold)
    rows = np.flatnonzero(~shapes.whole & ~shapes.empty)
    proper = shapes.take(rows) if len(rows) else None
    cover = proper.cover() if proper else []
    points = np.repeat(shapes.centre[:, None], n + 1 + sum(chart.shares.shape[1] for chart in cover), axis=1)
    weights, logs = np.zeros(points.shape[:2]), np.zeros(m)
    inside = np.zeros(weights.shape, bool)
    if manifold.volume < np.inf and shapes.whole.any():
        points[shapes.whole, :n], weights[shapes.whole, :n] = manifold.sample_uniform(n, 0), 1 / n
    if proper:
        integral = measure(proper, cover)
        points[rows, :n], weights[rows, :n], logs[rows] = (
            integral.points,
            integral.weights,
            integral.log_value,
        )
        # An island too small to be hit has, as a rule, a component of its own: try each one's middle.
        points[rows, n + 1 :], inside[rows, n + 1 :] = landmarks(proper, cover)
        inside[rows, n] = proper.contains(proper.centre[:, None])[:, 0] & ~manifold.is_atom(proper.centre)
    return Cloud(shapes, points, inside | (weights > 0), weights, settled_log_volumes(shapes, logs))


def step(manifold: Manifold, base: Array, v: Array) -> tuple[Array, Array]:
    """The points at coordinates `(m, k, dim)` from each row's base, and which did not leave the chart."""
    v, base = v.copy(), base[:, None]
    with np.errstate(all="ignore"):
        wrap(manifold, v)
        v[~(valid := np.isfinite(v).all(axis=2))] = 0
        valid &= manifold.volume_density(base, v) > 0
        points = manifold.exp(base, np.where(valid[..., None], v, 0))
    return points, valid & ~manifold.is_atom(points)


def holds(shapes: Shapes, points: Array, valid: Array) -> Array:
    """Which of the valid points are inside. Some are so far away that their scores overflow."""
    with np.errstate(all="ignore"):
        return valid & shapes.contains(points)


def atom_of(manifold: Manifold) -> Array | None:
    """The outcome that has a probability but no volume, such as a calm, if the manifold has one."""
    somewhere = manifold.project(np.zeros((1, manifold._embedding_size)))
    return somewhere[0] if manifold.is_atom(somewhere)[0] else None


def holds_atom(shapes: Shapes) -> Array:
    """Which sets hold that outcome."""
    atom = atom_of(shapes.manifold)
    if atom is None:
        return np.zeros(len(shapes), bool)
    return shapes.contains(np.full((len(shapes), 1, *atom.shape), atom))[:, 0]
