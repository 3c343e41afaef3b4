"""An estimated covariance, kept as a sparse factor, and the laws of the statistics that it studentises."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse, special

from coverfold.compute.arrays import Array
from coverfold.compute.threads import blocks

_BLOCK = 2**22  # Entries of a dense temporary.
_NULL_EIGENVALUE = 1e-12  # Of a correlation matrix, as a share of the largest.
_EXACT_ROOT = 1024  # Past this many coordinates, the band's simulation folds the factor's columns together.

# Gives CSR blocks of columns, one a training row: its weights times its residual. Only diagnostics call it.
RowTerms = Callable[[], Iterable[Any]]


class HypothesisTest(NamedTuple):
    """The result of `GaussianRegion.test`.

    Attributes
    ----------
    statistic : float
        Hotelling's T².
    degrees_of_freedom : int
        The rank of the covariance.
    residual_degrees_of_freedom : float
        Those with which the covariance is estimated.
    p_value : float

    Examples
    --------
    >>> region = cf.ForestRegressor(random_state=0).fit(X, y).confidence_region([[0.2, 0.5], [0.8, 0.5]])
    >>> region.test([-1, 1]).degrees_of_freedom
    1
    """

    statistic: float
    degrees_of_freedom: int
    residual_degrees_of_freedom: float
    p_value: float


class Allowance(NamedTuple):
    """The part of a covariance that stands for bias. No residual measures it, so its size is in doubt."""

    columns: Array  # Whether each of the factor's columns belongs to it
    doubt: float  # One over the degrees of freedom with which its size is known


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance `factor @ factor.T` of p coordinates that are linear in n rows' noise."""

    factor: Any  # CSR (p, q)
    design: Any  # CSR (p, n·dim): the factor if every row had unit noise. It sets the degrees of freedom.
    row_terms: RowTerms
    dim: int
    # (p,): the degrees of freedom that one residual gives; 0 where nothing measures the noise.
    dof_per_row: Array
    rounding: Array  # (p,): differences that floating point alone can cause.
    sketch_width: int = 1  # Of the `design`: so many of its rows' columns together stand for one unit
    allowance: Allowance | None = None

    @cached_property
    def standard_errors(self) -> Array:
        """`(p,)`: 0 where they are no more than rounding."""
        errors = row_norms(self.factor)
        return np.where(errors > self.rounding, errors, 0)

    def combine(self, matrix: Any) -> Self:
        """The covariance of `matrix @ coordinates`, for a CSR matrix without empty rows."""
        least = np.minimum.reduceat(self.dof_per_row[matrix.indices], matrix.indptr[:-1])
        return replace(
            self,
            factor=matrix @ self.factor,
            design=matrix @ self.design,
            row_terms=partial(mix_terms, matrix, self.row_terms),
            dof_per_row=least,
            rounding=abs(matrix) @ self.rounding,
        )

    def decorrelate(self, shares: Array, places: Array) -> Self:
        """Make a share of each point's variance independent of points whose code in `places` differs."""
        terms = self.factor.tocoo()
        point = terms.row // self.dim
        moved = shares[point] > 0
        keys, columns = np.unique(
            places[point[moved]] * terms.shape[1] + terms.col[moved], return_inverse=True
        )
        own = sparse.csr_array(
            ((terms.data * np.sqrt(shares[point]))[moved], (terms.row[moved], columns)),
            (terms.shape[0], len(keys)),
        )
        shared = sparse.diags_array(np.repeat(np.sqrt(1 - shares), self.dim)) @ self.factor
        return replace(self, factor=sparse.hstack([shared.tocsr(), own], format="csr"))

    def dense(self) -> Array:
        return _gram(self.factor)

    @cached_property
    def dof(self) -> Array:
        """Satterthwaite's degrees of freedom for each coordinate's variance."""
        shares = unit_rows(self.design).power(2)
        if (width := self.dim * self.sketch_width) > 1:
            rows = sparse.eye_array(shares.shape[1] // width)
            shares = shares @ sparse.kron(rows, np.ones((width, 1)), format="csr")
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.dof_per_row > 0, self.dof_per_row / shares.power(2).sum(axis=1), 0)

    @cached_property
    def _doubts(self) -> Array:
        """What the allowance adds to one over each coordinate's `dof`, by Satterthwaite's rule."""
        if self.allowance is None:
            return np.zeros(len(self.rounding))
        return np.asarray(
            self.allowance.doubt * (unit_rows(self.factor).power(2) @ self.allowance.columns) ** 2
        )

    def half_widths(self, alpha: float) -> Array:
        """Student's half-widths, each of which misses with probability `alpha`."""
        known = self.dof > 0
        with np.errstate(divide="ignore"):
            dof = 1 / (1 / np.where(known, self.dof, 1) + self._doubts)
        widths = -special.stdtrit(dof, alpha / 2) * self.standard_errors
        return np.where(known, np.maximum(widths, self.rounding), np.inf)

    def pointwise_alpha(self, alpha: float) -> float:
        """How often each interval may miss, if one or more are to miss with probability `alpha`.

        The Gaussian maximum sets a level, not a width, so each coordinate keeps its own Student tail.
        """
        varying = np.flatnonzero((self.standard_errors > 0) & (self.dof > 0))
        if len(varying) < 2:
            return alpha
        sidak = float(-np.expm1(np.log1p(-alpha) / len(varying)))  # Enough under any correlation.
        draws = 20_000 if len(varying) <= 200 else 4_000
        if draws * alpha < 30:
            return sidak
        rng = np.random.default_rng(0)
        root = _correlation_root(self.factor[varying], rng).astype(np.float32)
        if root.shape[1] == 1:
            return alpha
        maxima = [
            abs(rng.standard_normal((part.stop - part.start, root.shape[1]), np.float32) @ root.T).max(axis=1)
            for part in blocks(draws, max(64, _BLOCK // len(root)))
        ]
        critical = float(np.quantile(np.concatenate(maxima), 1 - alpha))
        return float(np.clip(2 * special.ndtr(-critical), sidak, alpha))

    def test(self, offsets: Array) -> HypothesisTest:
        """Test that the coordinates' errors are `offsets`. Off the covariance's range, T² is infinite."""
        values, vectors = self._axes
        varying, errors = self._varying, self.standard_errors[self._varying]
        scores = offsets[varying] / errors
        along = vectors.T @ scores
        slack = 10 * np.sqrt(_NULL_EIGENVALUE * len(errors)) * (1 + np.linalg.norm(scores))
        slack += np.linalg.norm(self.rounding[varying] / errors)
        moved = (abs(offsets) > 2 * self.rounding) & self._bounded & ~varying
        off_range = moved.any() or np.linalg.norm(scores - vectors @ along) > slack
        statistic = np.inf if off_range else float((along**2 / values).sum())
        # Axes past those of the weights come from allowances, which cost no degrees of freedom.
        rank, dof, estimated = len(values), self._joint_dof, self._design_whitener.shape[1]
        if self.sketch_width > 1 and rank < estimated and off_range:
            p_value = 1.0  # There are fewer units than directions.
        elif not rank:
            p_value = float(not off_range)
        elif np.isinf(dof):
            p_value = special.chdtrc(rank, statistic)
        elif (spare := dof - min(rank, estimated) + 1) > 1e-9:
            doubt = np.sqrt(self._doubts[varying]).mean() ** 2
            p_value = special.fdtrc(rank, 1 / (1 / spare + doubt), statistic * spare / (rank * dof))
        else:  # Too few rows to estimate this many directions: nothing can be ruled out.
            p_value = float(not off_range or rank < estimated)
        return HypothesisTest(statistic, rank, dof, float(p_value))

    @property
    def rank(self) -> int:
        return len(self._axes[0])

    @cached_property
    def _bounded(self) -> Array:
        """Coordinates of points with enough rows to span their own tangent space."""
        return self.dof > self.dim - 1 + 1e-9

    @cached_property
    def _varying(self) -> Array:
        return self._bounded & (self.standard_errors > 0)

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        return _correlation_axes(self.factor[np.flatnonzero(self._varying)])

    @cached_property
    def _design_whitener(self) -> Array:
        values, vectors = _correlation_axes(self.design[np.flatnonzero(self._varying)])
        return vectors / np.sqrt(values)

    @cached_property
    def _joint_dof(self) -> float:
        """The degrees of freedom of the Wishart matrix that is as noisy, in total, as this estimate.

        Points that average separate rows pool their degrees of freedom, and points that share rows do not.
        """
        whitener = self._design_whitener
        rank = whitener.shape[1]
        if not rank:
            return np.inf
        columns = unit_rows(self.design[np.flatnonzero(self._varying)]).T.tocsr()
        width = self.dim * self.sketch_width
        used = np.unique(np.flatnonzero(np.diff(columns.indptr)) // width)
        noise = 0.0
        for part in blocks(len(used), max(1, _BLOCK // (rank * width))):
            rows = (used[part, None] * width + np.arange(width)).ravel()
            white = (columns[rows] @ whitener).reshape(-1, width, rank)
            leverages = white @ white.mT
            noise += (np.trace(leverages, axis1=1, axis2=2) ** 2).sum() + (leverages**2).sum()
        return float(rank * (rank + 1) / noise * self.dof_per_row[self._varying].mean())


def mix_terms(matrix: Any, row_terms: RowTerms) -> Iterable[Any]:
    """The rows' terms in `matrix @ coordinates`."""
    return (matrix @ block for block in row_terms())


def row_norms(matrix: Any) -> Array:
    """The length of each row of a sparse matrix."""
    with np.errstate(over="ignore"):
        norms = np.sqrt(matrix.power(2).sum(axis=1))
    # Squares overflow or vanish there.
    for shift, rows in ((2.0**-600, norms > 1e150), (2.0**600, norms < 1e-150)):
        if rows.any():
            norms[rows] = (
                np.sqrt((matrix[np.flatnonzero(rows)].astype(float) * shift).power(2).sum(axis=1)) / shift
            )
    return np.asarray(norms)


def unit_rows(matrix: Any) -> Any:
    """A sparse matrix with each row scaled to length 1, unless it is zero."""
    norms = row_norms(matrix)
    scales = np.repeat(np.where(norms > 0, norms, 1), np.diff(matrix.indptr))
    return sparse.csr_array((matrix.data / scales, matrix.indices.copy(), matrix.indptr), matrix.shape)


def _gram(matrix: Any) -> Array:
    """`matrix @ matrix.T`, by sparse or dense products, whichever is less work."""
    size, heights = matrix.shape[0], np.bincount(matrix.indices).astype(float)
    used = np.flatnonzero(heights)
    if 100 * (heights**2).sum() <= size**2 * len(used):
        gram = (matrix @ matrix.T).toarray()
    else:
        columns, gram = matrix.T.tocsr(), np.zeros((size, size))
        for part in blocks(len(used), max(256, _BLOCK // size)):
            block = columns[used[part]].toarray()
            gram += block.T @ block
    return (gram + gram.T) / 2


def _correlation_axes(factor: Any) -> tuple[Array, Array]:
    """The eigenvalues that are not zero, and their vectors. Correlations, so that units play no part."""
    values, vectors = np.linalg.eigh(_gram(unit_rows(factor)))
    kept = values > _NULL_EIGENVALUE * values.max(initial=0)
    return values[kept], vectors[:, kept]


def _correlation_root(factor: Any, rng: np.random.Generator) -> Array:
    """Dense unit rows whose inner products are the correlations: to about ±0.03, if there are many."""
    if factor.shape[0] <= _EXACT_ROOT:
        values, vectors = _correlation_axes(factor)
        return vectors * np.sqrt(values)
    used = np.flatnonzero(np.bincount(factor.indices))
    signs, folded = rng.choice([-1.0, 1.0], len(used)), rng.permutation(len(used)) % _EXACT_ROOT
    fold = sparse.csr_array((signs, (used, folded)), shape=(factor.shape[1], folded.max() + 1))
    return unit_rows(factor @ fold).astype(np.float32).toarray()
