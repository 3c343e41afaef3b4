"""Fitting a `MeanModel`: the series, its correction, a link if one helps, and trees if the mean is rough."""

from dataclasses import replace

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.learners.features import Features
from coverfold.learners.ridge import Ridge
from coverfold.learners.scaling import Scaling
from coverfold.learners.series.fitting import Fitted, Problem
from coverfold.learners.series.link import Link
from coverfold.learners.series.search import tuning_rows
from coverfold.learners.series.smoother import Series
from coverfold.regions.local_bias import LocalBias
from coverfold.regions.mean_model import MeanModel, forest_inputs
from coverfold.regions.refit import Refit, with_every_axis
from coverfold.regions.sandwich import Sandwich
from coverfold.regions.tree_blend import TreeBlend

_BLOCK = 2048
_LOCAL_FEATURES = 10
_NOTABLE_TAIL = 0.3  # Over the variance of the series' value: a mean with such a tail is half rough.
_LEAST_ROUGHNESS = 0.2  # That is worth growing trees for
_FEWEST_FOR_TREES = 40  # Rows, or events
_TAIL_SHARE = 1.0
_GAP = 1.0


def fit_mean(problem: Problem, values: Array, coded: Features, rng: np.random.Generator) -> MeanModel:
    """`values` are the rows' covariates, and `coded` the features that trees take of them."""
    features, family, n_jobs = problem.features, problem.family, problem.n_jobs
    fitted = problem.solve()[0]
    noise, residuals, some = fitted.noise, fitted.residuals, tuning_rows(len(features))
    omitted = _omitted_effects(
        fitted.selection.series, features[some], (residuals * noise.scales[:, None])[some]
    )
    series = with_every_axis(fitted.selection.series, features, problem.relevance)
    coordinates = series.terms.axes.coordinates(features)
    roughness = _roughness(fitted, series, coordinates)
    sandwich = Sandwich(series, coordinates, residuals, noise, family)
    targets = fitted.levels + residuals
    if family:  # Few events cannot show how much a curve may be shrunk, so this is done as for a contrast.
        sandwich = Refit.of(sandwich, 0 * residuals).solve(sandwich)[0]
        levels = sandwich.levels()
        sandwich = replace(sandwich, residuals=family.residuals(levels, problem.responses))
        series, residuals, targets = sandwich.series, sandwich.residuals, levels + sandwich.residuals
        fitted = fitted._replace(levels=levels)

    trees, estimates, tail_share = None, fitted.levels, _TAIL_SHARE * roughness**2
    is_discounted = noise.units is not None and noise.process is None
    worth = np.sum(noise.scales**2) if noise.is_known else len(features)
    if worth >= _FEWEST_FOR_TREES and (roughness > _LEAST_ROUGHNESS or coded.codes or is_discounted):
        units = np.arange(len(values)) if noise.units is None else noise.units
        trees, estimates = TreeBlend.grow(coded, values, problem.responses, units, rng, n_jobs)
    gaps = trees.gaps(estimates, fitted.levels, family) if trees else 0 * residuals

    local = np.argsort(-problem.relevance, kind="stable")[:_LOCAL_FEATURES]

    def describe(block: slice) -> Array:
        at = coordinates[:, block]
        return np.hstack([series.twicing(at), forest_inputs(series, features[block][:, local], at)])

    twicing, inputs = np.hsplit(map_blocks(describe, len(features), _BLOCK, n_jobs), [targets.shape[1]])
    inputs = inputs.copy()
    # Only where rows are independent and count alike is a pattern in the residuals a sign of bias.
    patterns, twicing = residuals * noise.is_plain, twicing * (family is None)
    signs = patterns / series.noise, twicing / series.noise, gaps / series.noise
    bias, corrections = LocalBias.fit(inputs, *signs, rng, n_jobs)

    # What each row would get from a fit that had not seen it
    is_small = len(features) <= 4 * _BLOCK
    errors = sandwich.held_out_residuals(1) if is_small or trees else residuals / sandwich.dof_per_unit
    unseen = targets - errors + series.noise * corrections
    link, removed_trend = None, np.zeros_like(series.coefficients)
    if targets.shape[1] == 1 and noise.is_plain:
        link = Link.fit(unseen.clip(fitted.levels.min(), fitted.levels.max())[:, 0], targets[:, 0])
    if link is not None:
        unseen = link.apply(link.levels)[:, None]
        removed_trend = series.trend(coordinates, targets - unseen)
    if trees:
        # Terms were chosen with every row, and the more freely the rougher the mean is.
        optimism = 0 if link else sandwich.held_out_residuals(1 + roughness) - errors
        gaps = trees.gaps(estimates, unseen, family)
        trees = trees.weighed(gaps + optimism, targets - unseen + optimism, noise, roughness / 2)
        unseen = unseen + trees.steps(gaps)
        tail_share = _TAIL_SHARE * roughness * min(2 * float(trees.shares.mean()), 1)
        bias = bias.with_disagreement(_GAP * trees.shares * ((gaps - trees.offsets) / series.noise) ** 2)
    refit = Refit.of(sandwich, unseen - (targets - errors))
    model = MeanModel(series, bias, link, removed_trend, local, coordinates, residuals, omitted=omitted)
    return replace(model, noise=noise, family=family, trees=trees, refit=refit, tail_share=tail_share)


def _roughness(fitted: Fitted, series: Series, coordinates: Array) -> float:
    """From 0 to 1: whether the terms that were left out add up to much, beside the series' own error.

    The sizes of a smooth mean's terms fall off fast, and the fitted prior shows if they do.
    """
    rows = slice(None, None, 1 + len(fitted.noise) // 1000)
    variances = (series.whiten(coordinates[:, rows]) ** 2).sum(axis=1)
    tail = fitted.selection.tail / float(np.average(variances, weights=fitted.noise.scales[rows] ** 2))
    return tail**2 / (tail**2 + _NOTABLE_TAIL**2)


def _omitted_effects(series: Series, features: Array, residuals: Array) -> Array | None:
    """Columns that are each too faint to choose, as an embedding's are, may still add up to much."""
    unused = ~series.terms.axes.directions.any(axis=0) & (features != features[0]).any(axis=0)
    if not unused.any():
        return None
    scaled = Scaling.learn(features[:, unused]).apply(features[:, unused])
    return Ridge(scaled - scaled.mean(axis=0)).effect_sizes(residuals)
