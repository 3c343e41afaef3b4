"""Sets of plain numbers, whose pieces end at the roots of the margin. Nothing is sampled or integrated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import SHORTFALL
from coverfold.scores.distribution import is_number
from coverfold.scores.drawing import atom_points
from coverfold.sets.particles import holds_atoms
from coverfold.sets.results import Bounds
from coverfold.sets.seeds import margins_of
from coverfold.sets.shapes import Shapes
from coverfold.sets.whole_numbers import solid

_PRECISION = 1e-7  # As a share of the space between the knots on either side of an end
_GOLDEN = (5**0.5 - 1) / 2
_ZOOM = np.linspace(0, 1, 12)[1:-1]
_ACROSS = np.linspace(0, 1, 257)
_MOST_STEPS = 100

Margins = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class LinePieces:
    """The pieces of m sets. An atom that a set holds apart from them is a piece of no length."""

    ends: Array  # (m, pieces, 2), ascending and padded with NaN. They err outwards.
    errors: Array  # (m,)
    is_whole: bool = False  # Then a piece is a run of whole numbers, and its ends are exact.

    @classmethod
    def of(cls, shapes: Shapes) -> Self | None:
        """`None` unless the sets are of a plain number, and their peaks are known."""
        if not (is_number(shapes.manifold) and shapes.manifold.is_flat and shapes.covers_every_peak):
            return None
        shapes = solid(shapes)
        manifold = shapes.manifold
        limits, rows = manifold.coordinates[0].limits, shapes.proper
        errors = np.zeros(len(shapes))
        with np.errstate(all="ignore"):  # Far out, a margin overflows.
            owners, outer, slack = (
                _ends(shapes.take(rows), limits) if len(rows) else (rows, *np.empty((2, 0)))
            )
            np.maximum.at(errors, rows[owners], slack)
        owners = rows[owners[::2]]
        places = np.arange(len(owners)) - owners.searchsorted(owners)
        ends = np.full((len(shapes), 1 + places.max(initial=0), 2), np.nan)
        ends[owners, places], ends[shapes.whole, 0] = outer.reshape(-1, 2), limits
        if shapes.is_countable:
            return cls(
                np.stack([np.ceil(ends[..., 0]), np.floor(ends[..., 1])], axis=2) + 0.0, 0 * errors, True
            )
        for atom, held in zip(atom_points(manifold).ravel(), holds_atoms(shapes).T, strict=True):
            is_apart = held & ~((ends[..., 0] <= atom) & (atom <= ends[..., 1])).any(axis=1)
            ends = np.sort(np.hstack([ends, np.where(is_apart[:, None, None], [atom, atom], np.nan)]), axis=1)
        return cls(ends, errors)

    @property
    def log_volume(self) -> Array:
        """That of each set."""
        with np.errstate(divide="ignore"):
            return np.log(np.nancumsum(self.ends[..., 1] - self.ends[..., 0] + self.is_whole, axis=1)[:, -1])

    @property
    def span(self) -> Array:
        """`(m, 2)`: the least and greatest number; NaN for an empty set."""
        return np.c_[self.ends[:, 0, 0], np.fmax.reduce(self.ends[..., 1], axis=1)]

    def radius(self, centres: Array) -> Array:
        """`(m, 2)`: the distance to each set's furthest number, and its error."""
        return np.c_[np.fmax(abs(self.span - centres.reshape(-1, 1)).max(axis=1), 0), self.errors]

    def intervals(self) -> list[list[Bounds]]:
        """Each set's pieces."""
        rows = zip(self.ends.tolist(), self.errors.tolist(), strict=True)
        return [[Bounds(low, high, error) for low, high in own if low <= high] for own, error in rows]

    def bounds(self, f: Callable[[Array], Array]) -> Array:
        """`(m, 3)`: the range of `f` and its error, if it only rises or falls along each piece; else NaN."""
        found = np.full((len(self.ends), 3), np.nan)
        rows, places = np.nonzero(np.isfinite(self.ends[..., 0]) & np.isfinite(np.diff(self.span)))
        if not len(rows):
            return found
        low, high = self.ends[rows, places].T[..., None]
        across = np.hstack([low + (high - low) * _ACROSS[:-1], high])
        values = f((np.rint(across) if self.is_whole else across).ravel()).reshape(len(rows), -1)
        with np.errstate(invalid="ignore"):
            rises = np.diff(values)
            slopes = abs(rises[:, [0, -1]]) / ((high - low) * _ACROSS[1])
            errors = 2 * np.nan_to_num(slopes.max(axis=1)) * self.errors[rows]
        np.fmin.at(found[:, 0], rows, values[:, [0, -1]].min(axis=1))
        np.fmax.at(found[:, 1:], rows, np.c_[values[:, [0, -1]].max(axis=1), errors])
        found[rows[~((rises >= 0).all(axis=1) | (rises <= 0).all(axis=1))]] = np.nan
        return found


def _ends(shapes: Shapes, limits: tuple[float, float]) -> tuple[Array, Array, Array]:
    """The row of every end, in order, a number just outside it, and the most that this may be off."""
    manifold = shapes.manifold

    def margins(rows: Array, x: Array) -> Array:
        return margins_of(shapes, rows, x.reshape(*x.shape, *manifold.shape))

    knots = _knots(shapes).clip(*limits)
    # An atom's margin says nothing of the numbers beside it, so its knots move just off it.
    for atom in atom_points(manifold).ravel():
        knots[knots == atom] = atom + np.spacing(max(abs(atom), 1e-200)) * (-1 if atom == limits[1] else 1)
    heights = shapes.margin(knots.reshape(*knots.shape, *manifold.shape))
    _move_to_extremes(margins, knots, heights)
    rows, cells = np.nonzero(np.diff(np.pad(heights >= 0, ((0, 0), (1, 1))), axis=1))
    sides = np.array([cells - 1, cells]).clip(0, knots.shape[1] - 1)
    # Each end lies between a knot inside and one outside. Past the last knot, growing steps find the latter.
    sides = np.where(np.arange(len(rows)) % 2, sides, sides[::-1])
    x, y = knots[rows, sides], heights[rows, sides]
    steps = np.where(cells, 1, -1) * np.maximum(knots[rows, -1] - knots[rows, 0], np.spacing(abs(x[0])))
    while len(at := np.flatnonzero((y[1] >= 0) & (x[1] > limits[0]) & (x[1] < limits[1]))):
        x[0, at], y[0, at] = x[1, at], y[1, at]
        x[1, at], steps = (x[1, at] + steps[at]).clip(*limits), 4 * steps
        if len(at := at[(x[1, at] > limits[0]) & (x[1, at] < limits[1])]):
            y[1, at] = margins(rows[at], x[1, at, None])[:, 0]
    slack = np.fmax(_PRECISION * abs(x[1] - x[0]), 2 * np.spacing(abs(x).max(axis=0)))
    _close_in(margins, rows, x, y, slack)
    return rows, x[1], 2 * slack


def _knots(shapes: Shapes) -> Array:
    """`(m, k)` ascending: the likely peaks, places on their slopes, and the middles between all these."""
    parts = []
    for chart in shapes.cover():
        means = np.where(chart.shares > 0, chart.base.reshape(-1, 1) + chart.means[..., 0], np.nan)
        # Components are often alike, so each looks at another distance.
        reach = chart.roots[..., 0, 0] * (3 - 2.5 * (np.arange(means.shape[1]) * _GOLDEN % 1))
        parts += [means - reach, means, means + reach]
        if chart.sites:
            parts.append(
                np.where(chart.sites.widths[..., 0] > 0, chart.sites.points.reshape(len(means), -1), np.nan)
            )
    knots = np.hstack([*parts, shapes.centre.reshape(-1, 1)])
    knots = np.sort(np.where(np.isfinite(knots), knots, np.nan), axis=1)
    knots = np.fmax.accumulate(knots[:, : np.isfinite(knots).sum(axis=1).max()], axis=1).repeat(2, axis=1)
    return (knots[:, :-1] + knots[:, 1:]) / 2


def _move_to_extremes(margins: Margins, knots: Array, heights: Array) -> None:
    """A peak just below zero may hide a small piece, and a dip just above it a gap."""
    sizes, inside = abs(heights), heights >= 0
    is_nearest = (sizes[:, 1:-1] < np.minimum(sizes[:, :-2], SHORTFALL)) & (sizes[:, 1:-1] <= sizes[:, 2:])
    is_alone = (inside[:, :-2] == inside[:, 1:-1]) & (inside[:, 1:-1] == inside[:, 2:])
    rows, before = np.nonzero(is_nearest & is_alone & (knots[:, 2:] > knots[:, 1:-1]))
    if not len(rows):
        return
    low, high, each = knots[rows, before], knots[rows, before + 2], np.arange(len(rows))
    for _ in range(4):
        tried = low[:, None] + (high - low)[:, None] * _ZOOM
        found = margins(rows, tried)
        best = np.where(inside[rows, before, None], found, -found).argmin(axis=1)
        low, high = tried[each, best] + np.outer([-1, 1], (high - low) * _ZOOM[0])
    knots[rows, before + 1], heights[rows, before + 1] = tried[each, best], found[each, best]


def _close_in(margins: Margins, rows: Array, x: Array, y: Array, slack: Array) -> None:
    """Narrow each bracket, which runs from inside to outside, by the Illinois method."""
    y[1, y[1] >= 0], last = -np.inf, np.full(len(rows), -1)  # At a limit, the margin is not asked.
    for step in range(_MOST_STEPS):
        if not len(at := np.flatnonzero(abs(x[1] - x[0]) > slack)):
            break
        span, share = x[1, at] - x[0, at], y[0, at] / (y[0, at] - y[1, at])
        share = np.where(np.isfinite(y[0, at] - y[1, at]) & (step < 12), share, 0.5)
        least = slack[at] / abs(span) / 2
        tried = x[0, at] + span * share.clip(least, 1 - least)
        found = margins(rows[at], tried[:, None])[:, 0]
        side = (~(found >= 0)).astype(int)
        y[1 - side, at] /= np.where(side == last[at], 2, 1)
        x[side, at], y[side, at], last[at] = tried, found, side
