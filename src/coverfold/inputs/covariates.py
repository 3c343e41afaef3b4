"""Covariates, from arrays or data frames, as one matrix of floats."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from coverfold.compute.arrays import Array, require

NUMBER, DATE, CATEGORY = "number", "date", "category"


@dataclass(frozen=True)
class Covariates:
    """The columns that a model was fitted on.

    In the matrix that `read` returns, a periodic column lies in [0, period), a date is seconds since 1970
    in UTC, a category is its position in `categories`, and a missing value or an unseen category is NaN.
    """

    names: tuple[str, ...] | None
    kinds: tuple[str, ...]
    periods: tuple[float, ...]  # 0 where a column is not periodic
    categories: tuple[tuple[str, ...], ...]

    def __post_init__(self) -> None:
        per_column = (self.names or self.kinds, self.periods, self.categories)
        require(all(len(field) == len(self) for field in per_column), "one description per covariate")
        require(set(self.kinds) <= {NUMBER, DATE, CATEGORY}, "known kinds of covariate")
        require(all(0 <= period < np.inf for period in self.periods), "finite periods")

    def __len__(self) -> int:
        return len(self.kinds)

    @classmethod
    def learn(cls, X: Any, periodic: Mapping[Any, float] | None) -> Self:
        """Describe the columns of `X`. `periodic` maps a name or a position to its period."""
        frame = as_frame(X)
        if frame is None:
            width = _as_matrix(X).shape[1]
            return cls(None, (NUMBER,) * width, _periods(periodic, [], [NUMBER] * width), ((),) * width)
        if not frame.columns:
            raise ValueError("X has no columns; at least one covariate is needed")
        columns = [frame.get_column(name) for name in frame.columns]
        kinds = [_kind(column) for column in columns]
        categories = tuple(
            tuple(sorted(set(_labels(column)) - {None})) if kind == CATEGORY else ()
            for column, kind in zip(columns, kinds, strict=True)
        )
        names = tuple(frame.columns) if all(isinstance(name, str) for name in frame.columns) else None
        return cls(names, tuple(kinds), _periods(periodic, frame.columns, kinds), categories)

    def recurring(self, values: Array, rows: Array, groups: Array | None) -> Self:
        """With only the categories that two of these `rows` share, or two of their `groups` if there are any.

        Any other then reads as unseen in a ranked row, just as it will in a new one. Otherwise an identifier,
        or a time kept as text, would help the ranked rows alone, and their scores would be too good.
        """
        units, categories = rows if groups is None else groups[rows], list(self.categories)
        for j in np.flatnonzero(np.array(self.kinds) == CATEGORY):
            pairs = np.unique(values[rows, j] + 1j * units)
            codes, counts = np.unique(pairs.real[~np.isnan(pairs)], return_counts=True)
            categories[j] = tuple(categories[j][int(code)] for code in codes[counts > 1])
        return replace(self, categories=tuple(categories))

    def label(self, column: int) -> str:
        """How messages name a column."""
        return f"column {self.names[column]!r}" if self.names else f"column {column}"

    def read(self, X: Any, *, allow_missing: bool = False, reader: str = "the model") -> Array:
        """A new C-ordered float64 matrix. A frame's columns are found by name, its rows by position."""
        frame = as_frame(X)
        if frame is not None and self.names is not None:
            if absent := [name for name in self.names if name not in frame.columns]:
                raise ValueError(f"X lacks the columns {absent}, seen in fit; it has {frame.columns}")
            columns = [frame.get_column(name) for name in self.names]
        elif frame is not None:
            self._check_width(len(frame.columns), reader)
            columns = [frame.get_column(name) for name in frame.columns]
        elif set(self.kinds) != {NUMBER}:
            raise ValueError(f"{reader} was fitted on dates or categories, so X must be a data frame")
        if frame is None:
            values = np.array(_as_matrix(X), order="C")
            self._check_width(values.shape[1], reader)
        else:
            values = np.column_stack([self._read_column(j, column) for j, column in enumerate(columns)])
        self._check_values(values, allow_missing)
        return self._wrap(values)

    @cached_property
    def _codes(self) -> list[dict[str | None, float]]:
        return [{label: float(code) for code, label in enumerate(labels)} for labels in self.categories]

    def _check_width(self, width: int, reader: str) -> None:
        if width != len(self):
            raise ValueError(
                f"X has {width} features, but {reader} is expecting {len(self)} features as input"
            )

    def _read_column(self, j: int, column: nw.Series[Any]) -> Array:
        if self.kinds[j] == CATEGORY:
            return np.array([self._codes[j].get(label, np.nan) for label in _labels(column)], dtype=float)
        kind = _kind(column)
        if kind != self.kinds[j]:
            present = np.flatnonzero(~column.is_null().to_numpy())
            if not len(present):
                return np.full(len(column), np.nan)
            row = next((int(row) for row in present if not _spells_number(column[int(row)])), int(present[0]))
            raise ValueError(
                f"X, row {row}, {self.label(j)}: {column[row]!r} is a {kind}, but fit saw a {self.kinds[j]}"
            )
        return _seconds(column) if kind == DATE else _numbers(column)

    def _check_values(self, values: Array, allow_missing: bool) -> None:
        bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
        if bad.any():
            row, j = np.argwhere(bad)[0]
            cause = "infinity is not a value" if np.isinf(values[row, j]) else "the value is missing (NaN)"
            if self.kinds[j] == CATEGORY:
                cause = "the category is missing or was not seen in fit"
            raise ValueError(f"X, row {row}, {self.label(j)}: {cause}")

    def _wrap(self, values: Array) -> Array:
        for j, period in enumerate(self.periods):
            if period:
                column = values[:, j]
                if len(far := np.flatnonzero(abs(column) > 2 * period)):
                    raise ValueError(
                        f"X, row {far[0]}, {self.label(j)}: {column[far[0]]:g} is more than two periods "
                        f"({period:g}) from zero; it is probably in another unit, or a code for missing"
                    )
                column %= period
                column[column == period] = 0  # A tiny negative angle rounds up to the period.
        return values


def as_frame(X: Any) -> nw.DataFrame[Any] | None:
    """`X` as a frame, if it is one."""
    if isinstance(X, np.ndarray):
        return None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def _as_matrix(X: Any) -> Array:
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.shape[1]:
        return X
    return check_array(X, dtype=np.float64, ensure_all_finite=False, ensure_min_samples=0, input_name="X")


def _kind(column: nw.Series[Any]) -> str:
    dtype = column.dtype
    if dtype.is_numeric() or dtype in (nw.Boolean, nw.Duration):
        return NUMBER
    if dtype in (nw.Datetime, nw.Date):
        return DATE
    if dtype == nw.Object:  # pandas keeps numbers and dates as objects when some are missing.
        present = column.drop_nulls().to_list()
        if all(isinstance(value, Real | np.bool_) for value in present):
            return NUMBER
        if all(hasattr(value, "toordinal") for value in present):
            return DATE
    return CATEGORY


def _spells_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _numbers(column: nw.Series[Any]) -> Array:
    if column.dtype == nw.Duration:
        return column.to_numpy() / np.timedelta64(1, "s")
    if column.dtype == nw.Object:
        return np.where(column.is_null().to_numpy(), np.nan, column.to_numpy()).astype(float)
    return np.asarray(column.cast(nw.Float64).to_numpy(), dtype=float)


def _seconds(column: nw.Series[Any]) -> Array:
    import pandas as pd

    moments = pd.to_datetime(column.to_numpy(), utc=True)
    return ((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)).to_numpy(float)


def _labels(column: nw.Series[Any]) -> list[Any]:
    """Categories as text, so that 3, 3.0 and "3" are one; `None` where missing."""
    return [
        None if absent else as_label(value)
        for value, absent in zip(column.to_list(), column.is_null().to_list(), strict=True)
    ]


def as_label(value: Any) -> str:
    """The text that stands for a category, a group or a stratum."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _periods(periodic: Mapping[Any, float] | None, names: list[str], kinds: list[str]) -> tuple[float, ...]:
    if not isinstance(periodic, Mapping | None):
        raise ValueError(f"periodic must map columns to periods, such as {{0: 360}}; got {periodic!r}")
    periods = [0.0] * len(kinds)
    for key, period in (periodic or {}).items():
        if key in names:
            j = names.index(key)
        elif isinstance(key, Integral) and -len(kinds) <= int(key) < len(kinds):
            j = int(key)
        else:
            known = f"the columns {names}" if names else f"{len(kinds)} columns without names"
            raise ValueError(f"periodic names the column {key!r}, but X has {known}")
        if not isinstance(period, Real) or not 0 < period < np.inf:
            raise ValueError(f"the period of column {key!r} must be a positive number; got {period!r}")
        if kinds[j] != NUMBER:
            raise ValueError(f"column {key!r} holds a {kinds[j]}, so it cannot be given a period")
        periods[j] = float(period)
    return tuple(periods)
