"""Regression with confidence regions for the true mean."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from coverfold.compute.arguments import check_level, generator
from coverfold.compute.arrays import Array, require, require_array, require_indices
from coverfold.compute.blas import serial_blas
from coverfold.compute.errors import InputWarning
from coverfold.compute.outcomes import warn
from coverfold.compute.threads import blocks, thread_count
from coverfold.estimators.base import ManifoldEstimator, all_or_nothing
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.inputs.copies import originals
from coverfold.inputs.design import Design
from coverfold.inputs.settings import read_settings
from coverfold.learners.features import Features
from coverfold.learners.series.family import Family, learn_range, unseen_event
from coverfold.learners.series.fitting import Problem, relevance_of, standardise
from coverfold.learners.trees.outliers import GROSS, find_outliers
from coverfold.manifolds import Manifold
from coverfold.regions.averages import average, stack
from coverfold.regions.diagnostics import outside_data
from coverfold.regions.mean_fitting import fit_mean
from coverfold.regions.mean_model import Estimates, MeanModel, Points
from coverfold.regions.propensity import Propensity, compared_columns
from coverfold.regions.region import GaussianRegion
from coverfold.regions.weighted_means import tangent_covariance

_BLOCK = 2048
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
    rows_: Array | None = (
        None  # Each row of the table's place in `values_`, or −1. By default they are in order.
    )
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
        if groups is None and time is None:
            rows = design.rows
            firsts = originals(values[rows], embedded[rows], design.weights, self.covariates_.is_label)
            design = design.among(rows[firsts])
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
        self.centre_, self.scales_, targets = standardise(embedded)
        with serial_blas():
            relevance = relevance_of(features, targets, rng, self.n_jobs)
            if family := Family.of(self._space, embedded):
                self.centre_, self.scales_, targets = np.zeros(1), np.ones(1), embedded
            problem = Problem(features, targets, design, family, relevance, self.n_jobs)
            coded = Features.learn(self.covariates_, self.values_, coded=True)
            self.model_ = fit_mean(problem, self.values_, coded, rng)
        if size := unseen_event(self._space, embedded):
            # No row shows an event, but one may be too rare to have come.
            count = design.weights.sum() if design.clusters is None else design.clusters[-1] + 1
            self.scales_ = np.array([size])
            self.model_ = replace(self.model_, omitted=np.array([_NO_EVENTS / count]))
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
        points = self._points(self._read_queries(X))
        return self._space.project(self._embedded(self.model_.predict(points, self.n_jobs)))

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
        points = self._points(self._read_queries(X))
        with serial_blas():
            weights = self.model_.weights(points)
        if self.rows_ is None:
            places = np.array(self.left_out_, int) - np.arange(len(self.left_out_))
            return sparse.csr_array(np.insert(weights, places, 0, axis=1))
        return sparse.csr_array(weights[:, self.rows_] * (self.rows_ >= 0))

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
        return self._region_at(self._points(self._read_for_region(X)), check_level(confidence_level))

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
        columns, rows = read_settings(self.covariates_, settings)
        queries[:, columns] = 0
        distinct, counts = _distinct_rows(queries)

        def at(row: Array) -> Estimates:
            distinct[:, columns] = row
            return self._average(distinct, counts, propensity)

        with serial_blas():
            propensity = self._propensity(columns) if columns else None
            found = stack([*map(at, rows)], self._average(*_distinct_rows(self.values_), None))
        return self._region(found, level, True)

    def _check_state(self) -> None:
        super()._check_state()
        series, count = self.model_.series, len(self.model_.residuals)
        require_array("values", self.values_, np.float64, count, len(self.covariates_))
        if self.rows_ is not None:
            require_array("rows", self.rows_, np.int64, None)
            require_indices("rows", self.rows_ + 1, count + 1)
        rows = (-1, *self.left_out_, count + len(self.left_out_) if self.rows_ is None else len(self.rows_))
        require(all(a < b for a, b in pairwise(rows)), "rising numbers of the rows that were left out")
        require_array("centre", self.centre_, np.float64, self.manifold_._embedding_size)
        require_array("scales", self.scales_, np.float64, len(self.centre_))
        require(self._space.shape == self.manifold_.shape, "a range for the responses")
        require(0 <= self.substitutes_ <= 256, "a few substitutes")
        require(self._sources[-1] + 1 == len(series.noise), "an output for each column that varies")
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

    def _points(self, values: Array) -> Points:
        return Points(values, self.features_.expand(values))

    def _estimate(self, points: Points, refitted: bool, propensity: Propensity | None = None) -> Estimates:
        found = self.model_.estimate(points, self._doubts(points.values), refitted=refitted)
        return propensity.adjust(found, points) if propensity else found

    def _average(self, values: Array, counts: Array, propensity: Propensity | None) -> Estimates:
        found = (
            (self._estimate(self._points(values[i]), True, propensity), counts[i] / counts.sum())
            for i in blocks(len(values), _BLOCK)
        )
        return average(found, len(self.model_.bias.correction))

    def _propensity(self, columns: list[int]) -> Propensity | None:
        coded = Features.learn(self.covariates_, self.values_, coded=True)
        return Propensity.fit(self.model_, self.features_, coded, self.values_, columns, self.n_jobs)

    def _doubts(self, values: Array) -> Array:
        """How far the levels could move with a label that is new, or a value of a column that had no gaps."""
        squares = np.zeros((len(values), len(self.model_.series.noise)))
        gaps, is_new = np.isnan(values), self.covariates_.is_new_label(values)
        for j in np.flatnonzero(gaps.any(axis=0)):
            known = np.sort(self.values_[~np.isnan(self.values_[:, j]), j])
            rows = np.flatnonzero(gaps[:, j] if len(known) == len(self.values_) else is_new[:, j])
            if len(rows) and len(known):
                tried = values[rows]
                levels = self.model_.levels(self._points(tried))
                for share in (np.arange(self.substitutes_) + 0.5) / self.substitutes_:
                    tried[:, j] = known[int(share * len(known))]
                    squares[rows] += (
                        self.model_.levels(self._points(tried)) - levels
                    ) ** 2 / self.substitutes_
        return np.sqrt(squares)

    def _region_at(self, points: Points, level: float) -> GaussianRegion:
        with serial_blas():
            found = self._estimate(points, False)
        outside = partial(outside_data, self.values_, points.values, self.covariates_.periods)
        describe = partial(_describe_points, self.model_, points, outside)
        # A copy, since the model may be fitted again before a contrast is asked for.
        refit = partial(copy(self)._refitted_region, points, level) if self.model_.refit else None
        return self._region(found, level, False, partial(self.model_.white_weights, points), describe, refit)

    def _refitted_region(self, points: Points, level: float, contrasts: Any) -> tuple[GaussianRegion, Any]:
        """The refit's region, and these CSR contrasts as they apply to it.

        Each treatment has its own copy of the points, so that no contrast depends on the others.
        """
        columns, copies = np.unique(compared_columns(contrasts, points.values), return_inverse=True)
        count = len(points.values)
        points = Points(*(np.tile(part, (len(columns), 1)) for part in points))
        with serial_blas():
            found = self._estimate(points, True)
            for k, column in enumerate(columns.tolist()):
                if column >= 0 and (propensity := self._propensity([column])):
                    found = propensity.adjust(
                        found, points, np.arange(len(points.values))[:, None] // count == k
                    )
        places = contrasts.indices + count * np.repeat(copies, np.diff(contrasts.indptr))
        shape = len(copies), len(points.values)
        return self._region(found, level, True), sparse.csr_array(
            (contrasts.data, places, contrasts.indptr), shape
        )

    def _region(
        self,
        found: Estimates,
        level: float,
        refitted: bool,
        row_weights: Callable[[], Iterator[tuple[slice, Array]]] | None = None,
        describe: Callable[[], dict[str, Array]] = dict,
        refit: Callable[[Any], tuple[GaussianRegion, Any]] | None = None,
    ) -> GaussianRegion:
        model, space, means = self.model_, self._space, self._embedded(found.means)
        if refitted and model.omitted is not None and not model.residuals.any():
            found.local[..., -1] = model.omitted  # No average or contrast cancels an event that never came.
        with serial_blas():
            sandwich = model.sandwich(refitted)
            factor, weights = model.errors(found, self._sources, self.scales_, refitted=refitted)
        row_weights = row_weights or partial(sandwich.weights, found.whitened)
        terms = partial(model.row_terms, row_weights, self._sources, self.scales_)
        sizes, dof = abs(means) + abs(self.centre_), (sandwich.dof_per_unit, sandwich.sketch_width)
        covariance = tangent_covariance(space, means, factor, weights, terms, sizes, *dof)
        names = self.response_names_
        return GaussianRegion(
            space, space.project(means), covariance, level, describe, names, family=model.family, refit=refit
        )

    def _embedded(self, outputs: Array) -> Array:
        return np.asarray(self.centre_ + outputs[:, self._sources] * self.scales_)

    @property
    def _space(self) -> Manifold:
        """Where the means lie."""
        return self.manifold_ if self.range_ is None else self.range_

    @property
    def _sources(self) -> Array:
        """Which of the model's outputs gives each column of the embedding."""
        return np.maximum(np.cumsum(self.scales_ > 0) - 1, 0)


def _distinct_rows(values: Array) -> tuple[Array, Array]:
    """With their counts. Rows are compared by their bytes, in which a gap equals a gap."""
    keys = np.ascontiguousarray(values).view(np.dtype((np.void, 8 * values.shape[1]))).ravel()
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    return values[firsts], counts


def _describe_points(model: MeanModel, points: Points, outside: Callable[[], Array]) -> dict[str, Array]:
    squares = sum((part**2).sum(axis=1) for _, part in model.white_weights(points))
    if model.family:
        squares = squares * model.family.slope(model.levels(points))[:, 0]
    return {"outside_data": outside(), "effective_voters": 1 / np.asarray(squares)}


def _gross_outliers(features: Array, embedded: Array, n_jobs: int | None) -> Array:
    offsets = abs(embedded - np.quantile(embedded, 0.5, axis=0, method="lower"))
    # Each column in its own unit, which rounding must not set.
    columns = zip(offsets.T, (offsets > 1e-10 * abs(embedded)).T, strict=True)
    sizes = np.array([np.median(column[apart]) if apart.any() else np.inf for column, apart in columns])
    with np.errstate(over="ignore"):
        standard = (embedded / sizes).clip(-1e100, 1e100)
    excess = find_outliers(features, standard, None, n_jobs).excess
    return np.flatnonzero(excess > GROSS)
