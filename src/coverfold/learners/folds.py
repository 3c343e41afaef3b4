"""Folds for cross-validation that keep each cluster of rows whole."""

import numpy as np

from coverfold.compute.arrays import Array


def assign_folds(clusters: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's fold, out of `count`. The `clusters` are codes from 0."""
    return rng.permutation(clusters.max() + 1)[clusters] % count


def enough_clusters(clusters: Array) -> Array:
    """The rows' codes from 0; or a cluster for each row, if there are too few to hold any out."""
    return clusters if clusters.max() >= 9 else np.arange(len(clusters))
