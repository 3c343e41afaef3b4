"""What the text of one cell can mean. Where there are two readings, both are returned."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta, timezone

PADDING = " \t\0\xa0\ufeff"

# A category keeps the short words as labels: NA is an ocean basin, and M a sex.
NO_LABEL = frozenset({"", "NaN", "nan", "NAN", "NULL", "null", "N/A", "n/a", "#N/A"})
NO_VALUE = NO_LABEL | {
    *("NA", "na", "M", "MM", "NaT", "None", "none", "<NA>", "missing", "Missing", "\\N"),
    *("-", "--", "---", "–", "—", ".", "..", "?", "*", "**", "***", "****", "/", "//", "///", "////"),
}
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

DATE_ORDERS = ("dmy", "mdy", "ymd")
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, 9)}
_CLOCK = r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?"
_TIME_OF_DAY = re.compile(_CLOCK, re.I)
_DURATION = re.compile(rf"(-?\d+) days?(?:,? \+?{_CLOCK})?")
_MONTH_OR_QUARTER = re.compile(r"(\d{4})(?:-(\d\d)|-?q([1-4]))")
_WEEK = re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d")
_MOMENT = re.compile(
    r"(?:[a-z]{3,9},? )??(\d{4}|\d\d?|[a-z]{3,9})([-/. ]) ?(\d\d?|[a-z]{3,9})[-/., ] ?(\d{4}|\d\d?)"
    rf"(?:[t ,_]+(?:{_CLOCK}|(\d\d)))?(?: ?(z|utc|gmt))?(?: ?([+-])(\d\d):?(\d\d)?)?"
)
_PACKED = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[t ]?(\d\d):?(\d\d)?:?(\d\d)?(z?))?")

SPREADSHEET_DAYS = (18_264, 73_051)  # From 1950 to 2100, as a date that has lost its format is written
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)

_SIXTIETHS = r"([0-5]?\d(?:\.\d+)?)"
_COORDINATE = re.compile(
    rf"([nsew]?) ?(\d+(?:\.\d+)?)(?:[°º ] ?{_SIXTIETHS}(?:['′’ ] ?{_SIXTIETHS})?)?[°º'′’\"″]* ?([nsew]?)",
    re.A,
)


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
    clock = _TIME_OF_DAY.fullmatch(text.lower())
    return _hours(*clock.groups()) if clock else None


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


def dates_in(text: str, *, digits: bool = False) -> dict[str, datetime]:
    """The cell's moment, with its offset if it has one, under each order of day, month and year that fits it.

    A spelling that shows its own order, such as 2024-01-02 or 2 Jan 2024, fits all three. With `digits`,
    2024010215 and a spreadsheet's 45293.625 are dates too. A month, a quarter or a week is its first day.
    """
    text = text.lower()
    if digits and (moment := _spreadsheet_date(text)):
        return dict.fromkeys(DATE_ORDERS, moment)
    if digits and (packed := _PACKED.fullmatch(text)):
        text = "{}-{}-{} {}:{}:{}".format(*packed.groups("00")) + (packed[7] or "")
    elif period := _MONTH_OR_QUARTER.fullmatch(text):
        text = f"{period[1]}-{period[2] or 3 * int(period[3]) - 2}-1"
    elif week := _WEEK.fullmatch(text):
        text = week[1]
    if not (found := _MOMENT.fullmatch(text)):
        return {}
    a, mark, b, c, hour, minute, second, half, bare_hour, utc, sign, *offset = found.groups()
    hours = _hours(hour or bare_hour or "0", minute, second, half)
    if hours > 24 or (sign and _hours(*offset) >= 24):
        return {}
    zone = timezone(int(sign + "1") * timedelta(hours=_hours(*offset))) if sign else UTC if utc else None
    shown = "mdy" if a.isalpha() else "ymd" if len(a) == 4 else "dmy" if b.isalpha() or mark == "." else None
    readings = {}
    for order in [shown] if shown else DATE_ORDERS:
        part = dict(zip(order, (a, b, c), strict=True))
        try:
            year = int(part["y"])
            if len(part["y"]) == 2:
                year += 1900 if year >= 69 else 2000
            day = datetime(year, _MONTHS.get(part["m"]) or int(part["m"]), int(part["d"]), tzinfo=zone)
            if len(part["y"]) > 1:
                readings[order] = day + timedelta(hours=hours)
        except (ValueError, OverflowError):
            continue
    return dict.fromkeys(DATE_ORDERS, readings[shown]) if shown and readings else readings


def label_in(text: str) -> str:
    """A category's name. 3.0 is 3, as spreadsheets write either, and accents have one spelling."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", text))


def is_measure(text: str) -> bool:
    """Whether the cell is a number, a time, a date or a coordinate."""
    return bool(numbers_in(text) or is_time(text) or dates_in(text) or _is_coordinate(text))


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


def _spreadsheet_date(text: str) -> datetime | None:
    days = float(text.replace(",", ".")) if re.fullmatch(r"\d{5}([.,]\d+)?", text) else 0
    if not SPREADSHEET_DAYS[0] <= days < SPREADSHEET_DAYS[1]:
        return None
    return _SPREADSHEET_EPOCH + timedelta(seconds=round(days * 86_400))


def _hours(hour: str, minute: str | None, second: str | None = None, half: str | None = None) -> float:
    whole = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    return whole + int(minute or 0) / 60 + float(second or 0) / 3600
