"""Measurements in each of a manifold's factors, whose distances may come in different units."""

from itertools import pairwise
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import Manifold
from coverfold.manifolds.base import Factor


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


def axes_of(parts: list[Factor]) -> list[tuple[slice, slice]]:
    """Each factor's tangent coordinates, and its axes of the embedding."""
    ends = np.cumsum([(0, 0), *((own.dim, own._embedding_size) for own, *_ in parts)], axis=0).tolist()
    return [(slice(a[0], b[0]), slice(a[1], b[1])) for a, b in pairwise(ends)]


def choose_factor(manifold: Manifold, which: Any) -> int:
    """The position of the factor that `which` names, by name or by position."""
    names = manifold.factor_names()
    if len(chosen := [j for j, name in enumerate(names) if which in (j, j - len(names), name)]) != 1:
        known = ", ".join(
            f"{j} or {name!r}" if names.count(name) == 1 else str(j) for j, name in enumerate(names)
        )
        raise ValueError(f"name one factor of {manifold!r} ({known}); got {which!r}")
    return chosen[0]


def ellipsoid_radii(manifold: Manifold, centres: Array, roots: Array) -> Array:
    """`(m, factors)`: how far each ellipsoid {root·u: |u| ≤ 1} of tangent coordinates reaches in each factor.

    It is NaN where a boundary or a symmetry cuts the ellipsoid's tip off.
    """
    parts = manifold.split_by_unit(centres)
    radii, tips = np.empty((len(centres), len(parts))), np.empty((len(centres), len(parts), manifold.dim))
    for j, (axes, _) in enumerate(axes_of(parts)):
        _, lengths, turns = np.linalg.svd(roots[:, axes], full_matrices=False)
        radii[:, j] = np.minimum(lengths[:, 0], parts[j].manifold.diameter)
        tips[:, j] = (roots @ turns[:, 0, :, None])[..., 0] * (radii[:, j] / lengths[:, 0])[:, None]
    if manifold.atoms or any(own.bend is None for own, *_ in parts):
        with np.errstate(all="ignore"):
            ends = manifold.exp(centres[:, None], tips)
            reached = np.einsum("mjj->mj", distances(manifold, centres[:, None], ends))
        radii[~np.isclose(reached, radii, rtol=1e-6, atol=0)] = np.nan
    return radii
