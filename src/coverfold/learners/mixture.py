"""Mixtures of Gaussians or Student t's in a tangent chart, one mixture a row."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from coverfold.compute.arrays import Array, packed, require, require_array, require_indices
from coverfold.compute.jit import kernel
from coverfold.compute.threads import blocks

_TERMS_AT_ONCE = 2**16  # They stay in the cache between NumPy's passes.
_POINTS_AT_ONCE = 1024
_HIGHEST_POWER = 24  # Higher ones would underflow too near the mean.
_NEGLIGIBLE = -300.0  # Exponentials of much less are slow, and add nothing.


SHORTFALL = 0.7
"""Where a log-density is this far below a threshold, a peak close by may still be above it."""


class Sites(NamedTuple):
    """For each of m rows, k places near which a score may have a peak, such as its kernels' centres."""

    points: Array  # (m, k, *shape)
    widths: Array  # (m, k, dim): a peak's width along each tangent coordinate; 0 for padding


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
    sites: Sites | None = None  # In a set's cover: where pieces may lie that have no component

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
        taken = object.__new__(type(self))  # Rows of a checked mixture need no check, and searches take many.
        parts = {name: getattr(self, name)[rows] for name in ("base", "shares", "means", "roots")}
        sites = self.sites and Sites(self.sites.points[rows], self.sites.widths[rows])
        vars(taken).update(parts, dof=self.dof, sites=sites)
        return taken

    def log_density(self, v: Array, periods: Array | None = None) -> Array:
        """`(m, k)` log-densities, per unit of coordinates, at `v`, `(m, k, dim)`.

        Given a manifold's `tangent_periods`, each component is cut off half a period from its own mean,
        so that it reaches across the seam. What is cut off is lost, not spread over the rest.
        """
        if float(self.dof).is_integer() and self.dof + self.means.shape[2] <= _HIGHEST_POWER:
            return self._log_density_by_powers(v, periods)
        out = np.empty(v.shape[:2])
        for rows, points, terms in self._log_terms(v, periods):
            out[rows, points] = log_sum(terms)
        return out

    def moments(self, v: Array, log_factors: Array, periods: Array) -> tuple[Array, Array, Array, Array]:
        """Each component's Σr, Σr², Σr·z and Σr·zzᵀ, which a step of EM needs.

        z is a point in the component's whitened coordinates, and r is the component's term of the density
        there, times the point's factor. Each row's r should add up to about 1.
        """
        sums = np.zeros((*self.shares.shape, 2))
        first = np.zeros_like(self.means, order="C")
        second = np.zeros_like(self.roots, order="C")
        for rows, points, terms in self._log_terms(v, periods):
            terms += log_factors[rows, points]
            np.exp(np.fmax(terms, _NEGLIGIBLE, out=terms), out=terms)
            _add_moments(
                *self._block(rows, v[rows, points], periods), terms, sums[rows], first[rows], second[rows]
            )
        return sums[..., 0], sums[..., 1], first, second + np.tril(second, -1).swapaxes(-1, -2)

    def place(self, components: Array, standard: Array, radii: Array | float = 1.0) -> Array:
        """The coordinates of standard draws `(k, dim)` times `radii`, in `components`; both are `(m, k)`."""
        require(len(components) == len(self.means), "components for each row")
        require_indices("components", components, self.means.shape[1])
        out = np.empty((*components.shape, self.means.shape[2]))
        require(standard.shape == out.shape[1:], "one draw a point")
        radii = packed(np.full(components.shape, radii), float)
        _place(
            packed(self.means, float),
            packed(self.roots, float),
            packed(components, np.int64),
            packed(standard, float),
            radii,
            out,
        )
        return out

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """`(m, n, dim)` random coordinates. Rows share their random numbers, so none depends on another."""
        edges = np.cumsum(self.shares, axis=1)
        components = (rng.random((n, 1)) * edges[:, None, -1:] >= edges[:, None, :-1]).sum(axis=2)
        return self.place(components, standard_draws(n, self.means.shape[2], self.dof, rng))

    def _log_terms(self, v: Array, periods: Array | None) -> Iterator[tuple[slice, slice, Array]]:
        """Blocks of rows and points, with the logarithms of their components' terms, `(K, rows, points)`."""
        m, components, dim = self.means.shape
        half, peaks = self.dof / 2, self._log_peaks().T[..., None]
        width = int(np.clip(v.shape[1], 1, _POINTS_AT_ONCE))
        for rows in blocks(m, max(1, _TERMS_AT_ONCE // (components * width))):
            for points in blocks(v.shape[1], width):
                terms = np.zeros((components, rows.stop - rows.start, points.stop - points.start))
                _add_squares(*self._block(rows, v[rows, points], periods), terms)
                if half < math.inf:
                    terms += self.dof
                    np.log(terms, out=terms)
                    terms -= math.log(self.dof)
                terms *= -(half + dim / 2) if half < math.inf else -0.5
                terms += peaks[:, rows]
                yield rows, points, terms

    def _log_peaks(self) -> Array:
        peaks = np.empty(self.shares.shape)
        _log_peaks(
            packed(self.shares, float),
            packed(self.roots, float),
            _log_peak(self.means.shape[2], self.dof),
            peaks,
        )
        return peaks

    def _log_density_by_powers(self, v: Array, periods: Array | None) -> Array:
        """With whole degrees of freedom a t is a power, so a point needs one logarithm in all."""
        peaks, sums = self._log_peaks(), np.empty(v.shape[:2])
        top = peaks.max(axis=1, keepdims=True)
        heights = np.exp(peaks - np.where(top > -np.inf, top, 0))
        for points in blocks(v.shape[1], _POINTS_AT_ONCE):
            part = np.zeros((len(v), points.stop - points.start))
            _add_powers(*self._block(slice(None), v[:, points], periods), heights, int(self.dof), part)
            sums[:, points] = part
        with np.errstate(divide="ignore"):
            return top + np.log(sums, out=sums)

    def _block(
        self, rows: slice, v: Array, periods: Array | None
    ) -> tuple[Array, Array, Array, Array, Array]:
        periods = np.full(v.shape[2], np.inf) if periods is None else periods
        shares, means, roots = (packed(part[rows], float) for part in (self.shares, self.means, self.roots))
        require(v.ndim == 3 and v.shape[::2] == means.shape[::2], "coordinates for each row")
        require(periods.shape == v.shape[2:], "one period a coordinate")
        return shares, means, roots, packed(periods, float), packed(v.swapaxes(1, 2), float)


def log_sum(terms: Array) -> Array:
    """The logarithm of a sum of exponentials along the first axis. It overwrites the terms."""
    if len(terms) == 1:
        return terms[0]
    top = terms.max(axis=0)
    terms -= np.where(top > -np.inf, top, 0)
    np.exp(np.maximum(terms, _NEGLIGIBLE, out=terms), out=terms)
    # One by one, because `sum` would change its order, and so its rounding, for a single point.
    return top + np.log(reduce(np.add, terms))


def standard_draws(n: int, dim: int, dof: float, rng: np.random.Generator) -> Array:
    """`(n, dim)` independent draws of a standard Gaussian or Student t."""
    draws = rng.standard_normal((n, dim))
    return draws * np.sqrt(dof / rng.chisquare(dof, (n, 1))) if dof < math.inf else draws


def log_standard(squares: Array, dim: int, dof: float) -> Array:
    """The log-density of such draws, from their squared lengths."""
    return _log_peak(dim, dof) - ((dof + dim) * np.log1p(squares / dof) if dof < math.inf else squares) / 2


def _log_peak(dim: int, dof: float) -> float:
    peak, half = -dim / 2 * math.log(2 * math.pi), dof / 2
    if half < math.inf:
        peak += math.lgamma(half + dim / 2) - math.lgamma(half) - dim / 2 * math.log(half)
    return peak


@kernel
def _log_peaks(shares: Array, roots: Array, constant: float, out: Array) -> None:
    for i in range(shares.shape[0]):
        for k in range(shares.shape[1]):
            out[i, k] = -np.inf
            if shares[i, k] > 0:
                out[i, k] = constant + np.log(shares[i, k])
                for a in range(roots.shape[2]):
                    out[i, k] -= np.log(roots[i, k, a, a])


@kernel
def _whiten(means: Array, roots: Array, periods: Array, v: Array, i: int, k: int, z: Array) -> None:
    """Row i's points in the coordinates of its component k. Points come last, so that the loops vectorise."""
    for a in range(z.shape[0]):
        mean, period, scale = means[i, k, a], periods[a], 1 / roots[i, k, a, a]
        for j in range(z.shape[1]):
            z[a, j] = v[i, a, j] - mean
        if period < np.inf:
            turns = 1 / period
            for j in range(z.shape[1]):
                z[a, j] -= period * np.floor(z[a, j] * turns + 0.5)
        own = z[a]
        for b in range(a):
            root, earlier = roots[i, k, a, b], z[b]
            for j in range(len(own)):
                own[j] -= root * earlier[j]
        for j in range(z.shape[1]):
            z[a, j] *= scale


@kernel
def _add_squares(shares: Array, means: Array, roots: Array, periods: Array, v: Array, out: Array) -> None:
    z = np.empty((v.shape[1], v.shape[2]))
    for i in range(shares.shape[0]):
        for k in range(shares.shape[1]):
            if shares[i, k] > 0:
                _whiten(means, roots, periods, v, i, k, z)
                for a in range(z.shape[0]):
                    for j in range(z.shape[1]):
                        out[k, i, j] += z[a, j] * z[a, j]


@kernel
def _add_powers(
    shares: Array, means: Array, roots: Array, periods: Array, v: Array, heights: Array, dof: int, out: Array
) -> None:
    """Add height · (1 + z²/dof) ^ −(dof + dim)/2 for each component, by repeated squaring."""
    z, base, term = np.empty((v.shape[1], v.shape[2])), np.empty(v.shape[2]), np.empty(v.shape[2])
    power = dof + v.shape[1]
    for i in range(shares.shape[0]):
        for k in range(shares.shape[1]):
            if shares[i, k] > 0:
                _whiten(means, roots, periods, v, i, k, z)
                for j in range(len(base)):
                    base[j], term[j] = dof, heights[i, k]
                for a in range(z.shape[0]):
                    for j in range(len(base)):
                        base[j] += z[a, j] * z[a, j]
                for j in range(len(base)):
                    base[j] = dof / base[j]
                for j in range(len(base) if power & 1 else 0):
                    term[j] *= np.sqrt(base[j])
                for j in range(len(base)):
                    one = base[j]
                    two = one * one
                    four = two * two
                    low = (one if power & 2 else 1.0) * (two if power & 4 else 1.0)
                    high = (four if power & 8 else 1.0) * (four * four if power & 16 else 1.0)
                    out[i, j] += term[j] * low * high


@kernel
def _add_moments(
    shares: Array,
    means: Array,
    roots: Array,
    periods: Array,
    v: Array,
    r: Array,
    sums: Array,
    first: Array,
    second: Array,
) -> None:
    z = np.empty((v.shape[1], v.shape[2]))
    for i in range(shares.shape[0]):
        for k in range(shares.shape[1]):
            if shares[i, k] > 0:
                _whiten(means, roots, periods, v, i, k, z)
                for j in range(z.shape[1]):
                    weight = r[k, i, j]
                    if weight > 1e-9:
                        sums[i, k, 0] += weight
                        sums[i, k, 1] += weight * weight
                        for a in range(z.shape[0]):
                            first[i, k, a] += weight * z[a, j]
                            for b in range(a + 1):
                                second[i, k, a, b] += weight * z[a, j] * z[b, j]


@kernel
def _place(means: Array, roots: Array, components: Array, standard: Array, radii: Array, out: Array) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            k = components[i, j]
            for a in range(out.shape[2]):
                total = 0.0
                for b in range(a + 1):
                    total += roots[i, k, a, b] * standard[j, b]
                out[i, j, a] = means[i, k, a] + radii[i, j] * total
