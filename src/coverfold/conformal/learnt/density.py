"""The density of the response given the features: networks and forest kernels, blended by likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.blas import serial_blas
from coverfold.compute.threads import blocks, map_threads
from coverfold.conformal.learnt.blend import blend, folds
from coverfold.conformal.learnt.guide import Guide, View
from coverfold.conformal.learnt.kernels import Kernels
from coverfold.conformal.scores import Conformity
from coverfold.density.mixture import TangentMixture
from coverfold.density.network_mixture import Guess, NetworkMixture
from coverfold.density.rounding import dither, resolution
from coverfold.manifolds import Manifold

_BANDWIDTHS = (0.1, 0.2, 0.4, 0.7)
_NEIGHBOURS = 128
_MOST_KERNEL_DIMS = 10
TUNE = dict(even=0.4)


@dataclass(frozen=True, eq=False)
class LearntDensity:
    """A `Scorer` whose rows are features. A caller with predictions of its own passes them as `centres`."""

    manifold: Manifold
    scale: Array  # Divides the embedding
    middle: Array  # The responses' mean there
    spread: float
    guide: Guide
    networks: NetworkMixture
    kernels: Kernels | None
    bandwidths: tuple[float, ...]
    shares: tuple[float, ...]  # The networks', then each bandwidth's
    log_atom_volume: float

    def __post_init__(self) -> None:
        require_array("scale", self.scale, np.float64, len(self.guide.slopes))
        require_array("middle", self.middle, np.float64, len(self.scale))
        require(len(self.shares) == len(self.bandwidths) + 1, "a share for each part of the density")
        rows = self.guide.forest.row_count
        require(len(self.kernels.centres) == rows if self.kernels else not self.bandwidths, "a kernel a row")

    @property
    def block_size(self) -> int:
        return int(np.clip(2**18 // self.manifold.dim**2, 8, 512))

    @classmethod
    def fit(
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
        with serial_blas():
            log_atom_volume = _log_atom_volume(manifold, points)
            points = dither(manifold, points, resolution(manifold, points), rng)
            scale = manifold.embedding_scale(points)
            embedded = manifold.embed(points) / scale
            middle = embedded.mean(axis=0)
            embedded -= middle
            spread = float(np.sqrt((embedded**2).mean())) or 1.0
            guide = Guide.fit(features, embedded, units, rng, n_jobs)
            rows = np.arange(len(points))
            views = map_threads(lambda b: guide.view(features[b], rows[b]), blocks(len(rows), 2048), n_jobs)
            view = View(*map(np.concatenate, zip(*views, strict=True)))
            del views
            guess = _guess(manifold, scale, middle, spread, view, centres, roots)
            held_out = folds(units, rng)
            networks = NetworkMixture.fit(manifold, guess, points, held_out, rng, n_jobs)
            density = cls(manifold, scale, middle, spread, guide, networks, None, (), (1.0,), log_atom_volume)
            if manifold.dim > _MOST_KERNEL_DIMS or not len(held_out[0]):
                return density
            errors = embedded - view.mean
            usual = guide.forest.average(view.leaves, (errors**2).sum(axis=1, keepdims=True))[:, 0]
            kernels = Kernels.fit(manifold, scale, points, errors, usual, n_jobs)
            return density._blended(kernels, guess, view.leaves, points, held_out)

    def at(self, rows: Array, centres: Array | None = None, roots: Array | None = None) -> "LocalDensity":
        """The densities at some rows of features."""
        manifold, view = self.manifold, self.guide.view(rows)
        guess = _guess(manifold, self.scale, self.middle, self.spread, view, centres, roots)
        charts, atom, log_scale = self.networks.at(guess)
        neighbours, weights = self.guide.forest.neighbours(view.leaves, _NEIGHBOURS if self.kernels else 1)
        share = self.shares[0]
        if self.kernels and self.networks.has_atom:
            atom = share * atom + (1 - share) * self.kernels.atom(neighbours, weights)
        if centres is None:
            mean = (1 - share) * (view.mean + self.middle) * self.scale
            for chart in charts:
                modes = manifold.embed(manifold.exp(chart.base[:, None], chart.means))
                mean += share * (chart.shares[..., None] * modes).sum(axis=1)
            centres = manifold.project(mean)
        return LocalDensity(self, centres, charts, neighbours, weights, atom, TUNE["even"] * log_scale)

    def _blended(
        self, kernels: Kernels, guess: Guess, leaves: Array, points: Array, held: list[Array]
    ) -> Self:
        """With the kernels that help, judged on each fold by the network and the trees that did not see it."""
        logs = []
        for k, rows in enumerate(held):
            own = Guess(*(None if part is None else part[rows] for part in guess))  # type: ignore[arg-type]
            charts, atom, _ = self.networks.at(own, only=k)
            near = self.guide.forest.neighbours(leaves[rows], _NEIGHBOURS)
            embedded = self.manifold.embed(points[rows, None]) / self.scale
            with np.errstate(divide="ignore"):
                spread = np.c_[
                    self.networks.log_density(charts, points[rows, None]),
                    np.log(np.hstack([kernels.density(embedded, *near, width) for width in _BANDWIDTHS])),
                ]
                atoms = np.log(np.column_stack([atom, *[kernels.atom(*near)] * len(_BANDWIDTHS)]))
            logs.append(np.where(self.manifold.is_atom(points[rows, None]), atoms, spread))
        shares = blend(np.concatenate(logs))
        bandwidths = tuple(width for width, share in zip(_BANDWIDTHS, shares[1:], strict=True) if share)
        kept = tuple(shares[shares > 0].tolist())
        return replace(self, kernels=kernels if bandwidths else None, bandwidths=bandwidths, shares=kept)


@dataclass(frozen=True, eq=False)
class LocalDensity(Conformity):
    """The densities of a block of rows.

    The score is the log-density plus an `allowance` that grows with the row's spread. With none, one
    threshold would give the least mean volume, by covering hard rows less often than easy ones.
    """

    model: LearntDensity
    mean: Array
    charts: tuple[TangentMixture, ...]
    neighbours: Array
    weights: Array
    atom: Array  # Its probability
    allowance: Array

    @property
    def centre(self) -> Array:
        return self.mean

    def log_density(self, points: Array) -> Array:
        """`(m, k)`, away from the atom. A little mass is lost past boundaries and cut loci."""
        model = self.model
        with np.errstate(all="ignore"):  # Searches try points so far out that their coordinates overflow.
            logs = model.networks.log_density(self.charts, points) + np.log(model.shares[0])
            if model.kernels:
                near = (model.manifold.embed(points) / model.scale, self.neighbours, self.weights)
                parts = zip(model.shares[1:], model.bandwidths, strict=True)
                logs = np.logaddexp(logs, np.log(sum(s * model.kernels.density(*near, h) for s, h in parts)))
        return np.fmax(logs, -np.inf)

    def score(self, points: Array) -> Array:
        scores, model = self.log_density(points), self.model
        if model.networks.has_atom:
            calm = np.log(np.maximum(self.atom, 1e-300)) - model.log_atom_volume
            scores = np.where(model.manifold.is_atom(points), calm[:, None], scores)
        return scores + self.allowance[:, None]

    def cover(self, thresholds: Array | None = None) -> Sequence[TangentMixture]:
        total = np.maximum(sum(chart.shares.sum(axis=1, keepdims=True) for chart in self.charts), 1e-300)
        return [replace(chart, shares=chart.shares / total) for chart in self.charts]

    def take(self, rows: Array) -> Self:
        charts = tuple(chart.take(rows) for chart in self.charts)
        rest = (part[rows] for part in (self.neighbours, self.weights, self.atom, self.allowance))
        return type(self)(self.model, self.mean[rows], charts, *rest)


def _guess(
    manifold: Manifold,
    scale: Array,
    middle: Array,
    spread: float,
    view: View,
    centres: Array | None,
    roots: Array | None,
) -> Guess:
    if centres is None:
        centres = manifold.project((view.mean + middle) * scale)
    return Guess(np.concatenate([view.inputs, view.mean / (2 * spread)], axis=1), centres, roots)


def _log_atom_volume(manifold: Manifold, points: Array) -> float:
    """A calm ranks as if its probability were spread over the winds too light to have been reported."""
    is_atom = manifold.is_atom(points)
    if is_atom.all() or not is_atom.any():
        return -700.0
    lightest = np.quantile(manifold.distance(points[is_atom][0], points[~is_atom]), 0.005)
    periods = manifold.tangent_periods
    return float(np.log(lightest * periods[np.isfinite(periods)].prod()))
