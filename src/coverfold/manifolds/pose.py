"""A position and an orientation."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Factor, Manifold
from coverfold.manifolds.batches import flatten, norm
from coverfold.manifolds.coordinates import Coordinate
from coverfold.manifolds.euclidean import Euclidean
from coverfold.manifolds.layout import Guess, turn_axes, words
from coverfold.manifolds.product import Factored, Product
from coverfold.manifolds.reading import ROUNDING, as_floats, refuse, refuse_non_finite, set_fields
from coverfold.manifolds.rotations import Order, RotationLayout, Rotations

_LAST_ROW = np.array([0.0, 0.0, 0.0, 1.0])


@dataclass(frozen=True, repr=False)
class Poses(Factored):
    """`(4, 4)` matrices [R, t; 0, 1]. Their top three rows, or SciPy's `RigidTransform`, will do.

    The tangent coordinates, in which a `covariance` is given, are a step along the world's x, y and z, and
    then a turn about the body's own axes, in radians.

    Parameters
    ----------
    symmetry, side
        Of the rotation, as for `Rotations`.

    Examples
    --------
    >>> cf.Poses().exp(np.eye(4), [1, 2, 3, 0, 0, 0])[:, 3]
    array([1., 2., 3., 1.])
    """

    symmetry: Any = None
    _: KW_ONLY
    side: Literal["right", "left"] = "right"

    record_kind = "poses/1"
    shape = (4, 4)
    picture = "pose"
    radius_by_factor = True

    def __post_init__(self) -> None:
        set_fields(self, symmetry=self.factors[1].symmetry)

    def __repr__(self) -> str:
        return repr(self.factors[1]).replace("Rotations", "Poses")

    @staticmethod
    def from_quaternions(positions: Any, quaternions: Any, *, order: Order) -> Array:
        """Poses from positions and unit quaternions.

        Parameters
        ----------
        positions : array-like of shape (..., 3)
        quaternions : array-like of shape (..., 4)
        order : {"xyzw", "wxyz"}
            Whether the scalar is last, as in SciPy, ROS and TUM's files, or first, as in EuRoC's.

        Returns
        -------
        array of shape (..., 4, 4)

        Examples
        --------
        >>> cf.Poses.from_quaternions([1, 2, 3], [0, 0, 1, 0], order="xyzw")[0]
        array([-1.,  0.,  0.,  1.])
        """
        places, turns = as_floats(positions, (3,)), Rotations.from_quaternions(quaternions, order=order)
        if places.shape[:-1] != turns.shape[:-2]:
            raise ValueError(
                f"each position needs a quaternion; got {places.shape} and {np.shape(quaternions)}"
            )
        refuse_non_finite(places, 1)
        return Poses().join([places, turns])

    @staticmethod
    def to_quaternions(points: Any, *, order: Order) -> tuple[Array, Array]:
        """The positions and unit quaternions of poses.

        Parameters
        ----------
        points : array-like of shape (..., 4, 4)
        order : {"xyzw", "wxyz"}
            Whether the scalar is last or first.

        Returns
        -------
        positions, quaternions : arrays of shape (..., 3) and (..., 4)

        Examples
        --------
        >>> cf.Poses.to_quaternions(np.eye(4), order="xyzw")
        (array([0., 0., 0.]), array([0., 0., 0., 1.]))
        """
        places, turns = Poses().split(Poses().validate(points))
        return places, Rotations.to_quaternions(turns, order=order)

    @cached_property
    def factors(self) -> tuple[Euclidean, Rotations]:
        return Euclidean(3), Rotations(self.symmetry, side=self.side)

    def split(self, points: Any) -> list[Array]:
        matrices = self._points(points)
        return [matrices[..., :3, 3], matrices[..., :3, :3]]

    def join(self, parts: Iterable[Any]) -> Array:
        places, turns = (factor._points(part) for factor, part in zip(self.factors, parts, strict=True))
        matrices = np.empty((*places.shape[:-1], 4, 4))
        matrices[..., :3, 3], matrices[..., :3, :3], matrices[..., 3, :] = places, turns, _LAST_ROW
        return matrices

    @property
    def coordinates(self) -> list[Coordinate]:
        names = ["x", "y", "z", "qw", "qx", "qy", "qz"]
        return [replace(own, name=name) for name, own in zip(names, super().coordinates, strict=True)]

    def coordinates_about(self, centre: Array) -> list[Coordinate]:
        [angle] = self.factors[1].coordinates_about(self.split(centre)[1])
        return [*self.coordinates[:3], self._within(1, angle, angle.name)]

    def embedding_scale(self, points: Any) -> Array:
        return self._product.embedding_scale(self._flat(points))

    def tangent_scale(self, points: Any) -> Array:
        return self._product.tangent_scale(self._flat(points))

    def factor_names(self) -> list[str]:
        return self._product.factor_names()

    def split_by_unit(self, points: Array) -> list[Factor]:
        return [Factor(factor, part) for factor, part in self._parts(points)]

    def spans(self, a: Array, b: Array, radial_share: float) -> Array:
        return self._product.spans(self._flat(a), self._flat(b), radial_share)

    @cached_property
    def _product(self) -> Product:
        return Product(*self.factors)

    def _flat(self, points: Any) -> Array:
        return self._product.join(self.split(points))

    def _points(self, points: Any) -> Array:
        values = as_floats(points, ())
        if values.shape[-1:] in ((12,), (16,)):
            values = values.reshape(*values.shape[:-1], values.shape[-1] // 4, 4)
        if values.shape[-2:] == (3, 4):
            return self.join([values[..., 3], values[..., :3]])
        if values.shape[-2:] != (4, 4):
            raise ValueError(
                f"expected rows of shape (4, 4) or (3, 4), but got an array of shape {values.shape}; for a "
                "position and a quaternion, call Poses.from_quaternions(positions, quaternions, order=...)"
            )
        return values

    def _snap(self, points: Array) -> Array:
        last = points[..., 3, :]
        cause = "not 0 0 0 1; if it holds the position, transpose the matrix"
        refuse(~(norm(last - _LAST_ROW) <= ROUNDING), lambda row: f"the last row is {last[row]}, {cause}")
        return self.join(factor._snap(part) for factor, part in self._parts(points))

    def _sparse_means(self, points: Array, weights: Any) -> Array:
        return self.join(factor._sparse_means(part, weights) for factor, part in self._parts(points))


class PoseLayout(RotationLayout, name="pose"):
    takes = (
        "a position x, y, z and then a quaternion, or 3 angles with --euler; "
        "or the 12 or 16 entries of a matrix, row by row"
    )

    def build(self) -> Manifold:
        self.require_count(self.count in ((6,) if self.given.euler else (7, 12, 16)))
        rotations = self.build_rotations(9 if self.is_matrix else self.count - 3)
        self.poses = Poses(rotations.symmetry, side=rotations.side)
        return self.poses

    @property
    def is_matrix(self) -> bool:
        return self.count > 7

    def to_points(self, values: Array) -> Array:
        if self.is_matrix:
            return self.poses._points(values)
        return self.poses.join([values[:, :3], super().to_points(values[:, 3:])])

    def to_values(self, points: Array) -> Array:
        if self.is_matrix:
            return flatten(points, 2)[:, : self.count]
        return np.c_[points[:, :3, 3], super().to_values(points[:, :3, :3])]

    def guess_order(self, values: Array) -> Guess | None:
        letters = [words(name)[-1:] for name in self.names]
        if set(letters[:4]) == set("wxyz") and letters[4:] == list("xyz"):
            return Guess([*self.names[4:], *self.names[:4]], "a pose's position comes first")
        return None if self.is_matrix else super().guess_order(values)

    def coordinate_names(self) -> list[str]:
        return [*self._position, *super().coordinate_names()[3:]]

    def tangent_axes(self) -> dict[str, float]:
        return dict.fromkeys(self._position, 1.0) | turn_axes(3)

    @property
    def _position(self) -> tuple[str, ...]:
        return self.names[3:12:4] if self.is_matrix else self.names[:3]


class ProductPoseLayout(PoseLayout, name="pose-0.1"):
    """The model files of release 0.1.0 hold a pose as a `Product`."""

    def build(self) -> Manifold:
        super().build()
        return self.poses._product

    def to_points(self, values: Array) -> Array:
        return self.poses._flat(super().to_points(values))

    def to_values(self, points: Array) -> Array:
        return super().to_values(self.poses.join(self.poses._product.split(points)))
