"""Fitting a `MeanModel`: a ranking of the features, the series, its correction, and a link if one helps."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.learners.ridge import Ridge
from coverfold.learners.scaling import Scaling
from coverfold.learners.series.link import Link
from coverfold.learners.series.search import fit_series
from coverfold.learners.series.smoother import Series
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank
from coverfold.regions.local_bias import LocalBias
from coverfold.regions.mean_model import MeanModel, forest_inputs

_BLOCK = 2048
_SCREENING_ROWS = 20_000
_OMITTED_ROWS = 4000
_LOCAL_FEATURES = 10


def fit_mean(features: Array, targets: Array, rng: np.random.Generator, n_jobs: int | None) -> MeanModel:
    """Fit standardised `(rows, outputs)` targets."""
    order = rng.permutation(len(features))
    screened = order[:_SCREENING_ROWS]
    relevance = _relevance(features[screened], targets[screened], rng, n_jobs)
    series = fit_series(features[order], targets[order], relevance, n_jobs)
    local = np.argsort(-relevance, kind="stable")[:_LOCAL_FEATURES]
    coordinates = series.terms.axes.coordinates(features)

    def describe(block: slice) -> Array:
        at = coordinates[:, block]
        return np.hstack([series.twicing(at), forest_inputs(series, features[block][:, local], at)])

    outputs = targets.shape[1]
    twicing, inputs = np.hsplit(map_blocks(describe, len(features), _BLOCK, n_jobs), [outputs])
    residuals = targets - inputs[:, :outputs]
    inputs = inputs.copy()
    bias = LocalBias.fit(inputs, residuals / series.noise, twicing / series.noise, rng, n_jobs)
    link, removed_trend = None, np.zeros_like(series.coefficients)
    if outputs == 1:
        corrections = bias.estimate(bias.forest.leaves(inputs, np.arange(len(inputs)), n_jobs))
        levels = targets - residuals / _kept_shares(series, coordinates) + series.noise * corrections
        link = Link.fit(levels.clip(inputs[:, 0].min(), inputs[:, 0].max())[:, 0], targets[:, 0])
    if link is not None:
        removed_trend = series.trend(coordinates, targets - link.apply(link.levels)[:, None])
    omitted = _omitted_effects(series, features[order[:_OMITTED_ROWS]], residuals[order[:_OMITTED_ROWS]])
    return MeanModel(series, bias, link, removed_trend, local, coordinates, residuals, omitted=omitted)


def _relevance(features: Array, targets: Array, rng: np.random.Generator, n_jobs: int | None) -> Array:
    leaf_size, trees = int(np.clip(len(features) // 100, 3, 50)), min(features.shape[1], 8)
    ranks = rank(features)
    return Forest.grow(
        ranks, targets, rng, trees=trees, leaf_size=leaf_size, feature_share=0.7, bag_share=0.6, n_jobs=n_jobs
    ).relevance


def _omitted_effects(series: Series, features: Array, residuals: Array) -> Array | None:
    """Columns that are each too faint to choose, as an embedding's are, may still add up to much."""
    unused = ~series.terms.axes.directions.any(axis=0) & (features != features[0]).any(axis=0)
    if not unused.any():
        return None
    scaled = Scaling.learn(features[:, unused]).apply(features[:, unused])
    return Ridge(scaled - scaled.mean(axis=0)).effect_sizes(residuals)


def _kept_shares(series: Series, coordinates: Array) -> Array | float:
    """One less each row's leverage, as a column. With many rows leverages are small, and their mean does."""
    if (rows := coordinates.shape[1]) > 4 * _BLOCK:
        return 1 - series.degrees_of_freedom / rows
    return np.asarray(np.maximum(1 - (series.whiten(coordinates) ** 2).sum(axis=1, keepdims=True), 1e-12))
