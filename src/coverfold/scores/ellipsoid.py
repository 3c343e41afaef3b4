"""Ellipsoids in the tangent coordinates at predictions: a filter's own, or learnt from errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require
from coverfold.inputs.limits import check_dimension, check_units
from coverfold.learners.covariance import ErrorCovariance, learn_covariance
from coverfold.learners.mixture import TangentMixture
from coverfold.manifolds import Manifold
from coverfold.scores.ball import cover_ellipsoids, radii_of, reach_of_ellipsoids
from coverfold.scores.base import LocalScore, PreparedScore, Reach, Rows
from coverfold.scores.factors import free_coordinates


@dataclass(frozen=True, eq=False)
class GivenEllipsoid(PreparedScore):
    """A score by the Mahalanobis distance of the covariance that comes with each row."""

    manifold: Manifold

    @property
    def block_size(self) -> int:
        return int(np.clip(2**19 // self.manifold.dim**2, 8, 2048))

    def at(self, rows: Rows) -> "LocalEllipsoids":
        return LocalEllipsoids.of(self.manifold, rows.predicted, rows.roots)


@dataclass(frozen=True, eq=False)
class LearntEllipsoid(ErrorCovariance, GivenEllipsoid):
    """A score by the Mahalanobis distance of a covariance that is learnt from errors."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.pooled) == self.manifold.dim, "a pooled root of the manifold's dimension")

    @classmethod
    def learn(
        cls,
        manifold: Manifold,
        rows: Rows,
        points: Array,
        units: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
        codes: tuple[int, ...],
    ) -> Self:
        """Learn from all these rows. Those of one unit enter a tree's bag together."""
        check_dimension(manifold)
        check_units(manifold, points)
        scale, features = manifold.tangent_scale(points), np.ascontiguousarray(rows.features)
        with np.errstate(over="ignore"):
            errors = np.nan_to_num(_errors(manifold, rows.predicted, points[:, None])[:, 0])
        return cls(manifold, **vars(learn_covariance(features, errors, scale, units, rng, n_jobs, codes)))

    def at(self, rows: Rows) -> "LocalEllipsoids":
        centres, factors = rows.predicted, self.local_factors(rows.features)
        if factors.ndim == 3:
            return LocalEllipsoids.of(self.manifold, centres, self.pooled @ factors)
        return LocalEllipsoids(self.manifold, centres, self.pooled, self._whitener, factors)

    @cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self.pooled.T)


@dataclass(frozen=True, eq=False)
class LocalEllipsoids(LocalScore):
    """The ellipsoids of a block of rows. A row's Cholesky root is `roots`, with its columns stretched."""

    manifold: Manifold
    centre: Array
    roots: Array  # One a row, or one for all
    whiteners: Array  # The transposes of their inverses
    stretches: Array

    @classmethod
    def of(cls, manifold: Manifold, centres: Array, roots: Array) -> Self:
        """From a root for each row."""
        return cls(manifold, centres, roots, np.linalg.inv(roots.mT), np.ones(roots.shape[:2]))

    def score(self, points: Array) -> Array:
        with np.errstate(all="ignore"):  # A chart may end, or overflow, before a far point.
            white = _errors(self.manifold, self.centre, points) @ self.whiteners / self.stretches[:, None]
            return np.fmax(-np.sqrt(np.einsum("mki,mki->mk", white, white)), -np.inf)

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        return cover_ellipsoids(self.manifold, self.centre, self.roots * self.stretches[:, None], thresholds)

    def radii(self, thresholds: Array) -> Reach:
        return reach_of_ellipsoids(
            self.manifold, self.centre, self.roots * self.stretches[:, None], thresholds
        )

    def take(self, rows: Array) -> Self:
        roots, whiteners = (part[rows] if part.ndim == 3 else part for part in (self.roots, self.whiteners))
        return type(self)(self.manifold, self.centre[rows], roots, whiteners, self.stretches[rows])

    @property
    def unit(self) -> Array:
        return self.roots[..., 0, 0] * self.stretches[:, 0]

    def exact_log_volume(self, thresholds: Array) -> Array | None:
        if self.manifold.dim > 1 and not self.manifold.is_euclidean:
            return None
        # It has the volume of the ball whose radius is the geometric mean of its axes.
        axes = np.exp(np.log(np.einsum("...ii->...i", self.roots) * self.stretches).mean(axis=1))
        with np.errstate(divide="ignore"):
            return self.manifold.log_ball_volume(self.centre, radii_of(thresholds) * axes)


def _errors(manifold: Manifold, centres: Array, points: Array) -> Array:
    v, free = manifold.log(centres[:, None], points), free_coordinates(manifold, centres)
    return np.where(free[:, None], 0.0, v) if free.any() else v
