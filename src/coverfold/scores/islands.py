"""The pieces of a set that kernels make where the networks put little, so that no search overlooks them."""

from collections.abc import Callable

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.kernels.neighbours import Kernels, Near
from coverfold.learners.mixture import SHORTFALL, Sites, TangentMixture
from coverfold.manifolds import Manifold

_MOST_ISLANDS = 8
_SHARE = 0.03
_APART = 2.5  # In bandwidths: nearer kernels belong to one island.


def with_islands(
    chart: TangentMixture,
    manifold: Manifold,
    scale: Array,
    kernels: Kernels,
    near: Near,
    margins: Callable[[Array], tuple[Array, Array]],
) -> TangentMixture:
    """The chart, with a component at each peak of the kernels that the networks alone would leave outside.

    Every kernel that comes near the threshold is one of its sites.

    `margins` gives the log-density at points `(m, k, *shape)` less the threshold, and the networks' alone.
    """
    centres, rows = kernels.centres_of(near), np.arange(len(chart.base))
    points = manifold.project(centres * scale)
    whole, networks = margins(points)
    close = (near.weights > 0) & (whole > -SHORTFALL)
    need = np.where(close, whole - networks, 0)
    need[~(networks < -SHORTFALL)] = 0
    heights, rates = near.weights / near.bandwidths ** (manifold.dim + 2), -0.5 / near.bandwidths**2
    shares, widths = np.zeros((len(rows), _MOST_ISLANDS)), np.ones((len(rows), _MOST_ISLANDS))
    peaks = centres[:, :1].repeat(_MOST_ISLANDS, axis=1)
    for k in range(_MOST_ISLANDS):
        if not len(rows := rows[need[rows].max(axis=1) > 0]):
            break
        own, best = centres[rows], need[rows].argmax(axis=1)
        shares[rows, k], widths[rows, k] = _SHARE, near.bandwidths[rows, best]
        squares = ((own - centres[rows, best, None]) ** 2).sum(axis=2)
        need[rows] = np.where(squares > (_APART * widths[rows, k, None]) ** 2, need[rows], 0)
        pulls = heights[rows] * np.exp(rates[rows] * squares)  # One step of mean shift
        peaks[rows, k] = (pulls[..., None] * own).sum(axis=1) / pulls.sum(axis=1, keepdims=True)
    means = np.nan_to_num(manifold.log(chart.base[:, None], manifold.project(peaks * scale)))
    stretches = np.linalg.norm(manifold.embedding_jacobian(chart.base) / scale[:, None], axis=1)
    roots = (widths[..., None] / stretches[:, None])[..., None] * np.eye(manifold.dim)
    parts = zip((chart.shares, chart.means, chart.roots), (shares, means, roots), strict=True)
    shares, means, roots = (np.concatenate(pair, axis=1) for pair in parts)
    sites = Sites(points, (close * near.bandwidths)[..., None] / stretches[:, None])
    return TangentMixture(chart.base, shares, means, roots, chart.dof, sites)
