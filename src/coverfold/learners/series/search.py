"""The choice of a series' axes, terms and penalties."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.series.axes import PLAIN, Axes, correlations, products
from coverfold.learners.series.edges import find_edges, oblique_direction
from coverfold.learners.series.evidence import Moments, Ridge, ridge, tune
from coverfold.learners.series.link import link_gain
from coverfold.learners.series.terms import Candidates, Terms, candidates

_MOST_FEATURES = 256
_NEGLIGIBLE = 0.01  # A term's prior variance, over the variance with which it can be measured
_PLAIN_SCORE = 3.0  # How far a squared z-score must pass the largest that chance gives the simpler terms
_SPILLING_SCORE = 30.0
_STIFF_DEGREE = 5
_EDGE_PRICE = 4.0  # In log evidence, for having searched for its place


class Choice(NamedTuple):
    """Terms, and the log of each one's prior variance but the constant's, in units of the noise's."""

    terms: Terms
    log_variances: Array
    moments: Moments


class _Pool(NamedTuple):
    """Candidate terms, ready to evaluate on the rows. `terms` has the constant first; `law` omits it."""

    law: Candidates
    terms: Terms
    coordinates: Array
    table: Array

    def log_variances(self, effects: Array) -> Array:
        return np.asarray(self.law.offset + self.law.traits @ effects.astype(np.float32))


class _Trial(NamedTuple):
    pool: _Pool
    effects: Array
    chosen: Array
    terms: Terms
    values: Array
    moments: Moments
    fit: Ridge


def choose(features: Array, targets: Array, relevance: Array, size: int) -> Choice:
    """At most about `size` terms for standardised `targets`. The rows should be in random order."""
    columns = np.argsort(-relevance, kind="stable")[: np.clip(len(features) // 4, 10, _MOST_FEATURES)]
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
        if _merit(rival, targets) > _merit(trial, targets) + _EDGE_PRICE * len(edges):
            trial = rival
    return Choice(trial.terms, trial.pool.log_variances(trial.effects)[trial.chosen], trial.moments)


def _merit(trial: _Trial, targets: Array) -> float:
    """The log evidence with a link, if one helps. Without it, straight edges would win at a curved jump."""
    if targets.shape[1] > 1:
        return trial.fit.evidence
    fitted, observed = trial.fit.coefficients[:, 0] @ trial.values, targets[:, 0]
    kept = np.maximum(1 - ((trial.fit.whitener() @ trial.values) ** 2).sum(axis=0), 1e-12)
    levels = (observed - (observed - fitted) / kept).clip(fitted.min(), fitted.max())
    return trial.fit.evidence + link_gain(levels, observed)


def _sketch(axes: Axes, relevance: Array, features: Array, targets: Array, size: int) -> _Trial:
    """A fit to the simplest terms, and then to those that it finds most promising."""
    law, coordinates = candidates(axes.degree, relevance), axes.coordinates(features)
    terms = Terms.standardise(axes, law.degrees, coordinates)
    pool = _Pool(law, terms, coordinates, terms.table(coordinates))
    simplest = np.arange(min(len(law.degrees), size // 4 + 2 * len(axes)))
    trial = _try(pool, np.zeros(law.traits.shape[1]), simplest, targets, steps=6)
    trial = _refine(_promote(trial, targets) or trial, targets, size // 2)
    for share in (0.6, 0.75):
        if trial.pool is pool:  # Nothing was promoted last time.
            break
        pool = trial.pool
        if promoted := _promote(trial, targets):
            trial = _refine(promoted, targets, int(share * size))
    return trial


def _promote(trial: _Trial, targets: Array) -> _Trial | None:
    """Expect more of any terms that the residuals plainly hold, so that they are tried and learnt from."""
    pool, residuals = trial.pool, targets - trial.values.T @ trial.fit.coefficients
    scores = correlations(pool.table, pool.terms.factors[1:], residuals / np.sqrt(trial.fit.noise))
    plain = scores > 2 * np.log(np.arange(len(scores)) + 50) + _PLAIN_SCORE
    promise = pool.log_variances(trial.effects) + np.log(len(targets))
    deserved = np.where(plain, np.log(np.maximum(scores, 1) / 4), promise)
    surprises = np.flatnonzero(deserved > promise + 1)
    if not len(surprises):
        return None
    # A wave that falls between degrees spills into those around it.
    degrees = pool.law.degrees
    for term in surprises[(scores[surprises] > _SPILLING_SCORE) & (promise[surprises] < 0)]:
        around = (abs(degrees - degrees[term]) <= 3 * (degrees[term] > 3)).all(axis=1)
        deserved[around] = np.maximum(deserved[around], 1)
    offset = pool.law.offset + np.maximum(deserved - promise, 0)
    return trial._replace(pool=pool._replace(law=pool.law._replace(offset=offset)))


def _refine(trial: _Trial, targets: Array, size: int) -> _Trial:
    """A fit to the terms that the trial expects to be largest."""
    promise = trial.pool.log_variances(trial.effects) + np.log(len(targets))
    count = np.clip(np.count_nonzero(promise > np.log(_NEGLIGIBLE)), 8, size + len(trial.terms.axes))
    # Terms that have earned their place keep it, however many untried ones promise more.
    promise[trial.chosen[promise[trial.chosen] > 0]] += 100
    return _try(trial.pool, trial.effects, np.argsort(-promise, kind="stable")[:count], targets, steps=3)


def _try(pool: _Pool, effects: Array, chosen: Array, targets: Array, steps: int) -> _Trial:
    with_constant = np.append(0, chosen + 1)
    values = products(pool.table, pool.terms.factors[with_constant])
    moments = Moments.of(values, targets)
    effects, fit = tune(moments, pool.law.offset[chosen], pool.law.traits[chosen], effects, steps)
    return _Trial(pool, effects, chosen, pool.terms.subset(with_constant), values, moments, fit)


def _stiffened(trial: _Trial, targets: Array) -> tuple[Array, Array]:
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
