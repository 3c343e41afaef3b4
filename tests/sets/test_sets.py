import numpy as np
import pytest

import coverfold as cf
from tests.cases import MANIFOLDS, base_point, regression
from tests.sets.shapes import Blobs, ball, balls

CIRCLE = cf.Circle(360)


def test_indexing_and_membership():
    sets = balls(CIRCLE, [0, 90, 180, 270], [0.1, 0.2, 0.3, 0.4], block_size=3)
    assert sets.contains([355, 0, 190, 0]).tolist() == [True, False, True, False]
    assert [one.centre for one in sets] == [0, 90, 180, 270]
    for index in (slice(1, None, 2), [1, -1], np.array([False, True, False, True])):
        assert sets[index].centre.tolist() == [90, 270]
    assert sets[[3, 0, 3]].contains([270, 0, 0]).tolist() == [True, True, False]
    assert sets[-1].contains(280) is True
    assert sets[0].contains([[1, 10], [359, 180]]).tolist() == [[True, False], [True, False]]
    assert type(sets[0].volume()) is float
    with pytest.raises(IndexError):
        sets[4]
    with pytest.raises(ValueError, match="sets has 4, y has 2"):
        sets.contains([0, 1])
    with pytest.raises(ValueError, match="row 1"):
        sets.contains([0, np.nan, 0, 0])


def test_a_batch_of_no_rows():
    none = balls(cf.Cylinder(360), [[0, 5]], [1])[[]]
    assert none.contains(np.empty((0, 2))).shape == none.volume().shape == none.radius().shape == (0,)
    assert none.sample(3).shape == (0, 3, 2)
    assert none.arcs() == none.pieces() == []
    assert "volume" in none.to_frame()


def test_rows_that_share_a_set_have_it_measured_once():
    shapes, asked = Blobs(CIRCLE, np.array([[0.0], [90]]), np.array([[0.5], [1]]), 0.2), []
    sets = cf.PredictionSets(CIRCLE, 0.9, lambda keys: asked.extend(keys) or shapes.take(keys), [1, 0] * 5000)
    np.testing.assert_allclose(sets.volume(), [2, 1] * 5000, rtol=0.02)
    assert sorted(asked) == [0, 1]


@pytest.mark.parametrize("name", ["cylinder", "sphere", "rotations"])
def test_no_answer_depends_on_the_batch_or_the_threads(name):
    manifold = MANIFOLDS[name]
    centres, radii = regression(manifold, 5, np.random.default_rng(0))[1], [0.01, np.inf, 0.4, 2, -np.inf]
    together, apart = (
        balls(manifold, centres, radii, n_jobs=1),
        balls(manifold, centres, radii, block_size=1, n_jobs=2),
    )
    assert together.to_frame().equals(apart.to_frame())
    np.testing.assert_array_equal(together.volume(), together.to_frame()["volume"])
    np.testing.assert_array_equal(together[2:4].sample(5, 0)[1], apart[3].sample(5, 0))


@pytest.mark.parametrize("name", MANIFOLDS)
def test_every_reading_of_a_ball_a_whole_set_and_an_empty_one(name):
    manifold = MANIFOLDS[name]
    sets, compact = (
        balls(manifold, [base_point(manifold)] * 3, [0.3, np.inf, -np.inf]),
        manifold.volume < np.inf,
    )
    assert sets.volume()[1:].tolist() == [manifold.volume, 0]
    assert sets.share()[1:].tolist() == [1, 0]
    assert sets.is_whole.tolist() == [False, True, False]
    radius = sets.radius()
    assert radius[0] == pytest.approx(0.3, rel=1e-4)
    assert (radius[1] > 0.9, radius[1] < np.inf, radius[2]) == (True, compact, 0)
    assert [len(parts) for parts in sets.pieces()] == [1, 1, 0]
    low, high = sets.bounds(lambda points: manifold.distance(base_point(manifold), points))
    np.testing.assert_allclose([low[0], high[0], high[1], high[2]], [0, 0.3, radius[1], np.nan], atol=1e-4)
    with pytest.warns(UserWarning, match="samples are NaN"):
        points = sets.sample(20, random_state=0)
    assert sets[0].contains(points[0]).all()
    assert (np.isfinite(points[1]).all(), np.isnan(points[2]).all()) == (compact, True)
    np.testing.assert_allclose(sets.to_frame()["radius"], radius, rtol=0.01)
    assert ["volume" in repr(sets[0]), "whole" in repr(sets[1]), "empty" in repr(sets[2])] == [True] * 3


def test_a_set_of_one_point():
    point = ball(cf.Euclidean(), 3.0, 0, guess=0)
    assert point.volume() == pytest.approx(0, abs=1e-15)
    assert (point.intervals(), point.radius()) == ([(3, 3)], 0)


@pytest.mark.parametrize("name", ["circle", "cylinder", "sphere"])
def test_a_partitions_sets_read_as_their_members_say(name):
    manifold, rng = MANIFOLDS[name], np.random.default_rng(0)
    X, y = regression(manifold, 400, rng)
    sets = (
        cf.ConformalPartition(manifold, bins=2, bandwidth=0.1)
        .fit(X, y)
        .predict_set(X[:6], confidence_level=0.9)
    )
    assert sets.to_frame().iloc[[4]].reset_index(drop=True).equals(sets[4].to_frame())
    one, v = sets[0], rng.uniform(-1.2, 1.2, (200_000, manifold.dim))
    points = manifold.exp(one.centre, v)
    inside = one.contains(points)
    counted = np.mean(inside * manifold.volume_density(one.centre, v)) * 2.4**manifold.dim
    assert one.volume() == pytest.approx(counted, rel=0.025)
    assert one.radius() == pytest.approx(manifold.distance(one.centre, points[inside]).max(), rel=0.01)
    assert all(one.contains(piece.mode) for piece in one.pieces())
