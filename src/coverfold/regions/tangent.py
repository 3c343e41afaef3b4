"""First-order maps into tangent coordinates, which carry a covariance with them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.manifolds import Manifold, edges
from coverfold.regions.covariance import Allowance, Covariance, RowTerms, mix_terms, row_norms

_ROUNDING = 16 * np.finfo(float).eps


def holds_numbers(manifold: Manifold) -> bool:
    """Whether means are plain numbers, perhaps with ends, so that a region needs no tangent coordinates."""
    factors = edges.factors_of(edges.without_edges(manifold)) if edges.lines_of(manifold) else [manifold]
    return all(factor.is_euclidean for factor in factors)


def tangent_covariance(
    manifold: Manifold,
    means: Array,
    factor: Any,
    weights: Any,
    row_terms: RowTerms,
    sizes: Array,
    dof_per_row: Array | float,
    sketch_width: int = 1,
    allowance: Allowance | None = None,
) -> Covariance:
    """The covariance of the projection of embedded `means`, `(m, D)`, whose own is `factor @ factor.T`.

    Both matrices are CSR. `sizes` are the magnitudes that were added to make each mean, which set its
    rounding error.
    """
    (count, width), dim = means.shape, manifold.dim
    rounding = _ROUNDING * sizes.ravel()
    if not holds_numbers(manifold):
        jacobians = projection_jacobian(manifold, means, row_norms(factor).reshape(count, width))
        carry = block_diagonal(jacobians)
        factor, rounding = carry @ factor, 100 * (abs(carry) @ rounding + _ROUNDING)
        row_terms = partial(mix_terms, carry, row_terms)
    design = sparse.kron(weights, sparse.eye_array(dim), format="csr") if dim > 1 else weights
    dof = np.repeat(np.broadcast_to(dof_per_row, count), dim)
    return Covariance(factor, design, row_terms, dim, dof, rounding, sketch_width, allowance)


def projection_jacobian(manifold: Manifold, means: Array, errors: Array) -> Array:
    """`(m, dim, D)`: how the projection of each embedded mean moves, in its tangent coordinates.

    A mean at depth inside the manifold moves its projection further than it moves itself: 1/r times, at
    radius r in a sphere. That stretch is measured over a small part of the standard `errors`, `(m, D)`.
    """
    jacobian = manifold.embedding_jacobian(manifold.project(means))
    whitener = np.linalg.inv(np.linalg.cholesky(jacobian.mT @ jacobian))
    basis = whitener @ jacobian.mT
    steps = 1e-3 * np.sqrt(basis**2 @ errors[..., None] ** 2)
    ahead, behind = (
        manifold.embed(manifold.project(means[:, None] + way * steps * basis)) for way in (1, -1)
    )
    stretch = (ahead - behind) @ basis.mT / np.where(steps > 0, 2 * steps, np.inf)
    values, vectors = np.linalg.eigh((stretch + stretch.mT) / 2)
    # Signed weights can push a mean past a boundary, where the projection stops but the uncertainty does not.
    return whitener.mT @ (vectors * np.maximum(values, 1)[:, None]) @ vectors.mT @ basis


def linearise_contrasts(manifold: Manifold, estimate: Array, errors: Array, rows: Any) -> tuple[Array, Any]:
    """Each CSR row's combination of points, in one chart, and its derivative in their own charts."""
    if len(bad := np.flatnonzero(abs(rows.sum(axis=1)) > 1e-9 * abs(rows).sum(axis=1))):
        raise InputError(
            f"points on {manifold!r} can be compared but not added, so the coefficients must sum to zero",
            bad[0],
            "c",
        )
    dim = manifold.dim
    bases = estimate[np.repeat(rows.argmin(axis=1), np.diff(rows.indptr))]
    points = estimate[rows.indices]
    read = partial(manifold.log, bases[:, None])
    derivatives = rows.data[:, None, None] * derivative(
        read, manifold.tangent_periods, manifold, points, errors[rows.indices]
    )
    matrix = sparse.bsr_array((derivatives, rows.indices, rows.indptr), np.multiply(rows.shape, dim))
    return np.add.reduceat(rows.data[:, None] * manifold.log(bases, points), rows.indptr[:-1]), matrix.tocsr()


def derivative(
    read: Callable[[Array], Array], periods: Array, manifold: Manifold, points: Array, errors: Array
) -> Array:
    """`(m, numbers, dim)`: that of some numbers, with finite `periods` if they wrap, in each point's chart.

    The standard `errors`, `(m, dim)`, size the differences, so that they suit any unit.
    """
    steps = np.where((errors > 0) & np.isfinite(errors), 1e-3 * errors, 1e-6)[..., None]
    ahead, behind = (
        read(manifold.exp(points[:, None], way * steps * np.eye(manifold.dim))) for way in (1, -1)
    )
    change = ahead - behind
    change -= np.round(change / periods) * np.where(np.isfinite(periods), periods, 0)
    return np.asarray((change / (2 * steps)).mT)


def block_diagonal(blocks: Array) -> Any:
    """The CSR matrix with these `(m, rows, columns)` blocks."""
    count, rows, columns = blocks.shape
    return sparse.bsr_array(
        (blocks, np.arange(count), np.arange(count + 1)), (count * rows, count * columns)
    ).tocsr()
