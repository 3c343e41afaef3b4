"""Several angles at once."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from coverfold.manifolds.circle import Circle
from coverfold.manifolds.product import Factored
from coverfold.manifolds.reading import as_size, settle


@dataclass(frozen=True)
class Torus(Factored):
    """`n` angles. `period` and `centred` are those of `Circle`: one for all, or one each."""

    n: int
    period: float | tuple[float, ...]
    _: KW_ONLY
    centred: bool | tuple[bool, ...] = False

    def __post_init__(self) -> None:
        settle(self, n=as_size("n", self.n))
        settle(
            self,
            period=_shared(tuple(circle.period for circle in self.factors)),
            centred=_shared(tuple(circle.centred for circle in self.factors)),
        )

    @cached_property
    def factors(self) -> tuple[Circle, ...]:
        each = zip(self._each("period"), self._each("centred"), strict=True)
        return tuple(Circle(period, centred=centred) for period, centred in each)

    def adapt(self, points: Any) -> Self:
        """A column's answers are centred on zero if any of its angles is negative."""
        columns = zip(self.factors, self.split(points), strict=True)
        return replace(self, centred=tuple(circle.adapt(angles).centred for circle, angles in columns))

    def _each(self, name: str) -> list[Any]:
        value = getattr(self, name)
        if np.ndim(value) == 0:
            return [value] * self.n
        if len(value) != self.n:
            raise ValueError(f"{name} must be one value, or one for each of {self.n} angles; got {value!r}")
        return list(value)


def _shared(values: tuple[Any, ...]) -> Any:
    return values[0] if len(set(values)) == 1 else values
