"""A batch of forecasts, as `forecast` and `backtest` return them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np

from coverfold.calibration.leads import LeadModels
from coverfold.calibration.query import level_sets
from coverfold.compute.arguments import check_count, generator
from coverfold.compute.arrays import Array
from coverfold.compute.words import as_percent, counted
from coverfold.inputs.responses import Names, are_gaps
from coverfold.inputs.times import Clock
from coverfold.learners.lags import origins_of
from coverfold.manifolds import Manifold
from coverfold.scores.base import Rows, Scorer
from coverfold.scores.drawing import seeds_of
from coverfold.sets.prediction_sets import PredictionSets, gathered
from coverfold.sets.swept import Swept


class Issue(NamedTuple):
    """What all the forecasts of one call share."""

    models: tuple[LeadModels, ...]  # One for each fit
    leads: tuple[Any, ...]
    clock: Clock
    level: float
    names: Names
    labels: Array | None
    where: str  # What messages call the series
    n_jobs: int | None
    baseline: Callable[[str], "Forecasts"]


@dataclass(frozen=True, eq=False, repr=False)
class Forecasts:
    """One forecast for each origin, at every lead. A number, slice, mask or list gives a smaller batch.

    Attributes
    ----------
    origins : int array
        The position of each forecast's last row among the rows that were given, ascending.
    leads : tuple
        As the forecaster was given them, shortest first.
    times, series
        Each origin's time, and its label: as text, unless integers were given. Without labels it is `None`.
    last : array of points
        The response at each origin.
    manifold, confidence_level
        Where the sets lie, and how often they hold their responses.

    Examples
    --------
    >>> forecasts[:2]
    <2 forecasts at 90% on Euclidean(n=None), for the leads 1, 3>
    """

    _issue: Issue
    origins: Array
    _series: Array
    _identities: Array
    _times: Array
    _fits: Array  # Which model made each
    _features: Array
    _observed: Array  # (origins, leads, *shape), with NaN where there is no response

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, index: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, **{name: part[rows] for name, part in vars(self).items() if name != "_issue"})

    def __repr__(self) -> str:
        return (
            f"<{counted(len(self), 'forecast')} at {as_percent(self.confidence_level)} on {self.manifold!r}, "
            f"for the leads {', '.join(map(str, self.leads))}>"
        )

    @property
    def leads(self) -> tuple[Any, ...]:
        """As they were given, shortest first."""
        return self._issue.leads

    @property
    def manifold(self) -> Manifold:
        """Where the responses lie."""
        return self._issue.models[0].lags.manifold

    @property
    def confidence_level(self) -> float:
        """How often a set holds its response, and a tube all of them."""
        return self._issue.level

    @property
    def times(self) -> Any:
        """The origins' times, as a pandas index."""
        return self._issue.clock.restore(self._times)

    @property
    def series(self) -> Array | None:
        """The origins' labels."""
        return None if self._issue.labels is None else self._issue.labels[self._series]

    @property
    def last(self) -> Array:
        """The responses at the origins."""
        return origins_of(self.manifold, self._features)

    def valid_times(self, lead: Any) -> Any:
        """The times that a lead's forecasts are for.

        Parameters
        ----------
        lead
            One of `leads`.

        Returns
        -------
        A pandas index.

        Examples
        --------
        >>> forecasts[:2].valid_times(3).tolist()
        [153.0, 154.0]
        """
        return self._issue.clock.restore(self._times + self._lengths[self._position(lead)])

    def observed(self, lead: Any = None) -> Array:
        """What then happened, with NaN where there was no report.

        Parameters
        ----------
        lead
            One of `leads`, or `None` for all.

        Returns
        -------
        `(origins, *shape)` points, or `(origins, leads, *shape)`.

        Examples
        --------
        >>> bool(forecasts.observed(3)[0] == y[153])
        True
        """
        return (self._observed if lead is None else self._observed[:, self._position(lead)]).copy()

    def is_observed(self, lead: Any = None) -> Array:
        """Which forecasts can be judged.

        Parameters
        ----------
        lead
            One of `leads`, or `None` to ask for all at once.

        Returns
        -------
        A mask of the origins.

        Examples
        --------
        >>> judged = forecasts[forecasts.is_observed(3)]
        >>> float(judged.sets(3).contains(judged.observed(3)).mean()) > 0.7
        True
        """
        return ~are_gaps(self.observed(lead))

    def sets(self, lead: Any) -> PredictionSets:
        """The sets for one lead alone.

        Parameters
        ----------
        lead
            One of `leads`.

        Returns
        -------
        `PredictionSets`, one an origin.

        Examples
        --------
        >>> forecasts.sets(1)
        <50 prediction sets at 90% on Euclidean(n=None)>
        """
        return self._sets(self._position(lead))

    def tube(self, lead: Any = None) -> PredictionSets:
        """The tubes that hold every lead at once, or their slices at one lead.

        Parameters
        ----------
        lead
            One of `leads`, or `None` for whole tubes, which are sets on `Paths`.

        Returns
        -------
        `PredictionSets`, one an origin.

        Examples
        --------
        >>> forecasts.tube().contains(np.full((50, 2), 99))[:2]
        array([False, False])
        """
        tubes = self._sets(len(self.leads))
        return tubes if lead is None else tubes.at(self._position(lead))

    def cone(self) -> PredictionSets:
        """The region that each tube sweeps from its origin. On the sphere, `to_geojson` gives a storm's cone.

        Returns
        -------
        `PredictionSets`, one an origin.

        Examples
        --------
        >>> forecasts.cone()[0].contains([5, 99])
        array([ True, False])
        """

        def sweep(tubes: Any) -> Swept:
            return Swept.starting_at(origins_of(self.manifold, tubes.local.rows.features), tubes)

        return cast("PredictionSets", self.tube()._on_steps(sweep))

    def centres(self) -> Array:
        """The point forecasts.

        Returns
        -------
        `(origins, leads, *shape)` points.

        Examples
        --------
        >>> forecasts.centres().shape
        (50, 2)
        """
        centres = np.empty_like(self._observed)
        for rows, model in self._by_fit():
            centres[rows] = self._scorer(model, rows).centres()
        return centres

    def sample(self, n: int, random_state: Any = None) -> Array:
        """Paths from the fitted distributions, each coherent through time. They carry no guarantee.

        Parameters
        ----------
        n
            How many for each origin. Those of the baseline "persistence" all stay where they are.
        random_state
            A seed or a generator.

        Returns
        -------
        `(origins, n, leads, *shape)` points.

        Examples
        --------
        >>> forecasts[:3].sample(100, random_state=0).shape
        (3, 100, 2)
        """
        shape = check_count("n", n), *self._observed.shape[1:]
        if not self._issue.models[0].tube.copula:
            return self.centres()[:, None].repeat(n, axis=1)
        seeds = seeds_of(np.c_[self._times, self._features], int(generator(random_state).integers(2**62)))

        def draw(rows: Array, local: Any, block: slice) -> Any:
            return local.sample(n, [seeds[row] for row in rows[block]])

        paths = np.empty((len(self), *shape))
        for rows, model in self._by_fit():
            paths[rows] = self._scorer(model, rows).map(partial(draw, rows), *shape, most=64)
        return paths

    def baseline(self, name: str) -> "Forecasts":
        """A simple rival's forecasts from the same origins, fitted and calibrated in the same way.

        Parameters
        ----------
        name
            "persistence" is a ball about the last response. "climatology" knows only the time of day and of
            year, and the series. Each learns from the rows of the backtest that came before its start.

        Returns
        -------
        `Forecasts`.

        Examples
        --------
        >>> bool(forecasts.baseline("persistence").centres()[0, 0] == y[150])
        True
        """
        if name not in ("persistence", "climatology"):
            raise ValueError(f'the baselines are "persistence" and "climatology"; got {name!r}')
        whole = self._issue.baseline(name)
        return whole[whole.origins.searchsorted(self.origins)]

    @property
    def _lengths(self) -> Array:
        return self._issue.models[0].lags.schedule.leads

    def _position(self, lead: Any) -> int:
        if not len(found := np.flatnonzero(self._lengths == self._issue.clock.duration(lead, "lead"))):
            raise ValueError(f"the leads are {list(self.leads)}; got {lead!r}")
        return int(found[0])

    def _by_fit(self) -> list[tuple[Array, LeadModels]]:
        fits = np.unique(self._fits) if len(self) else [0]
        return [(np.flatnonzero(self._fits == fit), self._issue.models[fit]) for fit in fits]

    def _scorer(self, model: LeadModels, rows: Array) -> Scorer:
        return Scorer(model.tube, Rows(features=self._features[rows]), self._issue.n_jobs)

    def _sets(self, lead: int) -> PredictionSets:
        """The position after the last lead's stands for the tube."""
        issue, is_tube, parts = self._issue, lead == len(self.leads), []
        names = None if is_tube else issue.names
        what = "the tube, which needs every lead observed," if is_tube else f"the lead {self.leads[lead]}"
        for rows, model in self._by_fit():
            model.check_level(lead, issue.level, what, issue.where)
            features = self._features if len(rows) == len(self) else self._features[rows]
            scorer = model.scorer(lead, features, self._times[rows], issue.n_jobs)
            cuts = model.thresholds(lead, self._identities[rows], self._times[rows], issue.level)
            parts.append((rows, level_sets(scorer.score.manifold, scorer, cuts, issue.level, names)))
        return gathered(parts)
