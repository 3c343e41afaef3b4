"""Covariates, from arrays or data frames, as one matrix of floats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from coverfold.compute.arguments import column_position
from coverfold.compute.arrays import Array, require
from coverfold.compute.errors import InputError
from coverfold.inputs.cells import CATEGORY, DATE, NUMBER
from coverfold.inputs.columns import Column
from coverfold.inputs.labels import LabelIndex, merge_spellings


@dataclass(frozen=True)
class Covariates:
    """The columns that a model was fitted on.

    In the matrix that `read` returns, a periodic column lies in [0, period), a date is seconds since 1970
    in UTC, a category is its position in `categories`, and a missing value is NaN. So is an unseen
    category, but with its sign set.
    """

    names: tuple[str, ...] | None
    kinds: tuple[str, ...]
    periods: tuple[float, ...]  # 0 where a column is not periodic
    categories: tuple[tuple[str, ...], ...]
    zones: tuple[str | None, ...] = ()  # Of the dates: empty where they had none, `None` where it is unknown

    def __post_init__(self) -> None:
        per_column = (self.names or self.kinds, self.periods, self.categories, self.zones or self.kinds)
        require(all(len(field) == len(self) for field in per_column), "one description per covariate")
        require(set(self.kinds) <= {NUMBER, DATE, CATEGORY}, "known kinds of covariate")
        require(all(0 <= period < np.inf for period in self.periods), "finite periods")

    def __len__(self) -> int:
        return len(self.kinds)

    @classmethod
    def learn(cls, X: Any, periodic: Mapping[Any, float] | None, responses: Array | None = None) -> Self:
        """Describe the columns of `X`. `periodic` maps a name or a position to its period.

        The embedded `responses` tell whether two spellings are one label.
        """
        frame = as_frame(X)
        if frame is None:
            width = _as_matrix(X).shape[1]
            return cls(None, (NUMBER,) * width, _periods(periodic, [], [NUMBER] * width), ((),) * width)
        if not frame.columns:
            raise ValueError("X has no columns; at least one covariate is needed")
        keys = frame.columns
        columns = [Column(frame.get_column(key), key) for key in keys]
        kinds = [column.kind for column in columns]
        periods = _periods(periodic, keys, kinds)
        return cls(
            tuple(keys) if all(isinstance(key, str) for key in keys) else None,
            tuple(kinds),
            tuple(period or column.period for period, column in zip(periods, columns, strict=True)),
            tuple(_categories(column, responses) if column.kind == CATEGORY else () for column in columns),
            tuple(column.zone if column.kind == DATE else None for column in columns),
        )

    def take(self, columns: Sequence[int]) -> Self:
        """Only these columns, which must have names."""
        fields = (self.names, self.kinds, self.periods, self.categories, self.zones)
        return type(self)(*(field and tuple(field[j] for j in columns) for field in fields))  # type: ignore[arg-type]

    def recurring(self, values: Array, rows: Array, groups: Array | None) -> Self:
        """With only the categories that two of these `rows` share, or two of their `groups` if there are any.

        Any other then reads as unseen in a ranked row, just as it will in a new one. Otherwise an identifier,
        or a time kept as text, would help the ranked rows alone, and their scores would be too good.
        """
        units, categories = rows if groups is None else groups[rows], list(self.categories)
        for j in np.flatnonzero(self.is_label):
            pairs = np.unique(values[rows, j] + 1j * units)
            codes, counts = np.unique(pairs.real[~np.isnan(pairs)], return_counts=True)
            categories[j] = tuple(categories[j][int(code)] for code in codes[counts > 1])
        return replace(self, categories=tuple(categories))

    @cached_property
    def is_date(self) -> Array:
        """Which columns hold dates."""
        return np.array(self.kinds) == DATE

    @cached_property
    def is_label(self) -> Array:
        """Which columns hold categories."""
        return np.array(self.kinds) == CATEGORY

    def is_new_label(self, values: Array) -> Array:
        """Which cells of a matrix that `read` gave hold an unseen category, and not a missing one."""
        return np.isnan(values) & np.signbit(values) & self.is_label

    def column(self, j: int) -> str | int:
        """The name of column `j`, or its position if the columns have no names."""
        return self.names[j] if self.names else j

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
    def _indices(self) -> list[LabelIndex]:
        return [LabelIndex(labels) for labels in self.categories]

    def _check_width(self, width: int, reader: str) -> None:
        if width != len(self):
            raise ValueError(
                f"X has {width} features, but {reader} is expecting {len(self)} features as input"
            )

    def _read_column(self, j: int, series: nw.Series[Any]) -> Array:
        column = Column(series, self.column(j))
        if self.kinds[j] == CATEGORY:
            texts, positions = column.texts()
            codes = self._indices[j].codes(texts)
            return np.r_[np.where(codes < 0, -np.nan, codes), np.nan][positions]
        values = column.read(self.kinds[j])
        if self.zones and self.zones[j] is not None and column.zone is not None:
            self._check_zones(j, self.zones[j], column.zone)
        return values

    def _check_zones(self, j: int, fitted: str | None, given: str | None) -> None:
        if fitted and not given:
            raise ValueError(
                f"X, column {self.column(j)!r}: the times have no zone, but those in fit were in {fitted}; "
                "give them their zone, as with pandas' dt.tz_localize"
            )
        if given and not fitted:
            raise ValueError(
                f"X, column {self.column(j)!r}: the times are in {given}, but those in fit had no zone; "
                "convert them to the clock that fit saw, and drop the zone with pandas' dt.tz_localize(None)"
            )

    def _check_values(self, values: Array, allow_missing: bool) -> None:
        bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
        if bad.any():
            row, j = np.argwhere(bad)[0]
            cause = "infinity is not a value" if np.isinf(values[row, j]) else "the value is missing (NaN)"
            if self.kinds[j] == CATEGORY:
                cause = "the category is missing or was not seen in fit"
            raise InputError(cause, row, "X", self.column(j))

    def _wrap(self, values: Array) -> Array:
        for j, period in enumerate(self.periods):
            if period:
                column = values[:, j]
                if len(far := np.flatnonzero(abs(column) > 2 * period)):
                    cause = (
                        f"{column[far[0]]:g} is more than two periods ({period:g}) from zero; "
                        "it is probably in another unit, or a code for missing"
                    )
                    raise InputError(cause, far[0], "X", self.column(j))
                column %= period
                column[column == period] = 0  # A tiny negative angle rounds up to the period.
        return values


def as_frame(X: Any) -> nw.DataFrame[Any] | None:
    """`X` as a frame, if it is one."""
    if isinstance(X, np.ndarray):
        return None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def unmasked(values: Any) -> Array:
    """An array of floats, with NaN wherever the values were masked."""
    return np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)


def _as_matrix(X: Any) -> Array:
    if isinstance(X, np.ma.MaskedArray):
        X = unmasked(X)
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.shape[1]:
        return X
    return check_array(X, dtype=np.float64, ensure_all_finite=False, ensure_min_samples=0, input_name="X")


def _categories(column: Column, responses: Array | None) -> tuple[str, ...]:
    texts, positions = column.texts()
    if column.is_categorical:
        return tuple(sorted(set(texts)))
    is_aligned = responses is not None and len(responses) == len(positions)
    return merge_spellings(texts, positions, responses if is_aligned else None)


def _periods(periodic: Mapping[Any, float] | None, names: list[str], kinds: list[str]) -> tuple[float, ...]:
    if not isinstance(periodic, Mapping | None):
        raise ValueError(f"periodic must map columns to periods, such as {{0: 360}}; got {periodic!r}")
    periods = [0.0] * len(kinds)
    for key, period in (periodic or {}).items():
        j = column_position(key, names, len(kinds), "periodic")
        if not isinstance(period, Real) or not 0 < period < np.inf:
            raise ValueError(f"the period of column {key!r} must be a positive number; got {period!r}")
        if kinds[j] != NUMBER:
            raise ValueError(f"column {key!r} holds a {kinds[j]}, so it cannot be given a period")
        periods[j] = float(period)
    return tuple(periods)
