"""The number that an interval, a quantile or a cdf is about: the response, or a function of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.inputs.responses import Names
from coverfold.manifolds import Coordinate, Manifold
from coverfold.scores.distribution import is_number
from coverfold.sets.ranges import numbers_from

Of = Callable[[Array], Any] | str | None


@dataclass(frozen=True)
class Quantity:
    """A `Coordinate`, which may be the user's own function."""

    coordinate: Coordinate
    is_response: bool = False

    @classmethod
    def choose(cls, manifold: Manifold, names: Names, of: Of) -> Self:
        """From the argument `of`. `names` are those of the response's columns."""
        if callable(of):
            return cls(Coordinate("", of))
        every = manifold.coordinates
        if of is None and is_number(manifold):
            return cls(every[0], is_response=True)
        # Columns name the coordinates only where a point is just its coordinates.
        aliases = (
            names if names and manifold.is_flat and len(names) == len(every) else [c.name for c in every]
        )
        numbers = {name: c for name, c in zip(aliases, every, strict=True) if c.has_range and not c.period}
        for name, coordinate in numbers.items():
            if isinstance(of, str) and of in (name, coordinate.name):
                return cls(coordinate, is_number(manifold))
        named = f", or be one of {list(numbers)}" if any(numbers) else ""
        cause = f"a point of {manifold!r} is not one plain number" if of is None else f"got {of!r}"
        raise ValueError(f"of must be a function that turns points into numbers{named}; {cause}")

    def read(self, points: Array) -> Array:
        """At some points. Far from the data it may not be finite."""
        if not len(points):
            return np.empty(0)
        with np.errstate(all="ignore"):
            return numbers_from(self.coordinate.read, points, "of")

    def at_responses(self, points: Array) -> Array:
        """At the ranked responses, where it must be finite."""
        if len(bad := np.flatnonzero(~np.isfinite(values := self.read(points)))):
            raise InputError(f"of is {values[bad[0]]} at {points[bad[0]]}, a response that was ranked")
        return values
