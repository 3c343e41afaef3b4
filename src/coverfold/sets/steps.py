"""Tangent steps from a point, which may cross a seam, leave the manifold or overflow the score."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.scores.drawing import reset_overflows, wrap
from coverfold.sets.shapes import Shapes


def step(manifold: Manifold, base: Array, v: Array) -> tuple[Array, Array]:
    """The points at coordinates `(m, k, dim)` from each row's base, and which did not leave the chart.

    A step past a boundary ends on it.
    """
    v, base = v.copy(), base[:, None]
    with np.errstate(all="ignore"):
        wrap(manifold, v)
        valid = np.asarray(np.isfinite(v).all(axis=2))
        v[~valid] = 0
        points = manifold.exp(base, v)
        if (beyond := ~(manifold.volume_density(base, v) > 0)).any():
            points[beyond] = manifold.project(np.nan_to_num(manifold.embed(points[beyond])))
    reset_overflows(points, base, valid)
    return points, valid & ~beyond & ~manifold.is_atom(points)


def holds(shapes: Shapes, points: Array, valid: Array) -> Array:
    """Which of the valid points are inside. Some are so far away that their scores overflow."""
    with np.errstate(all="ignore"):
        return valid & shapes.contains(points)
