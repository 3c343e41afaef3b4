"""The names that the examples in docstrings take for granted."""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pytest

import coverfold as cf


@cache
def _forecasts(*y: float) -> cf.Forecasts:
    model = cf.ConformalForecaster(leads=[1, 3], effort="quick", random_state=0).fit(y[:150], np.arange(150))
    return model.backtest(y, np.arange(200))


@pytest.fixture(autouse=True)
def _names(
    doctest_namespace: dict[str, Any], tmp_path: Any, monkeypatch: pytest.MonkeyPatch
) -> Iterator[None]:
    """200 rows of two uniform covariates, of which the first decides a noisy number, and three sets."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(200, 2))
    y = 10 * X[:, 0] + rng.normal(size=200)
    sets = cf.conformalize(None, 10 * X[:, 0], y, shape="ball").predict_set([2, 5, 8])
    doctest_namespace.update(np=np, cf=cf, rng=rng, X=X, y=y, sets=sets, forecasts=_forecasts(*y))
    monkeypatch.chdir(tmp_path)
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
