"""Answers found by search. They act as plain numbers, and their `error` says how exact they are.

Each errs outwards: the true extreme lies further in, by no more than `error`. They print outwards too.
"""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array


def spell(number: float, digits: int, *, up: bool) -> str:
    """A number to so many significant digits, rounded up or down."""
    rounded = Context(digits, ROUND_CEILING if up else ROUND_FLOOR).create_decimal(str(number))
    return f"{float(rounded):.{digits}g}"


def spell_ends(start: float, end: float, digits: int) -> tuple[str, str]:
    """The ends of an interval or an arc, rounded outwards, with digits enough to keep a gap between them."""
    ends = spell(start, digits, up=False), spell(end, digits, up=True)
    is_closed = start > end and float(ends[0]) <= float(ends[1])
    return spell_ends(start, end, digits + 1) if is_closed else ends


class Bounds(tuple[Any, Any]):
    """A range that unpacks as `(low, high)`: numbers for one set, and arrays for a batch.

    Attributes
    ----------
    error : float or array
        The most by which either true end lies further in.

    Examples
    --------
    >>> bounds = sets[0].bounds(np.exp)
    >>> bounds.low < bounds.high
    True
    """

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
        return f"Bounds({', '.join(spell_ends(self.low, self.high, 6))}, error={self.error:.1g})"


class Arc(tuple[float, float]):
    """A range of angles that unpacks as `(start, end)`, in the user's unit. Across north, `end` is smaller.

    Attributes
    ----------
    width : float
        The angle from `start` to `end`, the way that angles grow.
    error : float
        The most by which either true end lies further in.

    Examples
    --------
    >>> model = cf.conformalize(cf.Circle(360), np.zeros(50), np.full(50, 20), shape="ball")
    >>> np.round(model.predict_set([0])[0].arcs())
    array([[340.,  20.]])
    """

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
        ends = ", ".join(spell_ends(self.start, self.end, 6))
        return f"Arc({ends}, width={spell(self.width, 6, up=True)}, error={self.error:.1g})"


class Radius(float):
    """One set's radius, which is a `float`.

    Attributes
    ----------
    error : float
        The most by which the true radius is smaller.

    Examples
    --------
    >>> sets[0].radius().error < 0.001
    True
    """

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
    """A connected part of a set.

    Attributes
    ----------
    mode : point
        Its best-conforming point.
    share : float
        Its share of the set's volume.
    volume : float
        Its own volume.

    Examples
    --------
    >>> round(sets[0].pieces()[0].mode)
    2
    """

    mode: Any
    share: float
    volume: float
