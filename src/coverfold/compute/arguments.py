"""Plain arguments, which every layer reads alike: counts, seeds, levels, lengths and names of columns."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError


def check_count(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least `least`."""
    # An abstract class is slow to test, so plain integers pass first.
    whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not whole or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}")
    return int(value)


def generator(random_state: Any) -> np.random.Generator:
    """A generator from a seed, a generator or a `RandomState`. The global state is never touched."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)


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


def column_position(key: Any, names: Sequence[Any] | None, count: int, argument: str) -> int:
    """The position of the column of `X` that `argument` refers to, by its name or else by its position."""
    if names and key in names:
        return list(names).index(key)
    if isinstance(key, Integral) and -count <= int(key) < count:
        return int(key) % count
    known = f"the columns {list(names)}" if names else f"{count} columns without names"
    raise ValueError(f"{argument} names the column {key!r}, but X has {known}")


def read_weights(given: Any, count: int, name: str) -> Array:
    """One finite number from 0 for each of `count` rows."""
    weights = np.array(given, dtype=float)
    if weights.ndim != 1:
        raise ValueError(f"{name} must hold one number a row; got shape {weights.shape}")
    check_lengths(**{"X": count, name: len(weights)})
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
        raise InputError(f"{weights[bad[0]]} is negative or not finite", bad[0], name)
    return weights
