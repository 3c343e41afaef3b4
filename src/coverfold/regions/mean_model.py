"""A series corrected by trees, and the sources of its error."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array, require, require_array, require_constants, require_indices
from coverfold.compute.threads import map_blocks
from coverfold.learners.series.family import Family
from coverfold.learners.series.link import Link
from coverfold.learners.series.noise import Noise
from coverfold.learners.series.smoother import Series
from coverfold.regions.covariance import Allowance
from coverfold.regions.local_bias import LocalBias
from coverfold.regions.refit import Refit
from coverfold.regions.sandwich import Sandwich
from coverfold.regions.tree_blend import TreeBlend

_BLOCK = 2048
_RESOLUTION = 1e-6  # Of the targets. A ridge regression by its Gram matrix cannot tell smaller errors.


class Points(NamedTuple):
    """Some rows of covariates."""

    values: Array
    features: Array


class Estimates(NamedTuple):
    """Means, and what their errors are made of."""

    means: Array  # (points, outputs)
    whitened: Array  # (points, terms): how they move with the series
    gains: Array  # (points, 1): how much of that movement passes through a `Link`
    shared: Array  # (points, outputs, errors) that all points share, such as that of a jump's place
    local: Array  # (points, outputs, cells): biases, each of which is shared by the points in one cell
    cells: Array  # (points, cells): nodes of the forest, and lastly a point's own


@dataclass(frozen=True, eq=False)
class MeanModel:
    """The mean of some targets, which are standardised unless they have a family."""

    series: Series
    bias: LocalBias
    link: Link | None
    removed_trend: Array  # (terms, outputs): the trend that the link takes away along with the ripples
    forest_features: Array  # The features that the forest sees
    coordinates: Array  # (axes, rows)
    residuals: Array  # (rows, outputs), about the series
    independent_error_share: float = 0.5  # Of `Series.position_errors`: each point has so much on its own.
    omitted: Array | None = None  # For each output: an effect that the series cannot show
    noise: Noise | None = None  # Without one, the rows are independent and count alike.
    family: Family | None = None
    trees: TreeBlend | None = None
    refit: Refit | None = None
    tail_share: float = 0.0  # The variance of the terms that were left out, over that of the series' value
    tail_floor: float = 0.0  # Added to the latter, over the noise's: detail is missed among dense rows too.
    level_errors: Array | None = None  # (outputs, axes): those of noise too slow for the residuals to show
    bias_doubt: float = 0.25  # One over the degrees of freedom with which the size of the bias is known

    def __post_init__(self) -> None:
        require_constants(self, "independent_error_share")
        require(
            min(self.tail_share, self.tail_floor) >= 0 and 0 <= self.bias_doubt <= 1,
            "shares that are not negative",
        )
        axes, outputs = self.series.terms.axes, len(self.series.noise)
        require_array("forest_features", self.forest_features, np.int64, None)
        require_indices("forest_features", self.forest_features, axes.directions.shape[1])
        require_array("residuals", self.residuals, np.float64, None, outputs)
        require_array("coordinates", self.coordinates, np.float64, len(axes), len(self.residuals))
        require_array("correction", self.bias.correction, np.float64, None, outputs)
        require(outputs and self.bias.forest.row_count == len(self.residuals), "a residual for each row")
        require_array("removed_trend", self.removed_trend, np.float64, len(self.series.terms), outputs)
        require(self.noise is None or len(self.noise) == len(self.residuals), "the noise of each row")
        require(self.family is None or outputs == 1, "a family for one output alone")
        if self.omitted is not None:
            require_array("omitted effects", self.omitted, np.float64, outputs)
        if self.level_errors is not None:
            require_array("level errors", self.level_errors, np.float64, outputs, None)
        if self.link is not None:
            require_array("residuals", self.residuals, np.float64, len(self.link.levels), 1)
        if self.trees:
            require_array("shares", self.trees.shares, np.float64, outputs)
        if self.refit:
            require_array("departures", self.refit.departures, np.float64, *self.residuals.shape)
            require(len(self.refit.terms.axes) == len(axes), "a refit along the same axes")

    def sandwich(self, refitted: bool = False) -> Sandwich:
        """The series with its rows: that for single points, or that for contrasts and averages."""
        return self._second[0] if refitted else self._first

    def levels(self, points: Points, n_jobs: int | None = 1) -> Array:
        """`(points, outputs)` means, on the scale of the family's link."""

        def estimate(block: slice) -> Array:
            _, values, _ = self._locate(points.features[block])
            return self._finish(values, points.values[block])

        return map_blocks(estimate, len(points.values), _BLOCK, n_jobs)

    def predict(self, points: Points, n_jobs: int | None) -> Array:
        """`(points, outputs)`."""
        levels = self.levels(points, n_jobs)
        return self.family.mean(levels) if self.family else levels

    def weights(self, points: Points) -> Array:
        """`(points, rows)`: the weights that `predict` gives to the training rows.

        Trees and links are not linear. Theirs is the least change to the weights that gives the prediction.
        """
        noises = (noise for _, noise in self._first.noise.runs())
        parts = zip(noises, self.white_weights(points), strict=True)
        weights = np.hstack([noise.pull_back(part) for noise, (_, part) in parts])
        if not (self.family or self.trees or self._first.noise.process):
            return weights
        levels = self.series.values(self.coordinates)
        responses = levels + self.residuals
        if self.family:
            slopes = self.family.slope(levels)
            weights *= self.family.slope(self.levels(points)) / slopes.T
            responses = self.family.mean(levels) + self.family.unit * slopes * self.residuals
        basis = np.c_[np.ones(len(responses)), responses]
        wanted = np.c_[np.ones(len(weights)), self.predict(points, 1)]
        return np.asarray(weights + (wanted - weights @ basis) @ np.linalg.pinv(basis))

    def white_weights(self, points: Points) -> Iterator[tuple[slice, Array]]:
        """Each run of rows, with the `(points, rows)` weights that the smooth fit gives it, whitened."""
        coordinates, values, leaves = self._locate(points.features)
        if self.link is not None:
            yield from ((rows, self.link.weights(values[:, 0], rows)) for rows, _ in self._first.noise.runs())
            return
        local, whitened = self.bias.weights(leaves), self.series.whiten(coordinates)
        # The forest averages residuals, so it takes back the series' weights at the rows that it uses.
        for rows, _ in self._first.noise.runs():
            whitened -= local[:, rows] @ self.series.whiten(self.coordinates[:, rows])
        yield from ((rows, part + local[:, rows]) for rows, part in self._first.weights(whitened))

    def row_terms(
        self, weights: Callable[[], Iterable[tuple[slice, Array]]], sources: Array, scales: Array
    ) -> Iterator[Any]:
        """CSR blocks of each whitened row's weight times its residual, in the coordinates of `errors`."""
        for rows, part in weights():
            residuals = self._first.noise[rows].whiten(self.residuals[rows].T)
            terms = part[:, None] * (residuals[sources] * scales[:, None])
            yield sparse.csr_array(terms.reshape(-1, part.shape[1]))

    def estimate(self, points: Points, doubts: Array, *, refitted: bool = False) -> Estimates:
        """`doubts` are the `(points, outputs)` errors in the levels that come of unknown covariates."""
        coordinates, values, leaves = self._locate(points.features)
        levels, series = self._finish(values, points.values), self.series
        whitened, noise = series.whiten(coordinates), series.noise
        shared, gains = series.position_errors(coordinates), np.ones((len(values), 1))
        remainder = noise * self.bias.remainder(leaves)
        positions = self.independent_error_share * np.linalg.norm(shared, axis=2)
        tail = noise * np.sqrt(self.tail_share * (self.tail_floor + (whitened**2).sum(axis=1, keepdims=True)))
        if self.link is not None:
            variances = ((whitened @ self._first.sums[0][0]) ** 2).sum(axis=1) + remainder[:, 0] ** 2
            variances += noise**2 * (series.shrinkage(whitened) ** 2).sum(axis=1)
            gains = self.link.slopes(values[:, 0], np.sqrt(variances))[:, None]
            shared = np.concatenate([shared, self.link.errors(values[:, 0])[:, None]], axis=2)
            remainder = np.hypot(gains * remainder, series.terms.sums(coordinates, self.removed_trend))
        least = _RESOLUTION if self.omitted is None else np.hypot(_RESOLUTION, self.omitted)
        remainder = np.sqrt(remainder**2 + positions**2 + least**2 + (gains * tail) ** 2)
        if refitted and self.refit:
            second, departures = self._second[0].series, levels - series.values(coordinates)
            levels = second.values(coordinates) + departures
            # No sandwich measures the trees' noise, so all that the refit leaves of their part is in doubt.
            unexplained = departures - second.terms.sums(coordinates, self._second[1])
            shared = np.dstack([shared, unexplained])
            whitened, gains = second.whiten(coordinates), np.ones_like(gains)
        if self.level_errors is not None:
            shared = np.dstack([np.tile(self.level_errors, (len(levels), 1, 1)), shared])
        # An extra tree gives each distinct point its own leaf, or a fine grid's covariance would be singular.
        places = np.unique(points.features, axis=0, return_inverse=True)[1]
        cells = np.column_stack([leaves, len(self.bias.correction) + places])
        local = np.repeat(remainder[..., None] / np.sqrt(cells.shape[1]), cells.shape[1], axis=2)
        shared, local[..., -1] = np.dstack([shared, doubts]), np.hypot(local[..., -1], doubts)
        if self.family is None:
            return Estimates(levels, whitened, gains, shared, local, cells)
        slopes = self.family.unit * self.family.slope(levels)
        shared, local = slopes[..., None] * shared, slopes[..., None] * local
        return Estimates(self.family.mean(levels), slopes * whitened, gains, shared, local, cells)

    def errors(
        self, found: Estimates, sources: Array, scales: Array, *, refitted: bool
    ) -> tuple[Any, Any, Allowance]:
        """A root of the covariance of `found.means[:, sources] * scales`, the weights' sketch, and the bias.

        The root's columns are the groups of rows, then the allowances for bias. In the last of these, two
        points are as alike as the share of the trees in which they have the same leaf.
        """
        sandwich, passed = self.sandwich(refitted), found.gains * found.whitened
        series, (scores, design) = sandwich.series, sandwich.sums
        shrinkage = series.noise[:, None] * series.shrinkage(passed)[:, None]
        parts = [(passed @ scores).transpose(1, 0, 2), found.shared, shrinkage, found.local]
        entries = np.concatenate([part[:, sources] * scales[:, None] for part in parts], axis=2)
        columns, width = np.empty(entries.shape, np.int32), found.cells.shape[1]
        columns[:] = np.arange(entries.shape[2])
        columns[..., -width:] = entries.shape[2] - width + found.cells[:, None]
        # The outputs share their rows and edges, but each has a bias of its own.
        own = len(series.terms) + found.cells.max() + 1
        columns[..., -width - len(series.terms) :] += (own * sources[:, None]).astype(np.int32)
        weights = found.whitened @ design
        factor = _as_csr(entries, columns)
        is_guess = np.zeros(factor.shape[1], bool)
        is_guess[columns[..., -width:]] = True
        if self.level_errors is not None:  # They come first among the shared errors.
            is_guess[scores.shape[2] + np.arange(self.level_errors.shape[1])] = True
        sketch = _as_csr(weights, np.indices(weights.shape, np.int32)[1])
        return factor, sketch, Allowance(is_guess, self.bias_doubt)

    def _locate(self, features: Array) -> tuple[Array, Array, Array]:
        """The axes' coordinates, the corrected series' values, and the forest's leaves."""
        coordinates = self.series.terms.axes.coordinates(features)
        places = forest_inputs(self.series, features[:, self.forest_features], coordinates)
        leaves, noise = self.bias.forest.leaves(places), self.series.noise
        return coordinates, places[:, : len(noise)] + noise * self.bias.estimate(leaves), leaves

    def _finish(self, values: Array, covariates: Array) -> Array:
        """The corrected series' values, through the link and towards the trees."""
        levels = values if self.link is None else self.link.apply(values)
        if self.trees is None:
            return levels
        return levels + self.trees.steps(
            self.trees.gaps(self.trees.estimate(covariates), levels, self.family)
        )

    @cached_property
    def _first(self) -> Sandwich:
        noise = Noise(np.ones(len(self.residuals))) if self.noise is None else self.noise
        return Sandwich(self.series, self.coordinates, self.residuals, noise, self.family)

    @cached_property
    def _second(self) -> tuple[Sandwich, Array]:
        return self.refit.solve(self._first) if self.refit else (self._first, self.removed_trend)


def _as_csr(entries: Array, columns: Array) -> Any:
    """The matrix whose rows hold the last axis of `entries` at these `columns`."""
    index = np.int32 if entries.size < 2**31 else np.int64
    starts = np.arange(0, entries.size + 1, entries.shape[-1], dtype=index)
    return sparse.csr_array((entries.ravel(), columns.ravel(), starts))


def forest_inputs(series: Series, features: Array, coordinates: Array) -> Array:
    """What the forest splits on. The fit's value and steepness let a leaf follow a curved edge or ridge."""
    values = series.values(coordinates)
    return np.column_stack([values, series.squared_gradient(coordinates, values), features])
