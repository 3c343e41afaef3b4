"""Partitions of the covariates into cells: the user's grid, or boxes chosen on pilot rows."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array, require, require_array, require_indices
from coverfold.inputs.cells import CATEGORY, DATE
from coverfold.inputs.covariates import Covariates
from coverfold.learners.trees.outliers import isolated_rows

CELL_ROWS = 100  # Ranked rows that a default cell should hold at the least
_LEAST_PILOT_ROWS = 16  # Fewer say too little about how many ranked rows a box will hold.


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells [a, b) in each column. The end cells reach out without limit, or round a periodic column."""

    cuts: tuple[Array, ...]  # Each column's inner edges; all its edges, in [0, period), if it wraps
    wraps: tuple[bool, ...]

    def __post_init__(self) -> None:
        require(len(self.cuts) == len(self.wraps), "cuts for each column")
        for cuts, wraps in zip(self.cuts, self.wraps, strict=True):
            require_array("cuts", cuts, np.float64, None)
            require(len(cuts) >= wraps and (cuts[1:] >= cuts[:-1]).all(), "rising cuts")

    @classmethod
    def from_bins(cls, bins: Any, covariates: Covariates, values: Array) -> Self:
        """From a count of equal widths, or from a count or edges for each column."""
        width = len(covariates)
        if isinstance(bins, str | dict) or not np.iterable(bins):
            bins = [check_count("bins", bins)] * width
        bins = list(bins)
        if width == 1 and len(bins) > 1 and np.ndim(bins[0]) == 0:
            bins = [bins]
        if len(bins) != width:
            raise ValueError(f"bins has {len(bins)} entries, but X has {width} columns: give edges for each")
        cuts = tuple(_cuts(entry, covariates, j, values[:, j]) for j, entry in enumerate(bins))
        return cls(cuts, tuple(period > 0 for period in covariates.periods))

    def factors(self, values: Array, strata: Array) -> list[Array]:
        """Each row's stratum and, for each column, its interval."""
        return [strata] + [
            np.searchsorted(cuts, column, "right") % (len(cuts) + (not wraps))
            for cuts, wraps, column in zip(self.cuts, self.wraps, values.T, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class Boxes:
    """Boxes made by halving, so that none is thin however many columns there are, or however they correlate.

    Node 0 is the root for rows of any stratum, and node s that of stratum s, which has boxes of its own.
    """

    columns: Array  # The column on which each node is cut; −1 for a box
    cuts: Array
    lefts: Array  # The child below the cut, which the other child follows

    def __post_init__(self) -> None:
        require_array("columns", self.columns, np.int64, None)
        require_array("cuts", self.cuts, np.float64, len(self.columns))
        require_array("lefts", self.lefts, np.int64, len(self.columns))
        inner = np.flatnonzero(self.columns >= 0)
        require_indices("children", self.lefts[inner], len(self.columns) - 1)
        require(len(self.columns) and (self.lefts[inner] > inner).all(), "children after their parents")

    @classmethod
    def learn(
        cls,
        values: Array,
        responses: Array,
        strata: Array,
        strata_count: int,
        covariates: Covariates,
        ranked: int,
    ) -> Self:
        """Halve pilot rows, each time along the column that says most about their embedded `responses`.

        Halving stops when a box holds the share wᵈ of the rows that the paper's cube of side
        w = (log n / n)^(1/(d + 2)) does, or about `CELL_ROWS` of the n rows that will be `ranked`.
        `strata` count from 1 to `strata_count`, or are all 0.
        """
        # Outliers are clipped, or every cut would only set them apart.
        if (is_outlier := isolated_rows(responses)).any():
            inliers = responses[~is_outlier]
            responses = responses.clip(inliers.min(axis=0), inliers.max(axis=0))
        varying = np.flatnonzero((values != values[:1]).any(axis=0))
        share = max((np.log(ranked) / ranked) ** (len(varying) / (len(varying) + 2)), CELL_ROWS / ranked)
        most = max(np.sqrt(2) * share * len(values), 2 * _LEAST_PILOT_ROWS)
        least = max(_LEAST_PILOT_ROWS, 0.6 * CELL_ROWS / ranked * len(values))
        is_category = covariates.is_label[varying]
        ends = np.cumsum(np.bincount(strata, minlength=strata_count + 1))
        nodes = []
        members = [np.arange(len(values)), *np.split(np.argsort(strata, kind="stable"), ends)[1:-1]]
        for rows in members:  # The list grows as boxes are halved.
            found = len(rows) > most and _halve(values[rows][:, varying], responses[rows], is_category, least)
            if found:
                column, cut = varying[found[0]], found[1]
                nodes.append((column, cut, len(members)))
                members += [rows[values[rows, column] < cut], rows[values[rows, column] >= cut]]
            else:
                nodes.append((-1, 0.0, 0))
        columns, cuts, lefts = zip(*nodes, strict=True)
        return cls(np.array(columns, np.int64), np.array(cuts, float), np.array(lefts, np.int64))

    def factors(self, values: Array, strata: Array) -> list[Array]:
        """The box in which each row lies; −1 where its stratum is."""
        nodes, rows = strata.copy(), np.flatnonzero(strata >= 0)
        while len(rows := rows[self.columns[nodes[rows]] >= 0]):
            at = nodes[rows]
            nodes[rows] = self.lefts[at] + (values[rows, self.columns[at]] >= self.cuts[at])
        return [nodes]


@dataclass(frozen=True, eq=False)
class Occupied:
    """Numbers for the combinations of factors that occur, with no table of all that could."""

    keys: tuple[Array, ...]  # After each factor, the sorted keys of the combinations so far

    def __post_init__(self) -> None:
        require(self.keys, "at least one factor")
        for keys in self.keys:
            require_array("keys", keys, np.int64, None)
            require(len(keys), "at least one cell")

    def __len__(self) -> int:
        return len(self.keys[-1])

    @classmethod
    def learn(cls, factors: list[Array]) -> tuple[Self, Array]:
        """The combinations among some rows, and the number of each row's."""
        keys, cells = [], np.zeros(len(factors[0]), np.int64)
        for factor in factors:
            seen, cells = np.unique((cells << 32) + factor, return_inverse=True)
            keys.append(seen)
        return cls(tuple(keys)), cells

    def find(self, factors: list[Array]) -> Array:
        """Each row's number; `len(self)` for a combination that did not occur."""
        cells = np.zeros(len(factors[0]), np.int64)
        for keys, factor in zip(self.keys, factors, strict=True):
            wanted = (cells << 32) + factor
            cells = np.searchsorted(keys, wanted)
            cells[keys.take(cells, mode="clip") != wanted] = len(keys)
        return cells


def _cuts(entry: Any, covariates: Covariates, j: int, column: Array) -> Array:
    period, kind = covariates.periods[j], covariates.kinds[j]
    name = f"bins for column {covariates.column(j)!r}"
    if isinstance(entry, Integral):
        count = check_count(name, entry)
        if kind == CATEGORY:  # Categories have no widths: each is a cell, unless one bin is asked for.
            return np.arange(1.0, len(covariates.categories[j]) if count > 1 else 1)
        if period:
            return np.arange(count) * period / count
        return np.linspace(column.min(), column.max(), count + 1)[1:-1]
    if kind == CATEGORY:
        raise ValueError(f"{name}: categories have no edges; give 1 to ignore them, or more for a cell each")
    try:
        edges = np.array([_seconds(edge) for edge in entry] if kind == DATE else entry, float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a whole number, or edges that are {kind}s; got {entry!r}"
        ) from error
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise ValueError(f"{name} must be a whole number, or two or more rising edges; got {entry!r}")
    if not period:
        return edges[1:-1]
    turns = (edges[-1] - edges[0]) / period
    if turns > 1 + 1e-6:
        raise ValueError(f"{name} span {turns * period:g}, which is more than its period, {period:g}")
    return np.sort((edges[:-1] if turns > 1 - 1e-6 else edges) % period)


def _seconds(moment: Any) -> float:
    import pandas as pd

    if isinstance(moment, Real):
        raise TypeError("a number is not a date")
    return float(pd.Timestamp(moment).timestamp())


def _halve(values: Array, responses: Array, is_category: Array, least: float) -> tuple[int, float] | None:
    """The most predictive column that can leave `least` rows on each side, and its cut nearest the median."""
    count, best, found = len(values), -np.inf, None
    responses = responses - responses.mean(axis=0)
    noise = (responses**2).sum() / count
    for j, column in enumerate(values.T):
        order = np.argsort(column, kind="stable")
        column = column[order]
        changes = np.flatnonzero(column[1:] > column[:-1]) + 1
        allowed = changes[(changes >= least) & (count - changes >= least)]
        if not len(allowed):
            continue
        # Quarters, unlike halves, also see a column whose effect rises and then falls.
        firsts = np.searchsorted(column, column[np.arange(4) * count // 4])
        middle = allowed[abs(allowed - count / 2).argmin()]
        firsts = np.union1d(firsts, changes if is_category[j] else middle)
        totals = np.add.reduceat(responses[order], firsts)
        gain = ((totals**2).sum(axis=1) / np.diff(firsts, append=count)).sum() - (len(firsts) - 1) * noise
        if gain > best:
            best, found = gain, (j, float(column[middle]))
    return found
