"""The caller's sets and points, checked and ready to draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from coverfold.compute.arrays import Array
from coverfold.compute.words import as_percent
from coverfold.plots import style
from coverfold.sets.particles import Particles, particles_of
from coverfold.sets.prediction_sets import PredictionSet, PredictionSets
from coverfold.sets.steps import holds, step

Sets = PredictionSet | PredictionSets | Sequence[PredictionSet | PredictionSets]
Place = Callable[[Array], Sequence[Array]]  # From points to their x and y on the axes.

_SPECK = 0.02  # Of the axes' width.


class Options(TypedDict, total=False):
    """The keywords that every picture of a set takes."""

    names: Sequence[str] | str | None
    background: Any
    path: Any
    extent: Any
    color: ColorType
    legend: bool


def read_sets(sets: Sets) -> list[PredictionSet]:
    """Single sets on one manifold, the highest level first."""
    found = []
    for item in sets if isinstance(sets, list | tuple) else [sets]:
        if isinstance(item, PredictionSets) and len(item) != 1:
            raise ValueError(f"a picture shows one row's set, and this batch has {len(item)}; pick sets[row]")
        if not isinstance(item, PredictionSet | PredictionSets):
            raise TypeError(f"expected a prediction set, or a list of them; got {type(item).__name__}")
        found.append(item[0] if isinstance(item, PredictionSets) else item)
    if not found:
        raise ValueError("there are no sets to draw")
    if others := [region.manifold for region in found if region.manifold != found[0].manifold]:
        raise ValueError(f"the sets lie on different manifolds: {found[0].manifold!r} and {others[0]!r}")
    return sorted(found, key=lambda region: -region.confidence_level)


@dataclass(frozen=True)
class Layer:
    """One level's set, and its shade."""

    region: PredictionSet
    tint: ColorType

    @cached_property
    def particles(self) -> Particles:
        return particles_of(self.region._batch.shapes())

    @cached_property
    def members(self) -> Array:
        """Points spread through the set: none if it has no volume, or an infinite one."""
        return self.particles.points[self.particles.inside]

    @property
    def is_unbounded(self) -> bool:
        return bool(self.particles.log_volume[0] == np.inf)

    @property
    def label(self) -> str:
        name = f"{as_percent(self.region.confidence_level)} set"
        if self.region.is_whole:
            return f"{name}: everything"
        if self.is_unbounded:
            return f"{name}: unbounded"
        if len(self.members):
            return name
        held = " and ".join(filter(self.region.holds_atom, self.region.manifold.atoms))
        return f"{name}: only {held}" if held else f"{name}: empty"

    def rim(self, base: Array, members: Array) -> Array:
        """The members, moved away from `base` towards the set's edge. They all stay inside it."""
        manifold, rim = self.region.manifold, members.copy()
        rays, reach, stride = manifold.log(base, members), np.ones(len(rim)), np.full(len(rim), 0.1)
        for _ in range(12):  # Short strides do not leap to another piece.
            points, valid = step(manifold, base[None], ((reach + stride)[:, None] * rays)[None])
            inside = holds(self.particles.shapes, points, valid)[0]
            rim[inside] = points[0, inside]
            reach, stride = reach + stride * inside, np.where(inside, stride, stride / 2)
        return rim


class Scene:
    """Nested sets, the widest first, with the points to show over them."""

    def __init__(
        self,
        sets: Sets,
        observed: Any,
        picture: str | None = None,
        needs: str = "",
        *,
        names: Sequence[str] | str | None = None,
        background: Any = None,
        path: Any = None,
        extent: Any = None,
        color: ColorType = style.BLUE,
        legend: bool = True,
    ) -> None:
        regions = read_sets(sets)
        self.manifold, self.centre = regions[0].manifold, np.asarray(regions[0].centre)
        if picture not in (None, self.manifold.picture):
            raise ValueError(
                f"this picture shows {needs}, not {self.manifold!r}; plot_set picks one that fits"
            )
        self.layers = [Layer(*pair) for pair in zip(regions, style.tints(color, len(regions)), strict=True)]
        self.observed = self._read("observed", observed)
        self.background, self.path = self._read("background", background), self._read("path", path)
        self.extent = self._read("extent", extent)
        self.color, self._names, self._legend = color, [names] if isinstance(names, str) else names, legend

    @property
    def subject(self) -> Array:
        """The points that the view must hold."""
        members = [layer.members for layer in self.layers]
        return np.concatenate([self.centre[None], self.path, self.observed, self.extent, *members])

    def names(self, defaults: Sequence[str]) -> list[str]:
        """The caller's names for the coordinates, or else these, as literal text."""
        names = defaults if self._names is None else list(self._names)
        if len(names) != len(defaults):
            raise ValueError(f"names must be a list of {len(defaults)}, in place of {defaults}; got {names}")
        return [style.literal(name) for name in names]

    def mark(self, ax: Axes, place: Place, within: float = np.inf) -> None:
        """Draw the prediction and the caller's points, if `place` puts them `within` reach of the origin."""
        predicted, line = (self.path, "-") if len(self.path) else (self.centre[None], "")
        for points, look in (
            (self.background, style.background(len(self.background))),
            (predicted, {"label": "predicted", **style.PREDICTED, "linestyle": line, "linewidth": 1}),
            (self.observed, {"label": "observed", **style.observed(len(self.observed))}),
        ):
            if len(points):
                x, y = place(points)
                seen = np.hypot(x, y) <= within * (1 + 1e-9)
                ax.plot(x[seen], y[seen], **look)

    def finish(self, ax: Axes, place: Place | None = None) -> Axes:
        """Now that the view is fixed, ring a set that a marker would hide, and add the legend."""
        if place and len(members := self.layers[0].members):
            spots = np.column_stack(place(members))
            if np.ptp((ax.transData - ax.transAxes).transform(spots), axis=0).max() < _SPECK:
                ring: dict[str, Any] = {"mfc": "none", "mec": self.color, "ms": 15, "ls": "", "zorder": 3}
                ax.plot(*spots[0], marker="o", label="a tiny set lies here", **ring)
        if self._legend:
            style.legend_below(ax)
        return ax

    def _read(self, name: str, points: Any) -> Array:
        if points is None:
            return np.empty((0, *self.manifold.shape))
        try:
            return self.manifold.validate(points).reshape(-1, *self.manifold.shape)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
