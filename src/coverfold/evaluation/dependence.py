"""How far the correlation between neighbouring rows reaches, and so how long a block must be."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from coverfold.compute.arrays import Array

_FINE_BLOCKS, _MOST_BLOCKS, _FEWEST_BLOCKS = 128, 64, 16
_MOST_INFLATION = 12  # Enough to discount the steps that a random walk makes


class Dependence(NamedTuple):
    """Blocks of consecutive rows, and the factors by which correlation between them may add to a variance."""

    blocks: int
    inflation: float = 1.0
    most_inflation: float = 1.0


def pool(sums: Array, rows: Array, blocks: int) -> Array:
    """Sums over consecutive slots, which hold `rows` each, pooled into blocks of nearly equal length."""
    slots = rows.sum() / rows[0]  # Only the last slot may be short.
    blocks = max(1, min(blocks, int(slots)))
    return np.add.reduceat(sums, (np.arange(blocks) * slots / blocks).astype(int), axis=-1)


def block_means(sums: Array, rows: Array, blocks: int) -> Array:
    """The mean in each block that `pool` makes."""
    return pool(sums, rows, blocks) / pool(rows, rows, blocks)


def measure_dependence(rows: Array, p_sums: Array) -> Dependence:
    """Treat the mean p-values of short blocks as an autoregression. The constants come from simulations."""
    means = block_means(p_sums, rows, _FINE_BLOCKS)
    count = len(means)
    if count < _FEWEST_BLOCKS:
        return Dependence(count)
    rest = _without_drift(means)
    near, far = _correlation(rest, 1), np.mean([_correlation(rest, lag) for lag in range(2, 6)])
    # Fitting a drift takes true correlation away with it, and more the more there is.
    likely, most = (near + (2 + bias * max(near, 0)) / count for bias in (12, 40))
    # A weak but slow trend is hidden by noise at lag 1, and shows in the average of the next lags.
    likely = min(max(likely, 1 - 1 / (1 + 12 * max(far - 0.03, 0))), 0.999)
    most = min(max(most, 1 - 1 / (1 + 40 * max(far + 4 / count, 0))), 0.999)
    reach = (1 + likely) / (1 - likely)
    blocks = int(np.clip(count / (2 * reach), _FEWEST_BLOCKS, _MOST_BLOCKS))
    return Dependence(blocks, _inflation(likely, count / blocks), _inflation(most, count / blocks))


def step_shares(means: Array) -> Array:
    """For a step after each block but the last, the share of the means' variance that it explains."""
    before = np.arange(1, means.shape[-1])
    return _running_sums(means)[..., :-1] ** 2 * _weight(before, means.shape[-1])


def stretch_shares(means: Array) -> Array:
    """The same for a stretch that differs from the rest, the best of each length from one block."""
    sums, count = _running_sums(means), means.shape[-1]
    if means.ndim == 1:  # One table of all pairs is quicker than a loop.
        later = sliding_window_view(np.r_[sums[1:], np.full(count - 1, np.nan)], count)
        largest = np.fmax.reduce(abs(later - sums), axis=1)
    else:
        sums = np.ascontiguousarray(sums.T)
        largest = np.array([abs(sums[n:] - sums[:-n]).max(axis=0) for n in range(1, count)]).T
    return largest**2 * _weight(np.arange(1, count), count)


def best_step(means: Array) -> slice:
    """The blocks after the likeliest step."""
    return slice(1 + int(step_shares(means).argmax()), len(means))


def best_stretch(means: Array) -> slice:
    """The blocks that differ most surely from the rest."""
    sums, length = _running_sums(means), 1 + int(stretch_shares(means).argmax())
    start = 1 + int(abs(sums[length:] - sums[:-length]).argmax())
    return slice(start, start + length)


def _running_sums(means: Array) -> Array:
    centred = means - means.mean(axis=-1, keepdims=True)
    return centred.cumsum(axis=-1) / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1e-150)


def _weight(length: Array, count: int) -> Array:
    return count / (length * (count - length))


def _correlation(series: Array, lag: int) -> float:
    return float(series[lag:] @ series[:-lag] / (series @ series)) if np.ptp(series) > 1e-9 else 0.0


def _inflation(rho: float, length: float) -> float:
    """An autoregression's long-run variance, over what its blocks of this length show."""
    shown = 1 - 2 * rho * (1 - rho**length) / (length * (1 - rho**2))
    return float(min(1 / shown, _MOST_INFLATION))


def _without_drift(means: Array) -> Array:
    """What is left after a line, a step, a stretch or a few steps, lest a drift pass for dependence."""
    time = np.arange(len(means))

    def less(shape: Array) -> Array:
        shape, centred = shape - shape.mean(), means - means.mean()
        return centred - shape * (shape @ centred) / (shape @ shape)

    # The more freely a shape is chosen, the better it must fit.
    step, stretch = (np.isin(time, time[best(means)]) for best in (best_step, best_stretch))
    fits = [(1.0, less(time)), (1.0, less(step)), (1.2, less(stretch))]
    if _correlation(stairs := _without_steps(means, 2), 1) < 0.3:
        fits.append((2.0, stairs))
    return min(fits, key=lambda fit: fit[0] * float(fit[1] @ fit[1]))[1]


def _without_steps(means: Array, depth: int) -> Array:
    if not depth or len(means) < 2:
        return means - means.mean()
    return np.concatenate(
        [_without_steps(part, depth - 1) for part in np.split(means, [best_step(means).start])]
    )
