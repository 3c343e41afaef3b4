"""Geodesic balls about predictions."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require_array, require_constants
from coverfold.inputs.limits import check_units
from coverfold.learners.mixture import TangentMixture
from coverfold.learners.scaling import stretches
from coverfold.manifolds import Manifold, edges
from coverfold.scores.base import LocalScore, PreparedScore, Reach, Rows
from coverfold.scores.factors import axes_of, distances, ellipsoid_radii, free_coordinates, magnitudes


class RescaledScore(PreparedScore):
    """A score whose unit depends on the new row, so that the ranked rows are scored again for each."""

    @property
    @abstractmethod
    def ranked_rows(self) -> int:
        """How many ranked rows it keeps; 0 if its unit happens to be fixed."""

    @abstractmethod
    def reordered(self, order: Array) -> Self:
        """With the ranked rows in this order."""

    @abstractmethod
    def rescored(self, rows: Rows, ranked: slice) -> Iterator[tuple[Array, Array]]:
        """For each unit among the new `rows`: their positions, and the scores of some ranked rows in it."""


@dataclass(frozen=True, eq=False)
class Ball(RescaledScore):
    """A score by distance from the prediction.

    On a cylinder or a product, where knots or metres meet radians, each factor is counted in its own unit:
    the median span between neighbours in a ring of the predictions. The query closes that ring, so it
    is treated just as each ranked row is. Those are ranked again in its units; few of these are distinct.
    """

    manifold: Manifold
    ends: Array  # The two predictions that the query stands between
    links: Array  # (factors, rows − 1): the spans around the rest of the ring, ascending
    errors: Array  # (rows, factors). All three are empty if there is only one factor.
    speed_share: float = 0.5  # What a radian stands against on a cylinder, as in the errors of winds

    def __post_init__(self) -> None:
        require_constants(self, "speed_share")
        require_array("errors", self.errors, np.float64, None, None)
        count, width = self.errors.shape
        require_array("ends", self.ends, np.float64, 2 * bool(count), *self.manifold.shape)
        require_array("links", self.links, np.float64, width, max(count - 1, 0))

    @property
    def block_size(self) -> int:
        return max(256, 2**17 // math.prod(self.manifold.shape))

    @classmethod
    def of(cls, manifold: Manifold, predicted: Array, observed: Array) -> Self:
        """The ball that will rank these rows."""
        check_units(manifold, observed)
        if not len(predicted) or len(manifold.split_by_unit(predicted)) == 1:
            return cls(manifold, np.empty((0, *manifold.shape)), np.empty((1, 0)), np.empty((0, 1)))
        ring = predicted[np.random.default_rng(0).permutation(len(predicted))]
        links = np.sort(manifold.spans(ring[:-1], ring[1:], cls.speed_share).T.copy())
        return cls(manifold, ring[[0, -1]], links, distances(manifold, predicted, observed))

    def at(self, rows: Rows) -> "LocalBalls":
        return LocalBalls(self.manifold, rows.predicted, self.units(rows.predicted))

    def units(self, centres: Array) -> Array:
        """`(m, factors)`."""
        if not len(self.errors):
            return np.ones((len(centres), 1))
        own = np.sort(self.manifold.spans(centres[:, None], self.ends, self.speed_share), axis=1)
        count, sizes = len(self.errors), magnitudes(self.manifold, centres)
        # Predictions that seldom or never vary still tell the unit, unless they are all zero.
        choices = [self._link(own, (count + 1) // 2), self._link(own, count), sizes]
        return np.select([choice > 1e-9 * sizes for choice in choices], choices, 1.0)

    @property
    def ranked_rows(self) -> int:
        return len(self.errors)

    def reordered(self, order: Array) -> Self:
        return replace(self, errors=self.errors[order])

    def rescored(self, rows: Rows, ranked: slice) -> Iterator[tuple[Array, Array]]:
        units = self.units(rows.predicted)
        order = np.lexsort(units.T)
        for alike in np.split(order, 1 + np.flatnonzero(np.diff(units[order], axis=0).any(axis=1))):
            yield alike, _scores(self.errors[ranked], units[alike[0]])

    def _link(self, own: Array, rank: int) -> Array:
        """The span of a rank, from 0, among the ring's and each query's own two."""
        low, middle, high = self._padded[:, rank : rank + 3].T
        return np.clip(middle, np.clip(own[:, 0], low, high), np.clip(own[:, 1], low, high))

    @cached_property
    def _padded(self) -> Array:
        return np.pad(self.links, ((0, 0), (2, 2)), constant_values=(-np.inf, np.inf))


@dataclass(frozen=True, eq=False)
class LocalBalls(LocalScore):
    """The balls of a block of rows."""

    manifold: Manifold
    centre: Array
    units: Array

    def score(self, points: Array) -> Array:
        return _scores(distances(self.manifold, self.centre[:, None], points), self.units[:, None])

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        return cover_ellipsoids(self.manifold, self.centre, self._roots, thresholds)

    def radii(self, thresholds: Array) -> Reach:
        return reach_of_ellipsoids(self.manifold, self.centre, self._roots, thresholds)

    def take(self, rows: Array) -> Self:
        return type(self)(self.manifold, self.centre[rows], self.units[rows])

    def exact_log_volume(self, thresholds: Array) -> Array | None:
        with np.errstate(divide="ignore"):
            return self.manifold.log_ball_volume(self.centre, radii_of(thresholds), self.units)

    @property
    def _roots(self) -> Array:
        dims = [factor.manifold.dim for factor in self.manifold.split_by_unit(self.centre)]
        return np.repeat(self.units, dims, axis=1)[..., None] * np.eye(self.manifold.dim)


@dataclass(frozen=True, eq=False)
class LocalChords(LocalScore):
    """Scores by the straight distance from each row's centre, in the scaled embedding."""

    manifold: Manifold
    scale: Array
    centre: Array

    def score(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            steps = (self.manifold.embed(points) - self.manifold.embed(self.centre)[:, None]) / self.scale
            scores = np.fmax(-np.linalg.norm(steps, axis=2), -np.inf)
        return np.where(edges.admits(self.manifold, points), scores, -np.inf)

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        roots = np.eye(self.manifold.dim) / stretches(self.manifold, self.centre, self.scale)[..., None]
        return cover_ellipsoids(self.manifold, self.centre, roots, thresholds)

    def radii(self, thresholds: Array) -> Reach | None:
        parts, found = self.manifold.split_by_unit(self.centre), []
        for (own, *_), (_, axes) in zip(parts, axes_of(parts), strict=True):
            if own.bend is None or self.manifold.atoms:
                return None
            chords = radii_of(thresholds) * self.scale[axes].max()
            found.append(2 * np.arcsin(np.minimum(chords * own.bend / 2, 1)) if own.bend else chords)
        return Reach(np.column_stack(found), np.column_stack(found))

    def take(self, rows: Array) -> Self:
        return type(self)(self.manifold, self.scale, self.centre[rows])

    def slices(self, step: int, thresholds: Array) -> tuple[Manifold, LocalScore, Array]:
        manifold, scales = self.manifold.step_manifold, self.scale.reshape(self.manifold.shape[0], -1)
        assert manifold
        return manifold, LocalChords(manifold, scales[step], self.centre[:, step]), thresholds


def radii_of(thresholds: Array) -> Array:
    """Positive radii, from the least scores inside. Whole and empty sets get a stand-in."""
    return np.where(np.isfinite(thresholds), np.maximum(-thresholds, 1e-300), 1.0)


def reach_of_ellipsoids(manifold: Manifold, centres: Array, roots: Array, thresholds: Array) -> Reach:
    """That of the ellipsoids {v: |root⁻¹v| ≤ −threshold}."""
    radii = ellipsoid_radii(manifold, centres, roots * radii_of(thresholds).clip(1e-100)[:, None, None])
    return Reach(radii, radii)


def cover_ellipsoids(
    manifold: Manifold, centres: Array, roots: Array, thresholds: Array
) -> Sequence[TangentMixture]:
    """Gaussians that fill the ellipsoids {v: |root⁻¹v| ≤ −threshold}."""
    roots = roots * (radii_of(thresholds).clip(1e-100) / math.sqrt(manifold.dim + 2))[:, None, None]
    roots = np.where(free_coordinates(manifold, centres)[..., None], 2 * np.eye(manifold.dim), roots)
    # Far past the cut locus no point would count.
    reach = np.minimum(manifold.tangent_periods / 2, np.pi if manifold.volume < np.inf else np.inf)
    roots /= np.maximum(np.linalg.norm(roots, axis=2) / reach, 1)[..., None]
    return [TangentMixture.around(centres, roots)]


def _scores(parts: Array, units: Array) -> Array:
    return -reduce(np.hypot, np.moveaxis(parts / units, -1, 0))
