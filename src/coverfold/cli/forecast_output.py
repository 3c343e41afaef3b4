"""Forecasts as the rows of a table, as outlines on a map, and as a picture."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfold.cli.answers import outlines_of, set_columns
from coverfold.cli.series import Series, SeriesModel
from coverfold.cli.terminal import progress
from coverfold.compute.cluster import map_stream
from coverfold.compute.outcomes import attempt
from coverfold.compute.threads import blocks
from coverfold.estimators.forecasts import Forecasts
from coverfold.io.atomic import atomic_write, check_output
from coverfold.io.response import ResponseFormat
from coverfold.io.writers import Writer

_ORIGINS_AT_ONCE, _MOST_DRAWN = 128, 6
_CONE = "cone"


def write_forecasts(
    writer: Writer, model: SeriesModel, forecasts: Forecasts, client: Any, *, is_judged: bool = False
) -> None:
    """A row for each origin and lead. GeoJSON has one more for each origin: its cone."""
    order, labels = forecasts.times.argsort().argsort(), forecasts.series
    forecasts = forecasts[np.lexsort([order] if labels is None else [order, labels])]
    work = partial(attempt, _table, model.response, writer.needs_geometry, is_judged, forecasts)
    with progress("Writing", wanted=is_judged or writer.typed) as advance:
        for outcome in map_stream(work, blocks(len(forecasts), _ORIGINS_AT_ONCE), client):
            table = outcome.unpack(lambda _: "a forecast")
            outlines = list(table.pop("geometry")) if writer.needs_geometry else None
            writer.write(dict(table.items()), None, outlines)
            advance(len(table))


def _table(
    response: ResponseFormat, outlined: bool, is_judged: bool, every: Forecasts, at: slice
) -> pd.DataFrame:
    forecasts = every[at]
    named = {} if forecasts.series is None else {"series": forecasts.series}

    def rows(lead: str, valid: pd.Index, sets: Any, columns: pd.DataFrame) -> pd.DataFrame:
        table = pd.DataFrame(
            named | {"origin": _tidy(forecasts.times), "lead": lead, "valid_time": _tidy(valid)}
        )
        if outlined:
            table["geometry"] = outlines_of(sets)
        return table.join(columns)

    tables = []
    for lead in forecasts.leads:
        sets, tubes = forecasts.sets(lead), forecasts.tube(lead)
        joint = set_columns(response, tubes).filter(regex="(?<!_centre)$").add_prefix("tube_")
        columns = set_columns(response, sets).join(joint)
        if is_judged:
            is_seen = forecasts.is_observed(lead)
            seen = forecasts.observed(lead)[is_seen]
            found = {f"{name}_observed": column for name, column in response.readable(seen).items()}
            for name, own in (("in_set", sets), ("in_tube", tubes)):
                found[name] = pd.array(own[is_seen].contains(seen) if len(seen) else [], "boolean")
            columns = columns.join(pd.DataFrame(found, np.flatnonzero(is_seen)))
        tables.append(rows(str(lead), forecasts.valid_times(lead), sets, columns))
    if outlined:
        last = forecasts.valid_times(forecasts.leads[-1])
        # The cone comes first, so that a GIS draws it under the sets.
        tables.insert(0, rows(_CONE, last, forecasts.cone(), pd.DataFrame()))
    table = pd.concat(tables).sort_index(kind="stable")
    return table.astype(dict.fromkeys(table.filter(regex="^(tube_)?holds_"), "boolean"))


def _tidy(times: pd.Index) -> pd.Index:
    """Dates to the second unless they are finer, and numbers without the rounding error of a sum."""
    if not isinstance(times, pd.DatetimeIndex):
        return pd.Index([float(f"{time:.16g}" if time >= 1e15 else f"{time:.15g}") for time in times])
    return times if times.microsecond.any() else times.as_unit("s")


def check_picture(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse a picture that could not be written."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"cannot tell a format from the name {path}; end it in .png, .svg or .pdf")
    check_output(path, inputs)


def draw_latest(path: Path, series: Series, forecasts: Forecasts) -> None:
    """The series whose last rows are the latest, each with its own recent past."""
    from coverfold.plots.forecasts import forecast_figure

    latest = forecasts[np.sort(forecasts.times.argsort()[-_MOST_DRAWN:])]
    histories = [series.history(label) for label in ([None] if latest.series is None else latest.series)]
    figure = forecast_figure(latest, series.model.response.layout.coordinate_names(), histories)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
