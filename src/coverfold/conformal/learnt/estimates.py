"""The fitted density as a distribution: normalised, sampled and integrated."""

import zlib
from collections.abc import Callable

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.conformal.learnt.density import LocalDensity
from coverfold.conformal.measuring.volume import Integral, integrate, round_size, weigh

_TOLERANCE = 0.01
_PROBABILITY_POINTS = 2**13


def log_density(local: LocalDensity, points: Array) -> Array:
    """Each row's normalised log-density at its point; at an atom, the logarithm of its probability."""
    with np.errstate(divide="ignore"):
        spread = local.log_density(points[:, None])[:, 0] - _mass(local).log_value + np.log1p(-local.atom)
        return np.where(local.model.manifold.is_atom(points), np.log(local.atom), spread)


def sample(local: LocalDensity, n: int, seed: int) -> Array:
    """`(m, n, *shape)` draws, picked by importance from a pool at least eight times as large."""
    manifold, integral = local.model.manifold, _mass(local)
    size = max(round_size(manifold), 1 << (8 * n - 1).bit_length())
    draws = np.empty((len(local.mean), n, *manifold.shape))
    for row, mean in enumerate(local.mean):
        # Seeded by the density and not by its position, so that rows differ and yet no batch matters.
        rng = np.random.default_rng([seed, zlib.crc32(np.asarray(mean).tobytes())])
        points, weights = _weighted_points(local, integral, row, size, seed)
        draws[row] = points[rng.choice(len(points), n, p=weights)]
    return draws


def probability(local: LocalDensity, event: Callable[[Array], Array]) -> Array:
    """Each row's probability of the points at which `event` is true."""
    integral, chances = _mass(local), np.empty(len(local.mean))
    for row in range(len(chances)):
        points, weights = _weighted_points(local, integral, row, _PROBABILITY_POINTS, 0)
        happens = np.asarray(event(points))
        if happens.shape != weights.shape or happens.dtype != bool:
            raise ValueError(
                f"event must turn {len(points)} points into as many truth values; "
                f"it returned {happens.dtype} of shape {happens.shape}"
            )
        chances[row] = weights[happens].sum() / weights.sum()
    return chances


def _mass(local: LocalDensity) -> Integral:
    def log_function(rows: Array, points: Array) -> Array:
        return local.take(rows).log_density(points)

    return integrate(local.model.manifold, local.cover(), log_function, tolerance=_TOLERANCE)


def _weighted_points(
    local: LocalDensity, mass: Integral, row: int, size: int, seed: int
) -> tuple[Array, Array]:
    """Points and their probabilities, which stand for one row's distribution."""
    model, one = local.model, np.array([row])
    draw = mass.proposal.take(one).draw(size, seed)
    points, weights = draw.points[0], weigh(draw, local.take(one).log_density(draw.points))[0][0]
    if model.networks.has_atom:
        calm = model.manifold.project(np.zeros((1, len(model.scale))))
        points, weights = np.r_[points, calm], np.r_[weights * (1 - local.atom[row]), local.atom[row]]
    return points[weights > 0], weights[weights > 0] / weights.sum()
