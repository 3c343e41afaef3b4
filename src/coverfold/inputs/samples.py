"""Several predictions for each row: an ensemble's members, particles, hypotheses or draws."""

from contextlib import suppress
from math import prod
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError, refuse_rows
from coverfold.inputs.covariates import unmasked
from coverfold.inputs.labelled import Labels, is_labelled
from coverfold.manifolds import Manifold, PointError, edges
from coverfold.manifolds.batches import flatten


class Samples:
    """A model's own uncertainty, as several points a row. Pass it wherever predictions go.

    Parameters
    ----------
    points
        `(rows, members, *shape)`; a list of each row's members; or an xarray `DataArray` or `Dataset`.
        A member with a NaN is missing.
    weights
        `(rows, members)`, or `(members,)` for all rows. They need not sum to 1, nor be well calibrated.
    member
        The dimension of a labelled array that runs over members, unless it has a usual name.

    Attributes
    ----------
    points, weights
        The same, as arrays. Indexing gives some of the rows.

    Examples
    --------
    >>> ensemble = cf.Samples(10 * X[:, :1] + rng.normal(1, 0.3, (200, 20)))
    >>> cf.conformalize(None, ensemble, y).predict_interval(ensemble[:3]).shape
    (3, 2)
    """

    points: Array
    weights: Array | None

    def __init__(self, points: Any, weights: Any = None, *, member: str | None = None) -> None:
        self._labels = Labels.of(points, weights, member) if is_labelled(points) else None
        if self._labels:
            points, weights = self._labels.arrays()
        elif member is not None:
            raise ValueError("member names a dimension of an xarray object; elsewhere, members come second")
        self.points, self.weights = _padded(points, np.nan, "points"), None
        if self.points.ndim < 2 or not self.points.shape[1]:
            raise ValueError(f"samples have shape {self.points.shape}, but need (rows, members, *shape)")
        if weights is not None:
            shape, weights = self.points.shape[:2], _padded(weights, 0.0, "weights")
            if weights.shape not in (shape, shape[1:]):
                raise ValueError(
                    f"weights have shape {weights.shape}, but the samples need {shape} or {shape[1:]}"
                )
            self.weights = np.broadcast_to(weights, shape)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[rows])
        return type(self)(self.points[rows], None if self.weights is None else self.weights[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.weights is not None:
            raise TypeError("weighted Samples are no plain array; take their points and weights")
        return np.array(self.points, dtype, copy=copy)

    def __repr__(self) -> str:
        weighted = "" if self.weights is None else " weighted"
        return f"<Samples: {len(self):,} rows of {self.points.shape[1]:,}{weighted} members>"


def as_samples(predicted: Any, shape: tuple[int, ...] | None) -> Any:
    """`Samples`, if the predictions are that or have a dimension of members. A point has this `shape`."""
    if is_labelled(predicted) and Labels.member_of(predicted):
        predicted = Samples(predicted)
    own = predicted._labels if isinstance(predicted, Samples) else None
    if own and (labels := own.with_points(shape)) is not own:
        predicted = Samples(*labels.arrays())
        predicted._labels = labels
    return predicted


def aligned(predicted: Any, values: Any, name: str) -> Any:
    """A labelled array with one entry for each of the predictions' rows. Anything else stays as it is."""
    labels = predicted._labels if isinstance(predicted, Samples) else None
    return labels.align(values, name) if labels and is_labelled(values) else values


def joined(*parts: Samples) -> Samples:
    """The rows of them all, which have as many members."""
    weights = [part.weights for part in parts if part.weights is not None]
    points = np.concatenate([part.points for part in parts])
    return Samples(points, np.concatenate(weights) if weights else None)


def read_samples(manifold: Manifold, samples: Samples) -> tuple[Array, Array]:
    """Checked members, and weights that sum to 1. A missing member is a copy of another, with no weight."""
    values, (count, width) = samples.points, samples.points.shape[:2]
    if values.shape[2:] != manifold.shape:
        with suppress(ValueError):  # A manifold may take other forms, such as a pose's top three rows.
            values = manifold._points(values)
    if prod(values.shape[2:]) != prod(manifold.shape):
        raise ValueError(
            f"samples have shape {values.shape}, but points of {manifold!r} need (rows, members"
            f"{''.join(f', {size}' for size in manifold.shape)})"
        )
    is_there = ~np.isnan(flatten(values, values.ndim - 2)).any(axis=2)
    weights = np.where(is_there, 1.0 if samples.weights is None else samples.weights, 0.0)
    if len(wrong := np.argwhere(~(np.isfinite(weights) & (weights >= 0)))):
        cause = f"member {wrong[0, 1]} has the weight {weights[*wrong[0]]}, which is not from 0 up"
        raise InputError(cause, wrong[0, 0], "samples")
    refuse_rows(
        ~weights.any(axis=1), "every member is missing, or has no weight; leave the row out", "samples"
    )
    places = np.where(weights > 0, np.arange(width), weights.argmax(axis=1)[:, None])
    values = values[np.arange(count)[:, None], places].reshape(count * width, *manifold.shape)
    try:
        points = edges.nearest(manifold, edges.without_edges(manifold).validate(values), rounds=False)
    except PointError as error:
        row = error.row or 0
        raise InputError(f"member {places.flat[row]}: {error.cause}", row // width, "samples") from None
    weights = weights / weights.max(axis=1, keepdims=True)
    totals = np.sort(weights).sum(axis=1, keepdims=True)  # The members' order must not change its rounding.
    return points.reshape(count, width, *manifold.shape), weights / totals


def _padded(values: Any, filler: float, name: str) -> Array:
    """Floats. The rows of a list may have different lengths."""
    if isinstance(values, list | tuple) and values and all(hasattr(row, "__len__") for row in values):
        rows = [_floats(row, name) for row in values]
        longest = max(rows, key=len)
        padded = np.full((len(rows), *longest.shape), filler)
        for at, row in enumerate(rows):
            if len(row) and row.shape[1:] != longest.shape[1:]:
                raise InputError(f"a member has shape {row.shape[1:]}, and not {longest.shape[1:]}", at, name)
            padded[at, : len(row)] = row.reshape(len(row), *longest.shape[1:])
        return padded
    return _floats(values, name)


def _floats(values: Any, name: str) -> Array:
    values = values.as_matrix() if hasattr(values, "as_matrix") else values  # SciPy's rotations and poses
    try:
        return unmasked(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the samples' {name} must be numbers: {error}") from None
