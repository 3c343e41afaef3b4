"""Whatever can be given a score on some rows: a conformal model, a plain regressor, or its forecasts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.estimators.conformal_pipeline import with_answers
from coverfold.evaluation import rules
from coverfold.evaluation.columns import column_of
from coverfold.evaluation.forecasts import (
    CRPS,
    ENERGY,
    INTERVAL,
    VOLUME,
    Forecasts,
    check_name,
    distance_score,
)
from coverfold.evaluation.models import Subject
from coverfold.inputs.responses import by_name, read_responses
from coverfold.inputs.samples import Samples, aligned, as_samples
from coverfold.manifolds import Manifold
from coverfold.manifolds.reading import as_floats
from coverfold.scores.distribution import is_number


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
        if isinstance(given.get("strata"), str):
            given["strata"] = column_of(given["X"], given["strata"], "strata")
        return cls(replace(subject, is_place=is_place), given, y)

    @property
    def manifold(self) -> Manifold:
        """Where the responses lie."""
        return self.forecasts.query.manifold

    @property
    def observed(self) -> Array:
        """The responses, as points."""
        return self.forecasts.observed

    @property
    def default_score(self) -> str:
        """The energy score, if the model has what it needs."""
        has_one = is_number(self.manifold) or self.forecasts.query.has_distribution
        return distance_score(self.manifold) if has_one else VOLUME

    @cached_property
    def forecasts(self) -> Forecasts:
        """Its answers for the rows."""
        return self.subject.forecasts(self.arguments, self.y)

    def scores(self, name: str) -> Array:
        """One a row."""
        return self.forecasts.scores(name)

    def covered(self) -> Array:
        """Which rows its sets hold."""
        return self.subject.judge(self.arguments, self.y)[1]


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
    return MembersEntry(
        manifold, observed, members if isinstance(members, np.ndarray) else by_name(members, names)
    )


def in_order_of(X: Any, like: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with any labelled arrays laid out as the rows of a labelled ensemble `X` are."""
    X = as_samples(X, getattr(getattr(like, "manifold_", like), "shape", None))
    return {name: X if name == "X" else aligned(X, value, name) for name, value in arguments.items()}
