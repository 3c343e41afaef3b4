"""Noise with long memory, part of which changes too slowly for any residual to show."""

import numpy as np
from scipy import fft, special

from coverfold.compute.arrays import Array

_WAVES = 512
_MEMORIES = np.linspace(0, 0.45, 10)  # The Hurst exponent, less ½
_SHORT_CHANCE = 0.7  # That the memory is 0, before the rows are seen
_KNEES = np.geomspace(3, 8 * _WAVES, 12)  # The wave at which short memory halves the spectrum
_FLOORS = np.append(0, np.geomspace(1e-3, 1, 7))  # Of white noise, over the slowest wave's variance


def hidden_level_variances(residuals: Array) -> Array:
    """For each column of `(rows, outputs)` in time order, what long memory adds to the variance of its mean.

    The slowest cosines show whether the spectrum levels off or rises like a power. This extends each such
    spectrum to the mean, and averages the logarithms by their posterior.
    """
    powers = fft.dct(residuals, axis=0, norm="ortho")[1 : 1 + _WAVES] ** 2 + 1e-300
    waves, d = np.arange(1.0, len(powers) + 1), _MEMORIES[:, None, None, None]
    spectra = waves ** (-2 * d) / (1 + (waves / _KNEES[:, None, None]) ** 2) + _FLOORS[:, None]
    at_mean = np.pi ** (2 * d) * special.gamma(1 - 2 * d) * np.sinc(d) / (1 + 2 * d) + _FLOORS[:, None]

    # The axes are the memory, the knee, the floor and the output. The likelihood is Whittle's.
    log_scales = np.log((1 / spectra) @ powers / len(waves))
    evidence = -(np.log(spectra).sum(axis=3, keepdims=True) + len(waves) * log_scales) / 2
    evidence[0] += np.log(_SHORT_CHANCE / (1 - _SHORT_CHANCE) * (len(d) - 1))
    logs = np.log(at_mean / len(residuals)) + log_scales
    every, short = (
        np.exp(np.sum(special.softmax(evidence[own], axis=(0, 1, 2)) * logs[own], axis=(0, 1, 2)))
        for own in (slice(None), slice(1))
    )
    return np.asarray(np.maximum(every - short, 0))
