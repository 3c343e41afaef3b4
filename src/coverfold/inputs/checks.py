"""Checks of plain arguments."""

from numbers import Real
from typing import Any

import numpy as np

from coverfold.compute.arguments import check_count, generator
from coverfold.compute.errors import InputError

__all__ = ["check_count", "check_lengths", "check_level", "generator"]


def check_level(confidence_level: Any) -> float:
    """The level as a float that prints as the user typed it, also if it came as a float32."""
    if not isinstance(confidence_level, Real) or not 0 < float(confidence_level) < 1:
        raise ValueError(
            f"confidence_level must lie strictly between 0 and 1, such as 0.9; got {confidence_level!r}"
        )
    return float(str(confidence_level) if isinstance(confidence_level, np.floating) else confidence_level)


def check_lengths(**lengths: int) -> None:
    """Refuse arguments that should have one entry per row and do not."""
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        cause = f"the numbers of rows differ: {found}"
        raise InputError(cause, min(lengths.values()), template="{cause}; {place} has no partner")
