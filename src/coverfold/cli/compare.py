"""`coverfold compare`: which of several models does best on a table."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from coverfold.cli.options import (
    AS_FOUND,
    Jobs,
    LaterGroups,
    LaterZero,
    Level,
    Name,
    Reading,
    Scheduler,
)
from coverfold.cli.terminal import conclude, progress

EXAMPLES = """
    coverfold compare small.model large.model next_year.csv --time valid
    coverfold compare a.model b.model c.model storms.csv --groups storm --json
"""

Score = Literal["crps", "energy_score", "log_score", "interval_score", "volume"]


def compare(
    files: Annotated[list[Path], Parameter(name="MODELS... FILE")],
    /,
    *,
    score: Score | None = None,
    level: Level = 0.9,
    json: bool = False,
    groups: LaterGroups = None,
    time: Name = None,
    zero: LaterZero = None,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Rank models by a proper score, on rows that none of them has seen.

    Parameters
    ----------
    files
        Two or more files that coverfold fit wrote, and then a table with their covariates and response.
    score
        By default the CRPS or the energy score, or the sets' volume if some model has only sets.
    level
        The share of responses that the sets and intervals should hold.
    json
        Print the counts of rows and the ranking as JSON.
    time
        Dates or numbers; rows near in time may depend on each other. By default, the dates that fit read.
    """
    from coverfold.cli.contest import compare_on_table, load_models
    from coverfold.cli.labelled import Labelled
    from coverfold.compute.cluster import connect

    tables = {
        name: Labelled.open(files[-1], model, reading, zero, groups, time)
        for name, model in load_models(files[:-1], jobs).items()
    }
    with connect(scheduler) as client, progress("Scoring") as advance:
        result, skipped = compare_on_table(tables, score, level, client, advance)

    passed_over = next(iter(tables.values())).table.passed_over
    conclude(len(result.scores), skipped, passed_over, result.to_dict() if json else repr(result))
