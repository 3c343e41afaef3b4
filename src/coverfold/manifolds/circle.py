"""Angles."""

from dataclasses import KW_ONLY, dataclass, replace
from math import pi, tau
from numbers import Real
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.batches import EDGE, for_each_base
from coverfold.manifolds.coordinates import Coordinate
from coverfold.manifolds.layout import Layout
from coverfold.manifolds.reading import as_floats, refuse, set_fields

_FEWEST_ZEROS, _LEAST_ZERO_SHARE = 5, 0.005


@dataclass(frozen=True)
class Circle(Manifold):
    """Angles. Distances and volumes are in radians.

    Parameters
    ----------
    period : float
        A whole turn in the unit of the angles, such as 360, 2π or 24.
    centred : bool, default False
        Whether answers lie in [−period/2, period/2), and not in [0, period).

    Examples
    --------
    >>> round(cf.Circle(period=24).mean([23, 3]))
    1
    """

    period: float
    _: KW_ONLY
    centred: bool = False

    record_kind = "circle/1"
    dim, shape, volume, diameter = 1, (), tau, pi
    is_flat = is_homogeneous = True
    bend = 1.0
    picture = "ring"
    _embedding_size = 2

    def __post_init__(self) -> None:
        period: Any = self.period
        if isinstance(period, bool) or not isinstance(period, Real) or not 0 < float(period) < np.inf:
            raise ValueError(f"period must be a positive number, such as 360, 2π or 24; got {period!r}")
        set_fields(self, period=float(period), centred=bool(self.centred))

    @property
    def tangent_periods(self) -> Array:
        return np.array([tau])

    @property
    def coordinates(self) -> list[Coordinate]:
        return [Coordinate("", np.asarray, (self._low, self._low + self.period), self.period)]

    def factor_names(self) -> list[str]:
        return ["angle"]

    def embed(self, points: Any) -> Array:
        # One tangent of the half angle costs less than a cosine and a sine.
        half = np.tan(self._points(points) * (pi / self.period))
        scale = 2 / (1 + half * half)
        embedded = np.empty((*half.shape, 2))
        np.subtract(scale, 1, out=embedded[..., 0])
        np.multiply(scale, half, out=embedded[..., 1])
        return embedded

    def project(self, embedded: Any) -> Array:
        vectors = self._vectors(embedded)
        return self._wrap(np.arctan2(vectors[..., 1], vectors[..., 0]) * (self.period / tau))

    def exp(self, base: Any, v: Any) -> Array:
        return self._wrap(self._points(base) + self._tangents(v)[..., 0] * (self.period / tau))

    def log(self, base: Any, point: Any) -> Array:
        return self._shortest(np.asarray(self._points(point) - self._points(base))[..., None])

    def volume_density(self, base: Any, v: Any) -> Array:
        inside = np.abs(as_floats(v, (1,))) <= pi + EDGE
        return for_each_base(inside.astype(float)[..., 0], as_floats(base, ()), 0)

    def distance(self, a: Any, b: Any) -> Array:
        return abs(self.log(a, b)[..., 0])

    def adapt(self, points: Any) -> Self:
        return replace(self, centred=self.centred or bool((self._points(points) < 0).any()))

    def embedding_jacobian(self, base: Any) -> Array:
        return (self.embed(base)[..., ::-1] * (-1, 1))[..., None]

    def log_ball_volume(self, centres: Array, radii: Array, units: Any = 1.0) -> Array:
        return np.log(2 * np.minimum(radii, pi))

    @property
    def _low(self) -> float:
        return -self.period / 2 if self.centred else 0.0

    def _shortest(self, differences: Array) -> Array:
        """Differences of angles as radians in [−π, π), in place."""
        differences /= self.period
        whole = differences + 0.5
        differences -= np.floor(whole, out=whole)
        differences *= tau
        return differences

    def _wrap(self, angles: Array) -> Array:
        """A new array of the angles in the answers' range. This is several times faster than `np.mod`."""
        low = self._low
        wrapped = np.asarray((angles - low if low else angles) / self.period)
        np.floor(wrapped, out=wrapped)
        wrapped *= -self.period
        wrapped += angles
        wrapped[(wrapped < low) | (wrapped >= low + self.period)] = low  # Rounding can reach either end.
        return wrapped[()]

    def _snap(self, points: Array) -> Array:
        if self._holds(points):
            return points + 0.0
        refuse(abs(points) > 2 * self.period, lambda row: self._explain(points[row]))
        return self._wrap(points)

    def _holds(self, angles: Array) -> bool:
        return not angles.size or bool(self._low <= angles.min() and angles.max() < self._low + self.period)

    def _explain(self, angle: float) -> str:
        cause = "a code for a missing value, or in another unit"
        if self.period < 180 and abs(angle) <= 360:
            cause = "in degrees (use period=360), or a code for a missing value"
        fact = f"the angle {angle:g} is more than two periods ({self.period:g}) from zero"
        return f"{fact}; it is probably {cause}"

    def _means(self, points: Array, weights: Array) -> Array:
        """The global minimum: cut the circle after each angle in turn, and keep the least variance."""
        order = np.argsort(points, axis=1) + np.arange(0, points.size, points.shape[1])[:, None]
        turns, weights = points.take(order) / self.period, weights.take(order)
        mean = (weights * turns).sum(axis=1)
        # Moving the first angles on by a turn adds their share to the mean, and this to the variance.
        moved = np.cumsum(weights, axis=1)
        change = 2 * np.cumsum(weights * (turns - mean[:, None]), axis=1) + moved * (1 - moved)
        rows, best = np.arange(len(points)), change.argmin(axis=1)
        shift = np.where(change[rows, best] < -1e-12, moved[rows, best], 0)
        return self._wrap((mean + shift) * self.period)

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        turns = rng.random(n)
        if self.centred:
            turns -= 0.5
        turns *= self.period
        return turns


class AngleLayout(Layout, name="circle"):
    takes = "one angle"
    options: tuple[str, ...] = ("period", "zero")

    def build(self) -> Manifold:
        self.require_count(self.count == 1)
        self.periods = self.require_period()
        return Circle(self.periods[0])

    @property
    def zero_is_calm(self) -> bool:
        return self.given.zero == "calm" and self.given.is_observed

    def resolve_gaps(self, values: Array) -> dict[str, Array]:
        calm = (values == 0).any(axis=1) & self.zero_is_calm
        values[calm] = np.nan
        return {"calm": calm}

    def check_zeros(self, values: Array) -> None:
        for name, period, angles in zip(self.names, self.periods, values.T, strict=True):
            if period and not self.given.zero:
                check_zeros(angles, period, name)


def check_zeros(angles: Array, period: float, name: str) -> None:
    """Refuse a column that has both many zeros and whole turns, unless they plainly share north's rows.

    Weather services often write north as 360, and keep 0 for a calm.
    """
    angles = angles[~np.isnan(angles)]
    is_zero, is_whole = angles == 0, np.isclose(angles, period, rtol=1e-4)
    zeros, whole = int(is_zero.sum()), int(is_whole.sum())
    if not whole or zeros < max(_FEWEST_ZEROS, _LEAST_ZERO_SHARE * len(angles)):
        return
    # Rounding gives 0 as many rows as a whole turn, and it takes both to match the directions beside them.
    beside = _rows_beside_north(angles[~is_zero & ~is_whole], period)
    if zeros > whole - 3 * np.sqrt(zeros + whole) and whole + zeros / 2 < beside:
        return
    raise ValueError(
        f"{name!r} is 0 in {zeros:,} rows and {period:g} in {whole:,}, so 0 may stand for a calm; "
        "give --zero calm if it does, or --zero north if both are the same direction"
    )


def _rows_beside_north(angles: Array, period: float) -> float:
    """The mean count of the two steps of the angles' grid that lie next to north."""
    values, counts = np.unique(angles % period, return_counts=True)
    step = np.diff(np.r_[0, values, period]).min()
    return float(counts[np.minimum(values, period - values) < 1.5 * step].sum() / 2)
