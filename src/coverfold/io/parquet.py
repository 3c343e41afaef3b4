"""A Parquet file, or a folder of them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from coverfold.io.sources import CELLS_AT_ONCE, Block, Source

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


class ParquetSource(Source):
    """Files come in natural order (part.2 before part.10), and folders named key=value add a column."""

    def __init__(self, path: Path) -> None:
        self.place = str(path)
        files = [path] if path.is_file() else sorted(_parquet_files(path), key=_natural)
        if not files:
            raise ValueError(f"the folder {path} holds no Parquet files")
        try:
            partitioning = "hive" if path.is_dir() else None
            dataset = ds.dataset(
                list(map(str, files)), partitioning=partitioning, partition_base_dir=str(path)
            )
            parts = list(dataset.get_fragments())
            schemas = [*(part.physical_schema for part in parts), dataset.schema]
            schema = pa.unify_schemas(schemas, promote_options="permissive")
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
        self._parts = [(part.path, ds.get_partition_keys(part.partition_expression)) for part in parts]
        self._starts = np.cumsum([0, *(part.metadata.num_rows for part in parts)])
        # pandas stores its index under a name that starts with two underscores.
        self._schema = pa.schema(field for field in schema if not field.name.startswith("__"))
        self.names = self._schema.names

    def blocks(self, rows: int, passed_over: Counter[str]) -> Iterator[Block]:
        rows, done = min(rows, CELLS_AT_ONCE // len(self.names) + 1), 0
        for path, keys in self._parts:
            try:
                with pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
                    for batch in file.iter_batches(rows, use_threads=False):
                        columns = [
                            batch[field.name].cast(field.type)
                            if field.name in batch.schema.names
                            else pa.repeat(pa.scalar(keys.get(field.name), field.type), len(batch))
                            for field in self._schema
                        ]
                        yield self._block(pa.table(columns, schema=self._schema), done)
                        done += len(batch)
            except (pa.ArrowException, OSError) as error:
                raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
        if not done:
            yield self._block(self._schema.empty_table(), 0)

    def where(self, line: int) -> str:
        part = int(np.searchsorted(self._starts, line)) - 1
        return f"{self._parts[part][0]}, row {line - self._starts[part]}"

    def _block(self, cells: pa.Table, done: int) -> Block:
        return Block(cells, done + 1 + np.arange(len(cells)), np.full(len(cells), len(self.names)))


def _parquet_files(folder: Path) -> Iterator[Path]:
    for file in folder.rglob("*"):
        hidden = any(part[0] in "._" for part in file.relative_to(folder).parts)
        if file.is_file() and not hidden and file.suffix.lower() in (*PARQUET_SUFFIXES, ""):
            yield file


def _natural(file: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(file))]
