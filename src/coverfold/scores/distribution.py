"""A score that is also a distribution. Densities, draws, intervals and quantiles all follow from it.

A probability p travels as its log-odds, log(p / (1 − p)), which stays precise far into both tails.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Protocol

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import Manifold
from coverfold.scores.base import LocalScore

_PROBABILITY_POINTS, _NUMBER_POINTS = 2**13, 2**11
_BEYOND = 1e-9  # The probability on each side of all a row's weighted points


class Numbers(Protocol):
    """The distribution of one number, for each of m rows."""

    def log_odds(self, values: Array) -> tuple[Array, Array]:
        """Those of P(Y < y) and of P(Y ≤ y), at `(m, k)` values y. The two differ only at an atom.

        They should be infinite only where the probability is truly 0 or 1, so that far values still rank.
        """

    def quantiles(self, log_odds: Array) -> Array:
        """The least y at which P(Y ≤ y) reaches each of `(m, k)` log-odds, which are finite."""


class Distributions(ABC):
    """The distributions of a block of m rows. What it says of a row must not depend on the others."""

    @abstractmethod
    def log_likelihood(self, points: Array) -> Array:
        """The normalised log-density at each row's point; at an atom, the logarithm of its probability."""

    @abstractmethod
    def sample(self, n: int, seeds: Sequence[int]) -> Array:
        """`(m, n, *shape)` independent draws, from one seed a row."""

    @abstractmethod
    def weighted_points(self, count: int) -> Iterator[tuple[Array, Array]]:
        """For each row in turn, about `count` quasi-Monte Carlo points and their weights, which sum to 1.

        `count` is a power of two. The points are all on the manifold, and an atom may be among them.
        """

    @cached_property
    def numbers(self) -> Numbers:
        """The distribution of a response that is one plain number. Override it where a formula gives it."""
        return self.numbers_of(np.ravel)

    def numbers_of(self, read: Callable[[Array], Array]) -> Numbers:
        """The distribution of a function that turns points into as many numbers, where it is finite."""
        return WeightedNumbers((read(at), weights) for at, weights in self.weighted_points(_NUMBER_POINTS))

    def probability(self, event: Callable[[Array], Array]) -> Array:
        """Each row's probability of the points at which `event` is true."""
        chances = []
        for points, weights in self.weighted_points(_PROBABILITY_POINTS):
            happens = np.asarray(event(points))
            if happens.shape != weights.shape or happens.dtype != bool:
                raise ValueError(
                    f"event must turn {len(points)} points into as many truth values; "
                    f"it returned {happens.dtype} of shape {happens.shape}"
                )
            chances.append(weights[happens].sum() / weights.sum())
        return np.array(chances)


class LocalDistribution(LocalScore, Distributions):
    """A score, made ready for a block of rows, that also gives their distributions."""


@dataclass(frozen=True, eq=False)
class Residuals:
    """`Numbers` whose log-odds are just scaled errors. Calibration gives them the ranked errors' shape."""

    centres: Array | float
    units: Array | float

    def log_odds(self, values: Array) -> tuple[Array, Array]:
        errors = (values - self.centres) / self.units
        return errors, errors

    def quantiles(self, log_odds: Array) -> Array:
        return self.centres + self.units * log_odds


class WeightedNumbers:
    """`Numbers` from each row's weighted values. Past the last, log-odds grow by 1 for each whole range."""

    def __init__(self, rows: Iterable[tuple[Array, Array]]) -> None:
        self._rows = []
        for values, weights in rows:
            if not len(order := np.flatnonzero(np.isfinite(values))):
                raise ValueError("of gives no finite number where some row's response is likely to be")
            order = order[np.argsort(values[order])]
            values, weights = values[order], weights[order]
            below, above = (np.cumsum(np.r_[_BEYOND, side]) for side in (weights, weights[::-1]))
            self._rows.append((values, np.log(below / above[::-1]), values[-1] - values[0] or 1.0))

    def log_odds(self, values: Array) -> tuple[Array, Array]:
        odds = np.empty((2, *values.shape))
        for i, (known, steps, span) in enumerate(self._rows):
            odds[:, i] = steps[[known.searchsorted(values[i]), known.searchsorted(values[i], "right")],]
            odds[:, i] += (values[i] - values[i].clip(known[0], known[-1])) / span
        return odds[0], odds[1]

    def quantiles(self, log_odds: Array) -> Array:
        found = np.empty(log_odds.shape)
        for i, (known, steps, span) in enumerate(self._rows):
            found[i] = known[steps[1:-1].searchsorted(log_odds[i])]
            found[i] += (log_odds[i] - log_odds[i].clip(steps[0], steps[-1])) * span
        return found


def is_number(manifold: Manifold) -> bool:
    """Whether a point is one plain number, and no angle."""
    return prod(manifold.shape) == 1 and not manifold.coordinates[0].period
