"""Trees that follow what a series is too smooth for, and take the share that held-out rows give them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.learners.effort import plan
from coverfold.learners.features import Features
from coverfold.learners.pilot import Pilot
from coverfold.learners.series.family import Family
from coverfold.learners.series.noise import Noise

_TREES = 32
_SHARE_SPREAD = 0.25  # Before the rows are seen


@dataclass(frozen=True, eq=False)
class TreeBlend:
    """Moves each output of a smooth fit a share of the way to a forest's and boosted trees' estimate."""

    features: Features
    pilot: Pilot
    centre: Array  # Of the responses
    unit: float
    shares: Array
    offsets: Array  # The trees resist outliers, and so miss the mean of skewed noise by this much.
    longest_step: float = 1.5  # On the scale of a link, near whose ends the trees are far less precise

    def __post_init__(self) -> None:
        require_constants(self, "longest_step")
        for name in ("centre", "shares", "offsets"):
            require_array(name, getattr(self, name), np.float64, self.pilot.embedding_size)
        require(self.pilot.columns.feature_count == len(self.features), "trees on the model's features")

    @classmethod
    def grow(
        cls,
        features: Features,
        values: Array,
        responses: Array,
        units: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
        effort: str,
    ) -> tuple[Self, Array]:
        """Trees with no share yet, and each row's estimate by those that did not see its unit."""
        centre, unit, zeros = responses.mean(axis=0), float(responses.std()) or 1.0, 0 * responses[0]
        sizes = plan(effort, len(values))
        sizes = sizes._replace(trees=min(sizes.trees, _TREES))
        data = features.expand(values), (responses - centre) / unit
        pilot, unseen = Pilot.fit(*data, None, units, sizes, rng, n_jobs, features.codes)
        return cls(features, pilot, centre, unit, zeros, zeros), centre + unit * unseen.mean

    def weighed(self, gaps: Array, errors: Array, noise: Noise, expected: float) -> Self:
        """With the shares of the rows' `gaps` that best remove their held-out `errors`.

        Where the rows say little, the shares stay near those that were `expected`.
        """
        offsets = np.average(gaps - errors, axis=0, weights=noise.scales**2)
        steps, errors = noise.whiten((gaps - offsets).T), noise.whiten(errors.T)
        squares = (steps**2).sum(axis=1) + 1e-300
        doubts = ((steps * errors) ** 2).sum(axis=1) / squares / _SHARE_SPREAD**2
        shares = ((steps * errors).sum(axis=1) + expected * doubts) / (squares + doubts)
        return replace(self, shares=shares.clip(0, 1), offsets=offsets)

    def estimate(self, values: Array) -> Array:
        """`(rows, outputs)`: the trees' own."""
        return self.centre + self.unit * self.pilot.predict(self.features.expand(values)).mean

    def gaps(self, estimates: Array, levels: Array, family: Family | None) -> Array:
        """From a smooth fit's `levels` to the trees' `estimates`."""
        if family is None:
            return np.asarray(estimates - levels)
        return np.asarray(np.clip(family.level(estimates) - levels, -self.longest_step, self.longest_step))

    def steps(self, gaps: Array) -> Array:
        """What to add to the smooth fit."""
        return np.asarray(self.shares * (gaps - self.offsets))
