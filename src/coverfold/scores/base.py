"""What a split method supplies: a score for every point, whose upper level sets are the prediction sets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.learners.mixture import TangentMixture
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
