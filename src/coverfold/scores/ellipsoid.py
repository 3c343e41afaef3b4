"""Ellipsoids in the tangent coordinates at predictions: a filter's own, or learnt from errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, times_rows
from coverfold.compute.blas import serial_blas
from coverfold.compute.magnitudes import root_mean_square
from coverfold.compute.threads import map_blocks
from coverfold.inputs.limits import check_dimension, check_units
from coverfold.learners.digest import FEW_COLUMNS, digest
from coverfold.learners.mixture import TangentMixture
from coverfold.learners.scaling import Scaling
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank
from coverfold.learners.trees.wild import wildness
from coverfold.manifolds import Manifold
from coverfold.scores.ball import cover_ellipsoids, radii_of
from coverfold.scores.base import Conformity
from coverfold.scores.factors import free_coordinates

_MOST_SLANTED = 6  # In more dimensions only the variances vary, along the pooled ellipsoid's coordinates.
_FEWEST_LOCAL_ROWS = 40
_JUDGED_ROWS = 4000
_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25)
_TRUSTS = (0.0, 0.25, 0.5, 0.75, 0.9, 0.99)
_DEGREES = 6.0  # Of the Student t whose likelihood judges them, so that outliers do not


@dataclass(frozen=True, eq=False)
class GivenEllipsoid:
    """A `Scorer` by the Mahalanobis distance of the covariance that comes with each row."""

    manifold: Manifold

    @property
    def block_size(self) -> int:
        return int(np.clip(2**19 // self.manifold.dim**2, 8, 2048))

    def at(self, rows: Array) -> "LocalEllipsoids":
        return LocalEllipsoids.of(self.manifold, rows["centre"].copy(), rows["root"].copy())


@dataclass(frozen=True, eq=False)
class LearntEllipsoid(GivenEllipsoid):
    """A pooled covariance, resized and reshaped by a forest's neighbours as far as that pays out of bag."""

    pooled: Array  # Its Cholesky root
    forest: Forest | None
    moments: Array  # For each learning row: its whitened error's length, then products of its coordinates
    power: float  # Of the local length
    trust: float  # In the local shape
    digest: tuple[Scaling, Array] | None = None  # Turns many features into the few that the forest sees

    def __post_init__(self) -> None:
        dim, rows = self.manifold.dim, self.forest.row_count if self.forest else 0
        require_array("pooled root", self.pooled, np.float64, dim, dim)
        require_array("moments", self.moments, np.float64, rows, None)
        require(self.moments.shape[1] - 1 in (dim, dim * (dim + 1) // 2), "variances or covariances")
        require(0 <= self.trust < 1, "a share of trust")
        if self.digest:
            require_array("digest", self.digest[1], np.float64, None, len(self.digest[0].source))

    @classmethod
    def fit(
        cls,
        manifold: Manifold,
        rows: Array,
        points: Array,
        units: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> Self:
        """Learn from all these rows. Those of one unit enter a tree's bag together."""
        check_dimension(manifold)
        check_units(manifold, points)
        scale, features = manifold.tangent_scale(points), np.ascontiguousarray(rows["features"])
        with np.errstate(over="ignore"):
            errors = np.nan_to_num(_errors(manifold, rows["centre"], points[:, None])[:, 0])
            standard = (errors / scale).clip(-1e100, 1e100)
        with serial_blas():
            tame = wildness(features, standard, units, n_jobs).excess == 0
            features, errors, units = features[tame], standard[tame] * scale, units[tame]
            root = _pooled_root(errors, 1e-9 * scale)
            white = errors @ np.linalg.inv(root).T
            pooled = cls(manifold, root, None, np.empty((0, 1 + len(_pairs(manifold.dim)[0]))), 0.0, 0.0)
            if len(white) < _FEWEST_LOCAL_ROWS or not white.any():
                return pooled
            return pooled._localised(features, white, units, rng, n_jobs)

    def at(self, rows: Array) -> "LocalEllipsoids":
        centres, dim = rows["centre"].copy(), self.manifold.dim
        stretches = np.ones((len(rows), dim))
        if self.forest:
            features = rows["features"]
            if self.digest:
                features = times_rows(self.digest[1], self.digest[0].apply(features))
            means = self.forest.average(self.forest.leaves(features), self.moments)
            shapes, sizes = _shapes(means[:, 1:], self.trust, dim), means[:, :1] ** self.power
            if shapes.ndim == 3:
                return LocalEllipsoids.of(self.manifold, centres, self.pooled @ shapes * sizes[..., None])
            stretches = shapes * sizes
        return LocalEllipsoids(self.manifold, centres, self.pooled, self._whitener, stretches)

    @cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self.pooled.T)

    def _localised(
        self, features: Array, white: Array, units: Array, rng: np.random.Generator, n_jobs: int | None
    ) -> Self:
        (count, dim), (first, second) = white.shape, _pairs(white.shape[1])
        lengths = np.linalg.norm(white, axis=1)
        lengths = np.maximum(lengths, 0.01 * np.median(lengths[lengths > 0]))
        logs, signs = np.log(lengths + 0.3 * np.median(lengths))[:, None], white / lengths[:, None]
        reduction = None
        if features.shape[1] > FEW_COLUMNS:
            scaling = Scaling.learn(features)
            matrix, features = digest(scaling.apply(features), white, units, rng, n_jobs, centred=True)
            reduction = scaling, matrix
        forest = Forest.grow(
            rank(features, n_jobs),
            np.c_[logs, signs[:, first] * signs[:, second]] if dim <= _MOST_SLANTED else logs,
            rng,
            leaf_size=round(max(8, count**0.35)),
            bag_share=0.5 * min(1, 40_000 / count) ** 0.5,
            groups=units if units.max() >= 9 else None,
            n_jobs=n_jobs,
        )
        leaves = forest.leaves(features, np.arange(count), n_jobs)
        capped = np.minimum(lengths, 2 * np.quantile(lengths, 0.98))[:, None]
        sizes = map_blocks(lambda block: forest.average(leaves[block], capped), count, 4096, n_jobs)
        sizes = np.where(sizes > 0, sizes, capped.mean())
        steady = signs * np.minimum(lengths[:, None] / sizes, 3)
        moments = np.c_[capped, steady[:, first] * steady[:, second]]
        judged = rng.permutation(count)[: _JUDGED_ROWS * _MOST_SLANTED // max(dim, _MOST_SLANTED)]
        products = forest.average(leaves[judged], moments)[:, 1:]
        power, trust = _likeliest(white[judged], sizes[judged, 0], products)
        return (
            replace(self, forest=forest, moments=moments, power=power, trust=trust, digest=reduction)
            if power + trust
            else self
        )


@dataclass(frozen=True, eq=False)
class LocalEllipsoids(Conformity):
    """The ellipsoids of a block of rows. A row's Cholesky root is `roots`, with its columns stretched."""

    manifold: Manifold
    centres: Array
    roots: Array  # One a row, or one for all
    whiteners: Array  # The transposes of their inverses
    stretches: Array

    @classmethod
    def of(cls, manifold: Manifold, centres: Array, roots: Array) -> Self:
        """From a root for each row."""
        return cls(manifold, centres, roots, np.linalg.inv(roots.mT), np.ones(roots.shape[:2]))

    @property
    def centre(self) -> Array:
        return self.centres

    def score(self, points: Array) -> Array:
        with np.errstate(all="ignore"):  # A chart may end, or overflow, before a far point.
            white = _errors(self.manifold, self.centres, points) @ self.whiteners / self.stretches[:, None]
            return np.fmax(-np.sqrt(np.einsum("mki,mki->mk", white, white)), -np.inf)

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        return cover_ellipsoids(self.manifold, self.centres, self.roots * self.stretches[:, None], thresholds)

    def take(self, rows: Array) -> Self:
        roots, whiteners = (part[rows] if part.ndim == 3 else part for part in (self.roots, self.whiteners))
        return type(self)(self.manifold, self.centres[rows], roots, whiteners, self.stretches[rows])

    def exact_log_volume(self, thresholds: Array) -> Array | None:
        if self.manifold.dim > 1 and not self.manifold.is_euclidean:
            return None
        # It has the volume of the ball whose radius is the geometric mean of its axes.
        axes = np.exp(np.log(_diagonal(self.roots) * self.stretches).mean(axis=1))
        with np.errstate(divide="ignore"):
            return self.manifold.log_ball_volume(self.centres, radii_of(thresholds) * axes)


def _errors(manifold: Manifold, centres: Array, points: Array) -> Array:
    v, free = manifold.log(centres[:, None], points), free_coordinates(manifold, centres)
    return np.where(free[:, None], 0.0, v) if free.any() else v


def _pairs(dim: int) -> tuple[Array, ...]:
    """The entries of a covariance that vary from row to row."""
    return np.tril_indices(dim) if dim <= _MOST_SLANTED else np.diag_indices(dim)


def _diagonal(roots: Array) -> Array:
    return np.einsum("...ii->...i", roots)


def _pooled_root(errors: Array, least: Array) -> Array:
    """A root of the second moments about zero, with Ledoit and Wolf's shrinkage of the correlations."""
    from sklearn.covariance import ledoit_wolf_shrinkage

    count, dim = errors.shape
    edge = 2 * np.quantile(abs(errors), 0.98, axis=0, method="lower")
    errors = np.where(edge > 0, errors.clip(-edge, edge), errors)
    spreads = np.maximum(root_mean_square(errors), least)
    standard = errors / spreads
    correlations = standard.T @ standard / count
    np.fill_diagonal(correlations, 1)
    shrinkage = np.clip(ledoit_wolf_shrinkage(standard, assume_centered=True), 1e-6, 1) if count > 4 else 1
    return spreads[:, None] * np.linalg.cholesky((1 - shrinkage) * correlations + shrinkage * np.eye(dim))


def _shapes(products: Array, trust: float, dim: int) -> Array:
    """Roots of local second moments, scaled to the identity's trace and shrunk towards it.

    If the products are squares alone, the roots are diagonal, and only their diagonals are returned.
    """
    if products.shape[1] == dim:
        return np.sqrt(
            products * (trust * dim / np.maximum(products.sum(axis=1), 1e-100))[:, None] + 1 - trust
        )
    moments, (first, second) = np.zeros((len(products), dim, dim)), np.tril_indices(dim)
    moments[:, first, second] = products
    moments *= (trust * dim / np.maximum(np.einsum("mii->m", moments), 1e-100))[:, None, None]
    return np.linalg.cholesky(moments + (1 - trust) * np.eye(dim))  # It reads the lower triangle alone.


def _likeliest(white: Array, sizes: Array, products: Array) -> tuple[float, float]:
    """The power and the trust under which errors are likeliest, each pair at its own best overall scale."""
    count, dim = white.shape
    fits, logs = {}, np.log(sizes) - np.log(sizes).mean()
    for trust in _TRUSTS if dim > 1 else _TRUSTS[:1]:
        roots = _shapes(products, trust, dim)
        is_full = roots.ndim == 3
        lengths = ((np.linalg.solve(roots, white[..., None])[..., 0] if is_full else white / roots) ** 2).sum(
            axis=1
        )
        log_volume = np.log(_diagonal(roots) if is_full else roots).sum(axis=1).mean()
        for power in _POWERS:
            squares = lengths * np.exp(-2 * power * logs)
            variance = squares.mean() / dim + 1e-100
            for _ in range(20):
                weights = 1 / (_DEGREES + squares / variance)
                variance = weights @ squares / weights.sum() / dim + 1e-100
            tails = (_DEGREES + dim) * np.log1p(squares / variance / _DEGREES).mean()
            # Each must earn more than chance would give it.
            cost = 2 * (bool(power) + bool(trust)) / count
            fits[power, trust] = -log_volume - (dim * np.log(variance) + tails) / 2 - cost
    return max(fits, key=fits.__getitem__)
