"""Fitting an ensemble: the coordinates that its networks learn in, and the rows that each holds out."""

from functools import partial

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_workers
from coverfold.learners.covariance import MOST_FULL_DIMS, pooled_root
from coverfold.learners.effort import Effort
from coverfold.learners.folds import assign_folds, enough_clusters
from coverfold.learners.networks import network
from coverfold.learners.networks.ensemble import NetworkInput, NetworkMixture, output_count, with_bias
from coverfold.learners.networks.training import Member, best_weights, train
from coverfold.manifolds import Manifold

_SAMPLE_ROWS = 20_000
_HELD_OUT = 1500
_FIXED_MARGIN = 1.0  # The logarithm of a ratio of spreads


def folds(clusters: Array, networks: int, rng: np.random.Generator) -> list[Array]:
    """One array of rows a network: whole clusters if there are enough, and no row twice."""
    count = len(clusters)
    if count < 5:
        return [np.arange(0)]
    clusters = enough_clusters(clusters)
    parts = min(5 if count < 500 else max(10, count // _HELD_OUT), clusters.max() + 1)
    part = assign_folds(clusters, parts, rng)
    chosen = [np.flatnonzero(part == k) for k in range(min(networks, parts))]
    return [rows[:: 1 + len(rows) // (2 * _HELD_OUT)] for rows in chosen]


def fit_networks(
    manifold: Manifold,
    given: NetworkInput,
    points: Array,
    is_outlier: Array,
    folds: list[Array],
    effort: Effort,
    rng: np.random.Generator,
    n_jobs: int | None,
    is_predicted: bool,
) -> NetworkMixture:
    """One network for each fold, which it never trains on, stopped when they do best there.

    Outliers are learnt from, but only the fixed chart is laid out to reach them. If the centres are
    another model's, the response `is_predicted`.
    """
    dim, is_atom = manifold.dim, manifold.is_atom(points)
    every = np.flatnonzero(~is_atom | is_atom.all())
    every = every[:: 1 + len(every) // _SAMPLE_ROWS]
    inliers = every[~is_outlier[every] | is_outlier[every].all()]
    anchor = manifold.project(manifold.embed(points[inliers]).mean(axis=0, keepdims=True))
    wraps = np.isfinite(manifold.tangent_periods)
    least = 1e-9 * manifold.tangent_scale(points[every])
    # A fixed chart must fit about as well as a moving one. In Euclidean space it always can.
    margin = 0 if is_predicted else np.inf if manifold.is_euclidean else _FIXED_MARGIN
    fixed, moving = (manifold.log(base, points[inliers]) for base in (anchor, given.centres[inliers]))
    ratios = (abs(fixed).mean(axis=0) + least) / (abs(moving).mean(axis=0) + least)
    is_fixed = bool(np.log(ratios).mean() < margin)
    coordinates, log_jacobians = np.empty((len(points), 2, dim)), np.empty((len(points), 2))
    bases, floors = np.empty((2, dim, dim)), np.empty(2)
    periods = np.zeros((2, dim))
    charts = (given.centres, given.roots), (anchor if is_fixed else given.centres, None)
    for chart, (base, roots) in enumerate(charts):
        v, usual = manifold.log(base, points), (inliers, every)[chart]
        jacobians = manifold.volume_density(base, v)
        floors[chart] = max(np.quantile(jacobians[usual], 0.02), 1e-3 * jacobians[usual].max(), 1e-100)
        log_jacobians[:, chart] = np.log(np.maximum(jacobians, floors[chart]))
        if roots is None:
            bases[chart] = pooled_root(v[usual], least, diagonal=bool(wraps.any()))
            periods[chart, wraps] = (manifold.tangent_periods / np.diag(bases[chart]))[wraps]
        else:
            v = np.linalg.solve(roots, v[..., None])[..., 0]
            log_jacobians[:, chart] += _log_diagonal(roots)
            bases[chart] = pooled_root(v[usual], np.full(dim, 1e-9))
        coordinates[:, chart] = v @ np.linalg.inv(bases[chart]).T
    log_jacobians += _log_diagonal(bases)
    correlated = dim <= MOST_FULL_DIMS
    counts = effort.components if correlated and len(points) > 300 else (1, 1 + correlated)
    if not is_fixed:  # The first chart then has the tails to describe, and the second has little to add.
        counts = max(counts[0], 2), 1 if counts[0] == 1 else min(counts[1], 2)
    gains = _gains(given.inputs[inliers], coordinates[inliers, 0])
    data = network.TrainingData(
        with_bias(given.inputs * gains),
        coordinates.clip(-1e4, 1e4).astype(np.float32),
        (log_jacobians - log_jacobians[:, :1]).astype(np.float32),
        is_atom,
        np.repeat(np.arange(2), counts),
        periods.astype(np.float32),
    )
    outputs = output_count(counts, dim, correlated=correlated)
    ends = network.layer_sizes(data.inputs.shape[1], effort.hidden, outputs)
    members = [Member(fold, int(rng.integers(2**62))) for fold in folds]
    weights = best_weights(map_workers(partial(train, data, ends, effort, is_fixed), members, n_jobs))
    fitted = anchor if is_fixed else None, bases, floors, counts, gains, ends, weights
    return NetworkMixture(manifold, *fitted, bool(is_atom.any()), network.DEGREES, network.LOG_SCALE_LIMIT)


def _gains(inputs: Array, errors: Array) -> Array:
    """Factors that bring an input up to unit size if it clearly correlates with the errors or their size.

    Inputs come scaled by their effect on the mean, which says nothing of the spread.
    """

    def standard(columns: Array) -> Array:
        return (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-9)

    errors, columns = errors.clip(-3, 3), standard(inputs)
    targets = standard(np.c_[errors, abs(errors), abs(errors).mean(axis=1)])
    chi_squares = [(part.T @ targets) ** 2 / len(errors) for part in (columns, standard(abs(columns)))]
    significance = (np.max(chi_squares, axis=(0, 2)) / 15 - 1).clip(0, 1)
    return np.clip(significance / (inputs.std(axis=0) + 1e-9), 1, 50)


def _log_diagonal(roots: Array) -> Array:
    return np.log(np.einsum("...ii->...i", roots)).sum(axis=-1)
