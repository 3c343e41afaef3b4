"""A model's own log-density as the score. What was made of its draws says where the sets lie."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import TangentMixture
from coverfold.scores.base import PreparedScore, Rows, Score
from coverfold.scores.distribution import LocalDistribution, Numbers

LogDensity = Callable[[Array, Array], Any]
"""From the positions of n rows, which may repeat, and a point for each, to n numbers."""


@dataclass(frozen=True, eq=False)
class OwnDensity(PreparedScore):
    """It serves the rows of one call, which it knows by their `positions`."""

    tie = 1e-6  # A model may round by its batch.
    learnt: Score
    log_density: LogDensity

    def __post_init__(self) -> None:
        vars(self)["manifold"] = self.learnt.manifold

    @property
    def block_size(self) -> int:
        return min(self.learnt.block_size, 16)  # The model gets a copy of a row for each of its points.

    def at(self, rows: Rows) -> "LocalOwn":
        return LocalOwn(self, self.learnt.at(rows), rows.positions)


@dataclass(frozen=True, eq=False)
class LocalOwn(LocalDistribution):
    """Sets follow the model's density, and draws and quantiles the learnt one."""

    covers_every_peak = False
    model: OwnDensity
    learnt: Any
    positions: Array

    @property
    def centre(self) -> Array:  # type: ignore[override]
        """That of the learnt density."""
        return self.learnt.centre

    def score(self, points: Array) -> Array:
        flat = points.reshape(-1, *points.shape[2:])
        scores, asked = np.full(len(flat), -np.inf), np.isfinite(flat).all(axis=tuple(range(1, flat.ndim)))
        if asked.any():
            with np.errstate(all="ignore"):  # Searches try points so far out that a formula may overflow.
                found = self.model.log_density(self.positions.repeat(points.shape[1])[asked], flat[asked])
            if np.size(found) != asked.sum():
                raise ValueError(
                    f"log_density must return one number for each of {asked.sum()} rows; "
                    f"it returned shape {np.shape(found)}"
                )
            scores[asked] = np.ravel(found)
        return np.fmax(scores, -np.inf).reshape(points.shape[:2])

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        return self.learnt.cover(self.learnt.score(self.centre[:, None])[:, 0] - 3)

    def take(self, rows: Array) -> Self:
        return replace(self, learnt=self.learnt.take(rows), positions=self.positions[rows])

    def log_likelihood(self, points: Array) -> Array:
        return self.learnt.log_likelihood(points)

    def sample(self, n: int, seeds: Sequence[int]) -> Array:
        return self.learnt.sample(n, seeds)

    def weighted_points(self, count: int) -> Iterator[tuple[Array, Array]]:
        return self.learnt.weighted_points(count)

    @cached_property
    def numbers(self) -> Numbers:
        return self.learnt.numbers
