"""One column of cells as numbers, dates or categories.

Arrow converts a clean column at once. Otherwise each distinct cell is read by the same rules, so a value
never depends on the rows around it.
"""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.inputs import cells as cell
from coverfold.inputs.cells import CATEGORY, DATE, NUMBER
from coverfold.inputs.labels import LabelIndex, label_in, spelt_alike
from coverfold.io.codes import is_coded, missing_option
from coverfold.io.columns import HOURS, SECONDS, Column
from coverfold.io.dates import DATE_ORDERS, read_dates
from coverfold.io.units import hemispheres_of

_NO_UNIT = "is a duration, but the fit read plain numbers here; write it as a number in their unit"


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Any column as text without padding or nulls."""
    try:
        text = spelt_durations(cells).cast(pa.string())
    except pa.ArrowException:
        raise InputError(f"cells of type {cells.type} are not numbers, dates or text") from None
    return pc.utf8_trim(text.fill_null(""), cell.PADDING)


def spelt_durations(cells: Any) -> Any:
    """Arrow would spell a duration as a count of some unit. Other cells stay as they are."""
    if not pa.types.is_duration(cells.type):
        return cells
    durations = cells.cast(pa.duration("us"), safe=False).to_pylist()
    texts = pa.array([None if each is None else cell.duration_text(each) for each in durations], pa.string())
    return pa.chunked_array([texts]) if isinstance(cells, pa.ChunkedArray) else texts


def nth_part(cells: pa.ChunkedArray, part: int) -> pa.ChunkedArray:
    """One of each cell's comma-separated parts, counted from 1; empty where there are fewer."""
    parts = pc.split_pattern(pc.binary_join_element_wise(as_text(cells), "," * part, ""), ",")
    return as_text(pc.list_element(parts, part - 1))


def cast_all(text: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """The cells as `kind`, if every one of them is plainly written."""
    try:
        text[:20].cast(kind)  # Failing on every row is slow.
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def may_hold(text: pa.ChunkedArray, characters: str) -> bool:
    """False if no cell has any of the characters. It scans the raw bytes, which is many times quicker."""
    contents = [bytes(part.buffers()[2] or b"") for part in text.chunks]
    return any(character.encode() in content for content in contents for character in characters)


def infer_kind(cells: pa.ChunkedArray, column: Column) -> str:
    """Text is a category only if under a tenth of its distinct cells are numbers or dates."""
    if column.period or _holds_numbers(cells):
        return NUMBER
    if _holds_dates(cells):
        return DATE
    distinct = as_text(cells).unique()
    texts = [
        text for text in distinct[:: len(distinct) // 1000 + 1].to_pylist() if not _is_missing(text, column)
    ]
    is_date = ~np.isnat(read_dates(pa.chunked_array([texts], pa.string()))[0]).all(axis=0)
    is_number = [cell.is_nearly_number(text) or _coordinate(text, column) is not None for text in texts]
    kinds = np.where(is_date, DATE, np.where(is_number, NUMBER, CATEGORY)).tolist()
    return cell.column_kind(kinds, least=-(-len(texts) // 10))


def infer_unit(cells: pa.ChunkedArray) -> str:
    """The unit of a column of numbers: SECONDS if any cell is a duration, HOURS if any is a time of day."""
    if _holds_numbers(cells):
        return SECONDS if pa.types.is_duration(cells.type) else ""
    text = cells if cells.type == pa.string() else as_text(cells)
    if may_hold(text, "d") and pc.any(pc.match_substring_regex(text, r"^\s*-?\d+ day")).as_py():
        return SECONDS
    return HOURS if may_hold(text, ":") and pc.any(pc.match_substring_regex(text, r"\d:\d")).as_py() else ""


def infer_zone(cells: pa.ChunkedArray, column: Column) -> str:
    """The zone or offset of a column's first date, or nothing."""
    if _holds_dates(cells):
        return getattr(cells.type, "tz", None) or ""
    text = _without_missing(as_text(cells), column).drop_null()
    return next(iter(read_dates(text[:1], digits=True)[1]), "")


def to_numbers(cells: pa.ChunkedArray, column: Column, decimal: Callable[[], str | None]) -> Array:
    """Floats, NaN where missing. `decimal` looks up the column's decimal mark."""
    if pa.types.is_duration(cells.type):
        values = cells.to_numpy() / np.timedelta64(1, "h" if column.unit == HOURS else "s")
        if column.unit == "" and (row := _first_present(cells)) is not None:
            raise InputError(f"{as_text(cells[row : row + 1])[0].as_py()!r} {_NO_UNIT}", row)
    elif _holds_numbers(cells):
        values = cells.cast(pa.float64(), safe=False).to_numpy()
    else:
        text = _without_missing(cells, column)
        values = _cast_numbers(text, decimal)
        if values is None:
            readings, positions = _each_distinct(text, lambda text: _number(text, column, decimal))
            values = np.array(readings, float)[positions]
    return np.where(is_coded(values, column), np.nan, values)


def to_dates(cells: pa.ChunkedArray, column: Column, orders: Callable[[], set[str]]) -> Any:
    """Moments in the column's zone, NaT where missing. `orders` looks up its orders of day and month."""
    moments = _moments(cells, column, orders).cast(pa.timestamp("us", column.zone or None), safe=False)
    return moments.to_pandas().array


def to_labels(cells: pa.ChunkedArray, column: Column, spellings: LabelIndex | None) -> pd.Categorical:
    """Categories, NaN where missing. `spellings` names each, unless the file's dictionary tells it apart."""
    own = [part.dictionary for part in cells.chunks] if pa.types.is_dictionary(cells.type) else []
    apart = spelt_alike(map(label_in, as_text(pa.chunked_array(own)).to_pylist() if own else ()))

    def label(text: str) -> str | None:
        name = label_in(text)
        if text in cell.NO_LABEL or _is_code(name, column):
            return None
        return name if name in apart or not spellings else spellings.name(name)

    readings, positions = _each_distinct(as_text(cells), label)
    return pd.Categorical(readings)[positions]


def _moments(cells: pa.ChunkedArray, column: Column, orders: Callable[[], set[str]]) -> Any:
    if _holds_dates(cells):
        row, cause = _first_present(cells), _zone_fault(infer_zone(cells, column), column)
        if row is not None and cause:
            raise InputError(f"{as_text(cells[row : row + 1])[0].as_py()!r} {cause}", row)
        return cells
    text = _without_missing(cells, column)
    # Arrow reads plain ISO 8601 fastest. It needs to be told whether the times have offsets.
    for zone in ("", "UTC"):
        kind = pa.timestamp("us", zone or None)
        if not _zone_fault(zone, column) and (moments := cast_all(text, kind)) is not None:
            return moments
    return pa.array(_dates(_without_missing(as_text(cells), column), column, orders))


def _dates(text: pa.ChunkedArray, column: Column, orders: Callable[[], set[str]]) -> Array:
    """Dates in any spelling. The first cell that has no reading, or two, is refused."""
    readings, zones = read_dates(text, digits=True)
    is_date = ~np.isnat(np.fmin.reduce(readings))
    fitting = dict(zip(DATE_ORDERS, readings, strict=True))
    if (readings != readings[0])[:, is_date].any():  # Only then must the file be searched for its order.
        fitting = {order: moments for order, moments in fitting.items() if order in orders()}
    first, last = (extreme.reduce(list(fitting.values())) for extreme in (np.fmin, np.fmax))
    wrong_zone = pd.Index(zones).isin([zone for zone in set(zones) if _zone_fault(zone, column)])
    if not (wrong := text.is_valid().to_numpy() & ((first != last) | wrong_zone)).any():
        return first
    row = int(wrong.argmax())
    written, cause = text[row].as_py(), _zone_fault(zones[row], column)
    if not is_date[row]:
        cause = f"is not a date such as 2024-01-31 15:00; {_fixes(written, column)}"
    elif np.isnat(first[row]):
        cause = f"is not a date in the column's order, {' or '.join(fitting)}"
    elif first[row] != last[row]:
        days = {order: moments[row].astype("M8[D]") for order, moments in fitting.items()}
        choices = (f"{day} (--date-order {order})" for order, day in days.items() if not np.isnat(day))
        cause = f"could be {' or '.join(choices)}; give one of these options"
    raise InputError(f"{written[:60]!r} {cause}", row)


def _zone_fault(zone: str, column: Column) -> str | None:
    """A clock without a zone cannot be compared with a clock that has one."""
    if column.zone is None or bool(zone) == bool(column.zone):
        return None
    if zone:
        return f"has the zone {zone}, but the first time that the fit read here has none; write them alike"
    return f"has no zone, but the first time that the fit read here is in {column.zone}; add its offset"


def _first_present(cells: pa.ChunkedArray) -> int | None:
    return None if cells.null_count == len(cells) else int(cells.is_valid().to_numpy().argmax())


def _holds_numbers(cells: pa.ChunkedArray) -> bool:
    kinds = pa.types
    tests = (kinds.is_integer, kinds.is_floating, kinds.is_decimal, kinds.is_boolean, kinds.is_duration)
    return any(test(cells.type) for test in tests)


def _holds_dates(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def _is_code(text: str, column: Column) -> bool:
    return any(text == code or (len(code) > 1 and fnmatchcase(text, code)) for code in column.codes)


def _is_missing(text: str, column: Column) -> bool:
    return text in cell.NO_VALUE or _is_code(text, column)


def _without_missing(cells: pa.ChunkedArray, column: Column) -> pa.ChunkedArray:
    text = cells if cells.type == pa.string() else as_text(cells)
    words = {*cell.NO_VALUE, *column.codes}
    if any(set(code) & set("*?[") for code in column.codes):
        words.update(word for word in text.unique().drop_null().to_pylist() if _is_code(word, column))
    missing = pc.is_in(text, pa.array(words))
    return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text


def _cast_numbers(text: pa.ChunkedArray, decimal: Callable[[], str | None]) -> Array | None:
    """The values, if every cell is a plain number with the column's decimal mark."""
    point, comma = (may_hold(text, mark) for mark in ".,")
    if point and (comma or decimal() != "."):
        return None
    if comma:
        if decimal() != "," or pc.any(pc.match_substring_regex(text, r"^[+-]?0\d")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    numbers = cast_all(text, pa.float64())
    return None if numbers is None else numbers.to_numpy()


def _each_distinct(text: pa.ChunkedArray, read: Callable[[str], Any]) -> tuple[list[Any], Array]:
    """The reading of each distinct cell, and each row's position among them."""
    encoded = text.fill_null("").combine_chunks().dictionary_encode()
    positions, readings = encoded.indices.to_numpy(), []
    for k, distinct in enumerate(encoded.dictionary.to_pylist()):
        try:
            readings.append(read(distinct.strip(cell.PADDING)))
        except InputError as error:
            raise InputError(f"{distinct[:60]!r} {error.cause}", int((positions == k).argmax())) from None
    return readings, positions


def _number(text: str, column: Column, decimal: Callable[[], str | None]) -> float:
    word = text.lower()
    if _is_missing(text, column) or word.lstrip("+-").partition("(")[0] == "nan":
        return np.nan
    if readings := cell.numbers_in(text):
        if len(set(readings.values())) == 1:
            return readings.popitem()[1]
        if mark := decimal():
            return readings[mark]
        raise InputError(f"could be {readings['.']:g} or {readings[',']:g}; give --decimal . or --decimal ,")
    if word in cell.TRUTH_WORDS:
        return cell.TRUTH_WORDS[word]
    if (hours := cell.hours_in(text)) is not None:
        return round(3600 * hours, 6) if column.unit == SECONDS else hours
    if (seconds := cell.seconds_in(text)) is not None:
        if column.unit == "":
            raise InputError(_NO_UNIT)
        return seconds if column.unit == SECONDS else seconds / 3600
    if (degrees := _coordinate(text, column)) is not None:
        return degrees
    if column.period:
        if word in cell.NO_DIRECTION:
            return np.nan
        if (turns := cell.turns_in(text)) is not None:
            return turns * column.period
    elif word == "calm" or (text in cell.TRACES and _starts_near_zero(column)):
        return 0.0
    if column.span and cell.looks_like_date(text):
        raise InputError(f"is a date, but the fit read plain numbers here, such as {column.span[1]:.15g}")
    raise InputError(f"is not a number; {_fixes(text, column)}")


def _coordinate(text: str, column: Column) -> float | None:
    hemispheres = hemispheres_of(column.name)
    return cell.degrees_in(text, hemispheres) if hemispheres else None


def _starts_near_zero(column: Column) -> bool:
    """In such a column, as of rain, T means a trace. In a column of pressures it is a typing error."""
    return column.span is None or 0 <= column.span[0] <= max(1, column.span[1] / 2)


def _fixes(text: str, column: Column) -> str:
    fix = f"correct it, or give {missing_option(column.name, text[:60])} if it means no value"
    return fix if column.kind else f"{fix}, or name the column in --categorical if it holds labels"
