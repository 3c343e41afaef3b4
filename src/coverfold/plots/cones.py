"""Rotations and frames, as the cones within which their axes can point."""

from typing import Any, Unpack

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle as Disc

from coverfold.compute.arrays import Array
from coverfold.manifolds import Sphere
from coverfold.plots import style
from coverfold.plots.docstrings import documented
from coverfold.plots.scene import Layer, Options, Scene, Sets

_SPHERE = Sphere(2)
_MARGIN = 0.03  # Of a cone's radius. A hull of points inside it falls short by about so much.


@documented
def plot_cones(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """For each piece of the set, the convex cone that each of the body's axes stays within.

    Beside each axis is the furthest that it strays from the prediction. With a symmetry, the equivalent
    nearest to the prediction is drawn. A frame whose axes are each in their cone need not be in the set.

    Examples
    --------
    >>> points = cf.Rotations().exp(np.eye(3), rng.normal(0, 0.1, (50, 3)))
    >>> model = cf.conformalize(cf.Rotations(), points[1:], points[:-1], shape="ball")
    >>> ax = cf.plots.plot_cones(model.predict_set(points[:1]))
    """
    scene = Scene(sets, observed, "cones", "Rotations, or frames in three dimensions", **options)
    count = scene.manifold.shape[1]
    names, ax = scene.names(list("xyz") if count == 3 else ["first", "second"][:count]), style.own_axes(ax)
    centre = _axes(scene.manifold, scene.centre)
    view = _view(centre)
    ax.add_patch(Disc((0, 0), 1, fill=False, edgecolor="0.5", linewidth=0.8))
    deviations = np.zeros(count)
    for layer in scene.layers:
        ax.fill([], [], color=layer.tint, label=layer.label)
        if layer.region.is_whole:
            ax.add_patch(Disc((0, 0), 1, facecolor=layer.tint, linewidth=0))
            deviations[:] = np.pi
            continue
        for mode, frames in _pieces(layer, centre):
            deviations = np.maximum(deviations, _SPHERE.distance(centre.T, frames.mT).max(axis=0))
            for column in range(count):
                cap = _cap(mode[:, column], frames[..., column])
                body = shapely.multipoints(np.r_[cap.reshape(-1, 3) @ view.T, [[0, 0]]]).convex_hull
                ax.fill(*shapely.get_coordinates(body).T, facecolor=layer.tint, linewidth=0)
                near = np.where(cap[-1] @ np.cross(*view) >= 0, 1, np.nan)  # The far side is hidden.
                ax.plot(*near * (view @ cap[-1].T), color=scene.color, linewidth=1)
    if len(scene.background):
        tips = _axes(scene.manifold, scene.background, centre).mT.reshape(-1, 3) @ view.T
        ax.plot(*tips.T, **style.background(len(tips)))
    tips = centre.T @ view.T
    ax.add_collection(LineCollection([[(0, 0), tip] for tip in tips], color="black", lw=1, zorder=3))
    ax.plot(*tips.T, label="predicted", **style.PREDICTED)
    for name, tip, deviation in zip(names, tips, np.degrees(deviations), strict=True):
        within = f"\nwithin {deviation:.{2 if deviation < 99 else 3}g}°" if deviation else ""
        x, y = 1.05 * tip / np.hypot(*tip)
        side = "center" if abs(x) < 0.3 else "left" if x > 0 else "right"
        ax.text(x, y, name + within, ha=side, va="bottom" if y > 0 else "top", ma="center", size="small")
    if len(scene.observed):
        tips = _axes(scene.manifold, scene.observed, centre).mT.reshape(-1, 3) @ view.T
        ax.plot(*tips.T, label="observed", **style.observed(len(scene.observed)))
    ax.set(xlim=(-1.45, 1.45), ylim=(-1.05, 1.4), aspect="equal")
    ax.set_axis_off()
    return scene.finish(ax)


def _view(centre: Array) -> Array:
    """`(2, 3)`: the page's right and up, such that the predicted axes all lean towards the reader."""
    if centre.shape[1] == 1:
        centre = np.c_[centre, _SPHERE.exp(centre[:, 0], [np.pi / 2, 0])]
    frame = np.c_[centre[:, :2], np.cross(centre[:, 0], centre[:, 1])]
    return np.array([[-1, 1, 0], [-1, -1, 2]]) / np.sqrt([[2], [6]]) @ frame.T


def _pieces(layer: Layer, centre: Array) -> list[tuple[Array, Array]]:
    """Each piece's mode, and frames on its edge."""
    if not len(layer.members):
        return []
    manifold, pieces = layer.region.manifold, layer.region.pieces()
    modes = np.array([piece.mode for piece in pieces])
    widths = np.array([[piece.share + 1e-9] for piece in pieces]) ** (1 / manifold.dim)
    nearest = (manifold.distance(modes[:, None], layer.members) / widths).argmin(axis=0)
    found = []
    for k in np.unique(nearest):
        mode = _axes(manifold, modes[k], centre)
        found.append((mode, _axes(manifold, layer.rim(modes[k], layer.members[nearest == k]), mode)))
    return found


def _cap(axis: Array, tips: Array) -> Array:
    """`(rings, n, 3)`: the convex patch of the sphere that holds the tips. Its last ring is its outline."""
    hull = shapely.multipoints(_SPHERE.log(axis, tips)).convex_hull
    hull = hull.buffer(_MARGIN * hull.length / (2 * np.pi) + 1e-12, quad_segs=2)
    outline = shapely.get_coordinates(shapely.segmentize(hull, 0.05))
    return _SPHERE.exp(axis, np.linspace(0, 1, 24)[:, None, None] * outline)


def _axes(manifold: Any, points: Array, near: Array | None = None) -> Array:
    """Matrices whose columns are directions in space: the points, unless the manifold has `body_axes`."""
    return manifold.body_axes(points, near=near) if hasattr(manifold, "body_axes") else points
