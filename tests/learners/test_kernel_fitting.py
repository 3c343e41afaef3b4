"""Tuning the neighbours' kernels."""

from dataclasses import replace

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
    make = fitting._Likelihood

    def spy(kernels, *held_out):
        seen.extend([make(kernels, *held_out), held_out])
        return seen[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "_Likelihood", spy)
        return cf.ConformalForest(cf.Euclidean(2), random_state=0).fit(X, y), *seen


def test_new_rows_get_the_density_that_was_tuned(fitted):
    model, likelihood, (forest, queries, responses, logs) = fitted
    values = np.array([-0.5, 0.1, -0.4, -0.8, 0.1, 0.2, 0.4, 1, -0.5, 0.3, 0])
    kernels = replace(likelihood.kernels, coefficients=values[:7], metric=np.exp(values[7:] / 2))
    near = kernels.near(forest, queries)
    ratios = kernels.density(near, responses[:, None])[:, 0] / np.exp(logs)
    penalty = (
        np.r_[fitting._PRIOR_ROWS, [fitting._METRIC_ROWS] * 4]
        @ (values - np.r_[fitting._PRIOR, [0] * 4]) ** 2
    )
    gain = np.sum(np.log1p(ratios) - np.log1p(near.odds)) - penalty / 2
    assert likelihood.loss(values)[0] == pytest.approx(-gain / len(logs), abs=1e-4)
    assert model.density_.kernels.metric is not None


def test_the_gradient_is_that_of_finite_differences(fitted):
    loss, at = fitted[1].loss, np.array([-0.5, 0.1, -0.4, -0.8, 0.1, 0.2, 0.4, 1, -0.5, 0.3, 0])
    slopes = [(loss(at + step)[0] - loss(at - step)[0]) / 0.02 for step in 0.01 * np.eye(len(at))]
    assert loss(at)[1] == pytest.approx(slopes, rel=0.02, abs=1e-3)
