"""Volumes and other integrals, by adaptive quasi-Monte-Carlo importance sampling.

Short pilot rounds fit each row's proposal to its integrand. Longer rounds follow until the row's error is
small enough. Seeds are fixed, and every choice is made row by row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import blocks
from coverfold.conformal import spirals
from coverfold.conformal.proposal import Draw, Proposal
from coverfold.conformal.shapes import Shapes
from coverfold.density.mixture import TangentMixture
from coverfold.manifolds.base import Manifold

RowFunction = Callable[[Array, Array], Array]
"""Given some rows' positions `(r,)` and points `(r, k, *shape)`, it returns `(r, k)` values."""

TOLERANCE = 0.006  # The relative standard error aimed at, well within the 2% that is promised.
_PILOTS = 48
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


def integrate(
    manifold: Manifold,
    cover: Sequence[TangentMixture],
    log_function: RowFunction,
    *,
    guide: RowFunction | None = None,
    tolerance: float = TOLERANCE,
) -> Integral:
    """Each row's integral by volume of `exp(log_function)`, which lies roughly where `cover` does.

    Where the function is zero at nearly every point drawn, the points move up the slope of `guide`.
    """
    with np.errstate(all="ignore"):  # Far in the tails, and in rows with no hit yet, anything overflows.
        proposal, found = _pilot(Proposal.over(manifold, cover), log_function, guide)
        log_value, error = np.full(len(found), -np.inf), np.zeros(len(found))
        sizes = np.where(found, round_size(manifold), 0)
        points = np.repeat(cover[0].base[:, None], round_size(manifold), axis=1)
        shares = np.zeros(points.shape[:2])
        most = int(np.clip(2 ** int(math.log2(2**24 / _width(proposal))), points.shape[1], _MOST_POINTS))
        while sizes.any():
            size = int(sizes[sizes > 0].min())
            n = min(size, most)
            for rows in _chunks(np.flatnonzero(sizes == size), n, proposal):
                draw = proposal.take(rows).draw(n, seed=size)
                weights, log_density, latest = weigh(draw, log_function(rows, draw.points))
                if size == points.shape[1]:
                    points[rows], shares[rows] = draw.points, weights
                variance = spirals.variance(manifold.dim, draw.counts, weights)
                noise = np.where(latest > -np.inf, np.sqrt(variance), 1)
                log_value[rows], error[rows] = _pooled(log_value[rows], error[rows], latest, noise)
                # Past the limit only a better fit can help, which is worth a few tries if the error is large.
                again = (error[rows] > tolerance * (1 if n < most else 1.6)) & (size < 32 * most)
                rate = 0.5 + 0.5 / manifold.dim
                growth = 2 ** np.clip(np.floor(np.log2(error[rows] / tolerance) / rate), 1, 3)
                sizes[rows] = np.where(again, np.minimum(n * growth, most) if n < most else 2 * size, 0)
                if again.any():
                    _refit(proposal, rows, draw, weights * again[:, None], log_density)
    return Integral(log_value, error, proposal, points, shares)


def measure(shapes: Shapes, cover: Sequence[TangentMixture] | None = None) -> Integral:
    """The volumes of sets, none of which is flagged as whole or empty."""
    return integrate(
        shapes.manifold,
        cover or shapes.cover(),
        lambda rows, points: np.where(shapes.take(rows).contains(points), 0.0, -np.inf),
        guide=lambda rows, points: shapes.take(rows).margin(points),
    )


def log_volumes(shapes: Shapes) -> Array:
    """`(m, 2)`: the logarithm of each set's volume, and its standard error."""
    logs, errors = np.zeros((2, len(shapes)))
    if shapes.exact_log_volume() is None and len(rows := np.flatnonzero(~shapes.whole & ~shapes.empty)):
        integral = measure(shapes.take(rows))
        logs[rows], errors[rows] = integral.log_value, integral.error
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
    proposal: Proposal, log_function: RowFunction, guide: RowFunction | None
) -> tuple[Proposal, Array]:
    """The fitted proposal, and in which rows the function was anywhere above zero."""
    n, active = pilot_size(proposal.manifold), np.ones(len(proposal.uniform), bool)
    found, elite = ~active, n // 8
    for seed in range(_PILOTS):
        for rows in _chunks(np.flatnonzero(active), n, proposal):
            draw = proposal.take(rows).draw(n, seed)
            log_values = np.where(draw.valid, log_function(rows, draw.points), -np.inf)
            hits = (log_values > -np.inf).sum(axis=1)
            found[rows] |= hits > 0
            weights, log_density, _ = weigh(draw, log_values)
            if guide and (lost := hits < elite).any():
                # The cross-entropy method: aim at a larger level set, which shrinks round by round.
                heights = guide(rows[lost], draw.points[lost])
                heights = np.where(draw.valid[lost] & ~np.isnan(heights), heights, -np.inf)
                level = np.partition(heights, -elite, axis=1)[:, -elite, None]
                chosen = (heights >= level) & (heights > -np.inf)
                weights[lost] = chosen / np.maximum(chosen.sum(axis=1, keepdims=True), 1)
            active[rows] = (hits < elite) | ((weights**2).sum(axis=1) > 1 / 24)
            _refit(proposal, rows, draw, weights, log_density)
        proposal = proposal.narrowed()
        if not active.any():
            break
    return proposal, found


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
