"""The score of a learnt density: its logarithm, with allowances for hard rows and for an atom."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.learners.axis_mixture import AxisMixture
from coverfold.learners.density import ConditionalDensity
from coverfold.learners.kernels.neighbours import Near
from coverfold.learners.kernels.pooling import at_shared_points
from coverfold.learners.mixture import SHORTFALL, Sites, TangentMixture
from coverfold.learners.networks.ensemble import Chart
from coverfold.manifolds import Manifold
from coverfold.manifolds.batches import norm
from coverfold.scores.base import PreparedScore, Rows
from coverfold.scores.kernel_modes import with_kernel_modes
from coverfold.scores.mixture_distribution import MixtureDistribution


@dataclass(frozen=True, eq=False)
class LearntDensity(ConditionalDensity, PreparedScore):
    """The score of a learnt density. It starts from each row's prediction and covariance, if it has them."""

    tie = 5e-7  # Networks round in float32.
    # `LocalDensity` explains these.
    atom_favour: float = 4.0
    height_share: float = 0.7  # The part of a row's height that its score keeps
    hard_limit: float = 0.7  # Bounds on that part, in one dimension
    easy_limit: float = 2.0
    limit_power: float = 0.3  # Of the dimension, by which they grow
    line_smoothing: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_constants(self, "atom_favour", "height_share", "hard_limit", "easy_limit")
        require(0 <= self.limit_power <= 1, "a power from 0 to 1")
        require(0 <= self.line_smoothing < 1, "a smoothing from 0 to under 1")

    @property
    def smoothing(self) -> float:
        """The share of the score that is the networks' own log-density."""
        return self.line_smoothing if (self.kernels or self.pooled) and self.manifold.dim == 1 else 0.0

    @property
    def block_size(self) -> int:
        is_light = self.manifold.dim == 1 and not self.pilot.forest  # Small blocks would be mostly overhead.
        return 2048 if is_light else int(np.clip(2**18 // self.manifold.dim**2, 8, 512))

    def at(self, rows: Rows) -> "LocalDensity":
        centre, charts, near, atom, height = self.evaluate(rows.features, rows.predicted, rows.roots)
        gates = None
        if self.pooled:
            gates = self.pooled.gates(at_shared_points(self.networks, charts, self.pooled.landmarks))
        return LocalDensity(self, centre, charts, near, atom, height, gates)


@dataclass(frozen=True, eq=False)
class ErrorDensity(PreparedScore):
    """The density of another model's errors, whose shape is not extrapolated."""

    tie = LearntDensity.tie
    density: LearntDensity
    limits: Array | None = None  # (2, features)

    def __post_init__(self) -> None:
        vars(self)["manifold"] = self.density.manifold
        if self.limits is not None:
            require_array("limits", self.limits, np.float64, 2, self.density.pilot.columns.feature_count)

    @classmethod
    def learn(
        cls,
        manifold: Manifold,
        rows: Rows,
        points: Array,
        units: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
        codes: tuple[int, ...],
    ) -> Self:
        """Learn from all these rows. The features at the positions `codes` are labels."""
        features = rows.features
        density = LearntDensity.learn(
            manifold, features, points, units, rng, n_jobs, rows.predicted, rows.roots, codes=codes
        )
        if density.pilot.columns.projection is not None or manifold.radius_by_factor:
            # Many columns show only part of a row's hardness, so hard rows have no coverage to spare.
            # Nor does giving it up buy anything where a set is judged by its radii, and not its volume.
            density = replace(density, height_share=0.01)
        limits = np.array([features.min(axis=0), features.max(axis=0)])
        limits[:, codes] = [[-np.inf], [np.inf]]  # Or an unseen label would become a seen one.
        return cls(density, limits)

    @property
    def block_size(self) -> int:
        return self.density.block_size

    def at(self, rows: Rows) -> "LocalDensity":
        if self.limits is not None:
            rows = replace(rows, features=rows.features.clip(*self.limits))
        return self.density.at(rows)


@dataclass(frozen=True, eq=False)
class LocalDensity(MixtureDistribution):
    """The densities of a block of rows.

    One threshold on the log-density would give the least mean volume, by covering hard rows less often.
    So the score makes up for a row's `height`, but for a bounded part: that part buys small sets, and its
    bound keeps every row's coverage near the level.

    On a line, a far kernel would add a stray piece that costs little volume, but stretches the set's range.
    So there the score is partly the networks' own smooth log-density.

    An atom has no density. It scores as that height times its probability times `atom_favour`, so that a
    set at level 1 − α holds it roughly when its probability exceeds α over that favour.
    """

    model: LearntDensity
    centre: Array
    mixtures: tuple[Chart, ...]
    near: Near | None
    atom: Array  # Its probability
    height: Array  # The mean log-density at the components' peaks: low for a hard row
    gates: Array | None  # The weights of the pooled kernels' cells

    @cached_property
    def charts(self) -> tuple[TangentMixture, ...]:
        """The networks' mixtures, with a matrix for each component."""
        return tuple(chart.dense() if isinstance(chart, AxisMixture) else chart for chart in self.mixtures)

    def log_density(self, points: Array) -> Array:
        """`(m, k)`, given that the response is not the atom. A little mass is lost past boundaries."""
        return self._log_densities(points)[0]

    def score(self, points: Array) -> Array:
        (scores, smooth), height = self._log_densities(points), self.height[:, None]
        scores = self._smoothed(scores, smooth)
        if self.model.networks.has_atom:
            atom = self.atom[:, None].clip(1e-300)
            is_atom = self.model.manifold.is_atom(points)
            scores = np.where(is_atom, np.log(self.model.atom_favour * atom) + height, scores)
        return self._allowing_for_height(scores)

    def cover(self, thresholds: Array | None = None) -> Sequence[TangentMixture]:
        if thresholds is None:
            return self.charts
        model, (own, fixed) = self.model, self.charts
        discount = np.log1p(self.near.odds[:, None]) if self.near else 0.0

        def margins(points: Array) -> tuple[Array, Array]:
            whole, networks = self._log_densities(points)
            scores = self._smoothed(np.array([whole, networks - discount]), networks)
            return tuple(self._allowing_for_height(scores) - thresholds[:, None])

        if model.kernels and self.near:
            own = with_kernel_modes(own, model.manifold, model.scale, model.kernels, self.near, margins)
        if model.pooled and self.gates is not None:
            least = thresholds[:, None] - self._allowing_for_height(np.zeros(1)) + discount - 2 * SHORTFALL
            rows, widths = model.pooled.modes(self.gates, np.exp(least.clip(max=700)))
            bases, roots = model.pooled_charts
            fixed = replace(fixed, sites=Sites(bases[rows], widths[..., None] * norm(roots[rows])))
        elif model.networks.anchor is None:  # The charts have the same base, and one is quicker to measure.
            pairs = (own.shares, fixed.shares), (own.means, fixed.means), (own.roots, fixed.roots)
            shares, means, roots = map(np.hstack, pairs)
            return [replace(own, shares=shares, means=means, roots=roots)]
        return own, fixed

    def take(self, rows: Array) -> Self:
        charts = tuple(chart.take(rows) for chart in self.mixtures)
        near = self.near and Near(*(part[rows] for part in self.near))
        parts = self.atom[rows], self.height[rows], None if self.gates is None else self.gates[rows]
        return type(self)(self.model, self.centre[rows], charts, near, *parts)

    def _log_densities(self, points: Array) -> tuple[Array, Array]:
        """The whole mixture's, and the networks' own."""
        model = self.model
        with np.errstate(all="ignore"):  # Searches try points so far out that their coordinates overflow.
            logs = networks = model.networks.log_density(self.mixtures, points)
            if model.pooled and self.gates is not None:
                sums = model.pooled.density(self.gates, model.manifold.embed(points) / model.scale)
                logs = np.logaddexp(logs + np.log1p(-model.pooled.share), np.log(sums))
            if model.kernels and self.near:
                sums = model.kernels.density(self.near, model.manifold.embed(points) / model.scale)
                logs = np.logaddexp(logs, np.log(sums)) - np.log1p(self.near.odds[:, None])
        return np.fmax(logs, -np.inf), networks

    def _smoothed(self, logs: Array, networks: Array) -> Array:
        share = self.model.smoothing
        return (1 - share) * logs + share * np.fmax(networks, -np.inf) if share else logs

    def _allowing_for_height(self, scores: Array) -> Array:
        return allow_for_height(self.model, self.height, scores)


def allow_for_height(model: Any, height: Array, scores: Array) -> Array:
    """Scores from log-densities `(m, k)`, under a model that has the constants of a `LearntDensity`."""
    hardness = model.usual_height - height[:, None]
    limit = np.where(hardness > 0, model.hard_limit, model.easy_limit)
    limit = limit * model.manifold.dim**model.limit_power
    return scores + hardness - limit * np.tanh(model.height_share * hardness / limit)
