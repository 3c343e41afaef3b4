"""Eigenvalues of many small symmetric matrices, and functions of those matrices."""

from collections.abc import Callable
from math import copysign, sqrt

import numpy as np

from coverfold.compute.arrays import Array, packed
from coverfold.compute.jit import kernel
from coverfold.manifolds.batches import stacked

_LANES = 64  # Matrices turned together, so that the processor works on several at once.
_LARGEST = 12  # Beyond this size LAPACK is faster.


def eigh(matrices: Array, *, vectors: bool = True) -> tuple[Array, Array]:
    """Eigenvalues in no set order, and eigenvectors as rows if they are wanted."""
    n = matrices.shape[-1]
    if n > _LARGEST:
        if not vectors:
            return np.linalg.eigvalsh(matrices), np.empty(0)
        values, columns = np.linalg.eigh(matrices)
        return values, columns.swapaxes(-1, -2)
    stack = stacked(matrices)
    values, rows = np.empty((len(stack), n)), np.empty((len(stack), n if vectors else 0, n))
    _jacobi(stack, values, rows)
    return values.reshape(matrices.shape[:-1]), rows.reshape(matrices.shape[:-2] + rows.shape[1:])


def eigenvalues(matrices: Array) -> Array:
    """Eigenvalues in no set order."""
    return eigh(matrices, vectors=False)[0]


def compose(values: Array, rows: Array) -> Array:
    """The symmetric matrices with these eigenvalues and eigenvectors."""
    out = np.empty(rows.shape)
    _compose(packed(values).reshape(-1, values.shape[-1]), stacked(rows), stacked(out))
    return out


def apply(function: Callable[[Array], Array], matrices: Array) -> Array:
    """A function of symmetric matrices, through their eigenvalues."""
    values, rows = eigh(matrices)
    return compose(function(values), rows)


@kernel
def _compose(values: Array, rows: Array, out: Array) -> None:
    n = rows.shape[2]
    for i in range(len(values)):
        for a in range(n):
            for b in range(a, n):
                total = 0.0
                for c in range(n):
                    total += values[i, c] * rows[i, c, a] * rows[i, c, b]
                out[i, a, b] = out[i, b, a] = total


@kernel
def _jacobi(matrices: Array, values: Array, rows: Array) -> None:
    """Cyclic Jacobi on upper triangles. A finished matrix turns by exactly zero, so lanes are independent."""
    n, wanted = matrices.shape[1], rows.shape[1]
    work, turn = np.empty((2 * n * n, _LANES)), np.empty((2, _LANES))
    for start in range(0, len(matrices), _LANES):
        lanes = min(_LANES, len(matrices) - start)
        for p in range(n):
            for q in range(n):
                for lane in range(lanes):
                    work[p * n + q, lane] = matrices[start + lane, p, q]
                    work[(n + p) * n + q, lane] = p == q
        for _ in range(40):
            turned = 0
            for p in range(n):
                for q in range(p + 1, n):
                    if _annul(work[p * n + p], work[q * n + q], work[p * n + q], turn, lanes):
                        turned += 1
                        for r in range(n + wanted):
                            if r >= n:
                                first, second = (n + p) * n + r - n, (n + q) * n + r - n
                            else:
                                first, second = min(p, r) * n + max(p, r), min(q, r) * n + max(q, r)
                            if r != p and r != q:
                                _rotate(work[first], work[second], turn, lanes)
            if not turned:
                break
        for lane in range(lanes):
            for p in range(n):
                values[start + lane, p] = work[p * n + p, lane]
                for q in range(wanted):
                    rows[start + lane, p, q] = work[(n + p) * n + q, lane]


@kernel
def _annul(pp: Array, qq: Array, pq: Array, turn: Array, lanes: int) -> int:
    """Find the turns that zero an entry, and count the lanes that need one."""
    needed = 0
    for lane in range(lanes):
        needed += pq[lane] ** 2 > 1e-32 * abs(pp[lane] * qq[lane]) + 1e-300
    if needed:
        for lane in range(lanes):
            a, b, off = pp[lane], qq[lane], pq[lane]
            half = 0.5 * (b - a)
            tangent = off / (half + copysign(sqrt(half * half + off * off), half))
            large = off**2 > 1e-32 * abs(a * b) + 1e-300
            tangent = tangent if large else 0.0
            cosine = 1 / sqrt(1 + tangent * tangent)
            turn[0, lane], turn[1, lane] = cosine, tangent * cosine
            pp[lane], qq[lane], pq[lane] = a - tangent * off, b + tangent * off, 0.0 if large else off
    return needed


@kernel
def _rotate(first: Array, second: Array, turn: Array, lanes: int) -> None:
    for lane in range(lanes):
        a, b, cosine, sine = first[lane], second[lane], turn[0, lane], turn[1, lane]
        first[lane], second[lane] = cosine * a - sine * b, sine * a + cosine * b
