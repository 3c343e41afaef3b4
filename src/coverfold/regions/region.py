"""A joint Gaussian confidence region for means at several points."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from coverfold.compute.arguments import check_level
from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.compute.words import counted
from coverfold.inputs.responses import Names, by_name
from coverfold.manifolds import Euclidean, Manifold, edges
from coverfold.regions.covariance import Covariance, HypothesisTest
from coverfold.regions.diagnostics import normality
from coverfold.regions.link_scale import LinkScale
from coverfold.regions.tangent import block_diagonal, derivative, holds_numbers, linearise_contrasts

if TYPE_CHECKING:
    import pandas as pd

_MOST_PRINTED = 20


class GaussianRegion:
    """Where the means at m points lie. It says nothing of where a new response will fall.

    Regressors make these. On a manifold other than `Euclidean`, `covariance`, `standard_errors`,
    `intervals()` and `band()` are in tangent coordinates at each `estimate`, with angles in radians.

    Attributes
    ----------
    estimate : array of m points
        The estimated means.
    manifold : Manifold
    confidence_level : float

    Examples
    --------
    >>> region = cf.ForestRegressor(random_state=0).fit(X, y).confidence_region([[0.2, 0.5], [0.8, 0.5]])
    >>> region.estimate.round()
    array([2., 8.])
    """

    def __init__(
        self,
        manifold: Manifold,
        estimate: Array,
        covariance: Covariance,
        confidence_level: float,
        describe_points: Callable[[], dict[str, Array]] = dict,
        names: Names = None,
        *,
        scale: LinkScale | None = None,
        refit: Callable[[Any], tuple["GaussianRegion", Any]] | None = None,
    ) -> None:
        self.manifold, self.estimate = manifold, estimate
        self.confidence_level = check_level(confidence_level)
        self._covariance, self._describe_points, self._names = covariance, describe_points, names
        self._scale, self._refit = scale, refit
        self._labels: list[str] = []  # For printing, in place of the points' numbers

    def __len__(self) -> int:
        return len(self.estimate)

    def __repr__(self) -> str:
        title = (
            f"GaussianRegion: {counted(len(self), 'mean')} on {self.manifold!r} at {self.confidence_level:g}"
        )
        every = self.manifold.coordinates
        flat = in_coordinates(self)
        numbers = np.column_stack([np.ravel(part) for part in (flat.estimate, flat.standard_errors)])
        numbers = np.c_[numbers, flat.intervals().reshape(-1, 2)]
        names = self._names if self._is_flat and self._names else [each.name for each in every]
        width = len(numbers) // len(self)
        points = self._labels or range(min(len(self), _MOST_PRINTED))
        labels = [f"{point} {name}" if width > 1 else str(point) for point in points for name in names]
        room = max(12, *map(len, labels[:_MOST_PRINTED]))
        lines = [" " * room + "".join(f"{word:>12}" for word in ("estimate", "std. error", "low", "high"))]
        for label, row in zip(labels, numbers[:_MOST_PRINTED], strict=False):
            lines.append(label.ljust(room) + "".join(f" {number:11.5g}" for number in row))
        if len(numbers) > _MOST_PRINTED:
            lines.append(f"and {len(numbers) - _MOST_PRINTED:,} more")
        return "\n".join([title, *lines])

    @cached_property
    def covariance(self) -> Array:
        """`(m·dim, m·dim)`, point by point. It is formed only when asked for."""
        return self._covariance.dense()

    @property
    def standard_errors(self) -> Array:
        """`(m,)` for numbers, else `(m, dim)`. Infinite where a single row has all the weight."""
        return self._by_point(np.where(self._covariance.dof > 0, self._covariance.standard_errors, np.inf))

    @property
    def degrees_of_freedom(self) -> int:
        """The ellipsoid's number of axes: the rank of the covariance."""
        return self._covariance.rank

    def intervals(self) -> Array:
        """Limits that each hold their own mean.

        Returns
        -------
        array of shape (m, 2) for numbers, else (m, dim, 2)

        Examples
        --------
        >>> region = cf.ForestRegressor(random_state=0).fit(X, y).confidence_region([[0.2, 0.5], [0.8, 0.5]])
        >>> region.intervals().shape
        (2, 2)
        """
        return self._limits(1 - self.confidence_level)

    def band(self) -> Array:
        """Limits that hold all the means at once.

        Returns
        -------
        array of shape (m, 2) for numbers, else (m, dim, 2)

        Examples
        --------
        >>> region = cf.ForestRegressor(random_state=0).fit(X, y).confidence_region([[0.2, 0.5], [0.8, 0.5]])
        >>> (np.diff(region.band()) > np.diff(region.intervals())).ravel()
        array([ True,  True])
        """
        return self._limits(self._covariance.pointwise_alpha(1 - self.confidence_level))

    def contains(self, values: Any) -> bool:
        """Whether these m points, taken together, lie in the joint ellipsoid.

        Parameters
        ----------
        values : array of m points

        Returns
        -------
        bool

        Examples
        --------
        >>> region = cf.ForestRegressor(random_state=0).fit(X, y).confidence_region([[0.2, 0.5], [0.8, 0.5]])
        >>> region.contains([2, 8]), region.contains([5, 5])
        (True, False)
        """
        return self.test(value=values).p_value > 1 - self.confidence_level

    def test(self, c: Any = None, value: Any = None) -> HypothesisTest:
        """Test that `c @ means` equals `value`, or zero. Without `c`, test the means themselves.

        Parameters
        ----------
        c : array, optional
            As for `contrast`.
        value : number or array, optional

        Returns
        -------
        HypothesisTest

        Examples
        --------
        >>> region = cf.ForestRegressor(random_state=0).fit(X, y).confidence_region([[0.2, 0.5], [0.8, 0.5]])
        >>> region.test([-1, 1]).p_value < 0.001
        True
        """
        if c is not None:
            return self.contrast(c).test(value=value)
        if self._is_flat and np.ndim(value) == 0:
            value = np.full(self.estimate.shape, 0 if value is None else value)
        if value is None:
            raise ValueError(f"{self.manifold!r} has no zero: give the points to test as value, or give c")
        points = edges.without_edges(self.manifold).validate(by_name(value, self._names, "value"))
        if len(self) == 1 and points.shape == self.manifold.shape:
            points = points[None]
        if points.shape != self.estimate.shape:
            raise ValueError(
                f"the values have shape {points.shape}, but the means have {self.estimate.shape}"
            )
        if self._scale:
            return self._covariance.test(self._scale.offsets(points).ravel())
        return self._covariance.test(self.manifold.log(self.estimate, points).ravel())

    def contrast(self, c: Any) -> "GaussianRegion":
        """The region for `c @ means`, where `c` is dense or sparse.

        Several outputs are each combined alike, or mixed by a `c` of shape `(r, m, outputs)`. On a curved
        manifold each row of `c` must sum to zero. It then combines the means' tangent coordinates at the
        estimate with the most negative coefficient, so `[-1, 1]` is the step from the first to the second.

        `ForestRegressor` corrects a contrast for its shrinkage, so that this may differ from `c @ estimate`.

        Parameters
        ----------
        c : array of shape (m,), (r, m) or (r, m, outputs)

        Returns
        -------
        GaussianRegion

        Examples
        --------
        >>> region = cf.ForestRegressor(random_state=0).fit(X, y).confidence_region([[0.2, 0.5], [0.8, 0.5]])
        >>> region.contrast([-1, 1]).contains([6])
        True
        """
        flat: Manifold
        dim = self.manifold.dim
        mixes_outputs = self._is_flat and np.ndim(c) == 3 and np.shape(c)[1:] == (len(self), dim)
        if self._refit:
            # Outputs that are mixed have no one treatment, and a single point compares none.
            rows = _read_contrasts(np.eye(1, len(self)) if mixes_outputs else c, len(self))
            refitted, rows = self._refit(rows)
            return refitted.contrast(c if mixes_outputs else rows)
        if mixes_outputs:
            matrix, flat = _read_contrasts(np.reshape(c, (len(c), -1)), len(self) * dim), Euclidean()
            estimate = matrix @ self.estimate.ravel()
        elif self._is_flat:
            rows, flat = _read_contrasts(c, len(self)), Euclidean(*self.manifold.shape)
            estimate, matrix = rows @ self.estimate, sparse.kron(rows, sparse.eye_array(dim), format="csr")
        else:
            rows, flat = _read_contrasts(c, len(self)), Euclidean(dim)
            errors = self._by_point(self._covariance.standard_errors)
            estimate, matrix = linearise_contrasts(self.manifold, self.estimate, errors, rows)
        covariance, names = (
            self._covariance.combine(matrix),
            self._names if self._is_flat and not mixes_outputs else None,
        )
        return GaussianRegion(flat, estimate, covariance, self.confidence_level, names=names)

    def diagnostics(self) -> "pd.DataFrame":
        """Checks of the Gaussian approximation, for the worst coordinate of each point.

        `effective_voters` is the number of equally weighted rows that would give the same variance.
        `largest_share` is the most of the variance that one row supplies. `berry_esseen` estimates the bound
        on how far any probability is from the Gaussian's. `outside_data` flags a point beyond the rows or in
        a gap between them. A contrast has only `largest_share` and `berry_esseen`.

        Returns
        -------
        pandas.DataFrame
            One row a point.

        Examples
        --------
        >>> region = cf.ForestRegressor(random_state=0).fit(X, y).confidence_region([[0.2, 0.5], [0.8, 0.5]])
        >>> region.diagnostics().outside_data.tolist()
        [False, False]
        """
        import pandas as pd

        worst = {
            name: np.fmax.reduce(figures.reshape(len(self), self.manifold.dim), axis=1)
            for name, figures in normality(self._covariance.row_terms()).items()
        }
        return pd.DataFrame(self._describe_points() | worst).rename_axis("point")

    @property
    def _is_flat(self) -> bool:
        return holds_numbers(self.manifold)

    def _by_point(self, coordinates: Array) -> Array:
        return coordinates.reshape(self.estimate.shape if self._is_flat else (len(self), self.manifold.dim))

    def _limits(self, alpha: float) -> Array:
        centre = self.estimate if self._is_flat else 0
        half_widths = self._by_point(self._covariance.half_widths(alpha))
        if self._scale:
            return self._scale.limits(half_widths)
        ends = [centre - half_widths, centre + half_widths]
        if self._is_flat:
            ends = [edges.nearest(self.manifold, end, rounds=False) for end in ends]
        return np.stack(ends, axis=-1)


def mapped(region: GaussianRegion, jacobian: Any, manifold: Manifold, estimate: Array) -> GaussianRegion:
    """The region about `estimate` whose errors are a sparse `jacobian` times this one's `m·dim` errors."""
    return GaussianRegion(manifold, estimate, region._covariance.combine(jacobian), region.confidence_level)


def in_coordinates(region: GaussianRegion) -> GaussianRegion:
    """The region, to first order, for the manifold's named coordinates, such as latitudes or shares."""
    if region._is_flat:
        return region
    manifold = region.manifold
    periods = np.array([each.period or np.inf for each in manifold.coordinates])

    def read(points: Array) -> Array:
        return np.stack([each.read(points) for each in manifold.coordinates], axis=-1)

    errors = region.standard_errors.reshape(len(region), manifold.dim)
    jacobians = block_diagonal(derivative(read, periods, manifold, region.estimate, errors))
    return mapped(region, jacobians, Euclidean(len(periods)), read(region.estimate))


def _read_contrasts(c: Any, count: int) -> Any:
    """A new CSR matrix with `count` columns."""
    c = c if sparse.issparse(c) else np.asarray(c, dtype=float)
    if c.ndim not in (1, 2) or c.shape[-1] != count or not c.shape[0]:
        raise ValueError(
            f"c has shape {c.shape}, but needs one coefficient a point: ({count},) or (r, {count})"
        )
    rows = sparse.csr_array(c.reshape(-1, count), dtype=float, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    sizes = abs(rows).sum(axis=1)
    if len(bad := np.flatnonzero(~np.isfinite(sizes) | (sizes == 0))):
        raise InputError("the coefficients must be finite, and not all zero", bad[0], "c")
    return rows
