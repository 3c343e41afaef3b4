"""The names that the examples in docstrings take for granted."""

from typing import Any

import numpy as np
import pytest

import coverfold as cf


@pytest.fixture(autouse=True)
def _names(doctest_namespace: dict[str, Any], tmp_path: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    """200 rows with two uniform covariates, of which the first decides a noisy number."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(200, 2))
    doctest_namespace.update(np=np, cf=cf, rng=rng, X=X, y=10 * X[:, 0] + rng.normal(size=200))
    monkeypatch.chdir(tmp_path)
