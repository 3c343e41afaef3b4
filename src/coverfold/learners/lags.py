"""What is known at a forecast's origin, as features: the series' past, the calendar and the covariates."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_indices
from coverfold.inputs.covariates import Covariates
from coverfold.inputs.history import History
from coverfold.inputs.labels import LabelIndex
from coverfold.learners.features import DAY, YEAR, Features
from coverfold.manifolds import Manifold
from coverfold.manifolds.batches import flatten

_TOLERANCE = 0.3  # Of a step: how far from its valid time a report may be
_TRACK = (
    0.6  # A lead is learnt as steps if their mean square is less than this share of that of any two rows.
)
_LEAST_REACH, _MOST_GROUPS, _GROUP_SAMPLES = 24, 9, 4
_CYCLES_AVERAGED = 6
_LONGEST_PERIOD, _PERIOD_ROWS = 400, 160


def usual_step(history: History) -> float:
    """The gap in which a series spends most of its time, so that extra reports in between do not count."""
    gaps = np.sort(history.gaps)
    time = np.cumsum(gaps.clip(max=gaps[int(0.9 * len(gaps))]))
    return float(gaps[time.searchsorted(time[-1] / 2)])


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


@dataclass(frozen=True, eq=False)
class Lags:
    """The features of all leads, side by side after the origin's own point. Each lead takes its `columns`.

    A lag is the report nearest its time, so a gap or a short series leaves nothing missing. Longer lags are
    averaged in groups. A track gives velocities, and anything else its past values.
    """

    manifold: Manifold
    schedule: Schedule
    scale: Array  # Divides the embedding
    lags: Array
    groups: Array  # Where each group of lags starts
    is_track: Array  # For each lead
    bounds: Array  # A track's place is held between these, since it may wander anywhere.
    cycles: Array  # Periods, whose phase at the valid time is a feature
    period: float  # That of the cycle whose recent course is a feature, or 0
    covariates: Features | None
    is_ahead: Array  # For each of their features
    labels: tuple[str, ...]  # The series that have effects of their own

    def __post_init__(self) -> None:
        require_array("scale", self.scale, np.float64, self.manifold._embedding_size)
        require_array("lags", self.lags, np.float64, None)
        require_array("groups", self.groups, np.int64, None)
        require_indices("groups", self.groups, len(self.lags))
        require(len(self.groups) and self.lags.min() > 0 and self.period >= 0, "lags in the past")
        require_array("tracks", self.is_track, np.bool_, len(self.schedule.leads))
        require_array("bounds", self.bounds, np.float64, 2, len(self.scale))
        require_array("cycles", self.cycles, np.float64, None)
        require_array("columns known ahead", self.is_ahead, np.bool_, len(self.covariates or ()))

    @classmethod
    def learn(
        cls,
        manifold: Manifold,
        schedule: Schedule,
        history: History,
        origins: Array,
        covariates: Covariates | None,
        is_ahead: Array,
        *,
        has_dates: bool,
    ) -> Self:
        """Choose the features from a sample of `origins`."""
        points, step = history.points[origins], schedule.step
        scale = manifold.embedding_scale(points)
        embedded = manifold.embed(history.points) / scale
        durations = history.times[history.lasts] - history.times[np.r_[0, history.lasts[:-1] + 1]]
        duration = np.quantile(durations, 0.75)
        reach = min(max(_LEAST_REACH * step, 2 * schedule.leads[-1]), duration / 4) / step
        ends = np.geomspace(3, max(reach, 3), min(int(np.log2(max(reach, 3) / 3) + 1.5), _MOST_GROUPS))
        groups = [
            np.unique(np.linspace(first + 1, last, _GROUP_SAMPLES).round())
            for first, last in pairwise(np.unique([0, 1, 2, *ends.round()]))
        ]
        cycles, period = _cycles(history, embedded, origins, step, duration, has_dates)
        features = None
        if covariates:
            values = history.values[origins]
            features = Features.learn(covariates, values).within(values, covariates.is_date)
        lasting = history.series[history.lasts][durations > 0.9 * np.ptp(history.times)]
        return cls(
            manifold,
            schedule,
            scale,
            step * np.concatenate(groups),
            np.cumsum([0, *map(len, groups[:-1])]),
            _are_tracks(manifold, embedded, origins, schedule.futures(history, origins)[0]),
            np.array([embedded.min(axis=0), embedded.max(axis=0)]),
            np.array(cycles, float),
            period,
            features,
            is_ahead[features.source] if features else np.zeros(0, bool),
            tuple(history.labels[own] for own in lasting) if len(lasting) > 1 else (),
        )

    @property
    def memory(self) -> float:
        """No feature depends on a row that is older than this."""
        return float(max(self.lags[-1], _CYCLES_AVERAGED * self.period) + 2 * self.schedule.step)

    def expand(self, history: History, origins: Array, ahead: History) -> Array:
        """One row an origin. Columns that are known ahead are read from `ahead`."""
        return np.column_stack(list(self._blocks(history, origins, ahead).values()))

    def columns(self, history: History, *, calendar_only: bool = False) -> list[Array]:
        """The positions of each lead's features. The code of a series, if there is one, comes last."""
        blocks = self._blocks(history, np.zeros(1, int), history)
        names = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])
        chosen = []
        for lead, is_track in enumerate(self.is_track):
            past = ["shared", "track" if is_track else "level", f"due {lead}"]
            wanted = [f"calendar {lead}", "series", *(["nothing"] if calendar_only else past)]
            chosen.append(np.flatnonzero(np.isin(names, wanted)))
        return chosen

    def _blocks(self, history: History, origins: Array, ahead: History) -> dict[str, Array]:
        manifold, step, count = self.manifold, self.schedule.step, len(origins)
        now, times, series = history.points[origins], history.times[origins], history.series[origins]

        def rows_at(lags: Array) -> Array:
            return history.nearest(series, times - lags[:, None], times - self.memory)

        def side_by_side(parts: Array) -> Array:
            return np.hstack(list(parts))

        rows = rows_at(self.lags)
        past, elapsed = history.points[rows], (times - history.times[rows]) / step
        described = self._describe(np.concatenate([now[None], past]))
        sizes = np.diff(self.groups, append=len(self.lags))[:, None, None]
        blocks = {"point": flatten(now, len(manifold.shape)), "nothing": np.zeros((count, 1))}
        if not self.is_track.all():
            means = np.add.reduceat(described[1:], self.groups) / sizes
            blocks["level"] = np.hstack([described[0], *means, described[0] - means[0]])
        if self.is_track.any():
            moves = -manifold.log(now, past) / np.where(elapsed > 0, elapsed, 1)[..., None]
            means = np.add.reduceat(moves, self.groups) / sizes
            place = described[0, :, : len(self.scale)].clip(*self.bounds)
            speed = np.linalg.norm(means[0], axis=1, keepdims=True)
            blocks["track"] = np.hstack([place, means[0], *(means[0] - means[1:]), speed])
        shared = [np.log1p(elapsed[[0, -1]]).T, self._roughness(described, elapsed)]
        if self.covariates:
            recent = self._covariates(history.values[np.r_[origins[None], rows[[0, 2]]]])
            shared += [recent[0], side_by_side(recent[0] - recent[1:])]
        blocks["shared"] = np.hstack(shared)

        def usual(lead: float) -> Array:
            """The mean of the latest rows at the phase of the cycle that is so far ahead."""
            own = history.points[rows_at(-lead % self.period + self.period * np.arange(_CYCLES_AVERAGED))]
            return self._describe(own).cumsum(axis=0)[-1] / _CYCLES_AVERAGED

        for index, lead in enumerate(self.schedule.leads):
            turns = 2 * np.pi * ((times[:, None] + lead) % self.cycles / self.cycles)
            blocks[f"calendar {index}"] = np.hstack([np.cos(turns), np.sin(turns)]).round(9)
            due = [np.empty((count, 0))]
            if self.period and self.is_track[index]:
                starts = self.period * (np.ceil(lead / self.period) + np.arange(_CYCLES_AVERAGED // 2))
                moved = manifold.log(*(history.points[rows_at(starts - own)] for own in (0, lead)))
                due += [moved[0], moved.cumsum(axis=0)[-1] / len(moved)]
            elif self.period:
                due.append(usual(lead))
            if self.is_ahead.any():
                due.append(
                    self._covariates(self.values_ahead(history, origins, ahead, lead))[:, self.is_ahead]
                )
            blocks[f"due {index}"] = np.hstack(due)
        if self.labels:
            blocks["series"] = 1.0 + LabelIndex(self.labels).codes(history.labels)[series, None]
        return blocks

    def values_ahead(self, history: History, origins: Array, ahead: History, lead: float) -> Array:
        """The covariates at the origins' valid times, or NaN."""
        series = LabelIndex(ahead.labels).codes(history.labels)[history.series[origins]]
        rows = ahead.at(series, history.times[origins] + lead, self.schedule.tolerance)
        return np.where(rows[:, None] < 0, np.nan, ahead.values[rows])

    def _covariates(self, values: Array) -> Array:
        assert self.covariates
        flat = self.covariates.expand(values.reshape(-1, values.shape[-1]))
        return flat.reshape(*values.shape[:-1], len(self.covariates))

    def _describe(self, points: Array) -> Array:
        """The embedding, and the products of two small factors, which for a wind are its components."""
        parts = [self.manifold.embed(points) / self.scale]
        if len(factors := self.manifold.split_by_unit(points)) == 2 and len(self.scale) <= 4:
            first, second = (own.manifold.embed(own.points) for own in factors)
            parts.append(flatten(first[..., None] * second[..., None, :], 2))
        return np.concatenate(parts, axis=-1)

    def _roughness(self, described: Array, elapsed: Array) -> Array:
        """How far the series moved over the last few lags, and over all; for a track, how it swerved."""
        moves = np.diff(described[..., : len(self.scale)], axis=0)
        if self.is_track.any():
            moves = np.diff(moves / np.diff(elapsed, axis=0, prepend=0).clip(1)[..., None], axis=0)
        lengths = np.cumsum(np.linalg.norm(moves, axis=2), axis=0)
        return lengths[[min(3, len(lengths) - 1), -1]].T


def _are_tracks(manifold: Manifold, embedded: Array, origins: Array, futures: Array) -> Array:
    """At which leads the series stays near where it was. Steps would blur edges and recurring values."""
    found = np.zeros(futures.shape[1], bool)
    if manifold.has_edges or manifold.atoms:
        return found
    spread = 2 * embedded[origins].var(axis=0).sum()
    for lead, rows in enumerate(futures.T):
        squares = ((embedded[rows] - embedded[origins]) ** 2).sum(axis=1)[rows >= 0]
        found[lead] = len(squares) and squares.mean() < _TRACK * spread and np.mean(squares == 0) < 0.1
    return found


def _cycles(
    history: History, embedded: Array, origins: Array, step: float, duration: float, has_dates: bool
) -> tuple[list[float], float]:
    """The periods of the calendar that the rows span, and the one that a series can follow for itself."""
    span = np.ptp(history.times)
    cycles = [own for own in (DAY, YEAR) if has_dates and 2 * step <= own < span / 1.5]
    period = next((own for own in cycles if own < duration / (2 * _CYCLES_AVERAGED)), 0.0)
    return cycles, period
