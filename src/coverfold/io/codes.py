"""Numbers that stand for a missing value."""

import shlex

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.io.cells import numbers_in
from coverfold.io.columns import Column

NO_CODE = "none"  # Among a column's codes: its runs of nines are true values.

_NINES = np.array([float(f"{'9' * whole}.{'9' * part}") for whole in range(2, 13) for part in range(7)])
_OTHERS = (
    *(6999, 7999),  # Campbell's loggers
    *(7777, 8888),  # NOAA
    999.25,  # Well logs
    *(32767, 32768),  # The ends of 16-bit integers
    *(9.96921e36, float(np.float32(9.96921e36))),  # NetCDF
)
_USUAL = np.unique([*_NINES, *(single for single in _NINES.astype(np.float32) if single % 1), *_OTHERS])


def is_usual_code(values: Array) -> Array:
    """Which values are often codes: runs of nines, such as 99, 999.9 or -9999, and a few like -7999."""
    sizes = abs(values)
    found = sizes >= _USUAL[0]
    found[found] = _USUAL[np.searchsorted(_USUAL[:-1], sizes[found])] == sizes[found]
    return found


def code_number(code: str) -> float | None:
    """The number that a code spells, if any."""
    return next(iter(numbers_in(code).values()), None)


def is_coded(values: Array, column: Column) -> Array:
    """Which values equal one of the column's codes, in double or in single precision."""
    numbers = np.array([number for code in column.codes if (number := code_number(code)) is not None])
    return np.isin(values, [*numbers, *numbers[abs(numbers) < 1e38].astype(np.float32)])


def is_far(code: float, column: Column, values: Array | None = None) -> bool:
    """Whether `code` cannot be a true value of a column with this range, or with these other `values`.

    It must miss the range by a quarter of its own size, so 999 is near a pressure of 1015. Towards zero it
    must also miss by the range's length. Every angle within one turn is true.
    """
    if column.period and abs(code) <= column.period:
        return code < 0 and column.period >= 99 and column.span is not None and column.span[0] >= 0
    if column.span is None:
        return True
    low, high = column.span
    margin = abs(code) / 4
    if values is not None and not (abs(values - code) <= margin).any():
        # One wild value must not hide a code.
        low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    gap = max(low - code, code - high)
    outwards = code > high if code > 0 else code < low
    return bool(gap > margin and (outwards or gap > high - low))


def missing_option(name: str, code: str) -> str:
    """The option that declares a code, ready to paste."""
    return f"--missing {shlex.quote(f'{name}={code}')}"
