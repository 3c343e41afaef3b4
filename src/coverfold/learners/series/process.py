"""Noise that nearby rows share: a constant for each series, and two parts that fade with time."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.jit import kernel

_PARTS = 3
_FITTED_ROWS = 16_384
_FITTED_OUTPUTS = 6
_PART_PRICE = 2.5  # In log likelihood, for a share and a rate
_LOG_RATIOS = -9.0, 9.0  # Of a part's variance, to that of a row's own noise
_SHORTEST_REACH = 0.3  # In usual steps of time


@dataclass(frozen=True, eq=False)
class Process:
    """A Gaussian process of unit variance, on rows that are sorted by series and then by time.

    Two rows of a series have the correlation `shares @ exp(-rates * gap)`. Kalman's filter turns the rows
    into independent ones in linear time, however uneven the gaps.
    """

    series: Array  # Codes
    times: Array
    shares: Array
    rates: Array  # The first is 0.

    def __post_init__(self) -> None:
        require_array("series", self.series, np.int64, None)
        require_array("times", self.times, np.float64, len(self.series))
        require_array("shares", self.shares, np.float64, _PARTS)
        require_array("rates", self.rates, np.float64, _PARTS)
        require(self.shares.min() >= 0 and self.shares.sum() < 1, "shares that leave each row some noise")

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, series=self.series[rows], times=self.times[rows])

    @classmethod
    def fit(cls, series: Array, times: Array, residuals: Array, parts: int) -> "Process":
        """By restricted likelihood, with at most so many fading parts: those that pay their way."""
        from scipy.optimize import minimize

        whole = cls(series, times, np.zeros(_PARTS), np.zeros(_PARTS))
        rows = some_runs(len(series))
        sample, values = whole[rows], residuals[rows, :: -(-residuals.shape[1] // _FITTED_OUTPUTS)]
        table = np.vstack([np.ones(len(rows)), values.T])
        step, span = whole._step, max(np.ptp(times), whole._step)
        reaches = np.log(_SHORTEST_REACH * step), np.log(span)

        def process(point: Array) -> Process:
            """From the level's log ratio, and then each fading part's log ratio and log reach."""
            ratios, rates = np.zeros((2, _PARTS))
            count = 1 + len(point) // 2
            ratios[0] = (series[-1] > 0) * np.exp(point[0])
            ratios[1:count], rates[1:count] = np.exp(point[1::2]), np.exp(-point[2::2])
            return replace(sample, shares=ratios / (1 + ratios.sum()), rates=rates)

        def loss(point: Array) -> float:
            trial = process(point)
            ones, *white = trial.whiten(table)
            left = np.sum(np.square(white), axis=1) - (white @ ones) ** 2 / (ones @ ones)
            spread = (len(ones) - 1) * np.log(np.maximum(left, 1e-300)).sum()
            return float(spread + len(white) * (np.log(ones @ ones) - 2 * trial.log_determinant)) / 2

        def climb(start: Array) -> tuple[float, Array]:
            bounds = [_LOG_RATIOS, *[_LOG_RATIOS, reaches] * (len(start) // 2)]
            found = minimize(loss, start, bounds=bounds, method="L-BFGS-B", options={"maxiter": 25})
            return found.fun, found.x

        least, best = climb(np.zeros(1))
        for _ in range(parts):
            starts = (
                np.r_[best, ratio, reach] for ratio in (-3, 0) for reach in np.linspace(*reaches, 8)[1:-1]
            )
            value, point = climb(min(starts, key=loss))
            if value > least - _PART_PRICE:
                break
            least, best = value, point
        return replace(process(best), series=series, times=times)

    def whiten(self, values: Array) -> Array:
        """Each of `(columns, rows)` values, less what earlier rows predict, at unit variance."""
        require(values.shape[1] == len(self.series), "a value for each row")
        white = np.array(values, float, order="C")
        _forward(*self._filter, white)
        return white

    def pull_back(self, white: Array) -> Array:
        """The transpose of `whiten`: from weights on the whitened rows, those on the rows themselves."""
        require(white.shape[1] == len(self.series), "a weight for each row")
        weights = np.array(white, float, order="C")
        _backward(*self._filter, weights)
        return weights

    @property
    def precisions(self) -> Array:
        """One over the variance of each row, given the earlier ones."""
        return self._filter[2] ** 2

    @property
    def log_determinant(self) -> float:
        """That of `whiten`."""
        return float(np.log(self._filter[2]).sum())

    @cached_property
    def inflation(self) -> float:
        """By what factor the correlations raise the variance of the rows' mean."""
        return float(1 / np.mean(self.whiten(np.ones((1, len(self.series)))) ** 2))

    def blocks(self, reaches: float, fewest: int) -> Array:
        """Codes of runs of rows, each so many times as long as the fading parts reach."""
        count, is_new = len(self.series), self._gaps > 0
        lengths = count / is_new.sum() * np.maximum(1 / np.maximum(self.rates[1:] * self._step, 1e-9), 0.5)
        sums = 2 * self.shares[1:] * lengths  # Of each part's correlations with one row
        length = np.clip(1 + reaches * sums @ lengths / (1 + sums.sum()), 1, max(count / fewest, 1))
        firsts = np.flatnonzero(is_new)[is_new.cumsum() - 1]  # Rows of one time stay together.
        return np.unique(firsts * int(count / length) // count, return_inverse=True)[1]

    @cached_property
    def _gaps(self) -> Array:
        return np.append(np.inf, np.where(np.diff(self.series) == 0, np.diff(self.times), np.inf))

    @property
    def _step(self) -> float:
        steps = self._gaps[(self._gaps > 0) & (self._gaps < np.inf)]
        return float(np.median(steps)) if len(steps) else 1.0

    @cached_property
    def _filter(self) -> tuple[Array, Array, Array]:
        """For each row: what lasts of each part, Kalman's gains, and the root of its precision."""
        goes_on = self._gaps < np.inf
        decays = np.exp(-np.outer(np.where(goes_on, self._gaps, 0), self.rates)) * goes_on[:, None]
        gains, roots = np.empty_like(decays), np.empty(len(decays))
        _solve_gains(decays, np.array(self.shares), np.zeros((_PARTS, _PARTS)), gains, roots)
        return decays, gains, roots


def order_evidence(series: Array, residuals: Array) -> float:
    """The largest z-score for a residual's likeness to the mean of the last 1, 4, 16, … of its series."""
    some = some_runs(len(series))
    series, residuals = series[some], residuals[some]
    rows, is_first = np.arange(len(series)), np.append(True, np.diff(series) != 0)
    firsts = np.flatnonzero(is_first)[is_first.cumsum() - 1]
    centred = residuals - residuals.mean(axis=0)
    before, best = np.cumsum(centred, axis=0) - centred, 0.0
    for length in 4 ** np.arange(int(np.log(max(len(rows), 8) / 8) / np.log(4)) + 1):
        products = np.einsum("ij,ij->i", centred, before - before[np.maximum(rows - length, firsts)])
        best = max(best, products.sum() / (np.sqrt(products @ products) or 1))
    return best


def some_runs(count: int) -> Array:
    """A run of rows from each of several places, since the noise may change along the table."""
    starts = np.arange(5) * count // 4
    return np.concatenate([np.arange(a, min(b, a + _FITTED_ROWS // 4)) for a, b in pairwise(starts)])


@kernel
def _solve_gains(decays: Array, shares: Array, covariance: Array, gains: Array, roots: Array) -> None:
    own = 1 - shares[0] - shares[1] - shares[2]
    for i in range(len(decays)):
        decay, gain, variance = decays[i], gains[i], own
        for a in range(3):
            gain[a] = 0
            for b in range(3):
                covariance[a, b] *= decay[a] * decay[b]
                covariance[a, b] += (a == b) * shares[a] * (1 - decay[a] ** 2)
                gain[a] += covariance[a, b]
            variance += gain[a]
        for a in range(3):
            for b in range(3):
                covariance[a, b] -= gain[a] * gain[b] / variance
        for a in range(3):
            gain[a] /= variance
        roots[i] = 1 / np.sqrt(variance)


@kernel
def _forward(decays: Array, gains: Array, roots: Array, values: Array) -> None:
    for column in range(len(values)):
        a = b = c = 0.0
        for i in range(len(roots)):
            a, b, c = a * decays[i, 0], b * decays[i, 1], c * decays[i, 2]
            news = values[column, i] - a - b - c
            a, b, c = a + gains[i, 0] * news, b + gains[i, 1] * news, c + gains[i, 2] * news
            values[column, i] = news * roots[i]


@kernel
def _backward(decays: Array, gains: Array, roots: Array, values: Array) -> None:
    for column in range(len(values)):
        a = b = c = 0.0
        for i in range(len(roots) - 1, -1, -1):
            news = values[column, i] * roots[i] + a * gains[i, 0] + b * gains[i, 1] + c * gains[i, 2]
            a, b, c = (a - news) * decays[i, 0], (b - news) * decays[i, 1], (c - news) * decays[i, 2]
            values[column, i] = news
