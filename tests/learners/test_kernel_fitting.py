"""Tuning the neighbours' kernels."""

import numpy as np
import pytest

import coverfold as cf
from coverfold.learners.kernels import fitting


@pytest.fixture(scope="module")
def fitted():
    """Rows from one site share an effect. Only the first two columns tell the site. Also the likelihood."""
    rng, seen = np.random.default_rng(0), []
    site = rng.integers(300, size=3000)
    X = np.c_[rng.random((300, 2))[site], rng.random((3000, 2))]
    y = rng.normal(size=(300, 2))[site] + 0.3 * rng.normal(size=(3000, 2))
    maximise = fitting._Likelihood.maximise
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            fitting._Likelihood, "maximise", lambda one, *given: seen.append(one) or maximise(one, *given)
        )
        return cf.ConformalForest(cf.Euclidean(2), random_state=0).fit(X, y), seen[0]


def test_the_metric_finds_the_columns_that_tell_twins(fitted):
    metric = fitted[0].density_.kernels.metric
    assert metric[:2].min() > 3 * metric[2:].max()


def test_the_gradient_is_that_of_finite_differences(fitted):
    loss, at = fitted[1].loss, np.array([-0.5, 0.1, -0.4, -0.8, 0.1, 0.2, 0.4, 1, -0.5, 0.3, 0])
    slopes = [(loss(at + step)[0] - loss(at - step)[0]) / 0.02 for step in 0.01 * np.eye(len(at))]
    assert loss(at)[1] == pytest.approx(slopes, rel=0.02, abs=1e-3)
