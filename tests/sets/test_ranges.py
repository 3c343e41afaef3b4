import pickle

import numpy as np
import pytest

import coverfold as cf
from tests.sets.shapes import Blobs, Shell, ball, balls, blobs

WIND, SPHERE = cf.Cylinder(360), cf.Sphere(2)


@pytest.mark.parametrize("dim", [1, 2, 3, 6])
def test_bounds_and_radius_of_an_ellipsoid_err_outwards_by_their_stated_error(dim):
    rng = np.random.default_rng(dim)
    stretch, slope = rng.normal(size=(dim, dim)) + 2 * np.eye(dim), rng.normal(size=dim)
    one = ball(cf.Euclidean(dim), np.zeros(dim), 2, stretch=stretch)
    reach, longest = (
        2 * np.linalg.norm(np.linalg.solve(stretch.T, slope)),
        2 / np.linalg.svd(stretch)[1].min(),
    )
    low, high = found = one.bounds(lambda points: points @ slope)
    assert 0 <= high - reach <= found.error < 1e-4 * reach
    assert 0 <= -low - reach <= found.error
    assert 0 <= (radius := one.radius()) - longest <= radius.error < 1e-4 * longest


def test_extremes_inside_the_set_at_a_corner_and_in_another_piece():
    bowl = ball(cf.Euclidean(2), [0, 0], 1).bounds(lambda p: ((p - [0.3, 0.4]) ** 2).sum(axis=1))
    assert bowl == pytest.approx((0, 1.5**2), abs=1e-4)
    assert ball(cf.Simplex(3), [0.9, 0.05, 0.05], 0.5).bounds(lambda p: p[:, 0]).high == pytest.approx(
        1, abs=1e-4
    )
    two = blobs(cf.Euclidean(2), [[[0, 0], [5, 0.9]]], [[1, 0.102]])[0]
    assert two.bounds(lambda p: p[:, 1]) == pytest.approx((-1, 1.002), abs=1e-4)
    assert two.radius() == pytest.approx(np.hypot(5, 0.9) + 0.102, abs=1e-3)


def test_one_arc_across_north():
    (arc,) = ball(cf.Circle(360), 350, np.radians(20)).arcs()
    assert (*arc, arc.width) == pytest.approx((330, 10, 40), abs=1e-3)
    (arc,) = ball(cf.Circle(24, centred=True), 11, np.pi / 6).arcs()
    assert (*arc, arc.width) == pytest.approx((9, -11, 4), abs=1e-4)


def test_several_arcs_and_intervals():
    sets = blobs(cf.Circle(360), [[355, 90, 111]], np.radians([[10, 10, 10]]))
    np.testing.assert_allclose(sets.arcs()[0], [(80, 100), (101, 121), (345, 5)], atol=1e-3)
    np.testing.assert_allclose(
        ball(cf.Euclidean(), 5, 2, kind=Shell).intervals(), [(3, 4), (6, 7)], atol=1e-4
    )
    far = blobs(cf.Euclidean(), [[0, 1e6]], [[1, 2]])[0]
    np.testing.assert_allclose(far.intervals(), [(-1, 1), (1e6 - 2, 1e6 + 2)], atol=1e-2, rtol=0)
    (nearly,) = ball(cf.Circle(360), 0, np.radians(179)).arcs()
    assert nearly == pytest.approx((181, 179), abs=1e-2)


def test_coordinates_of_wind_and_torus():
    one = blobs(WIND, [[[350, 5], [180, 5.5]]], [[0.5, 0.25]])[0]
    a, b = np.degrees([0.5, 0.25])
    np.testing.assert_allclose(one.arcs(), [(180 - b, 180 + b), (350 - a, a - 10)], atol=1e-2)
    np.testing.assert_allclose(one.intervals("speed"), [(4.5, 5.75)], atol=1e-4)
    torus = ball(cf.Torus(2, period=(360, 24)), [0, 12], np.pi / 4)
    np.testing.assert_allclose(torus.arcs(-1), [(9, 15)], atol=1e-3)
    assert ball(WIND, [0, 9], 4).arcs() == [(0, 360)]
    with pytest.raises(ValueError, match="must say which angle"):
        torus.arcs()
    with pytest.raises(ValueError, match="has no number"):
        torus.intervals()


def test_whole_and_empty_sets():
    sets = balls(WIND, [[0, 5]] * 2, [np.inf, -np.inf])
    assert sets.arcs() == [[(0, 360)], []]
    assert sets.intervals() == [[(0, np.inf)], []]


class WithCalm(Blobs):
    def margin(self, points):
        return np.where(self.manifold.is_atom(points), 1, super().margin(points))


def test_a_calm_counts_in_bounds_but_has_no_direction_or_volume():
    calm, plain = (ball(WIND, [90, 5], 1, kind=kind) for kind in (WithCalm, Blobs))
    assert (calm.holds_calm, plain.holds_calm) == (True, False)
    assert calm.bounds(lambda wind: wind[:, 1]) == pytest.approx((0, 6), abs=1e-4)
    np.testing.assert_allclose(calm.intervals(), [(0, 0), (4, 6)], atol=1e-4)
    assert (calm.radius(), calm.volume(), calm.arcs()) == (5, plain.volume(), plain.arcs())
    only = ball(WIND, [0, 0], -1, kind=WithCalm)
    assert (only.volume(), only.arcs(), only.intervals(), only.pieces()) == (0, [], [(0, 0)], [])
    assert only.bounds(lambda wind: wind[:, 1]) == (0, 0)


def test_f_is_asked_only_inside_and_must_give_a_number_a_point():
    one = ball(cf.Euclidean(2), [1, 0], 1)
    assert one.bounds(lambda p: np.sqrt(p[:, 0])).high == pytest.approx(np.sqrt(2), abs=1e-4)
    with pytest.raises(ValueError, match="n points into n numbers"):
        one.bounds(lambda p: p[0])
    with pytest.raises(ValueError, match="f is NaN"):
        one.bounds(lambda p: np.where(p[:, 0] > 1, np.nan, 0))


def test_answers_act_as_plain_numbers_and_survive_pickling():
    sets = balls(cf.Circle(360), [0, 90], [0.5, 1])
    assert type(2 * sets.radius()) is np.ndarray
    assert f"{sets[0].radius():.2f} {sets.radius().max():.2f}" == "0.50 1.00"
    for answer in (sets.radius(), sets[0].radius(), sets[0].bounds(np.sin), sets[0].arcs()[0]):
        again = pickle.loads(pickle.dumps(answer))
        np.testing.assert_array_equal(again, answer)
        np.testing.assert_array_equal(again.error, answer.error)
