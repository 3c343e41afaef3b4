"""Many columns, such as an embedding's, reduced to the few whose effects the rows can show."""

from typing import NamedTuple

import numpy as np
from scipy import special

from coverfold.compute.arrays import Array, subsample, times_rows
from coverfold.learners.folds import assign_folds, enough_clusters
from coverfold.learners.ridge import Ridge, principal_axes
from coverfold.learners.scaling import winsorise
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank

FEW_COLUMNS = 32  # So many need no reduction.
_MOST_ROWS = 12_000
_ALL_KEPT, _MOST_KEPT = 48, 256
_MOST_OUTPUTS = 8
_COMPONENTS = 16
_BINS = 4
_FOLDS = 20


class Reduction(NamedTuple):
    """Each row of `matrix` picks a column or combines them all."""

    matrix: Array
    columns: Array  # Of the rows that it was learnt from. A fitted combination has not seen a row's cluster.


def reduce_columns(
    scaled: Array,
    targets: Array,
    clusters: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
    *,
    given: int = 0,
    centred: bool = False,
) -> Reduction:
    """What standardised columns say of the mean of `(rows, outputs)` targets, and of their errors' size.

    For each of the two, that is the columns and principal components that matter alone, and a ridge
    regression for what is spread over all. The first `given` columns are kept in any case. If the targets
    are taken as `centred`, only their size is asked about.
    """
    sample = subsample(len(scaled), _MOST_ROWS, rng)
    inputs, errors = scaled[sample] - scaled[sample].mean(axis=0), targets[sample]
    inputs *= (units := _units(inputs))
    ridge, (count, width) = Ridge(inputs), inputs.shape
    # Independent columns give components nearly this large, which are no better than the columns.
    strong = np.flatnonzero(ridge.squares[:_COMPONENTS] > 1.2 * (count**0.5 + width**0.5) ** 2)
    components = ridge.axes[strong] * (count / ridge.squares[strong, None]) ** 0.5
    candidates = np.c_[inputs, inputs @ components.T]
    # A column is judged by what it has of its own. An embedding's are only noisy copies of the components.
    shared = ridge.scores[:, strong]
    ranks = rank(np.c_[inputs - shared @ (shared.T @ inputs), shared], n_jobs).codes
    bins = (ranks * (_BINS / (ranks.max(axis=1, keepdims=True) + 1.0))).astype(np.int8)
    # The tests' level. Of few columns all are kept, as they may be weak or act in pairs; of many, only some.
    chance = max((_ALL_KEPT / width) ** 3, len(scaled) / 200 / width)
    most = min(_ALL_KEPT + len(scaled) // 50, _MOST_KEPT)

    clusters = enough_clusters(clusters[sample])
    folds = assign_folds(clusters, _FOLDS, rng)

    def chosen(p_values: Array) -> Array:
        if p_values[width:].min(initial=1) < 0.01 / _COMPONENTS:
            # If one component matters then all are kept, since an effect may bend along any mix of them.
            p_values = np.where(np.arange(len(p_values)) < width, p_values, 0)
        best = np.argsort(p_values, kind="stable")[:most]
        return best[np.minimum(3 * p_values[best], 1) <= chance]  # About three tests are made of each.

    def combined(values: Array, p_values: Array) -> tuple[Array, Array]:
        """The slopes and the held-out fits, scaled to unit variance, of the ridge regressions that help."""
        values = values - values.mean(axis=0)
        slopes, fitted = np.zeros((values.shape[1], width)), np.zeros(values.shape)
        for k, target in enumerate(values.T):
            if (fit := ridge.fit(target[:, None])).is_significant:
                held_out = target - ridge.held_out_residuals(fit, folds)[:, 0]
                slopes[k], fitted[:, k] = fit.slopes[:, 0] / held_out.std(), held_out / held_out.std()
        plain = np.argsort(p_values, kind="stable")[:_COMPONENTS]
        useful = _is_useful(fitted, candidates[:, plain[p_values[plain] < 0.1 / width]], values)
        return slopes[useful], fitted[:, useful]

    fits, tests = [], []
    if not centred:
        targets = leading_components(errors)
        tests.append(_p_values(bins, targets))
        fits.append(combined(targets, tests[0]))
        known = np.c_[candidates[:, chosen(tests[0])], fits[0][1]]
        errors = _errors(known, errors - errors.mean(axis=0), clusters, rng, n_jobs)
        tests.append(_p_values(bins, leading_components(errors)))
    errors = errors / (abs(errors).mean(axis=0) + 1e-3 * abs(errors).mean() + 1e-300)
    lengths = np.linalg.norm(errors, axis=1, keepdims=True)
    lengths += (np.median(lengths) or lengths.mean() or 1) / 3
    sizes = np.log(lengths)
    # Columns that only repeat the ridge regression are noisy copies of it, which would be overfitted.
    own = _p_values(bins, sizes)
    fits.append(combined(sizes, own))
    if (line := fits[-1][1]).size:
        own = _p_values(bins, sizes - line @ np.linalg.lstsq(line, sizes - sizes.mean())[0])
    tests.append(own)
    if 1 < errors.shape[1] <= _MOST_OUTPUTS:  # One output's errors may grow as another's shrink.
        tests.append(_p_values(bins, abs(errors) / lengths))
    p_values, (slopes, fitted) = np.min(tests, axis=0), zip(*fits, strict=True)
    kept = np.union1d(chosen(p_values), [*range(given), p_values.argmin()])
    # Where most columns matter, each component gives way to its chief column.
    if np.count_nonzero(kept < width) > width / 2:
        kept = np.union1d(kept[kept < width], abs(components[kept[kept >= width] - width]).argmax(axis=1))
    picks = (kept[kept < width, None] == np.arange(width)).astype(float)
    matrix = np.r_[picks, units * np.r_[components[kept[kept >= width] - width], *slopes]]
    columns, mixes = times_rows(matrix, scaled), np.hstack(fitted)
    columns[sample, len(kept) :] = mixes + columns[sample, len(kept) :].mean(axis=0)
    return Reduction(matrix, columns)


def leading_components(values: Array) -> Array:
    """The columns, centred; or if they are many, their first principal components."""
    values = values - values.mean(axis=0)
    sample = values[:: 1 + len(values) // _MOST_ROWS]
    if values.shape[1] <= _MOST_OUTPUTS or not sample.any():
        return values
    return values @ principal_axes(sample)[1][:_MOST_OUTPUTS].T


def _units(inputs: Array) -> Array:
    """Factors under which a rare flag, such as a fingerprint's bit, may do no more than a common one."""
    low, high = inputs.min(axis=0), inputs.max(axis=0)
    is_flag = ((inputs == low) | (inputs == high)).all(axis=0) & (low < high)
    units = 2 / np.where(is_flag, high - low, 2)
    return units / (np.sqrt(inputs.var(axis=0) @ units**2 / len(units)) or 1)


def _p_values(bins: Array, targets: Array) -> Array:
    """For each row of `bins`: an analysis of variance of the target that it predicts best."""
    targets = winsorise(targets - targets.mean(axis=0))
    targets = (targets - targets.mean(axis=0)) / (targets.std(axis=0) + 1e-300)
    squares, used = np.zeros((len(bins), targets.shape[1])), np.zeros(len(bins))
    for members in (bins == k for k in range(_BINS)):
        counts = members.sum(axis=1)
        squares += (members @ targets) ** 2 / np.maximum(counts, 1)[:, None]
        used += counts > 0
    return special.chdtrc(np.maximum(used - 1, 1), squares.max(axis=1)) * targets.shape[1]


def _is_useful(mixes: Array, plain: Array, targets: Array) -> Array:
    """Which combinations predict some target beyond the `plain` columns. A needless one would mask those."""
    both = np.c_[mixes, targets]
    both -= both.mean(axis=0)
    both -= plain @ np.linalg.lstsq(plain, both)[0]
    mixes, targets = np.hsplit(both / (both.std(axis=0) + 1e-300), [mixes.shape[1]])
    return np.asarray((mixes.T @ targets).max(axis=1) > 2 * np.sqrt(len(both)))


def _errors(
    known: Array, targets: Array, clusters: Array, rng: np.random.Generator, n_jobs: int | None
) -> Array:
    """What a line through the `known` columns, and then a forest out of bag, leave of the targets."""
    if not known.size:
        return targets
    errors = targets - known @ np.linalg.lstsq(known, targets)[0]
    forest = Forest.grow(
        rank(known, n_jobs), leading_components(errors), rng, trees=32, groups=clusters, n_jobs=n_jobs
    )
    rest = forest.average(forest.leaves(known, np.arange(len(known)), n_jobs), errors)
    return errors - rest * np.clip((errors * rest).sum() / ((rest**2).sum() or 1), 0, 1.5)
