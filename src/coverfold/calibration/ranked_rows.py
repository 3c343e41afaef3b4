"""The ranked rows themselves, kept so that any function of the response can be calibrated later."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from coverfold.calibration.intervals import IntervalRule
from coverfold.calibration.quantity import Quantity
from coverfold.calibration.ranking import Ranking
from coverfold.calibration.row_info import RowInfo
from coverfold.compute.arrays import Array, require, require_array
from coverfold.manifolds import Manifold
from coverfold.scores.base import LocalScore, Rows, Scorer
from coverfold.scores.distribution import LocalDistribution, Numbers, Residuals, is_number

_PROBED_ROWS, _MOST_REMEMBERED = 8, 16
_POINTS_ROWS = 64  # The rows whose weighted points are held at once


@dataclass(frozen=True, eq=False)
class RankedRows:
    """What the score knew of each row, its response, and what went with it."""

    rows: Rows
    points: Array
    info: RowInfo
    scores: Array | None  # The rule's, of a response that is one number
    rule: IntervalRule = field(default_factory=IntervalRule)

    def __post_init__(self) -> None:
        require_array("responses", self.points, np.float64, len(self.info), *self.points.shape[1:])
        for part in vars(self.rows).values():
            require(part is None or len(part) == len(self.points), "a response for each ranked row")
        if self.scores is not None:
            require_array("scores", self.scores, np.float64, len(self.points), 2)

    @classmethod
    def rank(cls, scorer: Scorer, points: Array, info: RowInfo) -> tuple[Array, Self]:
        """The scores that rank the rows, which are never above their own, and the rows."""
        kept, manifold = cls(scorer.rows, points, info, None), scorer.score.manifold
        # Without edges, a density knows only the total probability of several atoms.
        is_plain = is_number(manifold) and (manifold.has_edges or len(manifold.atoms) < 2)

        def score(local: LocalScore, block: slice) -> Array:
            """The rule's scores too, since making the rows ready is most of the cost."""
            own, values = local.score(points[block, None]), points[block].ravel()
            if not (is_plain and isinstance(local, LocalDistribution)):
                return own
            uniform = kept._uniform[block]
            if (height := scorer.score._height_with_atoms) is not None:
                own = np.minimum(own, height - kept.rule.falls(local.numbers, values, uniform)[:, None])
            return np.hstack([own, kept.rule.scores(local.numbers, values, uniform)])

        found = scorer.map(score, 1)
        return found[:, 0], replace(kept, scores=found[:, 1:].copy()) if found.shape[1] > 1 else kept

    def check(self, manifold: Manifold, ranking: Ranking) -> None:
        """Require these to be the rows of a model with this manifold and this ranking."""
        require(self.points.shape == (len(ranking), *manifold.shape), "a response for each score")
        require(self.info.labels == ranking.labels, "the ranking's strata")
        require((self.info.ratios is not None) == ranking.has_ratios, "the ranking's likelihood ratios")

    def scores_of(self, quantity: Quantity, scorer: Scorer) -> Array:
        """`(rows, 2)`: each row's position and its score for intervals, under the `scorer`'s score."""
        if quantity.is_response and self.scores is not None:
            return self.scores
        values = quantity.at_responses(self.points)

        def scores(rows: slice) -> Array:
            own, uniform = values[rows], self._uniform[rows]
            ranked = replace(scorer, rows=self.rows[rows])
            return map_numbers(
                ranked, quantity, lambda law, at: self.rule.scores(law, own[at], uniform[at]), 2
            )

        # A function may change between calls, so it is known by its values, at and around responses.
        key = quantity.coordinate.name or values.tobytes() + scores(slice(_PROBED_ROWS)).tobytes()
        if (found := self._remembered.get(key)) is None:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            found = self._remembered[key] = scores(slice(None))
        return found

    @cached_property
    def _remembered(self) -> dict[str | bytes, Array]:
        return {}

    @cached_property
    def _uniform(self) -> Array:
        """Its seed is an odd one, since the numbers must not be those that simulated the rows."""
        return np.random.default_rng(0xA70B5EED).random(len(self.points))


def map_numbers(
    scorer: Scorer, quantity: Quantity, read: Callable[[Numbers, slice], Array], width: int
) -> Array:
    """What `read` says of the fitted distribution of a quantity, in each block of the scorer's rows."""

    def on_block(local: LocalScore, block: slice) -> Array:
        if not isinstance(local, LocalDistribution):
            return read(Residuals(local.centre.reshape(-1, 1), np.reshape(local.unit, (-1, 1))), block)
        return read(local.numbers if quantity.is_response else local.numbers_of(quantity.read), block)

    return scorer.map(on_block, width, most=2**20 if quantity.is_response else _POINTS_ROWS)
