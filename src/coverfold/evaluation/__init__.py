"""Checks of prediction sets on labelled rows: coverage, size, drift and proper scores.

`evaluate` takes rows that fit in memory, or a Dask frame. For any other stream of chunks:

    scored = score_rows(model, X, y, 0.9, by="station")  # Pure and costly; it needs no position.
    tally = Tally.of(scored, start)                      # `start` rows come before this chunk.
    result = summarise(model, tally.merge(other_tally))  # Tallies merge in any order.
"""

from typing import Any, overload

from coverfold.estimators.forecasts import Forecasts
from coverfold.estimators.lazy import is_lazy
from coverfold.evaluation.backtests import BacktestComparison, BacktestEvaluation, evaluate_backtest
from coverfold.evaluation.comparison import Comparison, refuse_beside_backtest
from coverfold.evaluation.drift import Drift
from coverfold.evaluation.means import Mean
from coverfold.evaluation.result import Evaluation, Examples
from coverfold.evaluation.scoring import Scored, score_rows
from coverfold.evaluation.slices import Slice
from coverfold.evaluation.summary import VOLUME_ROWS, summarise
from coverfold.evaluation.tally import Tally
from coverfold.manifolds.units import Unit

__all__ = [
    "BacktestComparison",
    "BacktestEvaluation",
    "Comparison",
    "Drift",
    "Evaluation",
    "Examples",
    "Mean",
    "Scored",
    "Slice",
    "Tally",
    "Unit",
    "evaluate",
    "score_rows",
    "summarise",
]


@overload
def evaluate(
    model: Forecasts, *, volume_rows: int = ..., scored_rows: int | None = ...
) -> BacktestEvaluation: ...
@overload
def evaluate(
    model: Any, X: Any, y: Any, confidence_level: float | None = ..., **options: Any
) -> Evaluation: ...
def evaluate(  # type: ignore[misc]
    model: Any,
    X: Any = None,
    y: Any = None,
    confidence_level: float | None = None,
    *,
    by: Any = None,
    groups: Any = None,
    time: Any = None,
    strata: Any = None,
    likelihood_ratio: Any = None,
    covariates: Any = None,
    covariance: Any = None,
    volume_rows: int = VOLUME_ROWS,
    scored_rows: int | None = None,
) -> Evaluation | BacktestEvaluation:
    """Check a model's prediction sets on rows that it has not seen, in their order, or a backtest by lead.

    Parameters
    ----------
    model
        Any of ours that gives sets, a `Pipeline` that ends in one, or a `ConformalBound`. It is not changed.
        Or the `Forecasts` of a backtest, which hold their own rows, level, times and series.
    X, y
        The rows. For a model from `conformalize`, `X` holds the predictions.
    confidence_level
        0.9 if it is left out, or an online model's own.
    by
        What to break coverage down by: names of columns of `X`, one value a row, a frame, or a mapping from
        names to values. Numbers and dates with over 24 values are binned; texts may have up to 1,000.
    groups
        One label a row, or the name of a column, if rows come in independent groups, such as storms.
        Otherwise only rows near each other are taken to depend on each other.
    time
        One date or number a row, or the name of a column. Rows in memory are then taken in its order. By
        default, a frame's index or first column of dates labels the results, if the rows are in its order.
    strata, likelihood_ratio, covariance
        As the model's `p_value` takes them. `strata` may name a column.
    covariates
        What a model from `conformalize` takes as `X=`.
    volume_rows
        How many rows' sets to measure, with up to as many again for the groups. Coverage counts every row.
    scored_rows
        How many rows give the proper scores and the rank histogram: at most 20,000. By default it is 5,000
        for one number, and otherwise 1,000, or fewer past ten dimensions.

    Returns
    -------
    Evaluation or BacktestEvaluation
        Coverage with its interval, the sets' sizes, proper scores, the worst slice and a test for drift. For
        a backtest, those of each lead and of the tube, beside persistence and climatology.

    Examples
    --------
    >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
    >>> cf.evaluate(model, X[100:], y[100:], confidence_level=0.8).rows
    100
    """
    arguments = {
        "X": X,
        "y": y,
        "confidence_level": confidence_level,
        "by": by,
        "groups": groups,
        "time": time,
        "strata": strata,
        "likelihood_ratio": likelihood_ratio,
        "covariates": covariates,
        "covariance": covariance,
    }
    if isinstance(model, Forecasts):
        refuse_beside_backtest(arguments)
        return evaluate_backtest(model, volume_rows, scored_rows)
    if X is None or y is None:
        raise ValueError("give the rows, X and y; for a forecaster, give what its backtest returns instead")
    if is_lazy(X):
        from coverfold.evaluation.partitions import tally_partitions

        tally = tally_partitions(model, arguments)
    else:
        scored = score_rows(model, **arguments)
        tally = Tally.of(scored if time is None else scored._in_order_of_time())
    return summarise(model, tally, volume_rows=volume_rows, scored_rows=scored_rows)
