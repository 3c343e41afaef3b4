"""An ensemble of networks that each give a mixture of Student t's for the response.

Components live in two charts. One sits at each row's pilot estimate, where they need only describe its
error. The other is fixed, and suits modes that stay put while that estimate moves between them. Where
there are none, it would only scatter pieces far from all evidence, so it too sits at the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from coverfold.compute.arrays import Array, require, require_array, require_constants, require_indices
from coverfold.learners.axis_mixture import AxisMixture
from coverfold.learners.mixture import TangentMixture
from coverfold.learners.networks import network
from coverfold.manifolds import Manifold

Chart = TangentMixture | AxisMixture


class NetworkInput(NamedTuple):
    """What is known of each row before the networks see it."""

    inputs: Array
    centres: Array
    roots: Array | None  # Cholesky roots of the errors' covariances, up to a common shape

    def take(self, rows: Array | slice) -> "NetworkInput":
        """Those of some rows."""
        return NetworkInput(
            self.inputs[rows], self.centres[rows], None if self.roots is None else self.roots[rows]
        )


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
    anchor: Array | None  # The second chart's base, as a batch of one, if it is fixed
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
        if self.anchor is not None:
            require_array("anchor", self.anchor, np.float64, 1, *self.manifold.shape)
        require_array("bases", self.bases, np.float64, 2, dim, dim)
        require_array("floors", self.floors, np.float64, 2)
        require_array("layers", self.ends, np.int64, None)
        require(len(self.counts) == 2 and min(self.counts) > 0, "components in two charts")
        require(len(self.ends) > 1 and np.diff(self.ends, prepend=0).min() > 0, "units in every layer")
        outputs = [output_count(self.counts, dim, correlated=correlated) for correlated in (False, True)]
        require(self.ends[-1] - self.ends[-2] in outputs, "outputs for every component")
        require_array("gains", self.gains, np.float64, self.ends[0] - 1)
        require_array("weights", self.weights, np.float32, None, int(np.diff(self.ends) @ self.ends[:-1]))
        require(len(self.weights), "at least one network")
        require_indices("layers", self.ends, self.weights.shape[1] + 2)  # Or the products above overflow.

    def at(self, given: NetworkInput, only: int | None = None) -> Mixtures:
        """The mixtures of all the networks together, or of `only` one."""
        inputs, count = with_bias(given.inputs * self.gains), sum(self.counts)
        networks = self.weights if only is None else self.weights[only : only + 1]
        outputs = np.stack([network.forward(weights, self.ends, inputs) for weights in networks], axis=1)
        outputs = outputs.astype(float)
        shares = softmax(outputs[..., :count], axis=2) / len(networks)
        atom = softmax(outputs[..., : count + 1], axis=2)[..., count].mean(axis=1) * self.has_atom
        parameters = outputs[..., count + 1 :].reshape(len(inputs), len(networks), count, -1)
        charts, first = [], 0
        second = given.centres if self.anchor is None else self.anchor.repeat(len(inputs), axis=0)
        for chart, base in enumerate([given.centres, second]):
            own = slice(first, first := first + self.counts[chart])
            share = shares[:, :, own].reshape(len(inputs), -1)
            values = parameters[:, :, own].reshape(*share.shape, -1)
            charts.append(self._chart(chart, base, share, values, None if chart else given.roots))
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
        terms: list[Array] = []
        for chart, floor in zip(charts, self.floors, strict=True):
            if not terms or self.anchor is not None:  # Without one, the charts have the same base.
                v = self.manifold.log(chart.base[:, None], points)
                volumes = self.manifold.volume_density(chart.base[:, None], v)
            terms.append(chart.log_density(v, self._periods) - np.log(np.fmax(volumes, floor)))
        return np.logaddexp(*terms)

    def _chart(self, chart: int, base: Array, shares: Array, parameters: Array, own: Array | None) -> Chart:
        basis, dim = self.bases[chart], self.manifold.dim
        if dim > 1 and parameters.shape[2] == 2 * dim and own is None:
            offsets, scales = parameters[..., :dim], _scales(parameters, dim, self.log_scale_limit)
            return AxisMixture(base, shares, offsets, scales, basis, self._whiteners[chart], self.degrees)
        basis = basis if own is None else (own @ basis)[:, None]
        means, roots = _components(parameters, dim, self.log_scale_limit)
        return TangentMixture(base, shares, (basis @ means[..., None])[..., 0], basis @ roots, self.degrees)

    @cached_property
    def _whiteners(self) -> Array:
        return np.linalg.inv(self.bases.mT)

    @cached_property
    def _periods(self) -> Array:
        return self.manifold.tangent_periods


def output_count(counts: tuple[int, ...], dim: int, *, correlated: bool) -> int:
    """How many outputs describe so many components in each chart."""
    off_diagonal = dim * (dim - 1) // 2 if correlated else 0
    return 1 + sum(counts) * (1 + 2 * dim + off_diagonal)


def with_bias(inputs: Array) -> Array:
    """As a network takes them: in float32, after a column of ones."""
    biased = np.ones((len(inputs), 1 + inputs.shape[1]), np.float32)
    biased[:, 1:] = inputs.clip(-1e6, 1e6)
    return biased


def _scales(parameters: Array, dim: int, limit: float) -> Array:
    return np.exp(-parameters[..., dim : 2 * dim].clip(-limit, limit))


def _components(parameters: Array, dim: int, limit: float) -> tuple[Array, Array]:
    """Means and Cholesky roots, from the outputs that `network` describes."""
    roots = _scales(parameters, dim, limit)[..., None] * np.eye(dim)
    off_diagonal = iter(np.moveaxis(parameters[..., 2 * dim :], -1, 0))
    for i, j in zip(*np.tril_indices(dim if parameters.shape[-1] > 2 * dim else 0, -1), strict=True):
        roots[..., i, :] -= next(off_diagonal)[..., None] * roots[..., j, :]
    return parameters[..., :dim], roots
