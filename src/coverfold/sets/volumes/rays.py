"""The volumes of sets that are mostly star-shaped, from the lengths of rays to their edges.

In many dimensions, nearly all of a set's volume lies in a thin shell, which random points seldom hit. A ray
finds the edge in a few steps. A place on a ray is given by its depth, which is dim times the logarithm of its
radius, and so is the logarithm of a volume.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import softmax

from coverfold.compute.arrays import Array, safe_root
from coverfold.learners.mixture import TangentMixture
from coverfold.manifolds import edges
from coverfold.manifolds.balls import log_area
from coverfold.sets.shapes import Shapes
from coverfold.sets.volumes import qmc
from coverfold.sets.volumes.proposal import Proposal, moments_of

_PILOT_RAYS = 64
_MOST_REFITTED_DIMS = 10
_FIRST_ROUND, _LONGEST_ROUND = 512, 2**14
_BLOCKS = 16  # A round has so many parts, and their spread gives its error.
_STEPS = 24
_CLOSE = 0.04  # A secant step this short leaves an error far shorter.


def log_volume_by_rays(
    shape: Shapes, mixtures: Sequence[TangentMixture], seeds: Array, tolerance: float
) -> tuple[float, float] | None:
    """One set's log-volume and its standard error, or `None` unless it is mostly a few star-shaped parts.

    Each mixture gives an ellipsoidal region, less the earlier regions, in which rays measure the set.
    Importance sampling adds what lies outside them all. `seeds` are points of the set in any small pieces.
    """
    regions = [region for chart in mixtures if (region := _Region.fit(shape, chart))]
    if not regions:
        return None
    proposal = Proposal.over(shape.manifold, mixtures).with_lighter_tails()
    first = proposal.draw(_FIRST_ROUND, 0)
    probes = np.concatenate([first.points[first.valid], seeds])
    for k, region in enumerate(regions):
        if not region.is_star_shaped(probes[_outside_all(regions[:k], probes)]):
            return None

    def remainder(count: int) -> Array:
        draw = proposal.draw(count, count)
        hit = draw.valid[0] & _outside_all(regions, draw.points[0])
        hit[hit] = shape.contains(draw.points[:, hit])[0] if hit.any() else False
        # The points come one component at a time. Interleave them, so that every block has each component.
        return np.where(hit, -draw.log_density()[0], -np.inf).reshape(-1, _BLOCKS).T

    cones = [partial(region.log_cones, regions[:k]) for k, region in enumerate(regions)]
    return _sum_of_means([*cones, remainder], tolerance)


def _sum_of_means(terms: list[Callable[[int], Array]], tolerance: float) -> tuple[float, float] | None:
    """The logarithm of a sum of Monte Carlo means, and its error; `None` if that would take too many points.

    Each term gives the logarithms of so many draws. The noisiest term is asked again, for twice as many.
    The last keeps pace with it, since its rare hits show no noise until there are some.
    """
    logs = [term(_FIRST_ROUND).reshape(_BLOCKS, -1) for term in terms]
    while True:
        top = np.max([part.max() for part in logs])
        means = np.array([np.exp(part - top).mean(axis=1) for part in logs])
        total = means.mean(axis=1).sum()
        variances = means.var(axis=1, ddof=1) / (_BLOCKS * total**2)
        if variances.sum() <= tolerance**2:
            return top + math.log(total), math.sqrt(variances.sum())
        worst = int(variances.argmax())
        count = logs[worst].size + _FIRST_ROUND
        if count > _LONGEST_ROUND or not variances[worst] * count < 8 * _LONGEST_ROUND * tolerance**2:
            return None
        for k in {worst, len(terms) - 1 if logs[-1].size == logs[worst].size else worst}:
            logs[k] = np.c_[logs[k], terms[k](count).reshape(_BLOCKS, -1)]


@dataclass(frozen=True)
class _Region:
    """An ellipsoid in which one set is star-shaped, in coordinates that whiten one of the set's mixtures."""

    shape: Shapes
    base: Array  # (1, *shape)
    mean: Array
    root: Array
    usual_depth: float  # The depth at which a ray usually leaves
    usual_slope: float = math.nan  # The margin's usual slope there
    limit: float = math.inf  # The depth of the ellipsoid's surface, which few rays pass

    @classmethod
    def fit(cls, shape: Shapes, chart: TangentMixture) -> Self | None:
        """The region about the chart's mean, if that is inside and a few rays from it all find an edge."""
        (mean, covariance), dim = moments_of(chart), shape.manifold.dim
        region = cls(shape, chart.base, mean[0], safe_root(covariance)[0], dim / 2 * math.log(dim))
        if not chart.shares.any() or not region._margin(region.mean[None])[0] > 0:
            return None
        found = region._edge(qmc.directions(dim, _PILOT_RAYS, 0))
        # A new ellipsoid is worth fitting if depths differ by more than its own noise would make them.
        if found and dim <= _MOST_REFITTED_DIMS and found[0].var() > dim**2 / _FIRST_ROUND:
            region = region._refitted()
            found = region._edge(qmc.directions(dim, _PILOT_RAYS, 0))
        if not found:
            return None
        median, far = np.quantile(found[0], [0.5, 0.85])
        limit = median + 0.5 + 3 * (far - median)
        return replace(region, usual_depth=median, usual_slope=np.median(found[1]), limit=limit)

    def locate(self, points: Array) -> tuple[Array, Array]:
        """The ray through each point, and its depth."""
        z = (self.shape.manifold.log(self.base, points) - self.mean) @ np.linalg.inv(self.root).T
        radii = np.linalg.norm(z, axis=1)
        return z / radii[:, None], len(self.mean) * np.log(radii)

    def is_star_shaped(self, points: Array) -> bool:
        """Whether the rays through those of the points that lie in the region cross the edge only once."""
        rays, depths = self.locate(points)
        if not (within := (depths <= self.limit) & (depths > -np.inf)).any():
            return True
        if (edge := self._edge(rays[within])) is None:
            return False
        beyond, inside = depths[within] - edge[0], self.shape.contains(points[None, within])[0]
        return bool(np.where(inside, beyond < _CLOSE, beyond > -_CLOSE).all())

    def log_cones(self, earlier: Sequence["_Region"], count: int) -> Array:
        """Each of `count` rays' estimates of the set's log-volume in this region; NaN if they fail."""
        manifold, dim = self.shape.manifold, len(self.mean)
        rays = _antithetic(dim, count, count)
        if (edge := self._edge(rays)) is None:
            return np.full(count, np.nan)
        # One point of each cone, uniform by volume, allows for curvature and for the earlier regions.
        depths, shares = np.minimum(edge[0], self.limit), (np.arange(count) + 0.5) * math.sqrt(2) % 1
        v = self._along(rays, depths + np.log(shares))
        density = manifold.volume_density(self.base, v)
        scale = log_area(dim) - math.log(dim) + np.log(np.diag(self.root)).sum()
        logs = np.where(density > 0, depths + np.log(density) + scale, np.nan)
        return logs + np.log(_outside_all(earlier, manifold.exp(self.base, v))) if earlier else logs

    def _refitted(self) -> Self:
        """The region in coordinates that whiten the set itself."""
        dim = len(self.mean)
        if not (edge := self._edge(rays := _antithetic(dim, _FIRST_ROUND, 1))):
            return self
        weights, tips = softmax(edge[0]), self._along(rays, edge[0]) - self.mean
        shift = weights @ tips * dim / (dim + 1)
        covariance = (tips.T * weights) @ tips - np.outer(shift, shift) * (dim + 2) / dim
        return replace(self, mean=self.mean + shift, root=safe_root(covariance))

    def _edge(self, rays: Array) -> tuple[Array, Array] | None:
        """The depth at which each ray leaves, and the margin's slope there, by secants and bisection."""
        firsts = [self.usual_depth, self.usual_slope, -np.inf, np.inf, np.nan, np.nan]
        depth, slopes, low, high, before, last = np.repeat(np.c_[firsts], len(rays), axis=1)
        active = np.arange(len(rays))
        for step in range(_STEPS):
            at, reach = depth[active], 2.0 ** (step + 1)
            margin = self._margin(self._along(rays[active], at))
            if step:
                slopes[active] = (margin - last[active]) / (at - before[active])
            before[active], last[active] = at, margin
            inner = low[active] = np.where(margin >= 0, at, low[active])
            outer = high[active] = np.where(margin >= 0, high[active], at)
            secant = at - margin / slopes[active]
            safe = np.isfinite(slopes[active]) & (inner <= secant) & (secant <= outer)
            depth[active] = np.where(safe, secant, (inner + outer) / 2).clip(at - reach, at + reach)
            active = active[abs(depth[active] - at) > np.where(safe, _CLOSE, _CLOSE / 20)]
            if not len(active):
                return depth, slopes
        return None

    def _margin(self, v: Array) -> Array:
        manifold = self.shape.manifold
        points = manifold.exp(self.base, v)
        if not np.isfinite(points).all():
            return np.full(len(v), -np.inf)
        # A step past an end or a face lands on it, and would never leave a set that reaches it.
        is_out = manifold.is_atom(points)
        if any(factor.has_edges for factor in edges.factors_of(manifold)):
            is_out = is_out | ~(manifold.volume_density(self.base, v) > 0)
        return np.where(is_out, -np.inf, self.shape.margin(points[None])[0])

    def _along(self, rays: Array, depths: Array) -> Array:
        return self.mean + rays * np.exp(depths / len(self.mean))[:, None] @ self.root.T


def _antithetic(dim: int, count: int, seed: int) -> Array:
    half = qmc.directions(dim, count // 2, seed)
    return np.stack([half, -half], axis=1).reshape(count, dim)


def _outside_all(regions: Sequence[_Region], points: Array) -> Array:
    free = np.ones(len(points), bool)
    for region in regions:
        free &= region.locate(points)[1] > region.limit
    return free
