"""Dates written as text. pandas reads each distinct day under a list of formats."""

import re
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coverfold.compute.arrays import Array
from coverfold.inputs.cells import DATE_FORM, hours_in

DATE_ORDERS = ("dmy", "mdy", "ymd")
SPREADSHEET_DAYS = (18_264, 73_051)  # From 1950 to 2100, as a date that has lost its format is written

# Each format of a day, with the orders that it fits. One that shows its own order fits them all.
_FORMATS = {
    **dict.fromkeys(["%Y %m %d", "%Y %m", "%Y %b %d", "%d:%m:%Y", "%d:%m:%y"], DATE_ORDERS),
    **dict.fromkeys(["%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y"], DATE_ORDERS),
    **dict.fromkeys(["%d %m %Y", "%d %m %y"], ("dmy",)),
    **dict.fromkeys(["%m %d %Y", "%m %d %y"], ("mdy",)),
    "%y %m %d": ("ymd",),
}
_OUTLINES = {"Y": r"\d{4}", "b": "[a-z]{3}"}
_RESPELLINGS = [
    (r"([a-z]{3})[a-z]*", r"\1"),
    (r"^(\d\d?)\. ?(\d\d?)\D+", r"\1:\2:"),  # With points, the day comes first.
    (r"[-/., ]+", " "),
    *((f" ?q{quarter}", f" {3 * quarter - 2}") for quarter in (1, 2, 3, 4)),
]


def read_dates(text: pa.ChunkedArray, *, digits: bool = False) -> tuple[Array, Array]:
    """Each cell's moment under each of `DATE_ORDERS`, `(3, n)`, and the name of its zone, or empty text.

    A moment is NaT where the order does not fit, and in UTC if it has a zone. With `digits`, 2024010215
    and a spreadsheet's 45293.625 are dates too. A month, a quarter or a week is its first day.
    """
    text = pc.ascii_lower(text.fill_null("").combine_chunks())
    if digits:
        text = pc.replace_substring_regex(text, r"^(\d{4})(\d\d)(\d\d)[t ]?", r"\1-\2-\3 ")
    parts = pc.extract_regex(text, f"^{DATE_FORM}$").flatten()
    days, clocks, zones = (part.fill_null("").dictionary_encode() for part in parts)
    names, offsets = np.array([*map(_zone, zones.dictionary.to_pylist())], object).reshape(-1, 2).T
    hours = np.array([*map(_hours, clocks.dictionary.to_pylist())])[clocks.indices]
    hours -= offsets.astype(float)[zones.indices]
    moments = _days(days.dictionary)[:, days.indices] + np.rint(hours * 3.6e9).astype("m8[us]")
    if digits:
        moments = np.fmin(moments, _spreadsheet_dates(text))
    return moments, names[zones.indices]


def _days(text: pa.Array) -> Array:
    """`(3, n)`. First each day is spelt as in `_FORMATS`, with three letters of a month's name."""
    for old, new in _RESPELLINGS:
        text = pc.replace_substring_regex(text, old, new)
    days, plain = np.full((3, len(text)), np.datetime64("NaT", "us")), text.to_numpy(zero_copy_only=False)
    for form, orders in _FORMATS.items():
        # pandas is slow to fail, so it gets only the days that have the format's outline.
        outline = re.sub("%(.)", lambda field: _OUTLINES.get(field[1], r"\d\d?"), form)
        if len(cells := np.flatnonzero(pc.match_substring_regex(text, f"^{outline}$"))):
            read = pd.to_datetime(plain[cells], format=form, errors="coerce", cache=False)
            days[np.ix_(np.isin(DATE_ORDERS, orders), cells)] = read
    return days


def _hours(clock: str) -> float:
    """NaN past 24:00, which is the end of the day."""
    digits = clock.ljust(6, "0")
    hours = hours_in(clock if ":" in clock else f"{digits[:2]}:{digits[2:4]}:{digits[4:]}")
    return np.nan if hours is None or hours > 24 else hours


def _zone(text: str) -> tuple[str, float]:
    """Its name, and its offset in hours."""
    moment = datetime.strptime((re.sub(r"[^-+\d]", "", text) or "+").ljust(5, "0"), "%z")
    offset = moment.utcoffset()
    return (f"{moment:%Z}"[3:], offset.total_seconds() / 3600) if offset else ("UTC" if text else "", 0.0)


def _spreadsheet_dates(text: pa.Array) -> Array:
    counts = pc.if_else(pc.match_substring_regex(text, r"^\d{5}([.,]\d+)?$"), text, None)
    days = pc.replace_substring(counts, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
    days = np.where((days >= SPREADSHEET_DAYS[0]) & (days < SPREADSHEET_DAYS[1]), days, np.nan)
    return np.datetime64("1899-12-30") + np.rint(days * 86_400).astype("m8[s]")
