"""The greatest value of a function over a set, from membership alone.

A few of the best points so far are kept. New ones are drawn from a Gaussian around them, and replace them if
they are inside and better, so it shrinks onto the extreme whatever the set's tilt, units or corners.
"""

from dataclasses import dataclass

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.conformal.measuring import spirals
from coverfold.conformal.measuring.proposal import safe_root
from coverfold.conformal.measuring.volume import RowFunction, pilot_size
from coverfold.conformal.reading.cloud import Cloud, holds, step
from coverfold.manifolds.batches import norm

EXACT = 1e-5
"""The error sought, as a share of the function's range over the set."""
QUICK = 2e-2
"""The same for a table of many sets. The error that remains is about a tenth of it."""

_GAUSSIAN = 1000.0  # Degrees of freedom enough.
_APART = 0.7  # Starts are this far apart, in units of the set's spread.
_ELSEWHERE = 1.7  # In the same units.
_SLACK = 0.05  # A further start is tried if it is within this share of the range from the best.


@dataclass(frozen=True)
class Peaks:
    """What each search found. The value is −inf where it had no point to start from."""

    value: Array
    error: Array
    point: Array


def maximise(cloud: Cloud, function: RowFunction, values: Array, precision: float) -> Peaks:
    """Each set's maximum, from up to three starts. `values` is the function on the cloud, −inf outside."""
    rows, span, best = np.arange(len(values)), range_of(values), best_points(cloud, values)
    heights, places = values[rows[:, None], best], cloud.places[rows[:, None], best]
    starts, free = [(rows, best)], heights > (heights[:, :1] - _SLACK * span[:, None])
    latest = places[:, :1]
    for _ in range(2 if cloud.shapes.manifold.dim <= 8 else 0):
        free &= ((places - latest) ** 2).mean(axis=2) > _APART**2
        latest, more = places[rows, free.argmax(axis=1), None], rows[free.any(axis=1)]
        # Its own neighbours go with a further start, or the best points would draw it back to the first.
        distances = norm(cloud.places[more] - latest[more])
        starts.append((more, best_points(cloud, np.where(cloud.inside[more], -distances, -np.inf))))
    owners, chosen = (np.concatenate(part) for part in zip(*starts, strict=True))
    peaks = climb(
        cloud,
        owners,
        chosen,
        values[owners[:, None], chosen],
        np.zeros(len(owners), int),
        lambda searches, points: function(owners[searches], points),
        precision * span[owners],
    )
    order = np.lexsort((-peaks.value, owners))
    winners = order[np.searchsorted(owners[order], rows)]
    return Peaks(peaks.value[winners], peaks.error[winners], peaks.point[winners])


def range_of(values: Array) -> Array:
    """The range of each row's finite values."""
    finite = np.isfinite(values)
    high, low = (
        values.max(axis=1, where=finite, initial=-np.inf),
        values.min(axis=1, where=finite, initial=np.inf),
    )
    return np.maximum(high - low, 0)


def best_points(cloud: Cloud, values: Array) -> Array:
    """The positions of the highest values, highest first: as many as a generation of the search draws."""
    dim = cloud.shapes.manifold.dim
    count = min(2 ** int(np.ceil(np.log2(max(16 * dim, 2 * dim**2)))), pilot_size(cloud.shapes.manifold))
    best = np.sort(np.argpartition(values, -count, axis=1)[:, -count:], axis=1)
    return np.take_along_axis(
        best, np.argsort(-np.take_along_axis(values, best, 1), axis=1, kind="stable"), 1
    )


def climb(
    cloud: Cloud,
    rows: Array,
    best: Array,
    heights: Array,
    firsts: Array,
    function: RowFunction,
    tolerance: Array,
) -> Peaks:
    """Search s works in set `rows[s]`, among the cloud's points `best[s]`, from the `firsts[s]`th of them.

    `heights` is the function at those points. `function` is given the positions of searches, not of sets.
    """
    manifold, every = cloud.shapes.manifold, np.arange(len(rows))
    dim, size = manifold.dim, best.shape[1]
    base, places = cloud.points[rows, best[every, firsts]], cloud.places[rows[:, None], best]
    distances = np.where(heights > -np.inf, ((places - places[every, firsts, None]) ** 2).sum(axis=2), np.inf)
    near = np.sort(np.argsort(distances, axis=1, kind="stable")[:, : size // 4], axis=1)
    heights = np.take_along_axis(heights, near, axis=1)
    with np.errstate(all="ignore"):
        kept = manifold.log(base[:, None], cloud.points[rows[:, None], np.take_along_axis(best, near, 1)])
    kept[~np.isfinite(kept).all(axis=2) | (heights == -np.inf)] = 0
    # On an island with few points, those from elsewhere may lend a shape but must not lead the search away.
    far = np.take_along_axis(distances, near, axis=1) > _ELSEWHERE**2 * places.shape[2]
    kept[far], heights[far] = kept[far] / 20, -np.inf

    def evaluate(searches: Array, v: Array) -> Array:
        points, valid = step(manifold, base[searches], v)
        inside = holds(cloud.shapes.take(rows[searches]), points, valid)
        # The function may be undefined outside the set.
        points[~inside] = np.broadcast_to(base[searches, None], points.shape)[~inside]
        return np.where(inside, function(searches, points), -np.inf)

    origin = kept.mean(axis=1)
    before, zoom = origin.copy(), np.ones(len(rows))
    live = active = np.flatnonzero((heights > -np.inf).any(axis=1))
    for generation in range(min(20 + 15 * dim, 300)):
        if not len(active):
            break
        # Spread about the last mean, not this one, so that a Gaussian on a slope keeps its pace.
        offsets = kept[active] - before[active, None]
        before[active] = kept[active].mean(axis=1)
        root = safe_root(offsets.swapaxes(1, 2) @ offsets / offsets.shape[1])
        radii = spirals.radii(dim, _GAUSSIAN, np.array([[size]]), generation).T
        moves = radii * spirals.directions(dim, size, generation % 16) @ root.swapaxes(1, 2)
        middle = np.where(zoom[active, None] < 1, kept[active, 0], before[active])
        v = middle[:, None] + (1 + 1 / dim) * zoom[active, None, None] * moves
        pool, scores = np.concatenate([kept[active], v], axis=1), np.c_[heights[active], evaluate(active, v)]
        order = np.argsort(-scores, axis=1, kind="stable")[:, : size // 4]
        kept[active] = np.take_along_axis(pool, order[..., None], axis=1)
        heights[active] = np.take_along_axis(scores, order, axis=1)
        # Where nearly nothing got in, the kept points straddle a gap or a bend: look closer to the best.
        stalled = (order >= size // 4).sum(axis=1) < 2
        zoom[active] = np.where(stalled, zoom[active] / 3, np.minimum(zoom[active] * 3, 1))
        unsure = (_error(heights[active], dim) > tolerance[active]) | (heights[active, -1] == -np.inf)
        active = active[unsure & (zoom[active] > 1e-7)]
    error = _error(heights, dim)
    top, value = kept[:, 0].copy(), heights[:, 0].copy()
    _push_out(evaluate, live, top, value, top - origin, tolerance)
    return Peaks(value, error, step(manifold, base, top[:, None])[0][:, 0])


def _error(heights: Array, dim: int) -> Array:
    """Points that fill a cone's tip lie on average 1/(dim + 1) of the way up; in a round cap, further."""
    finite = np.isfinite(heights)
    above = np.where(finite, heights, 0) - np.where(finite, heights, np.inf).min(axis=1, keepdims=True)
    return (dim + 1) * np.where(finite, above, 0).mean(axis=1)


def _push_out(
    evaluate: RowFunction, searches: Array, top: Array, value: Array, stride: Array, tolerance: Array
) -> None:
    """Step outwards from the best point, ever more finely, to finish a search whose maximum is a rim."""
    steps = np.array([-1, 1, 2, 3, 4, 5, 6, 7])  # The step back tells the slope where all others are outside.
    for _ in range(8):
        if not len(searches):
            return
        stride[searches] /= len(steps)
        tried = evaluate(searches, top[searches, None] + steps[:, None] * stride[searches, None])
        gains = tried - value[searches, None]
        gained = gains.max(axis=1) > 0
        better = searches[gained]
        top[better] += steps[tried[gained].argmax(axis=1), None] * stride[better]
        value[better] = tried[gained].max(axis=1)
        searches = searches[~(abs(gains[:, :2]) <= tolerance[searches, None] / 16).any(axis=1)]
