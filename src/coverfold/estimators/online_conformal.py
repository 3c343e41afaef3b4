"""Adaptive conformal inference (Gibbs and Candès, 2021), over a sliding window of scores."""

import math
import threading
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from coverfold.calibration.pending import Pending, key_of, row_keys
from coverfold.calibration.query import Query
from coverfold.calibration.ranks import Calibration, rows_needed, significance
from coverfold.compute.arguments import check_count, check_level
from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.inputs.labels import learn_labels
from coverfold.scores.ball import Ball
from coverfold.scores.base import Rows, Scorer
from coverfold.sets.prediction_sets import PredictionSets
from coverfold.sets.shapes import margin_over

_lock = threading.Lock()


class OnlineConformal(BaseEstimator):
    """Sets whose long-run coverage meets the level on any stream, however it drifts.

    Each miss raises a running level and each hit lowers it. A set is cut at that level among the latest
    scores. The wrapped model is never changed.

    Parameters
    ----------
    model
        A fitted `ConformalForest`, `ConformalPartition` or `ConformalRegressor`, or `conformalize`'s result.
    confidence_level
        The share of rows to cover in the long run, 1 − α.
    step_size
        A miss adds `step_size`·(1 − α) to the level and a hit takes `step_size`·α away. "auto" is α/100, or
        α over the size of a larger batch, which would otherwise overshoot.
    window
        How many of the latest scores are ranked; "auto" is 30/α. With 0 the model's own calibration stays.
    max_pending
        How many issued rows are remembered while their responses are awaited.

    Attributes
    ----------
    level_
        The running level. From 1 the sets are whole, and from 0 down they are empty.
    n_seen_, n_covered_
        How many rows `update` has had, and how many of them lay in the sets that they were issued.

    Examples
    --------
    >>> online = cf.OnlineConformal(cf.ConformalPartition().fit(X[:150], y[:150]))
    >>> sets = online.predict_set(X[150:])
    >>> online.update(X[150:], y[150:]).n_seen_
    50
    """

    level_: float
    n_seen_: int
    n_covered_: int
    recent_: Array
    pending_: Pending
    misses_in_window_: int = 30
    rows_per_step_: int = 100  # So many misses in a row raise the level by about α.

    def __init__(
        self,
        model: Any,
        confidence_level: float = 0.9,
        *,
        step_size: float | str = "auto",
        window: int | str = "auto",
        max_pending: int = 100_000,
    ) -> None:
        self.model, self.confidence_level = model, confidence_level
        self.step_size, self.window, self.max_pending = step_size, window, max_pending
        self.reset()

    def reset(self) -> Self:
        """Forget the stream, and start again from the model's own calibration.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> online = cf.OnlineConformal(cf.ConformalPartition().fit(X[:150], y[:150]))
        >>> online.update(X[150:], y[150:]).reset().level_
        0.9
        """
        if not _gives_sets(self.model):
            raise TypeError(
                f"model must be one of coverfold's conformal estimators; got a {type(self.model).__name__}. "
                "Wrap it in ConformalRegressor first"
            )
        check_is_fitted(self.model)
        check_count("max_pending", self.max_pending)
        self.level_, self.n_seen_, self.n_covered_ = check_level(self.confidence_level), 0, 0
        self._step(1)
        self.recent_, self.pending_ = self._first_scores(), Pending.none()
        return self

    def set_params(self, **params: Any) -> Self:
        """Change parameters, and start again.

        Parameters
        ----------
        **params
            Any of those of the class.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> online = cf.OnlineConformal(cf.ConformalPartition().fit(X[:150], y[:150]))
        >>> online.set_params(confidence_level=0.8).level_
        0.8
        """
        return super().set_params(**params).reset()

    def predict_set(self, X: Any, /, *, ids: Any = None, **per_row: Any) -> PredictionSets:
        """Issue sets at the running level, and remember it for these rows.

        Parameters
        ----------
        X
            Covariates, one row a query.
        ids
            One label a row. `update` knows a row again by these if both calls have them, or by its values.
        **per_row
            What the model needs besides, such as `strata`.

        Returns
        -------
        `PredictionSets`, one a row.

        Examples
        --------
        >>> online = cf.OnlineConformal(cf.ConformalPartition().fit(X[:150], y[:150]))
        >>> len(online.predict_set(X[150:]))
        50
        """
        query, keys = self._ask(X, ids, per_row)
        threshold, level = self._threshold(), check_level(self.confidence_level)
        if self._has_scores:
            sets = query.sets_above(query.scorer, np.full(len(keys), threshold), level)
        elif 0 < 1 - threshold < 1:
            sets = query.sets(1 - threshold)
            sets.confidence_level = level
        else:  # Any score will do for sets that are empty or whole.
            centres = query.centres(np.arange(len(keys)))
            anywhere = Scorer(Ball.of(query.manifold, centres, centres), Rows(centres), None)
            thresholds = np.full(len(keys), np.inf if threshold > 0.5 else -np.inf)
            sets = query.sets_above(anywhere, thresholds, level)
        with _lock:
            self.pending_ = self.pending_.added(keys, threshold, self.max_pending)
        return sets

    def p_value(self, X: Any, y: Any, /, **per_row: Any) -> Array:
        """Each response's p-value among the latest scores.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        **per_row
            What the model needs besides, such as `strata`.

        Returns
        -------
        One a row. The present set holds the response if p > 1 − `level_`.

        Examples
        --------
        >>> online = cf.OnlineConformal(cf.ConformalPartition().fit(X[:150], y[:150]))
        >>> online.p_value([[0.5, 0.5]], [99]) < 0.05
        array([ True])
        """
        scores = self._scores(X, y, None, per_row)[0]
        return self._recent().p_value(scores) if self._window else scores

    def update(self, X: Any, y: Any, /, *, ids: Any = None, **per_row: Any) -> Self:
        """Learn from responses, in any order and after any delay.

        Each row is judged by the set that it was issued, or by the present one if it was issued none.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        ids
            One label a row. `update` knows a row again by these if both calls have them, or by its values.
        **per_row
            What the model needs besides, such as `strata`.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> online = cf.OnlineConformal(cf.ConformalPartition().fit(X[:150], y[:150]))
        >>> online.update(X[150:], y[150:] + 99).level_ > 0.9
        True
        """
        scores, keys = self._scores(X, y, ids, per_row)
        with _lock:
            self.pending_, thresholds = self.pending_.claimed(keys, self._threshold())
            margins = margin_over(scores, thresholds)
            hits = int(np.sum(margins >= 0 if self._has_scores else margins > 0))
            self.level_ += self._step(len(keys)) * (check_level(self.confidence_level) * len(keys) - hits)
            self.n_seen_, self.n_covered_ = self.n_seen_ + len(keys), self.n_covered_ + hits
            latest = np.r_[self.recent_, scores]
            self.recent_ = latest[max(len(latest) - self._window, 0) :].copy()
        return self

    def __sklearn_clone__(self) -> Self:
        """A new stream around the same fitted model."""
        return type(self)(**self.get_params(deep=False))

    def _check_state(self) -> None:
        require(_gives_sets(self.model), "a conformal model inside the online one")
        check_count("max_pending", self.max_pending)
        require_array("recent scores", self.recent_, np.float64, None)
        require(math.isfinite(self.level_), "a finite level")
        require_constants(self, "misses_in_window_", "rows_per_step_")

    @property
    def _has_scores(self) -> bool:
        """Otherwise the model's p-values serve, which mean the same in every cell and stratum."""
        ranking = getattr(self.model, "ranking_", None)
        return ranking is not None and ranking.labels is None and not ranking.has_ratios and self._window > 0

    @property
    def _window(self) -> int:
        if self.window == "auto":
            return self.misses_in_window_ * (rows_needed(check_level(self.confidence_level)) + 1) - 1
        return check_count("window", self.window, least=0)

    def _step(self, rows: int) -> float:
        if self.step_size == "auto":
            return significance(check_level(self.confidence_level)) / max(rows, self.rows_per_step_)
        if not isinstance(self.step_size, Real) or not 0 <= float(self.step_size) < np.inf:
            raise ValueError(f'step_size must be "auto" or a number from 0; got {self.step_size!r}')
        return float(self.step_size)

    def _first_scores(self) -> Array:
        """Evenly spaced quantiles of the model's own, so mixed that the oldest are no special ones."""
        if self._has_scores:
            calibration = self.model.ranking_.calibrations[0]
            count = min(len(calibration), self._window)
            weights = np.ones(len(calibration)) if calibration.weights is None else calibration.weights
            middles = (np.arange(count) + 0.5) / max(count, 1) * weights.sum()
            scores = calibration.scores[np.searchsorted(np.cumsum(weights), middles)]
        else:
            scores = (np.arange(self._window) + 1) / (self._window + 1)
        return scores[np.argsort(np.arange(len(scores)) * (math.sqrt(5) - 1) / 2 % 1)]

    def _recent(self) -> Calibration:
        """The window, in which scores tie as they do in the model."""
        recent = Calibration.of(self.recent_)
        if self._has_scores:
            return replace(recent, tolerance=self.model.ranking_.calibrations[0].tolerance)
        return recent

    def _threshold(self) -> float:
        """The least score inside a set, or the greatest p-value outside."""
        if self._has_scores:
            return float(self._recent().threshold(self.level_))
        least = self._recent().threshold(self.level_) if self._window else 1 - self.level_
        # Rounded as the model will read it back from a level.
        return significance(1 - float(least)) if 0 < least < 1 else math.copysign(math.inf, least - 0.5)

    def _scores(self, X: Any, y: Any, ids: Any, per_row: dict[str, Any]) -> tuple[Array, Array]:
        """The responses' scores, of the kind that the window holds, and the rows' keys."""
        query, keys = self._ask(X, ids, per_row)
        return query.scorer.scores(query.read(y)) if self._has_scores else query.p_values(y), keys

    def _ask(self, X: Any, ids: Any, per_row: dict[str, Any]) -> tuple[Any, Array]:
        """The model's `Query`, and the rows' keys. Here a stream's own misses widen sets outside the data."""
        query: Query = self.model.ask(X, **per_row).unwidened()
        if self._has_scores:
            # This refuses strata and ratios, which the model was not calibrated with.
            self.model.ranking_.read(0, per_row.get("strata"), per_row.get("likelihood_ratio"))
        if ids is None:
            return query, row_keys(query.numbers)
        labels, codes = learn_labels(ids, len(query), "ids")
        return query, np.array([key_of(label.encode()) for label in labels], np.int64)[codes]


def _gives_sets(model: Any) -> bool:
    return hasattr(model, "ask") and hasattr(model, "predict_set")
