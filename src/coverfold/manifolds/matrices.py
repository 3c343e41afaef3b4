"""Factors of many small matrices. Unlike LAPACK's, a bad matrix spoils only its own answer."""

from math import sqrt

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel
from coverfold.manifolds.batches import over_rows, stacked
from coverfold.manifolds.eigen import compose, eigh
from coverfold.manifolds.sphere_kernels import normalise


def transpose(matrices: Array) -> Array:
    """A transposed copy, which NumPy multiplies faster than a view."""
    return matrices.swapaxes(-1, -2).copy()


def cholesky(matrices: Array) -> tuple[Array, Array]:
    """The lower factors of LLᵀ and their inverses, which are huge if a matrix is not positive definite."""
    lower, inverse = np.zeros(matrices.shape), np.zeros(matrices.shape)
    _cholesky(stacked(matrices), stacked(lower), stacked(inverse))
    return lower, inverse


def invert(matrices: Array) -> tuple[Array, Array]:
    """Inverses, which are not finite where there is none, and absolute determinants."""
    inverses, sizes = np.array(matrices, order="C"), np.empty(matrices.shape[:-2])
    _invert(stacked(inverses), sizes.reshape(-1))
    return inverses, sizes


def polar(matrices: Array) -> Array:
    """The nearest matrices with orthonormal columns."""
    if matrices.shape[-1] == 1:
        return over_rows(normalise, matrices[..., 0], matrices.shape[-2:])
    values, rows = eigh(transpose(matrices) @ matrices)
    # Squaring loses the small singular values, so poorly conditioned matrices go to LAPACK.
    poor = (values <= 1e-3 * np.einsum("...i->...", values)[..., None] + 1e-100).any(axis=-1)
    nearest = matrices @ compose(1 / np.sqrt(np.maximum(values, 1e-100)), rows)
    if poor.any():
        left, _, right = np.linalg.svd(matrices[poor], full_matrices=False)
        nearest[poor] = left @ right
    return nearest


def complete(frames: Array) -> Array:
    """Orthogonal matrices that begin with these orthonormal columns, and vary smoothly with nearly all."""
    square = np.empty((*frames.shape[:-1], frames.shape[-2]))
    _complete(stacked(frames), stacked(square))
    return square


def skewness(frames: Array) -> Array:
    """How far the columns are from orthonormal: the largest entry of |XᵀX − I|."""
    sizes = np.empty(frames.shape[:-2])
    _skewness(stacked(frames), sizes.reshape(-1))
    return sizes


@kernel
def _cholesky(matrices: Array, lower: Array, inverse: Array) -> None:
    for i in range(len(matrices)):
        for a in range(matrices.shape[1]):
            for b in range(a + 1):
                rest = matrices[i, a, b]
                for c in range(b):
                    rest -= lower[i, a, c] * lower[i, b, c]
                if b < a:
                    lower[i, a, b] = rest * inverse[i, b, b]
                else:
                    lower[i, a, a] = sqrt(max(rest, 1e-16 * abs(matrices[i, a, a]), 1e-300))
            inverse[i, a, a] = 1 / lower[i, a, a]
            for b in range(a):
                rest = 0.0
                for c in range(b, a):
                    rest -= lower[i, a, c] * inverse[i, c, b]
                inverse[i, a, b] = rest * inverse[i, a, a]


@kernel
def _invert(matrices: Array, sizes: Array) -> None:
    """Gauss–Jordan elimination in place, with row pivoting."""
    n = matrices.shape[1]
    pivots = np.empty(n, np.int64)
    for i in range(len(matrices)):
        sizes[i] = 1.0
        for a in range(n):
            best = a
            for b in range(a + 1, n):
                if abs(matrices[i, b, a]) > abs(matrices[i, best, a]):
                    best = b
            pivots[a] = best
            sizes[i] *= abs(matrices[i, best, a])
            scale = 1 / matrices[i, best, a]
            matrices[i, best, a] = 1.0
            for c in range(n):
                entry = matrices[i, best, c]
                matrices[i, best, c] = matrices[i, a, c]
                matrices[i, a, c] = entry * scale
            for b in range(n):
                if b != a:
                    factor, matrices[i, b, a] = matrices[i, b, a], 0.0
                    for c in range(n):
                        matrices[i, b, c] -= factor * matrices[i, a, c]
        for a in range(n - 1, -1, -1):
            for b in range(n):
                matrices[i, b, a], matrices[i, b, pivots[a]] = matrices[i, b, pivots[a]], matrices[i, b, a]


@kernel
def _complete(frames: Array, square: Array) -> None:
    """Reflect each column in turn onto minus its axis. Never switching that sign is what keeps it smooth."""
    n, p = frames.shape[1], frames.shape[2]
    normal = np.empty(n)
    for i in range(len(frames)):
        for a in range(n):
            for b in range(n):
                square[i, a, b] = a == b
        for column in range(p):
            rest = 0.0
            for b in range(column, n):
                entry = 0.0
                for a in range(n):
                    entry += square[i, a, b] * frames[i, a, column]
                normal[b] = entry
                rest += entry * entry if b > column else 0.0
            height = normal[column]
            normal[column] = 1 + height if height >= 0 else rest / (1 - height)
            if height < 0 and rest < 1e-200:
                normal[column + 1] = rest = 1.0
            scale = 2 / (rest + normal[column] ** 2)
            for a in range(n):
                depth = 0.0
                for b in range(column, n):
                    depth += square[i, a, b] * normal[b]
                for b in range(column + 1, n):
                    square[i, a, b] -= scale * depth * normal[b]
                square[i, a, column] = frames[i, a, column]


@kernel
def _skewness(frames: Array, sizes: Array) -> None:
    for i in range(len(frames)):
        largest = 0.0
        for a in range(frames.shape[2]):
            for b in range(a + 1):
                product = -1.0 if a == b else 0.0
                for c in range(frames.shape[1]):
                    product += frames[i, c, a] * frames[i, c, b]
                largest = max(largest, abs(product))
        sizes[i] = largest
