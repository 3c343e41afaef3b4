"""The volumes of balls in flat and round spaces."""

from math import lgamma, log, pi, sqrt

import numpy as np

from coverfold.compute.arrays import Array


def log_area(n: int) -> float:
    """The logarithm of the area of the unit sphere in ℝⁿ."""
    return log(2) + n / 2 * log(pi) - lgamma(n / 2)


def flat_log_volume(dim: int, radii: Array) -> Array:
    """The logarithms of the volumes of Euclidean balls."""
    return dim * np.log(radii * sqrt(pi)) - lgamma(dim / 2 + 1)


def cap_log_volume(dim: int, radii: Array) -> Array:
    """The logarithms of the volumes of caps on the unit sphere of `dim` dimensions, for radii up to π."""
    from scipy.special import betainc

    share = betainc(dim / 2, dim / 2, np.sin(radii / 2) ** 2)
    # A share underflows only where the cap is small and nearly flat.
    small = flat_log_volume(dim, np.sin(radii)) - np.log(abs(np.cos(radii)))
    return np.where(share > 1e-300, np.log(share.clip(1e-300)) + log_area(dim + 1), small)


def half_disc_area(radii: Array, width: Array | float, height: Array | float) -> Array:
    """The area of a disc within |x| ≤ width and 0 ≤ y ≤ height."""
    top = np.minimum(height, radii)
    # Up to this height, the disc spans the whole width.
    straight = np.minimum(np.sqrt(np.maximum(radii**2 - width**2, 0)), top)
    upper, lower = (y * np.sqrt(radii**2 - y**2) + radii**2 * np.arcsin(y / radii) for y in (top, straight))
    return 2 * width * straight + upper - lower
