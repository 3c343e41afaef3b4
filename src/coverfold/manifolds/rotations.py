"""Orientations of a rigid body."""

import re
import warnings
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from math import pi, tau
from typing import Any, Literal

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.manifolds import rotation_kernels
from coverfold.manifolds.base import AngularManifold, Manifold
from coverfold.manifolds.batches import EDGE, flatten, for_each_base, norm, over_pairs, over_rows
from coverfold.manifolds.circle import Circle
from coverfold.manifolds.coordinates import Coordinate, labelled
from coverfold.manifolds.layout import Guess, Layout, matrix_order, words
from coverfold.manifolds.reading import as_floats, refuse, refuse_far, refuse_non_finite, set_fields
from coverfold.manifolds.symmetry import Embedding, exact_group, named_group
from coverfold.manifolds.torus import Torus

Order = Literal["xyzw", "wxyz"]


@dataclass(frozen=True, repr=False)
class Rotations(AngularManifold):
    """`(3, 3)` rotation matrices, or SciPy rotations.

    Parameters
    ----------
    symmetry : str, Rotation or array-like, optional
        The finite group of turns G that leave the body looking the same: a name such as "O" or "D2",
        a SciPy `Rotation`, or matrices.
    side : {"right", "left"}, default "right"
        The side of a matrix R on which the body's axes stand. On the "right", R takes them into space, as in
        SciPy, ROS and MTEX: R and RG are one point, and R's tangent coordinates at C are log(CᵀR).
        On the "left", R takes space into them, as in orix and Bunge's g: R and GR are one point, and
        the coordinates are log(RCᵀ). C is the base's equivalent that is nearest to the identity.

    Examples
    --------
    >>> cube = cf.Rotations(symmetry="O")
    >>> round(cf.Rotations().volume / cube.volume)
    24
    """

    symmetry: Any = None
    _: KW_ONLY
    side: Literal["right", "left"] = "right"

    record_kind = "rotations/1"
    dim, shape, diameter = 3, (3, 3), pi
    picture = "cones"
    is_homogeneous = True

    def __post_init__(self) -> None:
        if self.side not in ("right", "left"):
            raise ValueError(
                f'side must be "right" (R and RG are one) or "left" (R and GR); got {self.side!r}'
            )
        if self.symmetry is not None:
            listed = named_group(self.symmetry) if isinstance(self.symmetry, str) else self.symmetry
            matrices = self._points(listed).reshape(-1, 3, 3)
            nearest = Rotations().validate(matrices)
            # Exact matrices are kept bit for bit, so that a manifold rebuilt from its field is equal.
            group = exact_group(matrices if np.allclose(matrices, nearest, 0, 1e-14) else nearest)
            nested = tuple(tuple(map(tuple, matrix)) for matrix in group.tolist())
            set_fields(self, symmetry=nested if len(group) > 1 else None)
        if self.symmetry:
            self._embedding  # noqa: B018  (a group with too many folds is refused now, not on first use)

    def __repr__(self) -> str:
        fields = [f"symmetry=<{len(self.symmetry)} rotations>"] if self.symmetry else []
        fields += ["side='left'"] if self.side == "left" else []
        return f"Rotations({', '.join(fields)})"

    @staticmethod
    def from_quaternions(quaternions: Any, *, order: Order) -> Array:
        """Rotation matrices from unit quaternions.

        Parameters
        ----------
        quaternions : array-like of shape (..., 4)
        order : {"xyzw", "wxyz"}
            Whether the scalar is last, as in SciPy, or first.

        Returns
        -------
        array of shape (..., 3, 3)

        Examples
        --------
        >>> cf.Rotations.from_quaternions([0, 0, 1, 0], order="xyzw").diagonal()
        array([-1., -1.,  1.])
        """
        scalar_first, values = _scalar_first(order), as_floats(quaternions, (4,))
        refuse_non_finite(values, 1)
        refuse_far(abs(norm(values) - 1), "a unit quaternion")
        wxyz = values if scalar_first else np.roll(values, 1, axis=-1)
        return over_rows(rotation_kernels.from_quaternions, wxyz, (3, 3))

    @staticmethod
    def to_quaternions(points: Any, *, order: Order) -> Array:
        """Unit quaternions from rotation matrices. Their scalars are never negative.

        Parameters
        ----------
        points : array-like of shape (..., 3, 3)
        order : {"xyzw", "wxyz"}
            Whether the scalar is last, as in SciPy, or first.

        Returns
        -------
        array of shape (..., 4)

        Examples
        --------
        >>> cf.Rotations.to_quaternions(np.eye(3), order="wxyz")
        array([1., 0., 0., 0.])
        """
        from scipy.spatial.transform import Rotation

        scalar_first, matrices = _scalar_first(order), Rotations().validate(points)
        rotations = Rotation.from_matrix(matrices.reshape(-1, 3, 3))
        return rotations.as_quat(canonical=True, scalar_first=scalar_first).reshape((*matrices.shape[:-2], 4))

    def from_euler(self, angles: Any, *, convention: str, period: float) -> Array:
        """Points from a body's Euler angles, laid out for this manifold's `side`.

        Parameters
        ----------
        angles : array-like of shape (..., 3)
        convention : str
            "bunge", or the axes in the order of the angles: "intrinsic-zyx" turns about the body's own axes,
            and "extrinsic-xyz" about fixed ones.
        period : float
            360 for degrees, or 2π.

        Returns
        -------
        array of shape (..., 3, 3)

        Examples
        --------
        >>> cf.Rotations().from_euler([180, 0, 0], convention="bunge", period=360).diagonal()
        array([-1., -1.,  1.])
        """
        from scipy.spatial.transform import Rotation

        radians = Torus(3, period).validate(angles) * (tau / period)
        axes = Rotation.from_euler(_euler_sequence(convention), radians.reshape(-1, 3)).as_matrix()
        return np.ascontiguousarray(self.body_axes(axes.reshape(*radians.shape, 3)))

    def to_euler(self, points: Any, *, convention: str, period: float) -> Array:
        """The Euler angles that `from_euler` turns into these points.

        Parameters
        ----------
        points : array-like of shape (..., 3, 3)
        convention, period
            As for `from_euler`.

        Returns
        -------
        array of shape (..., 3)
            From 0 up if the first and last axes agree, as Bunge's do, and otherwise centred on 0.

        Examples
        --------
        >>> cf.Rotations().to_euler(np.diag([1, -1, -1]), convention="bunge", period=360)
        array([  0., 180.,   0.])
        """
        from scipy.spatial.transform import Rotation

        axes, sequence = self.body_axes(self.validate(points)), _euler_sequence(convention)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Gimbal lock")  # The angles are then one right choice of many.
            radians = Rotation.from_matrix(axes.reshape(-1, 3, 3)).as_euler(sequence)
        circle = Circle(period, centred=sequence[0] != sequence[2])
        # Without the rounding, an angle a hair below 0 would come back as a whole turn.
        return circle._wrap(np.round(radians / tau, 15) * period).reshape(axes.shape[:-1])

    def body_axes(self, points: Any, *, near: Array | None = None) -> Array:
        """The matrices whose columns are the body's axes in space. It is its own inverse.

        Parameters
        ----------
        points : array-like of shape (..., 3, 3)
        near : array of shape (3, 3), optional
            With a symmetry, pick the equivalent axes that are nearest to these.

        Returns
        -------
        array of shape (..., 3, 3)

        Examples
        --------
        >>> turn = cf.Rotations().sample_uniform(1, random_state=0)
        >>> np.array_equal(cf.Rotations(side="left").body_axes(turn), turn.mT)
        True
        """
        points = self._points(points)
        axes = points if self.side == "right" else points.mT
        if near is None or not self.symmetry:
            return axes
        group = np.array(self.symmetry)
        return axes @ group[np.einsum("...ij,gji->...g", near.T @ axes, group).argmax(axis=-1)]

    @property
    def volume(self) -> float:
        return 8 * pi**2 / len(self._group)

    @property
    def coordinates(self) -> list[Coordinate]:
        return labelled(["qw", "qx", "qy", "qz"], lambda points: self.to_quaternions(points, order="wxyz"))

    @property
    def bend(self) -> float | None:
        return None if self.symmetry else 0.5**0.5

    def factor_names(self) -> list[str]:
        return ["rotation"]

    def embed(self, points: Any) -> Array:
        if not self.symmetry:
            return flatten(self._points(points), 2).copy()
        return self._embedding.at(self.body_axes(points))

    def project(self, embedded: Any) -> Array:
        vectors = self._vectors(embedded)
        if not self.symmetry:
            return _nearest(vectors)
        rows = vectors.reshape(-1, vectors.shape[-1])
        nearest = map_blocks(
            lambda block: self._embedding.nearest(rows[block]), len(rows), 2**15 // rows.shape[1], None
        )
        return self.exp(self.body_axes(nearest.reshape(vectors.shape[:-1] + self.shape)), np.zeros(3))

    def exp(self, base: Any, v: Any) -> Array:
        axes = over_pairs(rotation_kernels.exp, self._flat(base), self._own(v), self.shape, self._group)
        return np.ascontiguousarray(self.body_axes(axes))

    def log(self, base: Any, point: Any) -> Array:
        turns = over_pairs(rotation_kernels.log, self._flat(base), self._flat(point), (3,), self._group)
        return self._own(turns)

    def volume_density(self, base: Any, v: Any) -> Array:
        density = over_rows(rotation_kernels.density, self._tangents(v), (), self._group, EDGE)
        return for_each_base(density, self._points(base), 2)

    def distance(self, a: Any, b: Any) -> Array:
        return over_pairs(rotation_kernels.log, self._flat(a), self._flat(b), (), self._group)

    def log_ball_volume(self, centres: Array, radii: Array, units: Any = 1.0) -> Array | None:
        if self.symmetry:
            return None
        radii = np.minimum(radii, pi)
        return np.log(8 * pi * np.where(radii < 1e-3, radii**3 / 6, radii - np.sin(radii)))

    @property
    def _embedding_size(self) -> int:
        return self._embedding.size if self.symmetry else 9

    @cached_property
    def _group(self) -> Array:
        return self.to_quaternions(self.symmetry, order="wxyz") if self.symmetry else np.eye(1, 4)

    @cached_property
    def _embedding(self) -> Embedding:
        return Embedding(np.array(self.symmetry))

    def _flat(self, points: Any) -> Array:
        return flatten(self.body_axes(points), 2)

    def _own(self, v: Any) -> Array:
        """Tangent coordinates as the body's own turns, or back. Transposing a rotation reverses it."""
        return self._tangents(v) if self.side == "right" else -self._tangents(v)

    def _snap(self, points: Array) -> Array:
        nearest = _nearest(flatten(np.clip(points, -2, 2), 2))
        gaps = norm(flatten(points - nearest, 2))
        if (gaps > 1).any():
            is_mirrored = abs(np.linalg.det(points) + 1) < 0.1
            refuse(is_mirrored, lambda _: "the matrix is a reflection (determinant −1)")
        refuse_far(gaps, "a rotation matrix")
        return nearest

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        return over_rows(rotation_kernels.from_quaternions, rng.standard_normal((n, 4)), self.shape)


class RotationLayout(Layout, name="rotations"):
    takes = "a quaternion, 3 angles with --euler, or the 9 entries of a matrix, row by row"
    has_turns = True

    def build(self) -> Manifold:
        if self.count == 3 and not self.given.euler:
            raise ValueError(
                "three angles of a rotation need their convention, such as --euler bunge or intrinsic-zyx; "
                "for strike, dip and rake give --manifold mechanism"
            )
        self.require_count(self.count in ((3,) if self.given.euler else (4, 9)))
        return self.build_rotations(self.count)

    def build_rotations(self, width: int) -> Rotations:
        """The manifold of the last `width` columns: Euler angles, a quaternion or a matrix."""
        given, self.options = self.given, ("euler", "symmetry", "symmetry_side")
        if given.euler:
            _euler_sequence(given.euler)
            self.periods = self.periods[:-3] + 3 * self.require_period("6.283185307 for radians")
            self.options += ("period",)
        elif width == 4:
            if given.quaternion_order not in ("xyzw", "wxyz"):
                raise ValueError(
                    "a quaternion needs --quaternion-order: xyzw if its scalar is last, wxyz if first"
                )
            self.options += ("quaternion_order",)
        if given.symmetry_side and (given.euler or not given.symmetry):
            raise ValueError("--symmetry-side applies only to the --symmetry of a quaternion or a matrix")
        self.rotations = Rotations(given.symmetry, side=given.symmetry_side or "right")
        return self.rotations

    def to_points(self, values: Array) -> Array:
        if self.given.euler:
            return self.rotations.from_euler(values, convention=self.given.euler, period=self.periods[-1])
        if order := self.given.quaternion_order:
            return Rotations.from_quaternions(values, order=order)
        return super().to_points(values)

    def to_values(self, points: Array) -> Array:
        if self.given.euler:
            return self.rotations.to_euler(points, convention=self.given.euler, period=self.periods[-1])
        if order := self.given.quaternion_order:
            return Rotations.to_quaternions(points, order=order)
        return super().to_values(points)

    def guess_order(self, values: Array) -> Guess | None:
        if not (order := self.given.quaternion_order):
            return None if self.given.euler else matrix_order(self.names, triangle=False)
        entries = {words(name)[-1:]: name for name in self.names[-4:]}
        if set(entries) != set("wxyz"):
            return None
        rule = f"--quaternion-order is {order}, but the columns are {' '.join(self.names[-4:])}"
        return Guess([*self.names[:-4], *(entries[letter] for letter in order)], rule)


def _nearest(vectors: Array) -> Array:
    nearest = over_rows(rotation_kernels.polar, vectors, (3, 3))
    if (hard := np.isnan(nearest[..., 0, 0])).any():
        left, _, right = np.linalg.svd(vectors[hard].reshape(-1, 3, 3))
        left[:, :, 2] *= np.sign(np.linalg.det(left @ right))[:, None]
        nearest[hard] = left @ right
    return nearest


def _euler_sequence(convention: str) -> str:
    """SciPy's name for a convention, in which only the case of the letters tells the two kinds apart."""
    name = str(convention).lower()
    found = re.fullmatch(r"(in|ex)trinsic-([xyz]{3})", "intrinsic-zxz" if name == "bunge" else name)
    if not found or found[2][1] in found[2][::2]:
        raise ValueError(
            'a convention of Euler angles is "bunge", or three axes in the order of the angles, such as '
            '"intrinsic-zyx" for turns about the body\'s own axes or "extrinsic-xyz" about fixed ones; '
            f"got {convention!r}"
        )
    return found[2].upper() if found[1] == "in" else found[2]


def _scalar_first(order: str) -> bool:
    if order not in ("xyzw", "wxyz"):
        raise ValueError(f'order must be "xyzw" (scalar last) or "wxyz" (scalar first); got {order!r}')
    return order == "wxyz"
