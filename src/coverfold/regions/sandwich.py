"""The noise in a series' values, measured by its residuals."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel
from coverfold.learners.series.family import Family
from coverfold.learners.series.noise import Noise
from coverfold.learners.series.smoother import Series
from coverfold.regions.units import sketch, sketch_width

_GROUPS = 2048


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A series with its rows. A value's error is its `whiten`ed terms times the sum of the units' scores."""

    series: Series
    coordinates: Array
    residuals: Array
    noise: Noise
    family: Family | None

    @property
    def unit_count(self) -> int:
        return len(self.noise) if self.noise.units is None else int(self.noise.units[-1]) + 1

    @property
    def dof_per_unit(self) -> float:
        """The share of a degree of freedom that the fit leaves to each."""
        share = 1 - max(self.series.degrees_of_freedom / len(self.noise), 1 / self.unit_count)
        return share if share > 1e-9 else 0.0

    @property
    def sketch_width(self) -> int:
        """How many columns of the second of `sums` belong to each unit."""
        return 1 if self.noise.units is None else sketch_width(self.unit_count)

    def levels(self) -> Array:
        """The series' `(rows, outputs)` values at its own rows."""
        return np.concatenate(
            [self.series.values(self.coordinates[:, rows]) for rows, _ in self.noise.runs()]
        )

    def roots(self) -> Iterator[tuple[slice, Noise, Array]]:
        """Each run of rows with its noise, and its `(rows, terms)` of a root of the whitened hat matrix."""
        for rows, noise in self.noise.runs():
            yield rows, noise, noise.whiten_rows(self.series.whiten(self.coordinates[:, rows]))

    def weights(self, whitened: Array) -> Iterator[tuple[slice, Array]]:
        """Each run of rows, with the weights that these `(points, terms)` put on it once it is whitened."""
        return ((rows, whitened @ root.T) for rows, _, root in self.roots())

    def held_out_residuals(self, power: float) -> Array:
        """Those of a fit that did not see a row's unit. A `power` above 1 also undoes the choice of terms."""
        parts = []
        for rows, noise, root in self.roots():
            white = noise.unshrink(root, noise.whiten_rows(self.residuals[rows]), power)
            if noise.process is None:
                parts.append(white / noise.scales[:, None])
                continue
            # A unit pulls the coefficients towards itself by its score.
            terms = self.series.whiten(self.coordinates[:, rows])
            pulls = [power * terms[own] @ (root[own].T @ white[own]) for own in noise.unit_rows()]
            parts.append(self.residuals[rows] + np.concatenate(pulls))
        return np.concatenate(parts)

    @cached_property
    def sums(self) -> tuple[Array, Array]:
        """The units' `(outputs, terms, groups)` scores; and `(terms, columns)`, the same for unit noise.

        Many units are summed with random signs in groups. These are independent, as units are, and keep a
        region's size the same however many rows there are.
        """
        count, outputs = self.residuals.shape
        units = self.noise.codes
        groups, signs = min(self.unit_count, _GROUPS), np.random.default_rng(0).choice([-1.0, 1.0], count)
        parts = sketch(units % groups, self.sketch_width)
        scores = np.zeros((outputs, len(self.series.terms), groups))
        design = np.zeros((len(self.series.terms), parts.shape[1]))
        for rows, noise, root in self.roots():
            terms, own = np.ascontiguousarray(root.T), units[rows]
            for score, error in zip(scores, self._errors(rows, noise, root).T, strict=True):
                _scatter(terms, signs[own] * error, (own % groups).astype(np.uint32), score)
            _scatter(terms, parts.data[rows], parts.indices[rows].astype(np.uint32), design)
        return scores, design

    def _errors(self, rows: slice, noise: Noise, root: Array) -> Array:
        """Whitened residuals that are as large as the noise."""
        errors = noise.unshrink(root, noise.whiten_rows(self.residuals[rows]), 0.5)
        if self.family is None or noise.units is not None:
            return errors
        levels, scales = self.series.values(self.coordinates[:, rows]), noise.scales[:, None]
        return scales * self.family.steady(levels, errors / scales, self.series.noise[0])


@kernel
def _scatter(terms: Array, multipliers: Array, columns: Array, sums: Array) -> None:
    for term in range(len(terms)):
        total, values = sums[term], terms[term]
        for i in range(len(values)):
            total[columns[i]] += values[i] * multipliers[i]
