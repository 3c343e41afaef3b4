"""Whatever can be given a score on some rows: a conformal model, a plain regressor, or its forecasts.

A conformal model's fitted distribution is scored if it has one. Otherwise a number still has its calibrated
quantiles, and any response has its sets.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from coverfold.calibration import numbers
from coverfold.calibration.query import Query
from coverfold.compute.arrays import Array
from coverfold.compute.outcomes import quietly
from coverfold.estimators.conformal_pipeline import with_answers
from coverfold.evaluation import rules
from coverfold.evaluation.columns import values_or_column
from coverfold.evaluation.models import Subject
from coverfold.evaluation.rules import CRPS, ENERGY, INTERVAL, LOG, VOLUME, check_name, distance_score
from coverfold.inputs.responses import by_name, read_responses
from coverfold.inputs.samples import Samples, aligned, as_samples
from coverfold.manifolds import Manifold, edges
from coverfold.manifolds.reading import as_floats
from coverfold.scores.distribution import Distributions, is_number
from coverfold.scores.drawing import seeds_of

_POINTS = 512  # Quasi-Monte Carlo points that stand for a row's distribution
_LEVELS = (np.arange(64) + 0.5) / 64  # The quantiles that stand for a number's
_DRAWS = 49  # Those among which any other response is ranked
_ROWS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class ModelEntry:
    """A model that gives sets."""

    subject: Subject
    arguments: dict[str, Any]
    y: Any

    @classmethod
    def of(
        cls, model: Any, arguments: Mapping[str, Any], y: Any, level: float, is_place: bool = True
    ) -> Self:
        """`arguments` has `X`, and whatever else `evaluate` would pass on to the model."""
        subject, given = Subject.of(model, level), {k: v for k, v in arguments.items() if v is not None}
        if type(subject) is not Subject:
            raise ValueError(
                f"{type(model).__name__} has no distribution of its own; score the model inside it"
            )
        if "strata" in given:
            given["strata"] = values_or_column(given["strata"], given["X"], "strata")
        return cls(replace(subject, is_place=is_place), given, y)

    @property
    def manifold(self) -> Manifold:
        """Where the responses lie."""
        return self.query.manifold

    @cached_property
    def query(self) -> Query:
        """The rows, as the model reads them."""
        return self.subject.ask(self.arguments)

    @cached_property
    def observed(self) -> Array:
        """The responses, as points."""
        return self.query.read(self.y)

    @property
    def default_score(self) -> str:
        """The energy score, if the model has what it needs."""
        has_one = is_number(self.manifold) or self.query.has_distribution
        return distance_score(self.manifold) if has_one else VOLUME

    def scores(self, name: str) -> Array:
        """One a row, of which lower is better. A `ValueError` says what the model lacks."""
        query, observed, level, ruler = self.query, self.observed, self.subject.level, self.subject.ruler
        check_name(name, query.manifold)
        if name == LOG:
            return -self._map(lambda local, block: local.log_likelihood(observed[block]))
        if name == INTERVAL:
            return rules.interval_score(observed, numbers.intervals(query, level, None), level)
        if name == VOLUME:
            return query.sets(level).volume() * ruler.units.volume.scale
        if is_number(query.manifold):
            return np.subtract(*ruler.terms(observed, self._quantiles, None).T)
        return self._map(self._energy_scores)

    def covered(self) -> Array:
        """Which rows its sets hold."""
        return self.subject.judge(self.arguments, self.y)[1]

    def ranks(self) -> Array:
        """`(rows, 2)`: the stretch of ranks, from 0 to 1, that each response and its ties take up."""
        observed, ruler = self.observed, self.subject.ruler
        if not is_number(ruler.manifold):
            # The weighted points are the same for every row, so their errors would not average out.
            seeds = seeds_of(self.query.numbers, 0)
            return self._map(
                lambda local, at: ruler.ranks(observed[at], local.sample(_DRAWS, seeds[at]), None), 2
            )
        if not self.query.has_distribution:
            return ruler.ranks(observed, self._quantiles, None)
        odds = self._map(lambda local, at: np.hstack(local.numbers.log_odds(observed[at].reshape(-1, 1))), 2)
        return expit(odds)

    @property
    def measures(self) -> Array:
        """For each row, how many parts of the response have a probability, where others have a density."""
        support = self.query.support
        return (support.is_atom(self.observed) & self.query.weighs_atoms) + edges.whole_axes(support).sum()

    @cached_property
    def _quantiles(self) -> Array:
        """Those of a number, at `_LEVELS`."""
        if self.query.has_distribution:
            odds = np.tile(logit(_LEVELS), (_ROWS_AT_ONCE, 1))
            return self._map(
                lambda local, at: local.numbers.quantiles(odds[: at.stop - at.start]), len(_LEVELS)
            )
        # A quantile beyond all the ranked rows is infinite, and the furthest finite one stands in for it.
        quantiles = quietly(lambda: numbers.quantiles(self.query, _LEVELS, None), "a row")
        if not (is_finite := np.isfinite(quantiles)).any(axis=1).all():
            raise ValueError("too few rows were ranked to give quantiles")
        finite = np.where(is_finite, quantiles, np.nan)
        return quantiles.clip(np.nanmin(finite, axis=1)[:, None], np.nanmax(finite, axis=1)[:, None])

    def _energy_scores(self, local: Distributions, block: slice) -> Array:
        scores, support, ruler = [], self.query.support, self.subject.ruler
        for y, (points, weights) in zip(self.observed[block], local.weighted_points(_POINTS), strict=True):
            [(error, spread)] = ruler.terms(y[None], points[None], weights[None])
            # A point stands for a cell, whose own spread is missed: nearly all of it, in many dimensions.
            missed = (weights**2 @ ~support.is_atom(points)) * _POINTS ** (-1 / support.dim)
            scores.append(error - spread / (1 - missed))
        return np.array(scores)

    def _map(self, read: Callable[[Distributions, slice], Array], *shape: int) -> Array:
        return self.query.distributions(read, *shape, most=_ROWS_AT_ONCE)


@dataclass(frozen=True, eq=False)
class MembersEntry:
    """An ensemble for each row, or one point, which is an ensemble of one."""

    manifold: Manifold
    observed: Array
    members: Any

    @property
    def default_score(self) -> str:
        """The only one that it has."""
        return distance_score(self.manifold)

    def scores(self, name: str) -> Array:
        """One a row."""
        check_name(name, self.manifold)
        if name not in (CRPS, ENERGY):
            lacks = "sets" if name in (INTERVAL, VOLUME) else "density"
            raise ValueError(f"it gives only points, and no {lacks}; use {self.default_score!r}")
        members = as_samples(self.members, self.manifold.shape)
        if not isinstance(members, Samples):
            values = as_floats(members, ())
            if values.ndim > 1 and values[:1].size > prod(self.manifold.shape) and np.isnan(values).any():
                members = Samples(values)  # These skip a missing member.
        return rules.energy_score(self.observed, members, self.manifold)


Entry = ModelEntry | MembersEntry


def entry_of(given: Any, arguments: Mapping[str, Any], y: Any, level: float, like: Any = None) -> Entry:
    """From a model or an array. One that knows no manifold reads the responses as the model `like` does."""
    given = with_answers(given)
    like = given if hasattr(given, "manifold_") else like
    if hasattr(given, "ask") or hasattr(given, "p_value"):
        own = in_order_of(arguments["X"], like, {**arguments, "y": y})
        return ModelEntry.of(given, own, own.pop("y"), level)
    given, y = in_order_of(given, like, {"X": given, "y": y}).values()
    y = by_name(y, names := getattr(like, "response_names_", None))
    manifold, observed = read_responses(getattr(like, "manifold_", like), y)
    members = given.predict(arguments["X"]) if hasattr(given, "predict") else given
    if not isinstance(members, np.ndarray):
        members = by_name(members, names)
    return MembersEntry(manifold, observed, members)


def in_order_of(X: Any, like: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with any labelled arrays laid out as the rows of a labelled ensemble `X` are."""
    X = as_samples(X, getattr(getattr(like, "manifold_", like), "shape", None))
    return {name: X if name == "X" else aligned(X, value, name) for name, value in arguments.items()}
