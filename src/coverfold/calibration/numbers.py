"""Intervals, quantiles and the cdf of a query's rows, which are wider for those outside the data.

Such a row's set is joined to a ball, which is that of a Gaussian error. Here each tail is the heavier of the
calibrated one and that Gaussian's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from coverfold.calibration.quantity import Of, Quantity
from coverfold.calibration.query import Query
from coverfold.calibration.ranks import significance
from coverfold.compute.arguments import check_lengths, check_level
from coverfold.compute.arrays import Array
from coverfold.compute.errors import refuse_rows
from coverfold.compute.threads import blocks
from coverfold.manifolds import LearntLine, Manifold, edges
from coverfold.scores.drawing import sobol

_DRAWS, _ROWS_AT_ONCE = 1024, 256
_NEGLIGIBLE = 1e-100  # Below a learnt end, log-odds are finite only so that a response there can rank.


def intervals(query: Query, confidence_level: float, of: Of) -> Array:
    """`(rows, 2)`. Without a distribution, or rows enough to calibrate one, they span the rows' sets."""
    level, quantity = check_level(confidence_level), Quantity.choose(query.manifold, query.names, of)
    ends = query.intervals(quantity, level)
    if len(rows := np.flatnonzero(np.isnan(ends[:, 0]))):
        sets = query.unwidened().sets(level)[rows]
        ends[rows] = np.column_stack(sets.bounds(quantity.read))
        if len(empty := rows[np.isnan(ends[rows, 0])]):  # A small ball may hold no count.
            ends[empty] = quantity.read(edges.nearest(query.support, query.centres(empty)))[:, None]
    tails = np.array([0, 1]) + np.array([0.5, -0.5]) * significance(level)
    for rows, doubt in _doubts(query, quantity, "its interval is as wide as can be"):
        low, high = doubt.quantiles(tails).T
        ends[rows] = np.column_stack([np.fmin(ends[rows, 0], low), np.fmax(ends[rows, 1], high)])
    if quantity.coordinate.is_whole:
        inner = np.column_stack([np.ceil(ends[:, 0]), np.floor(ends[:, 1])])
        is_empty = inner[:, 0] > inner[:, 1]
        inner[is_empty] = np.rint(ends[is_empty].mean(axis=1, keepdims=True))
        ends = inner + 0.0
    return ends.clip(*quantity.coordinate.limits)


def quantiles(query: Query, probabilities: Any, of: Of) -> Array:
    """`(rows, k)`, or one a row for a single probability."""
    quantity, asked = Quantity.choose(query.manifold, query.names, of), _read_probabilities(probabilities)
    ascending, places = np.unique(asked, return_inverse=True)
    found = np.maximum.accumulate(query.predictive(quantity).quantiles(ascending), axis=1)
    for rows, doubt in _doubts(query, quantity, "its quantiles are as far apart as can be"):
        own, wider = found[rows], doubt.quantiles(ascending)
        found[rows] = np.select(
            [ascending < 0.5, ascending > 0.5], [np.fmin(own, wider), np.fmax(own, wider)], own
        )
    found = np.rint(found) + 0.0 if quantity.coordinate.is_whole else found
    return found[:, places.reshape(asked.shape)].clip(*quantity.coordinate.limits)


def cdf(query: Query, y: Any, of: Of) -> Array:
    """One probability a row."""
    quantity = Quantity.choose(query.manifold, query.names, of)
    values, (low, high) = _read_values(query, quantity, y), quantity.coordinate.limits
    # Quantiles are rounded, so a whole number has the probability of all that rounds to it.
    limits = np.floor(values) + 0.5 if quantity.coordinate.is_whole else values
    chances = query.predictive(quantity).cdf(np.where(np.isinf(values), 0, limits))
    chances[chances < _NEGLIGIBLE] = 0
    for rows, doubt in _doubts(query, quantity, "its cdf is a half"):
        chances[rows] = np.median([chances[rows], doubt.cdf(values[rows]), np.full(len(rows), 0.5)], axis=0)
    return np.select([(values < low) | (values == -np.inf), values >= high], [0.0, 1.0], chances)


@dataclass(frozen=True)
class _Gaussians:
    """A number's distribution about each row's prediction."""

    centres: Array
    spreads: Array
    support: Manifold  # What lies past its edges is moved onto them.

    def quantiles(self, probabilities: Array) -> Array:
        with np.errstate(invalid="ignore"):
            found = self.centres[:, None] + self.spreads[:, None] * ndtri(probabilities)
        return np.where(np.isinf(self.spreads)[:, None], found, edges.nearest(self.support, found))

    def cdf(self, values: Array) -> Array:
        [number] = self.support.coordinates
        (low, high), limits = number.limits, np.floor(values) + 0.5 if number.is_whole else values
        with np.errstate(all="ignore"):
            chances = ndtr(np.nan_to_num((limits - self.centres) / self.spreads))
        return np.select([np.isinf(self.spreads), values < low, values >= high], [chances, 0, 1], chances)


@dataclass(frozen=True)
class _Draws:
    """A function's distribution, from its values at `(rows, draws)` points."""

    values: Array

    def quantiles(self, probabilities: Array) -> Array:
        return np.nanquantile(self.values, probabilities, axis=1, method="inverted_cdf").T

    def cdf(self, values: Array) -> Array:
        return (self.values <= values[:, None]).mean(axis=1, where=~np.isnan(self.values))


def _doubts(
    query: Query, quantity: Quantity, consequence: str
) -> Iterator[tuple[Array, _Gaussians | _Draws]]:
    """Blocks of the rows outside the data, with the quantity's distribution under their ignorance."""
    manifold = query.manifold
    for widening, values in query.widenings:
        if not len(rows := widening.outside(values, query.n_jobs, consequence)):
            continue
        centres = query.centres(rows)
        ignorance = widening.ignorance(values[rows], centres)
        if quantity.is_response:
            line = edges.lines_of(query.support).get(0, LearntLine())
            yield rows, _Gaussians(centres.ravel(), ignorance * widening.scale, line)
            continue
        is_lost = ignorance == np.inf
        yield rows[is_lost], _Gaussians(np.zeros(is_lost.sum()), ignorance[is_lost], LearntLine())
        steps, known = ndtri(sobol(len(widening.scale), _DRAWS, 0)) * widening.scale, np.flatnonzero(~is_lost)
        for block in blocks(len(known), 1 + _ROWS_AT_ONCE // steps.shape[1]) if len(known) else ():
            at = known[block]
            embedded = manifold.embed(centres[at])[:, None] + ignorance[at, None, None] * steps
            points = edges.nearest(query.support, manifold.project(embedded.reshape(-1, steps.shape[1])))
            yield rows[at], _Draws(quantity.read(points).reshape(len(at), -1))


def _read_probabilities(probabilities: Any) -> Array:
    asked = np.asarray(probabilities)
    if asked.dtype.kind not in "iuf" or asked.ndim > 1 or not ((asked >= 0) & (asked <= 1)).all():
        raise ValueError(
            f"quantiles must be probabilities from 0 to 1, such as [0.05, 0.5, 0.95]; got {probabilities!r}"
        )
    return asked.astype(float)


def _read_values(query: Query, quantity: Quantity, y: Any) -> Array:
    """One number for all the rows, one a row, or points of which to take the quantity."""
    y = query.align(y) if query.align and np.ndim(y) else y
    if np.ndim(y) > 1 and np.prod(np.shape(y)[1:]) > 1:
        values = quantity.read(query.read(y))
    else:
        values = np.asarray(y, dtype=float)
        values = values.ravel() if values.ndim else np.full(len(query), values)
        check_lengths(X=len(query), y=len(values))
    refuse_rows(np.isnan(values), "the value is missing (NaN)", "y")
    return values
