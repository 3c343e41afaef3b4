"""The periods with which a series repeats."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.inputs.history import History
from coverfold.learners.features import DAY, YEAR

_MOST_STEPS, _ROWS = 400, 400
_LEAST_DIP = 0.05  # Of the variogram, below its highest point at any shorter lag
_AS_GOOD = 1.15  # A shorter period is preferred if its variogram is within this factor of the least.


def find_cycles(
    history: History, embedded: Array, origins: Array, step: float, longest: float, *, has_dates: bool
) -> list[float]:
    """The day and the year if the rows span them, and any other period up to `longest` that stands out."""
    span = np.ptp(history.times)
    cycles = [own for own in (DAY, YEAR) if has_dates and 2 * step <= own < span / 0.9]
    lags = step * np.arange(1, _MOST_STEPS)
    if has_dates and DAY in cycles:  # The week may lie further back than those.
        lags = np.r_[lags, [own for own in DAY * np.arange(1, 9) if own > lags[-1]]]
    lags, origins = lags[lags <= longest], origins[:: 1 + len(origins) // _ROWS]
    if len(lags) < 2:
        return cycles
    rows = history.at(history.series[origins], history.times[origins] - lags[:, None], step / 2)
    changes = np.ma.masked_array(embedded[origins, :8] - embedded[:, :8][rows])
    changes[rows < 0] = np.ma.masked
    # A trend is taken out, and each origin counts alike, however large its series or wild its value.
    trend = np.ma.median(changes, axis=1, keepdims=True)  # type: ignore[no-untyped-call]
    sizes = abs(changes - trend).mean(axis=2)
    sizes = np.ma.minimum(sizes / (sizes.mean(axis=0) + 1e-9), 4)
    counts = (rows >= 0).sum(axis=1)
    variogram = np.where(counts >= 30, sizes.mean(axis=1).filled(np.nan), np.nan)
    errors = sizes.std(axis=1).filled(np.nan) / np.sqrt(counts.clip(1))
    is_dip = variogram + 3 * errors < (1 - _LEAST_DIP) * np.fmax.accumulate(variogram - 3 * errors) - 1e-3
    if not is_dip.any():
        return cycles
    first = np.flatnonzero(is_dip & (variogram <= _AS_GOOD * variogram[is_dip].min()))[0]
    period = float(lags[first + np.nanargmin(variogram[first : first + 1 + first // 4])])
    return cycles if any(abs(period / own - 1) < 0.1 for own in cycles) else [*cycles, period]
