"""First-order maps into tangent coordinates, which carry a covariance with them."""

from typing import Any

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.manifolds import Manifold, edges


def holds_numbers(manifold: Manifold) -> bool:
    """Whether means are plain numbers, perhaps with ends, so that a region needs no tangent coordinates."""
    factors = edges.factors_of(edges.without_edges(manifold)) if edges.lines_of(manifold) else [manifold]
    return all(factor.is_euclidean for factor in factors)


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
    """Each CSR row's combination of points, in one chart, and its derivative in their own charts.

    The standard `errors`, `(m, dim)`, size the differences, so that they suit any unit.
    """
    if len(bad := np.flatnonzero(abs(rows.sum(axis=1)) > 1e-9 * abs(rows).sum(axis=1))):
        raise InputError(
            f"points on {manifold!r} can be compared but not added, so the coefficients must sum to zero",
            bad[0],
            "c",
        )
    dim = manifold.dim
    bases = estimate[np.repeat(rows.argmin(axis=1), np.diff(rows.indptr))]
    points = estimate[rows.indices]
    steps = np.where(errors > 0, 1e-3 * errors, 1e-6)[rows.indices, :, None]
    ahead, behind = (
        manifold.log(bases[:, None], manifold.exp(points[:, None], way * steps * np.eye(dim)))
        for way in (1, -1)
    )
    change, periods = ahead - behind, manifold.tangent_periods
    change -= np.round(change / periods) * np.where(np.isfinite(periods), periods, 0)
    derivatives = rows.data[:, None, None] * (change / (2 * steps)).mT
    matrix = sparse.bsr_array((derivatives, rows.indices, rows.indptr), np.multiply(rows.shape, dim))
    return np.add.reduceat(rows.data[:, None] * manifold.log(bases, points), rows.indptr[:-1]), matrix.tocsr()
