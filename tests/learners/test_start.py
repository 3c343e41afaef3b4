"""The networks begin at a plain ellipsoid, and leave it only for something better."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

import coverfold as cf

ROTATIONS = cf.Rotations()


def frames(rows, width, rng, degrees=np.inf):
    """An embedding of a few factors, each frame's noise, its predicted rotation and the true one."""
    factors = rng.normal(size=(rows, 8))
    X = factors @ rng.normal(size=(8, width)) / 3 + 0.5 * rng.normal(size=(rows, width))
    noise = 0.04 * np.exp(0.7 * factors[:, 0].clip(-2, 2))
    errors = noise[:, None] * stats.multivariate_t(np.zeros(3), df=degrees, seed=rng).rvs(rows)
    predicted = Rotation.random(rows, rng).as_matrix()
    return X, noise, predicted, ROTATIONS.exp(predicted, errors)


@pytest.mark.parametrize("seed", range(3))
def test_no_piece_lies_far_beyond_every_error(seed):
    X, _, predicted, observed = frames(230, 64, np.random.default_rng(seed), degrees=4)
    model = cf.conformalize(ROTATIONS, predicted[:200], observed[:200], X=X[:200], random_state=0)
    sets = model.predict_set(predicted[200:], 0.98, X=X[200:])
    assert np.quantile(sets.radius(), 0.9) < 1.5 * ROTATIONS.distance(predicted, observed).max()


def test_an_embedding_tells_which_frames_are_hard():
    X, noise, predicted, observed = frames(4000, 256, np.random.default_rng(0))
    model = cf.conformalize(ROTATIONS, predicted[:1500], observed[:1500], X=X[:1500], random_state=0)
    is_held = model.p_value(predicted[1500:], observed[1500:], X=X[1500:]) > 0.1
    assert is_held[noise[1500:] > np.quantile(noise, 0.8)].mean() > 0.8
    radii = model.predict_set(predicted[-40:], X=X[-40:]).radius()
    assert np.mean(radii / noise[-40:]) < 1.25 * stats.chi(3).ppf(0.9)


@pytest.mark.parametrize("dim", [1, 3])
def test_a_small_tables_density_is_as_good_as_a_pooled_gaussian(dim):
    losses = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, predicted = rng.normal(size=(580, 5)), 3 * rng.normal(size=(580, dim))
        errors = rng.multivariate_normal(np.zeros(dim), 0.3 * np.eye(dim) + 0.7, 580)
        y, old, new = predicted + errors, slice(80), slice(80, None)
        model = cf.conformalize(cf.Euclidean(dim), predicted[old], y[old], X=X[old], random_state=0)
        pooled = stats.multivariate_normal(cov=errors[:40].T @ errors[:40] / 40).logpdf(errors[new])
        losses.append(pooled.mean() - model.log_density(predicted[new], y[new], X=X[new]).mean())
    assert np.mean(losses) < 0.06 * dim


def test_a_size_that_curves_is_followed_to_the_hardest_frames():
    poses, rng = cf.Poses(), np.random.default_rng(0)
    tracked, seen = poses.exp(np.eye(4), rng.uniform(-2, 2, (4500, 6))), rng.uniform(20, 200, (4500, 1))
    truth = poses.exp(tracked, rng.normal(size=(4500, 6)) * [1, 1, 3, 0.5, 0.5, 0.5] / seen)
    model = cf.conformalize(poses, tracked[:1500], truth[:1500], X=seen[:1500], random_state=0)
    sets, seen = model.predict_set(tracked[1500:], X=seen[1500:]), seen[1500:, 0]
    assert 0.82 < sets.contains(truth[1500:])[seen < 56].mean() < 0.96
    assert 0.9 < np.median(sets[:200].radius("rotation") * seen[:200]) / (0.5 * stats.chi.ppf(0.9, 6)) < 1.2
