"""The density of a response given features: networks, sharpened by kernels on a forest's neighbours."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, recoded, require, require_array, require_constants, times_rows
from coverfold.compute.blas import serial_blas
from coverfold.inputs.limits import check_dimension, check_units, scaled_embedding
from coverfold.learners.effort import plan
from coverfold.learners.kernels.fitting import fit_kernels
from coverfold.learners.kernels.neighbours import Kernels, Near, kernel_charts
from coverfold.learners.kernels.pooled import PooledKernels
from coverfold.learners.kernels.pooling import HeldOut, fit_pooled, suits_pooling
from coverfold.learners.networks.ensemble import Chart, NetworkInput, NetworkMixture
from coverfold.learners.networks.fitting import fit_networks, folds
from coverfold.learners.pilot import Pilot, PilotPrediction
from coverfold.learners.rounding import dither, resolution
from coverfold.learners.trees.outliers import GROSS, find_outliers
from coverfold.manifolds import Manifold

_MOST_KERNEL_DIMS = 10
_MEAN_INPUTS = 32


@dataclass(frozen=True, eq=False)
class ConditionalDensity:
    """A fitted density. A caller with predictions of its own passes them as `centres`."""

    manifold: Manifold
    scale: Array  # Divides the embedding
    middle: Array  # The responses' mean there
    spread: float
    pilot: Pilot
    networks: NetworkMixture
    kernels: Kernels | None
    usual_height: float  # The median, over rows, of the mean log-density at the components' peaks
    pooled: PooledKernels | None = None
    mean_input_scale: float = 2.0  # In spreads: it divides the pilot's mean for the networks
    mean_axes: Array | None = None  # In a large embedding, they see that mean only along these
    outlier_radius: float = np.inf  # The mean ignores components further than this from the pilot's

    def __post_init__(self) -> None:
        require_constants(self, "mean_input_scale")
        require_array("scale", self.scale, np.float64, self.pilot.embedding_size)
        require_array("middle", self.middle, np.float64, len(self.scale))
        require(self.networks.manifold == self.manifold, "networks on the density's manifold")
        require(len(self.scale) == self.manifold._embedding_size, "a scale for each axis of the embedding")
        require(self.outlier_radius >= 0, "a radius from 0")
        if self.mean_axes is not None:
            require_array("axes of the mean", self.mean_axes, np.float64, None, len(self.scale))
        means = len(self.scale if self.mean_axes is None else self.mean_axes)
        require(self.networks.ends[0] == 1 + len(self.pilot.feature_weights) + means, "networks' inputs")
        if self.kernels:
            rows = self.pilot.forest.trees.row_count if self.pilot.forest else -1
            require_array(
                "kernel inputs", self.kernels.inputs, np.float32, rows, len(self.pilot.feature_weights)
            )
            require_array("kernel centres", self.kernels.centres, np.float64, rows, len(self.scale))
            require(self.kernels.dim == self.manifold.dim, "kernels of the manifold's dimension")
        if self.pooled:
            require_array("pooled centres", self.pooled.centres, np.float64, None, len(self.scale))
            require_array("landmarks", self.pooled.landmarks, np.float64, None, *self.manifold.shape)
            require(self.pooled.dim == self.manifold.dim, "pooled kernels of the manifold's dimension")

    @classmethod
    def learn(
        cls,
        manifold: Manifold,
        features: Array,
        points: Array,
        clusters: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
        centres: Array | None = None,
        roots: Array | None = None,
        *,
        effort: str = "full",
        codes: tuple[int, ...] = (),
    ) -> Self:
        """Learn from all these rows. The rows of a cluster are always held out together.

        The features at the positions `codes` are labels.
        """
        check_dimension(manifold)
        check_units(manifold, points)
        with serial_blas():
            # Dithered only once, rounded points have a stepped density, and sets would have jagged edges.
            steps = resolution(manifold, points)
            raw, points = points, dither(manifold, dither(manifold, points, steps, rng), steps, rng)
            scale = manifold.embedding_scale(points)
            predicted = np.zeros(1) if centres is None else scaled_embedding(manifold, centres, scale)
            embedded = scaled_embedding(manifold, points, scale)
            excess, errors = find_outliers(features, embedded - predicted, clusters, n_jobs)
            if not (kept := excess < GROSS).all():  # No network could reach them.
                centres, roots = (None if part is None else part[kept] for part in (centres, roots))
                clusters = recoded(clusters[kept])
                rest = features[kept], raw[kept], clusters
                return cls.learn(manifold, *rest, rng, n_jobs, centres, roots, effort=effort, codes=codes)
            is_outlier = excess > 0
            embedded = np.where(is_outlier[:, None], errors + predicted, embedded)
            middle = embedded.mean(axis=0)
            embedded -= middle
            spread = float(np.sqrt((embedded**2).mean())) or 1.0
            planned = plan(effort, len(points))
            pilot, prediction = Pilot.fit(
                features, embedded, None if centres is None else errors, clusters, planned, rng, n_jobs, codes
            )
            axes = _random_axes(len(scale), rng) if len(scale) > _MEAN_INPUTS else None
            residuals, unit = embedded - prediction.mean, cls.mean_input_scale * spread
            radius = float(np.linalg.norm(residuals, axis=1).max()) if is_outlier.any() else np.inf
            given = _network_input(manifold, scale, middle, unit, axes, prediction, centres, roots)
            held_out = folds(clusters, planned.networks, rng)
            networks = fit_networks(
                manifold, given, points, is_outlier, held_out, planned, rng, n_jobs, centres is not None
            )
            sample = networks.at(given.take(slice(None, None, 1 + len(points) // 500)))
            kernels = pooled = None
            held = HeldOut(networks, given, points, held_out)
            if pilot.forest and manifold.dim <= _MOST_KERNEL_DIMS and len(held.rows):
                logs = held.log_density(points[held.rows, None])[:, 0]
                if suits_pooling(manifold, raw):
                    pooled, logs = fit_pooled(networks, scale, points, sample.charts, held, logs)
                from_pilot = residuals, prediction, pilot.forest.trees
                kernels = fit_kernels(manifold, scale, points, *from_pilot, held.rows, logs, n_jobs)
            fitted = pilot, networks, kernels, float(np.median(sample.height))
            return cls(
                manifold, scale, middle, spread, *fitted, pooled, mean_axes=axes, outlier_radius=radius
            )

    def evaluate(
        self, features: Array, centres: Array | None, roots: Array | None
    ) -> tuple[Array, tuple[Chart, ...], Near | None, Array, Array]:
        """Each row's mean, its networks' mixtures, its kernels, its atom's probability, and its height."""
        manifold, prediction = self.manifold, self.pilot.predict(features)
        unit = self.mean_input_scale * self.spread
        given = _network_input(
            manifold, self.scale, self.middle, unit, self.mean_axes, prediction, centres, roots
        )
        charts, atom, peaks, height = self.networks.at(given)
        forest = self.pilot.forest
        near = self.kernels.near(forest.trees, prediction) if self.kernels and forest else None
        if centres is None:
            shares = np.concatenate([chart.shares for chart in charts], axis=1)
            mean = self._total(shares, manifold.embed(peaks) / self.scale, prediction)
            if self.kernels and near:
                if self.outlier_radius == np.inf:
                    total = self.kernels.total(near)
                else:
                    total = self._total(near.weights, self.kernels.centres_of(near), prediction)
                mean = (mean + total) / (1 + near.odds[:, None])
            centres = manifold.project(mean * self.scale * (1 - atom[:, None]))
        return centres, charts, near, atom, height

    @cached_property
    def pooled_charts(self) -> tuple[Array, Array]:
        """The `kernel_charts` of the pooled kernels."""
        return kernel_charts(
            self.manifold, self.scale, self.pooled.centres if self.pooled else self.scale[:0]
        )

    def _total(self, weights: Array, places: Array, prediction: PilotPrediction) -> Array:
        """The weighted sum of each row's places in the scaled embedding, but for those of outliers."""
        if self.outlier_radius < np.inf:
            mean = (prediction.mean + self.middle)[:, None]
            distances = np.linalg.norm(places - mean, axis=2, keepdims=True)
            places = np.where(distances > self.outlier_radius, mean, places)
        return (weights[:, None] @ places)[:, 0]


def _random_axes(width: int, rng: np.random.Generator) -> Array:
    """Not principal ones: the lesser of those hold only the pilot's noise, which the networks would learn."""
    return rng.normal(0, width**-0.5, (_MEAN_INPUTS, width))


def _network_input(
    manifold: Manifold,
    scale: Array,
    middle: Array,
    unit: float,
    axes: Array | None,
    prediction: PilotPrediction,
    centres: Array | None,
    roots: Array | None,
) -> NetworkInput:
    if centres is None:
        centres = manifold.project((prediction.mean + middle) * scale)
    mean = prediction.mean if axes is None else times_rows(axes, prediction.mean)
    return NetworkInput(np.concatenate([prediction.inputs, mean / unit], axis=1), centres, roots)
