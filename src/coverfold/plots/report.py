"""An evaluation as one HTML page, which holds its own pictures and runs no script."""

import base64
import io
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coverfold import __version__
from coverfold.compute.words import as_percent
from coverfold.estimators.forecasts import Forecasts
from coverfold.evaluation import BacktestEvaluation, Evaluation, Examples, lead_wording, wording
from coverfold.plots.choice import subplot_kw
from coverfold.plots.evaluation import plot_calibration, plot_drift, plot_leads, plot_ranks, plot_timeline
from coverfold.plots.forecasts import forecast_figure, is_one_picture
from coverfold.plots.gallery import axis_names, draw_alike

_MOST_GROUPS, _MOST_SERIES = 60, 15
# Text stays text, for the browser's fonts to draw in any script; and the same result gives the same page.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "coverfold", "font.size": 11}


def report_page(
    result: Evaluation | BacktestEvaluation,
    *,
    title: str = "Prediction sets",
    names: Sequence[str] | None = None,
) -> str:
    """A self-contained page of the verdict, groups, calibration, drift, scores and some sets.

    Parameters
    ----------
    result : Evaluation or BacktestEvaluation
        What `evaluate` returned. A backtest's page goes by lead.
    title : str, optional
    names : list of str, optional
        The response's columns. They label the pictures whose axes are those columns.

    Returns
    -------
    str
        HTML, to be saved as UTF-8.

    Examples
    --------
    >>> model = cf.conformalize(None, 10 * X[:100, 0], y[:100], shape="ball")
    >>> page = cf.plots.report_page(cf.evaluate(model, 10 * X[100:, 0], y[100:]))
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("coverfold.plots", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for spell in (wording.percent, wording.span, wording.moment, wording.shorten):
        environment.filters[spell.__name__] = spell
    names = [names] if isinstance(names, str) else names
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        is_backtest = isinstance(result, BacktestEvaluation)
        template = environment.get_template("backtest.html" if is_backtest else "report.html")
        parts = (_of_backtest if is_backtest else _of_rows)(result, names)
        level = as_percent(result.confidence_level)
        return template.render(
            result=result, title=title, names=names or (), version=__version__, level=level, **parts
        )


def _of_backtest(result: Any, names: Sequence[str] | None) -> dict[str, Any]:
    def gallery(forecasts: Forecasts) -> list[str]:
        return [_picture(forecast_figure(forecasts[row], names)) for row in range(len(forecasts))]

    series = result.by_series[result.by_series["lead"] == result.by_lead.index[-1]].dropna(subset="coverage")
    return {
        "period": lead_wording.note(result),
        "headline": lead_wording.headline(result),
        "findings": lead_wording.findings(result),
        "leads": lead_wording.lead_table(result),
        "baselines": lead_wording.baseline_table(result),
        "series": len(series) and series.nsmallest(_MOST_SERIES, "high").sort_values("coverage"),
        "charts": {
            of: _picture(plot_leads(result, _axes(), of=of)) for of in ("coverage", "volume", "score")
        },
        "timeline": _picture(plot_timeline(result, _axes())),
        "is_narrow": is_one_picture(result.typical.manifold),
        "typical": gallery(result.typical),
        "missed": gallery(result.missed),
    }


def _of_rows(result: Any, names: Sequence[str] | None) -> dict[str, Any]:
    lowest = min([result.confidence_level, *result.by_group["low"]])
    return dict(
        period=wording.period(result),
        headline=wording.headline(result),
        findings=wording.findings(result),
        outcome_note=wording.OUTCOME_NOTE,
        figures=wording.figures(result),
        tables=[
            (column, wording.worst_groups(table, _MOST_GROUPS), len(table))
            for column, table in result.by_group.groupby("column", sort=False)
        ],
        place=lambda share: f"{100 * (share - lowest) / (1 - lowest):.1f}%",
        size=partial(wording.size, result),
        size_title=wording.size_title(result),
        scores=wording.scores(result),
        scores_note=wording.scores_note(result),
        calibration=_picture(plot_calibration(result, _axes())),
        drift=_picture(plot_drift(result, _axes())),
        ranks=result.rank_histogram is not None and _picture(plot_ranks(result, _axes((4.8, 2.8)))),
        **_galleries(result, names),
    )


def _galleries(result: Evaluation, names: Sequence[str] | None) -> dict[str, list[tuple[Any, ...]]]:
    """The typical and the missed examples, each with its row, time, p-value and picture."""
    if result.typical is None or result.missed is None:
        return {"typical": [], "missed": []}
    both, manifold = (result.typical, result.missed), result.typical.sets.manifold
    sets = [one for examples in both for one in examples.sets]
    is_bar = manifold.picture == "ranges" and manifold.dim == 1
    axes = [_axes((3.3, 2.0 if is_bar else 3.8), **subplot_kw(manifold)) for _ in sets]
    observed = np.concatenate([examples.observed for examples in both])
    draw_alike(sets, observed, axes, names=axis_names(manifold, names))
    pictures = map(_picture, axes)

    def gallery(examples: Examples) -> list[tuple[Any, ...]]:
        times = [None] * len(examples.rows) if examples.times is None else examples.times
        rows = zip(examples.rows.tolist(), times, examples.p_values.tolist(), strict=True)
        return [(*row, next(pictures)) for row in rows]

    return {"typical": gallery(result.typical), "missed": gallery(result.missed)}


def _axes(size: tuple[float, float] = (4.8, 3.7), **options: Any) -> Axes:
    return Figure(figsize=size, layout="constrained").add_subplot(**options)


def _picture(ax: Any) -> str:
    """A data address of an SVG image. As an image, it can run nothing and fetch nothing."""
    file = io.BytesIO()
    ax.figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
