"""A test for drift along the rows, which shuffles blocks of p-values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.evaluation.dependence import (
    Dependence,
    best_step,
    best_stretch,
    block_means,
    pool,
    step_shares,
    stretch_shares,
)

ALPHA = 0.05
"""The level of the drift test, and one minus the confidence of every interval."""

_PERMUTATIONS = 999
_PLACES = 512
# A lasting change and a passing one are each sought, with a share of the level.
_KINDS = ((step_shares, 0.7), (stretch_shares, 0.3))


@dataclass(frozen=True)
class Drift:
    """The test for a change in the errors along the rows.

    Attributes
    ----------
    p_value, detected
        The test's p-value, and whether it is at most 0.05. It is NaN for rows sorted by their response.
    blocks
        How many blocks of consecutive rows were compared, or 0 if there was no test.
    start, stop
        The rows at positions [`start`, `stop`) are the likeliest to differ.
    coverage_within, coverage_elsewhere
        The coverage of those rows, and of all the others.
    start_time, stop_time
        The times of the first and last of those rows, if the rows have times and are in their order.

    Examples
    --------
    >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
    >>> cf.evaluate(model, X[100:], y[100:] + 20 * (np.arange(100) >= 50)).drift.detected
    True
    """

    p_value: float
    detected: bool
    blocks: int
    start: int
    stop: int
    coverage_within: float
    coverage_elsewhere: float
    start_time: Any = None
    stop_time: Any = None


UNTESTED = Drift(np.nan, False, 0, 0, 0, np.nan, np.nan)


def find_drift(rows: Array, covered: Array, p_sums: Array, dependence: Dependence) -> Drift:
    """Compare the clearest change in the blocks' mean p-values with those of the same blocks, shuffled."""
    means = block_means(p_sums, rows, dependence.blocks)
    if len(means) < 2 or np.ptp(means) < 1e-9:
        return Drift(1.0, False, len(means), 0, 0, np.nan, float(covered.sum() / rows.sum()))
    shuffled = np.random.default_rng(0).permuted(np.tile(means, (_PERMUTATIONS, 1)), axis=1)
    p_values = []
    for shares, weight in _KINDS:
        # The change's F ratio, share / (1 − share), is discounted for the correlation between blocks.
        share = shares(means).max()
        discounted = share / (share + dependence.most_inflation * (1 - share))
        as_large = (shares(shuffled).max(axis=1) >= discounted - 1e-9).sum()
        p_values.append((1 + as_large) / (1 + _PERMUTATIONS) / weight)
    p_value = float(min(*p_values, 1))
    rows, covered, p_sums = pool(np.array([rows, covered, p_sums]), rows, _PLACES)
    # A step is reported, unless a passing change explains clearly more.
    step, stretch = (shares(p_sums / rows).max() for shares, _ in _KINDS)
    changed = (best_stretch if stretch > 1.2 * step else best_step)(p_sums / rows)
    count, hits, start = rows[changed].sum(), covered[changed].sum(), int(rows[: changed.start].sum())
    coverages = float(hits / count), float((covered.sum() - hits) / (rows.sum() - count))
    return Drift(p_value, p_value <= ALPHA, len(means), start, start + int(count), *coverages)
