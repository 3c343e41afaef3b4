"""Shares of a whole."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from math import exp, log, pi, sqrt
from typing import Any, Self

import numpy as np

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel
from coverfold.manifolds import sphere_kernels
from coverfold.manifolds.averages import descend, weighted_sums
from coverfold.manifolds.balls import log_area
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.batches import EDGE, over_pairs, over_rows
from coverfold.manifolds.coordinates import Coordinate, entries
from coverfold.manifolds.layout import Layout
from coverfold.manifolds.reading import ROUNDING, refuse, set_fields


@dataclass(frozen=True)
class Simplex(Manifold):
    """Shares that sum to 1 or to 100, zeros allowed, measured by their square roots on the sphere.

    Parameters
    ----------
    parts : int
        The number of shares.
    percent : bool, default False
        Whether answers sum to 100, and not to 1.

    Examples
    --------
    >>> cf.Simplex(3).validate([[70, 30, 0]])
    array([[0.7, 0.3, 0. ]])
    """

    parts: int
    _: KW_ONLY
    percent: bool = False

    record_kind = "simplex/1"
    diameter = pi / 2
    has_edges = True

    def __post_init__(self) -> None:
        set_fields(self, parts=check_count("parts", self.parts, least=2), percent=bool(self.percent))

    @property
    def dim(self) -> int:
        return self.parts - 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.parts,)

    @property
    def volume(self) -> float:
        return exp(log_area(self.parts) - self.parts * log(2))

    @property
    def coordinates(self) -> list[Coordinate]:
        return entries(self.shape, limits=(0.0, self._total))

    @property
    def picture(self) -> str:
        return "ternary" if self.parts == 3 else "ranges"

    def embed(self, points: Any) -> Array:
        return np.sqrt(over_rows(_shares, self._points(points), self.shape, False, 1.0))

    def project(self, embedded: Any) -> Array:
        return over_rows(_shares, self._points(embedded), self.shape, True, self._total)

    def exp(self, base: Any, v: Any) -> Array:
        return self.project(self._move(self.embed(base), v))

    def log(self, base: Any, point: Any) -> Array:
        return self._between(self.embed(base), self.embed(point))

    def volume_density(self, base: Any, v: Any) -> Array:
        inside = _least(self._move(self.embed(base), v)) >= -EDGE
        return over_rows(sphere_kernels.density, self._tangents(v), (), pi / 2 + EDGE) * inside

    def distance(self, a: Any, b: Any) -> Array:
        return 2 * np.arcsin(over_pairs(_half_chord, self._points(a), self._points(b), ()))

    def adapt(self, points: Any) -> Self:
        large = self._points(points).sum(axis=-1) > 10
        return replace(self, percent=self.percent or bool(2 * large.sum() > large.size))

    def embedding_jacobian(self, base: Any) -> Array:
        # A quarter turn along a frame's vector ends on that vector, with no clipping at the boundary.
        return self._move(self.embed(base)[..., None, :], pi / 2 * np.eye(self.dim)).swapaxes(-1, -2)

    @property
    def _total(self) -> float:
        return 100.0 if self.percent else 1.0

    def _move(self, roots: Array, v: Any) -> Array:
        return over_pairs(sphere_kernels.exp, roots, self._tangents(v), self.shape)

    def _between(self, start: Array, end: Array) -> Array:
        return over_pairs(sphere_kernels.log, start, end, (self.dim,))

    def _snap(self, points: Array) -> Array:
        sums, least = np.einsum("...i->...", points), _least(points)
        totals = np.where(sums > 10, 100, 1)
        refuse(least < -ROUNDING * totals, lambda row: f"the share {least[row]:g} is negative")
        cause = "not to 1 or 100; if they are amounts, divide by their sum"
        is_off = abs(sums / totals - 1) > ROUNDING + EDGE
        refuse(is_off, lambda row: f"the shares sum to {sums[row]:g}, {cause}")
        return over_rows(_shares, points, self.shape, False, self._total)

    def _means(self, points: Array, weights: Array) -> Array:
        roots = self.embed(points)
        start = self.embed(self.project(weighted_sums(weights, roots)))
        return self.project(descend(self._move, self._between, start, roots, weights))

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.project(abs(rng.standard_normal((n, self.parts))))


class ShareLayout(Layout, name="simplex"):
    takes = "two or more shares"

    def build(self) -> Simplex:
        self.require_count(self.count >= 2)
        return Simplex(self.count)


def _least(rows: Array) -> Array:
    """The minimum of each row. NumPy is far faster down whole columns than along short rows."""
    return reduce(np.minimum, rows.T).T


@kernel
def _shares(rows: Array, out: Array, square: bool, total: float) -> None:
    """The positive parts, or their squares, scaled to `total`. If there is none, the largest takes all."""
    for i in range(rows.shape[0]):
        whole = 0.0
        for a in range(rows.shape[1]):
            part = max(rows[i, a], 0.0)
            out[i, a] = part * part if square else part
            whole += out[i, a]
        if whole == 0:
            largest = 0
            for a in range(rows.shape[1]):
                if rows[i, a] > rows[i, largest]:
                    largest = a
            out[i, largest] = whole = 1.0
        scale = total / whole
        for a in range(rows.shape[1]):
            out[i, a] *= scale


@kernel
def _half_chord(bases: Array, points: Array, out: Array) -> None:
    """Half the distance between square roots, with one root a share: (√p − √q)² = (p − q)² / (√p + √q)²."""
    for i in range(points.shape[0]):
        for j in range(points.shape[1]):
            first = second = squared = 0.0
            for a in range(points.shape[2]):
                first, second = first + bases[i, a], second + points[i, j, a]
            for a in range(points.shape[2]):
                p, q = max(bases[i, a], 0.0) * second, max(points[i, j, a], 0.0) * first
                squared += (p - q) ** 2 / (p + q + 2 * sqrt(p * q) + 1e-300)
            out[i, j, 0] = sqrt(squared / (first * second)) / 2
