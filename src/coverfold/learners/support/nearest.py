"""Distances to the nearest of some rows. Most queries are near enough to an early one, and stop there."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel


def furthest(queries: Array, places: Array, *, own: bool = False) -> float:
    """The greatest distance from a query to its nearest place, which is not its `own`."""
    reach = 0.0
    for start in range(0, len(queries), 32):
        block = queries[start : start + 32]
        reach = max(reach, float(distances(block, places, reach, start if own else None).max()))
    return reach


def distances(queries: Array, places: Array, enough: float, first: int | None = None) -> Array:
    """From each query to its nearest place, or to any that is within `enough`. NaN is no distance.

    The queries may be the places from `first` on, and then each passes over itself.
    """
    squares = np.empty(len(queries))
    _search(queries, places, float(enough) ** 2, -len(queries) if first is None else first, squares)
    return np.sqrt(squares)


@kernel
def _search(queries: Array, places: Array, enough: float, first: int, squares: Array) -> None:
    for i in range(len(queries)):
        least = np.inf
        for k in range(len(places)):
            square = 0.0
            for j in range(places.shape[1]):
                term = (queries[i, j] - places[k, j]) ** 2
                square += term if term > 0 else 0.0
            if square < least and k != first + i:
                least = square
                if least < enough or least == 0:
                    break
        squares[i] = least
