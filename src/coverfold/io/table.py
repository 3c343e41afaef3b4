"""A user's table as typed columns, whole for fitting or as a stream of chunks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError, relabel
from coverfold.inputs.cells import CATEGORY, DATE, NUMBER, TRACES
from coverfold.inputs.labels import LabelIndex, merge_spellings
from coverfold.io import convert, passthrough, units
from coverfold.io.atomic import StrPath
from coverfold.io.codes import (
    NO_CODE,
    Code,
    code_number,
    code_text,
    find_code,
    find_code_in_stream,
    is_coded,
    is_far,
    may_hold_code,
    missing_option,
)
from coverfold.io.columns import Column, ReadOptions, locate, matches, part_of
from coverfold.io.conventions import Conventions
from coverfold.io.netcdf import NETCDF_SUFFIXES, NetcdfSource
from coverfold.io.parquet import PARQUET_SUFFIXES, ParquetSource
from coverfold.io.sources import Block, Source
from coverfold.io.text import TextSource
from coverfold.io.workbook import WORKBOOK_SUFFIXES, WorkbookSource

CHUNK_ROWS = 2**16


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table. None is dropped for a missing value."""

    values: pd.DataFrame  # The columns asked for, under the names asked for: floats, dates, categories.
    cells: pa.Table  # Every column as the file has it; empty after `Table.learn`.
    lines: Array
    _where: Callable[[int], str]
    _typed: Callable[[pd.DataFrame, pa.Table], pa.Table]

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        """The file and line of a row, for a message."""
        return self._where(int(self.lines[row]))

    def take(self, rows: Array, without: Sequence[str] = ()) -> "Chunk":
        """Some of the rows, with no cells for the columns that are named."""
        names = self.cells.column_names
        kept = sorted(set(range(len(names))).difference(*(matches(name, names) for name in without)))

        def typed(*_: Any) -> pa.Table:
            return taken.typed_cells().select(kept)

        values = self.values.take(rows).reset_index(drop=True)
        cells = self.cells.take(rows) if names else self.cells
        taken = replace(self, values=values, cells=cells, lines=self.lines[rows])
        return replace(taken, cells=cells.select(kept), _typed=typed) if without else taken

    def typed_cells(self) -> pa.Table:
        """`cells`, with numbers and dates in place of their text."""
        return self._typed(self.values, self.cells) if self.cells.num_columns else self.cells


class Table:
    """A text file, a workbook, or a Parquet file or folder, of which some columns are wanted.

    A fault in the file is a `ValueError` that names the line. `learn` reads for fitting, and leaves in
    `columns` what a later table needs to stream its `chunks` the same way. After either, `passed_over`
    counts the lines below the header that were not data, such as units and footers.
    """

    def __init__(
        self,
        path: StrPath,
        columns: Iterable[Column | str],
        options: ReadOptions | None = None,
        likely: Sequence[str] = (),
    ) -> None:
        """`likely` columns help to find the header, but need not be there."""
        options = options or ReadOptions()
        wanted: dict[str, Column] = {}
        for column in columns:
            column = Column(column) if isinstance(column, str) else column
            wanted.setdefault(column.name, column)
        self._source = source = _open(Path(path), list(wanted.values()), options, likely)
        self.header, self.place, self.dimensions = source.names, source.place, source.dimensions

        def find(name: str, place: str) -> tuple[int, int]:
            return locate(name, source.names, place), part_of(name, source.names)

        self._places = {name: find(name, source.place) for name in wanted}
        for name, place in self._places.items():
            if (first := next(other for other in wanted if self._places[other] == place)) != name:
                raise ValueError(f"{source.place}: {first!r} and {name!r} are one and the same column")
            units.check_stated_unit(source.names[place[0]], wanted[name].period)
        self._conventions = Conventions(source, options)
        self._common_codes = [entry for entry in options.missing if "=" not in entry]
        named = [entry.rpartition("=") for entry in options.missing if "=" in entry]
        own = [(find(name, f"--missing {name}={code}"), code) for name, _, code in named]
        self.columns = tuple(
            _with_codes(column, [code for place, code in own if place == self._places[name]])
            for name, column in wanted.items()
        )
        self.passed_over: Counter[str] = Counter()
        self._codes: dict[Column, Code | None] = {}
        self._spellings = {column.name: LabelIndex(column.labels) for column in self.columns}

    def learn(self, responses: Callable[[Chunk], tuple[Array, Array]] | None = None) -> Chunk:
        """Read the wanted columns whole, and learn the kind, codes, range and labels of each.

        `responses` gives the rows that have one, and its embedding, which may tell two spellings apart.
        """
        self.passed_over = Counter()
        names = sorted({self._source.names[j] for j, _ in self._places.values()})
        blocks = self._source.blocks(CHUNK_ROWS, self.passed_over)
        block = Block.join(*(replace(block, cells=block.cells.select(names)) for block in blocks))
        if not len(block):
            raise ValueError(f"{self._source.place}: there are no rows below the header")
        self.columns = tuple(self._learn_column(block, column) for column in self.columns)
        chunk = self._chunk(block, self.columns)
        for name, values in chunk.values.items():
            if values.isna().all():
                raise ValueError(f"{self._source.place}: the column {name!r} has no values; leave it out")
        for column in (column for column in self.columns if column.kind == CATEGORY):
            spelt = convert.to_labels(self._cells(block, column), column, None)
            if len(spelt.categories) > len(chunk.values[column.name].cat.categories):
                rows, embedded = responses(chunk) if responses else (slice(None), None)
                labels = merge_spellings(list(spelt.categories), spelt.codes[rows], embedded)
                self._spellings[column.name] = LabelIndex(labels)
                chunk.values[column.name] = self._convert(block, column, CATEGORY)
        self.columns = tuple(with_labels(column, chunk.values[column.name]) for column in self.columns)
        return replace(chunk, cells=pa.table({}))

    def learn_top(self) -> None:
        """Learn the columns of unknown kind from the first chunk alone, so that the table can be streamed."""
        if any(column.kind is None for column in self.columns):
            block = next(self._source.blocks(CHUNK_ROWS, Counter()))
            self.columns = tuple(
                column if column.kind else self._learn_column(block, column) for column in self.columns
            )

    def offers(self, name: str) -> bool:
        """Whether one of the file's columns, wanted or not, answers to a name."""
        return len(matches(name, self._source.names)) == 1

    def chunks(self, rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
        """Every row in order, in constant memory. A table without rows gives one empty chunk."""
        columns = self._start_stream()
        for block in self._source.blocks(rows, self.passed_over):
            yield self._chunk(block, columns)

    def whole(self, most: int) -> Chunk:
        """As `chunks`, but in one piece, of at most `most` rows."""
        columns, blocks = self._start_stream(), []
        for block in self._source.blocks(CHUNK_ROWS, self.passed_over):
            blocks.append(block)
            if sum(map(len, blocks)) > most:
                raise ValueError(f"{self._source.place}: there are more than {most:,} rows, the limit here")
        return self._chunk(Block.join(*blocks), columns)

    def _start_stream(self) -> list[Column]:
        if unknown := [column.name for column in self.columns if column.kind is None]:
            raise ValueError(f"a stream needs the kinds of the columns {unknown}; take them from `learn`")
        self.passed_over = Counter()
        return [self._with_common_codes(column) for column in self.columns]

    def _cells(self, block: Block, column: Column) -> pa.ChunkedArray:
        j, part = self._places[column.name]
        cells = block.cells[self._source.names[j]]
        return convert.nth_part(cells, part) if part else cells

    @contextmanager
    def _locating_errors(self, block: Block, column: Column) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if error.column is not None:  # It was met while reading ahead, and has its place already.
                raise
            row = error.row or 0
            place = self._source.where(block.lines[row]) if len(block) else self._source.place
            raise relabel(InputError(error.cause, row, column=column.name), place) from None

    def _convert(self, block: Block, column: Column, kind: str | None) -> Any:
        cells, j = self._cells(block, column), self._places[column.name][0]
        if kind == CATEGORY:
            return convert.to_labels(cells, column, self._spellings[column.name])
        if kind == DATE:
            return convert.to_dates(cells, column, partial(self._conventions.date_orders, j))
        return convert.to_numbers(cells, column, partial(self._conventions.decimal, j))

    def _chunk(self, block: Block, columns: Iterable[Column]) -> Chunk:
        values = {}
        for column in columns:
            with self._locating_errors(block, column):
                values[column.name] = read = self._convert(block, column, column.kind)
                if column.kind == NUMBER:
                    _check_numbers(read, column, self._code_among(read, column))
        frame = pd.DataFrame(values, copy=False)
        return Chunk(frame, block.cells, block.lines, self._source.where, self._typed)

    def _code_among(self, values: Array, column: Column) -> Code | None:
        """A far value is judged by its whole column, so that it does not matter where the chunks fall."""
        if column not in self._codes and may_hold_code(values, column):
            self._codes[column] = find_code_in_stream(self._numbers(column), column)
        return self._codes.get(column)

    def _numbers(self, column: Column) -> Iterator[Array]:
        for block in self._source.blocks(CHUNK_ROWS, Counter()):
            with self._locating_errors(block, column):
                yield self._convert(block, column, NUMBER)

    def _typed(self, values: pd.DataFrame, cells: pa.Table) -> pa.Table:
        if self._source.typed:
            return cells
        typed = {j: passthrough.as_numbers(cells.column(j), kind) for j, kind in self._number_types.items()}
        for name, (j, part) in self._places.items():
            if not part and values[name].dtype != "category":
                typed[j] = pa.array(values[name], from_pandas=True)
        return pa.table([typed.get(j, column) for j, column in enumerate(cells.columns)], cells.column_names)

    @cached_property
    def _number_types(self) -> dict[int, pa.DataType]:
        unread = set(range(len(self._source.names))) - {j for j, _ in self._places.values()}
        tables = (block.cells for block in self._source.blocks(CHUNK_ROWS, Counter()))
        return passthrough.number_types(tables, unread, self._conventions.decimal) if unread else {}

    def _learn_column(self, block: Block, column: Column) -> Column:
        column = _with_codes(column, [code for code in self._common_codes if code_number(code) is None])
        with self._locating_errors(block, column):
            cells = self._cells(block, column)
            kind = column.kind or convert.infer_kind(cells, column)
            if kind == NUMBER:  # Traces stay out of the range, which decides whether T is one.
                column = replace(column, unit=convert.infer_unit(cells))
                values = self._convert(block, _with_codes(column, TRACES), kind)
                numbers = self._learn_range(values, replace(column, kind=kind, span=None))
                is_dated = column.kind is None and not column.unit and units.holds_day_counts(numbers)
                return replace(numbers, kind=DATE, span=None, zone="") if is_dated else numbers
            column = self._with_common_codes(replace(column, kind=kind))
            return replace(column, zone=convert.infer_zone(cells, column)) if kind == DATE else column

    def _learn_range(self, values: Array, column: Column) -> Column:
        if self._common_codes:  # Neither a wild value nor another code may make one of these look true.
            others = values[np.isfinite(values) & ~is_coded(values, column)]
            while found := find_code(others, column):
                others = others[others != found[0]]
                column = _with_codes(column, [c for c in self._common_codes if code_number(c) == found[0]])
            others = others[~is_coded(others, _with_codes(column, self._common_codes))]
            column = replace(self._with_common_codes(replace(column, span=_span(others))), span=None)
        values = np.where(is_coded(values, column), np.nan, values)
        _check_numbers(values, column, find_code(values[np.isfinite(values)], column))
        values = values[~np.isnan(values)]
        column = replace(column, span=_span(values))
        units.check_degrees(values, column)
        return column

    def _with_common_codes(self, column: Column) -> Column:
        """Add the codes given for all columns, unless one could be a true value of this one."""
        codes = []
        for code in self._common_codes:
            number = code_number(code)
            if number is None or column.kind == DATE:
                codes.append(code)
            elif column.kind == NUMBER and number not in map(code_number, column.codes):
                if not is_far(number, column):
                    raise ValueError(
                        f"--missing {code} is given for all columns, but {code} could be a true value of "
                        f"{column.name!r}; name each column that it is for, as in --missing COLUMN={code}"
                    )
                codes.append(code)
        return _with_codes(column, codes)


def with_labels(column: Column, values: pd.Series) -> Column:
    """The column, knowing the labels among these of its values and no others."""
    if column.kind != CATEGORY:
        return column
    return replace(column, labels=tuple(sorted(values.dropna().unique())))


def _open(path: Path, wanted: list[Column], options: ReadOptions, likely: Sequence[str]) -> Source:
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if options.estimate or options.is_trajectory:
        from coverfold.io.trajectories import TrajectorySource

        return TrajectorySource(options.estimate, path) if options.estimate else TrajectorySource(path, None)
    if path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
        return ParquetSource(path)
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file")
    if path.suffix.lower() in NETCDF_SUFFIXES:
        return NetcdfSource(path, wanted)
    if path.suffix.lower() in (".zip", ".xz", ".7z", ".tar", ".tgz"):
        raise ValueError(f"{path} is an archive; unpack it first")
    source = WorkbookSource if path.suffix.lower() in WORKBOOK_SUFFIXES else TextSource
    return source(path, wanted, options, likely)


def _with_codes(column: Column, codes: Iterable[str]) -> Column:
    return replace(column, codes=tuple(dict.fromkeys([*column.codes, *codes])))


def _span(values: Array) -> tuple[float, float] | None:
    return (float(values.min()), float(values.max())) if len(values) else None


def _check_numbers(values: Array, column: Column, found: Code | None) -> None:
    """Refuse infinity, an angle beyond two turns, and a code that was not declared."""
    if (wrong := np.isinf(values) | (abs(values) > (2 * column.period or np.inf))).any():
        row = int(wrong.argmax())
        if np.isinf(values[row]):
            raise InputError(f"{values[row]} is not a finite number; correct it, or empty the cell", row)
        code = code_text(float(values[row]))
        raise InputError(
            f"{code} is more than two periods ({column.period:g}) from zero; check the period, or "
            f"give {missing_option(column.name, code)} if it means no value",
            row,
        )
    if found and (values == found[0]).any():
        value, span = found
        rest = "the others run from {:g} to {:g}".format(*span) if span else "there is no other value"
        drop, keep = (missing_option(column.name, code) for code in (code_text(value), NO_CODE))
        raise InputError(
            f"{code_text(value)} looks like a code, as {rest}; give {drop} if it means no value, "
            f"or {keep} if it is true",
            int((values == value).argmax()),
        )
