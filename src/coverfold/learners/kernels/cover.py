"""A few Gaussians around a cell's responses, from which integrals over its set or its density can start."""

from collections.abc import Iterable
from math import prod

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import TangentMixture
from coverfold.learners.scaling import stretches
from coverfold.manifolds import Manifold

_MOST_ROWS, _MOST_CLUSTERS = 2048, 48
_CLUSTER_RADIUS = 4.0  # In bandwidths: rows further apart may belong to separate pieces.


def cover_cells(
    manifold: Manifold, scale: Array, cells: Iterable[tuple[Array, float]], *, whole_kernels: bool
) -> list[TangentMixture]:
    """Charts with one row for each cell, given as its points and its bandwidth in the embedding over `scale`.

    A density spreads as far as its `whole_kernels`; a level set reaches little beyond the points.
    """
    # One chart serves a flat manifold. Elsewhere, a far piece may lie where the first chart breaks down.
    charts = 1 if prod(manifold.shape) == manifold.dim else 3
    covers = [
        _cover(manifold, scale, points, bandwidth, charts, whole_kernels) for points, bandwidth in cells
    ]
    bases, shares, means, roots = (np.stack(part, axis=1) for part in zip(*covers, strict=True))
    used = np.flatnonzero(shares.any(axis=(0, 1)))
    return [
        TangentMixture(bases[c], shares[c][:, used], means[c][:, used], roots[c][:, used])
        for c in range(charts)
    ]


def _cover(
    manifold: Manifold, scale: Array, points: Array, bandwidth: float, charts: int, whole_kernels: bool
) -> tuple[Array, Array, Array, Array]:
    if not (atoms := manifold.is_atom(points)).all():
        points = points[~atoms]
    points = points[:: 1 + len(points) // _MOST_ROWS]
    embedded, dim = manifold.embed(points) / scale, manifold.dim
    seeds, clusters, gaps = _cluster(embedded, _CLUSTER_RADIUS * bandwidth)
    anchors = np.resize(seeds[:charts], charts)
    homes = np.linalg.norm(embedded[seeds, None] - embedded[anchors], axis=2).argmin(axis=1)
    v = np.nan_to_num(manifold.log(points[anchors[homes[clusters]]], points))
    offsets, wraps = v - v[seeds[clusters]], manifold.tangent_periods < np.inf
    periods = manifold.tangent_periods[wraps]
    offsets[:, wraps] -= periods * np.rint(offsets[:, wraps] / periods)
    stretch = stretches(manifold, points[seeds], scale)
    shares, means = np.zeros((charts, _MOST_CLUSTERS)), np.zeros((charts, _MOST_CLUSTERS, dim))
    roots = np.zeros((charts, _MOST_CLUSTERS, dim, dim))
    for k, home in enumerate(homes):
        own = clusters == k
        shift = offsets[own].mean(axis=0)
        width = bandwidth if whole_kernels else min(bandwidth, gaps[own].mean() / 2 or bandwidth)
        widths = np.minimum(width / stretch[k], manifold.tangent_periods)
        covariance = (offsets[own] - shift).T @ (offsets[own] - shift) / own.sum()
        shares[home, k], means[home, k] = (own.mean() + 1 / len(seeds)) / 2, v[seeds[k]] + shift
        roots[home, k] = np.linalg.cholesky(covariance + np.diag(widths**2 + 1e-9 * covariance.diagonal()))
    return points[anchors], shares, means, roots


def _cluster(embedded: Array, radius: float) -> tuple[Array, Array, Array]:
    """Farthest-point clustering: the seeds, each row's cluster, and its distance from that cluster's seed."""
    seeds = [np.linalg.norm(embedded - embedded.mean(axis=0), axis=1).argmin()]
    gaps, clusters = np.linalg.norm(embedded - embedded[seeds[0]], axis=1), np.zeros(len(embedded), np.int64)
    while len(seeds) < _MOST_CLUSTERS and gaps.max() > radius:
        seeds.append(gaps.argmax())
        distances = np.linalg.norm(embedded - embedded[seeds[-1]], axis=1)
        clusters[distances < gaps] = len(seeds) - 1
        gaps = np.minimum(gaps, distances)
    return np.array(seeds), clusters, gaps
