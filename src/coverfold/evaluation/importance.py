"""Which covariates matter to a model's distribution: how much its score suffers when each is shuffled."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from coverfold.compute.arguments import check_count, check_lengths, check_level, column_position, generator
from coverfold.compute.arrays import Array
from coverfold.compute.outcomes import quietly
from coverfold.estimators.lazy import gathers
from coverfold.evaluation.comparison import gaps
from coverfold.evaluation.drift import ALPHA
from coverfold.evaluation.entries import ModelEntry, entry_of, in_order_of
from coverfold.evaluation.means import Mean, Panel
from coverfold.evaluation.rules import check_name
from coverfold.evaluation.sample import take
from coverfold.inputs.covariates import as_frame


@gathers
def importance(
    model: Any,
    /,
    X: Any,
    y: Any,
    score: str | None = None,
    *,
    columns: Sequence[Any] | Mapping[Any, Sequence[Any]] | None = None,
    groups: Any = None,
    time: Any = None,
    repeats: int = 5,
    most_rows: int = 2000,
    confidence_level: float = 0.9,
    random_state: Any = 0,
    **per_row: Any,
) -> pd.DataFrame:
    """How much worse a proper score gets when each covariate is shuffled, on rows new to the model.

    A covariate that moves only the spread, or the shape, counts as much as it helps the score.

    Parameters
    ----------
    model
        A fitted model, ours or any regressor. It is not refitted.
    X, y
        The rows.
    score, groups, time, confidence_level
        As for `compare`.
    columns
        The names or positions of the covariates to try: by default, all. A mapping from a name of your own to
        several columns shuffles them together, which suits those that say much the same.
    repeats
        How many times each is shuffled.
    most_rows
        A larger table is sampled.
    random_state
        Draws that sample and the shuffles.
    **per_row
        As for `evaluate`. For a model from `conformalize`, it is the `covariates` that are shuffled.

    Returns
    -------
    pandas.DataFrame
        A row for each covariate, the most important first: the rise in the mean score (`importance`), its
        `error`, 95% interval (`low`, `high`) and `p_value`, and `matters`, which allows for their number.

    Examples
    --------
    >>> model = cf.ConformalForest(random_state=0).fit(X[:100], y[:100])
    >>> cf.importance(model, X[100:], y[100:])["matters"].to_dict()
    {0: True, 1: False}
    """
    check_name(score)
    repeats, most_rows = check_count("repeats", repeats), check_count("most_rows", most_rows, least=2)
    level, rng = check_level(confidence_level), generator(random_state)
    key = "covariates" if getattr(model, "takes_predictions", False) else "X"
    given = in_order_of(X, model, {"X": X, "y": y, "groups": groups, "time": time, **per_row})
    y, groups, time = map(given.pop, ("y", "groups", "time"))
    arguments = {name: value for name, value in given.items() if value is not None}
    if key not in arguments:
        raise ValueError("a model from conformalize needs covariates=, the columns that it took as X")
    if (count := len(y)) < 2:
        raise ValueError("importance needs two rows or more to shuffle")
    check_lengths(X=np.shape(arguments[key])[0], y=count)
    panel, tried = Panel.read(arguments[key], count, groups, time), _tried(model, arguments[key], columns)
    if count > most_rows:
        rows = np.sort(rng.choice(count, most_rows, replace=False))
        arguments = {k: v if isinstance(v, str) else take(v, rows) for k, v in arguments.items()}
        y, panel, count = take(y, rows), panel.take(rows), most_rows
    entry = entry_of(model, arguments, y, level)
    if isinstance(entry, ModelEntry):
        entry.covered()  # It refuses a calibration that is out of date.
    name = score or entry.default_score
    before, orders = entry.scores(name), [rng.permutation(count) for _ in range(repeats)]

    def rise(places: list[int], order: Array) -> Array:
        moved = arguments | {key: _shuffled(arguments[key], places, order)}
        # Shuffled rows may lie outside the data, which is no news to the user.
        return gaps(quietly(lambda: entry_of(model, moved, y, level).scores(name), "a shuffled row"), before)

    records = [astuple(_measure([rise(own, at) for at in orders], orders, panel)) for own in tried.values()]
    table = pd.DataFrame(
        records, pd.Index(list(tried), name="covariate"), ["importance", "error", "low", "high", "p_value"]
    )
    is_sure = (table["p_value"] * len(table) <= ALPHA) | (table["importance"] == np.inf)
    table["matters"] = is_sure & (table["importance"] > 0)
    return table.sort_values("importance", ascending=False, kind="stable")


def _measure(rises: list[Array], orders: list[Array], panel: Panel) -> Mean:
    """A row counts both where it receives another's value and where it gives its own."""
    received = np.mean(rises, axis=0)
    if not np.isfinite(received).all():
        return panel.mean(received)
    given = np.mean([own[order.argsort()] for own, order in zip(rises, orders, strict=True)], axis=0)
    return panel.mean(received + given - given.mean())


def _tried(model: Any, table: Any, columns: Any) -> dict[Any, list[int]]:
    """The positions of the columns to shuffle together, by the name to give them."""
    if (frame := as_frame(table)) is None and len(np.shape(table)) != 2:
        raise ValueError(f"the covariates must be a table; got shape {np.shape(table)}")
    names: list[Any] = list(range(np.shape(table)[1])) if frame is None else frame.columns
    if columns is None:
        used = getattr(getattr(model, "covariates_", None), "names", None)
        columns = [name for name in names if str(name) in (used or ())] or names

    if not isinstance(columns, Mapping):
        columns = {name: name for name in _listed(columns)}
    place = partial(column_position, names=names, count=len(names), argument="columns")
    return {title: [place(name) for name in _listed(own)] for title, own in columns.items()}


def _listed(names: Any) -> list[Any]:
    return [names] if np.ndim(names) == 0 else list(names)


def _shuffled(table: Any, places: list[int], order: Array) -> Any:
    if (frame := as_frame(table)) is not None:
        frame = nw.maybe_reset_index(frame)
        return frame.with_columns(*nw.maybe_reset_index(frame[order, places]).iter_columns()).to_native()
    if sparse.issparse(table):
        chosen = sparse.diags_array(np.isin(np.arange(table.shape[1]), places) * 1.0)
        return table - table @ chosen + table.tocsr()[order] @ chosen
    moved = np.array(table, subok=True)
    moved[:, places] = moved[:, places][order]
    return moved
