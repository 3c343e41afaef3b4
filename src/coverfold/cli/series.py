"""A table of series, read as a forecaster takes it, and the forecaster that is saved with its columns."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from coverfold.cli.options import NOTHING_NAMED, UNTIMED, Reading, Timing, Variables
from coverfold.cli.rows import Rows, require_rows
from coverfold.cli.saved_model import SavedModel, read_saved
from coverfold.cli.training import periods_of, read_training
from coverfold.compute.arrays import Array, require
from coverfold.compute.errors import InputError, relabel
from coverfold.compute.outcomes import attempt
from coverfold.estimators.conformal_forecaster import ConformalForecaster
from coverfold.inputs.cells import CATEGORY
from coverfold.inputs.times import read_times
from coverfold.io.columns import Column, ReadOptions, spelt_as
from coverfold.io.table import Table
from coverfold.io.times import are_digits_of_dates, join_times, time_columns

_BACKTESTED = 0.25  # Of the rows, by default
_MOST_CORRECTED = 0.1  # If more rows than this contradict another of their time, they are no corrections.
_REPLACED = "a later row has the same time"


@dataclass(frozen=True, kw_only=True)
class SeriesModel(SavedModel):
    """A forecaster, which also reads the columns of the times and of the series."""

    estimator: ConformalForecaster
    time: tuple[str, ...]
    series: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.time, "a column of times")

    @property
    def inputs(self) -> list[str]:
        return [*self.time, *self.covariates, *filter(None, [self.series])]


class Series:
    """A table's rows, and the model that reads them. One with no response may hold what is known ahead."""

    def __init__(self, file: Path, model: SeriesModel, table: Table, rows: Rows) -> None:
        self.model, self.passed_over, self._chunk = model, table.passed_over, rows.chunk
        values, response = rows.chunk.values, model.response
        rows.need_cells(model.series)
        require_rows(len(rows), rows.skipped, file)
        self.labels = values[model.series] if model.series else None
        self.points = np.full((len(values), *response.manifold.shape), np.nan)
        self.points[rows.kept] = rows.points(response)
        parts = model.columns_named(model.time)
        self.times = self._located(np.arange(len(values)), partial(join_times, values, parts))
        keys = pd.DataFrame({"time": self.times, "series": self.labels})
        self._drop_replaced(rows, keys)
        self.skipped: Counter[str] = rows.skipped
        self._seen = self._given = rows.kept
        if model.estimator.known_ahead:
            is_placed = keys["time"].notna() & (self.labels is None or keys["series"].notna())
            self._given = np.union1d(rows.kept, np.flatnonzero(is_placed))
        self.used = len(rows)

    @classmethod
    def open(
        cls,
        file: Path,
        saved: Path | None,
        variables: Variables,
        timing: Timing,
        reading: Reading,
        seed: int,
        jobs: int,
    ) -> Self:
        """With a saved forecaster, or else with one that is yet to be fitted."""
        if reading.estimate:
            raise ValueError("--estimate does not apply to forecasts")
        if not saved:
            with _naming_series(file, timing.series, reading.options()):
                return cls(file, *_read_first(file, variables, timing, reading, seed, jobs))
        for given, blank in ((variables, NOTHING_NAMED), (timing, UNTIMED)):
            for name in (f.name for f in fields(given) if getattr(given, f.name) != getattr(blank, f.name)):
                raise ValueError(
                    f"--{name.replace('_', '-')} does not apply to --model, which remembers its own"
                )
        if not isinstance(model := read_saved(saved, command := "coverfold forecast --save"), SeriesModel):
            raise ValueError(f"{saved} is no forecaster that knows its columns; make one with {command}")
        model.estimator.n_jobs, options = jobs, reading.options(model.options)
        with _naming_series(file, model.series, options):
            table = Table(file, model.columns, options)
            rows = Rows(table.whole(sys.maxsize))
        rows.need_points(model.response)
        return cls(file, model, table, rows)

    def start(self, text: str | None, *, is_fitted: bool) -> Any:
        """The time from which to backtest. A fitted model goes on from its own last row."""
        times = self.times.take(self._seen).dropna()
        if text is None:
            return None if is_fitted else times.sort_values().iloc[int((1 - _BACKTESTED) * len(times))]
        clock = read_times(times, len(times))[0]
        assert clock
        if clock.has_dates and not re.match(r"\d{4}", text):  # Otherwise pandas would guess at 01/02/2024.
            raise ValueError(
                f"--start must be a date with its year first, as in 2024-01-31T12:00; got {text!r}"
            )
        first = clock.restore(np.array([clock.moment(text, "--start")]))[0]
        if first > times.max() or (first <= times.min() and not is_fitted):
            raise ValueError(f"--start must lie within the times, {times.min()} to {times.max()}; got {text}")
        return first

    def fit(self, before: Any = None) -> None:
        """Fit on all the rows, or on those before a time."""
        is_later = np.zeros(len(self.times), bool) if before is None else (self.times >= before).to_numpy()
        self.ask("fit", self._given[~is_later[self._given]])

    def ask(self, method: str, rows: Array | None = None, **options: Any) -> Any:
        """What a method of the forecaster makes of the rows."""
        rows, covariates = self._given if rows is None else rows, list(self.model.covariates)
        X = self._chunk.values[covariates].take(rows) if covariates else None
        labels = None if self.labels is None else self.labels.take(rows)
        given = self.points[rows], self.times.take(rows), X, labels
        return self._located(rows, partial(getattr(self.model.estimator, method), *given, **options))

    def history(self, label: str | None) -> tuple[Array, pd.Series]:
        """One series' responses and times."""
        rows = self._seen if self.labels is None else self._seen[self.labels.take(self._seen) == label]
        return self.points[rows], self.times.take(rows)

    def _located(self, rows: Array, work: Any) -> Any:
        return attempt(work).unpack(lambda row: self._where(rows[row]))

    def _where(self, row: int) -> str:
        return _in_series(self._chunk.where(row), None if self.labels is None else self.labels.iloc[row])

    def _drop_replaced(self, rows: Rows, keys: pd.DataFrame) -> None:
        """Of the responses that share a time, the last counts. If many disagree, an option was forgotten."""
        keys, is_replaced = keys.take(rows.kept).dropna(subset="time"), np.zeros(len(self.times), bool)
        is_replaced[keys.index] = keys.duplicated(keep="last")
        if is_replaced.sum() > _MOST_CORRECTED * len(keys):
            points = pd.DataFrame(self.points[keys.index].reshape(len(keys), -1), keys.index)
            distinct = keys[~pd.concat([keys, points], axis=1).duplicated()]
            if len(clashes := distinct.index[distinct.duplicated()]) > _MOST_CORRECTED * len(distinct):
                raise ValueError(
                    f"{self._where(clashes[0])}: an earlier row has the same time and another response, as "
                    f"for {len(clashes):,} rows in all; name the column that tells series apart in --series, "
                    "or give --time its finer parts, such as the minute"
                )
        rows.drop(is_replaced, _REPLACED)


def _read_first(
    file: Path, variables: Variables, timing: Timing, reading: Reading, seed: int, jobs: int
) -> tuple[SeriesModel, Table, Rows]:
    if not (timing.time and timing.leads):
        raise ValueError("give --time, the column of times, and --leads, such as 1h 6h; or a saved --model")
    if variables.steps:
        raise ValueError("--steps does not apply to forecasts, whose steps are the --leads")
    ahead = tuple(spelt_as(name, variables.covariates) for name in timing.known_ahead)
    variables = replace(variables, covariates=variables.covariates + ahead)
    response, covariates = variables.response_format(), variables.covariate_columns()
    leads = _leads(timing.leads)
    has_dates = isinstance(leads[0], str)
    if len(timing.time) > 1 and not has_dates:
        raise ValueError(f"the times are dates, so --leads need units, such as {timing.leads[0]}h")
    others = [*time_columns(timing.time, has_dates=has_dates), *covariates]
    others += [Column(timing.series, CATEGORY)] if timing.series else []
    names = [column.name for column in others]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{twice[0]!r} is named twice in --time, --series and --covariates, and once is enough"
        )
    try:
        table, rows = read_training(file, response, others, reading)
    except InputError as error:
        if has_dates and (error.column,) == timing.time and error.row == 0:
            error.cause += ". If the times are plain numbers, such as seconds, give --leads without units"
        raise
    first = rows.chunk.values[timing.time[0]]
    if not has_dates and (first.dtype.kind == "M" or (first.dtype == float and are_digits_of_dates(first))):
        raise ValueError(f"{first.name!r} holds dates, so --leads need units, such as {timing.leads[0]}h")
    estimator = ConformalForecaster(
        response.stated_manifold,
        leads,
        known_ahead=ahead,
        effort=timing.effort or "full",
        periodic=periods_of(covariates),
        random_state=seed,
        n_jobs=jobs,
    )
    model = SeriesModel(
        estimator=estimator,
        response=response,
        columns=rows.learnt(table.columns, names),
        covariates=tuple(column.name for column in covariates),
        options=reading.options().to_remember(),
        time=timing.time,
        series=timing.series,
    )
    return model, table, rows


def _leads(texts: Sequence[str]) -> tuple[Any, ...]:
    """Numbers, if they all are."""
    try:
        return tuple(int(text) if text.isdecimal() else float(text) for text in texts)
    except ValueError:
        return tuple(texts)


def _in_series(place: str, label: Any) -> str:
    return place if pd.isna(label) else f"{place} (series {label!r})"


@contextmanager
def _naming_series(file: Path, name: str | None, options: ReadOptions) -> Iterator[None]:
    """Add its series to the error about a cell."""
    try:
        yield
    except InputError as error:
        if not name or error.row is None or error.column in (None, name):
            raise
        labels = Table(file, [Column(name, CATEGORY)], replace(options, missing=())).learn().values[name]
        raise relabel(error, _in_series(error.row_name, labels.iloc[error.row])) from None
