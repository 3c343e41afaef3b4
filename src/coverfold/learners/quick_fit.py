"""A cheap regression, for the searches that only need to see how large the errors are."""

import numpy as np

from coverfold.compute.arrays import Array

_MOST_ROWS, _MOST_COLUMNS, _MOST_PAIRED = 1000, 16, 5


class QuickFit:
    """A quick regression on some of the rows, which predicts each from the others."""

    def __init__(self, features: Array, targets: Array) -> None:
        self.rows = slice(None, None, -(-len(features) // _MOST_ROWS))
        design = _terms(standardised(features[self.rows]), targets[self.rows])
        design -= design.mean(axis=0)
        root = np.linalg.cholesky(design.T @ design + 0.1 * np.eye(design.shape[1]))
        self._basis = np.c_[np.full(len(design), len(design) ** -0.5), design @ np.linalg.inv(root).T]
        self._freedoms = np.maximum(1 - np.einsum("ij,ij->i", self._basis, self._basis), 1e-6)

    def errors(self, values: Array) -> Array:
        """The leave-one-out residuals of values that belong to its `rows`. Wild ones barely move the fit."""
        ordered = np.sort(values)
        low, high = ordered[len(values) // 50], ordered[-1 - len(values) // 50]
        tame = values.clip(low - (high - low) / 2, high + (high - low) / 2)
        return (tame - self._basis @ (tame @ self._basis)) / self._freedoms + (values - tame)


def standardised(features: Array) -> Array:
    """Columns with mean 0 and variance 1, or 0 throughout if they are constant."""
    columns = features / (abs(features).max(axis=0) + 1e-300)
    columns -= columns.mean(axis=0)
    return columns / (np.sqrt(np.einsum("ij,ij->j", columns, columns) / len(columns)) + 1e-12)


def strongest(columns: Array, targets: Array, most: int) -> Array:
    """The positions of the standardised columns that correlate most with the ranks of the targets."""
    if columns.shape[1] <= most:
        return np.arange(columns.shape[1])
    ranks = np.sort(targets).searchsorted(targets)
    return np.argsort(-abs((ranks - ranks.mean()) @ columns), kind="stable")[:most]


def _terms(columns: Array, targets: Array) -> Array:
    """The strongest columns, two more for each that let its effect bend, and the products of a few."""
    columns = columns[:, strongest(columns, targets, _MOST_COLUMNS)]
    few = columns[:, strongest(columns, targets, min(_MOST_PAIRED, 1 + len(columns) // 100))]
    first, second = np.triu_indices(few.shape[1], 1)
    return np.c_[columns, abs(columns - 0.6), abs(columns + 0.6), few[:, first] * few[:, second]]
