"""Random and quasi-random points: seeds, draws from a mixture's components, and rejection."""

import math
from collections import Counter
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import TangentMixture
from coverfold.manifolds import Manifold

Propose = Callable[[int, np.random.Generator], tuple[Array, Array]]
"""It gives so many random points, in no order, and the logarithms of their importance weights."""

_MOST_TRIES = 300  # The most draws for each point that is kept, on average
_NUMBERS_AT_ONCE = 2**16
_MOST_MISSES = 14  # Rounds in a row without a point of any weight


def seeds_of(rows: Array, seed: int) -> list[int]:
    """A seed for each row, from what it holds and how many copies of it came before.

    So every row has random numbers of its own, and no other row but a copy can change them.
    """
    met, seeds = Counter[bytes](), []
    for row in rows:
        content = blake2b(np.asarray(row).tobytes()).digest()
        seeds.append(int.from_bytes(blake2b(b"%d %d " % (seed, met[content]) + content).digest()[:16]))
        met[content] += 1
    return seeds


def sobol(dim: int, n: int, seed: int) -> Array:
    """`(n, dim)` scrambled Sobol points, strictly inside the unit cube."""
    from scipy.stats.qmc import Sobol

    return Sobol(dim, rng=seed).random(n) + 2.0**-31


def reject(manifold: Manifold, propose: Propose, n: int, size: int, rng: np.random.Generator) -> Array:
    """n draws by rejection, from a first round of `size` proposed points; NaN if none has any weight.

    A point is kept with a chance of its weight over the greatest weight met so far. The first draws do
    not depend on n.
    """
    greatest, kept, count, misses, tried = -np.inf, [], 0, 0, 0
    while count < n and misses < _MOST_MISSES:
        points, log_weights = propose(size, rng)
        if (top := log_weights.max()) > -np.inf:
            greatest, mean = max(greatest, top), top + math.log(np.exp(log_weights - top).mean())
            bound = min(greatest, mean + math.log(_MOST_TRIES))
            kept.append(points[log_weights + rng.exponential(size=size) >= bound])
            count += len(kept[-1])
        misses = 0 if top > -np.inf else misses + 1
        tried += size  # Each round adds half as many again, so that the last one wastes little.
        size = tried // 2 if size * math.prod(manifold.shape) < _NUMBERS_AT_ONCE else size
    if not count:
        return np.full((n, *manifold.shape), np.nan)
    # In a set so thin that its points ran out, they serve more than once.
    return np.concatenate(kept)[np.arange(n) % count]


def place(
    manifold: Manifold, bases: Array, mixture: TangentMixture, components: Array, standard: Array, radii: Any
) -> tuple[Array, Array, Array]:
    """Standard draws, moved into `components`: the points, their coordinates at `bases`, and which are valid.

    A component ends half a period from its mean, as it does in `TangentMixture.log_density`.
    """
    v, valid = mixture.place(components, standard, radii), np.ones(components.shape, bool)
    for a in np.flatnonzero(manifold.tangent_periods < np.inf):
        means = np.take_along_axis(mixture.means[..., a], components, axis=1)
        valid &= abs(v[..., a] - means) < manifold.tangent_periods[a] / 2
    wrap(manifold, v)
    points = manifold.exp(bases, v)
    reset_overflows(points, bases, valid)
    return points, v, valid


def wrap(manifold: Manifold, v: Array) -> None:
    """Bring the periodic coordinates within half a period of zero, in place."""
    for a, period in enumerate(manifold.tangent_periods):
        if period < np.inf:
            v[..., a] -= period * np.rint(v[..., a] / period)


def reset_overflows(points: Array, bases: Array, valid: Array) -> None:
    """Mark the points that are not finite as not `valid`, and put their bases in their place."""
    if not np.isfinite(points).all():
        valid &= np.isfinite(points).reshape(*valid.shape, -1).all(axis=-1)
        points[~valid] = np.broadcast_to(bases, points.shape)[~valid]


def atom_points(manifold: Manifold) -> Array:
    """`(atoms, *shape)`: the outcomes that have a probability but no volume."""
    return np.array(list(manifold.atoms.values()), float).reshape(-1, *manifold.shape)
