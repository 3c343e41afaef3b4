"""The mean of one number a row, with an error that respects groups and time."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import fft, optimize, special

from coverfold.compute.arrays import Array, recoded
from coverfold.evaluation.columns import group_keys, values_or_column
from coverfold.evaluation.drift import ALPHA
from coverfold.inputs.times import read_times

_WAVES = 64  # Only the slowest waves tell of the mean.
# The models of a series: white noise, plus a wander that forgets itself `_RATES` times over the whole series,
# and has `_STRENGTHS` times the noise's power at the slowest waves.
_RATES, _STRENGTHS = np.geomspace(8, 256, 11), np.geomspace(0.25, 2**16, 19)
_LEAST_FREEDOM = 8  # With fewer, a standard error would say little about its interval.
_PERIODS = 16


@dataclass(frozen=True)
class Mean:
    """A mean over rows, with what chance does to it.

    Attributes
    ----------
    value, error
        The mean, and its standard error. The error is NaN for an infinite mean, or a single group or time.
    low, high
        A 95% interval.
    p_value
        That of a two-sided test that the true mean is zero.

    Examples
    --------
    >>> model = cf.conformalize(None, 10 * X[:100, 0], y[:100], shape="ball")
    >>> crps = cf.evaluate(model, 10 * X[100:, 0], y[100:]).scores["crps"]
    >>> crps.low < crps.value < crps.high
    True
    """

    value: float
    error: float
    low: float
    high: float
    p_value: float


class _Variance(NamedTuple):
    """That of a sum, and the degrees of freedom with which it is known."""

    value: float
    freedom: float


@dataclass(frozen=True, eq=False)
class Panel:
    """Which rows may depend on each other: those of a group, and those near in time.

    With neither, the rows' own order stands for time.
    """

    groups: Array | None = None
    times: Array | None = None

    @classmethod
    def read(cls, X: Any, rows: int, groups: Any, time: Any) -> Self:
        """From a user's arguments, either of which may name a column of `X`."""
        groups, time = values_or_column(groups, X, "groups"), values_or_column(time, X, "time")
        return cls(group_keys(groups, rows), None if time is None else read_times(time, rows)[1])

    def take(self, rows: Array) -> Self:
        """That of some rows."""
        return type(self)(*(None if part is None else part[rows] for part in (self.groups, self.times)))

    def mean(self, values: Array) -> Mean:
        """The mean of one value a row."""
        with np.errstate(invalid="ignore"):
            value = float(values.mean())
        if not np.isfinite(value):
            return Mean(value, np.nan, np.nan, np.nan, np.nan)
        if len(values) > 1 and not np.ptp(values):
            return Mean(value, 0.0, value, value, float(value == 0))
        unit = abs(values - value).max() or 1.0  # Squares could overflow.
        variance, freedom = self._variance((values - value) / unit)
        error = float(unit * np.sqrt(variance) / len(values))
        reach = float(error * special.stdtrit(freedom, 1 - ALPHA / 2))
        with np.errstate(all="ignore"):
            p_value = float(2 * special.stdtr(freedom, -np.divide(abs(value), error)))
        return Mean(value, error, value - reach, value + reach, p_value)

    def _variance(self, centred: Array) -> _Variance:
        if self.groups is None:
            return _serial(centred if self.times is None else np.bincount(_codes(self.times), centred))
        groups = _codes(self.groups)
        within = _clustered(centred, groups)
        if self.times is None:
            return within
        # Cameron, Gelbach and Miller's two-way rule: rows that share a group and a period were counted twice.
        times = _codes(self.times)
        along = _serial(np.bincount(times, centred))
        shared = _clustered(centred, _codes(groups * _PERIODS + times * _PERIODS // (times.max() + 1)))
        if not (parts := [part for part in (within, along) if part.value > 0]):
            return within
        total = sum(part.value for part in parts)
        value = max(total - shared.value, *(part.value for part in parts))
        return _Variance(value, total**2 / sum(part.value**2 / part.freedom for part in parts))


def _codes(values: Array) -> Array:
    return recoded(values)


def _clustered(centred: Array, codes: Array) -> _Variance:
    """From the groups' sums, each enlarged for its own pull on the mean, as Bell and McCaffrey do."""
    sizes, squares = np.bincount(codes).astype(float), np.bincount(codes, centred) ** 2
    if len(sizes) < 2:
        return _Variance(np.nan, np.nan)
    # The more alike a group's rows are, the more of the variance lies in a few large groups.
    pairs = sizes * (sizes - 1)
    likeness = np.clip((squares.sum() / np.mean(centred**2) - len(codes)) / max(pairs.sum(), 1), 0, 1)
    parts = sizes + likeness * pairs
    freedom = max(parts.sum() ** 2 / (parts @ parts) - 1, 1)
    return _Variance((squares / (1 - sizes / len(codes))).sum(), freedom)


def _serial(centred: Array) -> _Variance:
    """The power of a series at frequency zero, averaged over models by how well they fit its slowest waves.

    A score's dependence is often a weak, slow wander under much noise, which a short lag would not show.
    """
    count = len(centred)
    powers = fft.dct(centred, norm="ortho")[1 : _WAVES + 1] ** 2
    if not powers.any():
        return _Variance(np.nan, np.nan)
    waves = len(powers)
    at_zero, inverses, fits = _models(count)
    scales = (inverses * powers).mean(axis=1)
    weights = special.softmax(fits - waves * np.log(scales) / 2)
    weights, logs = (part[weights > 1e-6] for part in (weights, np.log(count * scales * at_zero)))
    # The doubt between the models costs degrees of freedom, as the doubt about their scale does.
    freedom = max(2 / (2 / waves + weights @ (logs - weights @ logs) ** 2), min(waves, _LEAST_FREEDOM))
    # The variance is that at which a single t has the same 95% interval as the models' mixture of t's.
    errors, spread = np.exp(logs / 2), special.stdtrit(waves, 1 - ALPHA / 2)
    reach = optimize.brentq(
        lambda reach: weights @ special.stdtr(waves, -reach / errors) - ALPHA / 2,
        0,
        2 * spread * errors.max(),
    )
    return _Variance((reach / special.stdtrit(freedom, 1 - ALPHA / 2)) ** 2, freedom)


@lru_cache(maxsize=8)
def _models(count: int) -> tuple[Array, Array, Array]:
    """Each model's power at zero, 1 over that at each wave, and its log-weight before the data are seen."""
    frequencies = 2 * count * np.sin(np.pi * np.arange(min(count, _WAVES + 1)) / (2 * count))
    speeds = frequencies / _RATES[2 * count >= _RATES, None]
    # Overlapping forecasts, and cycles, keep their power up to some speed and then lose it at once.
    wanders = np.vstack([1 / (1 + speeds**2), 1 / (1 + speeds**6)])
    spectra = np.vstack([np.ones(len(frequencies)), *(1 + strength * wanders for strength in _STRENGTHS)])
    fits = -np.log(spectra[:, 1:]).sum(axis=1) / 2
    fits[0] += np.log(max(len(fits) / 4, 1))  # No wander at all has a fifth of the weight.
    return spectra[:, 0], 1 / spectra[:, 1:], fits
