import numpy as np
import pytest
from scipy import special, stats

from coverfold.learners.networks import network
from coverfold.learners.networks.ensemble import _components

DIM, COMPONENTS, ROWS = 3, 3, 16


@pytest.fixture(scope="module")
def setting():
    rng = np.random.default_rng(0)
    data = network.TrainingData(
        np.c_[np.ones(ROWS), rng.normal(size=(ROWS, 2))].astype("f4"),
        rng.normal(size=(ROWS, 2, DIM)).astype("f4"),
        rng.normal(size=(ROWS, 2)).astype("f4"),
        np.arange(ROWS) % 5 == 0,
        np.array([0, 1, 1]),
        np.array([[0, 0, 0], [2.5, 0, 0]], "f4"),
    )
    ends = network.layer_sizes(3, (4, 5), 1 + COMPONENTS * (1 + 2 * DIM + 3))
    return data, ends, rng.normal(0, 0.2, np.diff(ends) @ ends[:-1]).astype("f4")


def outputs_by_definition(weights, ends, inputs):
    *hidden, last = network.matrices(weights, ends)
    for matrix in hidden:
        z = inputs @ matrix.T
        inputs = np.c_[inputs, z * (1 + z / np.sqrt(1 + z * z)) / 2]
    return inputs @ last.T


def log_likelihoods_by_scipy(weights, ends, data):
    outputs = outputs_by_definition(weights.astype(float), ends, data.inputs)
    shares = special.log_softmax(outputs[:, : COMPONENTS + 1], axis=1)
    means, roots = _components(
        outputs[:, COMPONENTS + 1 :].reshape(ROWS, COMPONENTS, -1), DIM, network.LOG_SCALE_LIMIT
    )
    gaps, periods = data.coordinates[:, data.chart_of] - means, data.periods[data.chart_of]
    gaps -= periods * np.round(gaps / np.where(periods, periods, 1))
    terms = shares[:, :-1] - data.log_jacobians[:, data.chart_of]
    for i, k in np.ndindex(ROWS, COMPONENTS):
        terms[i, k] += stats.multivariate_t(shape=roots[i, k] @ roots[i, k].T, df=network.DEGREES).logpdf(
            gaps[i, k]
        )
    constant = stats.multivariate_t(shape=np.eye(DIM), df=network.DEGREES).logpdf(np.zeros(DIM))
    return np.where(data.is_atom, shares[:, -1], special.logsumexp(terms, axis=1) - constant)


def test_outputs_and_likelihoods_equal_those_by_definition(setting):
    data, ends, weights = setting
    expected = outputs_by_definition(weights, ends, data.inputs)
    assert network.forward(weights, ends, data.inputs) == pytest.approx(expected, abs=1e-5)
    found = network.Trainer(weights, ends, data, 8).log_likelihoods(np.arange(ROWS))
    assert found == pytest.approx(log_likelihoods_by_scipy(weights, ends, data), abs=1e-4)


def test_the_gradient_equals_finite_differences(setting):
    data, ends, weights = setting
    trainer = network.Trainer(weights, ends, data, ROWS)
    trainer.train(np.arange(ROWS), np.zeros((1, 3), "f4"), 1e-3, 0.0, 10.0)
    for direction in np.random.default_rng(1).normal(size=(6, len(weights))):
        ahead, behind = (log_likelihoods_by_scipy(weights + h * direction, ends, data) for h in (1e-6, -1e-6))
        assert trainer.state[2] @ direction == pytest.approx(
            (behind - ahead).sum() / 2e-6, rel=1e-3, abs=1e-2
        )
