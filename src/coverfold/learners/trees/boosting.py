"""Gradient boosting of extremely randomised trees, cross-fitted so that every row is predicted unseen."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, join_fields, require, require_array, require_indices, times_rows
from coverfold.compute.threads import map_threads
from coverfold.learners.effort import Effort
from coverfold.learners.folds import assign_folds, enough_clusters
from coverfold.learners.ridge import Ridge
from coverfold.learners.trees.complete import LANES, Trees, add_trees, boost

_MOST_COLUMNS = 64
_LINE_ROWS = 5000
_SLOW = 0.04  # Trees grow deeper after a round that removes less than this share of the held-out error.
_TREES = 16  # In a round, for each fold
_PATIENCE = 3
_SIGNIFICANT = 1.5  # Standard errors


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """A linear fit plus `Trees` for each output: the mean of the models of all the folds."""

    intercepts: Array
    slopes: Array  # (outputs, inputs)
    ends: Array  # Where each output's trees end
    depths: Array
    feature: Array
    threshold: Array
    values: Array

    def __post_init__(self) -> None:
        require_array("intercepts", self.intercepts, np.float64, None)
        require_array("slopes", self.slopes, np.float64, len(self.intercepts), None)
        require_array("ends", self.ends, np.int64, len(self.intercepts))
        require_array("depths", self.depths, np.int64, None)
        require_indices("depths", self.depths, 17)
        require(np.all(np.diff(self.ends, prepend=0, append=len(self.depths)) >= 0), "trees for each output")
        size = int((1 << self.depths).sum())
        require_array("feature", self.feature, np.uint16, size)
        require_array("threshold", self.threshold, np.float32, size)
        require_array("values", self.values, np.float32, size)
        require_indices("feature", self.feature, self.slopes.shape[1])

    @classmethod
    def fit(
        cls,
        inputs: Array,
        targets: Array,
        clusters: Array,
        relevance: Array,
        effort: Effort,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Self, Array]:
        """Fit `(rows, outputs)` targets, and predict each row with the model that did not see its cluster."""
        clusters = enough_clusters(clusters)
        count = min(effort.folds, clusters.max() + 1)
        fold = assign_folds(clusters, count, rng)
        # In this order, each model's rows are one run around the table, and so is a random sample of them.
        order = rng.permutation(len(fold))
        order = order[np.argsort(fold[order].astype(np.uint8), kind="stable")]
        inputs, targets, fold = inputs[order], targets[order], fold[order]
        lines = [_line(inputs, targets, rng.permutation(np.flatnonzero(fold != k))) for k in range(count)]
        columns = _columns(relevance, effort.cuts)
        table = np.ascontiguousarray(inputs[:, columns], np.float32)
        honest, grown = np.empty(targets.shape), []
        for j, target in enumerate(targets.T):
            errors = np.array([target - level[j] - inputs @ slopes[j] for level, slopes in lines], np.float32)
            left, trees = _rounds(table, errors, fold, effort, rng, n_jobs)
            honest[order, j] = target - left
            grown.append(trees)
        ends = np.cumsum([sum(len(part.depths) for part in trees) for trees in grown])
        every = [Trees.blank(0, 0), *(part for trees in grown for part in trees)]
        depths, lanes, threshold, values = join_fields(every)
        intercepts, slopes = (np.mean(part, axis=0) for part in zip(*lines, strict=True))
        arrays = depths, columns.astype(np.uint16)[lanes], threshold, values / np.float32(count)
        return cls(intercepts, np.ascontiguousarray(slopes), ends, *arrays), honest

    def predict(self, inputs: Array) -> Array:
        """`(rows, outputs)` for new rows."""
        require_array("inputs", inputs, np.float64, None, self.slopes.shape[1])
        sums = np.zeros((len(self.ends), len(inputs)))
        trees = Trees(self.depths, self.feature, self.threshold, self.values)
        add_trees(np.ascontiguousarray(inputs, np.float32), trees, self.ends, sums)
        return self.intercepts + times_rows(self.slopes, inputs) + sums.T


def _line(inputs: Array, targets: Array, rows: Array) -> tuple[Array, Array]:
    inputs, targets = inputs[rows[:_LINE_ROWS]], targets[rows[:_LINE_ROWS]]
    middle, level = inputs.mean(axis=0), targets.mean(axis=0)
    slopes = Ridge(inputs - middle).fit(targets - level).slopes.T
    return level - slopes @ middle, slopes


def _columns(relevance: Array, least: int) -> Array:
    """The columns on which each node tries a cut. Relevant ones fill the spare places."""
    best = np.argsort(-relevance, kind="stable")[:_MOST_COLUMNS]
    return np.resize(best, -(-max(len(best), least) // LANES) * LANES)


def _rounds(
    table: Array, errors: Array, fold: Array, effort: Effort, rng: np.random.Generator, n_jobs: int | None
) -> tuple[Array, list[Trees]]:
    """Boost on each fold's `errors`, and return the held-out ones with the trees.

    Shallow trees come first, so that simple effects are learnt from many rows. A round that does not lower
    the held-out error is undone.
    """
    rows, starts = np.arange(len(fold)), np.searchsorted(fold, np.arange(len(errors) + 1))
    mixes, depth, waited, kept = rng.random(2048, np.float32), effort.depths[0], 0, list[Trees]()

    def one_round(trial: Array, depth: int, seed: int, k: int) -> Trees:
        run = int(starts[k + 1]), len(fold) - int(starts[k + 1] - starts[k])
        return boost(table, trial[k], run, Trees.blank(_TREES, depth), effort, mixes, seed + k)

    for _ in range(effort.rounds):
        trial, seed = errors.copy(), int(rng.integers(2**62))
        trees = map_threads(partial(one_round, trial, depth, seed), range(len(errors)), n_jobs)
        before, after = abs(errors[fold, rows]), abs(trial[fold, rows])
        knee = 2 * before.mean() + 1e-30
        losses, left = np.hypot(before, knee) - knee, np.hypot(after, knee) - knee
        gain = 1 - left.mean() / (losses.mean() + 1e-30)
        # A line is hard to beat where it is true, so the first trees must do so beyond chance.
        if (losses - left).mean() > (0 if kept else _SIGNIFICANT * (losses - left).std() / len(fold) ** 0.5):
            errors, kept = trial, kept + trees
        if (waited := (waited + 1) * (gain < _SLOW / 20)) == _PATIENCE:
            break
        depth = min(depth + (gain < _SLOW), effort.depths[1])
    return errors[fold, rows], kept
