"""The arithmetic of scoring weighted members. Nothing here checks its input.

A kernel score is E d(X, y) − E d(X, X′) / 2. Its two terms are the error and the spread.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import vector_kernel
from coverfold.manifolds import Manifold
from coverfold.manifolds.units import Units, units_of

_TIE = 1e-10  # Equal points' mean distances are summed in different orders.


@dataclass(frozen=True)
class Ruler:
    """Scores and ranks on one manifold, of `(m, k, *shape)` members with `(m, k)` weights that sum to 1."""

    manifold: Manifold
    is_place: bool = True  # If its points can be places on the Earth

    @property
    def is_scalar(self) -> bool:
        """Whether a point is one number or one angle, so that the score is the CRPS."""
        return prod(self.manifold.shape) == 1

    @cached_property
    def period(self) -> float:
        """That of a single angle, and otherwise 0."""
        return self.manifold.coordinates[0].period if self.is_scalar else 0.0

    def terms(self, observed: Array, members: Array, weights: Array | None) -> Array:
        """`(m, 2)`: the error and the spread, in the response's own units."""
        if not self.is_scalar:
            return self._pairwise(observed, members, weights)[:, :2]
        observed, members = observed.ravel(), members.reshape(members.shape[:2])
        if self.period:
            return _on_circle(observed, members, _or_equal(weights, members), self.period)
        members, terms = np.array(members, order="C"), np.empty((len(observed), 2))
        if weights is None:
            members.sort()
            _on_line(observed.copy(), members, np.empty((0, 0)), np.empty((0, 0), np.intp), terms)
        else:
            _on_line(observed.copy(), members, np.ascontiguousarray(weights), members.argsort(), terms)
        return terms

    def ranks(self, observed: Array, members: Array, weights: Array | None) -> Array:
        """`(m, 2)`: the stretch of ranks, from 0 to 1, that each observation and its ties take up.

        Numbers rank by their size, and other points by their mean distance from the rest.
        """
        count = members.shape[1] if weights is None else np.count_nonzero(weights, axis=1)[:, None]
        if self.period or not self.is_scalar:
            shares = self._pairwise(observed, members, weights)[:, 2:]
        else:
            gaps = members.reshape(members.shape[:2]) - observed.reshape(-1, 1)
            shares = (_or_equal(weights, gaps) * np.array([gaps < 0, gaps <= 0])).sum(axis=2).T
        return (shares * count + [0, 1]) / (count + 1)

    @cached_property
    def units(self) -> Units:
        """Those of its scores and volumes."""
        return units_of(self.manifold, self.is_place)

    def _pairwise(self, observed: Array, members: Array, weights: Array | None) -> Array:
        (rows, count), found = members.shape[:2], np.empty((len(members), 4))
        vectors = self.units.vectors(members.reshape(rows * count, *self.manifold.shape))
        gaps = vectors.reshape(rows, count, vectors.shape[1]) - self.units.vectors(observed)[:, None]
        gaps = np.ascontiguousarray(gaps.swapaxes(1, 2))
        _in_space(gaps, np.array(_or_equal(weights, members), order="C"), np.empty((2, count)), found)
        found[:, :2] *= self.units.length.scale
        return found


def histogram_shares(ranks: Array, bins: int) -> Array:
    """`(m, bins)`: each row, spread evenly between its two ranks, so that ties need no random numbers."""
    low, high, edges = ranks[:, :1].clip(0, 1 - _TIE), ranks[:, 1:], np.arange(bins + 1) / bins
    return np.diff(((edges - low) / np.maximum(high - low, _TIE / 2)).clip(0, 1))


def _or_equal(weights: Array | None, members: Array) -> Array:
    return np.full(members.shape[:2], 1 / members.shape[1]) if weights is None else weights


def _on_circle(observed: Array, members: Array, weights: Array, period: float) -> Array:
    """An arc is as long as the diameters that part its ends are many, so the score is a sum over those."""
    half, turns = period / 2, (members - observed[:, None]) % period
    is_ahead = turns < half
    cuts = np.where(is_ahead, turns, turns - half)
    order = cuts.argsort()
    steps = np.take_along_axis(np.where(is_ahead, -weights, weights), order, 1)
    across = np.column_stack([(weights * is_ahead).sum(axis=1), steps]).cumsum(axis=1)
    lengths = np.diff(np.take_along_axis(cuts, order, 1), prepend=0, append=half) * across
    return np.column_stack([lengths.sum(axis=1), (lengths * (1 - across)).sum(axis=1)])


@vector_kernel
def _on_line(observed: Array, members: Array, weights: Array, order: Array, terms: Array) -> None:
    """`order` sorts the members. With no rows of `weights`, they weigh the same and are sorted already."""
    count = members.shape[1]
    for i in range(len(observed)):
        error = spread = below = 0.0
        if len(weights):
            for j in range(count):
                at = np.uint64(order[i, j])
                gap, weight = members[i, at] - observed[i], weights[i, at]
                error, spread = error + weight * abs(gap), spread + weight * gap * (2 * below + weight - 1)
                below += weight
        else:
            for j in range(count):
                gap = members[i, j] - observed[i]
                error, spread = error + abs(gap), spread + gap * (2 * j + 1 - count)
            error, spread = error / count, spread / (count * count)
        terms[i, 0], terms[i, 1] = error, spread


@vector_kernel
def _in_space(gaps: Array, weights: Array, work: Array, found: Array) -> None:
    """The terms, and the weight ranked below and at most, from `(m, D, k)` members less the observation."""
    width, count = np.uint64(gaps.shape[1]), np.uint64(gaps.shape[2])
    for i in range(len(gaps)):
        unit = 1e-300  # Squares could overflow.
        for d in range(width):
            for j in range(count):
                unit += abs(gaps[i, d, j])
        work[:] = 0.0
        for d in range(width):
            for j in range(count):
                gaps[i, d, j] /= unit
                work[0, j] += gaps[i, d, j] ** 2
        # `work[1]` gathers each member's mean distance from the rest, with the observation as one of them.
        error = spread = below = at_most = 0.0
        for j in range(count):
            distance = np.sqrt(work[0, j])
            error, work[0, j], work[1, j] = error + weights[i, j] * distance, 0.0, distance / count
        for j in range(count):
            for d in range(width):
                own = gaps[i, d, j]
                for k in range(j):
                    work[0, k] += (gaps[i, d, k] - own) ** 2
            weight, total = weights[i, j], 0.0
            for k in range(j):
                distance = np.sqrt(work[0, k])
                total += weights[i, k] * distance
                work[0, k], work[1, k] = 0.0, work[1, k] + weight * distance
            work[1, j] += total
            spread += weight * total
        for j in range(count):
            below += weights[i, j] * (work[1, j] < error * (1 - _TIE))
            at_most += weights[i, j] * (work[1, j] <= error * (1 + _TIE))
        found[i, 0], found[i, 1], found[i, 2], found[i, 3] = error * unit, spread * unit, below, at_most
