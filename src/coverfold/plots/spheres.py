"""Places, directions and axes: a globe, a map and a stereonet."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle as Disc
from matplotlib.ticker import MaxNLocator

from coverfold.compute.arrays import Array
from coverfold.manifolds import Sphere
from coverfold.plots import style, tracing
from coverfold.plots.docstrings import documented
from coverfold.plots.scene import Options, Scene, Sets

_SPHERE = Sphere(2)
_STEPS = [1, 2, 3, 5, 10]


@dataclass(frozen=True)
class _EqualArea:
    """Lambert's projection: a point lies at its chord's length from the middle."""

    frame: Array  # Rows: the directions to the right, up the page, and of the middle.

    def place(self, points: Array) -> Sequence[Array]:
        x, y, z = self.frame @ points.T
        chord, bearing = np.sqrt(x**2 + y**2 + (z - 1) ** 2), np.arctan2(y, x)
        return chord * np.cos(bearing), chord * np.sin(bearing)

    def point(self, x: Array, y: Array) -> Array:
        squared = np.minimum(x**2 + y**2, 4)
        scale = np.sqrt(1 - squared / 4)
        return np.stack([scale * x, scale * y, 1 - squared / 2], axis=-1) @ self.frame


@documented
def plot_globe(
    sets: Sets,
    ax: Axes | None = None,
    observed: Any = None,
    *,
    centre: Any = None,
    radius_degrees: float | None = None,
    **options: Unpack[Options],
) -> Axes:
    """`Sphere(2)` from above, with north up and areas true.

    A point at an angle a from the middle is drawn 2·sin(a/2) from the origin.

    Parameters
    ----------
    centre : array-like of shape (3,), optional
        The point to look down on. By default it is the prediction.
    radius_degrees : float, optional
        How far to see. By default it is a close-up, a hemisphere or the whole sphere, as the set needs.

    Examples
    --------
    >>> points = cf.Sphere.from_lat_lon(*10 * X.T)
    >>> model = cf.conformalize(cf.Sphere(2), points[1:], points[:-1], shape="ball")
    >>> ax = cf.plots.plot_globe(model.predict_set(points[:1]))
    """
    scene = Scene(sets, observed, "globe", "Sphere(2)", **options)
    middle = scene.centre if centre is None else _SPHERE.validate(centre).reshape(3)
    if radius_degrees is None:
        reach = float(np.degrees(_SPHERE.distance(middle, scene.subject).max()))
        radius_degrees = 1.7 * reach if 1e-9 < reach < 35 else 90 if reach < 85 else 180
    if not 0 < radius_degrees <= 180:
        raise ValueError(f"radius_degrees must be above 0 and at most 180; got {radius_degrees!r}")
    east_and_north = _SPHERE.exp(middle, np.pi / 2 * np.eye(2))
    view, edge = _EqualArea(np.vstack([east_and_north, middle])), 2 * np.sin(np.radians(radius_degrees) / 2)
    ax = style.own_axes(ax)
    disc = _disc(ax, edge, 1.03)
    _graticule(ax, view, edge, disc)
    tracing.draw(scene, ax, tracing.Chart(view.point, view.place, [(-edge, edge)] * 2), disc)
    return scene.finish(ax, view.place)


@documented
def plot_map(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """`Sphere(2)` by longitude and latitude, in degrees: a close-up, or the whole world for a wide set.

    A close-up is not cut at the antimeridian: its x runs on past ±180.

    Examples
    --------
    >>> points = cf.Sphere.from_lat_lon(*10 * X.T)
    >>> model = cf.conformalize(cf.Sphere(2), points[1:], points[:-1], shape="ball")
    >>> ax = cf.plots.plot_map(model.predict_set(points[:1]))
    """
    scene = Scene(sets, observed, "globe", "Sphere(2)", **options)
    names, ax = scene.names(["", ""]), style.own_axes(ax)
    middle = float(Sphere.to_lat_lon(scene.centre)[1])

    def place(points: Array) -> Sequence[Array]:
        latitude, longitude = Sphere.to_lat_lon(points)
        return (longitude - middle + 180) % 360 + middle - 180, latitude

    x, y = place(scene.subject)
    if not (close := 0 < np.ptp(x) < 150):
        middle = 0.0
    limits = [(middle - 180, middle + 180), (-90.0, 90.0)]
    tracing.draw(scene, ax, tracing.Chart(lambda x, y: Sphere.from_lat_lon(y, x), place, limits))
    ax.set(xlim=limits[0], ylim=limits[1], aspect="equal")
    if close:
        across, up = (x.min() + x.max()) / 2, (y.min() + y.max()) / 2
        squeeze = np.cos(np.radians(up))
        half = 0.7 * max(np.ptp(x) * squeeze, np.ptp(y)) * np.array([-1, 1])
        xlim, ylim = np.clip(across + half / squeeze, *limits[0]), np.clip(up + half, *limits[1])
        ax.set(xlim=xlim, ylim=ylim, aspect=1 / squeeze)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=_STEPS if close else [1, 2, 4.5, 9, 10]))
    ax.xaxis.set_major_formatter(lambda degrees, _: _longitude(degrees))
    ax.yaxis.set_major_formatter(lambda degrees, _: _latitude(degrees))
    ax.set(xlabel=names[1], ylabel=names[0])
    ax.grid(True, **style.GRID)
    return scene.finish(ax, place)


@documented
def plot_stereonet(
    sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]
) -> Axes:
    """Axes in (north, east, down), or the poles of planes, on the lower hemisphere's equal-area net.

    Examples
    --------
    >>> points = cf.Grassmann.from_plunge_azimuth(*30 * X.T)
    >>> model = cf.conformalize(cf.Grassmann(3, 1), points[1:], points[:-1], shape="ball")
    >>> ax = cf.plots.plot_stereonet(model.predict_set(points[:1]))
    """
    scene = Scene(sets, observed, "stereonet", "Grassmann(3, 1) or Grassmann(3, 2)", **options)
    ax, view, edge = style.own_axes(ax), _EqualArea(np.eye(3)[[1, 0, 2]]), sqrt(2)
    planes, disc = scene.manifold.shape[1] == 2, _disc(ax, edge, 1.16)

    def point(x: Array, y: Array) -> Array:
        axes = view.point(x, y)
        if planes:
            return _SPHERE.exp(axes[..., None, :], np.pi / 2 * np.eye(2)).mT
        return axes[..., None]

    def place(points: Array) -> Sequence[Array]:
        axes = np.cross(points[..., 0], points[..., 1]) if planes else points[..., 0]
        return view.place(np.where(axes[:, 2:] < 0, -axes, axes))

    sweep = np.linspace(0, np.pi, 91)
    for fixed in np.radians(np.arange(15, 180, 15)):
        for from_north, dip in (np.broadcast_arrays(fixed, sweep), np.broadcast_arrays(sweep, fixed)):
            line = np.c_[np.cos(from_north), np.sin(from_north)[:, None] * np.c_[np.cos(dip), np.sin(dip)]]
            ax.plot(*view.place(line), **style.GRID)
    for name, x, y in (("N", 0, 1), ("E", 1, 0), ("S", 0, -1), ("W", -1, 0)):
        ax.text(1.08 * edge * x, 1.08 * edge * y, name, ha="center", va="center")
    tracing.draw(scene, ax, tracing.Chart(point, place, [(-edge, edge)] * 2), disc)
    return scene.finish(ax, place)


def _disc(ax: Axes, edge: float, room: float) -> Disc:
    disc = Disc((0, 0), edge, fill=False, edgecolor="0.5", linewidth=0.8, zorder=3)
    ax.add_patch(disc)
    ax.set(xlim=(-room * edge, room * edge), ylim=(-room * edge, room * edge), aspect="equal")
    ax.set_axis_off()
    return disc


def _graticule(ax: Axes, view: _EqualArea, edge: float, disc: Disc) -> None:
    """Parallels and meridians at round degrees, labelled away from the middle, where the set is."""
    latitude, longitude = map(float, Sphere.to_lat_lon(view.frame[2]))
    radius = np.degrees(2 * np.arcsin(edge / 2))
    south, north = max(latitude - radius, -90), min(latitude + radius, 90)
    if abs(latitude) + radius >= 90:
        half, meridians = 180, np.arange(-180, 180, 30 if radius <= 90 else 60)
    else:
        half = np.degrees(np.arcsin(np.sin(np.radians(radius)) / np.cos(np.radians(latitude))))
        meridians = np.array(MaxNLocator(6, steps=_STEPS).tick_values(longitude - half, longitude + half))
    parallels = np.array(MaxNLocator(7, steps=_STEPS).tick_values(south, north))
    parallels = parallels[abs(parallels) < 90]
    around, up = longitude + np.linspace(-half, half, 721), np.linspace(south, north, 361)
    for line in [(parallel, around) for parallel in parallels] + [(up, meridian) for meridian in meridians]:
        x, y = view.place(Sphere.from_lat_lon(*line))
        torn = np.hypot(np.diff(x, prepend=x[0]), np.diff(y, prepend=y[0])) > edge / 2  # At the antipode.
        ax.plot(np.where(torn, np.nan, x), y, **style.GRID)[0].set_clip_path(disc)
    aside = 0.72 * min(edge, sqrt(2))
    along = Sphere.to_lat_lon(view.point(np.array([-aside, 0]), np.array([0, np.copysign(aside, -latitude)])))
    labels = [(_latitude(parallel), parallel, along[1][0]) for parallel in parallels]
    labels += [(_longitude(float(meridian)), along[0][1], meridian) for meridian in meridians]
    used: list[Array] = []
    for text, *where in labels:
        spot = np.ravel(view.place(Sphere.from_lat_lon(*where)[None]))
        if np.hypot(*spot) < 0.92 * edge and all(
            (abs(spot - s) > edge * np.array([0.06 * len(text), 0.11])).any() for s in used
        ):
            ax.text(spot[0], spot[1], text, ha="center", va="center", **style.NOTE)
            used.append(spot)


def _latitude(degrees: float) -> str:
    degrees = round(degrees, 9)
    return f"{abs(degrees):.10g}°{'N' * bool(degrees > 0)}{'S' * bool(degrees < 0)}"


def _longitude(degrees: float) -> str:
    degrees = round((degrees + 180) % 360 - 180, 9)
    return f"{abs(degrees):.10g}°{'E' * bool(0 < degrees < 180)}{'W' * bool(-180 < degrees < 0)}"
