"""Conditional quantiles of residuals, from a quantile regression forest."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require_array, require_constants
from coverfold.learners.features import FeatureMap
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank


@dataclass(frozen=True, eq=False)
class ResidualQuantiles:
    """The learning rows' residuals, and a forest that finds a new row's neighbours among them."""

    feature_map: FeatureMap | None
    forest: Forest
    residuals: Array
    neighbours: int = 256
    least_spread: float = 0.01  # As a share of the residuals' range
    tail: float = 0.01  # The share that this range leaves out at each end

    def __post_init__(self) -> None:
        require_constants(self, "neighbours", "least_spread", "tail")
        require_array("residuals", self.residuals, np.float64, self.forest.row_count)

    @classmethod
    def fit(
        cls,
        feature_map: FeatureMap | None,
        features: Array,
        residuals: Array,
        units: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> Self:
        # Splits that follow several quantiles see a change of spread as well as of place.
        targets = (residuals[:, None] > np.quantile(residuals, [0.1, 0.5, 0.75, 0.9])).astype(float)
        size = round(max(12, len(residuals) ** 0.4))
        forest = Forest.grow(
            rank(features, n_jobs), targets, rng, leaf_size=size, groups=units, n_jobs=n_jobs
        )
        return cls(feature_map, forest, residuals)

    def at(self, features: Array, quantiles: tuple[float, ...]) -> Array:
        neighbours, weights = self.forest.neighbours(self.forest.leaves(features), self.neighbours)
        summary = quantile_and_spread(self.residuals[neighbours], weights, quantiles)
        summary[:, 0] += features[:, 0]
        summary[:, 1] += self.least_spread * np.ptp(np.quantile(self.residuals, [self.tail, 1 - self.tail]))
        return summary


def quantile_and_spread(values: Array, weights: Array, quantiles: tuple[float, ...]) -> Array:
    """Each row's middle one of three weighted quantiles, and a positive spread from the outer two."""
    is_finite = np.isfinite(values)
    values, weights = np.where(is_finite, values, 0), weights * is_finite
    order = np.argsort(values, axis=1)
    values, mass = np.take_along_axis(values, order, 1), np.take_along_axis(weights, order, 1).cumsum(axis=1)
    low, anchor, high = (
        values[np.arange(len(values)), (mass < share * mass[:, -1:]).sum(axis=1)] for share in quantiles
    )
    # A function that is mostly one value, such as a tailwind of 0, still needs steps of some size.
    spreads = [high - low, values[:, -1] - values[:, 0]]
    return np.c_[anchor, np.select([spread > 0 for spread in spreads], spreads, 1.0)]
