"""`coverfold predict`: every row of a table, with its prediction set in readable columns."""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coverfold.cli.numbers import NO_NUMBERS, NumberColumns
from coverfold.cli.options import AS_FOUND, Jobs, Level, Out, Reading, Scheduler
from coverfold.cli.terminal import by_cause, progress, say, say_left_out, show, show_json
from coverfold.compute.words import counted

if TYPE_CHECKING:
    from coverfold.cli.table_model import Question, TableModel

EXAMPLES = """
    coverfold predict wind.model tomorrow.csv --level 0.9 --out sets.csv
    coverfold predict wind.model tomorrow.csv --quantiles 0.1 0.9 --above 25
    coverfold predict track.model fixes.xlsx --out cones.geojson
    coverfold predict wind.model archive/ --out sets.parquet \\
        --scheduler tcp://127.0.0.1:8786
"""

_ROWS_AT_ONCE, _COSTLY_ROWS_AT_ONCE = 1024, 64


def predict(
    model: Path,
    file: Path,
    /,
    *,
    level: Level = 0.9,
    out: Out = None,
    json: bool = False,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    numbers: NumberColumns = NO_NUMBERS,
    reading: Reading = AS_FOUND,
) -> None:
    """Add to each row of a table the set in which its response will fall.

    Parameters
    ----------
    model
        A file that coverfold fit wrote.
    file
        A table with the model's covariates, of any length.
    level
        The share of responses that the sets should hold.
    out
        A .csv, .tsv, .parquet or .geojson file. Without it, CSV goes to standard output.
    json
        Print the counts of rows answered and skipped as JSON. It needs --out.
    """
    from coverfold.cli.answers import table_output, write_answers
    from coverfold.cli.rows import Rows, map_rows
    from coverfold.cli.table_model import TableModel
    from coverfold.compute.cluster import connect
    from coverfold.io.table import Table

    fitted = TableModel.load(model, jobs).reading(file, reading)
    numbers.chosen(fitted)  # It refuses a wrong name before any row is read.
    table = Table(file, fitted.columns_named(fitted.inputs), fitted.read_options(reading, fitted.inputs))
    answered, skipped = 0, Counter[str]()

    def tasks(size: int) -> Iterator[tuple[Rows, "Question"]]:
        for rows in fitted.stream(table, size):
            fitted.screen(rows)
            yield rows, fitted.question(rows)

    with (
        table_output(out, [model, file], json=json) as writer,
        connect(scheduler) as client,
        progress("Predicting", wanted=out is not None or not sys.stdout.isatty()) as advance,
    ):
        manifold = fitted.response.manifold
        writer.check_picture((manifold.step_manifold or manifold).picture)
        size = _rows_at_once(fitted, writer.needs_geometry)
        work = partial(_read_sets, fitted, level, numbers, writer.needs_geometry)
        for rows, (frame, outlines, is_outside) in map_rows(work, tasks(size), client):
            rows.remark(
                rows.unremarked(is_outside), "outside the data", "its set is larger, and not guaranteed"
            )
            write_answers(writer, rows, frame, outlines)
            answered, skipped = answered + len(rows), skipped + rows.skipped
            advance(len(rows.chunk))

    say_left_out(Counter(), table.passed_over)
    if skipped:
        say(f"Wrote {by_cause(skipped)} without a set.")
    if json:
        show_json(answered, skipped + table.passed_over)
    elif out:
        show(f"Wrote {counted(answered + skipped.total(), 'row')} to {out}.")


def _rows_at_once(model: "TableModel", outlined: bool) -> int:
    """Few where each set is costly, as an outline is or a volume past three dimensions."""
    from coverfold.io.table import CHUNK_ROWS

    if model.estimator.shares_sets and not outlined:
        return CHUNK_ROWS  # A set that rows share is measured once a chunk.
    return _COSTLY_ROWS_AT_ONCE if outlined or model.response.manifold.dim > 3 else _ROWS_AT_ONCE


def _read_sets(
    model: "TableModel", level: float, numbers: NumberColumns, outlined: bool, question: "Question"
) -> tuple[Any, ...]:
    """A frame with a row for each set, their GeoJSON geometries if `outlined`, and `outside_data`."""
    from coverfold.cli.answers import outlines_of, set_columns

    sets = model.estimator.predict_set(question[0], level, **question[1])
    frame = set_columns(model.response, sets)
    outlines = outlines_of(sets) if outlined else None
    return frame.assign(**numbers.read(model, level, question)), outlines, sets.outside_data
