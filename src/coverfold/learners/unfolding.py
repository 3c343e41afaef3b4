"""Maps between responses with edges and latent points with none, where an ordinary density can be learnt.

Each outcome that holds probability stands for a whole cell of latent points: a count for those that round to
it, and an end or a face for all those beyond it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from math import inf, prod
from typing import Any

import numpy as np
from scipy.linalg import helmert

from coverfold.compute.arrays import Array, require, times_rows
from coverfold.learners.warp import Warp
from coverfold.manifolds import Euclidean, LearntLine, Manifold, Product
from coverfold.manifolds.batches import batch_shape, flatten
from coverfold.manifolds.interval import Line

_SPECK = 1e-6  # A smaller square root of a share is the rounding of a step along a face.


class Map(ABC):
    """The map of one factor. Points and latent points are flattened along their last axis."""

    manifold: Manifold

    @property
    def latent(self) -> Manifold:
        """Where the latent points lie."""
        return Euclidean(self.manifold.dim)

    @abstractmethod
    def unfold(self, points: Array, uniform: Array, sharpness: float) -> tuple[Array, Array]:
        """Latent points, which `uniform` numbers spread over their cells, and their log-weights.

        A density's weighted mean over them is its density, or probability, at the points. Past an edge they
        have a Weibull distribution whose shape is this `sharpness`.
        """

    @abstractmethod
    def fold(self, latent: Array) -> tuple[Array, Array]:
        """The points, not yet rounded, and which are valid: none past an end that holds no probability."""

    @abstractmethod
    def place(self, predicted: Array) -> Array:
        """The latent points of predictions."""

    def count_edges(self, points: Array) -> Array:
        """On how many of the edges that hold probability each point lies."""
        return np.zeros(points.shape[:-1], int)


@dataclass(frozen=True)
class SameMap(Map):
    """A factor with no edges."""

    manifold: Manifold

    @property
    def latent(self) -> Manifold:
        return self.manifold

    def unfold(self, points: Array, uniform: Array, sharpness: float) -> tuple[Array, Array]:
        return points, np.zeros(points.shape[:-1])

    def fold(self, latent: Array) -> tuple[Array, Array]:
        return latent, np.ones(latent.shape[:-1], bool)

    def place(self, predicted: Array) -> Array:
        return predicted


@dataclass(frozen=True)
class NumberMap(Map):
    """A number, warped."""

    manifold: Line
    warp: Warp
    depths: tuple[float, float] = (0.0, 0.0)  # How far past each end its rows lie; 0 if it holds none
    bulk: tuple[float, float] = (-inf, inf)  # A prediction outside it would be warped far from every row.

    def __post_init__(self) -> None:
        ends = zip(self.depths, (self.manifold.low, self.manifold.high), strict=True)
        require(all(0 <= d < inf and (not d or abs(end) < inf) for d, end in ends), "depths at finite ends")

    @cached_property
    def cuts(self) -> Array:
        """The latent values past which a number is at an end that holds probability, or else is not valid."""
        line, half = self.manifold, 0.5 * self.manifold.is_whole * np.where(self.depths, -1, 1)
        return self.warp.forward(np.array([line.low - half[0], line.high + half[1]]))

    def unfold(self, points: Array, uniform: Array, sharpness: float) -> tuple[Array, Array]:
        values = points + (uniform - 0.5) if self.manifold.is_whole else points
        latent, logs = self.warp.forward(values), self.warp.log_slope(values)
        for side, end in enumerate((self.manifold.low, self.manifold.high)):
            if self.depths[side]:
                depths, weights = _beyond(self.depths[side], uniform, sharpness)
                latent = np.where(points == end, self.cuts[side] + (2 * side - 1) * depths, latent)
                logs = np.where(points == end, weights, logs)
        return latent, logs[..., 0]

    def fold(self, latent: Array) -> tuple[Array, Array]:
        values, valid = self.warp.inverse(latent), np.ones(latent.shape, bool)
        for side, end in enumerate((self.manifold.low, self.manifold.high)):
            if abs(end) < inf:
                past = latent > self.cuts[1] if side else latent < self.cuts[0]
                values, valid = np.where(past, end, values), valid & (~past | bool(self.depths[side]))
        return values, valid[..., 0]

    def place(self, predicted: Array) -> Array:
        return self.warp.forward(predicted.clip(*self.bulk))

    def within_ends(self) -> "NumberMap":
        """The map of the numbers that are at no end that holds probability."""
        line, (up, down) = self.manifold, (self.manifold.is_whole and depth > 0 for depth in self.depths)
        if line.volume <= up + down:  # No count lies between the two ends, so neither is left out.
            up = down = False
        return replace(
            self, manifold=LearntLine(line.low + up, line.high - down, line.is_whole), depths=(0.0, 0.0)
        )

    def count_edges(self, points: Array) -> Array:
        ends = zip((self.manifold.low, self.manifold.high), self.depths, strict=True)
        return np.isin(points[..., 0], [end for end, depth in ends if depth])


@dataclass(frozen=True)
class ShareMap(Map):
    """Shares whose square roots are scaled to sum to 1, in a plane where they may also be negative.

    The way back is the nearest point of the simplex in that plane, which has exact zeros.
    """

    manifold: Manifold
    depths: tuple[float, ...]  # How far below 0 each part lies when its share is 0

    def __post_init__(self) -> None:
        require(all(0 < depth < inf for depth in self.depths), "positive depths")
        require(self.manifold.has_edges and self.manifold.shape == (len(self.depths),), "shares")

    def unfold(self, points: Array, uniform: Array, sharpness: float) -> tuple[Array, Array]:
        roots, (depths, weights) = (
            self.manifold.embed(points),
            _beyond(np.array(self.depths), uniform, sharpness),
        )
        total, is_zero = roots.sum(axis=-1, keepdims=True), roots < _SPECK
        latent = times_rows(self._basis, np.where(is_zero, -depths, roots / total))
        parts, present = roots.shape[-1], (~is_zero).sum(axis=-1)
        # From the face of the sphere to that of the plane, and then from there and the depths to the plane
        logs = np.log(present / np.sqrt(parts)) - present * np.log(total[..., 0])
        return latent, logs + (weights * is_zero).sum(axis=-1)

    def fold(self, latent: Array) -> tuple[Array, Array]:
        roots = times_rows(self._basis.T, latent)
        sums = np.sort(roots)[..., ::-1].cumsum(axis=-1)
        shift = ((sums - 1) / np.arange(1, roots.shape[-1] + 1)).max(axis=-1, keepdims=True)
        return self.manifold.project(roots - shift), np.ones(latent.shape[:-1], bool)

    def place(self, predicted: Array) -> Array:
        roots = self.manifold.embed(predicted)
        return times_rows(self._basis, roots / roots.sum(axis=-1, keepdims=True))

    def count_edges(self, points: Array) -> Array:
        return np.asarray((self.manifold.embed(points) < _SPECK).sum(axis=-1))

    @cached_property
    def _basis(self) -> Array:
        return np.asarray(helmert(self.manifold.dim + 1))


@dataclass(frozen=True)
class Unfolding:
    """The maps of all a manifold's factors, side by side. Its methods are those of `Map`, on whole points."""

    shape: tuple[int, ...]  # Of a point
    maps: tuple[Map, ...]
    sharpness: float = 3.0  # The Weibull shape of the rows past an edge, which keeps them clear of it

    def __post_init__(self) -> None:
        require(self.maps and prod(self.shape) == self.support.shape[0], "a map for every column")
        require(1 <= self.sharpness <= 100, "a sharpness from 1 to 100")

    @cached_property
    def support(self) -> Product:
        """The factors as the maps know them."""
        return Product(*(each.manifold for each in self.maps))

    @cached_property
    def latent(self) -> Manifold:
        """Where the latent points lie."""
        product = Product(*(each.latent for each in self.maps))
        if not all(factor.is_euclidean for factor in product.factors):
            return product
        return Euclidean(product.dim if product.dim > 1 else None)

    def unfold(
        self, points: Array, uniform: Array | float = 0.5, sharpness: float = 0
    ) -> tuple[Array, Array]:
        """`uniform` has a number for each column. By default each point goes to the middle of its cell."""
        flat = flatten(points, len(self.shape))
        size = np.broadcast_shapes(flat.shape, np.shape(uniform))
        columns = self._split(np.broadcast_to(flat, size), np.broadcast_to(uniform, size))
        parts = (each.unfold(*own, sharpness or self.sharpness) for each, *own in columns)
        latent, logs = zip(*parts, strict=True)
        return _joined(latent, self.latent.shape), sum(logs[1:], logs[0])

    def fold(self, latent: Array) -> tuple[Array, Array]:
        """The points, not yet rounded, and which are valid."""
        ends = list(accumulate(prod(each.latent.shape) for each in self.maps))[:-1]
        parts = zip(self.maps, np.split(flatten(latent, len(self.latent.shape)), ends, axis=-1), strict=True)
        points, valid = zip(*(each.fold(own) for each, own in parts), strict=True)
        return _joined(points, self.shape), np.logical_and.reduce(valid)

    def place(self, predicted: Array) -> Array:
        """The latent points of predictions."""
        columns = self._split(flatten(predicted, len(self.shape)))
        return _joined(tuple(each.place(own) for each, own in columns), self.latent.shape)

    def count_edges(self, points: Array) -> Array:
        """On how many of the edges that hold probability each point lies."""
        columns = self._split(flatten(points, len(self.shape)))
        return np.sum([each.count_edges(own) for each, own in columns], axis=0)

    def _split(self, *arrays: Array) -> list[tuple[Any, ...]]:
        ends = list(accumulate(prod(each.manifold.shape) for each in self.maps))[:-1]
        return list(zip(self.maps, *(np.split(array, ends, axis=-1) for array in arrays), strict=True))


def _joined(parts: tuple[Array, ...], shape: tuple[int, ...]) -> Array:
    flat = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
    return flat.reshape(*batch_shape(flat, 1), *shape)


def _beyond(scale: Array | float, uniform: Array, sharpness: float) -> tuple[Array, Array]:
    """Weibull quantiles, and minus the logarithms of their densities."""
    hazards = np.maximum(-np.log1p(-uniform), 1e-300)
    depths = scale * hazards ** (1 / sharpness)
    return depths, hazards + np.log(depths / (sharpness * hazards))
