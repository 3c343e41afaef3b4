"""Prediction sets, as every estimator returns them."""

import math
from collections.abc import Callable, Iterator
from copy import copy
from numbers import Integral
from typing import Any, Self, overload

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.conformal.shapes import Shapes
from coverfold.conformal.volume import log_volumes
from coverfold.inputs.checks import check_lengths
from coverfold.inputs.estimator import read_points
from coverfold.manifolds.base import Manifold

__all__ = ["PredictionSet", "PredictionSets", "Shapes"]

_MEASURED_AT_ONCE = 64
_POINTS_AT_ONCE = 8192


class PredictionSets:
    """One prediction set a row. Nothing is computed until it is asked for, and then block by block.

    An estimator passes `shapes`, which turns an array of keys into the `Shapes` of those sets, and `keys`,
    one integer a row: `np.arange(m)` as a rule. Rows with the same key, such as a cell's number, share one
    set, which is measured once. `shapes` is called from several threads, with up to `block_size` keys,
    ascending and perhaps repeated. It should hold the fitted state and its own copy of the queries, and
    not the estimator, which may be fitted again.
    """

    def __init__(
        self,
        manifold: Manifold,
        confidence_level: float,
        shapes: Callable[[Array], Shapes],
        keys: Array,
        *,
        n_jobs: int | None = -1,
        block_size: int = 1024,
    ) -> None:
        self.manifold, self.confidence_level = manifold, confidence_level
        self._shapes, self._keys = shapes, np.array(keys, dtype=np.int64)
        self._n_jobs, self._block_size = n_jobs, block_size

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator["PredictionSet"]:
        return (self[row] for row in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> "PredictionSet": ...
    @overload
    def __getitem__(self, index: slice | Array | list[int] | list[bool]) -> Self: ...
    def __getitem__(self, index: Any) -> "PredictionSet | Self":
        """One set for a whole number; a batch for a slice, a mask or an array of positions."""
        if isinstance(index, Integral):
            return PredictionSet(self[[int(index)]])
        if not isinstance(index, slice):
            index = np.asarray(index)
            if index.ndim != 1:
                raise IndexError("sets are indexed by a number, a slice, a mask or a list of positions")
            index = index if len(index) else slice(0)
        chosen = copy(self)
        chosen._keys = self._keys[index]
        return chosen

    def contains(self, y: Any) -> Array:
        """Whether each row's set holds that row's point."""
        points = read_points(self.manifold, y)
        check_lengths(sets=len(self), y=len(points))
        order, inside = np.argsort(self._keys, kind="stable"), np.empty(len(self), bool)

        def test(block: slice) -> Array:
            return self._shapes(self._keys[order[block]]).contains(points[order[block], None])[:, 0]

        if len(self):
            inside[order] = map_blocks(test, len(self), self._block_size, self._n_jobs)
        return inside

    def volume(self) -> Array:
        """Each set's volume, within 2%. Angles count in radians."""
        logs = self.log_volume()
        with np.errstate(over="ignore"):
            return np.where(logs == math.log(self.manifold.volume), self.manifold.volume, np.exp(logs))

    def log_volume(self) -> Array:
        """The logarithms of the volumes, which stay finite in many dimensions."""
        return self._each(log_volumes)

    def _each(self, read: Callable[[Shapes], Array]) -> Array:
        """What `read` says of each row's set, asking once for each distinct set."""
        if not len(self):
            return np.empty(0)
        keys, positions = np.unique(self._keys, return_inverse=True)
        size = min(self._block_size, _MEASURED_AT_ONCE)
        return map_blocks(lambda block: read(self._shapes(keys[block])), len(keys), size, self._n_jobs)[
            positions
        ]


class PredictionSet:
    """One row's prediction set."""

    def __init__(self, batch: PredictionSets) -> None:
        self.manifold, self.confidence_level = batch.manifold, batch.confidence_level
        self._batch = batch

    def contains(self, points: Any) -> Any:
        """Whether the set holds a point, or each of an array of points."""
        inside = self._at(points, lambda shapes, block: shapes.contains(block))
        return inside if inside.ndim else bool(inside)

    def margin(self, points: Any) -> Array:
        """A continuous function of the points that is at least 0 just inside the set, for drawing it."""
        return self._at(points, lambda shapes, block: shapes.margin(block))

    def volume(self) -> float:
        """The set's volume, within 2%. Angles count in radians."""
        return float(self._batch.volume()[0])

    def log_volume(self) -> float:
        """The logarithm of the volume."""
        return float(self._batch.log_volume()[0])

    def _at(self, points: Any, read: Callable[[Shapes, Array], Array]) -> Array:
        points, batch = self.manifold.validate(points), self._batch
        flat = points.reshape(1, -1, *self.manifold.shape)

        def read_block(block: slice) -> Array:
            return read(batch._shapes(batch._keys), flat[:, block])[0]

        values = map_blocks(read_block, flat.shape[1], _POINTS_AT_ONCE, batch._n_jobs)
        return values.reshape(points.shape[: points.ndim - len(self.manifold.shape)])
