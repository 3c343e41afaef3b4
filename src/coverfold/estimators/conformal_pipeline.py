"""A scikit-learn pipeline that passes on every answer of its last step."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from coverfold.compute.outcomes import warn
from coverfold.estimators.set_estimator import SetEstimator
from coverfold.inputs.responses import Names
from coverfold.manifolds import Manifold


def _passed_on(method: Callable[..., Any]) -> Any:
    """The last step's method of the same name, on transformed rows."""
    name = method.__name__

    @wraps(inspect.unwrap(method), updated=())
    def call(self: "ConformalPipeline", X: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._last, name)(self._transformed(X), *args, **kwargs)

    return available_if(lambda pipeline: hasattr(pipeline._last, name))(call)


class ConformalPipeline(Pipeline):
    """A `Pipeline` that ends in a conformal estimator, and gives its sets, intervals and other answers.

    `ConformalPipeline(pipeline.steps)` shares the steps of a plain one, fitted or not.

    Parameters
    ----------
    steps, transform_input, memory, verbose
        As for scikit-learn's `Pipeline`.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> model = cf.ConformalPipeline([("pca", PCA(2)), ("sets", cf.ConformalForest())]).fit(X, y)
    >>> model.predict_interval(X[:3]).shape
    (3, 2)
    """

    takes_predictions: ClassVar[bool] = False
    ask = _passed_on(SetEstimator.ask)
    p_value = _passed_on(SetEstimator.p_value)
    predict_set = _passed_on(SetEstimator.predict_set)
    predict_interval = _passed_on(SetEstimator.predict_interval)
    predict_quantiles = _passed_on(SetEstimator.predict_quantiles)
    cdf = _passed_on(SetEstimator.cdf)
    log_density = _passed_on(SetEstimator.log_density)
    sample = _passed_on(SetEstimator.sample)
    probability = _passed_on(SetEstimator.probability)

    def fit(self, X: Any, y: Any = None, **params: Any) -> "ConformalPipeline":
        """Fit every step. It warns if an earlier step learns from responses that the last one ranks.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        **params
            As for `Pipeline.fit`, such as `sets__groups=` for a last step that is named "sets".

        Returns
        -------
        The pipeline itself.

        Examples
        --------
        >>> cf.ConformalPipeline([("sets", cf.ConformalForest())]).fit(X, y).predict_set(X[:2])
        <2 prediction sets at 90% on Euclidean(n=None)>
        """
        super().fit(X, y, **params)
        ranks = getattr(self._last, "calibration_size", None) != 0
        for name, step in self[:-1].get_params().items():
            if ranks and _is_supervised(step):
                warn(
                    f"the step {name!r} learnt from the ranked rows' responses, so the sets may cover too "
                    "little; set calibration_size=0, and call conformalize on other rows"
                )
        return self

    def conformalize(self, X: Any, y: Any, **per_row: Any) -> "ConformalPipeline":
        """Calibrate the last step on rows that no step has seen.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        **per_row
            As for the last step's `conformalize`.

        Returns
        -------
        The pipeline itself.

        Examples
        --------
        >>> model = cf.ConformalPipeline([("sets", cf.ConformalForest(calibration_size=0))])
        >>> len(model.fit(X[:100], y[:100]).conformalize(X[100:], y[100:])[-1].ranking_)
        100
        """
        self._last.conformalize(self._transformed(X), y, **per_row)
        return self

    @property
    def manifold_(self) -> Manifold:
        """Where the responses lie."""
        return self._last.manifold_

    @property
    def response_names_(self) -> Names:
        """The names of the response's columns, if it had any."""
        return self._last.response_names_

    @property
    def _last(self) -> Any:
        return with_answers(self.steps[-1][1])

    def _transformed(self, X: Any) -> Any:
        for _, step in self.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
        return X


def with_answers(model: Any) -> Any:
    """A plain pipeline as a `ConformalPipeline` with the same steps, and any other model as it is."""
    is_plain = isinstance(model, Pipeline) and not isinstance(model, ConformalPipeline)
    return ConformalPipeline(model.steps) if is_plain else model


def _is_supervised(step: Any) -> bool:
    # A selector's tags do not say whether it reads y. Only one that selects by variance does not.
    if hasattr(step, "get_support"):
        return not hasattr(step, "variances_")
    return (
        isinstance(step, TransformerMixin)
        and isinstance(step, BaseEstimator)
        and get_tags(step).target_tags.required
    )
