"""Proper scores for scikit-learn's searches and cross-validation."""

from collections.abc import Callable
from functools import partial
from typing import Any

from coverfold.compute.arguments import check_level
from coverfold.evaluation.entries import entry_of
from coverfold.evaluation.forecasts import ENERGY, check_name


def scorer(score: str | None = None, *, confidence_level: float = 0.9) -> Callable[[Any, Any, Any], float]:
    """A value for `scoring=`, in `GridSearchCV`, `cross_val_score` and the like.

    Parameters
    ----------
    score, confidence_level
        As for `compare`. By default it is the CRPS or the energy score.

    Returns
    -------
    callable
        It gives minus the mean score, because scikit-learn takes higher to be better.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> cross_val_score(cf.ConformalPartition(), X, y, scoring=cf.scorer("crps"), cv=2) < 0
    array([ True,  True])
    """
    check_name(score)
    return partial(_negated_mean, score=score, level=check_level(confidence_level))


def _negated_mean(model: Any, X: Any, y: Any, *, score: str | None, level: float) -> float:
    # The default must not depend on the model, or a search would compare unlike scores.
    return -float(entry_of(model, {"X": X}, y, level).scores(score or ENERGY).mean())
