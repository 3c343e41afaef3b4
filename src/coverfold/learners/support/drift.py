"""Whether residuals move on with time itself, as under a trend or a random walk, or keep coming back."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.features import DAY, YEAR

_BLOCKS = 32
_SIGNIFICANT = 3.0  # Standard errors
_MOSTLY = 0.55  # A walk has about 0.8 of its variance between blocks, and weather under 0.4.


class Drift(NamedTuple):
    size: float  # The standard deviation of the slow part of the residuals, seasons included
    drifts: bool


def measure_drift(times: Array, residuals: Array) -> Drift:
    """Compare the means of consecutive blocks of time. What a smooth season explains is no drift."""
    order = np.argsort(times, kind="stable")[: np.sum(~np.isnan(times))]
    times, residuals = times[order], residuals[order]
    count = min(_BLOCKS, len(times) // 2)
    if count < 5 or times[0] == times[-1]:
        return Drift(0.0, False)
    # Rows of one time stay together, or their order in the file could pass for a trend.
    starts = np.unique(np.searchsorted(times, times[np.arange(count) * len(times) // count]))
    seasons = _seasons(times) if np.ptp(times) > 0.9 * YEAR else np.ones((len(times), 1))
    left, steady = (_unexplained(seasons, part) for part in (residuals, times[:, None] - times[0]))
    means, slow = _block_means(left, starts)
    squares = (means**2).sum(axis=0) + 1e-300
    is_smooth = (means[1:] * means[:-1]).sum(axis=0) / squares > min(_SIGNIFICANT / np.sqrt(len(starts)), 0.7)
    trend = _block_means(steady, starts)[0][:, 0]
    shares = (trend @ means) ** 2 / (trend @ trend + 1e-300) / squares
    has_trend = shares * (len(starts) - 1 - seasons.shape[1]) > (1 + _SIGNIFICANT) ** 2 * (1 - shares)
    drifts = has_trend | is_smooth | (slow > _MOSTLY * left.var(axis=0) + 1e-12)
    return Drift(float(np.sqrt(_block_means(residuals, starts)[1].sum())), bool(drifts.any()))


def displaced(times: Array, first: float, last: float) -> Array:
    """Each time moved towards the middle, by whole days if the range allows, to meet other conditions."""
    step = min((last - first) / 8, 30 * DAY)
    return times + np.where(times < (first + last) / 2, 1, -1) * (np.round(step / DAY) * DAY or step)


def measure_date_error(times: Array, moved: Array, errors: Array, moved_errors: Array) -> float:
    """The root of the squared error that moving the times adds, less the season's part; 0 if none shows."""
    known = ~np.isnan(times)
    if known.sum() < 10:
        return 0.0
    errors, changes = errors[known], (moved_errors - errors)[known]
    if np.ptp(times[known]) > 0.5 * YEAR:
        changes = _unexplained(_seasons(moved[known]) - _seasons(times[known]), changes)
    limit = 3 * np.quantile(abs(errors), 0.9, axis=0) + 3 * abs(changes)
    losses = (changes * (changes + 2 * errors.clip(-limit, limit))).sum(axis=1)
    return float(np.sqrt(losses.mean())) if losses.mean() > 2 * losses.std() / np.sqrt(len(losses)) else 0.0


def _seasons(times: Array) -> Array:
    """A constant, and the first two harmonics of the year."""
    phases = times[:, None] / YEAR * 2 * np.pi * np.array([1, 2])
    return np.c_[np.ones(len(times)), np.cos(phases), np.sin(phases)]


def _unexplained(design: Array, values: Array) -> Array:
    return values - design @ np.linalg.lstsq(design, values)[0]


def _block_means(values: Array, starts: Array) -> tuple[Array, Array]:
    """The blocks' means, and the variance between them, less what noise adds if that is most of it."""
    sizes = np.diff(starts, append=len(values))
    means = np.add.reduceat(values, starts) / sizes[:, None] - values.mean(axis=0)
    between = sizes @ means**2 / len(values)
    noise = (values.var(axis=0) - between) * len(starts) / max(len(values) - len(starts), 1)
    return means, np.where(between > 2 * noise, between - noise, 0)
