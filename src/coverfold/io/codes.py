"""Numbers that stand for a missing value.

A code is recognised because it recurs and lies alone, far outside its column. A value that occurs once is
taken for a code only if it is a sentinel such as 999, or lies very far from all that the fit saw.
"""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from math import inf

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.inputs.cells import numbers_in
from coverfold.io.columns import Column

NO_CODE = "none"  # Among a column's codes: all its other numbers are true values.

_OUTERMOST = 4  # A column may have several codes on one side.
_VARIED = 8  # Fewer distinct values are levels, such as doses, which may lie far apart.
_FAR, _VERY_FAR = 2, 100  # In lengths of the others' range
_ABSURD_RATIO = 1e12  # No reading is this many times all the others.
_KEPT_AT_EACH_END = 2**16  # Distinct values of a stream

Code = tuple[float, tuple[float, float] | None]  # The value, and the range of the others


def find_code(values: Array, column: Column, counts: Array | None = None) -> Code | None:
    """A code among finite values, with the range of the rest. Nothing within `column.span` is one.

    With `counts`, the values are distinct and ascending, and each occurs so many times.
    """
    if NO_CODE in column.codes:
        return None
    span = (column.span[0], column.span[1]) if column.span else None
    if not len(outside := _outside(values, column)):
        return None
    if span:
        for value in np.unique(outside).tolist():
            gap, length = max(span[0] - value, value - span[1]), span[1] - span[0]
            if is_far(value, column) and (0 < _VERY_FAR * length < gap or _is_sentinel(value)):
                return value, span
    if counts is None:
        values, counts = np.unique(values, return_counts=True)
    distinct, counts = _levels(values, counts)
    if not span and len(distinct) == 1 and _is_sentinel(distinct[0]) and is_far(distinct[0], column):
        return float(distinct[0]), None
    for sign in (-1, 1):
        if (k := _first_isolated(distinct, counts, sign)) is not None:
            value, rest = float(distinct[::sign][k]), distinct[::sign][:k]
            ends = [rest.min(), rest.max(), *(span or ())]
            if is_far(value, replace(column, span=(min(ends), max(ends)))):
                return value, (min(ends), max(ends))
    return None


def find_code_in_stream(chunks: Iterable[Array], column: Column) -> Code | None:
    """As `find_code` on all the chunks together. To bound memory, it keeps only the outermost values."""
    distinct, counts = np.empty(0), np.empty(0, int)
    for values in chunks:
        values = values[np.isfinite(values)]
        distinct, places = np.unique(np.r_[distinct, values], return_inverse=True)
        counts = np.bincount(places, np.r_[counts, np.ones(len(values))]).astype(int)
        middle = slice(_KEPT_AT_EACH_END, -_KEPT_AT_EACH_END)
        distinct, counts = np.delete(distinct, middle), np.delete(counts, middle)
    return find_code(distinct, column, counts)


def may_hold_code(values: Array, column: Column) -> bool:
    """Whether any of the values is far enough from the column's range to be a code."""
    outside = np.unique(_outside(values[np.isfinite(values)], column))
    return NO_CODE not in column.codes and any(is_far(value, column) for value in outside.tolist())


def _outside(values: Array, column: Column) -> Array:
    return values[(values < column.span[0]) | (values > column.span[1])] if column.span else values


def _levels(distinct: Array, counts: Array) -> tuple[Array, Array]:
    """Distinct values and their counts, with those merged that only rounding parts, such as 0 and sin π."""
    starts = np.flatnonzero(np.r_[True, ~np.isclose(distinct[1:], distinct[:-1], rtol=1e-12, atol=1e-13)])
    counts = np.add.reduceat(counts, starts)
    # In a file that was appended to itself, everything recurs.
    return np.where(abs(distinct) < 1e-13, 0, distinct)[starts], counts // np.gcd.reduce(counts)


def _first_isolated(distinct: Array, counts: Array, sign: int) -> int | None:
    """Which of the outermost values on one side stands apart, counted from the other side.

    All beyond it must be suspect too, except that one wild value does not hide a sentinel such as 999.
    """
    distinct, counts = sign * distinct[::sign], counts[::sign]
    excused = 0
    for k in range(len(distinct) - 1, max(len(distinct) - 1 - _OUTERMOST, 0), -1):
        value, gap = distinct[k], distinct[k] - distinct[k - 1]
        if value / _ABSURD_RATIO > max(abs(distinct[[0, k - 1]])) > 0:
            return k
        if _is_sentinel(value):
            if gap > _sentinel_gap(sign * value, distinct[:k]):
                return k
        elif counts[k] == 1 or not value:
            excused += 1
        elif not excused:
            is_alone = (np.diff(distinct[k : k + 2]) > gap / 10).all()
            if is_alone and gap > _recurring_gap(value, counts[k], distinct[:k], counts[:k]):
                return k
        if excused > 1:
            break
    return None


def _sentinel_gap(value: float, rest: Array) -> float:
    """How far a value such as 999 must lie above the ascending `rest`. Flags and prices may hold one."""
    if len(rest) >= _VARIED or value < 0:
        return abs(value) / 4
    return max(abs(value) / 4, _FAR * (rest[-1] - rest[0])) if len(rest) > 1 else inf


def _recurring_gap(value: float, count: int, rest: Array, counts: Array) -> float:
    """How far any value that recurs must lie above the ascending `rest`."""
    if len(rest) < 3:
        return inf
    if len(rest) >= _VARIED and rest[-1] <= 0 < value:  # No other value has its sign, so a small gap will do.
        return float(max(-np.median(rest) / 10, rest[-1] - rest[-4]))
    # The fewer the levels, the further apart true values may lie.
    levels = _VERY_FAR * (3 / len(rest)) ** 2
    # A long tail has long gaps of its own. Allow for them if the tail's values recur as this one does.
    middle, quartile = np.quantile(rest, [0.5, 0.75])
    tail = (rest[-1] - middle) / (quartile - middle) * min(1, 2 * counts[-4:].mean() / count)
    length = rest[-1] - rest[min(2, len(rest) // 10)]  # The other side may have codes too.
    return float(max(_FAR, levels, tail**2 / _FAR) * length)


def _is_sentinel(value: float) -> bool:
    """Whether the number fills a field with one digit, as 99, −999.9 and 77777 do."""
    digits = f"{abs(value):.6e}"[:8].replace(".", "").rstrip("0")
    return abs(value) >= 99 and bool(re.fullmatch(r"99+|777+|888+", digits))


def is_far(code: float, column: Column) -> bool:
    """Whether `code` cannot be a true value of a column with this range.

    It must miss the range by a quarter of its own size, so 999 is near a pressure of 1015. Towards zero it
    must also miss by the range's length. Every angle within one turn is true.
    """
    if column.period and abs(code) <= column.period:
        return code <= -99 and _is_sentinel(code) and column.span is not None and column.span[0] >= 0
    if column.span is None:
        return True
    low, high = column.span
    gap = max(low - code, code - high)
    outwards = code > high if code > 0 else code < low
    return bool(code and gap > abs(code) / 4 and (outwards or gap > high - low))


def code_number(code: str) -> float | None:
    """The number that a code spells, if any."""
    return next(iter(numbers_in(code).values()), None)


def code_text(value: float) -> str:
    """The shortest code that stands for a value, which a file may have stored in single precision."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return str(single if float(single) == value and value % 1 else value).removesuffix(".0")


def is_coded(values: Array, column: Column) -> Array:
    """Which values equal one of the column's codes, in double or in single precision."""
    numbers = np.array([number for code in column.codes if (number := code_number(code)) is not None])
    return np.isin(values, [*numbers, *numbers[abs(numbers) < 3.4028236e38].astype(np.float32)])


def missing_option(name: str, code: str) -> str:
    """The option that declares a code, ready to paste."""
    return f"--missing {shlex.quote(f'{name}={code}')}"
