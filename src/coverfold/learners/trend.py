"""A log-linear mean, as of Poisson regression, offered to a density as one more feature.

Where noise grows more slowly than the level, the warp that evens it out leaves such a mean sharply curved,
and trees and networks cannot follow it as closely as the small noise at its top asks.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, times_rows
from coverfold.learners.quick_fit import standardised, strongest
from coverfold.learners.warp import Warp

_MOST_ROWS, _MOST_COLUMNS, _STEPS = 5000, 24, 5
_LEAST_GAIN = 0.95  # Its errors must be this much smaller than a straight line's.


@dataclass(frozen=True, eq=False)
class Trend:
    """The warped exponential of a linear function of some features."""

    warp: Warp
    columns: Array
    slopes: Array
    intercept: float
    highest: float  # Of the linear function

    def __post_init__(self) -> None:
        require_array("columns", self.columns, np.int64, None)
        require_array("slopes", self.slopes, np.float64, len(self.columns))
        require(self.highest < 700, "a finite trend")

    @classmethod
    def learn(cls, features: Array, latent: Array, warp: Warp) -> Self | None:
        """By the Gauss–Newton method, on responses that have this warp. `None` unless it fits them well."""
        rows = slice(None, None, -(-len(latent) // _MOST_ROWS))
        features, latent = features[rows], latent[rows]
        if not 0 < warp.power < 1 or np.quantile(latent, 0.5) <= 0:
            return None
        columns = strongest(standard := standardised(features), latent, min(_MOST_COLUMNS, len(latent) // 20))
        design = np.c_[np.ones(len(latent)), standard[:, columns]]
        highest, line = np.log(2 * warp.reach), design @ _solve(design, latent, np.ones(len(latent)))
        logs = np.log(np.clip(warp.inverse(latent) - warp.origin, warp.knee / 2, warp.reach))
        for step in range(_STEPS + 1):
            errors = latent - warp.forward(means := warp.origin + np.exp(logs))
            if step < _STEPS:
                limit, rates = 5 * np.median(abs(errors)), np.exp(logs + warp.log_slope(means))
                fitted = _solve(design, logs + errors.clip(-limit, limit) / rates, rates**2)
                logs = (design @ fitted).clip(highest - 30, highest)
        if not np.median(abs(errors)) < _LEAST_GAIN * np.median(abs(latent - line)):
            return None
        # Back from the standardised columns, each of which is a linear function of its feature
        own = features[:, columns]
        slopes = fitted[1:] * np.ptp(design[:, 1:], axis=0) / (np.ptp(own, axis=0) + 1e-300)
        return cls(warp, columns, slopes, float(fitted[0] - (own @ slopes).mean()), float(highest))

    def beside(self, features: Array) -> Array:
        """The features, and then the trend."""
        with np.errstate(all="ignore"):
            logs = times_rows(self.slopes[None], features[:, self.columns]) + self.intercept
        return np.c_[features, self.warp.forward(self.warp.origin + np.exp(np.fmin(logs, self.highest)))]


def _solve(design: Array, targets: Array, weights: Array) -> Array:
    """Weighted least squares, with just enough of a penalty for columns that repeat each other."""
    weighted = design.T * (weights / weights.mean())
    return np.linalg.solve(weighted @ design + 1e-6 * np.eye(len(weighted)), weighted @ targets)
