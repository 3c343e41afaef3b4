"""`coverfold check`: how often a model's sets hold the responses of a table."""

import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter
from cyclopts.validators import Number

from coverfold.cli.options import (
    AS_FOUND,
    Jobs,
    LaterGroups,
    LaterZero,
    Level,
    Name,
    Names,
    Reading,
    Report,
    Scheduler,
)
from coverfold.cli.terminal import conclude, progress

if TYPE_CHECKING:
    from coverfold.evaluation import Tally

EXAMPLES = """
    coverfold check wind.model next_year.csv --level 0.9 --report page.html
    coverfold check track.model storms.csv --groups storm --by wind_kt --json
"""


def check(
    model: Path,
    file: Path,
    /,
    *,
    level: Level = 0.9,
    json: bool = False,
    report: Report = None,
    by: Names = (),
    groups: LaterGroups = None,
    time: Name = None,
    zero: LaterZero = None,
    volume_rows: Annotated[int | None, Parameter(metavar="N", validator=Number(gte=1))] = None,
    scored_rows: Annotated[int | None, Parameter(metavar="N", validator=Number(gte=0))] = None,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Measure the coverage, size and scores of a model's sets, on rows that fit has not seen.

    Parameters
    ----------
    model
        A file that coverfold fit wrote.
    file
        A table with the model's covariates and response, of any length.
    level
        The share of responses that the sets should hold.
    json
        Print the counts of rows, the coverage, the mean volume and the scores as JSON.
    by
        Also give the coverage for each label, or each range, of these columns.
    time
        Dates or numbers by which to name the rows and any drift. By default, the dates that fit read.
    volume_rows
        How many rows' sets to measure: 500, or 20 past three dimensions. Coverage counts every row.
    scored_rows
        How many rows give the scores: 5,000 for one number, or else up to 1,000.
    """
    from coverfold.cli.answers import write_report
    from coverfold.cli.labelled import Labelled
    from coverfold.cli.rows import Rows, map_rows, require_rows
    from coverfold.cli.table_model import TableModel
    from coverfold.compute.cluster import connect
    from coverfold.evaluation.summary import summarise, volume_rows_for
    from coverfold.io.atomic import check_output

    if report:
        check_output(report, [model, file, *filter(None, [reading.estimate])])
    labelled = Labelled.open(file, TableModel.load(model, jobs), reading, zero, groups, time, by)
    fitted, response = labelled.model, labelled.model.response

    def tasks() -> Iterator[tuple[Rows, tuple[int, dict[str, Any]]]]:
        start = 0
        for rows in labelled.chunks():
            named = labelled.arguments(rows) | {"y": rows.points(response)}
            named |= {"by": rows.values(list(labelled.by)), "groups": rows.values(labelled.groups)}
            named |= {"time": rows.values(labelled.time), "row_numbers": rows.chunk.lines[rows.kept]}
            yield rows, (start, named)
            start += len(rows)

    tally, used, skipped = None, 0, Counter[str]()
    with connect(scheduler) as client, progress("Checking") as advance:
        for rows, part in map_rows(partial(_tally, fitted.estimator, level), tasks(), client):
            tally = tally.merge(part) if tally else part
            used, skipped = used + len(rows), skipped + rows.skipped
            advance(len(rows.chunk))
        require_rows(used, skipped, file)
        assert tally is not None
        evaluation = summarise(
            fitted.estimator,
            tally,
            volume_rows=volume_rows or volume_rows_for(response.manifold),
            scored_rows=scored_rows,
            readable=response.readable,
            is_place=response.layout.is_place,
        )
        if time and not evaluation.period and used > 1:
            message = f"the rows are not in the order of {time!r}; sort the file to see drift over time"
            warnings.warn(message, stacklevel=1)
        if report:
            write_report(report, evaluation, f"{model.name} on {file.name}", response)

    conclude(used, skipped, labelled.table.passed_over, evaluation.to_dict() if json else repr(evaluation))


def _tally(estimator: Any, level: float, task: tuple[Any, ...]) -> "Tally":
    from coverfold.evaluation import Tally, score_rows

    start, named = task
    return Tally.of(score_rows(estimator, confidence_level=level, **named), start)
