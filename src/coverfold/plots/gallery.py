"""Several rows' sets, each in a picture of its own, and all on one scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from coverfold.compute.arrays import Array
from coverfold.evaluation.wording import shorten
from coverfold.manifolds import Manifold
from coverfold.plots.choice import plot_set
from coverfold.plots.scene import Scene
from coverfold.sets.prediction_sets import PredictionSet


def draw_alike(sets: Sequence[PredictionSet], observed: Array, axes: Sequence[Axes], **options: Any) -> None:
    """Each view is centred on its own set, and is as wide as the widest needs to be."""
    if not sets:
        return
    manifold, extents = sets[0].manifold, [None] * len(sets)
    if manifold.picture in ("globe", "ranges", "tube"):  # These do not draw in the axes' own coordinates.
        extents = _extents([Scene(one, point) for one, point in zip(sets, observed, strict=True)])
    for one, point, ax, extent in zip(sets, observed, axes, extents, strict=True):
        plot_set(one, ax, point, extent=extent, **options)
    for limits in ("xlim", "ylim"):
        ends = np.array([getattr(ax, f"get_{limits}")() for ax in axes])
        spans = np.diff(ends)[:, 0]
        # The middle of a dial stays at zero.
        anchor = 0.0 if axes[0].name == "polar" else 0.5
        for ax, (start, stop), extra in zip(axes, ends, spans[abs(spans).argmax()] - spans, strict=True):
            if extra:
                ax.set(**{limits: (start - anchor * extra, stop + (1 - anchor) * extra)})
    _size_alike(axes)


def axis_names(manifold: Manifold, names: Sequence[str] | None) -> list[str] | None:
    """The response's columns as labels, if they are the axes of its picture."""
    coordinates = manifold.coordinates
    if names is not None and len(names) == len(coordinates) and all(each.has_range for each in coordinates):
        return [shorten(name, 24) for name in names]
    return None


def _size_alike(axes: Sequence[Any]) -> None:
    """Labels leave each figure its own room, so every picture shrinks to the least."""
    for ax in axes:
        ax.figure.get_layout_engine().execute(ax.figure)
        ax.figure.set_layout_engine("none")
    boxes = [ax.get_position() for ax in axes]
    width, height = min(box.width for box in boxes), min(box.height for box in boxes)
    for ax, box in zip(axes, boxes, strict=True):
        ax.set_position([box.x0 + (box.width - width) / 2, box.y0 + (box.height - height) / 2, width, height])


def _extents(scenes: Sequence[Scene]) -> list[Any]:
    """For each scene, points that lie as far from its centre as any scene's own do."""
    manifold, steps = scenes[0].manifold, []
    for scene in scenes:
        own = manifold.log(scene.centre, scene.subject)
        steps.append(own[np.r_[abs(own).argmax(axis=0), np.linalg.norm(own, axis=1).argmax()]])
    both_ways = np.vstack([*steps, *(-own for own in steps)])
    return [manifold.exp(scene.centre, both_ways) for scene in scenes]
