"""Fitting a series: the choice of its axes, terms and penalties."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import blocks, map_threads
from coverfold.learners.series.axes import PLAIN, Axes, correlations, products
from coverfold.learners.series.evidence import Moments, Posterior, ridge, tune
from coverfold.learners.series.jumps import find_jumps, oblique_direction
from coverfold.learners.series.link import link_gain
from coverfold.learners.series.noise import Noise
from coverfold.learners.series.smoother import Series
from coverfold.learners.series.terms import Candidates, Terms, candidates, sample_rows

_RUNS_PER_TASK = 8
_LEVERAGE_ROWS = 2048  # Among more, leverages are small, and their mean will do.
_MOST_FEATURES = 256
_NEGLIGIBLE = 0.01  # A term's prior variance, over the variance with which it can be measured
_SIGNIFICANT = 3.0  # How far a squared z-score must pass the largest that chance gives the simpler terms
_SPILLING_SCORE = 30.0
_STIFF_DEGREE = 5
_EDGE_PRICE = 4.0  # In log evidence, for having searched for its place


class Sample(NamedTuple):
    """Rows to learn from."""

    features: Array
    targets: Array  # (rows, outputs)
    noise: Noise


class Selection(NamedTuple):
    """The terms that were chosen from some candidates, and their fit to all the rows."""

    prior: Candidates
    effects: Array
    chosen: Array
    terms: Terms
    fit: Posterior

    @property
    def series(self) -> Series:
        return Series.of(self.terms, self.fit)

    @property
    def tail(self) -> float:
        """The variance that the prior gives to all the terms that were left out, over the noise's."""
        return float(np.exp(np.delete(self.prior.log_variances(self.effects), self.chosen)).sum())


class _Pool(NamedTuple):
    """Candidate terms, ready to evaluate on the rows. `terms` has the constant first; `prior` omits it."""

    prior: Candidates
    terms: Terms
    coordinates: Array
    table: Array
    sample: Sample


class _Trial(NamedTuple):
    pool: _Pool
    effects: Array
    chosen: Array
    terms: Terms
    values: Array
    moments: Moments
    fit: Posterior

    @property
    def log_variances(self) -> Array:
        return self.pool.prior.log_variances(self.effects)

    @property
    def expected(self) -> Array:
        """The log of each candidate's prior variance, over the variance with which it can be measured."""
        return self.log_variances + np.log(self.pool.sample.noise.information)


def select(
    sample: Sample, relevance: Array, tuning_rows: int, n_jobs: int | None, *, quick: bool = False
) -> Selection:
    """Choose terms and penalties for standardised targets. A `quick` choice is of the simplest terms.

    Terms are chosen on so many of the rows, and then fitted to all.
    """
    count, rows = len(sample.targets), sample_rows(len(sample.targets), tuning_rows)
    size = int(np.clip(224 * (count / 2000) ** 0.25, 96, 640))
    some = Sample(sample.features[rows], sample.targets[rows], sample.noise[rows])
    columns = np.argsort(-relevance, kind="stable")[: np.clip(count // 4, 10, _MOST_FEATURES)]
    axes = Axes.along((columns[:, None] == np.arange(len(relevance))).astype(float), some.features)
    if not len(axes) or not some.targets.any():
        none, nothing = np.zeros((0, len(axes)), np.int64), np.zeros(0)
        constant = Terms.standardise(axes, none, axes.coordinates(some.features))
        fit = ridge(measure(constant, sample, n_jobs), nothing)
        return Selection(Candidates(none, nothing, np.zeros((0, 0))), nothing, np.arange(0), constant, fit)
    trial = (_simplest_fit if quick else _search)(axes, axes.directions @ relevance, some, size)
    found = Selection(trial.pool.prior, trial.effects, trial.chosen, trial.terms, trial.fit)
    if len(rows) == count and (sample.noise.process is None or count <= sample.noise.run_rows):
        return found
    chosen = _promising(trial, size, np.sqrt(count / len(rows)))
    found = found._replace(chosen=chosen, terms=trial.pool.terms.subset(np.append(0, chosen + 1)))
    return retune(found, sample, n_jobs)


def retune(found: Selection, sample: Sample, n_jobs: int | None) -> Selection:
    """The same terms, with penalties and coefficients for these rows."""
    moments = measure(found.terms, sample, n_jobs)
    if not len(found.chosen):
        return found._replace(fit=ridge(moments, np.zeros(0)))
    prior = found.prior
    effects, fit = tune(moments, prior.offset[found.chosen], prior.design[found.chosen], found.effects, 3)
    return found._replace(effects=effects, fit=fit)


def measure(terms: Terms, sample: Sample, n_jobs: int | None) -> Moments:
    """The terms' moments on all the rows."""
    runs = sample.noise.runs()

    def moments(task: slice) -> Moments:
        return Moments.join(
            noise.moments(terms.at(terms.axes.coordinates(sample.features[rows])), sample.targets[rows])
            for rows, noise in runs[task]
        )

    return Moments.join(map_threads(moments, blocks(len(runs), _RUNS_PER_TASK), n_jobs))


def _search(axes: Axes, relevance: Array, sample: Sample, size: int) -> _Trial:
    """A fit to about `size` terms at most, along these axes and any others that help."""
    trial = _first_fit(axes, relevance, sample, size)
    if (oblique := _oblique_axis(trial, sample.features)) is not None:
        widened = np.append(relevance, np.full(len(oblique), 4 * relevance.max()))
        alternative = _first_fit(axes.join(oblique), widened, sample, size)
        if alternative.fit.evidence > trial.fit.evidence + len(axes):
            trial, axes, relevance = alternative, alternative.terms.axes, widened
    edges = find_jumps(axes, relevance, sample.features, sample.noise.scales, *_stiff_fit(trial))
    trial = _refine(trial, size)
    if edges:
        for edge in edges:
            axes = axes.join(edge)
        relevance = np.append(relevance, np.full(len(edges), relevance.max()))
        alternative = _refine(_first_fit(axes, relevance, sample, size), size)
        if _evidence_with_link(alternative) > _evidence_with_link(trial) + _EDGE_PRICE * len(edges):
            trial = alternative
    return trial


def _evidence_with_link(trial: _Trial) -> float:
    """The log evidence with a link, if one helps. Without it, straight edges would win at a curved jump."""
    _, targets, noise = trial.pool.sample
    if targets.shape[1] > 1 or not noise.is_plain:
        return trial.fit.evidence
    fitted, observed = trial.fit.coefficients[:, 0] @ trial.values, targets[:, 0]
    rows = slice(None) if len(fitted) <= _LEVERAGE_ROWS else sample_rows(len(fitted), 256)
    leverages = (_hat_root(trial.fit, trial.values[:, rows]) ** 2).sum(axis=1, dtype=float)
    kept = np.maximum(1 - (leverages if len(leverages) == len(fitted) else leverages.mean()), 1e-6)
    levels = (observed - (observed - fitted) / kept).clip(fitted.min(), fitted.max())
    return trial.fit.evidence + link_gain(levels, observed)


def _simplest_fit(axes: Axes, relevance: Array, sample: Sample, size: int) -> _Trial:
    prior, coordinates = candidates(axes.degree, relevance), axes.coordinates(sample.features)
    terms = Terms.standardise(axes, prior.degrees, coordinates)
    pool = _Pool(prior, terms, coordinates, terms.table(coordinates), sample)
    simplest = np.arange(min(len(prior.degrees), size // 4 + 2 * len(axes)))
    return _try(pool, np.zeros(prior.design.shape[1]), simplest, steps=6)


def _first_fit(axes: Axes, relevance: Array, sample: Sample, size: int) -> _Trial:
    """A fit to the simplest terms, and then to those that it finds most promising."""
    trial = _simplest_fit(axes, relevance, sample, size)
    pool = trial.pool
    trial = _refine(_promote(trial) or trial, size // 2)
    for share in (0.6, 0.75):
        if trial.pool is pool:  # Nothing was promoted last time.
            break
        pool = trial.pool
        if promoted := _promote(trial):
            trial = _refine(promoted, int(share * size))
    return trial


def _promote(trial: _Trial) -> _Trial | None:
    """Raise the prior variance of terms that correlate with the residuals, so that they are tried."""
    pool, (_, targets, noise) = trial.pool, trial.pool.sample
    residuals = (targets - trial.values.T @ trial.fit.coefficients) / np.sqrt(trial.fit.noise)
    # Where there are no events, the residuals are all small and of one sign, and would pass for a pattern.
    floors = 0 * noise.weights if noise.precisions is None else noise.weights**2 * noise.precisions
    scores = correlations(
        pool.table, pool.terms.factors[1:], noise.pull_back(noise.whiten(residuals.T)).T, floors
    )
    scores *= noise.weights @ noise.weights / noise.weights.sum()  # It is 1 unless the rows are discounted.
    significant = scores > 2 * np.log(np.arange(len(scores)) + 50) + _SIGNIFICANT
    expected = trial.expected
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


def _promising(trial: _Trial, size: int, growth: float = 1.0) -> Array:
    """The candidates that the trial expects to be largest, with more of them for a `growth` in the rows."""
    expected = trial.expected + np.log(growth)
    count = np.clip(np.count_nonzero(expected > np.log(_NEGLIGIBLE)), 8, size + len(trial.terms.axes))
    # Tried terms that matter stay in, however many untried ones are expected to be larger.
    expected[trial.chosen[expected[trial.chosen] > 0]] += 100
    return np.argsort(-expected, kind="stable")[:count]


def _refine(trial: _Trial, size: int) -> _Trial:
    return _try(trial.pool, trial.effects, _promising(trial, size), steps=3)


def _try(pool: _Pool, effects: Array, chosen: Array, steps: int) -> _Trial:
    with_constant = np.append(0, chosen + 1)
    values = products(pool.table, pool.terms.factors[with_constant])
    moments = pool.sample.noise.moments(values, pool.sample.targets)
    effects, fit = tune(moments, pool.prior.offset[chosen], pool.prior.design[chosen], effects, steps)
    return _Trial(pool, effects, chosen, pool.terms.subset(with_constant), values, moments, fit)


def _stiff_fit(trial: _Trial) -> tuple[Array, Array]:
    """The hat matrix's root and the scaled residuals of a fit that is too stiff to imitate a jump."""
    (_, targets, noise), moments, inflation = trial.pool.sample, trial.moments, 1.0
    if noise.process:  # Jumps are sought in the rows as they are, where chance makes larger ones.
        inflation, noise = noise.process.inflation, replace(noise, process=None)
        moments = noise.moments(trial.values, targets)
    ripples = np.maximum(trial.terms.degrees[1:].max(axis=1) - _STIFF_DEGREE, 0)
    fit = ridge(moments, trial.log_variances[trial.chosen] - ripples)
    residuals = noise.whiten(targets.T - fit.coefficients.T @ trial.values).T
    return _hat_root(fit, noise.whiten(trial.values)), residuals / np.sqrt(inflation * fit.noise)


def _hat_root(fit: Posterior, values: Array) -> Array:
    return np.asarray(values.T @ fit.whitener().T, np.float32)


def _oblique_axis(trial: _Trial, features: Array) -> Axes | None:
    axes, sample = trial.terms.axes, 0.9 * trial.pool.coordinates[:, sample_rows(len(features), 128)]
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
