"""Independent draws from mixtures of Student t's and Gaussians in a Euclidean space."""

from collections.abc import Sequence

import numpy as np

from coverfold.compute.arrays import Array, packed, require_array
from coverfold.compute.jit import kernel


def flat_draws(
    shares: Array, means: Array, roots: Array, widths: Array, dof: int, n: int, seeds: Sequence[int]
) -> Array:
    """`(m, n, dim)` draws, of which the first do not depend on n.

    A row's first components are t's, with even `dof` and Cholesky `roots`. The rest are Gaussians, with
    `widths` along the axes.
    """
    shares, means, roots, widths = (packed(a, float) for a in (shares, means, roots, widths))
    m, count, dim = means.shape
    require_array("shares", shares, np.float64, len(seeds), count)
    require_array("roots", roots, np.float64, m, None, dim, dim)
    require_array("widths", widths, np.float64, len(seeds), count - roots.shape[1], dim)
    states, draws = np.array([int(seed) % 2**64 for seed in seeds], np.uint64), np.empty((m, n, dim))
    _draw(shares.cumsum(axis=1), means, roots, dof, widths, states, draws)
    return draws


@kernel
def _uniform(states: Array, i: int) -> float:
    """SplitMix64. It needs no setting up, where a NumPy generator for each row costs more than its draws."""
    states[i] += np.uint64(0x9E3779B97F4A7C15)
    bits = states[i]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def _draw(
    edges: Array, means: Array, roots: Array, dof: int, widths: Array, states: Array, out: Array
) -> None:
    students, dim = roots.shape[1], out.shape[2]
    for i in range(len(out)):
        spare, has_spare = 0.0, False
        for j in range(out.shape[1]):
            pick, k, left = _uniform(states, i) * edges[i, -1], 0, edges.shape[1]
            while left > 1:
                half = left // 2
                k, left = k + half * (edges[i, k + half - 1] <= pick), left - half
            for a in range(dim):
                if not has_spare:  # Box and Muller's method gives Gaussians in pairs.
                    radius, angle = np.sqrt(-2 * np.log(_uniform(states, i))), 2 * np.pi * _uniform(states, i)
                    out[i, j, a], spare = radius * np.cos(angle), radius * np.sin(angle)
                else:
                    out[i, j, a] = spare
                has_spare = not has_spare
            if k >= students:
                for a in range(dim):
                    out[i, j, a] = means[i, k, a] + widths[i, k - students, a] * out[i, j, a]
                continue
            product = 1.0
            for _ in range(dof // 2):
                product *= _uniform(states, i)
            stretch = np.sqrt(dof / (-2 * np.log(product)))
            for a in range(dim - 1, -1, -1):
                step = 0.0
                for b in range(a + 1):
                    step += roots[i, k, a, b] * out[i, j, b]
                out[i, j, a] = means[i, k, a] + stretch * step
