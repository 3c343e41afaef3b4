"""The score of a path: the least of its steps' own scores, on a common scale."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array
from coverfold.learners.copula import Copula
from coverfold.learners.mixture import TangentMixture
from coverfold.learners.step_scales import StepScales
from coverfold.manifolds import Manifold
from coverfold.scores.ball import Ball
from coverfold.scores.base import LocalScore, PreparedScore, Rows, Score
from coverfold.scores.distribution import LocalDistribution
from coverfold.scores.drawing import seeds_of
from coverfold.scores.ellipsoid import GivenEllipsoid
from coverfold.scores.members import member_features


@dataclass(frozen=True, eq=False)
class StepRows:
    """Turns what is known of whole paths into what one step's score knows."""

    manifold: Manifold  # Of one step
    whole_features: int = 0  # The leading features that describe the whole prediction; a step gets its own.
    roots: Array | None = None  # (steps, dim, dim): they stand in for a covariance that was not given.

    def __post_init__(self) -> None:
        if self.roots is not None:
            require_array("roots", self.roots, np.float64, None, self.manifold.dim, self.manifold.dim)

    def at(self, rows: Rows, step: int) -> Rows:
        """The rows of one step."""
        if rows.predicted is None:
            return rows
        manifold, paths, dim = self.manifold, rows.predicted, self.manifold.dim
        roots = None if self.roots is None else np.broadcast_to(self.roots[step], (len(rows), dim, dim))
        if rows.roots is not None:
            block = rows.roots[:, step * dim : (step + 1) * dim]
            roots = np.linalg.cholesky(block @ block.mT)
        members = None if rows.members is None else rows.members[:, :, step]
        own = Rows(paths[:, step], roots, rows.features, members, rows.weights)
        if not self.whole_features or rows.features is None:
            return own
        # Errors grow with the predicted speed, and often lie along the predicted motion.
        before, after = (paths[:, np.clip(step + side, 0, paths.shape[1] - 1)] for side in (-1, 1))
        motion = manifold.log(paths[:, step], after) - manifold.log(paths[:, step], before)
        features = [
            manifold.embed(paths[:, step]),
            np.full(len(rows), np.log1p(step)),
            motion / (1 + (0 < step < paths.shape[1] - 1)),
            manifold.distance(paths[:, 0], paths[:, -1]),
            *([] if rows.roots is None or roots is None else [np.log(np.einsum("mii->mi", roots))]),
            *([] if members is None else [member_features(manifold, own, has_spread=False)]),
            rows.features[:, self.whole_features :],
        ]
        return replace(own, features=np.nan_to_num(np.column_stack(features)))


@dataclass(frozen=True, eq=False)
class Tube(PreparedScore):
    """A score whose sets are products of one set for each step. One score may serve all the steps."""

    manifold: Manifold  # Of whole paths
    step_rows: StepRows
    scores: tuple[Score, ...]
    scales: StepScales
    copula: Copula | None = None  # Only if the steps have densities
    densities: tuple[Score, ...] = ()  # Those, where simpler scores make the sets

    def __post_init__(self) -> None:
        require(self.manifold.step_manifold is not None, "a tube on paths")
        require(len(self.scales.units) == self.steps, "a scale for each step")
        require(len(self.scores) in (1, self.steps), "a score for each step")
        require(len(self.densities) in (0, 1, self.steps), "a density for each step")
        for own in (self.step_rows.manifold, *(score.manifold for score in (*self.scores, *self.densities))):
            require(own.shape == self.manifold.shape[1:], "scores of single steps")
        if self.copula:
            require_array(
                "copula", self.copula.root, np.float64, None, self.steps, self.step_rows.manifold.dim
            )
        vars(self)["tie"] = max(score.tie for score in self.scores) / float(self.scales.units.min())

    @property
    def steps(self) -> int:
        """How many there are."""
        return self.manifold.shape[0]

    @property
    def is_simple(self) -> bool:
        """Whether its slices' shapes owe nothing to the rows' features."""
        return type(self.scores[0]) in (Ball, GivenEllipsoid)

    @property
    def block_size(self) -> int:
        return min(score.block_size for score in (*self.scores, *self.densities))

    def at(self, rows: Rows) -> "LocalTube":
        return (LocalPaths if self.copula else LocalTube)(self, rows)


@dataclass(frozen=True, eq=False)
class LocalTube(LocalScore):
    """The tubes of a block of rows. A step is made ready only when it is read."""

    tube: Tube
    rows: Rows

    @cached_property
    def centre(self) -> Array:  # type: ignore[override]
        """The predicted paths."""
        if self.rows.predicted is not None:
            return self.rows.predicted
        return np.stack([self._step(step).centre for step in range(self.tube.steps)], axis=1)

    def score(self, points: Array) -> Array:
        return self.tube.scales.joint(self.step_scores(points))

    def step_scores(self, points: Array) -> Array:
        """`(m, k, steps)`: each step's own score."""
        steps = np.ascontiguousarray(np.moveaxis(points, 2, 0))
        return np.stack([self._step(step).score(own) for step, own in enumerate(steps)], axis=-1)

    def slices(self, step: int, thresholds: Array) -> tuple[Manifold, LocalScore, Array]:
        manifold = self.tube.scores[step % len(self.tube.scores)]._domain.strict
        return manifold, self._step(step), self.tube.scales.threshold(thresholds, step)

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        """One Gaussian, made of each step's heaviest component."""
        manifold, rows, dim = self.tube.step_rows.manifold, np.arange(len(self.rows)), self.tube.manifold.dim
        bases, roots = [], np.zeros((len(rows), dim, dim))
        for step in range(self.tube.steps):
            _, local, own = self.slices(step, thresholds)
            chart, axes = local.cover(own)[0], slice(step * manifold.dim, (step + 1) * manifold.dim)
            heaviest = rows, chart.shares.argmax(axis=1)
            bases.append(manifold.exp(chart.base, chart.means[heaviest]))
            roots[:, axes, axes] = chart.roots[heaviest]
        return [TangentMixture.around(np.stack(bases, axis=1), roots)]

    def take(self, rows: Array) -> Self:
        taken = type(self)(self.tube, self.rows[rows])
        taken._ready.update({step: local.take(rows) for step, local in self._ready.items()})
        return taken

    def _step(self, step: int) -> LocalScore:
        if step not in self._ready:
            scores = self.tube.scores
            self._ready[step] = scores[step % len(scores)].at(self.tube.step_rows.at(self.rows, step))
        return self._ready[step]

    @cached_property
    def _ready(self) -> dict[int, LocalScore]:
        return {}


class LocalPaths(LocalTube, LocalDistribution):
    """Tubes whose steps have densities, which a copula joins."""

    def log_likelihood(self, points: Array) -> Array:
        raise ValueError("whole paths have draws and probabilities, but no log-density; use sample")

    def sample(self, n: int, seeds: Sequence[int]) -> Array:
        tube, densities = self.tube, self.tube.densities or self.tube.scores

        def draw(step: int, rows: Array, count: int, own_seeds: Sequence[int]) -> Array:
            local = densities[step % len(densities)].at(tube.step_rows.at(self.rows[rows], step))
            assert isinstance(local, LocalDistribution)
            return local.sample(count, own_seeds)

        assert tube.copula
        return tube.copula.sample(tube.step_rows.manifold, self.centre, draw, n, seeds)

    def weighted_points(self, count: int) -> Iterator[tuple[Array, Array]]:
        for row in np.arange(len(self.rows))[:, None]:
            own = type(self)(self.tube, self.rows[row])
            yield own.sample(count, seeds_of(own.rows.numbers, 0))[0], np.full(count, 1 / count)
