"""What an evaluation asks of a model, whatever its kind."""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from coverfold.calibration.query import Query, Sizes
from coverfold.calibration.ranks import significance
from coverfold.compute.arguments import check_level
from coverfold.compute.arrays import Array
from coverfold.estimators.conformal_pipeline import with_answers
from coverfold.estimators.online_conformal import OnlineConformal
from coverfold.evaluation.ensembles import Ruler
from coverfold.evaluation.rules import INTERVAL, LOG, distance_score
from coverfold.inputs.responses import by_name, read_points
from coverfold.manifolds import Manifold
from coverfold.sets.prediction_sets import PredictionSets
from coverfold.sets.ranges import values_of


@dataclass(frozen=True)
class Subject:
    """A model under evaluation. Its rows come as `arguments`: `X`, and any others with one entry a row."""

    model: Any
    level: float
    is_place: bool = field(default=True, kw_only=True)  # If the responses can be places on the Earth

    @staticmethod
    def of(model: Any, confidence_level: float | None) -> "Subject":
        """Check that the model gives prediction sets at this level."""
        model = with_answers(model)
        level = None if confidence_level is None else check_level(confidence_level)
        if hasattr(model, "level_"):
            own = check_level(model.confidence_level)
            if level not in (None, own):
                raise ValueError(f"this online model aims at {own}, so it cannot be evaluated at {level}")
            return OnlineSubject(model.model, own, model)
        if hasattr(model, "predict_bound"):
            return BoundSubject(model, level or 0.9)
        if not (hasattr(model, "p_value") and hasattr(model, "predict_set")):
            name = type(getattr(model, "_last", model)).__name__
            raise ValueError(
                f"{name} gives no prediction sets to evaluate; to make some around a model's predictions, "
                "call ConformalRegressor(model).conformalize(X, y) on rows that it has not seen"
            )
        return Subject(model, level or 0.9)

    @property
    def predictor(self) -> Any:
        """The model that reads the covariates and the responses."""
        return self.model

    @property
    def manifold(self) -> Manifold:
        """Where the responses lie."""
        return self.predictor.manifold_

    def readable(self, points: Array) -> dict[str, Array]:
        """The functions of the response that the model is about, if any."""
        return {}

    def points(self, y: Any) -> Array:
        """The responses, as the model reads them."""
        return read_points(self.manifold, by_name(y, self.predictor.response_names_))

    def judge(self, arguments: dict[str, Any], y: Any) -> tuple[Array, Array]:
        """Each row's p-value, and whether its set holds it."""
        p = self.model.p_value(arguments["X"], y, **_keywords(arguments))
        return p, p > significance(self.level)

    def sets(self, arguments: dict[str, Any]) -> PredictionSets | None:
        """One set a row, if the model gives sets."""
        return self.model.predict_set(arguments["X"], self.level, **_keywords(arguments))

    def ranked(self, arguments: dict[str, Any], count: int) -> Sizes:
        """The calibrations behind `count` rows."""
        return self.ask(arguments).sizes()

    def ask(self, arguments: dict[str, Any]) -> Query:
        """The rows, as the model reads them."""
        return self.model.ask(arguments["X"], **_keywords(arguments))

    @cached_property
    def ruler(self) -> Ruler:
        """What measures the responses."""
        return Ruler(self.manifold, self.is_place)

    @property
    def score_names(self) -> list[str]:
        """The proper scores that a model of this kind may have."""
        return [LOG, distance_score(self.manifold), INTERVAL]


@dataclass(frozen=True)
class OnlineSubject(Subject):
    """An online model as it stands: every row gets the set that it would issue now."""

    online: OnlineConformal

    @property
    def score_names(self) -> list[str]:
        # The interval score is left out, because online levels move the sets and not the intervals.
        return super().score_names[:-1]

    def judge(self, arguments: dict[str, Any], y: Any) -> tuple[Array, Array]:
        p = self.online.p_value(arguments["X"], y, **_keywords(arguments))
        return p, p > significance(self.online.level_)

    def sets(self, arguments: dict[str, Any]) -> PredictionSets:
        # It remembers the sets that it issues, so a copy issues these.
        return copy(self.online).predict_set(arguments["X"], **_keywords(arguments))

    def ranked(self, arguments: dict[str, Any], count: int) -> Sizes:
        if not len(self.online.recent_):
            return super().ranked(arguments, count)
        return Sizes(np.zeros(count, int), np.array([len(self.online.recent_)]), np.ones(1))


@dataclass(frozen=True)
class BoundSubject(Subject):
    """A bound covers a row whose function stays on its side. It has no sets to measure or draw."""

    @property
    def predictor(self) -> Any:
        return self.model.model

    @property
    def score_names(self) -> list[str]:
        return []

    def readable(self, points: Array) -> dict[str, Array]:
        return {} if self.model._function.sees_predictions else {"f(y)": values_of(self.model.f, points)}

    def sets(self, arguments: dict[str, Any]) -> None:
        return None


def _keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """A model of saved predictions takes those first, and calls its covariates `X`."""
    return {"X" if name == "covariates" else name: v for name, v in arguments.items() if name != "X"}
