"""Calibration through time: a window of the latest scores, cut at a level that follows the misses.

A response's p-value, among the scores that had arrived when its forecast was issued, does not depend on the
level. So the ledger keeps these, and the running level of any confidence level is a quick replay of them.
One running level is common to all series, and each series adds its own to it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from coverfold.calibration.ranks import significance
from coverfold.compute.arrays import Array, grouped, require, require_array, require_constants
from coverfold.compute.jit import kernel

_LEAST_WINDOW = 2000


@dataclass(frozen=True, eq=False)
class Ledger:
    """The scores of one lead, or of the tube: those that the fit ranked, and then others as they arrived."""

    scores: Array
    arrivals: Array  # The times of the later ones, ascending
    series: Array  # A number from 0 that stands for each one's series
    known: Array  # How many of these had arrived when each one's forecast was issued
    log_p_values: Array
    window: int
    tie: float
    renewals: int = 32  # The window moves on by this part of its length at once.
    rate: float = 0.01  # About how far a miss lowers the logarithm of the running α
    delays: float = 8.0  # That level takes at least so many delays to respond, or it would swing.
    most_credit: float = 0.5  # The running α stays below α to this power.
    most_debt: float = 12.0  # Where its logarithm has fallen by this, sets are whole.
    benchmark: float = 0.04  # About the share of a 90% tube's paths that one lead misses

    def __post_init__(self) -> None:
        require_array("scores", self.scores, np.float64, None)
        require_array("arrivals", self.arrivals, np.float64, None)
        require_array("series", self.series, np.float64, len(self.arrivals))
        require((self.series >= 0).all(), "series from 0")
        require_array("known", self.known, np.int64, len(self.arrivals))
        require_array("p-values", self.log_p_values, np.float64, len(self.arrivals))
        require(((self.known >= 0) & (self.known <= np.arange(len(self.known)))).all(), "earlier arrivals")
        require(self.ranked >= 0 and self.window > 0 and self.tie >= 0, "a window of scores")
        require_constants(self, "renewals", "rate", "delays", "most_credit", "most_debt", "benchmark")

    @classmethod
    def of(cls, scores: Array, tie: float) -> Self:
        """From the ranked rows' scores, oldest first, with NaN for none."""
        scores, none = scores[~np.isnan(scores)], np.empty(0)
        return cls(
            _finite(scores), none, none, np.empty(0, np.int64), none, max(len(scores), _LEAST_WINDOW), tie
        )

    @property
    def ranked(self) -> int:
        """How many scores came from the fit."""
        return len(self.scores) - len(self.arrivals)

    def extended(self, series: Array, issued: Array, arrivals: Array, scores: Array) -> Self:
        """With the scores of forecasts that were `issued` at some times, and arrived after all the others."""
        order = np.argsort(arrivals, kind="stable")
        scores, arrivals = _finite(scores[order]), np.r_[self.arrivals, arrivals[order]]
        known, logs = arrivals.searchsorted(issued[order], "right"), np.empty(len(scores))
        longer = replace(
            self,
            scores=np.r_[self.scores, scores],
            arrivals=arrivals,
            series=np.r_[self.series, series[order]],
            known=np.r_[self.known, known],
            log_p_values=np.r_[self.log_p_values, logs],
        )
        for rows, window in longer._windows(known):
            below = window.searchsorted(scores[rows], "right")
            beyond = (scores[rows] - window[0]).clip(max=0) / _tail(window) if len(window) else 0
            longer.log_p_values[len(self.known) + rows] = np.log((below + 1) / (len(window) + 1)) + beyond
        return longer

    def thresholds(self, series: Array, times: Array, level: float) -> Array:
        """The least score inside the set of a forecast that is issued at each time."""
        known, alpha = self.arrivals.searchsorted(times, "right"), significance(level)
        shifts = self._shifts(alpha, series, known)
        return np.where(shifts > -self.most_debt, self._cuts(known, alpha * np.exp(shifts)), -np.inf)

    def benchmarks(self, times: Array) -> Array:
        """A low quantile of the window at each time. A tube holds every lead to the same one."""
        known = self.arrivals.searchsorted(times, "right")
        return np.nan_to_num(self._cuts(known, np.full(len(times), self.benchmark)), neginf=0)

    def _cuts(self, known: Array, alphas: Array) -> Array:
        """The least scores whose p-values exceed `alphas`, when so many scores had arrived."""
        cuts = np.full(len(known), -np.inf)
        for rows, window in self._windows(known):
            if len(window):
                ranks = alphas[rows] * (len(window) + 1) * (1 + 1e-12)
                least = window[(ranks.astype(int) - 1).clip(0, len(window) - 1)]
                cuts[rows] = least + _tail(window) * np.log(ranks.clip(1e-300, 1))
        return cuts

    def _shifts(self, alpha: float, series: Array, known: Array) -> Array:
        """The logarithm of the running α over α, for these series when so many scores had arrived."""
        arrived, count = self.arrivals.searchsorted(self.arrivals, "right"), len(self.arrivals)
        before, at_issue, last = (
            self._own(self.series, each) for each in (np.arange(count), self.known, arrived)
        )
        waiting, own_waiting = arrived - self.known, self._turns[last] - self._turns[at_issue]
        steps = np.minimum(self.rate, 1 / (alpha * self.delays * np.array([waiting, own_waiting])))
        steps[1] *= 1 - own_waiting / waiting  # A lone series needs no level beside the common one.
        shifts, top = np.zeros((2, count + 1)), (self.most_credit - 1) * np.log(alpha)
        margins = np.maximum(self.log_p_values - np.log(alpha), -self.most_debt)
        _replay(margins, np.array([self.known, at_issue, before]), steps, alpha, -self.most_debt, top, shifts)
        return np.minimum(shifts[0, known] + shifts[1, self._own(series, known)], top)

    def _own(self, series: Array, known: Array) -> Array:
        """The place, from 1, of each series' last score among the first `known` arrivals, or 0."""
        found = self._keys[self._keys.searchsorted(series + 1j * known, "right") - 1]
        return np.where(found.real == series, found.imag, 0).astype(np.int64)

    @cached_property
    def _keys(self) -> Array:
        """Each arrival's series and place, sorted, after one that comes before any."""
        order = np.argsort(self.series, kind="stable")
        return np.r_[-1, self.series[order] + 1j * (order + 1)]

    @cached_property
    def _turns(self) -> Array:
        """For each place, how many scores its series had by then."""
        turns, series = np.zeros(len(self._keys), int), self._keys.real
        earlier = np.arange(len(series)) - series.searchsorted(series)
        turns[self._keys.imag.astype(int)[1:]] = earlier[1:] + 1
        return turns

    def _windows(self, known: Array) -> Iterator[tuple[Array, Array]]:
        """The rows that share a window, when so many scores had arrived, and its sorted scores."""
        stride = 1 + np.minimum(self.ranked + known, self.window) // self.renewals
        ends = self.ranked + known // stride * stride
        for rows in grouped(ends):
            window = np.sort(self.scores[: ends[rows[0]]][-self.window :])
            yield rows, window - self.tie - 1e-9 * abs(window)


def _finite(scores: Array) -> Array:
    return np.fmax(scores, -1e150)


def _tail(window: Array) -> float:
    """Below the least score, a p-value falls by a factor of e over this distance."""
    return float(window[len(window) // 7] - window[len(window) // 19]) or 1e-12


@kernel
def _replay(
    margins: Array, places: Array, steps: Array, alpha: float, bottom: float, top: float, shifts: Array
) -> None:
    """Row 0 of `steps` and `shifts` is common to all series, and row 1 is of each arrival's own."""
    for i in range(len(margins)):
        issued = min(shifts[0, places[0, i]] + shifts[1, places[1, i]], top)
        error = alpha - (margins[i] <= issued and issued > bottom)
        shifts[0, i + 1] = min(shifts[0, i] + steps[0, i] * error, top)
        shifts[1, i + 1] = min(shifts[1, places[2, i]] + steps[1, i] * error, top)
