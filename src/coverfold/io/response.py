"""How a table's response columns make the points of a manifold, and back."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.inputs.cells import NUMBER
from coverfold.io.columns import Column
from coverfold.io.table import Chunk
from coverfold.manifolds import Manifold, PointError
from coverfold.manifolds.edges import without_edges
from coverfold.manifolds.layout import LAYOUTS, Description, Layout
from coverfold.manifolds.paths import PathLayout


@dataclass(frozen=True)
class Responses:
    """The responses of one chunk."""

    points: Array  # One for each row that is used.
    used: Array  # Whether each row of the chunk has a response.
    skipped: Counter[str]  # The other rows, by cause.


@dataclass(frozen=True)
class ResponseFormat(Description):
    """The command line's description of the response. `ResponseFormat(**asdict(format))` survives JSON."""

    def __post_init__(self) -> None:
        names = tuple(self.names)
        vars(self).update(names=names, period=tuple(self.period), observed=tuple(self.observed or names))
        if self.name not in LAYOUTS:
            raise ValueError(f"--manifold must be one of {', '.join(sorted(LAYOUTS))}; got {self.name!r}")
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"--response names a column twice: {' '.join(self.names)}")
        self.layout  # noqa: B018  (It checks the other fields.)

    @cached_property
    def layout(self) -> Layout:
        """All that is particular to the manifold's columns."""
        return (LAYOUTS[self.name] if self.steps is None else PathLayout)(Description(**asdict(self)))

    @property
    def manifold(self) -> Manifold:
        """The manifold to fit on."""
        return self.layout.manifold

    @property
    def stated_manifold(self) -> Manifold | None:
        """The same, or `None` if the estimator is to learn the response's edges."""
        return self.manifold if self.layout.is_stated else None

    @property
    def columns(self) -> tuple[Column, ...]:
        """What to ask a `Table` for."""
        periods = zip(self.names, self.layout.periods, strict=True)
        return tuple(Column(name, NUMBER, period) for name, period in periods)

    def read(self, chunk: Chunk) -> Responses:
        """The points of the rows that have a response. An error names the line of a wrong one."""
        values = self._values(chunk)
        skipped = Counter({"no response": int(np.isnan(values).all(axis=1).sum())})
        skipped.update({cause: int(rows.sum()) for cause, rows in self.layout.resolve_gaps(values).items()})
        used = np.isnan(values).sum(axis=1) == 0
        skipped["incomplete response"] = int((~used).sum()) - skipped.total()
        try:
            points = self.layout.to_points(values[used])
            (self.manifold if self.is_observed else without_edges(self.manifold)).validate(points)
        except PointError as error:
            row = int(np.flatnonzero(used)[error.row or 0])
            cells = ", ".join(map("{} = {:g}".format, self.names, values[row]))
            raise ValueError(f"{chunk.where(row)} ({cells}): {error.cause}; {self.layout.rule}") from None
        return Responses(points, used, +skipped)

    def check_zeros(self, chunk: Chunk) -> None:
        """Refuse directions whose zeros may not be north, unless `zero` or the other columns settle it."""
        self.layout.check_zeros(self._values(chunk))

    def readable(self, points: Array) -> dict[str, Array]:
        """Points, one a row, as the user's own columns."""
        return dict(zip(self.names, self.layout.to_values(np.asarray(points, float)).T, strict=True))

    def _values(self, chunk: Chunk) -> Array:
        return chunk.values[list(self.names)].to_numpy(float, copy=True)


def predictions_of(response: ResponseFormat, names: Sequence[str]) -> ResponseFormat:
    """Predictions are laid out as the response is."""
    if len(names) != len(response.names):
        raise ValueError(f"--predicted needs a column for each of --response: {' '.join(response.names)}")
    try:
        return replace(response, names=tuple(names))
    except ValueError as error:
        raise ValueError(str(error).replace("--response", "--predicted")) from None
