"""A density that was learnt on latent points, folded back onto responses that have edges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import inf, prod
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, logsumexp, ndtri, softmax

from coverfold.compute.arrays import Array, join_fields, safe_root
from coverfold.learners.mixture import Sites, TangentMixture, log_standard
from coverfold.learners.unfolding import NumberMap, Unfolding
from coverfold.manifolds import Manifold, edges
from coverfold.scores.distribution import LocalDistribution, Numbers
from coverfold.scores.drawing import sobol

_MOST_REDRAWS = 16
_CELL_POINTS, _KEPT_DRAWS = 256, 512
_RAYS = 512
_BROAD = 1.3  # The Weibull shape with which a cell past an edge is integrated
_GRID = np.linspace(-4.8, 4.8, 13)
_NORMAL = ndtri(np.linspace(0.05, 0.95, 10))


@dataclass(frozen=True, eq=False)
class LocalFolded(LocalDistribution):
    """A block of rows. Its score is the latent one, so that coverage is even whatever the level."""

    manifold: Manifold  # The support
    unfolding: Unfolding
    latent: Any  # A `LocalDistribution` that has `charts`
    predicted: Array | None
    edge_bonuses: tuple[float, ...] = (0.0,)  # By the number of edges that a point lies on

    @cached_property
    def centre(self) -> Array:  # type: ignore[override]
        """Someone else's predictions, or else the mean."""
        return self.mean if self.predicted is None else self.predicted

    @cached_property
    def mean(self) -> Array:
        """The mean of the response itself, in its embedding."""
        points, weights = self._nodes(self.latent.charts, is_shifted=self.predicted is None)
        weights = weights.reshape(len(points), 1, -1)
        embedded = self.manifold.embed(points).reshape(*weights.shape[::2], -1)
        return self.manifold.project((weights @ embedded)[:, 0] / weights.sum(axis=2))

    def score(self, points: Array) -> Array:
        scores = self.latent.score(self.unfolding.unfold(points)[0])
        return np.asarray(
            scores + np.take(self.edge_bonuses, self.unfolding.count_edges(points), mode="clip")
        )

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        """A Gaussian for each folded component."""
        charts = self.latent.cover(thresholds - self._most_gained)
        (points, weights), base = self._nodes(charts), self.mean
        v = np.nan_to_num(self.manifold.log(base[:, None, None], points))
        shares = weights.sum(axis=2)
        weights = weights[..., None] / shares[..., None, None]
        means = (weights * v).sum(axis=2)
        offsets = v - means[:, :, None]
        covariances = (weights * offsets).mT @ offsets
        # A component that lies within a face has no width across it.
        overall = (shares[..., None] * (np.einsum("mkii->mki", covariances) + means**2)).sum(axis=1)
        room = 1e-5 * overall + (1e-9 * abs(v).max(axis=(1, 2))) ** 2 + 1e-200
        roots = safe_root(covariances + room[:, None, :, None] * np.eye(self.manifold.dim))
        shares = shares / shares.sum(axis=1, keepdims=True)
        sites = [self._folded(chart.sites) for chart in charts if chart.sites]
        # What a set holds of a face has no volume, so only a site can find it.
        if len(self.edge_bonuses) > 1:
            sites += [self._rim(chart, thresholds, np.sqrt(overall) / 4) for chart in self.latent.charts]
        joined = Sites(*join_fields(sites, axis=1)) if sites else None
        return [TangentMixture(base, shares, means, roots, sites=joined)]

    def take(self, rows: Array) -> Self:
        predicted = None if self.predicted is None else self.predicted[rows]
        taken = replace(self, latent=self.latent.take(rows), predicted=predicted)
        known = vars(self).keys() & {"centre", "mean", "profile"}
        vars(taken).update({name: vars(self)[name][rows] for name in known})
        return taken

    def log_likelihood(self, points: Array) -> Array:
        logs = self._log_masses(points, 1)
        has_cell = edges.whole_axes(self.manifold).any() | (self.unfolding.count_edges(points) > 0)
        if len(rows := np.flatnonzero(has_cell)):
            logs[rows] = self.take(rows)._log_masses(points[rows], _CELL_POINTS)
        if edges.lines_of(self.manifold):  # Only the end of a number can cut probability off.
            kept = self.unfolding.fold(self.latent.sample(_KEPT_DRAWS, [0] * len(points)))[1].mean(axis=1)
            logs -= np.log(np.maximum(kept, 1 / _KEPT_DRAWS))
        return logs

    def sample(self, n: int, seeds: Sequence[int]) -> Array:
        points, valid = self.unfolding.fold(self.latent.sample(n, seeds))
        for turn in range(1, _MOST_REDRAWS):
            if not len(rows := np.flatnonzero(~valid.all(axis=1))):
                break
            own = [seeds[row] ^ turn * 0x9E3779B97F4A7C15 for row in rows.tolist()]
            again, is_valid = self.unfolding.fold(self.latent.take(rows).sample(n, own))
            at, draws = np.nonzero(~valid[rows])
            points[rows[at], draws], valid[rows[at], draws] = again[at, draws], is_valid[at, draws]
        return edges.nearest(self.manifold, points)

    def weighted_points(self, count: int) -> Iterator[tuple[Array, Array]]:
        for latent, weights in self.latent.weighted_points(count):
            points, valid = self.unfolding.fold(latent)
            kept = valid | ~valid.any()
            yield edges.nearest(self.manifold, points[kept]), weights[kept] / weights[kept].sum()

    def _log_masses(self, points: Array, count: int) -> Array:
        """The latent density over each point's cell, from so many points of it."""
        uniform = sobol(prod(self.manifold.shape), count, 0)
        cells, log_weights = self.unfolding.unfold(points[:, None], uniform, _BROAD)
        scores = self.latent.score(cells)  # Within a row, they differ as the log-densities do.
        best = np.arange(len(points)), scores.argmax(axis=1)
        totals = logsumexp(scores + log_weights, axis=1) - np.log(count)
        return np.asarray(self.latent.log_likelihood(cells[best]) - scores[best] + totals)

    @property
    def _most_gained(self) -> Array | float:
        """About the most by which the score exceeds the latent one."""
        return max(self.edge_bonuses)

    def _rim(self, chart: TangentMixture, thresholds: Array, widths: Array) -> Sites:
        """The furthest points of each set along rays from the latent components."""
        space, uniform = self.unfolding.latent, sobol(self.manifold.dim + 1, _RAYS, 0)
        sums = np.sqrt(chart.shares).cumsum(axis=1)
        picks = (uniform[:, :1] * sums[:, None, -1:] > sums[:, None, :-1]).sum(axis=2)
        directions = ndtri(uniform[:, 1:])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)

        def at(radii: Array) -> Array:
            steps = chart.place(picks, directions, radii)
            return self.unfolding.fold(space.exp(chart.base[:, None], steps))[0]

        radii = np.zeros(picks.shape)
        for step in 2.0 ** np.arange(2, -5, -1):
            radii += step * (
                self.score(edges.nearest(self.manifold, at(radii + step))) >= thresholds[:, None]
            )
        return Sites(at(radii), widths[:, None].repeat(_RAYS, axis=1))

    def _folded(self, sites: Sites) -> Sites:
        ahead = self.unfolding.latent.exp(sites.points, sites.widths)
        points, ahead = self.unfolding.fold(sites.points)[0], self.unfolding.fold(ahead)[0]
        widths = np.nan_to_num(abs(self.manifold.log(points, ahead)))
        return Sites(points, widths * sites.widths.any(axis=2, keepdims=True))

    def _nodes(self, charts: Sequence[TangentMixture], *, is_shifted: bool = False) -> tuple[Array, Array]:
        """A quadrature of each latent component, folded: points `(m, K, n, *shape)`, and their weights."""
        space, latent, weights = self.unfolding.latent, [], []
        for chart in charts:
            standard, own = _quadrature(space.dim, chart.dof)
            steps = chart.means[:, :, None] + standard @ chart.roots.mT
            latent.append(space.exp(chart.base[:, None, None], steps))
            weights.append(chart.shares[..., None] * own)
        places, shares = np.concatenate(latent, axis=1), np.concatenate(weights, axis=1)
        if space.is_euclidean and is_shifted:  # The latent mean also knows of any kernels.
            flat = shares.reshape(len(shares), 1, -1)
            middle = (flat @ places.reshape(*flat.shape[::2], -1))[:, 0] / flat.sum(axis=2)
            places += (self.latent.centre - middle.reshape(-1, *space.shape))[:, None, None]
        points, valid = self.unfolding.fold(places)
        return points, shares * np.where(valid, 1, 1e-9) + 1e-30


@dataclass(frozen=True, eq=False)
class LocalFoldedNumber(LocalFolded):
    """A single number. Its score follows its own density, which gives the shortest sets."""

    def score(self, points: Array) -> Array:
        latent, log_slopes = self.unfolding.unfold(points)
        return np.asarray(self.latent.score(latent) + log_slopes - self.profile[:, 1:])

    @cached_property
    def numbers(self) -> "FoldedNumbers":
        return FoldedNumbers(self._map, self.latent.numbers, len(self.latent.centre))

    def log_likelihood(self, points: Array) -> Array:
        latent, log_slopes = self.unfolding.unfold(points)
        logs = self.latent.log_likelihood(latent) + log_slopes - self.numbers.log_kept[:, 0]
        if not self._map.manifold.is_whole:
            return np.asarray(logs)
        masses = log_between(*self.numbers.log_odds(points.reshape(-1, 1)))[:, 0]
        return np.where(masses > np.log(1e-3), masses, logs)  # A small mass is lost in the cdf's error.

    @property
    def _map(self) -> NumberMap:
        return self.unfolding.maps[0]  # type: ignore[return-value]

    @property
    def _most_gained(self) -> Array:
        return self.profile[:, 0] - self.profile[:, 1]

    @cached_property
    def profile(self) -> Array:
        """`(m, 2)`: what the warp's slope adds to the score at a row's peak, and at the edge of its 90% set.

        It takes the latent density for a Gaussian.
        """
        warp, charts = self._map.warp, self.latent.charts
        if warp.is_identity:
            return np.zeros((len(charts[0].base), 2))
        parts = [(c.shares, c.base[:, None] + c.means[..., 0], c.roots[..., 0, 0]) for c in charts]
        shares, means, widths = join_fields(parts, axis=1)
        shares = shares / shares.sum(axis=1, keepdims=True)
        mean = (shares * means).sum(axis=1, keepdims=True)
        spread = np.sqrt((shares * (widths**2 + (means - mean) ** 2)).sum(axis=1, keepdims=True))
        slopes = warp.log_slope(warp.inverse((mean + spread * _NORMAL).clip(*self._map.cuts)))
        logs = np.sort(slopes - _NORMAL**2 / 2)
        return np.c_[logs[:, -1], logs[:, :2].mean(axis=1) + _NORMAL[0] ** 2 / 2]


class FoldedNumbers:
    """Latent numbers, cut off at the ends and warped back."""

    def __init__(self, own: NumberMap, latent: Numbers, rows: int) -> None:
        self._line, self._warp, self._latent = own.manifold, own.warp, latent
        self._low, self._high = (
            np.full((rows, 1), cut) if abs(cut) == inf else latent.log_odds(np.full((rows, 1), cut))[0]
            for cut in own.cuts
        )
        self._high = np.maximum(self._high, self._low + 1e-9)

    @property
    def log_kept(self) -> Array:
        """`(m, 1)`: the logarithm of the latent probability between the ends."""
        return log_between(self._low, self._high)

    @property
    def beyond(self) -> Array:
        """`(m, 2)`: the latent probability past each end."""
        return np.asarray(expit(np.c_[self._low, -self._high]))

    def log_odds(self, values: Array) -> tuple[Array, Array]:
        if not self._line.is_whole:
            return (odds := self._log_odds(values)), odds
        return self._log_odds(np.ceil(values) - 0.5), self._log_odds(np.floor(values) + 0.5)

    def quantiles(self, log_odds: Array) -> Array:
        shares = log_expit(-log_odds), log_expit(log_odds)
        below, above = (
            np.logaddexp(shares[0] + log_expit(way * self._low), shares[1] + log_expit(way * self._high))
            for way in (1, -1)
        )
        values = self._warp.inverse(self._latent.quantiles(below - above))
        return np.clip(
            np.ceil(values - 0.5) + 0.0 if self._line.is_whole else values, self._line.low, self._line.high
        )

    def _log_odds(self, values: Array) -> Array:
        odds = self._latent.log_odds(self._warp.forward(values))[1].clip(self._low, self._high)
        return log_between(self._low, odds) - log_between(odds, self._high)


def log_between(low: Array, high: Array) -> Array:
    """The logarithm of the difference between two probabilities, from their log-odds."""
    with np.errstate(all="ignore"):
        logs = log_expit(high) + log_expit(-low) + np.log(-np.expm1(low - high))
    return np.where(low < high, logs, -np.inf)


@lru_cache(maxsize=16)
def _quadrature(dim: int, dof: float) -> tuple[Array, Array]:
    """Nodes `(n, dim)` and weights for a standard Student t, symmetric about zero."""
    if dim == 1:
        return _GRID[:, None], softmax(log_standard(_GRID**2, 1, dof))
    half = ndtri(sobol(dim, max(16, 2 ** dim.bit_length()), 0))
    half = np.linalg.qr(half)[0] * np.sqrt(len(half) * (1 + 2 / max(dof - 2, 1)))  # With the t's covariance
    return np.r_[half, -half], np.full(2 * len(half), 0.5 / len(half))
