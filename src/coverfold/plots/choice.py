"""The picture, and the axes, that suit each manifold."""

from collections.abc import Callable
from typing import Any, Unpack

from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from coverfold.manifolds import Manifold
from coverfold.plots import bars, cones, dials, ellipses, flat, spheres
from coverfold.plots.scene import Options, Sets, read_sets

_PICTURES: dict[str, Callable[..., Axes]] = {
    "cones": cones.plot_cones,
    "ellipses": ellipses.plot_ellipses,
    "globe": spheres.plot_globe,
    "plane": flat.plot_plane,
    "polar": dials.plot_polar,
    "ranges": bars.plot_ranges,
    "ring": dials.plot_ring,
    "stereonet": spheres.plot_stereonet,
    "ternary": flat.plot_ternary,
}


def plot_set(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """Draw one row's prediction set, in the way that suits its manifold, and return the axes drawn on.

    Parameters
    ----------
    sets
        One set, such as `sets[0]`, or a list of one row's sets at several levels.
    ax
        Where to draw. Without it, pyplot makes a figure.
    observed
        A point to mark, or several.
    names
        The coordinates' names. They are shown as they are, never as mathematics.
    background
        Points to show faintly, such as the training responses.
    color
        The sets' colour. Higher levels are paler.
    legend
        Whether to put a legend under the axes. The artists are labelled either way.
    """
    manifold = read_sets(sets)[0].manifold
    if manifold.picture not in _PICTURES:
        raise ValueError(
            f"{manifold!r} asks for the picture {manifold.picture!r}; there are {list(_PICTURES)}"
        )
    return _PICTURES[manifold.picture](sets, ax, observed, **options)


def subplot_kw(manifold: Manifold) -> dict[str, Any]:
    """Keywords for `Figure.add_subplot` that make the axes on which this manifold's sets are drawn."""
    return {"projection": "polar"} if manifold.picture in ("ring", "polar") else {}


def subplots(
    manifold: Manifold, nrows: int = 1, ncols: int = 1, *, figure: FigureBase | None = None
) -> tuple[Any, Any]:
    """`(figure, axes)`, as from `plt.subplots`, for sets on this manifold. A `figure` keeps pyplot out."""
    if figure is None:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=(4.2 * ncols, 5.2 * nrows), layout="constrained")
    return figure, figure.subplots(nrows, ncols, subplot_kw=subplot_kw(manifold))
