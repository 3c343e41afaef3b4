"""Regression with confidence regions for the true mean."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from coverfold.compute.arguments import check_level, generator
from coverfold.compute.arrays import Array, require, require_array, require_indices
from coverfold.compute.blas import serial_blas
from coverfold.compute.errors import InputWarning
from coverfold.compute.outcomes import warn
from coverfold.compute.threads import thread_count
from coverfold.estimators.base import ManifoldEstimator, all_or_nothing
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.inputs.design import Design
from coverfold.inputs.settings import read_settings
from coverfold.learners.features import Features
from coverfold.learners.series.family import Family, crowded_range, learn_range, unseen_event
from coverfold.learners.series.fitting import Problem, relevance_of, standardise
from coverfold.learners.trees.outliers import GROSS, find_outliers
from coverfold.manifolds import Manifold
from coverfold.regions.fitted_mean import FittedMean
from coverfold.regions.mean_fitting import fit_mean
from coverfold.regions.mean_model import MeanModel
from coverfold.regions.region import GaussianRegion

_NO_EVENTS = 1.5  # Over the rows. Two such standard errors give the rule of three.
_MOST_CURVED = 256  # Coordinates of an embedding. A region's memory grows with their square.


class ForestRegressor(ManifoldEstimator):
    """A regressor whose confidence regions are about the true mean. It needs no tuning.

    A penalised series follows the mean, with jumps where the data show them. Where the mean is rough, a
    forest and boosted trees take a share, and their disagreement with the series widens the region. The noise
    may vary with `X`, and neighbouring rows may share theirs. Chances and counts stay in their range.
    Coverage is measured on simulations, not proved.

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

    _allows_missing = True
    values_: Array
    features_: Features
    centre_: Array
    scales_: Array
    model_: MeanModel
    left_out_: tuple[int, ...] = ()
    # Each row of the table's place in `values_`, or −1. Without it, they are all there, in order.
    rows_: Array | None = None
    range_: Manifold | None = None  # Where the means lie, if the responses showed it
    substitutes_: int = 16  # The values that are tried in place of an unknown one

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
    def fit(self, X: Any, y: Any, groups: Any = None, time: Any = None, sample_weight: Any = None) -> Self:
        """Learn the mean of `y`. Rows in time order are noticed from their residuals.

        Parameters
        ----------
        X : array or frame of shape (n, columns)
            It may have missing values.
        y : array or frame of n responses
        groups : array of n labels, optional
            Rows with one label may share their noise, as a patient's visits do.
        time : array of n dates or numbers, optional
            For rows that are out of order, or unevenly spaced. Each of the `groups` is a series of its own.
        sample_weight : array of n numbers, optional
            How much each row counts, on any scale.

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
        values, points = self._read_training(X, y)
        embedded = self.manifold_.embed(points)
        design = Design.read(values[:, self.covariates_.is_label], embedded, groups, time, sample_weight)
        design = design.without_copies(values, embedded, self.covariates_.is_label)
        self.features_ = Features.learn(self.covariates_, values[design.rows])
        features = self.features_.expand(values)
        outliers = _gross_outliers(features[design.rows], embedded[design.rows], self.n_jobs)
        self.left_out_ = tuple(np.sort(design.rows[outliers]).tolist())
        if self.left_out_:
            cause = (
                f"the response errs over {GROSS:.0f} times as much as ordinary ones do, "
                f"so it is left out of the mean; left_out_ lists all {len(self.left_out_)}"
            )
            warn(InputWarning(cause, self.left_out_[0], "y"))
            design = design.among(np.delete(design.rows, outliers))
        self.rows_ = np.full(len(values), -1)
        self.rows_[design.rows] = np.arange(len(design.rows))
        self.values_, features, embedded = (part[design.rows] for part in (values, features, embedded))
        self.range_ = learn_range(points[design.rows]) if self.manifold is None else None
        space = self.manifold_ if self.range_ is None else self.range_
        self.centre_, self.scales_, targets = standardise(embedded)
        with serial_blas():
            relevance = relevance_of(features, targets, rng, self.n_jobs)
            if family := Family.of(space, embedded):
                self.centre_, self.scales_, targets = np.zeros(1), np.ones(1), embedded
            problem = Problem(features, targets, design, family, relevance, self.n_jobs)
            coded = Features.learn(self.covariates_, self.values_, coded=True)
            self.model_ = fit_mean(problem, self.values_, coded, rng)
        if size := unseen_event(space, embedded):
            # No row shows an event, but one may be too rare to have come.
            count = design.weights.sum() if design.clusters is None else design.clusters[-1] + 1
            self.scales_ = np.array([size])
            self.model_ = replace(self.model_, omitted=np.array([_NO_EVENTS / count]), bias_doubt=0.0)
        if self.manifold is None and not family:
            errors = self.model_.residuals[:, self._mean.sources] * self.scales_
            self.range_ = crowded_range(points[design.rows], errors, self.range_)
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
        return self._mean.predict(queries)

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
            weights = self.model_.weights(self._mean.points(queries))
        return sparse.csr_array(weights if self.rows_ is None else weights[:, self.rows_] * (self.rows_ >= 0))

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
        level, queries = check_level(confidence_level), self._read_for_region(X)
        return self._mean.region(queries, level)

    @gathers
    def partial_dependence(self, X: Any, settings: Any, confidence_level: float = 0.95) -> GaussianRegion:
        """A joint region for the mean's average over the rows of `X`, with some columns set to given values.

        Its contrasts are average effects, and its band is that of an effect curve. They are causal only if
        `X` holds every confounder.

        Parameters
        ----------
        X : array or frame of shape (m, columns)
            The rows to average over, which are taken as fixed.
        settings : dict or frame
            For some columns, by name or position, equally many values. Each row of them gives one average.
            With no columns, the one average is over `X` as it is.
        confidence_level : float

        Returns
        -------
        GaussianRegion

        Examples
        --------
        >>> model = cf.ForestRegressor(random_state=0).fit(X, y)
        >>> model.partial_dependence(X, {0: [0.2, 0.8]}).contrast([-1, 1]).contains([6])
        True
        """
        level, queries = check_level(confidence_level), self._read_for_region(X)
        columns, rows, labels = read_settings(self.covariates_, settings)
        region = self._mean.averages(queries, columns, rows, level)
        region._labels = labels
        return region

    def _check_state(self) -> None:
        super()._check_state()
        series, count = self.model_.series, len(self.model_.residuals)
        require_array("values", self.values_, np.float64, count, len(self.covariates_))
        if self.rows_ is not None:
            require_array("rows", self.rows_, np.int64, None)
            require_indices("rows", self.rows_ + 1, count + 1)
        rows = (-1, *self.left_out_, 0 if self.rows_ is None else len(self.rows_))
        require(all(a < b for a, b in pairwise(rows)), "rising numbers of the rows that were left out")
        require_array("centre", self.centre_, np.float64, self.manifold_._embedding_size)
        require_array("scales", self.scales_, np.float64, len(self.centre_))
        require(self._mean.space.shape == self.manifold_.shape, "a range for the responses")
        require(0 <= self.substitutes_ <= 256, "a few substitutes")
        require(self._mean.sources[-1] + 1 == len(series.noise), "an output for each column that varies")
        for features in (self.features_, *([self.model_.trees.features] if self.model_.trees else [])):
            require(features.width == len(self.covariates_), "features of the model's covariates")
        require(len(self.features_) == series.terms.axes.directions.shape[1], "axes along the features")

    def _read_for_region(self, X: Any) -> Array:
        queries = self._read_queries(X)
        if not len(queries):
            raise ValueError("X has no rows, but a region needs at least one point")
        if len(self.centre_) > _MOST_CURVED and not self.manifold_.is_euclidean:
            raise ValueError(
                f"{self.manifold_!r} is embedded in {len(self.centre_):,} coordinates, and a region on a "
                f"manifold is made in at most {_MOST_CURVED}; fit the coordinates as plain outputs instead"
            )
        return queries

    @property
    def _mean(self) -> FittedMean:
        space = self.manifold_ if self.range_ is None else self.range_
        return FittedMean(
            self.model_,
            self.covariates_,
            self.features_,
            self.values_,
            space,
            self.response_names_,
            self.centre_,
            self.scales_,
            self.substitutes_,
            self.n_jobs,
        )


def _gross_outliers(features: Array, embedded: Array, n_jobs: int | None) -> Array:
    offsets = abs(embedded - np.quantile(embedded, 0.5, axis=0, method="lower"))
    # Each column in its own unit, which rounding must not set.
    columns = zip(offsets.T, (offsets > 1e-10 * abs(embedded)).T, strict=True)
    sizes = np.array([np.median(column[apart]) if apart.any() else np.inf for column, apart in columns])
    with np.errstate(over="ignore"):
        standard = (embedded / sizes).clip(-1e100, 1e100)
    excess = find_outliers(features, standard, None, n_jobs).excess
    return np.flatnonzero(excess > GROSS)
