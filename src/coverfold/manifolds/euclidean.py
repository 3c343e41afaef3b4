"""Plain numbers and vectors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array
from coverfold.manifolds.averages import spread, weighted_sums
from coverfold.manifolds.balls import flat_log_volume
from coverfold.manifolds.base import ProjectedMean
from coverfold.manifolds.batches import batch_shape, by_column, for_each_base, norm
from coverfold.manifolds.layout import Layout
from coverfold.manifolds.reading import as_floats, set_fields


@dataclass(frozen=True)
class Euclidean(ProjectedMean):
    """Numbers, or vectors of numbers.

    Parameters
    ----------
    n : int, optional
        The length of a vector. Without it, a point is one plain number.

    Examples
    --------
    >>> float(cf.Euclidean(2).distance([0, 0], [3, 4]))
    5.0
    """

    n: int | None = None

    record_kind = "euclidean/1"
    volume = np.inf
    is_euclidean = is_homogeneous = True
    bend = 0.0

    def __post_init__(self) -> None:
        if self.n is not None:
            set_fields(self, n=check_count("n", self.n))

    @cached_property
    def dim(self) -> int:
        return self.n or 1

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return () if self.n is None else (self.n,)

    def factor_names(self) -> list[str]:
        return ["position" if self.dim > 1 else "number"]

    def embed(self, points: Any) -> Array:
        return self._flat(points).copy()

    def project(self, embedded: Any) -> Array:
        return self._shaped(self._tangents(embedded).copy())

    def exp(self, base: Any, v: Any) -> Array:
        return self._shaped(by_column(np.add, self._flat(base), self._tangents(v)))

    def log(self, base: Any, point: Any) -> Array:
        return by_column(np.subtract, self._flat(point), self._flat(base))

    def volume_density(self, base: Any, v: Any) -> Array:
        ones = np.empty(as_floats(v, (self.dim,)).shape[:-1])
        ones[...] = 1.0
        return for_each_base(ones, as_floats(base, self.shape), len(self.shape))

    def distance(self, a: Any, b: Any) -> Array:
        return abs(self.log(a, b)[..., 0]) if self.dim == 1 else norm(self.log(a, b))

    def adapt(self, points: Any) -> Self:
        if self.dim > 1:
            return self
        values = as_floats(points, ())
        if self.n is None and values.ndim == 2 and values.shape[1] > 1:
            return replace(self, n=values.shape[1])
        return replace(self, n=1 if np.asarray(points).ndim == 2 else None)

    def embedding_scale(self, points: Any) -> Array:
        return np.array([spread(column[:, None]) for column in self._flat(points).reshape(-1, self.dim).T])

    def tangent_scale(self, points: Any) -> Array:
        return self.embedding_scale(points)

    def embedding_jacobian(self, base: Any) -> Array:
        return np.tile(np.eye(self.dim), (*batch_shape(self._points(base), len(self.shape)), 1, 1))

    def log_ball_volume(self, centres: Array, radii: Array, units: Any = 1.0) -> Array:
        return flat_log_volume(self.dim, radii)

    def _flat(self, points: Any) -> Array:
        return as_floats(points, self.shape) if self.n else as_floats(points, ())[..., None]

    def _shaped(self, vectors: Array) -> Array:
        return vectors if self.n else vectors[..., 0][()]

    def _snap(self, points: Array) -> Array:
        return points.copy()

    def _means(self, points: Array, weights: Array) -> Array:
        return self._shaped(weighted_sums(weights, self._flat(points)))


class NumberLayout(Layout, name="euclidean"):
    takes = "one or more numbers"

    def build(self) -> Euclidean:
        self.require_count(self.count >= 1)
        return Euclidean(self.count if self.count > 1 else None)


class UnstatedLayout(NumberLayout, name="numbers"):
    is_stated = False
