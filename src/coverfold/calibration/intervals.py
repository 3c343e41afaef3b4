"""Short intervals from a fitted distribution.

A row's intervals are [Q(s·a), Q(1 − (1 − s)·a)], for its quantile function Q. The share s of the miss that
lies below is the row's own, and is chosen to make them short. A response scores the logarithm of the largest
a at which it is inside, so one threshold covers hard and easy rows alike.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import expit, log_expit, logit, ndtri

from coverfold.compute.arrays import Array, require, require_constants
from coverfold.scores.distribution import Numbers

FAR = 1e300
"""It stands for the infinite log-odds of a response that the fitted distribution rules out."""


@dataclass(frozen=True)
class IntervalRule:
    """How each row shares its miss between the two tails."""

    miss: float = 0.1  # The a at which widths are compared
    shares: tuple[float, ...] = (0.02, 0.2, 0.5, 0.8, 0.98)
    softness: float = 0.01  # A share whose interval is this part longer than the best weighs 1/e as much.
    # Rows that an atom covers too often leave room to miss others: at most this many times as often as asked.
    atom_slack: float = 1.3

    def __post_init__(self) -> None:
        require_constants(self, "softness", "atom_slack")
        require(self.shares and all(0 < p < 1 for p in (self.miss, *self.shares)), "shares between 0 and 1")

    @property
    def tried(self) -> Array:
        """The probabilities of the low ends, and then of the high ends, of the intervals to compare."""
        low = np.array(self.shares) * self.miss
        return np.concatenate([low, low + 1 - self.miss])

    def best_shares(self, widths: Array) -> Array:
        """From `(m, shares)` widths. It is an average, so that it changes smoothly from row to row."""
        columns = widths.T.copy()
        least = columns.min(axis=0)
        with np.errstate(all="ignore"):
            weights = np.exp(np.where(columns > least, (1 - columns / least) / self.softness, 0))
        # One by one, because `sum` would change its order, and so its rounding, for a single row.
        return reduce(np.add, weights * np.array(self.shares)[:, None]) / reduce(np.add, weights)

    def scores(self, numbers: Numbers, values: Array, uniform: Array) -> Array:
        """`(m, 2)`: each value's position, which is the log-odds of its cdf, and its score for intervals.

        Within an atom's stretch of the cdf, a `uniform` number places it.
        """
        below, at_most = (odds[:, 0].clip(-FAR, FAR) for odds in numbers.log_odds(values[:, None]))
        shares = self._shares(numbers, len(values))
        lower, upper, part, rest = log_expit(at_most), log_expit(-below), np.log(uniform), np.log1p(-uniform)
        under = np.logaddexp(lower + part, log_expit(below) + rest)
        over = np.logaddexp(upper + rest, log_expit(-at_most) + part)
        slack = np.log(self.atom_slack)
        lower, upper = np.minimum(lower, under + slack), np.minimum(upper, over + slack)
        positions = np.where(below == at_most, below, under - over)
        return np.column_stack([positions, np.minimum(lower - np.log(shares), upper - np.log1p(-shares))])

    def falls(self, numbers: Numbers, values: Array, uniform: Array) -> Array:
        """For sets: the least by which each value ranks below a usual peak of log-density, or −inf.

        No set misses a value that is nearly certain, so an exact threshold would miss other rows too often.
        Such a value gets a place within its own probability, and ranks as a Gaussian's point there does.
        """
        below, at_most = (expit(odds[:, 0]) for odds in numbers.log_odds(values[:, None]))
        tails = self.atom_slack * (1 - (at_most - below) * uniform)
        return np.where(tails < self.atom_slack / 2, ndtri(tails / 2) ** 2 / 2, -np.inf)

    def ends(self, numbers: Numbers, thresholds: Array) -> Array:
        """`(m, 2)`: the numbers that score at least each row's threshold."""
        shares = self._shares(numbers, len(thresholds))
        tails = np.log([shares, 1 - shares]) + thresholds.clip(-FAR, 0)
        return quantiles_at(numbers, ((tails - np.log1p(-np.exp(tails))) * [[1], [-1]]).T)

    def _shares(self, numbers: Numbers, count: int) -> Array:
        ends = numbers.quantiles(logit(self.tried)[None].repeat(count, axis=0))
        return self.best_shares(ends[:, len(self.shares) :] - ends[:, : len(self.shares)])


def quantiles_at(numbers: Numbers, log_odds: Array) -> Array:
    """Infinite where the log-odds are, or stand for that."""
    is_far = abs(log_odds) > FAR / 2
    return np.where(is_far, np.copysign(np.inf, log_odds), numbers.quantiles(np.where(is_far, 0, log_odds)))
