"""What a split method supplies: a score for every point, whose upper level sets are the prediction sets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.conformal.ranks import margin_over
from coverfold.conformal.shapes import Shapes
from coverfold.density.mixture import TangentMixture
from coverfold.manifolds import Manifold


class Conformity(ABC):
    """The score functions of a block of m rows. Its methods are to `Shapes`' as a score is to a margin."""

    @property
    @abstractmethod
    def centre(self) -> Array:
        """`(m, *shape)` predicted points."""

    @abstractmethod
    def score(self, points: Array) -> Array:
        """`(m, k)` for points `(m, k, *shape)`. Higher conforms better."""

    @abstractmethod
    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        """Components that lie roughly where the score exceeds each row's threshold."""

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """The score functions at these positions of the block."""

    def exact_log_volume(self, thresholds: Array) -> Array | None:
        """The logarithms of the level sets' volumes, where a formula gives them."""
        return None


class Scorer(Protocol):
    """Fitted state that turns rows of numbers into score functions."""

    @property
    def manifold(self) -> Manifold: ...

    @property
    def block_size(self) -> int:
        """How many rows to take at once."""

    def at(self, rows: Array) -> Conformity: ...


@dataclass(frozen=True, eq=False)
class Queries:
    """Rows that a scorer can read, worked through block by block."""

    scorer: Scorer
    rows: Array
    n_jobs: int | None

    def __len__(self) -> int:
        return len(self.rows)

    def centres(self) -> Array:
        """The predicted points."""
        if not len(self):
            return np.empty((0, *self.scorer.manifold.shape))
        size = self.scorer.block_size
        return map_blocks(lambda block: self.scorer.at(self.rows[block]).centre, len(self), size, self.n_jobs)

    def scores(self, points: Array) -> Array:
        """The score of each row's point."""

        def score(block: slice) -> Array:
            return self.scorer.at(self.rows[block]).score(points[block, None])[:, 0]

        return map_blocks(score, len(self), self.scorer.block_size, self.n_jobs) if len(self) else np.empty(0)

    def level_sets(self, thresholds: Array, positions: Array) -> "LevelSets":
        """The sets of the rows at some positions."""
        return LevelSets(self.scorer.manifold, self.scorer.at(self.rows[positions]), thresholds[positions])


class LevelSets(Shapes):
    """The points that score at least each row's threshold."""

    def __init__(self, manifold: Manifold, conformity: Conformity, thresholds: Array) -> None:
        super().__init__(manifold, conformity.centre, thresholds == -np.inf, thresholds == np.inf)
        self.conformity, self.thresholds = conformity, thresholds

    def margin(self, points: Array) -> Array:
        return margin_over(self.conformity.score(points), self.thresholds[:, None])

    def cover(self) -> Sequence[TangentMixture]:
        return self.conformity.cover(self.thresholds)

    def take(self, rows: Array) -> Self:
        return type(self)(self.manifold, self.conformity.take(rows), self.thresholds[rows])

    def exact_log_volume(self) -> Array | None:
        return self.conformity.exact_log_volume(self.thresholds)
