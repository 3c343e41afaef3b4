"""The periods with which a series repeats."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.inputs.history import History
from coverfold.learners.features import DAY, YEAR

_MOST_STEPS, _ROWS = 400, 400
_LEAST_DIP = 0.25  # Of the variogram, below its highest point at any shorter lag
_AS_GOOD = 1.3  # A shorter period is preferred if its variogram is within this factor of the least.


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
    # Less their mean, which a trend would add to
    variogram = abs(changes - changes.mean(axis=1, keepdims=True)).mean(axis=(1, 2)) ** 2
    variogram = np.where((rows >= 0).sum(axis=1) >= 30, variogram.filled(np.nan), np.nan)
    is_dip = variogram < (1 - _LEAST_DIP - 4 / np.sqrt(len(origins))) * np.fmax.accumulate(variogram)
    if not is_dip.any():
        return cycles
    first = np.flatnonzero(is_dip & (variogram <= _AS_GOOD * variogram[is_dip].min()))[0]
    period = float(lags[first + np.nanargmin(variogram[first : first + 1 + first // 4])])
    return cycles if any(abs(period / own - 1) < 0.1 for own in cycles) else [*cycles, period]
