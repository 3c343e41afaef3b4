"""Delimited and aligned text, plain or compressed."""

import codecs
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from coverfold.inputs.cells import is_quantity
from coverfold.io.columns import Column, ReadOptions, matches
from coverfold.io.delimited import ALIGNED, OpenQuote, parse, record_at, split
from coverfold.io.layout import HEADER_WITHIN, FormattedSource, header_score, lacks_header
from coverfold.io.sources import Block, reading_as

_SEPARATORS = "\t;|, "  # In order of preference: a name may hold a comma, but hardly a tab.
_NO_SEPARATOR = "\x1f"
_ALIGNED_NAME = re.compile(r'"([^"]*)"|(\S+(?: [\[(][^\])]*[\])])?)')
_CONTROL = re.compile("[\x01-\x08\x0e-\x19]")
_LONGEST_CELL = 2**24  # characters
_AS_1252 = "coverfold.windows-1252"


class TextSource(FormattedSource):
    """The header and the separator are found at the top, and the rest is streamed."""

    def __init__(
        self, path: Path, columns: Sequence[Column], options: ReadOptions, likely: Sequence[str] = ()
    ) -> None:
        self._path, wanted, earlier = path, [*(column.name for column in columns), *likely], options.earlier
        with reading_as("a table", path, OSError):
            self._encoding = options.encoding or _encoding(path, earlier.encoding)
        self._given, self._separators = options.separator, (earlier.separator or "") + _SEPARATORS
        top = self._top()
        text, marks = "".join(top), options.separator or self._separators
        # A record is the row that would start on a line. A quoted cell can make it span several lines.
        records = [record_at(text, start, marks) for start in accumulate(map(len, top[:-1]), initial=0)]
        filled = [i for i, line in enumerate(top) if line.strip()]
        if not filled:
            raise ValueError(f"{path} is empty")
        first = next((i for i in filled if not top[i].startswith("#")), filled[0])
        header = list(options.header)
        if not header:
            at = self._find_header(records, filled, wanted)
            self._separator = self._separator_of(records[at], wanted)
            self._start = at + records[at].removesuffix("\n").count("\n") + 1
            header = _names(records[at], self._separator)
        if options.header or lacks_header(
            header, split(records[first], self._separator_of(records[first], ())), wanted, earlier.header
        ):
            header, at, self._start = list(options.header or earlier.header), first, first
            self._separator = self._separator_of(records[at], header)
        self.place = self.where(at + 1)
        self._aligned = self._separator == ALIGNED
        self.presumed_decimal = "." if self._separator in (",", ALIGNED, _NO_SEPARATOR) else None
        above = [split(line, self._separator) for line in [*top[:at], *records[at : self._start][:1]]]
        self._line_length = int(np.median([len(line) for line in top[at:]]))
        self._learn_layout(header, above, columns, options.missing)

    def where(self, line: int) -> str:
        return f"{self._path}, line {line}"

    def _top(self) -> list[str]:
        """The lines among which the header may be. A binary file is refused."""
        with self._open("replace") as file:
            sample = file.read(2**16)
        separators = set(self._given or self._separators)
        controls = sum(character not in separators for character in _CONTROL.findall(sample))
        if sample and 100 * controls >= len(sample.replace("\0", "")):
            raise ValueError(
                f"{self._path} is a binary file, not text; a workbook, a Parquet file or compressed text "
                "is read if its name ends as it should, such as in .xlsx, .parquet or .gz"
            )
        with self._open("replace") as file:
            return [line.lstrip("\ufeff") for line in islice(file, HEADER_WITHIN)]

    def _separator_of(self, record: str, wanted: Sequence[str]) -> str:
        if self._given:
            return self._given
        if len(wanted) == 1 and matches(wanted[0], [record.strip().strip('"')]):
            return _NO_SEPARATOR
        unquoted = re.sub(r'"[^"]*"', "", record)
        return next((mark for mark in self._separators if mark in unquoted), ALIGNED)

    def _find_header(self, records: list[str], filled: list[int], wanted: Sequence[str]) -> int:
        """The first line that names the wanted columns, or else the one that comes nearest."""
        scores: dict[int, tuple[int, bool, float]] = {}
        cells = cache(split)
        for i in filled:
            if scores and not re.search(r"[^\W\d]", records[i]):
                continue
            separator = self._separator_of(records[i], wanted)
            names = _names(records[i], separator, cells)
            found, near = header_score(names, wanted)
            rows = [cells(row, separator) for row in _below(records, i) if not row.startswith("#")]
            fits = _fits_rows(names, rows, separator)
            if found == len(wanted) and fits:
                return i
            scores[i] = (found, fits, near)
        return max(scores, key=scores.__getitem__)

    @contextmanager
    def _open(self, errors: str = "surrogateescape") -> Iterator[TextIO]:
        with reading_as("a table", self._path, OSError, LookupError, UnicodeError), _bytes(self._path) as raw:
            yield io.TextIOWrapper(raw, self._encoding or "utf-8", errors if self._encoding else _AS_1252)

    def _raw_blocks(self, rows: int) -> Iterator[Block]:
        with self._open() as file:
            done = len(list(islice(file, self._start)))
            while text := file.read((rows - 1) * self._line_length) + file.readline():
                block, count = self._parse(text, file, done)
                yield replace(block, lines=done + block.lines)
                done += count

    def _parse(self, text: str, file: TextIO, done: int) -> tuple[Block, int]:
        """A quoted cell may run past the end of `text`, which then grows."""
        while True:
            try:
                block, count = parse(text, self._separator, self._width)
            except UnicodeEncodeError as error:
                place = self.where(done + 1 + error.object.count("\n", 0, error.start))
                raise ValueError(f"{place}: the text is not {self._encoding}; give --encoding") from None
            except OpenQuote as quote:
                rest, place = text.split("\n", quote.line - 1)[-1], self.where(done + quote.line)
                if quote.at_end and len(rest) > _LONGEST_CELL:
                    raise ValueError(f"{place}: {quote} within {_LONGEST_CELL:,} characters") from None
                if not (more := quote.at_end and file.read(len(rest)) + file.readline()):
                    raise ValueError(f"{place}: {quote}") from None
                text += more
            else:
                if text[-1] != "\n":
                    self._unfinished_line = done + count
                return block, count


def _bytes(path: Path) -> io.BufferedReader:
    codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}.get(path.suffix.lower())
    return io.BufferedReader(pa.input_stream(path.open("rb"), compression=codec), 2**20)


def _encoding(path: Path, earlier: str | None) -> str | None:
    """`None` stands for the default: UTF-8, with any other byte read as Windows-1252."""
    with _bytes(path) as file:
        if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        # A code page that was named for the fit's file does not overrule a file that is all UTF-8.
        is_code_page = earlier and "utf" not in earlier.lower()
        is_needed = is_code_page and any(row.decode(errors="ignore").encode() != row for row in file)
        return earlier if is_needed else None


def _as_windows_1252(error: Any) -> tuple[str, int]:
    """Read one byte that is not UTF-8. The five that Windows leaves undefined are read as Latin-1."""
    byte = error.object[error.start]
    return bytes([byte]).decode("cp1252", "ignore") or chr(byte), error.start + 1


codecs.register_error(_AS_1252, _as_windows_1252)


def _below(records: list[str], i: int) -> Iterator[str]:
    """The next few rows."""
    for _ in range(8):
        if (i := i + max(records[i].count("\n"), 1)) >= len(records):
            return
        yield records[i]


def _fits_rows(names: list[str], rows: list[list[str]], separator: str) -> bool:
    """Whether the rows below fit under these names. A legend names columns too, but is not as wide."""
    data = [row for row in rows if any(map(is_quantity, row))]
    if separator in (ALIGNED, _NO_SEPARATOR):
        return any(len(row) == len(names) and not row[0].endswith(",") for row in data)
    return not data or any(not any(row[len(names) :]) for row in data)


def _names(record: str, separator: str, cells: Callable[[str, str], list[str]] = split) -> list[str]:
    """The names in a header, which may be marked as a comment."""
    record = re.sub(rf"^ *[#%]+(?![{_SEPARATORS[:-1]}]) *", "", record)
    if separator == ALIGNED:  # A unit in brackets belongs to the name before it.
        return [quoted or bare for quoted, bare in _ALIGNED_NAME.findall(record)] or [""]
    return cells(record, separator)
