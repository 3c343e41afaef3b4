"""Larger sets for rows outside the data: each is joined to a ball as wide as the row's ignorance.

No calibration can speak for such a row, so the ball's radius is that of a Gaussian error at the same level.
Sets only grow, so the guarantee for exchangeable rows stands.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from coverfold.calibration.ranks import significance
from coverfold.calibration.splits import BLOCKS, Split, count_blocks
from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.blas import serial_blas
from coverfold.compute.errors import InputWarning, first_of
from coverfold.compute.outcomes import warn
from coverfold.inputs.covariates import Covariates
from coverfold.learners.support.fitting import MOST_ROWS, fit_support, including, with_date_errors
from coverfold.learners.support.ignorance import NORMAL_90, Support
from coverfold.manifolds import Manifold
from coverfold.scores.ball import LocalChords
from coverfold.sets.prediction_sets import PredictionSets, joined
from coverfold.sets.shapes import LevelSets, Shapes


@dataclass(frozen=True, eq=False)
class Widening:
    """A model's `support`, with what turns a row's ignorance into a ball on the manifold."""

    manifold: Manifold
    origin: Array  # In the embedding
    scale: Array  # Divides the embedding
    support: Support
    of_errors: bool  # A covariate matters if it moves a prediction's error, and not the response itself.

    def __post_init__(self) -> None:
        require_array("scale", self.scale, np.float64, self.manifold._embedding_size)
        require_array("origin", self.origin, np.float64, len(self.scale))
        require(self.support.targets.shape[1] == len(self.scale), "targets in the embedding")

    @classmethod
    def learn(
        cls,
        manifold: Manifold,
        covariates: Covariates,
        values: Array,
        points: Array,
        split: Split,
        predicted: Array | None = None,
    ) -> Self | None:
        """From a whole table. With `predicted` points, the covariates only tell how these err."""
        learning, ranked, clusters = split.or_learning_all()
        if not len(learning):
            return None
        scale, targets = manifold.embedding_scale(points[learning]), manifold.embed(points[learning])
        origin = np.median(targets[:: 1 + len(targets) // 1000], axis=0)
        targets = targets - (origin if predicted is None else manifold.embed(predicted[learning]))
        values, count = values[np.r_[learning, ranked]], len(learning)
        own = np.arange(count), np.arange(count, len(values)), clusters
        with serial_blas():
            support = fit_support(
                covariates, values, targets / scale, own, count_blocks(targets, values[:count]) < BLOCKS
            )
        return cls(manifold, origin, scale, support, predicted is not None) if support else None

    @classmethod
    def of_predictions(cls, manifold: Manifold, predicted: Array, points: Array, split: Split) -> Self | None:
        """For a shape that was learnt from predictions. Far from those, a ball of their errors stands in."""
        values = manifold.embed(predicted)
        widening = cls.learn(manifold, Covariates.learn(values, None), values, points, split, predicted)
        if widening is None:
            return None
        noise = float(np.quantile(np.linalg.norm(widening.support.targets, axis=1), 0.9)) / NORMAL_90
        errors = np.full(values.shape[1], noise * min(0.5, values.shape[1] ** -0.5))
        return replace(widening, support=replace(widening.support, noise=noise, extrapolation_errors=errors))

    def with_date_errors(self, values: Array, points: Array, centres: Callable[[Array], Array]) -> Self:
        """With the error that a model adds at other dates. These rows were ranked. `centres` predicts."""
        values, points = (part[:: 1 + len(values) // MOST_ROWS] for part in (values, points))

        def errors(moved: Array) -> Array:
            return (self.manifold.embed(points) - self.manifold.embed(centres(moved))) / self.scale

        return replace(self, support=with_date_errors(self.support, values, errors))

    def including(self, values: Array) -> Self:
        """With rows that were ranked later."""
        return replace(self, support=including(self.support, values))

    def check(self, manifold: Manifold, covariates: Covariates) -> None:
        """Require it to belong to a model with this manifold and these covariates."""
        require(
            self.manifold == manifold and self.support.covariates == covariates, "the model's own support"
        )

    def outside(self, values: Array, n_jobs: int | None, consequence: str) -> Array:
        """The positions of the rows outside the data. It warns of the `consequence` for the furthest."""
        rows = np.flatnonzero(self.support.is_outside(values, n_jobs))
        if len(rows) and len(lost := rows[self.support.is_unknown(values[rows])]):
            cause = f"it lies so far outside the data that {consequence}"
            warn(InputWarning(cause, lost[0], "X", template=first_of(len(lost))))
        return rows

    def sets(
        self, sets: PredictionSets, values: Array, support: Manifold, n_jobs: int | None
    ) -> PredictionSets:
        """The sets of the rows that have these `values`. The balls end at the edges of `support`."""
        rows = self.outside(values, n_jobs, "its set is the whole manifold")

        def balls(chosen: Array, centres: Array) -> Shapes:
            radii = self.radii(values[chosen], centres, sets.confidence_level)
            return LevelSets(self.manifold, LocalChords(support, self.scale, centres), -radii)

        is_lost = self.support.is_unknown(values[rows])  # A whole set has no edges, so it is read apart.
        return joined(joined(sets, rows[~is_lost], balls, outside=True), rows[is_lost], balls, outside=True)

    def radii(self, values: Array, centres: Array, level: float) -> Array:
        """Those of the balls about these centres, in the scaled embedding."""
        return ndtri(1 - significance(level) / 2) * self.ignorance(values, centres)

    def p_values(
        self,
        p: Array,
        values: Array,
        points: Array,
        centres: Callable[[Array], Array],
        support: Manifold,
        n_jobs: int | None,
    ) -> Array:
        """The p-values that go with those sets. `centres` gives the predictions at some rows."""
        rows = np.flatnonzero(self.support.is_outside(values, n_jobs))
        if len(rows):
            predicted = centres(rows)
            ignorance = self.ignorance(values[rows], predicted)
            chords = LocalChords(support, self.scale, predicted).score(points[rows, None])[:, 0]
            with np.errstate(all="ignore"):
                p[rows] = np.fmax(p[rows], np.where(ignorance < np.inf, 2 * ndtr(chords / ignorance), 1))
        return p

    def ignorance(self, values: Array, centres: Array) -> Array:
        """That of rows with these predictions."""
        guesses = (self.manifold.embed(centres) - self.origin) / self.scale
        return self.support.ignorance(values, guesses * (not self.of_errors))
