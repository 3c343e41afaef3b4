"""The density of a response given features: networks, sharpened by kernels on a forest's neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_constants, times_rows
from coverfold.compute.blas import serial_blas
from coverfold.inputs.limits import check_dimension, check_units, scaled_embedding
from coverfold.learners.kernels.neighbours import Kernels, Near
from coverfold.learners.networks.ensemble import Chart, Guess, NetworkMixture
from coverfold.learners.networks.folds import folds
from coverfold.learners.rounding import dither, resolution
from coverfold.learners.trees.guide import Guide, View
from coverfold.learners.trees.tails import tamed
from coverfold.learners.trees.wild import ABSURD, wildness
from coverfold.learners.wide_ridge import principal_axes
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
    guide: Guide
    networks: NetworkMixture
    kernels: Kernels | None
    usual_height: float
    guess_unit: float = 2.0  # In spreads: what the networks' input of the guide's mean is divided by
    mean_axes: Array | None = None  # In a large embedding, they see that mean only along these
    reach: float = np.inf  # How far from it a part of the density may pull the centre, if rows were wild

    def __post_init__(self) -> None:
        require_constants(self, "guess_unit")
        require_array("scale", self.scale, np.float64, len(self.guide.slopes))
        require_array("middle", self.middle, np.float64, len(self.scale))
        require(self.networks.manifold == self.manifold, "networks on the density's manifold")
        require(len(self.scale) == self.manifold._embedding_size, "a scale for each axis of the embedding")
        require(self.reach >= 0, "a reach from 0")
        if self.mean_axes is not None:
            require_array("axes of the mean", self.mean_axes, np.float64, None, len(self.scale))
        means = len(self.scale if self.mean_axes is None else self.mean_axes)
        require(self.networks.ends[0] == 1 + len(self.guide.emphasis) + means, "networks' inputs")
        if self.kernels:
            rows = self.guide.forest.row_count
            require_array("kernel inputs", self.kernels.inputs, np.float32, rows, len(self.guide.emphasis))
            require_array("kernel centres", self.kernels.centres, np.float64, rows, len(self.scale))
            require(self.kernels.dim == self.manifold.dim, "kernels of the manifold's dimension")

    @classmethod
    def learn(
        cls,
        manifold: Manifold,
        features: Array,
        points: Array,
        units: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
        centres: Array | None = None,
        roots: Array | None = None,
    ) -> Self:
        """Learn from all these rows. Those of one unit are held out together, whenever any are."""
        check_dimension(manifold)
        check_units(manifold, points)
        with serial_blas():
            # Spread once, rounded points have a density of flat steps, which a threshold cuts into teeth.
            steps = resolution(manifold, points)
            given, points = points, dither(manifold, dither(manifold, points, steps, rng), steps, rng)
            scale = manifold.embedding_scale(points)
            predicted = np.zeros(1) if centres is None else scaled_embedding(manifold, centres, scale)
            embedded = scaled_embedding(manifold, points, scale)
            excess, errors = wildness(features, embedded - predicted, units, n_jobs)
            if not (kept := excess < ABSURD).all():  # No network could reach them.
                centres, roots = (None if part is None else part[kept] for part in (centres, roots))
                units = np.unique(units[kept], return_inverse=True)[1]
                return cls.learn(manifold, features[kept], given[kept], units, rng, n_jobs, centres, roots)
            is_wild = excess > 0
            embedded = tamed(
                features, np.where(is_wild[:, None], errors + predicted, embedded), units, rng, n_jobs
            )
            middle = embedded.mean(axis=0)
            embedded -= middle
            spread = float(np.sqrt((embedded**2).mean())) or 1.0
            guide, view = Guide.fit(
                features, embedded, None if centres is None else errors, units, rng, n_jobs
            )
            axes = principal_axes(view.mean)[1][:_MEAN_INPUTS] if len(scale) > _MEAN_INPUTS else None
            reach = np.linalg.norm(embedded - view.mean, axis=1).max() if is_wild.any() else np.inf
            guess = _guess(manifold, scale, middle, cls.guess_unit * spread, axes, view, centres, roots)
            held_out = folds(units, rng)
            networks = NetworkMixture.fit(manifold, guess, points, is_wild, held_out, rng, n_jobs)
            kernels = None
            if manifold.dim <= _MOST_KERNEL_DIMS and len(held_out[0]):
                rival = networks.held_out_log_density(guess, points, held_out)
                rows = np.concatenate(held_out)
                rows, rival = (part[~manifold.is_atom(points[rows])] for part in (rows, rival))
                placed = Kernels.place(manifold, scale, points, embedded - view.mean, view, guide.forest)
                held_view = View(*(part[rows] for part in view))
                kernels = placed.tuned(guide.forest, held_view, manifold.embed(points[rows]) / scale, rival)
            sample = slice(None, None, 1 + len(points) // 500)
            heights = networks.at(guess.take(sample)).height
            parts = guide, networks, kernels, float(np.median(heights))
            return cls(manifold, scale, middle, spread, *parts, mean_axes=axes, reach=float(reach))

    def evaluate(
        self, features: Array, centres: Array | None, roots: Array | None
    ) -> tuple[Array, tuple[Chart, ...], Near | None, Array, Array]:
        """Each row's mean, its networks' mixtures, its kernels, its atom's probability, and its height."""
        manifold, view = self.manifold, self.guide.view(features)
        unit = self.guess_unit * self.spread
        guess = _guess(manifold, self.scale, self.middle, unit, self.mean_axes, view, centres, roots)
        charts, atom, peaks, height = self.networks.at(guess)
        near = self.kernels.near(self.guide.forest, view) if self.kernels else None
        if centres is None:
            shares = np.concatenate([chart.shares for chart in charts], axis=1)
            mean = self._total(shares, manifold.embed(peaks) / self.scale, view)
            if self.kernels and near:
                total = (
                    self.kernels.total(near)
                    if self.reach == np.inf
                    else self._total(near.weights, self.kernels.centres_of(near), view)
                )
                mean = (mean + total) / (1 + near.odds[:, None])
            centres = manifold.project(mean * self.scale * (1 - atom[:, None]))
        return centres, charts, near, atom, height

    def _total(self, weights: Array, places: Array, view: View) -> Array:
        """The weighted sum of each row's places in the scaled embedding, drawn in to within `reach`."""
        if self.reach < np.inf:
            mean = (view.mean + self.middle)[:, None]
            distances = np.linalg.norm(places - mean, axis=2, keepdims=True)
            places = mean + (places - mean) * np.minimum(self.reach / (distances + 1e-300), 1)
        return (weights[:, None] @ places)[:, 0]


def _guess(
    manifold: Manifold,
    scale: Array,
    middle: Array,
    unit: float,
    axes: Array | None,
    view: View,
    centres: Array | None,
    roots: Array | None,
) -> Guess:
    if centres is None:
        centres = manifold.project((view.mean + middle) * scale)
    mean = view.mean if axes is None else times_rows(axes, view.mean)
    return Guess(np.concatenate([view.inputs, mean / unit], axis=1), centres, roots)
