"""The rows that each network holds out."""

import numpy as np

from coverfold.compute.arrays import Array

_HELD_OUT = 1500
_FEW_ROWS = 2500


def folds(units: Array, rng: np.random.Generator) -> list[Array]:
    """One array of rows a network: whole units if there are enough, and no row twice.

    Networks stop sooner on few rows and differ more, so there are more of them.
    """
    count = len(units)
    if count < 5:
        return [np.arange(0)]
    if units.max() < 9:
        units = np.arange(count)
    parts = min(5 if count < 500 else max(10, count // _HELD_OUT), units.max() + 1)
    part = rng.permutation(units.max() + 1)[units] % parts
    chosen = [np.flatnonzero(part == k) for k in range(4 if count < _FEW_ROWS else 2)]
    return [rows[:: 1 + len(rows) // (2 * _HELD_OUT)] for rows in chosen]
