"""Checks of plain arguments."""

from numbers import Integral, Real
from typing import Any

import numpy as np


def check_level(confidence_level: Any) -> float:
    """The level as a float that prints as the user typed it, also if it came as a float32."""
    if not isinstance(confidence_level, Real) or not 0 < float(confidence_level) < 1:
        raise ValueError(
            f"confidence_level must lie strictly between 0 and 1, such as 0.9; got {confidence_level!r}"
        )
    return float(str(confidence_level) if isinstance(confidence_level, np.floating) else confidence_level)


def check_count(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}")
    return int(value)


def check_lengths(**lengths: int) -> None:
    """Refuse arguments that should have one entry per row and do not."""
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"the numbers of rows differ: {found}; row {min(lengths.values())} has no partner")


def generator(random_state: Any) -> np.random.Generator:
    """A generator from a seed, a generator or a `RandomState`. The global state is never touched."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)
