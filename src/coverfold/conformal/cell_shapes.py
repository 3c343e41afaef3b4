"""The prediction sets of a partition's cells."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.conformal.cell_densities import CellDensities
from coverfold.conformal.ranks import TIE, critical_rank
from coverfold.conformal.shapes import Shapes
from coverfold.density.cell_cover import cover_cells
from coverfold.density.mixture import TangentMixture


class CellShapes(Shapes):
    """The sets of some cells, at one level: the paper's equation 7."""

    def __init__(self, densities: CellDensities, level: float, cells: Array) -> None:
        # The base class would want the centres now, which cost far more than membership does.
        self.manifold, self._densities, self._level, self._cells = densities.manifold, densities, level, cells
        self._ranks = critical_rank(densities.counts[cells], level)
        self._critical = densities.critical_sums(cells, self._ranks)
        # Rows that no kernel reaches tie with every candidate, however far away.
        self.whole, self.empty = self._critical <= 1 + TIE, self._critical == np.inf

    def __len__(self) -> int:
        return len(self._cells)

    @cached_property
    def centre(self) -> Array:  # type: ignore[override]
        """The cells' Fréchet means."""
        return self._densities.means[self._cells]

    def contains(self, points: Array) -> Array:
        """Whether p > α, settled by bounds wherever they can."""
        cells, ranks = (np.repeat(values, points.shape[1]) for values in (self._cells, self._ranks))
        inside = self._densities.reach_rank(cells, points.reshape(-1, *self.manifold.shape), ranks)
        return inside.reshape(points.shape[:2])

    def margin(self, points: Array) -> Array:
        """The logarithm of the density over its threshold, which itself rises a little near a candidate."""
        margins = np.repeat(np.where(self.whole, np.inf, -np.inf)[:, None], points.shape[1], axis=1)
        for row in np.flatnonzero(~self.whole & ~self.empty):
            margins[row] = self._densities.margins(self._cells[row], points[row], self._ranks[row])
        return margins

    def cover(self) -> Sequence[TangentMixture]:
        """Gaussians around the rows that lie in or near each set."""
        densities = self._densities
        # An empty cell has no rows of its own, and any will do for a set that is whole.
        cells = np.where(densities.counts[self._cells] > 0, self._cells, 0)
        members = map(densities.members, cells, np.where(self.empty, 0, self._critical - 1))
        return cover_cells(self.manifold, densities.scale, members, whole_kernels=False)

    def take(self, rows: Array) -> Self:
        """The sets at these positions."""
        return type(self)(self._densities, self._level, self._cells[rows])
