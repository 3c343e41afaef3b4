"""Responses as checked points. Their columns are matched by name, as the covariates' are."""

from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.inputs.covariates import as_frame
from coverfold.inputs.labels import LabelIndex
from coverfold.manifolds import Euclidean, Manifold
from coverfold.manifolds.reading import as_floats, as_rows

Names = tuple[str, ...] | None


def read_responses(manifold: Manifold | None, y: Any) -> tuple[Manifold, Array]:
    """The manifold as these responses use it, and the responses as checked points, one a row."""
    if manifold is None:
        shape = np.asarray(y).shape
        if len(shape) not in (1, 2):
            raise ValueError(f"y has shape {shape}: without a manifold it must be numbers or rows of numbers")
        manifold = Euclidean(*shape[1:])
    elif not isinstance(manifold, Manifold):
        raise ValueError(f"manifold must be a manifold, such as coverfold.Sphere(2); got {manifold!r}")
    manifold = manifold.adapt(y)
    return manifold, read_points(manifold, y)


def read_with_gaps(manifold: Manifold | None, y: Any, *, adapts: bool = True) -> tuple[Manifold, Array]:
    """The same, where a row that holds NaN is a gap, and comes back as NaN throughout."""
    shape = getattr(manifold, "shape", ())
    values = np.array(as_floats(as_rows(y, shape), shape), ndmin=1)
    is_gap = are_gaps(values)
    if is_gap.all():
        raise ValueError("y has no responses: every row is missing, or there are none")
    values[is_gap] = values[is_gap.argmin()]  # So that a message still names the right row
    if adapts or manifold is None:
        manifold, points = read_responses(manifold, values)
    else:
        points = read_points(manifold, values)
    points[is_gap] = np.nan
    return manifold, points


def are_gaps(points: Array) -> Array:
    """Which rows hold NaN."""
    return np.asarray(np.isnan(points).any(axis=tuple(range(1, points.ndim))))


def read_points(manifold: Manifold, y: Any, name: str = "y") -> Array:
    """Checked points, one a row."""
    points = manifold.validate(as_rows(y, manifold.shape))
    if points.ndim != len(manifold.shape) + 1:
        raise ValueError(
            f"{name} has shape {points.shape}, but needs one point of shape {manifold.shape} a row"
        )
    return points


def names_of(y: Any) -> Names:
    """The names of a frame's columns, if it has several."""
    columns = [] if (frame := as_frame(y)) is None else frame.columns
    return tuple(map(str, columns)) if len(columns) > 1 else None


def by_name(y: Any, names: Names, argument: str = "y") -> Any:
    """A frame's columns, or one row of it, in the order of `names`. Other names go by position."""
    if names is None:
        return y
    frame = as_frame(y)
    keys = list(getattr(y, "keys", tuple)()) if frame is None else frame.columns
    places = LabelIndex(list(map(str, keys))).codes(names).tolist()
    if min(places) >= 0 and len(set(places)) == len(names):
        return [y[keys[j]] for j in places] if frame is None else frame[:, places].to_native()
    # Whole numbers are only the positions that the columns once had.
    if moved := [name for j, name in enumerate(names) if places[j] not in (-1, j) and not name.isdigit()]:
        raise ValueError(
            f"{argument} has the columns {keys}, but fit saw {list(names)}, with {moved[0]!r} in another "
            "place; give them the same names"
        )
    return y
