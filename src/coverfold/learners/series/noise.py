"""How much each row's noise counts, and which rows share theirs."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.compute.threads import blocks
from coverfold.learners.series.evidence import Moments
from coverfold.learners.series.process import Process


@dataclass(frozen=True, eq=False)
class Noise:
    """A working model, under which `whiten`ed rows are independent and equally noisy.

    It need not be right. Standard errors come from the residuals, summed over each of the `units`.
    """

    weights: Array  # They sum to the number of rows that the table is worth.
    precisions: Array | None = None  # Those that a `Family` implies
    process: Process | None = None
    units: Array | None = None  # Rising codes from 0. Without them, each row is one.
    is_known: bool = False  # Whether whitened noise has the variance 1, as that of a 0 or a 1 does
    least_variance: float = 0.0  # Of whitened noise that is not known
    run_rows: int = 8192  # The process starts anew after so many, which bounds the memory.
    leverage_steps: int = 8  # Of the power series in `unshrink`

    def __post_init__(self) -> None:
        require_constants(self, "leverage_steps")
        require(self.run_rows >= 1, "runs of rows")
        require_array("weights", self.weights, np.float64, None)
        if self.precisions is not None:
            require_array("precisions", self.precisions, np.float64, len(self))
        if self.process:
            require_array("times", self.process.times, np.float64, len(self))
        if self.units is not None:
            require_array("units", self.units, np.int64, len(self))
            steps = np.diff(self.units, prepend=-1)
            require(steps[:1].all() and np.all((steps == 0) | (steps == 1)), "units that count up from 0")

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Array | slice) -> Self:
        units = None if self.units is None else np.unique(self.units[rows], return_inverse=True)[1]
        precisions = None if self.precisions is None else self.precisions[rows]
        process = self.process and self.process[rows]
        return replace(self, weights=self.weights[rows], precisions=precisions, process=process, units=units)

    @property
    def scales(self) -> Array:
        """One over each row's standard deviation."""
        return np.sqrt(self.weights if self.precisions is None else self.weights * self.precisions)

    @property
    def codes(self) -> Array:
        """Each row's unit."""
        return np.arange(len(self)) if self.units is None else self.units

    @property
    def is_plain(self) -> bool:
        """Whether all rows count alike, and are independent or nearly so."""
        is_even = self.precisions is None and bool(np.all(self.weights == 1))
        return is_even and not (self.process and self.process.inflation > 1.5)

    @property
    def information(self) -> float:
        """One over the variance with which a standardised term is measured."""
        return float(np.sum(self.scales**2 * (self.process.precisions if self.process else 1)))

    def runs(self) -> list[tuple[slice, Self]]:
        """The blocks of rows that are whitened together, each with its own noise."""
        size = 2048 if self.process is None and self.units is None else int(self.run_rows)
        return [(block, self[block]) for block in blocks(len(self), size)]

    def unit_rows(self) -> list[slice]:
        """The rows of each unit."""
        return [slice(*ends) for ends in pairwise(np.flatnonzero(np.diff(self.codes, prepend=-1, append=-1)))]

    def whiten(self, values: Array) -> Array:
        """For `(columns, rows)` values."""
        scales = self.scales
        values = values if np.all(scales == 1) else values * scales
        return self.process.whiten(values) if self.process else values

    def whiten_rows(self, values: Array) -> Array:
        """For `(rows, columns)` values."""
        return self.whiten(values.T).T

    def pull_back(self, white: Array) -> Array:
        """The transpose of `whiten`."""
        return (self.process.pull_back(white) if self.process else white) * self.scales

    def moments(self, terms: Array, targets: Array) -> Moments:
        """Those of `(terms, rows)` and `(rows, outputs)`, once whitened."""
        moments = Moments.of(self.whiten(terms), self.whiten_rows(targets))
        return Moments(*moments[:3], float(self.weights.sum()), self.is_known, self.least_variance)

    def unshrink(self, root: Array, residuals: Array, power: float) -> Array:
        """(I − H)^−power times whitened `(rows, outputs)` residuals, for H = `root @ root.T` in a unit.

        At ½ they are as large as the noise, and at 1 they are those of a fit that did not see the unit.
        """
        if self.units is None:
            return residuals / np.maximum(1 - np.einsum("it,it->i", root, root), 1e-12)[:, None] ** power
        steps = np.arange(int(self.leverage_steps))
        result, factors = residuals.copy(), (power + steps) / (1 + steps)
        for rows in self.unit_rows():
            own, term = root[rows], residuals[rows]
            for factor in factors:
                term = factor * (own @ (own.T @ term))
                result[rows] += term
                if abs(term).max() <= 0.01 * abs(residuals[rows]).max():
                    break
        return result
