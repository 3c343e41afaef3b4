"""What a model said of some rows, scored against what happened.

All that is asked of a model is a `Query`. Its fitted distribution is scored if it has one. Otherwise a number
still has its calibrated quantiles, and any response has its sets.
"""

from collections.abc import Callable
from dataclasses import dataclass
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
        return self._terms[:, 0] - self._terms[:, 1]

    @property
    def places(self) -> Array:
        """`(rows, 2)`: the probability of ranking below each response, and that with its ties."""
        return self._terms[:, 2:]

    @property
    def measures(self) -> Array:
        """For each row, in how many ways its log-density is that of a probability. Log scores must agree."""
        # A partition's kernels spread an atom out like any other point.
        support, weighs_atoms = self.query.support, isinstance(self.query, SplitQuery)
        return (support.is_atom(self.observed) & weighs_atoms) + edges.whole_axes(support).sum()

    @cached_property
    def _terms(self) -> Array:
        """`(rows, 4)`: the energy score's two terms, and the places."""
        ruler = self.ruler
        if not is_number(ruler.manifold):
            return self._map(self._by_points, 4)
        if self.query.has_distribution:
            return self._map(self._by_formula, 4)
        # A quantile beyond all the ranked rows is infinite, and the furthest finite one stands in for it.
        found = attempt(numbers.quantiles, self.query, _LEVELS, None)
        quantiles = found.result if found.error is None else found.unpack(str)
        if not (is_finite := np.isfinite(quantiles)).any(axis=1).all():
            raise ValueError("too few rows were ranked to give quantiles")
        ends = (
            end(np.where(is_finite, quantiles, np.nan), axis=1)[:, None] for end in (np.nanmin, np.nanmax)
        )
        quantiles = quantiles.clip(*ends)
        places = (ruler.places(self.observed, quantiles, None) + np.array([-0.5, 0.5]) / len(_LEVELS)).clip(
            0, 1
        )
        return np.hstack([ruler.terms(self.observed, quantiles, None), places])

    def _by_formula(self, local: Distributions, block: slice) -> Array:
        observed = self.observed[block].reshape(-1, 1)
        quantiles = local.numbers.quantiles(np.tile(logit(_LEVELS), (len(observed), 1)))
        return np.hstack(
            [self.ruler.terms(observed, quantiles, None), *map(expit, local.numbers.log_odds(observed))]
        )

    def _by_points(self, local: Distributions, block: slice) -> Array:
        found, support = np.empty((len(self.observed[block]), 4)), self.query.support
        for row, (points, weights) in enumerate(local.weighted_points(_POINTS)):
            found[row] = self.ruler.both(self.observed[block][row, None], points[None], weights[None])
            # A point stands for a cell, whose own spread is missed: nearly all of it, in many dimensions.
            found[row, 1] /= 1 - (weights**2 @ ~support.is_atom(points)) * _POINTS ** (-1 / support.dim)
        return found

    def _map(self, read: Callable[[Distributions, slice], Array], *shape: int) -> Array:
        return self.query.distributions(read, *shape, most=_ROWS_AT_ONCE)
