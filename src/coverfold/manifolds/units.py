"""Distances and volumes in the units in which people give a response, where the library counts radians."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from math import degrees, prod, tau

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import AngularManifold, Manifold
from coverfold.manifolds.circle import Circle
from coverfold.manifolds.cylinder import Cylinder
from coverfold.manifolds.product import Factored
from coverfold.manifolds.simplex import Simplex
from coverfold.manifolds.sphere import Sphere


@dataclass(frozen=True)
class Unit:
    """The unit in which a size is shown.

    Attributes
    ----------
    name
        Such as "°" or "km²". It is empty where only the user knows it, as for plain numbers.
    scale
        It turns the library's own figure, which counts angles in radians, into this unit.

    Examples
    --------
    >>> model = cf.conformalize(cf.Circle(360), 10 * X[:100, 0], y[:100], shape="ball")
    >>> cf.evaluate(model, 10 * X[100:, 0], y[100:]).volume_unit
    Unit(name='°', scale=57.29...)
    """

    name: str = ""
    scale: float = 1.0


@dataclass(frozen=True)
class Units:
    """How a manifold is measured. Straight distances between `vectors` make the energy score strictly proper.

    Distances along a curved manifold may not: on rotations, a false forecast could beat the true one.
    """

    vectors: Callable[[Array], Array]  # Of `(n, *shape)` points, as `(n, D)`
    length: Unit  # Of the distances between those
    volume: Unit


_DEGREES = Unit("°", degrees(1))


def _spelt(unit: Unit) -> str:
    return "deg" if unit.name == "°" else unit.name


def _power(unit: Unit, dim: int) -> Unit:
    """The unit of an area or a volume. Past three dimensions nobody has a feel for one."""
    if dim > 3:
        return Unit()
    name = _spelt(unit)
    return Unit(name and name + "²³"[dim - 2], unit.scale**dim) if dim > 1 else unit


def units_of(manifold: Manifold, is_place: bool = True) -> Units:
    """The units of a manifold: kilometres, if its points are places on the Earth."""
    if manifold.step_manifold:
        step = units_of(manifold.step_manifold, is_place)

        def vectors(paths: Array) -> Array:
            each = step.vectors(paths.reshape(-1, *manifold.shape[1:]))
            return each.reshape(len(paths), manifold.shape[0] * each.shape[1])

        return Units(vectors, step.length, Unit())
    if not (is_place and manifold.kilometres):
        return _units(manifold)
    length = Unit("km", manifold.kilometres)
    return Units(_units(manifold).vectors, length, _power(length, manifold.dim))


@singledispatch
def _units(manifold: Manifold) -> Units:
    """By default they are those of the embedding."""
    return Units(manifold.embed, Unit(), Unit())


@_units.register
def _(manifold: Circle) -> Units:
    unit = Unit({360: "°", tau: "rad"}.get(manifold.period, ""), manifold.period / tau)
    return Units(manifold.embed, unit, unit)


@_units.register
def _(manifold: Cylinder) -> Units:
    def components(points: Array) -> Array:
        embedded = manifold.embed(points)
        return embedded[:, :2] * embedded[:, 2:]

    turn = _units(manifold.factors[0]).length
    return Units(components, Unit(), Unit(f"{_spelt(turn) or 'direction'} × speed", turn.scale))


@_units.register
def _(manifold: Simplex) -> Units:
    return Units(np.asarray, Unit("%" * manifold.percent), Unit())


@_units.register
def _(manifold: Sphere) -> Units:
    return Units(manifold.embed, _DEGREES, _power(_DEGREES, manifold.dim))


@_units.register
def _(manifold: AngularManifold) -> Units:
    # Its embedding stretches every small step alike, and a short chord should be as long as its arc.
    stretch = np.linalg.norm(manifold.embedding_jacobian(manifold.sample_uniform(1, 0))) / manifold.dim**0.5
    return Units(lambda points: manifold.embed(points) / stretch, _DEGREES, _power(_DEGREES, manifold.dim))


@_units.register
def _(manifold: Factored) -> Units:
    each = [_units(factor) for factor in manifold.factors]

    def vectors(points: Array) -> Array:
        return np.hstack([own.vectors(part) for own, part in zip(each, manifold.split(points), strict=True)])

    if len({own.length for own in each}) == 1 and each[0].length != Unit():
        return Units(vectors, each[0].length, _power(each[0].length, manifold.dim))
    # Unlike units have no common one, so a radian counts as 1, as it does in `distance`.
    if len(each) > 3 or all(own.volume == Unit() for own in each):
        return Units(vectors, Unit(), Unit())
    plain = (_power(Unit("unit"), factor.dim).name or "volume" for factor in manifold.factors)
    name = " × ".join(_spelt(own.volume) or other for own, other in zip(each, plain, strict=True))
    return Units(vectors, Unit(), Unit(name, prod(own.volume.scale for own in each)))
