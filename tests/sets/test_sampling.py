import numpy as np
import pytest
from scipy import stats

import coverfold as cf
from tests.sets.shapes import Blobs, ball, balls, blobs


def test_a_cap_is_sampled_uniformly():
    x, y, z = ball(cf.Sphere(2), [0, 0, 1], 2.5).sample(5000, random_state=0).T
    assert stats.kstest(z, stats.uniform(np.cos(2.5), 1 - np.cos(2.5)).cdf).pvalue > 0.01
    assert stats.kstest(np.arctan2(y, x), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.01


def test_pieces_are_sampled_by_their_volumes_in_no_order():
    points = blobs(cf.Euclidean(6), [[np.zeros(6), np.full(6, 3)]], [[1, 0.8]])[0].sample(
        4000, random_state=0
    )
    first = np.linalg.norm(points, axis=1) <= 1
    assert first[:2000].mean() == pytest.approx(1 / (1 + 0.8**6), abs=0.03)
    assert stats.kstest(np.linalg.norm(points[first], axis=1) ** 6, "uniform").pvalue > 0.01


def test_seeds_repeat_and_rows_differ():
    sets = balls(cf.Euclidean(), [0, 10], [1, 1])
    first, second = sets.sample(500, random_state=1)
    np.testing.assert_array_equal(first, sets[0].sample(500, random_state=1))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15
    assert not np.isin(first, sets[0].sample(500, random_state=2)).any()


@pytest.mark.parametrize("keys", [[0] * 300, range(300)], ids=["one set", "equal sets"])
def test_single_draws_of_like_rows_are_uniform_and_independent(keys):
    shapes = Blobs(cf.Euclidean(2), np.zeros((300, 1, 2)), np.ones((300, 1)), 0.2)
    x, y = cf.PredictionSets(cf.Euclidean(2), 0.9, shapes.take, keys).sample(1, random_state=0)[:, 0].T
    assert stats.kstest(x**2 + y**2, "uniform").pvalue > 0.01
    assert stats.kstest(np.arctan2(y, x), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.01
    assert len(set(x)) == 300


def test_rows_that_share_a_set_are_dealt_its_draws_whatever_else_is_asked():
    shapes = Blobs(cf.Torus(2, 360), np.array([[[0.0, 0]], [[90, 90]]]), np.array([[1], [np.inf]]), 0.2)
    sets = cf.PredictionSets(shapes.manifold, 0.9, shapes.take, [1, 0, 1, 0, 0])
    draws = sets.sample(700, random_state=0)
    np.testing.assert_array_equal(draws[[1, 3]], sets[[1, 3]].sample(700, random_state=0))
    np.testing.assert_array_equal(draws[0], sets[0].sample(700, random_state=0))
    assert sets[1].contains(draws[[1, 3, 4]]).all()
    assert stats.kstest(draws[[0, 2]].ravel() / 360, "uniform").pvalue > 0.01


def test_a_set_cut_by_the_calm_is_sampled_uniformly_up_to_it():
    speeds = ball(cf.Cylinder(360), [0, 1e-9], 1).sample(4000, random_state=0)[:, 1]
    assert speeds.min() > 0
    assert stats.kstest(speeds, lambda s: 2 * stats.semicircular.cdf(s) - 1).pvalue > 0.01
