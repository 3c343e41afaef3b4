"""Several manifolds side by side."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, product
from math import hypot, prod, sqrt
from operator import getitem
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.averages import spread
from coverfold.manifolds.base import Factor, Manifold
from coverfold.manifolds.batches import batch_shape, flatten
from coverfold.manifolds.coordinates import Coordinate
from coverfold.manifolds.reading import PointError, set_fields


class Factored(Manifold):
    """The geometry of points whose columns belong to separate factors."""

    @property
    @abstractmethod
    def factors(self) -> tuple[Manifold, ...]:
        """The manifolds, in the order of their columns."""

    @cached_property
    def dim(self) -> int:
        return self._tangent_axes[-1].stop

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self._columns[-1].stop,)

    @cached_property
    def volume(self) -> float:
        return prod(factor.volume for factor in self.factors)

    @property
    def tangent_periods(self) -> Array:
        return np.concatenate([factor.tangent_periods for factor in self.factors])

    @property
    def diameter(self) -> float:
        return hypot(*(factor.diameter for factor in self.factors))

    @property
    def is_flat(self) -> bool:
        return all(factor.is_flat for factor in self.factors)

    @property
    def coordinates(self) -> list[Coordinate]:
        return [
            self._within(k, own, f"y{k}_" + re.sub(r"^y(?=\d)", "", own.name))
            for k, factor in enumerate(self.factors)
            for own in factor.coordinates
        ]

    def split(self, points: Any) -> list[Array]:
        """Each factor's points, in its own shape.

        Parameters
        ----------
        points : array-like of shape (..., *shape)

        Returns
        -------
        list of array

        Examples
        --------
        >>> cf.Product(cf.Sphere(2), cf.Euclidean()).split([[0, 0, 1, 7]])
        [array([[0., 0., 1.]]), array([7.])]
        """
        values = self._points(points)
        return [
            values[..., at] if len(shape) < 2 else values[..., at].reshape(values.shape[:-1] + shape)
            for at, shape in self._layout
        ]

    def join(self, parts: Iterable[Any]) -> Array:
        """One array of points from each factor's own.

        Parameters
        ----------
        parts : iterable of array-like

        Returns
        -------
        array of shape (..., *shape)

        Examples
        --------
        >>> cf.Product(cf.Sphere(2), cf.Euclidean()).join([[0, 0, 1], 7])
        array([0., 0., 1., 7.])
        """
        each = zip(self.factors, parts, strict=True)
        return side_by_side([flatten(factor._points(part), len(factor.shape)) for factor, part in each])

    def embed(self, points: Any) -> Array:
        return side_by_side([factor.embed(part) for factor, part in self._parts(points)])

    def project(self, embedded: Any) -> Array:
        vectors, each = self._vectors(embedded), zip(self.factors, self._embedding_axes, strict=True)
        return self.join(factor.project(vectors[..., at]) for factor, at in each)

    def exp(self, base: Any, v: Any) -> Array:
        return self.join(factor.exp(part, step) for factor, part, step in self._steps(base, v))

    def log(self, base: Any, point: Any) -> Array:
        return side_by_side([factor.log(start, end) for factor, start, end in self._parts(base, point)])

    def volume_density(self, base: Any, v: Any) -> Array:
        first, *others = (factor.volume_density(part, step) for factor, part, step in self._steps(base, v))
        return prod(others, start=first)

    def distance(self, a: Any, b: Any) -> Array:
        first, *others = (factor.distance(start, end) ** 2 for factor, start, end in self._parts(a, b))
        return np.sqrt(sum(others, start=first))

    def embedding_jacobian(self, base: Any) -> Array:
        base = self._points(base)
        jacobian = np.zeros((*batch_shape(base, len(self.shape)), self._embedding_size, self.dim))
        for k, (factor, part) in enumerate(self._parts(base)):
            jacobian[..., self._embedding_axes[k], self._tangent_axes[k]] = factor.embedding_jacobian(part)
        return jacobian

    @cached_property
    def _columns(self) -> list[slice]:
        return _slices(prod(factor.shape) for factor in self.factors)

    @cached_property
    def _layout(self) -> list[tuple[int | slice, tuple[int, ...]]]:
        each = zip(self.factors, self._columns, strict=True)
        return [(at if factor.shape else at.start, factor.shape) for factor, at in each]

    @cached_property
    def _tangent_axes(self) -> list[slice]:
        return _slices(factor.dim for factor in self.factors)

    @cached_property
    def _embedding_axes(self) -> list[slice]:
        return _slices(factor._embedding_size for factor in self.factors)

    @property
    def _embedding_size(self) -> int:
        return self._embedding_axes[-1].stop

    def _within(self, k: int, own: Coordinate, name: str) -> Coordinate:
        return own._of_part(name.rstrip("_: "), lambda points: self.split(points)[k])

    def _parts(self, *points: Any) -> Iterable[tuple[Any, ...]]:
        """Each factor, with its part of each of these arrays."""
        return zip(self.factors, *map(self.split, points), strict=True)

    def _steps(self, base: Any, v: Any) -> Iterable[tuple[Manifold, Array, Array]]:
        v = self._tangents(v)
        return zip(self.factors, self.split(base), (v[..., at] for at in self._tangent_axes), strict=True)

    def _snap(self, points: Array) -> Array:
        parts = []
        for (factor, part), columns in zip(self._parts(points), self._columns, strict=True):
            try:
                # A subclass's own `validate` must be obeyed; the base class's would only repeat the checks.
                own = type(factor).validate is not Manifold.validate
                parts.append(factor.validate(part) if own else factor._snap(part))
            except PointError as error:
                raise PointError(error.index, error.cause, columns.start + int(error.column or 0)) from None
        return self.join(parts)

    def _means(self, points: Array, weights: Array) -> Array:
        return self.join(factor._means(part, weights) for factor, part in self._parts(points))

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.join(factor.sample_uniform(n, rng) for factor in self.factors)


@dataclass(frozen=True, init=False, repr=False)
class Product(Factored):
    """The factors' points, flattened side by side.

    A point is an atom only if it is one in every factor. With the other factors free, one factor's atom is
    not a single outcome, but an ordinary point on that factor's boundary.

    Parameters
    ----------
    *factors : Manifold
    manifolds : iterable of Manifold, optional
        More factors, given as one sequence.

    Examples
    --------
    >>> cf.Product(cf.Euclidean(3), cf.Rotations()).shape
    (12,)
    """

    manifolds: tuple[Manifold, ...]

    record_kind = "product/1"

    def __init__(self, *factors: Manifold, manifolds: Iterable[Manifold] = ()) -> None:
        factors = (*factors, *manifolds)
        if not factors or not all(isinstance(factor, Manifold) for factor in factors):
            raise ValueError(
                f"a product takes manifolds, as in Product(Sphere(2), Euclidean(3)); got {factors}"
            )
        set_fields(self, manifolds=factors)

    def __repr__(self) -> str:
        return f"Product({', '.join(map(repr, self.manifolds))})"

    @property
    def factors(self) -> tuple[Manifold, ...]:
        return self.manifolds

    def adapt(self, points: Any) -> Self:
        return type(self)(*(factor.adapt(part) for factor, part in self._parts(self._listed(points))))

    def embedding_scale(self, points: Any) -> Array:
        scales = []
        for factor, part in self._parts(self._listed(points)):
            own = factor.embedding_scale(part)
            size = spread(factor.embed(part) / own, bounded=factor.volume < np.inf)
            scales.append(own * size / sqrt(factor.dim))
        return np.concatenate(scales)

    def tangent_scale(self, points: Any) -> Array:
        scales = []
        for factor, part in self._parts(self._listed(points)):
            own, centre = factor.tangent_scale(part), factor.project(factor.embed(part).mean(axis=0))
            size = spread(factor.log(centre, part) / own)
            # A size below 1e-12 is only rounding.
            scales.append(own * size / sqrt(factor.dim) if size > 1e-12 else own)
        return np.concatenate(scales)

    @property
    def atoms(self) -> dict[str, Array]:
        each = [{} if self._has_faces else factor.atoms for factor in self.factors]
        return {
            "_".join(names if len(set(names)) > 1 else names[:1]): self.join(map(getitem, each, names))
            for names in product(*each)
        }

    def is_atom(self, points: Any) -> Array:
        in_each = np.logical_and.reduce([factor.is_atom(part) for factor, part in self._parts(points)])
        return in_each & (not self._has_faces)

    def coordinates_about(self, centre: Array) -> list[Coordinate]:
        return [
            self._within(k, own, f"y{k}: {own.name}")
            for k, (factor, part) in enumerate(self._parts(centre))
            for own in factor.coordinates_about(part)
        ]

    def factor_names(self) -> list[str]:
        return [name for factor in self.factors for name in factor.factor_names()]

    def split_by_unit(self, points: Array) -> list[Factor]:
        return [own for factor, part in self._parts(points) for own in factor.split_by_unit(part)]

    def spans(self, a: Array, b: Array, radial_share: float) -> Array:
        return np.concatenate([f.spans(p, q, radial_share) for f, p, q in self._parts(a, b)], axis=-1)

    @property
    def _has_faces(self) -> bool:
        """The ends of several intervals make faces, whose many corners are ordinary points of these."""
        return self.dim > 1 and any(factor.has_edges for factor in self.factors)

    def _listed(self, points: Any) -> Array:
        return self._rows(points).reshape(-1, *self.shape)

    def _sparse_means(self, points: Array, weights: Any) -> Array:
        return self.join(factor._sparse_means(part, weights) for factor, part in self._parts(points))


def side_by_side(blocks: list[Array]) -> Array:
    """Blocks of columns, joined. NumPy copies a narrow block fastest one column at a time."""
    joined, at = np.empty((*blocks[0].shape[:-1], sum([block.shape[-1] for block in blocks]))), 0
    for block in blocks:
        if (width := block.shape[-1]) > 3:
            joined[..., at : at + width] = block
        else:
            for column in range(width):
                joined[..., at + column] = block[..., column]
        at += width
    return joined


def _slices(sizes: Iterable[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0))]
