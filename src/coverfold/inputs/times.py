"""The rows' times: dates, or numbers such as years and frames."""

import re
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError, refuse_rows
from coverfold.inputs.cells import DATE, NUMBER
from coverfold.inputs.columns import Column
from coverfold.inputs.covariates import as_frame


@dataclass(frozen=True)
class Clock:
    """What the times are. Dates are kept as seconds since 1970."""

    kind: str
    zone: str

    def restore(self, times: Array) -> Any:
        """The times as the user knows them."""
        if self.kind != DATE:
            return pd.Index(times)
        dates = pd.to_datetime(np.round(1e6 * times), unit="us", utc=True)
        return dates.tz_convert(self.zone) if self.zone else dates.tz_localize(None)

    @property
    def has_dates(self) -> bool:
        """Otherwise the times are plain numbers."""
        return self.kind == DATE

    def check_same(self, other: "Clock") -> None:
        """Refuse times that cannot be compared with these."""
        if (own := self._words) != other._words:
            raise ValueError(f"the times are {other._words}, but those in fit were {own}")

    def moment(self, value: Any, name: str) -> float:
        """One time, which messages call `name`. A date without a zone is in that of the clock."""
        try:
            if not self.has_dates and np.isfinite(number := float(value)):
                return number
            if self.has_dates and not isinstance(value, Real):
                date = pd.Timestamp(value)
                return (date if date.tz else date.tz_localize(self.zone or "UTC")).timestamp()
        except (TypeError, ValueError):
            pass
        raise ValueError(f"{name} must be a {self.kind}, as the times are; got {value!r}")

    def duration(self, value: Any, name: str) -> float:
        """One positive length of time, which messages call `name`."""
        length = np.nan
        with suppress(TypeError, ValueError):
            if not self.has_dates and not isinstance(value, np.timedelta64):
                length = float(value)
            elif self.has_dates and re.search("[a-zA-Z:]", str(value)):  # pandas takes 6 for nanoseconds.
                length = pd.Timedelta(value) / pd.Timedelta(seconds=1)
        if not 0 < length < np.inf:
            wanted = 'duration, such as "6h" or "2D"' if self.has_dates else "number"
            raise ValueError(
                f"{name} must be a positive {wanted}, since the times are {self.kind}s; got {value!r}"
            )
        return length

    def leads(self, given: Any) -> tuple[tuple[Any, ...], Array]:
        """Some distinct durations, shortest first: as numbers or text, and their lengths."""
        given = list(given) if np.ndim(given) else [given]
        lengths, firsts = np.unique([self.duration(lead, "a lead") for lead in given], return_index=True)
        if not given or len(lengths) < len(given):
            raise ValueError(f'leads must list different durations, such as ["1h", "6h"]; got {given!r}')
        plain = [str(lead) if self.has_dates else np.asarray(lead).item() for lead in given]
        return tuple(plain[first] for first in firsts), lengths

    def say(self, length: float) -> str:
        """A length of time, for a message."""
        units = {"D": 86_400, "h": 3600, "min": 60, "s": 0} if self.has_dates else {"": 0}
        unit, size = next(pair for pair in units.items() if length >= pair[1])
        return f"{length / (size or 1):.4g}{unit}"

    @property
    def _words(self) -> str:
        return f"dates with{'' if self.zone else 'out'} a time zone" if self.has_dates else "numbers"


def read_times(time: Any, rows: int, *, allows_missing: bool = False) -> tuple[Clock | None, Array]:
    """One number a row, with NaN where the time is missing. There is no clock if all are."""
    if np.ndim(time) != 1:
        raise ValueError(f"time must hold one date or number a row; got shape {np.shape(time)}")
    series = nw.from_native(time, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        series = nw.from_native(pd.Series(time), series_only=True)
    column = Column(series, "time")
    check_lengths(X=rows, time=len(time))
    kind = DATE if column.kind == DATE else NUMBER
    try:
        times = column.read(kind)
    except InputError as error:
        raise InputError("it is neither a number nor a date in ISO form", error.row, "time") from None
    is_missing = ~np.isfinite(times)
    if not allows_missing:
        refuse_rows(is_missing, "the time is missing", "time")
    return None if is_missing.all() else Clock(kind, column.zone or ""), np.where(is_missing, np.nan, times)


def dates_in(X: Any) -> Any:
    """A frame's index of dates, or else its first column of dates, if it has either."""
    if isinstance(index := getattr(X, "index", None), pd.DatetimeIndex):
        return index
    frame = as_frame(X)
    columns = () if frame is None else frame.iter_columns()
    return next((column.to_native() for column in columns if column.dtype in (nw.Datetime, nw.Date)), None)
