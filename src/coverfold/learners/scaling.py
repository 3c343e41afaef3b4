"""Features on a common scale, as networks and oblique splits need them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from coverfold.compute.arrays import (
    Array,
    require_array,
    require_constants,
    require_indices,
    root_mean_square,
)
from coverfold.manifolds import Manifold

_NORMAL_SCORES = np.linspace(-3, 3, 25)
_MOST_MOMENTS = 0.7, 4.0  # A larger skewness or kurtosis gives a feature normal scores too.
_MOST_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Scaling:
    """Each feature standardised, with far values compressed; then the normal scores of the skewed ones."""

    middle: Array
    spread: Array
    skewed: Array
    quantiles: Array  # (skewed, knots)
    scores: Array
    knee: float = 3.0  # In spreads: further values grow only as their logarithms

    def __post_init__(self) -> None:
        require_constants(self, "knee")
        require_array("middle", self.middle, np.float64, None)
        require_array("spread", self.spread, np.float64, len(self.middle))
        require_array("skewed", self.skewed, np.int64, None)
        require_array("quantiles", self.quantiles, np.float64, len(self.skewed), None)
        require_array("scores", self.scores, np.float64, *self.quantiles.shape)
        require_indices("skewed", self.skewed, len(self.middle))

    @property
    def source(self) -> Array:
        """The feature behind each scaled column."""
        return np.r_[np.arange(len(self.middle)), self.skewed]

    @classmethod
    def learn(cls, features: Array) -> Self:
        """The scales of these features, unmoved by a few outliers."""
        ordered = np.sort(features[:: 1 + len(features) // _MOST_ROWS], axis=0)
        edge = len(ordered) // 100
        inliers = ordered.clip(ordered[edge], ordered[-1 - edge])
        middle = inliers.mean(axis=0)
        spread = np.where(
            inliers[0] < inliers[-1], root_mean_square(inliers - middle), np.ptp(ordered, axis=0)
        )
        spread[spread == 0] = np.inf  # A constant column says nothing, whatever a query holds there.
        standard = (inliers - middle) / spread
        squares = standard * standard
        skewness, kurtosis = (squares * standard).mean(axis=0), (squares * squares).mean(axis=0)
        is_skewed = (abs(skewness) > _MOST_MOMENTS[0]) | (kurtosis > _MOST_MOMENTS[1])
        skewed = np.flatnonzero(is_skewed & ((np.diff(ordered, axis=0) > 0).sum(axis=0) >= 8))
        quantiles, scores = np.empty((2, len(skewed), len(_NORMAL_SCORES)))
        positions = np.searchsorted(ndtri((np.arange(len(ordered) - 1) + 1) / len(ordered)), _NORMAL_SCORES)
        for k, column in enumerate(ordered.T[skewed]):
            quantiles[k] = column[positions]
            midranks = sum(np.searchsorted(column, quantiles[k], side) for side in ("left", "right")) / 2
            scores[k] = ndtri(midranks / len(column))
        return cls(middle, spread, skewed, quantiles, scores)

    def apply(self, features: Array) -> Array:
        """The scaled columns."""
        scaled = np.empty((len(features), len(self.middle) + len(self.skewed)))
        with np.errstate(over="ignore"):
            knees = ((features - self.middle) / (self.knee * self.spread)).clip(-1e300, 1e300)
        scaled[:, : len(self.middle)] = self.knee * np.arcsinh(knees)
        for k, feature in enumerate(self.skewed):
            scaled[:, len(self.middle) + k] = np.interp(
                features[:, feature], self.quantiles[k], self.scores[k]
            )
        return scaled


def winsorise(values: Array) -> Array:
    """Columns about zero, each clipped at twice the size of all but 2% of its values, unless that is 0."""
    edge = 2 * np.quantile(abs(values), 0.98, axis=0, method="lower")
    return np.where(edge > 0, values.clip(-edge, edge), values)


def stretches(manifold: Manifold, points: Array, scale: Array) -> Array:
    """`(m, dim)`: how far a unit step along each tangent axis moves the scaled embedding; 1 if not at all."""
    lengths = np.linalg.norm(manifold.embedding_jacobian(points) / scale[:, None], axis=1)
    return np.where(lengths > 0, lengths, 1)
