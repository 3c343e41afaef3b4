"""Trying points near a set, which may fall off its manifold or overflow its score."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.sets.shapes import Shapes
from coverfold.sets.volumes.proposal import wrap


def step(manifold: Manifold, base: Array, v: Array) -> tuple[Array, Array]:
    """The points at coordinates `(m, k, dim)` from each row's base, and which did not leave the chart.

    A step past a boundary ends on it.
    """
    v, base = v.copy(), base[:, None]
    with np.errstate(all="ignore"):
        wrap(manifold, v)
        v[~(valid := np.isfinite(v).all(axis=2))] = 0
        points = manifold.exp(base, v)
        if (beyond := ~(manifold.volume_density(base, v) > 0)).any():
            points[beyond] = manifold.project(np.nan_to_num(manifold.embed(points[beyond])))
    if not np.isfinite(points).all():
        valid &= np.isfinite(points).reshape(*valid.shape, -1).all(axis=2)
        points[~valid] = np.broadcast_to(base, points.shape)[~valid]
    return points, valid & ~beyond & ~manifold.is_atom(points)


def holds(shapes: Shapes, points: Array, valid: Array) -> Array:
    """Which of the valid points are inside. Some are so far away that their scores overflow."""
    with np.errstate(all="ignore"):
        return valid & shapes.contains(points)
