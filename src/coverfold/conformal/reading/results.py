"""Answers found by search. They act as plain numbers, and their `error` says how exact they are.

Each value is reached by a point of the set, so the true extreme lies a little further out: by less than
`error`, unless the set has a piece too small for the search to see.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array


class Bounds(tuple[Any, Any]):
    """`(low, high)`: numbers for one set, and arrays for a batch."""

    error: Any

    def __new__(cls, low: Any, high: Any, error: Any = 0.0) -> Self:
        bounds = super().__new__(cls, (low, high))
        bounds.error = error
        return bounds

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    @property
    def low(self) -> Any:
        """The least value."""
        return self[0]

    @property
    def high(self) -> Any:
        """The greatest value."""
        return self[1]

    def __repr__(self) -> str:
        if np.ndim(self.error):
            return f"Bounds(low={self.low!r}, high={self.high!r}, error={self.error!r})"
        return f"Bounds({self.low:.6g}, {self.high:.6g}, error={self.error:.1g})"


class Arc(tuple[float, float]):
    """`(start, end)` in the user's unit, the way that the angle grows: across north, `end` is the smaller."""

    width: float
    error: float

    def __new__(cls, start: float, end: float, width: float, error: float = 0.0) -> Self:
        arc = super().__new__(cls, (start, end))
        arc.width, arc.error = width, error
        return arc

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (*self, self.width)

    @property
    def start(self) -> float:
        """Where the arc begins."""
        return self[0]

    @property
    def end(self) -> float:
        """Where the arc ends."""
        return self[1]

    def __repr__(self) -> str:
        return f"Arc({self.start:.6g}, {self.end:.6g}, width={self.width:.6g}, error={self.error:.1g})"


class Radius(float):
    """One set's radius."""

    error: float

    def __new__(cls, value: float, error: float = 0.0) -> Self:
        radius = super().__new__(cls, value)
        radius.error = error
        return radius


class Radii(np.ndarray[Any, Any]):
    """A batch's radii. Whatever is computed or picked from them is a plain array."""

    error: Array

    def __new__(cls, values: Array, error: Array) -> Self:
        radii = np.array(values).view(cls)
        radii.error = error
        return radii

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return Radii, (np.asarray(self), getattr(self, "error", None))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


@dataclass(frozen=True, eq=False)
class Piece:
    """A connected part of a set."""

    mode: Any  # Its best-conforming point.
    share: float  # Of the set's volume.
    volume: float
