"""The default estimator: level sets of a learnt conditional density, calibrated on held-out rows."""

from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np

from coverfold.calibration.query import SplitQuery
from coverfold.calibration.ranked_rows import RankedRows
from coverfold.calibration.ranking import Calibrated, Ranking
from coverfold.calibration.row_info import RowInfo
from coverfold.calibration.splits import count_blocks, split_rows
from coverfold.calibration.tubes import learn_tube
from coverfold.calibration.widening import Widening
from coverfold.compute.arguments import generator
from coverfold.compute.arrays import Array, require
from coverfold.compute.threads import thread_count
from coverfold.estimators.base import all_or_nothing
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.estimators.set_estimator import SetEstimator
from coverfold.inputs.copies import originals, refuse_learnt, row_hashes
from coverfold.learners.effort import check_effort
from coverfold.learners.features import Features
from coverfold.manifolds import Manifold
from coverfold.scores.base import Rows, Scorer
from coverfold.scores.density import LearntDensity
from coverfold.scores.edged import EdgedDensity, learn_with_edges
from coverfold.scores.tube import Tube


class ConformalForest(SetEstimator):
    """Small prediction sets with finite-sample coverage, on any manifold, with nothing to tune.

    Parameters
    ----------
    manifold
        Where the responses lie. `None` is numbers, whose edges are learnt.
    effort
        "full" gives the smallest sets. "quick" fits and answers several times sooner, with larger sets.
    calibration_size
        The rows that `fit` holds out to rank: a share, a count, or "auto", which is a fifth of a small
        sample and about 9√n of a large one. Use 0 if `conformalize` will follow.
    split
        "blocks" holds out short runs spread over the file, which suits rows in any order; "random" holds
        out single rows; "ordered" holds out the last ones.
    periodic
        Maps a covariate's name or position to its period.
    random_state
        Draws the split, the trees and the networks.
    n_jobs
        Threads; -1 is every core. No answer depends on it.

    Examples
    --------
    >>> model = cf.ConformalForest(random_state=0).fit(X[:150], y[:150])
    >>> float(model.predict_set(X[150:], 0.9).contains(y[150:]).mean()) > 0.7
    True
    """

    _allows_missing = True
    features_: Features
    density_: LearntDensity | EdgedDensity | Tube
    ranking_: Ranking
    ranked_: RankedRows | None = None
    widening_: Widening | None = None
    fit_widening_: Widening | None = None  # As it was before `conformalize`

    def __init__(
        self,
        manifold: Manifold | None = None,
        *,
        effort: str = "full",
        calibration_size: float | str = "auto",
        split: str = "blocks",
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.manifold, self.calibration_size, self.split = manifold, calibration_size, split
        self.effort, self.periodic, self.random_state, self.n_jobs = effort, periodic, random_state, n_jobs

    @gathers
    @all_or_nothing
    def fit(
        self, X: Any, y: Any, *, strata: Any = None, groups: Any = None, likelihood_ratio: Any = None
    ) -> Self:
        """Learn the density from most rows, and rank the rest.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        strata
            One label a row. Coverage then holds within each.
        groups
            One label a row. A group's rows are never separated, and coverage is for a row of a new group.
        likelihood_ratio
            Each row's density of covariates where the sets will be used, over that here.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> len(cf.ConformalForest().fit(X, y, strata=X[:, 1] > 0.5).ranking_.labels)
        2
        """
        thread_count(self.n_jobs)
        check_effort(self.effort)
        values, points = self._read_training(X, y)
        rng, embedded = generator(self.random_state), self.manifold_.embed(points)
        info = RowInfo.learn(embedded, strata, groups, likelihood_ratio)
        kept = originals(values, embedded, info.strata, self.covariates_.is_label)
        blocks = count_blocks(embedded[kept], values[kept])
        split = split_rows(info[kept], self.calibration_size, self.split, rng, blocks).among(kept)
        learning, ranked, clusters = split
        if any(self.covariates_.categories):
            self.covariates_ = self.covariates_.recurring(values, learning, info.groups)
            values = self.covariates_.read(X, allow_missing=True)
        hashes = row_hashes(values, points)
        self.learnt_rows_ = hashes[np.isin(hashes, hashes[learning])]
        self.widening_ = Widening.learn(self.manifold_, self.covariates_, values, points, split)
        self.features_ = Features.learn(self.covariates_, values[learning], coded=True)
        self.fit_widening_ = None
        if self.widening_:
            self.features_ = self.features_.within(values[learning], ~self.widening_.support.extrapolates)
        features, codes = self.features_.expand(values[learning]), self.features_.codes

        def learn(manifold: Manifold, rows: Rows, responses: Array, units: Array) -> LearntDensity:
            data = rows.features, responses, units, rng, self.n_jobs
            return LearntDensity.learn(manifold, *data, effort=self.effort, codes=codes)

        def edged(on: Manifold, rows: Rows, responses: Array, units: Array) -> Any:
            data = on, rows, responses, units, rng, self.n_jobs, codes
            return learn_with_edges(learn, *data, is_stated=self.manifold is not None)

        data = self.manifold_, Rows(features=features), points[learning], clusters
        self.density_ = (
            learn_tube(edged, *data, rng, self.n_jobs) if self.manifold_.step_manifold else edged(*data)
        )
        self._rank(values[ranked], points[ranked], info[ranked])
        if self.widening_:
            self.widening_ = self.widening_.with_date_errors(
                values[ranked], points[ranked], lambda moved: self._scorer(moved).centres()
            )
        return self

    @gathers
    @all_or_nothing
    def conformalize(
        self, X: Any, y: Any, *, strata: Any = None, groups: Any = None, likelihood_ratio: Any = None
    ) -> Self:
        """Rank these rows in place of those that `fit` held out. `fit` must not have seen them.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        strata, groups, likelihood_ratio
            One value a row, as `ConformalForest.fit` describes them.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> model = cf.ConformalForest(calibration_size=0).fit(X[:100], y[:100])
        >>> len(model.conformalize(X[100:], y[100:]).ranking_)
        100
        """
        values, points = self._read_queries(X), self.ask(X).read(y)
        refuse_learnt(row_hashes(values, points), self.learnt_rows_)
        embedded = self.manifold_.embed(points)
        info = RowInfo.learn(embedded, strata, groups, likelihood_ratio)
        kept = originals(values, embedded, info.strata, self.covariates_.is_label)
        self.fit_widening_ = self.fit_widening_ or self.widening_
        if self.fit_widening_ and len(kept):
            self.widening_ = self.fit_widening_.including(values[kept])
        self._rank(values[kept], points[kept], info[kept])
        return self

    def ask(self, X: Any, **per_row: Any) -> SplitQuery:
        values = self._read_queries(X)
        return SplitQuery(
            manifold=self.manifold_,
            names=self.response_names_,
            n_jobs=self.n_jobs,
            widenings=((self.widening_, values),) if self.widening_ else (),
            rows=self._scorer(values).rows,
            calibrated=Calibrated(self.density_, self.ranking_),
            ranked=self.ranked_,
            per_row=per_row,
        )

    @by_partition
    def predict(self, X: Any) -> Array:
        """The mean of each row's density in the embedding, projected onto the manifold.

        Parameters
        ----------
        X
            Covariates, one row a query.

        Returns
        -------
        One point a row.

        Examples
        --------
        >>> cf.ConformalForest(random_state=0).fit(X, y).predict([[0.5, 0.5]]).round()
        array([5.])
        """
        return self.ask(X).scorer.centres()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ranking_")

    def _check_state(self) -> None:
        super()._check_state()
        require(self.density_.manifold == self.manifold_, "a density on the model's manifold")
        require(self.features_.width == len(self.covariates_), "features of the model's covariates")
        for own in self.density_.scores if isinstance(self.density_, Tube) else [self.density_]:
            columns: Any = own if isinstance(own, EdgedDensity) else cast("LearntDensity", own).pilot.columns
            require(len(self.features_) == columns.feature_count, "a scale for each feature")
        if self.ranked_:
            self.ranked_.check(self.manifold_, self.ranking_)
        for widening in filter(None, (self.widening_, self.fit_widening_)):
            widening.check(self.manifold_, self.covariates_)

    def _rank(self, values: Array, points: Array, info: RowInfo) -> None:
        scores, self.ranked_ = RankedRows.rank(self._scorer(values), points, info)
        self.ranking_ = Ranking.of(scores, info)

    def _scorer(self, values: Array) -> Scorer:
        values = self.widening_.support.folded(values) if self.widening_ else values
        return Scorer(self.density_, Rows(features=self.features_.expand(values)), self.n_jobs)
