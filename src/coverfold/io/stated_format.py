"""A description of the response that the user has just typed, and that the table must bear out."""

import shlex
import warnings
from dataclasses import dataclass
from math import tau

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.io.response import ResponseFormat, Responses
from coverfold.io.table import Chunk
from coverfold.manifolds import PointError


@dataclass(frozen=True)
class StatedFormat(ResponseFormat):
    """It reads a whole table, to fit on. A model keeps the plain format, and is not questioned again."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.symmetry and not (self.euler or self.symmetry_side):
            raise ValueError(
                "--symmetry needs --symmetry-side: right if a rotation takes the body's axes into space, "
                "as in SciPy, ROS and MTEX, or left if it does the reverse, as in orix and Bunge's matrix"
            )

    def read(self, chunk: Chunk) -> Responses:
        values = self._values(chunk)
        values = values[~np.isnan(values).any(axis=1)]
        self._check_order(values)
        for column, angles in zip(self.columns, values.T, strict=True):
            if column.period == 360 and _are_degrees_in_radians(angles):
                raise ValueError(
                    f"{column.name!r} holds radians; convert it, or give it the period {tau:.9g}"
                )
        if self.is_observed:
            self.check_zeros(chunk)
        return super().read(chunk)

    def _check_order(self, values: Array) -> None:
        """Refuse an order that the names speak against, but only if the values allow theirs."""
        guess = self.layout.guess_order(values)
        if not guess or tuple(guess.names) == self.names:
            return
        if not self._are_points(values[:, [self.names.index(name) for name in guess.names]]):
            return
        option = f"{'--response' if self.is_observed else '--predicted'} {shlex.join(guess.names)}"
        if guess.is_sure or not self._are_points(values):
            raise ValueError(f"{guess.rule}: give {option}")
        warnings.warn(
            f"{guess.rule}; the columns are read as given, but their names suggest {option}", stacklevel=1
        )

    def _are_points(self, values: Array) -> bool:
        try:
            self.manifold.validate(self.layout.to_points(values))
        except PointError:
            return False
        return True


def _are_degrees_in_radians(angles: Array) -> bool:
    """Small angles may be degrees, but not if each is a whole number of them when it is taken for radians."""
    degrees = np.degrees(angles)
    whole = np.round(degrees)
    return bool(((abs(degrees - whole) < 0.05) & (abs(whole) <= 360)).all() and len(np.unique(whole)) >= 10)
