"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import takewhile
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from coverfold.inputs.cells import PADDING, duration_text, numbers_in
from coverfold.io.columns import Column, ReadOptions
from coverfold.io.layout import HEADER_WITHIN, FormattedSource, header_score, lacks_header
from coverfold.io.sources import Block, block_of, reading_as
from coverfold.io.stray_cells import check_extent

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

Sheet = dict[int, list[Any]]  # The rows that hold anything, by number, each up to its last cell that does.


class WorkbookSource(FormattedSource):
    """The one sheet that holds the wanted columns. A sheet is read whole, as its format bounds its size."""

    def __init__(
        self, path: Path, columns: Sequence[Column], options: ReadOptions, likely: Sequence[str] = ()
    ) -> None:
        wanted, sheets = [*(column.name for column in columns), *likely], _read(path, options.sheet)
        headers = {
            name: _find_header(rows, options.header or wanted) for name, rows in sheets.items() if rows
        }
        if not headers:
            raise ValueError(f"{path} is empty")
        full = [name for name, ((found, _), _) in headers.items() if options.header or found == len(wanted)]
        if len(full) > 1:
            raise ValueError(f"{path}: the sheets {full} all hold these columns; choose one with --sheet")
        sheet = max(headers, key=lambda name: headers[name][0])
        self._title, rows, at = f"{path}, sheet {sheet!r}", sheets[sheet], headers[sheet][1]
        width = max(map(len, rows.values()))
        header, first = (_texts(row) + [""] * (width - len(row)) for row in (rows[at], rows[min(rows)]))
        earlier = options.earlier.header if len(headers) == 1 else ()
        if options.header or lacks_header(header, first, wanted, earlier):
            header, at = list(options.header or earlier), min(rows) - 1
        self._rows, self._numbers = rows, range(at + 1, max(rows) + 1)
        self.place = self.where(max(at, 1))
        self._learn_layout(
            header, [_texts(row) for i, row in rows.items() if i <= at], columns, options.missing
        )

    def where(self, line: int) -> str:
        return f"{self._title}, row {line}"

    def _raw_blocks(self, rows: int) -> Iterator[Block]:
        for start in range(0, len(self._numbers), rows):
            numbers = self._numbers[start : start + rows]
            block = block_of([_texts(self._rows.get(i, [])) for i in numbers], numbers, self._width)
            yield replace(block, widths=block.widths.clip(self._width))  # No row of a sheet ends early.


def _read(path: Path, sheet: str | None) -> dict[str, Sheet]:
    with reading_as("a workbook", path, CalamineError), CalamineWorkbook.from_path(path) as book:
        if sheet not in (None, *book.sheet_names):
            raise ValueError(f"{path} has no sheet {sheet!r}, only {book.sheet_names}")
        names = [sheet] if sheet else book.sheet_names
        check_extent(path, names)
        return {name: _filled(book.get_sheet_by_name(name, load_merged_cells=False)) for name in names}


def _filled(sheet: CalamineSheet) -> Sheet:
    rows, margin = {}, [""] * (sheet.start or (0, 0))[1]
    for number, row in enumerate(sheet.iter_rows(), 1):
        end = len(row) if row.count("") < len(row) else 0
        while end and isinstance(last := row[end - 1], str) and not last.strip(PADDING):
            end -= 1
        if end:
            rows[number] = margin + row[:end] if margin or end < len(row) else row
    return rows


def _find_header(rows: Sheet, wanted: Sequence[str]) -> tuple[tuple[int, float], int]:
    """The score and number of the first row that names the wanted columns, or of the nearest."""
    best = ((-1, 0.0), min(rows))
    for number in takewhile(lambda number: number <= HEADER_WITHIN, rows):
        if (score := header_score(_texts(rows[number]), wanted)) > best[0]:
            best = (score, number)
        if score[0] == len(wanted):
            break
    return best


def _texts(row: list[Any]) -> list[str]:
    return [_number(value) if isinstance(value, float) else _text(value) for value in row]


def _text(value: Any) -> str:
    return duration_text(value) if isinstance(value, timedelta) else str(value).strip(PADDING)


def _number(value: float) -> str:
    """A stored number as text. 1.234 is written 1.2340, so that it cannot be taken for 1234."""
    text = repr(value).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and len(numbers_in(text)) > 1 else text
