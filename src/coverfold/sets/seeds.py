"""Seed points: one in each piece of a set, however small, from which searches can start.

Every piece holds a peak of the margin, and the score knows roughly where its peaks are. From each such place
that falls just short of the set, a few steps of gradient ascent show whether the peak is inside.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array, join_fields
from coverfold.learners.mixture import SHORTFALL, Sites, TangentMixture
from coverfold.manifolds import Manifold
from coverfold.manifolds.batches import norm
from coverfold.sets.shapes import Shapes
from coverfold.sets.steps import holds, step
from coverfold.sets.volumes.integrals import component_means

_STEPS = 12
_DIFFERENCE = 1e-3  # The step of finite differences, as a share of a peak's width


class Peaks(NamedTuple):
    """The shapes of k peaks in each of m sets, in the tangent coordinates at their seed points."""

    widths: Array  # (m, k, dim); 0 for padding
    axes: Array  # (m, components, dim, dim): the first peaks have a tilt too, and each row is one axis

    def axes_of(self, rows: Array, peaks: Array) -> Array:
        """`(n, dim, dim)` for n of the peaks."""
        axes = self.widths[rows, peaks, None] * np.eye(self.widths.shape[2])
        tilted = peaks < self.axes.shape[1]
        axes[tilted] = self.axes[rows[tilted], peaks[tilted]]
        return axes


def seed_points(shapes: Shapes, mixtures: Sequence[TangentMixture]) -> tuple[Array, Array, Peaks]:
    """Places in or near the sets, which of them are inside, and the shapes of their peaks."""
    manifold = shapes.manifold
    widths = [np.where(chart.shares[..., None] > 0, norm(chart.roots), 0) for chart in mixtures]
    own = Sites(component_means(manifold, mixtures), np.concatenate(widths, axis=1))
    every = [own, *(chart.sites for chart in mixtures if chart.sites)]
    sites = Sites(*join_fields(every, axis=1))
    used = sites.widths.any(axis=2) & ~manifold.is_atom(sites.points)
    inside = holds(shapes, sites.points, used)
    rows, columns = np.nonzero(used & ~inside)
    bases, scales = sites.points[rows, columns], sites.widths[rows, columns]

    def margins(which: Array, moves: Array) -> Array:
        points = step(manifold, bases[which], moves * scales[which, None])[0]
        return np.where(manifold.is_atom(points), -np.inf, margins_of(shapes, rows[which], points))

    if len(rows):
        with np.errstate(all="ignore"):  # A gradient means nothing where the margin is infinite.
            moves, values = _ascend(margins, *scales.shape)
        if len(arrived := np.flatnonzero(values >= 0)):
            at = rows[arrived], columns[arrived]
            sites.points[at] = step(manifold, bases[arrived], (moves * scales)[arrived, None])[0][:, 0]
            inside[at] = True
    axes = np.concatenate([_axes(manifold, chart) for chart in mixtures], axis=1)
    return sites.points, inside, Peaks(sites.widths, axes)


def _axes(manifold: Manifold, chart: TangentMixture) -> Array:
    """The columns of the components' roots, carried from the chart's base to their means."""
    if manifold.is_flat:
        return chart.roots.mT
    base, means = chart.base[:, None, None], chart.means[:, :, None]
    with np.errstate(all="ignore"):  # Padding may hold anything.
        nearby = manifold.exp(base, np.nan_to_num(means + _DIFFERENCE * chart.roots.mT))
        return manifold.log(component_means(manifold, [chart])[:, :, None], nearby) / _DIFFERENCE


def _ascend(margins: Callable[[Array, Array], Array], count: int, dim: int) -> tuple[Array, Array]:
    """Each point's move and its margin there, after gradient ascent with Barzilai–Borwein step sizes."""
    moves, gradients = np.zeros((2, count, dim))
    rates = np.ones(count)
    values = margins(np.arange(count), moves[:, None])[:, 0]
    active = np.flatnonzero((values > -SHORTFALL) & (values < 0))
    stencil = _DIFFERENCE * np.eye(dim + 1, dim, -1)
    if len(active):
        nearby = margins(active, moves[active, None] + stencil[1:])
        gradients[active] = (nearby - values[active, None]) / _DIFFERENCE
    for _ in range(_STEPS):
        norms = norm(gradients[active])
        # On a parabola the peak is higher by rate · norm² / 2. Give up if 8 times that is too little.
        attainable = values[active] + 4 * np.maximum(rates[active], 1) * norms**2
        going = (values[active] < 0) & (attainable > 0) & (attainable < np.inf)
        if not len(active := active[going]):
            break
        rates[active] = np.minimum(rates[active], 1 / norms[going])
        steps = rates[active, None] * gradients[active]
        tried = margins(active, (moves[active] + steps)[:, None] + stencil)
        value, gradient = tried[:, 0], (tried[:, 1:] - tried[:, :1]) / _DIFFERENCE
        curvature = ((gradients[active] - gradient) * steps).sum(axis=1) / (steps**2).sum(axis=1)
        improved = value > values[active]
        rates[active] = np.where(improved, 1 / np.fmax(curvature, 1 / 16), rates[active] / 3)
        moves[active[improved]] += steps[improved]
        values[active[improved]], gradients[active[improved]] = value[improved], gradient[improved]
    return moves, values


def margins_of(shapes: Shapes, rows: Array, points: Array) -> Array:
    """The margins of `points[i]` in set `rows[i]`, for ascending rows. Each set is asked once."""
    sets, firsts, owners, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    turns: Array = np.arange(counts.max()) % counts[:, None]  # A set's points repeat to fill its row.
    packed = points[firsts[:, None] + turns]
    found = shapes.take(sets).margin(packed.reshape(len(sets), -1, *shapes.manifold.shape))
    return found.reshape(packed.shape[:3])[owners, np.arange(len(rows)) - firsts[owners]]
