"""An evaluation as one HTML page, which holds its own pictures and runs no script."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coverfold import __version__
from coverfold.evaluation import Evaluation, Examples, wording
from coverfold.plots.choice import plot_set, subplot_kw
from coverfold.plots.evaluation import plot_calibration, plot_drift

_MOST_GROUPS = 60
# Text stays text, for the browser's fonts to draw in any script; and the same result gives the same page.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "coverfold", "font.size": 11}


def report_page(
    result: Evaluation, *, title: str = "Prediction sets", names: Sequence[str] | None = None
) -> str:
    """A self-contained page of the verdict, groups, calibration, drift and some sets.

    Parameters
    ----------
    result : Evaluation
        What `evaluate` returned.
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
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    for spell in (wording.percent, wording.span, wording.number, wording.shorten):
        environment.filters[spell.__name__] = spell
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    names = [names] if isinstance(names, str) else names
    lowest = min([result.confidence_level, *result.by_group["low"]])
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        return template.render(
            title=title,
            names=names or (),
            version=__version__,
            result=result,
            level=wording.level(result),
            headline=wording.headline(result),
            findings=wording.findings(result),
            outcome_note=wording.OUTCOME_NOTE,
            figures=wording.figures(result),
            tables=[
                (column, wording.worst_groups(table, _MOST_GROUPS), len(table))
                for column, table in result.by_group.groupby("column", sort=False)
            ],
            place=lambda share: f"{100 * (share - lowest) / (1 - lowest):.1f}%",
            calibration=_picture(partial(plot_calibration, result), (4.8, 3.7)),
            drift=_picture(partial(plot_drift, result), (4.8, 3.7)),
            typical=_gallery(result.typical, names),
            missed=_gallery(result.missed, names),
        )


def _gallery(examples: Examples | None, names: Sequence[str] | None) -> list[tuple[int, float, str]]:
    """Each example's row, p-value and picture."""
    if examples is None:
        return []
    coordinates, axes = examples.sets.manifold.coordinates, subplot_kw(examples.sets.manifold)
    labels = None
    if names is not None and len(names) == len(coordinates) and all(each.has_range for each in coordinates):
        labels = [wording.shorten(name, 24) for name in names]
    pictures = [
        _picture(partial(plot_set, one, observed=point, names=labels), (3.3, 3.8), **axes)
        for one, point in zip(examples.sets, examples.observed, strict=True)
    ]
    return list(zip(examples.rows.tolist(), examples.p_values.tolist(), pictures, strict=True))


def _picture(draw: Callable[[Axes], Any], size: tuple[float, float], **axes: Any) -> str:
    """A data address of an SVG image. As an image, it can run nothing and fetch nothing."""
    figure, file = Figure(figsize=size, layout="constrained"), io.BytesIO()
    draw(figure.add_subplot(**axes))
    figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
