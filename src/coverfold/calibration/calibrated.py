"""A shape about predictions, together with the rows that it has ranked."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from coverfold.calibration.ranking import Ranking, Roles
from coverfold.calibration.ranks import NETWORK_TIE, Calibration
from coverfold.compute.arrays import Array, require, require_array
from coverfold.manifolds import Manifold
from coverfold.scores.ball import Ball
from coverfold.scores.base import Queries
from coverfold.scores.density import LearntDensity, LocalDensity
from coverfold.scores.ellipsoid import GivenEllipsoid


@dataclass(frozen=True, eq=False)
class ErrorDensity:
    """A `Scorer` by a learnt density, which starts from each row's prediction and covariance."""

    density: LearntDensity
    limits: Array | None = None  # (2, features): the errors' shape is not extrapolated beyond them

    def __post_init__(self) -> None:
        if self.limits is not None:
            require_array("limits", self.limits, np.float64, 2, len(self.density.guide.scaling.middle))

    @classmethod
    def fit(
        cls,
        manifold: Manifold,
        rows: Array,
        points: Array,
        units: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> Self:
        """Learn from all these rows."""
        features, centres, roots = _fields(rows)
        density = LearntDensity.fit(manifold, features, points, units, rng, n_jobs, centres, roots)
        return cls(density, np.array([features.min(axis=0), features.max(axis=0)]))

    @property
    def manifold(self) -> Manifold:
        return self.density.manifold

    @property
    def block_size(self) -> int:
        return self.density.block_size

    def at(self, rows: Array) -> LocalDensity:
        features, centres, roots = _fields(rows)
        return self.density.at(
            features if self.limits is None else features.clip(*self.limits), centres, roots
        )


@dataclass(frozen=True, eq=False)
class Ranked:
    """A scorer, and the scores that it gave to rows that it did not learn from."""

    scorer: Ball | GivenEllipsoid | ErrorDensity
    ranking: Ranking

    def __post_init__(self) -> None:
        if isinstance(self.scorer, Ball):
            require(len(self.scorer.errors) in (0, len(self.ranking)), "an error for each score")

    @classmethod
    def of(
        cls,
        scorer: Ball | GivenEllipsoid | ErrorDensity,
        rows: Array,
        points: Array,
        roles: Roles,
        n_jobs: int | None,
    ) -> Self:
        """Rank the rows."""
        scores = Queries(scorer, rows, n_jobs).scores(points)
        if isinstance(scorer, Ball) and len(scorer.errors):  # They follow the order of the ranking's weights.
            scorer = replace(scorer, errors=scorer.errors[np.lexsort((scores, roles.strata))])
        return cls(scorer, Ranking.of(scores, roles))

    def p_values(self, rows: Array, scores: Array, strata: Any, likelihood_ratio: Any) -> tuple[Array, Array]:
        """The p-values of new scores, and which of these are below every ranked row's."""
        p, is_last = np.ones(len(rows)), np.ones(len(rows), bool)
        scores = scores + self._tie
        for calibration, at, ratios in self._calibrations(rows, strata, likelihood_ratio):
            p[at], is_last[at] = calibration.p_value(scores[at], ratios), scores[at] < calibration.least
        return p, is_last

    def thresholds(
        self, rows: Array, level: float, strata: Any, likelihood_ratio: Any
    ) -> tuple[Array, Array]:
        """The least score inside each row's set, without a warning, and the least that was ranked."""
        thresholds, least = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
        for calibration, at, ratios in self._calibrations(rows, strata, likelihood_ratio):
            thresholds[at], least[at] = calibration.threshold(level, ratios), calibration.least
        return thresholds - self._tie, least - self._tie

    @property
    def _tie(self) -> float:
        return NETWORK_TIE * isinstance(self.scorer, ErrorDensity)

    def _calibrations(
        self, rows: Array, strata: Any, likelihood_ratio: Any
    ) -> Iterator[tuple[Calibration, Array, Array]]:
        """Each calibration that some queries need, with their positions and weights."""
        ball, ends = self.scorer, np.cumsum([0, *map(len, self.ranking.calibrations)])
        for code, at, ratios in self.ranking.by_stratum(len(rows), strata, likelihood_ratio):
            calibration = self.ranking.calibrations[code]
            if not isinstance(ball, Ball) or not len(ball.errors):
                yield calibration, at, ratios
                continue
            units, ratios = ball.units(rows["centre"][at]), np.broadcast_to(ratios, len(at))
            order = np.lexsort(units.T)
            for alike in np.split(order, 1 + np.flatnonzero(np.diff(units[order], axis=0).any(axis=1))):
                scores = ball.scores_in(units[alike[0]], slice(ends[code], ends[code + 1]))
                yield Calibration.of(scores, calibration.weights), at[alike], ratios[alike]


def _fields(rows: Array) -> tuple[Array, Array, Array | None]:
    roots = rows["root"].copy() if "root" in (rows.dtype.names or ()) else None
    return rows["features"].copy(), rows["centre"].copy(), roots
