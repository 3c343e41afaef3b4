"""Ridge regression on about as many columns as rows, or more, with penalties by marginal likelihood."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array

_FOLDS = 20
_PENALTIES = np.geomspace(1e3, 1e-4, 29)  # For each row
_LEAST_EVIDENCE = 2.0  # The log Bayes factor, over no effect at all, that a fit needs


class WideRidge(NamedTuple):
    """Centred inputs, by their principal axes."""

    squares: Array
    axes: Array
    scores: Array  # (rows, axes), orthonormal

    @staticmethod
    def of(inputs: Array) -> "WideRidge":
        squares, axes = principal_axes(inputs)
        return WideRidge(squares, axes, inputs @ axes.T / np.sqrt(squares))

    def fit(self, targets: Array, clusters: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Slopes for the targets that the inputs tell of, and fits that never saw a row's own cluster.

        Both are scaled so that the fits have unit variance.
        """
        clusters = clusters if clusters.max() >= 9 else np.arange(len(clusters))
        folds = rng.permutation(clusters.max() + 1)[clusters] % _FOLDS
        found = [(np.empty((0, self.axes.shape[1])), np.empty((0, len(targets))))]
        for target in (targets - targets.mean(axis=0)).T:
            ratios, _ = self._likeliest(target)
            if not ratios.any():
                continue
            shares = ratios / (1 + ratios)
            products = shares * (target @ self.scores)
            errors = target - self.scores @ products
            for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
                errors[rows] = _left_out(self.scores[rows] * np.sqrt(shares), errors[rows])
            fitted, slopes = target - errors, (products / np.sqrt(self.squares)) @ self.axes
            found.append((slopes[None] / fitted.std(), fitted[None] / fitted.std()))
        slopes, fitted = map(np.concatenate, zip(*found, strict=True))
        return slopes, fitted.T

    def effect_sizes(self, targets: Array) -> Array:
        """The standard deviation of the inputs' true effect on each target, learnt or not."""
        fits = map(self._likeliest, (targets - targets.mean(axis=0)).T)
        return np.sqrt([ratios.sum() * noise / len(targets) for ratios, noise in fits])

    def _likeliest(self, target: Array) -> tuple[Array, float]:
        """Each axis's ratio of signal to noise, which is 0 without evidence, and the noise's variance."""
        count, total = len(target), target @ target or 1.0
        ratios = self.squares / (_PENALTIES[:, None] * count)
        left = np.maximum(1 - ratios / (1 + ratios) @ (target @ self.scores) ** 2 / total, 1e-12)
        evidence = -(np.log1p(ratios).sum(axis=1) + (count - 1) * np.log(left)) / 2
        best = evidence.argmax()
        return ratios[best] * (evidence[best] > _LEAST_EVIDENCE), left[best] * total / count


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
    return errors + root @ np.linalg.solve(np.eye(root.shape[1]) - root.T @ root, errors @ root)
