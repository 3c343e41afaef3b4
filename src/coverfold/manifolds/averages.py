"""Weights for means, the descent to a Fréchet mean, and a robust spread."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.batches import irregular, norm
from coverfold.manifolds.reading import PointError, as_floats, refuse

_BLOCK = 2**18  # Numbers gathered at a time.
_USUAL_STEPS, _MOST_STEPS = 100, 2000
_WEIGHT_RULE = "weights must be finite and not negative"

Move = Callable[[Array, Array], Array]


def weight_vector(weights: Any, count: int) -> Array:
    """One weight a point, scaled to sum to 1."""
    if weights is None:
        return np.full(count, 1 / count)
    shares = as_floats(weights.toarray() if hasattr(weights, "toarray") else weights, ())
    if shares.shape != (count,):
        raise ValueError(f"there are {count} points, but the weights have shape {shares.shape}")
    refuse(~(np.isfinite(shares) & (shares >= 0)), lambda row: f"{_WEIGHT_RULE}; got {shares[row]}")
    if not shares.any():
        raise ValueError("every weight is zero, so there is no mean")
    return shares / shares.sum()


def weight_matrix(weights: Any, count: int) -> Any:
    """A new sparse matrix whose rows sum to 1, the same however the weights were stored."""
    from scipy.sparse import csr_array

    weights = weights if hasattr(weights, "tocsr") else as_floats(weights, ())
    matrix = csr_array(weights, dtype=float, copy=True)
    if matrix.shape[1] != count:
        raise ValueError(f"there are {count} points, but the weights have shape {matrix.shape}")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if len(bad := np.flatnonzero(~(np.isfinite(matrix.data) & (matrix.data >= 0)))):
        row = int(np.searchsorted(matrix.indptr, bad[0], side="right")) - 1
        raise PointError((row,), f"{_WEIGHT_RULE}; got {matrix.data[bad[0]]}", int(matrix.indices[bad[0]]))
    totals = matrix @ np.ones(count)
    refuse(totals == 0, lambda _: "every weight is zero, so there is no mean")
    matrix.data /= np.repeat(totals, np.diff(matrix.indptr))
    return matrix


def dense_groups(weights: Any, point_size: int) -> Iterator[tuple[Array, Array, Array]]:
    """Rows of sparse weights in groups of like length: their numbers `(m,)`, columns and weights `(m, k)`.

    A row is padded with zero weights to a length that depends on itself alone, and so does its mean.
    """
    counts = np.diff(weights.indptr).astype(np.int64)
    grain = 2 ** np.maximum(np.frexp(counts)[1].astype(np.int64) - 3, 0)
    lengths = -(-counts // grain) * grain
    for length in np.unique(lengths):
        group, places = np.flatnonzero(lengths == length), np.arange(length)
        step = max(1, _BLOCK // (length * point_size))
        for start in range(0, len(group), step):
            rows = group[start : start + step]
            last = counts[rows, None] - 1
            entries = weights.indptr[rows, None] + np.minimum(places, last)
            yield rows, weights.indices[entries], weights.data[entries] * (places <= last)


def weighted_sums(weights: Array, vectors: Array) -> Array:
    """`(m, d)` sums of vectors `(m, k, d)` with weights `(m, k)`."""
    return (weights[:, None, :] @ vectors)[:, 0]


def descend(exp: Move, log: Move, start: Array, points: Array, weights: Array) -> Array:
    """Move each of m centres until the weighted logarithms of its k points cancel, or else raise."""

    def cost(bases: Array, rows: Array) -> Array:
        return (weights[rows] * norm(log(bases[rows][:, None], points[rows])) ** 2).sum(axis=1)

    centres, active = np.array(start), np.arange(len(start))
    residuals = log(centres[:, None], points)
    reach = norm(weighted_sums(weights, abs(residuals)))
    # Points this widely spread can balance a centre on a saddle, so it starts a little to one side.
    if (wide := reach > 1).any():
        centres[wide] = exp(centres[wide], np.tile(1e-3 * irregular(residuals.shape[-1]), (wide.sum(), 1)))
        residuals[wide] = log(centres[wide][:, None], points[wide])
    pull, step = weighted_sums(weights, residuals), np.ones(len(start))
    for count in range(_MOST_STEPS):
        # Rounding in `log` can keep a centre from settling to the last digits.
        enough = (1e-10 * reach + 1e-14) if count < _USUAL_STEPS else (1e-7 * reach + 1e-8)
        if (settled := norm(pull) <= enough).all():
            return centres
        if settled.any():
            left = np.flatnonzero(~settled)
            active, points, weights = active[left], points[left], weights[left]
            pull, step, reach = pull[left], step[left], reach[left]
        here = centres[active]
        there = exp(here, step[:, None] * pull)
        after = weighted_sums(weights, log(there[:, None], points))
        strength = np.vecdot(pull, pull)
        # A short step that weakens the pull is sound. Any other must not raise the squared distances.
        sound = (step < 2) & (np.vecdot(after, after) < strength)
        # A secant step: whole steps overshoot under negative curvature, and crawl under positive.
        divisor = np.maximum(1 - np.vecdot(pull, after) / strength, 0.25)
        if not sound.all():
            rows = np.flatnonzero(~sound)
            back = rows[~(cost(there, rows) <= cost(here, rows) * (1 + 1e-12))]
            there[back], after[back], divisor[back] = here[back], pull[back], 4
        centres[active], pull, step = there, after, (step / divisor).clip(1e-9, 1e3)
    raise ValueError(
        f"the mean did not converge in {_MOST_STEPS:,} steps; if the manifold is your own, "
        "test its exp and log on these points with check_manifold"
    )


def spread(vectors: Array, *, bounded: bool = False) -> float:
    """The typical distance of rows `(n, d)` from their centre, which a few wild rows barely move.

    It is proportional to the unit and never zero: constant rows give their own size, or else 1.
    """
    if not len(vectors):
        return 1.0
    centre = vectors.mean(axis=0) if bounded else np.median(vectors, axis=0)
    size, distances = float(norm(centre)), norm(vectors - centre)
    apart = distances[distances > 1e-10 * size]
    if not len(apart):
        return size or 1.0
    return float(np.sqrt(np.mean(np.minimum(distances, 5 * np.median(apart)) ** 2)))
