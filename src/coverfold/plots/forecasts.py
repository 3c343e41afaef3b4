"""One forecast through its leads: a fan chart, a cone on a map, or a row of pictures such as wind roses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.typing import ColorType

from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array
from coverfold.compute.words import as_percent
from coverfold.estimators.forecasts import Forecasts
from coverfold.evaluation import wording
from coverfold.inputs.responses import are_gaps, read_with_gaps
from coverfold.inputs.times import read_times
from coverfold.manifolds import Manifold
from coverfold.plots import style
from coverfold.plots.choice import plot_set, subplot_kw
from coverfold.plots.docstrings import documented
from coverfold.plots.gallery import axis_names
from coverfold.plots.scene import Scene
from coverfold.plots.spheres import plot_map
from coverfold.plots.tubes import Fan, is_swept

_MOST_PANELS, _MOST_OUTLINES = 5, 6
_PANEL_INCHES = 3.3
_PAST_SHOWN = 2  # Times the longest lead
_PAST: dict[str, Any] = {"color": "0.35", "marker": ".", "ms": 4, "lw": 0.8}


@documented
def plot_forecast(
    forecast: Forecasts,
    ax: Axes | None = None,
    history: tuple[Any, Any] | None = None,
    *,
    names: Sequence[str] | str | None = None,
    color: ColorType = style.BLUE,
    legend: bool = True,
) -> Axes:
    """Each lead's set inside the tube, and what then happened if the forecast is from a backtest.

    A number or an angle gets a fan chart, and a place a cone on a map. Anything else gets a picture for each
    of up to five leads, which for a wind is a rose.

    Parameters
    ----------
    forecast : Forecasts
        One of them, such as `past[0]`.
    history : (y, time), optional
        The rows of its series. A fan or a cone shows those shortly before the origin.
    names : list of str, optional
        The coordinates' names, shown as plain text.

    Examples
    --------
    >>> ax = cf.plots.plot_forecast(forecasts[10], history=(y, np.arange(200)))
    """
    if not isinstance(forecast, Forecasts):
        raise TypeError(f"expected what forecast or backtest returns; got {type(forecast).__name__}")
    if len(forecast) != 1:
        raise ValueError(
            f"a picture shows one forecast, and this batch has {len(forecast)}; pick one by its row"
        )
    ax, tints = style.own_axes(ax, size=_size(forecast)), style.tints(color, 2)
    look: dict[str, Any] = {"names": names, "color": color, "legend": False}
    past, level = _recent(forecast, history), as_percent(forecast.confidence_level)
    if is_fan := len(forecast.manifold.coordinates) == 1:
        _fan(forecast, ax, past, look)
    elif is_cone := is_swept(forecast.manifold):
        _cone(forecast, ax, past[0], look)
    else:
        _panels(forecast, ax, look)
    if legend:
        whole = "cone" if not is_fan and is_cone else "tube"
        handles = [
            Patch(facecolor=tints[1], edgecolor=color, label=f"{level} set at each lead"),
            Patch(facecolor=tints[0], edgecolor=color, label=f"{level} {whole} for all leads at once"),
            Line2D([], [], label="predicted", **style.PREDICTED),
        ]
        if any(forecast.is_observed(lead)[0] for lead in forecast.leads):
            handles.append(Line2D([], [], label="observed", **style.observed(1)))
        style.legend_below(ax, handles=handles, ncols=2 if ax.axison else 4)
    return ax


def forecast_figure(
    forecasts: Forecasts, names: Sequence[str] | None, histories: Sequence[Any] | None = None
) -> Figure:
    """A few forecasts, each under its series and time. It never imports pyplot."""
    count, manifold = len(forecasts), forecasts.manifold
    across = min(count, 2) if is_one_picture(manifold) else 1
    down, (width, height) = -(-count // across), _size(forecasts)
    figure = Figure(figsize=(width * across, (height + 0.3) * down), layout="constrained")
    for row in range(count):
        one, ax = forecasts[row], figure.add_subplot(down, across, row + 1)
        plot_forecast(one, ax, histories[row] if histories else None, names=axis_names(manifold, names))
        label = "From" if one.series is None else f"{wording.shorten(str(one.series[0]))}, from"
        ax.set_title(style.literal(f"{label} {wording.moment(one.times[0])}"))
    return figure


def is_one_picture(manifold: Manifold) -> bool:
    """Whether all of a forecast's leads go in one picture, a fan or a cone."""
    return len(manifold.coordinates) == 1 or is_swept(manifold)


def _size(forecasts: Forecasts) -> tuple[float, float]:
    if is_one_picture(forecasts.manifold):
        return 6.4, 4.6 if len(forecasts.manifold.coordinates) == 1 else 6
    return _PANEL_INCHES * np.clip(len(forecasts.leads), 2.5, _MOST_PANELS), 3.7


def _spread(leads: Sequence[Any], most: int) -> list[Any]:
    """Some of the leads, with the last among them."""
    return [leads[round(k)] for k in np.linspace(len(leads) - 1, 0, min(most, len(leads)))[::-1]]


def _recent(forecast: Forecasts, history: tuple[Any, Any] | None) -> tuple[Array, pd.Index]:
    """The responses shortly before the origin and at it, and their times."""
    if history is None:
        return forecast.last, forecast.times
    points = read_with_gaps(forecast.manifold, history[0], adapts=False)[1]
    check_lengths(y=len(points), time=len(history[1]))
    clock, numbers = read_times(history[1], len(points))
    assert clock
    origin, end = (
        clock.moment(own[0], "the origin")
        for own in (forecast.times, forecast.valid_times(forecast.leads[-1]))
    )
    is_seen = ~are_gaps(points)
    rows = np.flatnonzero(is_seen & (numbers < origin) & (numbers >= origin - _PAST_SHOWN * (end - origin)))
    rows = rows[numbers[rows].argsort()]
    return np.concatenate([points[rows], forecast.last]), clock.restore(np.r_[numbers[rows], origin])


def _fan(forecast: Forecasts, ax: Axes, past: tuple[Array, pd.Index], look: dict[str, Any]) -> None:
    leads, (points, times), last = forecast.leads, past, forecast.last
    along = style.along([forecast.times[0], *(forecast.valid_times(lead)[0] for lead in leads)])
    fan = Fan(ax, forecast.manifold, along, np.concatenate([last, forecast.centres()[0]]))
    pale, dark = style.tints(look["color"], 2)
    sets, slices = ([None, *(read(lead)[0] for lead in leads)] for read in (forecast.sets, forecast.tube))
    middles = fan.band(sets, facecolor=dark, edgecolor=look["color"], zorder=1.1)
    fan.band(slices, middles, facecolor=pale, edgecolor=look["color"])
    fan.lines(fan.points[None], style.PREDICTED)
    is_seen = np.r_[False, [forecast.is_observed(lead)[0] for lead in leads]]
    seen = np.concatenate([last, forecast.observed()[0]])[is_seen]
    ax.plot(along[is_seen], fan.read(seen, is_seen), **style.observed(len(seen)))
    ax.plot(style.along(list(times)), fan.read(points, 0), ls="" if fan.period else "-", **_PAST)
    style.time_axis(ax, times[0])
    fan.label(Scene(forecast.sets(leads[0]), None, **look))


def _cone(forecast: Forecasts, ax: Axes, past: Array, look: dict[str, Any]) -> None:
    draw = plot_map if forecast.manifold.picture == "globe" else plot_set
    leads, path = forecast.leads, np.concatenate([forecast.last, forecast.centres()[0]])
    seen = forecast.observed()[0][[forecast.is_observed(lead)[0] for lead in leads]]
    shown = _spread(leads, _MOST_OUTLINES)
    layers, drawn = [forecast.cone(), *map(forecast.sets, shown[::-1])], len(ax.lines)
    draw(layers, ax, seen, path=path, background=past, extent=past, **look)
    faint, track = ax.lines[drawn : drawn + 2]
    faint.set(alpha=1, linestyle="-", **_PAST)
    for lead, spot in zip(leads, np.array(track.get_xydata())[1:], strict=True):
        if lead in shown:
            ax.annotate(
                style.literal(lead), spot, (5, 4), textcoords="offset points", fontsize="small", zorder=6
            )


def _panels(forecast: Forecasts, ax: Axes, look: dict[str, Any]) -> None:
    ax.set_axis_off()
    leads, panels = _spread(forecast.leads, _MOST_PANELS), []
    for place, lead in enumerate(leads):
        box = (place + 0.15) / len(leads), 0.06, 0.7 / len(leads), 0.78
        panel = ax.inset_axes(box, **subplot_kw(forecast.manifold))
        seen = forecast.observed(lead)[forecast.is_observed(lead)]
        panels.append(plot_set([forecast.tube(lead), forecast.sets(lead)], panel, seen, **look))
        title = style.literal(f"{lead} ahead")
        ax.text((place + 0.5) / len(leads), 0.98, title, transform=ax.transAxes, ha="center", va="top")
    if forecast.manifold.picture in ("polar", "plane"):  # One scale shows how the sets grow.
        for limits in ("xlim", "ylim"):
            ends = np.array([getattr(panel, f"get_{limits}")() for panel in panels])
            for panel in panels:
                panel.set(**{limits: (ends.min(), ends.max())})
