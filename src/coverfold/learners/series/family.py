"""Links that keep a mean within its range: the logarithm above one end, and the logit between two."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from coverfold.compute.arrays import Array, require, require_constants, root_mean_square
from coverfold.manifolds import Counts, Euclidean, Interval, Manifold, Product, edges

_FEWEST_ZEROS, _LEAST_ZERO_SHARE = 3, 0.01
_CROWD = 7.0  # Rows that are expected past an end. That none is has a chance of one in a thousand.


@dataclass(frozen=True)
class Family:
    """The mean is `low + unit * h(level)`, and the noise's variance is in step with the slope of h."""

    low: float
    unit: float
    has_top: bool  # h is then the logistic function, and otherwise the exponential.
    is_whole: bool  # Whether every response is an end, or else a count
    farthest: float = 20.0  # Of the levels

    def __post_init__(self) -> None:
        require_constants(self, "farthest")
        require(np.isfinite(self.low) and 0 < self.unit < np.inf, "a finite end and unit")

    @classmethod
    def of(cls, manifold: Manifold, embedded: Array) -> Self | None:
        """That of one number with a lower end, if it varies."""
        line = edges.lines_of(manifold).get(0)
        if embedded.shape[1] > 1 or line is None or line.low == -np.inf or not np.ptp(embedded):
            return None
        if line.high < np.inf:
            return cls(line.low, line.diameter, True, bool(np.isin(embedded, (line.low, line.high)).all()))
        return cls(line.low, float((embedded - line.low).mean()), False, line.is_whole)

    def mean(self, levels: Array) -> Array:
        return self.low + self.unit * self._share(levels)

    def limit(self, levels: Array) -> Array:
        """As `mean`, but it reaches the ends."""
        with np.errstate(over="ignore"):
            return np.asarray(self.low + self.unit * (special.expit if self.has_top else np.exp)(levels))

    def level(self, means: Array) -> Array:
        """The inverse of `mean`: infinite at an end, or past it."""
        shares = np.clip((means - self.low) / self.unit, 0, 1 if self.has_top else None)
        with np.errstate(divide="ignore"):
            return np.asarray(special.logit(shares) if self.has_top else np.log(shares))

    def slope(self, levels: Array) -> Array:
        """That of h."""
        return self._share(levels) * (self._share(-levels) if self.has_top else 1)

    def residuals(self, levels: Array, responses: Array) -> Array:
        """The steps from the levels to the responses, to first order."""
        return (responses - self.mean(levels)) / (self.unit * self.slope(levels))

    def least_variance(self, responses: Array) -> float:
        """A floor for the noise where most rows show no event, since a fit could chase the few that do.

        Events that are rare have a variance of their mean times their size, or more.
        """
        sizes = (responses[responses > self.low] - self.low) / self.unit
        return float(sizes.mean() * max(1 - 4 * len(sizes) / len(responses), 0))

    def steady(self, levels: Array, residuals: Array, noise: float) -> Array:
        """The likely sizes of `residuals`. Where events are rare, most rows show none of the variance."""
        if not self.is_whole:
            return residuals
        trust = 0 if self.has_top else 1 - 1 / (1 + self.mean(levels) - self.low)
        return np.asarray(np.sqrt(trust * residuals**2 + (1 - trust) * noise**2 / self.slope(levels)))

    def _share(self, levels: Array) -> Array:
        levels = np.clip(levels, -self.farthest, self.farthest)
        return np.asarray(special.expit(levels) if self.has_top else np.exp(levels))


def unseen_event(manifold: Manifold, embedded: Array) -> float:
    """The size of an event, if one number lies at the same end of its range in every row; or else 0."""
    line = edges.lines_of(manifold).get(0)
    if (
        line is None
        or embedded.shape[1] > 1
        or np.ptp(embedded)
        or embedded[0, 0] not in (line.low, line.high)
    ):
        return 0.0
    return line.diameter if line.diameter < np.inf else float(line.is_whole)


def learn_range(points: Array) -> Manifold | None:
    """Where the means of plain numbers lie, if some are all 0 or 1, or are counts of which many are 0."""

    def line(column: Array) -> Manifold:
        if np.isin(column, (0, 1)).all():
            return Interval()
        has_zeros = np.sum(column == 0) >= max(_FEWEST_ZEROS, _LEAST_ZERO_SHARE * len(column))
        is_whole = column.max() < 2**40 and not np.any(column % 1)  # Every huge float is whole.
        return Counts() if has_zeros and column.min() == 0 and is_whole else Euclidean()

    return _range_of(points, [line(column) for column in points.reshape(len(points), -1).T])


def crowded_range(points: Array, errors: Array, known: Manifold | None) -> Manifold | None:
    """The `known` range, with ends at 0 or 1 if no response passes them although the `errors` would."""

    def line(column: Array, error: Array) -> Manifold:
        means, noise = column - error, float(root_mean_square(error))
        if column.min() < 0 or not noise:
            return Euclidean()
        with np.errstate(over="ignore"):
            below, above = (special.ndtr(past / noise).sum() > _CROWD for past in (-means, means - 1))
        has_top = above and column.max() <= 1
        return Interval(0, 1 if has_top else np.inf) if below or has_top else Euclidean()

    lines = [*map(line, points.reshape(len(points), -1).T, errors.T)]
    for j, own in edges.lines_of(known).items() if known else ():
        lines[j] = own
    return _range_of(points, lines)


def _range_of(points: Array, lines: list[Manifold]) -> Manifold | None:
    if len(points) < 2 or points.ndim > 2 or not any(own.has_edges for own in lines):
        return None
    return lines[0] if points.ndim == 1 else Product(*lines)
