"""Volumes and other integrals, by adaptive importance sampling with quasi-Monte Carlo points.

Short pilot rounds fit each row's proposal to its integrand. Longer rounds follow until the row's error is
small enough. In many dimensions, rays measure most sets far sooner. Seeds are fixed, and every choice is made
row by row, so that no answer depends on its batch.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from coverfold.compute.arrays import Array, safe_root
from coverfold.compute.threads import blocks
from coverfold.learners.mixture import TangentMixture
from coverfold.manifolds.base import Manifold
from coverfold.sets.shapes import Shapes
from coverfold.sets.volumes import qmc
from coverfold.sets.volumes.proposal import Draw, Proposal
from coverfold.sets.volumes.rays import log_volume_by_rays
from coverfold.sets.whole_numbers import solid

RowFunction = Callable[[Array, Array], Array]
"""Given some rows' positions `(r,)` and points `(r, k, *shape)`, it returns `(r, k)` values."""

TOLERANCE = 0.006  # The relative standard error aimed at, well within the 2% that is promised.
_FEW_DIMS = 3
_MOST_PILOTS = 48
_LEAST_FILL = 0.6  # A set is nearly an ellipsoid if it has this share of the volume of the one fitted to it.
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
        """Integrals of zero, to be filled in."""
        points = np.repeat(proposal.charts[0].base[:, None], n, axis=1)
        m = len(points)
        return cls(np.full(m, -np.inf), np.zeros(m), proposal, points, np.zeros((m, n)))


def integrate(
    manifold: Manifold,
    mixtures: Sequence[TangentMixture],
    log_function: RowFunction,
    *,
    tolerance: float = TOLERANCE,
) -> Integral:
    """Each row's integral by volume of `exp(log_function)`, whose mass lies roughly in the `mixtures`."""
    with np.errstate(all="ignore"):  # Far in the tails, and in rows with no hit yet, anything overflows.
        pilot, _ = _pilot(Proposal.over(manifold, mixtures), log_function)
        integral = Integral.unknown(pilot.proposal, round_size(manifold))
        _refine(integral, pilot.proposal, pilot.log_value > -np.inf, log_function, tolerance)
    return integral


def measure(shapes: Shapes, mixtures: Sequence[TangentMixture], *, measured: bool = True) -> Integral:
    """The volumes of sets, none of which is flagged as whole or empty, with points spread through them.

    Unless they are to be `measured`, the volumes come from those points alone.
    """
    if not measured:
        return _by_points(shapes, mixtures, np.ones(len(shapes), bool))
    logs, errors = _by_rays(shapes, mixtures).T
    known = ~np.isnan(logs)
    integral = _by_points(shapes, mixtures, known)
    integral.log_value[known], integral.error[known] = logs[known], errors[known]
    return integral


def _by_rays(shapes: Shapes, mixtures: Sequence[TangentMixture]) -> Array:
    """`(m, 2)`: log-volumes and errors; NaN in few dimensions, and for a set that rays cannot measure."""
    found = np.full((len(shapes), 2), np.nan)
    if shapes.manifold.dim > _FEW_DIMS:
        with np.errstate(all="ignore"):
            means, inside = _means_inside(shapes, mixtures)
            for row in np.arange(len(shapes))[:, None]:
                own = [chart.take(row) for chart in mixtures]
                answer = log_volume_by_rays(shapes.take(row), own, means[row][inside[row]], 0.8 * TOLERANCE)
                found[row] = answer or np.nan
    return found


def _by_points(shapes: Shapes, mixtures: Sequence[TangentMixture], known: Array) -> Integral:
    """Importance sampling. A row whose volume is `known` gets just one long round, for its points."""
    manifold = shapes.manifold

    def indicator(rows: Array, points: Array) -> Array:
        return np.where(shapes.take(rows).contains(points), 0.0, -np.inf)

    with np.errstate(all="ignore"):
        means, inside = _means_inside(shapes, mixtures)
        pilot, was_rare = _pilot(
            Proposal.over(manifold, _favouring(mixtures, inside)),
            indicator,
            lambda rows, at: shapes.take(rows).margin(at),
        )
        integral, left = Integral.unknown(pilot.proposal, round_size(manifold)), pilot.log_value > -np.inf
        _refine(integral, pilot.proposal, left & known, indicator, math.inf)
        left &= ~known
        if manifold.dim <= _FEW_DIMS:
            # A set that few points hit is the top of a peak, and lower peaks may add small pieces to it.
            _refine(integral, pilot.proposal, left & was_rare, indicator, TOLERANCE / 3)
            left &= ~was_rare
            # For a set that is nearly an ellipsoid, one long run of points is more even than many short ones.
            ellipsoid, fits = _fit_ellipsoids(pilot, means, inside)
            _refine(integral, Proposal.single(manifold, ellipsoid), left & fits, indicator, TOLERANCE)
            left &= ~fits
        _refine(integral, pilot.proposal, left, indicator, TOLERANCE)
    return integral


def _means_inside(shapes: Shapes, mixtures: Sequence[TangentMixture]) -> tuple[Array, Array]:
    """The mean of each component, and which of them are inside their sets."""
    means = component_means(shapes.manifold, mixtures)
    used = np.concatenate([chart.shares > 0 for chart in mixtures], axis=1)
    return means, used & ~shapes.manifold.is_atom(means) & shapes.contains(means)


def component_means(manifold: Manifold, mixtures: Sequence[TangentMixture]) -> Array:
    """`(m, components, *shape)`. Padding lies at its chart's base."""
    means = [manifold.exp(c.base[:, None], np.where(c.shares[..., None] > 0, c.means, 0)) for c in mixtures]
    return np.concatenate(means, axis=1)


def log_volumes(shapes: Shapes) -> Array:
    """`(m, 2)`: the logarithm of each set's volume, and its standard error."""
    shapes, (logs, errors) = solid(shapes), np.zeros((2, len(shapes)))
    if shapes.exact_log_volume() is None and len(rows := shapes.proper):
        proper = shapes.take(rows)
        logs[rows], errors[rows] = _by_rays(proper, mixtures := proper.cover()).T
        if len(left := np.flatnonzero(np.isnan(logs[rows]))):
            mixtures = [chart.take(left) for chart in mixtures]
            integral = _by_points(proper.take(left), mixtures, np.zeros(len(left), bool))
            logs[rows[left]], errors[rows[left]] = integral.log_value, integral.error
    return np.c_[final_log_volumes(shapes, logs), errors]


def final_log_volumes(shapes: Shapes, measured: Array) -> Array:
    """What was measured, unless the answer is known exactly."""
    whole, exact = math.log(shapes.manifold.volume), shapes.exact_log_volume()
    if shapes.is_countable:
        with np.errstate(divide="ignore"):
            measured = np.log(np.rint(np.exp(measured)))
    logs = np.minimum(measured if exact is None else exact, whole)
    return np.where(shapes.whole, whole, np.where(shapes.empty, -np.inf, logs))


def volume_from_log(manifold: Manifold, logs: Array) -> Array:
    """Volumes, of which a whole set's is the manifold's to the last digit, and a count is whole."""
    with np.errstate(over="ignore", divide="ignore"):
        volumes = np.exp(logs)
        volumes = np.where(logs == np.log(np.rint(volumes)), np.rint(volumes), volumes)
    return np.where(logs == math.log(manifold.volume), manifold.volume, volumes)


def round_size(manifold: Manifold) -> int:
    """The points in the first long round. In two dimensions, they are enough for most sets."""
    return (6 if manifold.dim == 2 else 4) * pilot_size(manifold)


def pilot_size(manifold: Manifold) -> int:
    """The points in a short round."""
    return int(np.clip(2 ** math.ceil(math.log2(128 * manifold.dim)), 256, 4096))


def _chunks(rows: Array, n: int, proposal: Proposal) -> list[Array]:
    """The rows, in groups whose n points each take little memory."""
    size = max(1, _NUMBERS_AT_ONCE // (n * _width(proposal)))
    return [rows[block] for block in blocks(len(rows), size) if len(rows)]


def _weigh(draw: Draw, log_values: Array) -> tuple[Array, Array, Array]:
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
    """The numbers that are stored for each point."""
    manifold = proposal.manifold
    return math.prod(manifold.shape) + manifold.dim * len(proposal.charts)


def _pilot(
    proposal: Proposal, log_function: RowFunction, margin: RowFunction | None = None
) -> tuple[Integral, Array]:
    """Rough integrals with a fitted proposal, and the rows in which too few points hit at first."""
    n, active = pilot_size(proposal.manifold), np.ones(len(proposal.uniform), bool)
    pilot, elite = Integral.unknown(proposal, n), n // 8
    was_rare = ~active
    for seed in range(_MOST_PILOTS):
        for rows in _chunks(np.flatnonzero(active), n, proposal):
            draw = proposal.take(rows).draw(n, seed)
            weights, log_density, latest = _weigh(draw, log_function(rows, draw.points))
            hit, is_rare = latest > -np.inf, (weights > 0).sum(axis=1) < elite
            pilot.log_value[rows[hit]] = latest[hit]
            pilot.points[rows], pilot.weights[rows] = draw.points, weights
            if margin and is_rare.any():
                was_rare[rows[is_rare]] = True
                # The cross-entropy method: aim at a larger level set, which shrinks round by round.
                margins = margin(rows[is_rare], draw.points[is_rare])
                margins = np.where(draw.valid[is_rare] & ~np.isnan(margins), margins, -np.inf)
                level = np.partition(margins, -elite, axis=1)[:, -elite, None]
                chosen = (margins >= level) & (margins > -np.inf)
                weights[is_rare] = chosen / np.maximum(chosen.sum(axis=1, keepdims=True), 1)
            # Go on until the weights are worth 24 equal points.
            active[rows] = is_rare | ((weights**2).sum(axis=1) > 1 / 24)
            _refit(proposal, rows, draw, weights, log_density)
        proposal = proposal.with_lighter_tails()
        if not active.any():
            break
    return replace(pilot, proposal=proposal), was_rare


def _favouring(mixtures: Sequence[TangentMixture], inside: Array) -> list[TangentMixture]:
    """The mixtures, with more share for each component whose mean is inside, since it may be a piece."""
    bonus = inside / np.maximum(inside.sum(axis=1, keepdims=True), 1)
    parts = np.split(bonus, np.cumsum([chart.shares.shape[1] for chart in mixtures])[:-1], axis=1)
    return [replace(chart, shares=chart.shares + part) for chart, part in zip(mixtures, parts, strict=True)]


def _fit_ellipsoids(pilot: Integral, means: Array, inside: Array) -> tuple[TangentMixture, Array]:
    """A Gaussian with the shape of each set, and which sets fill most of its ellipsoid and lie near it."""
    manifold, base = pilot.proposal.manifold, pilot.proposal.charts[0].base
    dim = manifold.dim
    weights = pilot.weights[..., None]
    v = np.where(weights > 0, manifold.log(base[:, None], pilot.points), 0)
    mean = (weights * v).sum(axis=1, keepdims=True)
    root = safe_root((1 + 2 / dim) * (weights * (v - mean)).swapaxes(1, 2) @ (v - mean))
    ellipsoid = TangentMixture(base, np.ones((len(base), 1)), mean, root[:, None])
    peak = ellipsoid.log_density(mean)
    # The logarithm of a solid ellipsoid's volume times the peak density of the Gaussian fitted to it.
    solid = dim / 2 * math.log(dim / 2) - math.lgamma(dim / 2 + 1)
    drops = peak - ellipsoid.log_density(manifold.log(base[:, None], means), manifold.tangent_periods)
    has_far_piece = (inside & (drops > dim)).any(axis=1)
    return ellipsoid, (pilot.log_value + peak[:, 0] > solid + math.log(_LEAST_FILL)) & ~has_far_piece


def _refine(
    integral: Integral, proposal: Proposal, wanted: Array, log_function: RowFunction, tolerance: float
) -> None:
    """Fill in the wanted rows by ever longer rounds, until the relative error is within the tolerance."""
    dim, first = proposal.manifold.dim, integral.weights.shape[1]
    most = int(np.clip(2 ** int(math.log2(2**24 / _width(proposal))), first, _MOST_POINTS))
    # Each row's next round, or 0. It is both a seed and a number of points, so adding 1 repeats a length.
    sizes, log_value, error = np.where(wanted, first, 0), integral.log_value, integral.error
    while sizes.any():
        size = int(sizes[sizes > 0].min())
        n = min(size - size % 2, most)
        for rows in _chunks(np.flatnonzero(sizes == size), n, proposal):
            draw = proposal.take(rows).draw(n, seed=size)
            weights, log_density, latest = _weigh(draw, log_function(rows, draw.points))
            if size == first:
                integral.points[rows], integral.weights[rows] = draw.points, weights
            noise = np.where(latest > -np.inf, np.sqrt(qmc.variance(dim, draw.counts, weights)), 1)
            log_value[rows], error[rows] = _pooled(log_value[rows], error[rows], latest, noise)
            # At the most points, only a better proposal can help. A large error is worth a few such tries.
            again = (error[rows] > tolerance * (1 if n < most else 1.6)) & (size < 32 * most)
            growth = 2 ** np.clip(np.floor(np.log2(error[rows] / tolerance) / (0.5 + 0.5 / dim)), 1, 3)
            is_close = (error[rows] < 1.35 * tolerance) & (size == n)  # As many points again will do.
            longer = np.minimum(n * growth, most) if n < most else 2 * size
            sizes[rows] = np.where(again, np.where(is_close, size + 1, longer), 0)
            _refit(proposal, rows, draw, weights * again[:, None], log_density)


def _refit(proposal: Proposal, rows: Array, draw: Draw, weights: Array, log_density: Array) -> None:
    """Refit the proposals of those rows that have any weight."""
    if len(some := np.flatnonzero(weights.any(axis=1))):
        draw = draw if len(some) == len(rows) else draw.take(some)
        proposal.put(rows[some], draw.proposal.refitted(draw, weights[some], log_density[some]))


def _pooled(old: Array, old_error: Array, new: Array, new_error: Array) -> tuple[Array, Array]:
    """The inverse-variance mean of two estimates, or if they disagree the new one, which missed less."""
    agree = abs(new - old) < 3 * np.hypot(old_error, new_error)
    share = np.where(agree, np.nan_to_num(new_error**2 / (old_error**2 + new_error**2)), 0)
    return np.where(agree, new + share * (old - new), new), new_error * np.sqrt(1 - share)
