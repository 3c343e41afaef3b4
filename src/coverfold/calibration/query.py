"""New rows as a calibrated model sees them. Every conformal estimator answers through one of these."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from coverfold.calibration.quantiles import Predictive
from coverfold.calibration.quantity import Quantity
from coverfold.calibration.ranked_rows import RankedRows, map_numbers
from coverfold.calibration.ranking import Calibrated, Ranking
from coverfold.calibration.row_info import RowInfo
from coverfold.calibration.widening import Widening
from coverfold.compute.arguments import check_lengths, check_level
from coverfold.compute.arrays import Array
from coverfold.compute.outcomes import warn
from coverfold.inputs.responses import Names, by_name, read_points
from coverfold.manifolds import Manifold
from coverfold.scores.base import Rows, Scorer
from coverfold.scores.distribution import Distributions, LocalDistribution
from coverfold.sets.prediction_sets import PredictionSets, joined
from coverfold.sets.shapes import LevelSets, LooseLevelSets
from coverfold.sets.tubes import Tubes

_TIE = 1e-5  # In log-odds: more than the error of inverting a cdf, so that a value that recurs stays inside
_NO_DENSITY = (
    'this model has no density: calibrate with shape="density", on 40 rows or more. '
    "Any shape gives predict_set and predict_interval"
)
_NOT_KEPT = "the model's file is from a release that kept no ranked rows; fit or conformalize it again"


class Sizes(NamedTuple):
    """The calibrations, one a stratum or cell, that some rows' sets rest on."""

    of_row: Array
    rows: Array  # Each one's effective number of rows, were they independent
    groups: Array  # The least that dependence can bring that number down to

    def effective(self, chosen: Any = slice(None), effect: float = 1.0) -> float:
        """The independent ranked rows that the chosen rows' coverage rests on, given a design effect."""
        sizes = np.maximum(self.rows / effect, self.groups)
        counts = np.bincount(self.of_row[chosen], minlength=len(sizes))
        if not counts.any():
            return float(sizes[self.of_row].min())
        # Where nothing was ranked the set is whole, and its coverage has no noise.
        variance = ((counts / counts.sum()) ** 2 / (sizes + 2))[self.rows > 0].sum()
        return float(1 / variance) if variance else np.inf


@dataclass(frozen=True, eq=False, kw_only=True)
class Query(ABC):
    """Some new rows, ready to be given p-values and sets."""

    weighs_atoms: ClassVar[bool] = True  # Whether a log-density at an atom is that of its probability

    manifold: Manifold
    names: Names  # Of the response's columns
    n_jobs: int | None
    align: Callable[[Any], Any] | None = None  # Puts labelled responses in the order of the rows
    widenings: tuple[tuple[Widening, Array], ...] = ()  # Each with the values that it judges the rows by

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    @abstractmethod
    def numbers(self) -> Array:
        """All that the answers depend on, one row a row, by which a row can be known again."""

    @abstractmethod
    def centres(self, rows: Array) -> Array:
        """The centres of some rows' sets."""

    @abstractmethod
    def sizes(self) -> Sizes:
        """How many ranked rows each set rests on."""

    @abstractmethod
    def _p_values(self, points: Array) -> Array: ...

    @abstractmethod
    def _sets(self, level: float) -> PredictionSets: ...

    @abstractmethod
    def distributions(self, read: Callable[[Distributions, slice], Array], *shape: int, most: int) -> Array:
        """What `read` says of the fitted distributions of blocks of at `most` so many rows."""

    @abstractmethod
    def predictive(self, quantity: Quantity) -> Predictive:
        """The calibrated distributions of a number."""

    @abstractmethod
    def intervals(self, quantity: Quantity, level: float) -> Array:
        """`(rows, 2)`, before any widening. It is NaN for a row whose set must supply the interval."""

    @property
    def support(self) -> Manifold:
        """The manifold, with any edges that were learnt."""
        return self.manifold

    @property
    def has_distribution(self) -> bool:
        """Whether `distributions` has any to read."""
        return True

    def read(self, y: Any) -> Array:
        """The rows' responses, as checked points."""
        points = read_points(self.manifold, by_name(self.align(y) if self.align else y, self.names))
        check_lengths(X=len(self), y=len(points))
        return points

    def p_values(self, y: Any) -> Array:
        """The p-value of each row's response."""
        p = self._p_values(points := self.read(y))
        for widening, values in self.widenings:
            p = widening.p_values(p, values, points, self.centres, self.support, self.n_jobs)
        return p

    def sets(self, confidence_level: float) -> PredictionSets:
        """Each row's set {y: p > 1 − `confidence_level`}."""
        sets = self._sets(check_level(confidence_level))
        for widening, values in self.widenings:
            sets = widening.sets(sets, values, self.support, self.n_jobs)
        return sets

    def unwidened(self) -> Self:
        """The same rows, with no larger sets for those outside the data."""
        return replace(self, widenings=())

    def sets_above(
        self, scorer: Scorer, thresholds: Array, level: float, lenient: Array | bool = False
    ) -> PredictionSets:
        """The sets of the points that score at least each row's threshold. `lenient` ones may cross edges."""
        return level_sets(self.manifold, scorer, thresholds, level, self.names, lenient)


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitQuery(Query):
    """Rows under split calibration.

    A `fallback` has ranked more rows, in a score that learnt nothing. At levels too high for the main one,
    the set is the fallback's joined to the largest main set, so learning never costs a finite set.
    """

    rows: Rows
    calibrated: Calibrated
    fallback: Calibrated | None = None
    ranked: RankedRows | None = None  # Those of the main score
    per_row: Mapping[str, Any] = field(default_factory=dict)  # `strata` and `likelihood_ratio`, as given

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def numbers(self) -> Array:
        return self.rows.numbers

    @property
    def scorer(self) -> Scorer:
        """The main score, on these rows."""
        return Scorer(self.calibrated.score, self.rows, self.n_jobs)

    @property
    def support(self) -> Manifold:
        return self.calibrated.score._domain.strict

    @cached_property
    def info(self) -> RowInfo:
        """The rows' strata and ratios."""
        return self.calibrated.ranking.read(len(self), **self.per_row)

    def centres(self, rows: Array) -> Array:
        return Scorer(self.calibrated.score, self.rows[rows], self.n_jobs).centres()

    def sizes(self) -> Sizes:
        ranking = self.calibrated.ranking
        sizes = [calibration.sizes(ranking.has_ratios) for calibration in ranking.calibrations]
        codes = np.where(self.info.strata < 0, len(sizes), self.info.strata)
        return Sizes(codes, *np.array([*sizes, (0, 0)]).T)

    def distributions(self, read: Callable[[Distributions, slice], Array], *shape: int, most: int) -> Array:
        if not self.has_distribution:
            raise ValueError(_NO_DENSITY)
        if self.per_row:  # A distribution needs no strata or ratios, but wrong ones should still be refused.
            self.calibrated.ranking.read(len(self), **self.per_row)
        return self.scorer.map(read, *shape, most=most)

    def predictive(self, quantity: Quantity) -> Predictive:
        if not (self.has_distribution or (self.ranked and quantity.is_response)):
            raise ValueError(_NOT_KEPT if quantity.is_response else _NO_DENSITY)
        if not self.ranked:
            warn(f"these are the fitted density's own estimates, since {_NOT_KEPT}")
        positions = self._ranking(self.ranked, quantity, 0) if self.ranked else None
        return Predictive(partial(map_numbers, self.scorer, quantity), positions, self.info, self._tie)

    def intervals(self, quantity: Quantity, level: float) -> Array:
        if not (self.ranked and self.has_distribution):
            return np.full((len(self), 2), np.nan)
        rule = self.ranked.rule
        calibrated = Calibrated(self.calibrated.score, self._ranking(self.ranked, quantity, 1))
        thresholds = calibrated.thresholds(self.rows, level, self.info, warns=False)[0] - _TIE
        ends = map_numbers(
            self.scorer, quantity, lambda numbers, block: rule.ends(numbers, thresholds[block]), 2
        )
        ends[thresholds == -np.inf] = np.nan
        return ends

    def _ranking(self, ranked: RankedRows, quantity: Quantity, column: int) -> Ranking:
        return Ranking.of(ranked.scores_of(quantity, self.scorer)[:, column], ranked.info)

    @property
    def _tie(self) -> float:
        return self.calibrated.score.tie + _TIE if self.has_distribution else 0.0

    @cached_property
    def has_distribution(self) -> bool:
        if not len(self) or (self.ranked and self.ranked.scores is not None):
            return True
        return isinstance(self.scorer.at(slice(1)), LocalDistribution)

    def _p_values(self, points: Array) -> Array:
        p, is_last = self.calibrated.p_values(self.rows, self.scorer.scores(points), self.info)
        if self.fallback and is_last.any():
            scores = Scorer(self.fallback.score, self.rows, self.n_jobs).scores(points)
            p = np.where(is_last, np.minimum(p, self.fallback.p_values(self.rows, scores, self.info)[0]), p)
        return p

    def _sets(self, level: float) -> PredictionSets:
        thresholds, least = self.calibrated.thresholds(self.rows, level, self.info, warns=not self.fallback)
        if not self.fallback or not len(thin := np.flatnonzero(thresholds == -np.inf)):
            return self.sets_above(self.scorer, thresholds, level)
        wider, thresholds[thin] = self.fallback.thresholds(self.rows, level, self.info)[0], least[thin]
        plain = Scorer(self.fallback.score, self.rows, self.n_jobs)
        sets = self.sets_above(self.scorer, thresholds, level, np.isin(np.arange(len(self)), thin))
        return joined(sets, thin, lambda chosen, _: LevelSets.of(self.manifold, plain, wider, chosen))


def level_sets(
    manifold: Manifold,
    scorer: Scorer,
    thresholds: Array,
    level: float,
    names: Names,
    lenient: Array | bool = False,
) -> PredictionSets:
    """What `Query.sets_above` gives, for rows that come with no query."""
    domain, size, keys = scorer.score._domain, scorer.score.block_size, np.arange(len(scorer))
    shapes = partial(LevelSets.of, domain.strict, scorer, thresholds)
    sets = (Tubes if manifold.step_manifold else PredictionSets)(
        manifold, level, shapes, keys, n_jobs=scorer.n_jobs, block_size=size, names=names
    )
    if domain.floor > -np.inf and len(rows := np.flatnonzero((thresholds < domain.floor) | lenient)):
        sets._batch = sets._batch.replaced(rows, partial(_loose_sets, scorer, thresholds))
    return sets


def _loose_sets(scorer: Scorer, thresholds: Array, positions: Array) -> LooseLevelSets:
    domain = scorer.score._domain
    return LooseLevelSets(domain.lenient, scorer.at(positions), thresholds[positions], domain.slack)
