"""Responses so far out in a tail that a few of them would decide the guide's averages."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank

_FAR = 4


def tamed(
    features: Array, embedded: Array, clusters: Array, rng: np.random.Generator, n_jobs: int | None
) -> Array:
    """The responses, with each far one drawn in, unless rows with like features lie about as far out."""
    middle = np.median(embedded, axis=0)
    distances = np.linalg.norm(embedded - middle, axis=1)
    bulk = np.quantile(distances, 0.9)
    far = np.flatnonzero(distances > _FAR * bulk)
    if not bulk or not len(far):
        return embedded
    logs = np.log1p(distances / bulk)[:, None]
    share = 0.5 * min(1, 40_000 / len(logs))
    forest = Forest.grow(
        rank(features, n_jobs),
        logs,
        rng,
        trees=32,
        leaf_size=3,
        bag_share=share,
        groups=clusters,
        n_jobs=n_jobs,
    )
    expected = bulk * np.exp(forest.average(forest.leaves(features[far], far, n_jobs), logs)[:, 0])
    kept = np.where(distances[far] > _FAR * expected, expected / distances[far], 1)
    embedded = embedded.copy()
    embedded[far] = middle + (embedded[far] - middle) * kept[:, None]
    return embedded
