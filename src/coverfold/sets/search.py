"""The greatest value of a function over a set, from membership alone.

A climber keeps a few of the best points so far. New ones are drawn from a Gaussian around them, and replace
them if they are inside and better, so it shrinks onto the extreme whatever the set's tilt, units or corners.
It comes from inside, so a bound is the best value met plus an allowance for what is left.
"""

import math
from dataclasses import dataclass

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.sets.cloud import Cloud
from coverfold.sets.steps import holds, step
from coverfold.sets.volumes import qmc
from coverfold.sets.volumes.integrals import RowFunction, pilot_size
from coverfold.sets.volumes.proposal import safe_root

EXACT = 1e-5
"""The allowance, as a share of the function's range over the set."""
QUICK = 3e-3
"""The same for a table of many sets."""

_GAUSSIAN = 1000.0  # Degrees of freedom enough.
_APART = 0.25  # Nearer climbers count as one. The unit is the set's spread.
_ELSEWHERE = 1.7  # In the same unit.
_SLACK = 0.1  # A further climber starts within this share of the range from the best.


@dataclass(frozen=True)
class Peaks:
    """What each search found. The value is −inf where it had no point to start from."""

    value: Array  # At `point`, which is in the set
    error: Array  # The maximum is higher by less than this.
    point: Array

    @property
    def ceiling(self) -> Array:
        """A value that no point of the set exceeds."""
        return self.value + self.error


def maximise(
    cloud: Cloud,
    rows: Array,
    function: RowFunction,
    values: Array,
    tolerance: Array,
    goal: Array | float = np.inf,
) -> Peaks:
    """The maximum of function s over set `rows[s]`, or else a value that reaches its `goal`.

    `values` holds each function on its set's cloud, −inf outside. `function` is given their positions.
    """
    dim = cloud.shapes.manifold.dim
    climbers = _Climbers(cloud, rows, function, *_starts(cloud, rows, values))
    owners, heights = climbers.owners, climbers.heights
    # What is left to gain is seldom half the range of the kept points, but in many dimensions it is more.
    caution, tolerance = math.sqrt(dim), tolerance[owners]
    origin, active = climbers.kept.mean(axis=1), np.flatnonzero(heights[:, 0] > -np.inf)
    for generation in range(min(45 + 15 * dim, 300)):
        if not len(active):
            break
        climbers.advance(active, generation)
        active = climbers.contenders(active, goal)
        unsure = caution * (heights[active, 0] - heights[active, -1]) > tolerance[active]
        active = climbers.apart(active[unsure & (climbers.zoom[active] > 1e-16)])
    # Where the best points tie, the function is level there, as a share is along a face.
    is_level = (heights[:, 1] == heights[:, 0]) | (heights[:, 1] == -np.inf)
    errors = np.where(is_level, 0, np.maximum(caution * range_of(heights), tolerance))
    finalists = climbers.contenders(np.flatnonzero(heights[:, 0] > -np.inf), goal)
    climbers.push_out(finalists[~is_level[finalists]], origin, tolerance)
    best = climbers.leaders()
    return Peaks(heights[best, 0], errors[best], climbers.tops(best)[:, 0])


def range_of(values: Array) -> Array:
    """The range of each row's finite values."""
    finite = np.where(np.isfinite(values), values, np.nan)
    return np.nan_to_num(np.fmax.reduce(finite, axis=1) - np.fmin.reduce(finite, axis=1))


def _starts(cloud: Cloud, rows: Array, values: Array) -> tuple[Array, Array, Array]:
    """Each climber's function, first points and their heights, which descend.

    Every lobe of the set that comes near the top has a climber, from a point with no better one close by.
    """
    dim = cloud.shapes.manifold.dim
    size = min(
        2 ** math.ceil(math.log2(max(16 * dim, 2 * dim * (dim + 1)))), pilot_size(cloud.shapes.manifold)
    )
    best = highest(values, size)
    heights, points = np.take_along_axis(values, best, axis=1), cloud.points[rows[:, None], best]
    with np.errstate(all="ignore"):  # Points outside may be too far away to place.
        places = np.where((heights > -np.inf)[..., None], cloud.place(rows, points), 0)
    places = (places - places[:, :1]) / math.sqrt(places.shape[2])
    starts = np.tile(np.arange(size) == 0, (len(rows), 1))
    if dim <= 8:
        # A cloud is sparser in more dimensions, and so is what counts as close.
        halves = ((places**2).sum(axis=2) - _APART**2 * (dim / 2) ** 3 / 2) / 2
        close = places @ places.swapaxes(1, 2) > halves[:, None] + halves[..., None]
        is_peak = ~(close & np.tri(size, k=-1, dtype=bool)).any(axis=2)
        starts |= is_peak & (heights > heights[:, :1] - _SLACK * range_of(values)[:, None])
    owners, firsts = np.nonzero(starts & (starts.cumsum(axis=1) <= (6 if dim <= 3 else 3)))
    # Points that are better than its start, or far from it, would lead a climber away.
    squares = ((places[owners] - places[owners, firsts, None]) ** 2).sum(axis=2)
    squares[(np.arange(size) < firsts[:, None]) | (heights[owners] == -np.inf)] = np.inf
    own = np.where(squares < _ELSEWHERE**2, heights[owners], -np.inf)
    near = np.argsort(squares, axis=1, kind="stable")[:, : size // 4]
    near = np.take_along_axis(near, np.argsort(-np.take_along_axis(own, near, 1), kind="stable"), axis=1)
    return owners, points[owners[:, None], near], np.take_along_axis(own, near, axis=1)


def highest(values: Array, count: int) -> Array:
    """The positions of the highest values, highest first. Ties go to the earliest, whatever the padding."""
    best = np.argpartition(values, -count, axis=1)[:, -count:]
    least = np.take_along_axis(values, best[:, :1], axis=1)
    tied = (values >= least).sum(axis=1) > count
    best[tied] = np.argsort(-values[tied], axis=1, kind="stable")[:, :count]
    best.sort(axis=1)
    order = np.argsort(-np.take_along_axis(values, best, axis=1), axis=1, kind="stable")
    return np.take_along_axis(best, order, axis=1)


class _Climbers:
    """Climber c works for function `owners[c]`. Its points are coordinates about its start, best first."""

    def __init__(
        self, cloud: Cloud, sets: Array, function: RowFunction, owners: Array, points: Array, heights: Array
    ) -> None:
        self.cloud, self.manifold, self.function = cloud, cloud.shapes.manifold, function
        self.owners, self.rows, self.base, self.heights = owners, sets[owners], points[:, 0], heights
        self.firsts = np.searchsorted(owners, np.arange(len(sets)))
        with np.errstate(all="ignore"):
            self.kept = self.manifold.log(self.base[:, None], points)
        # Missing points, copies of the start and points of other pieces give way to a guess at the shape.
        lost = (heights == -np.inf) | (points == points[:, :1]).all(axis=tuple(range(2, points.ndim)))
        if len(owners):
            lost |= ~holds(cloud.shapes.take(self.rows), *step(self.manifold, self.base, self.kept / 2))
        lost[:, 0], self.kept[:, 0] = False, 0
        guesses = qmc.directions(self.manifold.dim, lost.shape[1], 0) * cloud.grain[self.rows, None] / 2
        self.kept[lost], heights[lost] = guesses[lost], -np.inf
        self.before, self.zoom = self.kept.mean(axis=1), np.ones(len(owners))
        self.is_growing = np.ones(len(owners), bool)  # A first guess may be far smaller than its piece.

    def advance(self, active: Array, generation: int) -> None:
        """Try a generation of new points."""
        kept, zoom, (count, dim) = self.kept[active], self.zoom[active], self.kept.shape[1:]
        # Spread about the last mean, not this one, so that a Gaussian on a slope keeps its pace.
        offsets = kept - self.before[active, None]
        self.before[active] = kept.mean(axis=1)
        root = safe_root(offsets.swapaxes(1, 2) @ offsets / count)
        radii = qmc.radii(dim, _GAUSSIAN, np.array([[3 * count]]), generation).T
        moves = radii * qmc.directions(dim, 4 * count, generation % 16)[: 3 * count] @ root.swapaxes(1, 2)
        middle = np.where(zoom[:, None] < 1, kept[:, 0], kept[:, : count // 2].mean(axis=1))
        v = middle[:, None] + (1 + 1.25 / dim) * zoom[:, None, None] * moves
        scores = np.c_[self.heights[active], self._evaluate(active, v)]
        order = np.argsort(-scores, axis=1, kind="stable")[:, :count]
        self.kept[active] = np.take_along_axis(np.concatenate([kept, v], axis=1), order[..., None], axis=1)
        self.heights[active] = np.take_along_axis(scores, order, axis=1)
        self.is_growing[active] = range_of(self.heights[active]) > range_of(scores[:, :count])
        # Where nearly nothing got in, the kept points straddle a gap or a bend: look closer to the best.
        self.zoom[active] = np.where((order >= count).sum(axis=1) < 2, zoom / 3, np.minimum(zoom * 3, 1))

    def records(self) -> Array:
        """Each function's greatest height."""
        return np.maximum.reduceat(self.heights[:, 0], self.firsts)

    def leaders(self) -> Array:
        """Each function's highest climber."""
        leading = np.flatnonzero(self.heights[:, 0] == self.records()[self.owners])
        return leading[np.searchsorted(leading, self.firsts)]

    def tops(self, climbers: Array) -> Array:
        """`(c, 1, *shape)`: their best points."""
        return step(self.manifold, self.base[climbers], self.kept[climbers, :1])[0]

    def contenders(self, climbers: Array, goal: Array | float) -> Array:
        """Those that may yet win, for a function that is short of its goal."""
        records, owners = self.records(), self.owners[climbers]
        best, worst = self.heights[climbers, 0], self.heights[climbers, -1]
        with np.errstate(invalid="ignore"):
            hopeful = self.is_growing[climbers] | (best + 2 * (best - worst) >= records[owners])
        return climbers[hopeful & (records < goal)[owners]]

    def apart(self, climbers: Array) -> Array:
        """Those that have not come to where their leader is. The others give up."""
        leaders = self.leaders()[self.owners[climbers]]
        if not (behind := leaders != climbers).any():
            return climbers
        pairs = np.r_[climbers[behind], leaders[behind]]
        own, other = np.split(self.cloud.place(self.rows[pairs], self.tops(pairs))[:, 0], 2)
        behind[behind] = ((own - other) ** 2).mean(axis=1) < _APART**2
        self.heights[climbers[behind]] = -np.inf
        return climbers[~behind]

    def push_out(self, climbers: Array, origin: Array, tolerance: Array) -> None:
        """Step outwards from the best point, ever more finely, to finish a search whose maximum is a rim."""
        top, value = self.kept[:, 0], self.heights[:, 0]
        stride = top - origin
        steps = np.array(
            [-1, 1, 2, 3, 4, 5, 6, 7]
        )  # The step back tells the slope if all others are outside.
        for _ in range(8):
            if not len(climbers):
                return
            stride[climbers] /= len(steps)
            v = top[climbers, None] + steps[:, None] * stride[climbers, None]
            tried = self._evaluate(climbers, v)
            gains, best = tried - value[climbers, None], tried.argmax(axis=1)
            gained = np.flatnonzero(gains.max(axis=1) > 0)
            top[climbers[gained]], value[climbers[gained]] = (
                v[gained, best[gained]],
                tried[gained, best[gained]],
            )
            climbers = climbers[~(abs(gains[:, :2]) <= tolerance[climbers, None] / 16).any(axis=1)]

    def _evaluate(self, climbers: Array, v: Array) -> Array:
        """The heights at `v`: −inf outside. Coordinates past a boundary are moved onto it, in place."""
        manifold, base = self.manifold, self.base[climbers]
        points, charted = step(manifold, base, v)
        inside = holds(self.cloud.shapes.take(self.rows[climbers]), points, ~manifold.is_atom(points))
        # The function may be undefined outside the set.
        points[~inside] = np.broadcast_to(base[:, None], points.shape)[~inside]
        heights = np.where(inside, self.function(self.owners[climbers], points), -np.inf)
        if (landed := inside & ~charted).any():
            v[landed] = manifold.log(base[np.nonzero(landed)[0]], points[landed])
            # Many steps end on a boundary. Unless there is nothing else, they would crowd out the rest.
            landed[np.arange(len(v)), np.where(landed, heights, -np.inf).argmax(axis=1)] = False
            heights[landed & (inside & charted).any(axis=1, keepdims=True)] = -np.inf
        return heights
