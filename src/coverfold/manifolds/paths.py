"""Paths: a point of one manifold at each of several steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod, sqrt
from typing import Any, Self

import numpy as np

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.batches import batch_shape, flatten
from coverfold.manifolds.coordinates import Coordinate
from coverfold.manifolds.layout import LAYOUTS, Description, Guess, Layout
from coverfold.manifolds.reading import PointError, as_floats, set_fields


@dataclass(frozen=True)
class Paths(Manifold):
    """Trajectories, or the leads of a forecast. A set is a tube that holds every step at once.

    A point has the shape `(steps, *manifold.shape)`, and `sets.at(step)` gives a tube's slices.

    Parameters
    ----------
    manifold : Manifold
        Where each step lies.
    steps : int
        How many steps a path has. They are counted from 0.

    Examples
    --------
    >>> cf.Paths(cf.Sphere(2), 12).shape
    (12, 3)
    """

    manifold: Manifold
    steps: int

    record_kind = "paths/1"

    def __post_init__(self) -> None:
        if not isinstance(self.manifold, Manifold) or self.manifold.step_manifold:
            raise ValueError(
                f"Paths takes the manifold of one step, as in Paths(Euclidean(2), 12); got {self.manifold!r}"
            )
        set_fields(self, steps=check_count("steps", self.steps))

    def __repr__(self) -> str:
        return f"Paths({self.manifold!r}, {self.steps})"

    @property
    def step_manifold(self) -> Manifold:
        return self.manifold

    @cached_property
    def dim(self) -> int:
        return self.steps * self.manifold.dim

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.steps, *self.manifold.shape)

    @cached_property
    def volume(self) -> float:
        # A product overflows to infinity where a power would raise, and it must not vanish.
        return max(prod([float(self.manifold.volume)] * self.steps), 1e-300)

    @property
    def tangent_periods(self) -> Array:
        return np.tile(self.manifold.tangent_periods, self.steps)

    @property
    def diameter(self) -> float:
        return sqrt(self.steps) * self.manifold.diameter

    @property
    def is_flat(self) -> bool:
        return self.manifold.is_flat

    @property
    def picture(self) -> str:
        return "tube"

    @property
    def coordinates(self) -> list[Coordinate]:
        return [_of_step(self, step, own) for step in range(self.steps) for own in self.manifold.coordinates]

    def embed(self, points: Any) -> Array:
        return flatten(self.manifold.embed(self._points(points)), 2)

    def project(self, embedded: Any) -> Array:
        return self.manifold.project(self._by_step(self._vectors(embedded)))

    def exp(self, base: Any, v: Any) -> Array:
        return self.manifold.exp(self._points(base), self._by_step(self._tangents(v)))

    def log(self, base: Any, point: Any) -> Array:
        return flatten(self.manifold.log(self._points(base), self._points(point)), 2)

    def volume_density(self, base: Any, v: Any) -> Array:
        each = self.manifold.volume_density(self._points(base), self._by_step(self._tangents(v)))
        return each.prod(axis=-1)

    def distance(self, a: Any, b: Any) -> Array:
        return np.hypot.reduce(self.manifold.distance(self._points(a), self._points(b)), axis=-1)

    def adapt(self, points: Any) -> Self:
        return replace(self, manifold=self.manifold.adapt(self._rows(points).reshape(-1, *self.shape[1:])))

    def embedding_scale(self, points: Any) -> Array:
        return np.concatenate([self.manifold.embedding_scale(part) for part in self._steps(points)])

    def tangent_scale(self, points: Any) -> Array:
        return np.concatenate([self.manifold.tangent_scale(part) for part in self._steps(points)])

    def embedding_jacobian(self, base: Any) -> Array:
        blocks = self.manifold.embedding_jacobian(self._points(base))
        spread = np.einsum("...sij,st->...sitj", blocks, np.eye(self.steps))
        return spread.reshape(*blocks.shape[:-3], self._embedding_size, self.dim)

    @property
    def _embedding_size(self) -> int:
        return self.steps * self.manifold._embedding_size

    def _by_step(self, vectors: Array) -> Array:
        return vectors.reshape(*vectors.shape[:-1], self.steps, vectors.shape[-1] // self.steps)

    def _steps(self, points: Any) -> Array:
        return self._points(points).reshape(-1, *self.shape).swapaxes(0, 1)

    def _rows(self, points: Any) -> Array:
        values = as_floats(points, ())
        is_column = values.ndim == 3 and self.shape == (values.shape[1],) and values.shape[2] == 1
        return super()._rows(values[..., 0] if is_column else values)

    def _snap(self, points: Array) -> Array:
        try:
            return self.manifold.validate(points.reshape(-1, *self.shape[1:])).reshape(points.shape)
        except PointError as error:
            batch = batch_shape(points, len(self.manifold.shape))
            *row, step = map(int, np.unravel_index(error.row or 0, batch))
            column = step * prod(self.manifold.shape) + int(error.column or 0)
            raise PointError(tuple(row), f"at step {step}, {error.cause}", column) from None

    def _means(self, points: Array, weights: Array) -> Array:
        return np.stack([self.manifold._means(part, weights) for part in np.moveaxis(points, 2, 0)], axis=1)

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.manifold.sample_uniform(n * self.steps, rng).reshape(n, *self.shape)


class PathLayout(Layout):
    """The columns of any other layout, given for one step after another."""

    def __init__(self, given: Description) -> None:
        steps = check_count("--steps", given.steps)
        width, rest = divmod(len(given.names), steps)
        if rest:
            raise ValueError(
                f"--steps {steps} takes the same columns for each step, one step after another, "
                f"but --response names {len(given.names)}"
            )
        self._columns = [slice(step * width, (step + 1) * width) for step in range(steps)]
        self._layouts = [
            LAYOUTS[given.name](
                replace(given, names=given.names[at], observed=given.observed[at], steps=None)
            )
            for at in self._columns
        ]
        first = self._layouts[0]
        self.given, self.names, self.count, self.manifold = given, given.names, len(given.names), self.build()
        self.periods, self.rule = first.periods * steps, f"{first.rule} for each step"
        self.is_place = first.is_place

    def derived(self) -> list[Coordinate]:
        each = enumerate(self._layouts)
        return [_of_step(self.manifold, step, own) for step, layout in each for own in layout.derived()]

    def build(self) -> Manifold:
        return Paths(self._layouts[0].manifold, len(self._layouts))

    def to_points(self, values: Array) -> Array:
        return np.stack([layout.to_points(own) for layout, own in self._parts(values)], axis=1)

    def to_values(self, points: Array) -> Array:
        return np.hstack([layout.to_values(points[:, step]) for step, layout in enumerate(self._layouts)])

    def resolve_gaps(self, values: Array) -> dict[str, Array]:
        lost: dict[str, Array] = {}
        is_counted = np.zeros(len(values), bool)
        for layout, own in self._parts(values):
            for cause, rows in layout.resolve_gaps(own).items():
                lost[cause], is_counted = lost.get(cause, False) | (rows & ~is_counted), is_counted | rows
        return lost

    def check_zeros(self, values: Array) -> None:
        for layout, own in self._parts(values):
            layout.check_zeros(own)

    def guess_order(self, values: Array) -> Guess | None:
        guesses = [layout.guess_order(own) or Guess(layout.names, "") for layout, own in self._parts(values)]
        names = tuple(name for guess in guesses for name in guess.names)
        moved = [
            guess
            for guess, own in zip(guesses, self._layouts, strict=True)
            if tuple(guess.names) != own.names
        ]
        return moved[0]._replace(names=names) if moved else None

    def coordinate_names(self) -> list[str]:
        names = [name for layout in self._layouts for name in layout.coordinate_names()]
        return names if len(set(names)) == len(names) else [own.name for own in self.manifold.coordinates]

    def _parts(self, values: Array) -> list[tuple[Layout, Array]]:
        return [(layout, values[:, at]) for layout, at in zip(self._layouts, self._columns, strict=True)]


def _of_step(paths: Manifold, step: int, own: Coordinate) -> Coordinate:
    name = f"step{step}_{own.name}".rstrip("_")
    return own._of_part(name, lambda points: np.take(points, step, axis=-len(paths.shape)))
