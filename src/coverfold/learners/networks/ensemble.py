"""An ensemble of networks that each give a mixture of Student t's for the response.

Components live in two charts. One sits at each row's own first guess, where they need only describe its
error. The other is fixed, and suits modes that stay put while that guess moves between them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from coverfold.compute.arrays import Array, require, require_array, require_constants, require_indices
from coverfold.compute.magnitudes import root_mean_square
from coverfold.compute.threads import map_workers
from coverfold.learners.axis_mixture import AxisMixture
from coverfold.learners.mixture import TangentMixture
from coverfold.learners.networks import network
from coverfold.learners.networks.training import Plan, train
from coverfold.manifolds import Manifold

_MOST_SLANTED = 6  # In more dimensions, a component's correlations are too many to learn as functions.
_SAMPLE_ROWS = 20_000
_HIDDEN = (32, 32, 32)
Chart = TangentMixture | AxisMixture


class Guess(NamedTuple):
    """What is known of each row before the networks see it."""

    inputs: Array
    centres: Array
    roots: Array | None  # Cholesky roots of the errors' covariances, up to a common shape

    def take(self, rows: Array | slice) -> "Guess":
        """The guesses of some rows."""
        return Guess(self.inputs[rows], self.centres[rows], None if self.roots is None else self.roots[rows])


class Mixtures(NamedTuple):
    """The networks' distributions for a block of rows."""

    charts: tuple[Chart, ...]
    atom: Array  # Its probability. The charts describe the other outcomes, and their shares sum to 1.
    peaks: Array  # (m, components, *shape)
    height: Array  # The mean log-density at the peaks: low for a hard row


@dataclass(frozen=True, eq=False)
class NetworkMixture:
    """The networks, and the coordinates that they learnt in."""

    manifold: Manifold
    anchor: Array  # The fixed chart's base, as a batch of one
    bases: Array  # (charts, dim, dim): lower triangular, from the networks' coordinates to tangent ones
    floors: Array  # (charts,): see `log_density`
    counts: tuple[int, ...]  # A network's components in each chart
    gains: Array  # A factor on each input
    ends: Array
    weights: Array  # (networks, weights)
    has_atom: bool
    degrees: float = 12.0  # Of freedom
    log_scale_limit: float = 12.0

    def __post_init__(self) -> None:
        require_constants(self, "degrees", "log_scale_limit")
        dim = self.manifold.dim
        require_array("anchor", self.anchor, np.float64, 1, *self.manifold.shape)
        require_array("bases", self.bases, np.float64, 2, dim, dim)
        require_array("floors", self.floors, np.float64, 2)
        require_array("layers", self.ends, np.int64, None)
        require(len(self.counts) == 2 and min(self.counts) > 0, "components in two charts")
        require(len(self.ends) > 1 and np.diff(self.ends, prepend=0).min() > 0, "units in every layer")
        outputs = [_outputs(self.counts, dim, slanted=slanted) for slanted in (False, True)]
        require(self.ends[-1] - self.ends[-2] in outputs, "outputs for every component")
        require_array("gains", self.gains, np.float64, self.ends[0] - 1)
        require_array("weights", self.weights, np.float32, None, int(np.diff(self.ends) @ self.ends[:-1]))
        require(len(self.weights), "at least one network")
        require_indices("layers", self.ends, self.weights.shape[1] + 2)  # Or the products above overflow.

    @classmethod
    def fit(
        cls,
        manifold: Manifold,
        guess: Guess,
        points: Array,
        is_wild: Array,
        folds: list[Array],
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> Self:
        """One network for each fold, which it never trains on, stopped when it does best there.

        Wild rows are learnt from, but only the fixed chart is laid out to reach them.
        """
        dim, is_atom = manifold.dim, manifold.is_atom(points)
        every = np.flatnonzero(~is_atom | is_atom.all())
        every = every[:: 1 + len(every) // _SAMPLE_ROWS]
        tame = every[~is_wild[every] | is_wild[every].all()]
        anchor = manifold.project(manifold.embed(points[tame]).mean(axis=0, keepdims=True))
        wraps = np.isfinite(manifold.tangent_periods)
        least = 1e-9 * manifold.tangent_scale(points[every])
        coordinates, log_jacobians = np.empty((len(points), 2, dim)), np.empty((len(points), 2))
        bases, floors = np.empty((2, dim, dim)), np.empty(2)
        periods = np.zeros((2, dim))
        for chart, (base, roots) in enumerate([(guess.centres, guess.roots), (anchor, None)]):
            v, usual = manifold.log(base, points), (tame, every)[chart]
            jacobians = manifold.volume_density(base, v)
            floors[chart] = max(np.quantile(jacobians[usual], 0.02), 1e-3 * jacobians[usual].max(), 1e-100)
            log_jacobians[:, chart] = np.log(np.maximum(jacobians, floors[chart]))
            if roots is None:
                bases[chart] = _basis(v[usual], least, diagonal=bool(wraps.any()))
                periods[chart, wraps] = (manifold.tangent_periods / np.diag(bases[chart]))[wraps]
            else:
                v = np.linalg.solve(roots, v[..., None])[..., 0]
                log_jacobians[:, chart] += _log_diagonal(roots)
                bases[chart] = _basis(v[usual], np.full(dim, 1e-9), diagonal=False)
            coordinates[:, chart] = v @ np.linalg.inv(bases[chart]).T
        log_jacobians += _log_diagonal(bases)
        slanted = dim <= _MOST_SLANTED
        counts = (3, 5) if slanted and len(points) > 300 else (1, 1 + slanted)
        gains = _gains(guess.inputs[tame], coordinates[tame, 0])
        lessons = network.Lessons(
            _with_bias(guess.inputs * gains),
            coordinates.clip(-1e4, 1e4).astype(np.float32),
            (log_jacobians - log_jacobians[:, :1]).astype(np.float32),
            is_atom,
            np.repeat(np.arange(2), counts),
            periods.astype(np.float32),
        )
        ends = network.layer_sizes(lessons.inputs.shape[1], _HIDDEN, _outputs(counts, dim, slanted=slanted))
        plans = [Plan(fold, int(rng.integers(2**62))) for fold in folds]
        weights = np.array(map_workers(partial(train, lessons, ends), plans, n_jobs))
        law = network.DEGREES, network.LOG_SCALE_LIMIT
        return cls(manifold, anchor, bases, floors, counts, gains, ends, weights, bool(is_atom.any()), *law)

    def at(self, guess: Guess, only: int | None = None) -> Mixtures:
        """The mixtures of all the networks together, or of `only` one."""
        inputs, count = _with_bias(guess.inputs * self.gains), sum(self.counts)
        networks = self.weights if only is None else self.weights[only : only + 1]
        outputs = np.stack([network.respond(weights, self.ends, inputs) for weights in networks], axis=1)
        outputs = outputs.astype(float)
        shares = softmax(outputs[..., :count], axis=2) / len(networks)
        atom = softmax(outputs[..., : count + 1], axis=2)[..., count].mean(axis=1) * self.has_atom
        parameters = outputs[..., count + 1 :].reshape(len(inputs), len(networks), count, -1)
        charts, first = [], 0
        for chart, base in enumerate([guess.centres, self.anchor.repeat(len(inputs), axis=0)]):
            own = slice(first, first := first + self.counts[chart])
            share = shares[:, :, own].reshape(len(inputs), -1)
            values = parameters[:, :, own].reshape(*share.shape, -1)
            charts.append(self._chart(chart, base, share, values, None if chart else guess.roots))
        peaks = np.concatenate(
            [self.manifold.exp(chart.base[:, None], chart.means) for chart in charts], axis=1
        )
        with np.errstate(all="ignore"):
            heights = np.nan_to_num(self.log_density(charts, peaks), nan=0, neginf=0)
        height = (np.concatenate([chart.shares for chart in charts], axis=1) * heights).sum(axis=1)
        return Mixtures(tuple(charts), atom, peaks, height)

    def log_density(self, charts: Sequence[Chart], points: Array) -> Array:
        """`(m, k)`, by volume.

        Near a cut locus many coordinates share little volume, and even a far tail would become a spike.
        So the volume per coordinate counts as no less than training rows commonly had.
        """
        terms = []
        for chart, floor in zip(charts, self.floors, strict=True):
            base = chart.base[:, None]
            v = self.manifold.log(base, points)
            stretch = np.log(np.fmax(self.manifold.volume_density(base, v), floor))
            terms.append(chart.log_density(v, self._periods) - stretch)
        return np.logaddexp(*terms)

    def held_out_log_density(self, guess: Guess, points: Array, folds: list[Array]) -> Array:
        """For the rows of each fold in turn, under the network that did not train on them."""
        logs = []
        for k, rows in enumerate(folds):
            charts = self.at(guess.take(rows), only=k).charts
            logs.append(self.log_density(charts, points[rows, None])[:, 0])
        return np.concatenate(logs)

    def _chart(self, chart: int, base: Array, shares: Array, parameters: Array, given: Array | None) -> Chart:
        basis, dim = self.bases[chart], self.manifold.dim
        if dim > 1 and parameters.shape[2] == 2 * dim and given is None:
            offsets, scales = parameters[..., :dim], _scales(parameters, dim, self.log_scale_limit)
            return AxisMixture(base, shares, offsets, scales, basis, self._whiteners[chart], self.degrees)
        basis = basis if given is None else (given @ basis)[:, None]
        means, roots = _components(parameters, dim, self.log_scale_limit)
        return TangentMixture(base, shares, (basis @ means[..., None])[..., 0], basis @ roots, self.degrees)

    @cached_property
    def _whiteners(self) -> Array:
        return np.linalg.inv(self.bases.mT)

    @cached_property
    def _periods(self) -> Array:
        return self.manifold.tangent_periods


def _outputs(counts: tuple[int, ...], dim: int, *, slanted: bool) -> int:
    slants = dim * (dim - 1) // 2 if slanted else 0
    return 1 + sum(counts) * (1 + 2 * dim + slants)


def _gains(inputs: Array, errors: Array) -> Array:
    """Factors that bring an input up to unit size if it clearly tells of the errors' side or size.

    Inputs come scaled by their bearing on the mean, which says nothing of the spread.
    """

    def standard(columns: Array) -> Array:
        return (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-9)

    errors, signs = errors.clip(-3, 3), standard(inputs)
    traits = standard(np.c_[errors, abs(errors), abs(errors).mean(axis=1)])
    chi_squares = [(part.T @ traits) ** 2 / len(errors) for part in (signs, standard(abs(signs)))]
    trust = (np.max(chi_squares, axis=(0, 2)) / 15 - 1).clip(0, 1)
    return np.clip(trust / (inputs.std(axis=0) + 1e-9), 1, 50)


def _with_bias(inputs: Array) -> Array:
    biased = np.ones((len(inputs), 1 + inputs.shape[1]), np.float32)
    biased[:, 1:] = inputs.clip(-1e6, 1e6)
    return biased


def _log_diagonal(roots: Array) -> Array:
    return np.log(np.einsum("...ii->...i", roots)).sum(axis=-1)


def _scales(parameters: Array, dim: int, limit: float) -> Array:
    return np.exp(-parameters[..., dim : 2 * dim].clip(-limit, limit))


def _components(parameters: Array, dim: int, limit: float) -> tuple[Array, Array]:
    """Means and Cholesky roots, from the outputs that `network` describes."""
    roots = _scales(parameters, dim, limit)[..., None] * np.eye(dim)
    slants = iter(np.moveaxis(parameters[..., 2 * dim :], -1, 0))
    for i, j in zip(*np.tril_indices(dim if parameters.shape[-1] > 2 * dim else 0, -1), strict=True):
        roots[..., i, :] -= next(slants)[..., None] * roots[..., j, :]
    return parameters[..., :dim], roots


def _basis(v: Array, least: Array, *, diagonal: bool) -> Array:
    """A Cholesky root of the second moments, with correlations shrunk by as much as they are noise."""
    edge = np.quantile(abs(v), 0.98, axis=0)
    v = v.clip(-edge, edge) if len(v) > 50 and edge.all() else v
    spreads = np.maximum(root_mean_square(v), least)
    if diagonal:
        return np.diag(spreads)
    correlations = (v / spreads).T @ (v / spreads) / len(v)
    np.fill_diagonal(correlations, 0)
    noise = v.shape[1] * (v.shape[1] - 1) / len(v)
    trust = np.clip(1 - noise / max((correlations**2).sum(), 1e-300), 0, 1 - 1e-6)
    return spreads[:, None] * np.linalg.cholesky(np.eye(v.shape[1]) + trust * correlations)
