"""Bayesian regression from a Gram matrix, with a prior variance for each term by marginal likelihood."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack

from coverfold.compute.arrays import Array

_WIDEST = 25.0  # Penalties stay within e^±this of the number of rows, so that Cholesky's method succeeds.
_LONGEST_STEP = 4.0
_COMPLEXITY_COST = 1.1  # A little more than Bayes' rule says, as the terms were chosen with the data
_SETTLED = 1.0  # A gain in log evidence that is not worth another step


class Moments(NamedTuple):
    """All that a ridge regression needs of its rows. The first term is the constant."""

    gram: Array
    cross: Array  # (terms, outputs)
    squares: Array  # (outputs,)
    rows: float
    is_known: bool = False  # Whether the noise's variance is 1
    least_noise: float = 0.0  # Or else, the least that it can be

    @staticmethod
    def of(terms: Array, targets: Array) -> "Moments":
        return Moments(terms @ terms.T, terms @ targets, (targets**2).sum(axis=0), len(targets))

    @staticmethod
    def join(parts: Iterable["Moments"]) -> "Moments":
        def add(a: Moments, b: Moments) -> Moments:
            return Moments(a.gram + b.gram, a.cross + b.cross, a.squares + b.squares, a.rows + b.rows, *a[4:])

        return reduce(add, parts)


class Posterior(NamedTuple):
    """A fit in which each coefficient has a prior variance of the noise's over its penalty."""

    penalties: Array
    root: Array  # Lower Cholesky factor of the penalised Gram matrix
    coefficients: Array
    noise: Array  # Each output's variance
    evidence: float  # The log marginal likelihood, but for a constant

    def whitener(self) -> Array:
        """W, where `W.T @ W` is the inverse of the penalised Gram matrix."""
        return np.asarray(lapack.dtrtri(self.root, lower=1)[0])


def ridge(moments: Moments, log_variances: Array) -> Posterior:
    """Fit with these prior variances, in units of the noise's, for all terms but the constant."""
    rows = moments.rows
    penalties = np.append(0, rows * np.exp(np.clip(-log_variances - np.log(rows), -_WIDEST, _WIDEST)))
    return penalised(moments, penalties)


def penalised(moments: Moments, penalties: Array) -> Posterior:
    """Fit with these penalties, of which the first is 0."""
    rows, penalties = moments.rows, penalties + np.append(0, 1e-12 * moments.gram.diagonal()[1:])
    root = lapack.dpotrf((moments.gram + np.diag(penalties)).T, lower=1, overwrite_a=1)[0]
    coefficients = cho_solve((root, True), moments.cross, check_finite=False)
    left = moments.squares - (coefficients * moments.cross).sum(axis=0)
    measured = np.maximum(left, 1e-13 * rows) / max(rows - 1, 1)
    noise = np.maximum(measured, moments.least_noise)
    volume = 2 * np.log(root.diagonal()).sum() - np.log(penalties[1:]).sum()
    misfit = (rows - 1) * (np.log(noise) + (measured / noise - 1)).sum()
    if moments.is_known:
        noise, misfit = np.ones(len(noise)), left.sum()
    evidence = -(misfit + _COMPLEXITY_COST * len(noise) * volume) / 2
    return Posterior(penalties, root, coefficients, noise, float(evidence))


def tune(
    moments: Moments, offset: Array, design: Array, effects: Array, steps: int
) -> tuple[Array, Posterior]:
    """Move standard normal `effects` towards their mode, where log variances are `offset + design @ effects`.

    The evidence of the returned fit includes the effects' own density.
    """
    seen = np.flatnonzero(design.any(axis=0))
    design, point = design[:, seen].astype(float), effects[seen]

    def fit_at(point: Array) -> Posterior:
        fit = ridge(moments, offset + design @ point)
        return fit._replace(evidence=fit.evidence - float(point @ point) / 2)

    fit = fit_at(point)
    for _ in range(steps):
        step = _newton_step(fit, design, point)
        for share in (1, 0.3, 0.1):
            trial = fit_at(point + share * step)
            if (gain := trial.evidence - fit.evidence) > 0:
                fit, point = trial, point + share * step
                break
        if gain < _SETTLED:
            break
    effects = effects.copy()
    effects[seen] = point
    return effects, fit


def _newton_step(fit: Posterior, design: Array, point: Array) -> Array:
    """Its curvature is the mean of the expected and the average information, which is never negative."""
    scales, outputs = np.sqrt(fit.penalties[1:]), len(fit.noise)
    white = fit.whitener()[1:, 1:] * scales
    learnt = np.eye(len(scales)) - white.T @ white  # The share of the prior covariance that the data remove.
    sizes = fit.coefficients[1:] * scales[:, None] / np.sqrt(fit.noise)
    slope = ((sizes**2).sum(axis=1) - _COMPLEXITY_COST * outputs * learnt.diagonal()) / 2
    information = learnt * (outputs * learnt + sizes @ sizes.T) / 4
    curvature = design.T @ information @ design + np.eye(len(point))
    step = np.linalg.solve(curvature, design.T @ slope - point)
    change = abs(design @ step) * np.sqrt(np.maximum(learnt.diagonal(), 0.01))
    return step / max(1, change.max() / _LONGEST_STEP)
