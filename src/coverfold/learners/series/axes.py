"""The coordinates along which a series varies, and the functions of each that its terms multiply."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_indices
from coverfold.compute.jit import kernel, vector_kernel

PLAIN, SQUEEZED, EDGE = range(3)
MOST_DEGREE = 128
_FARTHEST = 1e6


@dataclass(frozen=True, eq=False)
class Axes:
    """Each axis is a combination of features, shifted and scaled so that the rows span [-1, 1].

    A squeezed axis compresses long tails. An edge is -1 on one side of its centre and 1 on the other.
    """

    directions: Array  # (axes, features)
    kind: Array
    centre: Array
    scale: Array
    low: Array  # What becomes -1, after squeezing
    high: Array
    degree: Array  # The highest that the axis supports

    def __post_init__(self) -> None:
        require_array("directions", self.directions, np.float64, None, None)
        for name in ("centre", "scale", "low", "high"):
            require_array(name, getattr(self, name), np.float64, len(self))
        for name in ("kind", "degree"):
            require_array(name, getattr(self, name), np.int64, len(self))
        require_indices("degree", self.degree, MOST_DEGREE + 1)

    def __len__(self) -> int:
        return len(self.directions)

    @classmethod
    def along(cls, directions: Array, features: Array) -> Self:
        """An axis for each direction in which the rows differ, and a straight twin if it is squeezed."""
        found = []
        for direction, values in zip(directions, _combine(directions, features), strict=True):
            values.sort()
            levels = np.count_nonzero(np.diff(values))
            if not levels:
                continue
            lower, upper = values[len(values) // 4], values[-1 - len(values) // 4]
            centre, reach = lower / 2 + upper / 2, 2 * (upper - lower)
            ends, degree = values[[0, -1]] - centre, min(levels, MOST_DEGREE)
            if levels > 2 and 0 < 1.5 * reach < abs(ends).max():
                found.append((direction, SQUEEZED, centre, reach / 2, *np.arcsinh(2 * ends / reach), degree))
                degree = 1
            found.append((direction, PLAIN, centre, 1.0, *ends, degree))
        kind, centre, scale, low, high, degrees = np.reshape([axis[1:] for axis in found], (-1, 6)).T.copy()
        kept = np.reshape([axis[0] for axis in found], (len(found), features.shape[1]))
        return cls(kept, kind.astype(np.int64), centre, scale, low, high, degrees.astype(np.int64))

    def edge(self, axis: int, centre: float, width: float) -> Self:
        """An edge across `axis`. `centre` and `width` are in the units of `positions`."""
        values = (np.array([value]) for value in (EDGE, centre, width, -1.0, 1.0, 1))
        return type(self)(self.directions[[axis]], *values)

    def join(self, other: Self) -> Self:
        names = (field.name for field in fields(self))
        return type(self)(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))

    def positions(self, features: Array) -> Array:
        """`(axes, rows)` combinations of the features, before any scaling."""
        return _combine(self.directions, features)

    def coordinates(self, features: Array) -> Array:
        """`(axes, rows)`; beyond ±1 only outside the training rows."""
        with np.errstate(over="ignore"):
            values = (self.positions(features) - self.centre[:, None]) / self.scale[:, None]
            values[self.kind == SQUEEZED] = np.arcsinh(values[self.kind == SQUEEZED])
            values[self.kind == EDGE] = np.tanh(values[self.kind == EDGE])
            values = 2 * (values - self.low[:, None]) / (self.high - self.low)[:, None] - 1
        return values.clip(-_FARTHEST, _FARTHEST)


def _combine(directions: Array, features: Array) -> Array:
    # One feature at a time, because a matrix product's rounding would depend on the batch.
    combined = np.zeros((len(directions), len(features)))
    for axis, feature in zip(*np.nonzero(directions), strict=True):
        combined[axis] += directions[axis, feature] * features[:, feature]
    return combined


def waves(coordinates: Array, degrees: Array, stretch: float) -> Array:
    """A row of ones, then each axis's functions of degree 1 to `degrees`: a line, a parabola, then waves."""
    require(len(degrees) == len(coordinates) and degrees.min(initial=0) >= 0, "a degree for each axis")
    table = np.empty((1 + degrees.sum(), coordinates.shape[1]))
    table[0] = 1
    cosines = np.sin(stretch * coordinates.clip(-1, 1)) / np.sin(stretch)
    _fill_waves(coordinates, cosines, degrees, table)
    return table


def products(table: Array, factors: Array) -> Array:
    """`(terms, rows)`: for each term, the product of the rows of `table` that `factors` lists."""
    require_indices("factors", factors, len(table))
    terms = np.empty((len(factors), table.shape[1]))
    _multiply_all(table, factors, terms)
    return terms


def sums_of_products(table: Array, factors: Array, coefficients: Array) -> Array:
    """`products(table, factors).T @ coefficients`, without the memory."""
    require_indices("factors", factors, len(table))
    require(len(coefficients) == len(factors), "a coefficient for each term")
    sums = np.zeros((coefficients.shape[1], table.shape[1]))
    _add_products(table, factors, np.array(coefficients, order="C"), np.empty(table.shape[1]), sums)
    return sums.T


def correlations(table: Array, factors: Array, residuals: Array, floors: Array) -> Array:
    """Each product's squared z-score against `(rows, outputs)` residuals of any variances, at its largest.

    A row's variance is taken as its squared residual, or its entry in `floors` if that is larger.
    """
    require_indices("factors", factors, len(table))
    require(len(residuals) == table.shape[1], "a residual for each row")
    scores = np.zeros(len(factors))
    single, targets = table.astype(np.float32), np.array(residuals.T, np.float32, order="C")
    variances = np.maximum(targets**2, floors.astype(np.float32))
    _correlate(single, factors, targets, variances, np.empty(table.shape[1], np.float32), scores)
    return scores


@kernel
def _fill_waves(coordinates: Array, cosines: Array, degrees: Array, table: Array) -> None:
    first = 1
    for axis in range(len(degrees)):
        cosine, t = cosines[axis], coordinates[axis]
        for k in range(degrees[axis]):
            row, last, before = table[first + k], table[first + k - 1], table[first + k - 2 if k > 1 else 0]
            for i in range(len(row)):
                row[i] = 2 * cosine[i] * last[i] - before[i] if k else cosine[i]
        for k in range(min(2, degrees[axis])):
            row = table[first + k]
            for i in range(len(row)):
                row[i] = 2 * min(t[i] * t[i], 1.0) - 1 if k else t[i]
        first += degrees[axis]


@kernel
def _multiply(table: Array, factors: Array, product: Array) -> None:
    for i in range(len(product)):
        product[i] = 1
    for factor in factors:
        if factor:
            row = table[factor]
            for i in range(len(product)):
                product[i] *= row[i]


@kernel
def _multiply_all(table: Array, factors: Array, terms: Array) -> None:
    for term in range(len(factors)):
        _multiply(table, factors[term], terms[term])


@kernel
def _add_products(table: Array, factors: Array, coefficients: Array, product: Array, sums: Array) -> None:
    for term in range(len(factors)):
        _multiply(table, factors[term], product)
        for output in range(len(sums)):
            total, coefficient = sums[output], coefficients[term, output]
            for i in range(len(product)):
                total[i] += coefficient * product[i]


@vector_kernel
def _correlate(
    table: Array, factors: Array, residuals: Array, variances: Array, product: Array, scores: Array
) -> None:
    for term in range(len(factors)):
        _multiply(table, factors[term], product)
        for output in range(len(residuals)):
            residual, variance = residuals[output], variances[output]
            total, squares = np.float32(0), np.float32(1e-30)
            for i in range(len(product)):
                total += product[i] * residual[i]
                squares += product[i] * product[i] * variance[i]
            scores[term] = max(scores[term], total * total / squares)
