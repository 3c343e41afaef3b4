"""A backtest's forecasts as rows to judge, one lead at a time. The lead `None` stands for the tube."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from coverfold.compute.arrays import Array
from coverfold.compute.outcomes import warn
from coverfold.estimators.forecasts import Forecasts
from coverfold.evaluation import rules
from coverfold.evaluation.drift import ALPHA
from coverfold.evaluation.intervals import Estimate
from coverfold.evaluation.means import Mean, Panel
from coverfold.evaluation.rules import VOLUME
from coverfold.manifolds import Paths
from coverfold.manifolds.units import Units, units_of

BASELINES = ("persistence", "climatology")
TUBE = "tube"

_DRAWS, _ORIGINS_AT_ONCE = 64, 512
_FEWEST_UNITS = 16  # Series or stretches of time, for their own scatter to show how they depend on each other


@dataclass(frozen=True, eq=False)
class Backtest:
    """Forecasts, and what happened. Answers have one entry an origin, and NaN where nothing was seen."""

    forecasts: Forecasts
    is_place: bool = True
    _covered: dict[Any, Array] = field(default_factory=dict)

    def __getitem__(self, rows: Array) -> Self:
        """Some of the origins, with whatever is already known of their coverage."""
        covered = {lead: own[rows] for lead, own in self._covered.items()}
        return type(self)(self.forecasts[rows], self.is_place, covered)

    @property
    def units(self) -> Units:
        """Those of its scores and volumes."""
        return units_of(self.forecasts.manifold, self.is_place)

    def covered(self, lead: Any) -> Array:
        """1 where the set held its response, and 0 where it missed."""
        if lead not in self._covered:
            seen = self.forecasts[is_seen := self.forecasts.is_observed(lead)]
            self._covered[lead] = found = np.full(len(is_seen), np.nan)
            if len(seen):
                sets = seen.tube() if lead is None else seen.sets(lead)
                found[is_seen] = sets.contains(seen.observed(lead))
        return self._covered[lead]

    def scores(self, name: str, lead: Any) -> Array:
        """The sets' volumes, or the energy scores. A tube's volume is the mean of its slices'."""
        own = self.forecasts
        if name != VOLUME:
            return self._energy_scores[:, -1 if lead is None else own.leads.index(lead)]
        seen, found = own[is_seen := own.is_observed(lead)], np.full(len(own), np.nan)
        if len(seen):
            batches = map(seen.tube, own.leads) if lead is None else [seen.sets(lead)]
            found[is_seen] = np.mean([sets.volume() for sets in batches], axis=0)
        return found * self.units.volume.scale

    def errors(self, lead: Any) -> Array:
        """How far each point forecast was from its response, in the unit of the energy score."""
        own, vectors = self.forecasts, self.units.vectors
        is_seen, found = own.is_observed(lead), np.full(len(own), np.nan)
        gaps = vectors(self._centres[is_seen, own.leads.index(lead)]) - vectors(own.observed(lead)[is_seen])
        found[is_seen] = np.linalg.norm(gaps, axis=1) * self.units.length.scale
        return found

    def panel(self, lead: Any) -> Panel:
        """Forecasts depend on each other if they are near in time, or are of one among many series."""
        stretches, series = self._stretches(lead), self._series
        if len(np.unique(stretches)) < _FEWEST_UNITS:
            return Panel(stretches)
        return Panel(series if series.max() >= _FEWEST_UNITS else None, self._times)

    def mean(self, values: Array, lead: Any) -> Mean:
        """The mean of one value an origin, over those that are not NaN."""
        if not len(rows := np.flatnonzero(~np.isnan(values))):
            return Mean(*[np.nan] * 5)
        return self.panel(lead).take(rows).mean(values[rows])

    def coverage(self, lead: Any, tests: int = 1) -> dict[str, float]:
        """The coverage and its interval, and whether it is too low as one of so many `tests`."""
        rows = np.flatnonzero(~np.isnan(self.covered(lead)))
        if not len(rows):
            return {"forecasts": 0, "coverage": np.nan, "low": np.nan, "high": np.nan, "too_low": False}
        mean = self.mean(self.covered(lead), lead)
        share = mean.value
        worth = stretches = float(len(np.unique(self._stretches(lead)[rows])))
        if mean.error > 0:
            error = (mean.high - share) / special.ndtri(1 - ALPHA / 2)
            # A few stretches may agree by chance, and each is worth about two forecasts at most.
            most = len(rows) if stretches >= _FEWEST_UNITS else min(len(rows), 2 * stretches)
            worth = min(share * (1 - share) / error**2, most)
        estimate = Estimate(share, worth, np.inf)
        low, high = estimate.interval()
        too_low = estimate.interval(ALPHA / tests)[1] < self.forecasts.confidence_level
        return {"forecasts": len(rows), "coverage": share, "low": low, "high": high, "too_low": too_low}

    @cached_property
    def _times(self) -> Array:
        return _numbers(self.forecasts.times)

    @cached_property
    def _series(self) -> Array:
        labels = self.forecasts.series
        return np.zeros(len(self._times), int) if labels is None else pd.factorize(labels)[0]

    @cached_property
    def _centres(self) -> Array:
        return self.forecasts.centres()

    def _stretches(self, lead: Any) -> Array:
        """Times within which forecasts overlap. Those of many series are told apart."""
        first, lead = self.forecasts[:1], self.forecasts.leads[-1] if lead is None else lead
        length = _numbers(first.valid_times(lead)) - _numbers(first.times)
        stretches = ((self._times - self._times.min()) // length).astype(np.int64)
        return stretches + (stretches.max() + 1) * self._series * (self._series.max() >= _FEWEST_UNITS)

    @cached_property
    def _energy_scores(self) -> Array:
        """`(origins, leads + 1)`. The last column scores whole paths, and so their coherence too."""
        own, leads = self.forecasts, self.forecasts.leads
        found = np.full((len(own), len(leads) + 1), np.nan)
        for start in range(0, len(own), _ORIGINS_AT_ONCE):
            part = own[start : start + _ORIGINS_AT_ONCE]
            paths = part.sample(_DRAWS, random_state=0)
            for place, lead in enumerate([*leads, None]):
                manifold = Paths(own.manifold, len(leads)) if lead is None else own.manifold
                if len(rows := np.flatnonzero(part.is_observed(lead))):
                    members = paths[rows] if lead is None else paths[rows, :, place]
                    scores = rules.energy_score(part.observed(lead)[rows], members, manifold, fair=True)
                    found[start + rows, place] = scores
        return found * self.units.length.scale / units_of(own.manifold).length.scale


def baselines(forecasts: Forecasts) -> dict[str, Forecasts]:
    """Persistence and climatology, unless the backtest was given too few earlier rows to fit them on."""
    try:
        found = {name: forecasts.baseline(name) for name in BASELINES}
        for own in found.values():
            for lead in own.leads:
                own[:1].sets(lead)
            own[:1].tube()
    except ValueError as error:
        warn(
            f"persistence and climatology are left out, since they learn from the rows before start: {error}"
        )
        return {}
    return found


def require_observed(forecasts: Forecasts) -> Array:
    """The positions of the origins that have a response at some lead."""
    if not len(rows := np.flatnonzero(np.any([*map(forecasts.is_observed, forecasts.leads)], axis=0))):
        raise ValueError("no response followed any of these forecasts; judge a backtest that starts earlier")
    return rows


def on_shared_origins(backtests: Mapping[Any, Forecasts]) -> dict[Any, Forecasts]:
    """Each backtest's forecasts from the series and times that all of them have, in one order."""
    keys = {
        name: pd.MultiIndex.from_arrays(
            [_numbers(own.times), [""] * len(own) if own.series is None else own.series.astype(str)]
        )
        for name, own in backtests.items()
    }
    if not len(shared := reduce(pd.MultiIndex.intersection, keys.values()).unique()):
        raise ValueError("these backtests share no origin: no series and time is in all of them")
    return {name: own[keys[name].get_indexer_for(shared)] for name, own in backtests.items()}


def _numbers(times: pd.Index) -> Array:
    return times.as_unit("us").asi8 / 1e6 if isinstance(times, pd.DatetimeIndex) else times.to_numpy(float)
