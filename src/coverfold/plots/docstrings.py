"""The parameters that several pictures take, each described once."""

import re
from collections.abc import Callable
from inspect import cleandoc, signature
from typing import Any, TypeVar

Picture = TypeVar("Picture", bound=Callable[..., Any])

_SHARED = """sets : PredictionSet or list of PredictionSet
    One set, such as `sets[0]`, or a list of one row's sets at several levels.
result : Evaluation
    What `evaluate` returned.
ax : matplotlib.axes.Axes, optional
    Where to draw. Without it, pyplot makes a figure.
observed : array-like, optional
    A point to mark, or several.
color : Matplotlib colour, optional
legend : bool, default True
**options
    `names` are the coordinates' names, shown as plain text. `background` holds points to show faintly.
    `path` is a predicted path, to draw in place of the predicted point. `extent` holds points that
    the view must take in.
    `color` is the sets' colour; higher levels are paler. `legend=False` leaves the legend to the caller."""


def documented(draw: Picture) -> Picture:
    """Complete a picture's docstring with the shared parameters that it takes, and the axes it returns."""
    text, _, example = cleandoc(draw.__doc__ or "").partition("\n\nExamples\n")
    summary, _, own = text.partition("\n\nParameters\n----------\n")
    entries = {found[1]: found[0] for found in re.finditer(r"\**(\w+).*(\n .*)*", f"{_SHARED}\n{own}")}
    parameters = "\n".join(entries[name] for name in signature(draw).parameters if name in entries)
    draw.__doc__ = (
        f"{summary}\n\nParameters\n----------\n{parameters}\n\n"
        f"Returns\n-------\nmatplotlib.axes.Axes\n    The axes drawn on.\n\nExamples\n{example}"
    )
    return draw
