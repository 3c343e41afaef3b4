"""Users' values as float arrays, and the errors that say where they are wrong."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError

# A point this near to the manifold is a rounded point of it.
ROUNDING = 2e-3

_FLOAT = np.dtype(float)

Index = tuple[int, ...]


class PointError(InputError):
    """A point that a manifold refuses.

    Parameters
    ----------
    index
        Where the point lies in the batch, with a number for each axis. The first is its `row`.
    cause
        What is wrong with it.
    column
        The position in the flattened point of the value at fault, if one is.

    Examples
    --------
    >>> str(PointError((4,), "a share is negative", 1))
    'row 4, column 1: a share is negative'
    """

    def __init__(self, index: Index, cause: str, column: int | None = None) -> None:
        super().__init__(cause, index[0] if index else 0, column=column)
        self.index = index
        if len(index) > 1:
            self.row_name = f"row {index}"


def refuse(bad: Array, cause: Callable[[Index], str], column: int | None = None) -> None:
    """Raise for the first row that is `bad`."""
    if bad.any():
        row = _first(bad)
        raise PointError(row, cause(row), column)


def refuse_far(gaps: Array, what: str) -> None:
    """Refuse points that are further from the manifold than rounding explains."""
    if (is_far := np.logical_not(gaps <= ROUNDING)).any():
        row = _first(is_far)
        excess = f": it is off by {gaps[row]:.3g}, and rounding explains {ROUNDING}"
        raise PointError(row, f"the point is not {what}{excess if np.isfinite(gaps[row]) else ''}")


def refuse_non_finite(values: Array, rank: int) -> None:
    """Refuse NaN and infinity in points of `rank` axes."""
    if not (finite := np.isfinite(values)).all():
        index = _first(~finite)
        cause = "the value is missing (NaN)" if np.isnan(values[index]) else "infinity is not a value"
        raise _error_at(index, values.shape, rank, cause)


def as_floats(values: Any, shape: Index) -> Array:
    """A float64 array that ends in `shape`, and may be the caller's own. Matrices may come flattened."""
    array = values if type(values) is np.ndarray and values.dtype is _FLOAT else _convert(values, shape)
    if not shape or array.shape[-len(shape) :] == shape:
        return array
    if len(shape) > 1 and array.shape[-1:] == (prod(shape),):
        return array.reshape(array.shape[:-1] + shape)
    raise ValueError(f"expected rows of shape {shape}, but got an array of shape {array.shape}")


def as_rows(values: Any, shape: Index) -> Any:
    """Values whose first axis is known to count points, in a form that says so whatever their number.

    Otherwise one number would pass for a whole point of shape `(1,)`, and an empty list for no shape.
    """
    if isinstance(values, list | tuple) and not values:
        return np.empty((0, *shape))
    if not shape or prod(shape) > 1:
        return values
    array = as_floats(values, ())
    return array.reshape(-1, *shape) if array.ndim and array.size == len(array) else array


def set_fields(manifold: object, **fields: Any) -> None:
    """Put the fields of a frozen manifold in their plain form, so that equal manifolds compare equal."""
    vars(manifold).update(fields)


def _convert(values: Any, shape: Index) -> Array:
    if hasattr(values, "as_matrix"):  # SciPy's rotations and rigid transforms
        return np.asarray(values.as_matrix(), dtype=float)
    if isinstance(values, list | tuple) and values and all(hasattr(value, "as_matrix") for value in values):
        values = [value.as_matrix() for value in values]
    if hasattr(values, "toarray"):
        raise ValueError("points cannot be a sparse matrix; call its toarray()")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise _ragged(values) from error
    if hasattr(values, "columns") and shape == () and array.shape[1:] == (1,):
        array = array[:, 0]
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: points must be real numbers")
    if array.dtype.kind in "mM":
        raise ValueError("points must be numbers, not dates or durations")
    if array.dtype.kind not in "biuf":
        array = _from_objects(np.asarray(values, dtype=object).reshape(array.shape), len(shape))
    array = array.astype(float, copy=False)
    return np.where(values.mask, np.nan, array) if isinstance(values, np.ma.MaskedArray) else array


def _from_objects(objects: Array, rank: int) -> Array:
    if (
        objects.ndim == 1
        and len(objects)
        and all(np.ndim(value) or hasattr(value, "as_matrix") for value in objects)
    ):
        return _convert(list(objects), ())  # A column whose cells are whole points.
    numbers = np.empty(objects.shape)
    for index, value in np.ndenumerate(objects):
        if isinstance(value, str | bytes):
            raise _error_at(index, objects.shape, rank, f"{value!r} is text, not a number")
        if isinstance(value, complex):
            raise _error_at(index, objects.shape, rank, f"{value!r} is complex, not a real number")
        try:
            numbers[index] = np.nan if value is None or type(value).__name__ == "NAType" else float(value)
        except TypeError as error:
            raise _error_at(index, objects.shape, rank, f"{value!r} is not a number") from error
    return numbers


def _ragged(rows: Any) -> PointError:
    shapes = [np.asarray(row, dtype=object).shape for row in rows]
    row = next((i for i, shape in enumerate(shapes) if shape != shapes[0]), 0)
    return PointError((row,), f"the rows differ in shape: this one has {shapes[row]}, the first {shapes[0]}")


def _error_at(index: Index, shape: Index, rank: int, cause: str) -> PointError:
    split = max(len(shape) - rank, min(len(shape) - 1, 1), 0)
    if not rank or not shape:
        return PointError(index, cause)
    return PointError(index[:split], cause, int(np.ravel_multi_index(index[split:], shape[split:])))


def _first(flags: Array) -> Index:
    return tuple(int(i) for i in np.unravel_index(np.argmax(flags), flags.shape))
