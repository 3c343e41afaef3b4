"""The rules that learning rows show, and the maps that follow from them."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import coverfold as cf
from coverfold.learners.chances import Chances
from coverfold.learners.rules import find_rules
from coverfold.learners.unfolding import ShareMap
from coverfold.learners.warp import Warp
from coverfold.manifolds import LearntLine
from coverfold.scores.drawing import sobol

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(2000, 3))
NOISE, U, LEVEL = RNG.normal(size=2000), RNG.random(2000), 10 * 1000 ** X[:, 0]


def rules(y):
    return find_rules(cf.Euclidean(*y.shape[1:]), X, y, None, is_stated=False, may_warp=True)


@pytest.mark.parametrize(
    "y",
    [
        450 + 17 * NOISE,
        5 * X[:, 0] + NOISE,
        (5 * X[:, 0] + NOISE).round(1),
        5 * X[:, 0] + RNG.standard_t(2, 2000),
        5 + 30 * X[:, 0] ** 3 + 0.3 * NOISE,
        np.where(U < 0.3, (8 * NOISE).round(), 8 * NOISE),  # Heaps on round numbers
        np.zeros(2000),
    ],
)
def test_plain_numbers_have_none(y):
    assert rules(y) is None


@pytest.mark.parametrize(
    ("y", "support"),
    [
        (abs(NOISE), LearntLine(0)),
        (np.maximum(NOISE, 0), LearntLine(0, recurring=(0,))),
        (np.minimum(NOISE, 1.5), LearntLine(high=1.5, recurring=(1.5,))),
        (np.where(U < 0.2, 0.25, NOISE), LearntLine(recurring=(0.25,))),
        (RNG.poisson(4, 2000) * 1.0, LearntLine(0, is_whole=True)),
        (RNG.poisson(5000, 2000) * 1.0, LearntLine(is_whole=True)),
        (RNG.poisson(9, 2000) * (U < 0.9) * 1.0, LearntLine(0, is_whole=True, recurring=(0,))),
        (RNG.binomial(4, 0.5, 2000) + 1.0, LearntLine(1, 5, is_whole=True)),
        (np.c_[NOISE, np.maximum(NOISE, 0)], cf.Product(LearntLine(), LearntLine(0, recurring=(0,)))),
    ],
)
def test_edges_are_found(y, support):
    assert rules(y).support == support


@pytest.mark.parametrize(("spread", "power"), [(0.15 * LEVEL, 0), (np.sqrt(LEVEL), 0.5)])
def test_the_warp_follows_the_noise(spread, power):
    assert rules(LEVEL + spread * NOISE).unfolding.maps[0].warp.power == power


@pytest.mark.parametrize("power", [0, 0.25, 0.5, 1])
def test_a_warp_has_an_inverse_and_a_slope(power):
    warp, values = (
        Warp(power, 2.0, 0.3, 50.0),
        np.r_[-np.geomspace(0.01, 900, 20), np.geomspace(0.01, 900, 20)],
    )
    np.testing.assert_allclose(warp.inverse(warp.forward(values)), values, atol=1e-9)
    slopes = (warp.forward(values + 1e-5) - warp.forward(values - 1e-5)) / 2e-5
    np.testing.assert_allclose(np.exp(warp.log_slope(values)), slopes, rtol=1e-5)


def test_a_folded_gaussian_has_total_probability_one_on_the_faces_of_a_simplex():
    own, gaussian = ShareMap(cf.Simplex(3), (0.5, 0.4, 0.6)), stats.multivariate_normal([0.2, -0.1], 0.2)
    uniform, angles = sobol(3, 256, 0), (np.arange(100) + 0.5) * np.pi / 200
    sides = [np.roll(np.c_[np.cos(angles), np.sin(angles), 0 * angles] ** 2, k, axis=1) for k in range(3)]
    faces = [
        (cf.Simplex(3).sample_uniform(4000, 0), np.pi / 2),
        (np.concatenate(sides), 3 * np.pi / 2),
        (np.eye(3), 3),
    ]
    zeros = (own.fold(gaussian.rvs(100_000, 0))[0] == 0).sum(axis=1)
    for count, (points, volume) in enumerate(faces):
        latent, logs = own.unfold(*map(np.array, np.broadcast_arrays(points[:, None], uniform)), 1.0)
        np.testing.assert_allclose(own.fold(latent[:, 0])[0], points, atol=1e-12)
        mass = volume * (gaussian.pdf(latent) * np.exp(logs)).mean()
        assert mass == pytest.approx((zeros == count).mean(), abs=0.012)


def test_chances_follow_a_trend_and_an_interaction():
    def truth(X):
        return expit(3 * X[:, 2] - 3 + 3 * (X[:, 0] > 0.5) * (X[:, 1] > 0.5))

    chances = Chances.learn(X, 1 * (truth(X) > U), 2, np.arange(2000), np.random.default_rng(0), 1)
    new = np.random.default_rng(1).uniform(size=(1000, 3))
    assert abs(chances.at(new)[:, 1] - truth(new)).mean() < 0.06
    np.testing.assert_array_equal(chances.at(new)[:3], chances.at(new[:3]))
