"""Sets that lie flat on the page: a plane, an unrolled torus and a ternary diagram."""

from collections.abc import Sequence
from math import pi, sqrt
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from coverfold.compute.arrays import Array
from coverfold.manifolds.coordinates import entries
from coverfold.plots import style, tracing
from coverfold.plots.docstrings import documented
from coverfold.plots.scene import Options, Scene, Sets

_CORNERS = np.array([[0, 0], [1, 0], [0.5, sqrt(3) / 2]])
_OFFSET: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center"}


@documented
def plot_plane(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """Two coordinates, each a number or an angle. An angle's axis is one whole turn.

    Examples
    --------
    >>> model = cf.conformalize(cf.Euclidean(2), X[1:], X[:-1], shape="ball")
    >>> ax = cf.plots.plot_plane(model.predict_set(X[:1]))
    """
    return _plane(Scene(sets, observed, "plane", "two numbers or angles", **options), ax)


@documented
def plot_torus(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """Two angles on the unrolled torus: what leaves by one side comes back by the other.

    Examples
    --------
    >>> model = cf.conformalize(cf.Torus(2, 4), X[1:], X[:-1], shape="ball")
    >>> ax = cf.plots.plot_torus(model.predict_set(X[:1]))
    """
    scene = Scene(sets, observed, "plane", "a Torus of two angles", **options)
    if not all(coordinate.period for coordinate in scene.manifold.coordinates):
        raise ValueError(f"this picture shows a Torus of two angles, not {scene.manifold!r}; use plot_plane")
    return _plane(scene, ax)


@documented
def plot_ternary(
    sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]
) -> Axes:
    """Three shares. The corners, anticlockwise from the lower left, are where each part is everything.

    Examples
    --------
    >>> points = rng.dirichlet([9, 9, 9], 50)
    >>> model = cf.conformalize(cf.Simplex(3), points[1:], points[:-1], shape="ball")
    >>> ax = cf.plots.plot_ternary(model.predict_set(points[:1]))
    """
    scene = Scene(sets, observed, "ternary", "a Simplex of three parts", **options)
    names, ax = scene.names(["part 0", "part 1", "part 2"]), style.own_axes(ax)
    ax.add_patch(Polygon(_CORNERS, fill=False, edgecolor="0.5", linewidth=0.8, zorder=1.6))
    for part, name in enumerate(names):
        corner, after, before = np.roll(_CORNERS, -part, axis=0)
        for share in (0.2, 0.4, 0.6, 0.8):
            ends = share * corner + (1 - share) * np.array([after, before])
            ax.plot(*ends.T, **style.GRID)
            # Each label continues its own grid line, on the side that rises to the part's corner.
            ax.annotate(f"{share:.0%}", ends[1], (before - after) * (17, 11), **_OFFSET, **style.NOTE)
        ax.annotate(name, corner, (0, 11 if part == 2 else -24), **_OFFSET)
    # Angles of the square roots resolve the slivers along the sides, where a share is nearly 0.
    chart = tracing.Chart(
        _shares, _root_angles, [(0, pi / 2)] * 2, lambda u, v: tuple((_shares(u, v) @ _CORNERS).T)
    )
    tracing.draw(scene, ax, chart)
    ax.set(xlim=(-0.08, 1.08), ylim=(-0.18, 0.98), aspect="equal")
    ax.set_axis_off()
    return scene.finish(ax, chart.place)


def _plane(scene: Scene, ax: Axes | None) -> Axes:
    pair = scene.manifold.coordinates
    if not np.array_equal([coordinate.read(scene.subject) for coordinate in pair], scene.subject.T):
        pair = entries((2,))  # The axes are a point's own two numbers, whatever else the manifold names.
    names, ax = scene.names([coordinate.label for coordinate in pair]), style.own_axes(ax)
    chart = tracing.Chart(
        lambda u, v: np.stack([u, v], axis=-1), lambda points: tuple(points.T), [c.limits for c in pair]
    )
    tracing.draw(scene, ax, chart)
    ax.autoscale_view()
    ax.locator_params(nbins=5)
    for axis, limits, coordinate in zip((ax.xaxis, ax.yaxis), ("xlim", "ylim"), pair, strict=True):
        if coordinate.period:
            ticks, labels = style.angle_ticks(coordinate.period, coordinate.limits[0])
            every = 2 if len(ticks) % 2 and len(ticks) > 7 else 1
            axis.set_ticks(ticks[::every], labels[::every])
            ax.set(**{limits: coordinate.limits})
    if all(coordinate.period for coordinate in pair):
        ax.set_box_aspect(1)
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.grid(True, **style.GRID)
    return scene.finish(ax, chart.place)


def _shares(around: Array, up: Array) -> Array:
    return np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], axis=-1) ** 2


def _root_angles(shares: Array) -> Sequence[Array]:
    x, y, z = np.sqrt(shares).T
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
