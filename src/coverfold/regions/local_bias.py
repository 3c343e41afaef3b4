"""A forest on a smooth fit's residuals, which corrects the fit and says where to distrust it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.learners.neighbours.index import joined_ranges
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank

_TREES = 16
_CHANCE = 0.5  # Of the variance of a smallest leaf's mean


@dataclass(frozen=True, eq=False)
class LocalBias:
    """Means over each node of the forest, as `(nodes, outputs)` arrays in units of the noise."""

    forest: Forest
    trust: float  # The share of the residuals' mean that corrects the fit
    correction: Array
    detail: Array  # The square of what the smooth fit's penalties hold back
    pattern: Array  # The residuals' variance that other rows predict, beyond what chance gives
    # The squared bias, as multiples of its signs nearby. They were set on simulated means of many kinds.
    per_detail: float = 5.0
    per_unusual_detail: float = 12.0
    per_pattern: float = 1.5

    def __post_init__(self) -> None:
        require_constants(self, "per_detail", "per_unusual_detail", "per_pattern")
        require(isinstance(self.trust, float) and 0 <= self.trust <= 1, "a trust from 0 to 1")
        require_array("correction", self.correction, np.float64, len(self.forest.left), None)
        require_array("detail", self.detail, np.float64, *self.correction.shape)
        require_array("pattern", self.pattern, np.float64, *self.correction.shape)

    @classmethod
    def fit(
        cls, places: Array, residuals: Array, detail: Array, rng: np.random.Generator, n_jobs: int | None
    ) -> Self:
        """Group the rows, which lie at `places`, by their residuals and the size of the fit's `detail`."""
        sizes = np.linalg.norm(detail, axis=1)
        targets = np.column_stack([residuals, 0.3 * sizes / (np.sqrt(np.mean(detail**2)) or 1)])
        leaf_size = int(np.ceil(15 * (len(places) / 2000) ** 0.3))
        forest = Forest.grow(
            rank(places), targets, rng, trees=_TREES, leaf_size=leaf_size, bag_share=0.5, n_jobs=n_jobs
        )
        means = _node_means(forest, residuals)
        predicted = _over_trees(means, forest.leaves(places, np.arange(len(places)), n_jobs))
        agreement, energy = residuals * predicted, (predicted**2).mean(axis=0)
        # The slope of the residuals on their out-of-bag predictions, squared since it is itself noisy.
        trust = float(np.clip(agreement.mean() / (energy.mean() or 1), 0, 1) ** 2)
        # Among many leaves, some show a pattern by chance: the more so, the noisier their rows.
        excess = agreement - energy / 2 - _CHANCE * residuals**2 / leaf_size
        # A forest finds only part of what the fit lacks, so a clear pattern anywhere is a warning everywhere.
        pattern = _node_means(forest, excess) + 2 * np.maximum(agreement.mean(axis=0), 0)
        return cls(forest, trust, trust * means, _node_means(forest, detail**2), pattern)

    def estimate(self, leaves: Array) -> Array:
        """`(queries, outputs)`: what to add to the smooth fit."""
        return _over_trees(self.correction, leaves)

    def weights(self, leaves: Array) -> Any:
        """CSC `(queries, rows)`: the weights that `estimate` puts on the residuals."""
        forest, (count, trees) = self.forest, leaves.shape
        starts, sizes = forest.start[leaves], forest.stop[leaves] - forest.start[leaves]
        queries = np.repeat(np.arange(count), sizes.sum(axis=1))
        rows = forest.members[joined_ranges(starts.ravel(), sizes.ravel())]
        shares = np.repeat(self.trust / trees / sizes, sizes.ravel())
        return sparse.csc_array((shares, (queries, rows)), (count, forest.row_count))

    def remainder(self, leaves: Array) -> Array:
        """`(queries, outputs)`: the likely size of the bias that the correction leaves."""
        detail, pattern = (np.maximum(_over_trees(means, leaves), 0) for means in (self.detail, self.pattern))
        unusual = np.maximum(detail - self.detail[self.forest.roots].mean(axis=0), 0)
        return np.sqrt(
            self.per_detail * detail + self.per_unusual_detail * unusual + self.per_pattern * pattern
        )


def _node_means(forest: Forest, values: Array) -> Array:
    means = np.empty((len(forest.left), values.shape[1]))
    for mean, column in zip(means.T, values.T, strict=True):
        totals = np.append(0, np.cumsum(column[forest.members]))
        mean[:] = (totals[forest.stop] - totals[forest.start]) / (forest.stop - forest.start)
    return means


def _over_trees(node_values: Array, leaves: Array) -> Array:
    """The mean over the trees that answer, added tree by tree so that the batch cannot affect rounding."""
    totals = np.zeros((len(leaves), node_values.shape[1]))
    for nodes in leaves.T:
        totals += np.take(node_values, nodes, axis=0) * (nodes >= 0)[:, None]
    return totals / np.maximum((leaves >= 0).sum(axis=1), 1)[:, None]
