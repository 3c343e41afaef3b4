"""Broadcast batches laid out as the kernels want them."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array, packed

# Slack at the edge of a chart, so that the logarithm of a point on the edge keeps its volume density.
EDGE = 1e-9


def batch_shape(array: Array, rank: int) -> tuple[int, ...]:
    """The axes before the last `rank`."""
    return array.shape[: array.ndim - rank]


def flatten(array: Array, rank: int) -> Array:
    """The last `rank` axes as one."""
    shape, split = array.shape, array.ndim - rank
    return array.reshape(*shape[:split], prod(shape[split:]))


def norm(vectors: Array) -> Array:
    """Lengths along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def by_column(operation: np.ufunc, a: Array, b: Array) -> Array:
    """`operation(a, b)`. NumPy is several times faster down a column than along short rows that broadcast."""
    if a.shape == b.shape or not 1 < a.shape[-1] <= 4 or a.size + b.size < 1500:
        return operation(a, b)
    if a.ndim + b.ndim == 3:  # One point and a list of them.
        out = np.empty(a.shape if a.ndim == 2 else b.shape)
        operation(a.T.reshape(a.shape[-1], -1), b.T.reshape(b.shape[-1], -1), out=out.T, order="C")
        return out
    out = np.empty(np.broadcast(a, b).shape)
    for column in range(a.shape[-1]):
        operation(a[..., column], b[..., column], out=out[..., column])
    return out


def stacked(matrices: Array) -> Array:
    """Matrices along one batch axis, packed. It is a view if they were packed already."""
    return packed(matrices).reshape(-1, *matrices.shape[-2:])


def irregular(*shape: int) -> Array:
    """Fixed numbers from −1 to 1 with no pattern, which point in no special direction."""
    return np.sin(np.arange(1.0, prod(shape) + 1) ** 2).reshape(shape)


def for_each_base(values: Array, base: Array, rank: int) -> Array:
    """Values that do not depend on the base points, repeated over their batch."""
    if base.ndim == rank:
        return values[()]
    shape = np.broadcast_shapes(values.shape, batch_shape(base, rank))
    return (values if shape == values.shape else np.broadcast_to(values, shape).copy())[()]


def over_rows(run: Callable[..., None], rows: Array, shape: tuple[int, ...], *constants: Any) -> Array:
    """Call `run(rows (n, a), out (n, b), *constants)` on flat rows; each result has `shape`."""
    batch = rows.shape[:-1]
    out = np.empty((prod(batch), prod(shape)))
    run(packed(rows).reshape(len(out), rows.shape[-1]), out, *constants)
    return out.reshape(batch + shape)[()]


def over_pairs(
    run: Callable[..., None], bases: Array, rows: Array, shape: tuple[int, ...], *constants: Any
) -> Array:
    """Call `run(bases (m, a), rows (m, k, b), out (m, k, c), *constants)` on flat rows that broadcast.

    Trailing batch axes along which the base stays the same become k, so work on a base is done once.
    """
    batch = rows.shape[:-1]
    split = bases.ndim - 1
    if split and bases.shape[:-1] != batch:
        batch = np.broadcast_shapes(bases.shape[:-1], batch)
        own = (1,) * (len(batch) + 1 - bases.ndim) + bases.shape[:-1]
        split = max((axis + 1 for axis, length in enumerate(own) if length != 1), default=0)
        bases = _stretch(bases.reshape(own[:split] + bases.shape[-1:]), batch[:split])
        rows = _stretch(rows, batch)
    m, k = prod(batch[:split]), prod(batch[split:])
    out = np.empty((m, k, prod(shape)))
    bases, rows = packed(bases).reshape(m, bases.shape[-1]), packed(rows).reshape(m, k, rows.shape[-1])
    run(bases, rows, out, *constants)
    return out.reshape(batch + shape)[()]


def _stretch(rows: Array, batch: tuple[int, ...]) -> Array:
    return rows if rows.shape[:-1] == batch else np.broadcast_to(rows, batch + rows.shape[-1:])
