"""A bandwidth for each cell of a partition, from pilot rows."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.inputs.limits import check_units, scaled_embedding
from coverfold.learners.kernels.sums import symmetric_sums
from coverfold.learners.kernels.tree import build_tree
from coverfold.learners.rounding import dither, resolution
from coverfold.manifolds import Manifold

_LEAST_SUM = 1e-6  # Far smaller kernels are lost in rounding beside a row's own.
_FAR = np.log(30)  # Log distances are clipped so far above their 80% quantile, because of outliers.
_MOST_ROWS = 1000  # Of one cell's pilot
_OVERSMOOTH = 1.4  # A set's edge lies where rows are sparse, and so wants more smoothing than the bulk does.
_LEAST_STEPS = 0.7  # Kernels this many grid steps wide add up to a density without ripples.


def choose_bandwidths(
    manifold: Manifold, scale: Array, points: Array, cells: Array, counts: Array, rng: np.random.Generator
) -> Array:
    """Bandwidths, in the embedding over `scale`, for cells that will rank `counts` rows.

    `points` and `cells` are the pilot's, in random order. A cell's bandwidth is its spread, times
    n^(−1/(dim + 4)), times one factor that leave-one-out likelihood chooses.
    """
    check_units(manifold, points)
    has_volume = ~manifold.is_atom(points)
    points, cells = points[has_volume], cells[has_volume]
    steps = resolution(manifold, points)
    embedded = scaled_embedding(manifold, dither(manifold, points, steps, rng), scale)
    rows = _usable(embedded, cells, rng)
    if not len(rows):  # No cell holds two distinct responses: treat the pilot as one cell.
        cells = np.zeros_like(cells)
        if not len(rows := _usable(embedded, cells, rng)):
            return np.ones(len(counts))
    embedded, cells = embedded[rows], cells[rows]
    sizes, power = np.bincount(cells, minlength=len(counts)), -1 / (manifold.dim + 4)
    spreads = _spreads(embedded, cells, sizes) / np.sqrt(manifold.dim)
    factor = _likeliest_factor(embedded, sizes, spreads * np.maximum(sizes, 1) ** power, manifold.dim)
    caution = 1 + 16 / len(rows) ** 2  # A handful of rows may lie close together by chance.
    bandwidths = _OVERSMOOTH * caution * factor * spreads * np.maximum(counts, 1) ** power
    if not steps.any():
        return bandwidths
    stretch = np.linalg.norm(manifold.embedding_jacobian(points[:64]) / scale[:, None], axis=1)
    return np.maximum(bandwidths, _LEAST_STEPS * (np.median(stretch, axis=0) * steps).max())


def _usable(embedded: Array, cells: Array, rng: np.random.Generator) -> Array:
    """Rows that have a partner, cell by cell. Copies are dropped: they would pull a bandwidth to zero."""
    fingerprints = (embedded * rng.uniform(1, 2, embedded.shape[1])).sum(axis=1)
    rows = np.unique(cells + 1j * fingerprints, return_index=True)[1]
    rows = rows[np.lexsort((rows, cells[rows]))]
    first, past = (np.searchsorted(cells[rows], cells[rows], side) for side in ("left", "right"))
    return rows[(past - first > 1) & (np.arange(len(rows)) - first < _MOST_ROWS)]


def _spreads(embedded: Array, cells: Array, sizes: Array) -> Array:
    """The geometric mean distance between rows of each cell, which outliers hardly move."""
    firsts = (np.cumsum(sizes) - sizes)[cells]
    lags = np.arange(4)[:, None] % (sizes[cells] - 1) + 1
    partners = firsts + (np.arange(len(cells)) - firsts + lags) % sizes[cells]
    logs = np.log(np.linalg.norm(embedded[partners] - embedded, axis=2))
    logs = np.minimum(logs, np.quantile(logs, 0.8) + _FAR).mean(axis=0)
    excess = np.bincount(cells, logs - logs.mean(), len(sizes))
    # Too wide a kernel costs little and too narrow a one much, so a small spread needs more evidence.
    return np.exp(logs.mean() + excess / (sizes + np.where(excess > 0, 1, 10)))


def _likeliest_factor(embedded: Array, sizes: Array, bandwidths: Array, dim: int) -> float:
    """The factor on the bandwidths with the best leave-one-out likelihood, less its lowest 2% of rows."""
    tree = build_tree(embedded, np.concatenate([[0], np.cumsum(sizes)]), bandwidths)
    # In many dimensions the nearest row is as far as any other, which is √dim spreads.
    factors = 2 ** np.arange(-3, max(2, np.log2(dim) / 2 - 1) + 0.1, 0.5)
    sums = np.array([symmetric_sums(tree._replace(rates=tree.rates / f**2), 1) for f in factors])
    logs = np.sort(np.log(np.maximum(sums - 1, 1e-15)), axis=1)[:, len(embedded) // 50 :]
    reaches = (np.quantile(sums, 0.1, axis=1) - 1 > _LEAST_SUM) | (factors == factors[-1])
    return float(factors[np.argmax(np.where(reaches, logs.mean(axis=1) - dim * np.log(factors), -np.inf))])
