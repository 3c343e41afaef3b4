"""The array type, the checks that fitted state makes before a kernel trusts it, and careful arithmetic."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


def require(condition: object, claim: str) -> None:
    """Refuse fitted state of which `claim` is untrue."""
    if not condition:
        raise ValueError(f"inconsistent model: expected {claim}")


def require_array(name: str, array: Array, dtype: DTypeLike, *shape: int | None) -> None:
    """Require a type and a shape, in which `None` stands for any length."""
    if not (
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.ndim == len(shape)
        and all(wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True))
    ):  # Naming a type takes longer than the check.
        require(False, f"{name} to be a {np.dtype(dtype)} array of shape {shape}")


def require_indices(name: str, indices: Array, count: int) -> None:
    """Require every index to lie in [0, count)."""
    require(indices.size == 0 or (indices.min() >= 0 and indices.max() < count), f"{name} below {count}")


def require_constants(state: object, *names: str) -> None:
    """Require these attributes to be positive, and small enough to be the length of an array."""
    for name in names:
        require(0 < getattr(state, name) <= 4096, f"{name} above 0 and at most 4,096")


def times_rows(matrix: Array, rows: Array) -> Array:
    """`rows @ matrix.T`, a row at a time: one product for a batch would round by the batch's size."""
    return (matrix @ np.ascontiguousarray(rows)[..., None])[..., 0]


def safe_root(covariance: Array) -> Array:
    """The Cholesky factors of covariances that may be singular, whatever their coordinates' units."""
    variances = np.einsum("...ii->...i", covariance)[..., None]
    return np.linalg.cholesky(covariance + (1e-10 * variances + 1e-300) * np.eye(covariance.shape[-1]))


def root_mean_square(values: Array) -> Array:
    """That of each column, even where squares would overflow or vanish. A power of two changes no digit."""
    exponents = np.frexp(abs(values).max(axis=0))[1]
    return np.ldexp(np.sqrt((np.ldexp(values, -exponents) ** 2).mean(axis=0)), exponents)


def packed(array: Array, dtype: DTypeLike | None = None) -> Array:
    """In the one memory layout for which kernels are compiled: contiguous and writeable."""
    array = np.asarray(array, dtype)
    return array if array.flags.carray else np.array(array, order="C")


def recoded(keys: Array) -> Array:
    """Codes from 0 that stand for the distinct keys, in their order."""
    if (
        keys.dtype == np.int64
        and keys.ndim == 1
        and len(keys)
        and 0 <= keys.min() <= keys.max() < 4 * len(keys)
    ):
        return np.asarray((np.cumsum(np.bincount(keys) > 0) - 1)[keys])  # Several times as fast as sorting
    return np.unique(keys, return_inverse=True)[1]


def grouped(keys: Array) -> list[Array]:
    """The positions of the rows that share each key, in the order of the keys."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def subsample(count: int, most: int, rng: np.random.Generator) -> Array:
    """The positions, in order, of at most `most` of `count` rows."""
    return np.sort(rng.permutation(count)[:most])


def join_fields(parts: Iterable[Iterable[Array]], axis: int = 0) -> list[Array]:
    """Several tuples of arrays as one: their first arrays joined, then their second, and so on."""
    return [np.concatenate(arrays, axis=axis) for arrays in zip(*parts, strict=True)]
