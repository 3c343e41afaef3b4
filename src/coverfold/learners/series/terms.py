"""The terms that a series may use, and a prior for how their sizes fall off."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_indices
from coverfold.learners.series.axes import Axes, products, sums_of_products, waves

_CANDIDATES = 2500
_CURVED_AXES = 24  # The rest enter alone, up to a low degree.
_LOW_DEGREE = 6
_STEEP = 10  # Past this degree sizes follow a power law, which is safe to extrapolate.
_RIPPLES = 8  # Past this degree sizes fall faster, unless the rows show that they do not.
_LEAST_SPREAD = 0.1


@dataclass(frozen=True, eq=False)
class Terms:
    """Products of one standardised wave along each of some axes. The first term is the constant."""

    axes: Axes
    degrees: Array  # (terms, axes)
    centre: Array  # Of each row of the table of waves
    spread: Array
    # At 0 the waves are Chebyshev polynomials, which crowd at the ends; at π/2 cosines, which are flat there.
    stretch: float = 0.85 * np.pi / 2

    def __post_init__(self) -> None:
        require(0 < self.stretch <= np.pi / 2, "a stretch of at most π/2")
        require_array("degrees", self.degrees, np.int64, None, len(self.axes))
        require(len(self) and self.degrees.min(initial=0) >= 0, "terms, of degrees from zero")
        require_indices("degrees", self.axes.degree - self.degrees.max(axis=0), 2**62)
        for name in ("centre", "spread"):
            require_array(name, getattr(self, name), np.float64, 1 + self.degrees.max(axis=0).sum())

    def __len__(self) -> int:
        return len(self.degrees)

    @classmethod
    def standardise(cls, axes: Axes, degrees: Array, coordinates: Array) -> Self:
        """The constant and the terms of `degrees`, with waves scaled on rows at these `coordinates`."""
        degrees = np.vstack([np.zeros(len(axes), np.int64), degrees])
        table = waves(
            coordinates.take(sample_rows(coordinates.shape[1], 512), axis=1), degrees.max(axis=0), cls.stretch
        )
        return cls(axes, degrees, table.mean(axis=1), np.maximum(table.std(axis=1), _LEAST_SPREAD))

    def with_degrees(self, degrees: Array, coordinates: Array) -> Self:
        """The constant and the terms of `degrees`. Waves that are in use keep their scales."""
        new = self.standardise(self.axes, degrees, coordinates)
        kept = new._waves_of(self.degrees)
        new.centre[kept], new.spread[kept] = self.centre, self.spread
        return new

    def subset(self, chosen: Array) -> Self:
        """These terms alone, of which the first must be the constant."""
        degrees = self.degrees[chosen]
        needed = self._waves_of(degrees)
        return replace(self, degrees=degrees, centre=self.centre[needed], spread=self.spread[needed])

    def at(self, coordinates: Array) -> Array:
        """`(terms, rows)` values at the axes' coordinates."""
        return products(self.table(coordinates), self.factors)

    def sums(self, coordinates: Array, coefficients: Array) -> Array:
        """`at(coordinates).T @ coefficients`, rounded alike in any batch."""
        return sums_of_products(self.table(coordinates), self.factors, coefficients)

    def table(self, coordinates: Array) -> Array:
        """Every standardised wave that a term uses, one a row."""
        table = waves(np.ascontiguousarray(coordinates), self.degrees.max(axis=0), self.stretch)
        table -= self.centre[:, None]
        table *= 1 / self.spread[:, None]
        return table

    def _waves_of(self, degrees: Array) -> Array:
        """Which rows of `table` some of the terms need."""
        highest = self.degrees.max(axis=0)
        steps = np.arange(highest.sum()) - np.repeat(highest.cumsum() - highest, highest)
        return np.append(True, steps < np.repeat(degrees.max(axis=0), highest))

    @cached_property
    def factors(self) -> Array:
        """`(terms, axes)`: the rows of `table` that each term multiplies, or 0 for none."""
        highest = self.degrees.max(axis=0)
        return np.where(self.degrees > 0, self.degrees + highest.cumsum() - highest, 0)


def sample_rows(count: int, most: int) -> Array:
    """A fixed sample of the rows, in their order."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


class Candidates(NamedTuple):
    """Terms, the simplest first. The log of a coefficient's variance is `offset + design @ effects`.

    The effects are standard normal before the data are seen. Through them, terms that were tried tell of
    those that were not: which axes matter, which interact, and how smooth the mean is along each.
    """

    degrees: Array
    offset: Array
    design: Array

    def log_variances(self, effects: Array) -> Array:
        return np.asarray(self.offset + self.design @ effects.astype(np.float32))


def candidates(most: Array, relevance: Array) -> Candidates:
    """Terms of at most these degrees, with more of them along the relevant axes."""
    entry = -0.25 * np.log(relevance / (relevance.max() or 1) + 1e-3)
    curved, rest = np.split(np.argsort(entry, kind="stable"), [_CURVED_AXES])
    some = _hyperbolic_cross(most[curved], entry[curved])
    cross = np.zeros((len(some), len(most)), np.int64)
    cross[:, curved] = some
    lines = np.eye(len(most), dtype=np.int64)
    curves = [k * lines[rest[most[rest] >= k]] for k in range(2, _LOW_DEGREE + 1)]
    degrees = np.vstack([lines[rest], cross, *curves])
    return Candidates(degrees, *_log_linear_prior(degrees, curved, entry))


def _hyperbolic_cross(most: Array, entry: Array) -> Array:
    """The degrees k with the least Σ log(1 + k), plus the cost of `entry` of each axis in use."""
    degrees, costs = np.zeros((1, 0), np.int64), np.zeros(1)
    for highest, price in zip(most, entry, strict=True):
        prices = np.append(0, price + np.log(np.arange(2, highest + 2)))
        # The term of rank i, at degree k, comes after (i + 1)(k + 1) - 1 others.
        counts = np.minimum(_CANDIDATES // np.arange(1, highest + 2), len(costs))
        steps, ranks = np.repeat(np.arange(highest + 1), counts), np.concatenate([*map(np.arange, counts)])
        totals = costs[ranks] + prices[steps]
        kept = np.argsort(totals, kind="stable")[:_CANDIDATES]
        degrees, costs = np.column_stack([degrees[ranks[kept]], steps[kept]]), totals[kept]
    return degrees[1:]


def _log_linear_prior(degrees: Array, curved: Array, entry: Array) -> tuple[Array, Array]:
    used = degrees > 0
    order, radius = used.sum(axis=1), np.sqrt((degrees**2).sum(axis=1))
    k = degrees[:, curved]
    logs, excess = np.log(np.maximum(np.arange(k.max() + 1), 1))[k], np.clip(k - 1, 0, _STEEP)
    steep = np.minimum(radius - 1, _STEEP)
    _, group, sizes = np.unique(
        (k > 0) @ 2 ** np.arange(len(curved)), return_inverse=True, return_counts=True
    )
    # Terms along the same axes form a group, which may be larger or rougher than its axes suggest.
    common = np.argsort(-sizes, kind="stable")[:160]
    groups = (group[:, None] == common).astype(np.float32)
    # Each column of the design, with the mean and the standard deviation of its effect.
    columns = [
        (np.ones(len(k)), -2.0, 6.0),
        (order - 1, -1.5, 1.5),
        (order > 1, 0.0, 1.5),
        (used @ entry, -1.0, 1.5),
        (logs.sum(axis=1), -1.0, 1.0),
        (np.log(radius), -1.5, 1.2),
        ((order == 1) * np.log(radius), 0.0, 1.5),
        ((order - 1) * steep, 0.0, 0.2),
        (steep, -0.2, 0.4),
        (steep**2, 0.0, 0.03),
        (np.log(np.maximum(degrees.max(axis=1) / _RIPPLES, 1)), -3.0, 1.5),
        (excess.sum(axis=1), 0.0, 0.2),
        ((degrees == 1).sum(axis=1), 0.0, 1.5),
        ((degrees == 2).sum(axis=1), 0.0, 1.0),
        ((degrees & 1).sum(axis=1), 0.0, 0.7),
        (used, 0.0, 2.0),
        (k == 1, 0.0, 1.0),
        (logs, 0.0, 1.0),
        (excess, 0.0, 0.2),
        (groups, 0.0, 2.0),
        (groups[:, :32] * np.log(radius, dtype=np.float32)[:, None], 0.0, 1.0),
        (groups[:, :32] * steep.astype(np.float32)[:, None], 0.0, 0.15),
    ]
    offset = np.sum([mean * column for column, mean, _ in columns if mean], axis=0)
    return offset, np.column_stack([np.multiply(column, sd, dtype=np.float32) for column, _, sd in columns])
