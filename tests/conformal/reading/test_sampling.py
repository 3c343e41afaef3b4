import numpy as np
import pytest
from scipy import stats

import coverfold as cf
from tests.conformal.shapes import ball, balls, blobs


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
