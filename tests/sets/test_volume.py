import numpy as np
import pytest
from scipy.special import betainc, gammaln

import coverfold as cf
from coverfold.learners.mixture import TangentMixture
from coverfold.sets.volumes.integrals import integrate, log_volumes
from coverfold.sets.volumes.rays import _sum_of_means
from tests.cases import MANIFOLDS, base_point
from tests.sets.shapes import Blobs, Shell, ball, balls, blobs

RADII = np.array([0.002, 0.1, 1, 2.5, 3.1])


def log_ball(dim, radius):
    return dim * np.log(radius) + dim / 2 * np.log(np.pi) - gammaln(dim / 2 + 1)


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("circle", 2 * RADII),
        ("torus", np.pi * RADII**2),
        ("sphere", 2 * np.pi * (1 - np.cos(RADII))),
        ("rotations", 8 * np.pi * (RADII - np.sin(RADII))),
        ("custom", 2 * RADII),
    ],
)
def test_balls_from_a_millionth_of_the_manifold_to_nearly_all(name, truth):
    manifold = MANIFOLDS[name]
    np.testing.assert_allclose(balls(manifold, [base_point(manifold)] * 5, RADII).volume(), truth, rtol=0.02)


@pytest.mark.parametrize("name", ["symmetric", "stiefel", "grassmann", "simplex"])
def test_large_sets_match_the_share_of_uniform_points(name):
    manifold = MANIFOLDS[name]
    distances = manifold.distance(base_point(manifold), manifold.sample_uniform(100_000, 0))
    sets = balls(manifold, [base_point(manifold)] * 2, np.quantile(distances, [0.4, 0.98]))
    np.testing.assert_allclose(sets.share(), [0.4, 0.98], rtol=0.02)


def test_a_boundary_cuts_the_set():
    assert ball(cf.Cylinder(360), [10, 1e-9], 2).volume() == pytest.approx(2 * np.pi, rel=0.02)


@pytest.mark.parametrize(
    ("dim", "oblong", "radius"), [(1, 1, 1e4), (2, 100, 1e-3), (2, 100, 1e3), (6, 10, 5), (50, 1.2, 0.3)]
)
def test_ellipsoids_unlike_their_cover(dim, oblong, radius):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(dim, dim)))[0]
    stretch = np.geomspace(1, oblong, dim)[:, None] * turn
    found = ball(cf.Euclidean(dim), np.ones(dim), radius, stretch=stretch).log_volume()
    assert found == pytest.approx(log_ball(dim, radius) - np.linalg.slogdet(stretch)[1], abs=0.02)


def test_logarithms_outlast_underflow():
    tiny = ball(cf.Euclidean(50), np.zeros(50), 1e-8, guess=1e-9)
    assert tiny.log_volume() == pytest.approx(log_ball(50, 1e-8), abs=0.02)


def test_pieces_in_several_charts_and_a_hole():
    radii = np.array([[0.5, 0.1, 0.3], [0.012, 0.04, 0.02]])
    sets = blobs(cf.Sphere(2), [[[0, 0, 1], [0, 0, -1], [1, 0, 0]]] * 2, radii)
    np.testing.assert_allclose(sets.volume(), 2 * np.pi * (1 - np.cos(radii)).sum(axis=1), rtol=0.02)
    assert ball(cf.Euclidean(2), [0, 0], 2, kind=Shell).volume() == pytest.approx(3 * np.pi, rel=0.02)


def test_a_small_set_is_found_beside_its_cover():
    class Astray(Blobs):
        def cover(self):
            return [TangentMixture.around(self.centre + 1, np.eye(2))]

    assert ball(cf.Euclidean(2), [0, 0], 1e-3, kind=Astray).volume() == pytest.approx(np.pi * 1e-6, rel=0.02)


def test_a_formula_is_used_where_there_is_one():
    class Exact(Blobs):
        def exact_log_volume(self):
            return log_ball(2, abs(self.radii[:, 0]))

    found = balls(cf.Euclidean(2), np.zeros((3, 2)), [3, np.inf, -np.inf], kind=Exact).volume()
    np.testing.assert_allclose(found, [9 * np.pi, np.inf, 0], rtol=1e-12)


def test_any_function_is_integrated_across_the_seam():
    circle, kappa = cf.Circle(2 * np.pi), np.array([0.1, 5, 300])
    cover = [
        TangentMixture(np.zeros(3), np.ones((3, 1)), np.full((3, 1, 1), 3.1), np.full((3, 1, 1, 1), 0.3))
    ]
    found = integrate(circle, cover, lambda rows, y: kappa[rows, None] * np.cos(y - np.pi))
    np.testing.assert_allclose(found.log_value, np.log(2 * np.pi * np.i0(kappa)), atol=0.01)


def test_a_set_too_fine_to_measure_says_so():
    class Dust(Blobs):
        def margin(self, points):
            return np.minimum(super().margin(points), np.sin(1e9 * points) - 0.99999)

    with pytest.warns(UserWarning, match="too irregular to measure"):
        ball(cf.Euclidean(), 0, 1, kind=Dust).volume()


class Counted(Blobs):
    """Blobs that count the points at which they are asked."""

    def __init__(self, *args):
        super().__init__(*args)
        self.asked = []

    def margin(self, points):
        self.asked.append(points.shape[0] * points.shape[1])
        return super().margin(points)


def measured(manifold, modes, radii, guess=0.2, kind=Counted):
    shapes = kind(manifold, np.array([modes], dtype=float), np.array([radii], dtype=float), guess)
    return log_volumes(shapes)[0, 0], sum(shapes.asked)


def test_a_set_like_an_ellipse_is_measured_from_few_points():
    found, asked = measured(cf.Sphere(2), [[0, 0, 1]], [1.0], guess=0.6)
    assert found == pytest.approx(np.log(2 * np.pi * (1 - np.cos(1))), abs=0.006)
    assert asked < 2000


@pytest.mark.parametrize("dim", [2, 6])
@pytest.mark.parametrize("offset", [0.1, 0.35])
def test_a_hole_is_not_overlooked(dim, offset):
    radius = 0.05 ** (1 / dim)

    class Pierced(Counted):
        def margin(self, points):
            from_hole = np.linalg.norm(points - offset * np.eye(dim)[0], axis=-1) - radius
            return np.minimum(super().margin(points), from_hole)

    found, _ = measured(cf.Euclidean(dim), [np.zeros(dim)], [1.0], guess=dim**-0.5, kind=Pierced)
    assert found == pytest.approx(log_ball(dim, 1) + np.log(0.95), abs=0.02)


def test_rays_measure_a_cap_in_fifty_dimensions_from_few_points():
    found, asked = measured(cf.Sphere(50), [np.eye(51)[0]], [1.0], guess=0.14)
    assert found == pytest.approx(
        np.log(cf.Sphere(50).volume * betainc(25, 0.5, np.sin(1) ** 2) / 2), abs=0.01
    )
    assert asked < 8000


@pytest.mark.parametrize("gap", [0.0, 0.1, 0.5, 3.0])
def test_rays_count_the_overlap_of_two_balls_once(gap):
    dim = 20
    found, _ = measured(cf.Euclidean(dim), np.outer([0, gap], np.eye(dim)[0]), [1.0, 1.0], guess=dim**-0.5)
    shared = betainc((dim + 1) / 2, 0.5, max(1 - gap**2 / 4, 0))
    assert found == pytest.approx(log_ball(dim, 1) + np.log(2 - shared), abs=0.02)


def test_a_second_piece_in_the_chart_of_a_ball_is_measured():
    class OneChart(Counted):
        def cover(self):
            roots = np.tile(self.guess * np.eye(8), (1, 2, 1, 1))
            return [TangentMixture(self.centre, np.array([[0.97, 0.03]]), self.modes, roots)]

    found, _ = measured(cf.Euclidean(8), np.outer([0, 3], np.eye(8)[0]), [1, 0.8], guess=0.33, kind=OneChart)
    assert found == pytest.approx(np.logaddexp(log_ball(8, 1), log_ball(8, 0.8)), abs=0.02)


@pytest.mark.parametrize(
    "manifold",
    [cf.Torus(4, 360), cf.Simplex(5), cf.Grassmann(4, 2), cf.Stiefel(4, 2), cf.Sphere(5)],
    ids=repr,
)
def test_rays_respect_seams_and_boundaries(manifold):
    centre = manifold.mean(manifold.sample_uniform(5, 1))
    distances = manifold.distance(centre, manifold.sample_uniform(200_000, 0))
    sets = balls(manifold, [centre] * 3, np.quantile(distances, [0.15, 0.5, 0.95]), guess=0.5)
    np.testing.assert_allclose(sets.share(), [0.15, 0.5, 0.95], rtol=0.02)


def test_a_far_piece_that_the_first_draws_miss_is_not_taken_to_be_absent():
    def rays(count):
        return np.random.default_rng(count).normal(0, 0.4, count) - 0.08

    def remainder(count):
        return np.where((np.arange(count) % 20 == 0) & (count > 512), 0, -np.inf)

    assert np.exp(_sum_of_means([rays, remainder], 0.006)[0]) == pytest.approx(1.05, abs=0.02)
