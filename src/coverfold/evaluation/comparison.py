"""Which of several models is best, by their scores on the same rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from coverfold.compute.arguments import check_lengths, check_level
from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.estimators.conformal_pipeline import with_answers
from coverfold.estimators.forecasts import Forecasts
from coverfold.estimators.lazy import gathers
from coverfold.evaluation import wording
from coverfold.evaluation.drift import ALPHA
from coverfold.evaluation.entries import Entry, ModelEntry, entry_of, in_order_of
from coverfold.evaluation.means import Mean, Panel
from coverfold.evaluation.result import plain
from coverfold.evaluation.rules import ENERGY, LOG, VOLUME, check_name, unit_of
from coverfold.manifolds import Manifold
from coverfold.manifolds.edges import without_edges
from coverfold.manifolds.reading import as_floats
from coverfold.manifolds.units import units_of

if TYPE_CHECKING:
    from coverfold.evaluation.backtests import BacktestComparison


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models ranked by their mean score on the same rows. Print it for a verdict and a table.

    Attributes
    ----------
    score, unit
        The score's name, such as "crps", and its unit where the library knows one.
    best
        The name of the model with the lowest mean.
    table
        A frame with a row for each model, best first. It has the mean `score`; its `difference` from the
        best, with that difference's `error`, 95% interval (`low`, `high`) and `p_value`; `is_worse`, which
        allows for the number of models; and the `coverage` of the model's sets.
    scores
        A frame of every row's score, with a column for each model.

    Examples
    --------
    >>> models = {"good": 10 * X[:, 0], "poor": 10 * X[:, 1]}
    >>> cf.compare(models, X, y).table["is_worse"].to_dict()
    {'good': False, 'poor': True}
    """

    score: str
    unit: str
    best: Any
    table: pd.DataFrame
    scores: pd.DataFrame
    _panel: Panel = field(repr=False)

    def difference(self, first: Any, second: Any) -> Mean:
        """One model's mean score less another's, with its paired error.

        Parameters
        ----------
        first, second
            Their names.

        Returns
        -------
        Mean
            It is negative if the first is better.

        Examples
        --------
        >>> cf.compare({"a": 10 * X[:, 0], "b": 10 * X[:, 1]}, X, y).difference("a", "b").high < 0
        True
        """
        return self._panel.mean(gaps(self.scores[first].to_numpy(), self.scores[second].to_numpy()))

    @property
    def verdict(self) -> str:
        """What was found, in a plain sentence or two."""
        return wording.ranking(self)

    def to_dict(self) -> dict[str, Any]:
        """Everything but each row's scores, as plain Python values.

        Returns
        -------
        dict
            It is ready for strict JSON: a number that is not finite becomes `None`.

        Examples
        --------
        >>> cf.compare({"a": 10 * X[:, 0], "b": 10 * X[:, 1]}, X, y).to_dict()["best"]
        'a'
        """
        named = {"verdict": self.verdict, "score": self.score, "unit": self.unit, "best": self.best}
        return plain(named | {"rows": len(self.scores), "models": self.table.reset_index()})

    def __repr__(self) -> str:
        return wording.describe_comparison(self)


@gathers
def compare(
    models: Mapping[Any, Any] | Sequence[Any] | Forecasts,
    /,
    X: Any = None,
    y: Any = None,
    score: str | None = None,
    *,
    groups: Any = None,
    time: Any = None,
    confidence_level: float = 0.9,
    manifold: Manifold | None = None,
) -> "Comparison | BacktestComparison":
    """Rank models by a proper score on the same rows, which none of them has seen.

    Parameters
    ----------
    models
        By name, or in a list. Each is a fitted model, ours or any regressor, or an array of forecasts: one
        point a row, or `(rows, members, *shape)`. A pair `(model, rows)` gives a model its own `X`, or a
        dict with `X` and any of `evaluate`'s `covariates`, `covariance`, `strata` and `likelihood_ratio`.
        A missing member is skipped. Or give one or more backtests, and no rows: they are ranked at each lead
        on the origins that they share, beside persistence and climatology.
    X, y
        The rows. `X` may be `None` if no model needs it.
    score
        "crps", "energy_score", "log_score", "interval_score", or the sets' "volume". By default it is the
        CRPS or the energy score, or else the volume if some model has only sets.
    groups, time
        One value a row, or a column's name. Rows of one group, or near in time, may depend on each other.
        With neither, the rows' order stands for time.
    confidence_level
        That of the sets and intervals.
    manifold
        Where the responses lie, if none of the models knows.

    Returns
    -------
    Comparison or BacktestComparison
        The ranking, and each model's difference from the best, with its paired error.

    Examples
    --------
    >>> models = [cf.ConformalPartition(random_state=0), cf.PNNRegressor(5)]
    >>> cf.compare([model.fit(X[:100], y[:100]) for model in models], X[100:], y[100:]).score
    'crps'
    """
    check_name(score)
    named = {"forecaster": models} if isinstance(models, Forecasts) else _named(models)
    if any(isinstance(model, Forecasts) for model in named.values()):
        from coverfold.evaluation.backtests import compare_backtests

        refuse_beside_backtest({"X": X, "y": y, "groups": groups, "time": time, "manifold": manifold})
        return compare_backtests(named, score)
    _require_two(named)
    if y is None:
        raise ValueError("give the responses, y; for forecasters, give what their backtests return instead")
    level, pairs = check_level(confidence_level), {name: _pair(own, X) for name, own in named.items()}
    known = (model for model, _ in pairs.values() if hasattr(with_answers(model), "manifold_"))
    like, entries = manifold or with_answers(next(known, None)), {}
    for name, (model, arguments) in pairs.items():
        with about(name):
            entries[name] = entry_of(model, arguments, y, level, like)
    score, scores, covered = common_score(entries, score), {}, dict[Any, Array]()
    observed, labels = entries[name].observed, in_order_of(X, like, {"groups": groups, "time": time})
    for other, entry in entries.items():
        if not np.allclose(entry.manifold.embed(entry.observed), entries[name].manifold.embed(observed)):
            raise ValueError(f"{other!r} and {name!r} take y's rows or columns in different orders")
    panel = Panel.read(X, len(observed), **labels)
    ours = {name: entry for name, entry in entries.items() if isinstance(entry, ModelEntry)}
    for name, entry in entries.items():
        with about(name):
            covered |= {name: ours[name].covered()} if name in ours else {}
            scores[name] = entry.scores(score)
    if score == LOG:
        require_one_measure(entry.measures for entry in ours.values())
    return rank(scores, panel, score, unit_of(score, units_of(entry.manifold)), covered)


def compare_scores(scores: Any, *, groups: Any = None, time: Any = None) -> Comparison:
    """Rank models by scores that you have computed yourself, of which lower is better.

    Parameters
    ----------
    scores
        A mapping from each model's name to one score a row, or a frame with a column for each model.
    groups, time
        One value a row, as for `compare`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> cf.compare_scores({"a": (y - 10 * X[:, 0]) ** 2, "b": (y - y.mean()) ** 2}).best
    'a'
    """
    columns = {name: as_floats(scores[name], ()) for name in getattr(scores, "columns", scores)}
    _require_two(columns)
    for name, values in columns.items():
        if values.ndim != 1:
            raise ValueError(f"scores, column {name!r}: expected one a row; got shape {values.shape}")
        if (is_bad := ~(values > -np.inf)).any():
            raise InputError("the score is missing, or minus infinity", int(is_bad.argmax()), "scores", name)
    check_lengths(**{f"the column {name!r}": len(values) for name, values in columns.items()})
    return rank(columns, Panel.read(None, len(next(iter(columns.values()))), groups, time))


def refuse_beside_backtest(arguments: Mapping[str, Any]) -> None:
    """Refuse an argument that a backtest would ignore."""
    if given := [name for name, value in arguments.items() if value is not None]:
        raise ValueError(
            f"{given[0]} does not apply to a backtest, which holds its own rows, level, times and series; "
            "to judge some of its forecasts, index it with a mask"
        )


def common_score(entries: Mapping[Any, Entry], score: str | None) -> str:
    """The score to rank by. The entries must be about the same kind of response."""
    (first, one), defaults = next(iter(entries.items())), []
    for name, entry in entries.items():
        with about(name):
            if not _are_alike(entry.manifold, one.manifold):
                raise ValueError(f"it answers on {entry.manifold!r}, but {first!r} on {one.manifold!r}")
            defaults.append(entry.default_score)
    return score or (VOLUME if VOLUME in defaults else defaults[0])


def require_one_measure(measures: Iterable[Array]) -> None:
    """Refuse log scores that are not on one scale."""
    first, *others = measures
    if not all(np.array_equal(first, other) for other in others):
        raise ValueError(
            "these models' log scores cannot be compared: where one gives a response a probability, as it "
            "may a zero or a count, another gives it a density. Use the default score"
        )


def rank(
    scores: Mapping[Any, Array],
    panel: Panel,
    score: str = "score",
    unit: str = "",
    covered: Mapping[Any, Array] | None = None,
) -> Comparison:
    """The comparison of each model's scores."""
    if not len(next(iter(scores.values()))):
        raise ValueError("there are no rows to compare on")
    names, records = sorted(scores, key=lambda name: scores[name].mean()), []
    for name in names:
        mean, gap = float(scores[name].mean()), panel.mean(gaps(scores[name], scores[names[0]]))
        # Any model might have come first, so every pair counts as a test.
        is_worse = gap.value == np.inf or gap.p_value * math.comb(len(names), 2) <= ALPHA
        coverage = covered[name].mean() if covered and name in covered else np.nan
        records.append((mean, gap.value, gap.error, gap.low, gap.high, gap.p_value, is_worse, coverage))
    columns = ["score", "difference", "error", "low", "high", "p_value", "is_worse", "coverage"]
    table = pd.DataFrame(records, pd.Index(names, name="model", tupleize_cols=False), columns)
    return Comparison(score, unit, names[0], table, pd.DataFrame(scores), panel)


def gaps(first: Array, second: Array) -> Array:
    """Differences of scores. A row that both find impossible favours neither."""
    return np.subtract(first, second, out=np.zeros(first.shape), where=first != second)


@contextmanager
def about(name: Any) -> Iterator[None]:
    """Say which model an error is about."""
    try:
        yield
    except InputError as error:
        error.cause += f" (model {name!r})"
        raise
    except ValueError as error:
        raise ValueError(f"model {name!r}: {error}") from None


def _named(models: Any) -> dict[Any, Any]:
    """The models by name. Those of a list are named after their classes, and anything else has none."""
    if isinstance(models, list | tuple):
        names = [type(model[0] if _is_pair(model) else model).__name__ for model in models]
        numbered = [f"{name} {k}" if names.count(name) > 1 else name for k, name in enumerate(names)]
        return dict(zip(numbered, models, strict=True))
    return dict(models) if isinstance(models, Mapping) else {}


def _require_two(named: Mapping[Any, Any]) -> None:
    if len(named) < 2:
        raise ValueError("give two models or more to compare, in a dict by name or in a list")


def _is_pair(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and hasattr(given[0], "predict")


def _pair(given: Any, X: Any) -> tuple[Any, Mapping[str, Any]]:
    if _is_pair(given):
        return given[0], {"X": X, **given[1]} if isinstance(given[1], Mapping) else {"X": given[1]}
    return given, {"X": X}


def _are_alike(a: Manifold, b: Manifold) -> bool:
    """Whether scores on the two are in one unit. Edges, and where the angles start, make no difference."""
    a, b = without_edges(a), without_edges(b)
    is_plain = a.is_euclidean and b.is_euclidean
    return a.dim == b.dim and (is_plain or (type(a), units_of(a).length) == (type(b), units_of(b).length))


def scorer(score: str | None = None, *, confidence_level: float = 0.9) -> Callable[[Any, Any, Any], float]:
    """A value for `scoring=`, in `GridSearchCV`, `cross_val_score` and the like.

    Parameters
    ----------
    score, confidence_level
        As for `compare`. By default it is the CRPS or the energy score.

    Returns
    -------
    callable
        It gives minus the mean score, because scikit-learn takes higher to be better.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> cross_val_score(cf.ConformalPartition(), X, y, scoring=cf.scorer("crps"), cv=2) < 0
    array([ True,  True])
    """
    check_name(score)
    return partial(_negated_mean, score=score, level=check_level(confidence_level))


def _negated_mean(model: Any, X: Any, y: Any, *, score: str | None, level: float) -> float:
    # The default must not depend on the model, or a search would compare unlike scores.
    return -float(entry_of(model, {"X": X}, y, level).scores(score or ENERGY).mean())
