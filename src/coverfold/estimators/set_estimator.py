"""What the estimators that give prediction sets from covariates have in common."""

from abc import abstractmethod
from typing import Any

from coverfold.calibration.query import Query
from coverfold.compute.arrays import Array
from coverfold.estimators.answers import Answers
from coverfold.estimators.base import ManifoldEstimator
from coverfold.estimators.lazy import by_partition, sets_by_partition
from coverfold.sets.prediction_sets import PredictionSets


class SetEstimator(Answers, ManifoldEstimator):
    """A subclass reads new rows, in `ask`, and the answers follow."""

    @abstractmethod
    def ask(self, X: Any, **per_row: Any) -> Query:
        """Read new rows once, for several answers. Online sets and `evaluate` use it with any model.

        Parameters
        ----------
        X
            Covariates, one row a query.
        **per_row
            Whichever of `strata`, `likelihood_ratio` and `covariance` the calibration had, for these rows.

        Returns
        -------
        An object with the methods `p_values(y)` and `sets(confidence_level)`.

        Examples
        --------
        >>> query = cf.ConformalPartition().fit(X[9:], y[9:]).ask(X[:9])
        >>> len(query.sets(0.8)), len(query.p_values(y[:9]))
        (9, 9)
        """

    @by_partition
    def p_value(self, X: Any, y: Any, **per_row: Any) -> Array:
        """How ordinary each response is: the share of the ranked rows that conform no better.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        **per_row
            Whichever of `strata`, `likelihood_ratio` and `covariance` the calibration had, for these rows.

        Returns
        -------
        One conformal p-value a row. The set at level 1 − α holds the response just when p > α.

        Examples
        --------
        >>> cf.ConformalPartition().fit(X, y).p_value([[0.5, 0.5]], [99]) < 0.05
        array([ True])
        """
        return self._query(X, **per_row).p_values(y)

    @sets_by_partition
    def predict_set(self, X: Any, confidence_level: float = 0.9, **per_row: Any) -> PredictionSets:
        """The set in which each row's response will fall. Sets at different levels nest.

        Parameters
        ----------
        X
            Covariates, one row a query.
        confidence_level
            The probability that a set holds its response.
        **per_row
            Whichever of `strata`, `likelihood_ratio` and `covariance` the calibration had, for these rows.

        Returns
        -------
        `PredictionSets`, one a row.

        Examples
        --------
        >>> cf.ConformalPartition().fit(X, y).predict_set([[0.5, 0.5]], 0.9).contains([5])
        array([ True])
        """
        return self._query(X, **per_row).sets(confidence_level)

    def _query(self, X: Any, **per_row: Any) -> Query:
        self._check_current()
        return self.ask(X, **per_row)

    def _check_current(self) -> None:
        """Refuse to answer if something has voided the calibration since it was made."""
