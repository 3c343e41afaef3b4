"""The modes that kernels add to a density where the networks put little. Each may be a piece of a set."""

from collections.abc import Callable

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.kernels.neighbours import Kernels, Near
from coverfold.learners.mixture import SHORTFALL, Sites, TangentMixture
from coverfold.learners.scaling import stretches
from coverfold.manifolds import Manifold

_MOST_MODES = 8
_SHARE = 0.03  # The share of each new component
_NEAR = 2.5  # In bandwidths: nearer kernels belong to one mode.


def with_kernel_modes(
    chart: TangentMixture,
    manifold: Manifold,
    scale: Array,
    kernels: Kernels,
    near: Near,
    margins: Callable[[Array], tuple[Array, Array]],
) -> TangentMixture:
    """The chart, with a component at each mode of the kernels that the networks alone would leave outside.

    Every kernel that comes near the threshold is one of its sites, from which searches start.
    `margins` gives the log-density at points `(m, k, *shape)` less the threshold, and the networks' alone.
    """
    centres, rows = kernels.centres_of(near), np.arange(len(chart.base))
    points = manifold.project(centres * scale)
    whole, networks = margins(points)
    close = (near.weights > 0) & (whole > -SHORTFALL)
    gain = np.where(close, whole - networks, 0)
    gain[~(networks < -SHORTFALL)] = 0
    heights, rates = near.weights / near.bandwidths ** (manifold.dim + 2), -0.5 / near.bandwidths**2
    shares, widths = np.zeros((len(rows), _MOST_MODES)), np.ones((len(rows), _MOST_MODES))
    modes = centres[:, :1].repeat(_MOST_MODES, axis=1)
    for k in range(_MOST_MODES):
        if not len(rows := rows[gain[rows].max(axis=1) > 0]):
            break
        own, best = centres[rows], gain[rows].argmax(axis=1)
        shares[rows, k], widths[rows, k] = _SHARE, near.bandwidths[rows, best]
        squares = ((own - centres[rows, best, None]) ** 2).sum(axis=2)
        gain[rows] = np.where(squares > (_NEAR * widths[rows, k, None]) ** 2, gain[rows], 0)
        weights = heights[rows] * np.exp(rates[rows] * squares)  # One step of mean shift
        modes[rows, k] = (weights[..., None] * own).sum(axis=1) / weights.sum(axis=1, keepdims=True)
    means = np.nan_to_num(manifold.log(chart.base[:, None], manifold.project(modes * scale)))
    stretch = stretches(manifold, chart.base, scale)[:, None]
    roots = (widths[..., None] / stretch)[..., None] * np.eye(manifold.dim)
    parts = zip((chart.shares, chart.means, chart.roots), (shares, means, roots), strict=True)
    shares, means, roots = (np.concatenate(pair, axis=1) for pair in parts)
    sites = Sites(points, (close * near.bandwidths)[..., None] / stretch)
    return TangentMixture(chart.base, shares, means, roots, chart.dof, sites)
