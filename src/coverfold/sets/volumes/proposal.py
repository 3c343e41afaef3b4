"""The proposal for importance sampling: a mixture of Student t's, refitted to its own weighted points.

It starts from the mixtures that `Shapes.cover` gives, each of which lies in a tangent chart of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, join_fields, safe_root
from coverfold.learners.mixture import TangentMixture, standard_draws
from coverfold.manifolds.base import Manifold
from coverfold.scores.drawing import place
from coverfold.sets.volumes import qmc

_FIRST_DOF = 2.0  # Until the spread is known, the tails are very heavy.
_DEFENSIVE = 1 / 4  # The first share of each chart's last component, which is wide and is never refitted.
_UNIFORM = 1 / 16
_KEPT = 1 / 4  # This part of the first shares always stays, in case a piece has not been hit yet.
_SINGLE_DOF = 20.0  # Around a set that is nearly an ellipsoid, light tails put more points near its edge.


@dataclass(frozen=True)
class Draw:
    """n points for each of m rows."""

    proposal: "Proposal"  # With the shares that the points really have.
    points: Array  # (m, n, *shape)
    valid: Array  # (m, n): false where a draw fell off its chart; its point is then a placeholder
    counts: Array  # (m, components + 1): how many points come from each component in turn, then uniformly
    coordinates: list[Array]  # (m, n, dim) in each chart
    log_jacobians: list[Array]  # (m, n): coordinates per unit of volume; −inf outside the chart

    def take(self, rows: Array) -> "Draw":
        """The draws of some rows."""
        by_chart = ([part[rows] for part in parts] for parts in (self.coordinates, self.log_jacobians))
        return Draw(
            self.proposal.take(rows), self.points[rows], self.valid[rows], self.counts[rows], *by_chart
        )

    def log_density(self) -> Array:
        """`(m, n)`: the proposal's log-density by volume."""
        manifold = self.proposal.manifold
        with np.errstate(all="ignore"):
            each = zip(self.proposal.charts, self.coordinates, self.log_jacobians, strict=True)
            terms = [chart.log_density(v, manifold.tangent_periods) + jacobian for chart, v, jacobian in each]
            if self.proposal.uniform.any():
                terms.append(np.log(self.proposal.uniform / manifold.volume)[:, None])
            return reduce(np.logaddexp, terms)


@dataclass(frozen=True)
class Proposal:
    """For each row, Student t's in some charts, and perhaps a share of points uniform on the manifold."""

    manifold: Manifold
    charts: tuple[TangentMixture, ...]
    uniform: Array  # (m,)
    first_shares: Array  # (m, components + 1)

    @classmethod
    def over(cls, manifold: Manifold, mixtures: Sequence[TangentMixture]) -> Self:
        """A first, wide proposal."""
        uniform = np.full(len(mixtures[0].base), _UNIFORM if _wants_uniform(manifold) else 0.0)
        scale = (1 - uniform) / sum(total(chart.shares) for chart in mixtures)
        charts = tuple(
            _with_defensive(replace(chart, shares=chart.shares * scale[:, None])) for chart in mixtures
        )
        return cls(manifold, charts, uniform, np.column_stack([*(chart.shares for chart in charts), uniform]))

    @classmethod
    def single(cls, manifold: Manifold, chart: TangentMixture) -> Self:
        """A proposal of one component, which is known to fit."""
        first = cls.over(manifold, [chart]).with_lighter_tails(_SINGLE_DOF)
        return first._with_shares(_KEPT * first.first_shares + (1 - _KEPT) * np.array([1, 0, 0]))

    def take(self, rows: Array) -> Self:
        """The proposals of some rows."""
        charts = tuple(chart.take(rows) for chart in self.charts)
        return replace(self, charts=charts, uniform=self.uniform[rows], first_shares=self.first_shares[rows])

    def put(self, rows: Array, other: Self) -> None:
        """Overwrite the components of some rows."""
        self.uniform[rows] = other.uniform
        for mine, theirs in zip(self.charts, other.charts, strict=True):
            mine.shares[rows], mine.means[rows], mine.roots[rows] = theirs.shares, theirs.means, theirs.roots

    def with_lighter_tails(self, dof: float | None = None) -> Self:
        """The same components with more degrees of freedom, for use once they fit."""
        return replace(
            self, charts=tuple(replace(c, dof=dof or self.manifold.dim + 2.0) for c in self.charts)
        )

    def draw(self, n: int, seed: int, *, quasi: bool = True) -> Draw:
        """n points a row: quasi-Monte Carlo, or else independent within each component.

        Each component takes a run of the same standard points, so a row's points depend on that row alone.
        """
        manifold, dof = self.manifold, self.charts[0].dof
        shares = np.column_stack([*(chart.shares for chart in self.charts), self.uniform])
        counts = np.diff(np.rint(np.cumsum(shares, axis=1) * n).astype(np.int64), axis=1, prepend=0)
        owners = _runs(np.add.reduceat(counts, self._starts, axis=1))
        if quasi:
            standard = qmc.directions(manifold.dim, n, seed)
            radii = qmc.radii(manifold.dim, dof, counts, seed)
        else:
            standard = standard_draws(n, manifold.dim, dof, np.random.default_rng([seed, 1]))
            radii = np.ones(owners.shape)
        with np.errstate(all="ignore"):  # The tails reach where exp overflows.
            points, v, valid = self._from_charts(counts, owners, standard, radii)
            if counts[:, -1].any():
                rows, columns = np.nonzero(owners == len(self.charts))
                points[rows, columns] = manifold.sample_uniform(counts[:, -1].max(), seed)[n - 1 - columns]
                valid[rows, columns] = True
            located = [self._locate(chart, points, v, owners != c) for c, chart in enumerate(self.charts)]
        for c, (_, jacobian) in enumerate(located):
            valid &= (owners != c) | (jacobian > -np.inf)
        valid &= ~manifold.is_atom(points)
        rows, columns = np.nonzero(~valid)
        points[rows, columns] = self.charts[0].base[rows]
        coordinates, jacobians = map(list, zip(*located, strict=True))
        return Draw(self._with_shares(counts / n), points, valid, counts, coordinates, jacobians)

    def refitted(self, draw: Draw, weights: Array, log_density: Array) -> Self:
        """A step of EM towards the weighted points. Each row's `weights` sum to 1."""
        log_factors = np.where(weights > 0, np.log(weights) - log_density, -np.inf)
        each = zip(draw.proposal.charts, draw.coordinates, draw.log_jacobians, strict=True)
        periods = self.manifold.tangent_periods
        moments = [chart.moments(v, log_factors + jacobian, periods) for chart, v, jacobian in each]
        mass, square, first, second = join_fields(moments, axis=1)
        uniform = np.where(self.uniform > 0, np.maximum(1 - total(mass), 0), 0)
        shares = np.c_[mass, uniform] / (total(mass) + uniform)[:, None]
        defensive = self._starts[1:] - 1
        count = np.minimum(mass**2 / (square + 1e-100), mass / (weights**2).sum(axis=1, keepdims=True))
        count[:, defensive] = 0
        shift, stretch = _shrunk_fit(count, mass, first, second)
        stretch[:, defensive] = np.eye(self.manifold.dim)
        changes = zip(self.charts, self._by_chart(shift), self._by_chart(stretch), strict=True)
        charts = tuple(
            replace(c, means=c.means + (c.roots @ move[..., None])[..., 0], roots=c.roots @ root)
            for c, move, root in changes
        )
        return replace(self, charts=charts)._with_shares(_KEPT * self.first_shares + (1 - _KEPT) * shares)

    @property
    def _starts(self) -> Array:
        return np.cumsum([0, *(chart.shares.shape[1] for chart in self.charts)])

    def _by_chart(self, values: Array) -> list[Array]:
        return np.split(values, self._starts[1:], axis=1)[:-1]

    def _with_shares(self, shares: Array) -> Self:
        parts = zip(self.charts, self._by_chart(shares), strict=True)
        return replace(self, charts=tuple(replace(c, shares=own) for c, own in parts), uniform=shares[:, -1])

    def _from_charts(
        self, counts: Array, owners: Array, standard: Array, radii: Array
    ) -> tuple[Array, Array, Array]:
        """`place`, for the runs of all charts. `owners` gives each point's chart."""
        parts = ("shares", "means", "roots")
        shares, means, roots = (np.concatenate([getattr(c, part) for c in self.charts], 1) for part in parts)
        mixture = TangentMixture(self.charts[0].base, shares, means, roots)
        bases = np.stack([chart.base for chart in self.charts], axis=1)
        if len(self.charts) > 1:
            bases = bases[np.arange(len(counts))[:, None], np.minimum(owners, len(self.charts) - 1)]
        components = np.minimum(_runs(counts), shares.shape[1] - 1)
        return place(self.manifold, bases, mixture, components, standard, radii)

    def _locate(self, chart: TangentMixture, points: Array, v: Array, foreign: Array) -> tuple[Array, Array]:
        """Coordinates and log-Jacobians in one chart, given the coordinates `v` of its own points."""
        base = chart.base[:, None]
        if len(columns := np.flatnonzero(foreign.any(axis=0))):
            span, v = slice(columns[0], columns[-1] + 1), v.copy()
            np.copyto(v[:, span], self.manifold.log(base, points[:, span]), where=foreign[:, span, None])
        density = self.manifold.volume_density(base, v)
        return v, np.where((density > 0) & (density < np.inf), -np.log(density), -np.inf)


def total(values: Array) -> Array:
    """The sum over components, in order, so that padding cannot change its rounding."""
    return np.cumsum(values, axis=1)[:, -1]


def _runs(counts: Array) -> Array:
    """For each row, 0 repeated as often as its first count says, then 1, and so on."""
    labels = np.tile(np.arange(counts.shape[1]), len(counts))
    return np.repeat(labels, counts.ravel()).reshape(len(counts), -1)


def _wants_uniform(manifold: Manifold) -> bool:
    """In one or two dimensions a chart's tails reach everywhere, and random points would only add noise."""
    if manifold.dim <= 2 or manifold.volume == np.inf:
        return False
    try:
        manifold.sample_uniform(1, 0)
    except NotImplementedError:
        return False
    return True


def moments_of(chart: TangentMixture) -> tuple[Array, Array]:
    """The mean and covariance of each row's mixture, with its components taken as Gaussians."""
    means, roots = _unpadded(chart)
    weights = (chart.shares / np.maximum(total(chart.shares)[:, None], 1e-300))[..., None]
    middle = total(weights * means)
    offsets = (means - middle[:, None])[..., None]
    squares = roots @ roots.swapaxes(2, 3) + offsets * offsets.swapaxes(2, 3)
    return middle, total(weights[..., None] * squares)


def _unpadded(chart: TangentMixture) -> tuple[Array, Array]:
    used = chart.shares > 0
    means = np.where(used[..., None], chart.means, 0.0)
    roots = np.where(used[..., None, None], chart.roots, 0.0)
    diagonal = np.einsum("mkii->mki", roots)
    diagonal[~(diagonal > 0)] = 1e-150  # Neither padding nor a set with no width may divide by zero.
    return means, roots


def _with_defensive(chart: TangentMixture) -> TangentMixture:
    """The mixture with heavy tails, and a defensive component that spans the rest to find what they miss."""
    (means, roots), (middle, covariance) = _unpadded(chart), moments_of(chart)
    root = (1 + 2 / means.shape[2]) * safe_root(covariance)[:, None]
    shares = np.c_[(1 - _DEFENSIVE) * chart.shares, _DEFENSIVE * total(chart.shares)]
    means, roots = np.concatenate([means, middle[:, None]], axis=1), np.concatenate([roots, root], axis=1)
    return TangentMixture(chart.base, shares, means, roots, _FIRST_DOF)


def _shrunk_fit(count: Array, mass: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Each component's new mean and root in its whitened coordinates, changed only beyond their noise."""
    dim, tiny = first.shape[-1], 1e-100
    mean, raw = first / (mass[..., None] + tiny), second / (mass[..., None, None] + tiny)
    size, offset = np.einsum("mkii->mk", raw), (mean**2).sum(axis=2)
    # James–Stein shrinkage towards the old component, first for the mean and then for the shape.
    noise = 2 * np.maximum(size - offset, 0) / np.maximum(count - 1, tiny)
    trust = np.where(count > 3, np.maximum(1 - noise / (offset + tiny), 0), 0)
    shift = trust[..., None] * mean
    covariance = raw - (trust * (2 - trust))[..., None, None] * mean[..., :, None] * mean[..., None, :]
    variance = np.maximum(np.einsum("mkii->mk", covariance) / dim, 1e-8)
    shape = covariance / variance[..., None, None] - np.eye(dim)
    noise = 1.5 * dim * (dim + 1) / (count + tiny)
    trust = np.clip(1 - noise / ((shape**2).sum(axis=(2, 3)) + tiny), 0, count / (count + dim))
    # Points uniform in a ball of radius R have variance R²/(dim + 2), and R²/dim samples its edge best.
    growth = count * np.log(variance * (1 + 2 / dim))
    # With few points of its own, a component follows the others.
    overall = (total(growth) / (total(count) + 0.1))[:, None]
    spread = np.exp((growth + 2 * overall) / (count + 2) / 2)
    return shift, spread[..., None, None] * np.linalg.cholesky(np.eye(dim) + trust[..., None, None] * shape)
