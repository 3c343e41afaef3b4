"""A curve from a fit's value to the mean, which flattens the ripples that a series leaves on a plateau."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.learners.series.evidence import Moments, Posterior, ridge

_PIECES = 24
_LEAST_ROWS = 200
_PRICE = 8.0  # In log evidence, over a straight line
_LOG_VARIANCES = (-4.0, -2.0, 0.0, 2.0, 4.0)  # Of a change in slope, in units of the noise's
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(8)


@dataclass(frozen=True, eq=False)
class Link:
    """A broken line, fitted to one output by ridge regression. It is level past its first and last knot."""

    knots: Array
    levels: Array  # The fit's value at each training row, when that row is left out
    heights: Array  # At the knots
    whitened: Array  # (knots, terms). A row's weight at a value is the inner product of these, interpolated.
    root: Array  # (knots, terms): a root of the heights' covariance
    # Of a standard error: much of its allowance for bias is for the ripples that the curve removes.
    error_share: float = 0.8
    min_slope: float = 0.3  # The curve may flatten a real feature along with the ripples.

    def __post_init__(self) -> None:
        require_constants(self, "error_share", "min_slope")
        require_array("knots", self.knots, np.float64, None)
        require(len(self.knots) > 1, "two knots or more")
        require_array("levels", self.levels, np.float64, None)
        require_array("heights", self.heights, np.float64, len(self.knots))
        for name in ("whitened", "root"):
            require_array(name, getattr(self, name), np.float64, len(self.knots), len(self.knots))

    @classmethod
    def fit(cls, levels: Array, targets: Array) -> Self | None:
        """The curve, if `(rows,)` standardised targets plainly depart from a straight line in the levels."""
        knots, terms, fit, gain = _best_curve(levels, targets)
        if gain <= 0:
            return None
        at_knots, whitener, coefficients = _hinges(knots, knots).T, fit.whitener(), fit.coefficients[:, 0]
        noise = whitener @ (terms * (targets - coefficients @ terms))
        shrinkage = whitener * np.sqrt(fit.noise * fit.penalties)
        root = np.asarray(np.linalg.qr(np.hstack([noise, shrinkage]).T, mode="r")).T
        whitened = at_knots @ whitener.T
        return cls(knots, levels, at_knots @ coefficients, whitened, whitened @ root)

    def apply(self, values: Array) -> Array:
        return np.asarray(np.interp(values, self.knots, self.heights))

    def weights(self, values: Array, rows: slice) -> Array:
        """`(values, rows)`: the weights that `apply` gives to some training rows."""
        at_values, at_rows = (self._between(self.whitened, at) for at in (values, self.levels[rows]))
        return np.asarray(at_values @ at_rows.T)

    def errors(self, values: Array) -> Array:
        """`(values, terms)`: a root of the covariance of the curve itself."""
        return self._between(self.root, values)

    def slopes(self, values: Array, errors: Array) -> Array:
        """How much of each value's standard error passes through the curve."""
        moves = (
            self.apply(values[:, None] + self.error_share * errors[:, None] * _NODES)
            - self.apply(values)[:, None]
        )
        spread = np.sqrt(np.average(moves**2, axis=1, weights=_NODE_WEIGHTS))
        lost = values - values.clip(self.knots[0], self.knots[-1])
        return np.asarray(np.hypot(np.hypot(spread, lost) / np.maximum(errors, 1e-300), self.min_slope))

    def _between(self, table: Array, values: Array) -> Array:
        return np.column_stack([np.interp(values, self.knots, column) for column in table.T])


def link_gain(levels: Array, targets: Array) -> float:
    """The log evidence that `Link.fit` would add."""
    return max(_best_curve(levels, targets)[-1], 0)


def _best_curve(levels: Array, targets: Array) -> tuple[Array, Array, Posterior, float]:
    """The knots, the terms at the rows, the fit, and its log evidence over a line, less the price."""
    knots = np.linspace(levels.min(), levels.max(), _PIECES + 1)
    terms = _hinges(knots, levels)
    moments = Moments.of(terms, targets[:, None])
    bends = (np.full(_PIECES - 1, bend) for bend in (-np.inf, *_LOG_VARIANCES))
    line, *curves = (ridge(moments, np.append(np.inf, bend)) for bend in bends)
    fit = max(curves, key=lambda curve: curve.evidence)
    return knots, terms, fit, fit.evidence - line.evidence - _PRICE if len(levels) >= _LEAST_ROWS else 0


def _hinges(knots: Array, values: Array) -> Array:
    """`(knots, values)`: a constant, and a ramp from each knot but the last."""
    return np.vstack([np.ones(len(values)), np.maximum(values - knots[:-1, None], 0)])
