"""From a finished tally to an evaluation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array
from coverfold.compute.outcomes import attempt
from coverfold.evaluation import slices
from coverfold.evaluation.columns import MISSING, Column, bins, show, show_range
from coverfold.evaluation.dependence import measure_dependence, pool
from coverfold.evaluation.drift import ALPHA, UNTESTED, Drift, find_drift
from coverfold.evaluation.ensembles import histogram_shares
from coverfold.evaluation.entries import ModelEntry
from coverfold.evaluation.intervals import Estimate, SamplingDesign
from coverfold.evaluation.means import Mean, Panel
from coverfold.evaluation.models import OnlineSubject, Subject
from coverfold.evaluation.result import Evaluation, Examples
from coverfold.evaluation.rules import distance_score
from coverfold.evaluation.selection import Outcomes, Readable
from coverfold.evaluation.tally import LEVELS, P_UNIT, Tally, check_complete, count, sampled_units
from coverfold.manifolds import Manifold
from coverfold.scores.distribution import is_number

VOLUME_ROWS = 500

_BINS, _RANK_BINS = 5, 10
_NEARLY_WHOLE = 0.9
_EXAMPLES = 4
_QUICK_CHECK_ROWS = 500  # Enough to see that a file is not sorted
_GROUP_COLUMNS = {
    "column": object,
    "group": object,
    "rows": int,
    "sampled": bool,
    "coverage": float,
    "low": float,
    "high": float,
    "too_low": bool,
    "is_outcome": bool,
    "volume": float,
    "volume_error": float,
    "nearly_whole": float,
    "volume_rows": int,
}


class Group(NamedTuple):
    column: str
    label: str
    counts: Array  # (2, SLOTS)
    members: Array  # Its rows in the sample, in the sample's order
    is_bin: bool


def volume_rows_for(manifold: Manifold) -> int:
    """How many sets a command measures. Past three dimensions, one can take seconds."""
    return VOLUME_ROWS if manifold.dim <= 3 else 20


def summarise(
    model: Any,
    tally: Tally,
    *,
    volume_rows: int = VOLUME_ROWS,
    scored_rows: int | None = None,
    readable: Readable | None = None,
    is_place: bool = True,
) -> Evaluation:
    """Turn a finished tally into an evaluation.

    Parameters
    ----------
    model
        The model that scored the rows.
    tally
        The merged tally of all the chunks, which must neither overlap nor leave a gap.
    volume_rows, scored_rows
        As for `evaluate`.
    readable
        A function from points to the response's own columns, by name, if they were read from a table.
    is_place
        False gives sizes on `Sphere(2)` in degrees, and not in kilometres on the Earth.

    Returns
    -------
    Evaluation
        What `evaluate` would give on all the rows at once.

    Examples
    --------
    >>> from coverfold.evaluation import Tally, score_rows, summarise
    >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
    >>> summarise(model, Tally.of(score_rows(model, X[100:], y[100:]))).rows
    100
    """
    check_complete(tally)
    volume_rows = check_count("volume_rows", volume_rows, least=0)
    subject = replace(Subject.of(model, tally.level), is_place=is_place)
    if scored_rows is None:  # A number is scored by formulas, and any other point by costlier integrals.
        scored_rows = 5000 if is_number(subject.manifold) else min(1000, 50 + 10_000 // subject.manifold.dim)
    scored_rows = check_count("scored_rows", scored_rows, least=0)
    outcome = attempt(lambda: _Summary(subject, tally, volume_rows, readable).result(scored_rows))
    # A warning about one row would give its place in the sample. Scoring has already warned of the row.
    general = [warning for warning in outcome.warnings if warning.row is None]
    return replace(outcome, warnings=general).unpack(lambda _: "a row")


class _Summary:
    def __init__(self, subject: Subject, tally: Tally, volume_rows: int, readable: Readable | None) -> None:
        self.subject, self.tally, self.fields = subject, tally, tally.sample.fields
        self.readable, self.units = readable or subject.readable, sampled_units(tally)
        self.sets = subject.sets(tally.sample.arguments)
        self.volume_rows = 0 if self.sets is None else min(volume_rows, len(tally.sample))
        self.ranked = subject.ranked(tally.sample.arguments, len(tally.sample))
        self.slots = tally.by_position[0], tally.by_position[1], tally.by_position[2] / P_UNIT
        self.dependence = measure_dependence(self.slots[0], self.slots[2])
        self.is_sorted = self._is_sorted(_QUICK_CHECK_ROWS) and self._is_sorted(len(tally.sample))
        drift = UNTESTED if self.is_sorted else find_drift(*self.slots, self.dependence)
        self.design = SamplingDesign(tally, self.dependence, drift)
        self.effect = self.design.calibration_effect(self.ranked.effective())

    def result(self, scored_rows: int) -> Evaluation:
        tally, fitted, ranked = self.tally, self.design.overall(), self.ranked.effective(effect=self.effect)
        overall, measured = fitted.with_calibration(ranked), np.arange(self.volume_rows)
        volume, volume_error, nearly_whole = self._size(measured, tally.rows)
        scored_rows, units = min(scored_rows, len(tally.sample)), self.subject.ruler.units
        scores, ranks = self._scores(scored_rows)
        return Evaluation(
            confidence_level=tally.level,
            rows=tally.rows,
            covered=int(tally.by_position[1].sum()),
            coverage=float(fitted.coverage),
            interval=overall.interval(),
            fitted_interval=fitted.interval(),
            effective_rows=float(fitted.rows),
            effective_ranked=max(ranked - 2, 0.0),
            units="blocks" if tally.by_unit is None else "groups",
            is_online=isinstance(self.subject, OnlineSubject),
            is_bound=self.sets is None,
            volume=volume,
            volume_error=volume_error,
            median_volume=float(np.median(self.volumes[measured])) if len(measured) else np.nan,
            nearly_whole=nearly_whole,
            volume_rows=self.volume_rows,
            manifold_volume=float(self.subject.manifold.volume),
            dim=self.subject.manifold.dim,
            volume_unit=units.volume,
            scores=scores,
            score_unit=units.length.name,
            scored_rows=scored_rows if scores else 0,
            rank_histogram=ranks,
            ranks_by_size=is_number(self.subject.manifold),
            period=self._span(0, tally.rows),
            sampled_rows=len(tally.sample),
            by_group=self._by_group(),
            worst_slice=self._worst_slice(),
            drift=self._drift(),
            calibration=self._calibration(overall),
            timeline=self._timeline(),
            typical=self._examples(covered=True),
            missed=self._examples(covered=False),
        )

    @cached_property
    def groups(self) -> list[Group]:
        return [group for name in self.tally.breakdowns for group in self._groups_of(name)]

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {name: Column(b.kind, self.tally.sample.by[name]) for name, b in self.tally.breakdowns.items()}

    @cached_property
    def outcomes(self) -> set[str]:
        """The columns of `by` that follow from the response."""
        if not self.columns:
            return set()
        outcomes = self._outcomes(len(self.tally.sample))
        return {name for name, column in self.columns.items() if outcomes.determine(name, column)}

    @cached_property
    def calendar(self) -> tuple[Array, Array] | None:
        """The positions and times of the sampled rows, if these ascend together."""
        if not self.tally.clock:
            return None
        order = self.fields["position"].argsort()
        order = order[~np.isnan(self.fields["time"][order])]
        times = self.fields["time"][order]
        is_ordered = len(times) and times[0] < times[-1] and (np.diff(times) >= 0).all()
        return (self.fields["position"][order], times) if is_ordered else None

    def _times_at(self, positions: Any) -> Any:
        """Those of the first sampled rows from these positions on."""
        assert self.calendar
        assert self.tally.clock
        known, times = self.calendar
        return self.tally.clock.restore(times.take(known.searchsorted(positions), mode="clip"))

    def _span(self, start: int, stop: int) -> tuple[Any, Any] | None:
        return tuple(self._times_at([start, stop - 1]).tolist()) if self.calendar and stop else None

    def _drift(self) -> Drift:
        drift = self.design.drift
        first, last = self._span(drift.start, drift.stop) or (None, None)
        return replace(drift, start_time=first, stop_time=last)

    def _scores(self, count: int) -> tuple[dict[str, Mean], pd.DataFrame | None]:
        """The scores that the model has what it needs for, and the ranks, on the first sampled rows."""
        if not (count and self.subject.score_names):
            return {}, None
        sample = self.tally.sample.take(self.fields["position"][:count].argsort())
        times = sample.fields["time"] if self.calendar else None
        is_timed = times is not None and not np.isnan(times).any()
        # Rows that are sorted by their response show no dependence, so each is a group of its own.
        groups = sample.fields.get("group_key", np.arange(count) if self.is_sorted else None)
        panel = Panel(groups, times if is_timed else None)
        entry = ModelEntry(self.subject, sample.arguments, sample.fields["y"])
        found = {name: attempt(entry.scores, name).result for name in self.subject.score_names}
        scores = {name: panel.mean(own) for name, own in found.items() if own is not None}
        if distance_score(self.subject.manifold) not in scores:
            return scores, None
        means = [panel.mean(own) for own in histogram_shares(entry.ranks(), _RANK_BINS).T]
        ranks = pd.DataFrame([(m.value, m.low, m.high) for m in means], columns=["share", "low", "high"])
        return scores, ranks.clip(0, 1)

    def _is_sorted(self, rows: int) -> bool:
        return self._outcomes(rows).are_sorted(self.fields["position"][:rows])

    def _outcomes(self, rows: int) -> Outcomes:
        subject, sample = self.subject, self.tally.sample.take(np.arange(min(rows, len(self.tally.sample))))
        known = slices.searchable(subject.predictor, sample)[0]
        predict = partial(subject.predictor.predict, sample.arguments["X"])
        return Outcomes(subject.manifold, sample.fields["y"], predict, list(known.values()), self.readable)

    @cached_property
    def volumes(self) -> Array:
        """Each sampled row's volume, or NaN. The first `volume_rows` are measured, and some of each group."""
        wanted, volumes = np.arange(len(self.units)) < self.volume_rows, np.full(len(self.units), np.nan)
        for group in self.groups:
            wanted[self._measured(group)] = True
        if self.sets is not None:
            volumes[wanted] = self.sets[wanted].volume()
        return volumes

    def _measured(self, group: Group) -> Array:
        least = -(-self.volume_rows // len(self.groups))
        return group.members[: max(least, int((group.members < self.volume_rows).sum()))]

    def _size(self, rows: Array, among: float) -> tuple[float, float, float]:
        """The mean volume of a sample from `among` rows, its standard error, and the share nearly whole."""
        if not len(volumes := self.volumes[rows]):
            return np.nan, np.nan, np.nan
        error = 0.0 if len(rows) == among else np.nan
        if 1 < len(rows) < among and 0 < volumes.max() < np.inf:
            spread = (volumes / volumes.max()).std(ddof=1) * volumes.max()  # Squares could overflow.
            error = spread * np.sqrt(1 / len(rows) - 1 / among)
        nearly_whole = volumes >= _NEARLY_WHOLE * self.subject.manifold.volume
        return float(volumes.mean()), float(error), float(nearly_whole.mean())

    def _count(self, rows: Array) -> Array:
        return count(self.units[rows], self.fields["covered"][rows])[0]

    def _estimate(self, counts: Array, members: Array) -> Estimate:
        return self.design.part(counts).with_calibration(self.ranked.effective(members, self.effect))

    def _groups_of(self, name: str) -> Iterator[Group]:
        kind, counts = self.tally.breakdowns[name].kind, self.tally.breakdowns[name].counts
        values = self.tally.sample.by[name]
        if counts is not None:
            keys = sorted(counts, key=lambda key: (key is None, key))
            codes = pd.Index([key for key in keys if key is not None], dtype=object).get_indexer(values)
            for code, key in enumerate(keys):
                members = np.flatnonzero(codes == (-1 if key is None else code))
                yield Group(name, show(kind, key), counts[key], members, False)
            return
        edges, codes = bins(kind, values, _BINS)
        labels = [*(show_range(kind, low, high) for low, high in pairwise(edges)), MISSING]
        for code in np.unique(codes):
            members = np.flatnonzero(codes == code)
            yield Group(name, labels[code], self._count(members), members, True)

    def _by_group(self) -> pd.DataFrame:
        records, thinning = [], self.tally.rows / len(self.tally.sample)
        for group in self.groups:
            rows, measured = int(group.counts[0].sum()), self._measured(group)
            estimate = self._estimate(group.counts, group.members)
            # Among many groups some look low by chance, so each is held to a stricter test.
            too_low = estimate.interval(ALPHA / len(self.groups))[1] < self.tally.level
            marks = (False, True) if group.column in self.outcomes else (too_low, False)
            size = self._size(measured, rows * thinning if group.is_bin else rows)
            named = group.column, group.label, rows, group.is_bin and thinning > 1
            records.append((*named, estimate.coverage, *estimate.interval(), *marks, *size, len(measured)))
        return pd.DataFrame(records, columns=list(_GROUP_COLUMNS)).astype(_GROUP_COLUMNS)

    def _worst_slice(self) -> slices.Slice | None:
        searching, measuring = slices.halves(self.tally, is_sorted=self.is_sorted)
        columns, periodic = slices.searchable(self.subject.predictor, self.tally.sample)
        columns |= {name: column for name, column in self.columns.items() if name not in self.outcomes}
        worst = slices.find_worst(columns, periodic, self.fields["covered"], searching)
        if worst is None or not len(rows := np.flatnonzero(worst.members & measuring)):
            return None
        estimate = self._estimate(self._count(rows), rows)
        share, coverage, interval = float(worst.members.mean()), estimate.coverage, estimate.interval()
        too_low = interval[1] < self.tally.level
        return slices.Slice(worst.column, worst.values, share, len(rows), float(coverage), interval, too_low)

    def _calibration(self, overall: Estimate) -> pd.DataFrame:
        coverages = self.tally.curve / self.tally.rows
        low, high = np.transpose([overall._replace(coverage=coverage).interval() for coverage in coverages])
        return pd.DataFrame({"level": LEVELS, "coverage": coverages, "low": low, "high": high})

    def _timeline(self) -> pd.DataFrame:
        blocks = min(self.dependence.blocks, max(1, self.tally.rows // 20))
        rows, covered, p_sums = (pool(sums, self.slots[0], blocks) for sums in self.slots)
        timeline = pd.DataFrame(
            {"start": rows.cumsum() - rows, "rows": rows, "coverage": covered / rows, "mean_p": p_sums / rows}
        )
        return timeline.assign(time=self._times_at(timeline["start"])) if self.calendar else timeline

    def _examples(self, covered: bool) -> Examples | None:
        """Covered rows from small sets to large, or missed ones from the worst miss to the narrowest."""
        if self.sets is None:
            return None
        rows = np.flatnonzero(self.fields["covered"] == covered)
        if covered and (rows < self.volume_rows).sum() >= _EXAMPLES:
            rows = rows[rows < self.volume_rows]
        rows = rows[np.argsort(self.volumes[rows] if covered else self.fields["p"][rows], kind="stable")]
        if len(rows) > _EXAMPLES:
            rows = rows[((np.arange(_EXAMPLES) + 0.5) * len(rows) / _EXAMPLES).astype(int)]
        numbers, observed, p_values = (self.fields[name][rows] for name in ("number", "y", "p"))
        times = self.tally.clock.restore(self.fields["time"][rows]) if self.tally.clock else None
        return Examples(numbers, self.sets[rows], observed, p_values, times)
