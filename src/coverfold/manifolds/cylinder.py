"""A direction and a speed."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from math import tau
from typing import Any, ClassVar, Literal, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel
from coverfold.manifolds.averages import spread
from coverfold.manifolds.balls import half_disc_area
from coverfold.manifolds.base import Factor
from coverfold.manifolds.batches import EDGE, over_pairs
from coverfold.manifolds.circle import AngleLayout, Circle
from coverfold.manifolds.coordinates import Coordinate
from coverfold.manifolds.euclidean import Euclidean
from coverfold.manifolds.layout import Guess, Layout
from coverfold.manifolds.product import Factored, side_by_side
from coverfold.manifolds.reading import ROUNDING, as_floats, refuse, refuse_non_finite, set_fields

Convention = Literal["from", "to"]


@dataclass(frozen=True)
class Cylinder(Factored):
    """Rows of (direction, speed ≥ 0).

    Speed 0 is one point, the calm, written (0, 0). It has no direction: the way to it keeps the base's,
    it has no weight in a mean direction, and its distance from any wind is that wind's speed.

    Parameters
    ----------
    period, centred
        Of the directions, as for `Circle`.

    Examples
    --------
    >>> cf.Cylinder(period=360).mean([(0, 0), (90, 6)])
    array([90.,  3.])
    """

    period: float
    _: KW_ONLY
    centred: bool = False

    record_kind = "cylinder/1"
    picture = "polar"

    def __post_init__(self) -> None:
        set_fields(self, period=self._circle.period, centred=self._circle.centred)

    def from_uv(self, u: Any, v: Any, *, convention: Convention = "from") -> Array:
        """Winds from their components. Directions run clockwise from north, and u = v = 0 is the calm.

        Parameters
        ----------
        u, v : array-like
            The velocity towards the east, and towards the north.
        convention : {"from", "to"}, default "from"
            Whether a direction is where the air comes from, as in meteorology, or where it goes, as for
            currents.

        Returns
        -------
        array of shape (..., 2)

        Examples
        --------
        >>> cf.Cylinder(360).from_uv([5, 0], [0, 0])
        array([[270.,   5.],
               [  0.,   0.]])
        """
        east, north = as_floats(u, ()), as_floats(v, ())
        if east.shape != north.shape:
            raise ValueError(f"u and v must have one shape; got {east.shape} and {north.shape}")
        refuse_non_finite(np.stack([east, north], axis=-1), 1)
        directions = self._circle.project(_sense(convention) * np.stack([north, east], axis=-1))
        return _winds(directions + 0.0, np.hypot(east, north))

    def to_uv(self, points: Any, *, convention: Convention = "from") -> tuple[Array, Array]:
        """The components of winds.

        Parameters
        ----------
        points : array-like of shape (..., 2)
        convention : {"from", "to"}, default "from"
            As for `from_uv`.

        Returns
        -------
        u, v : array
            The velocity towards the east, and towards the north.

        Examples
        --------
        >>> cf.Cylinder(360).to_uv([[270, 5]])
        (array([5.]), array([0.]))
        """
        from scipy.special import cosdg, sindg

        directions, speeds = self.split(self.validate(points))
        degrees, speeds = directions * (360 / self.period), _sense(convention) * speeds
        return speeds * sindg(degrees) + 0.0, speeds * cosdg(degrees) + 0.0

    @cached_property
    def factors(self) -> tuple[Circle, Euclidean]:
        return Circle(self.period, centred=self.centred), Euclidean()

    @property
    def coordinates(self) -> list[Coordinate]:
        direction, speed = super().coordinates
        direction = replace(direction, name="direction", is_void=self.is_atom)
        return [direction, replace(speed, name="speed", limits=(0.0, np.inf))]

    def factor_names(self) -> list[str]:
        return ["direction", "speed"]

    def embed(self, points: Any) -> Array:
        points = self._points(points)
        embedded = side_by_side([self._circle.embed(points[..., 0]), points[..., 1:]])
        embedded[points[..., 1] <= 0] = 0
        return embedded

    def project(self, embedded: Any) -> Array:
        # Only a speed of 0 or less gives a calm, so that an average of opposed winds keeps its speed.
        vectors = self._vectors(embedded)
        return _winds(self._circle.project(vectors[..., :2]), vectors[..., 2])

    def exp(self, base: Any, v: Any) -> Array:
        return over_pairs(_exp, self._points(base), self._tangents(v), (2,), self.period, self._circle._low)

    def log(self, base: Any, point: Any) -> Array:
        return over_pairs(_log, self._points(base), self._points(point), (2,), self.period)

    def volume_density(self, base: Any, v: Any) -> Array:
        return over_pairs(_density, self._points(base), self._tangents(v), (), np.pi + EDGE)

    def distance(self, a: Any, b: Any) -> Array:
        a, b = self._points(a), self._points(b)
        turn = self._circle.distance(a[..., 0], b[..., 0]) * ~(self.is_atom(a) | self.is_atom(b))
        return np.sqrt(turn**2 + (a[..., 1] - b[..., 1]) ** 2)

    def adapt(self, points: Any) -> Self:
        return replace(self, centred=self._circle.adapt(self._without_calms(points)[:, 0]).centred)

    def embedding_scale(self, points: Any) -> Array:
        # The speed is scaled so that it spreads as widely as the direction does.
        directions, speeds = self._without_calms(points).T
        turning = spread(self._circle.embed(directions), bounded=True)
        return np.array([1, 1, spread(speeds[:, None]) / turning])

    def tangent_scale(self, points: Any) -> Array:
        return self.embedding_scale(points)[1:]

    def embedding_jacobian(self, base: Any) -> Array:
        return super().embedding_jacobian(_winds(*self.split(base)))

    @property
    def atoms(self) -> dict[str, Array]:
        return {"calm": np.zeros(2)}

    def is_atom(self, points: Any) -> Array:
        return self._points(points)[..., 1] <= 0

    def log_ball_volume(self, centres: Array, radii: Array, units: Any = 1.0) -> Array:
        (turn, unit), speed = np.broadcast_to(units, centres.shape).T, centres[:, 1]
        area = sum(half_disc_area(radii, np.pi / turn, height) for height in (np.inf, speed / unit))
        return np.log(unit * np.where(speed > 0, turn * area, tau * radii))

    def split_by_unit(self, points: Array) -> list[Factor]:
        (directions, speeds), calm = self.split(points), self.is_atom(points)
        return [Factor(self._circle, directions, calm, is_free=calm), Factor(self.factors[1], speeds, calm)]

    def spans(self, a: Array, b: Array, radial_share: float) -> Array:
        # Directions are predicted all round the compass however small their errors are. So their distance
        # is no guide, and a radian stands against a share of the speed.
        speeds = (a[..., 1] + b[..., 1]) / 2
        return np.stack([np.ones_like(speeds), speeds * radial_share], axis=-1)

    @property
    def _circle(self) -> Circle:
        return self.factors[0]

    def _without_calms(self, points: Any) -> Array:
        points = self._points(points)
        return points[~self.is_atom(points)]

    def _snap(self, points: Array) -> Array:
        speeds = points[..., 1]
        cause = "is negative; it may be a code for a missing value"
        refuse(speeds < -ROUNDING, lambda row: f"the speed {speeds[row]:g} {cause}", column=1)
        if self._circle._holds(points[..., 0]):
            return _winds(points[..., 0], speeds)
        return _winds(super()._snap(points)[..., 0], speeds)

    def _means(self, points: Array, weights: Array) -> Array:
        blowing = weights * ~self.is_atom(points)
        total = blowing.sum(axis=1, keepdims=True)
        directions = self._circle._means(points[..., 0], blowing / np.where(total > 0, total, 1))
        return _winds(directions, (weights * points[..., 1]).sum(axis=1))


class WindLayout(AngleLayout, name="cylinder"):
    takes = "a direction and a speed"
    options = (*AngleLayout.options, "convention")
    roles: ClassVar = {
        "the direction": r"dir\b|direction|drct|richt|riktning|deg\b|angle|heading|\b(wd|dd?)\b",
        "the speed": r"speed|spd|sknt|wdsp|wspm|\bvel|geschw|hastighet|\b(ws|f[fh]?)\b",
    }

    def build(self) -> Cylinder:
        self.require_count(self.count == 2)
        self.periods = (*self.require_period(), 0.0)
        return Cylinder(self.periods[0])

    def derived(self) -> list[Coordinate]:
        convention = self.given.convention
        return _components(self.build(), ("u", "v"), convention) if convention else []

    def resolve_gaps(self, values: Array) -> dict[str, Array]:
        directions, speeds = values.T  # A negative speed stays, to be refused.
        values[(speeds == 0) | (self.zero_is_calm & (directions == 0) & ~(speeds < 0))] = 0
        no_direction, no_speed = np.isnan(values).T
        return {
            "speed but no direction": no_direction & ~no_speed,
            "direction but no speed": no_speed & ~no_direction,
        }

    def check_zeros(self, values: Array) -> None:
        super().check_zeros(values[values[:, 1] > 0])

    def guess_order(self, values: Array) -> Guess | None:
        guess = super().guess_order(values)
        if (not guess or tuple(guess.names) != self.names) and self.periods[0] == 360 and len(values) >= 20:
            turn, speed = abs(values).max(axis=0)
            if turn < 60 and 300 < speed <= 360:
                fact = f"{self.names[0]!r} stays below 60 and {self.names[1]!r} reaches {speed:g}"
                return Guess(self.names[::-1], f"{fact}, but {self.order_rule}")
        return guess


class ComponentLayout(Layout, name="uv"):
    takes = "a velocity's eastward part u and northward part v"
    options = ("convention",)
    roles: ClassVar = {
        "u": r"\bu(wnd|grd|wind|as?|o)?\b|east|zonal",
        "v": r"\bv(wnd|grd|wind|as?|o)?\b|north|meridional",
    }

    def build(self) -> Cylinder:
        self.require_count(self.count == 2)
        self.convention: Convention = self.given.convention or "from"
        self.cylinder = Cylinder(360)
        return self.cylinder

    def to_points(self, values: Array) -> Array:
        return self.cylinder.from_uv(*values.T, convention=self.convention)

    def to_values(self, points: Array) -> Array:
        return np.column_stack(self.cylinder.to_uv(points, convention=self.convention))

    def coordinate_names(self) -> list[str]:
        return self.cylinder.factor_names()

    def derived(self) -> list[Coordinate]:
        return [*self.cylinder.coordinates, *_components(self.cylinder, self.names, self.convention)]

    def mean_columns(self, points: Array) -> dict[str, Array]:
        # The mean direction at the mean speed does not have the mean u and v.
        return dict(zip(self.coordinate_names(), points.T, strict=True))


def _components(cylinder: Cylinder, names: tuple[str, ...], convention: Convention) -> list[Coordinate]:
    def component(j: int) -> Coordinate:
        return Coordinate(names[j], lambda points: cylinder.to_uv(points, convention=convention)[j])

    return [component(0), component(1)]


def _sense(convention: str) -> int:
    if convention not in ("from", "to"):
        raise ValueError(
            f'convention must be "from" (as for winds) or "to" (as for currents); got {convention!r}'
        )
    return -1 if convention == "from" else 1


@kernel
def _exp(bases: Array, v: Array, out: Array, period: float, low: float) -> None:
    for i in range(v.shape[0]):
        start = bases[i, 0] if bases[i, 1] > 0 else 0.0
        for j in range(v.shape[1]):
            angle, speed = start + v[i, j, 0] * (period / tau), bases[i, 1] + v[i, j, 1]
            angle -= period * np.floor((angle - low) / period)
            angle = low if (angle < low) | (angle >= low + period) else angle  # As in `Circle._wrap`
            out[i, j, 0], out[i, j, 1] = angle if speed > 0 else 0.0, 0.0 if speed <= 0 else speed


@kernel
def _log(bases: Array, points: Array, out: Array, period: float) -> None:
    for i in range(points.shape[0]):
        start = bases[i, 0] if bases[i, 1] > 0 else 0.0
        for j in range(points.shape[1]):
            turns = (points[i, j, 0] - start) / period
            out[i, j, 0] = (turns - np.floor(turns + 0.5)) * tau * (points[i, j, 1] > 0)
            out[i, j, 1] = points[i, j, 1] - bases[i, 1]


@kernel
def _density(bases: Array, v: Array, out: Array, reach: float) -> None:
    for i in range(v.shape[0]):
        for j in range(v.shape[1]):
            out[i, j, 0] = (abs(v[i, j, 0]) <= reach) & (v[i, j, 1] >= -bases[i, 1])


def _winds(directions: Array, speeds: Array) -> Array:
    """Rows in which every speed of 0 or less is the one calm."""
    points = np.empty((*speeds.shape, 2))
    points[..., 0] = np.where(speeds > 0, directions, 0.0)
    np.maximum(speeds, 0.0, out=points[..., 1])
    return points
