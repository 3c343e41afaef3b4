"""A direction and a speed."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.averages import spread
from coverfold.manifolds.circle import Circle
from coverfold.manifolds.euclidean import Euclidean
from coverfold.manifolds.product import Factored
from coverfold.manifolds.reading import ROUNDING, refuse, settle


@dataclass(frozen=True)
class Cylinder(Factored):
    """Rows of (direction, speed ≥ 0). `period` and `centred` are those of `Circle`.

    Speed 0 is one point, the calm, written (0, 0). It has no direction: the way to it keeps the base's,
    it has no weight in a mean direction, and its distance from any wind is that wind's speed.
    """

    period: float
    _: KW_ONLY
    centred: bool = False

    def __post_init__(self) -> None:
        settle(self, period=self._circle.period, centred=self._circle.centred)

    @cached_property
    def factors(self) -> tuple[Circle, Euclidean]:
        return Circle(self.period, centred=self.centred), Euclidean()

    def embed(self, points: Any) -> Array:
        embedded = super().embed(points)
        embedded[embedded[..., 2] <= 0] = 0
        return embedded

    def project(self, embedded: Any) -> Array:
        """Only a speed of 0 or less gives a calm, so that an average of opposed winds keeps its speed."""
        return _one_calm(super().project(embedded))

    def exp(self, base: Any, v: Any) -> Array:
        return _one_calm(super().exp(self._base(base), v))

    def log(self, base: Any, point: Any) -> Array:
        v = super().log(self._base(base), point := self._points(point))
        np.copyto(v[..., 0], 0, where=self.is_atom(point))
        return v

    def volume_density(self, base: Any, v: Any) -> Array:
        base, v = self._points(base), self._tangents(v)
        return self._circle.volume_density(base[..., 0], v[..., :1]) * (v[..., 1] >= -base[..., 1])

    def distance(self, a: Any, b: Any) -> Array:
        a, b = self._points(a), self._points(b)
        turn = self._circle.distance(a[..., 0], b[..., 0]) * ~(self.is_atom(a) | self.is_atom(b))
        return np.sqrt(turn**2 + (a[..., 1] - b[..., 1]) ** 2)

    def adapt(self, points: Any) -> Self:
        """Directions are centred on zero if that of any of these winds is negative."""
        return replace(self, centred=self._circle.adapt(self._winds(points)[:, 0]).centred)

    def embedding_scale(self, points: Any) -> Array:
        """The speed is scaled so that it spreads as widely as the direction does."""
        directions, speeds = self._winds(points).T
        turning = spread(self._circle.embed(directions), bounded=True)
        return np.array([1, 1, spread(speeds[:, None]) / turning])

    def tangent_scale(self, points: Any) -> Array:
        return self.embedding_scale(points)[1:]

    def embedding_jacobian(self, base: Any) -> Array:
        return super().embedding_jacobian(self._base(base))

    def is_atom(self, points: Any) -> Array:
        return self._points(points)[..., 1] <= 0

    @property
    def _circle(self) -> Circle:
        return self.factors[0]

    def _base(self, base: Any) -> Array:
        return _one_calm(self._points(base).copy())

    def _winds(self, points: Any) -> Array:
        points = self._points(points)
        return points[~self.is_atom(points)]

    def _snap(self, points: Array) -> Array:
        speeds = points[..., 1]
        cause = "is negative; it may be a code for a missing value"
        refuse(speeds < -ROUNDING, lambda row: f"the speed {speeds[row]:g} {cause}", column=1)
        return _one_calm(super()._snap(points))

    def _means(self, points: Array, weights: Array) -> Array:
        blowing = weights * ~self.is_atom(points)
        total = blowing.sum(axis=1, keepdims=True)
        directions = self._circle._means(points[..., 0], blowing / np.where(total > 0, total, 1))
        return _one_calm(self.join([directions, (weights * points[..., 1]).sum(axis=1)]))


def _one_calm(points: Array) -> Array:
    """Write every speed of 0 or less as the calm, in place."""
    calm = points[..., 1] <= 0
    for column in range(2):
        np.copyto(points[..., column], 0, where=calm)
    return points
