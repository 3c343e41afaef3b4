"""Outliers: responses that lie far from all the others, for no reason that the features give."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank

GROSS = 1e3  # An excess that only a mistake explains
_GAP = 8.0  # A tail, even a heavy one, seldom leaves such a factor between one row and the next.
_SCREENING_GAP = 2.0  # The same factor, before the features are allowed for
_MOST_SHARE = 0.1
_LEAST_ROWS, _ENOUGH_ROWS = 10, 1500
_LEAST_PREDICTED = 5  # Fewer rows may be neighbours by chance.
_PREDICTED = 0.25  # The share of far rows among the neighbours of far rows, which chance does not reach


class Outliers(NamedTuple):
    """For each row."""

    excess: Array  # By what factor its error exceeds the next smaller one; 0 unless it is an outlier
    imputed: Array  # Its response; for an outlier, what its neighbours have


def find_outliers(features: Array, responses: Array, clusters: Array | None, n_jobs: int | None) -> Outliers:
    """Find the outliers among `(rows, outputs)` responses, whose columns are on one scale."""
    middle, excess = np.median(responses, axis=0), np.zeros(len(responses))
    far = _beyond_gap(_offsets(responses, middle), _SCREENING_GAP)
    if not far.any():
        return Outliers(excess, responses)
    # Heavy tails often bring a table here, so the trees see every far row but only enough of the others.
    draws = np.random.default_rng(0).random(len(far)) * len(far)
    rows = np.flatnonzero(far | (draws < max(_ENOUGH_ROWS, far.sum() / _MOST_SHARE)))
    groups, imputed = None if clusters is None else clusters[rows], responses.copy()
    excess[rows], imputed[rows] = _judge(features[rows], responses[rows], middle, far[rows], groups, n_jobs)
    return Outliers(excess, imputed)


def _judge(
    features: Array, responses: Array, middle: Array, far: Array, clusters: Array | None, n_jobs: int | None
) -> Outliers:
    """Which of the `far` rows a forest's out-of-bag predictions leave as far."""
    excess = np.zeros(len(responses))
    near = np.where(far[:, None], 0, responses - middle)
    values = np.c_[far, near / abs(near).max() * 4]
    ranks, rng = rank(features, n_jobs), np.random.default_rng(0)
    forest = Forest.grow(
        ranks, values, rng, trees=32, leaf_size=2, feature_share=1, groups=clusters, n_jobs=n_jobs
    )
    means = forest.average(forest.leaves(features, np.arange(len(far)), n_jobs), np.c_[far, near])
    expected = middle + means[:, 1:] / np.maximum(1 - means[:, :1], 1e-6)
    errors = np.maximum(_offsets(responses, expected), 1e-3 * abs(near).max())  # There may be no noise.
    suspects = np.flatnonzero(far & _beyond_gap(errors, _GAP))
    if not len(suspects):
        return Outliers(excess, responses)
    suspects, ordinary = suspects[np.argsort(errors[suspects])], np.delete(errors, suspects).max()
    # Rows of one size are judged together, and one gross value that they all share is a code for missing.
    for tier in np.split(suspects, 1 + np.flatnonzero(np.diff(np.log(errors[suspects])) > np.log(_GAP))):
        far_out = np.where(errors[tier] > GROSS * ordinary, errors[tier] / ordinary, 0)
        first = responses[tier[0]]
        is_code = far_out.all() and ((responses[tier] == first) & (first != middle)).all(axis=0).any()
        if is_code or len(tier) < _LEAST_PREDICTED or np.median(means[tier, 0]) < _PREDICTED:
            # Rows that merely lie far along a tail have no gap beneath them.
            gap = errors[tier[0]] / errors[errors < errors[tier[0]]].max()
            excess[tier] = np.maximum(max(gap, excess.max()), far_out)
    return Outliers(excess, np.where(excess[:, None] > 0, expected, responses))


def isolated_rows(responses: Array) -> Array:
    """Which rows are outliers, if no features are known."""
    if len(responses) < _LEAST_ROWS:
        return np.zeros(len(responses), bool)
    return _beyond_gap(_offsets(responses, np.median(responses, axis=0)), _GAP)


def _offsets(responses: Array, centres: Array) -> Array:
    """Each row's largest distance in any one column, or 0 where rounding could explain it."""
    distances = abs(responses - centres)
    return np.where(distances > 1e-10 * abs(centres), distances, 0).max(axis=1)


def _beyond_gap(distances: Array, gap: float) -> Array:
    """Which of the largest tenth lie `gap` times further than the next, or `gap`² times the other tenths.

    Zeros give no scale, so at least half of the other distances count as ordinary.
    """
    ordered = np.sort(distances[distances > 0])
    most = min(int(np.ceil(_MOST_SHARE * len(distances))), len(ordered) // 2)
    if len(ordered) < _LEAST_ROWS:
        return np.zeros(len(distances), bool)
    top = ordered[-1 - most :]
    return distances > min(top[:-1][top[1:] / gap > top[:-1]].min(initial=np.inf), gap**2 * top[0])
