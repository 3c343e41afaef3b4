"""A region for numbers that are read off the means, such as latitudes or shares, to first order."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array
from coverfold.manifolds import Euclidean
from coverfold.regions.region import GaussianRegion


def linearise(region: GaussianRegion, read: Callable[[Array], Array], periods: Array) -> GaussianRegion:
    """The region for `read(means)`, which turns points into `(..., k)` numbers.

    `periods`, `(k,)`, is 0 for a number that does not wrap.
    """
    manifold, count, dim = region.manifold, len(region), region.manifold.dim
    errors = region.standard_errors.reshape(count, dim)
    steps = np.where((errors > 0) & np.isfinite(errors), 1e-3 * errors, 1e-6)[..., None]
    ahead, behind = (
        read(manifold.exp(region.estimate[:, None], way * steps * np.eye(dim))) for way in (1, -1)
    )
    change = ahead - behind
    change -= np.round(change / np.where(periods > 0, periods, np.inf)) * periods
    jacobians = sparse.bsr_array(
        ((change / (2 * steps)).mT, np.arange(count), np.arange(count + 1)),
        (count * len(periods), count * dim),
    ).tocsr()
    return region.mapped(jacobians, Euclidean(len(periods)), read(region.estimate))
