"""From a linear smoother's weights to its means and their region."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array
from coverfold.gaussian.covariance import Covariance, row_norms
from coverfold.gaussian.region import GaussianRegion
from coverfold.gaussian.tangent import projection_jacobian
from coverfold.manifolds import Euclidean, Manifold

_ROUNDING = 16 * np.finfo(float).eps
_LONE_VOTER = 1e-6  # A residual that keeps less of its noise than this belongs to a row with all the weight.


def embedded_means(weights: Any, embedded: Array) -> Array:
    """`weights @ embedded`, for CSR rows that sum to 1. Voters that agree give their value exactly."""
    starts, counts = weights.indptr[:-1], np.diff(weights.indptr)
    means = embedded[weights.indices[starts]]
    for mean, column in zip(means.T, embedded.T, strict=True):
        mean += np.add.reduceat(weights.data * (column[weights.indices] - np.repeat(mean, counts)), starts)
    return means


def smoother_region(
    manifold: Manifold,
    weights: Any,
    embedded: Array,
    confidence_level: float,
    *,
    outside: Callable[[], Array],
    residuals: Array | None = None,
    dof_per_row: Array | float = 1.0,
    extra: Any = None,
    points: Array | None = None,
) -> GaussianRegion:
    """The region for the projection of `weights @ embedded`, with the weights taken as fixed.

    Parameters
    ----------
    weights : sparse (m, n)
        Rows sum to 1, and may be signed.
    embedded : (n, D)
        The training responses.
    outside : callable
        Says which points lie outside the data. Only `diagnostics()` calls it.
    residuals : (n, D), optional
        Each row's noise, already corrected for leverage. By default, its distance from each point's own mean.
    dof_per_row : number or (m,)
        What each of the given `residuals` is worth in degrees of freedom: 1 if raw, more if its size was
        pooled over rows, infinity if known, and 0 for an unbounded interval.
    extra : dense or sparse (m·D, q), optional
        Adds `extra @ extra.T` to the covariance of the embedded means, point by point: a term for bias.
    points : (m, columns), optional
        The queries, if the weights are steps in them. Distinct points then never move exactly as one.
    """
    weights = sparse.csr_array(weights, dtype=float, copy=True)
    weights.sum_duplicates()
    weights.eliminate_zeros()
    count, width = weights.shape[0], embedded.shape[1]
    if not count:
        raise ValueError("X has no rows, but a region needs at least one point")
    means = embedded_means(weights, embedded)
    if residuals is None:
        noise, dof_per_row = _residuals_about_means(weights, embedded, means)
    else:
        noise = residuals[weights.indices]
    terms = (weights.data[:, None] * noise)[..., None]
    factor = sparse.bsr_array(
        (terms, weights.indices, weights.indptr), (count * width, len(embedded))
    ).tocsr()
    if extra is not None:
        factor = sparse.hstack([factor, sparse.csr_array(extra)], format="csr")
    sizes = abs(weights) @ abs(embedded)
    return linear_region(
        manifold,
        means,
        factor,
        weights,
        confidence_level,
        sizes=sizes,
        dof_per_row=dof_per_row,
        outside=outside,
        points=points,
    )


def linear_region(
    manifold: Manifold,
    means: Array,
    factor: Any,
    weights: Any,
    confidence_level: float,
    *,
    sizes: Array,
    dof_per_row: Array | float,
    outside: Callable[[], Array],
    points: Array | None = None,
) -> GaussianRegion:
    """The region for the projection of embedded `means`, `(m, D)`, whose covariance is `factor @ factor.T`.

    Both matrices are CSR, and the first columns of `factor` belong to those of `weights`. `sizes` are the
    magnitudes that were added to make each mean, which set its rounding error.
    """
    (count, width), dim = means.shape, manifold.dim
    rounding = _ROUNDING * sizes.ravel()
    if not isinstance(manifold, Euclidean):
        jacobians = projection_jacobian(manifold, means, row_norms(factor).reshape(count, width))
        carry = sparse.bsr_array(
            (jacobians, np.arange(count), np.arange(count + 1)), (count * dim, count * width)
        ).tocsr()
        factor, rounding = carry @ factor, 100 * (abs(carry) @ rounding + _ROUNDING)
    design = sparse.kron(weights, sparse.eye_array(dim), format="csr") if dim > 1 else weights
    covariance = Covariance.of(
        factor, design, dim, np.repeat(np.broadcast_to(dof_per_row, count), dim), rounding
    )
    if points is not None:
        covariance = _loosen_twins(covariance, weights, points)
    describe = partial(_describe_points, row_norms(weights) ** -2, outside)
    return GaussianRegion(manifold, manifold.project(means), covariance, confidence_level, describe)


def _residuals_about_means(weights: Any, embedded: Array, means: Array) -> tuple[Array, Array]:
    """A residual for each weight, and its worth. Equal weights give Student's s²/N on N − 1 degrees."""
    w, counts = weights.data, np.diff(weights.indptr)
    total = partial(np.add.reduceat, indices=weights.indptr[:-1])
    squares = total(w**2)
    # Under unit noise, residuals i and j have the covariance [i = j] + u[i] + u[j].
    u = np.repeat(squares / 2, counts) - w
    measured = total(1 + 2 * u < _LONE_VOTER) == 0
    variances = np.maximum(1 + 2 * u, _LONE_VOTER)
    a = w**2 / variances
    spread = total(a**2 * (1 + 4 * u)) + 2 * total(a) * total(a * u**2) + 2 * total(a * u) ** 2
    residuals = (embedded[weights.indices] - np.repeat(means, counts, axis=0)) / np.sqrt(variances)[:, None]
    return residuals, measured * total(w**4) / np.where(measured, spread, 1)


def _loosen_twins(covariance: Covariance, weights: Any, points: Array) -> Covariance:
    """Let different points that happen to have the same weights differ by the swap of one voter.

    Another sample would part them, so their expectations differ although their estimates do not.
    """
    spans = map(slice, weights.indptr[:-1], weights.indptr[1:])
    codes: dict[bytes, int] = {}
    keys = (weights.indices[span].tobytes() + weights.data[span].tobytes() for span in spans)
    kinds = np.array([codes.setdefault(key, len(codes)) for key in keys])
    _, firsts, places = np.unique(points, axis=0, return_index=True, return_inverse=True)
    is_twin = np.bincount(kinds[firsts])[kinds] > 1
    shares = is_twin * np.minimum(row_norms(weights) ** 2, 0.5)
    return covariance.loosen(shares, places.ravel()) if is_twin.any() else covariance


def _describe_points(effective_voters: Array, outside: Callable[[], Array]) -> dict[str, Array]:
    return {"outside_data": outside(), "effective_voters": effective_voters}
