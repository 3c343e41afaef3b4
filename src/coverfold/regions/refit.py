"""The series fitted again with every main effect left free, for contrasts and averages.

An average over many points cancels the noise and keeps the shrinkage. This fit has no shrinkage along the
directions that averages take, so adding it is the correction of double machine learning.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array
from coverfold.learners.series.axes import EDGE, PLAIN, SQUEEZED, Axes
from coverfold.learners.series.evidence import Moments, penalised
from coverfold.learners.series.smoother import Series
from coverfold.learners.series.terms import Terms
from coverfold.regions.sandwich import Sandwich

_MOST_ADDED = 512
_CURVED_AXES = 24
_LEAST_EVENTS = 20
# The least prior variance of a main effect of each degree, over the variance with which it is measured
_CURVES = {2: 1.5, 3: 1.5, 4: 0.6, 5: 0.3}


@dataclass(frozen=True, eq=False)
class Refit:
    """The series' terms and some more, with their penalties. It is solved when first needed."""

    terms: Terms
    penalties: Array
    departures: (
        Array  # (rows, outputs): what the rest of the model adds to the series, for rows it has not seen
    )

    def __post_init__(self) -> None:
        require_array("penalties", self.penalties, np.float64, len(self.terms))
        require_array("departures", self.departures, np.float64, None, None)
        require(self.penalties.min() >= 0, "penalties that are not negative")

    @classmethod
    def of(cls, first: Sandwich, departures: Array) -> Self:
        series, coordinates, axes = first.series, first.coordinates, first.series.terms.axes
        information = np.sum(first.noise.whiten(np.ones((1, len(departures)))) ** 2)
        if first.family:  # Or a handful of events would allow curves of any size.
            information = max(information, _LEAST_EVENTS)
        single = np.count_nonzero(axes.directions, axis=1) == 1
        lines = np.flatnonzero(single & (axes.kind == PLAIN))
        curved = np.flatnonzero(single & (axes.kind != EDGE) & (axes.degree > 1))[:_CURVED_AXES]
        # Together the slopes could explain all of the response.
        added = [(axis, 1, len(lines) * np.mean(series.noise**2)) for axis in lines]
        added += [(axis, 1, information / _CURVES[2]) for axis in curved if axes.kind[axis] == SQUEEZED]
        added += [
            (j, k, information / size) for k, size in _CURVES.items() for j in curved if k <= axes.degree[j]
        ]
        penalties = dict(zip(map(tuple, series.terms.degrees[1:]), series.penalties[1:], strict=True))
        for axis, degree, penalty in added:
            term = tuple(degree * (np.arange(len(axes)) == axis))
            penalties[term] = min(penalties.get(term, np.inf), penalty)
        degrees = np.array(list(penalties), np.int64).reshape(len(penalties), len(axes))
        terms = series.terms.with_degrees(degrees, coordinates)
        return cls(terms, np.array([0.0, *penalties.values()]), departures)

    def solve(self, first: Sandwich) -> tuple[Sandwich, Array]:
        """The fit to what the rest of the model leaves, and the coefficients of one to the departures."""
        targets = first.levels() + first.residuals - self.departures
        both, runs = np.hstack([targets, self.departures]), first.noise.runs()
        parts = (noise.moments(self.terms.at(first.coordinates[:, rows]), both[rows]) for rows, noise in runs)
        fit = Series.of(self.terms, penalised(Moments.join(parts), self.penalties))
        coefficients, followed = (part.copy() for part in np.hsplit(fit.coefficients, 2))
        series = replace(
            first.series,
            terms=self.terms,
            penalties=fit.penalties,
            whitener=fit.whitener,
            coefficients=coefficients,
        )
        second = replace(first, series=series)
        return replace(second, residuals=targets - second.levels()), followed


def with_every_axis(series: Series, features: Array, relevance: Array) -> Series:
    """The same series, with idle axes along the features for which it had no room."""
    terms, order = series.terms, np.argsort(-relevance, kind="stable")
    unused = order[~terms.axes.directions[:, order].any(axis=0)][:_MOST_ADDED]
    directions = (unused[:, None] == np.arange(len(order))).astype(float)
    more = Axes.along(directions, features)
    degrees = np.pad(terms.degrees, ((0, 0), (0, len(more))))
    return replace(series, terms=replace(terms, axes=terms.axes.join(more), degrees=degrees))
