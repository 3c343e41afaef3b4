"""Angles and winds, read as a compass is: zero at the top, and clockwise."""

from math import tau
from typing import Any, Unpack, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.projections.polar import PolarAxes
from matplotlib.ticker import MaxNLocator

from coverfold.compute.words import as_percent
from coverfold.manifolds import Coordinate
from coverfold.plots import style, tracing
from coverfold.plots.docstrings import documented
from coverfold.plots.scene import Options, Scene, Sets
from coverfold.sets import ranges

_RING = (0.76, 1.0)


@documented
def plot_ring(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """Arcs of a `Circle`, on polar axes that are marked in the user's unit.

    Examples
    --------
    >>> model = cf.conformalize(cf.Circle(24), y[1:], y[:-1], shape="ball")
    >>> ax = cf.plots.plot_ring(model.predict_set(y[:1]))
    """
    scene = Scene(sets, observed, "ring", "a Circle", **options)
    (angle,), (name,) = scene.manifold.coordinates, scene.names([""])
    dial, radians = _dial(ax, angle), tau / angle.period
    for layer in scene.layers:
        dial.fill([], [], color=layer.tint, label=layer.label)
        for arc in ranges.arcs(layer.particles, angle)[0]:
            turn = radians * (arc.start + np.linspace(0, arc.width, 181))
            edge = float(arc.width < angle.period)
            dial.fill_between(turn, *_RING, facecolor=layer.tint, edgecolor=scene.color, linewidth=edge)
    dial.fill_between(np.linspace(0, tau, 181), 0, _RING[0], facecolor="white", linewidth=0, zorder=1.6)
    dial.plot(np.linspace(0, tau, 181), np.full(181, _RING[0]), color="0.5", linewidth=0.8)
    dial.text(0, 0, name, ha="center", va="center")
    scene.mark(dial, lambda points: (radians * points, np.full(len(points), np.mean(_RING))))
    dial.set(ylim=(0, _RING[1]), yticks=[])
    return scene.finish(dial)


@documented
def plot_polar(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """Directions and speeds of a `Cylinder`, on polar axes whose data are radians and speeds.

    The disc in the middle is the atom at speed 0. It is shaded if a set holds it.

    Examples
    --------
    >>> points = [40, 3] * X + [0, 5]
    >>> model = cf.conformalize(cf.Cylinder(360), points[1:], points[:-1], shape="ball")
    >>> ax = cf.plots.plot_polar(model.predict_set(points[:1]))
    """
    scene = Scene(sets, observed, "polar", "a Cylinder", **options)
    angle, names = scene.manifold.coordinates[0], scene.names(["", "speed"])
    dial, radians, fastest = _dial(ax, angle), tau / angle.period, scene.subject[:, 1].max() or 1.0
    if angle.period == 360:
        dial.set_xticks(np.arange(8) * tau / 8, ["N", "NE", "E", "SE", "S", "SW", "W", "NW"])
    chart = tracing.Chart(
        lambda turn, speed: np.stack([turn / radians, speed], axis=-1),
        lambda points: (points[:, 0] * radians % tau, points[:, 1]),
        [(0, tau), (1e-9 * fastest, np.inf)],  # A speed of 0 would be the atom.
    )
    tracing.draw(scene, dial, chart)
    for atom in scene.manifold.atoms:
        held = next((layer for layer in scene.layers[::-1] if layer.region.holds_atom(atom)), None)
        status = f"in the {as_percent(held.region.confidence_level)} set" if held else "not in the set"
        shade, edge = (held.tint, scene.color) if held else ("white", "0.5")
        dial.plot(0, 0, "o", ms=11, mfc=shade, mec=edge, label=f"{atom}: {status}")
    dial.set_ylim(0, 1.1 * max(dial.dataLim.y1, fastest))
    dial.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], prune="lower"))
    dial.tick_params(axis="y", labelsize="small", labelcolor="0.35")
    # The scale of speeds lies opposite the prediction, between two spokes.
    spoke = (np.degrees(scene.centre[0] * radians) + 180) % 360 // 45 * 45 + 22.5
    dial.set_rlabel_position(spoke)
    side = "left" if spoke < 180 else "right"
    x, y = 0.5 + 0.57 * np.array([np.sin(np.radians(spoke)), np.cos(np.radians(spoke))])
    dial.text(x, y, names[1], transform=dial.transAxes, ha=side, va="center", **style.NOTE)
    dial.set_xlabel(names[0])
    return scene.finish(dial, chart.place)


def _dial(ax: Axes | None, angle: Coordinate) -> PolarAxes:
    dial = cast(PolarAxes, style.own_axes(ax, polar=True))
    dial.set_theta_zero_location("N")
    dial.set_theta_direction(-1)
    ticks, labels = style.angle_ticks(angle.period, angle.limits[0])
    dial.set_xticks(ticks[:-1] * tau / angle.period % tau, labels[:-1])
    dial.grid(True, **style.GRID)
    dial.spines["polar"].set_color("0.5")
    return dial
