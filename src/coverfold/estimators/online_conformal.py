"""Adaptive conformal inference (Gibbs and Candès, 2021), over a sliding window of scores."""

import math
import threading
from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from coverfold.calibration.pending import Pending, key_of, row_keys
from coverfold.calibration.ranking import sets_above
from coverfold.calibration.ranks import Calibration, rows_needed, significance
from coverfold.calibration.widening import Widening
from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.estimators.conformal_forest import ConformalForest
from coverfold.estimators.conformal_partition import ConformalPartition
from coverfold.estimators.conformal_predictions import ConformalPredictions
from coverfold.estimators.conformal_regressor import ConformalRegressor
from coverfold.estimators.side_inputs import as_rows
from coverfold.inputs.checks import check_count, check_lengths, check_level
from coverfold.inputs.labels import learn_labels
from coverfold.scores.ball import Ball
from coverfold.scores.base import Queries
from coverfold.sets.prediction_sets import PredictionSets
from coverfold.sets.shapes import margin_over

_MODELS = (ConformalForest, ConformalPartition, ConformalPredictions, ConformalRegressor)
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
        """Forget the stream, and start again from the model's own calibration."""
        if not isinstance(self.model, _MODELS):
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
        """Change parameters, and start again."""
        return super().set_params(**params).reset()

    def predict_set(self, X: Any, /, *, ids: Any = None, **per_row: Any) -> PredictionSets:
        """Issue sets at the running level, and remember it for these rows.

        `update` knows a row again by its values, or by `ids`, one label a row, if both calls are given them.
        Other keywords, such as `strata`, go to the model.
        """
        queries, keys = self._read(X, ids, per_row)
        threshold, level = self._threshold(), check_level(self.confidence_level)
        names = self.model.response_names_
        if queries is not None:
            sets = sets_above(queries, np.full(len(keys), threshold), level, names)
        elif 0 < 1 - threshold < 1:
            sets = self._plain.predict_set(X, 1 - threshold, **per_row)
            sets.confidence_level = level
        else:
            centres = self.model.predict(X)
            anywhere = Queries(Ball.of(self.model.manifold_, centres, centres), as_rows(centre=centres), None)
            sets = sets_above(
                anywhere, np.full(len(keys), np.inf if threshold > 0.5 else -np.inf), level, names
            )
        with _lock:
            self.pending_ = self.pending_.added(keys, threshold, self.max_pending)
        return sets

    def p_value(self, X: Any, y: Any, /, **per_row: Any) -> Array:
        """Each response's p-value among the latest scores. Its set holds it if p > 1 − `level_`."""
        scores = self._scores(X, y, None, per_row)[0]
        return Calibration.of(self.recent_).p_value(scores) if self._window else scores

    def update(self, X: Any, y: Any, /, *, ids: Any = None, **per_row: Any) -> Self:
        """Learn from responses, in any order and after any delay.

        Each row is judged by the set that it was issued, or by the present one if it was issued none.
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
        require(isinstance(self.model, _MODELS), "a conformal model inside the online one")
        check_count("max_pending", self.max_pending)
        require_array("recent scores", self.recent_, np.float64, None)
        require(math.isfinite(self.level_), "a finite level")
        require_constants(self, "misses_in_window_", "rows_per_step_")

    @property
    def _plain(self) -> Any:
        """The model without its wider sets outside the data, since a stream's misses say what is needed."""
        model = holder = copy(self.model)
        if isinstance(model, ConformalRegressor):
            model._fit_marks = None
            holder = model.calibration_ = copy(model.calibration_)
        for name, part in vars(holder).items():
            if isinstance(part, Widening):
                vars(holder)[name] = replace(part, widens=False)
        return model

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

    def _threshold(self) -> float:
        """The least score inside a set, or the greatest p-value outside."""
        if self._has_scores:
            return float(Calibration.of(self.recent_).threshold(self.level_))
        least = Calibration.of(self.recent_).threshold(self.level_) if self._window else 1 - self.level_
        # Rounded as the model will read it back from a level.
        return significance(1 - float(least)) if 0 < least < 1 else math.copysign(math.inf, least - 0.5)

    def _scores(self, X: Any, y: Any, ids: Any, per_row: dict[str, Any]) -> tuple[Array, Array]:
        """The responses' scores, of the kind that the window holds, and the rows' keys."""
        (queries, keys), points = self._read(X, ids, per_row), self.model._read_responses(y)
        check_lengths(X=len(keys), y=len(points))
        return self._plain.p_value(X, y, **per_row) if queries is None else queries.scores(points), keys

    def _read(self, X: Any, ids: Any, per_row: dict[str, Any]) -> tuple[Queries | None, Array]:
        """The rows' score functions, if the window holds such scores, and the rows' keys."""
        model, queries = self.model, None
        if self._has_scores:
            model.ranking_.by_stratum(0, per_row.get("strata"), per_row.get("likelihood_ratio"))
        given = {name: value for name, value in per_row.items() if name not in ("strata", "likelihood_ratio")}
        if isinstance(model, ConformalPartition):
            rows = model._read_queries(X)
        else:
            queries = model._queries(
                model._read_queries(X) if isinstance(model, ConformalForest) else X, **given
            )
            rows = queries.rows
        if ids is None:
            keys = row_keys(rows)
        else:
            labels, codes = learn_labels(ids, len(rows), "ids")
            keys = np.array([key_of(label.encode()) for label in labels], np.int64)[codes]
        return queries if self._has_scores else None, keys
