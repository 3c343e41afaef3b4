"""Each row's members at three resolutions: their mean, their modes, and the members themselves.

Members are `(m, M, *shape)` points with `(m, M)` weights that sum to 1. A missing one has no weight.
"""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import blocks
from coverfold.manifolds import Manifold
from coverfold.manifolds.batches import flatten, irregular

MEAN, MODES, MEMBERS = range(3)
NUMBERS_AT_ONCE = 2**21


class Level(NamedTuple):
    """For each of m rows, K clusters of its members. One of no share is padding."""

    bases: Array  # (m, K, *shape)
    shares: Array  # (m, K)
    pulls: Array  # (m, K, 2, dim): the steps to the mean of all members, and to that of the cluster's mode
    spreads: Array  # (m, K or 1, dim, dim): the covariance within a mode, or of all members for their mean
    counts: Array  # (m, K or 1): the effective number of members behind each spread

    def take(self, rows: Array | slice) -> "Level":
        """Those of some rows."""
        return Level(*(part[rows] for part in self))


class Summary(NamedTuple):
    """The three levels of m rows."""

    levels: tuple[Level, ...]
    homes: Array  # (m, K): the mode of each cluster of the finest level
    present: Array  # (m,): the number of members

    def take(self, rows: Array | slice) -> "Summary":
        """That of some rows."""
        return Summary(tuple(level.take(rows) for level in self.levels), self.homes[rows], self.present[rows])


def in_order(members: Array, weights: Array) -> tuple[Array, Array]:
    """Each row's members, sorted by value with the missing ones last. Not even rounding sees an order."""
    flat = flatten(members, members.ndim - 2)
    keys = weights, (flat * irregular(flat.shape[2])).sum(axis=2), flat[..., 0], weights == 0
    at = np.arange(len(members))[:, None], np.lexsort(keys)
    return members[at], weights[at]


def thinned(members: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """At most `count` members a row, by systematic resampling."""
    if weights.shape[1] <= count:
        return members, weights
    members, weights = in_order(members, weights)
    kept = members[:, :count].copy()
    shares = weights[:, :count].copy()
    middles = np.arange(0.5, count) / count
    for row in np.flatnonzero(weights[:, count]):
        kept[row], shares[row] = members[row, weights[row].cumsum().searchsorted(middles)], 1 / count
    return kept, shares


def mean_of(manifold: Manifold, members: Array, weights: Array) -> Array:
    """The point nearest to each row's mean in the embedding."""
    means, size = np.empty((len(members), *manifold.shape)), weights.shape[1] * manifold._embedding_size
    for rows in blocks(len(members), 1 + NUMBERS_AT_ONCE // size):
        points, shares = in_order(members[rows], weights[rows])
        means[rows] = manifold.project((shares[:, None] @ manifold.embed(points))[:, 0])
    return means


def summarise(
    manifold: Manifold, scale: Array, members: Array, weights: Array, most: tuple[int, int], contrast: float
) -> Summary:
    """With at `most` so many modes and clusters. `scale` divides the embedding.

    Members at an atom say nothing of where else the response may be, so they count only if all are there.
    """
    present, elsewhere = np.count_nonzero(weights, axis=1), weights * ~manifold.is_atom(members)
    weights = np.where(elsewhere.any(axis=1, keepdims=True), elsewhere, weights)
    members, weights = in_order(members, weights)
    weights = weights / weights.sum(axis=1, keepdims=True)
    embedded, rows = manifold.embed(members), np.arange(len(members))[:, None]
    places = (embedded - weights[:, None] @ embedded) / scale
    seeds, nearest = _seeds(places, weights, min(most[1], weights.shape[1]))
    modes = _modes(places, weights, seeds[:, : most[0]], contrast)

    def clusters(labels: Array, count: int) -> tuple[Array, Array, Array]:
        """Their bases, their shares, and each member's share of its own."""
        own = _memberships(labels, weights, count)
        shares = own.sum(axis=2)
        own /= np.where(shares > 0, shares, 1)[..., None]
        bases = members[rows, own.argmax(axis=2)]
        is_many = np.count_nonzero(own, axis=2) > 1
        bases[is_many] = manifold.project((own @ embedded)[is_many])
        return bases, shares, own

    def spread(labels: Array, count: int) -> Level:
        bases, shares, own = clusters(labels, count)
        v = np.nan_to_num(manifold.log(bases[rows, labels], members))
        spreads = np.stack([(v * own[:, k, :, None]).mT @ v for k in range(count)], axis=1)
        counts = 1 / np.where(shares > 0, (own**2).sum(axis=2), 1)
        return Level(bases, shares, np.zeros((*shares.shape, 2, manifold.dim)), spreads, counts)

    whole, coarse = spread(np.zeros_like(modes), 1), spread(modes, min(most[0], seeds.shape[1]))
    coarse.pulls[:, :, 0] = np.nan_to_num(manifold.log(coarse.bases, whole.bases))
    (bases, shares, _), homes = clusters(nearest, seeds.shape[1]), modes[rows, seeds]
    pulls = np.stack([manifold.log(bases, to) for to in (whole.bases, coarse.bases[rows, homes])], axis=2)
    pooled = (coarse.shares[..., None, None] * coarse.spreads).sum(axis=1, keepdims=True)
    counts = (coarse.shares * coarse.counts).sum(axis=1, keepdims=True)
    return Summary(
        (whole, coarse, Level(bases, shares, np.nan_to_num(pulls), pooled, counts)), homes, present
    )


def _memberships(labels: Array, weights: Array, count: int) -> Array:
    """`(m, count, M)`: each member's weight, in its own cluster."""
    return (labels[:, None] == np.arange(count)[:, None]) * weights[:, None]


def _seeds(places: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Members that are heavy, and far from those chosen before; and the one nearest to each member."""
    rows, gaps = np.arange(len(places)), np.full(weights.shape, np.inf)
    seeds, nearest = np.empty((len(places), count), np.int64), np.zeros(weights.shape, np.int64)
    for k in range(count):
        seeds[:, k] = (weights * gaps if k else weights).argmax(axis=1)
        offsets = places - places[rows, seeds[:, k], None]
        own = np.einsum("mjd,mjd->mj", offsets, offsets)
        nearest[own < gaps], gaps = k, np.minimum(gaps, own)
    return seeds, nearest


def _modes(places: Array, weights: Array, seeds: Array, contrast: float) -> Array:
    """Each member's mode: k-means, with the k of best classification likelihood, which splits at gaps."""
    rows, present = np.arange(len(places))[:, None], np.count_nonzero(weights, axis=1)
    total = (weights * np.einsum("mjd,mjd->mj", places, places)).sum(axis=1) + 1e-300
    modes, best = np.zeros(weights.shape, np.int64), np.zeros(len(places))
    for count in range(2, seeds.shape[1] + 1):
        centres, shares = places[rows, seeds[:, :count]], np.ones((len(places), count))
        for _ in range(2):
            lengths = np.where(shares > 0, (centres**2).sum(axis=2), np.inf)
            labels = (lengths[:, None] - 2 * places @ centres.mT).argmin(axis=2)
            own = _memberships(labels, weights, count)
            shares = own.sum(axis=2)
            centres = own @ places / (shares[..., None] + 1e-300)
        within = (1 - (shares * (centres**2).sum(axis=2)).sum(axis=1) / total).clip(1e-9)
        within *= (present - 1).clip(1) / (present - count).clip(1)
        gain = (shares * np.log(shares + 1e-300)).sum(axis=1) - contrast * np.log(within)
        gain -= (count - 1) * np.log(present) / present
        modes[gain > best], best = labels[gain > best], np.maximum(best, gain)
    return modes
