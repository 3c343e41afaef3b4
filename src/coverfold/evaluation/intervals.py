"""Intervals for a coverage, from its sums over groups or over blocks of consecutive rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from coverfold.compute.arrays import Array
from coverfold.evaluation.dependence import Dependence, pool
from coverfold.evaluation.drift import FALSE_ALARMS
from coverfold.evaluation.tally import Tally

_BORROWED = 8  # The degrees of freedom that the whole file lends to the design effect of a part


class Precision(NamedTuple):
    """A coverage, and how many independent rows it is worth."""

    coverage: float
    rows: float
    freedom: float  # The degrees of freedom with which `rows` is known

    def with_calibration(self, ranked: float) -> "Precision":
        """Add the noise of a calibration that is worth `ranked` independent rows."""
        return self._replace(rows=1 / (1 / self.rows + 1 / ranked))

    def interval(self, error: float = FALSE_ALARMS) -> tuple[float, float]:
        """Clopper and Pearson's interval on the effective number of rows, as Korn and Graubard adapt it."""
        if self.freedom <= 0:
            return 0.0, 1.0
        rows = self.rows * (special.ndtri(error / 2) / special.stdtrit(self.freedom, error / 2)) ** 2
        hits, misses = rows * self.coverage, rows * (1 - self.coverage)
        low = special.betaincinv(hits, misses + 1, error / 2) if hits else 0.0
        high = special.betaincinv(hits + 1, misses, 1 - error / 2) if misses else 1.0
        return float(low), float(high)


@dataclass(frozen=True)
class Design:
    """The units that are taken as independent, and what the whole file shows of their rows' dependence.

    A design effect is the variance of a coverage over what it would be with independent rows.
    """

    slot_rows: Array | None  # The rows in each slot of consecutive rows; `None` if the units are groups
    dependence: Dependence
    whole: Array  # (2, units): rows, and those covered
    usual_effect: float  # Between neighbouring units, so that a drift hardly adds to it

    @classmethod
    def of(cls, tally: Tally, dependence: Dependence) -> Self:
        """Groups if the rows have them, or else blocks."""
        if tally.by_unit is not None:
            return cls(None, Dependence(0), tally.by_unit, _effect(*tally.by_unit))
        rows = tally.along[0]
        whole = pool(tally.along[:2], rows, dependence.blocks)
        return cls(rows, dependence, whole, _neighbours_effect(*whole) * dependence.inflation)

    def overall(self) -> Precision:
        """The precision of the coverage of all rows."""
        rows, covered = self.whole
        effect = _effect(rows, covered) * self.dependence.inflation
        return Precision(covered.sum() / rows.sum(), rows.sum() / max(effect, 1), _freedom(rows))

    def part(self, sums: Array) -> Precision:
        """The same for some rows, from their `(2, slots)` sums. Those in few units lean on the whole file."""
        rows, covered = sums if self.slot_rows is None else pool(sums, self.slot_rows, self.dependence.blocks)
        crowding = (_usual_size(rows) - 1) / max(_usual_size(self.whole[0]) - 1, 1)
        lent = 1 + (max(self.usual_effect, 1) - 1) * crowding
        # Rows that are all covered, or all missed, say nothing of how misses cluster.
        own_freedom = _freedom(rows) if 0 < covered.sum() < rows.sum() else 0.0
        own = _effect(rows, covered) * self.dependence.inflation
        effect = (own_freedom * own + _BORROWED * lent) / (own_freedom + _BORROWED)
        freedom = min(_freedom(rows) + _BORROWED, _freedom(self.whole[0]))
        return Precision(covered.sum() / rows.sum(), rows.sum() / max(effect, 1), freedom)

    def calibration_effect(self, tally: Tally, ranked: float) -> float:
        """The design effect of `ranked` calibration rows, if they depend on each other as these rows do."""
        if self.slot_rows is None or tally.rows <= ranked * self.dependence.blocks:
            return max(self.usual_effect, 1)
        return max(_neighbours_effect(*pool(tally.along[:2], self.slot_rows, int(tally.rows / ranked))), 1)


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


def _neighbours_effect(rows: Array, covered: Array) -> float:
    coverage = covered.sum() / rows.sum()
    if not 0 < coverage < 1 or len(rows) < 2:
        return 1.0
    steps = np.diff(covered / rows) ** 2 / (1 / rows[1:] + 1 / rows[:-1])
    return float(steps.mean() / (coverage * (1 - coverage)))
