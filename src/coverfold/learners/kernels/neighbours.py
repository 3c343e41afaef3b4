"""Kernels on the responses of a row's neighbours, which sharpen the networks' density where data allow."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_constants, safe_root
from coverfold.compute.jit import vector_kernel
from coverfold.learners.kernels.sums import weighted_sums
from coverfold.learners.pilot import PilotPrediction
from coverfold.learners.trees.forest import Forest
from coverfold.manifolds import Manifold


class Near(NamedTuple):
    """The kernels of a block of rows. Together they weigh `odds` times as much as the networks."""

    rows: Array
    weights: Array
    bandwidths: Array
    shift: Array

    @property
    def odds(self) -> Array:
        return self.weights.sum(axis=1)


@dataclass(frozen=True, eq=False)
class Kernels:
    """A Gaussian in the scaled embedding for each training row, and a log-linear model of its use by a query.

    A neighbour has three predictors: 1, the logarithm of its forest weight, and that of its squared distance.
    The first three `coefficients` give the logarithm of a factor on its weight, and the next three that of a
    factor on its width. The last says how far it moves with the pilot's mean, from its own row to the query.
    """

    inputs: Array
    means: Array
    centres: Array
    widths: Array
    volume_ratios: Array  # The embedding's volume over the manifold's; 0 for an atom, which has no kernel
    dim: int
    predictor_means: Array
    coefficients: Array
    neighbours: int = 96
    log_limit: float = 8.0  # On each of the two factors
    squared_distance_offset: float = 0.01  # Added to a squared distance
    metric: Array | None = None  # A factor on each input, in a distance

    def __post_init__(self) -> None:
        require_constants(self, "neighbours", "log_limit", "squared_distance_offset")
        count = len(self.centres)
        require_array("kernel inputs", self.inputs, np.float32, count, None)
        require_array("kernel centres", self.centres, np.float64, count, None)
        require_array("kernel means", self.means, np.float64, *self.centres.shape)
        require_array("kernel widths", self.widths, np.float64, count)
        require_array("volume ratios", self.volume_ratios, np.float64, count)
        require_array("predictor means", self.predictor_means, np.float64, 3)
        require_array("kernel coefficients", self.coefficients, np.float64, 7)
        require(0 < self.dim <= self.centres.shape[1], "kernels within their embedding")
        require_array("metric", self._metric, np.float64, self.inputs.shape[1])

    @cached_property
    def _metric(self) -> Array:
        return np.ones(self.inputs.shape[1]) if self.metric is None else self.metric

    def discounted(self, factor: float) -> Self:
        """With their odds against the rest of the density multiplied by `factor`."""
        return replace(self, coefficients=np.r_[self.coefficients[0] + np.log(factor), self.coefficients[1:]])

    def near(self, forest: Forest, prediction: PilotPrediction) -> Near:
        """The kernels that some rows use."""
        rows, weights, predictors = self.neighbours_of(forest, prediction)
        predictors -= self.predictor_means[:, None, None]
        boost, widen = (
            np.exp((a + b * predictors[1] + c * predictors[2]).clip(-self.log_limit, self.log_limit))
            for a, b, c in self.coefficients[:6].reshape(2, 3)
        )
        return Near(rows, weights * boost, self.widths[rows] * widen, self.coefficients[6] * prediction.mean)

    def density(self, near: Near, embedded: Array) -> Array:
        """`(m, k)` at points `(m, k, D)`. It holds a mass of about `near.odds`."""
        heights = (
            near.weights * self.volume_ratios[near.rows] / (np.sqrt(2 * np.pi) * near.bandwidths) ** self.dim
        )
        return weighted_sums(
            embedded - near.shift[:, None], self._shifted, near.rows, heights, near.bandwidths
        )

    def centres_of(self, near: Near) -> Array:
        """`(m, neighbours, D)`: where the kernels lie."""
        return self._shifted[near.rows] + near.shift[:, None]

    def total(self, near: Near) -> Array:
        """`(m, D)`: the kernels' centres, summed with their weights."""
        return (near.weights[:, None] @ self._shifted[near.rows])[:, 0] + near.odds[:, None] * near.shift

    @cached_property
    def _shifted(self) -> Array:
        return self.centres - self.coefficients[6] * self.means

    def neighbours_of(self, forest: Forest, prediction: PilotPrediction) -> tuple[Array, Array, Array]:
        """Each query's training rows, their forest weights, and their three predictors."""
        rows, weights = forest.neighbours(prediction.leaves, self.neighbours)
        predictors = np.ones((3, *rows.shape))
        _square_distances(
            np.ascontiguousarray(prediction.inputs), self.inputs, self._metric, rows, predictors[2]
        )
        predictors[1] = np.log(weights + 1e-9)
        predictors[2] = np.log(predictors[2] + self.squared_distance_offset)
        return rows, weights * (self.volume_ratios[rows] > 0), predictors


def kernel_charts(manifold: Manifold, scale: Array, centres: Array) -> tuple[Array, Array]:
    """The points at some kernels' centres, and the roots in their tangent coordinates of a width of 1."""
    bases = manifold.project(centres * scale)
    jacobians = manifold.embedding_jacobian(bases) / scale[:, None]
    return bases, safe_root(np.linalg.inv(jacobians.mT @ jacobians))


@vector_kernel
def _square_distances(queries: Array, inputs: Array, metric: Array, rows: Array, squares: Array) -> None:
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            row, square = np.uint32(rows[i, j]), 0.0
            for c in range(inputs.shape[1]):
                square += (metric[c] * (queries[i, c] - inputs[row, c])) ** 2
            squares[i, j] = square
