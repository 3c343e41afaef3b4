"""New rows under a calibrated upper bound on a number."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from coverfold.calibration.query import SplitQuery
from coverfold.compute.arrays import Array
from coverfold.scores.base import Scorer
from coverfold.scores.one_sided import OneSided


class BoundQuery(SplitQuery):
    """Outside the data, the radius of a row's widening is added to its calibrated bound."""

    def bounds(self, level: float) -> Array:
        """The largest number with p > 1 − `level`, for each row."""
        bounds = OneSided.limits(self.rows, self.calibrated.thresholds(self.rows, level, self.info)[0])
        for widening, values in self.widenings:
            rows = widening.outside(values, self.n_jobs, "its bound is infinite")
            bounds[rows] += widening.radii(values[rows], self.centres(rows), level) * widening.scale
        return bounds

    def p_values(self, y: Any) -> Array:
        p = self._p_values(points := self.read(y))
        for widening, values in self.widenings:
            if len(rows := np.flatnonzero(widening.support.is_outside(values, self.n_jobs))):
                ignorance = widening.ignorance(values[rows], self.centres(rows)) * widening.scale
                p[rows] = np.maximum(p[rows], self._widened(rows, points[rows], ignorance))
        return p

    def _widened(self, rows: Array, points: Array, ignorance: Array) -> Array:
        """The largest α whose radius brings each point under the calibrated bound at α, by bisection."""
        scorer, info = Scorer(self.calibrated.score, self.rows[rows], self.n_jobs), self.info[rows]
        short, enough = np.zeros(len(rows)), np.full(len(rows), 40.0)  # Radii, in units of ignorance
        for _ in range(50):
            middle = (short + enough) / 2
            p = self.calibrated.p_values(scorer.rows, scorer.scores(points - middle * ignorance), info)[0]
            is_enough = p > 2 * ndtr(-middle)
            short, enough = np.where(is_enough, short, middle), np.where(is_enough, middle, enough)
        return np.where(ignorance < np.inf, 2 * ndtr(-enough), 1)
