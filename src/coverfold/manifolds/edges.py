"""The ends and whole numbers of any manifold that has `Line`s among its factors."""

from collections.abc import Callable
from math import prod

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.euclidean import Euclidean
from coverfold.manifolds.interval import LearntLine, Line
from coverfold.manifolds.paths import Paths
from coverfold.manifolds.product import Product


def factors_of(manifold: Manifold) -> list[Manifold]:
    """The factors of a product, however it is nested. Any other manifold is its own."""
    if isinstance(manifold, Product):
        return [own for factor in manifold.factors for own in factors_of(factor)]
    return [manifold]


def lines_of(manifold: Manifold) -> dict[int, Line]:
    """The numbers that have edges, by their columns in a flattened point."""
    lines, column = {}, 0
    for factor in factors_of(manifold):
        if isinstance(factor, Line):
            lines[column] = factor
        column += prod(factor.shape)
    return lines


def whole_axes(manifold: Manifold) -> Array:
    """`(dim,)`: which tangent coordinates run along whole numbers."""
    factors = factors_of(manifold)
    return np.repeat([isinstance(f, Line) and f.is_whole for f in factors], [f.dim for f in factors])


def nearest(manifold: Manifold, points: Array, *, rounds: bool = True) -> Array:
    """The points, with each number moved within its ends, and rounded if it must be whole."""
    manifold = manifold.step_manifold or manifold
    if not (lines := lines_of(manifold)):
        return points
    moved = np.array(points)
    for column, line in lines.items():
        values = moved[..., column] if manifold.shape else moved
        np.clip((np.rint(values) if rounds and line.is_whole else values) + 0.0, line.low, line.high, values)
    return moved


def admits(manifold: Manifold, points: Array) -> Array:
    """Which points break none of the manifold's edges."""
    return (nearest(manifold, points) == points).all(axis=tuple(range(-len(manifold.shape), 0)))


def without_edges(manifold: Manifold) -> Manifold:
    """The manifold on which estimates lie, such as a predicted count of 2.7 or −0.1."""
    return _with_lines(manifold, lambda _: Euclidean())


def filled(manifold: Manifold) -> Manifold:
    """The manifold in which each whole number has become the stretch of length 1 that rounds to it."""
    return _with_lines(
        manifold, lambda own: LearntLine(own.low - 0.5, own.high + 0.5) if own.is_whole else own
    )


def with_atoms_alone(manifold: Manifold) -> Manifold:
    """The manifold with no ends and no whole numbers, but with the values that recur."""
    return _with_lines(manifold, lambda own: LearntLine(recurring=own.recurring))


def _with_lines(manifold: Manifold, change: Callable[[Line], Manifold]) -> Manifold:
    if isinstance(manifold, Paths):
        return Paths(_with_lines(manifold.manifold, change), manifold.steps)
    if isinstance(manifold, Product) and lines_of(manifold):
        return Product(*(_with_lines(factor, change) for factor in manifold.factors))
    return change(manifold) if isinstance(manifold, Line) else manifold
