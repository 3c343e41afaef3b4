"""Fitting a series: the choice of its axes, terms and penalties."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import blocks, map_threads
from coverfold.learners.series.axes import PLAIN, Axes, correlations, products
from coverfold.learners.series.edges import find_edges, oblique_direction
from coverfold.learners.series.evidence import Moments, Posterior, ridge, tune
from coverfold.learners.series.link import link_gain
from coverfold.learners.series.smoother import Series
from coverfold.learners.series.terms import Candidates, Terms, candidates

_TUNING_ROWS = 20_000
_ROWS_PER_TASK = 16_384
_MOST_FEATURES = 256
_NEGLIGIBLE = 0.01  # A term's prior variance, over the variance with which it can be measured
_SIGNIFICANT = 3.0  # How far a squared z-score must pass the largest that chance gives the simpler terms
_SPILLING_SCORE = 30.0
_STIFF_DEGREE = 5
_EDGE_PRICE = 4.0  # In log evidence, for having searched for its place


class _Pool(NamedTuple):
    """Candidate terms, ready to evaluate on the rows. `terms` has the constant first; `prior` omits it."""

    prior: Candidates
    terms: Terms
    coordinates: Array
    table: Array

    def log_variances(self, effects: Array) -> Array:
        return np.asarray(self.prior.offset + self.prior.design @ effects.astype(np.float32))


class _Trial(NamedTuple):
    pool: _Pool
    effects: Array
    chosen: Array
    terms: Terms
    values: Array
    moments: Moments
    fit: Posterior


def fit_series(features: Array, targets: Array, relevance: Array, n_jobs: int | None) -> Series:
    """Fit standardised `targets`, whose rows are in random order."""
    size = int(np.clip(224 * (len(features) / 2000) ** 0.25, 96, 640))
    tuning = slice(_TUNING_ROWS)
    terms, log_variances, moments = _choose(features[tuning], targets[tuning], relevance, size)

    def measure(task: slice) -> Moments:
        rest, values = features[_TUNING_ROWS:][task], targets[_TUNING_ROWS:][task]
        parts = blocks(len(rest), 2048)
        return Moments.join(Moments.of(terms.at(terms.axes.coordinates(rest[i])), values[i]) for i in parts)

    if len(features) > _TUNING_ROWS:
        tasks = blocks(len(features) - _TUNING_ROWS, _ROWS_PER_TASK)
        moments = Moments.join([moments, *map_threads(measure, tasks, n_jobs)])
    fit = ridge(moments, log_variances)
    whitener, coefficients = np.ascontiguousarray(fit.whitener()), np.ascontiguousarray(fit.coefficients)
    return Series(terms, fit.penalties, whitener, coefficients, np.sqrt(fit.noise))


def _choose(features: Array, targets: Array, relevance: Array, size: int) -> tuple[Terms, Array, Moments]:
    """At most about `size` terms, the logarithms of their prior variances, and their moments on the rows."""
    columns = np.argsort(-relevance, kind="stable")[: np.clip(len(features) // 4, 10, _MOST_FEATURES)]
    axes = Axes.along((columns[:, None] == np.arange(len(relevance))).astype(float), features)
    if not len(axes) or not targets.any():
        constant = Terms.standardise(axes, np.zeros((0, len(axes)), np.int64), axes.coordinates(features))
        return (constant, np.zeros(0), Moments.of(np.ones((1, len(targets))), targets))
    weights = axes.directions @ relevance
    trial = _first_fit(axes, weights, features, targets, size)
    if (oblique := _oblique_axis(trial, features)) is not None:
        widened = np.append(weights, np.full(len(oblique), 4 * weights.max()))
        alternative = _first_fit(axes.join(oblique), widened, features, targets, size)
        if alternative.fit.evidence > trial.fit.evidence + len(axes):
            trial, axes, weights = alternative, alternative.terms.axes, widened
    edges = find_edges(axes, weights, features, *_stiff_fit(trial, targets))
    trial = _refine(trial, targets, size)
    if edges:
        for edge in edges:
            axes = axes.join(edge)
        weights = np.append(weights, np.full(len(edges), weights.max()))
        alternative = _refine(_first_fit(axes, weights, features, targets, size), targets, size)
        if _evidence_with_link(alternative, targets) > _evidence_with_link(
            trial, targets
        ) + _EDGE_PRICE * len(edges):
            trial = alternative
    return (trial.terms, trial.pool.log_variances(trial.effects)[trial.chosen], trial.moments)


def _evidence_with_link(trial: _Trial, targets: Array) -> float:
    """The log evidence with a link, if one helps. Without it, straight edges would win at a curved jump."""
    if targets.shape[1] > 1:
        return trial.fit.evidence
    fitted, observed = trial.fit.coefficients[:, 0] @ trial.values, targets[:, 0]
    kept = np.maximum(1 - ((trial.fit.whitener() @ trial.values) ** 2).sum(axis=0), 1e-12)
    levels = (observed - (observed - fitted) / kept).clip(fitted.min(), fitted.max())
    return trial.fit.evidence + link_gain(levels, observed)


def _first_fit(axes: Axes, relevance: Array, features: Array, targets: Array, size: int) -> _Trial:
    """A fit to the simplest terms, and then to those that it finds most promising."""
    prior, coordinates = candidates(axes.degree, relevance), axes.coordinates(features)
    terms = Terms.standardise(axes, prior.degrees, coordinates)
    pool = _Pool(prior, terms, coordinates, terms.table(coordinates))
    simplest = np.arange(min(len(prior.degrees), size // 4 + 2 * len(axes)))
    trial = _try(pool, np.zeros(prior.design.shape[1]), simplest, targets, steps=6)
    trial = _refine(_promote(trial, targets) or trial, targets, size // 2)
    for share in (0.6, 0.75):
        if trial.pool is pool:  # Nothing was promoted last time.
            break
        pool = trial.pool
        if promoted := _promote(trial, targets):
            trial = _refine(promoted, targets, int(share * size))
    return trial


def _promote(trial: _Trial, targets: Array) -> _Trial | None:
    """Raise the prior variance of terms that correlate with the residuals, so that they are tried."""
    pool, residuals = trial.pool, targets - trial.values.T @ trial.fit.coefficients
    scores = correlations(pool.table, pool.terms.factors[1:], residuals / np.sqrt(trial.fit.noise))
    significant = scores > 2 * np.log(np.arange(len(scores)) + 50) + _SIGNIFICANT
    expected = pool.log_variances(trial.effects) + np.log(len(targets))
    observed_size = np.where(significant, np.log(np.maximum(scores, 1) / 4), expected)
    underrated = np.flatnonzero(observed_size > expected + 1)
    if not len(underrated):
        return None
    # A wave that falls between degrees spills into those around it.
    degrees = pool.prior.degrees
    for term in underrated[(scores[underrated] > _SPILLING_SCORE) & (expected[underrated] < 0)]:
        around = (abs(degrees - degrees[term]) <= 3 * (degrees[term] > 3)).all(axis=1)
        observed_size[around] = np.maximum(observed_size[around], 1)
    offset = pool.prior.offset + np.maximum(observed_size - expected, 0)
    return trial._replace(pool=pool._replace(prior=pool.prior._replace(offset=offset)))


def _refine(trial: _Trial, targets: Array, size: int) -> _Trial:
    """A fit to the terms that the trial expects to be largest."""
    expected = trial.pool.log_variances(trial.effects) + np.log(len(targets))
    count = np.clip(np.count_nonzero(expected > np.log(_NEGLIGIBLE)), 8, size + len(trial.terms.axes))
    # Tried terms that matter stay in, however many untried ones are expected to be larger.
    expected[trial.chosen[expected[trial.chosen] > 0]] += 100
    return _try(trial.pool, trial.effects, np.argsort(-expected, kind="stable")[:count], targets, steps=3)


def _try(pool: _Pool, effects: Array, chosen: Array, targets: Array, steps: int) -> _Trial:
    with_constant = np.append(0, chosen + 1)
    values = products(pool.table, pool.terms.factors[with_constant])
    moments = Moments.of(values, targets)
    effects, fit = tune(moments, pool.prior.offset[chosen], pool.prior.design[chosen], effects, steps)
    return _Trial(pool, effects, chosen, pool.terms.subset(with_constant), values, moments, fit)


def _stiff_fit(trial: _Trial, targets: Array) -> tuple[Array, Array]:
    """The hat matrix's root and the scaled residuals of a fit that is too stiff to imitate a jump."""
    ripples = np.maximum(trial.terms.degrees[1:].max(axis=1) - _STIFF_DEGREE, 0)
    fit = ridge(trial.moments, trial.pool.log_variances(trial.effects)[trial.chosen] - ripples)
    white = (trial.values.T @ fit.whitener().T).astype(np.float32)
    return white, (targets - trial.values.T @ fit.coefficients) / np.sqrt(fit.noise)


def _oblique_axis(trial: _Trial, features: Array) -> Axes | None:
    axes, sample = trial.terms.axes, 0.9 * trial.pool.coordinates[:, :128]
    smooth = np.flatnonzero((axes.kind == PLAIN) & (axes.degree > 7))[:12]
    if len(smooth) < 2 or len(features) < 50:
        return None
    nudges = 0.05 * np.eye(len(axes))[smooth, :, None]
    moved = np.hstack([*(sample + nudges), *(sample - nudges)])
    fitted = trial.terms.at(moved).T @ (trial.fit.coefficients / np.sqrt(trial.fit.noise))
    ahead, behind = fitted.reshape(2, len(smooth), -1)
    direction = oblique_direction(ahead - behind)
    if direction is None:
        return None
    return Axes.along((direction / (axes.high - axes.low)[smooth] @ axes.directions[smooth])[None], features)
