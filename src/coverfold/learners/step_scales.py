"""A common scale for the scores of a path's steps, so that no step pays for another's size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, root_mean_square

_TAIL_ROWS = 200  # A step's unit comes from its worst rows: from all, where there are no more.
_FOLDS, _MOST_DEGREE = 5, 3


@dataclass(frozen=True, eq=False)
class StepScales:
    """An increasing map for each step's score. A path scores as its worst step does, after these."""

    tops: Array  # The score that maps to 0
    units: Array
    in_logs: bool = False  # Whether the scores' logarithms are taken first

    def __post_init__(self) -> None:
        require_array("tops", self.tops, np.float64, None)
        require_array("units", self.units, np.float64, len(self.tops))
        require(bool((self.units > 0).all()), "positive units")

    @classmethod
    def learn(cls, scores: Array, *, are_distances: bool = False, in_logs: bool = False) -> Self:
        """From the `(rows, steps)` scores of rows that the scores did not learn from.

        It matches the steps' lower tails, so that they share the misses about evenly. Scores that
        `are_distances`, negated, are just divided by their root mean square.
        """
        scores = np.log(scores) if in_logs else scores
        is_finite = np.isfinite(scores)
        scores = np.where(is_finite, scores, np.where(is_finite, scores, 0).min(axis=0))
        share = 1.0 if are_distances else min(1.0, _TAIL_ROWS / len(scores))
        tops = np.zeros(scores.shape[1]) if are_distances else np.quantile(scores, min(0.9, 3 * share), 0)
        depths = (tops - scores).clip(0, 1e150)
        # A few wild rows must not set a unit, unless they are all that a step ever errs by.
        caps = 3 * np.quantile(depths, 0.98, axis=0, method="lower")
        depths = np.minimum(depths, np.where(caps > 0, caps, np.inf))
        least = 1e-6 * depths.mean() or 1.0

        def log_units(rows: Array) -> Array:
            tail = np.sort(depths[rows], axis=0)[-round(share * len(rows)) :]
            return np.log(np.maximum(root_mean_square(tail), least))

        return cls(tops, np.exp(smoothed(log_units, len(depths))), in_logs)

    def joint(self, scores: Array) -> Array:
        """The paths' scores, from their steps' along the last axis."""
        with np.errstate(over="ignore", divide="ignore"):
            scores = np.log(scores.clip(0)) if self.in_logs else scores
            return ((scores - self.tops) / self.units).min(axis=-1)

    def threshold(self, joint: Array, step: int) -> Array:
        """The least score of one step in the tubes of the paths that score at least `joint`."""
        least = self.tops[step] + self.units[step] * joint
        return np.where(least > -np.inf, np.exp(least), least) if self.in_logs else least


def smoothed(statistic: Callable[[Array], Array], count: int) -> Array:
    """A `statistic` of `count` rows, `(steps, ...)`, smoothed over the steps as far as held-out rows agree.

    The curves are polynomials in the logarithm of the step, so a power of time is a straight line.
    """
    rows = np.arange(count)
    raw = statistic(rows)
    if count < 2 * _FOLDS:
        return raw
    logs = np.log1p(np.arange(len(raw)))
    basis = np.linalg.qr(np.vander(logs - logs.mean(), min(_MOST_DEGREE + 1, len(raw)), increasing=True))[0]

    def candidates(values: Array) -> Array:
        flat = values.reshape(len(raw), -1)
        curves = np.cumsum(basis.T[..., None] * (basis.T @ flat)[:, None], axis=0)
        return np.concatenate([curves, (curves + flat) / 2, flat[None]]).reshape(-1, *raw.shape)

    def loss(fold: Array) -> Array:
        errors = candidates(statistic(np.delete(rows, fold))) - statistic(fold)
        return (errors**2).reshape(-1, raw.size).sum(axis=1)

    losses = np.array([loss(fold) for fold in np.array_split(rows, _FOLDS)])
    # The simplest curve that is within a standard error of the best
    excess = losses - losses[:, [losses.sum(axis=0).argmin()]]
    is_good = excess.mean(axis=0) <= excess.std(axis=0) / np.sqrt(_FOLDS)
    return candidates(raw)[is_good.argmax()]
