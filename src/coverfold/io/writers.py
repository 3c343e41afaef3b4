"""Tables written a chunk at a time, in the format that the file's extension names."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coverfold.io.atomic import StrPath, atomic_write
from coverfold.io.convert import cast_all, may_hold, spelt_durations
from coverfold.io.parquet import PARQUET_SUFFIXES

_NO_PLACES = "GeoJSON needs responses that are places on the globe; write .csv or .parquet"
_FORMULA = r"^[\s\x00]*[=+\-@＝＋－＠]|^[\t\r]"
_HARMLESS = r"^([+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?|-+)$"


class Writer(ABC):
    """Takes the chunks of one table. `typed` says whether the format tells numbers from text."""

    typed = True
    needs_geometry = False

    def __init__(self, file: BinaryIO, cleanup: ExitStack) -> None:
        self._file, self._cleanup = file, cleanup
        self._started = False

    def check_picture(self, picture: str) -> None:
        """Refuse a format of outlines, unless the responses' manifold is drawn on a globe."""
        if self.needs_geometry and picture != "globe":
            raise ValueError(_NO_PLACES)

    def write(
        self, added: Mapping[str, Any], cells: pa.Table | None = None, geometries: Sequence[Any] | None = None
    ) -> None:
        """Write the input's `cells`, if any, and then the `added` columns, in which NaN is an empty cell.

        GeoJSON takes one geometry a row: a mapping or `None`. An input column with the name
        of an added one gets `_input` appended.
        """
        columns: dict[str, Any] = {}
        own = [] if cells is None else list(zip(cells.column_names, cells.columns, strict=True))
        for name, column in own:
            if name in added or name in columns:
                while name in added or name in columns or name in dict(own):
                    name += "_input"
            columns[name] = column
        columns |= {name: pa.array(values, from_pandas=True) for name, values in added.items()}
        self._write(pa.table(columns), geometries)
        self._started = True

    @abstractmethod
    def _write(self, table: pa.Table, geometries: Sequence[Any] | None) -> None: ...


@contextmanager
def write_table(path: StrPath, inputs: Iterable[StrPath] = ()) -> Iterator[Writer]:
    """A writer whose file appears when the block ends well. It needs one chunk at least, even if empty."""
    if (make := _WRITERS.get(Path(path).suffix.lower())) is None:
        raise ValueError(
            f"cannot tell a format from the name {path}; end it in .csv, .tsv, .parquet or .geojson"
        )
    with atomic_write(path, inputs) as file, ExitStack() as cleanup:
        yield make(file, cleanup)


class CsvWriter(Writer):
    """Comma-separated UTF-8. It needs no closing, so it also suits a stream."""

    typed = False
    _separator = ","

    def _write(self, table: pa.Table, geometries: Sequence[Any] | None) -> None:
        if not self._started:
            self._write_rows([pa.array([name]) for name in table.column_names])
        if len(table):
            self._write_rows([column.combine_chunks() for column in table.columns])

    def _write_rows(self, columns: list[pa.Array]) -> None:
        lines = pc.binary_join_element_wise(*map(_csv_cells, columns), self._separator)
        if len(columns) == 1:  # An empty line would be no row.
            lines = pc.if_else(pc.equal(lines, ""), '""', lines)
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
        self._file.writelines([text.as_buffer(), b"\n"])


class _Tsv(CsvWriter):
    _separator = "\t"


class _Parquet(Writer):
    def _write(self, table: pa.Table, geometries: Sequence[Any] | None) -> None:
        if not self._started:
            # Only text can be untyped for being wholly missing, and each chunk has its own categories.
            self._schema = pa.schema((field.name, _plain(field.type)) for field in table.schema)
            self._parquet = self._cleanup.enter_context(pq.ParquetWriter(self._file, self._schema))
        self._parquet.write_table(table.cast(self._schema))


class _GeoJson(Writer):
    needs_geometry = True

    def __init__(self, file: BinaryIO, cleanup: ExitStack) -> None:
        super().__init__(file, cleanup)
        file.write(b'{"type": "FeatureCollection", "features": [')
        cleanup.callback(file.write, b"\n]}\n")
        self._before = "\n"

    def _write(self, table: pa.Table, geometries: Sequence[Any] | None) -> None:
        if geometries is None:
            raise ValueError(_NO_PLACES)
        table = pa.table(list(map(spelt_durations, table.columns)), table.column_names)
        for row, geometry in zip(table.to_pylist(), geometries, strict=True):
            feature = {"type": "Feature", "geometry": geometry, "properties": _finite(row)}
            text = json.dumps(feature, ensure_ascii=False, allow_nan=False, default=_jsonable)
            self._file.write((self._before + text).encode())
            self._before = ",\n"


def _csv_cells(column: pa.Array) -> pa.Array:
    """Quoted where needed, and with an apostrophe before what a spreadsheet would run as a formula."""
    try:
        text = spelt_durations(column).cast(pa.string()).fill_null("")
    except pa.ArrowException:  # Lists and bytes, from Parquet.
        text = pa.array(["" if value is None else str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return text
    if cast_all(text, pa.float64()) is not None and not may_hold(pa.chunked_array([text]), "iInN"):
        return text  # Plain numbers, without -inf or -nan.
    formula = pc.match_substring_regex(text, _FORMULA)
    if pc.any(formula).as_py():
        formula = pc.and_not(formula, pc.match_substring_regex(text, _HARMLESS))
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    special = pc.match_substring_regex(text, r'[",;\t\r\n]')
    if pc.any(special).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(special, quoted, text)
    return text


def _plain(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if pa.types.is_null(kind) else kind


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _jsonable(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


_WRITERS: dict[str, Callable[[BinaryIO, ExitStack], Writer]] = {
    ".csv": CsvWriter,
    ".tsv": _Tsv,
    ".geojson": _GeoJson,
    **dict.fromkeys(PARQUET_SUFFIXES, _Parquet),
}
