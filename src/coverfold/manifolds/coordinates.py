"""The numbers by which people speak of a point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array


@dataclass(frozen=True)
class Coordinate:
    """One named number of a point, for ranges, tables and pictures.

    Parameters
    ----------
    name : str
        It starts the names of a table's columns. It is empty if a point is one plain number.
    read : callable
        Gives the number for an array of points with any batch shape.
    limits : tuple of float, optional
        The least and greatest values.
    period : float, default 0
        A whole turn if it is an angle, and otherwise 0. An angle's `limits` are one turn apart.
    unit : str, optional
        Pictures show it after the name.
    has_range : bool, default True
        False for a number that means nothing alone, such as one entry of a quaternion.
    is_void : callable, optional
        Marks the points at which it has no value, as a calm has no direction.
    is_whole : bool, default False
        Whether it takes only whole numbers.

    Examples
    --------
    >>> depth = cf.Coordinate("depth", lambda points: points[..., 1], limits=(0, np.inf), unit="km")
    >>> depth.label
    'depth (km)'
    """

    name: str
    read: Callable[[Array], Array]
    limits: tuple[float, float] = (-np.inf, np.inf)
    period: float = 0.0
    unit: str = ""
    has_range: bool = True
    is_void: Callable[[Array], Array] = lambda _: np.array(False)
    is_whole: bool = False

    @property
    def label(self) -> str:
        """The name with its unit."""
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def _of_part(self, name: str, part: Callable[[Array], Array]) -> Self:
        """The same number, read from one part of a larger point."""
        return replace(
            self, name=name, read=lambda p: self.read(part(p)), is_void=lambda p: self.is_void(part(p))
        )


def entries(shape: tuple[int, ...], **traits: Any) -> list[Coordinate]:
    """A point's own numbers, named y0, y1 and so on."""

    def entry(index: tuple[int, ...]) -> Coordinate:
        where: Any = (..., *index)
        name = "y" + "_".join(map(str, index)) if index else ""
        return Coordinate(name, lambda points: np.asarray(points)[where], **traits)

    return [entry(index) for index in np.ndindex(shape)]


def labelled(names: Sequence[str], read_all: Callable[[Array], Array], **traits: Any) -> list[Coordinate]:
    """The numbers that `read_all` gives along its last axis, which have no ranges of their own."""
    columns = entries((len(names),), has_range=False, **traits)
    return [column._of_part(name, read_all) for name, column in zip(names, columns, strict=True)]
