"""A point in each piece of a set, however small.

Every piece holds a peak of the margin, and the score knows roughly where its peaks are. From each such place
that falls just short of the set, a few steps uphill show whether the peak is inside.
"""

from collections.abc import Callable, Sequence

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import SHORTFALL, Sites, TangentMixture
from coverfold.manifolds.batches import norm
from coverfold.sets.shapes import Shapes
from coverfold.sets.steps import holds, step
from coverfold.sets.volumes.integrals import component_means

_STEPS = 12
_NUDGE = 1e-3  # In widths, for slopes


def witnesses(shapes: Shapes, cover: Sequence[TangentMixture]) -> tuple[Sites, Array]:
    """Places in or near the sets, and which of them are inside."""
    manifold = shapes.manifold
    widths = [np.where(chart.shares[..., None] > 0, norm(chart.roots), 0) for chart in cover]
    own = Sites(component_means(manifold, cover), np.concatenate(widths, axis=1))
    every = [own, *(chart.sites for chart in cover if chart.sites)]
    sites = Sites(*(np.concatenate(part, axis=1) for part in zip(*every, strict=True)))
    used = sites.widths.any(axis=2) & ~manifold.is_atom(sites.points)
    inside = holds(shapes, sites.points, used)
    rows, columns = np.nonzero(used & ~inside)
    bases, scales = sites.points[rows, columns], sites.widths[rows, columns]

    def margins(climbers: Array, moves: Array) -> Array:
        points = step(manifold, bases[climbers], moves * scales[climbers, None])[0]
        return np.where(manifold.is_atom(points), -np.inf, _margins(shapes, rows[climbers], points))

    if len(rows):
        with np.errstate(all="ignore"):  # A slope means nothing where the margin is infinite.
            moves, heights = _ascend(margins, *scales.shape)
        if len(arrived := np.flatnonzero(heights >= 0)):
            at = rows[arrived], columns[arrived]
            sites.points[at] = step(manifold, bases[arrived], (moves * scales)[arrived, None])[0][:, 0]
            inside[at] = True
    return sites, inside


def _ascend(margins: Callable[[Array, Array], Array], count: int, dim: int) -> tuple[Array, Array]:
    """Each climber's move and height, after gradient ascent at Barzilai and Borwein's rates."""
    moves, slopes = np.zeros((2, count, dim))
    rates = np.ones(count)
    heights = margins(np.arange(count), moves[:, None])[:, 0]
    active = np.flatnonzero((heights > -SHORTFALL) & (heights < 0))
    stencil = _NUDGE * np.eye(dim + 1, dim, -1)
    if len(active):
        slopes[active] = (margins(active, moves[active, None] + stencil[1:]) - heights[active, None]) / _NUDGE
    for _ in range(_STEPS):
        steepness = norm(slopes[active])
        # A parabola gains rate · slope² / 2. Give up only if eight times that would not be enough.
        hope = heights[active] + 4 * np.maximum(rates[active], 1) * steepness**2
        going = (heights[active] < 0) & (hope > 0) & (hope < np.inf)
        if not len(active := active[going]):
            break
        rates[active] = np.minimum(rates[active], 1 / steepness[going])
        strides = rates[active, None] * slopes[active]
        tried = margins(active, (moves[active] + strides)[:, None] + stencil)
        height, slope = tried[:, 0], (tried[:, 1:] - tried[:, :1]) / _NUDGE
        bend = ((slopes[active] - slope) * strides).sum(axis=1) / (strides**2).sum(axis=1)
        rose = height > heights[active]
        rates[active] = np.where(rose, 1 / np.fmax(bend, 1 / 16), rates[active] / 3)
        moves[active[rose]] += strides[rose]
        heights[active[rose]], slopes[active[rose]] = height[rose], slope[rose]
    return moves, heights


def _margins(shapes: Shapes, rows: Array, points: Array) -> Array:
    """The margins of `points[i]` in set `rows[i]`, for ascending rows. Each set is asked once."""
    sets, firsts, owners, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    turns: Array = np.arange(counts.max()) % counts[:, None]  # A set's points repeat to fill its row.
    packed = points[firsts[:, None] + turns]
    found = shapes.take(sets).margin(packed.reshape(len(sets), -1, *shapes.manifold.shape))
    return found.reshape(packed.shape[:3])[owners, np.arange(len(rows)) - firsts[owners]]
