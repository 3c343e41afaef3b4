"""How a table's response columns make the points of a manifold, and back."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import Any

import numpy as np

from coverfold import manifolds as mf
from coverfold.compute.arrays import Array
from coverfold.inputs.covariates import NUMBER
from coverfold.io import mechanisms, zeros
from coverfold.io.columns import Column
from coverfold.io.table import Chunk
from coverfold.manifolds.euler import sequence_of

_FRAME = "the entries of --vectors orthonormal vectors, one after another, each longer than their number"
# What each manifold takes as its columns.
MANIFOLDS = {
    "circle": "one angle",
    "torus": "two or more angles",
    "cylinder": "a direction and a speed",
    "sphere": "latitude and longitude, or the 3 or more entries of a unit vector",
    "axis": "plunge and azimuth, or the 3 or more entries of a unit vector",
    "rotations": "a quaternion, 3 angles with --euler, or the 9 entries of a matrix, row by row",
    "mechanism": "the strike, dip and rake of a fault, in degrees",
    "pose": "a position x, y, z and then a quaternion, or 3 angles with --euler",
    "stiefel": _FRAME,
    "grassmann": _FRAME,
    "spd": "the upper triangle of a matrix, row by row: 1, 3, 6, 10, … columns",
    "simplex": "two or more shares",
    "euclidean": "one or more numbers",
}
_PERIODIC = ("circle", "torus", "cylinder")


@dataclass(frozen=True)
class Responses:
    """The responses of one chunk."""

    points: Array  # One for each row that is used.
    used: Array  # Whether each row of the chunk has a response.
    skipped: Counter[str]  # The other rows, by cause.


@dataclass(frozen=True)
class ResponseFormat:
    """The command line's description of the response. `ResponseFormat(**asdict(format))` survives JSON."""

    name: str  # A key of MANIFOLDS.
    names: tuple[str, ...]
    period: tuple[float, ...] = ()  # One for all angles, or one each.
    quaternion_order: Any = None  # "xyzw" or "wxyz"
    symmetry: str | None = None
    vectors: int | None = None
    euler: str | None = None  # The convention of Euler angles
    symmetry_side: Any = None  # "left", or else right
    zero: str | None = None  # "calm" or "north": what an observed direction of 0 is
    observed: tuple[str, ...] = ()  # The response's names, which a copy for predictions keeps

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "period", tuple(self.period))
        object.__setattr__(self, "observed", tuple(self.observed or self.names))
        if self.name not in MANIFOLDS:
            raise ValueError(f"--manifold must be one of {', '.join(MANIFOLDS)}; got {self.name!r}")
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"--response names a column twice: {' '.join(self.names)}")
        if self.name == "rotations" and len(self.names) == 3 and not self.euler:
            raise ValueError(
                "three angles of a rotation need their convention, such as --euler bunge or intrinsic-zyx; "
                "for strike, dip and rake give --manifold mechanism"
            )
        if not self._count_fits():
            raise ValueError(
                f"--manifold {self.name} takes {MANIFOLDS[self.name]}, but --response names {len(self.names)}"
            )
        self._check_options()
        self.manifold  # noqa: B018  (It checks the period and the symmetry.)

    @cached_property
    def manifold(self) -> mf.Manifold:
        """The manifold to fit on."""
        count, vectors = len(self.names), self.vectors or 1
        size = 3 if self._is_angle_pair else count
        match self.name:
            case "circle":
                return mf.Circle(self.period[0])
            case "torus":
                return mf.Torus(count, self._periods)
            case "cylinder":
                return mf.Cylinder(self.period[0])
            case "sphere":
                return mf.Sphere(size - 1)
            case "axis" | "grassmann":
                return mf.Grassmann(size // vectors, vectors)
            case "stiefel":
                return mf.Stiefel(size // vectors, vectors)
            case "rotations":
                return self._rotations
            case "mechanism":
                return mf.Rotations("D2")
            case "pose":
                return mf.Product(mf.Euclidean(3), self._rotations)
            case "spd":
                return mf.SPD(isqrt(2 * count))
            case "simplex":
                return mf.Simplex(count)
        return mf.Euclidean(count if count > 1 else None)

    @property
    def columns(self) -> tuple[Column, ...]:
        """What to ask a `Table` for."""
        return tuple(
            Column(name, NUMBER, period) for name, period in zip(self.names, self._periods, strict=True)
        )

    def read(self, chunk: Chunk) -> Responses:
        """The points of the rows that have a response. An error names the line of a wrong one."""
        values = chunk.values[list(self.names)].to_numpy(float, copy=True)
        other_cause = "incomplete response"
        absent = np.isnan(values)
        skipped = Counter({"no response": int(absent.all(axis=1).sum())})
        zero_is_calm = self.zero == "calm" and self.names == self.observed
        if self.name == "cylinder":
            directions, speeds = values.T  # A negative speed stays, to be refused.
            calm = (speeds == 0) | (zero_is_calm & (directions == 0) & ~(speeds < 0))
            values[calm], absent[calm] = 0, False
            skipped["speed but no direction"] = int((absent[:, 0] & ~absent[:, 1]).sum())
            other_cause = "direction but no speed"
        elif zero_is_calm:
            absent |= values == 0
            skipped["calm"] = int((values == 0).any(axis=1).sum())
        used = ~absent.any(axis=1)
        skipped[other_cause] = int((~used).sum()) - skipped.total()
        try:
            points = self._points(values[used])
            self.manifold.validate(points)
        except mf.PointError as error:
            row = int(np.flatnonzero(used)[error.row or 0])
            cells = ", ".join(
                f"{name} = {value:g}" for name, value in zip(self.names, values[row], strict=True)
            )
            expected = f"--manifold {self.name} takes {MANIFOLDS[self.name]}"
            raise ValueError(f"{chunk.where(row)} ({cells}): {error.cause}; {expected}") from None
        return Responses(points, used, +skipped)

    def check_zeros(self, chunk: Chunk) -> None:
        """Refuse directions whose zeros may be calms, unless `zero` or a speed of 0 settles it."""
        if self.zero or self.name not in _PERIODIC:
            return
        blowing = chunk.values[self.names[1]] > 0 if self.name == "cylinder" else slice(None)
        for column in self.columns:
            if column.period:
                zeros.check_zeros(chunk.values[column.name][blowing].to_numpy(), column.period, column.name)

    def readable(self, points: Array) -> dict[str, Array]:
        """Points, one a row, as the user's own columns."""
        points = np.asarray(points, float)
        if self._is_angle_pair:
            angles = mf.Sphere.to_lat_lon if self.name == "sphere" else mf.Grassmann.to_plunge_azimuth
            points = np.column_stack(angles(points))
        elif self.name == "mechanism":
            points = mechanisms.to_strike_dip_rake(points)
        elif self.name == "pose":
            points = np.column_stack([points[:, :3], self._turns(points[:, 3:].reshape(-1, 3, 3))])
        elif self._has_quaternion or self.euler:
            points = self._turns(points)
        elif self.name == "spd":
            points = mf.SPD.to_upper_triangle(points)
        elif self.vectors:
            points = points.swapaxes(1, 2)
        return dict(zip(self.names, points.reshape(len(points), len(self.names)).T, strict=True))

    def _points(self, values: Array) -> Array:
        if self._is_angle_pair:
            vectors = mf.Sphere.from_lat_lon if self.name == "sphere" else mf.Grassmann.from_plunge_azimuth
            return vectors(*values.T)
        if self._has_quaternion or self.euler:
            matrices = self._matrices(values[:, 3:] if self.name == "pose" else values)
            return (
                np.column_stack([values[:, :3], matrices.reshape(-1, 9)]) if self.name == "pose" else matrices
            )
        if self.name == "mechanism":
            return mechanisms.from_strike_dip_rake(values)
        if self.name == "spd":
            return mf.SPD.from_upper_triangle(values)
        if self.vectors:
            return values.reshape(len(values), *self.manifold.shape[::-1]).swapaxes(1, 2)
        return values.reshape(len(values), *self.manifold.shape)

    def _matrices(self, turns: Array) -> Array:
        if self.euler:
            return self._rotations.from_euler(turns, convention=self.euler, period=self.period[0])
        return mf.Rotations.from_quaternions(turns, order=self.quaternion_order)

    def _turns(self, matrices: Array) -> Array:
        if self.euler:
            return self._rotations.to_euler(matrices, convention=self.euler, period=self.period[0])
        return mf.Rotations.to_quaternions(matrices, order=self.quaternion_order)

    @cached_property
    def _rotations(self) -> mf.Rotations:
        return mf.Rotations(self.symmetry, side=self.symmetry_side or "right")

    @property
    def _is_angle_pair(self) -> bool:
        return self.name in ("sphere", "axis") and len(self.names) == 2

    @property
    def _has_quaternion(self) -> bool:
        return not self.euler and (self.name, len(self.names)) in (("rotations", 4), ("pose", 7))

    @property
    def _periods(self) -> tuple[float, ...]:
        """Each column's period, or 0."""
        if self._is_angle_pair:
            return (0.0, 360.0)
        if self.name == "mechanism":
            return (360.0, 0.0, 360.0)
        if self.name == "cylinder":
            return (self.period[0], 0.0)
        if self.euler:
            return (0.0,) * (len(self.names) - 3) + self.period * 3
        return self.period if len(self.period) > 1 else (self.period or (0.0,)) * len(self.names)

    def _count_fits(self) -> bool:
        count = len(self.names)
        if self.vectors and self.name in ("stiefel", "grassmann"):
            return count % self.vectors == 0 and count > self.vectors**2
        if self.euler and self.name in ("rotations", "pose"):
            return count == (6 if self.name == "pose" else 3)
        if self.name == "spd":
            return count > 0 and isqrt(2 * count) * (isqrt(2 * count) + 1) == 2 * count
        exact = {"circle": (1,), "cylinder": (2,), "rotations": (4, 9), "mechanism": (3,), "pose": (7,)}
        return count in exact[self.name] if self.name in exact else count >= 1 + (self.name != "euclidean")

    def _check_options(self) -> None:
        turned = self.name in ("rotations", "pose")
        periodic = self.name in _PERIODIC or (turned and bool(self.euler))
        in_degrees = self._is_angle_pair or self.name == "mechanism"
        framed = self.name in ("stiefel", "grassmann")
        if self.euler:
            sequence_of(self.euler)
        if periodic and len(self.period) not in (1, len(self.names) if self.name == "torus" else 1):
            other = "6.283185307 for radians" if turned else "24 for hours"
            each = ", or one for each angle" if self.name == "torus" else ""
            raise ValueError(
                f"--manifold {self.name} needs --period: one number, such as 360 for degrees or {other}{each}"
            )
        if in_degrees and self.period not in ((), (360,)):
            raise ValueError(
                f"--period does not apply to --manifold {self.name}: convert its angles to degrees"
            )
        if self._has_quaternion and self.quaternion_order not in ("xyzw", "wxyz"):
            raise ValueError(
                "a quaternion needs --quaternion-order: xyzw if its scalar is last, wxyz if first"
            )
        if framed and (self.vectors or 0) < 1:
            raise ValueError(f"--manifold {self.name} needs --vectors, the number of vectors in a row")
        if self.symmetry_side and (self.euler or not self.symmetry):
            raise ValueError("--symmetry-side applies only to the --symmetry of a quaternion or a matrix")
        for option, given, applies in (
            ("--period", self.period, periodic or in_degrees),
            ("--zero", self.zero, self.name in _PERIODIC),
            ("--quaternion-order", self.quaternion_order, self._has_quaternion),
            ("--euler", self.euler, turned),
            ("--symmetry", self.symmetry, turned),
            ("--vectors", self.vectors, framed),
        ):
            if given and not applies:
                raise ValueError(f"{option} does not apply to --manifold {self.name} with these columns")
