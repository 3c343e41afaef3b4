"""What comes with someone else's predictions: covariates of any kind, and covariances."""

from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array
from coverfold.compute.errors import refuse_rows
from coverfold.inputs.covariates import Covariates, unmasked
from coverfold.inputs.responses import read_points
from coverfold.manifolds import Manifold, edges

_MOST_SPARSE_COLUMNS = 2048  # More are words, which would fill the memory as a dense table.


def read_table(covariates: Covariates, X: Any) -> Array:
    """The matrix of the `covariates` that were given with the predictions."""
    if X is None:
        raise ValueError("X must be given here, because the sets' shape was learnt with it")
    return covariates.read(as_table(X), allow_missing=True)


def if_readable(X: Any) -> Any:
    """What is a table in `X`, if anything: it may be whatever a user's model takes, such as images."""
    try:
        table = as_table(X)
        if not isinstance(table, nw.DataFrame):
            Covariates.learn(table, None)
            return X
    except (TypeError, ValueError):
        return None
    plain = [column.name for column in table.iter_columns() if not _holds_lists(column)]
    return (X if len(plain) == len(table.columns) else table.select(plain).to_native()) if plain else None


def read_predictions(manifold: Manifold, predicted: Any) -> Array:
    """Checked points, with messages that say whose they are. A number past an end is moved onto it."""
    try:
        points = read_points(edges.without_edges(manifold), predicted, "the array")
    except ValueError as error:
        raise ValueError(
            f"predictions: {error}. If the model's output only lies near the manifold, "
            "move it there first with manifold.project"
        ) from None
    return edges.nearest(manifold, points, rounds=False)


def read_roots(covariance: Any, count: int, dim: int) -> Array:
    """`(count, dim, dim)` Cholesky roots of one covariance a row, or of one for all."""
    matrices = unmasked(covariance)
    if dim == 1 and matrices.shape in ((), (count,), (count, 1)):
        matrices = matrices.reshape(-1, 1, 1) if matrices.ndim else matrices.reshape(1, 1)
    if matrices.shape not in ((dim, dim), (count, dim, dim)):
        raise ValueError(
            f"covariance has shape {matrices.shape}, but {count} rows in {dim} tangent coordinates need "
            f"{(count, dim, dim)}, or {(dim, dim)} for them all"
        )
    matrices = matrices.reshape(-1, dim, dim)

    refuse = partial(refuse_rows, argument="covariance")

    refuse(~np.isfinite(matrices), "a value is missing or infinite")
    variances = np.einsum("mii->mi", matrices)
    refuse(variances <= 0, "a variance is not positive")
    spreads = np.sqrt(variances)[..., None]
    correlations = matrices / spreads / spreads.swapaxes(1, 2)  # Checks on these ignore units.
    refuse(abs(correlations - correlations.swapaxes(1, 2)) > 2e-3, "the matrix is not symmetric")
    correlations = (correlations + correlations.swapaxes(1, 2)) / 2
    refuse(np.linalg.eigvalsh(correlations) < 1e-13, "the matrix is singular or not positive definite")
    return np.broadcast_to(spreads * np.linalg.cholesky(correlations), (count, dim, dim))


def as_table(X: Any) -> Any:
    """`X` as a table, in which one series is a column and an infinity is a gap."""
    table = nw.from_native(X, eager_only=True, pass_through=True, allow_series=True)
    if isinstance(table, nw.Series):
        table = table.alias("X").to_frame() if not table.dtype.is_numeric() else table.to_numpy()
    if isinstance(table, nw.DataFrame):
        for column in table.iter_columns():
            if column.dtype.is_float() and len(rows := np.flatnonzero(np.isinf(column.to_numpy()))):
                table = table.with_columns(column.scatter(rows.tolist(), np.nan))
        return table
    if sparse.issparse(table) and table.shape[1] <= _MOST_SPARSE_COLUMNS:
        table = table.toarray()
    if isinstance(table, list | tuple | np.ndarray):
        values = unmasked(table)
        values = np.where(np.isinf(values), np.nan, values)
        return values[:, None] if values.ndim == 1 else values
    return table


def _holds_lists(column: Any) -> bool:
    """Whether its cells are lists or the like, which only the user's own model can read."""
    if column.dtype == nw.Object:
        return any(value.__hash__ is None for value in column.to_list())
    return column.dtype.is_nested()
