"""The choice of a series' axes, terms and penalties."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.weights.series.axes import PLAIN, Axes
from coverfold.weights.series.edges import find_edges, oblique_direction
from coverfold.weights.series.evidence import Moments, Ridge, ridge, tune
from coverfold.weights.series.terms import Candidates, Terms, candidates

_MOST_FEATURES = 256
_NEGLIGIBLE = 0.01  # A term's prior variance, over the variance with which it can be measured
_STIFF_DEGREE = 5
_EDGE_PRICE = 4.0  # In log evidence, for having searched for its place


class Choice(NamedTuple):
    """Terms, and the log of each one's prior variance but the constant's, in units of the noise's."""

    terms: Terms
    log_variances: Array
    moments: Moments


class _Trial(NamedTuple):
    pool: Candidates
    coordinates: Array
    effects: Array
    chosen: Array
    terms: Terms
    values: Array
    moments: Moments
    fit: Ridge


def choose(features: Array, targets: Array, relevance: Array, size: int) -> Choice:
    """At most about `size` terms for standardised `targets`. The rows should be in random order."""
    columns = np.argsort(-relevance, kind="stable")[:_MOST_FEATURES]
    axes = Axes.along((columns[:, None] == np.arange(len(relevance))).astype(float), features)
    if not len(axes) or not targets.any():
        constant = Terms.standardise(axes, np.zeros((0, len(axes)), np.int64), axes.coordinates(features))
        return Choice(constant, np.zeros(0), Moments.of(np.ones((1, len(targets))), targets))
    weights = axes.directions @ relevance
    trial = _sketch(axes, weights, features, targets, size)
    if (oblique := _oblique_axis(trial, features)) is not None:
        widened = np.append(weights, np.full(len(oblique), 4 * weights.max()))
        rival = _sketch(axes.join(oblique), widened, features, targets, size)
        if rival.fit.evidence > trial.fit.evidence + len(axes):
            trial, axes, weights = rival, rival.terms.axes, widened
    edges = find_edges(axes, weights, features, *_stiffened(trial, targets))
    trial = _refine(trial, targets, size)
    if edges:
        for edge in edges:
            axes = axes.join(edge)
        weights = np.append(weights, np.full(len(edges), weights.max()))
        rival = _refine(_sketch(axes, weights, features, targets, size), targets, size)
        if rival.fit.evidence > trial.fit.evidence + _EDGE_PRICE * len(edges):
            trial = rival
    return Choice(trial.terms, _log_variances(trial.pool, trial.effects)[trial.chosen], trial.moments)


def _sketch(axes: Axes, relevance: Array, features: Array, targets: Array, size: int) -> _Trial:
    """A fit to the simplest terms, and then to those that it finds most promising."""
    pool, coordinates = candidates(axes.degree, relevance), axes.coordinates(features)
    simplest = np.arange(min(len(pool.degrees), size // 4 + 2 * len(axes)))
    effects = np.zeros(pool.traits.shape[1])
    trial = _try(axes, pool, coordinates, effects, simplest, targets, steps=6)
    return _refine(trial, targets, size // 2)


def _refine(trial: _Trial, targets: Array, size: int) -> _Trial:
    """A fit to the terms that the trial expects to be largest."""
    log_variances = _log_variances(trial.pool, trial.effects)
    worthwhile = np.count_nonzero(log_variances > np.log(_NEGLIGIBLE / len(targets)))
    axes = trial.terms.axes
    chosen = np.argsort(-log_variances, kind="stable")[: np.clip(worthwhile, 8, size + len(axes))]
    return _try(axes, trial.pool, trial.coordinates, trial.effects, chosen, targets, steps=3)


def _try(
    axes: Axes,
    pool: Candidates,
    coordinates: Array,
    effects: Array,
    chosen: Array,
    targets: Array,
    steps: int,
) -> _Trial:
    terms = Terms.standardise(axes, pool.degrees[chosen], coordinates)
    values = terms.at(coordinates)
    moments = Moments.of(values, targets)
    effects, fit = tune(moments, pool.offset[chosen], pool.traits[chosen], effects, steps)
    return _Trial(pool, coordinates, effects, chosen, terms, values, moments, fit)


def _log_variances(pool: Candidates, effects: Array) -> Array:
    return np.asarray(pool.offset + pool.traits @ effects.astype(np.float32))


def _stiffened(trial: _Trial, targets: Array) -> tuple[Array, Array]:
    """The hat matrix's root and the scaled residuals of a fit that is too stiff to imitate a jump."""
    ripples = np.maximum(trial.terms.degrees[1:].max(axis=1) - _STIFF_DEGREE, 0)
    fit = ridge(trial.moments, _log_variances(trial.pool, trial.effects)[trial.chosen] - ripples)
    white = (trial.values.T @ fit.whitener().T).astype(np.float32)
    return white, (targets - trial.values.T @ fit.coefficients) / np.sqrt(fit.noise)


def _oblique_axis(trial: _Trial, features: Array) -> Axes | None:
    axes, sample = trial.terms.axes, 0.9 * trial.coordinates[:, :200]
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
