"""Averages of a model's estimates over many points."""

from collections.abc import Iterable

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.regions.mean_model import Estimates


def average(parts: Iterable[tuple[Estimates, Array]], nodes: int) -> Estimates:
    """One estimate, from blocks of distinct points and their weights. It has a bias in each of the nodes."""
    totals: list[Array] = []
    for found, weights in parts:
        local = np.zeros((found.local.shape[1], nodes + 1))
        for total, own in zip(local, found.local.transpose(1, 0, 2) * weights[:, None], strict=True):
            total[:-1] = np.bincount(found.cells[:, :-1].ravel(), own[:, :-1].ravel(), nodes)
            total[-1] = own[:, -1] @ own[:, -1]
        sums = [np.tensordot(weights, part, 1) for part in (found.means, found.whitened, found.shared)]
        totals = [*map(np.add, totals, [*sums, local])] or [*sums, local]
    means, whitened, shared, local = (total[None] for total in totals)
    local[..., -1] **= 0.5
    return Estimates(means, whitened, np.ones((1, 1)), shared, local, np.arange(nodes + 1)[None])


def stack(averages: list[Estimates], overall: Estimates) -> Estimates:
    """Several averages together, each less the biases that the average over the training rows has too.

    The residuals sum to zero, so those biases cancel.
    """
    found = Estimates(*map(np.concatenate, zip(*averages, strict=True)))
    levels = found.whitened[:, :1, None] / overall.whitened[0, 0]
    found.local[..., :-1] -= levels * overall.local[..., :-1]
    found.cells[:, -1] += np.arange(len(averages))
    return found
