"""How the columns of a table make the points of a manifold, and back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.column_order import Guess

LAYOUTS: dict[str, type["Layout"]] = {}  # By the name that follows --manifold


@dataclass(frozen=True)
class Description:
    """What the user says of the response's columns, in plain fields."""

    name: str  # A key of LAYOUTS
    names: tuple[str, ...]
    period: tuple[float, ...] = ()  # One for all angles, or one each
    quaternion_order: Any = None  # "xyzw" or "wxyz"
    symmetry: str | None = None
    vectors: int | None = None
    euler: str | None = None  # The convention of Euler angles
    symmetry_side: Any = None  # "left", or else right
    zero: str | None = None  # "calm" or "north": what an observed direction of 0 is
    observed: tuple[str, ...] = ()  # The response's names, which a copy for predictions keeps

    @property
    def is_observed(self) -> bool:
        """Whether the columns hold the response itself, and not predictions of it."""
        return self.names == self.observed


class Layout(ABC):
    """One value of `--manifold`. `class Shares(Layout, name="simplex")` in a manifold's file adds it.

    A subclass needs `takes` and `build`. The other defaults suit columns that are a point's own numbers.
    """

    takes: ClassVar[str]  # Its columns, in words
    options: tuple[str, ...] = ()  # The fields of the description that apply

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            LAYOUTS[name] = cls

    def __init__(self, given: Description) -> None:
        self.given, self.names, self.count = given, given.names, len(given.names)
        self.periods = (0.0,) * self.count  # Of each column that is an angle; `build` sets them.
        self.manifold = self.build()
        for option in ("period", "zero", "quaternion_order", "euler", "symmetry", "symmetry_side", "vectors"):
            if getattr(given, option) and option not in self.options:
                flag = "--" + option.replace("_", "-")
                raise ValueError(f"{flag} does not apply to --manifold {given.name} with these columns")

    @abstractmethod
    def build(self) -> Manifold:
        """The manifold, or a `ValueError` if the description does not make one."""

    def to_points(self, values: Array) -> Array:
        """Points from values `(rows, columns)`."""
        return values.reshape(len(values), *self.manifold.shape)

    def to_values(self, points: Array) -> Array:
        """The way back."""
        return points.reshape(len(points), self.count)

    def resolve_gaps(self, values: Array) -> dict[str, Array]:
        """Fill in or blank out values, in place. Returns masks of the rows lost to any special cause."""
        return {}

    def check_zeros(self, values: Array) -> None:  # noqa: B027  (Most layouts have nothing to check.)
        """Refuse directions whose zeros have two possible meanings."""

    def guess_order(self, values: Array) -> Guess | None:
        """The order that the columns' names, or their complete rows, speak for."""
        return None

    def coordinate_names(self) -> list[str]:
        """Names for the manifold's coordinates: those of the columns, if there is one for each."""
        own = [coordinate.name for coordinate in self.manifold.coordinates]
        return list(self.names) if len(own) == self.count else own

    def tangent_axes(self) -> dict[str, float]:
        """Where a column means nothing alone: each tangent coordinate's name, and its scale in that unit."""
        return {}

    def require_count(self, fits: bool) -> None:
        """Refuse the number of columns unless it `fits`."""
        if not fits:
            raise ValueError(
                f"--manifold {self.given.name} takes {self.takes}, but --response names {self.count}"
            )

    def require_period(self, other: str = "24 for hours", most: int = 1) -> tuple[float, ...]:
        """The period that was given for all the angles, or the `most` that were given, one for each."""
        if len(self.given.period) not in (1, most):
            raise ValueError(
                f"--manifold {self.given.name} needs --period: one number, such as 360 for degrees or {other}"
                + ", or one for each angle" * (most > 1)
            )
        return self.given.period

    def require_degrees(self, *periods: float) -> None:
        """Take angles that are always in degrees, with these periods."""
        self.periods, self.options = periods, ("period",)
        if self.given.period not in ((), (360,)):
            raise ValueError(
                f"--period does not apply to --manifold {self.given.name}: convert its angles to degrees"
            )


def turn_axes(count: int) -> dict[str, float]:
    """`Layout.tangent_axes` for tangent coordinates that are all turns."""
    return {f"turn{j + 1}_degrees": float(np.degrees(1)) for j in range(count)}
