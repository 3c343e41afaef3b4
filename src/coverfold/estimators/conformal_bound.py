"""One-sided conformal bounds on a function of the response."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from coverfold.calibration.ranking import Ranking, Roles
from coverfold.calibration.splits import Split, count_blocks
from coverfold.calibration.widening import Widening
from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.compute.errors import InputError
from coverfold.compute.threads import map_blocks, thread_count
from coverfold.estimators.conformal_forest import ConformalForest
from coverfold.estimators.conformal_predictions import ConformalPredictions, split_to_rank_first
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.estimators.side_inputs import (
    Clues,
    Table,
    if_readable,
    original_rows,
    periods_of,
    read_table,
)
from coverfold.inputs.checks import check_lengths, check_level, generator
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank
from coverfold.manifolds import Euclidean, Manifold
from coverfold.sets.ranges import values_of


class ConformalBound(BaseEstimator):
    """A number that `f(y)` stays under, or over, with a given probability.

    It spends all of α on one side of one function, so it is tighter than `sets.bounds(f)`, which holds for
    every function at once.

    Parameters
    ----------
    model
        Any fitted estimator of this library. A `ConformalForest` lends its density, and every row is ranked.
        Around the others, some rows teach a forest how `f(y)` strays from `f` of the prediction.
    f
        Turns an array of n points into n numbers.
    side
        "upper" or "lower".
    calibration_size, split, periodic, random_state, n_jobs
        As for `conformalize`.
    """

    ranking_: Ranking
    strays_: "_Strays | None"
    widening_: Widening | None = None
    # Calibration moves the middle one of these fitted quantiles, in steps of the gap between the others.
    quantiles_: tuple[float, float, float] = (0.25, 0.9, 0.97)
    draws_: int = 256  # From each chart of a density

    def __init__(
        self,
        model: Any,
        f: Callable[[Array], Any],
        *,
        side: str = "upper",
        calibration_size: float | str = "auto",
        split: str = "blocks",
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.model, self.f, self.side = model, f, side
        self.calibration_size, self.split = calibration_size, split
        self.periodic, self.random_state, self.n_jobs = periodic, random_state, n_jobs

    @gathers
    def conformalize(
        self, X: Any, y: Any, *, strata: Any = None, groups: Any = None, likelihood_ratio: Any = None
    ) -> Self:
        """Calibrate on rows that the model has not learnt from."""
        if self.side not in ("upper", "lower"):
            raise ValueError(f'side must be "upper" or "lower"; got {self.side!r}')
        check_is_fitted(self.model)
        model = self.model
        model._refuse_learnt(X, y)
        points = model._read_responses(y)
        values = self._signed(points)
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            raise InputError("f is not a finite number there", bad[0], "y")
        embedded, known = model.manifold_.embed(points), self._features(X, None)
        check_lengths(X=len(known), y=len(values))
        roles, rng = (
            Roles.read(len(values), strata, groups, likelihood_ratio, embedded),
            generator(self.random_state),
        )
        readable, periodic = if_readable(X), self.periodic or periods_of(model, X)
        table = None if readable is None else Table.read(readable, periodic, embedded)
        kept = original_rows(table, known, embedded, roles)

        split = Split(np.arange(0), np.arange(len(kept)), np.arange(0))
        if not isinstance(model, ConformalForest):
            blocks = count_blocks(values[kept, None], known[kept, :1])
            split = split_to_rank_first(roles.take(kept), self.calibration_size, self.split, rng, blocks)
        learning, ranked = kept[split.learning], kept[split.ranked]

        seen, strays, widening = split if len(learning) else Split.all_learning(len(kept)), None, None
        table = table and table.recurring(kept[seen.learning], roles)
        if table and not isinstance(model, ConformalPredictions):  # Its X is predictions, which may roam.
            widening = Widening.learn(Euclidean(), table.covariates, table.values[kept], values[kept], seen)
        if len(learning):
            clues = Clues.learn(table.covariates, table.values[learning]) if table else None
            features = self._features(X, clues)[learning]
            errors = values[learning] - features[:, 0]
            strays = _Strays.fit(clues, features, errors, split.units, rng, self.n_jobs)
        anchors, spreads = self._fitted(X, strays).T
        self.ranking_ = Ranking.of(((anchors - values) / spreads)[ranked], roles.take(ranked))
        self.strays_, self.widening_ = strays, widening
        return self

    @by_partition
    def predict_bound(
        self, X: Any, confidence_level: float = 0.9, *, strata: Any = None, likelihood_ratio: Any = None
    ) -> Array:
        """Each row's bound. With too few ranked rows it is infinite, with a warning."""
        if not hasattr(self, "ranking_"):
            raise NotFittedError("call conformalize(X, y) first, on rows that the model has not learnt from")
        level, (anchors, spreads) = check_level(confidence_level), self._fitted(X, self.strays_).T
        steps = self.ranking_.thresholds(len(anchors), level, strata, likelihood_ratio)
        bounds = anchors - steps * spreads
        if self.widening_:
            table = read_table(self.widening_.support.covariates, X)
            rows = self.widening_.outside(table, self.n_jobs, "its bound is infinite")
            ignorance = self.widening_.ignorance(table[rows], anchors[rows]) * self.widening_.scale
            bounds[rows] += ndtri((1 + level) / 2) * ignorance
        return self._sign * bounds

    def __sklearn_clone__(self) -> Self:
        """An uncalibrated copy around the same fitted model."""
        return type(self)(**self.get_params(deep=False))

    def _check_state(self) -> None:
        require(isinstance(getattr(self.model, "manifold_", None), Manifold), "a model inside the bound")
        require(self.side in ("upper", "lower"), "an upper or a lower side")
        require(all(0 < share < 1 for share in self.quantiles_), "quantiles between 0 and 1")
        require_constants(self, "draws_")
        require(not self.widening_ or self.widening_.manifold == Euclidean(), "a widening of numbers")
        thread_count(self.n_jobs)

    @property
    def _sign(self) -> int:
        return 1 if self.side == "upper" else -1

    def _signed(self, points: Array) -> Array:
        """The function whose upper bound is wanted."""
        return self._sign * values_of(self.f, points) if len(points) else np.empty(0)

    def _features(self, X: Any, clues: Clues | None) -> Array:
        """`f` of the prediction, and then whatever else is known of each row."""
        centres = self.model.predict(X)
        known = [
            self._signed(centres),
            self.model.manifold_.embed(centres),
            *([clues.read(X)] if clues else []),
        ]
        return np.nan_to_num(np.column_stack(known), posinf=0, neginf=0)

    def _fitted(self, X: Any, strays: "_Strays | None") -> Array:
        """`(m, 2)`: a high quantile of each row's function, and its spread."""
        if isinstance(self.model, ConformalForest):
            rows = self.model._queries(self.model._read_queries(X)).rows
            if not len(rows):
                return np.empty((0, 2))
            size = min(64, self.model.density_.block_size)
            return map_blocks(lambda block: self._under_density(rows[block]), len(rows), size, self.n_jobs)
        features = self._features(X, strays.clues if strays else None)
        if not strays:
            return np.c_[features[:, 0], np.ones(len(features))]
        return map_blocks(
            lambda block: strays.at(features[block], self.quantiles_), len(features), 1024, self.n_jobs
        )

    def _under_density(self, rows: Array) -> Array:
        local, manifold = self.model.density_.at(rows), self.model.manifold_
        points, weights, rng = [], [], np.random.default_rng(0)
        draws = self.draws_
        for chart in local.cover():
            with np.errstate(all="ignore"):  # A Student's tail may leave the range of floats.
                points.append(manifold.exp(chart.base[:, None], chart.sample(draws, rng)))
            weights.append(np.tile((chart.shares.sum(axis=1) * (1 - local.atom) / draws)[:, None], draws))
        for atom in manifold.atoms.values():
            points.append(np.full((len(rows), 1, *manifold.shape), atom))
            weights.append(local.atom[:, None])
        values = self._signed(np.concatenate(points, axis=1).reshape(-1, *manifold.shape))
        return _summary(values.reshape(len(rows), -1), np.concatenate(weights, axis=1), self.quantiles_)


@dataclass(frozen=True, eq=False)
class _Strays:
    """How far the function lay from its value at the prediction, in the learning rows."""

    clues: Clues | None
    forest: Forest
    strays: Array
    neighbours: int = 256
    least_spread: float = 0.01  # As a share of the strays' range
    tail: float = 0.01  # The share that this range leaves out at each end

    def __post_init__(self) -> None:
        require_constants(self, "neighbours", "least_spread", "tail")
        require_array("strays", self.strays, np.float64, self.forest.row_count)

    @classmethod
    def fit(
        cls,
        clues: Clues | None,
        features: Array,
        strays: Array,
        units: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> Self:
        # Splits that follow several quantiles see a change of spread as well as of place.
        targets = (strays[:, None] > np.quantile(strays, [0.1, 0.5, 0.75, 0.9])).astype(float)
        size = round(max(12, len(strays) ** 0.4))
        forest = Forest.grow(
            rank(features, n_jobs), targets, rng, leaf_size=size, groups=units, n_jobs=n_jobs
        )
        return cls(clues, forest, strays)

    def at(self, features: Array, quantiles: tuple[float, ...]) -> Array:
        neighbours, weights = self.forest.neighbours(self.forest.leaves(features), self.neighbours)
        summary = _summary(self.strays[neighbours], weights, quantiles)
        summary[:, 0] += features[:, 0]
        summary[:, 1] += self.least_spread * np.ptp(np.quantile(self.strays, [self.tail, 1 - self.tail]))
        return summary


def _summary(values: Array, weights: Array, quantiles: tuple[float, ...]) -> Array:
    """Each row's middle one of three weighted quantiles, and a positive spread from the outer two."""
    is_finite = np.isfinite(values)
    values, weights = np.where(is_finite, values, 0), weights * is_finite
    order = np.argsort(values, axis=1)
    values, mass = np.take_along_axis(values, order, 1), np.take_along_axis(weights, order, 1).cumsum(axis=1)
    low, anchor, high = (
        values[np.arange(len(values)), (mass < share * mass[:, -1:]).sum(axis=1)] for share in quantiles
    )
    # A function that is mostly one value, such as a tailwind of 0, still needs steps of some size.
    spreads = [high - low, values[:, -1] - values[:, 0]]
    return np.c_[anchor, np.select([spread > 0 for spread in spreads], spreads, 1.0)]
