"""Prediction sets around any fitted model, or around its saved predictions."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from coverfold.calibration.ranking import Ranking
from coverfold.compute.arrays import Array, require
from coverfold.estimators.base import ManifoldEstimator
from coverfold.estimators.conformal_predictions import ConformalPredictions
from coverfold.estimators.lazy import by_partition, gathers, sets_by_partition
from coverfold.estimators.leaks import fit_marks, refuse_refitted, refuse_trained
from coverfold.estimators.side_inputs import (
    if_readable,
    periods_of,
)
from coverfold.inputs.responses import by_name
from coverfold.manifolds import Manifold
from coverfold.scores.base import Queries
from coverfold.sets.prediction_sets import PredictionSets


def conformalize(
    manifold: Manifold | None,
    predicted: Any,
    observed: Any,
    *,
    shape: str = "density",
    X: Any = None,
    covariance: Any = None,
    periodic: Mapping[Any, float] | None = None,
    strata: Any = None,
    groups: Any = None,
    likelihood_ratio: Any = None,
    calibration_size: float | str = "auto",
    split: str = "blocks",
    random_state: Any = None,
    n_jobs: int | None = -1,
) -> ConformalPredictions:
    """Calibrate sets on a model's predictions for rows that it was not trained on.

    Parameters
    ----------
    manifold
        Where the responses lie. `None` is Euclidean.
    shape
        "density" learns the errors' distribution, "ellipsoid" their covariance, and "ball" nothing.
    X, periodic
        Covariates that tell how a prediction errs, such as a lead time, and the periods of any angles.
    covariance
        The model's own for each row, in the tangent coordinates at its prediction. An ellipsoid scales it
        and learns nothing; a density starts from it.
    strata, groups, likelihood_ratio, split
        As for `ConformalForest`.
    calibration_size
        The rows to rank, where the others learn a shape: a share, a count, or "auto", which is half of
        them up to 2,500 and about 25√n of more. With under 40 rows, "auto" ranks all and learns nothing.
    """
    return ConformalPredictions(
        manifold,
        shape=shape,
        calibration_size=calibration_size,
        split=split,
        periodic=periodic,
        random_state=random_state,
        n_jobs=n_jobs,
    ).fit(
        predicted,
        observed,
        X=X,
        covariance=covariance,
        strata=strata,
        groups=groups,
        likelihood_ratio=likelihood_ratio,
    )


class ConformalRegressor(ManifoldEstimator):
    """Prediction sets around a fitted model, which is never refitted or changed.

    `estimator` has a `predict`, or is a function; it gets `X` just as it was passed. One of this library's
    estimators lends its `manifold` and `periodic`. The other parameters are those of `conformalize`, whose
    result is kept as `calibration_`.
    """

    _allows_missing = True
    calibration_: ConformalPredictions
    _fit_marks: list[Any] | None = None  # They mean nothing in another process, so no file has them.

    def __init__(
        self,
        estimator: Any,
        manifold: Manifold | None = None,
        *,
        shape: str = "density",
        calibration_size: float | str = "auto",
        split: str = "blocks",
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.estimator, self.manifold, self.shape = estimator, manifold, shape
        self.calibration_size, self.split = calibration_size, split
        self.periodic, self.random_state, self.n_jobs = periodic, random_state, n_jobs

    @gathers
    def conformalize(self, X: Any, y: Any, **per_row: Any) -> Self:
        """Calibrate on rows that the estimator was not trained on.

        The keywords are `covariance`, `strata`, `groups` and `likelihood_ratio`.
        """
        settings = self.get_params(deep=False)
        del settings["estimator"]
        predicted = self._ask(X)
        if isinstance(self.estimator, ManifoldEstimator):
            settings["manifold"] = self.manifold or self.estimator.manifold_
            settings["periodic"] = periods_of(self.estimator, X) if self.periodic is None else self.periodic
            y = by_name(y, self.estimator.response_names_)
        self._refuse_learnt(X, y, predicted)
        calibration = ConformalPredictions(**settings)
        calibration._calibrate(predicted, y, if_readable(X), **per_row, predicts_from_X=True)
        self.calibration_, self.manifold_ = calibration, calibration.manifold_
        self.response_names_, self._fit_marks = calibration.response_names_, fit_marks(self.estimator)
        return self

    def fit(self, X: Any, y: Any, **per_row: Any) -> Self:
        """`conformalize`, under the name that scikit-learn's tools call."""
        return self.conformalize(X, y, **per_row)

    @property
    def ranking_(self) -> Ranking:
        """The ranked rows' scores. Its length is their number."""
        return self._calibration().ranking_

    @by_partition
    def predict(self, X: Any) -> Array:
        """The estimator's predictions, as checked points."""
        return self._calibration().predict(self._ask(X))

    @by_partition
    def p_value(self, X: Any, y: Any, **per_row: Any) -> Array:
        """The conformal p-value of each response. The keywords are those of `predict_set`."""
        self._check_estimator()
        return self._calibration().p_value(self._ask(X), y, X=X, **per_row)

    @sets_by_partition
    def predict_set(self, X: Any, confidence_level: float = 0.9, **per_row: Any) -> PredictionSets:
        """Each row's set. Give `covariance`, `strata` and `likelihood_ratio` if calibration had them."""
        self._check_estimator()
        return self._calibration().predict_set(self._ask(X), confidence_level, X=X, **per_row)

    def __sklearn_clone__(self) -> Self:
        """An uncalibrated copy around the same fitted estimator."""
        return type(self)(**self.get_params(deep=False))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_fit_marks": self._fit_marks and []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._fit_marks is not None:
            self._fit_marks = fit_marks(self.estimator)

    def _check_state(self) -> None:
        super()._check_state()
        require(callable(getattr(self.estimator, "predict", self.estimator)), "a model inside the wrapper")
        require(self.calibration_.manifold_ == self.manifold_, "a calibration on the model's manifold")

    def _queries(self, X: Any, covariance: Any = None) -> Queries:
        return self._calibration()._queries(self._ask(X), X, covariance)

    def _calibration(self) -> ConformalPredictions:
        if not hasattr(self, "calibration_"):
            raise NotFittedError("call conformalize(X, y) first, on rows that the estimator has not seen")
        return self.calibration_

    def _refuse_learnt(self, X: Any, y: Any, predicted: Any = None) -> None:
        if isinstance(self.estimator, ManifoldEstimator):
            self.estimator._refuse_learnt(X, y)
        else:
            refuse_trained(self.estimator, X, y, self._ask(X) if predicted is None else predicted)

    def _check_estimator(self) -> None:
        refuse_refitted(self.estimator, self._fit_marks)

    def _ask(self, X: Any) -> Any:
        ask = getattr(self.estimator, "predict", self.estimator)
        if not callable(ask):
            raise TypeError(f"estimator must have a predict method or be a function; got {self.estimator!r}")
        if hasattr(self, "manifold_") and getattr(X, "shape", ())[:1] == (0,):  # Most models refuse no rows.
            return np.empty((0, *self.manifold_.shape))
        return ask(X)
