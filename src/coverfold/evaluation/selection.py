"""Selection on the outcome: columns, and orders of the rows, that follow from the response.

Even a true model misses its largest responses, so coverage among rows chosen by their outcome is no finding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.stats import rankdata

from coverfold.compute.arrays import Array
from coverfold.evaluation.columns import Column, needs_bins
from coverfold.inputs.cells import DATE
from coverfold.manifolds import Manifold

_FEWEST_ROWS, _MOST_QUERIES = 20, 1000
_MOST_ROUGHNESS = 0.15  # That of the response plus a seventh as much noise
_LOW_DIMENSION = 6
_WIDEST_GAP = 10  # In usual steps between responses

Readable = Callable[[Array], dict[str, Array]]  # The user's own numbers for some points, by name


@dataclass(frozen=True)
class Outcomes:
    """Some rows in a random order: what was observed, and what was known beforehand."""

    manifold: Manifold
    observed: Array
    predict: Callable[[], Array]  # It is costly, and not needed for a covariate.
    covariates: list[Column]
    readable: Readable

    def determine(self, name: str, column: Column) -> bool:
        """Whether the column is a function of the response, or of its error, and not of the prediction."""
        if name in self.readable(self.observed[:1]):
            return True
        known = pd.notna(column.values)
        if column.kind == DATE or known.sum() < _FEWEST_ROWS or any(map(column.equals, self.covariates)):
            return False
        codes, distinct = pd.factorize(column.values[known], sort=True)
        if not needs_bins(column.kind, len(distinct)):
            return any(_are_ranges(summary[known], codes) for summary in self._summaries)
        ranks = rankdata(codes)
        roughness = self._roughness(ranks, self._summaries[:, known], self.observed[known])
        if roughness > _MOST_ROUGHNESS:
            return False
        return 2 * roughness < self._roughness(
            ranks, self._numbers(self.predicted[known]), self.predicted[known]
        )

    def are_sorted(self, positions: Array) -> bool:
        """Whether the rows are sorted by the response, or by its error, and not by a prediction."""
        order = np.argsort(positions)
        if len(order) < _FEWEST_ROWS or not any(_is_sorted(summary[order]) for summary in self._summaries):
            return False
        known = [*self._numbers(self.predicted), *(c.values for c in self.covariates if c.groups() is None)]
        return not any(_is_sorted(summary[order]) for summary in known)

    @cached_property
    def predicted(self) -> Array:
        """The model's point for each row."""
        return self.predict()

    @cached_property
    def _summaries(self) -> Array:
        """`(k, n)`: the numbers by which a user might group or sort the outcomes."""
        errors = self.manifold.log(self.predicted, self.observed)
        sizes = self.manifold.distance(self.predicted, self.observed)
        return np.vstack([self._numbers(self.observed), errors.T, sizes])

    def _numbers(self, points: Array) -> Array:
        named = self.manifold.coordinates if self.manifold.dim <= _LOW_DIMENSION else []
        numbers = [*(coordinate.read(points) for coordinate in named), *self.readable(points).values()]
        return np.vstack([points.reshape(len(points), -1).T, *numbers])

    def _roughness(self, ranks: Array, summaries: Array, points: Array) -> float:
        """How much ranks differ between the nearest points, as a share of what chance would give.

        It is one less Chatterjee's coefficient, at its least over the summaries, the points themselves, and
        the best line through them.
        """
        embedded = self.manifold.embed(points) / self.manifold.embedding_scale(points)
        if len(ranks) > 10 * embedded.shape[1]:
            centred = embedded - embedded.mean(axis=0)
            summaries = np.vstack([summaries, centred @ np.linalg.lstsq(centred, ranks)[0]])
        steps = [abs(np.diff(ranks[np.argsort(summary, kind="stable")])).mean() for summary in summaries]
        if self.manifold.dim <= _LOW_DIMENSION:
            rows = np.arange(min(len(ranks), _MOST_QUERIES))
            first, second = KDTree(embedded).query(embedded[rows], 2)[1].T
            steps.append(abs(ranks[rows] - ranks[np.where(first == rows, second, first)]).mean())
        return float(min(steps) / abs(np.diff(ranks)).mean())


def _are_ranges(summary: Array, codes: Array) -> bool:
    """Whether the labels are adjacent ranges of a summary. A broken station's values would lie apart."""
    values, places = np.unique(summary, return_inverse=True)
    labels = np.empty(len(values), int)
    labels[places] = codes
    changes, count = np.diff(labels) != 0, codes.max() + 1
    if (labels[places] != codes).any() or not 0 < changes.sum() <= 2 * (count - 1) or 3 * count > len(codes):
        return False
    gaps = np.diff(values)
    within = pd.Series(gaps[~changes]).groupby(labels[1:][~changes]).median()
    return not len(within) or bool(np.median(gaps[changes]) <= _WIDEST_GAP * within.max())


def _is_sorted(values: Array) -> bool:
    """Whether values rise, or fall, in one run or a few long ones, as when each station's are sorted."""
    steps = np.diff(values)
    against, along = sorted([(steps > 0).sum(), (steps < 0).sum()])
    varies = (values != np.median(values)).sum() >= 5
    return bool(varies and along and against <= min(0.1 * along, 0.02 * len(values)))
