"""How far the dependence between neighbouring rows reaches, and a test for drift that allows for it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array

FALSE_ALARMS = 0.05
"""The level of the drift test, and one minus the confidence of every interval."""

_FINE_BLOCKS, _MOST_BLOCKS, _FEWEST_BLOCKS = 128, 64, 16
_PERMUTATIONS = 1999
_BIAS = 12
_SPAN = 3


class Dependence(NamedTuple):
    blocks: int  # How many blocks of consecutive rows are nearly independent
    inflation: float  # How much variance the correlation that is left between them adds


@dataclass(frozen=True)
class Drift:
    """The test for a change along the rows. `row` is where the likeliest change begins."""

    p_value: float
    detected: bool
    blocks: int
    row: int | None
    coverage_before: float | None
    coverage_after: float | None


def pool(sums: Array, rows: Array, blocks: int) -> Array:
    """Sums over consecutive slots, which hold `rows` each, pooled into blocks of nearly equal length."""
    slots = rows.sum() / rows[0]  # Only the last slot may be short.
    blocks = max(1, min(blocks, int(slots)))
    return np.add.reduceat(sums, (np.arange(blocks) * slots / blocks).astype(int), axis=-1)


def measure_dependence(rows: Array, p_sums: Array) -> Dependence:
    """Choose the blocks from the correlation between neighbouring means of the p-values."""
    means = _means(rows, p_sums, _FINE_BLOCKS)
    count = len(means)
    if count < _FEWEST_BLOCKS:
        return Dependence(count, 1.0)
    rest = _without_drift(means)
    rho = rest[1:] @ rest[:-1] / (rest @ rest) if np.ptp(rest) > 1e-9 else 0.0
    # Fitting a drift takes some true correlation away with it, and more the more there is.
    rho = float(np.clip(rho + (2 + _BIAS * max(rho, 0)) / count, 0, 0.999))
    reach = (1 + rho) / (1 - rho)
    blocks = int(np.clip(count / (_SPAN * reach - 1), _FEWEST_BLOCKS, _MOST_BLOCKS))
    length = count / blocks
    # The share of an autoregression's long-run variance that blocks of this length show
    return Dependence(blocks, 1 / (1 - 2 * rho * (1 - rho**length) / (length * (1 - rho**2))))


def find_drift(rows: Array, covered: Array, p_sums: Array, dependence: Dependence) -> Drift:
    """Compare the largest step in the blocks' mean p-values with those of the same blocks, shuffled."""
    means = _means(rows, p_sums, dependence.blocks)
    if len(means) < 2 or np.ptp(means) < 1e-9:
        return Drift(1.0, False, len(means), None, None, None)
    shuffled = np.random.default_rng(0).permuted(np.tile(means, (_PERMUTATIONS, 1)), axis=1)
    share = _step_shares(means).max()
    # The step's F ratio, which is share / (1 − share), is discounted for the correlation between blocks.
    discounted = share / (share + dependence.inflation * (1 - share))
    as_large = (_step_shares(shuffled).max(axis=1) >= discounted - 1e-9).sum()
    p_value = float((1 + as_large) / (1 + _PERMUTATIONS))
    cut = 1 + int(_step_shares(p_sums[rows > 0] / rows[rows > 0]).argmax())
    before, after = (float(covered[part].sum() / rows[part].sum()) for part in (slice(cut), slice(cut, None)))
    return Drift(p_value, p_value <= FALSE_ALARMS, len(means), int(rows[:cut].sum()), before, after)


def _means(rows: Array, sums: Array, blocks: int) -> Array:
    return pool(sums, rows, blocks) / pool(rows, rows, blocks)


def _step_shares(means: Array) -> Array:
    """For a step after each block but the last, the share of the means' variance that it explains."""
    centred, count = means - means.mean(axis=-1, keepdims=True), means.shape[-1]
    before = np.arange(1, count)
    explained = centred.cumsum(axis=-1)[..., :-1] ** 2 * count / (before * (count - before))
    return explained / np.maximum((centred**2).sum(axis=-1, keepdims=True), 1e-300)


def _without_drift(means: Array) -> Array:
    """What is left after the best step or straight line, so that a drift does not pass for dependence."""
    time = np.arange(len(means))
    rests = []
    for shape in (time, time > _step_shares(means).argmax()):
        shape, centred = shape - shape.mean(), means - means.mean()
        rests.append(centred - shape * (shape @ centred) / (shape @ shape))
    return min(rests, key=lambda rest: float(rest @ rest))
