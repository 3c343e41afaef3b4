"""Sets for a series' future, from its own past."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from coverfold.calibration.lead_checks import check_reach, refuse_seen
from coverfold.calibration.leads import LeadModels, expand
from coverfold.compute.arguments import check_lengths, check_level, column_position, generator
from coverfold.compute.arrays import Array, require, require_array, subsample
from coverfold.compute.errors import InputError, InputWarning
from coverfold.compute.outcomes import warn
from coverfold.compute.threads import thread_count
from coverfold.estimators.base import all_or_nothing
from coverfold.estimators.forecasts import Forecasts, Issue
from coverfold.inputs.copies import row_hashes
from coverfold.inputs.covariates import Covariates
from coverfold.inputs.history import History
from coverfold.inputs.labels import learn_labels
from coverfold.inputs.responses import Names, are_gaps, by_name, names_of, read_with_gaps
from coverfold.inputs.side_inputs import as_table
from coverfold.inputs.times import Clock, read_times
from coverfold.learners.effort import check_effort
from coverfold.learners.lags import Lags
from coverfold.learners.schedule import Schedule
from coverfold.manifolds import Manifold

_SAMPLE_ROWS = 20_000
_MOST_FITS = 1000


class ConformalForecaster(BaseEstimator):
    """Sets for each lead, a tube for all of them, and sample paths, for one series or many on any manifold.

    It chooses its lags and cycles, and recalibrates as responses arrive. Rows may come in any order and with
    gaps. A row whose response is NaN is a gap, and of two rows with the same time the last counts.

    Parameters
    ----------
    manifold
        Where the responses lie. `None` is numbers, whose edges are learnt.
    leads
        How far ahead to forecast: durations such as "6h", or numbers if the times are numbers.
    known_ahead
        The columns of `X` that are known in advance, such as a weather model's forecast. They are read from
        the row at the valid time, which for a future time has NaN as its response.
    effort
        "full" gives the smallest sets. "quick" fits and answers several times sooner, with larger sets.
    periodic
        Maps a covariate's name or position to its period.
    random_state
        Draws the trees and the networks.
    n_jobs
        Threads; -1 is every core. No answer depends on it.

    Examples
    --------
    >>> model = cf.ConformalForecaster(leads=[1, 3], effort="quick").fit(y, np.arange(200))
    >>> model.forecast(y, np.arange(200)).sets(3).contains([5])
    array([ True])
    """

    manifold_: Manifold
    response_names_: Names
    covariates_: Covariates | None
    clock_: Clock
    leads_: tuple[Any, ...]
    models_: LeadModels
    recent_: History  # The rows that later forecasts still need
    learnt_rows_: Array  # Their hashes

    def __init__(
        self,
        manifold: Manifold | None = None,
        leads: Sequence[Any] = (),
        *,
        known_ahead: Sequence[Any] = (),
        effort: str = "full",
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.manifold, self.leads, self.known_ahead = manifold, leads, known_ahead
        self.effort, self.periodic, self.random_state, self.n_jobs = effort, periodic, random_state, n_jobs

    @all_or_nothing
    def fit(self, y: Any, time: Any, X: Any = None, series: Any = None) -> Self:
        """Learn from the earlier rows, and calibrate on the later ones.

        Parameters
        ----------
        y
            The responses, one a row.
        time
            One date or number a row.
        X
            Covariates, each known at its row's time.
        series
            One label a row, such as a station or a storm. One model serves them all.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> cf.ConformalForecaster(leads=[2, 1], effort="quick").fit(y, np.arange(200), X).leads_
        (1, 2)
        """
        thread_count(self.n_jobs)
        check_effort(self.effort)
        self.manifold_, points = read_with_gaps(self.manifold, y)
        self.response_names_ = names_of(y)
        self.covariates_ = None if X is None else Covariates.learn(as_table(X), self.periodic)
        clock, history, ahead = self._read(points, time, X, series)
        self.clock_, (self.leads_, _) = clock, clock.leads(self.leads)
        self._learn(history, ahead, self.effort)
        return self

    def forecast(
        self, y: Any, time: Any, X: Any = None, series: Any = None, *, confidence_level: float = 0.9
    ) -> Forecasts:
        """Forecast from the last response of each series, recalibrated on those that came after the fit.

        Parameters
        ----------
        y, time, X, series
            As for `fit`. Rows that `fit` or `update` had may be left out.
        confidence_level
            How often a set holds its response, and a tube all of them.

        Returns
        -------
        `Forecasts`, one a series.

        Examples
        --------
        >>> model = cf.ConformalForecaster(leads=[1], effort="quick").fit(y[:150], np.arange(150))
        >>> model.forecast(y, np.arange(200)).origins
        array([199])
        """
        history, ahead = self._read_later(y, time, X, series)
        origins = history.lasts[history.positions[history.lasts] >= 0]
        self._warn_of_unknown(history, origins, ahead)

        def no_baseline(_: str) -> Forecasts:
            raise ValueError("baselines come with a backtest, and not with a forecast")

        model = self.models_.updated(history, ahead, self.n_jobs)
        return self._issue([(model, origins)], history, ahead, series, confidence_level, no_baseline)

    def backtest(
        self,
        y: Any,
        time: Any,
        X: Any = None,
        series: Any = None,
        *,
        start: Any = None,
        confidence_level: float = 0.9,
        refit: Any = None,
    ) -> Forecasts:
        """Forecast from every row since `start`, as `forecast` would have on the rows up to its time.

        Parameters
        ----------
        y, time, X, series
            As for `fit`.
        start
            The first time to forecast from. By default it follows the last row of `fit` or `update`.
        confidence_level
            How often a set holds its response, and a tube all of them.
        refit
            An interval, such as "30D". After each, a copy is fitted on all the rows before it.

        Returns
        -------
        `Forecasts`, one a row.

        Examples
        --------
        >>> model = cf.ConformalForecaster(leads=[1], effort="quick").fit(y[:150], np.arange(150))
        >>> len(model.backtest(y, np.arange(200), start=150))
        50
        """
        history, ahead = self._read_later(y, time, X, series)
        first = np.nextafter(self.models_.until, np.inf)
        if start is not None:
            first = self.clock_.moment(start, "start")
        origins = np.flatnonzero((history.times >= first) & (history.positions >= 0))
        if not len(origins):
            since = "after the fit's last" if start is None else f"from {start} on"
            raise ValueError(f"there is no response {since} in {history.name()}, so nothing can be forecast")
        refuse_seen(self.models_, self.learnt_rows_, history, origins)
        first, fits = history.times[origins].min() if start is None else first, np.zeros(len(origins))
        if refit is not None:
            fits = (history.times[origins] - first) // (interval := self.clock_.duration(refit, "refit"))
        if len(turns := np.unique(fits)) > _MOST_FITS:
            raise ValueError(
                f"refit={refit!r} would take {len(turns):,} fits, and the limit is {_MOST_FITS:,}"
            )
        own, level = copy(self), confidence_level  # Baselines are made later, and `self` may be fitted again.

        made: dict[str, Forecasts] = {}  # Unlike `functools.cache`, this can be sent to a cluster.

        def run(kind: str) -> Forecasts:
            if kind in made:
                return made[kind]
            parts = []
            for turn in turns:
                model, rows = own.models_, origins[fits == turn]
                if turn or kind != own.effort:
                    is_past = history.times < first + (turn and turn * interval)
                    model = copy(own)._learn(history[is_past], ahead, kind)
                known = history[history.times <= history.times[rows].max()]
                parts.append((model.updated(known, ahead, own.n_jobs), rows))
            return made.setdefault(kind, own._issue(parts, history, ahead, series, level, run))

        return run(self.effort)

    @all_or_nothing
    def update(self, y: Any, time: Any, X: Any = None, series: Any = None) -> Self:
        """Keep what these rows add to the calibration, so that later calls need only the rows after them.

        No answer changes. Give all series together, since a response from before the latest time is ignored.

        Parameters
        ----------
        y, time, X, series
            As for `fit`.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> model = cf.ConformalForecaster(leads=[1], effort="quick").fit(y[:150], np.arange(150))
        >>> len(model.update(y[150:199], np.arange(150, 199)).forecast(y[199:], [199]))
        1
        """
        history, ahead = self._read_later(y, time, X, series)
        if history.times.max() >= self.models_.until:
            self._keep(self.models_.updated(history, ahead, self.n_jobs), history)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "models_")

    def _check_state(self) -> None:
        thread_count(self.n_jobs)
        lags, recent = self.models_.lags, self.recent_
        require(lags.manifold == self.manifold_, "lags on the model's manifold")
        require(len(self.leads_) == len(lags.schedule.leads), "a name for each lead")
        require_array("recent points", recent.points, np.float64, None, *self.manifold_.shape)
        require_array("hashes", self.learnt_rows_, np.int64, None)
        widths = {len(self.covariates_ or ()), recent.values.shape[1], getattr(lags.covariates, "width", 0)}
        require(len(recent) and len(widths) == 1, "recent rows of the model's covariates")
        self.models_.check(recent)

    def _read(self, points: Array, time: Any, X: Any, series: Any) -> tuple[Clock, History, History]:
        """The clock, the rows that have responses, and all the rows."""
        count, labels, codes = len(points), ("",), np.zeros(len(points), np.int64)
        if (X is None) != (self.covariates_ is None):
            raise ValueError("X must be given here if, and only if, it was given to fit")
        values = np.empty((count, 0))
        if self.covariates_:
            values = self.covariates_.read(as_table(X), allow_missing=True)
        if np.ndim(time):  # Otherwise `read_times` refuses it.
            check_lengths(y=count, time=len(time))
        check_lengths(y=count, X=len(values))
        if series is not None:
            labels, codes = learn_labels(series, count, "series")  # type: ignore[assignment]
        is_seen = ~are_gaps(points)
        try:
            clock, times = read_times(time, count)
        except InputError as error:
            if series is not None and error.row is not None:
                error.cause += f", so the series {labels[codes[error.row]]!r} cannot be ordered"
            raise
        assert clock
        rows = History(labels, codes, times, points, values, np.arange(count))
        history = rows[is_seen].ordered()
        return clock, history, history if is_seen.all() or not len(self.known_ahead) else rows.ordered()

    def _read_later(self, y: Any, time: Any, X: Any, series: Any) -> tuple[History, History]:
        check_is_fitted(self)
        points = read_with_gaps(self.manifold_, by_name(y, self.response_names_), adapts=False)[1]
        clock, history, ahead = self._read(points, time, X, series)
        self.clock_.check_same(clock)
        whole = history.after(self.recent_)
        return whole, whole if ahead is history else ahead.after(self.recent_)

    def _learn(self, history: History, ahead: History, kind: str) -> LeadModels:
        rng, names = generator(self.random_state), list(map(str, self.leads_))
        if not len(history.gaps):
            raise ValueError(
                f"there is too little history in {history.name()}: no series has rows at two different times"
            )
        schedule = Schedule.learn(history, self.clock_.leads(self.leads_)[1])
        check_reach(history, schedule, self.leads_, self.clock_)
        sample = subsample(len(history), _SAMPLE_ROWS, rng)
        described = history, sample, self.covariates_, self._is_ahead()
        is_stated, has_dates = self.manifold is not None, self.clock_.has_dates
        lags = Lags.learn(self.manifold_, schedule, *described, has_dates=has_dates, is_stated=is_stated)
        models = LeadModels.learn(
            lags, history, ahead, names, rng, self.n_jobs, kind=kind, is_stated=is_stated
        )
        self._keep(models, history)
        self.learnt_rows_ = np.sort(row_hashes(history.times, history.points))
        return self.models_

    def _keep(self, models: LeadModels, history: History) -> None:
        schedule = models.lags.schedule
        oldest = models.until - schedule.leads[-1] - schedule.tolerance - models.lags.memory
        self.models_, self.recent_ = models, history[history.times >= oldest]

    def _is_ahead(self) -> Array:
        covariates, width = self.covariates_, len(self.covariates_ or ())
        names = covariates.names if covariates else None
        is_ahead = np.zeros(width, bool)
        for key in [self.known_ahead] if isinstance(self.known_ahead, str) else self.known_ahead:
            is_ahead[column_position(key, names, width, "known_ahead")] = True
        return is_ahead

    def _warn_of_unknown(self, history: History, origins: Array, ahead: History) -> None:
        lags, is_ahead = self.models_.lags, self._is_ahead()
        if not (self.covariates_ and is_ahead.any()):
            return
        for name, lead in zip(self.leads_, lags.schedule.leads, strict=True):
            is_unknown = np.isnan(lags.values_ahead(history, origins, ahead, lead)) & is_ahead
            if is_unknown.any():
                origin, j = np.argwhere(is_unknown)[0]
                cause = f"it is known ahead, but no row gives it {name} later; add one whose response is NaN"
                warn(InputWarning(cause, history.positions[origins[origin]], "X", self.covariates_.column(j)))
                return

    def _issue(
        self,
        parts: list[tuple[LeadModels, Array]],
        history: History,
        ahead: History,
        series: Any,
        level: float,
        baseline: Any,
    ) -> Forecasts:
        """The forecasts of each model from its origins."""
        level, (models, groups) = check_level(level), zip(*parts, strict=True)
        for lead, name in enumerate(self.leads_):
            models[0].check_level(lead, level, f"the lead {name}", history.name())
        origins = np.concatenate(groups)
        blocks = [expand(model.lags, history, rows, ahead, self.n_jobs) for model, rows in parts]
        width = max(block.shape[1] for block in blocks)  # A later fit may choose more features.
        features = np.vstack([np.pad(block, ((0, 0), (0, width - block.shape[1]))) for block in blocks])
        futures = models[0].lags.schedule.futures(history, origins)[0]
        observed = history.points[futures]
        observed[futures < 0] = np.nan
        labels = np.array(history.labels) if history.labels[history.series[origins[0]]] else None
        if labels is not None and np.asarray(series).dtype.kind in "iu":  # Or `== 7` would match nothing.
            labels = np.array([int(label) if label.lstrip("-").isdecimal() else -1 for label in labels])
        shared = self.leads_, self.clock_, level, self.response_names_, labels, history.name(), self.n_jobs
        fits = np.repeat(np.arange(len(parts)), list(map(len, groups)))
        own = history[origins]
        rows = own.positions, own.series, own.identities, own.times, fits, features, observed
        return Forecasts(Issue(models, *shared, baseline), *rows)[own.positions.argsort()]
