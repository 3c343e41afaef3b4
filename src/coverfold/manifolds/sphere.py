"""Directions in space."""

import re
from dataclasses import dataclass
from functools import cached_property
from math import exp, pi
from typing import Any, ClassVar

import numpy as np

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array
from coverfold.manifolds import sphere_kernels
from coverfold.manifolds.balls import cap_log_volume, log_area
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.batches import EDGE, for_each_base, norm, over_pairs, over_rows
from coverfold.manifolds.circle import Circle
from coverfold.manifolds.coordinates import Coordinate, entries
from coverfold.manifolds.layout import Layout, words
from coverfold.manifolds.reading import as_floats, refuse, refuse_far, refuse_non_finite, set_fields

EARTH_RADIUS = 6371.0088  # The mean, in kilometres
_NOT_PLACES = r"\b(incl?|inclination|decl?|declination|ra|el|elevation|az|azimuth)\b"


@dataclass(frozen=True)
class Sphere(Manifold):
    """Unit vectors: directions, or places on the globe.

    Parameters
    ----------
    dim : int, default 2
        A point has `dim + 1` numbers. On `Sphere(2)` the tangent coordinates are east and north.

    Examples
    --------
    >>> float(np.degrees(cf.Sphere(2).distance([1, 0, 0], [0, 0, 1])))
    90.0
    """

    dim: int = 2

    record_kind = "sphere/1"
    diameter = pi
    radius_in_degrees = is_homogeneous = True
    bend = 1.0

    def __post_init__(self) -> None:
        set_fields(self, dim=check_count("dim", self.dim))

    @staticmethod
    def from_lat_lon(latitude: Any, longitude: Any) -> Array:
        """Points of `Sphere(2)` from their places on the globe.

        Parameters
        ----------
        latitude, longitude : array-like
            Degrees north and east.

        Returns
        -------
        array of shape (..., 3)

        Examples
        --------
        >>> cf.Sphere.from_lat_lon(0, 90).round(6)
        array([0., 1., 0.])
        """
        latitude = as_floats(latitude, ())
        refuse_non_finite(latitude, 0)
        cause = "degrees is more than 90 from the horizontal"
        refuse(abs(latitude) > 90, lambda row: f"{latitude[row]:g} {cause}")
        longitude = Circle(360).validate(longitude).reshape(np.shape(as_floats(longitude, ())))
        up, around = np.broadcast_arrays(np.radians(latitude), np.radians(longitude))
        radius = np.cos(up)
        return np.stack([radius * np.cos(around), radius * np.sin(around), np.sin(up)], axis=-1)

    @staticmethod
    def to_lat_lon(points: Any) -> tuple[Array, Array]:
        """The places on the globe of points of `Sphere(2)`.

        Parameters
        ----------
        points : array-like of shape (..., 3)

        Returns
        -------
        latitude, longitude : array
            In degrees, with longitudes within ±180.

        Examples
        --------
        >>> cf.Sphere.to_lat_lon([[0, -1, 0]])
        (array([0.]), array([-90.]))
        """
        x, y, z = np.moveaxis(Sphere(2).validate(points), -1, 0)
        return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.dim + 1,)

    @property
    def volume(self) -> float:
        return exp(log_area(self.dim + 1))

    @property
    def coordinates(self) -> list[Coordinate]:
        if self.dim != 2:
            return entries(self.shape, has_range=False)
        return [
            Coordinate("latitude", lambda p: self.to_lat_lon(p)[0], (-90.0, 90.0), unit="°"),
            Coordinate("longitude", lambda p: self.to_lat_lon(p)[1], (-180.0, 180.0), 360.0, unit="°"),
        ]

    @property
    def picture(self) -> str:
        return "globe" if self.dim == 2 else "ranges"

    @property
    def kilometres(self) -> float | None:
        return EARTH_RADIUS if self.dim == 2 else None

    def factor_names(self) -> list[str]:
        return ["direction"]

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


class DirectionLayout(Layout, name="sphere"):
    takes = "latitude and longitude, or the 3 or more entries of a unit vector"
    # A declination is a latitude in the sky and a longitude in a rock.
    roles: ClassVar = {
        "the latitude": r"lat(itude)?\b|breite|\b(inc|incl|inclination|dec|decl|declination)\b",
        "the longitude": r"(lon|long|lng|longitude)\b|l(ä|ae)nge|\b(ra|dec|decl|declination)\b",
    }
    from_angles = staticmethod(Sphere.from_lat_lon)
    to_angles = staticmethod(Sphere.to_lat_lon)

    def build(self) -> Manifold:
        self.require_count(self.count >= 2)
        if self.count == 2:
            self.require_degrees(0.0, 360.0)
            self.is_place = not any(re.search(_NOT_PLACES, words(name)) for name in self.names)
        return Sphere(max(self.count - 1, 2))

    def to_points(self, values: Array) -> Array:
        return self.from_angles(*values.T) if self.count == 2 else super().to_points(values)

    def to_values(self, points: Array) -> Array:
        return np.column_stack(self.to_angles(points)) if self.count == 2 else super().to_values(points)
