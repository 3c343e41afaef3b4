"""A tube: a fan for numbers and angles, a swept shape in the plane or on the globe, or a row of slices."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from coverfold.compute.arrays import Array
from coverfold.compute.words import as_percent
from coverfold.manifolds import Manifold
from coverfold.plots import style
from coverfold.plots.docstrings import documented
from coverfold.plots.scene import Options, Scene, Sets
from coverfold.sets.prediction_sets import PredictionSet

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
    count = len(names) if isinstance(names, list | tuple) else 0
    if count == len(scene.manifold.coordinates) > len(manifold.coordinates):
        options["names"] = None  # The names of a whole path's columns suit no single axis.
        scene = Scene(sets, observed, **options)
    if len(manifold.coordinates) == 1:
        return _fan(scene, style.own_axes(ax, size=(6.4, 4.6)))

    def draw(regions: Any, axes: Axes | None, of: Callable[[Array], Array], **changes: Any) -> Axes:
        changed: Any = {**options, **changes, "background": of(scene.background), "extent": of(scene.extent)}
        return plot_set(regions, axes, of(scene.observed), **changed)

    if is_swept(manifold):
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


def is_swept(manifold: Manifold) -> bool:
    """Whether a tube of such steps is drawn as the one region that it sweeps."""
    is_flat = manifold.picture == "plane" and not manifold.tangent_periods.min() < np.inf
    return is_flat or manifold.picture == "globe"


class Fan:
    """Spans of one coordinate along a path. An angle is unwound along it, so that the fan does not tear."""

    def __init__(self, ax: Axes, manifold: Manifold, along: Array, points: Array) -> None:
        self.ax, self.along, self.points, [self.coordinate] = ax, along, points, manifold.coordinates
        self.period, centre = self.coordinate.period, self.coordinate.read(points)
        self.centre = np.unwrap(centre, period=self.period) if self.period else centre

    def read(self, points: Array, steps: Any = slice(None)) -> Array:
        """The heights of points, each nearest to the path at its step."""
        return self._unwound(self.coordinate.read(points), self.centre[steps])

    def band(self, slices: Sequence[PredictionSet | None], about: Array | None = None, **look: Any) -> Array:
        """Draw one set a step, or none, and return their middles. A whole turn lies `about` given heights."""
        ends = [
            (centre, centre) if one is None else one.to_frame().iloc[0, 1:3]
            for one, centre in zip(slices, self.centre, strict=True)
        ]
        low, high = np.array(ends, float).T
        if period := self.period:
            widths = np.where(high - low >= period, period, (high - low) % period)
            about = self.centre if about is None else about
            low = np.where(widths < period, self._unwound(low + widths / 2, about), about) - widths / 2
            high = low + widths
        if np.isinf([low, high]).any():
            style.flood(self.ax, facecolor=look["facecolor"], label=f"{look.get('label')}: everything")
            return self.centre
        self.ax.fill_between(self.along, low, high, **look)
        return (low + high) / 2

    def lines(self, paths: Array, look: dict[str, Any], label: str = "") -> None:
        """Paths with a point at every step."""
        if len(paths):
            self.ax.plot(self.along, self.read(paths).T, **_joined(look))[0].set_label(label)

    def label(self, scene: Scene) -> None:
        """The coordinate's axis, and the grid."""
        start, period = self.coordinate.limits[0], self.period
        if period == 360:
            self.ax.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 1.5, 3, 4.5, 9, 10]))
        if period:
            self.ax.yaxis.set_major_formatter(
                lambda value, _: f"{(value - start) % period + start:g}".replace("-", "−")
            )
        self.ax.set_ylabel(scene.names([self.coordinate.label])[0])
        self.ax.grid(True, **style.GRID)

    def _unwound(self, values: Array, centre: Array) -> Array:
        period = self.period
        return centre + (values - centre + period / 2) % period - period / 2 if period else values


def _fan(scene: Scene, ax: Axes) -> Axes:
    manifold, steps = scene.manifold.step_manifold, np.arange(len(scene.centre))
    assert manifold
    fan = Fan(ax, manifold, steps, scene.centre)
    for layer in scene.layers:
        label = f"{as_percent(layer.region.confidence_level)} tube"
        if layer.region.is_whole:
            style.flood(ax, facecolor=layer.tint, label=f"{label}: everything")
        else:
            slices = [*map(layer.region.at, steps.tolist())]
            fan.band(slices, facecolor=layer.tint, edgecolor=scene.color, label=label)
    fan.lines(scene.background, style.background(len(scene.background)) | {"marker": "", "lw": 0.6})
    fan.lines(scene.centre[None], style.PREDICTED, "predicted")
    fan.lines(scene.observed, style.observed(scene.observed.size), "observed")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("step")
    fan.label(scene)
    return scene.finish(ax)


def _joined(look: dict[str, Any]) -> dict[str, Any]:
    """A marker's look, with a line through the marks."""
    return {"lw": 1} | {key: value for key, value in look.items() if key not in ("ls", "linestyle")}
