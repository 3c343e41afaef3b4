"""Noise with long memory, part of which changes too slowly for any residual to show."""

import numpy as np
from scipy import fft, special

from coverfold.compute.arrays import Array

_WAVES = 512
_MOST_AXES = 16
_MEMORIES = np.linspace(0, 0.45, 10)  # The Hurst exponent, less ½
_SHORT_CHANCE = 0.7  # That the memory is 0, before the rows are seen
_KNEES = np.geomspace(3, 8 * _WAVES, 12)  # The wave at which short memory halves the spectrum
_FLOORS = np.append(0, np.geomspace(1e-3, 1, 7))  # Of white noise, over the slowest wave's variance


def hidden_level_errors(residuals: Array) -> Array:
    """`(outputs, axes)`: a root of what long memory adds to the covariance of a series' mean."""
    slow = fft.dct(residuals, axis=0, norm="ortho")[1 : 1 + _WAVES]
    axes = np.linalg.svd(slow, full_matrices=False).Vh[:_MOST_AXES].T
    return np.ascontiguousarray(
        axes * np.sqrt(_added_variances((slow @ axes) ** 2 + 1e-300) / len(residuals))
    )


def _added_variances(powers: Array) -> Array:
    """For each column of the slowest cosines' squares, that which long memory adds at the frequency 0.

    They show whether the spectrum levels off or rises like a power. This extends each such
    spectrum to the mean, and averages the logarithms by their posterior.
    """
    waves, d = np.arange(1.0, len(powers) + 1), _MEMORIES[:, None, None, None]
    spectra = waves ** (-2 * d) / (1 + (waves / _KNEES[:, None, None]) ** 2) + _FLOORS[:, None]
    at_mean = np.pi ** (2 * d) * special.gamma(1 - 2 * d) * np.sinc(d) / (1 + 2 * d) + _FLOORS[:, None]

    # The axes are the memory, the knee, the floor and the output. The likelihood is Whittle's.
    log_scales = np.log((1 / spectra) @ powers / len(waves))
    evidence = -(np.log(spectra).sum(axis=3, keepdims=True) + len(waves) * log_scales) / 2
    evidence[0] += np.log(_SHORT_CHANCE / (1 - _SHORT_CHANCE) * (len(d) - 1))
    logs = np.log(at_mean) + log_scales
    every, short = (
        np.exp(np.sum(special.softmax(evidence[own], axis=(0, 1, 2)) * logs[own], axis=(0, 1, 2)))
        for own in (slice(None), slice(1))
    )
    return np.asarray(np.maximum(every - short, 0))
