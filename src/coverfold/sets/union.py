"""The union of two sets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import TangentMixture
from coverfold.scores.base import Reach
from coverfold.sets.shapes import Shapes


class Union(Shapes):
    """The points that lie in either of two sets."""

    def __init__(self, first: Shapes, second: Shapes) -> None:
        manifold = second.manifold if second.whole.all() else first.manifold  # Either may have learnt edges.
        super().__init__(manifold, first.centre, first.whole | second.whole, first.empty & second.empty)
        self.parts = first, second

    def margin(self, points: Array) -> Array:
        return np.maximum(*(part.margin(points) for part in self.parts))

    def cover(self) -> Sequence[TangentMixture]:
        return [replace(chart, shares=chart.shares / 2) for part in self.parts for chart in part.cover()]

    def radii(self) -> Reach | None:
        first, second = (part.radii() for part in self.parts)
        if first is None or second is None or not np.array_equal(self.centre, self.parts[1].centre):
            return None
        return Reach(*map(np.maximum, first, second))

    def at(self, step: int) -> Shapes:
        return Union(*(part.at(step) for part in self.parts))

    def outer(self) -> Shapes:
        return Union(*(part.outer() for part in self.parts))

    def take(self, rows: Array) -> Self:
        return type(self)(*(part.take(rows) for part in self.parts))

    @property
    def covers_every_peak(self) -> bool:
        return all(part.covers_every_peak for part in self.parts)
