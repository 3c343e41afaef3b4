"""A forest on a smooth fit's residuals, which corrects the fit and estimates the bias that remains."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.learners.neighbours.index import joined_ranges
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank

_TREES = 16


@dataclass(frozen=True, eq=False)
class LocalBias:
    """Means over each node of the forest, as `(nodes, outputs)` arrays in units of the noise."""

    forest: Forest
    correction_weight: float  # The share of the residuals' mean that corrects the fit
    correction: Array
    squared_shrinkage: Array  # The square of what the penalties hold back, by `Series.twicing`
    misfit: Array  # The squared error that the trees' disagreement with the fit implies
    # The squared bias, as multiples of those two. `benchmarks/ablation.py` shows what each of them buys.
    shrinkage_factor: float = 1.0
    excess_shrinkage_factor: float = 3.0  # Of what lies above the mean, as at a peak that is smoothed down
    misfit_factor: float = 0.5  # Half of the squared gap between two learners is each one's own error.

    def __post_init__(self) -> None:
        require_constants(self, "shrinkage_factor", "excess_shrinkage_factor", "misfit_factor")
        require(
            isinstance(self.correction_weight, float) and 0 <= self.correction_weight <= 1,
            "a weight from 0 to 1",
        )
        require_array("correction", self.correction, np.float64, len(self.forest.left), None)
        require_array("squared_shrinkage", self.squared_shrinkage, np.float64, *self.correction.shape)
        require_array("misfit", self.misfit, np.float64, *self.correction.shape)

    @classmethod
    def fit(
        cls,
        inputs: Array,
        residuals: Array,
        twicing: Array,
        gaps: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Self, Array]:
        """Group the rows, which have these `inputs`, by their residuals and by two signs of bias.

        These are `Series.twicing`, and the `gaps` to the trees. Also gives each row's out-of-bag correction.
        """
        sizes = [np.linalg.norm(sign, axis=1) / (np.sqrt(np.mean(sign**2)) or 1) for sign in (twicing, gaps)]
        targets = np.column_stack([residuals, 0.3 * sizes[0], sizes[1]])
        leaf_size = int(np.ceil(15 * (len(inputs) / 2000) ** 0.3))
        forest = Forest.grow(
            rank(inputs), targets, rng, trees=_TREES, leaf_size=leaf_size, bag_share=0.5, n_jobs=n_jobs
        )
        means = _node_means(forest, residuals)
        predicted = _over_trees(means, forest.leaves(inputs, np.arange(len(inputs)), n_jobs))
        # The slope of the residuals on their out-of-bag predictions, squared since it is itself noisy.
        weight = float(np.clip(np.mean(residuals * predicted) / (np.mean(predicted**2) or 1), 0, 1) ** 2)
        bias = cls(forest, weight, weight * means, _node_means(forest, twicing**2), np.zeros_like(means))
        return bias, weight * predicted

    def with_misfit(self, squares: Array) -> Self:
        """With the means of these `(rows, outputs)` squared gaps."""
        return replace(self, misfit=_node_means(self.forest, squares))

    def estimate(self, leaves: Array) -> Array:
        """`(queries, outputs)`: what to add to the smooth fit."""
        return _over_trees(self.correction, leaves)

    def weights(self, leaves: Array) -> Any:
        """CSC `(queries, rows)`: the weights that `estimate` puts on the residuals."""
        forest, (count, trees) = self.forest, leaves.shape
        starts, sizes = forest.start[leaves], forest.stop[leaves] - forest.start[leaves]
        queries = np.repeat(np.arange(count), sizes.sum(axis=1))
        rows = forest.members[joined_ranges(starts.ravel(), sizes.ravel())]
        shares = np.repeat(self.correction_weight / trees / sizes, sizes.ravel())
        return sparse.csc_array((shares, (queries, rows)), (count, forest.row_count))

    def remainder(self, leaves: Array) -> Array:
        """`(queries, outputs)`: the likely size of the bias that the correction leaves."""
        squared_shrinkage, misfit = (
            np.maximum(_over_trees(means, leaves), 0) for means in (self.squared_shrinkage, self.misfit)
        )
        unusual = np.maximum(squared_shrinkage - self.squared_shrinkage[self.forest.roots].mean(axis=0), 0)
        return np.sqrt(
            self.shrinkage_factor * squared_shrinkage
            + self.excess_shrinkage_factor * unusual
            + self.misfit_factor * misfit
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
