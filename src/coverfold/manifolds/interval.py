"""Numbers with edges: an interval, and counts."""

from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import ProjectedMean
from coverfold.manifolds.coordinates import Coordinate, entries
from coverfold.manifolds.euclidean import Euclidean
from coverfold.manifolds.layout import Layout
from coverfold.manifolds.product import Product
from coverfold.manifolds.reading import refuse, set_fields

_LINE = Euclidean()
_SLACK = 1e-6  # As a share of a number's size: what single precision may add to it


class Line(ProjectedMean):
    """The numbers from `low` to `high`. If they are whole, a mean or a step may still end between two."""

    low: float
    high: float
    is_whole: bool = False
    recurring: tuple[float, ...] = ()  # Values besides the ends that may hold probability

    dim = 1
    shape = ()
    is_flat = True
    has_edges = True

    @property
    def volume(self) -> float:
        return self.diameter + self.is_whole

    @property
    def diameter(self) -> float:
        return self.high - self.low

    @property
    def coordinates(self) -> list[Coordinate]:
        return entries((), limits=(self.low, self.high), is_whole=self.is_whole)

    @property
    def atoms(self) -> dict[str, Array]:
        named = {"low": self.low, "high": self.high}
        named |= {repr(value): value for value in self.recurring if value not in named.values()}
        return {name: np.array(at) for name, at in named.items() if abs(at) < inf and not self.is_whole}

    def embed(self, points: Any) -> Array:
        return _LINE.embed(points)

    def project(self, embedded: Any) -> Array:
        return np.clip(_LINE.project(embedded), self.low, self.high)

    def exp(self, base: Any, v: Any) -> Array:
        return np.clip(_LINE.exp(base, v), self.low, self.high)

    def log(self, base: Any, point: Any) -> Array:
        return _LINE.log(base, point)

    def volume_density(self, base: Any, v: Any) -> Array:
        base, step = self._points(base), self._tangents(v)[..., 0]
        return ((step >= self.low - base) & (step <= self.high - base)).astype(float)

    def distance(self, a: Any, b: Any) -> Array:
        return _LINE.distance(a, b)

    def embedding_scale(self, points: Any) -> Array:
        return _LINE.embedding_scale(points)

    def tangent_scale(self, points: Any) -> Array:
        return _LINE.tangent_scale(points)

    def embedding_jacobian(self, base: Any) -> Array:
        return _LINE.embedding_jacobian(base)

    def log_ball_volume(self, centres: Array, radii: Array, units: Any = 1.0) -> Array:
        down, up = np.minimum(radii, centres - self.low), np.minimum(radii, self.high - centres)
        return np.log(np.floor(centres + up) - np.ceil(centres - down) + 1 if self.is_whole else down + up)

    def _snap(self, points: Array) -> Array:
        nearest = np.clip(points, self.low, self.high)
        slack = _SLACK * (self.diameter if self.diameter < inf else np.maximum(abs(nearest), 1))
        cause = "; it may be in another unit, or a code for a missing value"
        refuse(points < self.low - slack, lambda row: f"{points[row]:.9g} is below {self.low:g}{cause}")
        refuse(points > self.high + slack, lambda row: f"{points[row]:.9g} is above {self.high:g}{cause}")
        if self.is_whole:
            nearest = np.rint(nearest)
            refuse(abs(points - nearest) > _SLACK, lambda row: f"{points[row]:.12g} is not a whole number")
        return nearest + 0.0

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        draws = rng.uniform(self.low, self.low + self.volume, n)
        return np.floor(draws) if self.is_whole else draws

    def _check_ends(self) -> None:
        if not (isinstance(self.low, Real) and isinstance(self.high, Real) and self.volume > 0):
            raise ValueError(f"low and high must be numbers, with low below high; got {self!r}")
        set_fields(self, low=float(self.low), high=float(self.high))


@dataclass(frozen=True)
class Interval(Line):
    """Numbers within a range, such as a share or an amount. A finite end may hold probability.

    Parameters
    ----------
    low, high : float, default 0 and 1
        The ends, which belong to it. Either may be infinite.

    Examples
    --------
    >>> list(cf.Interval(0, np.inf).atoms)
    ['low']
    """

    low: float = 0.0
    high: float = 1.0

    record_kind = "interval/1"

    def __post_init__(self) -> None:
        self._check_ends()


@dataclass(frozen=True)
class Counts(Line):
    """The whole numbers 0, 1, 2 and so on. A volume counts them, and a mean may lie between two.

    Examples
    --------
    >>> float(cf.Counts().mean([0, 1, 1, 3]))
    1.25
    """

    record_kind = "counts/1"
    low, high, is_whole = 0.0, inf, True


@dataclass(frozen=True)
class LearntLine(Line):
    """The numbers that a response was found to take."""

    low: float = -inf
    high: float = inf
    is_whole: bool = False
    recurring: tuple[float, ...] = ()

    record_kind = "learnt_line/1"

    def __post_init__(self) -> None:
        self._check_ends()
        if not all(self.low <= value <= self.high and abs(value) < inf for value in self.recurring):
            raise ValueError(f"recurring values must lie within the ends; got {self!r}")


class CountLayout(Layout, name="counts"):
    takes = "one or more counts"

    def build(self) -> Line | Product:
        self.require_count(self.count >= 1)
        return self.line() if self.count == 1 else Product(*[self.line()] * self.count)

    def line(self) -> Line:
        """What each column holds."""
        return Counts()


class IntervalLayout(CountLayout, name="interval"):
    takes = "one or more numbers from --low to --high, by default 0 to 1"
    options = ("low", "high")

    def line(self) -> Line:
        low, high = self.given.low, self.given.high
        return Interval(0.0 if low is None else low, 1.0 if high is None else high)
