"""Sizes of numbers whose squares would overflow or vanish."""

import numpy as np

from coverfold.compute.arrays import Array


def root_mean_square(values: Array) -> Array:
    """Of each column. Scaling by a power of two changes no digit."""
    exponents = np.frexp(abs(values).max(axis=0))[1]
    return np.ldexp(np.sqrt((np.ldexp(values, -exponents) ** 2).mean(axis=0)), exponents)
