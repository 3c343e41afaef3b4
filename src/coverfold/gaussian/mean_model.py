"""A series corrected by a forest, and the sources of its error."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array, require, require_array, require_indices
from coverfold.compute.jit import kernel
from coverfold.compute.threads import blocks, map_blocks
from coverfold.gaussian.local_bias import LocalBias
from coverfold.weights.forest import Forest
from coverfold.weights.series.smoother import Series
from coverfold.weights.tree_growing import rank

_GROUPS = 2048
_BLOCK = 2048
_SCREENING_ROWS = 20_000
_LOCAL_FEATURES = 10


@dataclass(frozen=True, eq=False)
class MeanModel:
    """The mean of standardised targets, given features."""

    series: Series
    bias: LocalBias
    local_features: Array  # The features that the forest sees
    coordinates: Array  # (axes, rows)
    residuals: Array  # (rows, outputs), about the series

    def __post_init__(self) -> None:
        axes, outputs = self.series.terms.axes, len(self.series.noise)
        require_array("local_features", self.local_features, np.int64, None)
        require_indices("local_features", self.local_features, axes.directions.shape[1])
        require_array("residuals", self.residuals, np.float64, None, outputs)
        require_array("coordinates", self.coordinates, np.float64, len(axes), len(self.residuals))
        require_array("correction", self.bias.correction, np.float64, None, outputs)
        require(outputs and self.bias.forest.row_count == len(self.residuals), "a residual for each row")

    @classmethod
    def fit(cls, features: Array, targets: Array, rng: np.random.Generator, n_jobs: int | None) -> Self:
        order = rng.permutation(len(features))
        features, targets = features[order], targets[order]
        relevance = _relevance(features[:_SCREENING_ROWS], targets[:_SCREENING_ROWS], rng, n_jobs)
        series = Series.fit(features, targets, relevance, n_jobs)
        local = np.argsort(-relevance, kind="stable")[:_LOCAL_FEATURES]
        coordinates = series.terms.axes.coordinates(features)

        def describe(block: slice) -> Array:
            at = coordinates[:, block]
            return np.hstack([series.detail(at), _places(series, features[block][:, local], at)])

        outputs = targets.shape[1]
        detail, places = np.hsplit(map_blocks(describe, len(features), _BLOCK, n_jobs), [outputs])
        residuals = targets - places[:, :outputs]
        bias = LocalBias.fit(places.copy(), residuals / series.noise, detail / series.noise, rng, n_jobs)
        return cls(series, bias, local, coordinates, residuals)

    @property
    def dof_per_row(self) -> float:
        """The share of a degree of freedom that the fit leaves to each residual."""
        share = 1 - self.series.degrees_of_freedom / len(self.residuals)
        return share if share > 1e-9 else 0.0

    def predict(self, features: Array, n_jobs: int | None) -> Array:
        """`(queries, outputs)`."""

        def estimate(block: slice) -> Array:
            _, values, leaves = self._locate(features[block])
            return values + self.series.noise * self.bias.estimate(leaves)

        return map_blocks(estimate, len(features), _BLOCK, n_jobs)

    def errors(self, features: Array, sources: Array, scales: Array) -> tuple[Any, Any]:
        """A root of the covariance of `predict(features)[:, sources] * scales`, and the weights.

        The root's columns are the groups of rows, then the allowances for bias. In the last of these, two
        queries are as alike as the share of the trees in which they have the same leaf.
        """
        coordinates, _, leaves = self._locate(features)
        series, (noise_sums, weight_sums) = self.series, self._group_sums
        whitened, noise, trees = series.whiten(coordinates), series.noise[:, None], leaves.shape[1]
        doubts = series.doubts(coordinates)
        # Points in the same doubt need not err alike.
        remainder = np.hypot(self.bias.remainder(leaves), np.linalg.norm(doubts / noise, axis=2) / 2)
        parts = [
            (whitened @ noise_sums).transpose(1, 0, 2),
            doubts,
            noise * series.shrinkage(whitened)[:, None],
            np.repeat(noise * remainder[..., None] / np.sqrt(trees), trees, axis=2),
        ]
        entries = np.concatenate([part[:, sources] * scales[:, None] for part in parts], axis=2)
        columns = np.empty(entries.shape, np.int32)
        columns[:] = np.arange(entries.shape[2])
        columns[..., -trees:] = entries.shape[2] - trees + leaves[:, None]
        # The outputs share their rows and edges, but each has a bias of its own.
        own = len(series.terms) + len(self.bias.correction)
        columns[..., -trees - len(series.terms) :] += (own * sources[:, None]).astype(np.int32)
        weights = whitened @ weight_sums
        return _as_csr(entries, columns), _as_csr(weights, np.indices(weights.shape, np.int32)[1])

    def _locate(self, features: Array) -> tuple[Array, Array, Array]:
        coordinates = self.series.terms.axes.coordinates(features)
        places = _places(self.series, features[:, self.local_features], coordinates)
        return coordinates, places[:, : len(self.series.noise)], self.bias.forest.leaves(places)

    @cached_property
    def _group_sums(self) -> tuple[Array, Array]:
        """Each term's products with the rows' noise, and with random signs, summed over groups of rows.

        Groups are independent, as rows are, and keep a region's size the same however many rows there are.
        """
        rows, outputs = self.residuals.shape
        groups, terms = min(rows, _GROUPS), len(self.series.terms)
        sums = np.zeros((outputs + 1, terms, groups))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], rows)
        for block in blocks(rows, groups):
            whitened = self.series.whiten(self.coordinates[:, block]).T
            kept = np.maximum(1 - np.einsum("ti,ti->i", whitened, whitened), 1e-12)
            multipliers = np.vstack([self.residuals[block].T / np.sqrt(kept), signs[block]])
            _add_multiples(np.ascontiguousarray(whitened), np.ascontiguousarray(multipliers), sums)
        return sums[:-1], sums[-1]


@kernel
def _add_multiples(terms: Array, multipliers: Array, sums: Array) -> None:
    for output in range(len(multipliers)):
        for term in range(len(terms)):
            total, values, multiplier = sums[output, term], terms[term], multipliers[output]
            for i in range(len(values)):
                total[i] += values[i] * multiplier[i]


def _as_csr(entries: Array, columns: Array) -> Any:
    """The matrix whose rows hold the last axis of `entries` at these `columns`."""
    index = np.int32 if entries.size < 2**31 else np.int64
    starts = np.arange(0, entries.size + 1, entries.shape[-1], dtype=index)
    return sparse.csr_array((entries.ravel(), columns.ravel(), starts))


def _relevance(features: Array, targets: Array, rng: np.random.Generator, n_jobs: int | None) -> Array:
    leaf_size, trees = int(np.clip(len(features) // 100, 3, 50)), min(features.shape[1], 8)
    forest = Forest.grow(
        rank(features), targets, rng, trees=trees, leaf_size=leaf_size, feature_share=0.7, n_jobs=n_jobs
    )
    return forest.relevance


def _places(series: Series, features: Array, coordinates: Array) -> Array:
    """What the forest splits on. The fit's value and steepness let a leaf follow a curved edge or ridge."""
    values = series.values(coordinates)
    return np.column_stack([values, series.steepness(coordinates, values), features])
