"""Volumes and other integrals, by adaptive quasi-Monte-Carlo importance sampling.

Short pilot rounds fit each row's proposal to its integrand. Longer rounds follow until the row's error is
small enough. Sets of a simple form are measured sooner by their outlines or by rays. Seeds are fixed, and
every choice is made row by row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import blocks
from coverfold.learners.mixture import TangentMixture
from coverfold.manifolds.base import Manifold
from coverfold.sets.shapes import Shapes
from coverfold.sets.volumes import spirals
from coverfold.sets.volumes.outline import outlined_areas
from coverfold.sets.volumes.proposal import Draw, Proposal, safe_root
from coverfold.sets.volumes.rays import star_log_volume

RowFunction = Callable[[Array, Array], Array]
"""Given some rows' positions `(r,)` and points `(r, k, *shape)`, it returns `(r, k)` values."""

TOLERANCE = 0.006  # The relative standard error aimed at, well within the 2% that is promised.
_FEW_DIMS = 3
_PILOTS = 48
_LEAST_FILL = 0.6
_MOST_POINTS = 2**18
_NUMBERS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Integral:
    """One integral a row."""

    log_value: Array
    error: Array  # The relative standard error.
    proposal: Proposal  # As fitted to the integrand.
    points: Array  # (m, n, *shape): those of the first long round
    weights: Array  # (m, n): their shares of the integral

    @classmethod
    def unknown(cls, proposal: Proposal, n: int) -> "Integral":
        """Room for the integrals, which start at zero."""
        points = np.repeat(proposal.charts[0].base[:, None], n, axis=1)
        m = len(points)
        return cls(np.full(m, -np.inf), np.zeros(m), proposal, points, np.zeros((m, n)))


def integrate(
    manifold: Manifold,
    cover: Sequence[TangentMixture],
    log_function: RowFunction,
    *,
    tolerance: float = TOLERANCE,
) -> Integral:
    """Each row's integral by volume of `exp(log_function)`, which lies roughly where `cover` does."""
    with np.errstate(all="ignore"):  # Far in the tails, and in rows with no hit yet, anything overflows.
        pilot, _ = _pilot(Proposal.over(manifold, cover), log_function)
        integral = Integral.unknown(pilot.proposal, round_size(manifold))
        _refine(integral, pilot.proposal, pilot.log_value > -np.inf, log_function, tolerance)
    return integral


def measure(shapes: Shapes, cover: Sequence[TangentMixture] | None = None) -> Integral:
    """The volumes of sets, none of which is flagged as whole or empty, with points spread through them."""
    cover = cover or shapes.cover()
    logs, errors = _by_rays(shapes, cover).T
    known = ~np.isnan(logs)
    integral = _by_points(shapes, cover, known)
    integral.log_value[known], integral.error[known] = logs[known], errors[known]
    return integral


def _by_rays(shapes: Shapes, cover: Sequence[TangentMixture]) -> Array:
    """`(m, 2)`: log-volumes and errors; NaN for a set that rays cannot measure, or that points do sooner."""
    found = np.full((len(shapes), 2), np.nan)
    if shapes.manifold.dim > _FEW_DIMS:
        with np.errstate(all="ignore"):
            middles, inside = landmarks(shapes, cover)
            for row in np.arange(len(shapes))[:, None]:
                own = [chart.take(row) for chart in cover]
                star = star_log_volume(shapes.take(row), own, middles[row][inside[row]], 0.8 * TOLERANCE)
                found[row] = star or np.nan
    return found


def _by_points(shapes: Shapes, cover: Sequence[TangentMixture], known: Array) -> Integral:
    """Importance sampling, of which the rows whose volume is `known` need only one long round."""
    manifold = shapes.manifold

    def indicator(rows: Array, points: Array) -> Array:
        return np.where(shapes.take(rows).contains(points), 0.0, -np.inf)

    with np.errstate(all="ignore"):
        middles, inside = landmarks(shapes, cover)
        pilot, sought = _pilot(
            Proposal.over(manifold, _favouring(cover, inside)),
            indicator,
            lambda rows, at: shapes.take(rows).margin(at),
        )
        integral, left = Integral.unknown(pilot.proposal, round_size(manifold)), pilot.log_value > -np.inf
        _refine(integral, pilot.proposal, left & known, indicator, math.inf)
        left &= ~known
        if manifold.dim <= _FEW_DIMS:
            # A set that had to be sought is a peak, and lesser peaks may be islands: look harder.
            _refine(integral, pilot.proposal, left & sought, indicator, TOLERANCE / 3)
            left &= ~sought
            # One long spiral is more even than many short ones, and cheaper, if the set is a single lump.
            ellipsoid, lump = _lumps(pilot, middles, inside)
            single, lump = Proposal.single(manifold, ellipsoid), left & lump
            if manifold.dim == 2:
                _refine(integral, single, lump, indicator, math.inf)
                _outline(integral, shapes, ellipsoid, np.flatnonzero(lump))
                _refine(integral, single, lump & (integral.error > TOLERANCE), indicator, TOLERANCE, skip=1)
            else:
                _refine(integral, single, lump, indicator, TOLERANCE)
            left &= ~lump
        _refine(integral, pilot.proposal, left, indicator, TOLERANCE)
    return integral


def landmarks(shapes: Shapes, cover: Sequence[TangentMixture]) -> tuple[Array, Array]:
    """The middle of each of the cover's components, and which of them are inside their sets."""
    middles = middles_of(shapes.manifold, cover)
    used = np.concatenate([chart.shares > 0 for chart in cover], axis=1)
    return middles, used & ~shapes.manifold.is_atom(middles) & shapes.contains(middles)


def middles_of(manifold: Manifold, cover: Sequence[TangentMixture]) -> Array:
    """`(m, components, *shape)`. Padding lies at its chart's base."""
    middles = [manifold.exp(c.base[:, None], np.where(c.shares[..., None] > 0, c.means, 0)) for c in cover]
    return np.concatenate(middles, axis=1)


def log_volumes(shapes: Shapes) -> Array:
    """`(m, 2)`: the logarithm of each set's volume, and its standard error."""
    logs, errors = np.zeros((2, len(shapes)))
    if shapes.exact_log_volume() is None and len(rows := np.flatnonzero(~shapes.whole & ~shapes.empty)):
        proper = shapes.take(rows)
        logs[rows], errors[rows] = _by_rays(proper, cover := proper.cover()).T
        if len(left := np.flatnonzero(np.isnan(logs[rows]))):
            cover = [chart.take(left) for chart in cover]
            integral = _by_points(proper.take(left), cover, np.zeros(len(left), bool))
            logs[rows[left]], errors[rows[left]] = integral.log_value, integral.error
    return np.c_[settled_log_volumes(shapes, logs), errors]


def settled_log_volumes(shapes: Shapes, measured: Array) -> Array:
    """What was measured, unless the answer is known exactly."""
    whole, exact = math.log(shapes.manifold.volume), shapes.exact_log_volume()
    logs = np.minimum(measured if exact is None else exact, whole)
    return np.where(shapes.whole, whole, np.where(shapes.empty, -np.inf, logs))


def volume_from_log(manifold: Manifold, logs: Array) -> Array:
    """Volumes, of which a whole set's is the manifold's to the last digit."""
    with np.errstate(over="ignore"):
        return np.where(logs == math.log(manifold.volume), manifold.volume, np.exp(logs))


def round_size(manifold: Manifold) -> int:
    """The points in the first long round."""
    return 4 * pilot_size(manifold)


def pilot_size(manifold: Manifold) -> int:
    """The points in a short round."""
    return int(np.clip(2 ** math.ceil(math.log2(128 * manifold.dim)), 256, 4096))


def _chunks(rows: Array, n: int, proposal: Proposal) -> list[Array]:
    """The rows, in groups whose n points each take little memory."""
    size = max(1, _NUMBERS_AT_ONCE // (n * _width(proposal)))
    return [rows[block] for block in blocks(len(rows), size) if len(rows)]


def weigh(draw: Draw, log_values: Array) -> tuple[Array, Array, Array]:
    """The points' weights, which sum to 1 unless all are 0; the proposal's log-density; the log-integral."""
    hit = draw.valid & (log_values > -np.inf)
    log_density = draw.log_density()
    with np.errstate(divide="ignore", invalid="ignore"):
        log_weights = np.where(hit, log_values - log_density, -np.inf)
        top = np.nan_to_num(log_weights.max(axis=1), neginf=0.0)
        weights = np.exp(log_weights - top[:, None])
        sums = weights.sum(axis=1)
        return weights / np.maximum(sums, 1)[:, None], log_density, top + np.log(sums / hit.shape[1])


def _width(proposal: Proposal) -> int:
    manifold = proposal.manifold
    return math.prod(manifold.shape) + manifold.dim * len(proposal.charts)


def _pilot(
    proposal: Proposal, log_function: RowFunction, guide: RowFunction | None = None
) -> tuple[Integral, Array]:
    """Rough integrals with a fitted proposal, and the rows in which few points hit, so that `guide` led."""
    n, active = pilot_size(proposal.manifold), np.ones(len(proposal.uniform), bool)
    rough, elite = Integral.unknown(proposal, n), n // 8
    sought = ~active
    for seed in range(_PILOTS):
        for rows in _chunks(np.flatnonzero(active), n, proposal):
            draw = proposal.take(rows).draw(n, seed)
            weights, log_density, latest = weigh(draw, log_function(rows, draw.points))
            hit, lost = latest > -np.inf, (weights > 0).sum(axis=1) < elite
            rough.log_value[rows[hit]], rough.points[rows], rough.weights[rows] = (
                latest[hit],
                draw.points,
                weights,
            )
            if guide and lost.any():
                sought[rows[lost]] = True
                # The cross-entropy method: aim at a larger level set, which shrinks round by round.
                heights = guide(rows[lost], draw.points[lost])
                heights = np.where(draw.valid[lost] & ~np.isnan(heights), heights, -np.inf)
                level = np.partition(heights, -elite, axis=1)[:, -elite, None]
                chosen = (heights >= level) & (heights > -np.inf)
                weights[lost] = chosen / np.maximum(chosen.sum(axis=1, keepdims=True), 1)
            active[rows] = lost | ((weights**2).sum(axis=1) > 1 / 24)
            _refit(proposal, rows, draw, weights, log_density)
        proposal = proposal.narrowed()
        if not active.any():
            break
    return replace(rough, proposal=proposal), sought


def _favouring(cover: Sequence[TangentMixture], inside: Array) -> list[TangentMixture]:
    """More share for components whose middles are inside, since each may be an island."""
    bonus = inside / np.maximum(inside.sum(axis=1, keepdims=True), 1)
    parts = np.split(bonus, np.cumsum([chart.shares.shape[1] for chart in cover])[:-1], axis=1)
    return [replace(chart, shares=chart.shares + part) for chart, part in zip(cover, parts, strict=True)]


def _lumps(pilot: Integral, middles: Array, inside: Array) -> tuple[TangentMixture, Array]:
    """A component fitted to each set, and which sets fill most of it and have no island far outside it."""
    manifold, base = pilot.proposal.manifold, pilot.proposal.charts[0].base
    dim = manifold.dim
    weights = pilot.weights[..., None]
    v = np.where(weights > 0, manifold.log(base[:, None], pilot.points), 0)
    mean = (weights * v).sum(axis=1, keepdims=True)
    root = safe_root((1 + 2 / dim) * (weights * (v - mean)).swapaxes(1, 2) @ (v - mean))
    ellipsoid = TangentMixture(base, np.ones((len(base), 1)), mean, root[:, None])
    peak = ellipsoid.log_density(mean)
    # A solid ellipsoid's volume, times the peak of the Gaussian fitted to it.
    solid = dim / 2 * math.log(dim / 2) - math.lgamma(dim / 2 + 1)
    outside = (
        peak - ellipsoid.log_density(manifold.log(base[:, None], middles), manifold.tangent_periods) > dim
    )
    island = (inside & outside).any(axis=1)
    return ellipsoid, (pilot.log_value + peak[:, 0] > solid + math.log(_LEAST_FILL)) & ~island


def _outline(integral: Integral, shapes: Shapes, ellipse: TangentMixture, rows: Array) -> None:
    """Pool the first round's areas with those of outlines, where these explain its points."""
    if len(rows):
        points, inside = integral.points[rows], integral.weights[rows] > 0
        logs, errors = outlined_areas(shapes.take(rows), ellipse.take(rows), points, inside)
        rows, logs, errors = (part[errors < 2 * TOLERANCE] for part in (rows, logs, errors))
        integral.log_value[rows], integral.error[rows] = _pooled(
            integral.log_value[rows], integral.error[rows], logs, errors
        )


def _refine(
    integral: Integral,
    proposal: Proposal,
    wanted: Array,
    log_function: RowFunction,
    tolerance: float,
    skip: int = 0,
) -> None:
    """Fill in the wanted rows by long rounds, after the first `skip`, until the error is small enough."""
    dim, first = proposal.manifold.dim, integral.weights.shape[1]
    most = int(np.clip(2 ** int(math.log2(2**24 / _width(proposal))), first, _MOST_POINTS))
    sizes, log_value, error = np.where(wanted, first << skip, 0), integral.log_value, integral.error
    while sizes.any():
        size = int(sizes[sizes > 0].min())
        n = min(1 << size.bit_length() - 1, most)  # The rest of a size only changes the seed.
        for rows in _chunks(np.flatnonzero(sizes == size), n, proposal):
            draw = proposal.take(rows).draw(n, seed=size)
            weights, log_density, latest = weigh(draw, log_function(rows, draw.points))
            if size == first:
                integral.points[rows], integral.weights[rows] = draw.points, weights
            noise = np.where(latest > -np.inf, np.sqrt(spirals.variance(dim, draw.counts, weights)), 1)
            log_value[rows], error[rows] = _pooled(log_value[rows], error[rows], latest, noise)
            # Past the limit only a better fit can help, which is worth a few tries if the error is large.
            again = (error[rows] > tolerance * (1 if n < most else 1.6)) & (size < 32 * most)
            growth = 2 ** np.clip(np.floor(np.log2(error[rows] / tolerance) / (0.5 + 0.5 / dim)), 1, 3)
            close = (error[rows] < 1.35 * tolerance) & (size == n)  # As many again will do.
            longer = np.minimum(n * growth, most) if n < most else 2 * size
            sizes[rows] = np.where(again, np.where(close, size + 1, longer), 0)
            _refit(proposal, rows, draw, weights * again[:, None], log_density)


def _refit(proposal: Proposal, rows: Array, draw: Draw, weights: Array, log_density: Array) -> None:
    """Fit the proposal of those rows that have any weight."""
    if len(weighed := np.flatnonzero(weights.any(axis=1))):
        refitted = draw.proposal.refitted(draw, weights, log_density)
        proposal.put(rows[weighed], refitted.take(weighed))


def _pooled(old: Array, old_error: Array, new: Array, new_error: Array) -> tuple[Array, Array]:
    """Two estimates of a logarithm as one. If they disagree, the old one missed something and is dropped."""
    agree = abs(new - old) < 3 * np.hypot(old_error, new_error)
    share = np.where(agree, np.nan_to_num(new_error**2 / (old_error**2 + new_error**2)), 0)
    return np.where(agree, new + share * (old - new), new), new_error * np.sqrt(1 - share)
