"""`coverfold fit`: from a table to a model file."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from coverfold.cli.options import (
    AS_FOUND,
    FOREST,
    NOTHING_NAMED,
    Jobs,
    Method,
    Reading,
    Scheduler,
    Seed,
    Variables,
)
from coverfold.cli.terminal import conclude, progress
from coverfold.compute.words import counted

EXAMPLES = """
    coverfold fit station.csv --manifold cylinder --period 360 \\
        --response drct sknt --covariates tmpf alti --out wind.model
    coverfold fit storms.csv --manifold sphere --groups storm \\
        --response lat_24h lon_24h --covariates lat lon --out track.model
    coverfold fit forecasts.csv --manifold circle --period 360 \\
        --response observed --predicted forecast --out forecast.model
    coverfold fit ensemble.csv --response obs --members 'm*' --out ensemble.model
    coverfold fit groundtruth.txt --estimate tracked.txt --out pose.model
"""


def fit(
    file: Path,
    /,
    *,
    variables: Variables = NOTHING_NAMED,
    out: Annotated[Path, Parameter(metavar="MODEL")],
    json: bool = False,
    seed: Seed = 0,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    method: Method = FOREST,
    reading: Reading = AS_FOUND,
) -> None:
    """Learn prediction sets from a table, and save the model.

    Parameters
    ----------
    file
        CSV or other text, a workbook, NetCDF, or a Parquet file or folder.
    out
        The model file to write.
    json
        Print the counts of rows used and skipped as JSON.
    """
    from coverfold.cli.training import fit_table, of_trajectories
    from coverfold.compute.cluster import connect
    from coverfold.io.atomic import check_output

    inputs = [file]
    if reading.estimate:
        variables, method = of_trajectories(variables, method)
        inputs.append(reading.estimate)
    method.check()
    check_output(out, inputs)
    with connect(scheduler), progress("Fitting"):
        model, table, rows = fit_table(file, variables, method, reading, seed, jobs)
        model.save(out, inputs)

    done = f"Fitted on {counted(len(rows), 'row')}, and saved to {out}."
    conclude(len(rows), rows.skipped, table.passed_over, {} if json else done)
