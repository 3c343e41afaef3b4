"""Several angles at once."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from math import tau
from typing import Any, Self

import numpy as np

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array
from coverfold.manifolds.balls import half_disc_area
from coverfold.manifolds.batches import by_column, flatten, norm
from coverfold.manifolds.circle import AngleLayout, Circle
from coverfold.manifolds.product import Factored
from coverfold.manifolds.reading import set_fields


@dataclass(frozen=True)
class Torus(Factored):
    """Several angles at once.

    Parameters
    ----------
    n : int
        The number of angles.
    period, centred
        As for `Circle`: one value for all the angles, or a tuple with one for each.

    Examples
    --------
    >>> cf.Torus(2, period=(360, 24)).validate([[-10, 25]])
    array([[350.,   1.]])
    """

    n: int
    period: float | tuple[float, ...]
    _: KW_ONLY
    centred: bool | tuple[bool, ...] = False

    record_kind = "torus/1"

    def __post_init__(self) -> None:
        set_fields(self, n=check_count("n", self.n))
        for name in ("period", "centred"):  # A value that all the angles share is stated once.
            each = tuple(getattr(circle, name) for circle in self.factors)
            set_fields(self, **{name: each[0] if len(set(each)) == 1 else each})

    @cached_property
    def factors(self) -> tuple[Circle, ...]:
        each = zip(self._each("period"), self._each("centred"), strict=True)
        return tuple(Circle(period, centred=centred) for period, centred in each)

    def embed(self, points: Any) -> Array:
        return flatten(self._circle.embed(self._points(points)), 2) if self._circle else super().embed(points)

    def project(self, embedded: Any) -> Array:
        if not self._circle:
            return super().project(embedded)
        vectors = self._vectors(embedded)
        return self._circle.project(vectors.reshape(*vectors.shape[:-1], self.n, 2))

    def exp(self, base: Any, v: Any) -> Array:
        if not self._circle:
            return super().exp(base, v)
        steps = self._tangents(v) * (self._circle.period / tau)
        return self._circle._wrap(by_column(np.add, self._points(base), steps))

    def log(self, base: Any, point: Any) -> Array:
        if not self._circle:
            return super().log(base, point)
        return self._circle._shortest(by_column(np.subtract, self._points(point), self._points(base)))

    def distance(self, a: Any, b: Any) -> Array:
        return norm(self.log(a, b))

    def adapt(self, points: Any) -> Self:
        circles = [circle.adapt(angles) for circle, angles in self._parts(self._rows(points))]
        return replace(self, centred=tuple(circle.centred for circle in circles))

    def log_ball_volume(self, centres: Array, radii: Array, units: Any = 1.0) -> Array | None:
        return np.log(2 * half_disc_area(radii, np.pi, np.pi)) if self.n == 2 else None

    @cached_property
    def _circle(self) -> Circle | None:
        """The one circle of all the columns, if they share it: it can then take them in one pass."""
        return self.factors[0] if len(set(self.factors)) == 1 else None

    def _snap(self, points: Array) -> Array:
        return points + 0.0 if self._circle and self._circle._holds(points) else super()._snap(points)

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        if not self._circle:
            return super()._sample(n, rng)
        return self._circle._sample(n * self.n, rng).reshape(n, self.n)

    def _each(self, name: str) -> list[Any]:
        value = getattr(self, name)
        if np.ndim(value) == 0:
            return [value] * self.n
        if len(value) != self.n:
            raise ValueError(f"{name} must be one value, or one for each of {self.n} angles; got {value!r}")
        return list(value)


class AnglesLayout(AngleLayout, name="torus"):
    takes = "two or more angles"

    def build(self) -> Torus:
        self.require_count(self.count >= 2)
        given = self.require_period(most=self.count)
        self.periods = given if len(given) > 1 else given * self.count
        return Torus(self.count, self.periods)
