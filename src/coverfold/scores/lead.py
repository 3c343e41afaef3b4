"""The score of one lead of a forecast, which may describe the step from the origin instead of its end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array
from coverfold.learners.lags import origins_of, step_units
from coverfold.learners.mixture import Sites, TangentMixture
from coverfold.manifolds import Manifold, edges
from coverfold.scores.ball import Ball
from coverfold.scores.base import Domain, LocalScore, PreparedScore, Rows
from coverfold.scores.density import LearntDensity
from coverfold.scores.distribution import LocalDistribution
from coverfold.scores.edged import EdgedDensity
from coverfold.scores.tube import LocalTube, Tube


@dataclass(frozen=True, eq=False)
class LeadScore(PreparedScore):
    """A density that takes some of a forecast's features, or a ball about its origin."""

    manifold: Manifold
    score: LearntDensity | EdgedDensity | Ball
    columns: Array
    of_steps: bool = False  # Whether the density is of tangent coordinates at the origin

    def __post_init__(self) -> None:
        require_array("columns", self.columns, np.int64, None)
        shape = (self.manifold.dim,) if self.of_steps else self.manifold.shape
        require(self.score.manifold.shape == shape, "a score of the lead's points or steps")
        vars(self)["tie"] = self.score.tie

    @property
    def block_size(self) -> int:
        return self.score.block_size

    @property
    def _domain(self) -> Domain:
        return super()._domain if self.of_steps else self.score._domain

    def at(self, rows: Rows) -> LocalScore:
        origins = origins_of(self.manifold, rows.features)
        if isinstance(self.score, Ball):
            return self.score.at(Rows(origins))
        local = self.score.at(Rows(features=rows.features.take(self.columns, axis=1)))
        if not self.of_steps:
            return local
        return LocalSteps(self.manifold, origins, step_units(self.manifold, rows.features), local)


class MovingTube(Tube):
    """A tube whose steps score against benchmarks that change with time. They end each row's features."""

    def at(self, rows: Rows) -> LocalTube:
        return _LocalMovingTube(self, rows)


class _LocalMovingTube(LocalTube):
    def step_scores(self, points: Array) -> Array:
        return super().step_scores(points) - self.rows.features[:, None, -self.tube.steps :]

    def slices(self, step: int, thresholds: Array) -> tuple[Manifold, LocalScore, Array]:
        manifold, local, own = super().slices(step, thresholds)
        return manifold, local, own + self.rows.features[:, step - self.tube.steps]


@dataclass(frozen=True, eq=False)
class LocalSteps(LocalDistribution):
    """Distributions of steps, as distributions of where they end."""

    manifold: Manifold
    origins: Array
    units: Array  # (m, 1)
    steps: LocalDistribution

    @property
    def centre(self) -> Array:  # type: ignore[override]
        """Where the mean step ends."""
        return self.manifold.exp(self.origins, self.units * self.steps.centre)

    def score(self, points: Array) -> Array:
        return self.steps.score(self.manifold.log(self.origins[:, None], points) / self.units[:, None])

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        charts, units = [], self.units[:, None]
        for chart in self.steps.cover(thresholds):
            sites = chart.sites and Sites(self._ends(chart.sites.points), units * chart.sites.widths)
            means, roots = units * (chart.base[:, None] + chart.means), units[..., None] * chart.roots
            charts.append(replace(chart, base=self.origins, means=means, roots=roots, sites=sites))
        return charts

    def take(self, rows: Array) -> Self:
        return type(self)(self.manifold, self.origins[rows], self.units[rows], self.steps.take(rows))

    def log_likelihood(self, points: Array) -> Array:
        steps = self.manifold.log(self.origins, points)
        stretch = np.log(self.manifold.volume_density(self.origins, steps))
        logs = self.steps.log_likelihood(steps / self.units)
        return logs - stretch - self.manifold.dim * np.log(self.units[:, 0])

    def sample(self, n: int, seeds: Sequence[int]) -> Array:
        return edges.nearest(self.manifold, self._ends(self.steps.sample(n, seeds)))

    def weighted_points(self, count: int) -> Iterator[tuple[Array, Array]]:
        for row, (steps, weights) in enumerate(self.steps.weighted_points(count)):
            yield self.manifold.exp(self.origins[row], self.units[row] * steps), weights

    def _ends(self, steps: Array) -> Array:
        return self.manifold.exp(self.origins[:, None], self.units[:, None] * steps)
