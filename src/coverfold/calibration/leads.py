"""Learning a forecast: a density for each lead, and the scores of later rows that start its calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from coverfold.calibration.ledger import Ledger
from coverfold.calibration.ranks import rows_needed
from coverfold.calibration.tubes import unscaled
from coverfold.compute.arrays import Array, recoded, require, require_indices
from coverfold.compute.threads import blocks, map_blocks, map_workers
from coverfold.inputs.history import History
from coverfold.learners.copula import Copula
from coverfold.learners.lags import FEWEST_SERIES, Lags, origins_of, steps_to
from coverfold.learners.rounding import dither, resolution
from coverfold.learners.schedule import Schedule
from coverfold.learners.step_scales import StepScales
from coverfold.manifolds import Euclidean, Manifold, Paths
from coverfold.scores.ball import Ball
from coverfold.scores.base import Rows, Scorer
from coverfold.scores.density import LearntDensity
from coverfold.scores.edged import learn_with_edges
from coverfold.scores.lead import LeadScore, MovingTube
from coverfold.scores.tube import StepRows, Tube

_MOST_LEARNING, _MOST_RANKED = 60_000, 20_000
_RANKED_SHARE = 0.2
_SHORTENED_SHARE, _SHORT_AGES = 0.05, (0, 0, 0, 1, 2, 6)
_FEWEST_LEARNING = 8
_ROWS_AT_ONCE = 8192
_KERNEL_ODDS = 0.4  # Neighbours come in runs from one spell of time, which make lumps in a density's tails.
# Forecasts differ little in difficulty, so all of a row's height is kept, within the usual bounds.
_SCORE: dict[str, Any] = {"height_share": 1.0, "atom_favour": 8.0}


@dataclass(frozen=True, eq=False)
class LeadModels:
    """The features, the score of every lead and of their tube, and a ledger for each of these."""

    lags: Lags
    tube: Tube
    ledgers: tuple[Ledger, ...]
    until: float  # They hold what had arrived by this time.
    complete: float = 0.9  # A path is judged if its last lead was observed, and this share of them all.

    def __post_init__(self) -> None:
        leads = len(self.lags.schedule.leads)
        require(len(self.tube.scores) == leads == len(self.ledgers) - 1, "a score and a ledger for each lead")
        for score in self.tube.scores:
            require(isinstance(score, LeadScore) and score.manifold == self.lags.manifold, "scores of leads")

    @classmethod
    def learn(
        cls,
        lags: Lags,
        history: History,
        ahead: History,
        names: list[str],
        rng: np.random.Generator,
        n_jobs: int | None,
        *,
        kind: str,
        is_stated: bool,
    ) -> Self:
        """`kind` is an effort, "persistence" or "climatology". The leads have these `names` in messages."""
        futures = lags.schedule.futures(history, np.arange(len(history)))[0]
        is_ranked = _hold_out(history, futures, rng)
        earlier = np.where(is_ranked[:, None] | is_ranked[futures], -1, futures)
        for name, count in zip(names, (earlier >= 0).sum(axis=0), strict=True):
            if count < _FEWEST_LEARNING:
                raise ValueError(
                    f"there is too little history in {history.name()}: the lead {name} has {count} earlier "
                    f"responses to learn from, and needs {_FEWEST_LEARNING}; give more rows or a shorter lead"
                )
        learn = partial(_learn_leads, lags, history, ahead, rng, n_jobs, kind, is_stated)
        lags, tube = learn(earlier)
        ranked = _some(is_ranked & (futures >= 0).any(axis=1), _MOST_RANKED, rng)
        ranked = ranked[np.argsort(history.times[ranked], kind="stable")]
        features, own = expand(lags, history, ranked, ahead, n_jobs), futures[ranked]
        found = _scores(tube, features, history.points[own], own >= 0, n_jobs)
        filled = np.column_stack([_filled(column, rng) for column in found.T])
        units = StepScales.learn(filled, are_distances=kind == "persistence").units
        tube = replace(tube, scales=replace(tube.scales, units=units))
        if kind != "persistence":
            tube = replace(tube, copula=_copula(tube, features, history, own, rng, n_jobs))
        if kind in ("full", "climatology"):  # The latest rows say the most about the future.
            lags, whole = learn(futures)
            tube = replace(tube, scores=whole.scores)
        ledgers = [Ledger.of(each, score.tie) for each, score in zip(found.T, tube.scores, strict=True)]
        joint = Ledger.of(_joint(tube, found - _benchmarks(ledgers, np.zeros(1)), cls.complete), tube.tie)
        return cls(lags, tube, (*ledgers, joint), float(history.times.max()))

    def updated(self, history: History, ahead: History, n_jobs: int | None) -> Self:
        """With the responses in `history` that have arrived since."""
        schedule, end = self.lags.schedule, float(history.times.max())
        origins = np.flatnonzero(history.times >= self.until - schedule.leads[-1] - schedule.tolerance)
        futures, arrivals = schedule.futures(history, origins)
        arrivals = np.c_[arrivals, arrivals[:, -1]]
        is_new = (arrivals > self.until) & (arrivals <= end)
        if not len(rows := np.flatnonzero(is_new.any(axis=1))):
            return replace(self, until=max(end, self.until))
        origins, futures, arrivals, is_new = origins[rows], futures[rows], arrivals[rows], is_new[rows]
        is_wanted = (is_new[:, :-1] | is_new[:, -1:]) & (futures >= 0)
        tasks = [(origins[at], futures[at], is_wanted[at]) for at in blocks(len(origins), _ROWS_AT_ONCE)]
        found = np.concatenate(map_workers(partial(self._score, history, ahead, n_jobs), tasks, n_jobs))
        series, issued = history.identities[origins], history.times[origins]

        def extended(lead: int, scores: Array) -> Ledger:
            new = is_new[:, lead] & ~np.isnan(scores)
            return self.ledgers[lead].extended(series[new], issued[new], arrivals[new, lead], scores[new])

        ledgers = [extended(lead, scores) for lead, scores in enumerate(found.T)]
        joint = extended(-1, _joint(self.tube, found - _benchmarks(ledgers, issued), self.complete))
        return replace(self, ledgers=(*ledgers, joint), until=end)

    def scorer(self, lead: int, features: Array, times: Array, n_jobs: int | None) -> Scorer:
        """That of the forecasts with these features and times. After the last lead comes the tube."""
        if lead < len(self.tube.scores):
            return Scorer(self.tube.scores[lead], Rows(features=features), n_jobs)
        tube = MovingTube(self.tube.manifold, self.tube.step_rows, self.tube.scores, self.tube.scales)
        return Scorer(tube, Rows(features=np.c_[features, _benchmarks(self.ledgers[:-1], times)]), n_jobs)

    def thresholds(self, lead: int, series: Array, times: Array, level: float) -> Array:
        """The least scores inside the sets of these forecasts. After the last lead comes the tube.

        A tube holds each lead's own set. It would otherwise shrink too far when a series steadies, since
        the benchmarks then rise under the paths' scores.
        """
        cuts = self.ledgers[lead].thresholds(series, times, level)
        if lead < len(self.tube.scores):
            return cuts
        own = np.column_stack([ledger.thresholds(series, times, level) for ledger in self.ledgers[:-1]])
        return np.minimum(cuts, self.tube.scales.joint(own - _benchmarks(self.ledgers[:-1], times)))

    def _score(
        self, history: History, ahead: History, n_jobs: int | None, task: tuple[Array, Array, Array]
    ) -> Array:
        origins, futures, is_wanted = task
        features = self.lags.expand(history, origins, ahead)
        return _scores(self.tube, features, history.points[futures], is_wanted, n_jobs)

    def check_level(self, lead: int, level: float, what: str, where: str) -> None:
        """Refuse a level that a ledger has too few scores for. The last is the tube's."""
        if (count := self.ledgers[lead].ranked) < (needed := rows_needed(level)):
            raise ValueError(
                f"there is too little history in {where} for the level {level}: {what} was calibrated on "
                f"{count} forecasts, and needs {needed}; fit on more rows, or lower the level"
            )

    def check(self, recent: History) -> None:
        """Require each lead's columns to be among the features."""
        width = self.lags.expand(recent, np.zeros(1, int), recent).shape[1]
        for score in self.tube.scores:
            assert isinstance(score, LeadScore)
            require_indices("columns", score.columns, width)


def expand(lags: Lags, history: History, origins: Array, ahead: History, n_jobs: int | None) -> Array:
    """The features of any number of origins."""
    return map_blocks(
        lambda at: lags.expand(history, origins[at], ahead), len(origins), _ROWS_AT_ONCE, n_jobs
    )


def _learn_leads(
    lags: Lags,
    history: History,
    ahead: History,
    rng: np.random.Generator,
    n_jobs: int | None,
    kind: str,
    is_stated: bool,
    futures: Array,
) -> tuple[Lags, Tube]:
    """From every origin and the rows of its responses, which are −1 where they may not be used."""
    origins = _some(futures.max(axis=1) >= 0, _MOST_LEARNING, rng)
    # Some rows serve again without their past, or a series that has just begun would pass for a steady one.
    again = rng.choice(origins, int(_SHORTENED_SHARE * len(origins)), replace=False)
    ages = np.r_[np.full(len(origins), np.inf), lags.schedule.step * rng.choice(_SHORT_AGES, len(again))]
    origins = np.r_[origins, again]
    pairs = [(np.flatnonzero(own >= 0), history.points[own[own >= 0]]) for own in futures[origins].T]
    clusters = recoded(_clusters(history, origins, lags.schedule))
    lags, features = lags.fitted(lags.blocks(history, origins, ahead, ages), pairs, clusters)
    columns = lags.columns(history, calendar_only=kind == "climatology")
    tasks = [(*pair, columns[lead], lead, int(rng.integers(2**62))) for lead, pair in enumerate(pairs)]
    scores = map_workers(
        partial(_learn_lead, lags, features, clusters, kind, is_stated, n_jobs), tasks, n_jobs
    )
    paths = Paths(lags.manifold, len(pairs))
    return lags, Tube(paths, StepRows(lags.manifold), tuple(scores), unscaled(paths))


def _learn_lead(
    lags: Lags,
    features: Array,
    clusters: Array,
    kind: str,
    is_stated: bool,
    n_jobs: int | None,
    task: tuple[Array, Array, Array, int, int],
) -> LeadScore:
    rows, points, columns, lead, seed = task
    manifold, rng, codes = lags.manifold, np.random.default_rng(seed), (-1,) if lags.labels else ()
    origins = origins_of(manifold, features)[rows]
    if kind == "persistence":
        return LeadScore(manifold, Ball.of(manifold, origins, points), columns)
    effort = "quick" if kind == "climatology" else kind

    def learn(on: Manifold, own: Rows, responses: Array, units: Array) -> LearntDensity:
        data = on, own.features, responses, units, rng, n_jobs
        density = LearntDensity.learn(*data, effort=effort, codes=codes)
        return replace(
            density, kernels=density.kernels and density.kernels.discounted(_KERNEL_ODDS), **_SCORE
        )

    own = Rows(features=features[np.ix_(rows, columns)])
    units = recoded(clusters[rows])
    if lags.is_track[lead] and kind != "climatology":
        if lags.swerves:  # Steps in units that vary would hide a grid from the density.
            points = dither(manifold, points, resolution(manifold, points), rng)
        steps = learn(Euclidean(manifold.dim), own, steps_to(manifold, features[rows], points), units)
        return LeadScore(manifold, steps, columns, of_steps=True)
    density = learn_with_edges(learn, manifold, own, points, units, rng, n_jobs, codes, is_stated=is_stated)
    return LeadScore(manifold, density, columns)


def _some(is_eligible: Array, most: int, rng: np.random.Generator) -> Array:
    return np.sort(rng.permutation(np.flatnonzero(is_eligible))[:most])


def _hold_out(history: History, futures: Array, rng: np.random.Generator) -> Array:
    """Which rows are ranked: the latest, or whole series where these are short and run side by side."""
    reaching = np.flatnonzero(futures[:, -1] >= 0)
    is_ranked = history.times >= np.quantile(history.times[reaching], 1 - _RANKED_SHARE, method="lower")
    series = np.unique(history.series[reaching])
    if len(series) < FEWEST_SERIES or is_ranked[futures[reaching, -1]].mean() < 1.5 * _RANKED_SHARE:
        return is_ranked
    return np.isin(history.series, rng.permutation(series)[: round(_RANKED_SHARE * len(series))])


def _clusters(history: History, origins: Array, schedule: Schedule) -> Array:
    """Stretches of time that are held out together, since neighbouring rows share their errors."""
    length = max(4 * schedule.leads[-1], 48 * schedule.step)
    times = history.times[origins]
    stretches = (times - times.min()) // length
    if len(np.unique(stretches)) >= 40:
        return stretches
    if len(np.unique(history.series[origins])) >= FEWEST_SERIES:
        return history.series[origins]
    span = np.ptp(times) or 1  # A short series has fewer stretches, since each must outlast the leads.
    return (times - times.min()) // np.clip(4 * schedule.leads[-1], span / 40, span / 9.9)


def _scores(tube: Tube, features: Array, points: Array, is_wanted: Array, n_jobs: int | None) -> Array:
    """`(origins, leads)`, with NaN where a score is not wanted."""
    found = np.full(is_wanted.shape, np.nan)
    for lead, (score, rows) in enumerate(zip(tube.scores, is_wanted.T, strict=True)):
        found[rows, lead] = Scorer(score, Rows(features=features[rows]), n_jobs).scores(points[rows, lead])
    return found


def _benchmarks(ledgers: Sequence[Ledger], times: Array) -> Array:
    return np.column_stack([ledger.benchmarks(times) for ledger in ledgers])


def _joint(tube: Tube, scores: Array, complete: float) -> Array:
    is_seen = ~np.isnan(scores)
    is_complete = is_seen[:, -1] & (is_seen.mean(axis=1) >= complete)
    return np.where(is_complete, tube.scales.joint(np.where(is_seen, scores, np.inf)), np.nan)


def _filled(scores: Array, rng: np.random.Generator) -> Array:
    """A response that is missing borrows the score of another row."""
    present = scores[~np.isnan(scores)]
    return np.where(np.isnan(scores), rng.choice(present, len(scores)) if len(present) else 0, scores)


def _copula(
    tube: Tube,
    features: Array,
    history: History,
    futures: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Copula:
    """From the paths that lack the fewest responses. One that is lacking counts as no error."""
    counts = (futures >= 0).sum(axis=1)
    rows = np.flatnonzero(counts >= np.sort(counts)[-200:][0])
    rows = rows[:: 1 + len(rows) // 2048]
    centres = Scorer(tube, Rows(features=features[rows]), n_jobs).centres()
    errors = tube.step_rows.manifold.log(centres, history.points[futures[rows]])
    return Copula.learn(np.nan_to_num(errors) * (futures[rows, :, None] >= 0), rng)
