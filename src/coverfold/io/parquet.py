"""A Parquet file, or a folder of them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from coverfold.io.sources import CELLS_AT_ONCE, Block, Source, reading_as

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_DASK_INDEX = "__null_dask_index__"  # It only counts the rows of each part.
_UNNAMED_INDEX = re.compile(r"__index_level_(\d+)__")


class ParquetSource(Source):
    """Files come in natural order (part.2 before part.10), and folders named key=value add a column."""

    typed = True

    def __init__(self, path: Path) -> None:
        self.place = str(path)
        files = [path] if path.is_file() else sorted(_parquet_files(path), key=_natural_order)
        if not files:
            raise ValueError(f"the folder {path} holds no Parquet files")
        pa.array(pd.array([], "period[D]"))  # This registers pandas' own types with Arrow.
        self._parts = [(file, _keys(file.relative_to(path))) for file in files]
        schemas, lengths = [], [0]
        with reading_as("Parquet", path, pa.ArrowException, OSError):
            for file in files:
                with pq.ParquetFile(file) as part:
                    schemas.append(pa.schema(map(_plain_field, part.schema_arrow)))
                    lengths.append(part.metadata.num_rows)
            schema = pa.unify_schemas(schemas, promote_options="permissive")
        # Some writers keep the key in the files too, where it still has its type.
        for name in dict.fromkeys(name for _, keys in self._parts for name in keys):
            if name not in schema.names:
                schema = schema.append(pa.field(name, _key_type([keys.get(name) for _, keys in self._parts])))
        self._starts = np.cumsum(lengths)
        self._schema = pa.schema(field for field in schema if field.name != _DASK_INDEX)
        self.names = [_name(name, schema.names) for name in self._schema.names]

    def blocks(self, rows: int, passed_over: Counter[str]) -> Iterator[Block]:
        rows, done = min(rows, CELLS_AT_ONCE // len(self.names) + 1), 0
        for path, keys in self._parts:
            with (
                reading_as("Parquet", path, pa.ArrowException, OSError),
                pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file,
            ):
                for batch in file.iter_batches(rows, use_threads=False):
                    columns = [_column(batch, field, keys.get(field.name)) for field in self._schema]
                    yield self._block(pa.table(columns, self._schema.names), done)
                    done += len(batch)
        if not done:
            yield self._block(self._schema.empty_table(), 0)

    def where(self, line: int) -> str:
        part = int(np.searchsorted(self._starts, line)) - 1
        return f"{self._parts[part][0]}, row {line - self._starts[part]}"

    def _block(self, cells: pa.Table, done: int) -> Block:
        lines = done + 1 + np.arange(len(cells))
        return Block(cells.rename_columns(self.names), lines, np.full(len(cells), len(self.names)))


def _parquet_files(folder: Path) -> Iterator[Path]:
    for file in folder.rglob("*"):
        hidden = any(part[0] in "._" and "=" not in part for part in file.relative_to(folder).parts)
        if file.is_file() and not hidden and file.suffix.lower() in (*PARQUET_SUFFIXES, ""):
            yield file


def _natural_order(file: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(file))]


def _keys(file: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in file.parts[:-1] if "=" in folder)
    return {unquote(name): None if value == _NO_KEY else unquote(value) for name, value in pairs}


def _key_type(keys: list[str | None]) -> pa.DataType:
    """Whole numbers, unless that would change how one is written, as it would 03772."""
    is_whole = all(key is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key) for key in keys)
    return pa.int64() if is_whole else pa.string()


def _column(batch: pa.RecordBatch, field: pa.Field, key: str | None) -> pa.Array:
    """A file's own column, or else its folder's key on every row."""
    if field.name not in batch.schema.names:
        return pa.repeat(pa.scalar(None, field.type) if key is None else key, len(batch)).cast(field.type)
    if not _is_pandas_type((cells := batch[field.name]).type):
        return cells.cast(field.type)
    values = cells.to_pandas()
    return pa.array(values.astype(str).to_numpy(object), pa.string(), mask=values.isna().to_numpy())


def _name(name: str, names: list[str]) -> str:
    """An index without a name is called what pandas' `reset_index` would call it."""
    if not (level := _UNNAMED_INDEX.fullmatch(name)):
        return name
    is_alone = sum(bool(_UNNAMED_INDEX.fullmatch(other)) for other in names) == 1
    choices = [*(["index"] if is_alone else []), f"level_{level[1]}", name]
    return next((choice for choice in choices if choice not in names), name)


def _is_pandas_type(kind: pa.DataType) -> bool:
    """A period is stored as a count from 1970 and an interval as a pair, which only pandas can spell."""
    return isinstance(kind, pa.ExtensionType) and kind.extension_name.startswith("pandas.")


def _plain_field(field: pa.Field) -> pa.Field:
    return pa.field(field.name, pa.string() if _is_pandas_type(field.type) else field.type)
