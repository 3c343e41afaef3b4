"""Files as blocks of cells, before any cell is given a meaning."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from coverfold.compute.arrays import Array

CELLS_AT_ONCE = 2**20  # A wide file gets fewer rows a block, so memory does not grow with its width.


@dataclass(frozen=True)
class Block:
    """Consecutive rows, with the line on which each starts and the number of cells that it had."""

    cells: pa.Table
    lines: Array
    widths: Array

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Any) -> Self:
        cells = self.cells[rows] if isinstance(rows, slice) else self.cells.filter(rows)
        return type(self)(cells, self.lines[rows], self.widths[rows])

    def take(self, rows: Array) -> Self:
        """The rows at these positions."""
        return type(self)(self.cells.take(rows), self.lines[rows], self.widths[rows])

    @classmethod
    def join(cls, *blocks: Self) -> Self:
        """The rows of all the blocks, in order."""
        return cls(
            pa.concat_tables(block.cells for block in blocks),
            np.concatenate([block.lines for block in blocks]),
            np.concatenate([block.widths for block in blocks]),
        )

    def row(self, i: int) -> tuple[str, ...]:
        """One row's cells."""
        return tuple(column[i].as_py() for column in self.cells.columns)


def block_of(rows: Sequence[Sequence[str]], lines: Iterable[int], width: int) -> Block:
    """Rows of any length, cut or padded to `width` cells."""
    columns = list(zip_longest(*(row[:width] for row in rows), fillvalue=""))
    columns += [("",) * len(rows)] * (width - len(columns))
    cells = pa.table({str(j): pa.array(column, pa.string()) for j, column in enumerate(columns)})
    widths = [len(row) if any(row[width:]) else min(len(row), width) for row in rows]
    return Block(cells, np.fromiter(lines, np.int64), np.array(widths, np.int64))


@contextmanager
def reading_as(kind: str, path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Name the file when a library fails on it with one of these errors."""
    try:
        yield
    except errors as error:
        raise ValueError(f"{path} cannot be read as {kind}: {error}") from None


class Source(ABC):
    """A table that can be read any number of times."""

    names: list[str]
    place: str  # How messages name the header.
    dimensions: tuple[str, ...] = ()  # If its rows run over those of an array
    typed = False  # The file says which cells are numbers and which are text.
    presumed_decimal: str | None = None  # The decimal mark, unless a cell near the top shows another

    @abstractmethod
    def blocks(self, rows: int, passed_over: Counter[str]) -> Iterator[Block]:
        """The data in at least one block, of about `rows` rows. Other lines are counted in `passed_over`."""

    @abstractmethod
    def where(self, line: int) -> str:
        """How messages name a line."""
