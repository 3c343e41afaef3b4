"""`coverfold forecast` and `coverfold backtest`: sets for a series' future, and how they did in its past."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from coverfold.cli.options import (
    AS_FOUND,
    NOTHING_NAMED,
    UNTIMED,
    Jobs,
    Level,
    Out,
    Reading,
    Report,
    Scheduler,
    Seed,
    Timing,
    Variables,
)
from coverfold.cli.terminal import conclude, progress
from coverfold.compute.words import counted

FORECAST_EXAMPLES = """
    coverfold forecast buoy.txt --manifold cylinder --period 360 \\
        --response WDIR WSPD --time YY MM DD hh mm --leads 1h 6h \\
        --save buoy.model --picture wind.png
    coverfold forecast today.txt --model buoy.model --save buoy.model
    coverfold forecast storms.csv --manifold sphere --response lat lon \\
        --time time --series storm --leads 12h 24h 48h --out cones.geojson
"""
BACKTEST_EXAMPLES = """
    coverfold backtest station.csv --manifold cylinder --period 360 \\
        --response drct sknt --time valid --leads 1h 6h 24h --report page.html
    coverfold backtest gauges.csv --response level --time date --series gauge \\
        --leads 1D 3D --start 2022-01-01 --refit 180D --out past.parquet
"""


Saved = Annotated[Path | None, Parameter(metavar="MODEL")]


def forecast(
    file: Path,
    /,
    *,
    variables: Variables = NOTHING_NAMED,
    timing: Timing = UNTIMED,
    level: Level = 0.9,
    out: Out = None,
    picture: Annotated[Path | None, Parameter(metavar="IMAGE")] = None,
    model: Saved = None,
    save: Saved = None,
    json: bool = False,
    seed: Seed = 0,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Forecast each series from its last row: a set for every lead, and a tube for all of them.

    Parameters
    ----------
    file
        A table of one series or many, in any order. With --model, it needs only the new rows.
    level
        The share of responses that the sets should hold, and of whole paths that the tubes should.
    out
        A .csv, .tsv or .parquet file, or .geojson for places and their cones. Without it, CSV goes to standard output.
    picture
        Also draw the latest forecasts, up to six, in a .png, .svg or .pdf file.
    model
        Go on from a forecaster that --save wrote, and fit none.
    save
        Save the forecaster with all that it has seen. It may replace --model.
    json
        Print the counts of rows used and skipped, and of forecasts, as JSON. It needs --out.
    """  # noqa: E501
    from coverfold.cli.answers import table_output
    from coverfold.cli.forecast_output import check_picture, draw_latest, write_forecasts
    from coverfold.cli.series import Series
    from coverfold.compute.cluster import connect
    from coverfold.io.atomic import check_output

    inputs = [file, *filter(None, [model])]
    if save:
        check_output(save, [file, *filter(None, [out, picture])])
    if picture:
        check_picture(picture, inputs)
    with table_output(out, inputs, json=json) as writer, connect(scheduler) as client:
        series = Series.open(file, model, variables, timing, reading, seed, jobs)
        writer.check_picture(series.model.response.manifold.picture)
        with progress("Forecasting"):
            if not model:
                series.fit()
            elif save:
                series.ask("update")
            forecasts = series.ask("forecast", confidence_level=level)
        write_forecasts(writer, series.model, forecasts, client)
        if picture:
            draw_latest(picture, series, forecasts)
        if save:
            series.model.save(save, [file])

    done = f"Wrote {counted(len(forecasts), 'forecast')} to {out}." if out else ""
    conclude(series.used, series.skipped, series.passed_over, {"forecasts": len(forecasts)} if json else done)


def backtest(
    file: Path,
    /,
    *,
    variables: Variables = NOTHING_NAMED,
    timing: Timing = UNTIMED,
    start: Annotated[str | None, Parameter(metavar="TIME", allow_leading_hyphen=True)] = None,
    refit: Annotated[str | None, Parameter(metavar="INTERVAL")] = None,
    level: Level = 0.9,
    report: Report = None,
    out: Out = None,
    model: Saved = None,
    json: bool = False,
    seed: Seed = 0,
    jobs: Jobs = -1,
    scheduler: Scheduler = None,
    reading: Reading = AS_FOUND,
) -> None:
    """Forecast from every later row of a table, and judge each lead beside persistence and climatology.

    Parameters
    ----------
    file
        A table of one series or many, in any order.
    start
        The first time to forecast from, such as 2024-01-31T12:00. The fit has the rows before it. By default, the last quarter of the rows follow it.
    refit
        Fit again after each such interval, such as 30D.
    level
        The share of responses that the sets should hold, and of whole paths that the tubes should.
    out
        Also write every forecast, and what then happened, to a .csv, .tsv, .parquet or .geojson file.
    model
        Judge a forecaster that coverfold forecast --save wrote, on the rows that came after it.
    json
        Print the counts of rows, and the figures of each lead, as JSON.
    """  # noqa: E501
    from contextlib import nullcontext

    from coverfold.cli.answers import write_report
    from coverfold.cli.forecast_output import write_forecasts
    from coverfold.cli.series import Series
    from coverfold.compute.cluster import connect
    from coverfold.evaluation.backtests import evaluate_backtest
    from coverfold.evaluation.summary import volume_rows_for
    from coverfold.io.atomic import check_output
    from coverfold.io.writers import write_table

    inputs = [file, *filter(None, [model])]
    if report:
        check_output(report, inputs)
    with write_table(out, inputs) if out else nullcontext() as writer, connect(scheduler) as client:
        series = Series.open(file, model, variables, timing, reading, seed, jobs)
        if writer:
            writer.check_picture(series.model.response.manifold.picture)
        first, layout = series.start(start, is_fitted=bool(model)), series.model.response.layout
        with progress("Backtesting"):
            if not model:
                series.fit(before=first)
            forecasts = series.ask("backtest", start=first, confidence_level=level, refit=refit)
        if writer:
            write_forecasts(writer, series.model, forecasts, client, is_judged=True)
        with progress("Judging"):
            result = evaluate_backtest(forecasts, volume_rows_for(layout.manifold), None, layout.is_place)
        if report:
            write_report(report, result, f"A backtest of {file.name}", series.model.response)

    conclude(series.used, series.skipped, series.passed_over, result.to_dict() if json else repr(result))
