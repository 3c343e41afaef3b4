"""Regression with confidence regions for the true mean."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.blas import serial_blas
from coverfold.compute.errors import InputWarning
from coverfold.compute.outcomes import warn
from coverfold.compute.threads import thread_count
from coverfold.estimators.base import ManifoldEstimator, all_or_nothing
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.inputs.checks import check_level, generator
from coverfold.learners.features import Features
from coverfold.learners.trees.outliers import GROSS, find_outliers
from coverfold.manifolds import Manifold
from coverfold.regions.diagnostics import outside_data
from coverfold.regions.mean_fitting import fit_mean
from coverfold.regions.mean_model import MeanModel
from coverfold.regions.region import GaussianRegion
from coverfold.regions.weighted_means import tangent_covariance

_MOST_CURVED = 256  # Coordinates of an embedding. A region's memory grows with their square.


class ForestRegressor(ManifoldEstimator):
    """A regressor whose confidence regions are about the true mean. It needs no tuning.

    A forest ranks the columns. A penalised series follows the mean along those that matter, with jumps
    where the data show them. A second forest corrects the series and widens the region where it fits badly.
    The noise may vary with `X`. Coverage is measured on simulations, not proved.

    Parameters
    ----------
    manifold : Manifold, optional
        Where the responses lie. The prediction is the projection of their mean in the embedding.
    periodic : dict, optional
        The period of each covariate, by name or position, that wraps.
    random_state : int or generator, optional
        Seeds the forests.
    n_jobs : int
        Threads; -1 is every core.

    Attributes
    ----------
    left_out_ : tuple of int
        The rows whose responses were gross outliers, such as codes for missing. `fit` warns of them.

    Examples
    --------
    >>> model = cf.ForestRegressor(random_state=0).fit(X, y)
    >>> model.confidence_region([[0.5, 0.5]]).contains([5.0])
    True
    """

    values_: Array
    features_: Features
    centre_: Array
    scales_: Array
    model_: MeanModel
    left_out_: tuple[int, ...] = ()

    def __init__(
        self,
        *,
        manifold: Manifold | None = None,
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.manifold = manifold
        self.periodic = periodic
        self.random_state = random_state
        self.n_jobs = n_jobs

    @gathers
    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Learn the mean of `y` from independent rows.

        Parameters
        ----------
        X : array or frame of shape (n, columns)
        y : array or frame of n responses

        Returns
        -------
        self

        Examples
        --------
        >>> cf.ForestRegressor(random_state=0).fit(X, y).n_features_in_
        2
        """
        thread_count(self.n_jobs)
        rng = generator(self.random_state)
        self.values_, points = self._read_training(X, y)
        self.features_ = Features.learn(self.covariates_, self.values_)
        embedded = self.manifold_.embed(points)
        self.left_out_ = _gross_outliers(self.features_.expand(self.values_), embedded, self.n_jobs)
        if self.left_out_:
            cause = (
                f"the response errs over {GROSS:.0f} times as much as ordinary ones do, "
                f"so it is left out of the mean; left_out_ lists all {len(self.left_out_)}"
            )
            warn(InputWarning(cause, self.left_out_[0], "y"))
            self.values_, embedded = (
                np.delete(part, self.left_out_, axis=0) for part in (self.values_, embedded)
            )
        self.centre_, self.scales_, targets = _standardise(embedded)
        with serial_blas():
            self.model_ = fit_mean(self.features_.expand(self.values_), targets, rng, self.n_jobs)
        return self

    @by_partition
    def predict(self, X: Any) -> Array:
        """The estimated mean at each row of `X`.

        Parameters
        ----------
        X : array or frame of shape (m, columns)

        Returns
        -------
        array of m points

        Examples
        --------
        >>> model = cf.ForestRegressor(random_state=0).fit(X, y)
        >>> model.predict([[0.2, 0.5], [0.8, 0.5]]).round()
        array([2., 8.])
        """
        queries = self._read_queries(X)
        return self.manifold_.project(self._embedded_means(self.features_.expand(queries)))

    @gathers
    def weights(self, X: Any) -> Any:
        """The weights on the training rows, whose product with `y` is `predict(X)`.

        Rows sum to 1. The weights are signed, were chosen with `y`, and are hardly ever 0. On a manifold they
        apply in the embedding.

        Parameters
        ----------
        X : array or frame of shape (m, columns)

        Returns
        -------
        scipy.sparse.csr_array of shape (m, n)

        Examples
        --------
        >>> model = cf.ForestRegressor(random_state=0).fit(X, y)
        >>> np.allclose(model.weights(X[:3]) @ y, model.predict(X[:3]))
        True
        """
        queries = self._read_queries(X)
        with serial_blas():
            parts = self.model_.weights(self.features_.expand(queries))
            weights = sparse.hstack([sparse.csr_array(part) for _, part in parts], format="csr")
        count = len(self.values_) + len(self.left_out_)
        rows = np.delete(np.arange(count), list(self.left_out_))
        return sparse.csr_array((weights.data, rows[weights.indices], weights.indptr), (len(queries), count))

    @gathers
    def confidence_region(self, X: Any, confidence_level: float = 0.95) -> GaussianRegion:
        """A joint region for the true means at the rows of `X`. A new response varies far more.

        Parameters
        ----------
        X : array or frame of shape (m, columns)
        confidence_level : float

        Returns
        -------
        GaussianRegion

        Examples
        --------
        >>> model = cf.ForestRegressor(random_state=0).fit(X, y)
        >>> model.confidence_region(X[:3], confidence_level=0.9).intervals().shape
        (3, 2)
        """
        level, queries = check_level(confidence_level), self._read_queries(X)
        if not len(queries):
            raise ValueError("X has no rows, but a region needs at least one point")
        if len(self.centre_) > _MOST_CURVED and not self.manifold_.is_euclidean:
            raise ValueError(
                f"{self.manifold_!r} is embedded in {len(self.centre_):,} coordinates, and a region on a "
                f"manifold is made in at most {_MOST_CURVED}; fit the coordinates as plain outputs instead"
            )
        features = self.features_.expand(queries)
        with serial_blas():
            factor, weights = self.model_.errors(features, self._sources, self.scales_)
        means = self._embedded_means(features)
        terms = partial(self.model_.row_terms, features, self._sources, self.scales_)
        sizes, dof_per_row = abs(means) + abs(self.centre_), self.model_.dof_per_row
        covariance = tangent_covariance(self.manifold_, means, factor, weights, terms, sizes, dof_per_row)
        outside = partial(outside_data, self.values_, queries, self.covariates_.periods)
        describe = partial(_describe_points, self.model_, features, outside)
        estimate = self.manifold_.project(means)
        return GaussianRegion(self.manifold_, estimate, covariance, level, describe, self.response_names_)

    def _check_state(self) -> None:
        super()._check_state()
        series = self.model_.series
        require_array("values", self.values_, np.float64, len(self.model_.residuals), len(self.covariates_))
        rows = (-1, *self.left_out_, len(self.values_) + len(self.left_out_))
        require(all(a < b for a, b in pairwise(rows)), "rising numbers of the rows that were left out")
        require_array("centre", self.centre_, np.float64, self.manifold_._embedding_size)
        require_array("scales", self.scales_, np.float64, len(self.centre_))
        require(self._sources[-1] + 1 == len(series.noise), "an output for each column that varies")
        require(self.features_.width == len(self.covariates_), "features of the model's covariates")
        require(len(self.features_) == series.terms.axes.directions.shape[1], "axes along the features")

    def _embedded_means(self, features: Array) -> Array:
        return self.centre_ + self.model_.predict(features, self.n_jobs)[:, self._sources] * self.scales_

    @property
    def _sources(self) -> Array:
        """Which of the model's outputs gives each column of the embedding."""
        return np.maximum(np.cumsum(self.scales_ > 0) - 1, 0)


def _describe_points(model: MeanModel, features: Array, outside: Callable[[], Array]) -> dict[str, Array]:
    squares = sum((part**2).sum(axis=1) for _, part in model.weights(features))
    return {"outside_data": outside(), "effective_voters": 1 / np.asarray(squares)}


def _gross_outliers(features: Array, embedded: Array, n_jobs: int | None) -> tuple[int, ...]:
    offsets = abs(embedded - np.quantile(embedded, 0.5, axis=0, method="lower"))
    # Each column in its own unit, which rounding must not set.
    columns = zip(offsets.T, (offsets > 1e-10 * abs(embedded)).T, strict=True)
    sizes = np.array([np.median(column[apart]) if apart.any() else np.inf for column, apart in columns])
    with np.errstate(over="ignore"):
        standard = (embedded / sizes).clip(-1e100, 1e100)
    excess = find_outliers(features, standard, None, n_jobs).excess
    return tuple(np.flatnonzero(excess > GROSS).tolist())


def _standardise(embedded: Array) -> tuple[Array, Array, Array]:
    """Each column's centre and scale, and the standardised columns that vary: or zeros, if none does."""
    centre = embedded[0] + (embedded - embedded[0]).mean(axis=0)  # Exact for a constant.
    offsets = embedded - centre
    scales = abs(offsets).max(axis=0)
    varying = scales > 0
    scales[varying] *= (offsets[:, varying] / scales[varying]).std(axis=0)  # Squares cannot overflow.
    return centre, scales, offsets[:, varying] / scales[varying] if varying.any() else offsets[:, :1]
