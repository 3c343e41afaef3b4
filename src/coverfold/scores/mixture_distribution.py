"""The fitted density as a distribution: normalised, sampled and integrated.

In a Euclidean space the mixture is normalised as it stands, and is sampled directly. Elsewhere each point is
drawn for one of its parts, a t or a kernel, and is weighted against that part alone. No part is then too
narrow to be found, and the whole density is never evaluated.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import special

from coverfold.compute.arrays import Array, join_fields
from coverfold.compute.threads import blocks
from coverfold.learners.flat_draws import flat_draws
from coverfold.learners.kernels.neighbours import Near, kernel_charts
from coverfold.learners.line_mixture import DOF, LineMixture
from coverfold.learners.mixture import TangentMixture, log_standard, standard_draws
from coverfold.scores.base import Reach
from coverfold.scores.distribution import LocalDistribution, Numbers
from coverfold.scores.drawing import atom_points, place, reject, sobol
from coverfold.scores.reach import Gaussians, mixture_box, mixture_radii

_DOF = 4.0  # Points come from a Student t, whose tails reach rare events.
_FIRST_ROUND, _MASS_POINTS = 2**10, 2**11
_ENTRIES_AT_ONCE = 2**16  # A block of rows has so many entries in one component's matrices.


class MixtureDistribution(LocalDistribution):
    """For each row, Student t's in tangent charts, kernels on its neighbours' responses, and an atom."""

    model: Any  # It has a manifold, and kernels with the scale of their embedding.
    near: Near | None
    gates: Array | None = None  # The weights of the cells of the model's `pooled` kernels, if it has any
    atom: Array  # Its probability

    @property
    @abstractmethod
    def charts(self) -> tuple[TangentMixture, ...]:
        """The t's, with a matrix for each."""

    @property
    def floors(self) -> Array:
        """For each chart, the least that its volume per coordinate counts as."""
        return self.model.networks.floors

    @abstractmethod
    def log_density(self, points: Array) -> Array:
        """`(m, k)`, given that the response is not the atom. It need not be normalised."""

    @abstractmethod
    def _allowing_for_height(self, scores: Array) -> Array:
        """Scores, from log-densities `(m, k)`. Each row's are shifted."""

    def radii(self, thresholds: Array) -> Reach | None:
        manifold = self.model.manifold
        # In few dimensions a search is reliable, and tighter than this bound.
        if manifold.dim <= 3 or manifold.atoms:
            return None
        radii = mixture_radii(manifold, self.centre, self.charts, *self._over(thresholds))
        return Reach(radii, np.zeros_like(radii))

    def box(self, thresholds: Array) -> Array | None:
        if not self.model.manifold.radius_by_factor:
            return None
        return mixture_box(self.model.manifold, self.centre, self.charts, *self._over(thresholds))

    def _over(self, thresholds: Array) -> tuple[Array, Gaussians | None]:
        """The charts' log-levels, and the kernels in units of the level."""
        model, near = self.model, self.near
        levels = np.where(np.isfinite(thresholds), thresholds, 0)
        levels, kernels = levels - self._allowing_for_height(np.zeros((len(levels), 1)))[:, 0], None
        levels += np.log(self._total)
        if model.kernels and near:
            heights = near.weights * model.kernels.volume_ratios[near.rows] * np.exp(-levels)[:, None]
            heights /= (np.sqrt(2 * np.pi) * near.bandwidths) ** model.manifold.dim
            kernels = Gaussians(
                heights, model.kernels.centres_of(near) * model.scale, near.bandwidths, model.scale
            )
        # A chart's density is divided by the volume per coordinate, which counts as no less than its floor.
        return levels + np.log(self.floors)[:, None], kernels

    def log_likelihood(self, points: Array) -> Array:
        manifold = self.model.manifold
        if self._is_plain:
            return self.log_density(points[:, None])[:, 0]
        draws = _quasi_draws(_MASS_POINTS, manifold.dim)
        masses = np.array([np.logaddexp.reduce(parts.weigh(*draws)[1]) for parts in _parts_of(self)])
        with np.errstate(divide="ignore"):
            spread = self.log_density(points[:, None])[:, 0] - masses + np.log(_MASS_POINTS * (1 - self.atom))
            return np.where(manifold.is_atom(points), np.log(self.atom), spread)

    def sample(self, n: int, seeds: Sequence[int]) -> Array:
        manifold = self.model.manifold
        if self._is_plain and self.gates is None:
            drawn = [
                flat_draws(*local._components(), int(DOF), n, seeds[at]) for at, local in _blocks_of(self)
            ]
            return manifold.project(np.concatenate(drawn))
        draws = np.empty((len(seeds), n, *manifold.shape))
        for row, parts in enumerate(_parts_of(self)):
            rng = np.random.default_rng(seeds[row])
            draws[row] = reject(manifold, parts.propose, n, _FIRST_ROUND, rng)
            if self.atom[row]:
                draws[row, rng.random(n) < self.atom[row]] = atom_points(manifold)
        return draws

    def weighted_points(self, count: int) -> Iterator[tuple[Array, Array]]:
        manifold = self.model.manifold
        draws = _quasi_draws(count, manifold.dim)
        for atom, parts in zip(self.atom, _parts_of(self), strict=True):
            points, log_weights = parts.weigh(*draws)
            weights = special.softmax(log_weights) * (1 - atom)
            if atom:
                points, weights = np.r_[points, atom_points(manifold)], np.r_[weights, atom]
            yield points[weights > 0], weights[weights > 0]

    @cached_property
    def numbers(self) -> Numbers:
        if not self._is_plain:
            return self.numbers_of(np.ravel)
        shares, means, roots, widths = self._components()
        return LineMixture(
            shares, means[..., 0], np.hstack([roots[..., 0, 0], widths[..., 0]]), roots.shape[1]
        )

    @property
    def _total(self) -> Array | float:
        """What the shares of the charts and the kernels add up to."""
        return 1 + self.near.odds if self.near else 1.0

    @property
    def _is_plain(self) -> bool:
        """Whether the density is just the sum of its parts, none of which is bent or cut off."""
        return self.model.manifold.is_euclidean and self.model.networks.degrees == DOF

    def _components(self) -> tuple[Array, Array, Array, Array]:
        """In a Euclidean space: the shares and means of all parts, the t's roots, and the kernels' widths."""
        model, charts = self.model, self.charts
        shares = [chart.shares for chart in charts]
        means = [model.manifold.embed(chart.base)[:, None] + chart.means for chart in charts]
        widths = np.empty((len(self.centre), 0, model.manifold.dim))
        if model.kernels and self.near:
            shares.append(self.near.weights)
            means.append(model.kernels.centres_of(self.near) * model.scale)
            widths = self.near.bandwidths[..., None] * model.scale
        if self.gates is not None:  # A cell holds so little that one Gaussian serves for its cdf.
            kept, shape = 1 - model.pooled.share, (*self.gates.shape, model.manifold.dim)
            shares[: len(charts)] = [kept * chart.shares for chart in charts]
            middles, spreads = (np.broadcast_to(part * model.scale, shape) for part in model.pooled.moments)
            shares, means = [*shares, model.pooled.share * self.gates], [*means, middles]
            widths = np.hstack([widths, spreads])
        return np.hstack(shares), np.hstack(means), np.hstack([chart.roots for chart in charts]), widths


@dataclass(frozen=True)
class _Parts:
    """One row's density: the networks' components and then the kernels, each in a chart of its own."""

    model: Any
    bases: Array
    mixture: TangentMixture  # Of one row. Its own base is not used.
    floors: Array  # One for each of the networks' components
    centres: Array  # The kernels', in the scaled embedding
    bandwidths: Array
    gates: Array | None  # The pooled kernels are too many to list, so those that are picked become parts.

    def propose(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent points, with the logarithms of their weights."""
        return self.weigh(rng.random(size), standard_draws(size, self.model.manifold.dim, _DOF, rng))

    def weigh(self, picks: Array, standard: Array) -> tuple[Array, Array]:
        """The same, from uniform numbers that pick the parts, and draws of the standard t."""
        edges, dim = self.mixture.shares[0].cumsum(), standard.shape[1]
        pooled = None if self.gates is None else self.model.pooled
        picks = picks * (edges[-1] + (pooled.share if pooled else 0))
        part = np.searchsorted(edges[:-1], picks, side="right")
        points, logs = self._weigh(part, standard, lambda squares: log_standard(squares, dim, np.inf))
        if pooled and len(at := np.flatnonzero(picks > edges[-1])):
            rows, widths = pooled.pick(self.gates, (picks[at] - edges[-1]) / pooled.share)
            bases, roots = (each[rows] for each in self.model.pooled_charts)
            roots, means = (roots * widths[:, None, None])[None], np.zeros((1, len(at), dim))
            mixture = TangentMixture(bases[:1], np.ones((1, len(at))), means, roots)
            picked = _Parts(self.model, bases, mixture, self.floors[:0], pooled.centres[rows], widths, None)
            points[at], logs[at] = picked._weigh(np.arange(len(at)), standard[at], pooled.log_shape)
        return points, logs

    def _weigh(
        self, part: Array, standard: Array, log_shape: Callable[[Array], Array]
    ) -> tuple[Array, Array]:
        """`log_shape` is a kernel's log-density, at squared distances in its widths."""
        manifold, dim = self.model.manifold, standard.shape[1]
        bases, squares = self.bases.take(part, axis=0), np.einsum("ij,ij->i", standard, standard)
        with np.errstate(all="ignore"):  # The tails reach where exp overflows.
            (points,), (v,), (valid,) = place(manifold, bases, self.mixture, part[None], standard, 1.0)
            volumes = manifold.volume_density(bases, v)
            floors = np.r_[self.floors, 1].take(part, mode="clip")
            logs = log_standard(squares, dim, self.mixture.dof) + np.log(np.minimum(volumes / floors, 1))
            if len(at := np.flatnonzero(part >= len(self.floors))):
                kernel = part[at] - len(self.floors)
                gaps = manifold.embed(points.take(at, axis=0)) / self.model.scale
                gaps -= self.centres.take(kernel, axis=0)
                spans = np.einsum("ij,ij->i", gaps, gaps) / self.bandwidths[kernel] ** 2
                logs[at] = log_shape(spans) + np.log(volumes[at])
        valid &= np.isfinite(logs) & ~manifold.is_atom(points)
        return points, np.where(valid, logs - log_standard(squares, dim, _DOF), -np.inf)


def _parts_of(local: MixtureDistribution) -> Iterator[_Parts]:
    if len(atoms := local.model.manifold.atoms) > 1:
        raise ValueError(
            f"the density learns only the total probability of the atoms {list(atoms)}; use sets"
        )
    for _, block in _blocks_of(local):
        yield from _parts_of_block(block)


def _blocks_of(local: MixtureDistribution) -> Iterator[tuple[slice, MixtureDistribution]]:
    rows = np.arange(len(local.centre))
    for block in blocks(len(rows), max(1, _ENTRIES_AT_ONCE // local.model.manifold.dim**2)):
        yield block, local.take(rows[block])


def _parts_of_block(local: MixtureDistribution) -> Iterator[_Parts]:
    model, manifold, near = local.model, local.model.manifold, local.near
    counts = [chart.shares.shape[1] for chart in local.charts]
    kept = 1.0 if local.gates is None else 1 - model.pooled.share
    groups = [
        (chart.base[:, None].repeat(count, axis=1), kept * chart.shares, chart.means, chart.roots)
        for chart, count in zip(local.charts, counts, strict=True)
    ]
    centres = bandwidths = np.empty((len(local.centre), 0))
    if model.kernels and near:
        centres, bandwidths = model.kernels.centres_of(near), near.bandwidths
        # A kernel's height allows for the embedding's stretch where it lay before its shift.
        bases, roots = kernel_charts(manifold, model.scale, model.kernels.centres[near.rows])
        roots *= bandwidths[..., None, None]
        groups.append(
            (bases, near.weights, manifold.log(bases, manifold.project(centres * model.scale)), roots)
        )
    bases, shares, means, roots = join_fields(groups, axis=1)
    mixtures = TangentMixture(local.centre, shares, means, roots, local.charts[0].dof)
    floors = local.floors.repeat(counts)
    for row in range(len(bases)):
        mixture = mixtures.take(np.array([row]))
        gates = None if local.gates is None else local.gates[row]
        yield _Parts(model, bases[row], mixture, floors, centres[row], bandwidths[row], gates)


@lru_cache(maxsize=4)
def _quasi_draws(n: int, dim: int) -> tuple[Array, Array]:
    """Quasi-Monte Carlo arguments for `_Parts.weigh`."""
    uniform = sobol(dim + 2, n, 0)
    radii = np.sqrt(_DOF / special.chdtri(_DOF, uniform[:, 1:2]))
    return uniform[:, 0], special.ndtri(uniform[:, 2:]) * radii
