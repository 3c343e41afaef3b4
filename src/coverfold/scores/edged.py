"""The score of a density that keeps the response's edges, whether they were stated or learnt."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array, recoded, require, require_array, require_constants
from coverfold.learners.chances import Chances
from coverfold.learners.mixture import TangentMixture
from coverfold.learners.rules import find_rules, wild_rows
from coverfold.learners.trend import Trend
from coverfold.learners.unfolding import NumberMap, Unfolding
from coverfold.manifolds import Manifold, edges
from coverfold.manifolds.batches import flatten
from coverfold.scores.base import Domain, PreparedScore, Rows, Scorer
from coverfold.scores.density import ErrorDensity, LearntDensity
from coverfold.scores.distribution import LocalDistribution, Numbers
from coverfold.scores.folded import LocalFolded, LocalFoldedNumber
from coverfold.scores.hurdle import LocalHurdle
from coverfold.scores.members import MemberDensity

_IMPOSSIBLE = 750.0  # Log-odds beyond these give a probability of exactly 0 or 1.
_TIE = 1e-4  # More than calibration adds to the log-odds of an end itself


def learn_with_edges(
    learn: Callable[[Manifold, Rows, Array, Array], Any],
    manifold: Manifold,
    rows: Rows,
    points: Array,
    clusters: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
    codes: tuple[int, ...] = (),
    *,
    is_stated: bool,
) -> Any:
    """The density that `learn` makes from a manifold, rows, points and clusters, with any edges kept."""
    # A given covariance already says how the noise grows, so the response is then not warped.
    settings = {"is_stated": is_stated, "may_warp": rows.roots is None}
    if (rules := find_rules(manifold, rows.features, points, rows.predicted, **settings)) is None:
        return learn(manifold, rows, points, clusters)
    # A rule must not rest on a few wild responses, such as a code for missing.
    if not is_stated and (wild := wild_rows(manifold, rows.features, points, clusters, n_jobs)).any():
        tame = rows[~wild]
        if (kept := find_rules(manifold, tame.features, points[~wild], tame.predicted, **settings)) is None:
            return learn(manifold, rows, points, clusters)
        keeps = ~wild | flatten(edges.nearest(kept.support, points) == points, points.ndim - 1).all(axis=1)
        if not keeps.all():
            rest = rows[keeps], points[keeps], recoded(clusters[keeps])
            return learn_with_edges(learn, manifold, *rest, rng, n_jobs, codes, is_stated=False)
    support, unfolding, apart, others, latent = rules
    own, units, chances = rows, clusters, None
    if len(apart):
        own, units = rows[others], recoded(clusters[others])
        classes = np.where(np.isin(points.ravel(), apart), apart.searchsorted(points.ravel()), len(apart))
        chances = Chances.learn(rows.features, classes, len(apart) + 1, clusters, rng, n_jobs, codes)
    first, trend = unfolding.maps[0], None
    if manifold.dim == 1 and rows.predicted is None and isinstance(first, NumberMap):
        trend = Trend.learn(own.features, latent, first.warp)
    density = learn(unfolding.latent, _unfolded(unfolding, trend, own), latent, units)
    sample = slice(None, None, 1 + len(points) // 1000)
    unit = np.ones(1) if is_stated else manifold.tangent_scale(points[sample]) / 4
    height = getattr(density, "density", density).usual_height
    favour = 4.0 if chances else 2.0
    model = EdgedDensity(manifold, support, unfolding, trend, density, chances, height, unit, favour)
    return replace(model, edge_bonuses=_edge_bonuses(model, rows[sample], points[sample]))


def _edge_bonuses(model: "EdgedDensity", rows: Rows, points: Array) -> tuple[float, ...]:
    """What makes sets miss points on faces as often as the others. Their densities are in other units."""
    if model.is_number or not np.ptp(counts := model.unfolding.count_edges(points)):
        return (0.0,)
    scores = Scorer(model, rows, None).scores(points)
    slope = np.polyfit(counts, scores.clip(np.quantile(scores, 0.02)), 1)[0]
    scores, bonuses = scores - slope * counts, -slope * np.arange(counts.max() + 1)
    # Each count's bonus departs from the straight line as far as its number of rows supports.
    for count in np.unique(counts):
        own = scores[counts == count]
        bonuses[count] += (np.quantile(scores, 0.15) - np.quantile(own, 0.15)) * len(own) / (len(own) + 20)
    return tuple((bonuses - bonuses[0]).tolist())


@dataclass(frozen=True, eq=False)
class EdgedDensity(PreparedScore):
    """A latent density, and the way back to the response.

    A point that breaks a learnt rule scores as the nearest that keeps it, less its distance from there, but
    below a floor. So sets hold no such point until enough ranked rows have broken the rule too.
    """

    tie = LearntDensity.tie
    manifold: Manifold
    found: Manifold  # The same, with the rules that were learnt
    unfolding: Unfolding
    trend: Trend | None
    density: LearntDensity | ErrorDensity | MemberDensity
    chances: Chances | None  # Of a single number's recurring values, if the density did not learn from them
    height: float  # The usual score at a row's peak
    unit: Array  # The distance past an end that costs 1, in each column
    atom_favour: float  # Less for a rare end, which would otherwise be a stray piece of many sets
    edge_bonuses: tuple[float, ...] = (0.0,)  # What a point gains by lying on 0, 1, 2 or more edges
    floor_depth: float = 12.0  # Below that height, and 1 more for each dimension
    floor_width: float = 0.01  # Just below the floor, points that would be far above it keep their order.
    chance_power: float = 0.7

    def __post_init__(self) -> None:
        require_constants(self, "floor_depth", "floor_width", "atom_favour", "chance_power")
        require(self.manifold.shape == self.found.shape == self.unfolding.shape, "one shape of point")
        require(self.manifold.dim == self.found.dim == self.unfolding.latent.dim, "one dimension")
        require(self.density.manifold.shape == self.unfolding.latent.shape, "a density of latent points")
        require(self.edge_bonuses, "a bonus for points on no edge")
        require_array("units", self.unit, np.float64, None)
        require(
            not self.chances or self.chances.labels.shape[1] == len(self._atoms) + 1, "a chance for each atom"
        )

    @cached_property
    def is_number(self) -> bool:
        """Whether the response is a single number."""
        return self.manifold.dim == 1 and bool(edges.lines_of(self.found))

    @property
    def feature_count(self) -> int:
        """How many features it takes."""
        density: Any = getattr(self.density, "density", self.density)
        return density.pilot.columns.feature_count - bool(self.trend)

    @property
    def block_size(self) -> int:
        return self.density.block_size if self.manifold.dim == 1 else min(self.density.block_size, 64)

    @cached_property
    def _domain(self) -> Domain:
        if self.manifold.has_edges or not self.manifold.is_euclidean:
            return Domain(self.found, -inf, self.found)
        slack = self.floor_width * bool(edges.whole_axes(self.found).any())
        floor = self.height - self.floor_depth - self.manifold.dim
        return Domain(self.found, floor, edges.with_atoms_alone(self.found), slack)

    @property
    def _height_with_atoms(self) -> float | None:
        return self.height if self.is_number else None

    def at(self, rows: Rows) -> LocalDistribution:
        latent = self.density.at(_unfolded(self.unfolding, self.trend, rows))
        local: LocalDistribution
        if not self.is_number:
            local = LocalFolded(self.found, self.unfolding, latent, rows.predicted, self.edge_bonuses)
        else:
            local = self._with_atoms(LocalFoldedNumber(self.found, self._inner, latent, rows.predicted), rows)
        return local if self._domain.floor == -inf else LocalLenient(self, local)

    def _with_atoms(self, rest: LocalFoldedNumber, rows: Rows) -> LocalDistribution:
        if not len(self._atoms):
            return rest
        if self.chances:
            chances = self.chances.at(rows.features)
        else:  # The atoms are a number's ends, and the latent density has learnt how much lies past them.
            own: Any = self.unfolding.maps[0]
            ends = rest.numbers.beyond[:, np.flatnonzero(own.depths)]
            chances = np.c_[ends, np.exp(rest.numbers.log_kept)].clip(1e-12)
        return LocalHurdle(
            rest, self._atoms, chances, self.height, self.atom_favour, self.chance_power, bool(self.chances)
        )

    @cached_property
    def _atoms(self) -> Array:
        return np.array(edges.lines_of(self.found)[0].recurring if self.is_number else (), float)

    @cached_property
    def _inner(self) -> Unfolding:
        """That of a single number, given that it is at no atom."""
        own: Any = self.unfolding.maps[0]
        return replace(self.unfolding, maps=(own.within_ends(),))


@dataclass(frozen=True, eq=False)
class LocalLenient(LocalDistribution):
    """Distributions that keep learnt rules, and rank the points that break them."""

    model: EdgedDensity
    strict: LocalDistribution

    @property
    def centre(self) -> Array:  # type: ignore[override]
        """That of the distributions."""
        return self.strict.centre

    def score(self, points: Array) -> Array:
        model, rank = self.model, len(self.model.found.shape)
        kept = edges.nearest(model.found, points)
        scores, breaks = self.strict.score(kept), flatten(kept != points, rank).any(axis=2)
        if breaks.any():
            past = flatten(points - edges.nearest(model.found, points, rounds=False), rank)[breaks]
            with np.errstate(over="ignore"):
                above = scores[breaks] - abs(past / model.unit).sum(axis=1) - model._domain.floor
            scores[breaks] = model._domain.floor + above.clip(max=0) - model.floor_width / (1 + above.clip(0))
        return scores

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        return self.strict.cover(thresholds)

    def take(self, rows: Array) -> Self:
        return replace(self, strict=self.strict.take(rows))

    def log_likelihood(self, points: Array) -> Array:
        logs = self.strict.log_likelihood(edges.nearest(self.model.found, points))
        return np.where(edges.admits(self.model.found, points), logs, -np.inf)

    def sample(self, n: int, seeds: Sequence[int]) -> Array:
        return self.strict.sample(n, seeds)

    def weighted_points(self, count: int) -> Iterator[tuple[Array, Array]]:
        return self.strict.weighted_points(count)

    @cached_property
    def numbers(self) -> Numbers:
        line = edges.lines_of(self.model.found)[0]
        return LenientNumbers(self.strict.numbers, line.low, line.high, self.model.unit[0])


@dataclass(frozen=True)
class LenientNumbers:
    """Numbers whose log-odds stay finite past their ends, and grow by 1 for each `unit` there."""

    strict: Numbers
    low: float
    high: float
    unit: float

    def log_odds(self, values: Array) -> tuple[Array, Array]:
        past = (values - values.clip(self.low, self.high)) / self.unit
        below, through = (
            odds.clip(-_IMPOSSIBLE, _IMPOSSIBLE) + past for odds in self.strict.log_odds(values)
        )
        return below, through

    def quantiles(self, log_odds: Array) -> Array:
        past = log_odds - log_odds.clip(-_IMPOSSIBLE, _IMPOSSIBLE)
        ends = np.where(log_odds < 0, self.low, self.high)
        is_past = (abs(past) > _TIE) & np.isfinite(ends)
        return np.where(is_past, ends + past * self.unit, self.strict.quantiles(log_odds - past))


def _unfolded(unfolding: Unfolding, trend: Trend | None, rows: Rows) -> Rows:
    """The rows as the latent density takes them. Their features start with any embedded predictions."""
    if rows.predicted is None:
        return Rows(features=trend.beside(rows.features)) if trend else rows
    predicted, support = unfolding.place(rows.predicted), unfolding.support
    features = np.c_[unfolding.latent.embed(predicted), rows.features[:, support._embedding_size :]]
    members = None if rows.members is None else unfolding.place(rows.members)
    roots = rows.roots if support.shape == (support.dim,) else None
    return Rows(predicted, roots, features, members, rows.weights)
