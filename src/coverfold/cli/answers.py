"""What commands write: every row of an input beside its answer, and reports."""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from coverfold.cli.rows import Rows
from coverfold.cli.terminal import show
from coverfold.io.atomic import atomic_write
from coverfold.io.response import ResponseFormat
from coverfold.io.writers import CsvWriter, Writer, write_table


@contextmanager
def table_output(out: Path | None, inputs: Sequence[Path], *, json: bool) -> Iterator[Writer]:
    """The writer for `--out`, or CSV on standard output."""
    if out is not None:
        with write_table(out, inputs) as writer:
            yield writer
    elif json:
        raise ValueError("--json takes standard output, so the table needs --out")
    else:
        is_for_programs = hasattr(sys.stdout, "buffer") and not sys.stdout.isatty()
        yield CsvWriter(sys.stdout.buffer if is_for_programs else _Shown(), ExitStack())


def set_columns(response: ResponseFormat, sets: Any) -> pd.DataFrame:
    """A row for each set, in the user's own names and units."""
    layout, names = response.layout, response.layout.coordinate_names()
    frame = sets.to_frame(names)
    # The library has its own order for quaternions and frames, and the user's must come back.
    centres = {f"{name}_centre": column for name, column in response.readable(sets.centre).items()}
    centres |= {f"{own.name}_centre": own.read(sets.centre) for own in layout.derived()}
    in_kilometres = [] if layout.is_place else frame.filter(regex="(radius_km|area_km2)$").columns
    frame = frame.drop(columns=[*frame.columns[: len(names)], *in_kilometres])
    for place, (name, column) in enumerate(centres.items()):
        frame.insert(place, name, column)
    return frame


def write_answers(writer: Writer, rows: Rows, frame: pd.DataFrame, outlines: list[Any] | None = None) -> None:
    """`frame` and `outlines` answer the kept rows. The others get empty cells, and a `note` of the cause."""
    positions = np.full(len(rows.chunk), -1)
    positions[rows.kept] = np.arange(len(rows))
    taken = pa.array(positions, mask=positions < 0)
    added = {name: pa.array(column, from_pandas=True).take(taken) for name, column in frame.items()}
    added["note"] = pa.array(rows.notes(), pa.string())
    if outlines is not None:
        outlines = [outlines[position] if position >= 0 else None for position in positions]
    writer.write(added, rows.chunk.typed_cells() if writer.typed else rows.chunk.cells, outlines)


class _Shown(io.BytesIO):
    """Whole lines for a terminal, which must not obey what a cell holds."""

    def writelines(self, lines: Any) -> None:
        show(b"".join(lines).decode().removesuffix("\n"))


def outlines_of(sets: Any) -> list[Any]:
    """Each set's GeoJSON geometry."""
    return [feature["geometry"] for feature in sets.to_geojson()["features"]]


def write_report(path: Path, result: Any, title: str, response: ResponseFormat) -> None:
    """An evaluation's page, with pictures that are labelled by the response's columns."""
    from coverfold.plots.report import report_page

    page = report_page(result, title=title, names=response.layout.coordinate_names())
    with atomic_write(path) as file:
        file.write(page.encode(errors="backslashreplace"))
