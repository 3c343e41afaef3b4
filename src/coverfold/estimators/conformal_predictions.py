"""The calibration of predictions that were made elsewhere."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from coverfold.calibration.calibrated import ErrorDensity, Ranked
from coverfold.calibration.ranking import Ranking, Roles, sets_above
from coverfold.calibration.splits import BLOCKS, Split, count_blocks, split_rows
from coverfold.calibration.widening import Widening
from coverfold.compute.arrays import Array, require
from coverfold.compute.threads import thread_count
from coverfold.estimators.lazy import by_partition, gathers, sets_by_partition
from coverfold.estimators.side_inputs import (
    Clues,
    Table,
    as_rows,
    original_rows,
    read_predictions,
    read_roots,
    read_table,
)
from coverfold.inputs.checks import check_lengths, check_level, generator
from coverfold.inputs.responses import Names, by_name, names_of, read_points, read_responses
from coverfold.manifolds import Manifold
from coverfold.scores.ball import Ball
from coverfold.scores.base import Queries
from coverfold.scores.ellipsoid import GivenEllipsoid, LearntEllipsoid
from coverfold.sets.prediction_sets import PredictionSets, joined
from coverfold.sets.shapes import LevelSets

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
    widening_: Widening | None = None
    prediction_widening_: Widening | None = None
    response_names_: Names = None
    prediction_names_: Names = None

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
        return self._calibrate(predicted, observed, X, covariance, strata, groups, likelihood_ratio)

    def _calibrate(
        self,
        predicted: Any,
        observed: Any,
        X: Any = None,
        covariance: Any = None,
        strata: Any = None,
        groups: Any = None,
        likelihood_ratio: Any = None,
        *,
        predicts_from_X: bool = False,
    ) -> Self:
        if self.shape not in SHAPES:
            raise ValueError(f"shape must be one of {SHAPES}; got {self.shape!r}")
        thread_count(self.n_jobs)
        manifold, points = read_responses(self.manifold, observed)
        names = names_of(observed)
        predicted = by_name(predicted, names, "predicted")
        centres, embedded, count = read_predictions(manifold, predicted), manifold.embed(points), len(points)
        check_lengths(predicted=len(centres), observed=count)
        if not count:
            raise ValueError("there are no rows to calibrate on (0 samples)")
        roles = Roles.read(count, strata, groups, likelihood_ratio, embedded)
        has_roots = covariance is not None and self.shape != "ball"
        roots = read_roots(covariance, count, manifold.dim) if has_roots else None
        rng, guesses = generator(self.random_state), manifold.embed(centres)

        can_learn = self.shape == "density" or (self.shape == "ellipsoid" and not has_roots)
        uses_X = X is not None and (can_learn or predicts_from_X)
        table = Table.read(X, self.periodic, embedded) if uses_X else None
        kept = original_rows(table, guesses, embedded, roles)
        blocks = BLOCKS if self.shape == "ball" else count_blocks(embedded[kept], guesses[kept])
        split = split_to_rank_first(roles.take(kept), self.calibration_size, self.split, rng, blocks)
        learning, ranked = kept[split.learning], kept[split.ranked]
        learns = can_learn and len(learning) > 0

        clues = widening = None
        seen = split if learns else Split.all_learning(len(kept))
        if table := table and table.recurring(kept[seen.learning], roles):
            values, offsets = table.values[kept], None if predicts_from_X else centres[kept]
            widening = Widening.learn(manifold, table.covariates, values, points[kept], seen, offsets)
            clues = Clues.learn(table.covariates, table.values[learning]) if learns else None
        rows, learnt, beyond = _rows(manifold, centres, roots, clues, X, learns), None, None
        if learns and not (predicts_from_X and table):
            beyond = Widening.of_predictions(manifold, centres[kept], points[kept], split)
        if learns:
            learner = ErrorDensity if self.shape == "density" else LearntEllipsoid
            scorer = learner.fit(manifold, rows[learning], points[learning], split.units, rng, self.n_jobs)
            learnt = Ranked.of(scorer, rows[ranked], points[ranked], roles.take(ranked), self.n_jobs)
        plain = GivenEllipsoid(manifold) if has_roots else Ball.of(manifold, centres[kept], points[kept])
        self.plain_ = Ranked.of(plain, rows[kept], points[kept], roles.take(kept), self.n_jobs)
        self.manifold_, self.clues_, self.learnt_, self.widening_ = manifold, clues, learnt, widening
        self.prediction_widening_ = beyond
        self.response_names_, self.prediction_names_ = names, names_of(predicted)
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
        for names in (self.response_names_, self.prediction_names_):
            predicted = by_name(predicted, names, "predicted")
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
        queries, points = self._queries(predicted, X, covariance), self._read_responses(observed)
        check_lengths(predicted=len(queries), observed=len(points))
        rows, roles = queries.rows, (strata, likelihood_ratio)
        p, is_last = (self.learnt_ or self.plain_).p_values(rows, queries.scores(points), *roles)
        if self.learnt_ and is_last.any():
            scores = Queries(self.plain_.scorer, rows, self.n_jobs).scores(points)
            p = np.where(is_last, np.minimum(p, self.plain_.p_values(rows, scores, *roles)[0]), p)
        for widening, values in self._widenings(rows["centre"], X):
            p = widening.p_values(p, values, points, rows["centre"].__getitem__, self.n_jobs)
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
        if len(thin := np.flatnonzero(thresholds == -np.inf)):
            self.plain_.ranking.thresholds(len(rows), level, *roles)  # It warns if even every row is too few.
        if len(thin) and self.learnt_:
            plain = Queries(self.plain_.scorer, rows, self.n_jobs)
            wider, thresholds[thin] = self.plain_.thresholds(rows, level, *roles)[0], least[thin]
            sets = sets_above(queries, thresholds, level, self.response_names_)
            sets = joined(sets, thin, lambda chosen, _: LevelSets.of(plain, wider, chosen))
        else:
            sets = sets_above(queries, thresholds, level, self.response_names_)
        for widening, values in self._widenings(rows["centre"], X):
            sets = widening.sets(sets, values, self.n_jobs)
        return sets

    def _widenings(self, centres: Array, X: Any) -> Iterator[tuple[Widening, Array]]:
        """Each with the values that it judges these rows by."""
        if self.widening_ and X is not None:
            values = read_table(self.widening_.support.covariates, X)
            check_lengths(predicted=len(centres), X=len(values))
            yield self.widening_, values
        if self.prediction_widening_:
            yield self.prediction_widening_, self.manifold_.embed(centres)

    def _refuse_learnt(self, predicted: Any, observed: Any) -> None:
        """Predictions do not show which rows their model was trained on."""

    def _read_responses(self, observed: Any) -> Array:
        return read_points(self.manifold_, by_name(observed, self.response_names_))

    def _check_state(self) -> None:
        thread_count(self.n_jobs)
        for ranked in (self.plain_, self.learnt_ or self.plain_):
            require(ranked.scorer.manifold == self.manifold_, "shapes on the model's manifold")
            require(ranked.ranking.labels == self.plain_.ranking.labels, "the same strata for each shape")
        for widening in filter(None, (self.widening_, self.prediction_widening_)):
            require(widening.manifold == self.manifold_, "a widening on the model's manifold")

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
