"""How far a level set of a learnt density can reach from its centre, in each factor. It is never too little.

A point at a distance r or more lies past a plane at nearly r, in one of a fixed list of directions. Past a
plane, a formula gives the most that a component can be. Where the sum of these is under the level in every
direction, no point of the set lies. Each chart takes its own worst direction, so none is mapped to another:
where curvature is never negative, tangent coordinates at any base are at least as far apart as their points.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel
from coverfold.learners.mixture import TangentMixture
from coverfold.manifolds import Manifold
from coverfold.scores.factors import axes_of

_DIRECTIONS = 256
_GAUSSIAN_POWER = 2048  # exp(−x/2) ≤ (1 + x/n)^(−n/2), which is far quicker to find.


class Gaussians(NamedTuple):
    """For each of m rows, K round kernels in the embedding divided by `scale`."""

    heights: Array  # (m, K)
    centres: Array  # (m, K, D), not divided
    widths: Array  # (m, K)
    scale: Array  # (D,)


class _Terms(NamedTuple):
    """The components of m rows, as one factor sees them."""

    heights: Array
    means: Array
    spreads: Array
    groups: Array


def mixture_radii(
    manifold: Manifold,
    centre: Array,
    charts: Sequence[TangentMixture],
    log_levels: Array,
    kernels: Gaussians | None,
) -> Array:
    """`(m, factors)` for the sets on which the charts and kernels add up to 1; NaN if it has no bound.

    Each chart's density counts in units of its `log_levels`, which are `(charts, m)`.
    """
    radii = np.full((len(manifold.split_by_unit(centre)), len(centre)), np.nan)
    for factor, own, _, terms in _by_factor(manifold, centre, charts, log_levels, kernels):
        radii[factor] = _reach(terms, *_directions(), own.diameter)
    return radii.T


def mixture_box(
    manifold: Manifold,
    centre: Array,
    charts: Sequence[TangentMixture],
    log_levels: Array,
    kernels: Gaussians | None,
) -> Array:
    """`(m, 2, dim)`: how far down and up the same sets reach along Euclidean axes, and 0 along others."""
    box = np.zeros((len(centre), 2, manifold.dim))
    for _, own, tangent, terms in _by_factor(manifold, centre, charts, log_levels, kernels):
        for axis, (side, way) in product(range(own.dim * own.is_euclidean), enumerate((-1, 1))):
            box[:, side, tangent.start + axis] = way * _reach(terms, way * np.eye(3)[:, [axis]], 1.0, np.inf)
    return box


def _reach(terms: _Terms, units: Array, cosine: float, diameter: float) -> Array:
    out, scratch = np.empty(len(terms.heights)), np.empty((3, _DIRECTIONS))
    _radii(*terms, units, cosine, float(diameter), scratch, np.empty(len(terms.groups), np.int64), out)
    return out


def _by_factor(
    manifold: Manifold,
    centre: Array,
    charts: Sequence[TangentMixture],
    log_levels: Array,
    kernels: Gaussians | None,
) -> Iterator[tuple[int, Manifold, slice, _Terms]]:
    """Each factor that has a bound: its position, itself, its tangent axes, and the components within it."""
    parts = manifold.split_by_unit(centre)
    with np.errstate(over="ignore"):
        heights = [
            np.exp(c._log_peaks() - level[:, None]) for c, level in zip(charts, log_levels, strict=True)
        ]
    offsets = [chart.means - manifold.log(chart.base, centre)[:, None] for chart in charts]
    # A t is height · (1 + x)^(−power/2), where x is the squared distance in the metric of its `roots`.
    roots = [chart.roots * np.sqrt(chart.dof) for chart in charts]
    powers = [min(int(chart.dof) + manifold.dim, _GAUSSIAN_POWER) for chart in charts]
    if kernels:
        heights.append(kernels.heights)
        powers.append(_GAUSSIAN_POWER)
    ends = np.cumsum([0, *(part.shape[1] for part in heights)])
    m, first, all_heights = len(centre), ends[len(charts)], np.concatenate(heights, axis=1)
    all_offsets, all_roots = np.concatenate(offsets, axis=1), np.concatenate(roots, axis=1)

    for factor, (tangent, embedded) in enumerate(axes_of(parts)):
        own, points = parts[factor][:2]
        if own.dim > 3 or not own.is_homogeneous or (kernels and own.bend is None):
            continue
        means, spreads = np.zeros((m, ends[-1], 4)), np.zeros((m, ends[-1], 3, 3))
        axes, rows, bends = slice(own.dim), all_roots[:, :, tangent], np.zeros(len(powers))
        means[:, :first, axes], spreads[:, :first, axes, axes] = all_offsets[..., tangent], rows @ rows.mT
        if own.is_flat and own.bend:  # An angle's component may lie whole turns away.
            means[:, :first, 0] = (means[:, :first, 0] + np.pi) % (2 * np.pi) - np.pi
        if kernels and own.bend is not None:
            steps = kernels.centres[..., embedded] - own.embed(points)[:, None]
            scale = kernels.scale[embedded]
            if own.bend:  # Along the manifold and across it, in units of the radius of its geodesics
                steps, scale, bends[-1] = steps * own.bend, np.full(own.dim, scale.max() * own.bend), 1
                along = steps @ own.embedding_jacobian(points) * own.bend
                means[:, first:, 3] = np.sqrt(((steps**2).sum(axis=2) - (along**2).sum(axis=2)).clip(0))
                steps = along
            means[:, first:, axes] = steps
            spreads[:, first:, axes, axes] = kernels.widths[..., None, None] ** 2 * np.diag(
                scale**2 * powers[-1]
            )
        groups = np.column_stack([ends[:-1], ends[1:], powers, bends]).astype(np.int64)
        yield factor, own, tangent, _Terms(all_heights, means, spreads, groups)


@cache
def _directions() -> tuple[Array, float]:
    """`(3, n)` unit vectors on a spiral, and the least cosine between any other and the nearest of them."""
    from scipy.spatial import ConvexHull

    z = 1 - (2 * np.arange(_DIRECTIONS) + 1) / _DIRECTIONS
    turns = np.arange(_DIRECTIONS) * np.pi * (3 - 5**0.5)
    units = np.array([np.sqrt(1 - z * z) * np.cos(turns), np.sqrt(1 - z * z) * np.sin(turns), z])
    return units, float(-ConvexHull(units.T).equations[:, 3].max())


@kernel
def _radii(
    heights: Array, means: Array, spreads: Array, groups: Array, units: Array, cosine: float,
    diameter: float, scratch: Array, worst: Array, out: Array,
) -> None:  # fmt: skip
    """Go out along the worst directions until the sum is under 1, and then look for worse ones."""
    # A literal 1 would make Numba compile the callee a second time.
    every, one = units.shape[1], min(units.shape[1], 1)
    for i in range(len(out)):
        h, mean, spread, r = heights[i], means[i], spreads[i], 0.0
        while r < diameter:
            for g in range(len(worst)):
                worst[g] = 0
            if _most(h, mean, spread, groups, units, cosine, r, worst, every, scratch) < 1:
                break
            low, high = r, min(2 * r if r else 1e-3 * np.sqrt(spread[0, 0, 0]) + 1e-300, diameter)
            while (
                high < diameter
                and not _most(h, mean, spread, groups, units, cosine, high, worst, one, scratch) < 1
            ):
                low, high = high, min(4 * high, diameter)
            for _ in range(9):
                r = (low + high) / 2
                if _most(h, mean, spread, groups, units, cosine, r, worst, one, scratch) < 1:
                    high = r
                else:
                    low = r
            r = high * 1.002
        out[i] = min(r, diameter)


@kernel
def _most(
    heights: Array, means: Array, spreads: Array, groups: Array, units: Array, cosine: float,
    r: float, worst: Array, count: int, scratch: Array,
) -> float:  # fmt: skip
    """The most that the sum is past r, in `count` directions from each group's `worst`, which it moves."""
    sums, base, power = scratch[0], scratch[1], scratch[2]
    total, sine, cos_r, sin_r = 0.0, np.sqrt(1 - cosine * cosine), np.cos(r), np.sin(r)
    for g in range(len(groups)):
        xs, ys, zs = units[0, worst[g] :], units[1, worst[g] :], units[2, worst[g] :]
        for j in range(count):
            sums[j] = 0.0
        for k in range(groups[g, 0], groups[g, 1]):
            if heights[k] == 0:
                continue
            a, b, c, inward, s = means[k, 0], means[k, 1], means[k, 2], 1 - means[k, 3], spreads[k]
            xx, yy, zz, xy, xz, yz = s[0, 0], s[1, 1], s[2, 2], 2 * s[0, 1], 2 * s[0, 2], 2 * s[1, 2]
            if groups[g, 3]:  # A geodesic is a unit circle, and a kernel lies at most `along` its tangent.
                square = a * a + b * b + c * c
                length = np.sqrt(square)
                for j in range(count):
                    dot = xs[j] * a + ys[j] * b + zs[j] * c
                    along = max(dot * cosine + sine * np.sqrt(max(square - dot * dot, 0.0)), 0.0)
                    along = length if dot > length * cosine else along
                    is_passed = inward * sin_r > along * cos_r
                    nearest = inward * cos_r + along * sin_r if is_passed else np.sqrt(inward**2 + along**2)
                    base[j] = 1 + max(square + inward**2 + 1 - 2 * nearest - 1e-15, 0.0) / xx
            else:
                for j in range(count):
                    x, y, z = xs[j], ys[j], zs[j]
                    gap = max(r * cosine - (x * a + y * b + z * c), 0.0)
                    base[j] = 1 + gap * gap / (
                        x * (xx * x + xy * y + xz * z) + y * (yy * y + yz * z) + zz * z * z
                    )
            left = groups[g, 2]
            for j in range(count):
                power[j] = np.sqrt(base[j]) if left & 1 else 1.0
            while left := left >> 1:
                if left & 1:
                    for j in range(count):
                        power[j] *= base[j]
                for j in range(count):
                    base[j] *= base[j]
            height = heights[k]
            for j in range(count):
                sums[j] += height / power[j]
        best = 0
        for j in range(count):
            best = best if sums[j] <= sums[best] else j
        total += sums[best]
        worst[g] += best
    return total
