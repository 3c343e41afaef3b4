"""Regression on potential nearest neighbours."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from coverfold.compute.arguments import check_count, check_level, generator
from coverfold.compute.arrays import Array, require, require_array, require_constants, require_indices
from coverfold.compute.blas import serial_blas
from coverfold.compute.errors import InputError
from coverfold.compute.threads import blocks, map_blocks, map_threads, thread_count
from coverfold.estimators.base import ManifoldEstimator, all_or_nothing
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.inputs.design import Design
from coverfold.learners.features import Features
from coverfold.learners.neighbours.index import NeighbourIndex, normalise
from coverfold.learners.neighbours.random_trees import NonAdaptiveForest
from coverfold.learners.series.family import learn_range
from coverfold.learners.series.fitting import find_units
from coverfold.manifolds import Manifold
from coverfold.regions.region import GaussianRegion
from coverfold.regions.small_samples import Allowances
from coverfold.regions.weighted_means import embedded_means, weighted_mean_region

_WEIGHTS_PER_BLOCK = 2**21  # Even if every row votes.


class PNNRegressor(ManifoldEstimator):
    """A weighted mean of the k potential nearest neighbours (k-PNN), with weights that never see `y`.

    A row votes for a point when fewer than k other rows lie in the closed box that it spans with the point.
    This is the estimator of Shi, Bhattacharjee, Balasubramanian and Polonik. It is biased, so its region is
    about its own expectation: for the true mean, use `ForestRegressor`.

    Parameters
    ----------
    k : int
        1 gives layered nearest neighbours.
    weighting : "uniform", "forest" or callable
        Equal weights on the voters, those of a non-adaptive, non-bagged forest with leaves of k rows, or a
        rule. A rule takes the voters' `(voters, columns)` offsets from one point, and returns a weight of
        at least 0 for each, on any scale.
    manifold : Manifold, optional
        Where the responses lie. The prediction is the projection of their mean in the embedding.
    n_estimators : int
        The number of trees, for `weighting="forest"`.
    periodic : dict, optional
        The period of each covariate, by name or position, that wraps.
    random_state : int or generator, optional
        Seeds the trees.
    n_jobs : int
        Threads; -1 is every core.

    Examples
    --------
    >>> model = cf.PNNRegressor(k=5).fit(X, y)
    >>> model.expectation_region([[0.5, 0.5]]).contains([5.0])
    True
    """

    k_: int
    embedded_: Array
    index_: NeighbourIndex
    forest_: NonAdaptiveForest | None
    allowances_: tuple[int, float, float] = (30, 1.5, 0.5)  # As `Allowances` names them
    units_: Array | None = None  # Each row's cluster or block, if the rows are dependent
    range_: Manifold | None = None  # Where the means lie, if the responses turned out to be chances or counts

    def __init__(
        self,
        k: int = 5,
        *,
        weighting: str | Callable[[Array], Any] = "uniform",
        manifold: Manifold | None = None,
        n_estimators: int = 100,
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.k = k
        self.weighting = weighting
        self.manifold = manifold
        self.n_estimators = n_estimators
        self.periodic = periodic
        self.random_state = random_state
        self.n_jobs = n_jobs

    @gathers
    @all_or_nothing
    def fit(self, X: Any, y: Any, groups: Any = None, time: Any = None) -> Self:
        """Index the rows. Warns if there are so many columns that nearly every row votes.

        Rows in time order are noticed from their residuals. That changes the region, never the estimate.

        Parameters
        ----------
        X : array or frame of shape (n, columns)
        y : array or frame of n responses
        groups, time : arrays of n labels, and of n dates or numbers, optional
            As for `ForestRegressor.fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> cf.PNNRegressor(k=5).fit(X, y).n_features_in_
        2
        """
        k, trees = check_count("k", self.k), check_count("n_estimators", self.n_estimators)
        if not callable(self.weighting) and str(self.weighting) not in ("uniform", "forest"):
            raise ValueError(f'weighting must be "uniform", "forest" or a function; got {self.weighting!r}')
        thread_count(self.n_jobs)
        rng = generator(self.random_state)
        values, points = self._read_training(X, y)
        self.k_, self.embedded_ = k, self.manifold_.embed(points)
        self.range_ = learn_range(points) if self.manifold is None else None
        design = Design.read(values[:, self.covariates_.is_label], self.embedded_, groups, time, None)

        def features(rows: Array) -> Array:
            return Features.learn(self.covariates_, values).expand(values[rows])

        with serial_blas():
            self.units_ = find_units(design, features, self.embedded_, self.n_jobs)
        self.index_ = NeighbourIndex(values, np.array(self.covariates_.periods, dtype=float))
        self.forest_ = None
        if self.weighting == "forest":
            self.forest_ = NonAdaptiveForest.grow(self.index_, k, trees, rng, self.n_jobs)
        elif len(self.index_.distinct.first) > 10 * k and (share := self.index_.voting_share(k)) > 0.9:
            warnings.warn(
                f"with {values.shape[1]} columns, {share:.0%} of the rows vote at a typical point, so equal "
                "weights give little more than the overall mean; use fewer columns, or ForestRegressor",
                stacklevel=4,
            )
        return self

    @gathers
    def weights(self, X: Any) -> Any:
        """The weights on the training rows. Those of each point sum to 1.

        Parameters
        ----------
        X : array or frame of shape (m, columns)

        Returns
        -------
        scipy.sparse.csr_array of shape (m, n)

        Examples
        --------
        >>> model = cf.PNNRegressor(k=5).fit(X, y)
        >>> np.allclose(model.weights(X[:3]) @ y, model.predict(X[:3]))
        True
        """
        return self._all_weights(self._read_queries(X))

    @by_partition
    def predict(self, X: Any) -> Array:
        """The voters' weighted mean at each row of `X`.

        Parameters
        ----------
        X : array or frame of shape (m, columns)

        Returns
        -------
        array of m points

        Examples
        --------
        >>> model = cf.PNNRegressor(k=5).fit(X, y)
        >>> model.predict([[0.5, 0.5]]).round()
        array([5.])
        """
        queries = self._read_queries(X)

        def means(block: slice) -> Array:
            return embedded_means(self._weights(queries, block), self.embedded_)

        return self.manifold_.project(map_blocks(means, len(queries), self._block_size, self.n_jobs))

    @gathers
    def expectation_region(self, X: Any, confidence_level: float = 0.95) -> GaussianRegion:
        """A joint region for what `predict(X)` gives on average over training sets.

        That average is not the true mean, and a new response varies far more than either.

        Parameters
        ----------
        X : array or frame of shape (m, columns)
        confidence_level : float

        Returns
        -------
        GaussianRegion

        Examples
        --------
        >>> model = cf.PNNRegressor(k=5).fit(X, y)
        >>> model.expectation_region(X[:3], confidence_level=0.9).intervals().shape
        (3, 2)
        """
        level, queries = check_level(confidence_level), self._read_queries(X)
        if not len(queries):
            raise ValueError("X has no rows, but a region needs at least one point")
        weights, allowances = self._all_weights(queries), Allowances(*self.allowances_)
        return weighted_mean_region(
            self.manifold_ if self.range_ is None else self.range_,
            weights,
            self.embedded_,
            level,
            self.index_,
            queries,
            allowances,
            self.response_names_,
            self.units_,
        )

    def _check_state(self) -> None:
        super()._check_state()
        index, forest = self.index_, self.forest_
        require(type(self.k_) is int and self.k_ > 0, "a positive k")
        require_constants(Allowances(*self.allowances_), *Allowances._fields)
        require(tuple(index.periods) == self.covariates_.periods, "an index of the model's covariates")
        require_array("responses", self.embedded_, float, len(index.values), self.manifold_._embedding_size)
        require(self.range_ is None or self.range_.shape == self.manifold_.shape, "a range for the responses")
        if self.units_ is not None:
            require_array("units", self.units_, np.int64, len(index.values))
            require_indices("units", self.units_, len(index.values))
        if forest is not None:
            require_array("members", forest.members, np.int32, None, len(index.distinct.first))
            require_array("seams", forest.seams, np.int32, None, len(index.periods))

    @property
    def _block_size(self) -> int:
        most_votes = len(self.embedded_)
        if self.forest_ is not None:
            votes = len(self.forest_.roots) * max(self.forest_.k, int(self.index_.distinct.copies.max()))
            most_votes = max(votes, most_votes) if self.index_.periods.any() else votes
        return min(max(_WEIGHTS_PER_BLOCK // most_votes, 1), 256)

    def _all_weights(self, queries: Array) -> Any:
        parts = map_threads(
            partial(self._weights, queries), blocks(len(queries), self._block_size), self.n_jobs
        )
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")

    def _weights(self, queries: Array, block: slice) -> Any:
        if self.forest_ is not None:
            return self.forest_.weights(self.index_, queries[block])
        weights = self.index_.voters(queries[block], self.k_)
        if callable(self.weighting):
            for i, row in enumerate(range(block.start, block.stop)):
                span = slice(*weights.indptr[i : i + 2])
                offsets = self.index_.offsets(weights.indices[span], queries[row])
                weights.data[span] = _apply_rule(self.weighting, offsets, row)
            weights.eliminate_zeros()
        return normalise(weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # With the checks' ten columns, nearly every row votes.
        return tags


def _apply_rule(rule: Callable[[Array], Any], offsets: Array, row: int) -> Array:
    weights = np.asarray(rule(offsets), dtype=float)
    if weights.shape != (len(offsets),):
        raise InputError(f"weighting returned shape {weights.shape} for {len(offsets)} voters", row, "X")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise InputError("weighting must return finite weights of at least 0, not all of them 0", row, "X")
    return weights / weights.max()
