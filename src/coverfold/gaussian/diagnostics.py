"""Signs that a Gaussian region should not be trusted at a point."""

from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.gaussian.covariance import unit_rows

_BERRY_ESSEEN = 0.56  # The constant for independent terms that need not share a law.
_PROBES = 500


def normality(terms: Any) -> dict[str, Array]:
    """How far each CSR row's sum of independent terms may be from Gaussian; NaN where it does not vary."""
    sizes = abs(unit_rows(terms))
    largest = sizes.max(axis=1).toarray().ravel() ** 2
    figures = {"largest_share": largest, "berry_esseen": _BERRY_ESSEEN * sizes.power(3).sum(axis=1)}
    return {name: np.where(largest > 0, values, np.nan) for name, values in figures.items()}


def outside_data(training: Array, queries: Array, periods: Any) -> Array:
    """Which queries lie beyond a column's range, or much further from every row than rows lie apart.

    `periods` is 0 for a column that does not wrap. A missing value counts as its column's middle.
    """
    from scipy.spatial import KDTree

    periods = np.asarray(periods, dtype=float)
    wraps = periods > 0
    low, high = np.fmin.reduce(training), np.fmax.reduce(training)
    beyond = (((queries < low) | (queries > high)) & ~wraps).any(axis=1)
    origin, extent = np.where(wraps, 0, low), np.where(wraps, periods, np.where(high > low, high - low, 1))
    rows, points = (np.nan_to_num((values - origin) / extent, nan=0.5) for values in (training, queries))
    rows = np.unique(np.where(wraps, rows % 1, rows), axis=0)
    tree = KDTree(rows, boxsize=wraps.astype(float))
    spacing = tree.query(rows[:: 1 + len(rows) // _PROBES], k=[2])[0]
    gap = 2 * np.quantile(spacing, 0.99, method="higher") if len(rows) > 1 else 0
    return beyond | (tree.query(np.clip(points, 0, 1))[0] > gap)
