"""The noise at a point whose own voters cannot measure it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array
from coverfold.learners.neighbours.index import NeighbourIndex


class Allowances(NamedTuple):
    """How a region makes up for few voters."""

    enough: int  # Degrees of freedom
    unseen: float  # Ranges. At 1.5, two standard errors give the rule of three for an event no row shows.
    swapped: float  # The largest share of a variance that is put down to the swap of one voter


def borrow_noise(
    weights: Any,
    residuals: Array,
    dof_per_row: Array,
    embedded: Array,
    ranges: Array,
    index: NeighbourIndex,
    queries: Array,
    allowances: Allowances,
) -> tuple[Any, Array]:
    """More columns for the covariance's factor, and the degrees of freedom that each row now gives.

    A few residuals can be far too small by chance, the more so if the noise is skewed. Where the voters are
    few or all agree, their noise is raised towards that of the nearest rows. It is never lowered, as it also
    holds the mean's own change across the voters. `residuals` has a row for each stored weight.
    """
    # Differences between neighbours overlap, so each is worth about half a degree of freedom.
    enough, pooled = allowances.enough, 2 * allowances.enough
    (rows, width), starts = embedded.shape, weights.indptr[:-1]
    squares, fourths = (np.add.reduceat(weights.data**power, starts) for power in (2, 4))
    dof = dof_per_row * squares**2 / fourths
    agree = (np.maximum.reduceat(abs(residuals), starts) == 0) & (ranges > 0)
    few = (dof < enough) & (rows >= pooled)
    shares = np.where(agree.any(axis=1) & (dof > 0), 1, few * (1 - dof / enough))
    roots = np.zeros((len(queries), width, width))
    for point in np.flatnonzero(shares):
        span = slice(*weights.indptr[point : point + 2])
        pool, partners = index.nearest_pairs(queries[point], min(pooled, rows))
        steps = (embedded[pool] - embedded[partners]) / np.sqrt(2 * len(pool))
        unseen = allowances.unseen * ranges / np.sqrt(max(len(pool), 1 / squares[point]))
        nearby = np.vstack([steps, np.diag(unseen * (agree[point] & ~steps.any(axis=0)))])
        own = weights.data[span, None] * residuals[span] / np.sqrt(squares[point])
        roots[point] = np.sqrt(shares[point]) * _shortfall(nearby, own)
    used = sparse.diags_array(1.0 * (shares > 0)) @ weights
    blocks = used.data[:, None, None] * np.repeat(roots, np.diff(used.indptr), axis=0)
    factor = sparse.bsr_array((blocks, used.indices, used.indptr), (len(queries) * width, rows * width))
    return factor.tocsr(), np.where(few, enough * fourths / squares**2, dof_per_row)


def _shortfall(wanted: Array, held: Array) -> Array:
    """A root of the positive part of `wanted.T @ wanted - held.T @ held`, whatever the columns' units."""
    units = np.hypot.reduce(wanted, axis=0, initial=0)
    wanted, held = (terms / np.where(units > 0, units, np.inf) for terms in (wanted, held))
    values, vectors = np.linalg.eigh(wanted.T @ wanted - held.T @ held)
    return np.asarray(units[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T)
