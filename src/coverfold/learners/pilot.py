"""The pilot estimate of each row's response: a blend of a forest and boosted trees."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, subsample, times_rows
from coverfold.learners.columns import Columns
from coverfold.learners.effort import Effort
from coverfold.learners.ridge import principal_axes
from coverfold.learners.scaling import winsorise
from coverfold.learners.trees.boosting import BoostedTrees
from coverfold.learners.trees.oblique import ObliqueForest, screen, split_targets

_WEIGHT_POWER = 0.25  # Of a feature's relevance, in its weight
_MOST_BOOSTED = 12  # Of a larger embedding, only so many principal components are boosted.


class PilotPrediction(NamedTuple):
    """The pilot's output for some rows."""

    inputs: Array  # The scaled columns, the relevant ones largest
    leaves: Array  # The forest's
    mean: Array  # In the embedding, about the responses' overall mean


@dataclass(frozen=True, eq=False)
class BoostedMean:
    """Along each of its axes, it moves a forest's mean a share of the way to that of boosted trees."""

    trees: BoostedTrees
    axes: Array  # (outputs, embedding), orthonormal
    shares: Array

    def __post_init__(self) -> None:
        require_array("axes", self.axes, np.float64, len(self.trees.slopes), None)
        require_array("shares", self.shares, np.float64, len(self.axes))

    def moved(self, mean: Array, outputs: Array) -> Array:
        """The forest's means, where the trees give these outputs."""
        return mean + times_rows(self.axes.T, self.shares * (outputs - times_rows(self.axes, mean)))


@dataclass(frozen=True, eq=False)
class Pilot:
    """A forest, boosted trees, or both."""

    columns: Columns
    feature_weights: Array  # For each scaled column
    forest: ObliqueForest | None
    boosted: BoostedMean | None

    def __post_init__(self) -> None:
        width = len(self.columns.source)
        require_array("feature_weights", self.feature_weights, np.float64, width)
        require(self.forest or self.boosted, "a forest or boosted trees")
        if self.boosted:
            require_array("slopes", self.boosted.trees.slopes, np.float64, None, width)
        if self.forest:
            require_array("slopes", self.forest.slopes, np.float64, self.embedding_size, width)
            splits = self.columns.plain_count + len(self.forest.directions)
            require_array("relevance", self.forest.trees.relevance, np.float64, splits)

    @property
    def embedding_size(self) -> int:
        """The length of a mean."""
        return self.boosted.axes.shape[1] if self.boosted else len(self.forest.slopes) if self.forest else 0

    @classmethod
    def fit(
        cls,
        features: Array,
        embedded: Array,
        errors: Array | None,
        clusters: Array,
        effort: Effort,
        rng: np.random.Generator,
        n_jobs: int | None,
        codes: tuple[int, ...],
    ) -> tuple[Self, PilotPrediction]:
        """Fit centred, embedded responses, and predict each row with the trees that did not see its cluster.

        If the first features are another model's predictions, `errors` are theirs.
        """
        columns, (plain, scaled) = Columns.learn(features, embedded, errors, clusters, rng, n_jobs, codes)
        rows = subsample(len(plain), 2 * effort.screen_rows, rng)
        relevance = screen(plain[rows], split_targets(embedded[rows], rng), rng, n_jobs)
        relevance += 2 / len(rows)  # Few rows cannot show that a feature is idle.
        feature_weights = (relevance / relevance.max())[columns.source] ** _WEIGHT_POWER
        inputs = scaled * feature_weights
        forest, leaves, mean = None, np.empty((len(inputs), 0), np.int32), np.zeros_like(embedded)
        if effort.trees:
            forest, leaves, mean = ObliqueForest.fit(
                plain, inputs, embedded, clusters, relevance, feature_weights, effort.trees, rng, n_jobs
            )
        boosted = None
        if effort.folds:
            axes = _axes(embedded[rows])
            targets, start = embedded @ axes.T, mean @ axes.T
            trees, honest = BoostedTrees.fit(inputs, targets, clusters, relevance, effort, rng, n_jobs)
            shares = _best_shares(honest - start, targets - start) if forest else np.ones(len(axes))
            boosted = BoostedMean(trees, axes, shares)
            mean = boosted.moved(mean, honest)
        return cls(columns, feature_weights, forest, boosted), PilotPrediction(inputs, leaves, mean)

    def predict(self, features: Array) -> PilotPrediction:
        """For new rows of features."""
        plain, scaled = self.columns.apply(features)
        inputs = scaled * self.feature_weights
        leaves, mean = np.empty((len(inputs), 0), np.int32), np.zeros((len(inputs), self.embedding_size))
        if self.forest:
            leaves, mean = self.forest.predict(plain, inputs)
        if self.boosted:
            mean = self.boosted.moved(mean, self.boosted.trees.predict(inputs))
        return PilotPrediction(inputs, leaves, mean)


def _axes(embedded: Array) -> Array:
    if embedded.shape[1] <= _MOST_BOOSTED or not embedded.any():
        return np.eye(min(embedded.shape[1], _MOST_BOOSTED), embedded.shape[1])
    return np.ascontiguousarray(principal_axes(embedded)[1][:_MOST_BOOSTED])


def _best_shares(steps: Array, errors: Array) -> Array:
    """For each column, the share of its steps that best removes its errors, plus one standard error.

    So the forest, which is the noisier of the two, counts only as far as it clearly helps.
    """
    steps, errors = winsorise(steps), winsorise(errors)
    squares = (steps**2).sum(axis=0) + 1e-300
    return ((steps * errors).sum(axis=0) / squares + errors.std(axis=0) / squares**0.5).clip(0, 1)
