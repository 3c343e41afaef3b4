"""The default estimator: level sets of a learnt conditional density, calibrated on held-out rows."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from coverfold.calibration.ranking import Ranking, Roles, sets_above
from coverfold.calibration.ranks import NETWORK_TIE
from coverfold.calibration.splits import count_blocks, split_rows
from coverfold.calibration.widening import Widening
from coverfold.compute.arrays import Array, require
from coverfold.compute.threads import map_blocks, thread_count
from coverfold.estimators.base import ManifoldEstimator, all_or_nothing
from coverfold.estimators.lazy import by_partition, gathers, sets_by_partition
from coverfold.inputs.checks import check_count, check_level, generator
from coverfold.inputs.copies import originals, refuse_learnt, row_hashes
from coverfold.learners.features import Features
from coverfold.manifolds import Manifold
from coverfold.scores.base import Queries
from coverfold.scores.density import LearntDensity, LocalDensity
from coverfold.sets import estimates
from coverfold.sets.prediction_sets import PredictionSets
from coverfold.sets.sampling import seeds_of

_ESTIMATES_AT_ONCE = 32


class ConformalForest(ManifoldEstimator):
    """Small prediction sets with finite-sample coverage, on any manifold, with nothing to tune.

    Parameters
    ----------
    manifold
        Where the responses lie. `None` is Euclidean.
    calibration_size
        The rows that `fit` holds out to rank: a share, a count, or "auto", which is a quarter of a small
        sample and about 12√n of a large one. Use 0 if `conformalize` will follow.
    split
        "blocks" holds out short runs spread over the file, which suits rows in any order; "random" holds
        out single rows; "ordered" holds out the last ones.
    periodic
        Maps a covariate's name or position to its period.
    random_state
        Draws the split, the trees and the networks.
    n_jobs
        Threads; -1 is every core. No answer depends on it.
    """

    _allows_missing = True
    features_: Features
    density_: LearntDensity
    ranking_: Ranking
    widening_: Widening | None = None
    fit_widening_: Widening | None = None  # As it was before `conformalize`

    def __init__(
        self,
        manifold: Manifold | None = None,
        *,
        calibration_size: float | str = "auto",
        split: str = "blocks",
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.manifold, self.calibration_size, self.split = manifold, calibration_size, split
        self.periodic, self.random_state, self.n_jobs = periodic, random_state, n_jobs

    @gathers
    @all_or_nothing
    def fit(
        self, X: Any, y: Any, *, strata: Any = None, groups: Any = None, likelihood_ratio: Any = None
    ) -> Self:
        """Learn the density from most rows and rank the rest.

        With `strata`, one label a row, coverage holds within each. With `groups`, a group's rows are never
        separated, and coverage is for a row of a new group. `likelihood_ratio` is each row's density of
        covariates where the sets will be used, over that here.
        """
        thread_count(self.n_jobs)
        values, points = self._read_training(X, y)
        rng, embedded = generator(self.random_state), self.manifold_.embed(points)
        roles = Roles.read(len(values), strata, groups, likelihood_ratio, embedded)
        kept = originals(values, embedded, roles.strata, self.covariates_.is_label)
        blocks = count_blocks(embedded[kept], values[kept])
        split = split_rows(roles.take(kept), self.calibration_size, self.split, rng, blocks)
        learning, ranked = kept[split.learning], kept[split.ranked]
        if any(self.covariates_.categories):
            self.covariates_ = self.covariates_.recurring(values, learning, roles.groups)
            values = self.covariates_.read(X, allow_missing=True)
        hashes = row_hashes(values, points)
        self.learnt_rows_ = hashes[np.isin(hashes, hashes[learning])]
        self.widening_ = Widening.learn(self.manifold_, self.covariates_, values[kept], points[kept], split)
        self.features_, self.fit_widening_ = Features.learn(self.covariates_, values[learning]), None
        if self.widening_:
            self.features_ = self.features_.within(values[learning], ~self.widening_.support.extrapolates)
        features, units = self.features_.expand(values[learning]), split.units
        self.density_ = LearntDensity.fit(self.manifold_, features, points[learning], units, rng, self.n_jobs)
        self.ranking_ = Ranking.of(self._queries(values[ranked]).scores(points[ranked]), roles.take(ranked))
        if self.widening_:
            self.widening_ = self.widening_.with_memories(values[ranked], points[ranked], self._centres)
        return self

    @gathers
    @all_or_nothing
    def conformalize(
        self, X: Any, y: Any, *, strata: Any = None, groups: Any = None, likelihood_ratio: Any = None
    ) -> Self:
        """Rank these rows in place of those that `fit` held out. `fit` must not have seen them."""
        values, points = self._read_pairs(X, y)
        refuse_learnt(row_hashes(values, points), self.learnt_rows_)
        embedded = self.manifold_.embed(points)
        roles = Roles.read(len(values), strata, groups, likelihood_ratio, embedded)
        kept = originals(values, embedded, roles.strata, self.covariates_.is_label)
        self.fit_widening_ = self.fit_widening_ or self.widening_
        if self.fit_widening_ and len(kept):
            self.widening_ = self.fit_widening_.including(values[kept])
        self.ranking_ = Ranking.of(self._queries(values[kept]).scores(points[kept]), roles.take(kept))
        return self

    @by_partition
    def predict(self, X: Any) -> Array:
        """The mean of each row's density in the embedding, projected onto the manifold."""
        return self._centres(self._read_queries(X))

    @by_partition
    def p_value(self, X: Any, y: Any, *, strata: Any = None, likelihood_ratio: Any = None) -> Array:
        """The conformal p-value of each response."""
        values, points = self._read_pairs(X, y)
        p = self.ranking_.p_value(
            self._queries(values).scores(points) + NETWORK_TIE, strata, likelihood_ratio
        )
        if not self.widening_:
            return p
        return self.widening_.p_values(
            p, values, points, lambda rows: self._centres(values[rows]), self.n_jobs
        )

    @sets_by_partition
    def predict_set(
        self, X: Any, confidence_level: float = 0.9, *, strata: Any = None, likelihood_ratio: Any = None
    ) -> PredictionSets:
        """Each row's set {y: p > 1 − `confidence_level`}. Sets at different levels nest."""
        level, values = check_level(confidence_level), self._read_queries(X)
        thresholds = self.ranking_.thresholds(len(values), level, strata, likelihood_ratio)
        sets = sets_above(self._queries(values), thresholds - NETWORK_TIE, level, self.response_names_)
        return self.widening_.sets(sets, values, self.n_jobs) if self.widening_ else sets

    @by_partition
    def log_density(self, X: Any, y: Any) -> Array:
        """The fitted log-density of each response by volume, or an atom's log-probability.

        It is an estimate, with no guarantee.
        """
        values, points = self._read_pairs(X, y)
        return self._estimate(values, lambda local, block: estimates.log_density(local, points[block]))

    @gathers
    def sample(self, X: Any, n: int = 1, random_state: Any = None) -> Array:
        """`(rows, n, *shape)` draws from the fitted density: an estimate, with no guarantee.

        All draws are independent, those of identical rows too.
        """
        values, n = self._read_queries(X), check_count("n", n)
        seed = int(generator(self.random_state if random_state is None else random_state).integers(2**62))
        seeds = seeds_of(values, seed)
        return self._estimate(
            values, lambda local, block: estimates.sample(local, n, seeds[block]), n, *self.manifold_.shape
        )

    @by_partition
    def probability(self, X: Any, event: Callable[[Array], Array]) -> Array:
        """Each row's fitted probability of `event`, which turns an array of points into truth values.

        It is an estimate, with no guarantee.
        """
        return self._estimate(self._read_queries(X), lambda local, _: estimates.probability(local, event))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ranking_")

    def _check_state(self) -> None:
        super()._check_state()
        require(self.density_.manifold == self.manifold_, "a density on the model's manifold")
        require(self.features_.width == len(self.covariates_), "features of the model's covariates")
        require(len(self.features_) == len(self.density_.guide.scaling.middle), "a scale for each feature")
        for widening in filter(None, (self.widening_, self.fit_widening_)):
            widening.check(self.manifold_, self.covariates_)

    def _queries(self, values: Array) -> Queries:
        values = self.widening_.support.folded(values) if self.widening_ else values
        return Queries(self.density_, self.features_.expand(values), self.n_jobs)

    def _centres(self, values: Array) -> Array:
        return self._queries(values).centres()

    def _estimate(self, values: Array, read: Callable[[LocalDensity, slice], Array], *shape: int) -> Array:
        def work(block: slice) -> Array:
            return read(self.density_.at(self._queries(values[block]).rows), block)

        return (
            map_blocks(work, len(values), min(_ESTIMATES_AT_ONCE, self.density_.block_size), self.n_jobs)
            if len(values)
            else np.empty((0, *shape))
        )
