"""Prediction sets around any fitted model."""

from collections.abc import Callable, Mapping
from functools import partial
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import _safe_indexing

from coverfold.calibration.query import SplitQuery
from coverfold.calibration.ranking import Ranking
from coverfold.compute.arrays import Array, require
from coverfold.estimators.base import ManifoldEstimator
from coverfold.estimators.calibration_rows import periods_of
from coverfold.estimators.conformal_predictions import ConformalPredictions
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.estimators.leaks import fit_marks, refuse_refitted, refuse_training_rows
from coverfold.estimators.set_estimator import SetEstimator
from coverfold.inputs.responses import by_name
from coverfold.inputs.samples import Samples, joined
from coverfold.inputs.side_inputs import if_readable
from coverfold.manifolds import Manifold
from coverfold.scores.base import Score

_OWN_SHAPES = {"samples": "sample", "log_density": "log_density"}  # With the method that each needs
_DRAWS = 256


class ConformalRegressor(SetEstimator):
    """Prediction sets around a fitted model, which is never refitted or changed.

    Parameters
    ----------
    estimator
        Has a `predict`, or is a function; it gets `X` just as it was passed, and may return `Samples`. One of
        this library's estimators lends its `manifold` and `periodic`.
    shape
        As for `ConformalPredictions`, or from the model's own uncertainty. "samples" calibrates the draws of
        its `sample(X, n)`, and "log_density" gives level sets of its `log_density(X, y)`.
    manifold, calibration_size, split, periodic, random_state, n_jobs
        As for `ConformalPredictions`.

    Attributes
    ----------
    calibration_ : ConformalPredictions
        The calibration of the estimator's predictions.

    Examples
    --------
    >>> model = cf.ConformalRegressor(lambda X: 10 * X[:, 0], shape="ball").conformalize(X, y)
    >>> model.predict_set(X[:1]).volume().round()
    array([3.])
    """

    _allows_missing = True
    calibration_: ConformalPredictions
    _fit_marks: list[Any] | None = None  # They mean nothing in another process, so no file has them.

    def __init__(
        self,
        estimator: Any,
        manifold: Manifold | None = None,
        *,
        shape: str | Score = "density",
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
        """Calibrate on rows that the estimator was not trained on. `fit` is the same.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        **per_row
            `covariance`, `strata`, `groups` and `likelihood_ratio`, as for `coverfold.conformalize`.

        Returns
        -------
        The wrapper itself.

        Examples
        --------
        >>> len(cf.ConformalRegressor(lambda X: 10 * X[:, 0], shape="ball").conformalize(X, y).ranking_)
        200
        """
        settings = self.get_params(deep=False)
        del settings["estimator"]
        if method := self._own_method:
            if not hasattr(self.estimator, method):
                raise TypeError(f'shape="{self.shape}" needs an estimator with the method {method}')
            settings["shape"] = "density"
        predicted = self._predictions(X)
        if isinstance(self.estimator, ManifoldEstimator):
            settings["manifold"] = self.manifold or (self.estimator.manifold and self.estimator.manifold_)
            settings["periodic"] = periods_of(self.estimator, X) if self.periodic is None else self.periodic
            y = by_name(y, self.estimator.response_names_)
        refuse_training_rows(self.estimator, X, y, predicted)
        calibration = ConformalPredictions(**settings)
        calibration.fit(
            predicted, y, X=if_readable(X), **per_row, **self._own_density(X), predicts_from_X=True
        )
        self.calibration_, self.manifold_ = calibration, calibration.manifold_
        self.response_names_, self._fit_marks = calibration.response_names_, fit_marks(self.estimator)
        return self

    fit = conformalize  # The name that scikit-learn's tools call

    @property
    def score_(self) -> Score:
        """The fitted score."""
        return self._calibration().score_

    @property
    def ranking_(self) -> Ranking:
        """The ranked rows' scores. Its length is their number."""
        return self._calibration().ranking_

    @by_partition
    def predict(self, X: Any) -> Array:
        """The estimator's predictions.

        Parameters
        ----------
        X
            Covariates, one row a query.

        Returns
        -------
        One checked point a row.

        Examples
        --------
        >>> cf.ConformalRegressor(lambda X: X[:, 0], shape="ball").fit(X, y).predict(np.ones((1, 2)))
        array([1.])
        """
        return self._calibration().predict(self._predictions(X))

    def ask(self, X: Any, **per_row: Any) -> SplitQuery:
        return self._calibration().ask(self._predictions(X), X=X, **per_row, **self._own_density(X))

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
        method = getattr(self.estimator, self._own_method or "predict", self.estimator)
        require(callable(method), "a model inside the wrapper")
        require(self.calibration_.manifold_ == self.manifold_, "a calibration on the model's manifold")

    def _calibration(self) -> ConformalPredictions:
        if not hasattr(self, "calibration_"):
            raise NotFittedError("call conformalize(X, y) first, on rows that the estimator has not seen")
        return self.calibration_

    def _check_current(self) -> None:
        refuse_refitted(self.estimator, self._fit_marks)

    @property
    def _own_method(self) -> str | None:
        return _OWN_SHAPES.get(self.shape) if isinstance(self.shape, str) else None

    def _own_density(self, X: Any) -> dict[str, Any]:
        if self._own_method != "log_density":
            return {}
        return {"own_density": partial(_log_density, self.estimator, X)}

    def _predictions(self, X: Any) -> Any:
        sample = self._own_method and getattr(self.estimator, "sample", None)
        predict = sample or getattr(self.estimator, "predict", self.estimator)
        if not callable(predict):
            raise TypeError(f"estimator must have a predict method or be a function; got {self.estimator!r}")
        # Most models refuse an empty table, so they are not asked.
        if hasattr(self, "manifold_") and getattr(X, "shape", ())[:1] == (0,):
            none = np.empty((0, 1, *self.manifold_.shape))
            return Samples(none) if self.calibration_.most_members_ else none[:, 0]
        if sample:
            return _draws(sample, X)
        found = predict(X)
        if self._own_method and not isinstance(found, Samples):
            return Samples(np.asarray(found)[:, None])
        return found


def _draws(sample: Callable[..., Any], X: Any) -> Samples:
    """A model that takes a seed is asked one row at a time, so that no row's draws depend on its batch."""

    def draw(rows: Any, **seed: int) -> Samples:
        if isinstance(found := sample(rows, _DRAWS, **seed), Samples):
            return found
        if (found := Samples(found)).points.shape[1] != _DRAWS:
            raise ValueError(
                f"sample(X, {_DRAWS}) must return (rows, {_DRAWS}, *shape) points; got {found.points.shape}"
            )
        return found

    count = X.shape[0] if hasattr(X, "shape") else len(X)
    if count and "random_state" in signature(sample).parameters:
        return joined(*(draw(_safe_indexing(X, [row]), random_state=0) for row in range(count)))
    return draw(X)


def _log_density(estimator: Any, X: Any, rows: Array, points: Array) -> Any:
    return estimator.log_density(_safe_indexing(X, rows), points)
