"""A `MeanModel` with its covariates and its responses' space, from which regions are made."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array
from coverfold.compute.blas import serial_blas
from coverfold.compute.threads import blocks
from coverfold.inputs.covariates import Covariates
from coverfold.inputs.responses import Names
from coverfold.learners.features import Features
from coverfold.manifolds import Manifold
from coverfold.manifolds.edges import without_edges
from coverfold.regions.averages import average, stack
from coverfold.regions.covariance import row_norms, unit_rows
from coverfold.regions.diagnostics import outside_data
from coverfold.regions.link_scale import LinkScale
from coverfold.regions.mean_model import Estimates, MeanModel, Points
from coverfold.regions.propensity import Propensity, compared_columns
from coverfold.regions.region import GaussianRegion
from coverfold.regions.tangent import holds_numbers, tangent_covariance

_BLOCK = 2048


@dataclass(frozen=True, eq=False)
class FittedMean:
    """A column of the embedding is its `centre`, plus its scale times one of the model's outputs."""

    model: MeanModel
    covariates: Covariates
    features: Features
    values: Array  # The training rows' covariates
    space: Manifold
    names: Names
    centre: Array
    scales: Array
    substitutes: int  # The values that are tried in place of an unknown one
    n_jobs: int | None

    @property
    def sources(self) -> Array:
        """Which of the model's outputs gives each column of the embedding."""
        return np.maximum(np.cumsum(self.scales > 0) - 1, 0)

    def points(self, values: Array) -> Points:
        return Points(values, self.features.expand(values))

    def embedded(self, outputs: Array) -> Array:
        return np.asarray(self.centre + outputs[:, self.sources] * self.scales)

    def predict(self, values: Array) -> Array:
        return self.space.project(self.embedded(self.model.predict(self.points(values), self.n_jobs)))

    def region(self, values: Array, level: float) -> GaussianRegion:
        """That of the means at these covariates."""
        points = self.points(values)
        with serial_blas():
            found = self._estimate(points, False)
        weights, describe = partial(self.model.white_weights, points), partial(self._describe, points)
        refit = partial(self._for_contrasts, points, level) if self.model.refit else None
        return self._region(found, level, False, weights, describe, refit)

    def averages(self, values: Array, columns: list[int], settings: Array, level: float) -> GaussianRegion:
        """That of the mean's average over these covariates, with `columns` set to each row of `settings`."""
        values[:, columns] = 0
        distinct, counts = _distinct_rows(values)

        def at(setting: Array) -> Estimates:
            distinct[:, columns] = setting
            return self._average(distinct, counts, propensity)

        with serial_blas():
            propensity = self._propensity(columns) if columns else None
            found = stack([*map(at, settings)], self._average(*_distinct_rows(self.values), None))
        return self._region(found, level, True)

    def _estimate(self, points: Points, refitted: bool) -> Estimates:
        return self.model.estimate(points, self._doubts(points.values), refitted=refitted)

    def _average(self, values: Array, counts: Array, propensity: Propensity | None) -> Estimates:
        def part(rows: slice) -> tuple[Estimates, Array]:
            points = self.points(values[rows])
            found = self._estimate(points, True)
            return propensity.adjust(found, points) if propensity else found, counts[rows] / counts.sum()

        return average(map(part, blocks(len(values), _BLOCK)), len(self.model.bias.correction))

    def _propensity(self, columns: list[int]) -> Propensity | None:
        coded = Features.learn(self.covariates, self.values, coded=True)
        return Propensity.fit(self.model, self.features, coded, self.values, columns, self.n_jobs)

    def _doubts(self, values: Array) -> Array:
        """How far the levels could move with a label that is new, or a value of a column that had no gaps."""
        squares = np.zeros((len(values), len(self.model.series.noise)))
        gaps, is_new = np.isnan(values), self.covariates.is_new_label(values)
        for j in np.flatnonzero(gaps.any(axis=0)):
            known = np.sort(self.values[~np.isnan(self.values[:, j]), j])
            rows = np.flatnonzero(gaps[:, j] if len(known) == len(self.values) else is_new[:, j])
            if len(rows) and len(known):
                tried = values[rows]
                levels = self.model.levels(self.points(tried))
                for share in (np.arange(self.substitutes) + 0.5) / self.substitutes:
                    tried[:, j] = known[int(share * len(known))]
                    squares[rows] += (self.model.levels(self.points(tried)) - levels) ** 2 / self.substitutes
        return np.sqrt(squares)

    def _for_contrasts(self, points: Points, level: float, contrasts: Any) -> tuple[GaussianRegion, Any]:
        """The refit's region, and these CSR contrasts as they apply to it.

        Each treatment has its own copy of the points, so that no contrast depends on the others.
        """
        columns, copies = np.unique(compared_columns(contrasts, points.values), return_inverse=True)
        count = len(points.values)
        points = Points(*(np.tile(part, (len(columns), 1)) for part in points))
        with serial_blas():
            found = self._estimate(points, True)
            for k, column in enumerate(columns.tolist()):
                is_own = np.arange(len(points.values)) // count == k
                if column >= 0 and self._saw_no_event:  # Points with one treatment share its unseen events.
                    treatments = np.unique(points.values[is_own, column], return_inverse=True)[1]
                    found.cells[is_own, -1] = found.cells.max() + 1 + treatments
                elif column >= 0 and (propensity := self._propensity([column])):
                    found = propensity.adjust(found, points, is_own[:, None])
        places = contrasts.indices + count * np.repeat(copies, np.diff(contrasts.indptr))
        spread = sparse.csr_array(
            (contrasts.data, places, contrasts.indptr), (len(copies), len(points.values))
        )
        # Points that were moved into a range would bias their sum.
        free = (
            self
            if self.model.family or not holds_numbers(self.space)
            else replace(self, space=without_edges(self.space))
        )
        return free._region(found, level, True), spread

    @property
    def _saw_no_event(self) -> bool:
        return self.model.omitted is not None and not self.model.residuals.any()

    def _region(
        self,
        found: Estimates,
        level: float,
        refitted: bool,
        row_weights: Callable[[], Iterator[tuple[slice, Array]]] | None = None,
        describe: Callable[[], dict[str, Array]] = dict,
        refit: Callable[[Any], tuple[GaussianRegion, Any]] | None = None,
    ) -> GaussianRegion:
        model, space, means = self.model, self.space, self.embedded(found.means)
        if refitted and self._saw_no_event:
            found.local[..., -1] = model.omitted  # No average or contrast cancels an event that never came.
        with serial_blas():
            sandwich = model.sandwich(refitted)
            factor, weights, allowance = model.errors(found, self.sources, self.scales, refitted=refitted)
        row_weights = row_weights or partial(sandwich.weights, found.whitened)
        terms = partial(model.row_terms, row_weights, self.sources, self.scales)
        sizes, dof = abs(means) + abs(self.centre), (sandwich.dof_per_unit, sandwich.sketch_width)
        covariance = tangent_covariance(space, means, factor, weights, terms, sizes, *dof, allowance)
        estimate, scale = space.project(means), None
        if model.family:
            noise = unit_rows(factor)[:, : sandwich.sums[0].shape[2]]
            scale = LinkScale(model.family, estimate, row_norms(noise) ** 2)
        return GaussianRegion(
            space, estimate, covariance, level, describe, self.names, scale=scale, refit=refit
        )

    def _describe(self, points: Points) -> dict[str, Array]:
        squares = sum((part**2).sum(axis=1) for _, part in self.model.white_weights(points))
        if self.model.family:
            squares = squares * self.model.family.slope(self.model.levels(points))[:, 0]
        outside = outside_data(self.values, points.values, self.covariates.periods)
        return {"outside_data": outside, "effective_voters": 1 / np.asarray(squares)}


def _distinct_rows(values: Array) -> tuple[Array, Array]:
    """With their counts. Rows are compared by their bytes, in which a gap equals a gap."""
    keys = np.ascontiguousarray(values).view(np.dtype((np.void, 8 * values.shape[1]))).ravel()
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    return values[firsts], counts
