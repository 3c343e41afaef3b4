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
    """
    weights = sparse.csr_array(weights, dtype=float, copy=True)
    weights.sum_duplicates()
    weights.eliminate_zeros()
    (count, _), width, dim = weights.shape, embedded.shape[1], manifold.dim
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
    rounding = _ROUNDING * (abs(weights) @ abs(embedded)).ravel()
    if not isinstance(manifold, Euclidean):
        jacobians = projection_jacobian(manifold, means, row_norms(factor).reshape(count, width))
        carry = sparse.bsr_array(
            (jacobians, np.arange(count), np.arange(count + 1)), (count * dim, count * width)
        ).tocsr()
        factor, rounding = carry @ factor, 100 * (abs(carry) @ rounding + _ROUNDING)
    design = sparse.kron(weights, sparse.eye_array(dim), format="csr")
    covariance = Covariance(
        factor, design, dim, np.repeat(np.broadcast_to(dof_per_row, count), dim), rounding
    )
    describe = partial(_describe_points, row_norms(weights) ** -2, outside)
    return GaussianRegion(manifold, manifold.project(means), covariance, confidence_level, describe)


def _residuals_about_means(weights: Any, embedded: Array, means: Array) -> tuple[Array, Array]:
    """A residual for each weight, and its worth. Equal weights give Student's s²/N on N − 1 degrees."""
    counts = np.diff(weights.indptr)
    squares = weights.power(2).sum(axis=1)
    kept = 1 - 2 * weights.data + np.repeat(squares, counts)  # The share of its noise that a residual keeps.
    residuals = embedded[weights.indices] - np.repeat(means, counts, axis=0)
    terms = squares**2 / weights.power(4).sum(axis=1)
    dof = np.where(counts > 1, np.maximum(terms - 1, 1), 0)
    return residuals / np.sqrt(np.maximum(kept, 1e-12))[:, None], dof / terms


def _describe_points(effective_voters: Array, outside: Callable[[], Array]) -> dict[str, Array]:
    return {"outside_data": outside(), "effective_voters": effective_voters}
