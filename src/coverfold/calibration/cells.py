"""The prediction sets of a partition's cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from coverfold.calibration.cell_answers import CellDistributions, cell_intervals, normalised_densities
from coverfold.calibration.quantiles import Predictive
from coverfold.calibration.quantity import Quantity
from coverfold.calibration.query import Query, Sizes
from coverfold.calibration.ranking import Ranking
from coverfold.calibration.ranks import Calibration, critical_rank, p_from_counts, rows_needed, warn_too_few
from coverfold.calibration.row_info import RowInfo
from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputWarning
from coverfold.compute.outcomes import warn
from coverfold.compute.threads import map_blocks
from coverfold.learners.kernels.cover import cover_cells
from coverfold.learners.mixture import SHORTFALL, Sites, TangentMixture
from coverfold.learners.scaling import stretches
from coverfold.scores.cells import TIE, CellDensities
from coverfold.scores.distribution import Distributions, Residuals
from coverfold.sets.prediction_sets import PredictionSets
from coverfold.sets.shapes import Shapes

_MOST_SITES = 2048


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
        """The cells' Fréchet means, without any wild rows."""
        return self._densities.centres[self._cells]

    def contains(self, points: Array) -> Array:
        """Whether p > α, settled by bounds wherever they can."""
        cells, ranks = (np.repeat(values, points.shape[1]) for values in (self._cells, self._ranks))
        inside = self._densities.reach_rank(cells, points.reshape(-1, *self.manifold.shape), ranks)
        return inside.reshape(points.shape[:2])

    def margin(self, points: Array) -> Array:
        """The logarithm of the density over its threshold, which itself rises a little near a candidate."""
        margins = np.repeat(np.where(self.whole, np.inf, -np.inf)[:, None], points.shape[1], axis=1)
        for row in self.proper:
            margins[row] = self._densities.margins(self._cells[row], points[row], self._ranks[row])
        return margins

    def cover(self) -> Sequence[TangentMixture]:
        """Gaussians around the rows that lie in or near each set."""
        densities = self._densities
        # An empty cell has no rows of its own, and any will do for a set that is whole.
        cells = np.where(densities.counts[self._cells] > 0, self._cells, 0)
        members = map(densities.members, cells, np.where(self.empty, 0, self._critical - 1))
        first, *others = cover_cells(self.manifold, densities.scale, members, whole_kernels=False)
        return [replace(first, sites=self._sites(cells)), *others]

    def take(self, rows: Array) -> Self:
        """The sets at these positions."""
        return type(self)(self._densities, self._level, self._cells[rows])

    def _sites(self, cells: Array) -> Sites:
        """The responses that lie in or near each set, since every peak of a kernel sum is close to one."""
        densities, manifold = self._densities, self.manifold
        chosen = list(map(self._telling_rows, cells, self._critical))
        counts = np.array([len(rows) for rows in chosen])
        points = densities.points[np.array([np.resize(rows, counts.max()) for rows in chosen])]
        widths = densities.bandwidths[cells, None] / stretches(manifold, points[:, 0], densities.scale)
        return Sites(points, (np.arange(counts.max()) < counts[:, None])[..., None] * widths[:, None])

    def _telling_rows(self, cell: int, critical: float) -> Array:
        """The row of highest sum in each box a bandwidth wide. If they are many, those nearest the edge."""
        densities = self._densities
        rows = np.arange(*densities.offsets[cell : cell + 2])
        rows = rows[np.argsort(-densities.sums[rows], kind="stable")]
        rows = rows[: max(1, np.sum(densities.sums[rows] > np.exp(-SHORTFALL) * (critical - 1)))]
        boxes = np.floor(densities.embedded[rows] / densities.bandwidths[cell]) + 0.0
        rows = rows[np.unique(boxes.view(f"V{boxes[0].nbytes}"), return_index=True)[1]]
        return rows[np.argsort(abs(densities.sums[rows] + 1 - critical), kind="stable")[:_MOST_SITES]]


@dataclass(frozen=True, eq=False, kw_only=True)
class CellQuery(Query):
    """Rows under full conformal prediction in their cells.

    A candidate changes every ranked row's score there, so no fixed score and threshold describe the set.
    """

    weighs_atoms = False  # A kernel spreads an atom out like any other point.

    densities: CellDensities
    values: Array
    cells: Array

    @property
    def numbers(self) -> Array:
        return self.values

    def centres(self, rows: Array) -> Array:
        return self.densities.centres[self.cells[rows]]

    def sizes(self) -> Sizes:
        return Sizes(self.cells, self.densities.counts, np.minimum(self.densities.counts, 1))

    def density(self, y: Any) -> Array:
        """Equation 4, normalised, at each row's response."""
        points = self.read(y)
        self._warn_of_empty_cells("the density is uniform")
        return normalised_densities(self.densities, self.cells, points, self.n_jobs)

    def distributions(self, read: Callable[[Distributions, slice], Array], *shape: int, most: int) -> Array:
        self._warn_of_empty_cells("the density is uniform")
        known: dict[int, Any] = {}
        return map_blocks(
            lambda block: read(CellDistributions(self.densities, self.cells[block], known), block),
            len(self),
            most,
            self.n_jobs,
        )

    def predictive(self, quantity: Quantity) -> Predictive:
        """A cell's rows share one distribution, so their values are their positions."""
        cells = tuple(map(Calibration, self._values(quantity)))
        info = RowInfo(tuple(map(str, range(len(cells)))), self.cells, None, None)
        positions = Ranking(info.labels, cells, has_ratios=False)
        overall = np.median(np.concatenate([cell.scores for cell in cells]))  # The median in an empty cell
        numbers = Residuals(np.where(self.densities.counts[self.cells, None], 0.0, overall), 1.0)
        return Predictive(lambda read, _: read(numbers, slice(None)), positions, info)

    def intervals(self, quantity: Quantity, level: float) -> Array:
        return cell_intervals(self._values(quantity), level)[self.cells]

    def _values(self, quantity: Quantity) -> list[Array]:
        """Each cell's, ascending."""
        values = quantity.at_responses(self.densities.points)
        return [np.sort(own) for own in np.split(values, self.densities.offsets[1:-1])]

    def _p_values(self, points: Array) -> Array:
        self._warn_of_empty_cells("p is 1 on the whole manifold")
        no_better = self.densities.count_no_better(self.cells, points, self.n_jobs)
        return p_from_counts(no_better, self.densities.counts[self.cells])

    def _sets(self, level: float) -> PredictionSets:
        shapes, counts = partial(CellShapes, self.densities, level), self.densities.counts[self.cells]
        whole, thin = shapes(self.cells).whole, counts < rows_needed(level)
        if thin.any():
            warn_too_few(counts[thin][0], level, _cell_of(thin), int(thin.argmax()))
        if (narrow := whole & ~thin).any():
            cause = (
                "the bandwidth is so narrow that many responses are out of every other's reach: "
                "the set is the whole manifold"
            )
            warn(InputWarning(cause, int(narrow.argmax()), template=f"in {_cell_of(narrow)}, {{cause}}"))
        return PredictionSets(
            self.manifold, level, shapes, self.cells, n_jobs=self.n_jobs, block_size=4096, names=self.names
        )

    def _warn_of_empty_cells(self, consequence: str) -> None:
        if (empty := self.densities.counts[self.cells] == 0).any():
            cause = f"has no ranked rows: {consequence}"
            warn(InputWarning(cause, int(empty.argmax()), template=_cell_of(empty) + " {cause}"))


def _cell_of(rows: Array) -> str:
    """The part of a warning's template that names the cell of the first row in a mask."""
    others = f" (one of {rows.sum()} such rows)" if rows.sum() > 1 else ""
    return "the cell of {place}" + others
