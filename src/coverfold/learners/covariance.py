"""The covariance of a model's errors, as a function of the features."""

from dataclasses import dataclass, replace

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, root_mean_square
from coverfold.compute.blas import serial_blas
from coverfold.learners.columns import Columns
from coverfold.learners.folds import enough_clusters
from coverfold.learners.scaling import winsorise
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank
from coverfold.learners.trees.outliers import find_outliers

MOST_FULL_DIMS = 6  # In more dimensions only variances follow the features, as correlations are too many.
_FEWEST_LOCAL_ROWS = 40
_TUNING_ROWS = 4000
_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25)
_SHAPE_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 0.9, 0.99)
_DEGREES = 6.0  # Those two are chosen by a Student t's likelihood, so that outliers do not decide them.


@dataclass(frozen=True, eq=False)
class ErrorCovariance:
    """A pooled covariance, resized and reshaped by a forest's neighbours as far as that pays out of bag."""

    pooled: Array  # Its Cholesky root
    forest: Forest | None
    moments: Array  # For each learning row: its whitened error's length, then products of its coordinates
    size_power: float  # The root is scaled by the neighbours' mean length to this power.
    shape_weight: float  # The weight of the neighbours' shape, against the pooled one
    columns: Columns | None = None  # What the forest sees, if not the features themselves

    def __post_init__(self) -> None:
        dim, rows = len(self.pooled), self.forest.row_count if self.forest else 0
        require_array("pooled root", self.pooled, np.float64, dim, dim)
        require_array("moments", self.moments, np.float64, rows, None)
        require(self.moments.shape[1] - 1 in (dim, dim * (dim + 1) // 2), "variances or covariances")
        require(0 <= self.shape_weight < 1, "a shape's weight from 0 to under 1")

    def local_factors(self, features: Array) -> Array:
        """A row's Cholesky root is `pooled` times its factor. Diagonal factors come as their diagonals."""
        if not self.forest:
            return np.ones((len(features), len(self.pooled)))
        if self.columns:
            features = self.columns.apply(features).plain
        means = self.forest.average(self.forest.leaves(features), self.moments)
        shapes = _shapes(means[:, 1:], self.shape_weight, len(self.pooled))
        sizes = means[:, :1] ** self.size_power
        return shapes * (sizes[..., None] if shapes.ndim == 3 else sizes)


def learn_covariance(
    features: Array,
    errors: Array,
    scale: Array,
    clusters: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
    codes: tuple[int, ...] = (),
) -> ErrorCovariance:
    """From `(rows, dim)` errors, whose columns have about this `scale`. Outliers are left out."""
    with np.errstate(over="ignore"):
        standard = (errors / scale).clip(-1e100, 1e100)
    with serial_blas():
        kept = find_outliers(features, standard, clusters, n_jobs).excess == 0
        features, errors, clusters = features[kept], standard[kept] * scale, clusters[kept]
        root = pooled_root(errors, 1e-9 * scale)
        white = errors @ np.linalg.inv(root).T
        if len(white) >= _FEWEST_LOCAL_ROWS and white.any():
            columns, prepared = Columns.learn(
                features, white, None, clusters, rng, n_jobs, codes, centred=True
            )
            local = _learn_local(root, prepared.plain, white, clusters, rng, n_jobs)
            if local.size_power or local.shape_weight:
                return replace(local, columns=columns)
    return ErrorCovariance(root, None, np.empty((0, 1 + len(root))), 0.0, 0.0)


def pooled_root(errors: Array, least: Array, *, diagonal: bool = False) -> Array:
    """A root of the second moments about zero, with Ledoit and Wolf's shrinkage of the correlations."""
    from sklearn.covariance import ledoit_wolf_shrinkage

    (count, dim), errors = errors.shape, winsorise(errors)
    spreads = np.maximum(root_mean_square(errors), least)
    if diagonal:
        return np.diag(spreads)
    standard = errors / spreads
    correlations = standard.T @ standard / count
    np.fill_diagonal(correlations, 1)
    shrinkage = np.clip(ledoit_wolf_shrinkage(standard, assume_centered=True), 1e-6, 1) if count > 4 else 1
    return spreads[:, None] * np.linalg.cholesky((1 - shrinkage) * correlations + shrinkage * np.eye(dim))


def _learn_local(
    root: Array, features: Array, white: Array, clusters: Array, rng: np.random.Generator, n_jobs: int | None
) -> ErrorCovariance:
    """Grow a forest on the lengths and directions of the errors that `root` has whitened."""
    count, dim = white.shape
    first, second = np.tril_indices(dim) if dim <= MOST_FULL_DIMS else np.diag_indices(dim)
    lengths = np.linalg.norm(white, axis=1)
    lengths = np.maximum(lengths, 0.01 * np.median(lengths[lengths > 0]))
    logs, directions = np.log(lengths + 0.3 * np.median(lengths))[:, None], white / lengths[:, None]
    forest = Forest.grow(
        rank(features, n_jobs),
        np.c_[logs, directions[:, first] * directions[:, second]] if dim <= MOST_FULL_DIMS else logs,
        rng,
        leaf_size=round(max(8, count**0.35)),
        groups=enough_clusters(clusters),
        n_jobs=n_jobs,
    )
    leaves = forest.leaves(features, np.arange(count), n_jobs)
    capped = winsorise(lengths)[:, None]
    sizes = forest.average(leaves, capped, n_jobs)
    sizes = np.where(sizes > 0, sizes, capped.mean())
    relative = directions * np.minimum(lengths[:, None] / sizes, 3)
    moments = np.c_[capped, relative[:, first] * relative[:, second]]
    sample = rng.permutation(count)[: _TUNING_ROWS * MOST_FULL_DIMS // max(dim, MOST_FULL_DIMS)]
    products = forest.average(leaves[sample], moments)[:, 1:]
    return ErrorCovariance(root, forest, moments, *_tune(white[sample], sizes[sample, 0], products))


def _shapes(products: Array, weight: float, dim: int) -> Array:
    """Roots of local second moments, scaled to the identity's trace and shrunk towards it.

    If the products are squares alone, the roots are diagonal, and only their diagonals are returned.
    """
    if products.shape[1] == dim:
        scales = weight * dim / np.maximum(products.sum(axis=1, keepdims=True), 1e-100)
        return np.sqrt(products * scales + 1 - weight)
    moments, (first, second) = np.zeros((len(products), dim, dim)), np.tril_indices(dim)
    moments[:, first, second] = products
    moments *= (weight * dim / np.maximum(np.einsum("mii->m", moments), 1e-100))[:, None, None]
    return np.linalg.cholesky(moments + (1 - weight) * np.eye(dim))  # It reads the lower triangle alone.


def _tune(white: Array, sizes: Array, products: Array) -> tuple[float, float]:
    """The power and the shape's weight under which errors are likeliest, each pair at its own best scale."""
    count, dim = white.shape
    fits, logs = {}, np.log(sizes) - np.log(sizes).mean()
    for weight in _SHAPE_WEIGHTS if dim > 1 else _SHAPE_WEIGHTS[:1]:
        roots = _shapes(products, weight, dim)
        is_full = roots.ndim == 3
        local = np.linalg.solve(roots, white[..., None])[..., 0] if is_full else white / roots
        log_volume = np.log(np.einsum("mii->mi", roots) if is_full else roots).sum(axis=1).mean()
        for size_power in _POWERS:
            squares = (local**2).sum(axis=1) * np.exp(-2 * size_power * logs)
            variance = squares.mean() / dim + 1e-100
            for _ in range(20):
                shares = 1 / (_DEGREES + squares / variance)
                variance = shares @ squares / shares.sum() / dim + 1e-100
            tails = (_DEGREES + dim) * np.log1p(squares / variance / _DEGREES).mean()
            # Each parameter that is used must gain more than it would by chance.
            cost = 2 * (bool(size_power) + bool(weight)) / count
            fits[size_power, weight] = -log_volume - (dim * np.log(variance) + tails) / 2 - cost
    return max(fits, key=fits.__getitem__)
