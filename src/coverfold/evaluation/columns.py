"""The columns by which coverage is broken down."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from coverfold.compute.arguments import check_lengths, column_position
from coverfold.compute.arrays import Array
from coverfold.inputs.cells import CATEGORY, DATE, NUMBER
from coverfold.inputs.columns import seconds_since_1970, stored_kind
from coverfold.inputs.covariates import as_frame
from coverfold.inputs.labels import as_label, learn_labels

MISSING = "(missing)"
MOST_LABELS = 1000
MOST_NUMBERS = 24  # Hours and months are groups; numbers or dates with more values than this are binned.


@dataclass(frozen=True, eq=False)
class Column:
    """One value a row: a number, a date as seconds since 1970, or a text. A missing one is NaN."""

    kind: str | None  # `None` if every value is missing
    values: Array

    @classmethod
    def read(cls, values: Any, rows: int, name: str) -> Self:
        """From a list, an array or a series."""
        if not isinstance(values, pd.Series):
            keeps_types = isinstance(values, list | tuple | np.ma.MaskedArray)
            listed = values.tolist() if isinstance(values, np.ma.MaskedArray) else values
            array = np.asarray(listed, dtype=object if keeps_types else None)
            if array.ndim != 1:
                raise ValueError(f"by, column {name!r}: expected one value a row; got shape {array.shape}")
            values = pd.Series(array)
        check_lengths(**{"X": rows, f"by's column {name!r}": len(values)})
        if values.isna().all():
            return cls(None, np.full(rows, np.nan))
        if (kind := stored_kind(values)) == NUMBER:
            return cls(NUMBER, values.to_numpy(float, na_value=np.nan))
        if kind == DATE:
            return cls(DATE, seconds_since_1970(values))
        codes, distinct = pd.factorize(values)
        check_label_count(len(distinct), name)
        return cls(CATEGORY, np.array([*map(as_label, distinct), np.nan], dtype=object)[codes])

    def equals(self, other: "Column") -> bool:
        """Whether both hold the same values."""
        return bool(pd.Series(self.values).equals(pd.Series(other.values)))

    def groups(self) -> tuple[list[Any], Array] | None:
        """The distinct values, with `None` for a missing one, and each row's; `None` if they need bins."""
        if needs_bins(self.kind, len(pd.unique(self.values[:1000]))):  # This spares hashing every number.
            return None
        codes, distinct = pd.factorize(self.values, use_na_sentinel=False)
        if needs_bins(self.kind, len(distinct)):
            return None
        return [None if pd.isna(value) else value for value in distinct.tolist()], codes


def needs_bins(kind: str | None, distinct: int) -> bool:
    """Whether a column has too many values to list."""
    return kind in (NUMBER, DATE) and distinct > MOST_NUMBERS


def check_label_count(count: int, name: str) -> None:
    """Refuse a column of texts that cannot be counted in bounded memory."""
    if count > MOST_LABELS:
        raise ValueError(
            f"by, column {name!r}: it has over {MOST_LABELS:,} different labels, the most that can be listed"
        )


def read_by(by: Any, X: Any, rows: int) -> dict[str, Column]:
    """From names of columns of `X`, one value a row, a frame, or a mapping from names to values."""
    if by is None:
        return {}
    if isinstance(by, str | int | np.integer):
        named = {by: column_of(X, by, "by")}
    elif isinstance(by, Mapping):
        named = dict(by)
    elif (frame := as_frame(by)) is not None:
        named = {column.name: column.to_native() for column in frame.iter_columns()}
    elif isinstance(by, list | tuple) and _are_names(by, X, rows):
        named = {name: column_of(X, name, "by") for name in by}
    else:
        named = {getattr(by, "name", None) or "group": by}
    titled = {
        f"column {key}" if isinstance(key, int | np.integer) else str(key): v for key, v in named.items()
    }
    return {name: Column.read(values, rows, name) for name, values in titled.items()}


def column_of(X: Any, key: Any, argument: str) -> Any:
    """The column of `X` with this name or at this position."""
    if (frame := as_frame(X)) is not None:
        return frame[:, column_position(key, frame.columns, frame.shape[1], argument)].to_native()
    width = np.shape(X)[1] if np.ndim(X) == 2 else 0
    position = column_position(key, None, width, argument)
    return np.asarray(X)[:, position]


def values_or_column(given: Any, X: Any, argument: str) -> Any:
    """An argument that holds one value a row, or else names a column of `X`."""
    return column_of(X, given, argument) if isinstance(given, str) else given


def group_keys(groups: Any, rows: int) -> Array | None:
    """A hash of each row's group, which is the same in every chunk and process."""
    if groups is None:
        return None
    labels, codes = learn_labels(groups, rows, "groups")
    return pd.util.hash_array(np.array(labels, dtype=object), categorize=False)[codes]


def show(kind: str | None, value: Any, digits: int = 15) -> str:
    """A value as people write it."""
    if value is None:
        return MISSING
    if kind == DATE:
        return str(pd.Timestamp(round(value), unit="s")).removesuffix(" 00:00:00")
    if kind != NUMBER:
        return str(value)
    return as_label(float(f"{value:.{digits}g}"))


def bins(kind: str | None, values: Array, parts: int, among: Any = slice(None)) -> tuple[Array, Array]:
    """The round edges of up to `parts` bins that hold about as many of the rows `among`, and each row's bin.

    The outer edges are infinite, and a missing value is in a bin past the last.
    """
    cuts = _cut_points(kind, values[among], parts)
    codes = np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values, side="right"))
    return np.r_[-np.inf, cuts, np.inf], codes


def _cut_points(kind: str | None, values: Array, parts: int) -> Array:
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return values
    exact = np.unique(values[np.arange(1, parts) * len(values) // parts])
    step = np.diff(np.unique(np.r_[values[0], exact, values[-1]])).min(initial=np.inf) / 4
    if kind == DATE:
        unit = next((unit for unit in (86_400, 3600, 60) if unit <= step), 1)
        rounded = np.floor(exact / unit) * unit
    else:
        rounded = np.round(exact, -int(np.floor(np.log10(step)))) if np.isfinite(step) else exact
    return np.unique(rounded[rounded > values[0]])


def show_range(kind: str | None, low: float, high: float) -> str:
    """The bin [low, high) in words."""
    if low == -np.inf:
        return "any" if high == np.inf else f"{'before' if kind == DATE else 'under'} {show(kind, high)}"
    if high == np.inf:
        return f"{show(kind, low)} {'and later' if kind == DATE else 'and over'}"
    return f"{show(kind, low)} to under {show(kind, high)}"


def _are_names(by: list[Any] | tuple[Any, ...], X: Any, rows: int) -> bool:
    """A list as long as the rows is their labels, unless it holds nothing but different names of columns."""
    if not all(isinstance(name, str) for name in by):
        return False
    frame = as_frame(X)
    return len(by) != rows or (frame is not None and len(set(by) & set(frame.columns)) == rows)
