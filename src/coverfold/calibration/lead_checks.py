"""Series that cannot give the leads that were asked for, and backtests that would flatter a forecaster."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coverfold.calibration.leads import LeadModels
from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.inputs.copies import row_hashes
from coverfold.inputs.history import History
from coverfold.inputs.times import Clock
from coverfold.learners.schedule import Schedule

_LONG_SERIES = 20  # A series of so many rows must reach every lead that it outlasts.
_OFF = 0.05  # A lead is out of reach if nearly all its reports come this share of it late, or early.


def check_reach(history: History, schedule: Schedule, names: Sequence[Any], clock: Clock) -> None:
    """Refuse a lead at which no series has reports, or a long one has none. The leads have these `names`."""
    futures = schedule.futures(history, np.arange(len(history)))[0]
    firsts, lasts, durations = history.firsts, history.lasts, history.durations
    reached = np.logical_or.reduceat(futures >= 0, firsts)
    for name, lead, rows, own in zip(names, schedule.leads, futures.T, reached.T, strict=True):
        # The tolerance is for unsteady clocks, and must not pass one lead off as another.
        excess = (history.times[rows] - history.times)[rows >= 0] / lead - 1
        own &= max(np.sum(excess > _OFF), np.sum(excess < -_OFF)) <= 0.9 * len(excess)
        is_long = (lasts - firsts >= _LONG_SERIES) & (durations > 2 * lead)
        if own.any() and own[is_long].all():
            continue
        worst = np.where(own, -1, durations + is_long * durations.max()).argmax()
        alone = history[np.arange(firsts[worst], lasts[worst] + 1)]
        where = history.name(alone.series[0])
        if durations[worst] < lead:
            cause = f"it lasts {clock.say(durations[worst])}, and the lead is {name}"
            raise ValueError(f"there is too little history in {where}: {cause}")
        step = clock.say(Schedule.learn(alone, schedule.leads).step)
        raise ValueError(
            f"{where} reports every {step}, so it cannot reach the lead {name}; choose a multiple of that"
        )


def refuse_seen(models: LeadModels, learnt: Array, history: History, origins: Array) -> None:
    """Refuse origins whose responses have the `learnt` hashes. Another series may share a few by chance."""
    futures = models.lags.schedule.futures(history, origins)[0]
    rows = np.unique(futures[futures >= 0])
    rows = rows[history.times[rows] <= models.until]
    is_learnt = np.isin(row_hashes(history.times[rows], history.points[rows]), learnt)
    is_mostly_learnt = np.bincount(history.series[rows], is_learnt - 0.9) > 0
    if len(rows := rows[is_learnt & is_mostly_learnt[history.series[rows]]]):
        cause = (
            f"fit saw this response of {history.name(history.series[rows[0]])}, so a backtest would "
            "flatter the model; start after the rows that it was fitted on"
        )
        raise InputError(cause, history.positions[rows[0]], "y")
