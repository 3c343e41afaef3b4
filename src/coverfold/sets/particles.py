"""Particles: weighted points spread through each set, from which every search starts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.scores.drawing import atom_points
from coverfold.sets.seeds import Peaks, seed_points
from coverfold.sets.shapes import Shapes
from coverfold.sets.volumes.integrals import final_log_volumes, measure, pilot_size, round_size
from coverfold.sets.whole_numbers import solid


@dataclass(frozen=True)
class Particles:
    """Points of each of m sets, padded to n. An empty set has none, and nor has one of infinite volume."""

    manifold: Manifold  # That of the outcomes
    shapes: Shapes  # With any whole numbers filled in
    points: Array  # (m, n, *shape)
    inside: Array  # (m, n): false for padding
    weights: Array  # (m, n): the share of the set's volume that each point stands for; 0 for a seed point
    log_volume: Array  # (m,)
    seeds: Array  # (m, k): the positions of the seed points, or −1
    peaks: Peaks
    mean: Array  # (m, 1, D): each set's mean in the embedding
    spread: Array  # (m, 1, D): its standard deviations there

    @cached_property
    def peak_widths(self) -> Array:
        """`(m, dim)`: the width of the score's narrowest peaks."""
        widths = self.peaks.widths
        narrowest = widths.min(axis=1, where=widths > 0, initial=np.inf)
        return np.where(narrowest < np.inf, narrowest, self.shapes.whole[:, None])

    def standardise(self, rows: Array, points: Array) -> Array:
        """`(r, k, D)`: points in the embedding, in units of their set's spread, to tell near from far."""
        return (self.shapes.manifold.embed(points) - self.mean[rows]) / self.spread[rows]


def particles_of(shapes: Shapes, *, measured: bool = False) -> Particles:
    """Points that hit the sets, their centres and a seed point in each piece.

    The volumes are rough unless they are `measured`, which may take far longer.
    """
    support, shapes = shapes.manifold, solid(shapes)
    manifold, m, n = shapes.manifold, len(shapes), round_size(shapes.manifold)
    rows, found = shapes.proper, np.zeros((0, 0), bool)
    peaks = Peaks(np.zeros((0, 0, manifold.dim)), np.zeros((0, 0, manifold.dim, manifold.dim)))
    if len(rows):
        proper = shapes.take(rows)
        integral = measure(proper, mixtures := proper.cover(), measured=measured)
        seeds, found, peaks = seed_points(proper, mixtures)
    points = np.repeat(shapes.centre[:, None], n + 1 + found.shape[1], axis=1)
    weights, logs, inside = np.zeros(points.shape[:2]), np.zeros(m), np.zeros(points.shape[:2], bool)
    if manifold.volume < np.inf and shapes.whole.any():
        points[shapes.whole, :n], weights[shapes.whole, :n] = manifold.sample_uniform(n, 0), 1 / n
    if len(rows):
        points[rows, :n], weights[rows, :n] = integral.points, integral.weights
        points[rows, n + 1 :], inside[rows, n + 1 :], logs[rows] = seeds, found, integral.log_value
        inside[rows, n] = proper.contains(proper.centre[:, None])[:, 0] & ~manifold.is_atom(proper.centre)
    every = Peaks(*(np.zeros((m, *part.shape[1:])) for part in peaks))
    every.widths[rows], every.axes[rows] = peaks
    inside |= weights > 0
    positions = np.where(inside, inside.cumsum(axis=1) - 1, -1)[:, n + 1 :]
    moments = _moments(manifold, points[:, :n:5], weights[:, :n:5])
    kept = _inside_first(shapes.centre, points, inside, weights, pilot_size(manifold))
    return Particles(support, shapes, *kept, final_log_volumes(shapes, logs), positions, every, *moments)


def _inside_first(
    centres: Array, points: Array, inside: Array, weights: Array, least: int
) -> tuple[Array, Array, Array]:
    """The points that are inside, padded with the centres to at least `least` a row. Searches read fewer."""
    counts = inside.sum(axis=1)
    filled = np.arange(max(counts.max(), least)) < counts[:, None]
    packed, shares = np.repeat(centres[:, None], filled.shape[1], axis=1), np.zeros(filled.shape)
    taken = points.reshape(-1, *points.shape[2:]).take(np.flatnonzero(inside), axis=0)
    packed[filled], shares[filled] = taken, weights[inside]
    return packed, filled, shares


def _moments(manifold: Manifold, points: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted means and standard deviations in the embedding. A coordinate with no spread gets inf."""
    embedded = np.where(weights[..., None] > 0, manifold.embed(points), 0)
    weights = (weights / weights.sum(axis=1, keepdims=True).clip(1e-300))[:, None]
    means = weights @ embedded
    spreads = np.sqrt(weights @ (embedded - means) ** 2)
    return means, np.where(spreads > 1e-12 * spreads.max(axis=2, keepdims=True), spreads, np.inf)


def holds_atoms(shapes: Shapes, manifold: Manifold | None = None) -> Array:
    """`(m, atoms)`: which atoms of the sets' manifold, or of this one, each set holds."""
    if not len(atoms := atom_points(manifold or shapes.manifold)):
        return np.zeros((len(shapes), 0), bool)
    return shapes.contains(np.repeat(atoms[None], len(shapes), axis=0))
