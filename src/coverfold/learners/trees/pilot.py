"""The forest that gives each row its neighbours, and a pilot estimate of its response."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from coverfold.compute.arrays import Array, require_array, times_rows
from coverfold.compute.threads import blocks, map_blocks, map_threads
from coverfold.learners.reduction import FEW_COLUMNS, leading_components, reduce_columns
from coverfold.learners.ridge import Ridge
from coverfold.learners.scaling import Scaling
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import Ranks, rank

_WEIGHT_POWER = 0.25  # Of a feature's relevance, in its weight
_WAVE_VARIANCE = 0.65  # Of all the random Fourier features together, where the responses have 1
_MOST_OBLIQUE = 16
_SAMPLE_ROWS = 5000  # Enough for a relevance or a slope


class PilotPrediction(NamedTuple):
    """The forest's output for some rows."""

    inputs: Array  # The scaled features, the relevant ones largest
    leaves: Array
    mean: Array  # In the embedding, about the responses' overall mean


@dataclass(frozen=True, eq=False)
class PilotForest:
    """A forest that splits on the features and on linear combinations of them, with a linear correction.

    A forest's averages flatten a trend, most of all at the edges of the data. `slopes` restore it.
    """

    scaling: Scaling
    feature_weights: Array  # For each scaled column
    directions: Array  # (mixes, scaled columns)
    forest: Forest
    slopes: Array  # (embedding, scaled columns)
    detrended: Array  # The embedded responses less the trend
    projection: Array | None = None  # Turns many scaled columns into few, which also replace the features

    def __post_init__(self) -> None:
        width, features = len(self.scaling.source), len(self.scaling.middle)
        if self.projection is not None:
            require_array("projection", self.projection, np.float64, None, width)
            width = features = len(self.projection)
        require_array("feature_weights", self.feature_weights, np.float64, width)
        require_array("directions", self.directions, np.float64, None, width)
        require_array("slopes", self.slopes, np.float64, None, width)
        require_array("detrended", self.detrended, np.float64, self.forest.row_count, len(self.slopes))
        splits = features + len(self.directions)
        require_array("relevance", self.forest.relevance, np.float64, splits)

    @classmethod
    def fit(
        cls,
        features: Array,
        embedded: Array,
        errors: Array | None,
        clusters: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Self, PilotPrediction]:
        """Fit centred, embedded responses, and predict each row with the trees that did not see its cluster.

        If the first features are another model's predictions, `errors` are theirs.
        """
        count, scaling = len(features), Scaling.learn(features)
        scaled, source, matrix = scaling.apply(features), scaling.source, None
        if features.shape[1] > FEW_COLUMNS:
            given = 0 if errors is None or errors.shape[1] > FEW_COLUMNS else errors.shape[1]
            matrix, features = reduce_columns(
                scaled, embedded if errors is None else errors, clusters, rng, n_jobs, given=given
            )
            scaled, source = features, np.arange(len(matrix))
        sample = np.sort(rng.permutation(count)[:_SAMPLE_ROWS])
        targets, ranks = _split_targets(embedded, rng), rank(features, n_jobs)
        screen_share = 0.5 * min(1, 4 * _SAMPLE_ROWS / count)
        screen = Forest.grow(ranks, targets, rng, trees=8, leaf_size=10, bag_share=screen_share)
        relevance = screen.relevance + 1e-6
        feature_weights = (relevance / relevance.max())[source] ** _WEIGHT_POWER
        inputs = scaled * feature_weights
        directions = _directions(inputs[sample], embedded[sample], relevance, feature_weights, rng)
        mixes = times_rows(directions, inputs)
        # Few rows can afford more trees, and more trees can afford smaller leaves.
        trees = int(np.clip(400_000 / count // 16 * 16, 64, 160))
        forest = Forest.grow(
            Ranks(*map(np.concatenate, zip(ranks, rank(mixes, n_jobs), strict=True))),
            targets,
            rng,
            trees=trees,
            leaf_size=2 if trees > 100 else round(3 * max(1, count / 10_000) ** 0.2),
            feature_share=0.3,
            groups=clusters,
            n_jobs=n_jobs,
        )
        leaves = forest.leaves(np.c_[features[sample], mixes[sample]], sample, n_jobs)
        both = np.c_[inputs, embedded]
        averages = map_blocks(lambda block: forest.average(leaves[block], both), len(sample), 1024, n_jobs)
        slopes = _slopes(*np.hsplit(both[sample] - averages, [inputs.shape[1]]))
        detrended = embedded - times_rows(slopes, inputs)
        pilot = cls(scaling, feature_weights, directions, forest, slopes, detrended, matrix)
        rows = np.arange(count)
        parts = map_threads(
            lambda b: pilot._predict(features[b], inputs[b], rows[b]), blocks(count, 2048), n_jobs
        )
        return pilot, PilotPrediction(*map(np.concatenate, zip(*parts, strict=True)))

    def predict(self, features: Array) -> PilotPrediction:
        """For new rows of features."""
        scaled = self.scaling.apply(features)
        if self.projection is not None:
            features = scaled = times_rows(self.projection, scaled)
        return self._predict(features, scaled * self.feature_weights, None)

    def _predict(self, features: Array, inputs: Array, training_rows: Array | None) -> PilotPrediction:
        mixed = np.concatenate([features, times_rows(self.directions, inputs)], axis=1)
        leaves = self.forest.leaves(mixed, training_rows)
        return PilotPrediction(
            inputs, leaves, self.forest.average(leaves, self.detrended) + times_rows(self.slopes, inputs)
        )


def _split_targets(embedded: Array, rng: np.random.Generator) -> Array:
    """The responses and a few random Fourier features of them, so that splits also see modes and spread."""
    standard = leading_components(embedded)
    standard /= np.sqrt((standard**2).sum(axis=1).mean()) or 1
    # They fill the outputs to a multiple of four, which a tree adds up at no extra cost.
    waves = 4 + -standard.shape[1] % 4
    phases = standard @ rng.normal(0, 2, (standard.shape[1], waves)) + rng.uniform(0, 2 * np.pi, waves)
    return np.c_[standard, np.sqrt(2 * _WAVE_VARIANCE / waves) * np.cos(phases)]


def _directions(
    inputs: Array, embedded: Array, relevance: Array, feature_weights: Array, rng: np.random.Generator
) -> Array:
    """The main directions of a linear fit, and random mixes of pairs of relevant features."""
    width = len(relevance)
    if width == 1:
        return np.empty((0, inputs.shape[1]))
    slopes = _slopes(inputs, embedded)
    fitted = inputs @ slopes.T
    strengths, axes = np.linalg.eigh(fitted.T @ fitted)
    linear = axes.T[strengths > 0.01 * strengths[-1]][-3:] @ slopes
    pairs = np.zeros((min(2 * width, _MOST_OBLIQUE), inputs.shape[1]))
    for pair in pairs:
        chosen = rng.choice(width, 2, replace=False, p=relevance / relevance.sum())
        pair[chosen] = rng.choice([-1, 1], 2) * rng.uniform(0.5, 1, 2) / feature_weights[chosen]
    return np.r_[linear, pairs]


def _slopes(inputs: Array, outputs: Array) -> Array:
    return np.ascontiguousarray(Ridge(inputs).fit(outputs).slopes.T)
