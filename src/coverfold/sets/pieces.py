"""The connected parts of a set: points belong together if short paths inside the set join them."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.sets.cloud import Cloud
from coverfold.sets.results import Piece
from coverfold.sets.search import EXACT, maximise, range_of
from coverfold.sets.shapes import Shapes
from coverfold.sets.steps import holds, step

_NEIGHBOURS = 5
_MOST_POINTS = 2048
_BRIDGES = 24  # The shortest paths that are tried out of each part.


def pieces(cloud: Cloud) -> list[list[Piece]]:
    """Each set's pieces, largest first. An atom has no volume, and is no piece."""
    return [_pieces_of(cloud, row) for row in range(len(cloud.shapes))]


def _pieces_of(cloud: Cloud, row: int) -> list[Piece]:
    shapes, volume = cloud.shapes.take(np.array([row])), float(np.exp(cloud.log_volume[row]))
    if shapes.whole[0]:
        return [Piece(shapes.centre[0], 1.0, shapes.manifold.volume)]
    drawn = cloud.weights[row] > 0
    members = np.r_[np.flatnonzero(drawn)[-_MOST_POINTS:], np.flatnonzero(cloud.inside[row] & ~drawn)]
    if not len(members):
        return []
    points = cloud.points[row, members]
    labels = _connect(shapes, points, cloud.place(np.array([row]), points[None])[0])
    count = labels.max() + 1
    heights = np.full((count, cloud.inside.shape[1]), -np.inf)
    heights[labels, members] = shapes.margin(points[None])[0]
    tolerance = np.full(
        count, EXACT**2 * range_of(heights).max()
    )  # A peak is flat: height is distance squared.
    modes = maximise(
        cloud,
        np.full(count, row),
        lambda searches, tried: shapes.take(np.zeros(len(searches), int)).margin(tried),
        heights,
        tolerance,
    )
    # A search may leap a narrow gap to a higher peak, which is then not this piece's mode.
    starts = cloud.points[row, heights.argmax(axis=1)]
    stayed = _joined(shapes, starts, modes.point, 63)
    peaks = np.where(stayed.reshape(-1, *[1] * len(shapes.manifold.shape)), modes.point, starts)
    shares = np.bincount(labels, cloud.weights[row, members], count)
    shares = shares / shares.sum() if shares.any() else np.full(count, 1 / count)
    return [
        Piece(peaks[k], float(shares[k]), float(shares[k] * volume))
        for k in np.argsort(-shares, kind="stable")
    ]


def _connect(shapes: Shapes, points: Array, places: Array) -> Array:
    """Each point's piece."""
    n = len(points)
    if n == 1:
        return np.zeros(1, int)
    neighbours = KDTree(places).query(places, min(_NEIGHBOURS + 1, n))[1]
    pairs = np.unique(
        np.sort(np.c_[np.repeat(np.arange(n), neighbours.shape[1]), neighbours.ravel()]), axis=0
    )
    edges = pairs[_joined(shapes, points[pairs[:, 0]], points[pairs[:, 1]], 7)]
    count = n + 1
    while True:
        graph = sparse.coo_array((np.ones(len(edges)), edges.T), shape=(n, n))
        before, (count, labels) = count, connected_components(graph, directed=False)
        if count in (1, before):
            return labels
        # Neighbours alone leave clumps apart by chance, so try longer paths out of each.
        pairs = np.concatenate([_bridges(places, labels == label) for label in range(count)])
        edges = np.r_[edges, pairs[_joined(shapes, points[pairs[:, 0]], points[pairs[:, 1]], 31)]]


def _bridges(places: Array, part: Array) -> Array:
    """The points nearest to a part, each paired with its nearest point in the part."""
    own, others = np.flatnonzero(part), np.flatnonzero(~part)
    distances, nearest = KDTree(places[own]).query(places[others])
    shortest = np.argsort(distances, kind="stable")[:_BRIDGES]
    return np.c_[own[nearest[shortest]], others[shortest]]


def _joined(shapes: Shapes, a: Array, b: Array, stops: int) -> Array:
    """Whether the straight path from each `a` to its `b` is inside the one set, at every stop."""
    manifold, along = shapes.manifold, np.arange(1, stops + 1)[:, None] / (stops + 1)

    def test(block: slice) -> Array:
        with np.errstate(all="ignore"):
            points, valid = step(manifold, a[block], along * manifold.log(a[block], b[block])[:, None])
        inside = holds(shapes, points.reshape(1, -1, *manifold.shape), valid.reshape(1, -1))
        return np.asarray(inside.reshape(-1, stops).all(axis=1))

    return map_blocks(test, len(a), 8192 // stops, n_jobs=1)
