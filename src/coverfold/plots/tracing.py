"""The outline of a set in two dimensions, traced on a grid that is fine wherever the set is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import contourpy
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, PathPatch
from matplotlib.path import Path

from coverfold.compute.arrays import Array
from coverfold.manifolds.batches import norm
from coverfold.manifolds.reading import ROUNDING
from coverfold.plots import style
from coverfold.plots.scene import Layer, Scene

_COARSE = 73  # Lines across a bounded coordinate.
_FINE = 120  # Lines across the set itself, shared among its parts.


@dataclass(frozen=True)
class Chart:
    """Two coordinates for a manifold's points, and where they go on the axes."""

    point: Callable[[Array, Array], Array]
    coordinates: Callable[[Array], Sequence[Array]]
    limits: Sequence[tuple[float, float]]
    position: Callable[[Array, Array], Sequence[Array]] = lambda u, v: (u, v)

    def place(self, points: Array) -> Sequence[Array]:
        return self.position(*self.coordinates(points))


def draw(scene: Scene, ax: Axes, chart: Chart, disc: Circle | None = None) -> None:
    """Fill and outline each level, then mark the points. A `disc` about the origin bounds the view."""
    for layer in scene.layers:
        if layer.is_unbounded:
            style.flood(ax, facecolor=layer.tint, label=layer.label)
            continue
        inside, edge = _trace(layer, chart)
        # The edge is drawn apart from the fill, so that a seam of the chart is not taken for one.
        for patch in (
            PathPatch(inside, facecolor=layer.tint, linewidth=0, label=layer.label),
            PathPatch(edge, fill=False, edgecolor=scene.color, joinstyle="round", capstyle="round", zorder=2),
        ):
            ax.add_artist(patch)
            if disc is not None:
                patch.set_clip_path(disc)
        ax.update_datalim(inside.vertices)
    if len(scene.extent):
        ax.update_datalim(np.column_stack(chart.place(scene.extent)))
    scene.mark(ax, chart.place, np.inf if disc is None else disc.radius)


def _trace(layer: Layer, chart: Chart) -> tuple[Path, Path]:
    """The set's inside and its edge."""
    if not len(layer.members):
        return Path(np.empty((0, 2))), Path(np.empty((0, 2)))
    taken, limits = chart.coordinates(layer.members), np.array(chart.limits)
    for padding in (0.15, 0.6, 2.4, 10):  # A thin arm can reach well beyond the members.
        u, v = np.meshgrid(*(_lines(taken[k], *chart.limits[k], padding) for k in range(2)))
        heights = _margins(layer, chart.point(u, v))
        ends = np.array([[u[0, 0], u[0, -1]], [v[0, 0], v[-1, 0]]])
        reached = np.array([heights[:, [0, -1]].max(axis=0), heights[[0, -1]].max(axis=1)]) >= 0
        if not (reached & (ends != limits)).any():
            break
    tracer = contourpy.contour_generator(u, v, heights, fill_type="OuterCode", line_type="SeparateCode")

    def joined(outlines: Any) -> Path:
        placed = [np.column_stack(chart.position(*xy.T)) for xy in outlines[0]]
        return Path.make_compound_path(*map(Path, placed, outlines[1]))

    # A filled contour leaves out its lower level, and a set is closed.
    return joined(tracer.filled(-1e-300, np.inf)), joined(tracer.lines(-1e-300))


def _margins(layer: Layer, points: Array) -> Array:
    """The set's margin on a grid, which may run past a boundary that no coordinate's limits declare."""
    shapes, margins = layer.particles.shapes, np.full(points.shape[:2], -np.inf)
    manifold = shapes.manifold
    with np.errstate(all="ignore"):
        embedded = manifold.embed(points)
        on = norm(manifold.embed(manifold.project(embedded)) - embedded) <= ROUNDING
    margins[on] = shapes.margin(manifold.validate(points[on])[None])[0]
    return np.clip(margins, -1e100, 1e100)


def _lines(taken: Array, low: float, high: float, padding: float) -> Array:
    """Grid lines: coarse ones throughout, and fine ones through each cluster of the values taken."""
    taken = np.sort(taken)
    extent = (taken[-1] - taken[0]) or 1e-6 * (abs(taken[0]) or 1)
    clusters = np.split(taken, np.flatnonzero(np.diff(taken) > extent / 20) + 1)
    start = low if np.isfinite(low) else taken[0] - padding * extent
    stop = high if np.isfinite(high) else taken[-1] + padding * extent
    shares = np.linspace(-0.15, 1.15, max(_FINE // len(clusters), 40))
    fine = [part[0] + (part[-1] - part[0]) * shares if len(part) > 1 else part for part in clusters]
    coarse = np.linspace(start, stop, _COARSE)
    for lines in fine:
        if len(lines) > 1 and lines[1] - lines[0] < (stop - start) / _COARSE:
            coarse = coarse[(coarse <= lines[0]) | (coarse >= lines[-1])]
    return np.unique(np.clip(np.concatenate([coarse, *fine]), start, stop))
