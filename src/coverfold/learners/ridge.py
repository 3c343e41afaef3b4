"""Ridge regression by principal axes, on any number of columns, with a penalty by marginal likelihood."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array

_PENALTIES = np.geomspace(1e3, 1e-4, 29)  # For each row
_LEAST_EVIDENCE = 2.0  # A log Bayes factor, over no effect at all


class RidgeFit(NamedTuple):
    """A fit in which all outputs share one penalty."""

    slopes: Array  # (columns, outputs)
    residuals: Array
    shrinkage: Array  # For each axis: the share of the least-squares fit that is kept
    signal: float  # The variance of the columns' true effect, learnt or not
    is_significant: bool


class Ridge:
    """The decomposition of some centred inputs, which serves for any targets."""

    def __init__(self, inputs: Array) -> None:
        self.squares, self.axes = principal_axes(inputs)
        self.scores = inputs @ self.axes.T / np.sqrt(self.squares)  # (rows, axes), orthonormal

    def fit(self, targets: Array) -> RidgeFit:
        """Fit centred `(rows, outputs)` targets."""
        count, total, products = len(targets), (targets**2).sum() or 1.0, self.scores.T @ targets
        ratios = self.squares / (_PENALTIES[:, None] * count)  # Of signal to noise, along each axis
        left = np.maximum(1 - ratios / (1 + ratios) @ (products**2).sum(axis=1) / total, 1e-12)
        evidence = -(np.log1p(ratios).sum(axis=1) + (count - 1) * np.log(left)) / 2
        best = evidence.argmax()
        shrinkage = ratios[best] / (1 + ratios[best])
        signal = ratios[best].sum() * left[best] * total / count**2
        products *= shrinkage[:, None]
        slopes, residuals = self.axes.T / np.sqrt(self.squares) @ products, targets - self.scores @ products
        return RidgeFit(slopes, residuals, shrinkage, signal, evidence[best] > _LEAST_EVIDENCE)

    def influence(self, fit: RidgeFit) -> Array:
        """`(rows, columns)`: how each row's target moves the slopes."""
        return (self.scores * fit.shrinkage / np.sqrt(self.squares)) @ self.axes

    def leverages(self, fit: RidgeFit) -> Array:
        """The diagonal of the hat matrix."""
        return self.scores**2 @ fit.shrinkage

    def held_out_residuals(self, fit: RidgeFit, folds: Array) -> Array:
        """Each row's residual, had the fit not seen the rows that have the same code in `folds`."""
        residuals = fit.residuals.copy()
        for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
            residuals[rows] = _left_out(self.scores[rows] * np.sqrt(fit.shrinkage), residuals[rows])
        return residuals

    def effect_sizes(self, targets: Array) -> Array:
        """The standard deviation of the inputs' true effect on each target; 0 where none shows."""
        fits = (self.fit(target[:, None] - target.mean()) for target in targets.T)
        return np.sqrt([fit.signal * fit.is_significant for fit in fits])


def principal_axes(values: Array) -> tuple[Array, Array]:
    """The sums of squares that are not zero, descending, and their axes as rows."""
    is_wide = values.shape[1] > len(values)
    squares, axes = np.linalg.eigh(values @ values.T if is_wide else values.T @ values)
    kept = np.flatnonzero(squares > 1e-10 * squares[-1])[::-1]
    squares, axes = squares[kept], axes.T[kept]
    return squares, axes @ values / np.sqrt(squares)[:, None] if is_wide else axes


def _left_out(root: Array, errors: Array) -> Array:
    """Some rows' errors had the fit not seen them, from a root of their block of the hat matrix."""
    if len(root) <= root.shape[1]:
        return np.linalg.solve(np.eye(len(root)) - root @ root.T, errors)
    return errors + root @ np.linalg.solve(np.eye(root.shape[1]) - root.T @ root, root.T @ errors)
