"""Finding the data among the titles, units, comments and footers of a text file or a sheet."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coverfold.inputs import cells as cell
from coverfold.inputs.cells import DATE, NUMBER
from coverfold.inputs.labels import spelling
from coverfold.io.columns import Column, distinct_names, likeness, locate, matches
from coverfold.io.sources import CELLS_AT_ONCE, Block, Source, block_of

HEADER_WITHIN = 2000  # lines
_SAMPLE_ROWS = 50
_ROWS_TO_TRUST_DECIMALS = 20  # rows
_LONGEST_FOOTER = 100
_SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|sum|mean|average|minimum|maximum|summe|gesamt|totaal|totale|summa)\W*|.*:",
    re.I,
)
_CAPTION = re.compile(r"[\w ]+: [^\W\d]{2}\D*$")  # Such as "Source: the survey"

Row = Sequence[str]


def header_score(row: Row, wanted: Sequence[str]) -> tuple[int, float]:
    """How many of the wanted columns a row names, and how nearly it names the others."""
    names = distinct_names(row)
    absent = [name for name in wanted if not matches(name, names)]
    words = [text for text in row if text and not cell.numbers_in(text)]
    return len(wanted) - len(absent), sum(max((likeness(a, b) for b in words), default=0) for a in absent)


def lacks_header(found: Row, first: Row, wanted: Sequence[str], earlier: Sequence[str]) -> bool:
    """Whether a file is laid out as the `earlier` one, which had no header.

    `found` is the row that is most like a header, and `first` is the first row.
    """
    if not earlier or header_score(found, wanted)[0] or header_score(first, earlier)[0]:
        return False
    return len(first) >= len(earlier) and not any(first[len(earlier) :]) and any(map(cell.is_quantity, first))


def _pattern(label: str) -> str:
    """A label without its case and numbers, so that Plot 7 and plot 299 match."""
    return re.sub(r"\d+", "0", spelling(label))


def _first_cell(row: Row) -> tuple[int, str]:
    return next(((j, text) for j, text in enumerate(row) if text), (0, ""))


def _decimals(number: str) -> int:
    """The number of characters after the decimal mark."""
    return len(re.sub(r"^.*[.,]|^[^.,]*$", "", number))


class FormattedSource(Source):
    """A table laid out for people to read, with lines that are not data.

    The layout is learnt from the top of the file, so the result does not depend on the size of the blocks.
    """

    _aligned = False  # Cells are told apart by spaces alone, so an empty one shifts the rest.
    _unfinished_line = 0  # The number of a last line that no line break ends, once it has been read.

    @abstractmethod
    def _raw_blocks(self, rows: int) -> Iterator[Block]:
        """Every line below the header, in `self._width` columns of stripped text."""

    def _learn_layout(
        self, header: Row, above: Sequence[Row], columns: Sequence[Column], missing: Sequence[str]
    ) -> None:
        """Learn from the first rows what data look like. `above` ends with the header as it is written."""
        wanted = [(locate(column.name, distinct_names(header), self.place), column) for column in columns]
        self._width = len(header)
        self._header_is_comment = (
            bool(above and above[-1]) and above[-1][0].startswith("#") and header[0] != "#"
        )
        self._missing_marks = {*cell.NO_VALUE, *cell.TRACES, *(entry.rpartition("=")[2] for entry in missing)}
        self._header_rows = {self._padded(row) for row in [*above, ()]}
        self._units: set[tuple[str, ...]] = set()
        rows: list[tuple[str, ...]] = []
        widths: list[int] = []
        for block in self._raw_blocks(_SAMPLE_ROWS):
            block = self._data_rows(block, Counter(), Counter())
            rows += map(block.row, range(len(block)))
            widths += block.widths.tolist()
            if len(rows) >= _SAMPLE_ROWS:
                break
        self._numeric = {j for j in range(self._width) if any(cell.is_quantity(row[j]) for row in rows)}
        self._read = {j for j, _ in wanted}
        self._read_numeric = {
            j for j, column in wanted if j in self._numeric or column.kind in (NUMBER, DATE)
        }
        self._fitted_labels = {(j, _pattern(label)) for j, column in wanted for label in column.labels}
        counts = Counter(
            label for row in rows if any(map(cell.is_quantity, row)) for label in self._labels_in(row)
        )
        self._labels = self._fitted_labels | {label for label, count in counts.items() if count > 1}
        self._units = set(takewhile(self._is_units, rows[:-1][:4]))
        # A separator at the end of the line makes no column.
        self._used_width = max(
            (j + 1 for row in [header, *rows] for j, text in enumerate(row) if text), default=1
        )
        self.names = distinct_names(header[: self._used_width])
        # Note what all complete lines have, to recognise a last line that was cut. The sample may end in it.
        whole = slice(len(self._units), min(len(rows) - 1, _SAMPLE_ROWS))
        self._least_width = min(widths[whole], default=0)
        is_read = self._width - 1 in self._read
        endings = [row[-1] for row in rows[whole] if is_read and cell.numbers_in(row[-1])]
        decimals = set(map(_decimals, endings))
        self._last_decimals = (
            decimals.pop() if len(decimals) == 1 and len(endings) >= _ROWS_TO_TRUST_DECIMALS else 0
        )

    def blocks(self, rows: int, passed_over: Counter[str]) -> Iterator[Block]:
        held, started = block_of([], [], self._width), False
        blank = Counter[str]()
        for raw in self._raw_blocks(min(rows, CELLS_AT_ONCE // self._width + 1)):
            block = Block.join(held, self._data_rows(raw, passed_over, blank))
            # Lines that look like a footer are held back, since they are data if data follow them.
            end = len(block)
            while end > max(0, len(block) - _LONGEST_FOOTER) and self._may_be_footer(block, end - 1):
                end -= 1
            held = block[end:]
            if end:
                started = True
                yield self._checked(block[:end])
        # A total occurs once, so the rows up to the last repeated label are data.
        starts = [_first_cell(held.row(i))[1] for i in range(len(held))]
        again = (i + 1 for i, text in enumerate(starts) if text[:1].isalnum() and starts.count(text) > 1)
        end = max(again, default=0)
        passed_over += Counter(footer=len(held) - end)
        if end or not started:
            yield self._checked(held[:end])

    def _padded(self, row: Row) -> tuple[str, ...]:
        return tuple(chain(row, [""] * self._width))[: self._width]

    def _data_rows(self, block: Block, passed_over: Counter[str], blank: Counter[str]) -> Block:
        """Drop empty rows, comments, units, and whatever repeats the lines above the data.

        Empty rows wait in `blank`, for those at the very end are not lines of the table.
        """
        known = self._header_rows | self._units
        suspect = np.ones(len(block), bool)
        for j, column in enumerate(block.cells.columns):
            suspect &= pc.is_in(column, pa.array({row[j] for row in known})).to_numpy()
            if not suspect.any():
                break
        suspect |= pc.starts_with(block.cells.column(0), "#").to_numpy()
        keep = ~suspect
        empty = np.zeros(len(block), bool)
        for i in np.flatnonzero(suspect).tolist():
            if not any(row := block.row(i)) and block.widths[i] <= self._width:
                empty[i] = True
            elif row in self._units:
                passed_over["units"] += 1
            elif row in known and any(row):
                passed_over["repeated header"] += 1
            elif self._is_comment(row, block.widths[i]):
                passed_over["comment"] += 1
            else:
                keep[i] = True
        end = int(np.flatnonzero(~empty).max(initial=-1)) + 1
        if end:
            passed_over += Counter(empty=blank.pop("empty", 0) + int(empty[:end].sum()))
        blank["empty"] += len(block) - end
        return block if keep.all() else block[keep]

    def _is_comment(self, row: Row, width: int) -> bool:
        """Whether a row is a comment, and not data that start with a label such as #12 or #N/A."""
        if not row[0].startswith("#") or row[0] in cell.NO_VALUE:
            return False
        full = (width == self._width or row[0][1:].isdigit()) and any(row[1:])
        return self._header_is_comment or not full or row[0][1:2] in ("", " ", "#")

    def _is_word(self, text: str) -> bool:
        """Whether a cell is text that could not stand in a column of numbers, angles or dates."""
        known = (
            text in self._missing_marks
            or text.lower() in cell.NO_DIRECTION
            or cell.turns_in(text) is not None
        )
        is_bound = text.startswith(("<", ">")) and cell.numbers_in(text[1:].lstrip("= "))
        return not (known or is_bound or cell.is_quantity(text))

    def _is_units(self, row: Row) -> bool:
        """Whether a row gives units: it has dashes, or words where later rows have numbers. 1 is a unit."""
        words = sum(self._is_word(row[j]) for j in self._numeric)
        numbers = [text for text in row if cell.is_quantity(text)]
        labelled = words == 1 and sum(map(self._is_word, row)) > 1
        if not any(text.strip("-") for text in row):
            return True
        if self._labels_in(row) & self._fitted_labels:
            return False
        return words > len(numbers) and set(numbers) <= {"1"} and not labelled

    def _labels_in(self, row: Row) -> set[tuple[int, str]]:
        words = ((j, text) for j, text in enumerate(row) if j not in self._numeric)
        return {(j, _pattern(text)) for j, text in words if text not in self._missing_marks}

    def _may_be_footer(self, block: Block, i: int) -> bool:
        """Whether a row is a total, or prose with nothing that a row of data would hold."""
        row = block.row(i)
        j, text = _first_cell(row)
        if self._width == 1 or not self._is_word(text) or self._labels_in(row) & self._labels:
            return False
        if _SUMMARY.fullmatch(text) or (j in self._numeric and text.lower() in ("min", "max")):
            return bool(self._numeric)
        numeric = self._numeric if self._aligned or block.widths[i] > self._width else self._read_numeric
        if block.widths[i] != self._width and (
            _CAPTION.match(text) or any(self._is_word(row[k]) for k in numeric)
        ):
            return True  # The separator cuts a sentence into pieces that do not fit the columns.
        if any(other and not self._is_word(other) for other in row):
            return False
        if any(row[k] for k in self._read - self._read_numeric - {j}) and block.widths[i] == self._width:
            return False
        prose = j in self._numeric or self._aligned or re.search(r"[\s:]|^\W", text)
        return bool(prose and self._numeric)

    def _is_cut(self, row: Row, width: int) -> bool:
        """Whether a row has fewer cells, or its last number fewer decimals, than all those at the top."""
        shortened = bool(cell.numbers_in(row[-1])) and _decimals(row[-1]) < self._last_decimals
        return width < self._least_width or shortened

    def _checked(self, block: Block) -> Block:
        """The block under the columns' names. A row that is cut short or has too many cells is refused."""
        if self._unfinished_line in block.lines[-1:] and self._is_cut(
            block.row(len(block) - 1), block.widths[-1]
        ):
            raise ValueError(
                f"{self.where(self._unfinished_line)}: the file seems to be cut short inside this line; "
                "remove the line, or end it with a line break if it is whole"
            )
        wrong = block.widths != self._width if self._aligned else block.widths > self._width
        widths = block.widths.copy()
        for j in range(self._used_width, self._width):
            filled = pc.not_equal(block.cells.column(j), "").to_numpy()
            wrong, widths = wrong | filled, np.where(filled, np.maximum(widths, j + 1), widths)
        if wrong.any():
            i = wrong.argmax()
            cause = (
                "between spaces no cell may be empty or hold a space"
                if self._aligned
                else "a cell that holds the separator must be in quotes"
            )
            raise ValueError(
                f"{self.where(block.lines[i])}: {widths[i]} cells, "
                f"but the header names {self._used_width}; {cause}"
            )
        return Block(
            block.cells.select(range(self._used_width)).rename_columns(self.names), block.lines, widths
        )
