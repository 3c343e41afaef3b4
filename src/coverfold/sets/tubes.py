"""Sets of paths, which are read a step at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coverfold.compute.arguments import generator
from coverfold.compute.arrays import Array
from coverfold.compute.words import as_percent
from coverfold.sets import ranges, table
from coverfold.sets.batch import Batch
from coverfold.sets.prediction_sets import PredictionSet, PredictionSets
from coverfold.sets.readings import Readings
from coverfold.sets.shapes import Shapes
from coverfold.sets.volumes.integrals import volume_from_log


class _ByStep(Readings[Any, Any, Any, Any, Any, Any]):
    """A tube is the product of its slices, so its readings follow from theirs, in linear time."""

    def radius(self, of: int | str | None = None) -> Any:
        radii = [own.radius(of) for own in self._slices()]
        combine = np.hypot if of is None else np.maximum  # A factor's worst error is that of its worst step.
        values, errors = combine.reduce([radii, [own.error for own in radii]], axis=1).reshape(2, -1)
        return self._radius(self._numbers(values), self._numbers(errors))

    def arcs(self, coordinate: int | str | None = None) -> Any:
        step, own = self._locate(coordinate, angle=True)
        return self.at(step).arcs(own)

    def intervals(self, coordinate: int | str | None = None) -> Any:
        step, own = self._locate(coordinate, angle=False)
        return self.at(step).intervals(own)

    def pieces(self) -> Any:
        raise ValueError("a tube's pieces are those of its slices: use at(step).pieces()")

    def sample(self, n: int, random_state: Any = None) -> Array:
        rng = generator(random_state)
        return np.stack([own.sample(n, rng) for own in self._slices()], axis=2 - self._is_single)

    def to_frame(self, names: Sequence[str] | None = None) -> Any:
        import pandas as pd

        slices, every = self._slices(), [each.name for each in self.manifold.coordinates]
        width = len(every) // len(slices)
        if names is None:
            names = every
        elif isinstance(names, str) or len(set(names)) != len(names) or len(names) not in (width, len(every)):
            raise ValueError(
                f"names must be a list of {width} for one step, or {len(every)} for all: {names!r}"
            )
        elif len(names) < len(every):
            names = [f"step{step}_{name}" for step in range(len(slices)) for name in names]
        frames = [own.to_frame(names[step * width : (step + 1) * width]) for step, own in enumerate(slices)]
        summaries = table.summary_columns(slices[0].manifold)
        for step, frame in enumerate(frames):
            frame.columns = [f"step{step}_{name}" if name in summaries else name for name in frame]
        centres, others = [own.iloc[:, :width] for own in frames], [own.iloc[:, width:] for own in frames]
        with np.errstate(divide="ignore"):
            logs = np.log([own[f"step{step}_volume"] for step, own in enumerate(frames)]).sum(axis=0)
        totals = pd.DataFrame({"volume": volume_from_log(self.manifold, logs), "log_volume": logs})
        return pd.concat([*centres, *others, totals], axis=1)

    def to_geojson(self) -> dict[str, Any]:
        return self.swept().to_geojson()

    def _log_volumes(self) -> Array:
        return np.sum([own._log_volumes() for own in self._slices()], axis=0)

    def _step_count(self) -> int:
        return self.manifold.shape[0]

    def _on_steps(self, change: Callable[[Shapes], Shapes]) -> Any:
        assert self.manifold.step_manifold
        sets: Any = object.__new__(PredictionSet if self._is_single else PredictionSets)
        Readings.__init__(
            sets, self._batch.mapped(change, self.manifold.step_manifold), self.confidence_level
        )
        return sets

    def _slices(self) -> list[Any]:
        return [self.at(step) for step in range(self.manifold.shape[0])]

    def _locate(self, coordinate: int | str | None, *, angle: bool) -> tuple[int, str]:
        """The step of a path's coordinate, and its name there."""
        name = ranges.choose(self.manifold, coordinate, angle=angle).name
        step, _, own = name.removeprefix("step").partition("_")
        return int(step), own


class OneTube(_ByStep, PredictionSet):
    """One row's tube."""

    def __repr__(self) -> str:
        return f"<{as_percent(self.confidence_level)} tube on {self.manifold!r}, ending in {self.at(-1)!r}>"


class Tubes(_ByStep, PredictionSets):
    """One tube a row."""

    def _one(self, batch: Batch) -> PredictionSet:
        return OneTube(batch, self.confidence_level)
