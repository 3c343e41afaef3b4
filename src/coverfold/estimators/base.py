"""What every estimator does with its input."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array, require_array
from coverfold.compute.threads import thread_count
from coverfold.estimators.lazy import gathers
from coverfold.inputs.copies import row_hashes
from coverfold.inputs.covariates import Covariates
from coverfold.inputs.responses import Names, by_name, names_of, read_points, read_responses
from coverfold.manifolds import Manifold

Fit = TypeVar("Fit", bound=Callable[..., Any])


def all_or_nothing(fit: Fit) -> Fit:
    """Fit a copy and take over its state, so that a fit that fails leaves the older one whole."""

    @wraps(fit)
    def on_a_copy(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        vars(self).update(vars(fit(copy(self), *args, **kwargs)))
        return self

    return cast(Fit, on_a_copy)


class ManifoldEstimator(RegressorMixin, BaseEstimator):
    """Base of the estimators. Subclasses take the parameters `manifold` and `periodic`."""

    _allows_missing: ClassVar[bool] = False
    takes_predictions: ClassVar[bool] = False  # Whether its first argument is predictions, and not covariates
    shares_sets: ClassVar[bool] = False  # Whether many rows get the very same set
    manifold: Manifold | None
    periodic: Any
    n_jobs: int | None
    covariates_: Covariates
    manifold_: Manifold
    response_names_: Names = None
    learnt_rows_: Array | None = None  # Their hashes

    def _read_training(self, X: Any, y: Any) -> tuple[Array, Array]:
        """Learn `covariates_` and `manifold_`, and return both arguments as checked arrays."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        manifold, points = read_responses(self.manifold, y)
        covariates = Covariates.learn(X, self.periodic, manifold.embed(points))
        values = covariates.read(X, allow_missing=self._allows_missing)
        check_lengths(X=len(values), y=len(points))
        if not len(values):
            raise ValueError("X has no rows (0 samples)")
        self.covariates_, self.manifold_ = covariates, manifold
        self.response_names_, self.learnt_rows_ = names_of(y), row_hashes(values, points)
        return values, points

    def _check_state(self) -> None:
        """Require fitted attributes that were read from a file to agree with each other."""
        check_is_fitted(self)
        thread_count(self.n_jobs)
        if self.learnt_rows_ is not None:
            require_array("hashes", self.learnt_rows_, np.int64, None)

    def _read_queries(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.covariates_.read(X, allow_missing=self._allows_missing, reader=type(self).__name__)

    @property
    def n_features_in_(self) -> int:
        """The number of covariates seen in `fit`."""
        return len(self.covariates_)

    @property
    def feature_names_in_(self) -> Array:
        """The covariates' names, if `fit` saw a data frame."""
        if self.covariates_.names is None:
            raise AttributeError("the model was fitted on columns without names")
        return np.array(self.covariates_.names, dtype=object)

    @gathers
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the Fréchet variance that `predict` explains: R², for numbers.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        sample_weight
            One weight a row.

        Returns
        -------
        At most 1, and 0 for a model that always predicts the mean.

        Examples
        --------
        >>> cf.PNNRegressor(5).fit(X, y).score(X, y) > 0.5
        True
        """
        predicted, points = self.predict(X), read_points(self.manifold_, by_name(y, self.response_names_))
        check_lengths(X=len(predicted), y=len(points))
        weights = None if sample_weight is None else np.asarray(sample_weight, dtype=float)
        error, variance = (
            np.average(self.manifold_.distance(centre, points) ** 2, weights=weights)
            for centre in (predicted, self.manifold_.mean(points, weights))
        )
        return float(1 - error / variance) if variance else float(error == 0)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_missing
        tags.target_tags.multi_output = True
        return tags
