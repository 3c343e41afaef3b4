"""Fitting a `MeanModel`: the series, its correction, a link if one helps, and trees if the mean is rough."""

from dataclasses import replace
from functools import partial

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.learners.features import Features
from coverfold.learners.ridge import Ridge
from coverfold.learners.scaling import Scaling
from coverfold.learners.series.fitting import Problem
from coverfold.learners.series.link import Link
from coverfold.learners.series.memory import hidden_level_errors
from coverfold.learners.series.terms import sample_rows
from coverfold.regions.local_bias import LocalBias
from coverfold.regions.mean_model import MeanModel, forest_inputs
from coverfold.regions.refit import Refit, with_every_axis
from coverfold.regions.sandwich import Sandwich
from coverfold.regions.tree_blend import TreeBlend

_BLOCK = 2048
_LOCAL_FEATURES = 10
_OMITTED_ROWS = 4000
_NOTABLE_TAIL = 0.1  # Over the variance of the series' value: a mean with such a tail is half rough.
_FREED_TAIL = 2.5  # With a family it takes so many times as much, since free curves already allow for some.
_LEAST_ROUGHNESS = 0.5  # That is worth growing trees for
_LEAD_SCORES = 1.2, 2.5  # The z-scores between which a lead of the trees comes to count in full
_FEWEST_FOR_TREES = 40  # Rows, or events
# Of a large table, so many rows first choose the terms, and so many are searched for what those miss.
_HASTY_ROWS, _SEARCHED_ROWS = 4096, 12_288
_LEAST_CORRECTION = 0.02  # A smaller weight may be chance.


def fit_mean(problem: Problem, values: Array, coded: Features, rng: np.random.Generator) -> MeanModel:
    """`values` are the rows' covariates, and `coded` the features that trees take of them."""
    count = len(values)
    if count > problem.tuning_rows and not coded.codes:
        sandwich, roughness = _fit_series(replace(problem, tuning_rows=_HASTY_ROWS))
        if not _needs_trees(sandwich, 1.5 * roughness):
            model = _correct(problem, sandwich, roughness, None, sample_rows(count, _SEARCHED_ROWS), rng)
            if model.link is None and model.bias.correction_weight < _LEAST_CORRECTION:
                return model
    sandwich, roughness = _fit_series(problem)
    grow = partial(
        TreeBlend.grow, coded, values, problem.responses, sandwich.noise.codes, rng, problem.n_jobs
    )
    if roughness <= _LEAST_ROUGHNESS and _needs_trees(sandwich, 1.0):
        roughness = max(roughness, _lead(sandwich, *grow("quick")))
    trees = grow("full") if _needs_trees(sandwich, 1.0 if coded.codes else roughness) else None
    return _correct(problem, sandwich, roughness, trees, np.arange(count), rng)


def _fit_series(problem: Problem) -> tuple[Sandwich, float]:
    """The series, and the mean's roughness from 0 to 1.

    The sizes of a smooth mean's terms fall off fast. The fitted prior shows whether they do, or whether the
    terms that were left out add up to much beside the series' own error.
    """
    fitted, family = problem.solve()[0], problem.family
    series = with_every_axis(fitted.selection.series, problem.features, problem.relevance)
    coordinates = series.terms.axes.coordinates(problem.features)
    sandwich = Sandwich(series, coordinates, fitted.residuals, fitted.noise, family)
    if family:  # Few events cannot show how far a curve may be shrunk, so it is as free as for a contrast.
        sandwich = Refit.of(sandwich, 0 * fitted.residuals).solve(sandwich)[0]
        sandwich = replace(sandwich, residuals=family.residuals(sandwich.levels(), problem.responses))
    variances, weights = _variances(sandwich)
    tail = fitted.selection.tail / float(np.average(variances, weights=weights))
    tail /= _FREED_TAIL if family else 1
    return sandwich, tail**2 / (tail**2 + _NOTABLE_TAIL**2)


def _variances(sandwich: Sandwich) -> tuple[Array, Array]:
    """Those of the series' values at some of its rows, over the noise's; and the rows' precisions."""
    rows = sample_rows(len(sandwich.noise), 1000)
    whitened = sandwich.series.whiten(sandwich.coordinates[:, rows])
    return (whitened**2).sum(axis=1), sandwich.noise.scales[rows] ** 2


def _lead(sandwich: Sandwich, trees: TreeBlend, estimates: Array) -> float:
    """From 0 to 1: how surely trees predict the series' held-out errors, which also shows a rough mean."""
    errors, noise = sandwich.held_out_residuals(1), sandwich.noise
    gaps = trees.gaps(estimates, sandwich.levels() + sandwich.residuals - errors, sandwich.family)
    gaps, errors = noise.whiten((gaps - gaps.mean(axis=0)).T), noise.whiten(errors.T)
    if np.sum(gaps**2) <= np.sum(errors**2) * sandwich.series.degrees_of_freedom / len(noise):
        return 0.0  # The series' own error would explain so small a gap.
    products = (gaps * errors).sum(axis=0)
    return float(np.interp(products.sum() / (np.linalg.norm(products) or 1), _LEAD_SCORES, (0, 1)))


def _needs_trees(sandwich: Sandwich, roughness: float) -> bool:
    noise = sandwich.noise
    is_discounted = noise.units is not None and noise.process is None  # Its series is too stiff.
    worth = np.sum(noise.scales**2) if noise.is_known else len(noise)
    worth *= len(sandwich.series.terms) > 1  # Or nothing varies.
    return bool(worth >= _FEWEST_FOR_TREES and (roughness > _LEAST_ROUGHNESS or is_discounted))


def _correct(
    problem: Problem,
    sandwich: Sandwich,
    roughness: float,
    grown: tuple[TreeBlend, Array] | None,
    searched: Array,
    rng: np.random.Generator,
) -> MeanModel:
    """Add a forest on the `searched` rows' residuals, a link, and the trees with their unseen estimates."""
    series, residuals, noise, family = sandwich.series, sandwich.residuals, sandwich.noise, sandwich.family
    levels = sandwich.levels() if family else problem.responses - residuals
    trees, estimates = grown or (None, levels)
    targets, gaps = levels + residuals, trees.gaps(estimates, levels, family) if trees else 0 * levels
    local = np.argsort(-problem.relevance, kind="stable")[:_LOCAL_FEATURES]
    bias, corrections = _local_bias(problem, sandwich, local, gaps, searched, rng)

    # What each row would get from a fit that had not seen it. Among many rows, the mean leverage will do.
    is_exact = trees or len(levels) <= 4 * _BLOCK
    errors = sandwich.held_out_residuals(1) if is_exact else residuals / (sandwich.dof_per_unit or 1)
    unseen = targets - errors + corrections
    link, removed_trend = None, np.zeros_like(series.coefficients)
    if targets.shape[1] == 1 and noise.is_plain:
        link = Link.fit(unseen.clip(levels.min(), levels.max())[:, 0], targets[:, 0])
    if link is not None:
        unseen = link.apply(link.levels)[:, None]
        removed_trend = series.trend(sandwich.coordinates, targets - unseen)
    if trees:
        # Terms were chosen with every row, and the more freely the rougher the mean is.
        optimism = 0 if link else sandwich.held_out_residuals(1 + roughness) - errors
        gaps = trees.gaps(estimates, unseen, family)
        trees = trees.weighed(gaps + optimism, targets - unseen + optimism, noise, roughness / 2)
        unseen = unseen + trees.steps(gaps)
        # Had the two independent errors, the series' would be `shares * squares` larger than the blend's.
        squares, learnt = (gaps - trees.offsets) ** 2, _omitted_effects(problem, sandwich, residuals)
        rough = np.ones(len(series.noise))
        if learnt is not None:  # Such gaps are the slopes of unused columns and the series' own error.
            explained = learnt**2 + (learnt > 0) * series.noise**2 * series.degrees_of_freedom / len(noise)
            rough = np.maximum(1 - explained / (squares.mean(axis=0) + 1e-300), 0)
        bias = bias.with_misfit(rough * trees.shares * squares / series.noise**2)
        roughness *= float(rough.mean())
    departures = unseen - (targets - errors)
    omitted = _omitted_effects(problem, sandwich, residuals - departures)
    level_errors = None
    if noise.units is not None and not problem.design.has_clusters:
        level_errors = hidden_level_errors(residuals * noise.scales[:, None] ** 2 / np.mean(noise.scales**2))
    return MeanModel(
        series,
        bias,
        link,
        removed_trend,
        local,
        sandwich.coordinates,
        residuals,
        omitted=omitted,
        noise=noise,
        family=family,
        trees=trees,
        refit=Refit.of(sandwich, departures),
        tail_share=roughness,
        tail_floor=float(np.median(_variances(sandwich)[0])) if trees or not family else 0.0,
        level_errors=level_errors,
    )


def _local_bias(
    problem: Problem, sandwich: Sandwich, local: Array, gaps: Array, rows: Array, rng: np.random.Generator
) -> tuple[LocalBias, Array]:
    """The forest on these rows and `local` features, and every row's out-of-bag correction."""
    series, corrections = sandwich.series, np.zeros_like(gaps)

    def describe(block: slice) -> Array:
        at, features = sandwich.coordinates[:, rows[block]], problem.features[np.ix_(rows[block], local)]
        return np.hstack([series.twicing(at), forest_inputs(series, features, at)])

    twicing, inputs = np.hsplit(map_blocks(describe, len(rows), _BLOCK, problem.n_jobs), [gaps.shape[1]])
    # A pattern in the residuals is a sign of bias only if rows are independent and count alike. Twicing is
    # huge wherever a link flattens, and says nothing there.
    signs = (
        sandwich.residuals[rows] * sandwich.noise.is_plain,
        twicing * (sandwich.family is None),
        gaps[rows],
    )
    patterns, twicing, gaps = (sign / series.noise for sign in signs)
    bias, corrections[rows] = LocalBias.fit(inputs.copy(), patterns, twicing, gaps, rng, problem.n_jobs)
    forest = replace(
        bias.forest, row_count=len(corrections), members=rows[bias.forest.members].astype(np.int32)
    )
    return replace(bias, forest=forest), series.noise * corrections


def _omitted_effects(problem: Problem, sandwich: Sandwich, residuals: Array) -> Array | None:
    """Columns that are each too faint to choose, as an embedding's are, may still add up to much."""
    terms, rows = sandwich.series.terms, sample_rows(len(residuals), _OMITTED_ROWS)
    features, residuals = problem.features[rows], residuals[rows] * sandwich.noise.scales[rows, None]
    unused = ~terms.axes.directions[terms.degrees.any(axis=0)].any(axis=0) & (features != features[0]).any(
        axis=0
    )
    if not unused.any():
        return None
    scaled = Scaling.learn(features[:, unused]).apply(features[:, unused])
    return Ridge(scaled - scaled.mean(axis=0)).effect_sizes(residuals)
