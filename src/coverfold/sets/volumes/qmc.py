"""Quasi-Monte Carlo draws of a standard Student t, in runs of any length, and the variance of a sum of them.

Along a run, the radius rises through its quantiles while the direction follows a low-discrepancy sequence.
In the plane that is a Fibonacci lattice, whose error in the area of a set falls as n^(−3/4).
"""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel
from coverfold.scores.drawing import sobol

_GOLDEN = (1 + math.sqrt(5)) / 2
_QUANTILES = 2**13


def directions(dim: int, n: int, seed: int) -> Array:
    """`(n, dim)` unit vectors, of which any consecutive few are evenly spread.

    Above two dimensions, n must be a power of two.
    """
    return (_directions if n * dim <= 2**16 else _directions.__wrapped__)(dim, n, seed)


def radii(dim: int, dof: float, counts: Array, seed: int) -> Array:
    """`(m, n)` radii for runs of lengths `counts`, `(m, runs)`, whose rows each add up to n."""
    out = np.empty((len(counts), counts[0].sum()))
    _interpolate_quantiles(
        _quantiles(dim, dof), np.ascontiguousarray(counts), (0.5 + seed * math.sqrt(2)) % 1, out
    )
    return out


def variance(dim: int, counts: Array, weights: Array) -> Array:
    """The variance of each row's sum of `weights`, from how neighbouring points differ."""
    out = np.zeros(len(counts))
    _add_differences(dim, np.ascontiguousarray(counts), np.ascontiguousarray(weights), out)
    return out


@lru_cache(maxsize=64)
def _directions(dim: int, n: int, seed: int) -> Array:
    if dim == 1:
        return (-1.0) ** np.arange(n)[:, None]
    if dim == 2:
        angles = 2 * np.pi * (np.arange(n) * _GOLDEN + seed * math.sqrt(3))
        return np.c_[np.cos(angles), np.sin(angles)]
    normal = special.ndtri(sobol(dim, n, seed))
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)


@lru_cache(maxsize=16)
def _quantiles(dim: int, dof: float) -> Array:
    return np.sqrt(dim * special.fdtri(dim, dof, (np.arange(_QUANTILES) + 0.5) / _QUANTILES))


@kernel
def _interpolate_quantiles(quantiles: Array, counts: Array, phase: float, out: Array) -> None:
    for i in range(counts.shape[0]):
        start = 0
        for count in counts[i]:
            offset, stride = (phase + start * _GOLDEN) % 1, len(quantiles) / max(count, 1)
            for j in range(count):
                at = min(max((j + offset) * stride - 0.5, 0.0), len(quantiles) - 1.0)
                k = min(int(at), len(quantiles) - 2)
                out[i, start + j] = quantiles[k] + (at - k) * (quantiles[k + 1] - quantiles[k])
            start += count


@kernel
def _add_differences(dim: int, counts: Array, weights: Array, out: Array) -> None:
    for i in range(counts.shape[0]):
        start = 0
        for run in range(counts.shape[1]):
            count = counts[i, run]
            # The variance is a factor times the squared differences. The last run is of independent points,
            # whose factor is 1/2. In the others, an edge that falls between two neighbours gives 1/12, which
            # is doubled to allow for edges that lie along the radius, and for runs that overlap.
            lag, factor = 1, 0.5
            if run < counts.shape[1] - 1:
                lag, factor = (2, 1 / 6) if dim <= 2 else (1, 0.5 - 1 / dim)
                before = 1
                # In the lattice, neighbours lie a Fibonacci number of places apart.
                while dim == 2 and 2 * lag * lag < count:
                    before, lag = lag, lag + before
            for j in range(start, start + count):
                outer = weights[i, j + lag] if j + lag < start + count else 0.0
                out[i] += factor * (weights[i, j] - outer) ** 2
            start += count
