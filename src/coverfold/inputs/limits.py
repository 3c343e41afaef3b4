"""The responses for which sets can be made."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import Manifold

MOST_DIMENSIONS = 2048  # A learnt shape holds a few matrices with this many rows and columns.
MOST_SIZE = 1e140  # Squares of distances must be floats, with room for tails.


def check_dimension(manifold: Manifold) -> None:
    """Refuse a response whose covariance would fill the memory."""
    if manifold.dim > MOST_DIMENSIONS:
        raise ValueError(
            f"the response has {manifold.dim:,} dimensions, and a shape is learnt in at most "
            f'{MOST_DIMENSIONS:,}; reduce them, or wrap a model in ConformalRegressor with shape="ball"'
        )


def check_units(manifold: Manifold, points: Array) -> None:
    """Refuse responses in so large or so small a unit that their squares would overflow or vanish."""
    if manifold.volume < np.inf or len(manifold.shape) > 1 or not len(points):
        return
    columns = points.reshape(len(points), -1)
    sizes = np.quantile(abs(columns), 0.75, axis=0, method="lower")  # A few wild rows do no harm.
    sizes = np.where(sizes > 1, sizes, np.minimum(abs(columns).max(axis=0), 1))
    if len(bad := np.flatnonzero((sizes > MOST_SIZE) | ((sizes > 0) & (sizes < 1 / MOST_SIZE)))):
        raise ValueError(
            f"y, column {bad[0]}: values of about {sizes[bad[0]]:.0e} cannot be squared in floating point; "
            f"change their unit so that they lie between {1 / MOST_SIZE:.0e} and {MOST_SIZE:.0e} in size"
        )


def scaled_embedding(manifold: Manifold, points: Array, scale: Array) -> Array:
    """The embedding over `scale`, in which even a wild point's square is finite."""
    with np.errstate(over="ignore"):
        return (manifold.embed(points) / scale).clip(-1e145, 1e145)
