"""How the columns of a table make the points of a manifold, and back."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import Any, ClassVar, NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.coordinates import Coordinate

LAYOUTS: dict[str, type["Layout"]] = {}  # By the name that follows --manifold
# The fields of a `Description` that only some layouts take
OPTIONS = "period zero quaternion_order euler symmetry symmetry_side vectors low high convention".split()  # noqa: SIM905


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
    low: float | None = None  # The ends of an interval
    high: float | None = None
    convention: Any = None  # "from" or "to": which way the direction of a wind points
    steps: int | None = None  # Of a path, whose columns are those of each step in turn

    @property
    def is_observed(self) -> bool:
        """Whether the columns hold the response itself, and not predictions of it."""
        return self.names == self.observed


class Guess(NamedTuple):
    """An order of the columns, the rule that asks for it, and whether every name points to it."""

    names: Sequence[str]
    rule: str
    is_sure: bool = True


class Layout(ABC):
    """One value of `--manifold`. `class Shares(Layout, name="simplex")` in a manifold's file adds it.

    A subclass needs `takes` and `build`. The other defaults suit columns that are a point's own numbers.
    """

    takes: ClassVar[str]  # Its columns, in words
    options: tuple[str, ...] = ()  # The fields of the description that apply
    roles: ClassVar[dict[str, str]] = {}  # What each of two columns is, and a pattern for its usual names
    is_stated = True  # False if the estimator is given no manifold, and learns the response's edges
    is_place = False  # Whether the points lie on the Earth, so that sizes have kilometres
    has_turns = False  # Whether the tangent coordinates are turns, and a column means nothing alone

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            LAYOUTS[name] = cls

    def __init__(self, given: Description) -> None:
        self.given, self.names, self.count = given, given.names, len(given.names)
        self.periods = (0.0,) * self.count  # Of each column that is an angle; `build` sets them.
        self.rule = f"--manifold {given.name} takes {self.takes}"
        self.order_rule = f"--manifold {given.name} takes {' and then '.join(self.roles)}"
        self.manifold = self.build()
        for option in OPTIONS:
            if getattr(given, option) not in (None, ()) and option not in self.options:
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
        if self.count != 2 or not self.roles:
            return None
        first, second = (re.compile(form).search for form in self.roles.values())
        a, b = map(words, self.names)
        given, swapped = bool(first(a)) + bool(second(b)), bool(first(b)) + bool(second(a))
        if swapped > given:
            return Guess(self.names[::-1], self.order_rule, swapped == 2)
        return Guess(self.names, self.order_rule) if given else None

    def coordinate_names(self) -> list[str]:
        """Names for the manifold's coordinates: those of the columns, if there is one for each."""
        own = [coordinate.name for coordinate in self.manifold.coordinates]
        return list(self.names) if len(own) == self.count else own

    def derived(self) -> list[Coordinate]:
        """More numbers that are given for each centre, and that `--of` may name."""
        return []

    def mean_columns(self, points: Array) -> dict[str, Array]:
        """Means, one a row, as named columns."""
        return dict(zip(self.names, self.to_values(points).T, strict=True))

    def tangent_axes(self) -> dict[str, float]:
        """Where a column means nothing alone: each tangent coordinate's name, and its scale in that unit."""
        return turn_axes(self.manifold.dim) if self.has_turns else {}

    def require_count(self, fits: bool) -> None:
        """Refuse the number of columns unless it `fits`."""
        if not fits:
            raise ValueError(f"{self.rule}, but --response names {self.count}")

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


def matrix_order(names: Sequence[str], *, triangle: bool) -> Guess | None:
    """The order of entries such as r12 or Sxy: row by row, with the axes as they first come."""
    places = [tuple(re.sub(r"\W", "", _plain(name))[-2:]) for name in names]
    axes = list(dict.fromkeys(axis for place in places for axis in place))
    if not re.fullmatch(r"[xyz]+|\d+", "".join(axes)):
        return None
    if triangle:
        places = [tuple(sorted(place, key=axes.index)) for place in places]
    expected = list(combinations_with_replacement(axes, 2) if triangle else product(axes, repeat=2))
    if sorted(places) != sorted(expected):
        return None
    in_order = [names[places.index(place)] for place in expected]
    # Xy may as well be the y entry of the axis X, which is a column.
    return Guess(in_order, "a matrix's entries go row by row", triangle or axes[0].isdigit())


def _plain(name: str) -> str:
    """A name in lower case, without its unit, and with spaces between its parts."""
    return re.sub(r"\s+[\[(].*", "", name).replace("_", " ").lower().strip()


def words(name: str) -> str:
    """The same, with its words apart and without its digits."""
    return _plain(re.sub(r"(?<=[a-z])(?=[A-Z])|\d", " ", name))
