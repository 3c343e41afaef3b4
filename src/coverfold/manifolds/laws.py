"""The laws on which the estimators rely, as a check that users can run on a manifold of their own."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.batches import norm

_MOST_POINTS, _DRAWS = 40, 50_000
_STEP = 1e-5


def check_manifold(manifold: Manifold, points: Any) -> None:
    """Raise an `AssertionError` that names every law that a manifold breaks at some points.

    Parameters
    ----------
    manifold : Manifold
    points : array-like of shape (n, *shape)
        Three or more distinct, typical points, away from any boundary. Atoms are left out.

    Examples
    --------
    >>> cf.check_manifold(cf.Circle(360), [10, 50, 200])
    """
    points = manifold.validate(points)
    if points.ndim != len(manifold.shape) + 1 or len(points := points[~manifold.is_atom(points)]) < 3:
        raise ValueError("check_manifold needs three or more points, one a row")
    points = points[:_MOST_POINTS]
    broken = list(_shapes(manifold, points))
    if not broken:
        broken = [law for laws in (_chart, _metric, _volume) for law in laws(manifold, points)]
    if broken:
        raise AssertionError(f"{manifold!r} breaks these laws:\n" + "\n".join(f"- {law}" for law in broken))


def _differ(found: Array, expected: Array, tolerance: float = 1e-6) -> bool:
    return not np.allclose(found, expected, rtol=0, atol=tolerance * (abs(expected).max() or 1))


def _shapes(manifold: Manifold, points: Array) -> Iterator[str]:
    others = np.roll(points, 1, axis=0)
    v, width = np.zeros((len(points), manifold.dim)), manifold.embed(points).shape[-1]
    v[:] = 0.1 * manifold.tangent_scale(points)
    cases: list[tuple[str, Callable[[Array, Array], Array], Array, tuple[int, ...]]] = [
        ("log", manifold.log, others, (manifold.dim,)),
        ("exp", manifold.exp, v, tuple(manifold.shape)),
        ("volume_density", manifold.volume_density, v, ()),
        ("distance", manifold.distance, others, ()),
        ("embed", lambda a, b: manifold.embed(a + 0 * b), others, (width,)),
    ]
    for name, method, second, shape in cases:
        try:
            table = method(points[:2, None], second[None, :3])
            alone = np.array([[method(a, b) for b in second[:3]] for a in points[:2]])
        except (ValueError, IndexError) as error:
            yield f"{name} takes single points and batches that broadcast ({error})"
            continue
        if np.shape(table) != (2, 3, *shape) or alone.shape != table.shape or _differ(table, alone):
            yield f"{name} broadcasts over leading axes, and gives one result of shape {shape} for each"


def _chart(manifold: Manifold, points: Array) -> Iterator[str]:
    others, embedded = np.roll(points, 1, axis=0), manifold.embed(points)
    v = manifold.log(others, points)
    if _differ(manifold.embed(manifold.project(embedded)), embedded):
        yield "project undoes embed"
    if _differ(manifold.embed(manifold.exp(points, 0 * v)), embedded):
        yield "exp of zero is the base"
    if _differ(manifold.embed(manifold.exp(others, v)), embedded):
        yield "exp undoes log"
    if _differ(manifold.log(others, manifold.exp(others, v / 2)), v / 2):
        yield "log undoes exp"


def _metric(manifold: Manifold, points: Array) -> Iterator[str]:
    table = manifold.distance(points[:, None], points[None])
    slack = 1e-6 * table.max()
    if _differ(table, table.T) or not (np.diag(table) <= slack).all():
        yield "distance is symmetric, and zero from a point to itself"
    if not (table[:, None] <= table[:, :, None] + table[None] + slack).all():
        yield "distance obeys the triangle inequality"
    if table.max() > manifold.diameter + slack:
        yield "no distance exceeds diameter"
    steps = 1e-4 * np.random.default_rng(0).standard_normal((len(points), manifold.dim))
    if _differ(manifold.distance(points, manifold.exp(points, steps)), norm(steps), 1e-2):
        yield "tangent coordinates are orthonormal"


def _volume(manifold: Manifold, points: Array) -> Iterator[str]:
    bases = np.roll(points, 1, axis=0)
    v = 0.7 * manifold.log(bases, points)
    # Read in the orthonormal coordinates at its end, exp's derivative stretches volume by its determinant.
    ends, steps = manifold.exp(bases, v)[:, None], _STEP * np.eye(manifold.dim)
    ahead = manifold.log(ends, manifold.exp(bases[:, None], v[:, None] + steps))
    behind = manifold.log(ends, manifold.exp(bases[:, None], v[:, None] - steps))
    stretch = abs(np.linalg.det((ahead - behind) / (2 * _STEP)))
    if not np.allclose(manifold.volume_density(bases, v), stretch, rtol=1e-3, atol=1e-12):
        yield "volume_density is the factor by which exp stretches volume"
    far = np.concatenate([v * reach for reach in (2, 4, 8)])
    bases = np.concatenate([bases] * 3)
    reached, density = manifold.exp(bases, far), manifold.volume_density(bases, far)
    if not np.isfinite(reached).all() or not (density >= 0).all():
        yield "exp is finite, and volume_density is not negative, however far they are asked to go"
    elif (
        (density > 0) & (density < 1e3) & (norm(manifold.log(bases, reached) - far) > 0.1 * norm(far))
    ).any():
        yield "volume_density is zero where exp is not one-to-one: past the cut locus or a boundary"
    if manifold.dim <= 3 and np.isfinite(manifold.volume):
        total, error = _integrate(manifold, points[0])
        if not abs(total - manifold.volume) <= 5 * error + 0.01 * manifold.volume:
            yield f"volume_density integrates to volume ({total:.4g} against {manifold.volume:.4g})"


def _integrate(manifold: Manifold, base: Array) -> tuple[float, float]:
    """The total volume and its standard error, from Cauchy draws, whose tails reach the whole chart."""
    width = manifold.volume ** (1 / manifold.dim) / 3
    draw = np.random.default_rng(0).standard_cauchy((_DRAWS, manifold.dim))
    terms = manifold.volume_density(base, width * draw) * (np.pi * width * (1 + draw**2)).prod(axis=1)
    return float(terms.mean()), float(min(terms.std() / np.sqrt(_DRAWS), 0.05 * manifold.volume))
