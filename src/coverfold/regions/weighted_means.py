"""From a linear smoother's weights to its means and their region."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array
from coverfold.inputs.responses import Names
from coverfold.learners.neighbours.index import NeighbourIndex
from coverfold.learners.series.family import unseen_event
from coverfold.manifolds import Manifold
from coverfold.regions.covariance import Covariance, row_norms
from coverfold.regions.diagnostics import outside_data
from coverfold.regions.region import GaussianRegion
from coverfold.regions.small_samples import Allowances, borrow_noise
from coverfold.regions.tangent import tangent_covariance
from coverfold.regions.units import sketch, sketch_width

# A residual that keeps less of its noise than this belongs to a row with all the weight.
_LEAST_VARIANCE = 1e-6


def embedded_means(weights: Any, embedded: Array) -> Array:
    """`weights @ embedded`, for CSR rows that sum to 1. Voters that agree give their value exactly."""
    starts, counts = weights.indptr[:-1], np.diff(weights.indptr)
    means = embedded[weights.indices[starts]]
    for mean, column in zip(means.T, embedded.T, strict=True):
        mean += np.add.reduceat(weights.data * (column[weights.indices] - np.repeat(mean, counts)), starts)
    return means


def weighted_mean_region(
    manifold: Manifold,
    weights: Any,
    embedded: Array,
    level: float,
    index: NeighbourIndex,
    queries: Array,
    allowances: Allowances,
    names: Names = None,
    units: Array | None = None,
) -> GaussianRegion:
    """The region for the projection of `weights @ embedded`, with the CSR weights taken as fixed.

    Rows with the same code in `units` may share their noise.
    """
    means = embedded_means(weights, embedded)
    responses = embedded[weights.indices]
    residuals, dof_per_row = _residuals_about_means(weights, responses, means)
    ranges = np.ptp(embedded, axis=0) + unseen_event(manifold, embedded)
    borrowed, dof_per_row = borrow_noise(
        weights, residuals, dof_per_row, embedded, ranges, index, queries, allowances
    )
    pooled, design, width = weights, weights, 1
    if units is not None:
        width = sketch_width(int(units.max()) + 1)
        design = weights @ sketch(units, width)
        pooled, responses = _pool(weights, responses, units)
        residuals, dof_per_row = _residuals_about_means(pooled, responses, means)
    terms = (pooled.data[:, None] * residuals)[..., None]
    own = sparse.bsr_array((terms, pooled.indices, pooled.indptr), (means.size, pooled.shape[1])).tocsr()
    factor, sizes = sparse.hstack([own, borrowed], format="csr"), weights @ abs(embedded)
    covariance = tangent_covariance(
        manifold, means, factor, design, partial(iter, [own]), sizes, dof_per_row, width
    )
    describe = partial(_describe_points, row_norms(weights) ** -2, index, queries)
    covariance = _separate_equal_weights(covariance, weights, queries, allowances.swapped)
    return GaussianRegion(manifold, manifold.project(means), covariance, level, describe, names)


def _pool(weights: Any, responses: Array, units: Array) -> tuple[Any, Array]:
    """Each point's weights on whole units, and its weighted mean in each. `responses` has a row a weight."""
    count, points = int(units.max()) + 1, np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    keys, places = np.unique(points * count + units[weights.indices], return_inverse=True)
    starts = keys.searchsorted(count * np.arange(weights.shape[0] + 1))
    totals = np.bincount(places, weights.data)
    within = sparse.csr_array((weights.data / totals[places], (places, np.arange(len(places)))))
    pooled = sparse.csr_array((totals, keys % count, starts), (weights.shape[0], count))
    return pooled, embedded_means(within, responses)


def _residuals_about_means(weights: Any, responses: Array, means: Array) -> tuple[Array, Array]:
    """A residual for each weight, and its degrees of freedom. Equal weights give Student's N − 1."""
    w, counts = weights.data, np.diff(weights.indptr)
    total = partial(np.add.reduceat, indices=weights.indptr[:-1])
    squares = total(w**2)
    # Under unit noise, residuals i and j have the covariance [i = j] + u[i] + u[j].
    u = np.repeat(squares / 2, counts) - w
    measured = total(1 + 2 * u < _LEAST_VARIANCE) == 0
    variances = np.maximum(1 + 2 * u, _LEAST_VARIANCE)
    a = w**2 / variances
    spread = total(a**2 * (1 + 4 * u)) + 2 * total(a) * total(a * u**2) + 2 * total(a * u) ** 2
    residuals = (responses - np.repeat(means, counts, axis=0)) / np.sqrt(variances)[:, None]
    return residuals, measured * total(w**4) / np.where(measured, spread, 1)


def _separate_equal_weights(covariance: Covariance, weights: Any, points: Array, most: float) -> Covariance:
    """Let different points that happen to have the same weights differ by the swap of one voter.

    Another sample would weigh them differently, so their expectations differ although their estimates do not.
    """
    spans = map(slice, weights.indptr[:-1], weights.indptr[1:])
    codes: dict[bytes, int] = {}
    keys = (weights.indices[span].tobytes() + weights.data[span].tobytes() for span in spans)
    kinds = np.array([codes.setdefault(key, len(codes)) for key in keys])
    _, firsts, places = np.unique(points, axis=0, return_index=True, return_inverse=True)
    is_shared = np.bincount(kinds[firsts])[kinds] > 1
    shares = is_shared * np.minimum(row_norms(weights) ** 2, most)
    return covariance.decorrelate(shares, places.ravel()) if is_shared.any() else covariance


def _describe_points(effective_rows: Array, index: NeighbourIndex, queries: Array) -> dict[str, Array]:
    return {
        "outside_data": outside_data(index.values, queries, index.periods),
        "effective_voters": effective_rows,
    }
