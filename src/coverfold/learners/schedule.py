"""When a series reports, and so which of its rows answers a forecast."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array
from coverfold.inputs.history import History

_TOLERANCE = 0.3  # Of a step: how far from its valid time a report may be


@dataclass(frozen=True, eq=False)
class Schedule:
    """When responses are due."""

    leads: Array  # Ascending
    step: float
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        require_array("leads", self.leads, np.float64, None)
        require(len(self.leads) and 0 <= self.tolerance < self.leads.min(), "leads beyond the tolerance")
        require(0 < self.step < np.inf, "a positive step")

    @classmethod
    def learn(cls, history: History, leads: Array) -> Self:
        """From the gaps between rows."""
        step = usual_step(history)
        return cls(leads, step, _TOLERANCE * min(step, float(leads[0])))

    def futures(self, history: History, origins: Array) -> tuple[Array, Array]:
        """`(origins, leads)`: each response's row or −1, and when no nearer one can still come."""
        due = history.times[origins] + self.leads[:, None]
        rows = history.at(history.series[origins], due, self.tolerance)
        found = history.times[rows]
        return rows.T, np.where(rows < 0, np.inf, np.maximum(found, 2 * due - found)).T


def usual_step(history: History) -> float:
    """The gap in which a series spends most of its time, so that extra reports in between do not count."""
    gaps = np.sort(history.gaps)
    time = np.cumsum(gaps.clip(max=gaps[int(0.9 * len(gaps))]))
    return float(gaps[time.searchsorted(time[-1] / 2)])
