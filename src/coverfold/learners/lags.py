"""What is known at a forecast's origin, as features: the series' past, the calendar and the covariates."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_constants, require_indices
from coverfold.inputs.covariates import Covariates
from coverfold.inputs.history import History
from coverfold.inputs.labels import LabelIndex
from coverfold.learners.autoregression import Autoregression
from coverfold.learners.cycles import find_cycles
from coverfold.learners.features import Features
from coverfold.learners.schedule import Schedule
from coverfold.manifolds import Manifold
from coverfold.manifolds.batches import flatten

# A lead is learnt as steps if their mean square is less than such a share of that of any two rows.
_TRACK, _WANDERING = 0.6, 0.1
_NEAR_EDGE = 0.01  # Nor may this share of them meet an edge.
FEWEST_SERIES = 8  # To hold some out whole, or to learn from their places
_LEAST_REACH, _MOST_GROUPS, _GROUP_SAMPLES = 24, 9, 4

Blocks = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Lags:
    """The features of all leads, side by side after the origin's own point. Each lead takes its `columns`.

    A lag is the report nearest its time, so a gap or a short series leaves nothing missing. Longer lags are
    averaged in groups. A track gives velocities, and anything else its past values. Most reach a density
    only through a linear forecast.
    """

    manifold: Manifold
    schedule: Schedule
    scale: Array  # Divides the embedding
    lags: Array
    groups: Array  # Where each group of lags starts
    is_track: Array  # For each lead
    bounds: Array  # A track's place is held between these, since it may wander anywhere.
    cycles: Array  # Periods, whose phase at the valid time is a feature
    periods: Array  # Those so short that their recent course is one too
    covariates: Features | None
    is_ahead: Array  # For each of their features
    labels: tuple[str, ...]  # The series that have effects of their own
    lines: tuple[Autoregression, ...] = ()  # One for each lead, once they are fitted
    least_unit: float = 0.0  # It counts as one more swerve in each track's unit.
    log_units: tuple[float, float] = 0.0, 0.0  # As a feature, the unit's logarithm stays between these.
    swerves: int = 48  # The steps over which that unit is measured. With 0 it is 1.
    repeats: int = 5  # Of a period, over which its course is averaged
    few_covariates: int = 24  # So many features have every lag, and more have only the first.
    most_modulated: int = 8  # Of the response's coordinates, whose effects may vary with the calendar

    def __post_init__(self) -> None:
        require_constants(self, "repeats", "few_covariates", "most_modulated")
        require(0 <= self.swerves <= 4096 and self.swerves != 1, "a count of swerves")
        require_array("scale", self.scale, np.float64, self.manifold._embedding_size)
        require_array("lags", self.lags, np.float64, None)
        require_array("groups", self.groups, np.int64, None)
        require_indices("groups", self.groups, len(self.lags))
        require(len(self.groups) and self.lags.min() > 0, "lags in the past")
        require_array("tracks", self.is_track, np.bool_, len(self.schedule.leads))
        require_array("bounds", self.bounds, np.float64, 2, len(self.scale))
        for own in self.cycles, self.periods:
            require_array("cycles", own, np.float64, None)
            require((own > 0).all(), "positive periods")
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
        is_stated: bool,
    ) -> Self:
        """Choose the features from a sample of `origins`."""
        points, step = history.points[origins], schedule.step
        scale = manifold.embedding_scale(points)
        embedded = manifold.embed(history.points) / scale
        durations = history.durations
        duration = np.quantile(durations, 0.75)
        reach = min(max(_LEAST_REACH * step, 2 * schedule.leads[-1]), duration / 4) / step
        ends = np.geomspace(3, max(reach, 3), min(int(np.log2(max(reach, 3) / 3) + 1.5), _MOST_GROUPS))
        groups = [
            np.unique(np.linspace(first + 1, last, _GROUP_SAMPLES).round())
            for first, last in pairwise(np.unique([0, 1, 2, *ends.round()]))
        ]
        longest = duration / (2 * cls.repeats + 2)
        cycles = np.array(find_cycles(history, embedded, origins, step, longest, has_dates=has_dates), float)
        features = None
        if covariates:
            values = history.values[origins]
            features = Features.learn(covariates, values).within(values, covariates.is_date)
        lasting = history.series[history.lasts][durations > 0.9 * np.ptp(history.times)]
        futures = schedule.futures(history, origins)[0]
        # A lone track always turned back at its furthest point, so only many show what a place does to them.
        bounds = np.array([embedded.min(axis=0), embedded.max(axis=0)]) * (len(durations) >= FEWEST_SERIES)
        lags = cls(
            manifold,
            schedule,
            scale,
            step * np.concatenate(groups),
            np.cumsum([0, *map(len, groups[:-1])]),
            _are_tracks(manifold, history, embedded, origins, futures, is_stated=is_stated),
            bounds,
            cycles,
            cycles[cycles <= longest],
            features,
            is_ahead[features.source] if features else np.zeros(0, bool),
            tuple(history.labels[own] for own in lasting) if len(lasting) > 1 else (),
        )
        # Swerves are measured only on tracks, and on a short one they would be noise.
        if not lags.is_track.any() or duration < 2 * cls.swerves * step:
            return replace(lags, swerves=0)
        since = history.times[origins] - lags.memory
        units = np.nan_to_num(replace(lags, log_units=(0.0, np.nan))._units(history, origins, since))
        least = max(float(np.quantile(units[units > 0], 0.1)) if units.any() else 0, 1e-9)
        low, high = np.log(np.quantile(units, [0.01, 0.99]).clip(least / 2))
        return replace(lags, least_unit=least, log_units=(float(low), float(high)))

    @property
    def memory(self) -> float:
        """No feature depends on a row that is older than this."""
        step, cycles = self.schedule.step, self.repeats * self.periods + self.schedule.leads[-1]
        return float(max(self.lags[-1], self.swerves * step, *cycles) + 2 * step)

    def fitted(self, blocks: Blocks, pairs: list[tuple[Array, Array]], clusters: Array) -> tuple[Self, Array]:
        """With each lead's linear forecast, from its pair of rows and responses, and the rows' features."""
        lines, guesses = [], []
        for lead, (rows, points) in enumerate(pairs):
            origins = blocks["point"][rows]
            targets = (
                steps_to(self.manifold, origins, points) if self.is_track[lead] else self._describe(points)
            )
            line, honest = Autoregression.learn(self._inputs(blocks, lead)[rows], targets, clusters[rows])
            lines.append(line)
            guesses.append(np.zeros((len(clusters), honest.shape[1])))
            guesses[-1][rows] = honest
        return replace(self, lines=tuple(lines)), np.hstack(list(_beside(blocks, guesses).values()))

    def expand(self, history: History, origins: Array, ahead: History) -> Array:
        """One row an origin. Columns that are known ahead are read from `ahead`."""
        return np.hstack(list(self._features(history, origins, ahead).values()))

    def columns(self, history: History, *, calendar_only: bool = False) -> list[Array]:
        """The positions of each lead's features. The code of a series, if there is one, comes last."""
        blocks = self._features(history, np.zeros(1, int), history)
        names = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])
        chosen = []
        for lead, is_track in enumerate(self.is_track):
            past = [f"guess {lead}", "shared", "track" if is_track else "level", f"due {lead}"]
            wanted = [f"calendar {lead}", "series", *(["nothing"] if calendar_only else past)]
            chosen.append(np.flatnonzero(np.isin(names, wanted)))
        return chosen

    def blocks(
        self, history: History, origins: Array, ahead: History, ages: Array | float = np.inf
    ) -> Blocks:
        """What is known at the origins, had their series been no older than `ages`.

        Only the linear forecasts see the blocks whose names start with "all".
        """
        manifold, step, count = self.manifold, self.schedule.step, len(origins)
        now, times, series = history.points[origins], history.times[origins], history.series[origins]
        since = times - np.minimum(ages, self.memory)

        def rows_at(lags: Array) -> Array:
            return history.nearest(series, np.maximum(times - lags[:, None], since), since)

        def by_group(values: Array) -> Array:
            sizes = np.diff(self.groups, append=len(values))
            return np.add.reduceat(values, self.groups) / sizes[:, None, None]

        def waves(cycles: Array, lead: float) -> Array:
            turns = 2 * np.pi * ((times[:, None] + lead) % cycles / cycles)
            return np.hstack([np.cos(turns), np.sin(turns)]).round(9)

        def times_waves(values: Array) -> Array:
            return flatten(values[:, : self.most_modulated, None] * waves(self.cycles, 0)[:, None], 2)

        rows = rows_at(self.lags)
        past, elapsed = history.points[rows], (times - history.times[rows]) / step
        described = self._describe(np.concatenate([now[None], past]))
        blocks = {"point": flatten(now, len(manifold.shape)), "nothing": np.zeros((count, 1))}
        units = self._units(history, origins, since)[:, None] if self.swerves else np.ones((count, 1))
        blocks["point"] = np.hstack([blocks["point"], units])
        if not self.is_track.all():
            blocks["level"] = np.hstack([described[0], (described[0] - described[1])[:, : len(self.scale)]])
            blocks["all level"] = np.hstack(
                [described[0], *by_group(described[1:]), times_waves(described[0])]
            )
        if self.is_track.any():
            means = by_group(-manifold.log(now, past) / np.where(elapsed > 0, elapsed, 1)[..., None]) / units
            place = described[0, :, : len(self.scale)].clip(*self.bounds)
            speed = np.linalg.norm(means[0], axis=1, keepdims=True)
            blocks["track"] = np.hstack(
                [place, means[0], *(means[0] - means[1:]), speed, np.log(units).clip(*self.log_units)]
            )
            first = len(self.scale) * bool(self.swerves)  # A long track's own past says where it tends.
            # A track's first row has no velocity, so its place gets slopes of its own.
            is_first = elapsed[-1, :, None] == 0
            blocks["all track"] = np.hstack([blocks["track"][:, first:], is_first, is_first * place])
        shared = [np.log1p(elapsed[[0, -1]]).T, self._roughness(described, elapsed) / units]
        every = [shared[1], waves(self.cycles, 0), waves(self.cycles / 2, 0)]
        if self.covariates:
            used = len(rows) if len(self.covariates) <= self.few_covariates else 1
            known = self._covariates(history.values[np.r_[origins[None], rows[:used]]])
            means = by_group(known[1:]) if used > 1 else known[1:]
            shared.append(known[0, :, : len(self.covariates)])
            every += [known[0], *means]
        blocks["shared"], blocks["all"] = np.hstack(shared), np.hstack(every)
        for index, lead in enumerate(self.schedule.leads):
            blocks[f"calendar {index}"], due = waves(self.cycles, lead), [np.empty((count, 0))]
            for period in self.periods:  # The latest rows at the same phase as the valid time
                lags = -lead % period + period * np.arange(self.repeats)
                then = history.points[rows_at(lags)]
                if self.is_track[index]:
                    course = manifold.log(history.points[rows_at(lags + lead)], then) / units
                else:
                    course = self._describe(then)
                due.append(course.cumsum(axis=0)[-1] / len(course))  # `mean` would round by the batch's size.
            if self.is_ahead.any():
                known = self._covariates(self.values_ahead(history, origins, ahead, lead))
                due.append(known[:, np.r_[self.is_ahead, self.is_ahead[self._components[0]]]])
            blocks[f"due {index}"] = np.hstack(due)
        if self.labels:
            blocks["series"] = 1.0 + LabelIndex(self.labels).codes(history.labels)[series, None]
        return blocks

    def values_ahead(self, history: History, origins: Array, ahead: History, lead: float) -> Array:
        """The covariates at the origins' valid times, or NaN."""
        series = LabelIndex(ahead.labels).codes(history.labels)[history.series[origins]]
        rows = ahead.at(series, history.times[origins] + lead, self.schedule.tolerance)
        return np.where(rows[:, None] < 0, np.nan, ahead.values[rows])

    def _features(self, history: History, origins: Array, ahead: History) -> Blocks:
        blocks = self.blocks(history, origins, ahead)
        return _beside(
            blocks, [line.predict(self._inputs(blocks, lead)) for lead, line in enumerate(self.lines)]
        )

    def _inputs(self, blocks: Blocks, lead: int) -> Array:
        names = "all track" if self.is_track[lead] else "all level", "all", f"due {lead}"
        return np.hstack([blocks[name] for name in names])

    def _covariates(self, values: Array) -> Array:
        """Their features, and then the components of their vectors."""
        assert self.covariates
        flat = self.covariates.expand(values.reshape(-1, values.shape[-1]))
        flat = np.hstack([flat, flat[:, self._components[0]] * flat[:, self._components[1]]])
        return flat.reshape(*values.shape[:-1], flat.shape[1])

    @cached_property
    def _components(self) -> Array:
        """The features of each angle, paired with any plain column next to it, which is often its speed."""
        assert self.covariates
        source = self.covariates.source
        is_next = abs(source[:, None] - source) == 1
        return np.array(np.nonzero(is_next & self.covariates.is_wave[:, None] & self.covariates.is_plain))

    def _describe(self, points: Array) -> Array:
        """The embedding, and the products of two small factors, which for a wind are its components."""
        parts = [self.manifold.embed(points) / self.scale]
        if len(factors := self.manifold.split_by_unit(points)) == 2 and len(self.scale) <= 4:
            first, second = (own.manifold.embed(own.points) for own in factors)
            parts.append(flatten(first[..., None] * second[..., None, :], 2))
        return np.concatenate(parts, axis=-1)

    def _units(self, history: History, origins: Array, since: Array) -> Array:
        """How sharply each track has swerved of late. Its steps are learnt in this unit."""
        sought = history.times[origins] - self.schedule.step * np.arange(self.swerves + 1)[:, None]
        rows = history.nearest(history.series[origins], np.maximum(sought, since), since)
        gaps = np.diff(history.times[rows], axis=0) / -self.schedule.step
        moves = np.diff(self.manifold.embed(history.points[rows]) / self.scale, axis=0)
        moves = moves / gaps.clip(1)[..., None]
        is_known = (gaps[1:] > 0) & (gaps[:-1] > 0)
        swerves = np.linalg.norm(np.diff(moves, axis=0), axis=2) * is_known
        units = (swerves.cumsum(axis=0)[-1] + self.least_unit) / (is_known.sum(axis=0) + 1)
        return np.where(is_known.any(axis=0), units, np.exp(self.log_units[1]))

    def _roughness(self, described: Array, elapsed: Array) -> Array:
        """How far the series moved over the last few lags, and over all; for a track, how it swerved."""
        moves = np.diff(described[..., : len(self.scale)], axis=0)
        if self.is_track.any():
            moves = np.diff(moves / np.diff(elapsed, axis=0, prepend=0).clip(1)[..., None], axis=0)
        lengths = np.cumsum(np.linalg.norm(moves, axis=2), axis=0)
        return lengths[[min(3, len(lengths) - 1), -1]].T


def _are_tracks(
    manifold: Manifold, history: History, embedded: Array, origins: Array, futures: Array, *, is_stated: bool
) -> Array:
    """At which leads the series stays near where it was, and clear of its edges, which steps would blur.

    They blur recurring values too, so a series that may have any must wander far beside its steps.
    """
    found, spread = np.zeros(futures.shape[1], bool), 2 * embedded[origins].var(axis=0).sum()
    for lead, rows in enumerate(futures.T):
        if not len(starts := origins[rows >= 0]):
            continue
        ends = rows[rows >= 0]
        squares = ((embedded[ends] - embedded[starts]) ** 2).sum(axis=1)
        may_recur = manifold.has_edges or manifold.atoms or np.mean(squares == 0) >= 0.1
        if squares.mean() < (_WANDERING if may_recur else _TRACK) * spread:
            # Only the later half is judged, since a series may have grown away from 0.
            late = history.times[starts] >= np.median(history.times[starts])
            meets = _meet_edges(manifold, history.points, starts[late], ends[late], is_stated=is_stated)
            found[lead] = meets.mean() < _NEAR_EDGE
    return found


def _meet_edges(manifold: Manifold, points: Array, starts: Array, ends: Array, *, is_stated: bool) -> Array:
    """Which steps rest at an extreme, or would pass an edge if reversed. If unstated, that can only be 0."""
    flat, steps = points.reshape(len(points), -1), manifold.log(points[starts], points[ends])
    lows, highs, back = flat.min(axis=0), flat.max(axis=0), manifold.exp(points[starts], -steps)
    rests = (flat[starts] == flat[ends]).all(axis=1)
    rests &= (((flat[starts] == lows) | (flat[starts] == highs)) & (lows < highs)).any(axis=1)
    if not is_stated:
        return rests | ((back.reshape(len(back), -1) < 0) & (lows >= 0)).any(axis=1)
    if not manifold.has_edges and not manifold.atoms:
        return rests
    return rests | manifold.is_atom(back) | (manifold.volume_density(points[starts], -steps) == 0)


def _beside(blocks: Blocks, guesses: list[Array]) -> Blocks:
    """The blocks that densities see, with the linear forecasts after the origin's point."""
    seen = {name: block for name, block in blocks.items() if not name.startswith("all")}
    return {"point": blocks["point"]} | {f"guess {lead}": own for lead, own in enumerate(guesses)} | seen


def step_units(manifold: Manifold, features: Array) -> Array:
    """`(rows, 1)`: the unit of each forecast's steps, which follows its origin."""
    return features[:, prod(manifold.shape), None]


def origins_of(manifold: Manifold, features: Array) -> Array:
    """The points from which forecasts start, which lead their features."""
    return np.ascontiguousarray(features[:, : prod(manifold.shape)]).reshape(-1, *manifold.shape)


def steps_to(manifold: Manifold, features: Array, points: Array) -> Array:
    """The steps from the forecasts' origins to one point each, in their units."""
    return manifold.log(origins_of(manifold, features), points) / step_units(manifold, features)
