"""The rows of a batch of sets, which are built only when they are read, a block at a time."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_threads, thread_count
from coverfold.inputs.responses import Names
from coverfold.manifolds import Manifold
from coverfold.scores.drawing import seeds_of
from coverfold.sets import ranges, sampling
from coverfold.sets.shapes import Shapes
from coverfold.sets.union import Union
from coverfold.sets.volumes.integrals import round_size

Answer = TypeVar("Answer")

_NUMBERS_AT_ONCE = 2**19
_KEYS_PER_SOURCE = 2**40


@dataclass(frozen=True, eq=False)
class Batch:
    """One key a row, and the sources that turn keys into `Shapes`.

    Rows with the same key, such as a cell's number, share one set, which is read once. A source is called
    from several threads, with up to `block_size` keys, ascending and perhaps repeated. It should hold the
    fitted state and its own copy of the queries, and not the estimator, which may be fitted again.
    """

    manifold: Manifold
    sources: tuple[Callable[[Array], Shapes], ...]
    keys: Array  # The source's position times `_KEYS_PER_SOURCE`, plus the key that this source knows
    outside: Array  # Which rows lie outside the data
    names: Names  # Of the response's columns
    n_jobs: int | None
    block_size: int

    def take(self, rows: Any) -> Self:
        """The batch of some rows."""
        return replace(self, keys=self.keys[rows], outside=self.outside[rows])

    def shapes(self, keys: Array | None = None) -> Shapes:
        """The sets of some ascending keys from one source. A batch of one row may leave its key out."""
        keys = self.keys if keys is None else keys
        return self.sources[keys[0] // _KEYS_PER_SOURCE](keys % _KEYS_PER_SOURCE)

    def replaced(self, rows: Array, source: Callable[[Array], Shapes]) -> Self:
        """The batch in which some rows give their keys to another source."""
        keys = self.keys.copy()
        keys[rows] = len(self.sources) * _KEYS_PER_SOURCE + keys[rows] % _KEYS_PER_SOURCE
        return replace(self, sources=(*self.sources, source), keys=keys)

    def followed_by(self, other: Self) -> Self:
        """The rows of both."""
        keys = np.r_[self.keys, other.keys + len(self.sources) * _KEYS_PER_SOURCE]
        outside = np.r_[self.outside, other.outside]
        return replace(self, sources=self.sources + other.sources, keys=keys, outside=outside)

    def mapped(self, change: Callable[[Shapes], Shapes], manifold: Manifold) -> Self:
        """The batch of the sets that `change` makes of these, on another manifold."""
        sources = tuple(partial(_changed, change, source) for source in self.sources)
        return replace(self, manifold=manifold, sources=sources, names=None)

    def joined(self, rows: Array, others: Callable[[Array, Array], Shapes], outside: bool) -> Self:
        """The batch in which the set of each of `rows` is a union with one of the `others`."""

        def union(chosen: Array, positions: Array) -> Shapes:
            own = self.shapes(self.keys[chosen[positions]])
            return Union(own, others(chosen[positions], own.centre))

        rows = rows[np.argsort(self.keys[rows], kind="stable")]
        sources, keys, marks = list(self.sources), self.keys.copy(), self.outside.copy()
        marks[rows] |= outside
        for block in self._blocks(self.keys[rows], len(rows)):
            keys[rows[block]] = len(sources) * _KEYS_PER_SOURCE + np.arange(len(rows[block]))
            sources.append(partial(union, rows[block]))
        return replace(self, sources=tuple(sources), keys=keys, outside=marks)

    def array(self, read: Callable[[Shapes], Array], *shape: int, size: int | None = None) -> Array:
        """What `read` says of each row's set, `(rows, *shape)`. It is given blocks of up to `size` sets."""
        answers, positions = self._read_distinct(read, size)
        return np.concatenate([np.empty((0, *shape)), *answers])[positions]

    def objects(self, read: Callable[[Shapes], list[Answer]], size: int | None = None) -> list[Answer]:
        """The same, for answers that are not numbers."""
        blocks, positions = self._read_distinct(read, size)
        answers = [answer for block in blocks for answer in block]
        return [copy(answers[position]) for position in positions]

    def contains(self, points: Array) -> Array:
        """Whether each row's set holds that row's point."""
        order, inside = np.argsort(self.keys, kind="stable"), np.empty(len(points), bool)

        def test(block: slice) -> None:
            rows = order[block]
            inside[rows] = self.shapes(self.keys[rows]).contains(points[rows, None])[:, 0]

        map_threads(test, self._blocks(self.keys[order], self.block_size), self.n_jobs)
        return inside

    def centres(self) -> Array:
        """The predicted points."""
        return self.array(lambda shapes: shapes.centre, *self.manifold.shape, size=self.block_size)

    @cached_property
    def factor_radii(self) -> Array:
        """`(rows, factors, 2)` radii and their errors. One factor's are seldom wanted without the others'."""
        return self.array(ranges.factor_radii, len(self.manifold.factor_names()), 2)

    def sample(self, n: int, seed: int) -> Array:
        """`(rows, n, *shape)` uniform points. Rows that share a set are dealt its draws in turn."""
        keys, firsts, counts = np.unique(self.keys, return_index=True, return_counts=True)
        seeds = seeds_of(self.take(firsts).centres(), seed)

        def draw(block: slice) -> Array:
            return np.concatenate(sampling.sample(self.shapes(keys[block]), n * counts[block], seeds[block]))

        points = np.empty((len(self.keys), n, *self.manifold.shape))
        if len(keys):
            dealt = np.concatenate(map_threads(draw, self._blocks(keys), self.n_jobs))
            points[np.argsort(self.keys, kind="stable")] = dealt.reshape(points.shape)
        return points

    def _read_distinct(
        self, read: Callable[[Shapes], Answer], size: int | None
    ) -> tuple[list[Answer], Array]:
        """What `read` says of each block of distinct sets, and each row's position among those sets."""
        keys, positions = np.unique(self.keys, return_inverse=True)
        tasks = self._blocks(keys, size)
        return map_threads(lambda block: read(self.shapes(keys[block])), tasks, self.n_jobs), positions

    def _blocks(self, keys: Array, size: int | None = None) -> list[slice]:
        """Slices of ascending keys, each from one source."""
        if size is None:  # Leave memory for a round of points in each set, and work for every thread.
            room = _NUMBERS_AT_ONCE // (round_size(self.manifold) * math.prod(self.manifold.shape))
            size = max(1, min(room, self.block_size, -(-len(keys) // thread_count(self.n_jobs))))
        ends = np.searchsorted(keys, np.arange(len(self.sources) + 1) * _KEYS_PER_SOURCE)
        return [
            slice(start, min(start + size, stop))
            for first, stop in pairwise(ends)
            for start in range(first, stop, max(size, 1))
        ]


def _changed(change: Callable[[Shapes], Shapes], source: Callable[[Array], Shapes], keys: Array) -> Shapes:
    return change(source(keys))
