"""What a caller asks of a table: its columns, and options that settle how the file is read."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coverfold.compute.arrays import require
from coverfold.inputs.cells import CATEGORY, DATE, NUMBER, PADDING, numbers_in
from coverfold.io.dates import DATE_ORDERS

HOURS, SECONDS = "hours", "seconds"


@dataclass(frozen=True)
class Column:
    """One column to read. `Table.learn` fills in the rest, to be saved and imposed on later files."""

    name: str
    kind: str | None = None  # NUMBER, DATE or CATEGORY
    period: float = 0.0  # Above 0 for an angle, which may be a point of the compass.
    codes: tuple[str, ...] = ()  # What stands for a missing value.
    span: tuple[float, ...] | None = None  # The least and greatest number seen.
    labels: tuple[str, ...] = ()  # The categories seen, as they were spelt.
    # These two are empty where the cells showed none, and `None` where that was not recorded.
    zone: str | None = None  # Of dates: a name or an offset
    unit: str | None = None  # Of numbers: HOURS for times of day, and SECONDS for durations

    def __post_init__(self) -> None:
        require(self.kind in (None, NUMBER, DATE, CATEGORY), "a known kind of column")
        require(0 <= self.period < float("inf"), "a finite period")
        require(self.span is None or len(self.span) == 2, "a range with two ends")
        require(self.unit in (None, "", HOURS, SECONDS), "a known unit")
        require(all(isinstance(text, str) for text in (self.zone or "", *self.labels)), "names that are text")
        # JSON brings tuples back as lists.
        object.__setattr__(self, "codes", tuple(self.codes))
        object.__setattr__(self, "labels", tuple(self.labels))
        object.__setattr__(self, "span", self.span and tuple(self.span))


@dataclass(frozen=True)
class Earlier:
    """The options that were given for the fit's file. They settle only what a later file leaves open."""

    decimal: str | None = None
    date_order: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: Sequence[str] = ()
    is_trajectory: bool = False


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command line's option of the same name, which messages mention."""

    missing: Sequence[str] = ()  # CODE or COLUMN=CODE; COLUMN=none says that all its numbers are true.
    decimal: str | None = None
    date_order: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: Sequence[str] = ()  # Names for the columns of a file that has none.
    estimate: Path | None = None  # The trajectory of which the file is the ground truth
    is_trajectory: bool = False  # Without `estimate`: whether the file is itself an estimated one
    earlier: Earlier = field(default_factory=Earlier)  # This is not an option: it comes from the model.

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ','; got {self.decimal!r}")
        if self.date_order not in (None, *DATE_ORDERS):
            raise ValueError(f"--date-order must be one of {', '.join(DATE_ORDERS)}; got {self.date_order!r}")
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and not (len(self.separator) == 1 and self.separator.isascii()):
            raise ValueError(f"--separator must be one character, or 'tab'; got {self.separator!r}")

    def to_remember(self) -> Earlier:
        """What may hold for later files too. A sheet does not, and each column keeps its own codes."""
        settled = self.decimal, self.date_order, self.separator, self.encoding, tuple(self.header)
        return Earlier(*settled, self.estimate is not None)


def distinct_names(header: Sequence[str]) -> list[str]:
    """The header with a name for every column: column_3 for none, and flag.1, flag.2 for repeats."""
    names = [name or f"column_{j}" for j, name in enumerate(header, 1)]
    counts = Counter(names)
    return [
        f"{name}.{names[: j + 1].count(name)}" if counts[name] > 1 else name for j, name in enumerate(names)
    ]


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The positions of the columns that answer to `name`, by the strictest comparison that finds any."""
    for key in _COMPARISONS:
        if found := [j for j, other in enumerate(header) if key(other) == key(name)]:
            return found
    if part := _PART.fullmatch(name):
        return matches(part[1], header)
    return [j for j, other in enumerate(header) if _folded(_UNIT.sub("", other)) == _folded(name)]


def spelt_as(name: str, others: Sequence[str]) -> str:
    """The one of `others` that differs from `name` only in case or padding, or else `name`."""
    found = [other for other in others if _folded(other) == _folded(name)]
    return found[0] if len(found) == 1 else name


def part_of(name: str, header: Sequence[str]) -> int:
    """4 for WND[4], the fourth of the comma-separated parts of each cell of WND; 0 for a whole column."""
    part = _PART.fullmatch(name)
    return int(part[2]) if part and _folded(name) not in map(_folded, header) else 0


def likeness(name: str, other: str) -> float:
    """From 0 to 1: how nearly two names agree."""
    name, other = _folded(name), _folded(other)
    ratio = difflib.SequenceMatcher(None, name, other[:100]).ratio()
    return max(ratio, 0.7) if len(name) > 2 and name in other else ratio


def locate(name: str, header: Sequence[str], place: str) -> int:
    """The position of the one column that answers to `name`."""
    found = matches(name, header)
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(
            f"{place}: {name!r} could be {_listed([header[j] for j in found])}; name one of these"
        )
    if 2 * sum(bool(numbers_in(text)) for text in header) >= len(header):
        raise ValueError(
            f"{place}: there is no column {name!r}; if the file has no header, give --header NAME..."
        )
    ranked = sorted(header, key=lambda other: -likeness(name, other))
    if near := [other for other in ranked[:5] if likeness(name, other) >= 0.5]:
        raise ValueError(f"{place}: there is no column {name!r}; the nearest are {_listed(near)}")
    raise ValueError(f"{place}: there is no column {name!r}; the columns are {_listed(header)}")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:40]) + (", …" if len(names) > 40 else "")


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().lstrip("#" + PADDING).split())


_COMPARISONS: tuple[Callable[[str], str], ...] = (str, _folded)
_PART = re.compile(r"(.+)\[([1-9]\d?)\]")
_UNIT = re.compile(r"(\[[^\]]*\]|\([^)]*\)|\.\d+)$")  # Also the number that tells repeats apart.
