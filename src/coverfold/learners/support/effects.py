"""How far each covariate moves the response: permutation importance, in a ridge regression plus a forest."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.ridge import Ridge
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank

_TREES = 16
_MOST_TRIED = 24  # The other covariates are permuted together, and share their effect.
_SIGNIFICANT = 3.0  # Standard errors


class Effects(NamedTuple):
    sizes: Array  # The standard deviation of each covariate's effect; 0 where it has none that shows
    residuals: Array  # Out of bag


def measure_effects(
    inputs: Array, source: Array, width: int, targets: Array, clusters: Array, rng: np.random.Generator
) -> Effects:
    """For centred `inputs` and `targets`. Each input comes from the covariate that `source` gives.

    An effect on the response's spread counts as one on its mean does.
    """
    rows, ridge = np.arange(len(inputs)), Ridge(inputs - inputs.mean(axis=0))
    line = ridge.fit(targets)
    residuals = line.residuals / np.maximum(1 - ridge.leverages(line) - 1 / len(rows), 1e-9)[:, None]
    influence = ridge.influence(line)
    by_chance = np.sqrt(2 * np.log(line.slopes.size))  # The largest of so many standard normals
    standard_errors = np.sqrt(influence.T**2 @ residuals**2)
    has_slope = (abs(line.slopes) > max(_SIGNIFICANT, by_chance + 1) * standard_errors).any(axis=1)
    sizes = np.linalg.norm(residuals, axis=1)
    left = np.c_[residuals, sizes - sizes.mean()]
    forest = Forest.grow(rank(inputs), left, rng, trees=_TREES, leaf_size=4, groups=clusters)
    fitted = forest.average(forest.leaves(inputs, rows), left)
    errors, shuffle = left - fitted, rng.permutation(rows)

    def effect(covariates: Array) -> float:
        columns = np.flatnonzero(np.isin(source, covariates))
        permuted = inputs.copy()
        permuted[:, columns] = inputs[:, columns][shuffle]
        change = forest.average(forest.leaves(permuted, rows), left) - fitted
        moves = (permuted - inputs)[:, columns]
        own = (moves * influence[:, columns]).sum(axis=1, keepdims=True)  # Taken off, to leave the row out
        change[:, :-1] += moves @ line.slopes[columns] - own * residuals
        losses = change * (change - 2 * errors)
        shows = any(
            loss.mean() > _SIGNIFICANT * loss.std() / np.sqrt(len(rows))
            for loss in (losses[:, :-1].sum(axis=1), losses[:, -1])
        )
        shows = shows or (len(covariates) == 1 and has_slope[columns].any())
        return float(np.sqrt((change**2).sum(axis=1).mean() / 2 / len(covariates))) * shows

    importance = forest.relevance * left.var(axis=0).sum() + (line.slopes**2).sum(axis=1)
    order = np.argsort(-np.bincount(source, importance, width), kind="stable")
    # A constant column takes no share, or a fingerprint's first new bit would seem infinitely far out.
    order, effects = order[np.isin(order, source[np.ptp(inputs, axis=0) > 0])], np.zeros(width)
    for covariates in [*order[:_MOST_TRIED, None], order[_MOST_TRIED:]]:
        if len(covariates):
            effects[covariates] = effect(covariates)
    return Effects(effects, errors[:, :-1])
