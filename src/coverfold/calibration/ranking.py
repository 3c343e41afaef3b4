"""Split calibration, with strata, groups and likelihood ratios: the one way from scores to thresholds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from coverfold.calibration.ranks import Calibration, warn_too_few
from coverfold.calibration.row_info import RowInfo
from coverfold.compute.arrays import Array, require
from coverfold.scores.ball import RescaledScore
from coverfold.scores.base import PreparedScore, Rows, Score


@dataclass(frozen=True, eq=False)
class Ranking:
    """The ranked rows' scores, one `Calibration` a stratum."""

    labels: tuple[str, ...] | None
    calibrations: tuple[Calibration, ...]
    has_ratios: bool

    def __post_init__(self) -> None:
        require(
            len(self.calibrations) == (1 if self.labels is None else len(self.labels)), "scores by stratum"
        )

    def __len__(self) -> int:
        return sum(map(len, self.calibrations))

    @classmethod
    def of(cls, scores: Array, info: RowInfo) -> Self:
        """Rank the scores. Within its stratum, a group weighs as much as one row would."""
        calibrations, members = [], info.by_stratum()
        for code in range(1 if info.labels is None else len(info.labels)):
            rows = members.get(code, np.arange(0))
            weights = None if info.ratios is None else info.ratios[rows]
            if info.groups is not None:
                _, group, sizes = np.unique(info.groups[rows], return_inverse=True, return_counts=True)
                weights = (1 if weights is None else weights) / sizes[group]
            calibrations.append(Calibration.of(scores[rows], weights))
        return cls(info.labels, tuple(calibrations), info.ratios is not None)

    def exact(self) -> Self:
        """The same, where only equal scores tie."""
        return replace(self, calibrations=tuple(replace(one, tolerance=0.0) for one in self.calibrations))

    def read(self, count: int, strata: Any = None, likelihood_ratio: Any = None) -> RowInfo:
        """Check what was said of `count` new rows."""
        if (likelihood_ratio is not None) != self.has_ratios:
            raise ValueError("likelihood_ratio must be given here if, and only if, it was given to calibrate")
        return RowInfo.read(count, self.labels, strata, likelihood_ratio)


@dataclass(frozen=True, eq=False)
class Calibrated:
    """A score, and the ranking of rows that it did not learn from."""

    score: Score
    ranking: Ranking

    def __post_init__(self) -> None:
        if isinstance(self.score, RescaledScore):
            require(self.score.ranked_rows in (0, len(self.ranking)), "an error for each score")

    @classmethod
    def of(cls, score: Score, scores: Array, info: RowInfo) -> Self:
        """Rank the rows that have these scores."""
        if isinstance(score, RescaledScore) and score.ranked_rows:
            # The score's rows must be in the order of the ranking's weights.
            score = score.reordered(np.lexsort((scores, info.strata)))
        ranking = Ranking.of(scores, info)
        # A user's score may be a density or a cosine, whose smallest differences still matter.
        return cls(score, ranking if isinstance(score, PreparedScore) else ranking.exact())

    def p_values(self, rows: Rows, scores: Array, info: RowInfo) -> tuple[Array, Array]:
        """The p-values of new rows' scores, and which of these are below every ranked row's."""
        p, is_last, scores = np.ones(len(rows)), np.ones(len(rows), bool), scores + self.score.tie
        for calibration, at, weights in self._parts(rows, info):
            p[at], is_last[at] = calibration.p_value(scores[at], weights), scores[at] < calibration.least
        return p, is_last

    def thresholds(
        self, rows: Rows, level: float, info: RowInfo, *, warns: bool = True
    ) -> tuple[Array, Array]:
        """The least score inside each new row's set, and the least that was ranked.

        The first is −inf where too few rows were ranked for the level, which it `warns` of once.
        """
        thresholds, least = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
        for calibration, at, weights in self._parts(rows, info):
            thresholds[at], least[at] = calibration.threshold(level, weights), calibration.least
        if warns and len(thin := info.strata[(thresholds == -np.inf) & (info.strata >= 0)]):
            code, labels = thin.min(), self.ranking.labels
            where = "the calibration" if labels is None else f"the stratum {labels[code]!r}"
            warn_too_few(len(self.ranking.calibrations[code]), level, where)
        return thresholds - self.score.tie, least - self.score.tie

    def _parts(self, rows: Rows, info: RowInfo) -> Iterator[tuple[Calibration, Array, Array]]:
        """Each calibration in which some new rows are ranked, with those rows and their weights."""
        ends = np.cumsum([0, *map(len, self.ranking.calibrations)])
        for code, at in info.by_stratum().items():
            calibration = self.ranking.calibrations[code]
            weights = np.ones(1) if info.ratios is None else info.ratios[at]
            if not isinstance(self.score, RescaledScore) or not self.score.ranked_rows:
                yield calibration, at, weights
                continue
            for alike, scores in self.score.rescored(rows[at], slice(ends[code], ends[code + 1])):
                own = np.broadcast_to(weights, len(at))[alike]
                yield Calibration.of(scores, calibration.weights), at[alike], own
