"""Text as rows of cells. Arrow does all the parsing."""

import re
from collections import defaultdict
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from coverfold.inputs.cells import PADDING
from coverfold.io.sources import Block, block_of

ALIGNED = " "  # As a separator, it stands for any run of spaces and tabs.
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'


class OpenQuote(ValueError):
    """A quoted cell that is not closed. Its row starts on `line`."""

    def __init__(self, line: int, *, at_end: bool) -> None:
        super().__init__("a quotation mark is never closed")
        self.line, self.at_end = line, at_end  # At the end, more text may yet close it.


def parse(text: str, separator: str, width: int) -> tuple[Block, int]:
    """The rows of some whole lines, stripped and cut or padded to `width`, and the number of those lines."""
    # An empty line is added. It comes back as a row of its own unless an open quote swallows it.
    data = _unpadded(text if text.endswith("\n") else text + "\n", separator) + b"\n"
    cells, ragged = _read(data, separator, width)
    numbers = np.arange(len(cells) + len(ragged))
    block = Block(cells, np.delete(numbers, list(ragged)), np.full(len(cells), width))
    if ragged:
        rows = _ragged_rows(ragged, separator)
        block = Block.join(block, block_of(list(rows.values()), rows, width))
        block = block.take(np.argsort(block.lines))
    count, spans = data.count(b"\n") - 1, np.ones(len(numbers), np.int64)
    if len(numbers) <= count:
        breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in cells.columns)
        spans[np.delete(numbers, list(ragged))] += breaks
        spans[list(ragged)] += np.array([row.text.count("\n") for row in ragged.values()], np.int64)
        _check_quotes(text.split("\n"), spans.tolist(), separator, count)
    cells = block.cells
    if any(pad in text for pad in PADDING if pad != separator) or (separator in PADDING and '"' in text):
        cells = pa.table([pc.utf8_trim(column, PADDING) for column in cells.columns], cells.column_names)
    return Block(cells, np.cumsum(spans) - spans + 1, block.widths)[:-1], count


def split(record: str, separator: str) -> list[str]:
    """The stripped cells of one row, however many."""
    cells, ragged = _read(_unpadded(record.removesuffix("\n") + "\n", separator), separator, 1)
    row = _ragged_rows(ragged, separator)[0] if ragged else cells.column(0).to_pylist()
    return [text.strip(PADDING + "\n") for text in row]


def record_at(text: str, start: int, separators: str) -> str:
    """The line that begins at `start`, with any later lines that its quoted cells run into."""
    found = _record(separators).match(text, start)
    return found[0] if found else ""


@cache
def _record(separators: str) -> re.Pattern[str]:
    inside = rf"[^\n{re.escape(separators + PADDING)}]"
    return re.compile(rf'(?:[^"\n]++|(?<!{inside}){_QUOTED}(?!{inside})|")*+\n?')


def _check_quotes(lines: list[str], spans: list[int], separator: str, count: int) -> None:
    """Refuse a stray quotation mark, which would swallow the rows up to the next one or to the end."""
    start = 0
    for i, span in enumerate(spans):
        if i == len(spans) - 1 and start < count:
            raise OpenQuote(start + 1, at_end=True)
        if span > 1 and record_at(row := "\n".join(lines[start : start + span]), 0, separator) != row:
            raise OpenQuote(start + 1, at_end=False)
        start += span


def _read(data: bytes, separator: str, width: int) -> tuple[pa.Table, dict[int, pa.csv.InvalidRow]]:
    """The rows that have `width` cells, and the others under their positions among all rows."""
    names, ragged = [str(j) for j in range(width)], {}

    def set_aside(row: pa.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row
        return "skip"

    cells = pa.csv.read_csv(
        pa.BufferReader(data),
        pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return cells, ragged


def _ragged_rows(ragged: dict[int, pa.csv.InvalidRow], separator: str) -> dict[int, list[str]]:
    """The cells of rows that have the wrong width. Arrow reads one width at a time."""
    positions, rows = defaultdict(list), {}
    for i, row in ragged.items():
        positions[row.actual_columns].append(i)
    for width, group in positions.items():
        cells, _ = _read("".join(ragged[i].text + "\n" for i in group).encode(), separator, width)
        for i, *texts in zip(group, *cells.to_pydict().values(), strict=True):
            rows[i] = [text.strip(PADDING) for text in texts]
    return rows


def _unpadded(text: str, separator: str) -> bytes:
    """Without the spaces that would hide an opening quote from Arrow, or make cells in aligned text."""
    if separator != ALIGNED:
        if ' "' in text or '\ufeff"' in text:
            text = re.sub(rf'(?m)(^|{re.escape(separator)})[ \ufeff]*({_QUOTED}|")', r"\1\2", text)
        return text.encode()
    data = b"\n" + text.replace("\t", " ").encode()
    codes = np.frombuffer(data, np.uint8)
    spaces = codes == ord(" ")
    for cell in re.finditer(rf"(?<=[ \n]){_QUOTED}".encode(), data) if '"' in text else ():
        spaces[cell.start() : cell.end()] = False
    after_gap = spaces[:-1] | (codes[:-1] == ord("\n"))
    return codes[1:][~(after_gap & spaces[1:])].tobytes().replace(b" \n", b"\n")
