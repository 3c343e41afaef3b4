"""The numbers by which people speak of a point of each manifold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import (
    SPD,
    Circle,
    Cylinder,
    Euclidean,
    Grassmann,
    Manifold,
    Rotations,
    Simplex,
    Sphere,
)
from coverfold.manifolds.product import Factored


@dataclass(frozen=True)
class Coordinate:
    """One number of a point, in the user's unit."""

    name: str
    read: Callable[[Array], Array]  # From points with any batch shape.
    limits: tuple[float, float] = (-np.inf, np.inf)
    period: float = 0.0  # 0 unless it is an angle.
    has_range: bool = True  # Not so for an entry that means nothing alone, as a quaternion's.
    is_void: Callable[[Array], Array] = lambda _: np.array(False)  # As a calm's direction is


def coordinates(manifold: Manifold) -> list[Coordinate]:
    """The coordinates of a manifold. That of a plain number or angle has no name."""
    match manifold:
        case Circle():
            low = -manifold.period / 2 if manifold.centred else 0.0
            return [Coordinate("", np.asarray, (low, low + manifold.period), manifold.period)]
        case Cylinder():
            direction, speed = _of_factors(manifold)
            direction = replace(direction, name="direction", is_void=manifold.is_atom)
            return [direction, replace(speed, name="speed", limits=(0.0, np.inf))]
        case Factored():
            return _of_factors(manifold)
        case Sphere(dim=2):
            return [
                Coordinate("latitude", lambda points: Sphere.to_lat_lon(points)[0], (-90.0, 90.0)),
                Coordinate("longitude", lambda points: Sphere.to_lat_lon(points)[1], (-180.0, 180.0), 360.0),
            ]
        case Rotations():
            return _labelled(["qw", "qx", "qy", "qz"], lambda p: Rotations.to_quaternions(p, order="wxyz"))
        case Grassmann(n=3, p=1):
            return _labelled(
                ["plunge", "azimuth"], lambda p: np.stack(Grassmann.to_plunge_azimuth(p), axis=-1)
            )
        case SPD():
            names = [f"y{i}_{j}" for i, j in zip(*np.triu_indices(manifold.shape[0]), strict=True)]
            return _labelled(names, SPD.to_upper_triangle)
        case Simplex():
            return _entries(manifold, limits=(0.0, 100.0 if manifold.percent else 1.0))
    return _entries(manifold, has_range=isinstance(manifold, Euclidean) or manifold.shape == ())


def choose(manifold: Manifold, which: Any, *, angle: bool) -> Coordinate:
    """The angle, or the number, that `which` names by position or by name; `None` if there is only one."""
    every = coordinates(manifold)
    fitting = {j: c for j, c in enumerate(every) if c.has_range and bool(c.period) == angle}
    kind = "angle" if angle else "number"
    if not fitting:
        raise ValueError(f"{manifold!r} has no {kind} among its coordinates; use bounds(f) for any function")
    position = which % len(every) if isinstance(which, Integral) and -len(every) <= int(which) < 0 else which
    chosen = [c for j, c in fitting.items() if which is None or position in (j, c.name)]
    if len(chosen) != 1:
        known = ", ".join(f"{j} or {c.name!r}" for j, c in fitting.items())
        raise ValueError(f"coordinate must say which {kind} of {manifold!r} to read ({known}); got {which!r}")
    return chosen[0]


def diameter(manifold: Manifold) -> float:
    """A distance that no two points exceed."""
    match manifold:
        case Circle() | Sphere() | Rotations():
            return np.pi
        case Simplex():
            return np.pi / 2
        case Grassmann():
            return np.pi / 2 * math.sqrt(min(manifold.p, manifold.n - manifold.p))
        case Factored():
            return math.hypot(*map(diameter, manifold.factors))
    return np.inf


def _of_factors(manifold: Factored) -> list[Coordinate]:
    def of_part(k: int, read: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda points: read(manifold.split(points)[k])

    def within(k: int, own: Coordinate) -> Coordinate:
        name = f"y{k}_{own.name.removeprefix('y')}".rstrip("_")
        return replace(own, name=name, read=of_part(k, own.read), is_void=of_part(k, own.is_void))

    return [within(k, own) for k, factor in enumerate(manifold.factors) for own in coordinates(factor)]


def _labelled(names: list[str], read_all: Callable[[Array], Array]) -> list[Coordinate]:
    def entry(j: int) -> Coordinate:
        return Coordinate(names[j], lambda points: read_all(points)[..., j], has_range=False)

    return [entry(j) for j in range(len(names))]


def _entries(manifold: Manifold, **traits: Any) -> list[Coordinate]:
    def entry(index: tuple[int, ...]) -> Coordinate:
        where: Any = (..., *index)
        name = "y" + "_".join(map(str, index)) if index else ""
        return Coordinate(name, lambda points: np.asarray(points)[where], **traits)

    return [entry(index) for index in np.ndindex(manifold.shape)]
