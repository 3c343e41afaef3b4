"""Axes, planes and other subspaces."""

from dataclasses import dataclass
from functools import cached_property
from math import exp, pi, sqrt
from typing import Any, ClassVar

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel
from coverfold.manifolds import eigen, sphere_kernels
from coverfold.manifolds.balls import cap_log_volume, log_area
from coverfold.manifolds.base import AngularManifold
from coverfold.manifolds.batches import EDGE, flatten, for_each_base, irregular, norm, over_pairs, over_rows
from coverfold.manifolds.circle import Circle
from coverfold.manifolds.coordinates import Coordinate, labelled
from coverfold.manifolds.matrices import complete, polar, transpose
from coverfold.manifolds.sphere import DirectionLayout, Sphere
from coverfold.manifolds.stiefel import FrameLayout, Frames


@dataclass(frozen=True)
class Grassmann(Frames, AngularManifold):
    """Subspaces of ℝⁿ, each given by any `(n, p)` orthonormal basis. `Grassmann(3, 1)` holds axes.

    Parameters
    ----------
    n, p : int
        The dimension of the space, and the number of vectors in a basis, which is less.

    Examples
    --------
    >>> float(cf.Grassmann(3, 1).distance([0, 0, 1], [0, 0, -1]))
    0.0
    """

    record_kind = "grassmann/1"

    @staticmethod
    def from_plunge_azimuth(plunge: Any, azimuth: Any) -> Array:
        """Axes in (north, east, down), as points of `Grassmann(3, 1)`.

        Parameters
        ----------
        plunge, azimuth : array-like
            Degrees below the horizontal, and clockwise from north.

        Returns
        -------
        array of shape (..., 3, 1)

        Examples
        --------
        >>> cf.Grassmann.from_plunge_azimuth(0, 90).round(6).ravel()
        array([0., 1., 0.])
        """
        return Sphere.from_lat_lon(plunge, azimuth)[..., None]

    @staticmethod
    def to_plunge_azimuth(points: Any) -> tuple[Array, Array]:
        """The plunge and the azimuth of each axis's lower end.

        Parameters
        ----------
        points : array-like of shape (..., 3, 1)

        Returns
        -------
        plunge, azimuth : array
            Degrees, in [0, 90] and [0, 360).

        Examples
        --------
        >>> cf.Grassmann.to_plunge_azimuth([[0, 1, 0]])
        (array([0.]), array([90.]))
        """
        axes = Grassmann(3, 1).validate(points)[..., 0]
        plunge, azimuth = Sphere.to_lat_lon(np.where(axes[..., 2:] < 0, -axes, axes))
        return plunge, Circle(360)._wrap(azimuth)

    @property
    def dim(self) -> int:
        return self.p * (self.n - self.p)

    @property
    def volume(self) -> float:
        return exp(self._log_frame_volume - sum(log_area(size + 1) for size in range(self.p)))

    @property
    def diameter(self) -> float:
        return pi / 2 * sqrt(min(self.p, self.n - self.p))

    @property
    def coordinates(self) -> list[Coordinate]:
        if self.shape != (3, 1):
            return super().coordinates
        return labelled(["plunge", "azimuth"], lambda p: np.stack(self.to_plunge_azimuth(p), -1), unit="°")

    @property
    def picture(self) -> str:
        return "stereonet" if self.n == 3 else "ranges"

    def embed(self, points: Any) -> Array:
        return over_rows(_projector, flatten(self._points(points), 2), (self.n**2,), self.n, self.p)

    def project(self, embedded: Any) -> Array:
        vectors = self._vectors(embedded)
        matrices = vectors.reshape((*vectors.shape[:-1], self.n, self.n))
        values, rows = eigen.eigh(matrices + matrices.swapaxes(-1, -2))
        largest = np.argsort(values, axis=-1, kind="stable")[..., -self.p :, None]
        return self._basis(transpose(np.take_along_axis(rows, largest, axis=-2)))

    def exp(self, base: Any, v: Any) -> Array:
        if self.p == 1:
            return over_pairs(sphere_kernels.exp, self._basis(base)[..., 0], self._tangents(v), self.shape)
        outward = self._outward(v)
        squares, rows = eigen.eigh(transpose(outward) @ outward)
        angles = np.sqrt(abs(squares))
        local = [eigen.compose(np.cos(angles), rows), outward @ eigen.compose(_sinc(angles), rows)]
        return complete(self._basis(base)) @ np.concatenate(local, axis=-2)

    def log(self, base: Any, point: Any) -> Array:
        base, point = self._basis(base), self._points(point)
        if self.p == 1:
            return over_pairs(sphere_kernels.log, base[..., 0], _facing(base, point)[..., 0], (self.dim,))
        local = transpose(complete(base)) @ point
        return flatten(_geodesic_velocity(local[..., : self.p, :], local[..., self.p :, :]), 2)

    def volume_density(self, base: Any, v: Any) -> Array:
        reach = pi / 2 + EDGE
        if self.p == 1:
            density = over_rows(sphere_kernels.density, self._tangents(v), (), reach)
        else:
            wide = self._outward(v) if 2 * self.p > self.n else transpose(self._outward(v))
            angles = np.sqrt(abs(eigen.eigenvalues(wide @ transpose(wide))))
            first, second = (angles.take(at, axis=-1) for at in np.triu_indices(angles.shape[-1], 1))
            alone = (_sinc(angles) ** abs(self.n - 2 * self.p) * (angles <= reach)).prod(axis=-1)
            density = abs(alone * (_sinc(first - second) * _sinc(first + second)).prod(axis=-1))
        return for_each_base(density, self._points(base), 2)

    def distance(self, a: Any, b: Any) -> Array:
        a, b = self._points(a), self._points(b)
        if self.p == 1:
            return over_pairs(sphere_kernels.distance, a[..., 0], b[..., 0], (), True)
        inside = transpose(a) @ b
        outside = b - a @ inside
        squares = abs(eigen.eigenvalues(transpose(outside) @ outside))
        distances = np.array(norm(np.arcsin(np.sqrt(np.minimum(squares, 1)))))
        if (steep := (squares > 0.999).any(axis=-1)).any():  # A sine near 1 says little about its angle.
            distances[steep] = norm(flatten(_geodesic_velocity(inside[steep], outside[steep]), 2))
        return distances[()]

    def log_ball_volume(self, centres: Array, radii: Array, units: Any = 1.0) -> Array | None:
        return cap_log_volume(self.dim, np.minimum(radii, pi / 2)) if self.p == 1 else None

    @property
    def _embedding_size(self) -> int:
        return self.n**2

    @cached_property
    def _reference(self) -> Array:
        """An oblique basis. Frames jump at right angles to it, which should be nowhere that data favour."""
        return polar(np.eye(self.n, self.p) + 1 + irregular(self.n, self.p) / 2)

    def _basis(self, points: Any) -> Array:
        """Each subspace's one basis that lies nearest to the reference."""
        points = self._points(points)
        if self.p == 1:
            return _facing(self._reference, points)
        return points @ polar(transpose(points) @ self._reference)

    def _outward(self, v: Any) -> Array:
        v = self._tangents(v)
        return v.reshape((*v.shape[:-1], self.n - self.p, self.p))


class SubspaceLayout(FrameLayout, name="grassmann"):
    frames = Grassmann


class AxisLayout(DirectionLayout, name="axis"):
    takes = "plunge and azimuth, or the 3 or more entries of a unit vector"
    has_turns = True
    roles: ClassVar = {
        "the plunge": r"plunge|pl\b|dip\b|\binc",
        "the azimuth": r"az\b|azim|trend|\bdec|dir\b|direction|bearing",
    }
    from_angles: Any = staticmethod(Grassmann.from_plunge_azimuth)
    to_angles = staticmethod(Grassmann.to_plunge_azimuth)

    def build(self) -> Grassmann:
        width, self.is_place = super().build().shape[0], False
        return Grassmann(width, 1)


def _facing(target: Array, axes: Array) -> Array:
    """The end of each axis that is nearer to the target."""
    return axes * np.copysign(1, np.einsum("...ij,...ij->...", target, axes))[..., None, None]


def _geodesic_velocity(inside: Array, outside: Array) -> Array:
    """The velocity of the geodesic to a basis, from its parts inside and outside the base."""
    turn = transpose(polar(inside))
    stretch = eigen.apply(lambda cosines: 1 / _sinc(np.arccos(np.minimum(cosines, 1))), inside @ turn)
    return outside @ (turn @ stretch)


def _sinc(angles: Array) -> Array:
    angles = abs(angles) + 1e-300
    return np.sin(angles) / angles


@kernel
def _projector(bases: Array, out: Array, n: int, p: int) -> None:
    for i in range(len(bases)):
        for a in range(n):
            for b in range(a + 1):
                entry = bases[i, a * p] * bases[i, b * p]
                for c in range(1, p):
                    entry += bases[i, a * p + c] * bases[i, b * p + c]
                out[i, a * n + b] = out[i, b * n + a] = entry
