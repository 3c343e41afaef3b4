"""Units that can be told from a column's name or values."""

import re
import warnings
from math import isclose, tau

from coverfold.compute.arrays import Array
from coverfold.io.columns import Column
from coverfold.io.dates import SPREADSHEET_DAYS

_HEMISPHERES = {"ns": "lat|latitude|breite", "ew": "lon|long|lng|longitude|länge|laenge"}
# Each unit of angle with its period, and how a header states it. Tens of degrees come before degrees.
_ANGLE_UNITS = (
    ("tens of degrees", 36, r"(10'?s|tens)( of)? deg"),
    ("degrees", 360, r"[\[(](°|deg|degrees)[\])]"),
    ("radians", tau, r"[\[(](rad|radians)[\])]"),
)


def hemispheres_of(name: str) -> str | None:
    """The letters that sign a latitude or a longitude. In any other column, 100W may be watts."""
    return next((letters for letters, words in _HEMISPHERES.items() if _has_word(name, words)), None)


def holds_day_counts(column: Column) -> bool:
    """Whether the numbers are dates that a spreadsheet wrote as days since 1900. It warns if in doubt."""
    least, most = SPREADSHEET_DAYS
    if column.span is None or column.span[0] < least or column.span[1] >= most:
        return False
    if _has_word(column.name, "date|datum|datetime"):
        return not _has_word(column.name, "julian|mjd")
    if _has_word(column.name, "time|timestamp"):  # It may as well hold the seconds of a day.
        warnings.warn(
            f"the column {column.name!r} is read as plain numbers; if they are a spreadsheet's days since "
            "1900, format them as dates, so that the season and the hour count too",
            stacklevel=1,
        )
    return False


def check_stated_unit(header: str, period: float) -> None:
    """Refuse the period of one unit for an angle whose header states another."""
    stated = next((unit for unit in _ANGLE_UNITS if re.search(unit[2], header, re.I)), None)
    given = next((unit for unit in _ANGLE_UNITS if isclose(unit[1], period, rel_tol=1e-3)), None)
    if stated and given and stated != given:
        raise ValueError(f"{header!r} is in {stated[0]}, so its period is {stated[1]:.9g}, not {period:g}")


def check_degrees(values: Array, column: Column) -> None:
    """Refuse supposed degrees that fill exactly one turn of a smaller unit."""
    if column.period != 360 or not len(values):
        return
    if not (values % 1).any() and _fills(values, 0, 36):
        raise ValueError(f"{column.name!r} runs up to 36, as tens of degrees do; give it the period 36")
    if _fills(values, 0, tau) or _fills(values, -tau / 2, tau):
        raise ValueError(f"{column.name!r} spans one turn in radians; give it the period {tau:.9g}")


def _fills(values: Array, start: float, turn: float) -> bool:
    """Whether values crowd up to both ends of a turn and stop there. True small angles would thin out."""
    shares = (values - start) / turn
    near_ends = min((shares < 0.06).sum(), (shares > 0.94).sum())
    stops = shares.min() > -0.001 and shares.max() < 1.001 and shares.max() - shares.min() > 0.97
    return bool(stops and near_ends >= max(3, len(values) / 100))


def _has_word(name: str, words: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\d_]", " ", name)
    return bool(re.search(rf"\b({words})\b", spaced, re.I))
