"""Independent draws by rejection, and with them points that are uniform inside a set."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import Manifold
from coverfold.sets.shapes import Shapes
from coverfold.sets.steps import holds
from coverfold.sets.volumes.integrals import measure, round_size
from coverfold.sets.volumes.proposal import Proposal

Propose = Callable[[int, np.random.Generator], tuple[Array, Array]]
"""It gives so many random points, in no order, and the logarithms of their importance weights."""

_MOST_TRIES = 300  # The most draws for each point that is kept, on average
_NUMBERS_AT_ONCE = 2**16
_MOST_MISSES = 8  # Rounds in a row without a point of any weight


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


def reject(manifold: Manifold, propose: Propose, n: int, size: int, rng: np.random.Generator) -> Array:
    """n draws by rejection, from rounds of at least `size` proposed points; NaN if none has any weight.

    A point is kept with a chance of its weight over the greatest weight met so far. The first draws do
    not depend on n.
    """
    greatest, kept, count, misses = -np.inf, [], 0, 0
    while count < n and misses < _MOST_MISSES:
        points, log_weights = propose(size, rng)
        if (top := log_weights.max()) > -np.inf:
            greatest, mean = max(greatest, top), top + math.log(np.exp(log_weights - top).mean())
            bound = min(greatest, mean + math.log(_MOST_TRIES))
            kept.append(points[log_weights + rng.exponential(size=size) >= bound])
            count += len(kept[-1])
        misses = 0 if top > -np.inf else misses + 1
        size = 2 * size if size * math.prod(manifold.shape) < _NUMBERS_AT_ONCE else size
    if not count:
        return np.full((n, *manifold.shape), np.nan)
    # In a set so thin that its points ran out, they serve more than once.
    return np.concatenate(kept)[np.arange(n) % count]


def sample(shapes: Shapes, counts: Array, seeds: Sequence[int]) -> list[Array]:
    """So many points of each set: NaN for a set with no volume, or with an infinite one."""
    manifold, proposers = shapes.manifold, dict[int, Propose]()
    if manifold.volume < np.inf:
        proposers |= dict.fromkeys(np.flatnonzero(shapes.whole).tolist(), partial(_from_manifold, manifold))
    if len(rows := np.flatnonzero(~shapes.whole & ~shapes.empty)):
        integral = measure(shapes.take(rows))
        for one in np.argwhere(integral.log_value > -np.inf):
            proposers[rows[one[0]]] = partial(_from_set, shapes.take(rows[one]), integral.proposal.take(one))
    return [
        reject(manifold, proposers[row], n, round_size(manifold), np.random.default_rng(seed))
        if row in proposers
        else np.full((n, *manifold.shape), np.nan)
        for row, (n, seed) in enumerate(zip(counts, seeds, strict=True))
    ]


def _from_manifold(manifold: Manifold, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    return manifold.sample_uniform(size, rng), np.zeros(size)


def _from_set(shape: Shapes, proposal: Proposal, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    draw, order = proposal.draw(size, int(rng.integers(2**62)), quasi=False), rng.permutation(size)
    log_weights = np.where(holds(shape, draw.points, draw.valid), -draw.log_density(), -np.inf)
    return draw.points[0, order], log_weights[0, order]
