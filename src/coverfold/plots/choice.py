"""The picture, and the axes, that suit each manifold."""

from collections.abc import Callable
from typing import Any, Unpack

from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from coverfold.manifolds import Manifold
from coverfold.plots import bars, cones, dials, ellipses, flat, poses, spheres, style, tubes
from coverfold.plots.docstrings import documented
from coverfold.plots.scene import Options, Sets, read_sets

_PICTURES: dict[str, Callable[..., Axes]] = {
    "cones": cones.plot_cones,
    "ellipses": ellipses.plot_ellipses,
    "globe": spheres.plot_globe,
    "plane": flat.plot_plane,
    "polar": dials.plot_polar,
    "pose": poses.plot_pose,
    "ranges": bars.plot_ranges,
    "ring": dials.plot_ring,
    "stereonet": spheres.plot_stereonet,
    "ternary": flat.plot_ternary,
    "tube": tubes.plot_tube,
}


@documented
def plot_set(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """Draw one row's prediction set, in the picture that its manifold names.

    Examples
    --------
    >>> ax = cf.plots.plot_set(sets[0], observed=y[0], names=["rain"])
    """
    manifold = read_sets(sets)[0].manifold
    if manifold.picture not in _PICTURES:
        raise ValueError(
            f"{manifold!r} asks for the picture {manifold.picture!r}; there are {list(_PICTURES)}"
        )
    return _PICTURES[manifold.picture](sets, ax, observed, **options)


def subplot_kw(manifold: Manifold) -> dict[str, Any]:
    """Keywords for `Figure.add_subplot` that make the axes on which this manifold's sets are drawn.

    Parameters
    ----------
    manifold : Manifold

    Returns
    -------
    dict

    Examples
    --------
    >>> cf.plots.subplot_kw(cf.Circle(360))
    {'projection': 'polar'}
    """
    return {"projection": "polar"} if manifold.picture in ("ring", "polar") else {}


def subplots(
    manifold: Manifold, nrows: int = 1, ncols: int = 1, *, figure: FigureBase | None = None
) -> tuple[Any, Any]:
    """A grid of axes for sets on this manifold, as from `plt.subplots`.

    Parameters
    ----------
    manifold : Manifold
    nrows, ncols : int, default 1
        The size of the grid.
    figure : matplotlib.figure.Figure, optional
        Where to put the axes. With it, pyplot is never imported.

    Returns
    -------
    figure : matplotlib.figure.Figure
    axes : Axes or array of Axes

    Examples
    --------
    >>> figure, axes = cf.plots.subplots(cf.Cylinder(360), 1, 3)
    """
    figure = style.own_figure(figure, (4.2 * ncols, 5.2 * nrows))
    return figure, figure.subplots(nrows, ncols, subplot_kw=subplot_kw(manifold))
