"""Calibrated quantiles and cdfs: a conformal predictive distribution.

Each ranked response has a position in its own fitted distribution. A new row's cdf at a position is the share
of the ranked rows below it, where the new row itself counts half on each side. Between two it is linear.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from coverfold.calibration.intervals import FAR, quantiles_at
from coverfold.calibration.ranking import Ranking
from coverfold.calibration.row_info import RowInfo
from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputWarning, first_of
from coverfold.compute.outcomes import warn
from coverfold.scores.distribution import Numbers

MapNumbers = Callable[[Callable[[Numbers, slice], Array], int], Array]
"""It gives what a function says of each block's fitted `Numbers`, which is so many values a row."""


@dataclass(frozen=True, eq=False)
class Predictive:
    """The distributions of some new rows. Without ranked `positions`, they stay as they were fitted."""

    map: MapNumbers
    positions: Ranking | None
    info: RowInfo
    tie: float = 0.0

    def quantiles(self, probabilities: Array) -> Array:
        """`(rows, k)` at ascending probabilities. They are infinite where no ranked row lies so far out."""
        odds = np.tile(logit(probabilities), (len(self.info), 1))
        if self.positions is not None:
            odds[:, probabilities != 0.5] *= np.inf
            for rows, known, shares, certainty in self._strata(self.positions):
                wanted = 0.5 + (probabilities - 0.5) / certainty[:, None]
                is_known = (wanted > shares[0] - 1e-12) & (wanted < shares[-1] + 1e-12)
                odds[rows] = np.where(is_known, np.interp(wanted, shares, known), odds[rows])
            _warn_of_infinite(np.isinf(odds) & (probabilities % 1 > 0), probabilities)
        odds += np.where(probabilities < 0.5, -self.tie, self.tie)
        return self.map(lambda numbers, block: quantiles_at(numbers, odds[block]), len(probabilities))

    def cdf(self, values: Array) -> Array:
        """At one value a row. Past the last ranked row, it falls away as the fitted cdf does."""
        odds = self.map(lambda numbers, block: numbers.log_odds(values[block, None])[1], 1)[:, 0] + self.tie
        if self.positions is None:
            return expit(odds)
        odds, chances = odds.clip(-FAR, FAR), np.full(len(odds), 0.5)
        for rows, known, shares, certainty in self._strata(self.positions):
            inner = 0.5 + (np.interp(odds[rows], known, shares) - 0.5) * certainty
            past, usual = odds[rows] - odds[rows].clip(known[0], known[-1]), known[abs(known) < FAR / 2]
            # The positions' spread, beside that of the log-odds of a calibrated cdf
            unit = abs(usual - np.median(usual)).mean() / np.log(4) if len(usual) else 1.0
            with np.errstate(all="ignore"):
                chances[rows] = np.where(past == 0, inner, expit(logit(inner) + past / unit))
        return chances

    def _strata(self, ranking: Ranking) -> Iterator[tuple[Array, Array, Array, Array]]:
        """New rows; the ranked positions and the cdf of their weight; its share of all, with a new row's."""
        for code, rows in self.info.by_stratum().items():
            calibration = ranking.calibrations[code]
            weights = np.ones(len(calibration)) if calibration.weights is None else calibration.weights
            if total := weights.sum():
                shares, own = (weights.cumsum() - weights / 2) / total, self.info.ratios
                certainty = total / (total + (np.ones(1) if own is None else own[rows]))
                yield rows, calibration.scores[weights > 0], shares[weights > 0], certainty


def _warn_of_infinite(is_infinite: Array, probabilities: Array) -> None:
    if len(rows := np.flatnonzero(is_infinite.any(axis=1))):
        p = probabilities[is_infinite[rows[0]].argmax()]
        needed = np.ceil(1 / min(p, 1 - p) - 1 - 1e-6)
        cause = f"the quantile at {p:g} needs {needed:.0f} ranked rows or groups, and is as far as can be"
        warn(InputWarning(cause, rows[0], "X", template=first_of(len(rows))))
