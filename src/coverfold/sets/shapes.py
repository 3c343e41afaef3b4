"""What an estimator supplies, for its sets to be tested, measured and read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import TangentMixture
from coverfold.manifolds.base import Manifold
from coverfold.scores.base import LocalScore, Reach, Scorer


class Shapes(ABC):
    """A block of m sets, made ready to evaluate.

    A subclass does the work that is needed once a row (weights, thresholds) when it is built, and supplies
    `margin`, `cover` and `take`. It is used by one thread, and what it says of a row must not depend on the
    other rows. Points reach it already on the manifold, but may be very far from the set.

    `centre` is `(m, *shape)`. `whole` and `empty` are `(m,)` masks, or one flag for all; with a split
    threshold t they are `t == -inf` and `t == inf`. A set that turns out empty need not be flagged.
    """

    def __init__(
        self, manifold: Manifold, centre: Array, whole: Array | bool = False, empty: Array | bool = False
    ) -> None:
        self.manifold, self.centre = manifold, centre
        self.whole, self.empty = np.full(len(centre), whole), np.full(len(centre), empty)

    def __len__(self) -> int:
        return len(self.whole)

    @property
    def proper(self) -> Array:
        """The positions of the sets that are flagged as neither whole nor empty."""
        return np.flatnonzero(~self.whole & ~self.empty)

    @abstractmethod
    def margin(self, points: Array) -> Array:
        """`(m, k)` for points `(m, k, *shape)`: continuous, and at least 0 just inside the row's set.

        It is a log-density or the like, less its threshold, so that its peaks are modes. It is +inf for a
        whole set and −inf for an empty one, as `margin_over` makes it.
        """

    def contains(self, points: Array) -> Array:
        """`margin(points) >= 0`. Override it where there is a quicker way."""
        return self.margin(points) >= 0

    @abstractmethod
    def cover(self) -> Sequence[TangentMixture]:
        """Charts whose components lie roughly where the sets do, with shares that sum to 1 over them all.

        The fitted density's own components will do, at any level: they are moved, stretched and given
        heavy tails as needed. A point costs one `log` for each chart after the first, and about 10 ns for
        each component. Pad with shares of 0. Each piece needs a component near it, or if it is too small to
        matter to the volume, one of a chart's `sites`.
        """

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """The sets at these positions of the block. Searches call it often, so it should only index."""

    def exact_log_volume(self) -> Array | None:
        """`(m,)` logarithms of the volumes, where a formula gives them. Whole and empty rows are ignored."""
        return None

    def radii(self) -> Reach | None:
        """How far the sets reach in each factor, if that needs no search. Whole rows are ignored."""
        return None

    def box(self) -> Array | None:
        """That of a `LocalScore`. Whole and empty rows are ignored."""
        return None

    def at(self, step: int) -> "Shapes":
        """For tubes: their slices at a step."""
        raise ValueError("these sets are not tubes, so they have no slices")

    def outer(self) -> "Shapes":
        """Sets that hold these, and have no lone points but atoms and counts: as a rule, the same sets."""
        return self

    def outcomes(self, points: Array) -> Array:
        """The responses that points of these sets stand for: as a rule, themselves."""
        return points

    @property
    def covers_every_peak(self) -> bool:
        """Whether the margin has no peak that `cover` does not show, so that none need be looked for."""
        return False

    @property
    def is_countable(self) -> bool:
        """Whether a volume is a number of outcomes."""
        return False


class LevelSets(Shapes):
    """The points that score at least each row's threshold."""

    def __init__(self, manifold: Manifold, local: LocalScore, thresholds: Array) -> None:
        # The base class would want the centres now, which membership does not need.
        self.manifold, self.local, self.thresholds = manifold, local, thresholds
        self.whole, self.empty = thresholds == -np.inf, thresholds == np.inf

    @property
    def centre(self) -> Array:  # type: ignore[override]
        """The predicted points."""
        return self.local.centre

    @classmethod
    def of(cls, manifold: Manifold, scorer: Scorer, thresholds: Array, positions: Array) -> Self:
        """The sets of the scorer's rows at some positions."""
        return cls(manifold, scorer.at(positions), thresholds[positions])

    def margin(self, points: Array) -> Array:
        return margin_over(self.local.score(points), self.thresholds[:, None])

    def cover(self) -> Sequence[TangentMixture]:
        return self.local.cover(self.thresholds)

    def take(self, rows: Array) -> Self:
        return type(self)(self.manifold, self.local.take(rows), self.thresholds[rows])

    def at(self, step: int) -> Shapes:
        return LevelSets(*self.local.slices(step, self.thresholds))

    def exact_log_volume(self) -> Array | None:
        return self.local.exact_log_volume(self.thresholds)

    @property
    def covers_every_peak(self) -> bool:
        return self.local.covers_every_peak

    def box(self) -> Array | None:
        return self.local.box(self.thresholds)

    def radii(self) -> Reach | None:
        reach = self.local.radii(self.thresholds)
        return reach and Reach(*(np.where(self.empty[:, None], 0.0, part) for part in reach))


class LooseLevelSets(LevelSets):
    """Level sets that are measured and read at a threshold that is lower by some `slack`."""

    def __init__(self, manifold: Manifold, local: LocalScore, thresholds: Array, slack: float = 0.0) -> None:
        super().__init__(manifold, local, thresholds)
        self.slack = slack

    def take(self, rows: Array) -> Self:
        return type(self)(self.manifold, self.local.take(rows), self.thresholds[rows], self.slack)

    def outer(self) -> Shapes:
        return LevelSets(self.manifold, self.local, self.thresholds - self.slack)


def margin_over(scores: Array, threshold: Any) -> Array:
    """`scores - threshold`, but +inf throughout a whole set and −inf throughout an empty one."""
    finite = np.isfinite(threshold)
    return np.where(finite, scores - np.where(finite, threshold, 0), np.negative(threshold))
