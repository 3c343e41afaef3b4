"""The greatest value of a function over a set, found by an evolution strategy that only tests membership.

A population keeps its best points so far, the elites. New points are drawn from a Gaussian fitted to them,
and replace them if they are inside and better. So it shrinks onto the maximum, whatever the set's tilt, units
or corners. It comes from inside, so a bound is the best value met plus an allowance for what is left to gain.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from coverfold.compute.arrays import Array, safe_root
from coverfold.compute.threads import blocks
from coverfold.manifolds.batches import norm
from coverfold.sets.particles import Particles
from coverfold.sets.shapes import Shapes
from coverfold.sets.steps import holds, step
from coverfold.sets.volumes import qmc
from coverfold.sets.volumes.integrals import RowFunction, pilot_size

EXACT = 1e-5
"""The allowance, as a share of the function's range over the set."""
QUICK = 3e-3
"""The same for a table of many sets."""

_GAUSSIAN = 1000.0  # A Student t with so many degrees of freedom is as good as a Gaussian.
_NEAR = 0.25  # Nearer populations count as one. The unit is the set's spread.
_FAR = 1.7  # Further points do not join a population.
_MOST_STARTS = 6
_NUMBERS_AT_ONCE = 2**16
_SLACK = 0.1  # Another population may start within this share of the function's range from the best point.


@dataclass(frozen=True)
class Maxima:
    """What each search found. The value is −inf where it had no point to start from."""

    value: Array  # At `point`, which is in the set
    error: Array  # The maximum is higher by less than this.
    point: Array

    @property
    def upper_bound(self) -> Array:
        """A value that no point of the set exceeds."""
        return self.value + self.error


def maximise(
    particles: Particles,
    rows: Array,
    function: RowFunction,
    values: Array,
    tolerance: Array,
    goal: Array | float = np.inf,
) -> Maxima:
    """The maximum of function s over set `rows[s]`, or else a value that reaches its `goal`.

    `values` holds each function at its set's particles, −inf outside. `function` is given their positions.
    """
    dim = particles.shapes.manifold.dim
    populations = _Populations(particles, rows, function, *_starts(particles, rows, function, values))
    owners, fitness = populations.owners, populations.fitness
    # What is left to gain is seldom half the range of the elites, but in many dimensions it is more.
    safety, tolerance = math.sqrt(dim), tolerance[owners]
    origin, active = populations.elites.mean(axis=1), np.flatnonzero(fitness[:, 0] > -np.inf)
    for generation in range(min(45 + 15 * dim, 300)):
        if not len(active):
            break
        populations.advance(active, generation)
        active = populations.promising(active, goal)
        unsure = safety * (fitness[active, 0] - fitness[active, -1]) > tolerance[active]
        unsure |= populations.is_growing[active]  # Its elites may be close only because it started small.
        active = populations.distinct(active[unsure & (populations.step_size[active] > 1e-16)])
    # Where the best points tie, the function is flat there, as a share is along a simplex's face.
    is_flat = (fitness[:, 1] == fitness[:, 0]) | (fitness[:, 1] == -np.inf)
    errors = np.where(is_flat, 0, np.maximum(safety * range_of(fitness), tolerance))
    finalists = populations.promising(np.flatnonzero(fitness[:, 0] > -np.inf), goal)
    populations.line_search(finalists[~is_flat[finalists]], origin, tolerance)
    best = populations.leaders()
    return Maxima(fitness[best, 0], errors[best], populations.best_points(best)[:, 0])


def range_of(values: Array) -> Array:
    """The range of each row's finite values."""
    finite = np.where(np.isfinite(values), values, np.nan)
    return np.nan_to_num(np.fmax.reduce(finite, axis=1) - np.fmin.reduce(finite, axis=1))


def _starts(
    particles: Particles, rows: Array, function: RowFunction, values: Array
) -> tuple[Array, Array, Array]:
    """Each population's function, its first points, and the function's values at them, which descend.

    A population starts at each local maximum among the particles and tips that comes near the greatest.
    """
    dim, most = particles.shapes.manifold.dim, pilot_size(particles.shapes.manifold)
    size = min(2 ** math.ceil(math.log2(max(16 * dim, 2 * dim * (dim + 1)))), most)
    best = highest(values, size)
    fitness, points = np.take_along_axis(values, best, axis=1), particles.points[rows[:, None], best]
    # A lobe may be too thin for particles. In more dimensions, even one whose seed lies far back may lead.
    reached, tips = _tips(particles, rows, function, values, fitness[:, -1:] if dim <= 2 else -np.inf)
    fitness, points = np.hstack([fitness, reached]), np.hstack([points, tips])
    kept = np.arange(len(rows))[:, None], np.argsort(-fitness, axis=1, kind="stable")[:, :size]
    fitness, points = fitness[kept], points[kept]
    scaled = np.where((fitness > -np.inf)[..., None], particles.standardise(rows, points), 0)
    scaled = (scaled - scaled[:, :1]) / math.sqrt(scaled.shape[2])
    starts = np.tile(np.arange(size) == 0, (len(rows), 1))
    if dim <= 8:
        # Particles lie further apart in more dimensions, so more counts as close.
        halves = ((scaled**2).sum(axis=2) - _NEAR**2 * (dim / 2) ** 2 / 2) / 2
        close = scaled @ scaled.swapaxes(1, 2) > halves[:, None] + halves[..., None]
        is_peak = ~(close & np.tri(size, k=-1, dtype=bool)).any(axis=2)
        starts |= is_peak & (fitness > (values.max(axis=1) - _SLACK * range_of(values))[:, None])
    owners, firsts = np.nonzero(starts & (starts.cumsum(axis=1) <= _MOST_STARTS))
    # Points that are better than its start, or far from it, would lead a population away.
    squares = ((scaled[owners] - scaled[owners, firsts, None]) ** 2).sum(axis=2)
    squares[(np.arange(size) < firsts[:, None]) | (fitness[owners] == -np.inf)] = np.inf
    own = np.where(squares < _FAR**2, fitness[owners], -np.inf)
    near = np.argsort(squares, axis=1, kind="stable")[:, : size // 4]
    near = np.take_along_axis(near, np.argsort(-np.take_along_axis(own, near, 1), kind="stable"), axis=1)
    return owners, points[owners[:, None], near], np.take_along_axis(own, near, axis=1)


def _tips(
    particles: Particles, rows: Array, function: RowFunction, values: Array, least: Array | float
) -> tuple[Array, Array]:
    """For each function, its values at the far ends of lobes, padded with −inf, and those points.

    An ellipsoid's lies along the gradient, in the coordinates of its axes. A ray goes that way from each seed
    whose value is at `least` so much, for as long as the function rises.
    """
    manifold, seeds = particles.shapes.manifold, particles.seeds[rows]
    values = np.take_along_axis(values, seeds, axis=1)
    is_used = (seeds >= 0) & (values >= least) & (values > -np.inf)
    filled = np.arange(is_used.sum(axis=1).max(initial=0)) < is_used.sum(axis=1, keepdims=True)
    reached, tips = np.full(filled.shape, -np.inf), particles.points[rows, :1].repeat(filled.shape[1], axis=1)
    searches, peaks = np.nonzero(is_used)
    for block in blocks(len(searches), 1 + _NUMBERS_AT_ONCE // manifold.dim**2) if len(searches) else []:
        own, sets, value = searches[block], rows[searches[block]], values[searches[block], peaks[block]]
        bases = particles.points[sets, seeds[own, peaks[block]]]
        axes = particles.peaks.axes_of(sets, peaks[block])
        evaluate = partial(_values_at, particles.shapes.take(sets), function, own, bases)
        with np.errstate(all="ignore"):
            slopes = np.nan_to_num(evaluate(axes / 100)[0] - value[:, None], neginf=0)
            ways = np.nan_to_num(slopes / norm(slopes)[:, None])[:, None] @ axes
        lengths, each = np.zeros(len(own)), np.arange(len(own))
        for octaves in 2.5 / 6.0 ** np.arange(4):
            tried = np.where(lengths > 0, lengths, 1 / 16)[:, None] * 2 ** (octaves * np.arange(1, 6))
            found = np.c_[value, evaluate(tried[..., None] * ways)[0]]
            rises = np.cumprod(found[:, 1:] > found[:, :-1], axis=1).sum(axis=1)
            lengths, value = np.c_[lengths, tried][each, rises], found[each, rises]
        at = tuple(index[block] for index in np.nonzero(filled))
        reached[at] = np.where(lengths > 0, value, -np.inf)
        tips[at] = step(manifold, bases, lengths[:, None, None] * ways)[0][:, 0]
    return reached, tips


def _values_at(
    shapes: Shapes, function: RowFunction, searches: Array, base: Array, v: Array
) -> tuple[Array, Array, Array]:
    """The values at coordinates `v`, or −inf outside; the points; and which did not leave the chart."""
    points, charted = step(shapes.manifold, base, v)
    inside = holds(shapes, points, ~shapes.manifold.is_atom(points))
    # The function may be undefined outside the set.
    points[~inside] = np.broadcast_to(base[:, None], points.shape)[~inside]
    return np.where(inside, function(searches, points), -np.inf), points, charted


def highest(values: Array, count: int) -> Array:
    """The positions of the highest values, highest first. Ties go to the earliest, whatever the padding."""
    best = np.argpartition(values, -count, axis=1)[:, -count:]
    least = np.take_along_axis(values, best[:, :1], axis=1)
    tied = (values >= least).sum(axis=1) > count
    best[tied] = np.argsort(-values[tied], axis=1, kind="stable")[:, :count]
    best.sort(axis=1)
    order = np.argsort(-np.take_along_axis(values, best, axis=1), axis=1, kind="stable")
    return np.take_along_axis(best, order, axis=1)


class _Populations:
    """Population c maximises function `owners[c]`. Its elites are coordinates at its start, best first."""

    def __init__(
        self,
        particles: Particles,
        sets: Array,
        function: RowFunction,
        owners: Array,
        points: Array,
        fitness: Array,
    ) -> None:
        self.particles, self.manifold, self.function = particles, particles.shapes.manifold, function
        self.owners, self.rows, self.base, self.fitness = owners, sets[owners], points[:, 0], fitness
        self.firsts = np.searchsorted(owners, np.arange(len(sets)))
        with np.errstate(all="ignore"):
            self.elites = self.manifold.log(self.base[:, None], points)
        # Replace padding, copies of the start and points of other pieces by a guess at the piece's shape.
        unfit = (fitness == -np.inf) | (points == points[:, :1]).all(axis=tuple(range(2, points.ndim)))
        if len(owners):
            halfway = step(self.manifold, self.base, self.elites / 2)
            unfit |= ~holds(particles.shapes.take(self.rows), *halfway)
        unfit[:, 0], self.elites[:, 0] = False, 0
        widths = particles.peak_widths[self.rows, None]
        guesses = qmc.directions(self.manifold.dim, unfit.shape[1], 0) * widths / 2
        self.elites[unfit], fitness[unfit] = guesses[unfit], -np.inf
        self.before, self.step_size = self.elites.mean(axis=1), np.ones(len(owners))
        self.is_growing = np.ones(len(owners), bool)  # A first guess may be far smaller than its piece.

    def advance(self, active: Array, generation: int) -> None:
        """Try a generation of new points."""
        elites, step_size, (count, dim) = self.elites[active], self.step_size[active], self.elites.shape[1:]
        # Take the covariance about the previous mean, so that a population on a slope does not shrink.
        offsets = elites - self.before[active, None]
        self.before[active] = elites.mean(axis=1)
        root = safe_root(offsets.swapaxes(1, 2) @ offsets / count)
        radii = qmc.radii(dim, _GAUSSIAN, np.array([[3 * count]]), generation).T
        moves = radii * qmc.directions(dim, 4 * count, generation % 16)[: 3 * count] @ root.swapaxes(1, 2)
        middle = np.where(step_size[:, None] < 1, elites[:, 0], elites[:, : count // 2].mean(axis=1))
        v = middle[:, None] + (1 + 1.25 / dim) * step_size[:, None, None] * moves
        scores = np.c_[self.fitness[active], self._evaluate(active, v)]
        order = np.argsort(-scores, axis=1, kind="stable")[:, :count]
        self.elites[active] = np.take_along_axis(np.hstack([elites, v]), order[..., None], axis=1)
        self.fitness[active] = np.take_along_axis(scores, order, axis=1)
        self.is_growing[active] = range_of(self.fitness[active]) > range_of(scores[:, :count])
        # If hardly any new point is kept, the elites straddle a gap or a bend, so look nearer the best.
        is_stuck = (order >= count).sum(axis=1) < 2
        self.step_size[active] = np.where(is_stuck, step_size / 3, np.minimum(step_size * 3, 1))
        # Once no guessed point is left among the elites, their own spread is the right scale.
        self.step_size[active[(scores[:, count - 1] == -np.inf) & (self.fitness[active, -1] > -np.inf)]] = 1

    def best_values(self) -> Array:
        """Each function's greatest value so far."""
        return np.maximum.reduceat(self.fitness[:, 0], self.firsts)

    def leaders(self) -> Array:
        """Each function's best population."""
        leading = np.flatnonzero(self.fitness[:, 0] == self.best_values()[self.owners])
        return leading[np.searchsorted(leading, self.firsts)]

    def best_points(self, chosen: Array) -> Array:
        """`(c, 1, *shape)`: their best points."""
        return step(self.manifold, self.base[chosen], self.elites[chosen, :1])[0]

    def promising(self, chosen: Array, goal: Array | float) -> Array:
        """The populations that may yet be the best for a function that is short of its goal."""
        best_values, owners = self.best_values(), self.owners[chosen]
        best, worst = self.fitness[chosen, 0], self.fitness[chosen, -1]
        with np.errstate(invalid="ignore"):
            may_win = self.is_growing[chosen] | (best + 2 * (best - worst) >= best_values[owners])
        return chosen[may_win & (best_values < goal)[owners]]

    def distinct(self, chosen: Array) -> Array:
        """The populations that have not converged on their function's best one. The others stop."""
        leaders = self.leaders()[self.owners[chosen]]
        if not (behind := leaders != chosen).any():
            return chosen
        pairs = np.r_[chosen[behind], leaders[behind]]
        own, other = np.split(self.particles.standardise(self.rows[pairs], self.best_points(pairs))[:, 0], 2)
        behind[behind] = ((own - other) ** 2).mean(axis=1) < _NEAR**2
        self.fitness[chosen[behind]] = -np.inf
        return chosen[~behind]

    def line_search(self, chosen: Array, origin: Array, tolerance: Array) -> None:
        """Step outwards from the best point, ever more finely, to reach a maximum on the set's edge."""
        top, value = self.elites[:, 0], self.fitness[:, 0]
        stride = top - origin
        steps = np.r_[-1, 1:8]  # The step back gives the slope if all the others are outside.
        for _ in range(8):
            if not len(chosen):
                return
            stride[chosen] /= len(steps)
            v = top[chosen, None] + steps[:, None] * stride[chosen, None]
            tried = self._evaluate(chosen, v)
            gains, best = tried - value[chosen, None], tried.argmax(axis=1)
            gained = np.flatnonzero(gains.max(axis=1) > 0)
            top[chosen[gained]] = v[gained, best[gained]]
            value[chosen[gained]] = tried[gained, best[gained]]
            chosen = chosen[~(abs(gains[:, :2]) <= tolerance[chosen, None] / 16).any(axis=1)]

    def _evaluate(self, chosen: Array, v: Array) -> Array:
        """The values at `v`, or −inf outside. Coordinates past a boundary are moved onto it, in place."""
        manifold, base = self.manifold, self.base[chosen]
        shapes = self.particles.shapes.take(self.rows[chosen])
        fitness, points, charted = _values_at(shapes, self.function, self.owners[chosen], base, v)
        inside = fitness > -np.inf
        if (landed := inside & ~charted).any():
            v[landed] = manifold.log(base[np.nonzero(landed)[0]], points[landed])
            # Many steps end on a boundary. Unless there is nothing else, they would crowd out the rest.
            landed[np.arange(len(v)), np.where(landed, fitness, -np.inf).argmax(axis=1)] = False
            fitness[landed & (inside & charted).any(axis=1, keepdims=True)] = -np.inf
        return fitness
