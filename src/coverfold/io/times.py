"""The rows' times, from one column or from several, such as a year, a month, a day and an hour."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.inputs.cells import DATE, NUMBER
from coverfold.io.codes import NO_CODE
from coverfold.io.columns import Column
from coverfold.io.dates import read_dates
from coverfold.manifolds.layout import words

_CALENDAR, _CLOCK = ("year", "month", "day"), ("hour", "minute", "second")
_SECONDS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_LIMITS = {"year": (1000, 9999), "month": (1, 12), "hour": (0, 24), "minute": (0, 59.999), "second": (0, 61)}
_ORDER = "--time takes a date, or a year, month and day, and then an hour, minute and second"
_DAY_OF_YEAR = r"\bdays?\b|doy|jday|yday|julian"


def time_columns(names: Sequence[str], *, has_dates: bool) -> list[Column]:
    """What to ask a `Table` for. A year of 99, or a lone late hour, is no code for a missing value."""
    if len(names) == 1:
        return [Column(names[0], DATE) if has_dates else Column(names[0], codes=(NO_CODE,))]
    return [Column(name, NUMBER if place else None, codes=(NO_CODE,)) for place, name in enumerate(names)]


def join_times(values: pd.DataFrame, learnt: Sequence[Column]) -> pd.Series:
    """One time a row, which is missing if any part is. An `InputError` names a part that is out of range."""
    parts = values[[column.name for column in learnt]]
    first = parts.iloc[:, 0]
    if first.dtype == "category":
        raise ValueError(f"--time needs dates or numbers, but {first.name!r} holds labels")
    if parts.shape[1] == 1:
        return first
    if first.dtype.kind != "M" and are_digits_of_dates(first):
        first = pd.Series(_from_digits(first), first.index, name=first.name)
    units = _units(list(parts), is_dated=first.dtype.kind == "M")
    columns = dict(zip(units, (parts[name] for name in parts), strict=True))
    days = first if "date" in columns else _days(columns)
    # The fit's range says whether hours are written as 1430, since a later file may hold only 0010.
    if units[-1] == "hour" and 1200 <= (learnt[-1].span or (0, 0))[1] <= 2400:
        columns["hour"], columns["minute"] = divmod(columns["hour"], 100)
    seconds = sum(_SECONDS[unit] * _checked(columns[unit], unit) for unit in _CLOCK if unit in columns)
    # The parts are those of a wall clock, which a change to summer time would shift.
    wall = days.dt.tz_localize(None) + pd.to_timedelta(np.round(1e6 * seconds), unit="us")
    return wall.dt.tz_localize(days.dt.tz, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")


def are_digits_of_dates(numbers: pd.Series) -> bool:
    """Whether numbers are all such as 20240131 or 2024013115, in a year that records are kept for."""
    found = _from_digits(numbers.dropna()[:1000])
    return bool(len(found) and ((found > np.datetime64("1800")) & (found < np.datetime64("2200"))).all())


def _from_digits(numbers: pd.Series) -> Array:
    text = [f"{number:.15g}" if number >= 1e7 else "" for number in numbers]
    return read_dates(pa.chunked_array([text], pa.string()), digits=True)[0][0]


def _units(names: list[str], *, is_dated: bool) -> tuple[str, ...]:
    """What each column counts. Their order says so, and a name that says otherwise is refused."""
    units: tuple[str, ...] = ("date", *_CLOCK)
    if not is_dated:
        units = (*(("year", "day") if re.search(_DAY_OF_YEAR, words(names[1])) else _CALENDAR), *_CLOCK)
    if len(names) > len(units):
        raise ValueError(f"{_ORDER}; got {len(names)} columns")
    for name, unit in zip(names, units, strict=False):
        if words(name) in (*_CALENDAR, *_CLOCK) and unit not in (words(name), "date"):
            raise ValueError(f"{_ORDER}, so {name!r} would be read as the {unit}")
    return units[: len(names)]


def _days(columns: dict[str, pd.Series]) -> pd.Series:
    year = columns["year"]
    if re.match(r"\W*y", words(str(year.name))):  # Two digits are read as POSIX reads them.
        year = year + np.select([(year >= 0) & (year < 69), (year >= 69) & (year < 100)], [2000, 1900])
    months = 12 * (_checked(year, "year") - 1970)
    months += _checked(columns["month"], "month") - 1 if "month" in columns else 0
    start, end = (
        (np.datetime64("1970-01") + (months + later).to_numpy().astype("m8[M]")).astype("M8[us]")
        for later in (0, 1 if "month" in columns else 12)
    )
    days = pd.Series(start, year.index)
    if "day" not in columns:
        return days
    day = _checked(columns["day"], "day", (1, (end - start) / np.timedelta64(1, "D")))
    return days + pd.to_timedelta(day - 1, unit="D")


def _checked(values: pd.Series, unit: str, limits: tuple[float, Array] | None = None) -> pd.Series:
    low, high = limits or _LIMITS[unit]
    is_wrong = (values < low) | (values > high) | ((values % 1 > 0) & (unit in _CALENDAR))
    if is_wrong.any():
        row = int(is_wrong.argmax())
        span = f"{low} to {np.broadcast_to(high, len(values))[row] // 1:g}"
        cause = f"{values.iloc[row]:.15g} is no {unit} from {span}; {_ORDER}"
        raise InputError(cause, row, column=str(values.name))
    return values
