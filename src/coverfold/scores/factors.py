"""The factors of a cylinder or a product, whose distances come in different units."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import Cylinder, Euclidean, Manifold, Product


class Factor(NamedTuple):
    """One factor's share of some points."""

    manifold: Manifold
    points: Array
    is_free: Array | bool  # Where it says nothing, as a calm's direction does not


def factors(manifold: Manifold, points: Array) -> Iterator[Factor]:
    """The factors, in the order of the tangent coordinates. Any other manifold is its own one factor."""
    if isinstance(manifold, Product):
        for factor, part in zip(manifold.factors, manifold.split(points), strict=True):
            yield from factors(factor, part)
    elif isinstance(manifold, Cylinder):
        is_free: tuple[Array | bool, ...] = (manifold.is_atom(points), False)
        yield from map(Factor, manifold.factors, manifold.split(points), is_free)
    else:
        yield Factor(manifold, points, False)


def distances(manifold: Manifold, a: Array, b: Array) -> Array:
    """`(..., factors)`: the distance in each."""
    parts = [
        np.where(start.is_free | end.is_free, 0.0, start.manifold.distance(start.points, end.points))
        for start, end in zip(factors(manifold, a), factors(manifold, b), strict=True)
    ]
    return np.fmin(np.stack(parts, axis=-1), np.inf)


def spans(manifold: Manifold, a: Array, b: Array, speed_share: float) -> Array:
    """`(..., factors)`: a length in each factor's own unit, from two predictions.

    It is their distance, but for a cylinder. Directions are predicted all round the compass however small
    their errors are, so there a radian stands against a share of the speed.
    """
    if isinstance(manifold, Product):
        parts = zip(manifold.factors, manifold.split(a), manifold.split(b), strict=True)
        return np.concatenate([spans(*part, speed_share) for part in parts], axis=-1)
    if isinstance(manifold, Cylinder):
        speeds = (a[..., 1] + b[..., 1]) / 2
        return np.stack([np.ones_like(speeds), speeds * speed_share], axis=-1)
    return distances(manifold, a, b)


def magnitudes(manifold: Manifold, points: Array) -> Array:
    """`(m, factors)`: how far each Euclidean factor is from zero, and 1 for a factor without a unit."""
    return np.column_stack(
        [
            np.linalg.norm(own.embed(part), axis=1) if isinstance(own, Euclidean) else np.ones(len(part))
            for own, part, _ in factors(manifold, points)
        ]
    )


def free_coordinates(manifold: Manifold, centres: Array) -> Array:
    """`(m, dim)`: the tangent coordinates that are a turn from a calm, which has no direction to leave."""
    parts = factors(manifold, centres)
    return np.concatenate([np.full((own.dim, len(centres)), is_free) for own, _, is_free in parts]).T
