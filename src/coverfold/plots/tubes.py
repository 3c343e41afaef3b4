"""A tube: a fan for numbers and angles, a swept shape in the plane or on the globe, or a row of slices."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from coverfold.compute.arrays import Array
from coverfold.plots import style
from coverfold.plots.docstrings import documented
from coverfold.plots.scene import Options, Scene, Sets

_MOST_SLICES, _SLICE_INCHES = 4, 3


@documented
def plot_tube(sets: Sets, ax: Axes | None = None, observed: Any = None, **options: Unpack[Options]) -> Axes:
    """`Paths`: a fan for one number or angle, the swept region in the plane or on the globe, or some slices.

    `names` are those of one step's coordinates.

    Examples
    --------
    >>> walks = rng.normal(size=(200, 12)).cumsum(axis=1)
    >>> model = cf.conformalize(cf.Paths(cf.Euclidean(), 12), 0 * walks, walks, shape="ball")
    >>> ax = cf.plots.plot_tube(model.predict_set(np.zeros((1, 12))), observed=walks[0])
    """
    from coverfold.plots.choice import plot_set, subplot_kw

    scene = Scene(sets, observed, "tube", "Paths", **options)
    manifold, tubes = scene.manifold.step_manifold, [layer.region for layer in scene.layers]
    assert manifold
    names = options.get("names")
    if isinstance(names, list | tuple) and len(names) == len(scene.manifold.coordinates) > len(
        manifold.coordinates
    ):
        options["names"] = None  # Those of a whole path's columns suit no axis.
        scene = Scene(sets, observed, **options)
    if len(manifold.coordinates) == 1:
        return _fan(scene, style.own_axes(ax, size=(6.4, 4.6)))

    def draw(regions: Any, axes: Axes | None, of: Callable[[Array], Array], **changes: Any) -> Axes:
        changed: Any = {**options, **changes, "background": of(scene.background), "extent": of(scene.extent)}
        return plot_set(regions, axes, of(scene.observed), **changed)

    if manifold.picture == "globe" or (
        manifold.picture == "plane" and not manifold.tangent_periods.min() < np.inf
    ):
        swept = [tube.swept() for tube in tubes]
        return draw(swept, ax, lambda paths: paths.reshape(-1, *manifold.shape), path=scene.centre)
    count = min(_MOST_SLICES, len(scene.centre))
    ax = style.own_axes(ax, size=(4.2 * count, 5.2))
    ax.set_axis_off()
    count = int(np.clip(ax.bbox.width / ax.figure.dpi // _SLICE_INCHES, 1, count))
    steps = np.linspace(len(scene.centre) - 1, 0, count)[::-1].round().astype(int).tolist()
    for place, step in enumerate(steps):
        panel = ax.inset_axes(
            ((place + 0.15) / len(steps), 0.25, 0.7 / len(steps), 0.65), **subplot_kw(manifold)
        )
        slices, has_legend = [tube.at(step) for tube in tubes], options.get("legend", True) and not place
        draw(slices, panel, lambda paths, step=step: paths[:, step], legend=has_legend)  # type: ignore[misc]
        panel.set_title(f"step {step}", loc="left", **style.NOTE)
    return ax


def _fan(scene: Scene, ax: Axes) -> Axes:
    """Each slice's span. An angle is unwound along the predicted path, so that the fan does not tear."""
    manifold, steps = scene.manifold.step_manifold, range(len(scene.centre))
    assert manifold
    [coordinate] = manifold.coordinates
    period, centre = coordinate.period, coordinate.read(scene.centre)
    centre = np.unwrap(centre, period=period) if period else centre

    def unwound(values: Array) -> Array:
        return centre + (values - centre + period / 2) % period - period / 2 if period else values

    for layer in scene.layers:
        label = f"{style.percent(layer.region.confidence_level)} tube"
        if layer.region.is_whole:
            style.flood(ax, facecolor=layer.tint, label=f"{label}: everything")
            continue
        low, high = (
            np.array([layer.region.at(step).to_frame().iloc[0, 1:3] for step in steps]).astype(float).T
        )
        if period:
            widths = np.where(high - low >= period, period, (high - low) % period)
            low = np.where(widths < period, unwound(low + widths / 2), centre) - widths / 2
            high = low + widths
        ax.fill_between(steps, low, high, facecolor=layer.tint, edgecolor=scene.color, label=label)
    for paths, label, look in (
        (scene.background, "", style.background(len(scene.background)) | {"marker": "", "lw": 0.6}),
        (scene.centre[None], "predicted", style.PREDICTED),
        (scene.observed, "observed", style.observed(scene.observed.size)),
    ):
        lines = ax.plot(steps, unwound(coordinate.read(paths)).T, **_joined(look)) if len(paths) else []
        for line in lines[:1]:
            line.set_label(label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if period:
        start = coordinate.limits[0]
        ax.yaxis.set_major_formatter(
            lambda value, _: f"{(value - start) % period + start:g}".replace("-", "−")
        )
    ax.set(xlabel="step", ylabel=scene.names([coordinate.label])[0])
    ax.grid(True, **style.GRID)
    return scene.finish(ax)


def _joined(look: dict[str, Any]) -> dict[str, Any]:
    """A marker's look, with a line through the marks."""
    return {"lw": 1} | {key: value for key, value in look.items() if key not in ("ls", "linestyle")}
