"""What the text of one cell can mean, in a frame or a file. Where it has two readings, both are returned."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

NUMBER, DATE, CATEGORY = "number", "date", "category"

PADDING = " \t\0\xa0\ufeff"

# Words for a missing value. Among labels only the plainest count, since NA is also an ocean basin.
NO_LABEL = frozenset({"", "NaN", "nan", "NAN", "NULL", "null", "N/A", "n/a", "#N/A"})
NO_NUMBER = NO_LABEL | {"#n/a", "NA", "na", "NaT", "nat", "None", "none", "<NA>", "<na>", "-", "--", ".", "?"}
# A file may also have the marks of weather services and databases.
NO_VALUE = NO_NUMBER | set(r"M MM missing Missing \N --- – — .. * ** *** **** / // /// ////".split())  # noqa: SIM905
TRACES = ("T", "tr", "Tr", "TR", "trace", "Trace", "TRACE")
TRUTH_WORDS = {"true": 1.0, "false": 0.0}
NO_DIRECTION = frozenset({"calm", "vrb", "var", "variable"})
_COMPASS = "n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw".split()  # noqa: SIM905

# The decimal mark, and a number that uses it, with or without groups of thousands.
_NUMBERS = {
    ".": re.compile(r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:[, '’]\d{3})+)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.A),
    ",": re.compile(
        r"[+-]?(?:0|[1-9]\d*|[1-9]\d{0,2}(?:[. '’]\d{3})+|(?=,\d))(?:,\d*)?(?:[eE][+-]?\d+)?", re.A
    ),
}
_AS_PYTHON = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
_NEARLY_NUMBER = re.compile(r"\W{0,2}\d+(?:\W(?:.{0,12}|[\d\W]*)|[^\W\d]{1,2}(?:/.*)?)?")

_CLOCK = r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?"
_TIME_OF_DAY = re.compile(_CLOCK)
_DURATION = re.compile(rf"(-?\d+) days?(?:,? \+?{_CLOCK})?")

# The outline of a date in lower case, which does not tell whether there is such a day.
_FIELD = r"(?:\d\d?|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?)"
DATE_FORM = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<day>(?:\d{{4}}[-/. ] ?|\d\d[-/]){_FIELD}[-/. ] ?\d\d?"
    rf"|{_FIELD}[-/. ] ?{_FIELD}[-/., ] ?(?:\d\d){{1,2}}"
    r"|\d{4}(?:-\d\d|-?q[1-4])$)(?:/\d{4}-\d\d-\d\d$)?"
    r"(?:[t ,_]+(?P<clock>\d\d?:[\d:.]+(?: ?[ap]m)?|(?:\d\d){0,3}))?"
    r" ?(?P<zone>(?:z|utc|gmt)? ?(?:[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)?)"
)
_DATE = re.compile(DATE_FORM, re.I | re.A)

_SIXTIETHS = r"([0-5]?\d(?:\.\d+)?)"
_COORDINATE = re.compile(
    rf"([nsew]?) ?(\d+(?:\.\d+)?)(?:[°º ] ?{_SIXTIETHS}(?:['′’ ] ?{_SIXTIETHS})?)?[°º'′’\"″]* ?([nsew]?)",
    re.A,
)


def column_kind(kinds: Sequence[str], least: int) -> str:
    """The kind of a column of text, from those of its distinct cells.

    It holds labels unless at `least` so many cells are numbers or dates. The commoner of these decides.
    """
    numbers, dates = kinds.count(NUMBER), kinds.count(DATE)
    if numbers + dates < least:
        return CATEGORY
    return DATE if dates >= max(numbers, 1) else NUMBER


def numbers_in(text: str) -> dict[str, float]:
    """The cell's value under each decimal mark that fits it: 1.234 has two, and 1.5 one."""
    if not text.isascii():
        text = re.sub(r"\s", " ", text.replace("−", "-").removesuffix("°"))
    return {
        mark: float(text.translate(_AS_PYTHON[mark]))
        for mark, form in _NUMBERS.items()
        if form.fullmatch(text)
    }


def hours_in(text: str) -> float | None:
    """A time of day, in hours."""
    if not (clock := _TIME_OF_DAY.fullmatch(text.lower())):
        return None
    hour, minute, second, half = clock.groups("")
    whole = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    return whole + int(minute) / 60 + float(second or 0) / 3600


def seconds_in(text: str) -> float | None:
    """A duration as Python and pandas write one, such as 1 days 02:30:00, in seconds."""
    if not (found := _DURATION.fullmatch(text)):
        return None
    days, hour, minute, second, _ = found.groups("0")
    return 86_400 * int(days) + 3600 * int(hour) + 60 * int(minute) + float(second)


def duration_text(duration: timedelta) -> str:
    """What `seconds_in` reads."""
    return f"{duration.days} days {(datetime.min + duration % timedelta(1)).time()}"


def turns_in(text: str) -> float | None:
    """A point of the compass, such as NNW or south-east, as a share of the full turn."""
    short = re.sub(r"(?<=[ns])o[ru]th|(?<=e)ast|(?<=w)est|(?<=\w)[- ]", "", text.lower())
    return _COMPASS.index(short) / len(_COMPASS) if short in _COMPASS else None


def degrees_in(text: str, hemispheres: str) -> float | None:
    """A coordinate such as 94.8W, N 28.5 or 28°30'S. `hemispheres` is "ns" or "ew", the positive first."""
    if not (found := _COORDINATE.fullmatch(text.lower().replace(",", "."))):
        return None
    before, *parts, after = found.groups("")
    degrees = sum(float(part or 0) / 60**place for place, part in enumerate(parts))
    sign = dict(zip(hemispheres, (1, -1), strict=True)).get(before + after)
    return sign * degrees if sign and degrees <= (90 if hemispheres == "ns" else 360) else None


def looks_like_date(text: str) -> bool:
    """Whether the cell is spelt as a date is."""
    return bool(_DATE.fullmatch(text))


def is_quantity(text: str) -> bool:
    """Whether the cell is a number, a time, a date or a coordinate."""
    return bool(numbers_in(text) or is_time(text) or looks_like_date(text) or _is_coordinate(text))


def is_time(text: str) -> bool:
    """Whether the cell is a time of day or a duration."""
    return hours_in(text) is not None or seconds_in(text) is not None


def is_nearly_number(text: str) -> bool:
    """Whether the cell is a number, or one with something attached: 5 m/s, 12%, (3.5), 0.02s."""
    return (
        bool(numbers_in(text) or _NEARLY_NUMBER.fullmatch(text) or is_time(text))
        or text.lower() in TRUTH_WORDS
    )


def _is_coordinate(text: str) -> bool:
    """Without its column's name to go by, 15s is rather a format, and S1 a label."""
    is_plain = re.search(r"\d[.,°]|\d ?[NSEW]", text)
    return bool(is_plain) and any(degrees_in(text, letters) is not None for letters in ("ns", "ew"))
