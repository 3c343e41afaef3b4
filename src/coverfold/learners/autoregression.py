"""A linear forecast, which sums up many lags in a few numbers.

Neighbouring rows share their errors, so a series holds far less evidence than its length suggests. Trees and
networks would spend it on chance patterns among the lags, and they do better from this summary.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require_array, times_rows
from coverfold.compute.blas import serial_blas
from coverfold.learners.scaling import winsorise

_FOLDS = 5
_PENALTIES = np.geomspace(1e-6, 100, 17)  # For each row, on standard inputs


@dataclass(frozen=True, eq=False)
class Autoregression:
    """Ridge regression, with each output's penalty chosen on stretches of time that are held out."""

    intercepts: Array
    slopes: Array  # (outputs, inputs)

    def __post_init__(self) -> None:
        require_array("intercepts", self.intercepts, np.float64, None)
        require_array("slopes", self.slopes, np.float64, len(self.intercepts), None)

    @classmethod
    def learn(cls, inputs: Array, targets: Array, clusters: Array) -> tuple[Self, Array]:
        """Also predict each row with a fit that did not see its cluster."""
        middle, level = inputs.mean(axis=0), np.median(targets, axis=0)
        inputs, targets = inputs - middle, winsorise(targets - level)
        spreads = inputs.std(axis=0)
        units = np.where(spreads > 1e-9 * abs(middle), spreads, np.inf)
        standard = np.c_[np.ones(len(inputs)), inputs / units]
        folds = [np.flatnonzero(clusters % _FOLDS == fold) for fold in range(_FOLDS)]
        with serial_blas():
            sums = np.array([(own := standard[rows]).T @ np.c_[own, targets[rows]] for rows in folds])
            honest = np.empty((len(_PENALTIES), *targets.shape))
            for rows, own in zip(folds, sums, strict=True):
                honest[:, rows] = standard[rows] @ _solutions(sums.sum(axis=0) - own)
            best, outputs = ((honest - targets) ** 2).sum(axis=1).argmin(axis=0), np.arange(len(level))
            chosen = _solutions(sums.sum(axis=0))[best, :, outputs]
        slopes = chosen[:, 1:] / units
        return cls(level + chosen[:, 0] - slopes @ middle, slopes), level + honest[best, :, outputs].T

    def predict(self, inputs: Array) -> Array:
        """`(rows, outputs)`."""
        return self.intercepts + times_rows(self.slopes, inputs)


def _solutions(sums: Array) -> Array:
    """`(penalties, 1 + inputs, outputs)`, from the products of a constant and the inputs with all columns."""
    width, means = len(sums), sums[0, 1:] / max(sums[0, 0], 1)
    moments = sums[1:, 1:] / max(sums[0, 0], 1) - means[: width - 1, None] * means
    values, axes = np.linalg.eigh(moments[:, : width - 1])
    slopes = axes @ (axes.T @ moments[:, width - 1 :] / (values + _PENALTIES[:, None])[..., None])
    return np.concatenate([(means[width - 1 :] - means[: width - 1] @ slopes)[:, None], slopes], axis=1)
