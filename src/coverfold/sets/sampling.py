"""Random points that are uniform inside a set."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import Manifold
from coverfold.scores.drawing import Propose, reject
from coverfold.sets.shapes import Shapes
from coverfold.sets.steps import holds
from coverfold.sets.volumes.integrals import measure, round_size
from coverfold.sets.volumes.proposal import Proposal
from coverfold.sets.whole_numbers import solid


def sample(shapes: Shapes, counts: Array, seeds: Sequence[int]) -> list[Array]:
    """So many points of each set: NaN for a set with no volume, or with an infinite one."""
    shapes = solid(shapes)
    manifold, proposers = shapes.manifold, dict[int, Propose]()
    if manifold.volume < np.inf:
        proposers |= dict.fromkeys(np.flatnonzero(shapes.whole).tolist(), partial(_from_manifold, manifold))
    if len(rows := shapes.proper):
        integral = measure(proper := shapes.take(rows), proper.cover())
        for one in np.argwhere(integral.log_value > -np.inf):
            proposers[rows[one[0]]] = partial(_from_set, shapes.take(rows[one]), integral.proposal.take(one))
    found = [np.full((n, *manifold.shape), np.nan) for n in counts]
    for row, propose in proposers.items():
        rng = np.random.default_rng(seeds[row])
        found[row] = shapes.outcomes(reject(manifold, propose, counts[row], round_size(manifold), rng))
    return found


def _from_manifold(manifold: Manifold, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    return manifold.sample_uniform(size, rng), np.zeros(size)


def _from_set(shape: Shapes, proposal: Proposal, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    draw, order = proposal.draw(size, int(rng.integers(2**62)), quasi=False), rng.permutation(size)
    log_weights = np.where(holds(shape, draw.points, draw.valid), -draw.log_density(), -np.inf)
    return draw.points[0, order], log_weights[0, order]
