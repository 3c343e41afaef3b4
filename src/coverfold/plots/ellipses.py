"""Covariance matrices, as their ellipses of one standard deviation."""

from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from coverfold.compute.arrays import Array
from coverfold.plots import style
from coverfold.plots.docstrings import documented
from coverfold.plots.scene import Options, Scene, Sets


@documented
def plot_ellipses(
    sets: Sets,
    ax: Axes | None = None,
    observed: Any = None,
    *,
    pair: tuple[int, int] = (0, 1),
    **options: Unpack[Options],
) -> Axes:
    """The band that the ellipse of every matrix in the set stays within.

    A matrix whose ellipse stays within the band need not be in the set.

    Parameters
    ----------
    pair : tuple of int, default (0, 1)
        The two variables to show.

    Examples
    --------
    >>> points = (1 + X[..., None]) * np.eye(2)
    >>> model = cf.conformalize(cf.SPD(2), points[1:], points[:-1], shape="ball")
    >>> ax = cf.plots.plot_ellipses(model.predict_set(points[:1]))
    """
    scene = Scene(sets, observed, "ellipses", "SPD matrices of two or more rows", **options)
    count = scene.manifold.shape[0]
    names, chosen = scene.names([f"variable {j}" for j in range(count)]), style.read_pair(pair, count)
    ax, turn = style.own_axes(ax), np.linspace(0, 2 * np.pi, 241)
    # Rays spaced evenly round the predicted ellipse, so that a thin one is drawn as finely as a round one.
    rays = np.c_[np.cos(turn), np.sin(turn)] @ np.linalg.cholesky(scene.centre[np.ix_(chosen, chosen)]).T

    def radii(matrices: Array) -> Array:
        inverses = np.linalg.inv(matrices[:, chosen][:, :, chosen])
        return ((rays @ inverses) * rays).sum(axis=2, keepdims=True) ** -0.5

    for layer in scene.layers:
        if layer.is_unbounded:
            style.flood(ax, facecolor=layer.tint, label=layer.label)
        elif not len(layer.members):
            ax.fill([], [], color=layer.tint, label=layer.label)
        else:
            reach = radii(np.r_[layer.members, layer.rim(scene.centre, layer.members)])
            outer, inner = reach.max(axis=0) * rays, (reach.min(axis=0) * rays)[::-1]
            band = Path.make_compound_path(Path(outer, closed=True), Path(inner, closed=True))
            ax.add_patch(PathPatch(band, facecolor=layer.tint, edgecolor=scene.color, label=layer.label))
    ax.add_collection(LineCollection(list(radii(scene.background) * rays), color="0.35", lw=0.4, alpha=0.4))
    ax.plot(*rays.T, "--", color="black", linewidth=1, label="predicted")
    if len(scene.observed):
        width = 2 if len(scene.observed) < 10 else 0.6
        lines = list(radii(scene.observed) * rays)
        ax.add_collection(LineCollection(lines, color=style.VERMILION, lw=width, label="observed", zorder=5))
    ax.set(xlabel=names[chosen[0]], ylabel=names[chosen[1]])
    if 0.2 < np.ptp(rays[:, 0]) / np.ptp(rays[:, 1]) < 5:  # Otherwise the variables' units probably differ.
        ax.set_aspect("equal", adjustable="box")
    ax.autoscale_view()
    ax.grid(True, **style.GRID)
    return scene.finish(ax)
