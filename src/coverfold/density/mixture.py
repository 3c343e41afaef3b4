"""Mixtures of Gaussians or Student t's in a tangent chart, one mixture a row."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_indices
from coverfold.compute.jit import kernel


@dataclass(frozen=True, eq=False)
class TangentMixture:
    """For each of m rows, K components in the tangent coordinates at that row's `base`.

    Shares may sum to less than 1, when other charts hold the rest. A component with share 0 is padding.
    """

    base: Array  # (m, *shape)
    shares: Array  # (m, K)
    means: Array  # (m, K, dim)
    roots: Array  # (m, K, dim, dim), lower Cholesky factors
    dof: float = math.inf  # Student's degrees of freedom; infinite for Gaussians

    def __post_init__(self) -> None:
        require_array("means", self.means, np.float64, len(self.base), None, None)
        m, components, dim = self.means.shape
        require_array("shares", self.shares, np.float64, m, components)
        require_array("roots", self.roots, np.float64, m, components, dim, dim)
        require(self.dof > 0, "positive degrees of freedom")

    @classmethod
    def around(cls, base: Array, roots: Array, share: Array | float = 1.0) -> Self:
        """One Gaussian at each base point. `roots` is `(m, dim, dim)`, or `(dim, dim)` for all."""
        m, dim = len(base), roots.shape[-1]
        shares = np.full(m, share, dtype=float)[:, None]
        return cls(base, shares, np.zeros((m, 1, dim)), np.full((m, dim, dim), roots, dtype=float)[:, None])

    def take(self, rows: Array) -> Self:
        """The mixtures of some rows."""
        base, shares, means, roots = (part[rows] for part in (self.base, self.shares, self.means, self.roots))
        return replace(self, base=base, shares=shares, means=means, roots=roots)

    def log_density(self, v: Array, periods: Array | None = None, where: Array | None = None) -> Array:
        """`(m, k)` log-densities, per unit of coordinates, at `v`, `(m, k, dim)`; −inf off the mask `where`.

        Given a manifold's `tangent_periods`, each component is cut off half a period from its own mean,
        so that it reaches across the seam. What is cut off is lost, not spread over the rest.
        """
        out = np.zeros(v.shape[:2]) if where is None else np.where(where, 0.0, -np.inf)
        _log_density(*self._arguments(v, periods), out)
        return out

    def moments(self, v: Array, log_factors: Array, periods: Array) -> tuple[Array, Array, Array, Array]:
        """Each component's Σr, Σr², Σr·z and Σr·zzᵀ, which a step of EM needs.

        z is a point in the component's whitened coordinates, and r is the component's term of the density
        there, times the point's factor.
        """
        require(log_factors.shape == v.shape[:2], "one factor a point")
        mass, square, first, second = (
            np.zeros(part.shape) for part in (self.shares, self.shares, self.means, self.roots)
        )
        _moments(*self._arguments(v, periods), _plain(log_factors), mass, square, first, second)
        return mass, square, first, second + np.tril(second, -1).swapaxes(-1, -2)

    def place(self, components: Array, standard: Array) -> Array:
        """The coordinates of k standard draws, `(k, dim)`, when they come from `components`, `(m, k)`."""
        require(len(components) == len(self.means), "components for each row")
        require_indices("components", components, self.means.shape[1])
        out = np.empty((*components.shape, self.means.shape[2]))
        require(standard.shape == out.shape[1:], "one draw a point")
        _place(_plain(self.means), _plain(self.roots), _plain(components, np.int64), _plain(standard), out)
        return out

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """`(m, n, dim)` random coordinates. Rows share their random numbers, so none depends on another."""
        edges = np.cumsum(self.shares, axis=1)
        components = (rng.random((n, 1)) * edges[:, None, -1:] >= edges[:, None, :-1]).sum(axis=2)
        standard = rng.standard_normal((n, self.means.shape[2]))
        if self.dof < math.inf:
            standard *= np.sqrt(self.dof / rng.chisquare(self.dof, (n, 1)))
        return self.place(components, standard)

    def _arguments(self, v: Array, periods: Array | None) -> tuple[Array, Array, Array, Array, float, Array]:
        m, _, dim = self.means.shape
        require(v.ndim == 3 and v.shape[::2] == (m, dim), f"coordinates of shape ({m}, k, {dim})")
        periods = np.full(dim, np.inf) if periods is None else periods
        require(periods.shape == (dim,), "one period a coordinate")
        constant = -dim / 2 * math.log(2 * math.pi)
        if self.dof < math.inf:
            half = self.dof / 2
            constant += math.lgamma(half + dim / 2) - math.lgamma(half) - dim / 2 * math.log(half)
        with np.errstate(divide="ignore", invalid="ignore"):
            peaks = np.log(self.shares) - np.log(np.einsum("mkii->mki", self.roots)).sum(axis=2) + constant
        peaks = np.where(self.shares > 0, peaks, -np.inf)
        return (
            _plain(peaks),
            _plain(self.means),
            _plain(self.roots),
            _plain(periods),
            float(self.dof),
            _plain(v),
        )


def _plain(array: Array, dtype: type = np.float64) -> Array:
    return np.require(array, dtype, "CW")


@kernel
def _fall(
    means: Array, roots: Array, periods: Array, dof: float, v: Array, i: int, j: int, k: int, z: Array
) -> float:
    """How far row i's component k is below its peak at point j, in logs. `z` gets the whitened point."""
    square = 0.0
    for a in range(len(z)):
        offset = v[i, j, a] - means[i, k, a]
        if abs(offset) > periods[a] / 2:
            offset -= periods[a] * np.rint(offset / periods[a])
        for b in range(a):
            offset -= roots[i, k, a, b] * z[b]
        z[a] = offset / roots[i, k, a, a]
        square += z[a] * z[a]
    return square / 2 if dof == np.inf else (dof + len(z)) / 2 * math.log(1 + square / dof)


@kernel
def _log_density(
    peaks: Array, means: Array, roots: Array, periods: Array, dof: float, v: Array, out: Array
) -> None:
    z = np.empty(v.shape[2])
    for i in range(v.shape[0]):
        for j in range(v.shape[1]):
            if out[i, j] == -np.inf:
                continue
            top, total = -np.inf, 1.0
            for k in range(peaks.shape[1]):
                if peaks[i, k] > top - 40:
                    term = peaks[i, k] - _fall(means, roots, periods, dof, v, i, j, k, z)
                    if term > top:
                        top, total = term, 1.0 if top == -np.inf else 1 + total * math.exp(top - term)
                    elif term > top - 40:
                        total += math.exp(term - top)
            out[i, j] = top if total == 1 else top + math.log(total)


@kernel
def _moments(
    peaks: Array,
    means: Array,
    roots: Array,
    periods: Array,
    dof: float,
    v: Array,
    log_factors: Array,
    mass: Array,
    square: Array,
    first: Array,
    second: Array,
) -> None:
    z = np.empty(v.shape[2])
    for i in range(v.shape[0]):
        for j in range(v.shape[1]):
            for k in range(peaks.shape[1]):
                if log_factors[i, j] + peaks[i, k] > -np.inf:
                    fall = _fall(means, roots, periods, dof, v, i, j, k, z)
                    r = math.exp(log_factors[i, j] + peaks[i, k] - fall)
                    mass[i, k] += r
                    square[i, k] += r * r
                    for a in range(len(z)):
                        first[i, k, a] += r * z[a]
                        for b in range(a + 1):
                            second[i, k, a, b] += r * z[a] * z[b]


@kernel
def _place(means: Array, roots: Array, components: Array, standard: Array, out: Array) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            k = components[i, j]
            for a in range(out.shape[2]):
                total = means[i, k, a]
                for b in range(a + 1):
                    total += roots[i, k, a, b] * standard[j, b]
                out[i, j, a] = total
