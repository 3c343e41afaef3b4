"""How the errors of a path's steps go together, and paths that are drawn to match."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from coverfold.compute.arrays import Array, require_array
from coverfold.manifolds import Manifold

_MOST_ROWS = 1024
_POOL_BITS = 10  # A pool holds 2**10 draws of a number, and four times as many of anything else,
_FEW = 12  # unless the whole path has so few coordinates.
_NUMBERS_AT_ONCE = 2**21

Draw = Callable[[int, Array, int, Sequence[int]], Array]
"""From a step, some rows' positions, a count and a seed a row: `(rows, count, *shape)` independent draws."""


@dataclass(frozen=True, eq=False)
class Copula:
    """A Gaussian copula between steps. It leaves each step's own distribution as it is, on any manifold."""

    root: Array  # (factors, steps, dim). Each step's own coordinates are independent and standard.

    def __post_init__(self) -> None:
        require_array("root", self.root, np.float64, None, None, None)

    @classmethod
    def learn(cls, errors: Array, rng: np.random.Generator) -> Self:
        """From `(rows, steps, dim)` errors, in the tangent coordinates at each step's centre."""
        from scipy.stats import rankdata

        errors = errors[rng.permutation(len(errors))[:_MOST_ROWS]]
        count, steps, dim = errors.shape
        normal = ndtri(rankdata(errors, axis=0) / (count + 1)).reshape(count, -1)
        # The noise stands in wherever a coordinate never varies, or there are too few rows to span a step.
        normal = np.r_[normal, 1e-3 * rng.normal(size=(dim, steps * dim))]
        factors = np.asarray(np.linalg.qr(normal, mode="r")).reshape(-1, steps, dim)
        bases, triangles = np.linalg.qr(factors.swapaxes(0, 1))
        signs = np.where(np.einsum("sii->si", triangles) < 0, -1.0, 1.0)
        return cls(np.ascontiguousarray((bases * signs[:, None]).swapaxes(0, 1)))

    def sample(self, manifold: Manifold, centres: Array, draw: Draw, n: int, seeds: Sequence[int]) -> Array:
        """`(m, n, steps, *shape)` paths about `(m, steps, *shape)` centres, from one seed a row.

        Each step draws a pool of points, and each path takes the one whose ranks match its own.
        """
        factors, steps, dim = self.root.shape
        bits = max(_POOL_BITS + 2 * (dim > 1 and steps * dim > _FEW), n.bit_length())
        size = max(1, _NUMBERS_AT_ONCE // max(2**bits * manifold._embedding_size, n * steps * dim))
        paths = np.empty((len(seeds), n, steps, *manifold.shape))
        for start in range(0, len(seeds), size):
            rows = np.arange(start, min(start + size, len(seeds)))
            generators = [np.random.default_rng(seed) for seed in seeds[start : start + size]]
            ranks = ndtr([np.tensordot(rng.normal(size=(n, factors)), self.root, 1) for rng in generators])
            for step in range(steps):
                pool = draw(step, rows, 2**bits, [int(rng.integers(2**62)) for rng in generators])
                chosen = _matching(manifold.log(centres[rows, step, None], pool), ranks[:, :, step], bits)
                paths[rows, :, step] = pool[np.arange(len(rows))[:, None], chosen]
        return paths


def _matching(pool: Array, ranks: Array, bits: int) -> Array:
    """The positions in `(m, 2**bits, dim)` pools that answer to `(m, n, dim)` ranks from 0 to 1.

    A pool is cut into equal slabs along its first coordinate, each slab along the second, and so on down to
    single points. So uniform ranks choose every point equally often.
    """
    count, size, dim = pool.shape
    order, cells, slabs = np.tile(np.arange(size), (count, 1)), np.zeros(ranks.shape[:2], int), 1
    for axis in range(min(dim, bits)):
        values = np.take_along_axis(pool[..., axis], order, axis=1).reshape(count, slabs, -1)
        order = np.take_along_axis(order.reshape(values.shape), values.argsort(), axis=2).reshape(count, -1)
        cuts = 2 ** ((bits + axis) // dim if dim <= bits else 1)
        cells, slabs = cells * cuts + (ranks[..., axis] * cuts).astype(int).clip(max=cuts - 1), slabs * cuts
    return np.take_along_axis(order, cells, axis=1)
