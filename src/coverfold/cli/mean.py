"""`coverfold mean`: the mean response at given points, with confidence intervals and a band."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from coverfold.cli.options import AS_FOUND, NOTHING_NAMED, Jobs, Level, Name, Out, Reading, Seed, Variables
from coverfold.cli.terminal import by_cause, progress, row_counts, say, say_left_out, show, show_json
from coverfold.compute.words import counted

if TYPE_CHECKING:
    from coverfold.io.response import ResponseFormat
    from coverfold.regions.region import GaussianRegion

EXAMPLES = """
    coverfold mean tests.csv --manifold euclidean --response strength \\
        --covariates cement water age --at mixes.csv
    coverfold mean station.csv --manifold circle --period 360 --response drct \\
        --covariates hour --periodic hour=24 --at hours.csv --out means.csv
"""

_MOST_POINTS = 10_000


def mean(
    file: Path,
    /,
    *,
    variables: Variables = NOTHING_NAMED,
    at: Annotated[Path, Parameter(metavar="POINTS")],
    groups: Name = None,
    time: Name = None,
    weights: Name = None,
    level: Level = 0.95,
    out: Out = None,
    json: bool = False,
    seed: Seed = 0,
    jobs: Jobs = -1,
    reading: Reading = AS_FOUND,
) -> None:
    """Estimate the mean response at given points, with confidence limits.

    The limits are for the mean. A new response varies far more: see fit and predict.

    Parameters
    ----------
    file
        A table. Rows in time order are noticed.
    at
        A table of the covariates at which to estimate, of up to 10,000 rows.
    groups
        Rows that may share their noise, such as a patient's.
    time
        Dates or numbers, for rows that are out of order or unevenly spaced.
    weights
        How much each row counts.
    level
        How often an interval should hold its mean, and the band all of them at once.
    out
        A .csv, .tsv or .parquet file. Without it, CSV goes to standard output.
    json
        Print the counts of rows used and skipped as JSON. It needs --out.
    """
    import numpy as np

    from coverfold.cli.answers import table_output, write_answers
    from coverfold.cli.rows import Rows, require_rows
    from coverfold.cli.training import periods_of, read_training
    from coverfold.compute.outcomes import attempt
    from coverfold.estimators.forest_regressor import ForestRegressor
    from coverfold.inputs.cells import CATEGORY
    from coverfold.io.columns import Column, spelt_as
    from coverfold.io.table import Table

    if reading.estimate:
        raise ValueError("--estimate applies to fit and check, and not to mean")
    response, covariates = variables.response_format(), variables.covariate_columns()
    if not (names := [column.name for column in covariates]):
        raise ValueError("give --covariates, the columns that the mean depends on")
    with table_output(out, [file, at], json=json) as writer:
        if writer.needs_geometry:
            raise ValueError("means have no outline for GeoJSON; write .csv or .parquet")
        stated = {"groups": groups, "time": time, "sample_weight": weights}
        stated = {role: spelt_as(name, names) for role, name in stated.items() if name}
        others = [
            Column(name, CATEGORY) if role == "groups" else Column(name)
            for role, name in stated.items()
            if name and name not in names
        ]
        table, rows = read_training(file, response, [*covariates, *others], reading)
        for name in stated.values():
            rows.need_cells(name)
        require_rows(len(rows), rows.skipped, file)
        if name := stated.get("time"):
            rows.require_times(name)

        # The codes that --missing gave are in the columns by now; a header and a sheet are FILE's own.
        options = replace(reading, missing=(), header=(), sheet=None).options(reading.options().to_remember())
        asked = Table(
            at, [column for column in rows.learnt(table.columns, names) if column.name in names], options
        )
        points = Rows(asked.whole(_MOST_POINTS))
        for column in asked.columns:
            if not rows.values(column.name).isna().any():
                points.need_cells(column.name)
            points.remark(points.has_new_label(column), f"new label in {column.name}", "its limits are wider")
        require_rows(len(points), points.skipped, at)

        manifold = response.stated_manifold
        model = ForestRegressor(
            manifold=manifold, periodic=periods_of(covariates), random_state=seed, n_jobs=jobs
        )
        fit = partial(model.fit, **{role: rows.values(name) for role, name in stated.items()})
        with progress("Estimating"):
            rows.result_of(attempt(fit, rows.values(names), rows.points(response)))
            region = points.result_of(attempt(model.confidence_region, points.values(names), level))
            frame = _frame(region, response)
        outside = np.isin(np.arange(len(points.chunk)), points.kept[region.diagnostics()["outside_data"]])
        points.remark(outside, "outside the data", "its limits may be too narrow")
        write_answers(writer, points, frame)

    say_left_out(rows.skipped, table.passed_over)
    if asked.passed_over:
        say(f"Passed over {by_cause(asked.passed_over, 'line')} of {at} that held no data.")
    if points.skipped:
        say(f"Wrote {by_cause(points.skipped)} without an estimate.")
    if json:
        at_counts = row_counts(len(points), points.skipped + asked.passed_over)
        show_json(len(rows), rows.skipped + table.passed_over, {"at": at_counts})
    elif out:
        show(f"Estimated {counted(len(points), 'mean')} from {counted(len(rows), 'row')}, and wrote {out}.")


def _frame(region: "GaussianRegion", response: "ResponseFormat") -> Any:
    """The estimates in the user's columns, and then their limits."""
    import pandas as pd

    means = response.layout.mean_columns(region.estimate)
    estimates = {f"{name}_mean": column for name, column in means.items()}
    axes = response.layout.tangent_axes()
    return pd.DataFrame(estimates | (_margins(region, axes) if axes else _limits(region, response)))


def _limits(region: "GaussianRegion", response: "ResponseFormat") -> dict[str, Any]:
    """Each coordinate's standard error, interval and band, in its own unit."""
    import numpy as np

    from coverfold.regions.region import in_coordinates

    every, names, flat = (
        region.manifold.coordinates,
        response.layout.coordinate_names(),
        in_coordinates(region),
    )
    shape = len(region), len(names)
    kinds = {"interval": flat.intervals().reshape(*shape, 2), "band": flat.band().reshape(*shape, 2)}
    columns = {}
    for j, (name, coordinate) in enumerate(zip(names, every, strict=True)):
        columns[f"{name}_standard_error"] = flat.standard_errors.reshape(shape)[:, j]
        for kind, limits in kinds.items():
            ends, (least, most), words = limits[:, j], coordinate.limits, ("low", "high")
            if coordinate.period:
                is_whole = np.diff(ends) >= coordinate.period
                arcs = (np.where(is_whole, 0, ends) - least) % coordinate.period + least
                ends, words = np.where(is_whole, (least, most), arcs), ("from", "to")
            for word, end in zip(words, np.clip(ends, least, most).T, strict=True):
                columns[f"{name}_{kind}_{word}"] = end
    return columns


def _margins(region: "GaussianRegion", axes: dict[str, float]) -> dict[str, Any]:
    """How far the mean may lie along each tangent axis, since one entry of a turn means nothing."""
    kinds = {
        "standard_error": region.standard_errors,
        "interval_margin": region.intervals()[..., 1],
        "band_margin": region.band()[..., 1],
    }
    return {
        f"{name}_{kind}": scale * sizes[:, j]
        for j, (name, scale) in enumerate(axes.items())
        for kind, sizes in kinds.items()
    }
