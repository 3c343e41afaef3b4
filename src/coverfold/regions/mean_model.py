"""A series corrected by a forest, and the sources of its error."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array, require, require_array, require_constants, require_indices
from coverfold.compute.jit import kernel
from coverfold.compute.threads import blocks, map_blocks
from coverfold.learners.series.link import Link
from coverfold.learners.series.smoother import Series
from coverfold.regions.local_bias import LocalBias

_GROUPS = 2048
_BLOCK = 2048
_RESOLUTION = 1e-6  # Of the targets. A ridge regression by its Gram matrix cannot tell smaller errors.


@dataclass(frozen=True, eq=False)
class MeanModel:
    """The mean of standardised targets, given features."""

    series: Series
    bias: LocalBias
    link: Link | None
    removed_trend: Array  # (terms, outputs): the trend that the link takes away along with the ripples
    forest_features: Array  # The features that the forest sees
    coordinates: Array  # (axes, rows)
    residuals: Array  # (rows, outputs), about the series
    independent_error_share: float = 0.5  # Of `Series.position_errors`: each point has so much on its own.
    omitted: Array | None = None  # For each output: the effect of features that the series had no room for

    def __post_init__(self) -> None:
        require_constants(self, "independent_error_share")
        axes, outputs = self.series.terms.axes, len(self.series.noise)
        require_array("forest_features", self.forest_features, np.int64, None)
        require_indices("forest_features", self.forest_features, axes.directions.shape[1])
        require_array("residuals", self.residuals, np.float64, None, outputs)
        require_array("coordinates", self.coordinates, np.float64, len(axes), len(self.residuals))
        require_array("correction", self.bias.correction, np.float64, None, outputs)
        require(outputs and self.bias.forest.row_count == len(self.residuals), "a residual for each row")
        require_array("removed_trend", self.removed_trend, np.float64, len(self.series.terms), outputs)
        if self.omitted is not None:
            require_array("omitted effects", self.omitted, np.float64, outputs)
        if self.link is not None:
            require_array("residuals", self.residuals, np.float64, len(self.link.levels), 1)

    @property
    def dof_per_row(self) -> float:
        """The share of a degree of freedom that the fit leaves to each residual."""
        share = 1 - self.series.degrees_of_freedom / len(self.residuals)
        return share if share > 1e-9 else 0.0

    def predict(self, features: Array, n_jobs: int | None) -> Array:
        """`(queries, outputs)`."""

        def estimate(block: slice) -> Array:
            _, values, _ = self._locate(features[block])
            return values if self.link is None else self.link.apply(values)

        return map_blocks(estimate, len(features), _BLOCK, n_jobs)

    def weights(self, features: Array) -> Iterator[tuple[slice, Array]]:
        """Blocks of training rows, each with the `(queries, rows)` weights that `predict` gives them."""
        coordinates, values, leaves = self._locate(features)
        parts = blocks(len(self.residuals), _BLOCK)
        if self.link is not None:
            yield from ((block, self.link.weights(values[:, 0], block)) for block in parts)
            return
        local, whitened = self.bias.weights(leaves), self.series.whiten(coordinates)
        # The forest averages residuals, so it takes back the series' weights at the rows that it uses.
        for block in parts:
            whitened -= local[:, block] @ self.series.whiten(self.coordinates[:, block])
        for block in parts:
            yield block, whitened @ self.series.whiten(self.coordinates[:, block]).T + local[:, block]

    def row_terms(self, features: Array, sources: Array, scales: Array) -> Iterator[Any]:
        """CSR blocks of each training row's weight times its residual, in the coordinates of `errors`."""
        for block, weights in self.weights(features):
            terms = weights[:, None] * (self.residuals[block, sources] * scales).T
            yield sparse.csr_array(terms.reshape(-1, weights.shape[1]))

    def errors(self, features: Array, sources: Array, scales: Array) -> tuple[Any, Any]:
        """A root of the covariance of `predict(features)[:, sources] * scales`, and the weights.

        The root's columns are the groups of rows, then the allowances for bias. In the last of these, two
        queries are as alike as the share of the trees in which they have the same leaf.
        """
        coordinates, values, leaves = self._locate(features)
        # An extra tree gives each distinct point its own leaf, or a fine grid's covariance would be singular.
        nodes, places = len(self.bias.correction), np.unique(features, axis=0, return_inverse=True)[1]
        cells = np.column_stack([leaves, nodes + places])
        series, (noise_sums, weight_sums) = self.series, self._group_sums
        whitened, noise, trees = series.whiten(coordinates), series.noise[:, None], cells.shape[1]
        noises, shrinkage = (whitened @ noise_sums).transpose(1, 0, 2), series.shrinkage(whitened)[:, None]
        position_errors, remainder = series.position_errors(coordinates), self.bias.remainder(leaves)
        if self.link is not None:
            variances = (noises**2).sum(axis=2) + noise**2 * ((shrinkage**2).sum(axis=2) + remainder**2)
            slopes = self.link.slopes(values[:, 0], np.sqrt(variances[:, 0]))[:, None, None]
            noises = np.concatenate([slopes * noises, self.link.errors(values[:, 0])[:, None]], axis=2)
            removed_trend = series.terms.sums(coordinates, self.removed_trend) / series.noise
            shrinkage, remainder = slopes * shrinkage, np.hypot(slopes[:, 0] * remainder, removed_trend)
        remainder = np.hypot(
            remainder, np.linalg.norm(position_errors / noise, axis=2) * self.independent_error_share
        )
        least = _RESOLUTION if self.omitted is None else np.hypot(_RESOLUTION, self.omitted)
        remainder = np.hypot(remainder, least / series.noise)
        parts = [
            noises,
            position_errors,
            noise * shrinkage,
            np.repeat(noise * remainder[..., None] / np.sqrt(trees), trees, axis=2),
        ]
        entries = np.concatenate([part[:, sources] * scales[:, None] for part in parts], axis=2)
        columns = np.empty(entries.shape, np.int32)
        columns[:] = np.arange(entries.shape[2])
        columns[..., -trees:] = entries.shape[2] - trees + cells[:, None]
        # The outputs share their rows and edges, but each has a bias of its own.
        own = len(series.terms) + nodes + len(features)
        columns[..., -trees - len(series.terms) :] += (own * sources[:, None]).astype(np.int32)
        weights = whitened @ weight_sums
        return _as_csr(entries, columns), _as_csr(weights, np.indices(weights.shape, np.int32)[1])

    def _locate(self, features: Array) -> tuple[Array, Array, Array]:
        """The axes' coordinates, the corrected series' values, and the forest's leaves."""
        coordinates = self.series.terms.axes.coordinates(features)
        places = forest_inputs(self.series, features[:, self.forest_features], coordinates)
        leaves, noise = self.bias.forest.leaves(places), self.series.noise
        return coordinates, places[:, : len(noise)] + noise * self.bias.estimate(leaves), leaves

    @cached_property
    def _group_sums(self) -> tuple[Array, Array]:
        """Each term times the rows' noise, and alone, summed with random signs over groups of rows.

        Groups are independent, as rows are, and keep a region's size the same however many rows there are.
        """
        rows, outputs = self.residuals.shape
        groups, terms = min(rows, _GROUPS), len(self.series.terms)
        sums = np.zeros((outputs + 1, terms, groups))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], rows)
        for block in blocks(rows, groups):
            whitened = self.series.whiten(self.coordinates[:, block]).T
            kept = np.maximum(1 - np.einsum("ti,ti->i", whitened, whitened), 1e-12)
            multipliers = np.vstack([signs[block] * self.residuals[block].T / np.sqrt(kept), signs[block]])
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


def forest_inputs(series: Series, features: Array, coordinates: Array) -> Array:
    """What the forest splits on. The fit's value and steepness let a leaf follow a curved edge or ridge."""
    values = series.values(coordinates)
    return np.column_stack([values, series.squared_gradient(coordinates, values), features])
