"""A backtest, judged lead by lead, beside persistence and climatology or beside other backtests."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array
from coverfold.estimators.forecasts import Forecasts
from coverfold.evaluation import lead_wording
from coverfold.evaluation.comparison import Comparison, about, rank
from coverfold.evaluation.leads import TUBE, Backtest, baselines, on_shared_origins, require_observed
from coverfold.evaluation.result import plain, reported
from coverfold.evaluation.rules import CRPS, ENERGY, VOLUME, check_name, distance_score, unit_of

_SCORED_ROWS, _PERIODS, _FEWEST_IN_PERIOD = 1000, 12, 50
_MOST_SERIES = 200  # The longest are judged alone.


@dataclass(frozen=True, eq=False, repr=False)
class BacktestEvaluation:
    """How a backtest did at each lead. Print it, or give it to `coverfold.plots.report_page`.

    Attributes
    ----------
    by_lead
        A frame with a row for each lead, and "tube" for all at once. It counts the `forecasts` whose response
        was observed, and has their `coverage` with its 95% interval (`low`, `high`) and `too_low`; the sets'
        mean `volume`, which for the tube is that of its slices; the mean `score`; the standard errors of
        those two; and the point forecasts' `mean_error`.
    baselines
        A frame by baseline and lead, with the same `coverage`, `volume` and `score`. `skill` is the share of
        the baseline's score that the forecaster saves, within `skill_low` and `skill_high` at 95%.
    timeline, by_series
        Frames of each lead's coverage: in up to twelve periods, and in each of the 200 longest series.
    confidence_level, period, dim
        The level, the first and last origin's time, and the manifold's dimension.
    score, score_unit, volume_unit
        "crps" or "energy_score", the unit of scores and errors, and that of volumes.
    volume_rows, scored_rows
        How many origins, drawn at random, gave the volumes and the scores. Coverage counts them all.
    typical, missed
        Up to two `Forecasts` whose tube held, and up to two whose tube missed, to draw.

    Examples
    --------
    >>> cf.evaluate(forecasts).by_lead["forecasts"].to_dict()
    {1: 49, 3: 47, 'tube': 47}
    """

    by_lead: pd.DataFrame
    baselines: pd.DataFrame
    timeline: pd.DataFrame
    by_series: pd.DataFrame
    confidence_level: float
    period: tuple[Any, Any]
    dim: int
    score: str
    score_unit: str
    volume_unit: str
    volume_rows: int
    scored_rows: int
    typical: Forecasts
    missed: Forecasts

    @property
    def status(self) -> str:
        """One word: "fails" if coverage is too low, "caution" if anything else is amiss, or else "holds"."""
        if self.by_lead["too_low"].any():
            return "fails"
        return "caution" if lead_wording.findings(self) else "holds"

    @property
    def verdict(self) -> str:
        """What was found, in a few plain sentences."""
        return " ".join([lead_wording.headline(self), *lead_wording.findings(self)])

    def to_dict(self) -> dict[str, Any]:
        """Everything but the examples, as plain Python values.

        Returns
        -------
        dict
            It is ready for strict JSON: a number that is not finite becomes `None`.

        Examples
        --------
        >>> cf.evaluate(forecasts).to_dict()["by_lead"][0]["lead"]
        1
        """
        tables = {"by_lead": self.by_lead.reset_index(), "baselines": self.baselines.reset_index()}
        return plain(reported(self) | tables)

    def __repr__(self) -> str:
        return lead_wording.describe(self)


@dataclass(frozen=True, eq=False, repr=False)
class BacktestComparison(Mapping[Any, Comparison]):
    """A `Comparison` for each lead, by its name, and for "tube", which judges whole paths.

    Attributes
    ----------
    table
        All their tables in one frame, by lead and model.
    best
        A dict of the best model at each lead.

    Examples
    --------
    >>> sorted(cf.compare(forecasts)[3].table.index)
    ['climatology', 'forecaster', 'persistence']
    """

    _by_lead: dict[Any, Comparison]

    @property
    def table(self) -> pd.DataFrame:
        """All the tables in one frame."""
        return pd.concat({lead: own.table for lead, own in self.items()}, names=["lead"])

    @property
    def best(self) -> dict[Any, Any]:
        """The best model at each lead."""
        return {lead: own.best for lead, own in self.items()}

    def __getitem__(self, lead: Any) -> Comparison:
        return self._by_lead[lead]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._by_lead)

    def __len__(self) -> int:
        return len(self._by_lead)

    def __repr__(self) -> str:
        return "\n\n".join(f"{lead_wording.title(lead)}: {own!r}" for lead, own in self.items())


def evaluate_backtest(
    forecasts: Forecasts, volume_rows: int, scored_rows: int | None, is_place: bool = True
) -> BacktestEvaluation:
    """What `evaluate` says of a backtest. Only `is_place` points are measured in kilometres."""
    scored_rows = _SCORED_ROWS if scored_rows is None else scored_rows
    order = np.random.default_rng(0).permutation(require_observed(forecasts))
    sized = np.sort(order[: check_count("volume_rows", volume_rows)])
    scored = np.sort(order[: check_count("scored_rows", scored_rows)])
    score, leads = distance_score(forecasts.manifold), _named(forecasts.leads)
    rivals = baselines(forecasts)
    # Each is read on all origins for its coverage, and on samples of them for its volumes and scores.
    (whole, for_sizes, for_scores), *others = (
        [Backtest(own[rows], is_place) for rows in (slice(None), sized, scored)]
        for own in [forecasts, *rivals.values()]
    )
    by_lead, beside = [], []
    for name, lead in leads.items():
        scores = for_scores.scores(score, lead)
        volume, mean = for_sizes.mean(for_sizes.scores(VOLUME, lead), lead), for_scores.mean(scores, lead)
        error = np.nan if lead is None else for_scores.mean(for_scores.errors(lead), lead).value
        by_lead.append(
            {"lead": name, **whole.coverage(lead, tests=len(leads))}
            | {"volume": volume.value, "volume_error": volume.error}
            | {"score": mean.value, "score_error": mean.error, "mean_error": error}
        )
        for rival, (its_whole, its_sizes, its_scores) in zip(rivals, others, strict=True):
            theirs = its_scores.scores(score, lead)
            size, usual = (pd.Series(own).mean() for own in (its_sizes.scores(VOLUME, lead), theirs))
            skill = 1 - mean.value / usual if usual > 0 else np.nan
            # The delta method: a ratio r of two means errs as the mean of a − r·b does, over that of b.
            residual = for_scores.mean(scores - (1 - skill) * theirs, lead)
            reach = (residual.high - residual.value) / (usual or np.nan)
            coverage = pd.Series(its_whole.covered(lead)).mean()
            beside.append((rival, name, coverage, size, usual, skill, skill - reach, skill + reach))
    columns = ["baseline", "lead", "coverage", "volume", "score", "skill", "skill_low", "skill_high"]
    times, held = forecasts.times, whole.covered(None)[order]
    return BacktestEvaluation(
        pd.DataFrame(by_lead).set_index("lead"),
        pd.DataFrame(beside, columns=columns)
        .sort_values("baseline", ascending=False, kind="stable")
        .set_index(columns[:2]),
        _timeline(whole),
        _by_series(whole),
        forecasts.confidence_level,
        tuple(pd.Series([times.min(), times.max()]).tolist()),
        forecasts.manifold.dim,
        score,
        whole.units.length.name,
        whole.units.volume.name,
        len(sized),
        len(scored),
        forecasts[np.sort(order[held == 1][:2])],
        forecasts[np.sort(order[held == 0][:2])],
    )


def compare_backtests(named: Mapping[Any, Forecasts], score: str | None) -> BacktestComparison:
    """What `compare` says of backtests. The first one's baselines join them."""
    for name, own in named.items():
        if not isinstance(own, Forecasts):
            raise ValueError(f"model {name!r}: a backtest can be compared only with other backtests")
    named = on_shared_origins(named)
    label, first = next(iter(named.items()))
    rows = require_observed(first)
    check_name(score, first.manifold)
    if (score := score or distance_score(first.manifold)) not in (CRPS, ENERGY, VOLUME):
        raise ValueError(f"backtests are compared by {distance_score(first.manifold)!r} or {VOLUME!r}")
    for name, own in named.items():
        with about(name):
            _require_alike(own, first, label)
    rivals = {name: own for name, own in baselines(first).items() if name not in named}
    backtests, by_lead = {name: Backtest(own[rows]) for name, own in (named | rivals).items()}, {}
    for title, lead in _named(first.leads).items():
        if len(seen := np.flatnonzero(first[rows].is_observed(lead))):
            # The same lead may be spelt "24h" in one backtest, and "1D" in another.
            its = {
                name: lead and own.forecasts.leads[first.leads.index(lead)] for name, own in backtests.items()
            }
            scores = {name: own.scores(score, its[name])[seen] for name, own in backtests.items()}
            covered = {name: own.covered(its[name])[seen] for name, own in backtests.items()}
            panel, units = backtests[label].panel(lead).take(seen), backtests[label].units
            by_lead[title] = rank(scores, panel, score, unit_of(score, units), covered)
    return BacktestComparison(by_lead)


def _require_alike(own: Forecasts, first: Forecasts, label: Any) -> None:
    due = [[each[:1].valid_times(lead)[0] for lead in each.leads] for each in (own, first)]
    if due[0] != due[1]:
        raise ValueError(f"its leads are {list(own.leads)}, but those of {label!r} are {list(first.leads)}")
    ours, theirs = own.observed(), first.observed()
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, equal_nan=True):
        raise ValueError(f"it was given other responses than {label!r} was")


def _named(leads: tuple[Any, ...]) -> dict[Any, Any]:
    return {lead: lead for lead in leads} | {TUBE: None}


def _timeline(backtest: Backtest) -> pd.DataFrame:
    times = pd.Series(backtest.forecasts.times)
    count = int(np.clip(len(times) // _FEWEST_IN_PERIOD, 1, _PERIODS))
    periods = ((times.rank(method="min") - 1) * count // len(times)).to_numpy()
    spans = times.groupby(periods).agg(["min", "max"]).itertuples()
    return _coverages(backtest, [({"start": start, "stop": stop}, periods == k) for k, start, stop in spans])


def _by_series(backtest: Backtest) -> pd.DataFrame:
    series = backtest.forecasts.series
    labels = None if series is None else series.astype(str)
    longest = [] if labels is None else sorted(pd.Series(labels).value_counts().index[:_MOST_SERIES])
    return _coverages(backtest, [({"series": name}, labels == name) for name in longest if len(longest) > 1])


def _coverages(backtest: Backtest, parts: list[tuple[dict[str, Any], Array]]) -> pd.DataFrame:
    """Each lead's coverage in each part of the origins. `too_low` allows for how many are tested."""
    leads, records = _named(backtest.forecasts.leads), []
    for labels, rows in parts:
        own = backtest[rows]
        records += [
            labels | {"lead": name} | own.coverage(lead, len(parts) * len(leads))
            for name, lead in leads.items()
        ]
    return pd.DataFrame(records, columns=None if parts else ["series", "lead", "coverage", "too_low"])
