"""Poses, as where the body can be and how far it can be turned."""

from typing import Any, Unpack

import numpy as np
import shapely
from matplotlib.axes import Axes

from coverfold.compute.arrays import Array
from coverfold.plots import style
from coverfold.plots.docstrings import documented
from coverfold.plots.scene import Layer, Options, Scene, Sets
from coverfold.sets.results import spell


@documented
def plot_pose(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """The convex outline of a set's errors: steps along the world's axes, and turns about the body's.

    Each is seen along z and then along y, under the worst error in the widest set.

    Examples
    --------
    >>> points = cf.Poses().exp(np.eye(4), rng.normal(0, 0.1, (50, 6)))
    >>> model = cf.conformalize(cf.Poses(), points[1:], points[:-1], shape="ball")
    >>> ax = cf.plots.plot_pose(model.predict_set(points[:1]))
    """
    scene = Scene(sets, observed, "pose", "Poses", **options)
    names, ax = scene.names(list("xyz")), style.own_axes(ax)
    ax.set_axis_off()
    widest, manifold = scene.layers[0].region, scene.manifold
    rims = [_rim(layer, scene.centre) if len(layer.members) else None for layer in scene.layers]
    reaches = widest.radius("position"), np.degrees(widest.radius("rotation"))
    titles = "position within {}", "rotation within {}°"
    for row, (reach, title) in enumerate(zip(reaches, titles, strict=True)):
        top = 0.95 - 0.52 * row
        ax.text(
            0.55, top + 0.01, title.format(spell(reach, 3, up=True)), ha="center", va="bottom", size="small"
        )
        for column, up in enumerate((1, 2)):

            def place(points: Array, row: int = row, up: int = up) -> tuple[Array, Array]:
                steps = manifold.log(scene.centre, points)
                shown = np.degrees(steps[:, 3:]) if row else steps[:, :3]
                return shown[:, 0], shown[:, up]

            panel = ax.inset_axes((0.15 + 0.5 * column, top - 0.33, 0.33, 0.33))
            for layer, rim in zip(scene.layers, rims, strict=True):
                if layer.region.is_whole or layer.is_unbounded:
                    style.flood(panel, facecolor=layer.tint)
                elif rim is not None:
                    hull = shapely.multipoints(np.column_stack(place(rim))).convex_hull
                    panel.fill(*shapely.get_coordinates(hull).T, facecolor=layer.tint, edgecolor=scene.color)
            scene.mark(panel, place)
            half = 1.1 * max(np.nan_to_num(reach, posinf=0), abs(np.array(place(scene.subject))).max()) or 1
            panel.set(xlim=(-half, half), ylim=(-half, half), aspect="equal")
            for label, j in ((panel.set_xlabel, 0), (panel.set_ylabel, up)):
                label(f"about {'xyz'[j]} (°)" if row else f"along {names[j]}", size="x-small", labelpad=1)
            panel.tick_params(labelsize="xx-small", pad=1)
            panel.locator_params(nbins=3)
    for layer in scene.layers:
        ax.fill([], [], color=layer.tint, label=layer.label)
    scene.mark(ax, lambda _: (np.empty(0), np.empty(0)))  # For the legend
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return scene.finish(ax)


def _rim(layer: Layer, centre: Array) -> Array:
    """Points on the set's edge. In six dimensions few lie near an outline, so more are aimed at it."""
    manifold, angles = layer.region.manifold, np.linspace(0, 2 * np.pi, 48, endpoint=False)[:, None]
    steps, axes = manifold.log(centre, layer.members), np.eye(6)
    views = np.concatenate(
        [np.cos(angles) * axes[a] + np.sin(angles) * axes[a + up] for a in (0, 3) for up in (1, 2)]
    )
    moments = steps.T @ steps / len(steps)
    tips = views @ moments / np.sqrt((views @ moments * views).sum(axis=1, keepdims=True) + 1e-300)
    aimed = manifold.exp(centre, 2 * tips)
    return layer.rim(centre, np.r_[layer.members, aimed[layer.region.contains(aimed)]])
