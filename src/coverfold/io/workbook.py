"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from coverfold.io.cells import PADDING, numbers_in
from coverfold.io.columns import ReadOptions
from coverfold.io.layout import HEADER_WITHIN, LaidOutSource, block_of, header_merit
from coverfold.io.sources import Block

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class WorkbookSource(LaidOutSource):
    """The one sheet that holds the wanted columns. A sheet is read whole, as its format bounds its size."""

    def __init__(self, path: Path, wanted: Sequence[str], options: ReadOptions) -> None:
        try:
            with CalamineWorkbook.from_path(path) as book:
                if options.sheet not in (None, *book.sheet_names):
                    raise ValueError(f"{path} has no sheet {options.sheet!r}, only {book.sheet_names}")
                sheets = {
                    name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                        skip_empty_area=False
                    )
                    for name in ([options.sheet] if options.sheet else book.sheet_names)
                }
        except CalamineError as error:
            raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
        headers = {
            name: _find_header(rows, options.header or wanted) for name, rows in sheets.items() if rows
        }
        if not headers:
            raise ValueError(f"{path} is empty")
        full = [name for name, ((found, _), _) in headers.items() if options.header or found == len(wanted)]
        if len(full) > 1:
            raise ValueError(f"{path}: the sheets {full} all hold these columns; choose one with --sheet")
        sheet = max(headers, key=lambda name: headers[name][0])
        self._title, self._rows = f"{path}, sheet {sheet!r}", sheets[sheet]
        self._start = 0 if options.header else headers[sheet][1] + 1
        self.place = self.where(max(self._start, 1))
        above = [_texts(row) for row in self._rows[: self._start]]
        self._survey(options.header or above[-1], above, wanted, options.missing)

    def where(self, line: int) -> str:
        return f"{self._title}, row {line}"

    def _raw_blocks(self, rows: int) -> Iterator[Block]:
        for start in range(self._start, len(self._rows), rows):
            part = [_texts(row) for row in self._rows[start : start + rows]]
            yield block_of(part, range(start + 1, start + 1 + len(part)), self._width)


def _find_header(rows: list[list[Any]], wanted: Sequence[str]) -> tuple[tuple[int, float], int]:
    """The merit and position of the first row that names the wanted columns, or of the nearest."""
    best = ((-1, 0.0), 0)
    for i, row in enumerate(islice(rows, HEADER_WITHIN)):
        if (merit := header_merit(_texts(row), wanted)) > best[0]:
            best = (merit, i)
        if merit[0] == len(wanted):
            break
    return best


def _texts(row: list[Any]) -> list[str]:
    return [_number(value) if isinstance(value, float) else str(value).strip(PADDING) for value in row]


def _number(value: float) -> str:
    """A stored number is not ambiguous, so 1.234 becomes 1.2340."""
    text = repr(value).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and len(numbers_in(text)) > 1 else text
