"""How far each covariate moves the response: permutation importance, in a ridge regression plus a forest."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank

_TREES = 16
_MOST_TRIED = 24  # The other covariates are permuted together, and share their effect.
_SIGNIFICANT = 3.0  # Standard errors


class Effects(NamedTuple):
    sizes: Array  # The standard deviation of each covariate's effect; 0 where it has none that shows
    residuals: Array  # Out of bag


def measure_effects(
    inputs: Array, source: Array, width: int, targets: Array, clusters: Array | None, rng: np.random.Generator
) -> Effects:
    """For centred `inputs` and `targets`. Each input comes from the covariate that `source` gives.

    An effect on the response's spread counts as one on its mean does.
    """
    rows, ridge = np.arange(len(inputs)), _Ridge(inputs, targets)
    sizes = np.linalg.norm(ridge.errors, axis=1)
    left = np.c_[ridge.errors, sizes - sizes.mean()]
    forest = Forest.grow(rank(inputs), left, rng, trees=_TREES, leaf_size=4, bag_share=0.5, groups=clusters)
    fitted = forest.average(forest.leaves(inputs, rows), left)
    errors, shuffle = left - fitted, rng.permutation(rows)

    def effect(covariates: Array) -> float:
        columns = np.flatnonzero(np.isin(source, covariates))
        permuted = inputs.copy()
        permuted[:, columns] = inputs[:, columns][shuffle]
        change = forest.average(forest.leaves(permuted, rows), left) - fitted
        change[:, :-1] += ridge.change(columns, (permuted - inputs)[:, columns])
        losses = change * (change - 2 * errors)
        shows = any(
            loss.mean() > _SIGNIFICANT * loss.std() / np.sqrt(len(rows))
            for loss in (losses[:, :-1].sum(axis=1), losses[:, -1])
        )
        shows = shows or (len(covariates) == 1 and ridge.has_slope[columns].any())
        return float(np.sqrt((change**2).sum(axis=1).mean() / 2 / len(covariates))) * shows

    importance = forest.relevance * left.var(axis=0).sum() + (ridge.slopes**2).sum(axis=1)
    order = np.argsort(-np.bincount(source, importance, width), kind="stable")
    order, effects = order[np.isin(order, source)], np.zeros(width)
    for covariates in [*order[:_MOST_TRIED, None], order[_MOST_TRIED:]]:
        if len(covariates):
            effects[covariates] = effect(covariates)
    return Effects(effects, errors[:, :-1])


class _Ridge:
    """With the penalty that leaving one row out likes best. What it says of a row leaves that row out."""

    def __init__(self, inputs: Array, targets: Array) -> None:
        left, singular, right = np.linalg.svd(inputs - inputs.mean(axis=0), full_matrices=False)
        products, best = left.T @ targets, np.inf
        for penalty in len(inputs) * np.geomspace(1e-3, 1e3, 7):
            kept = singular**2 / (singular**2 + penalty)
            leverages = left**2 @ kept + 1 / len(inputs)
            errors = (targets - left @ (kept[:, None] * products)) / (1 - leverages)[:, None]
            if (loss := (errors**2).sum()) < best:
                best, self.errors, inverse = loss, errors, singular / (singular**2 + penalty)
        self._pulls = (left * inverse) @ right  # Of each row's error on the slopes
        self.slopes = self._pulls.T @ targets
        errors = np.sqrt((self._pulls**2).T @ self.errors**2)
        by_chance = np.sqrt(2 * np.log(self.slopes.size))  # The largest of so many standard normals
        self.has_slope = (abs(self.slopes) > max(_SIGNIFICANT, by_chance + 1) * errors).any(axis=1)

    def change(self, columns: Array, moves: Array) -> Array:
        """In each row's prediction, when these columns move."""
        own = (moves * self._pulls[:, columns]).sum(axis=1, keepdims=True)
        return moves @ self.slopes[columns] - own * self.errors
