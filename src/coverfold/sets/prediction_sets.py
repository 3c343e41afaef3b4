"""Prediction sets, as every estimator returns them."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, Self, TypeVar, overload

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputWarning
from coverfold.compute.outcomes import warn
from coverfold.compute.threads import map_blocks, map_threads, thread_count
from coverfold.inputs.checks import check_count, check_lengths, generator
from coverfold.inputs.responses import Names, by_name, read_points
from coverfold.manifolds import Manifold, Sphere
from coverfold.sets import geojson, ranges, sampling, table
from coverfold.sets.cloud import holds_atom, survey
from coverfold.sets.coordinates import choose
from coverfold.sets.pieces import pieces
from coverfold.sets.results import Arc, Bounds, Piece, Radii, Radius
from coverfold.sets.shapes import Shapes
from coverfold.sets.union import Union
from coverfold.sets.volumes.integrals import TOLERANCE, log_volumes, round_size, volume_from_log

__all__ = ["PredictionSet", "PredictionSets", "Shapes"]

Answer = TypeVar("Answer")

_NUMBERS_AT_ONCE = 2**19
_POINTS_AT_ONCE = 8192
_KEYS_A_SOURCE = 2**40


class PredictionSets:
    """One prediction set a row. Nothing is computed until it is asked for, and then block by block.

    An estimator passes `shapes`, which turns an array of keys into the `Shapes` of those sets, and `keys`,
    one integer a row: `np.arange(m)` as a rule. Rows with the same key, such as a cell's number, share one
    set, which is measured once. `shapes` is called from several threads, with up to `block_size` keys,
    ascending and perhaps repeated. It should hold the fitted state and its own copy of the queries, and
    not the estimator, which may be fitted again. `names` are those of the response's columns.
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
        names: Names = None,
    ) -> None:
        self.manifold, self.confidence_level = manifold, confidence_level
        self._sources, self._keys = [shapes], np.array(keys, dtype=np.int64)
        self._outside, self._names = np.zeros(len(keys), bool), names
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
        chosen._keys, chosen._outside = self._keys[index], self._outside[index]
        return chosen

    def joined(self, rows: Array, others: Callable[[Array, Array], Shapes], *, outside: bool = False) -> Self:
        """With the sets of some `rows` enlarged by `others`, which takes some of these and their centres.

        `outside` marks them as rows outside the data.
        """

        def union(chosen: Array, positions: Array) -> Shapes:
            own = self._shapes(self._keys[chosen[positions]])
            return Union(own, others(chosen[positions], own.centre))

        joined, rows = copy(self), rows[np.argsort(self._keys[rows], kind="stable")]
        joined._keys, joined._outside = self._keys.copy(), self._outside.copy()
        joined._outside[rows] |= outside
        for block in self._blocks(self._keys[rows], len(rows)):
            chosen = rows[block]
            joined._keys[chosen] = len(joined._sources) * _KEYS_A_SOURCE + np.arange(len(chosen))
            joined._sources = [*joined._sources, partial(union, chosen)]
        return joined

    def contains(self, y: Any) -> Array:
        """Whether each row's set holds that row's point."""
        points = read_points(self.manifold, by_name(y, self._names))
        check_lengths(sets=len(self), y=len(points))
        order, inside = np.argsort(self._keys, kind="stable"), np.empty(len(self), bool)

        def test(block: slice) -> Array:
            return self._shapes(self._keys[order[block]]).contains(points[order[block], None])[:, 0]

        if len(self):
            tasks = self._blocks(self._keys[order], self._block_size)
            inside[order] = np.concatenate(map_threads(test, tasks, self._n_jobs))
        return inside

    def __repr__(self) -> str:
        return f"<{len(self):,} prediction sets at {100 * self.confidence_level:.6g}% on {self.manifold!r}>"

    @property
    def centre(self) -> Array:
        """The predicted points. A set in several pieces need not hold its centre: see `pieces`."""
        return self._array(lambda shapes: shapes.centre, *self.manifold.shape, size=self._block_size)

    @property
    def is_whole(self) -> Array:
        """Which sets are the whole manifold, for want of rows to rank or of any rows like their own."""
        return self._array(lambda shapes: shapes.whole, size=self._block_size).astype(bool)

    @property
    def outside_data(self) -> Array:
        """Which rows are unlike those that the model saw, in a column that matters. Their sets are larger."""
        return self._outside.copy()

    @property
    def holds_calm(self) -> Array:
        """Which sets hold the calm, an outcome with no volume. All false on a manifold without one."""
        return self._array(holds_atom, size=self._block_size).astype(bool)

    def volume(self) -> Array:
        """Each set's volume, within 2%. Angles count in radians."""
        return volume_from_log(self.manifold, self.log_volume())

    def log_volume(self) -> Array:
        """The logarithms of the volumes, which stay finite in many dimensions."""
        logs, errors = self._array(log_volumes, 2).T
        if len(rough := np.flatnonzero(errors > 2 * TOLERANCE)):
            cause = f"their volumes have standard errors of up to {errors.max():.0%}"
            _warn_of_sets(rough, f"are too irregular to measure within 2%: {cause}")
        return logs

    def share(self) -> Array:
        """Each set's share of the manifold's volume: where that is infinite, 0 unless the set is whole."""
        return table.share_of(self.manifold, self.volume())

    def bounds(self, f: Callable[[Array], Any]) -> Bounds:
        """`(low, high)`: the range over each set of `f`, which turns an array of n points into n numbers.

        They are found by search, and err outwards by at most `.error`. An empty set gives NaN, and the whole
        of an unbounded manifold (−inf, inf).
        """
        return Bounds(*self._array(lambda shapes: ranges.bounds(survey(shapes), f), 3).T)

    def radius(self) -> Radii:
        """The radius of the smallest ball about each centre that holds the set, with its `.error`."""
        return Radii(*self._array(lambda shapes: ranges.radius(survey(shapes)), 2).T)

    def arcs(self, coordinate: int | str | None = None) -> list[list[Arc]]:
        """Each set's arcs of an angle, in the user's unit. Among several angles, `coordinate` picks one."""
        angle = choose(self.manifold, coordinate, angle=True)
        return self._list(lambda shapes: ranges.arcs(survey(shapes), angle))

    def intervals(self, coordinate: int | str | None = None) -> list[list[Bounds]]:
        """Each set's intervals of a number, such as a speed. Among several, `coordinate` picks one."""
        number = choose(self.manifold, coordinate, angle=False)
        return self._list(lambda shapes: ranges.intervals(survey(shapes), number))

    def pieces(self) -> list[list[Piece]]:
        """Each set's connected parts, largest first, with their `mode`, `share` and `volume`."""
        return self._list(lambda shapes: pieces(survey(shapes)))

    def sample(self, n: int, random_state: Any = None) -> Array:
        """`(rows, n, *shape)` independent points, uniform in each set. This is not the fitted density."""
        n, seed = check_count("n", n), int(generator(random_state).integers(2**62))
        keys, firsts, counts = np.unique(self._keys, return_index=True, return_counts=True)
        seeds = sampling.seeds_of(self[firsts].centre, seed)

        def draw(block: slice) -> Array:
            return np.concatenate(sampling.sample(self._shapes(keys[block]), n * counts[block], seeds[block]))

        # Rows that share a set are dealt its draws in turn.
        points = np.empty((len(self), n, *self.manifold.shape))
        if len(self):
            dealt = np.concatenate(map_threads(draw, self._blocks(keys), self._n_jobs))
            points[np.argsort(self._keys, kind="stable")] = dealt.reshape(points.shape)
        if len(bad := np.flatnonzero(np.isnan(points).any(axis=tuple(range(1, points.ndim))))):
            _warn_of_sets(bad, "have no volume or an infinite one: their samples are NaN")
        return points

    def to_frame(self, names: Sequence[str] | None = None) -> Any:
        """A pandas frame with a row for each set: its centre, ranges, volume and radius.

        `names` renames the coordinates. A range spans every piece, and errs outwards, by about 0.3% an end.
        """
        import pandas as pd

        columns = table.column_names(self.manifold, names)
        frame = pd.DataFrame(self._array(table.rows, len(columns)), columns=columns)
        return frame.astype({"holds_calm": bool}) if "holds_calm" in frame else frame

    def to_geojson(self) -> dict[str, Any]:
        """Sets on `Sphere(2)` as a FeatureCollection (RFC 7946), ready for `json.dump`."""
        if self.manifold != Sphere(2):
            raise ValueError(f"GeoJSON describes sets on Sphere(2), and these are on {self.manifold!r}")
        level = self.confidence_level
        features = [
            {"type": "Feature", "geometry": geometry, "properties": {"row": row, "confidence_level": level}}
            for row, geometry in enumerate(self._list(lambda shapes: [geojson.geometry(shapes)], size=1))
        ]
        return {"type": "FeatureCollection", "features": features}

    def _array(self, read: Callable[[Shapes], Array], *shape: int, size: int | None = None) -> Array:
        answers, positions = self._distinct(read, size)
        return np.concatenate([np.empty((0, *shape)), *answers])[positions]

    def _list(self, read: Callable[[Shapes], list[Answer]], size: int | None = None) -> list[Answer]:
        answers, positions = self._distinct(read, size)
        joined = [answer for block in answers for answer in block]
        return [copy(joined[position]) for position in positions]

    def _distinct(self, read: Callable[[Shapes], Answer], size: int | None) -> tuple[list[Answer], Array]:
        """What `read` says of each block of distinct sets, and each row's position among those sets."""
        keys, positions = np.unique(self._keys, return_inverse=True)
        tasks = self._blocks(keys, size)
        return map_threads(lambda block: read(self._shapes(keys[block])), tasks, self._n_jobs), positions

    def _shapes(self, keys: Array) -> Shapes:
        return self._sources[keys[0] // _KEYS_A_SOURCE](keys % _KEYS_A_SOURCE)

    def _blocks(self, keys: Array, size: int | None = None) -> list[slice]:
        """Slices of ascending keys, each from one source."""
        if size is None:  # Leave room for a cloud of points a set, and work for every thread.
            room = _NUMBERS_AT_ONCE // (round_size(self.manifold) * math.prod(self.manifold.shape))
            size = max(1, min(room, self._block_size, -(-len(keys) // thread_count(self._n_jobs))))
        ends = np.searchsorted(keys, np.arange(len(self._sources) + 1) * _KEYS_A_SOURCE)
        return [
            slice(start, min(start + size, stop))
            for first, stop in pairwise(ends)
            for start in range(first, stop, max(size, 1))
        ]


class PredictionSet:
    """One row's prediction set. It reads as a batch does, and answers with single values."""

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

    def share(self) -> float:
        """The set's share of the manifold's volume."""
        return float(self._batch.share()[0])

    @property
    def centre(self) -> Any:
        """The predicted point."""
        return self._batch.centre[0]

    @property
    def is_whole(self) -> bool:
        """Whether the set is the whole manifold."""
        return bool(self._batch.is_whole[0])

    @property
    def outside_data(self) -> bool:
        """Whether the row is unlike those that the model saw, so that its set is larger."""
        return bool(self._batch.outside_data[0])

    @property
    def holds_calm(self) -> bool:
        """Whether the set holds the calm."""
        return bool(self._batch.holds_calm[0])

    def bounds(self, f: Callable[[Array], Any]) -> Bounds:
        """`(low, high)`: the range over the set of `f`, which turns an array of n points into n numbers."""
        found = self._batch.bounds(f)
        return Bounds(float(found.low[0]), float(found.high[0]), float(found.error[0]))

    def radius(self) -> Radius:
        """The radius of the smallest ball about the centre that holds the set."""
        found = self._batch.radius()
        return Radius(found[0], float(found.error[0]))

    def arcs(self, coordinate: int | str | None = None) -> list[Arc]:
        """The arcs that an angle takes, in the user's unit."""
        return self._batch.arcs(coordinate)[0]

    def intervals(self, coordinate: int | str | None = None) -> list[Bounds]:
        """The intervals that a number takes."""
        return self._batch.intervals(coordinate)[0]

    def pieces(self) -> list[Piece]:
        """The connected parts, largest first."""
        return self._batch.pieces()[0]

    def sample(self, n: int, random_state: Any = None) -> Array:
        """n points, uniform by volume inside the set."""
        return self._batch.sample(n, random_state)[0]

    def to_frame(self, names: Sequence[str] | None = None) -> Any:
        """A pandas frame of one row."""
        return self._batch.to_frame(names)

    def to_geojson(self) -> dict[str, Any]:
        """A set on `Sphere(2)` as a GeoJSON Polygon or MultiPolygon."""
        return self._batch.to_geojson()["features"][0]["geometry"]

    def __repr__(self) -> str:
        words = table.describe(self._batch._shapes(self._batch._keys))
        return f"<{100 * self.confidence_level:.6g}% set on {self.manifold!r}: {words}>"

    def _at(self, points: Any, read: Callable[[Shapes, Array], Array]) -> Array:
        points, batch = self.manifold.validate(by_name(points, self._batch._names)), self._batch
        flat = points.reshape(1, -1, *self.manifold.shape)

        def read_block(block: slice) -> Array:
            return read(batch._shapes(batch._keys), flat[:, block])[0]

        values = map_blocks(read_block, flat.shape[1], _POINTS_AT_ONCE, batch._n_jobs)
        return values.reshape(points.shape[: points.ndim - len(self.manifold.shape)])


def _warn_of_sets(rows: Array, cause: str) -> None:
    warn(InputWarning(cause, rows[0], template=f"{len(rows)} sets, the first in {{place}}, {{cause}}"))
