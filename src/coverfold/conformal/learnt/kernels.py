"""Kernels on the training responses, which a forest's weights turn into a conditional density."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require_array
from coverfold.compute.threads import map_blocks
from coverfold.density.kernel_sums import weighted_sums
from coverfold.manifolds import Manifold

TUNE = dict(shrink=0.2, local=0.7, own=0.3)


@dataclass(frozen=True, eq=False)
class Kernels:
    """A Gaussian in the scaled embedding for each training row. An atom's has no height."""

    centres: Array
    widths: Array
    heights: Array  # At bandwidth 1, such that each kernel holds about unit mass on the manifold
    dim: int

    def __post_init__(self) -> None:
        require_array("kernel centres", self.centres, np.float64, None, None)
        require_array("kernel widths", self.widths, np.float64, len(self.centres))
        require_array("kernel heights", self.heights, np.float64, len(self.centres))

    @classmethod
    def fit(
        cls, manifold: Manifold, scale: Array, points: Array, errors: Array, usual: Array, n_jobs: int | None
    ) -> Self:
        """From each row's out-of-bag `errors` in the scaled embedding, and their `usual` square nearby.

        A kernel moves a little towards its row's prediction, which offsets the spread that it adds. It is
        wider where errors are large, and for a row far out in a tail.
        """
        squares = (errors**2).sum(axis=1)
        overall = max(squares.mean(), 1e-18)
        widths = np.sqrt(overall / manifold.dim) * (0.1 + 0.9 * usual / overall) ** (TUNE["local"] / 2)
        widths *= (0.5 + 0.5 * squares / overall) ** (TUNE["own"] / 2)
        centres = manifold.project(manifold.embed(points) - TUNE["shrink"] * errors * scale)

        def stretch(block: slice) -> Array:
            jacobians = manifold.embedding_jacobian(centres[block]) / scale[:, None]
            return np.sqrt(np.linalg.det(jacobians.swapaxes(1, 2) @ jacobians))

        heights = (
            map_blocks(stretch, len(points), 4096, n_jobs) / (np.sqrt(2 * np.pi) * widths) ** manifold.dim
        )
        heights[manifold.is_atom(points)] = 0
        return cls(manifold.embed(centres) / scale, widths, heights, manifold.dim)

    def density(self, embedded: Array, rows: Array, weights: Array, bandwidth: float) -> Array:
        """`(m, k)` at points `(m, k, D)`, from each row's neighbours and their weights."""
        heights = weights * self.heights[rows] / bandwidth**self.dim
        return weighted_sums(embedded, self.centres, rows, heights, bandwidth * self.widths[rows])

    def atom(self, rows: Array, weights: Array) -> Array:
        """The neighbours' weight on the atom."""
        return (weights * (self.heights[rows] == 0)).sum(axis=1)
