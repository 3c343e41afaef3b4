"""Covariance matrices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import isqrt, sqrt
from typing import Any

import numpy as np

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel
from coverfold.manifolds import eigen
from coverfold.manifolds.averages import descend, weighted_sums
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.batches import flatten, for_each_base, norm, stacked
from coverfold.manifolds.coordinates import Coordinate, labelled
from coverfold.manifolds.layout import Guess, Layout, matrix_order
from coverfold.manifolds.matrices import cholesky, invert, transpose
from coverfold.manifolds.reading import as_floats, refuse, refuse_far, set_fields

_LARGEST_EXPONENT = 150  # Keeps the products of entries finite.
_LEAST_RATIO = 1e-6


@dataclass(frozen=True)
class SPD(Manifold):
    """Symmetric positive definite `(n, n)` matrices with the affine-invariant metric.

    At a base with Cholesky factor L, the tangent coordinates of P are the upper triangle of log(L⁻¹PL⁻ᵀ),
    row by row, with √2 times each entry off the diagonal. The embedding is the same at the identity.

    Parameters
    ----------
    n : int

    Examples
    --------
    >>> cf.SPD(2).mean([np.eye(2), 4 * np.eye(2)]).diagonal()
    array([2., 2.])
    """

    n: int

    record_kind = "spd/1"
    volume = np.inf
    _needs_square_matrices = True

    def __post_init__(self) -> None:
        set_fields(self, n=check_count("n", self.n))

    @staticmethod
    def from_upper_triangle(entries: Any) -> Array:
        """Symmetric matrices from their upper triangles, row by row: xx, xy, xz, yy, yz, zz.

        Parameters
        ----------
        entries : array-like of shape (..., n(n + 1)/2)

        Returns
        -------
        array of shape (..., n, n)

        Examples
        --------
        >>> cf.SPD.from_upper_triangle([4, 1, 2]).tolist()
        [[4.0, 1.0], [1.0, 2.0]]
        """
        entries = np.atleast_1d(as_floats(entries, ()))
        n = isqrt(2 * entries.shape[-1])
        if not n or n * (n + 1) != 2 * entries.shape[-1]:
            raise ValueError(f"an upper triangle has 1, 3, 6, 10, … entries, not {entries.shape[-1]}")
        return entries.take(SPD(n)._places, axis=-1)

    @staticmethod
    def to_upper_triangle(matrices: Any) -> Array:
        """The upper triangles, row by row.

        Parameters
        ----------
        matrices : array-like of shape (..., n, n)

        Returns
        -------
        array of shape (..., n(n + 1)/2)

        Examples
        --------
        >>> cf.SPD.to_upper_triangle([[4, 1], [1, 2]])
        array([4., 1., 2.])
        """
        n = np.atleast_1d(as_floats(matrices, ())).shape[-1]
        return flatten(as_floats(matrices, (n, n)), 2).take(SPD(n)._upper, axis=-1)

    @property
    def dim(self) -> int:
        return self.n * (self.n + 1) // 2

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n, self.n)

    @property
    def coordinates(self) -> list[Coordinate]:
        names = [f"y{i}_{j}" for i, j in zip(*np.triu_indices(self.n), strict=True)]
        return labelled(names, self.to_upper_triangle)

    @property
    def picture(self) -> str:
        return "ellipses" if self.n >= 2 else "ranges"

    def embed(self, points: Any) -> Array:
        points = self._points(points)
        return self._logarithms(*_spectra(points, lambda poor: cholesky(points[poor])[0]))

    def project(self, embedded: Any) -> Array:
        return eigen.apply(_exp, self._symmetric(embedded))

    def exp(self, base: Any, v: Any) -> Array:
        values, rows = eigen.eigh(self._symmetric(v))
        rows = rows @ transpose(cholesky(self._points(base))[0])
        return eigen.compose(np.broadcast_to(_exp(values), rows.shape[:-1]), rows)

    def log(self, base: Any, point: Any) -> Array:
        return self._logarithms(*self._whitened(base, point))

    def volume_density(self, base: Any, v: Any) -> Array:
        values = eigen.eigenvalues(self._symmetric(v))
        first, second = np.triu_indices(self.n, 1)
        halves = abs(values.take(first, axis=-1) - values.take(second, axis=-1)) / 2 + 1e-300
        with np.errstate(over="ignore"):
            density = np.minimum((np.sinh(halves) / halves).prod(axis=-1), 1e200)
        return for_each_base(density, self._points(base), 2)

    def distance(self, a: Any, b: Any) -> Array:
        return norm(_log(self._whitened(a, b, vectors=False)[0]))

    @property
    def _embedding_size(self) -> int:
        return self.dim

    @cached_property
    def _upper(self) -> Array:
        return np.ravel_multi_index(np.triu_indices(self.n), self.shape)

    @cached_property
    def _places(self) -> Array:
        places = np.zeros(self.shape, dtype=np.intp)
        places.flat[self._upper] = range(self.dim)
        return np.maximum(places, places.T)

    @cached_property
    def _lengths(self) -> Array:
        return np.where(self._upper % (self.n + 1) == 0, 1, sqrt(2))

    def _symmetric(self, v: Any) -> Array:
        return (self._tangents(v) / self._lengths).take(self._places, axis=-1)

    def _logarithms(self, values: Array, rows: Array) -> Array:
        """The coordinates of the logarithms of the matrices with these eigenvalues and eigenvectors."""
        return flatten(eigen.compose(_log(values), rows), 2).take(self._upper, axis=-1) * self._lengths

    def _whitened(self, base: Any, point: Any, *, vectors: bool = True) -> tuple[Array, Array]:
        """The eigenvalues and eigenvectors of L⁻¹PL⁻ᵀ."""
        inverse, point = cholesky(self._points(base))[1], self._points(point)

        def roots(poor: Array) -> Array:
            inverses, points = np.broadcast_arrays(inverse, point)
            return inverses[poor] @ cholesky(points[poor])[0]

        return _spectra(inverse @ point @ transpose(inverse), roots, vectors=vectors)

    def _means(self, points: Array, weights: Array) -> Array:
        """Descend on the points' roots and the centre's inverse root, which keep twice as many digits."""

        def exp(inverse: Array, v: Array) -> Array:
            return eigen.apply(_exp, self._symmetric(-v / 2)) @ inverse

        def log(inverse: Array, roots: Array) -> Array:
            roots = inverse @ roots
            return self._logarithms(*_spectra(roots @ transpose(roots), roots.__getitem__))

        start = cholesky(weighted_sums(weights, flatten(points, 2)).reshape(-1, *self.shape))[1]
        roots = invert(descend(exp, log, start, cholesky(points)[0], weights))[0]
        return eigen.compose(np.ones(roots.shape[:-1]), transpose(roots))

    def _snap(self, points: Array) -> Array:
        symmetric, gaps = np.empty(points.shape), np.empty(points.shape[:-2])
        _symmetrise(stacked(points), stacked(symmetric), gaps.reshape(-1))
        refuse_far(gaps, "a symmetric matrix")
        # The variance inflation factors, whose size does not depend on any variable's unit.
        inverse = cholesky(symmetric)[1]
        variances = abs(np.einsum("...ii->...i", symmetric)) + 1e-280
        inflation = np.einsum("...ij,...j->...", np.square(inverse, out=inverse), variances)
        refuse(np.logical_not(inflation < 1e13), lambda _: "the matrix is singular or not positive definite")
        refuse(
            (abs(np.log(variances)) > _LARGEST_EXPONENT).any(axis=-1),
            lambda _: "a variance is beyond the range from 1e-65 to 1e65; give the matrices in another unit",
        )
        return symmetric


class TriangleLayout(Layout, name="spd"):
    takes = "the upper triangle of a matrix, row by row: 1, 3, 6, 10, … columns"
    to_points: Any = staticmethod(SPD.from_upper_triangle)
    to_values: Any = staticmethod(SPD.to_upper_triangle)

    def build(self) -> SPD:
        n = isqrt(2 * self.count)
        self.require_count(0 < 2 * self.count == n * (n + 1))
        return SPD(n)

    def guess_order(self, values: Array) -> Guess | None:
        return matrix_order(self.names, triangle=True)


def _spectra(matrices: Array, roots: Callable[[Array], Array], vectors: bool = True) -> tuple[Array, Array]:
    """As `eigen.eigh`. Rounding swamps eigenvalues far below the largest, so those come from the roots.

    `roots` takes a mask, and gives an R for each chosen matrix RRᵀ.
    """
    values, rows = eigen.eigh(matrices, vectors=vectors)
    if values.size and not values.min() >= _LEAST_RATIO * values.max():
        poor = np.array(values.min(axis=-1) < _LEAST_RATIO * values.max(axis=-1))
        chosen = roots(poor)
        poor[poor] = usable = np.isfinite(chosen).all(axis=(1, 2))
        columns, sizes, _ = np.linalg.svd(chosen[usable])
        values[poor] = np.minimum(sizes, 1e150) ** 2
        if vectors:
            rows[poor] = columns.mT
    return values, rows


def _log(values: Array) -> Array:
    return np.log(np.maximum(values, 1e-300))


def _exp(values: Array) -> Array:
    return np.exp(np.clip(values, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))


@kernel
def _symmetrise(matrices: Array, symmetric: Array, gaps: Array) -> None:
    """Average with the transposes, and measure the largest change on the scale of a correlation."""
    for i in range(len(matrices)):
        gaps[i] = 0.0
        for a in range(matrices.shape[1]):
            for b in range(a + 1):
                half = (matrices[i, a, b] - matrices[i, b, a]) / 2
                symmetric[i, a, b] = symmetric[i, b, a] = matrices[i, b, a] + half
                if half != 0:
                    gaps[i] = max(gaps[i], abs(half) / sqrt(abs(matrices[i, a, a] * matrices[i, b, b])))
