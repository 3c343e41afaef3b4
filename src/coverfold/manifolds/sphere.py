"""Directions in space."""

from dataclasses import dataclass
from functools import cached_property
from math import exp, pi
from typing import Any

import numpy as np

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array
from coverfold.manifolds import sphere_kernels
from coverfold.manifolds.balls import cap_log_volume, log_area
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.batches import EDGE, for_each_base, norm, over_pairs, over_rows
from coverfold.manifolds.circle import Circle
from coverfold.manifolds.reading import as_floats, refuse, refuse_far, refuse_non_finite, settle


@dataclass(frozen=True)
class Sphere(Manifold):
    """Unit vectors of `dim + 1` numbers. On `Sphere(2)` the tangent coordinates are east and north."""

    dim: int = 2

    record_kind = "sphere/1"

    def __post_init__(self) -> None:
        settle(self, dim=check_count("dim", self.dim))

    @staticmethod
    def from_lat_lon(latitude: Any, longitude: Any) -> Array:
        """Points of `Sphere(2)` from degrees north and east."""
        latitude = as_floats(latitude, ())
        refuse_non_finite(latitude, 0)
        refuse(
            abs(latitude) > 90, lambda row: f"{latitude[row]:g} degrees is more than 90 from the horizontal"
        )
        longitude = Circle(360).validate(longitude).reshape(np.shape(as_floats(longitude, ())))
        up, around = np.broadcast_arrays(np.radians(latitude), np.radians(longitude))
        radius = np.cos(up)
        return np.stack([radius * np.cos(around), radius * np.sin(around), np.sin(up)], axis=-1)

    @staticmethod
    def to_lat_lon(points: Any) -> tuple[Array, Array]:
        """The latitudes and longitudes of points of `Sphere(2)`, in degrees; longitudes within ±180."""
        x, y, z = np.moveaxis(Sphere(2).validate(points), -1, 0)
        return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.dim + 1,)

    @property
    def volume(self) -> float:
        return exp(log_area(self.dim + 1))

    def embed(self, points: Any) -> Array:
        return as_floats(points, self.shape).copy()

    def project(self, embedded: Any) -> Array:
        return over_rows(sphere_kernels.normalise, self._points(embedded), self.shape)

    def exp(self, base: Any, v: Any) -> Array:
        run = sphere_kernels.exp_2 if self.dim == 2 else sphere_kernels.exp
        return over_pairs(run, self._points(base), self._tangents(v), self.shape)

    def log(self, base: Any, point: Any) -> Array:
        run = sphere_kernels.log_2 if self.dim == 2 else sphere_kernels.log
        return over_pairs(run, self._points(base), self._points(point), (self.dim,))

    def volume_density(self, base: Any, v: Any) -> Array:
        density = over_rows(sphere_kernels.density, self._tangents(v), (), pi + EDGE)
        return for_each_base(density, self._points(base), 1)

    def distance(self, a: Any, b: Any) -> Array:
        return over_pairs(sphere_kernels.distance, self._points(a), self._points(b), (), False)

    def log_ball_volume(self, centres: Array, radii: Array, units: Any = 1.0) -> Array:
        return cap_log_volume(self.dim, np.minimum(radii, pi))

    def _snap(self, points: Array) -> Array:
        refuse_far(abs(norm(points) - 1), "a unit vector")
        return self.project(points)

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.project(rng.standard_normal((n, *self.shape)))
