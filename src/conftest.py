"""The names that the examples in docstrings take for granted."""

from typing import Any

import numpy as np
import pytest

import coverfold as cf


@pytest.fixture(autouse=True)
def _names(doctest_namespace: dict[str, Any], tmp_path: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    """200 rows of two uniform covariates, of which the first decides a noisy number, and three sets."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(200, 2))
    y = 10 * X[:, 0] + rng.normal(size=200)
    sets = cf.conformalize(None, 10 * X[:, 0], y, shape="ball").predict_set([2, 5, 8])
    doctest_namespace.update(np=np, cf=cf, rng=rng, X=X, y=y, sets=sets)
    monkeypatch.chdir(tmp_path)
