"""Simulated rows whose true coverage is known."""

import numpy as np
from scipy import signal

import coverfold as cf


def autoregression(rng, count, rho):
    """A stationary series with standard normal margins."""
    shocks = rng.normal(size=count)
    shocks[1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks)


def clustered(rng, groups, size, shared):
    """Standard normal errors with a `shared` part of their variance in common within a group, shuffled."""
    labels = rng.permutation(np.repeat(np.arange(groups), size))
    return shared**0.5 * rng.normal(size=groups)[labels] + (1 - shared) ** 0.5 * rng.normal(
        size=len(labels)
    ), labels


def ball(errors, **per_row):
    """Intervals about the prediction, calibrated on these errors."""
    return cf.conformalize(None, np.zeros(len(errors)), errors, shape="ball", n_jobs=1, **per_row)


def check(model, errors, **options):
    """The evaluation of predictions of zero."""
    return cf.evaluate(model, np.zeros(len(errors)), errors, **{"volume_rows": 0, "scored_rows": 0} | options)
