"""Intervals, quantiles and the fitted distribution, written once for every estimator that gives sets."""

import inspect
import re
from abc import abstractmethod
from collections.abc import Callable
from functools import wraps
from typing import Any

from coverfold.calibration import numbers
from coverfold.calibration.quantity import Of
from coverfold.calibration.query import Query
from coverfold.compute.arguments import check_count, generator
from coverfold.compute.arrays import Array
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.scores.distribution import is_number
from coverfold.scores.drawing import seeds_of

_AT_ONCE, _BY_FORMULA_AT_ONCE = 32, 2048


class Answers:
    """All that follows from a `Query`, besides sets and p-values."""

    random_state: Any

    @abstractmethod
    def _query(self, X: Any, **per_row: Any) -> Query: ...

    @by_partition
    def predict_interval(self, X: Any, confidence_level: float = 0.9, of: Of = None, **per_row: Any) -> Array:
        """One short interval a row, with a finite-sample guarantee of its own. Different levels nest.

        Parameters
        ----------
        X
            Covariates, one row a query.
        confidence_level
            The probability that an interval holds its number, ends included.
        of
            A function that turns n points into n numbers, or a coordinate's name. By default, the response.
        **per_row
            Whatever else `predict_set` needs for these rows.

        Returns
        -------
        `(rows, 2)`: the low and high ends. With too few ranked rows they are the furthest possible.

        Examples
        --------
        >>> cf.ConformalForest().fit(X, y).predict_interval(X[:3], 0.9).shape
        (3, 2)
        """
        return numbers.intervals(self._query(X, **per_row), confidence_level, of)

    @by_partition
    def predict_quantiles(self, X: Any, quantiles: Any, of: Of = None, **per_row: Any) -> Array:
        """Calibrated quantiles, which never cross.

        Parameters
        ----------
        X
            Covariates, one row a query.
        quantiles
            Probabilities, such as `[0.05, 0.5, 0.95]`.
        of, **per_row
            As for `predict_interval`.

        Returns
        -------
        `(rows, quantiles)`. One that lies beyond all the ranked rows is the furthest possible.

        Examples
        --------
        >>> cf.ConformalForest().fit(X, y).predict_quantiles(X[:3], [0.1, 0.5, 0.9]).shape
        (3, 3)
        """
        return numbers.quantiles(self._query(X, **per_row), quantiles, of)

    @by_partition
    def cdf(self, X: Any, y: Any, of: Of = None, **per_row: Any) -> Array:
        """The calibrated probability that a number is at most `y`. It inverts `predict_quantiles`.

        Parameters
        ----------
        X
            Covariates, one row a query.
        y
            One number a row, or one for all. With `of` it is a value of that function, or else a whole point.
        of, **per_row
            As for `predict_interval`.

        Returns
        -------
        One probability a row.

        Examples
        --------
        >>> cf.ConformalForest().fit(X, y).cdf([[0.1, 0.5], [0.9, 0.5]], 5).round()
        array([1., 0.])
        """
        return numbers.cdf(self._query(X, **per_row), y, of)

    @by_partition
    def log_density(self, X: Any, y: Any, **per_row: Any) -> Array:
        """The fitted log-density of each response: an estimate, with no guarantee.

        Parameters
        ----------
        X
            Covariates, one row a query.
        y
            One response a row.
        **per_row
            Whatever else the density depends on, such as a partition's `strata`.

        Returns
        -------
        One number a row: by volume, or the logarithm of a probability at an atom.

        Examples
        --------
        >>> cf.ConformalForest().fit(X, y).log_density([[0.5, 0.5]], [5]) > -2
        array([ True])
        """
        query = self._query(X, **per_row)
        points = query.read(y)
        return query.distributions(
            lambda local, block: local.log_likelihood(points[block]), most=_block_size(query)
        )

    @gathers
    def sample(self, X: Any, n: int = 1, random_state: Any = None, **per_row: Any) -> Array:
        """Independent draws from the fitted density: an estimate, with no guarantee.

        Parameters
        ----------
        X
            Covariates, one row a query.
        n
            The number of draws a row.
        random_state
            A seed or a generator; by default the estimator's own.
        **per_row
            As for `log_density`.

        Returns
        -------
        `(rows, n, *shape)` points.

        Examples
        --------
        >>> cf.ConformalForest().fit(X, y).sample(X[:3], 100).shape
        (3, 100)
        """
        query, n = self._query(X, **per_row), check_count("n", n)
        seed = int(generator(self.random_state if random_state is None else random_state).integers(2**62))
        seeds, shape = seeds_of(query.numbers, seed), (n, *query.manifold.shape)
        return query.distributions(
            lambda local, block: local.sample(n, seeds[block]), *shape, most=_block_size(query)
        )

    @by_partition
    def probability(self, X: Any, event: Callable[[Array], Array], **per_row: Any) -> Array:
        """The fitted probability of an event: an estimate, with no guarantee.

        Parameters
        ----------
        X
            Covariates, one row a query.
        event
            Turns an array of points into as many truth values.
        **per_row
            As for `log_density`.

        Returns
        -------
        One probability a row.

        Examples
        --------
        >>> cf.ConformalForest().fit(X, y).probability([[0.9, 0.5]], lambda points: points > 5).round()
        array([1.])
        """
        return self._query(X, **per_row).distributions(
            lambda local, _: local.probability(event), most=_AT_ONCE
        )


def _block_size(query: Query) -> int:
    """Where each row costs an integral, small blocks leave work for every thread."""
    return _BY_FORMULA_AT_ONCE if query.manifold.is_euclidean or is_number(query.manifold) else _AT_ONCE


def from_predictions(answer: Any, on_dask: Any = by_partition) -> Callable[..., Array]:
    """One of the `Answers`, for a model that takes predictions first, and passes `X` on as `covariates`."""
    method = inspect.unwrap(answer)
    own, first, *others = inspect.signature(method).parameters.values()

    @wraps(method)
    def call(self: Any, /, predicted: Any, *args: Any, X: Any = None, **named: Any) -> Array:
        return method(self, predicted, *args, covariates=X, **named)

    vars(call)["__signature__"] = inspect.signature(method).replace(
        parameters=[own, first.replace(name="predicted"), *others]
    )
    text = re.sub(r"(?m)^( *)X$", r"\1predicted", method.__doc__ or "")
    call.__doc__ = text.replace("Covariates,", "Predictions,")
    return on_dask(call)
