"""One-sided conformal bounds on a function of the response."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from coverfold.calibration.bounded_function import BoundedFunction
from coverfold.calibration.bounds import BoundQuery
from coverfold.calibration.ranking import Calibrated, Ranking
from coverfold.calibration.row_info import RowInfo
from coverfold.calibration.widening import Widening
from coverfold.compute.arguments import check_lengths, check_level, generator
from coverfold.compute.arrays import Array, require, require_constants
from coverfold.compute.threads import map_blocks, thread_count
from coverfold.estimators.base import all_or_nothing
from coverfold.estimators.calibration_rows import Table, periods_of, split_calibration_rows
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.estimators.leaks import refuse_training_rows
from coverfold.inputs.responses import by_name, read_points
from coverfold.inputs.side_inputs import if_readable, read_table
from coverfold.learners.features import FeatureMap
from coverfold.learners.trees.quantiles import ResidualQuantiles
from coverfold.manifolds import Manifold
from coverfold.scores.base import Rows, Scorer
from coverfold.scores.one_sided import OneSided


class ConformalBound(BaseEstimator):
    """A number that `f(y)` stays under, or over, with a given probability.

    It spends all of α on one side of one function, so it is tighter than `sets.bounds(f)`, which holds for
    every function at once.

    Parameters
    ----------
    model
        Any fitted estimator of this library. A `ConformalForest` lends its density, and every row is ranked.
        Around the others, some rows teach a forest how `f(y)` differs from `f` of the prediction.
    f
        Turns an array of n points into n numbers. If it needs two arguments, as a manifold's `distance` does,
        the second holds the predictions. A factor's name, such as "rotation", stands for the error in it.
    side
        "upper" or "lower".
    calibration_size, split, periodic, random_state, n_jobs
        As for `conformalize`.

    Examples
    --------
    >>> model = cf.PNNRegressor(5).fit(X[:100], y[:100])
    >>> cf.ConformalBound(model, abs).conformalize(X[100:], y[100:]).predict_bound([[0.5, 0.5]]) > 5
    array([ True])
    """

    ranking_: Ranking
    residual_quantiles_: ResidualQuantiles | None
    widening_: Widening | None = None
    # Calibration moves the middle one of these fitted quantiles, in steps of the gap between the others.
    quantiles_: tuple[float, float, float] = (0.25, 0.9, 0.97)
    draws_: int = 256  # From each chart of a density

    def __init__(
        self,
        model: Any,
        f: Callable[..., Any] | str,
        *,
        side: str = "upper",
        calibration_size: float | str = "auto",
        split: str = "blocks",
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.model, self.f, self.side = model, f, side
        self.calibration_size, self.split = calibration_size, split
        self.periodic, self.random_state, self.n_jobs = periodic, random_state, n_jobs

    @gathers
    @all_or_nothing
    def conformalize(
        self, X: Any, y: Any, *, strata: Any = None, groups: Any = None, likelihood_ratio: Any = None
    ) -> Self:
        """Calibrate on rows that the model has not learnt from.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        strata, groups, likelihood_ratio
            One value a row, as `ConformalForest.fit` describes them.

        Returns
        -------
        The bound itself.

        Examples
        --------
        >>> model = cf.PNNRegressor(5).fit(X[:100], y[:100])
        >>> len(cf.ConformalBound(model, abs).conformalize(X[100:], y[100:]).ranking_)
        39
        """
        if self.side not in ("upper", "lower"):
            raise ValueError(f'side must be "upper" or "lower"; got {self.side!r}')
        check_is_fitted(model := self.model)
        points, centres = self._points(y), model.predict(X)
        check_lengths(X=len(centres), y=len(points))
        refuse_training_rows(model, X, y, centres)
        values = self._function.at_responses(points, centres)
        embedded, rng = model.manifold_.embed(points), generator(self.random_state)
        info = RowInfo.learn(embedded, strata, groups, likelihood_ratio)
        readable, periodic = if_readable(X), self.periodic or periods_of(model, X)
        table = None if readable is None else Table.read(readable, periodic, embedded)
        guesses, learns = model.manifold_.embed(centres), not self._has_density
        split, table = split_calibration_rows(self, table, guesses, embedded, info, rng, learns=learns)
        learning, ranked, clusters = split

        self.residual_quantiles_ = self.widening_ = None
        # Predictions may leave their usual range without erring more, so only covariates widen a bound.
        if table and not model.takes_predictions:
            self.widening_ = Widening.learn(OneSided.manifold, table.covariates, table.values, values, split)
        if len(learning):
            feature_map = FeatureMap.learn(table.covariates, table.values[learning]) if table else None
            features = self._features(X, feature_map)[learning]
            errors = values[learning] - features[:, 0]
            self.residual_quantiles_ = ResidualQuantiles.fit(
                feature_map, features, errors, clusters, rng, self.n_jobs
            )
        scores = Scorer(OneSided(), self._rows(X)[ranked], None).scores(values[ranked])
        self.ranking_ = Ranking.of(scores, info[ranked])
        return self

    def ask(self, X: Any, **per_row: Any) -> BoundQuery:
        """Read new rows once. `evaluate` uses it, as with any model.

        Parameters
        ----------
        X
            Covariates, one row a query.
        **per_row
            `strata` and `likelihood_ratio` for these rows, if the calibration had them.

        Returns
        -------
        An object whose `p_values` takes values of `f`, negated for a lower bound.

        Examples
        --------
        >>> bound = cf.ConformalBound(cf.PNNRegressor().fit(X[:100], y[:100]), abs)
        >>> len(bound.conformalize(X[100:], y[100:]).ask(X[:3]))
        3
        """
        if not hasattr(self, "ranking_"):
            raise NotFittedError("call conformalize(X, y) first, on rows that the model has not learnt from")
        widening = self.widening_
        return BoundQuery(
            manifold=OneSided.manifold,
            names=None,
            n_jobs=self.n_jobs,
            rows=self._rows(X),
            widenings=((widening, read_table(widening.support.covariates, X)),) if widening else (),
            calibrated=Calibrated(OneSided(), self.ranking_),
            per_row=per_row,
        )

    @by_partition
    def predict_bound(self, X: Any, confidence_level: float = 0.9, **per_row: Any) -> Array:
        """The number that `f` of each row's response stays under, or over.

        Parameters
        ----------
        X
            Covariates, one row a query.
        confidence_level
            The probability that it does.
        **per_row
            `strata` and `likelihood_ratio` for these rows, if the calibration had them.

        Returns
        -------
        One bound a row. With too few ranked rows it is infinite, with a warning.

        Examples
        --------
        >>> bound = cf.ConformalBound(cf.PNNRegressor().fit(X[:100], y[:100]), abs)
        >>> bound.conformalize(X[100:], y[100:]).predict_bound([[0.5, 0.5]], 0.9) > 5
        array([ True])
        """
        bounds = self.ask(X, **per_row).bounds(check_level(confidence_level))
        support = self.model.density_._domain.strict if self._has_density else self.model.manifold_
        return self._function.unsigned(bounds, support)

    @by_partition
    def p_value(self, X: Any, y: Any, **per_row: Any) -> Array:
        """How ordinary `f` of each response is, on the side of the bound.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        **per_row
            `strata` and `likelihood_ratio` for these rows, if the calibration had them.

        Returns
        -------
        One conformal p-value a row. The bound at level 1 − α holds when p > α.

        Examples
        --------
        >>> bound = cf.ConformalBound(cf.PNNRegressor().fit(X[:100], y[:100]), abs)
        >>> bound.conformalize(X[100:], y[100:]).p_value([[0.5, 0.5]], [99]) < 0.05
        array([ True])
        """
        query, points = self.ask(X, **per_row), self._points(y)
        centres = self.model.predict(X) if self._function.sees_predictions else points
        return query.p_values(self._function.at_responses(points, centres))

    def __sklearn_clone__(self) -> Self:
        """An uncalibrated copy around the same fitted model."""
        return type(self)(**self.get_params(deep=False))

    def _check_state(self) -> None:
        require(isinstance(getattr(self.model, "manifold_", None), Manifold), "a model inside the bound")
        require(self.side in ("upper", "lower"), "an upper or a lower side")
        require(all(0 < share < 1 for share in self.quantiles_), "quantiles between 0 and 1")
        require_constants(self, "draws_")
        require(not self.widening_ or self.widening_.manifold == OneSided.manifold, "a widening of numbers")
        thread_count(self.n_jobs)

    @property
    def _function(self) -> BoundedFunction:
        return BoundedFunction(self.f, self.model.manifold_, 1 if self.side == "upper" else -1)

    @property
    def _has_density(self) -> bool:
        return hasattr(self.model, "density_")

    def _points(self, y: Any) -> Array:
        return read_points(self.model.manifold_, by_name(y, self.model.response_names_))

    def _features(self, X: Any, feature_map: FeatureMap | None) -> Array:
        """`f` of the prediction, and then whatever else is known of each row."""
        centres = self.model.predict(X)
        known = [self._function.at(centres, centres), self.model.manifold_.embed(centres)]
        if feature_map:
            known.append(feature_map.features.expand(read_table(feature_map.covariates, X)))
        return np.nan_to_num(np.column_stack(known), posinf=0, neginf=0)

    def _rows(self, X: Any) -> Rows:
        """A high quantile of each row's function as its prediction, and the function's spread as its root."""
        if self._has_density:
            read = partial(self._function.under_density, quantiles=self.quantiles_, draws=self.draws_)
            fitted = self.model.ask(X).scorer.map(lambda local, _: read(local), 2, most=64)
        elif forest := self.residual_quantiles_:
            features = self._features(X, forest.feature_map)
            fitted = map_blocks(
                lambda block: forest.at(features[block], self.quantiles_), len(features), 1024, self.n_jobs
            )
        else:
            fitted = np.pad(self._features(X, None)[:, :1], ((0, 0), (0, 1)), constant_values=1)
        return Rows(fitted[:, 0], fitted[:, 1, None, None])
