"""What 1.234 and 01/02/2024 mean in one file, as shown by its cells that have only one reading."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coverfold.inputs.cells import numbers_in
from coverfold.io.columns import ReadOptions
from coverfold.io.convert import as_text
from coverfold.io.dates import DATE_ORDERS, read_dates
from coverfold.io.sources import Source

_ROWS = 4096


class Conventions:
    """Each answer comes from reading ahead from the top of the file, so it is the same for every chunk."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._options = source, options
        self.decimal, self.date_orders = cache(self._decimal), cache(self._date_orders)

    def _decimal(self, j: int) -> str | None:
        """The decimal mark of column `j`, by its own cells or else by all the others; `None` if unknown."""
        return self._options.decimal or self._find_decimal(j) or self._options.earlier.decimal

    def _date_orders(self, j: int) -> set[str]:
        """The orders of day, month and year that fit column `j`."""
        orders = {self._options.date_order} if self._options.date_order else self._find_orders(j)
        return orders & {self._options.earlier.date_order} or orders

    def _tables(self) -> Iterator[pa.Table]:
        return (block.cells for block in self._source.blocks(_ROWS, Counter()))

    def _find_decimal(self, j: int) -> str | None:
        for cells in self._tables():
            if own := _first_mark(cells.column(j)):
                return own
            marks = {_first_mark(column) for column in cells.columns if column.type == pa.string()} - {None}
            if self._source.presumed_decimal and not _any_comma(cells.column(j)):
                return None if marks == {","} else self._source.presumed_decimal
            if len(marks) == 1:
                return marks.pop()
        return None

    def _find_orders(self, j: int) -> set[str]:
        orders = set(DATE_ORDERS)
        for cells in self._tables():
            fits = ~np.isnat(read_dates(as_text(cells.column(j)))[0])
            for fit in dict.fromkeys(map(tuple, fits.T.tolist())):
                orders = orders & set(compress(DATE_ORDERS, fit)) or orders
                if len(orders) == 1:
                    return orders
        return orders


def _first_mark(cells: pa.ChunkedArray) -> str | None:
    text = as_text(cells)
    for cell in text.filter(pc.match_substring_regex(text, r"^[^a-zA-Z]*\d[.,]\d")).unique().to_pylist():
        if len(readings := numbers_in(cell)) == 1:
            return readings.popitem()[0]
    return None


def _any_comma(cells: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.match_substring(as_text(cells), ",")).as_py())
