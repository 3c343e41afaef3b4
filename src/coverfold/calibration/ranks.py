"""The rank rule: p = (w₀ + Σ wᵢ·[row i conforms no better]) / (w₀ + Σ wᵢ), and the set is {p > α}.

Scores are conformities: higher conforms better. A method that counts rows itself uses `p_from_counts` and
`critical_rank`; a split method keeps a `Calibration`. Here a level may be any number: at 1 or
more the set is whole, and at 0 or less it is empty.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np

from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.errors import InputError, InputWarning
from coverfold.compute.outcomes import warn


def significance(level: float) -> float:
    """α, from the level as it was typed: 0.1 for 0.9, where subtraction gives 0.09999999999999998."""
    return float(1 - Fraction(str(level)))


def p_from_counts(no_better: Any, total: Any, query_weight: Any = 1.0) -> Array:
    """The p-value of a candidate, when `no_better` of `total` rows (or of their weight) conform no better."""
    return np.divide(np.add(query_weight, no_better), np.add(query_weight, total))


def critical_rank(n: Any, level: float) -> Array:
    """How many of `n` rows must conform no better than a candidate for it to be inside.

    The candidate must reach the score of this rank, counting from 1 at the lowest. Rank 0 is the whole
    manifold, and n + 1 the empty set.
    """
    n, alpha = np.asarray(n), significance(level)
    rank = np.floor(alpha * (n + 1)).astype(np.int64)
    # The product may round across a whole number; a quotient that equals α rounds just as α does.
    rank = rank - (p_from_counts(rank - 1, n) > alpha) + (p_from_counts(rank, n) <= alpha)
    return np.clip(rank, 0, n + 1)


def rows_needed(level: float) -> int:
    """The fewest ranked rows that give less than the whole manifold, at a level below 1."""
    return math.ceil(1 / (1 - Fraction(str(level)))) - 1


def warn_too_few(n: int, level: float, where: str = "the calibration", row: int | None = None) -> None:
    """Warn that `where`, with its `n` ranked rows, gives the whole manifold. Silent at levels from 1.

    With a `row`, `where` is a template that names it as `{place}`.
    """
    if level >= 1:
        return
    needed = rows_needed(level)
    cause = f"at least {needed} are needed"
    if n >= needed:
        cause = f"they must come from at least {needed} groups, or weigh {needed} times the new row"
    cause = f"has {n} ranked rows, and at level {level} {cause}: the set is the whole manifold"
    warn(f"{where} {cause}" if row is None else InputWarning(cause, row, template=where + " {cause}"))


@dataclass(frozen=True, eq=False)
class Calibration:
    """The scores of the ranked rows, ascending, with their weights if these differ. Build it with `of`."""

    scores: Array
    weights: Array | None = None
    # Scores this close, beside their own and the typical size, tie. A distance or a log-density is a
    # difference, so its rounding follows its operands and not itself.
    tolerance: float = 1e-9

    def __post_init__(self) -> None:
        require_array("calibration scores", self.scores, np.float64, None)
        require(not np.isnan(self.scores).any(), "calibration scores that are numbers")
        require((self.scores[:-1] <= self.scores[1:]).all(), "sorted calibration scores")
        require(0 <= self.tolerance < 1e-3, "a small tolerance")
        if self.weights is not None:
            require_array("calibration weights", self.weights, np.float64, len(self))
            require(((self.weights >= 0) & (self.weights < np.inf)).all(), "finite weights, none negative")

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def of(cls, scores: Any, weights: Any = None) -> Self:
        """From scores in any order. A weight is one over a group's size, or a likelihood ratio."""
        scores = _checked_scores(scores)
        if weights is None:
            return cls(np.sort(scores), None)
        weights, order = _checked_weights(weights), np.argsort(scores, kind="stable")
        check_lengths(scores=len(scores), weights=len(weights))
        return cls(scores[order], weights[order])

    @property
    def least(self) -> float:
        """The least score that any ranked row conforms no better than; +inf if there are none."""
        return float(self._floors[1])

    def p_value(self, scores: Any, query_weight: Any = 1.0) -> Array:
        """The p-values of new scores, with which `query_weight` broadcasts."""
        no_better = np.searchsorted(self._floors[1:-1], _checked_scores(scores), side="right")
        return self._p_at(no_better, _checked_weights(query_weight))

    def threshold(self, level: float, query_weight: Any = 1.0) -> Array:
        """The least score with p > α, shaped like `query_weight`: −inf if whole, and +inf if empty.

        It does not warn: on −inf call `warn_too_few`, once, from the user's thread.
        """
        weight = _checked_weights(query_weight)
        if level >= 1:
            return np.full(weight.shape, -np.inf)
        if self.weights is None and (weight == 1).all():
            return np.full(weight.shape, self._floors[critical_rank(len(self), level)])
        # Bisect on the p-values themselves, so that the two can never disagree by a rounding.
        alpha = significance(level)
        outside, inside = np.full(weight.shape, -1), np.full(weight.shape, len(self) + 1)
        while (unsettled := inside - outside > 1).any():
            middle = np.clip((inside + outside) // 2, 0, len(self))
            holds = self._p_at(middle, weight) > alpha
            inside = np.where(unsettled & holds, middle, inside)
            outside = np.where(unsettled & ~holds, middle, outside)
        return np.asarray(self._floors[inside])

    def sizes(self, has_ratios: bool) -> tuple[float, float]:
        """The effective number of rows were they independent, and the least that dependence can make it."""
        weights = self.weights
        if weights is None or not weights.any():
            return (len(self), 1) if weights is None else (0, 0)
        # Without likelihood ratios, each group's weights add up to 1.
        return weights.sum() ** 2 / (weights**2).sum(), 1 if has_ratios else weights.sum()

    def _p_at(self, no_better: Array, query_weight: Array) -> Array:
        total = self._cumulative[-1]
        # With no weight anywhere there is no evidence, and p is 1.
        p = p_from_counts(self._cumulative[no_better], total, query_weight if total else query_weight + 1)
        # Nine groups' weights add up to a rounding short of 9, which must not lift p past 0.1.
        return p if self.weights is None else np.round(p, 11)

    @cached_property
    def _cumulative(self) -> Array:
        return np.r_[0.0, np.cumsum(np.ones(len(self)) if self.weights is None else self.weights)]

    @cached_property
    def _floors(self) -> Array:
        """By rank, from 0 to n + 1: the least score that ties with that row's."""
        sizes = abs(self.scores[np.isfinite(self.scores)])
        # Near zero, ties are judged against a typical score, so that they do not depend on the unit.
        typical = np.median(sizes) if len(sizes) else 0.0
        scores = np.minimum(self.scores, np.finfo(float).max)
        floors = scores * (1 - self.tolerance * np.sign(scores)) - self.tolerance * typical
        return np.r_[-np.inf, floors, np.inf]


def _checked_scores(scores: Any) -> Array:
    scores = np.asarray(scores, dtype=float)
    if len(bad := np.argwhere(np.isnan(np.atleast_1d(scores)))):
        raise InputError("the conformity score is not a number (NaN)", bad[0, 0])
    return scores


def _checked_weights(weights: Any) -> Array:
    weights = np.asarray(weights, dtype=float)
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
        raise InputError(f"a weight must be finite and not negative; got {weights.flat[bad[0]]}", bad[0])
    return weights
