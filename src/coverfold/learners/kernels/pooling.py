"""Weighing pooled kernels against the networks, on rows that neither has seen."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.kernels.pooled import PooledKernels
from coverfold.learners.networks.ensemble import Chart, NetworkInput, NetworkMixture
from coverfold.manifolds import Manifold

_MOST_DIMS = 3  # In more, the cells are too coarse.
_DISTINCT = 0.9
_LEAST_GAIN = 0.02  # In mean log-likelihood. Less does not pay for slower sets.
_LEAST_NETWORKS = 0.02  # Their share, which keeps the density positive everywhere


class HeldOut:
    """The rows of every fold but its atoms, under the network that did not train on them."""

    def __init__(
        self, networks: NetworkMixture, given: NetworkInput, points: Array, folds: list[Array]
    ) -> None:
        self._networks, self._given = networks, given
        self._folds = [rows[~networks.manifold.is_atom(points[rows])] for rows in folds]
        self.rows = np.concatenate(self._folds)

    def log_density(self, points: Array) -> Array:
        """`(rows, k)` at points `(rows, k, *shape)`."""
        parts = np.split(points, np.cumsum([len(rows) for rows in self._folds]))
        return np.concatenate(
            [
                self._networks.log_density(self._networks.at(self._given.take(rows), only=k).charts, parts[k])
                for k, rows in enumerate(self._folds)
                if len(rows)
            ]
        )


def at_shared_points(networks: NetworkMixture, charts: Sequence[Chart], points: Array) -> Array:
    """`(m, k)`: every row's log-density at the same k points."""
    return networks.log_density(charts, np.broadcast_to(points, (len(charts[0].base), *points.shape)))


def suits_pooling(manifold: Manifold, points: Array) -> bool:
    """Whether to try. On a line, values that merely recur would turn a set into a comb."""
    if manifold.dim > 1:
        return manifold.dim <= _MOST_DIMS
    return len(np.unique(points[:5000], axis=0)) > _DISTINCT * len(points[:5000])


def fit_pooled(
    networks: NetworkMixture, scale: Array, points: Array, usual: Sequence[Chart], held: HeldOut, logs: Array
) -> tuple[PooledKernels | None, Array]:
    """The kernels, if they help, and the held-out rows' new `logs`. `usual` are some rows' mixtures."""
    manifold = networks.manifold
    place = partial(
        PooledKernels.place, manifold, scale, usual_logs=partial(at_shared_points, networks, usual)
    )
    is_used, is_held = ~manifold.is_atom(points), np.isin(np.arange(len(points)), held.rows)
    if not (trial := place(points[is_used & ~is_held])):
        return None, logs
    gates = trial.gates(
        held.log_density(np.broadcast_to(trial.landmarks, (len(logs), *trial.landmarks.shape)))
    )
    ratios = (
        trial.by_scale(gates, manifold.embed(points[held.rows]) / scale) * np.exp(-logs.clip(-300))[:, None]
    )
    shares = np.full(ratios.shape[1], 0.5 / ratios.shape[1])
    for _ in range(100):  # EM
        shares = (ratios * shares / (1 - shares.sum() + ratios @ shares)[:, None]).mean(axis=0)
        shares *= min(1, (1 - _LEAST_NETWORKS) / (shares.sum() + 1e-300))
    gains = np.log(1 - shares.sum() + ratios @ shares)
    if gains.mean() < max(_LEAST_GAIN, 2 * gains.std() / len(gains) ** 0.5):
        return None, logs
    # On a line most rows must gain. A heap on a round number would be a stray piece of many sets.
    if manifold.dim == 1 and np.median(gains) < 5 * _LEAST_GAIN:
        return None, logs
    pooled = place(points[is_used])
    return pooled and replace(pooled, shares=shares), logs + gains
