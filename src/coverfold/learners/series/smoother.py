"""A fitted series: its values, its weights on the rows, and what it may have missed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import blas

from coverfold.compute.arrays import Array, require_array, require_constants
from coverfold.learners.series.axes import EDGE
from coverfold.learners.series.evidence import Moments, Posterior, ridge
from coverfold.learners.series.terms import Terms

_TREND_TERMS = 32


@dataclass(frozen=True, eq=False)
class Series:
    """A ridge regression on `terms`. Row i's weight at x is the inner product of their `whiten`ed terms."""

    terms: Terms
    penalties: Array
    whitener: Array
    coefficients: Array  # (terms, outputs)
    noise: Array  # Each output's standard deviation
    max_gradient_axes: int = 6  # The most along which the gradient is measured
    min_gradient_share: float = 0.01  # Of such an axis, as a share of the steepest's
    gradient_step: float = 0.01  # Of its finite differences
    extrapolation_error: float = 3.0  # Of a curve's size, for each unit past the data
    edge_power: float = 0.25  # It would be ½ if an edge were as placed, but it may also tilt or bend.

    def __post_init__(self) -> None:
        require_constants(
            self,
            "max_gradient_axes",
            "min_gradient_share",
            "gradient_step",
            "extrapolation_error",
            "edge_power",
        )
        count = len(self.terms)
        require_array("penalties", self.penalties, np.float64, count)
        require_array("whitener", self.whitener, np.float64, count, count)
        require_array("noise", self.noise, np.float64, None)
        require_array("coefficients", self.coefficients, np.float64, count, len(self.noise))

    @classmethod
    def of(cls, terms: Terms, fit: Posterior) -> Self:
        whitener, coefficients = np.ascontiguousarray(fit.whitener()), np.ascontiguousarray(fit.coefficients)
        return cls(terms, fit.penalties, whitener, coefficients, np.sqrt(fit.noise))

    @property
    def degrees_of_freedom(self) -> float:
        """The trace of the hat matrix."""
        return float(len(self.terms) - (self.whitener**2).sum(axis=0) @ self.penalties)

    def values(self, coordinates: Array) -> Array:
        """`(rows, outputs)` at the axes' coordinates."""
        return self.terms.sums(coordinates, self.coefficients)

    def whiten(self, coordinates: Array) -> Array:
        """`(rows, terms)`. The squared length of a training row's is its leverage."""
        terms = self.terms.at(coordinates).T
        return np.asarray(blas.dtrmm(1.0, self.whitener.T, terms, side=1, overwrite_b=1))

    def twicing(self, coordinates: Array) -> Array:
        """What smoothing the residuals again would add. It is large where the penalties cause bias."""
        pull = self.whitener.T @ (self.whitener @ (self.penalties[:, None] * self.coefficients))
        return self.terms.sums(coordinates, pull)

    def trend(self, coordinates: Array, residuals: Array) -> Array:
        """Coefficients, 0 but for the simplest terms, of any trend in another fit's `residuals`."""
        degrees = self.terms.degrees.sum(axis=1)
        simplest = np.argsort(degrees, kind="stable")[:_TREND_TERMS]
        moments = Moments.of(self.terms.subset(simplest).at(coordinates), residuals)
        fits = (ridge(moments, size - 3 * np.log(degrees[simplest[1:]])) for size in range(-12, 3, 2))
        coefficients = np.zeros_like(self.coefficients)
        coefficients[simplest] = max(fits, key=lambda fit: fit.evidence).coefficients
        return coefficients

    def squared_gradient(self, coordinates: Array, values: Array) -> Array:
        """`(rows,)`: how fast the `values` at these coordinates change, leaving jumps aside."""
        squared_gradient = np.zeros(len(values))
        for axis in self._gradient_axes:
            moved = coordinates.copy()
            moved[axis] -= np.copysign(self.gradient_step, moved[axis])
            squared_gradient += (((self.values(moved) - values) / self.noise) ** 2).sum(axis=1)
        return squared_gradient

    def shrinkage(self, whitened: Array) -> Array:
        """`(rows, terms)`: a root of the covariance of the bias that the penalties imply, for unit noise."""
        return np.asarray(whitened @ self.whitener * np.sqrt(self.penalties))

    def position_errors(self, coordinates: Array) -> Array:
        """`(rows, outputs, axes)` errors from not knowing an edge's side, or a curve's way past the data."""
        axes, curved = self.terms.axes, self.terms.degrees.T > 1
        beyond = np.maximum(abs(coordinates.T) - 1, 0)
        errors = self.extrapolation_error * beyond[:, None] * np.sqrt(curved @ self.coefficients**2).T
        for axis in np.flatnonzero(axes.kind == EDGE):
            above, below = coordinates.copy(), coordinates.copy()
            above[axis], below[axis] = 1, -1
            spread = np.maximum(1 - coordinates[axis] ** 2, 0) ** self.edge_power
            errors[..., axis] = (self.values(above) - self.values(below)) * spread[:, None] / 2
        return np.asarray(errors)

    @cached_property
    def _gradient_axes(self) -> Array:
        axes = self.terms.axes
        energy = ((self.coefficients / self.noise) ** 2).sum(axis=1) @ self.terms.degrees**2
        energy[(axes.kind == EDGE) | (axes.degree < 2)] = 0
        steepest = np.argsort(-energy, kind="stable")[: self.max_gradient_axes]
        return steepest[energy[steepest] > self.min_gradient_share * energy.max(initial=0)]
