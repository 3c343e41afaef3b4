"""Delimited and aligned text, plain or compressed."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from coverfold.io.cells import PADDING, is_measure
from coverfold.io.columns import ReadOptions, matches
from coverfold.io.layout import HEADER_WITHIN, LaidOutSource, block_of, header_merit
from coverfold.io.sources import Block

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "latin_1"]
_SEPARATORS = "\t;|, "  # In order of preference: a name may hold a comma, but hardly a tab.
_NO_SEPARATOR = "\x1f"
_ALIGNED_NAME = re.compile(r'"([^"]*)"|(\S+(?: [\[(][^\])]*[\])])?)')


class TextSource(LaidOutSource):
    """Arrow parses every block that is regular, and the `csv` module the others."""

    def __init__(self, path: Path, wanted: Sequence[str], options: ReadOptions) -> None:
        self._path = path
        with self._reading():
            self._encoding = options.encoding or _encoding(path)
        with self._open() as file:
            top = [line.lstrip("\ufeff") for line in islice(file, HEADER_WITHIN)]
        filled = [i for i, line in enumerate(top) if line.strip()]
        if not filled:
            raise ValueError(f"{path} is empty")
        if options.header:
            at = next((i for i in filled if not top[i].startswith("#")), filled[0])
            self._separator = options.separator or _separator(top[at], options.header)
            self._start, header = at, list(options.header)
        else:
            at = self._find_header(top, filled, wanted, options.separator)
            self._separator = options.separator or _separator(top[at], wanted)
            self._start, header = at + 1, _names(top[at], self._separator)
        self.place = self.where(at + 1)
        self._aligned = self._separator == " "
        self.presumed_decimal = "." if self._separator in (",", " ", _NO_SEPARATOR) else None
        above = [_split(line, self._separator) for line in top[: self._start]]
        self._line_length = int(np.median([len(line) for line in top[at:]]))
        self._survey(header, above, wanted, options.missing)

    def where(self, line: int) -> str:
        return f"{self._path}, line {line}"

    def _find_header(
        self, top: list[str], filled: list[int], wanted: Sequence[str], given: str | None
    ) -> int:
        """The first line that names the wanted columns, or else the one that comes nearest."""
        merits: dict[int, tuple[int, bool, float]] = {}
        for i in filled:
            if merits and not re.search(r"[^\W\d]", top[i]):
                continue
            separator = given or _separator(top[i], wanted)
            names = _names(top[i], separator)
            found, near = header_merit(names, wanted)
            fits = _heads(names, top[i + 1 : i + 9], separator)
            if found == len(wanted) and fits:
                return i
            merits[i] = (found, fits, near)
        return max(merits, key=merits.__getitem__)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, LookupError, UnicodeError, csv.Error) as error:
            raise ValueError(f"{self._path} cannot be read as a table: {error}") from None

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        with self._reading(), _bytes(self._path) as raw:
            yield io.TextIOWrapper(raw, self._encoding, errors="surrogateescape")

    def _raw_blocks(self, rows: int) -> Iterator[Block]:
        with self._open() as file:
            done = len(list(islice(file, self._start)))
            while text := file.read((rows - 1) * self._line_length) + file.readline():
                try:
                    data = text.encode()
                except UnicodeEncodeError as error:
                    place = self.where(done + 1 + text.count("\n", 0, error.start))
                    raise ValueError(f"{place}: the text is not {self._encoding}; give --encoding") from None
                count = data.count(b"\n") + (text[-1] != "\n")
                if text[-1] != "\n":
                    self._open_line = done + count
                cells = self._parse_regular(text, data, count)
                if cells is None:
                    lines = io.StringIO(text).readlines()
                    yield self._parse_any(lines, file, done)
                    count = len(lines)
                else:
                    yield Block(cells, done + 1 + np.arange(count), np.full(count, self._width))
                done += count

    def _parse_regular(self, text: str, data: bytes, count: int) -> pa.Table | None:
        """The cells, if every line is one row as wide as the header."""
        if '"' in text and (self._aligned or re.search(rf'(?m)(^|{re.escape(self._separator)}) +"', text)):
            return None
        names = [str(j) for j in range(self._width)]
        try:
            cells = pa.csv.read_csv(
                pa.BufferReader(_single_spaced(data) if self._aligned else data),
                pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pa.csv.ParseOptions(delimiter=self._separator, ignore_empty_lines=False),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if len(cells) != count or ('"' in text and text.count('"') % 2) or "\n" in cells[-1][-1].as_py():
            return None
        if any(pad in text for pad in PADDING if pad != self._separator):
            return pa.table([pc.utf8_trim(column, PADDING) for column in cells.columns], names)
        return cells

    def _parse_any(self, lines: list[str], file: TextIO, done: int) -> Block:
        """A quoted cell may run past the last of `lines`, which then grows."""

        def feed() -> Iterator[str]:
            yield from lines[:]
            for line in file:
                lines.append(line)
                yield line

        separator, rows, starts = self._separator, [], []
        reader = csv.reader(_tidied(feed(), separator), delimiter=separator, skipinitialspace=True)
        while (start := reader.line_num) < len(lines):
            try:
                rows.append([text.strip(PADDING) for text in next(reader)])
                if reader.line_num > start + 1 or any("\n" in text for text in rows[-1][-1:]):
                    record = _tidied(iter(lines[start : reader.line_num]), separator)
                    next(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                raise ValueError(
                    f"{self.where(done + start + 1)}: a quotation mark is never closed"
                ) from None
            starts.append(done + start + 1)
        return block_of(rows, starts, self._width)


def _bytes(path: Path) -> io.BufferedReader:
    codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}.get(path.suffix.lower())
    return io.BufferedReader(pa.input_stream(path.open("rb"), compression=codec), 2**20)


def _encoding(path: Path) -> str:
    """Judged on the first stretch that is not plain ASCII, however far down it lies."""
    with _bytes(path) as file:
        while (sample := file.read(2**16)) and sample.isascii():
            pass
        while not sample[-1:].isascii() and (rest := file.read(4)):  # End on a whole character.
            sample += rest
    fitting = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=np.inf)
    return min((name for match in fitting for name in match.could_be_from_charset), key=_ENCODINGS.index)


def _separator(line: str, wanted: Sequence[str]) -> str:
    if len(wanted) == 1 and matches(wanted[0], [line.strip().strip('"')]):
        return _NO_SEPARATOR
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    return sniffer.sniff(re.sub(r"\"[^\"]*\"|['\"]", "x", line.strip("\n")) + " ", _SEPARATORS).delimiter


def _heads(names: list[str], below: list[str], separator: str) -> bool:
    """Whether the lines below fit under these names. A legend names columns too, but is not as wide."""
    rows = [_split(line, separator) for line in below if not line.startswith("#")]
    data = [row for row in rows if any(map(is_measure, row))]
    if separator in (" ", _NO_SEPARATOR):
        return any(len(row) == len(names) and not row[0].endswith(",") for row in data)
    return not data or any(not any(row[len(names) :]) for row in data)


def _tidied(lines: Iterator[str], separator: str) -> Iterator[str]:
    """Aligned text without its margins."""
    return (line.replace("\t", " ").strip(" \n") + "\n" for line in lines) if separator == " " else lines


def _single_spaced(data: bytes) -> bytes:
    """Aligned text with one space between cells, and no margins."""
    codes = np.frombuffer(b"\n" + data.replace(b"\t", b" ").removesuffix(b"\n") + b"\n", np.uint8)
    after_gap = (codes[:-1] == ord(" ")) | (codes[:-1] == ord("\n"))
    return codes[1:][~(after_gap & (codes[1:] == ord(" ")))].tobytes().replace(b" \n", b"\n")


def _split(line: str, separator: str) -> list[str]:
    reader = csv.reader(
        _tidied(iter([line[:100_000]]), separator), delimiter=separator, skipinitialspace=True
    )
    return [text.strip(PADDING + "\n") for text in next(reader)]


def _names(line: str, separator: str) -> list[str]:
    line = re.sub(rf"^ *[#%]+(?![{_SEPARATORS[:-1]}]) *", "", line)
    if separator == " ":  # A unit in brackets belongs to the name before it.
        return [quoted or bare for quoted, bare in _ALIGNED_NAME.findall(line)] or [""]
    return _split(line, separator) or [""]
