"""Intervals for a coverage, from its sums over groups or over blocks of consecutive rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from coverfold.compute.arrays import Array
from coverfold.evaluation.dependence import Dependence, pool
from coverfold.evaluation.drift import ALPHA, Drift
from coverfold.evaluation.tally import Tally

_PRIOR_FREEDOM = 8  # The weight of the whole file's design effect in that of a part


class Estimate(NamedTuple):
    """A coverage, and how many independent rows it is worth."""

    coverage: float
    rows: float
    freedom: float  # The degrees of freedom with which `rows` is known

    def with_calibration(self, ranked: float) -> "Estimate":
        """Add the noise of a calibration that is worth `ranked` independent rows."""
        return self._replace(rows=1 / (1 / self.rows + 1 / ranked))

    def interval(self, error: float = ALPHA) -> tuple[float, float]:
        """Clopper and Pearson's interval on the effective number of rows, as Korn and Graubard adapt it."""
        if self.freedom <= 0:
            return 0.0, 1.0
        rows = self.rows * (special.ndtri(error / 2) / special.stdtrit(self.freedom, error / 2)) ** 2
        hits, misses = rows * self.coverage, rows * (1 - self.coverage)
        low = special.betaincinv(hits, misses + 1, error / 2) if hits else 0.0
        high = special.betaincinv(hits + 1, misses, 1 - error / 2) if misses else 1.0
        return float(low), float(high)


@dataclass(frozen=True)
class SamplingDesign:
    """Measures precision from units that are taken as independent: groups if there are any, or else blocks.

    A design effect is the variance of a coverage over what it would be with independent rows.
    """

    tally: Tally
    dependence: Dependence
    drift: Drift

    @property
    def _is_sorted(self) -> bool:
        """Sorting by the response leaves no trace of how rows depend, so they count as independent."""
        return not self.drift.blocks

    def overall(self) -> Estimate:
        """The coverage of all rows, and what they are worth."""
        rows, covered = self._whole
        return Estimate(covered.sum() / rows.sum(), rows.sum() / self._usual_effect, _freedom(rows))

    def part(self, sums: Array) -> Estimate:
        """The same for some rows, from `(2, slots)` sums. Their design effect is shrunk to the file's."""
        units = self._units(sums)
        rows, covered = units
        crowding = (_usual_size(rows) - 1) / max(_usual_size(self._whole[0]) - 1, 1)
        prior = 1 + (self._usual_effect - 1) * crowding
        # Rows that are all covered, or all missed, say nothing of how misses cluster.
        own_freedom = _freedom(rows) if 0 < covered.sum() < rows.sum() else 0.0
        effect = (own_freedom * self._own_effect(units) + _PRIOR_FREEDOM * prior) / (
            own_freedom + _PRIOR_FREEDOM
        )
        freedom = min(_freedom(rows) + _PRIOR_FREEDOM, _freedom(self._whole[0]))
        return Estimate(covered.sum() / rows.sum(), rows.sum() / max(effect, 1), freedom)

    def calibration_effect(self, ranked: float) -> float:
        """The design effect of `ranked` calibration rows, if they depend on each other as these rows do."""
        tally = self.tally
        if tally.by_unit is not None or self._is_sorted or tally.rows <= ranked * self.dependence.blocks:
            return self._usual_effect
        # So few rows cannot have wandered as far as a whole block of these.
        blocks = pool(tally.by_position[:2], tally.by_position[0], int(tally.rows / ranked))
        return max(self._neighbours_effect(blocks, blocks[0]), 1)

    @cached_property
    def _whole(self) -> Array:
        return self._units(self.tally.by_position[:2] if self.tally.by_unit is None else self.tally.by_unit)

    @cached_property
    def _usual_effect(self) -> float:
        return max(self._own_effect(self._whole), 1)

    def _units(self, sums: Array) -> Array:
        return (
            pool(sums, self.tally.by_position[0], self.dependence.blocks)
            if self.tally.by_unit is None
            else sums
        )

    def _own_effect(self, units: Array) -> float:
        if self.tally.by_unit is not None:
            return _effect(*units)
        if self._is_sorted:
            return 1.0
        # A drift that was detected is a finding, and must not widen the intervals as noise would.
        effect = self._neighbours_effect(units, self._whole[0]) if self.drift.detected else _effect(*units)
        return effect * self.dependence.inflation

    def _neighbours_effect(self, blocks: Array, lengths: Array) -> float:
        """From the differences between neighbouring blocks, but for those that span a detected change."""
        (rows, covered), ends = blocks, lengths.cumsum()
        pairs = (rows[:-1] > 0) & (rows[1:] > 0)
        for change in (self.drift.start, self.drift.stop) if self.drift.detected else ():
            pairs &= ((ends - lengths)[:-1] >= change) | (ends[1:] <= change)
        coverage, first = covered.sum() / rows.sum(), np.flatnonzero(pairs)
        if not 0 < coverage < 1 or not len(first):
            return _effect(rows, covered)
        steps = covered[first + 1] / rows[first + 1] - covered[first] / rows[first]
        variances = steps**2 / (1 / rows[first + 1] + 1 / rows[first])
        return float(variances.mean() / (coverage * (1 - coverage)))


def _usual_size(rows: Array) -> float:
    """The size of a typical row's unit."""
    return float(np.square(rows, dtype=float).sum() / rows.sum())


def _freedom(rows: Array) -> float:
    return float(rows.sum() / _usual_size(rows) - 1)


def _effect(rows: Array, covered: Array) -> float:
    coverage, freedom = covered.sum() / rows.sum(), _freedom(rows)
    if not 0 < coverage < 1 or freedom <= 0:
        return 1.0
    spread = ((covered - coverage * rows) ** 2).sum() * (freedom + 1) / freedom
    return float(spread / (rows.sum() * coverage * (1 - coverage)))
