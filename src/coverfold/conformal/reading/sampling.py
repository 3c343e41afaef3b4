"""Points drawn uniformly inside a set, by rejection from the proposal that measured it."""

import zlib

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.conformal.measuring.proposal import Proposal
from coverfold.conformal.measuring.volume import measure, round_size
from coverfold.conformal.reading.cloud import holds
from coverfold.conformal.shapes import Shapes

_MOST_TRIES = 300  # For each point asked for.


def sample(shapes: Shapes, n: int, seed: int) -> Array:
    """`(m, n, *shape)` points: NaN for a set with no volume, or with an infinite one."""
    manifold = shapes.manifold
    points = np.full((len(shapes), n, *manifold.shape), np.nan)
    # Seeded by the set and not by its position, so that rows differ and yet no batch matters.
    rngs = [
        np.random.default_rng([seed, zlib.crc32(np.asarray(centre).tobytes())]) for centre in shapes.centre
    ]
    if manifold.volume < np.inf:
        for row in np.flatnonzero(shapes.whole):
            points[row] = manifold.sample_uniform(n, rngs[row])
    if len(rows := np.flatnonzero(~shapes.whole & ~shapes.empty)):
        integral = measure(shapes.take(rows))
        for k in np.flatnonzero(integral.log_value > -np.inf):
            one = np.array([k])
            points[rows[k]] = _reject(shapes.take(rows[one]), integral.proposal.take(one), n, rngs[rows[k]])
    return points


def _reject(shapes: Shapes, proposal: Proposal, n: int, rng: np.random.Generator) -> Array:
    """A point of weight w is kept if w/u, for a uniform u, exceeds the greatest weight met so far."""
    size = int(np.clip(2 * n, round_size(shapes.manifold), 2**15))
    points, keys, ceiling = np.empty((0, *shapes.manifold.shape)), np.empty(0), -np.inf
    for _ in range(_MOST_TRIES * n // size + 8):
        draw = proposal.draw(size, int(rng.integers(2**62)), evenly=False)
        inside = holds(shapes, draw.points, draw.valid)
        log_weights = -draw.log_density()[inside]
        ceiling = max(ceiling, log_weights.max(initial=-np.inf))
        points = np.concatenate([points, draw.points[inside]])
        keys = np.r_[keys, log_weights + rng.exponential(size=len(log_weights))]
        highest = np.argsort(-keys)[:n]
        points, keys = points[highest], keys[highest]
        if len(keys) == n and keys[-1] >= ceiling:
            break
    if len(keys) < n:  # The set is so thin that its few points must serve more than once.
        return (
            points[rng.integers(len(keys), size=n)] if len(keys) else np.full((n, *points.shape[1:]), np.nan)
        )
    return points[rng.permutation(n)]
