"""Counts and seeds, which manifolds and estimators read alike."""

from numbers import Integral
from typing import Any

import numpy as np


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
