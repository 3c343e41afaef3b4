"""What an evaluation asks of a model, whatever its kind."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from coverfold.calibration.ranks import Calibration, significance
from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.estimators.conformal_bound import ConformalBound
from coverfold.estimators.conformal_partition import ConformalPartition
from coverfold.estimators.online_conformal import OnlineConformal
from coverfold.inputs.checks import check_lengths, check_level
from coverfold.inputs.labels import read_strata
from coverfold.manifolds import Manifold
from coverfold.sets.prediction_sets import PredictionSets


@dataclass(frozen=True)
class Ranked:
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


@dataclass(frozen=True)
class Subject:
    """A model under evaluation. Its rows come as `arguments`: `X`, and any others with one entry a row."""

    model: Any
    level: float

    @staticmethod
    def of(model: Any, confidence_level: float | None) -> "Subject":
        """Check that the model gives prediction sets at this level."""
        level = None if confidence_level is None else check_level(confidence_level)
        if isinstance(model, OnlineConformal):
            own = check_level(model.confidence_level)
            if level not in (None, own):
                raise ValueError(f"this online model aims at {own}, so it cannot be evaluated at {level}")
            return OnlineSubject(model.model, own, model)
        if isinstance(model, ConformalBound):
            return BoundSubject(model, level or 0.9)
        if not (hasattr(model, "p_value") and hasattr(model, "predict_set")):
            name = type(model).__name__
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
        return self.predictor._read_responses(y)

    def judge(self, arguments: dict[str, Any], y: Any) -> tuple[Array, Array]:
        """Each row's p-value, and whether its set holds it."""
        p = self.model.p_value(arguments["X"], y, **_keywords(arguments))
        return p, p > significance(self.level)

    def sets(self, arguments: dict[str, Any]) -> PredictionSets | None:
        """One set a row, if the model gives sets."""
        return self.model.predict_set(arguments["X"], self.level, **_keywords(arguments))

    def ranked(self, arguments: dict[str, Any], count: int) -> Ranked:
        """The calibrations behind `count` rows."""
        model, strata = self.model, arguments.get("strata")
        if isinstance(model, ConformalPartition):
            cells, rows = model.apply(arguments["X"], strata=strata), model.densities_.counts
            return Ranked(cells, rows, np.minimum(rows, 1))
        ranking = model.ranking_
        sizes = [_sizes(calibration, ranking.has_ratios) for calibration in ranking.calibrations]
        codes = read_strata(strata, ranking.labels, count)
        return Ranked(np.where(codes < 0, len(sizes), codes), *np.array([*sizes, (0, 0)]).T)


@dataclass(frozen=True)
class OnlineSubject(Subject):
    """An online model as it stands: every row gets the set that it would issue now."""

    online: OnlineConformal

    def judge(self, arguments: dict[str, Any], y: Any) -> tuple[Array, Array]:
        p = self.online.p_value(arguments["X"], y, **_keywords(arguments))
        return p, p > significance(self.online.level_)

    def sets(self, arguments: dict[str, Any]) -> PredictionSets:
        # It remembers the sets that it issues, so a copy issues these.
        return copy(self.online).predict_set(arguments["X"], **_keywords(arguments))

    def ranked(self, arguments: dict[str, Any], count: int) -> Ranked:
        if not len(self.online.recent_):
            return super().ranked(arguments, count)
        return Ranked(np.zeros(count, int), np.array([len(self.online.recent_)]), np.ones(1))


@dataclass(frozen=True)
class BoundSubject(Subject):
    """A bound covers a row whose function stays on its side. It has no sets to measure or draw."""

    @property
    def predictor(self) -> Any:
        return self.model.model

    def readable(self, points: Array) -> dict[str, Array]:
        return {"f(y)": self.model._signed(points)}

    def judge(self, arguments: dict[str, Any], y: Any) -> tuple[Array, Array]:
        bound, X, keywords = self.model, arguments["X"], _keywords(arguments)
        limits = bound._sign * bound.predict_bound(X, self.level, **keywords)
        values = bound._signed(self.points(y))
        check_lengths(X=len(limits), y=len(values))
        if np.isnan(values).any():
            raise InputError("f is not a number there", int(np.isnan(values).argmax()), "y")
        anchors, spreads = bound._fitted(X, bound.strays_).T
        return bound.ranking_.p_value((anchors - values) / spreads, **keywords), values <= limits

    def sets(self, arguments: dict[str, Any]) -> None:
        return None


def _keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """A model of saved predictions takes those first, and calls its covariates `X`."""
    return {"X" if name == "covariates" else name: v for name, v in arguments.items() if name != "X"}


def _sizes(calibration: Calibration, has_ratios: bool) -> tuple[float, float]:
    weights = calibration.weights
    if weights is None or not weights.any():
        return (len(calibration), 1) if weights is None else (0, 0)
    # Without likelihood ratios, each group's weights add up to 1.
    return weights.sum() ** 2 / (weights**2).sum(), 1 if has_ratios else weights.sum()
