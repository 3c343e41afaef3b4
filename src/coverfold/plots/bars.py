"""Any set, as the range of each of its coordinates."""

from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes

from coverfold.compute.arrays import Array
from coverfold.manifolds import Coordinate
from coverfold.plots import style
from coverfold.plots.docstrings import documented
from coverfold.plots.scene import Layer, Options, Scene, Sets
from coverfold.sets import ranges
from coverfold.sets.search import QUICK

_MOST_ROWS = 12


@documented
def plot_ranges(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """A bar for each coordinate, on a scale of its own, for the first twelve. It suits every manifold.

    A rotation or a subspace is shown by its distance from the prediction. A point whose coordinates are each
    in their range need not be in the set.

    Examples
    --------
    >>> ax = cf.plots.plot_ranges(sets[0])
    """
    scene = Scene(sets, observed, **options)
    every = scene.manifold.coordinates_about(scene.centre)
    names, ax = scene.names([coordinate.label for coordinate in every]), style.own_axes(ax)
    rows, subject, scales = every[:_MOST_ROWS], scene.subject, []
    for row, coordinate in enumerate(rows):
        spans = [_spans(layer, coordinate) for layer in scene.layers]
        values = np.concatenate([coordinate.read(subject), *(np.ravel(part) for part in spans)])
        low, high = coordinate.limits if coordinate.period else _finite_range(values)
        start, width = (low, high - low) if len(rows) > 1 else (0.0, 1.0)
        scales.append((start, width))
        for layer, parts in zip(scene.layers, spans, strict=True):
            ends = (np.clip(parts, 2 * low - high, 2 * high - low).reshape(-1, 2) - start) / width
            bars = [(left, right - left) for left, right in ends]
            ax.broken_barh(bars, (row - 0.16, 0.32), facecolor=layer.tint, edgecolor=scene.color)
        if len(rows) > 1:
            digits = 3 + max(0, int(np.log10(max(abs(low), abs(high)) / width)))
            for x, value, side in ((0, low, "left"), (1, high, "right")):
                if not scene.layers[0].is_unbounded or coordinate.period:
                    text = f"{value:.{digits}g}".replace("-", "−")
                    ax.text(x, row + 0.2, text, ha=side, va="top", **style.NOTE)
            ax.plot([0, 1], [row, row], zorder=0, **style.GRID)
    for layer in scene.layers:
        ax.fill([], [], color=layer.tint, label=layer.label)

    def place(points: Array) -> tuple[Array, Array]:
        across = [(c.read(points) - start) / width for c, (start, width) in zip(rows, scales, strict=True)]
        return np.ravel(across), np.repeat(np.arange(len(rows)), len(points))

    scene.mark(ax, place)
    ax.spines[["left", "right", "top"]].set_visible(False)
    ax.tick_params(axis="y", length=0)
    if len(rows) == 1:
        room = (high - low) / 10
        ax.set(xlim=(low - room, high + room), ylim=(0.5, -0.5), yticks=[], xlabel=names[0], box_aspect=0.25)
        ax.locator_params(axis="x", nbins=5)
        return scene.finish(ax)
    ax.set(xlim=(-0.03, 1.03), ylim=(len(rows) - 0.3, -0.4), xticks=[])
    ax.set_yticks(range(len(rows)), names[: len(rows)])
    ax.spines["bottom"].set_visible(False)
    if len(every) > len(rows):
        ax.set_xlabel(f"the first {len(rows)} of {len(every)} coordinates")
    return scene.finish(ax)


def _spans(layer: Layer, coordinate: Coordinate) -> list[tuple[float, float]]:
    """The stretches that a coordinate takes. An arc is cut where its axis ends."""
    low, high = coordinate.limits
    if layer.region.is_whole and layer.is_unbounded:
        return [(low, high)]
    if coordinate.period:
        found = ranges.arcs(layer.particles, coordinate, QUICK)[0]
        arcs = [(arc.start, arc.start + arc.width) for arc in found]
        wrapped = [(low, end - coordinate.period) for _, end in arcs if end > high]
        return [(start, min(end, high)) for start, end in arcs] + wrapped
    if layer.region.manifold.dim <= 3 and not layer.region.is_whole:
        return [(span.low, span.high) for span in ranges.intervals(layer.particles, coordinate)[0]]
    least, most = ranges.span(layer.particles, coordinate, QUICK)[0]
    return [(least, most)] if least <= most else []


def _finite_range(values: Array) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    low, high = float(values.min()), float(values.max())
    return (low, high) if low < high else (low - (abs(low) or 1), high + (abs(high) or 1))
