"""A series corrected by a forest, and the sources of its error."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array, require, require_array, require_constants, require_indices
from coverfold.compute.jit import kernel
from coverfold.compute.threads import blocks, map_blocks
from coverfold.learners.scaling import Scaling
from coverfold.learners.series.link import Link
from coverfold.learners.series.smoother import Series
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank
from coverfold.learners.wide_ridge import WideRidge
from coverfold.regions.local_bias import LocalBias

_GROUPS = 2048
_BLOCK = 2048
_SCREENING_ROWS = 20_000
_OMITTED_ROWS = 4000
_LOCAL_FEATURES = 10
_RESOLUTION = 1e-6  # Of the targets. A ridge regression by its Gram matrix cannot tell smaller errors.


@dataclass(frozen=True, eq=False)
class MeanModel:
    """The mean of standardised targets, given features."""

    series: Series
    bias: LocalBias
    link: Link | None
    flattened: Array  # (terms, outputs): the trend that the link takes away along with the ripples
    local_features: Array  # The features that the forest sees
    coordinates: Array  # (axes, rows)
    residuals: Array  # (rows, outputs), about the series
    own_doubt: float = 0.5  # Points in the same doubt need not err alike: this much of it is each one's own.
    omitted: Array | None = None  # For each output: the effect of features that the series had no room for

    def __post_init__(self) -> None:
        require_constants(self, "own_doubt")
        axes, outputs = self.series.terms.axes, len(self.series.noise)
        require_array("local_features", self.local_features, np.int64, None)
        require_indices("local_features", self.local_features, axes.directions.shape[1])
        require_array("residuals", self.residuals, np.float64, None, outputs)
        require_array("coordinates", self.coordinates, np.float64, len(axes), len(self.residuals))
        require_array("correction", self.bias.correction, np.float64, None, outputs)
        require(outputs and self.bias.forest.row_count == len(self.residuals), "a residual for each row")
        require_array("flattened", self.flattened, np.float64, len(self.series.terms), outputs)
        if self.omitted is not None:
            require_array("omitted effects", self.omitted, np.float64, outputs)
        if self.link is not None:
            require_array("residuals", self.residuals, np.float64, len(self.link.levels), 1)

    @classmethod
    def fit(cls, features: Array, targets: Array, rng: np.random.Generator, n_jobs: int | None) -> Self:
        order = rng.permutation(len(features))
        screened = order[:_SCREENING_ROWS]
        relevance = _relevance(features[screened], targets[screened], rng, n_jobs)
        series = Series.fit(features[order], targets[order], relevance, n_jobs)
        local = np.argsort(-relevance, kind="stable")[:_LOCAL_FEATURES]
        coordinates = series.terms.axes.coordinates(features)

        def describe(block: slice) -> Array:
            at = coordinates[:, block]
            return np.hstack([series.detail(at), _places(series, features[block][:, local], at)])

        outputs = targets.shape[1]
        detail, places = np.hsplit(map_blocks(describe, len(features), _BLOCK, n_jobs), [outputs])
        residuals = targets - places[:, :outputs]
        places = places.copy()
        bias = LocalBias.fit(places, residuals / series.noise, detail / series.noise, rng, n_jobs)
        link, flattened = None, np.zeros_like(series.coefficients)
        if outputs == 1:
            corrections = bias.estimate(bias.forest.leaves(places, np.arange(len(places)), n_jobs))
            levels = targets - residuals / _kept_shares(series, coordinates) + series.noise * corrections
            link = Link.fit(levels.clip(places[:, 0].min(), places[:, 0].max())[:, 0], targets[:, 0])
        if link is not None:
            flattened = series.trend(coordinates, targets - link.apply(link.levels)[:, None])
        omitted = _omitted_effects(series, features[order[:_OMITTED_ROWS]], residuals[order[:_OMITTED_ROWS]])
        return cls(series, bias, link, flattened, local, coordinates, residuals, omitted=omitted)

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
        # One more tree parts all distinct points, or the means along a fine grid could lie off the range.
        nodes, places = len(self.bias.correction), np.unique(features, axis=0, return_inverse=True)[1]
        cells = np.column_stack([leaves, nodes + places])
        series, (noise_sums, weight_sums) = self.series, self._group_sums
        whitened, noise, trees = series.whiten(coordinates), series.noise[:, None], cells.shape[1]
        noises, shrinkage = (whitened @ noise_sums).transpose(1, 0, 2), series.shrinkage(whitened)[:, None]
        doubts, remainder = series.doubts(coordinates), self.bias.remainder(leaves)
        if self.link is not None:
            variances = (noises**2).sum(axis=2) + noise**2 * ((shrinkage**2).sum(axis=2) + remainder**2)
            slopes = self.link.slopes(values[:, 0], np.sqrt(variances[:, 0]))[:, None, None]
            noises = np.concatenate([slopes * noises, self.link.errors(values[:, 0])[:, None]], axis=2)
            flattened = series.terms.sums(coordinates, self.flattened) / series.noise
            shrinkage, remainder = slopes * shrinkage, np.hypot(slopes[:, 0] * remainder, flattened)
        remainder = np.hypot(remainder, np.linalg.norm(doubts / noise, axis=2) * self.own_doubt)
        least = _RESOLUTION if self.omitted is None else np.hypot(_RESOLUTION, self.omitted)
        remainder = np.hypot(remainder, least / series.noise)
        parts = [
            noises,
            doubts,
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
        places = _places(self.series, features[:, self.local_features], coordinates)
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


def _relevance(features: Array, targets: Array, rng: np.random.Generator, n_jobs: int | None) -> Array:
    leaf_size, trees = int(np.clip(len(features) // 100, 3, 50)), min(features.shape[1], 8)
    forest = Forest.grow(
        rank(features), targets, rng, trees=trees, leaf_size=leaf_size, feature_share=0.7, n_jobs=n_jobs
    )
    return forest.relevance


def _omitted_effects(series: Series, features: Array, residuals: Array) -> Array | None:
    """Columns that are each too faint to choose, as an embedding's are, may still add up to much."""
    unused = ~series.terms.axes.directions.any(axis=0) & (features != features[0]).any(axis=0)
    if not unused.any():
        return None
    scaled = Scaling.learn(features[:, unused]).apply(features[:, unused])
    return WideRidge.of(scaled - scaled.mean(axis=0)).effect_sizes(residuals)


def _kept_shares(series: Series, coordinates: Array) -> Array | float:
    """One less each row's leverage, as a column. With many rows leverages are small, and their mean does."""
    if (rows := coordinates.shape[1]) > 4 * _BLOCK:
        return 1 - series.degrees_of_freedom / rows
    return np.asarray(np.maximum(1 - (series.whiten(coordinates) ** 2).sum(axis=1, keepdims=True), 1e-12))


def _places(series: Series, features: Array, coordinates: Array) -> Array:
    """What the forest splits on. The fit's value and steepness let a leaf follow a curved edge or ridge."""
    values = series.values(coordinates)
    return np.column_stack([values, series.steepness(coordinates, values), features])
