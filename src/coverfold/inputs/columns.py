"""One column of a data frame: what kind of thing it holds, and its values as numbers."""

import datetime as dt
import re
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import narwhals.stable.v2 as nw
import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.inputs.cells import (
    CATEGORY,
    DATE,
    NO_NUMBER,
    NUMBER,
    column_kind,
    hours_in,
    looks_like_date,
    numbers_in,
)
from coverfold.inputs.labels import as_label, is_categorical, spelling

FEW_LABELS = 32  # Each of so many gets a feature of its own.

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d.*)?)?")


class _Cell(NamedTuple):
    kind: str | None  # `None` if the value is missing
    number: float | None = np.nan  # `None` if only its writer can vouch for it, as for 1,234 or 01/02/2024
    zone: str = ""
    is_clock: bool = False
    may_be_label: bool = False  # Text that reads as a whole number, or cannot be read for certain


class Column:
    """A frame's column, which messages call `name`.

    A date counts in seconds since 1970, a duration in seconds, and a time of day in hours.
    """

    def __init__(self, series: nw.Series[Any], name: str | int) -> None:
        native = series.to_native()
        if hasattr(native, "sparse"):
            series = nw.from_native(native.sparse.to_dense(), series_only=True)
        self._series, self._name, self._dtype = series, name, series.dtype
        self.is_categorical = is_categorical(series)
        self._typed_kind = None
        if self._dtype.is_numeric() or self._dtype in (nw.Boolean, nw.Duration):
            self._typed_kind = NUMBER
        elif self._dtype in (nw.Datetime, nw.Date):
            self._typed_kind = DATE

    @cached_property
    def kind(self) -> str:
        """That of most of its distinct cells. A few recurring whole numbers as text are labels."""
        if self._typed_kind or self.is_categorical:
            return self._typed_kind or CATEGORY
        distinct = self._distinct[0]
        cells = [_cell(value) for value in distinct[:: 1 + len(distinct) // 1000]]
        if not (kinds := [cell.kind for cell in cells if cell.kind]):
            return NUMBER if self._dtype == nw.Object else CATEGORY
        kind = column_kind(kinds, least=len(kinds) // 2 + 1)
        is_few = len(distinct) <= np.clip(len(self._series) // 20, 5, FEW_LABELS)
        return CATEGORY if is_few and all(cell.may_be_label for cell in cells if cell.kind == kind) else kind

    @property
    def period(self) -> float:
        """24 for times of day, else 0."""
        is_clock = not self._typed_kind and self.kind == NUMBER and any(c.is_clock for c in self._cells)
        return 24.0 * is_clock

    @property
    def zone(self) -> str | None:
        """The time zone of its dates: empty if they have none, and `None` if there are no dates."""
        if self._typed_kind:
            has_dates = self._typed_kind == DATE and self._series.null_count() < len(self._series)
            return str(getattr(self._dtype, "time_zone", None) or "") if has_dates else None
        zones = [cell.zone if cell.kind == DATE else None for cell in self._cells]
        first = next((zone for zone in zones if zone is not None), None)
        mixed = [zone is not None and bool(zone) != bool(first) for zone in zones]
        self._refuse(mixed, f"has {'no' if first else 'a'} time zone, unlike the rows above")
        return first

    def texts(self) -> tuple[list[str], Array]:
        """The distinct cells as labels, and each row's position among them; −1 where it is missing."""
        distinct, positions = self._distinct
        return [as_label(value) for value in distinct], positions

    def read(self, kind: str) -> Array:
        """Its numbers or dates, with NaN where one is missing."""
        series = self._series
        if self._typed_kind != kind:
            self._refuse(
                [cell.kind not in (kind, None) or cell.number is None for cell in self._cells],
                f"is not a {kind}, or is one that could be read in two ways. Convert the column, with NaN "
                "where a value is missing; if it holds labels, fit on it with a categorical dtype",
            )
            return np.array([*(cell.number for cell in self._cells), np.nan])[self._distinct[1]]
        if kind == DATE:
            return seconds_since_1970(series.to_numpy())
        if self._dtype == nw.Duration:
            return series.to_numpy() / np.timedelta64(1, "s")
        return np.asarray(series.cast(nw.Float64).to_numpy(), dtype=float)

    @cached_property
    def _distinct(self) -> tuple[list[Any], Array]:
        import pandas as pd

        values = np.fromiter(self._series.to_list(), object, len(self._series))
        try:
            positions, distinct = pd.factorize(values)
        except TypeError:
            row = next(row for row, value in enumerate(values) if value.__hash__ is None)
            self._raise(row, "is not a single value; give each of its entries a column")
        return list(distinct), positions

    @cached_property
    def _cells(self) -> list[_Cell]:
        return [_cell(value) for value in self._distinct[0]]

    def _refuse(self, is_bad: list[bool], cause: str) -> None:
        if any(is_bad):
            self._raise(int(np.argmax(self._distinct[1] == is_bad.index(True))), cause)

    def _raise(self, row: int, cause: str) -> NoReturn:
        raise InputError(f"{self._series[row]!r} {cause}", row, "X", self._name)


def stored_kind(values: Any) -> str:
    """The kind of a pandas series by the types of its values alone, so that all text is labels.

    Unlike `Column.kind`, it is the same for every chunk of a table.
    """
    import pandas as pd

    found = pd.api.types.infer_dtype(values)
    if found in ("integer", "floating", "mixed-integer-float", "decimal"):
        return NUMBER
    return DATE if found in ("datetime64", "datetime", "date") else CATEGORY


def seconds_since_1970(dates: Any) -> Array:
    """Dates as numbers. One without a zone counts as UTC."""
    import pandas as pd

    since = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, tz="UTC")
    return (since / pd.Timedelta(seconds=1)).to_numpy(float)


def _cell(value: Any) -> _Cell:
    if isinstance(value, str):
        return _text_cell(value.strip())
    if isinstance(value, dt.timedelta | np.timedelta64):
        seconds = value / np.timedelta64(1, "s") if hasattr(value, "dtype") else value.total_seconds()
        return _Cell(NUMBER, seconds)
    if isinstance(value, Real | Decimal | np.bool_):
        return _Cell(NUMBER, float(value))
    if isinstance(value, dt.time):
        return _text_cell(value.replace(tzinfo=None).isoformat())
    if isinstance(value, dt.date | np.datetime64) or hasattr(value, "start_time"):
        return _date_cell(getattr(value, "start_time", value))
    return _Cell(CATEGORY)


def _text_cell(text: str) -> _Cell:
    if (plain := spelling(text)) in NO_NUMBER:
        return _Cell(None)
    if (hours := hours_in(text)) is not None and hours < 24:
        return _Cell(NUMBER, hours, is_clock=True)
    with suppress(ValueError):
        if _ISO_DATE.fullmatch(text):
            return _date_cell(text)
        number = float(plain.replace("−", "-").replace("_", " "))  # Python would read 1_2 as 12.
        return _Cell(NUMBER, number, may_be_label=number.is_integer())
    # Jan 2024 is a date, and a quarter such as 2024Q1 is a label.
    if "q" not in plain and (looks_like_date(text) or (text[0].isalpha() and looks_like_date(f"1 {text}"))):
        return _Cell(DATE, None, may_be_label=True)
    bare = text.strip("$€£¥%° +-")
    if numbers_in(bare) or numbers_in(bare.replace(",", "")):
        return _Cell(NUMBER, None, may_be_label=True)
    return _Cell(CATEGORY)


def _date_cell(value: Any) -> _Cell:
    import pandas as pd

    moment = pd.Timestamp(value)
    return _Cell(DATE, moment.timestamp(), str(moment.tz or ""))
