"""Measurements in each of a manifold's factors, whose distances may come in different units."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import Manifold


def distances(manifold: Manifold, a: Array, b: Array) -> Array:
    """`(..., factors)`: the distance in each factor."""
    parts = [
        np.where(start.is_free | end.is_free, 0.0, start.manifold.distance(start.points, end.points))
        for start, end in zip(manifold.split_by_unit(a), manifold.split_by_unit(b), strict=True)
    ]
    return np.fmin(np.stack(parts, axis=-1), np.inf)


def magnitudes(manifold: Manifold, points: Array) -> Array:
    """`(m, factors)`: how far each Euclidean factor is from zero, and 1 for a factor without a unit."""
    sizes = [
        np.linalg.norm(own.embed(part), axis=1) if own.is_euclidean else np.ones(len(part))
        for own, part, *_ in manifold.split_by_unit(points)
    ]
    return np.column_stack(sizes)


def free_coordinates(manifold: Manifold, centres: Array) -> Array:
    """`(m, dim)`: the tangent coordinates that mean nothing at each centre, as at some atoms."""
    parts = manifold.split_by_unit(centres)
    return np.concatenate([np.full((part.manifold.dim, len(centres)), part.is_free) for part in parts]).T
