"""Mixtures in many dimensions, where a matrix for every row and component would fill the memory."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import TangentMixture, log_standard, log_sum


@dataclass(frozen=True, eq=False)
class AxisMixture:
    """A `TangentMixture` whose roots are one `basis` for all, with its columns scaled for each component."""

    base: Array
    shares: Array
    offsets: Array  # (m, K, dim): the means, in the basis
    scales: Array
    basis: Array  # Lower triangular; diagonal if any coordinate wraps
    whitener: Array  # The transpose of its inverse
    dof: float

    @property
    def means(self) -> Array:
        """`(m, K, dim)`, in tangent coordinates."""
        return self.offsets @ self.basis.T

    def dense(self) -> TangentMixture:
        """The same mixtures, with every root written out."""
        return TangentMixture(
            self.base, self.shares, self.means, self.basis * self.scales[:, :, None], self.dof
        )

    def take(self, rows: Array) -> Self:
        """The mixtures of some rows."""
        return replace(
            self, **{name: getattr(self, name)[rows] for name in ("base", "shares", "offsets", "scales")}
        )

    def log_density(self, v: Array, periods: Array) -> Array:
        """As for `TangentMixture`."""
        wraps, diagonal = periods < math.inf, self.basis.diagonal()
        points, turns = v @ self.whitener, (periods / diagonal)[wraps]
        with np.errstate(divide="ignore"):
            peaks = np.log(self.shares) - np.log(self.scales).sum(axis=2) - np.log(diagonal).sum()
        squares = np.empty((self.shares.shape[1], *v.shape[:2]))
        for k, means in enumerate(self.offsets.swapaxes(0, 1)):
            gaps = points - means[:, None]
            if len(turns):
                gaps[..., wraps] -= turns * np.floor(gaps[..., wraps] / turns + 0.5)
            gaps /= self.scales[:, k, None]
            np.einsum("mki,mki->mk", gaps, gaps, out=squares[k])
        return log_sum(log_standard(squares, len(diagonal), self.dof) + peaks.T[..., None])
