"""`coverfold check`: how often a model's sets hold the responses of a table."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter
from cyclopts.validators import Number

from coverfold.cli.options import AS_FOUND, Jobs, Level, Name, Names, Reading, Scheduler, Zero
from coverfold.cli.terminal import progress, say_left_out, show, show_json

if TYPE_CHECKING:
    from coverfold.cli.table_model import TableModel
    from coverfold.evaluation import Evaluation, Tally
    from coverfold.io.table import Table

EXAMPLES = """
    coverfold check wind.model next_year.csv --level 0.9 --report page.html
    coverfold check track.model storms.csv --groups storm --by wind_kt --json
"""

_COSTLY_VOLUME_ROWS = 20


def check(
    model: Path,
    file: Path,
    /,
    *,
    level: Level = 0.9,
    json: bool = False,
    report: Annotated[Path | None, Parameter(metavar="PAGE")] = None,
    by: Names = (),
    groups: Name = None,
    zero: Zero = None,
    volume_rows: Annotated[int | None, Parameter(metavar="N", validator=Number(gte=1))] = None,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Measure the coverage and size of a model's sets, on rows that fit has not seen.

    Parameters
    ----------
    model
        A file that coverfold fit wrote.
    file
        A table with the model's covariates and response, of any length.
    level
        The share of responses that the sets should hold.
    json
        Print the counts of rows, the coverage and the mean volume as JSON.
    report
        Also write one self-contained HTML page, with pictures.
    by
        Also give the coverage for each label, or each range, of these columns.
    groups
        Rows that belong together, which widens the error bars. By default, the column given to fit.
    zero
        What a direction of 0 is, in a response that also has 360. By default, as given to fit.
    volume_rows
        How many rows' sets to measure: 500, or 20 past three dimensions. Coverage counts every row.
    jobs
        Threads; -1 is every core.
    scheduler
        Work on the Dask cluster at this address.
    """
    from coverfold.cli.rows import Rows, map_rows, require_rows
    from coverfold.cli.table_model import TableModel
    from coverfold.compute.cluster import connect
    from coverfold.io.atomic import atomic_write, check_output

    inputs = [model, file, *filter(None, [reading.estimate])]
    if report:
        check_output(report, inputs)
    fitted = TableModel.load(model, jobs)
    if zero:
        fitted = replace(fitted, response=replace(fitted.response, zero=zero))
    table, by, groups = _open(file, fitted, by, groups, reading)

    def tasks() -> Iterator[tuple[Rows, tuple[Any, ...]]]:
        start = 0
        for rows in map(Rows, table.chunks()):
            if not start:
                fitted.response.check_zeros(rows.chunk)
            rows.need_points(fitted.response)
            fitted.screen(rows)
            rows.need_cells(groups)
            if not start and fitted.was_fitted_on(rows):
                message = f"{file} starts with rows that the model was fitted on, which flatter its coverage"
                warnings.warn(message, stacklevel=1)
            first, named = fitted.question(rows)
            named["covariates"] = named.pop("X", None)
            named |= {"by": rows.values(list(by)), "groups": rows.values(groups)}
            named["row_numbers"] = rows.chunk.lines[rows.kept]
            yield rows, (start, first, rows.points(fitted.response), named)
            start += len(rows)

    tally, used, skipped = None, 0, Counter[str]()
    with connect(scheduler) as client, progress("Checking") as advance:
        for rows, part in map_rows(partial(_tally, fitted.estimator, level), tasks(), client):
            tally = tally.merge(part) if tally else part
            used, skipped = used + len(rows), skipped + rows.skipped
            advance(len(rows.chunk))
        require_rows(used, skipped, file)
        assert tally is not None
        evaluation = _summarise(fitted, tally, volume_rows)
        if report:
            from coverfold.plots.report import report_page

            names = fitted.response.layout.coordinate_names()
            page = report_page(evaluation, title=f"{model.name} on {file.name}", names=names)
            with atomic_write(report, inputs) as written:
                written.write(page.encode(errors="backslashreplace"))

    say_left_out(skipped, table.passed_over)
    if json:
        show_json(used, skipped + table.passed_over, evaluation.to_dict())
    else:
        show(repr(evaluation))


def _open(
    file: Path, model: "TableModel", by: tuple[str, ...], groups: str | None, reading: Reading
) -> tuple["Table", tuple[str, ...], str | None]:
    """The table, and the names under which it holds the columns of `by` and `groups`."""
    from coverfold.inputs.covariates import CATEGORY
    from coverfold.io.columns import Column, spelt_as
    from coverfold.io.table import Table

    known, needed = {column.name: column for column in model.columns}, [*model.response.names, *model.inputs]
    if groups is None and model.groups:
        plain = Table(file, needed, model.read_options(reading, needed))
        groups = model.groups if plain.offers(model.groups) else None
    groups = groups and spelt_as(groups, list(known))
    if groups:
        known.setdefault(groups, Column(groups, CATEGORY))
    by = tuple(dict.fromkeys(spelt_as(name, list(known)) for name in by))
    names = [*needed, *by, *([groups] if groups else [])]
    table = Table(file, [known.get(name, name) for name in names], model.read_options(reading, names))
    table.learn_top()
    return table, by, groups


def _summarise(model: "TableModel", tally: "Tally", volume_rows: int | None) -> "Evaluation":
    from coverfold.evaluation.summary import VOLUME_ROWS, summarise

    volume_rows = volume_rows or (_COSTLY_VOLUME_ROWS if model.has_costly_sets else VOLUME_ROWS)
    return summarise(model.estimator, tally, volume_rows=volume_rows, readable=model.response.readable)


def _tally(estimator: Any, level: float, task: tuple[Any, ...]) -> "Tally":
    from coverfold.evaluation import Tally, score_rows

    start, first, observed, named = task
    return Tally.of(score_rows(estimator, first, observed, level, **named), start)
