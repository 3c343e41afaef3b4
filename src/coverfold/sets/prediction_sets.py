"""Prediction sets, as every estimator returns them: a batch, and one row of it."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import reduce
from numbers import Integral
from typing import Any, Self, overload

import numpy as np

from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.compute.words import as_percent, counted
from coverfold.inputs.responses import Names, by_name, read_points
from coverfold.manifolds import Manifold
from coverfold.sets import table
from coverfold.sets.batch import Batch
from coverfold.sets.readings import Readings
from coverfold.sets.results import Arc, Bounds, Piece, Radii, Radius
from coverfold.sets.shapes import Shapes

_POINTS_AT_ONCE = 8192


class PredictionSets(Readings[Array, Array, Radii, list[list[Arc]], list[list[Bounds]], list[list[Piece]]]):
    """One prediction set a row, as `predict_set` returns them. Every answer has one entry a row.

    Nothing is computed until it is asked for. `sets[i]` is a `PredictionSet`, and a slice, a mask or a list
    of positions gives a smaller batch.

    Attributes
    ----------
    manifold : Manifold
        Where the sets lie.
    confidence_level : float
        The probability that a set holds its row's response, on average over rows.

    Examples
    --------
    >>> sets[:2]
    <2 prediction sets at 90% on Euclidean(n=None)>
    """

    _is_single, _radius = False, Radii

    def __init__(
        self,
        manifold: Manifold,
        confidence_level: float,
        shapes: Callable[[Array], Shapes],
        keys: Array,
        *,
        n_jobs: int | None = -1,
        block_size: int = 1024,
        names: Names = None,
    ) -> None:
        # `Batch` says what `shapes` must do with the keys, which are `np.arange(rows)` as a rule.
        keys, outside = np.array(keys, dtype=np.int64), np.zeros(len(keys), bool)
        batch = Batch(manifold, (shapes,), keys, outside, names, n_jobs, block_size)
        super().__init__(batch, confidence_level)

    def __len__(self) -> int:
        return len(self._batch.keys)

    def __iter__(self) -> Iterator["PredictionSet"]:
        return (self[row] for row in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> "PredictionSet": ...
    @overload
    def __getitem__(self, index: slice | Array | list[int] | list[bool]) -> Self: ...
    def __getitem__(self, index: Any) -> "PredictionSet | Self":
        if isinstance(index, Integral):
            return self._one(self._batch.take([int(index)]))
        if not isinstance(index, slice):
            index = np.asarray(index)
            if index.ndim != 1:
                raise IndexError("sets are indexed by a number, a slice, a mask or a list of positions")
            index = index if len(index) else slice(0)
        chosen = copy(self)
        chosen._batch = self._batch.take(index)
        return chosen

    def __repr__(self) -> str:
        level = as_percent(self.confidence_level)
        return f"<{counted(len(self), 'prediction set')} at {level} on {self.manifold!r}>"

    def contains(self, y: Any) -> Array:
        """Whether each row's set holds that row's point.

        Parameters
        ----------
        y : array or frame of shape (rows, *shape)
            One point a row.

        Returns
        -------
        bool array of shape (rows,)
            Exact, with no search or sampling.

        Examples
        --------
        >>> sets.contains([2, 5, 100])
        array([ True,  True, False])
        """
        points = read_points(self.manifold, by_name(y, self._batch.names))
        check_lengths(sets=len(self), y=len(points))
        return self._batch.contains(points)

    def _one(self, batch: Batch) -> "PredictionSet":
        return PredictionSet(batch, self.confidence_level)


class PredictionSet(Readings[float, bool, Radius, list[Arc], list[Bounds], list[Piece]]):
    """One row's prediction set, `sets[i]`. It reads as a batch does, and answers with single values.

    Attributes
    ----------
    manifold : Manifold
        Where the set lies.
    confidence_level : float
        The probability that such a set holds its row's response, on average over rows.

    Examples
    --------
    >>> sets[0].is_whole
    False
    """

    _is_single, _radius = True, Radius

    def __repr__(self) -> str:
        words = table.describe(self.manifold, self._batch.shapes())
        return f"<{as_percent(self.confidence_level)} set on {self.manifold!r}: {words}>"

    def contains(self, points: Any) -> Any:
        """Whether the set holds a point, or each of many.

        Parameters
        ----------
        points : array or frame of shape (..., *shape)
            Any number of points.

        Returns
        -------
        bool or bool array of shape (...)
            Exact, with no search or sampling.

        Examples
        --------
        >>> sets[0].contains([2, 100])
        array([ True, False])
        """
        inside = self._at(points, lambda shapes, block: shapes.contains(block))
        return inside if inside.ndim else bool(inside)

    def margin(self, points: Any) -> Array:
        """A continuous function of the points whose zero contour is the set's edge, for drawing it.

        Parameters
        ----------
        points : array or frame of shape (..., *shape)
            Any number of points.

        Returns
        -------
        array of shape (...)
            At least 0 inside the set, and negative outside it.

        Examples
        --------
        >>> np.sign(sets[0].margin([2, 100]))
        array([ 1., -1.])
        """
        return self._at(points, lambda shapes, block: shapes.margin(block))

    def _at(self, points: Any, read: Callable[[Shapes, Array], Array]) -> Array:
        points, batch = self.manifold.validate(by_name(points, self._batch.names)), self._batch
        flat = points.reshape(1, -1, *self.manifold.shape)
        values = map_blocks(
            lambda at: read(batch.shapes(), flat[:, at])[0], flat.shape[1], _POINTS_AT_ONCE, batch.n_jobs
        )
        return values.reshape(points.shape[: points.ndim - len(self.manifold.shape)])


def gathered(parts: list[tuple[Array, PredictionSets]]) -> PredictionSets:
    """One batch from several, each with the positions that its rows take."""
    whole = copy(parts[0][1])
    order = np.concatenate([rows for rows, _ in parts]).argsort()
    whole._batch = reduce(Batch.followed_by, (sets._batch for _, sets in parts)).take(order)
    return whole


def joined(
    sets: PredictionSets, rows: Array, others: Callable[[Array, Array], Shapes], *, outside: bool = False
) -> PredictionSets:
    """The sets, with those of `rows` enlarged by `others`, which takes some of these rows and their centres.

    `outside` marks them as rows outside the data.
    """
    larger = copy(sets)
    larger._batch = sets._batch.joined(rows, others, outside)
    return larger
