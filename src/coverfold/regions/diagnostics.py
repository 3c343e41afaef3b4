"""Checks for whether a Gaussian region can be trusted at a point."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.regions.covariance import row_norms, unit_rows

_BERRY_ESSEEN = 0.56  # The constant for independent terms that need not share a law.
_PROBES = 500


def normality(blocks: Iterable[Any]) -> dict[str, Array]:
    """How far sums of independent terms may be from Gaussian; NaN for one that does not vary.

    Each row of the CSR `blocks`, side by side, holds one sum's terms.
    """
    parts = []
    for block in blocks:
        sizes = abs(unit_rows(block))
        parts.append([row_norms(block), sizes.max(axis=1).toarray().ravel(), sizes.power(3).sum(axis=1)])
    lengths, largest, cubes = np.transpose(parts, (1, 0, 2))
    total = np.hypot.reduce(lengths)
    lengths /= np.where(total > 0, total, np.nan)
    return {
        "largest_share": (lengths * largest).max(axis=0) ** 2,
        "berry_esseen": _BERRY_ESSEEN * (lengths**3 * cubes).sum(axis=0),
    }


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
