"""What a model said of some rows, scored against what happened.

All that is asked of a model is a `Query`. Its fitted distribution is scored if it has one. Otherwise a number
still has its calibrated quantiles, and any response has its sets.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from coverfold.calibration import numbers
from coverfold.calibration.query import Query, SplitQuery
from coverfold.compute.arrays import Array
from coverfold.compute.outcomes import attempt
from coverfold.evaluation import rules
from coverfold.evaluation.ensembles import Ruler
from coverfold.manifolds import Manifold, edges
from coverfold.manifolds.units import Unit, Units
from coverfold.scores.distribution import Distributions, is_number
from coverfold.scores.drawing import seeds_of

LOG, CRPS, ENERGY, INTERVAL, VOLUME = "log_score", "crps", "energy_score", "interval_score", "volume"
TITLES = {
    LOG: "Log score",
    CRPS: "CRPS",
    ENERGY: "Energy score",
    INTERVAL: "Interval score",
    VOLUME: "Mean volume",
}

_POINTS = 512  # Quasi-Monte Carlo points that stand for a row's distribution
_LEVELS = (np.arange(64) + 0.5) / 64  # The quantiles that stand for a number's
_DRAWS = 49  # Those among which any other response is ranked
_ROWS_AT_ONCE = 128


def distance_score(manifold: Manifold) -> str:
    """The name that the energy score has on this manifold."""
    return CRPS if Ruler(manifold).is_scalar else ENERGY


def check_name(name: str | None, manifold: Manifold | None = None) -> None:
    """Refuse what is no score, or none on this manifold."""
    if name is not None and name not in tuple(TITLES):
        raise ValueError(f"score must be one of {list(TITLES)}; got {name!r}")
    if manifold and name == CRPS != distance_score(manifold):
        raise ValueError(f"the CRPS is for one number or angle; on {manifold!r}, use {ENERGY!r}")
    if manifold and name == INTERVAL and not is_number(manifold):
        raise ValueError(f"the interval score is for one plain number; on {manifold!r}, use {VOLUME!r}")


def unit_of(name: str, units: Units) -> str:
    """The unit in which a score is given."""
    return {LOG: Unit(), VOLUME: units.volume}.get(name, units.length).name


@dataclass(frozen=True, eq=False)
class Forecasts:
    """A model's answers for some rows, and the rows' responses."""

    query: Query
    observed: Array
    level: float
    ruler: Ruler

    def scores(self, name: str) -> Array:
        """One a row, of which lower is better. A `ValueError` says what the model lacks."""
        query, observed = self.query, self.observed
        check_name(name, query.manifold)
        if name == LOG:
            return -self._map(lambda local, block: local.log_likelihood(observed[block]))
        if name == INTERVAL:
            return rules.interval_score(observed, numbers.intervals(query, self.level, None), self.level)
        if name == VOLUME:
            return query.sets(self.level).volume() * self.ruler.units.volume.scale
        if is_number(query.manifold):
            return np.subtract(*self.ruler.terms(observed, self._quantiles, None).T)
        return self._map(self._energy_scores)

    def places(self) -> Array:
        """`(rows, 2)`: the stretch of ranks, from 0 to 1, that each response and its ties take up."""
        observed, ruler = self.observed, self.ruler
        if not is_number(ruler.manifold):
            # The weighted points are the same for every row, so their errors would not average out.
            seeds = seeds_of(self.query.numbers, 0)
            return self._map(
                lambda local, at: ruler.places(observed[at], local.sample(_DRAWS, seeds[at]), None), 2
            )
        if not self.query.has_distribution:
            return ruler.places(observed, self._quantiles, None)
        return expit(
            self._map(lambda local, at: np.hstack(local.numbers.log_odds(observed[at].reshape(-1, 1))), 2)
        )

    @property
    def measures(self) -> Array:
        """For each row, in how many ways its log-density is that of a probability. Log scores must agree."""
        # A partition's kernels spread an atom out like any other point.
        support, weighs_atoms = self.query.support, isinstance(self.query, SplitQuery)
        return (support.is_atom(self.observed) & weighs_atoms) + edges.whole_axes(support).sum()

    @cached_property
    def _quantiles(self) -> Array:
        """Those of a number, at `_LEVELS`."""
        if self.query.has_distribution:
            odds = np.tile(logit(_LEVELS), (_ROWS_AT_ONCE, 1))
            return self._map(
                lambda local, at: local.numbers.quantiles(odds[: at.stop - at.start]), len(_LEVELS)
            )
        # A quantile beyond all the ranked rows is infinite, and the furthest finite one stands in for it.
        found = replace(attempt(numbers.quantiles, self.query, _LEVELS, None), warnings=[])
        quantiles = found.unpack("row {}".format)
        if not (is_finite := np.isfinite(quantiles)).any(axis=1).all():
            raise ValueError("too few rows were ranked to give quantiles")
        finite = np.where(is_finite, quantiles, np.nan)
        return quantiles.clip(np.nanmin(finite, axis=1)[:, None], np.nanmax(finite, axis=1)[:, None])

    def _energy_scores(self, local: Distributions, block: slice) -> Array:
        scores, support = [], self.query.support
        for y, (points, weights) in zip(self.observed[block], local.weighted_points(_POINTS), strict=True):
            [(error, spread)] = self.ruler.terms(y[None], points[None], weights[None])
            # A point stands for a cell, whose own spread is missed: nearly all of it, in many dimensions.
            missed = (weights**2 @ ~support.is_atom(points)) * _POINTS ** (-1 / support.dim)
            scores.append(error - spread / (1 - missed))
        return np.array(scores)

    def _map(self, read: Callable[[Distributions, slice], Array], *shape: int) -> Array:
        return self.query.distributions(read, *shape, most=_ROWS_AT_ONCE)
