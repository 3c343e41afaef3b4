"""The values that a function or a coordinate takes over a set. Every end errs outwards."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import Coordinate, Manifold
from coverfold.manifolds.base import Factor
from coverfold.scores.drawing import atom_points
from coverfold.scores.factors import distances
from coverfold.sets.particles import Particles, holds_atoms, particles_of
from coverfold.sets.results import Arc, Bounds
from coverfold.sets.search import EXACT, highest, maximise, range_of
from coverfold.sets.shapes import Shapes
from coverfold.sets.steps import holds, step
from coverfold.sets.volumes.proposal import total

Function = Callable[[Array], Any]
_MOST_GAPS = 32


def choose(manifold: Manifold, which: Any, *, angle: bool) -> Coordinate:
    """The angle, or the number, that `which` names by position or by name; `None` if there is only one."""
    every = manifold.coordinates
    fitting = {j: c for j, c in enumerate(every) if c.has_range and bool(c.period) == angle}
    kind = "angle" if angle else "number"
    if not fitting:
        raise ValueError(f"{manifold!r} has no {kind} among its coordinates; use bounds(f) for any function")
    position = which % len(every) if isinstance(which, Integral) and -len(every) <= int(which) < 0 else which
    chosen = [c for j, c in fitting.items() if which is None or position in (j, c.name)]
    if len(chosen) != 1:
        known = ", ".join(f"{j} or {c.name!r}" for j, c in fitting.items())
        raise ValueError(f"coordinate must say which {kind} of {manifold!r} to read ({known}); got {which!r}")
    return chosen[0]


def bounds(particles: Particles, f: Function, precision: float = EXACT) -> Array:
    """`(m, 3)`: the least and greatest value of `f` over each set, its atoms included, and their error."""
    return _bounds(particles, lambda points: f(particles.shapes.outcomes(points)), precision)


def _bounds(particles: Particles, f: Function, precision: float) -> Array:
    found, shapes = _extremes(particles, f, precision), particles.shapes
    for atom, held in zip(atom_points(shapes.manifold), holds_atoms(shapes).T, strict=True):
        if held.any():
            value = values_of(f, atom[None])
            found[held, 0], found[held, 1] = np.fmin(found[held, 0], value), np.fmax(found[held, 1], value)
    found[particles.log_volume == np.inf] = -np.inf, np.inf, np.inf
    return found


def radius(particles: Particles, precision: float = EXACT, factor: int | None = None) -> Array:
    """`(m, 2)`: the distance from each centre to the furthest point of its set, and its error."""
    shapes, manifold = particles.shapes, particles.shapes.manifold
    part = (
        Factor(manifold, shapes.centre) if factor is None else manifold.split_by_unit(shapes.centre)[factor]
    )

    def between(centres: Array, points: Array) -> Array:
        if factor is None:
            return manifold.distance(centres, shapes.outcomes(points))
        return distances(manifold, centres, shapes.outcomes(points))[..., factor]

    def distance(rows: Array, points: Array) -> Array:
        return between(shapes.centre[rows, None], points)

    values = np.where(particles.inside, distance(np.arange(len(shapes)), particles.points), -np.inf)
    size = values.max(axis=1, initial=0)
    maxima = maximise(particles, np.arange(len(shapes)), distance, values, precision * size)
    # Even a search that ends exactly on a corner must allow for the rounding of distances.
    furthest = (maxima.upper_bound * (1 + 1e-14)).clip(0, part.manifold.diameter)
    # From a centre that has no such part, the set may lie any way.
    furthest[(particles.log_volume == np.inf) | part.is_free] = part.manifold.diameter
    for atom, held in zip(atom_points(manifold), holds_atoms(shapes).T, strict=True):
        furthest[held] = np.maximum(furthest[held], between(shapes.centre[held], atom))
    return np.c_[furthest, maxima.error]


def factor_radii(shapes: Shapes) -> Array:
    """`(m, factors, 2)`: the same in each factor alone. It searches only if it has no formula or bound."""
    diameters = np.array([own.diameter for own, *_ in shapes.manifold.split_by_unit(shapes.centre)])
    found = np.full((len(shapes), len(diameters), 2), np.nan)
    if reach := shapes.outer().radii():
        found[..., 0] = np.minimum(reach.most * (1 + 1e-9), diameters)  # Distances are rounded.
        np.subtract(found[..., 0], reach.least, out=found[..., 1], where=found[..., 0] < np.inf)
    found[shapes.empty] = 0
    found[shapes.whole, :, 0], found[shapes.whole, :, 1] = diameters, 0
    is_open = np.isnan(found[..., 0])
    if len(rows := np.flatnonzero(is_open.any(axis=1))):
        particles = particles_of(shapes.take(rows))
        for factor in np.flatnonzero(is_open.any(axis=0)).tolist():
            found[is_open[:, factor], factor] = radius(particles, EXACT, factor)[is_open[rows, factor]]
    return found


def whole_radius(shapes: Shapes, search: Callable[[Array], Array]) -> Array:
    """`(m, 2)`: `radius`, by a `search` of some rows.

    Where the factors have only bounds, it follows from those, since a search might miss a thin lobe.
    """
    found = np.full((len(shapes), 2), np.nan)
    if shapes.manifold.radius_by_factor and (reach := shapes.outer().radii()):
        is_bound = (reach.least < reach.most).any(axis=1) & ~shapes.whole
        found[is_bound] = np.hypot.reduce(reach.most[is_bound] * (1 + 1e-9), axis=1, keepdims=True)
    if len(rows := np.flatnonzero(np.isnan(found[:, 0]))):
        found[rows] = search(rows)
    return found


def spans(particles: Particles, coordinates: list[Coordinate], precision: float) -> list[Array]:
    """The `span` of each coordinate, from the sets' box where they have one."""
    shapes, found = particles.shapes, []
    box = shapes.box()
    corners = None if box is None else shapes.manifold.exp(shapes.centre[:, None], box)
    for coordinate in coordinates:
        if corners is None or coordinate.period or not np.diff(ends := coordinate.read(corners)).any():
            found.append(span(particles, coordinate, precision))
        else:
            ends[shapes.whole], ends[shapes.empty] = coordinate.limits, np.nan
            found.append(ends)
    return found


def span(particles: Particles, coordinate: Coordinate, precision: float) -> Array:
    """`(m, 2)`: the ends of the shortest interval or arc that holds all that a coordinate takes."""
    if coordinate.period:
        found = arcs(particles, coordinate, precision, most=1)
        return np.array([row[0] if row else (np.nan, np.nan) for row in found])
    coordinate = _as_found(particles, coordinate)
    ends = _bounds(particles, coordinate.read, precision)[:, :2].clip(*coordinate.limits)
    ends[particles.shapes.whole] = coordinate.limits
    return np.c_[np.ceil(ends[:, 0]), np.floor(ends[:, 1])] + 0.0 if coordinate.is_whole else ends


def intervals(particles: Particles, coordinate: Coordinate) -> list[list[Bounds]]:
    """For each set, the disjoint intervals that a number takes, ascending. An atom adds its own value."""
    coordinate = _as_found(particles, coordinate)
    gaps = _gaps(particles, coordinate, EXACT, _MOST_GAPS)
    atoms = atom_points(particles.shapes.manifold)
    result = []
    held = holds_atoms(particles.shapes) & ~coordinate.is_void(atoms)
    skipped = np.array([sum(end - start for start, end, _ in own) for own in gaps])
    hulls = _extremes(particles, coordinate.read, EXACT, skipped)
    hulls[:, :2] = hulls[:, :2].clip(*coordinate.limits)
    for row, (low, high, error) in enumerate(hulls.tolist()):
        edges = [(low, low, error), *gaps[row], (high, high, error)] if low <= high else []
        found = [Bounds(left[1], right[0], max(left[2], right[2])) for left, right in pairwise(edges)]
        for value in coordinate.read(atoms[held[row]]).clip(*coordinate.limits).tolist():
            found = _with_value(found, value, max(error, 1e-3 * (high - low)))
        found = _runs(found) if coordinate.is_whole else found
        result.append([Bounds(*coordinate.limits)] if particles.shapes.whole[row] else found)
    return result


def arcs(
    particles: Particles, coordinate: Coordinate, precision: float = EXACT, most: int = _MOST_GAPS
) -> list[list[Arc]]:
    """For each set, the disjoint arcs that an angle takes, by their starts."""
    period, first, result = coordinate.period, coordinate.limits[0], []
    has_angle = particles.inside & ~coordinate.is_void(particles.points)
    for row, gaps in enumerate(_gaps(particles, coordinate, precision, most)):
        found = []
        for (_, start, error), (end, _, other) in zip(gaps, gaps[1:] + gaps[:1], strict=True):
            width = (end - start + 1e-12 * period) % period - 1e-12 * period
            start, end = ((angle - first) % period + first for angle in (start, end))
            found.append(Arc(start, end, max(width, 0.0), max(error, other)))
        if particles.shapes.whole[row] or (not gaps and has_angle[row].any()):
            found = [Arc(*coordinate.limits, period)]
        result.append(sorted(found))
    return result


def _as_found(particles: Particles, coordinate: Coordinate) -> Coordinate:
    """The coordinate, with any edges that were learnt for it."""
    for own in particles.manifold.coordinates:
        if own.name == coordinate.name:
            return replace(coordinate, limits=own.limits, is_whole=own.is_whole)
    return coordinate


def _runs(found: list[Bounds]) -> list[Bounds]:
    """The runs of whole numbers in ascending intervals."""
    runs: list[Bounds] = []
    for each in found:
        low, high, error = float(np.ceil(each.low)) + 0.0, float(np.floor(each.high)), each.error // 1
        if runs and low <= runs[-1].high + 1:
            low = runs.pop().low
        runs += [Bounds(low, high, error)] * (low <= high)
    return runs


def _with_value(found: list[Bounds], value: float, slack: float) -> list[Bounds]:
    """The intervals, and a value. One that lies within `slack` of the value is stretched to it."""
    for k, near in enumerate(found):
        if near.low - slack <= value <= near.high + slack:
            stretched = Bounds(min(near.low, value), max(near.high, value), near.error)
            return [*found[:k], stretched, *found[k + 1 :]]
    return sorted([*found, Bounds(value, value)])


def _extremes(particles: Particles, f: Function, precision: float, skipped: Array | float = 0.0) -> Array:
    """`bounds` without the atoms: NaN where there is nothing else.

    The precision is a share of the range, less what `f` is known to have `skipped` between pieces.
    """
    values = np.zeros(particles.inside.shape)
    if particles.inside.any():
        values[particles.inside] = values_of(f, particles.points[particles.inside])

    rows, signs = np.tile(np.arange(len(values)), 2), np.repeat([-1, 1], len(values))

    def signed(searches: Array, points: Array) -> Array:
        found = values_of(f, points.reshape(-1, *points.shape[2:]))
        return signs[searches, None] * found.reshape(points.shape[:2])

    targets = np.where(particles.inside[rows], signs[:, None] * values[rows], -np.inf)
    extent = range_of(targets[: len(values)]) - skipped
    maxima = maximise(particles, rows, signed, targets, precision * extent[rows].clip(0))
    ends = maxima.upper_bound
    for atom in atom_points(manifold := particles.shapes.manifold):
        # A search can near an atom but never land on it. The value there is the limit, and is exact.
        away = manifold.distance(particles.points[:, ::16], atom)
        reach = away.max(axis=1, where=particles.inside[:, ::16], initial=0)
        if len(at := np.flatnonzero(manifold.distance(maxima.point, atom) < precision * reach[rows])):
            with np.errstate(all="ignore"):
                limits = signs[at] * np.asarray(f(atom[None].copy()), dtype=float)
            ends[at] = np.where(limits >= maxima.value[at], np.minimum(limits, ends[at]), ends[at])
    found = np.c_[(signs * ends + 0.0).reshape(2, -1).T, maxima.error.reshape(2, -1).max(axis=0)]
    found[~particles.inside.any(axis=1), :2] = np.nan
    return found


def numbers_from(f: Function, points: Array, argument: str) -> Array:
    """The user's function at some points, if it gives one number for each. Messages call it `argument`."""
    values = np.asarray(f(points.copy()), dtype=float)
    if values.shape != points.shape[:1]:
        raise ValueError(
            f"{argument} must turn an array of n points into n numbers, but for shape {points.shape} it "
            f"gave shape {values.shape}; write points[:, 0], say, and not points[0]"
        )
    return values


def values_of(f: Function, points: Array) -> Array:
    """The same at points of a set, where it must not be NaN."""
    values = numbers_from(f, points, "f")
    if len(bad := np.flatnonzero(np.isnan(values))):
        raise ValueError(f"f is NaN at {points[bad[0]]}, a point of the set")
    return values


def _gaps(
    particles: Particles, coordinate: Coordinate, precision: float, most: int
) -> list[list[tuple[float, ...]]]:
    """For each set, the stretches that a coordinate skips, ascending, as (from, to, error).

    A wide space between the particles' values may be a gap, or be there by chance. From each side a search
    moves towards its middle, and it is a gap only if neither gets there.
    """
    period, m = coordinate.period, len(particles.inside)
    values = coordinate.read(particles.points)
    inside = particles.inside & ~coordinate.is_void(particles.points)
    turned = np.where(inside, values % period if period else values, np.inf)
    order = turned.argsort(axis=1)
    ordered = np.take_along_axis(np.where(inside, turned, np.nan), order, axis=1)
    spaces = np.diff(ordered, axis=1, append=np.nan)
    if period:
        last = (np.arange(m), np.maximum(inside.sum(axis=1) - 1, 0))
        spaces[last] = ordered[:, 0] + period - ordered[last]
    spaces = np.nan_to_num(spaces)
    widest = np.sort(highest(spaces, most), axis=1)
    widths = np.take_along_axis(spaces, widest, axis=1)
    # The extent without the widest spaces, so that small pieces far apart are each read as finely as one.
    whole = total(spaces)
    extent = np.maximum(whole - widths.sum(axis=1), 0)
    rows, which = np.nonzero(widths > 2 * (extent / np.maximum(inside.sum(axis=1), 1))[:, None])
    middles = ordered[rows, widest[rows, which]] + widths[rows, which] / 2
    if most > 1 and len(rows):  # Most spaces hold the point halfway between their two ends.
        manifold, lower = particles.shapes.manifold, widest[rows, which]
        a, b = (
            particles.points[rows, order[rows, at % inside.sum(axis=1)[rows]]] for at in (lower, lower + 1)
        )
        halfway, valid = step(manifold, a, manifold.log(a, b)[:, None] / 2)
        valid &= abs(coordinate.read(halfway) - middles[:, None]) < widths[rows, which, None] / 20
        is_open = ~holds(particles.shapes.take(rows), halfway, valid)[:, 0]
        rows, which, middles = rows[is_open], which[is_open], middles[is_open]
    both, middle = np.tile(rows, 2), np.tile(middles, 2)[:, None]
    side = np.repeat([1, -1], len(rows))[:, None]

    def progress(searches: Array | slice, reached: Array) -> Array:
        past = side[searches] * (reached - middle[searches])
        past = past - period * np.rint(past / period) if period else past
        # Points past the middle rank last, but still count, since one side may have too few for a search.
        return np.where(past <= 0, past, -past - whole[both[searches], None])

    def at_points(searches: Array, points: Array) -> Array:
        return np.where(coordinate.is_void(points), -np.inf, progress(searches, coordinate.read(points)))

    targets = np.where(inside[both], progress(slice(None), values[both]), -np.inf)
    width = np.tile(widths[rows, which], 2)
    maxima = maximise(
        particles, both, at_points, targets, precision * np.minimum(extent[both], 8 * width), -width / 20
    )
    (left, right), error = np.split(-maxima.upper_bound, 2), np.maximum(*np.split(maxima.error, 2))
    result: list[list[tuple[float, ...]]] = [[] for _ in range(m)]
    least = np.maximum(widths[rows, which] / 20, 1e-4 * extent[rows])
    for k in np.flatnonzero(np.minimum(left, right) > least):
        result[rows[k]].append((float(middles[k] - left[k]), float(middles[k] + right[k]), float(error[k])))
    return result
