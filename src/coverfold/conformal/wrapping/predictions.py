"""The calibration of predictions that were made elsewhere."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from coverfold.compute.arrays import Array, require
from coverfold.compute.threads import thread_count
from coverfold.conformal.ranking import Ranking, Roles, sets_above
from coverfold.conformal.scores import Queries
from coverfold.conformal.sets import PredictionSets
from coverfold.conformal.shapes import Shapes
from coverfold.conformal.splits import BLOCKS, Split, count_blocks, split_rows
from coverfold.conformal.wrapping.ball import Ball
from coverfold.conformal.wrapping.ellipsoid import GivenEllipsoid, LearntEllipsoid
from coverfold.conformal.wrapping.forecasts import (
    Clues,
    as_rows,
    read_predictions,
    read_roots,
)
from coverfold.conformal.wrapping.ranked import ErrorDensity, Ranked, Union
from coverfold.inputs.checks import check_lengths, check_level, generator
from coverfold.inputs.estimator import read_points, read_responses
from coverfold.inputs.lazy import by_partition, gathers, sets_by_partition
from coverfold.manifolds import Manifold

SHAPES = ("density", "ellipsoid", "ball")
_FEWEST_TO_LEARN = 40


class ConformalPredictions(BaseEstimator):
    """Turns a model's predictions into prediction sets. `conformalize` makes one, and lists its parameters.

    `plain_` ranks every row in a shape that learns nothing: a ball, or the ellipsoid of `covariance`.
    `learnt_`, if there is one, ranks the rows that it did not learn from. At levels too high for those,
    the set is the plain one joined to the largest learnt one, so learning never costs a finite set.
    """

    manifold_: Manifold
    clues_: Clues | None
    plain_: Ranked
    learnt_: Ranked | None

    def __init__(
        self,
        manifold: Manifold | None = None,
        *,
        shape: str = "density",
        calibration_size: float | str = "auto",
        split: str = "blocks",
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.manifold, self.shape, self.calibration_size, self.split = (
            manifold,
            shape,
            calibration_size,
            split,
        )
        self.periodic, self.random_state, self.n_jobs = periodic, random_state, n_jobs

    @gathers
    def fit(
        self,
        predicted: Any,
        observed: Any,
        *,
        X: Any = None,
        covariance: Any = None,
        strata: Any = None,
        groups: Any = None,
        likelihood_ratio: Any = None,
    ) -> Self:
        """Calibrate on predictions for rows that the model was not trained on."""
        if self.shape not in SHAPES:
            raise ValueError(f"shape must be one of {SHAPES}; got {self.shape!r}")
        thread_count(self.n_jobs)
        manifold, points = read_responses(self.manifold, observed)
        centres, count = read_predictions(manifold, predicted), len(points)
        check_lengths(predicted=len(centres), observed=count)
        if not count:
            raise ValueError("there are no rows to calibrate on (0 samples)")
        roles, rng = Roles.read(count, strata, groups, likelihood_ratio), generator(self.random_state)
        has_roots = covariance is not None and self.shape != "ball"
        roots = read_roots(covariance, count, manifold.dim) if has_roots else None
        blocks = (
            BLOCKS if self.shape == "ball" else count_blocks(manifold.embed(points), manifold.embed(centres))
        )
        learning, ranked, units = split_to_rank_first(roles, self.calibration_size, self.split, rng, blocks)
        learns = len(learning) and (self.shape == "density" or (self.shape == "ellipsoid" and not has_roots))
        clues = Clues.learn(X, self.periodic, learning, roles) if learns and X is not None else None
        rows, learnt = _rows(manifold, centres, roots, clues, X, bool(learns)), None
        if learns:
            learner = ErrorDensity if self.shape == "density" else LearntEllipsoid
            scorer = learner.fit(manifold, rows[learning], points[learning], units, rng, self.n_jobs)
            learnt = Ranked.of(scorer, rows[ranked], points[ranked], roles.take(ranked), self.n_jobs)
        plain = GivenEllipsoid(manifold) if has_roots else Ball.of(manifold, centres, points)
        self.plain_ = Ranked.of(plain, rows, points, roles, self.n_jobs)
        self.manifold_, self.clues_, self.learnt_ = manifold, clues, learnt
        return self

    @property
    def ranking_(self) -> Ranking:
        """The ranked rows' scores. Its length is their number."""
        return (self.learnt_ or self.plain_).ranking

    @by_partition
    def predict(self, predicted: Any) -> Array:
        """The predictions as checked points: the sets' centres."""
        if not hasattr(self, "plain_"):
            raise NotFittedError("nothing is calibrated yet: call coverfold.conformalize, or fit")
        return read_predictions(self.manifold_, predicted)

    @by_partition
    def p_value(
        self,
        predicted: Any,
        observed: Any,
        *,
        X: Any = None,
        covariance: Any = None,
        strata: Any = None,
        likelihood_ratio: Any = None,
    ) -> Array:
        """The conformal p-value of each response."""
        queries, points = self._queries(predicted, X, covariance), read_points(self.manifold_, observed)
        check_lengths(predicted=len(queries), observed=len(points))
        rows, roles = queries.rows, (strata, likelihood_ratio)
        p, is_last = (self.learnt_ or self.plain_).p_values(rows, queries.scores(points), *roles)
        if self.learnt_ and is_last.any():
            scores = Queries(self.plain_.scorer, rows, self.n_jobs).scores(points)
            p = np.where(is_last, np.minimum(p, self.plain_.p_values(rows, scores, *roles)[0]), p)
        return p

    @sets_by_partition
    def predict_set(
        self,
        predicted: Any,
        confidence_level: float = 0.9,
        *,
        X: Any = None,
        covariance: Any = None,
        strata: Any = None,
        likelihood_ratio: Any = None,
    ) -> PredictionSets:
        """Each row's set {y: p > 1 − `confidence_level`}. Sets at different levels nest."""
        level, queries = check_level(confidence_level), self._queries(predicted, X, covariance)
        rows, roles = queries.rows, (strata, likelihood_ratio)
        thresholds, least = (self.learnt_ or self.plain_).thresholds(rows, level, *roles)
        if not (thin := thresholds == -np.inf).any():
            return sets_above(queries, thresholds, level)
        self.plain_.ranking.thresholds(len(rows), level, *roles)  # It warns if even every row is too few.
        if not self.learnt_:
            return sets_above(queries, thresholds, level)
        plain = Queries(self.plain_.scorer, rows, self.n_jobs)
        wider = np.where(thin, self.plain_.thresholds(rows, level, *roles)[0], np.inf)
        thresholds = np.where(thin, least, thresholds)

        def shapes(keys: Array) -> Shapes:
            return Union(queries.level_sets(thresholds, keys), plain.level_sets(wider, keys))

        keys, size = np.arange(len(rows)), queries.scorer.block_size
        return PredictionSets(self.manifold_, level, shapes, keys, n_jobs=self.n_jobs, block_size=size)

    def _check_state(self) -> None:
        thread_count(self.n_jobs)
        for ranked in (self.plain_, self.learnt_ or self.plain_):
            require(ranked.scorer.manifold == self.manifold_, "shapes on the model's manifold")
            require(ranked.ranking.labels == self.plain_.ranking.labels, "the same strata for each shape")

    def _queries(self, predicted: Any, X: Any = None, covariance: Any = None) -> Queries:
        centres, manifold = self.predict(predicted), self.manifold_
        has_roots = isinstance(self.plain_.scorer, GivenEllipsoid)
        if has_roots != (covariance is not None) and self.shape != "ball":
            raise ValueError("covariance must be given here if, and only if, it was given to calibrate")
        roots = read_roots(covariance, len(centres), manifold.dim) if has_roots else None
        rows = _rows(manifold, centres, roots, self.clues_, X, self.learnt_ is not None)
        return Queries((self.learnt_ or self.plain_).scorer, rows, self.n_jobs)


def _rows(
    manifold: Manifold, centres: Array, roots: Array | None, clues: Clues | None, X: Any, learns: bool
) -> Array:
    if not learns:
        return as_rows(centre=centres, root=roots)
    features = [manifold.embed(centres)]
    if roots is not None:
        features.append(np.log(np.einsum("mii->mi", roots)))
    if clues:
        features.append(clues.read(X))
        check_lengths(predicted=len(centres), X=len(features[-1]))
    return as_rows(centre=centres, root=roots, features=np.concatenate(features, axis=1))


def split_to_rank_first(
    roles: Roles, size: Any, split: str, rng: np.random.Generator, blocks: int = BLOCKS
) -> Split:
    """As `split_rows`, but "auto" ranks more: a model already exists, so less is left to learn."""
    count = len(roles.strata)
    if not isinstance(size, str) or size != "auto":
        return split_rows(roles, size, split, rng, blocks)
    # With one less than a multiple of 20, ranks meet the usual levels exactly.
    parts = split_rows(
        roles, max(20 * round(min(count / 2, 25 * count**0.5) / 20) - 1, 0), split, rng, blocks
    )
    return parts if count >= _FEWEST_TO_LEARN else Split(np.arange(0), np.arange(count), np.arange(0))
