"""The rows' times: dates, or numbers such as years and frames."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.inputs.checks import check_lengths
from coverfold.inputs.columns import Column
from coverfold.inputs.covariates import DATE, NUMBER, as_frame


@dataclass(frozen=True)
class Clock:
    """What the times are. Dates are kept as seconds since 1970."""

    kind: str
    zone: str

    def restore(self, times: Array) -> Any:
        """The times as the user knows them."""
        if self.kind != DATE:
            return pd.Index(times)
        dates = pd.to_datetime(np.round(times), unit="s", utc=True)
        return dates.tz_convert(self.zone) if self.zone else dates.tz_localize(None)


def read_times(time: Any, rows: int, *, allows_missing: bool = False) -> tuple[Clock | None, Array]:
    """One number a row, with NaN where the time is missing. There is no clock if all are."""
    if np.ndim(time) != 1:
        raise ValueError(f"time must hold one date or number a row; got shape {np.shape(time)}")
    series = nw.from_native(time, series_only=True, pass_through=True)
    column = Column(
        series if isinstance(series, nw.Series) else nw.from_native(pd.Series(time), series_only=True), "time"
    )
    check_lengths(X=rows, time=len(time))
    kind = DATE if column.kind == DATE else NUMBER
    try:
        times = column.read(kind)
    except InputError as error:
        raise InputError("it is neither a number nor a date in ISO form", error.row, "time") from None
    if (is_missing := ~np.isfinite(times)).any() and not allows_missing:
        raise InputError("the time is missing", int(is_missing.argmax()), "time")
    return None if is_missing.all() else Clock(kind, column.zone or ""), np.where(is_missing, np.nan, times)


def dates_in(X: Any) -> Any:
    """A frame's index of dates, or else its first column of dates, if it has either."""
    if isinstance(index := getattr(X, "index", None), pd.DatetimeIndex):
        return index
    frame = as_frame(X)
    columns = () if frame is None else frame.iter_columns()
    return next((column.to_native() for column in columns if column.dtype in (nw.Datetime, nw.Date)), None)
