"""The connected parts of a set: points belong together if short paths inside the set join them."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.sets.particles import Particles, particles_of
from coverfold.sets.results import Piece
from coverfold.sets.search import EXACT, maximise, range_of
from coverfold.sets.shapes import Shapes
from coverfold.sets.steps import holds, step

_NEIGHBOURS = 5
_MOST_POINTS = 2048
_PAIRS = 24  # So many of the shortest paths out of each part are tried.


def pieces(shapes: Shapes) -> list[list[Piece]]:
    """Each set's pieces, largest first. An atom has no volume, and is no piece."""
    particles = particles_of(shapes, measured=True)
    return [_pieces_of(particles, row) for row in range(len(shapes))]


def _pieces_of(particles: Particles, row: int) -> list[Piece]:
    shapes, volume = particles.shapes.take(np.array([row])), float(np.exp(particles.log_volume[row]))
    if shapes.whole[0]:
        return [Piece(shapes.outcomes(shapes.centre)[0], 1.0, shapes.manifold.volume)]
    drawn = particles.weights[row] > 0
    members = np.r_[np.flatnonzero(drawn)[-_MOST_POINTS:], np.flatnonzero(particles.inside[row] & ~drawn)]
    if not len(members):
        return []
    points = particles.points[row, members]
    labels = _connect(shapes, points, particles.standardise(np.array([row]), points[None])[0])
    count = labels.max() + 1
    margins = np.full((count, particles.inside.shape[1]), -np.inf)
    margins[labels, members] = shapes.margin(points[None])[0]
    # Near a peak the margin falls with the square of the distance, so its tolerance is squared too.
    tolerance = np.full(count, EXACT**2 * range_of(margins).max())
    modes = maximise(
        particles,
        np.full(count, row),
        lambda searches, tried: shapes.take(np.zeros(len(searches), int)).margin(tried),
        margins,
        tolerance,
    )
    # A search may leap a narrow gap to a higher peak, which is then not this piece's mode.
    starts = particles.points[row, margins.argmax(axis=1)]
    stayed = _is_path_inside(shapes, starts, modes.point, 63)
    peaks = np.where(stayed.reshape(-1, *[1] * len(shapes.manifold.shape)), modes.point, starts)
    peaks = shapes.outcomes(peaks)
    shares = np.bincount(labels, particles.weights[row, members], count)
    shares = shares / shares.sum() if shares.any() else np.full(count, 1 / count)
    return [
        Piece(peaks[k], float(shares[k]), float(shares[k] * volume))
        for k in np.argsort(-shares, kind="stable")
    ]


def _connect(shapes: Shapes, points: Array, scaled: Array) -> Array:
    """The number of each point's piece, from the connected components of a graph of nearest neighbours."""
    n = len(points)
    if n == 1:
        return np.zeros(1, int)
    neighbours = KDTree(scaled).query(scaled, min(_NEIGHBOURS + 1, n))[1]
    pairs = np.c_[np.repeat(np.arange(n), neighbours.shape[1]), neighbours.ravel()]
    pairs = np.unique(np.sort(pairs), axis=0)
    edges = pairs[_is_path_inside(shapes, points[pairs[:, 0]], points[pairs[:, 1]], 7)]
    count = n + 1
    while True:
        graph = sparse.coo_array((np.ones(len(edges)), edges.T), shape=(n, n))
        before, (count, labels) = count, connected_components(graph, directed=False)
        if count in (1, before):
            return labels
        # The graph of neighbours can fall apart by chance, so try longer paths out of each of its parts.
        pairs = np.concatenate([_nearest_pairs(scaled, labels == label) for label in range(count)])
        edges = np.r_[edges, pairs[_is_path_inside(shapes, points[pairs[:, 0]], points[pairs[:, 1]], 31)]]


def _nearest_pairs(scaled: Array, part: Array) -> Array:
    """The points nearest to a part, each paired with its nearest point in the part."""
    own, others = np.flatnonzero(part), np.flatnonzero(~part)
    distances, nearest = KDTree(scaled[own]).query(scaled[others])
    shortest = np.argsort(distances, kind="stable")[:_PAIRS]
    return np.c_[own[nearest[shortest]], others[shortest]]


def _is_path_inside(shapes: Shapes, a: Array, b: Array, stops: int) -> Array:
    """Whether the straight path from each `a` to its `b` is inside the one set, at every stop."""
    manifold, along = shapes.manifold, np.arange(1, stops + 1)[:, None] / (stops + 1)

    def test(block: slice) -> Array:
        with np.errstate(all="ignore"):
            points, valid = step(manifold, a[block], along * manifold.log(a[block], b[block])[:, None])
        inside = holds(shapes, points.reshape(1, -1, *manifold.shape), valid.reshape(1, -1))
        return np.asarray(inside.reshape(-1, stops).all(axis=1))

    return map_blocks(test, len(a), 8192 // stops, n_jobs=1)
