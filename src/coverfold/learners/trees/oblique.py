"""The forest that gives each row its neighbours, and an estimate of its response."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require_array, subsample, times_rows
from coverfold.learners.reduction import leading_components
from coverfold.learners.ridge import Ridge
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank

_WAVE_VARIANCE = 0.65  # Of all the random Fourier features together, where the responses have 1
_MOST_OBLIQUE = 16
_SAMPLE_ROWS = 5000  # Enough for a slope


@dataclass(frozen=True, eq=False)
class ObliqueForest:
    """A forest that splits on plain columns and on linear combinations of inputs, with a linear correction.

    A forest's averages flatten a trend, most of all at the edges of the data. `slopes` restore it.
    """

    directions: Array  # (mixes, inputs)
    trees: Forest
    slopes: Array  # (embedding, inputs)
    detrended: Array  # The embedded responses less the trend

    def __post_init__(self) -> None:
        require_array("slopes", self.slopes, np.float64, None, None)
        require_array("directions", self.directions, np.float64, None, self.slopes.shape[1])
        require_array("detrended", self.detrended, np.float64, self.trees.row_count, len(self.slopes))

    @classmethod
    def fit(
        cls,
        plain: Array,
        inputs: Array,
        embedded: Array,
        clusters: Array,
        relevance: Array,
        feature_weights: Array,
        count: int,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Self, Array, Array]:
        """A forest of `count` trees, with its rows' leaves and means out of bag."""
        rows = len(inputs)
        sample = subsample(rows, _SAMPLE_ROWS, rng)
        directions = _directions(inputs[sample], embedded[sample], relevance, feature_weights, rng)
        mixed = np.c_[plain, times_rows(directions, inputs)]
        trees = Forest.grow(
            rank(mixed, n_jobs),
            split_targets(embedded, rng),
            rng,
            trees=count,
            leaf_size=2 if rows < 3600 else round(3 * max(1, rows / 10_000) ** 0.2),
            feature_share=0.3,
            groups=clusters,
            n_jobs=n_jobs,
        )
        leaves = trees.leaves(mixed, np.arange(rows), n_jobs)
        both = np.c_[inputs, embedded]
        errors = both[sample] - trees.average(leaves[sample], both, n_jobs)
        slopes = _slopes(*np.hsplit(errors, [inputs.shape[1]]))
        trend = times_rows(slopes, inputs)
        forest = cls(directions, trees, slopes, embedded - trend)
        return forest, leaves, trees.average(leaves, forest.detrended, n_jobs) + trend

    def predict(self, plain: Array, inputs: Array) -> tuple[Array, Array]:
        """The leaves and means of new rows."""
        leaves = self.trees.leaves(np.concatenate([plain, times_rows(self.directions, inputs)], axis=1))
        return leaves, self.trees.average(leaves, self.detrended) + times_rows(self.slopes, inputs)


def screen(columns: Array, targets: Array, rng: np.random.Generator, n_jobs: int | None) -> Array:
    """Each column's relevance, which is never quite 0, from a few trees."""
    return Forest.grow(rank(columns, n_jobs), targets, rng, trees=8, leaf_size=10).relevance + 1e-6


def split_targets(embedded: Array, rng: np.random.Generator) -> Array:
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
