"""Types for the input's unread columns of text, when the output's format tells numbers from text."""

from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from coverfold.inputs.cells import NO_VALUE

# An identifier such as 007, 12E3 or one of 16 digits would not survive as a number.
_WHOLE = r"-?(0|[1-9]\d{0,14})"
_NO_VALUE = pa.array(sorted(NO_VALUE))


def number_types(
    tables: Iterable[pa.Table], among: Iterable[int], decimal: Callable[[int], str | None]
) -> dict[int, pa.DataType]:
    """The type of each of these columns that holds only plain numbers and gaps, down the whole file."""
    candidates, types = set(among), dict[int, pa.DataType]()
    for cells in tables:
        for j in sorted(candidates):
            text = _present(cells.column(j)).drop_null()
            if not len(text):
                continue
            if _all_match(text, _WHOLE):
                types.setdefault(j, pa.int64())
            elif _all_match(text, _fraction(".,")) and _all_match(text, _fraction(decimal(j) or "|")):
                types[j] = pa.float64()
            else:
                candidates.remove(j)
        if not candidates:
            break
    return {j: kind for j, kind in types.items() if j in candidates}


def as_numbers(text: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Cells of a column to which `number_types` gave this type."""
    return pc.replace_substring(_present(text), ",", ".").cast(kind)


def _fraction(marks: str) -> str:
    return rf"{_WHOLE}([{marks}]\d+)?([eE][+-]\d\d?)?"


def _present(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(text, _NO_VALUE), None, text)


def _all_match(text: pa.ChunkedArray, form: str) -> bool:
    # The first few cells settle most columns.
    return all(pc.all(pc.match_substring_regex(part, f"^{form}$")).as_py() for part in (text[:20], text))
