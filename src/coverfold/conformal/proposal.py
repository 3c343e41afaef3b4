"""Where the points of an integral are drawn: a cover with heavy tails, which learns from its own points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Self

import numpy as np
from scipy import special

from coverfold.compute.arrays import Array
from coverfold.density.mixture import TangentMixture
from coverfold.manifolds.base import Manifold

_FIRST_DOF = 2.0  # Before the spread is known, reach far beyond the cover.
_FIRST_UNIFORM = 1 / 16
_KEPT_SHARE = 0.15  # So much of the old shares stays, in case a piece has not been hit yet.


@dataclass(frozen=True)
class Draw:
    """n points for each of m rows."""

    proposal: "Proposal"  # With the shares that the points really have.
    points: Array  # (m, n, *shape)
    valid: Array  # (m, n): false where a draw fell off its chart; its point is then a stand-in
    sources: Array  # (m, n): the component, counted over all charts; the uniform one is last
    coordinates: list[Array]  # (m, n, dim) in each chart
    log_stretch: list[Array]  # (m, n): coordinates per unit of volume; −inf outside the chart

    def log_density(self, where: Array) -> Array:
        """`(m, n)`: the proposal's log-density by volume, which is right only on the mask `where`."""
        manifold = self.proposal.manifold
        terms = [
            chart.log_density(v, manifold.tangent_periods, where) + stretch
            for chart, v, stretch in zip(
                self.proposal.charts, self.coordinates, self.log_stretch, strict=True
            )
        ]
        if self.proposal.uniform.any():
            with np.errstate(divide="ignore"):
                terms.append(np.log(self.proposal.uniform / manifold.volume)[:, None])
        return reduce(np.logaddexp, terms)


@dataclass(frozen=True)
class Proposal:
    """For each row, Student t's in some charts and, on a compact manifold, a share of uniform points."""

    manifold: Manifold
    charts: tuple[TangentMixture, ...]
    uniform: Array  # (m,); for sets that are nearly the whole manifold

    @classmethod
    def over(cls, manifold: Manifold, cover: Sequence[TangentMixture]) -> Self:
        """A first, wide proposal."""
        uniform = _FIRST_UNIFORM if _wants_uniform(manifold) else 0.0
        scale = (1 - uniform) / sum(chart.shares.sum(axis=1, keepdims=True) for chart in cover)
        charts = tuple(
            TangentMixture(
                chart.base, chart.shares * scale, chart.means.copy(), _usable_roots(chart), _FIRST_DOF
            )
            for chart in cover
        )
        return cls(manifold, charts, np.full(len(cover[0].base), uniform))

    def take(self, rows: Array) -> Self:
        """The proposals of some rows."""
        return replace(
            self, charts=tuple(chart.take(rows) for chart in self.charts), uniform=self.uniform[rows]
        )

    def put(self, rows: Array, other: Self) -> None:
        """Overwrite the components of some rows."""
        self.uniform[rows] = other.uniform
        for mine, theirs in zip(self.charts, other.charts, strict=True):
            mine.shares[rows], mine.means[rows], mine.roots[rows] = theirs.shares, theirs.means, theirs.roots

    def narrowed(self) -> Self:
        """The same components with lighter tails, for use once they fit."""
        return replace(
            self, charts=tuple(replace(chart, dof=self.manifold.dim + 2.0) for chart in self.charts)
        )

    def draw(self, n: int, seed: int, *, evenly: bool = True) -> Draw:
        """n points a row, a power of two: evenly spread, or else independent within each component.

        Each component takes a run of the same standard points, so a row's points depend on that row alone.
        """
        manifold, m = self.manifold, len(self.uniform)
        shares = np.concatenate([*(chart.shares for chart in self.charts), self.uniform[:, None]], axis=1)
        counts = np.diff(np.rint(np.cumsum(shares, axis=1) * n).astype(np.int64), axis=1, prepend=0)
        sources = np.repeat(np.tile(np.arange(shares.shape[1]), m), counts.ravel()).reshape(m, n)
        standard = (even_draws if evenly else _random_draws)(manifold.dim, self.charts[0].dof, n, seed)
        starts = np.cumsum([0, *(chart.shares.shape[1] for chart in self.charts)])
        charts = tuple(
            replace(chart, shares=counts[:, start:stop] / n)
            for chart, start, stop in zip(self.charts, starts, starts[1:], strict=False)
        )
        owners = np.repeat(np.arange(len(starts)), np.diff(starts, append=starts[-1] + 1))[sources]
        with np.errstate(all="ignore"):  # The tails reach where exp overflows.
            points, v, valid = self._from_charts(sources, owners, standard)
            if counts[:, -1].any():
                rows, columns = np.nonzero(owners == len(charts))
                points[rows, columns] = manifold.sample_uniform(counts[:, -1].max(), seed)[n - 1 - columns]
                valid[rows, columns] = True
            located = [self._locate(chart, points, v, owners != c) for c, chart in enumerate(charts)]
        for c, (_, stretch) in enumerate(located):
            valid &= (owners != c) | (stretch > -np.inf)
        rows, columns = np.nonzero(~valid)
        points[rows, columns] = charts[0].base[rows]
        proposal = replace(self, charts=charts, uniform=counts[:, -1] / n)
        return Draw(proposal, points, valid, sources, [v for v, _ in located], [s for _, s in located])

    def _from_charts(self, sources: Array, owners: Array, standard: Array) -> tuple[Array, Array, Array]:
        """The points, their coordinates in their own charts, and which of them count."""
        manifold, rows = self.manifold, np.arange(len(sources))[:, None]
        parts = ("shares", "means", "roots")
        joined = (np.concatenate([getattr(chart, part) for chart in self.charts], axis=1) for part in parts)
        mixture = TangentMixture(self.charts[0].base, *joined)
        components = np.minimum(sources, mixture.shares.shape[1] - 1)
        v, valid = mixture.place(components, standard), np.ones(sources.shape, bool)
        for a, period in enumerate(manifold.tangent_periods):
            if period < np.inf:
                valid &= (
                    abs(v[..., a] - np.take_along_axis(mixture.means[..., a], components, 1)) < period / 2
                )
                v[..., a] -= period * np.rint(v[..., a] / period)
        bases = np.stack([chart.base for chart in self.charts], axis=1)
        if len(self.charts) > 1:
            bases = bases[rows, np.minimum(owners, len(self.charts) - 1)]
        points = manifold.exp(bases, v)
        if not np.isfinite(points).all():
            valid &= np.isfinite(points).reshape(*sources.shape, -1).all(axis=2)
            points[~valid] = np.broadcast_to(bases, points.shape)[~valid]
        return points, v, valid

    def _locate(self, chart: TangentMixture, points: Array, v: Array, foreign: Array) -> tuple[Array, Array]:
        """Coordinates and log-stretch in one chart, given the coordinates `v` of its own points."""
        base = chart.base[:, None]
        if len(columns := np.flatnonzero(foreign.any(axis=0))):
            span, v = slice(columns[0], columns[-1] + 1), v.copy()
            v[:, span] = np.where(
                foreign[:, span, None], self.manifold.log(base, points[:, span]), v[:, span]
            )
        density = self.manifold.volume_density(base, v)
        return v, np.where((density > 0) & (density < np.inf), -np.log(density), -np.inf)

    def refitted(self, draw: Draw, weights: Array, log_density: Array) -> Self:
        """A step of EM towards the weighted points. Each row's `weights` sum to 1."""
        manifold = self.manifold
        with np.errstate(divide="ignore", invalid="ignore"):
            log_factors = np.where(weights > 0, np.log(weights) - log_density, -np.inf)
        moments = [
            chart.moments(v, log_factors + stretch, manifold.tangent_periods)
            for chart, v, stretch in zip(
                draw.proposal.charts, draw.coordinates, draw.log_stretch, strict=True
            )
        ]
        mass, square, first, second = (np.concatenate(part, axis=1) for part in zip(*moments, strict=True))
        shift, stretch = _shrunk_fit(mass, square, first, second, 1 / (weights**2).sum(axis=1, keepdims=True))
        charts, start = [], 0
        for chart in self.charts:
            own = slice(start, start := start + chart.shares.shape[1])
            shares = _KEPT_SHARE * chart.shares + (1 - _KEPT_SHARE) * mass[:, own]
            means = chart.means + (chart.roots @ shift[:, own, :, None])[..., 0]
            charts.append(replace(chart, shares=shares, means=means, roots=chart.roots @ stretch[:, own]))
        uniform = np.where(self.uniform > 0, np.maximum(1 - mass.sum(axis=1), 0), 0)
        return replace(
            self, charts=tuple(charts), uniform=_KEPT_SHARE * self.uniform + (1 - _KEPT_SHARE) * uniform
        )


def _shrunk_fit(
    mass: Array, square: Array, first: Array, second: Array, points: Array
) -> tuple[Array, Array]:
    """Each component's new mean and root in its whitened coordinates, changed only beyond their noise."""
    dim, tiny = first.shape[-1], 1e-100
    mass = mass + tiny
    count = np.minimum(mass**2 / (square + tiny), mass * points) + tiny
    mean, raw = first / mass[..., None], second / mass[..., None, None]
    size, offset = np.einsum("mkii->mk", raw), (mean**2).sum(axis=2)
    # James and Stein's shrinkage, for the mean and then for the shape.
    noise = 2 * np.maximum(size - offset, 0) / np.maximum(count - 1, tiny)
    trust = np.where(count > 3, np.maximum(1 - noise / (offset + tiny), 0), 0)
    shift = trust[..., None] * mean
    covariance = raw - (trust * (2 - trust))[..., None, None] * mean[..., :, None] * mean[..., None, :]
    variance = np.maximum(np.einsum("mkii->mk", covariance) / dim, 1e-8)
    shape = covariance / variance[..., None, None] - np.eye(dim)
    trust = np.clip(
        1 - 1.5 * dim * (dim + 1) / count / ((shape**2).sum(axis=(2, 3)) + tiny), 0, count / (count + dim)
    )
    # Points uniform in a ball of radius R have variance R²/(dim + 2), and R²/dim samples its edge best.
    variance *= 1 + 2 / dim
    # With few points a component follows the others; with none at all, it stays as it is.
    overall = ((count * np.log(variance)).sum(axis=1) / (count.sum(axis=1) + 0.1))[:, None]
    spread = np.exp((count * np.log(variance) + 2 * overall) / (count + 2) / 2)
    return shift, spread[..., None, None] * np.linalg.cholesky(np.eye(dim) + trust[..., None, None] * shape)


def _wants_uniform(manifold: Manifold) -> bool:
    """In one or two dimensions a chart's tails reach everywhere, and random points would only add noise."""
    if manifold.dim <= 2 or manifold.volume == np.inf:
        return False
    try:
        manifold.sample_uniform(1, 0)
    except NotImplementedError:
        return False
    return True


def _usable_roots(chart: TangentMixture) -> Array:
    """Roots in which padding, or a set with no width, divides nothing by zero."""
    roots = np.where(chart.shares[..., None, None] > 0, chart.roots, 0.0)
    diagonal = np.einsum("mkii->mki", roots)
    diagonal[~(diagonal > 0)] = 1e-150
    return roots


@lru_cache(maxsize=128)
def even_draws(dim: int, dof: float, n: int, seed: int) -> Array:
    """Standard Student t draws from Sobol points, whose first coordinate sets the radius."""
    from scipy.stats import qmc

    cube = qmc.Sobol(dim + (dim > 2), rng=seed).random(n) + 2.0**-31
    if dim == 1:
        return special.stdtrit(dof, cube)
    if dim == 2:
        directions = np.c_[np.cos(2 * np.pi * cube[:, 1]), np.sin(2 * np.pi * cube[:, 1])]
    else:
        directions = special.ndtri(cube[:, 1:])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions * np.sqrt(dim * special.fdtri(dim, dof, cube[:, :1]))


def _random_draws(dim: int, dof: float, n: int, seed: int) -> Array:
    rng = np.random.default_rng([seed, 1])
    return rng.standard_normal((n, dim)) * np.sqrt(dof / rng.chisquare(dof, (n, 1)))
