"""Sets of whole numbers, filled in so that they can be measured and searched like any others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import TangentMixture
from coverfold.manifolds import edges
from coverfold.sets.shapes import Shapes

_CELL_SPREAD = 0.4


class Cells(Shapes):
    """The points that round to those of other sets. Each whole number then has volume 1."""

    def __init__(self, shapes: Shapes) -> None:
        self.manifold, self.whole, self.empty = edges.filled(shapes.manifold), shapes.whole, shapes.empty
        self._shapes, self._axes = shapes, edges.whole_axes(shapes.manifold)

    @property
    def centre(self) -> Array:  # type: ignore[override]
        """The predicted points."""
        return self._shapes.centre

    def margin(self, points: Array) -> Array:
        return self._shapes.margin(self.outcomes(points))

    def contains(self, points: Array) -> Array:
        return self._shapes.contains(self.outcomes(points))

    def cover(self) -> Sequence[TangentMixture]:
        room = np.diag(_CELL_SPREAD * self._axes)
        return [replace(chart, roots=chart.roots + room) for chart in self._shapes.cover()]

    def take(self, rows: Array) -> Self:
        return type(self)(self._shapes.take(rows))

    def exact_log_volume(self) -> Array | None:
        return self._shapes.exact_log_volume()

    def outcomes(self, points: Array) -> Array:
        return edges.nearest(self._shapes.manifold, points)

    @property
    def is_countable(self) -> bool:
        return bool(self._axes.all())


def solid(shapes: Shapes) -> Shapes:
    """The sets, in a form that has a volume."""
    return Cells(shapes) if edges.whole_axes(shapes.manifold).any() else shapes.outer()
