"""Known values: closed forms, other libraries, and the edges where geometry code often fails."""

import numpy as np
import pytest
from numpy import pi
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from scipy.spatial.transform import Rotation

import coverfold as cf
from coverfold.manifolds import eigen, matrices

GROUPS = ["C2", "C3", "C6", "D2", "D3", "D4", "D6", "T", "O", "I"]


@pytest.mark.parametrize(
    ("manifold", "volume"),
    [
        (cf.Circle(24), 2 * pi),
        (cf.Torus(3, 360), 8 * pi**3),
        (cf.Sphere(2), 4 * pi),
        (cf.Rotations(), 8 * pi**2),
        (cf.Rotations("O"), pi**2 / 3),
        (cf.Stiefel(3, 2), 8 * np.sqrt(2) * pi**2),
        (cf.Grassmann(3, 1), 2 * pi),
        (cf.Simplex(3), pi / 2),
        (cf.Product(cf.Sphere(2), cf.Circle(1)), 8 * pi**2),
        (cf.Cylinder(360), np.inf),
    ],
)
def test_total_volumes(manifold, volume):
    assert manifold.volume == pytest.approx(volume)


@pytest.mark.parametrize(
    "point", [(0, 0.6, 0.8), (0, 0, 1), (0, 0, -1), (0, 0, 0, -1), (0.6, 0, 0, 0.8), (0, -1)]
)
def test_antipodes_have_a_logarithm(point):
    sphere, point = cf.Sphere(len(point) - 1), np.array(point)
    v = sphere.log(point, -point)
    assert sphere.distance(point, -point) == pytest.approx(pi)
    assert np.linalg.norm(v) == pytest.approx(pi)
    assert_allclose(sphere.exp(point, v), -point, atol=1e-12)


def test_a_rounded_product_gives_distance_zero():
    point = np.ones(3) / np.sqrt(3)
    assert cf.Sphere(2).distance(point, point) == 0


def test_sphere_coordinates_are_east_and_north():
    sphere = cf.Sphere(2)
    assert_allclose(sphere.from_lat_lon([0, 90], [90, 0]), [[0, 1, 0], [0, 0, 1]], atol=1e-15)
    assert_allclose(sphere.to_lat_lon(sphere.from_lat_lon(-40, 350)), (-40, -10))
    v = sphere.log(sphere.from_lat_lon(60, 20), sphere.from_lat_lon([60, 60.001], [20.002, 20]))
    assert_allclose(np.degrees(v), 0.001 * np.eye(2), atol=1e-7)


def test_rotations_agree_with_scipy():
    rotations, a, b = cf.Rotations(), Rotation.random(200, 1), Rotation.random(200, 2)
    v = (a.inv() * b).as_rotvec()
    assert_allclose(rotations.log(a, b), v, atol=1e-12)
    assert_allclose(rotations.exp(a, v), b.as_matrix(), atol=1e-12)
    assert_allclose(rotations.distance(a, list(b)), np.linalg.norm(v, axis=1))
    assert_allclose(
        rotations.project(rotations.embed(a[:9]).mean(axis=0)), a[:9].mean().as_matrix(), atol=1e-12
    )


def test_a_half_turn_is_not_the_identity():
    v = cf.Rotations().log(np.eye(3), [[-0.28, 0, 0.96], [0, -1, 0], [0.96, 0, 0.28]])
    assert_allclose(v * np.sign(v[0]), (1.884956, 0, 2.513274), atol=1e-6)


def test_a_quaternion_needs_its_order():
    q = np.array([0.8, 0, 0, 0.6])
    for order, image in (("wxyz", (0.28, 0.96, 0)), ("xyzw", (1, 0, 0))):
        matrix = cf.Rotations.from_quaternions(q, order=order)
        assert_allclose(matrix[:, 0], image, atol=1e-12)
        assert_allclose(cf.Rotations.to_quaternions(matrix, order=order), q, atol=1e-12)
    with pytest.raises(TypeError, match="order"):
        cf.Rotations.from_quaternions(q)
    with pytest.raises(ValueError, match="scalar last"):
        cf.Rotations.from_quaternions(q, order="zyx")


def test_opposite_quaternions_are_one_rotation():
    rotations = cf.Rotations()
    pair = rotations.from_quaternions([[0.8, 0, 0, 0.6], [-0.8, 0, 0, -0.6]], order="wxyz")
    assert rotations.distance(*pair) == 0
    assert_allclose(rotations.distance(np.eye(3), pair), 1.287002, atol=1e-6)
    assert_allclose(rotations.mean(pair), pair[0], atol=1e-12)


@pytest.mark.parametrize("name", GROUPS)
def test_symmetry_in_any_orientation_typed_to_four_decimals(name):
    tilt = Rotation.from_rotvec([0.3, -0.5, 0.2])
    typed = (tilt * Rotation.create_group(name) * tilt.inv()).as_matrix().round(4)
    manifold = cf.Rotations(typed[::-1])
    group = np.array(manifold.symmetry)
    assert_allclose(group, typed[::-1], atol=2e-4)
    assert cf.Rotations(manifold.symmetry) == manifold
    a, b = Rotation.random(60, 1).as_matrix(), Rotation.random(60, 2).as_matrix()
    twins = group[np.arange(60) % len(group)]
    assert_allclose(manifold.embed(a @ twins), manifold.embed(a), atol=1e-11)
    assert_allclose(manifold.log(a @ twins, b @ twins[::-1]), manifold.log(a, b), atol=1e-11)
    traces = np.einsum("nij,nik,gkj->ng", a, b, group)
    assert_allclose(manifold.distance(a, b), np.arccos((traces.max(axis=1) - 1) / 2), atol=1e-9)
    assert manifold.distance(manifold.project(0.3 * manifold.embed(a)), a).max() < 1e-9
    jacobian = manifold.embedding_jacobian(a[0])
    assert_allclose(jacobian.T @ jacobian, 2 * np.eye(3), atol=1e-6)


def test_a_symmetry_must_be_a_group():
    with pytest.raises(ValueError, match="not a group"):
        cf.Rotations(Rotation.create_group("O")[:-1])
    with pytest.raises(ValueError, match="reflection"):
        cf.Rotations([np.eye(3), -np.eye(3)])
    assert cf.Rotations("C1") == cf.Rotations()
    assert cf.Rotations("d2") == cf.Rotations(Rotation.create_group("D2"))


@pytest.mark.parametrize(("n", "p"), [(3, 1), (3, 2), (4, 2), (7, 3)])
def test_grassmann_uses_principal_angles_and_ignores_the_basis(n, p):
    manifold = cf.Grassmann(n, p)
    a, b = manifold.sample_uniform(20, 1), manifold.sample_uniform(20, 2)
    angles = [np.linalg.norm(linalg.subspace_angles(x, y)) for x, y in zip(a, b, strict=True)]
    assert_allclose(manifold.distance(a, b), angles, atol=1e-7)
    turns = np.linalg.qr(np.random.default_rng(0).standard_normal((20, p, p)))[0]
    assert_allclose(manifold.log(-a @ turns, b @ turns), manifold.log(a, b), atol=1e-10)
    first, last = np.eye(n)[:, :p], np.eye(n)[:, -p:]
    assert manifold.distance(first, last) == pytest.approx(pi / 2 * np.sqrt(min(p, n - p)))
    assert manifold.distance(manifold.exp(first, manifold.log(first, last)), last) < 1e-7


def test_plunge_and_azimuth():
    axes = cf.Grassmann.from_plunge_azimuth([0, 90, 30], [90, 0, 250])
    assert_allclose(axes[:2, :, 0], [[0, 1, 0], [0, 0, 1]], atol=1e-15)
    assert_allclose(cf.Grassmann.to_plunge_azimuth(-axes[2]), (30, 250))


@pytest.mark.parametrize(("n", "p"), [(3, 1), (3, 2), (10, 3)])
def test_stiefel_chart_comes_close_to_the_points_that_it_misses(n, p):
    manifold = cf.Stiefel(n, p)
    for base in (np.eye(n, p), -np.eye(n, p), manifold.sample_uniform(1, 0)[0]):
        for point in (-base, base * np.r_[-1, np.ones(p - 1)]):
            assert manifold.distance(manifold.exp(base, manifold.log(base, point)), point) < 2e-3


def covariances(n, seed, spread=1.0):
    return cf.SPD(n).project(spread * np.random.default_rng(seed).standard_normal((20, cf.SPD(n).dim)))


@pytest.mark.parametrize("n", [2, 3, 10])
def test_spd_agrees_with_scipy(n):
    manifold, a, b = cf.SPD(n), covariances(n, 1), covariances(n, 2)
    expected = [np.linalg.norm(np.log(linalg.eigvalsh(x, y))) for x, y in zip(a, b, strict=True)]
    assert_allclose(manifold.distance(a, b), expected)
    assert_allclose(np.linalg.norm(manifold.embed(a[0])), np.linalg.norm(np.log(linalg.eigvalsh(a[0]))))


def test_spd_mean_converges_for_widely_spread_matrices():
    manifold, points = cf.SPD(3), covariances(3, 3, spread=3)
    assert_allclose(manifold.log(manifold.mean(points), points).mean(axis=0), 0, atol=1e-6)


def test_singular_covariance_is_refused_and_a_thin_one_is_not():
    manifold = cf.SPD(2)
    for bad in ([[4, 2], [2, 1]], [[0.1, 0.3], [0.3, 0.9]], [[1, 2], [2, 1]], -np.eye(2), np.zeros((2, 2))):
        with pytest.raises(ValueError, match=r"row 1: .*singular"):
            manifold.validate([np.eye(2), bad, 2 * np.eye(2)])
    assert manifold.distance(manifold.validate(np.diag([1, 1e-10])), np.eye(2)) == pytest.approx(23.025851)


def test_upper_triangles():
    matrix = cf.SPD.from_upper_triangle([1, 2, 3, 4, 5, 6])
    assert_array_equal(matrix, [[1, 2, 3], [2, 4, 5], [3, 5, 6]])
    assert_array_equal(cf.SPD.to_upper_triangle([matrix]), [[1, 2, 3, 4, 5, 6]])


@pytest.mark.parametrize("n", [1, 2, 3, 7])
def test_matrix_kernels_agree_with_lapack(n):
    square = np.random.default_rng(n).standard_normal((150, n, n))
    symmetric = square + square.swapaxes(1, 2)
    symmetric[:3] = np.zeros((n, n)), np.eye(n), 1 - np.eye(n)
    assert_allclose(np.sort(eigen.eigenvalues(symmetric)), np.linalg.eigvalsh(symmetric), atol=1e-13)
    assert_allclose(eigen.apply(np.square, symmetric), symmetric @ symmetric, atol=1e-12)
    inverse, size = matrices.invert(square)
    assert_allclose(inverse, np.linalg.inv(square), rtol=1e-8)
    assert_allclose(size, abs(np.linalg.det(square)))
    assert_allclose(matrices.polar(square), [linalg.polar(matrix)[0] for matrix in square], atol=1e-11)
    positive = symmetric @ symmetric + np.eye(n)
    assert_allclose(matrices.cholesky(positive)[0], np.linalg.cholesky(positive), atol=1e-12)


def test_a_zero_share_is_an_ordinary_point():
    manifold, edge, middle = cf.Simplex(3), (0.7, 0.3, 0), np.ones(3) / 3
    v = manifold.log(middle, edge)
    assert manifold.distance(edge, middle) == pytest.approx(0.644711, abs=1e-6)
    assert manifold.volume_density(middle, v) > 0
    assert manifold.volume_density(middle, 1.01 * v) == 0
    assert manifold.exp(middle, 1.01 * v)[2] == 0


def test_calm_is_one_point_with_no_direction():
    wind = cf.Cylinder(period=360)
    assert_allclose(wind.mean([(0, 0), (0, 0), (90, 6), (360, 6)]), (45, 3))
    assert_array_equal(wind.validate([(360, 6), (270, 0), (10, -1e-4)]), [(0, 6), (0, 0), (0, 0)])
    assert_array_equal(wind.embed([(0, 0), (270, 0)]), np.zeros((2, 3)))
    assert_array_equal(wind.is_atom([(270, 0), (0, 1)]), [True, False])
    assert_array_equal(wind.distance((180, 6), [(0, 0), (170, 0)]), [6, 6])
    assert_array_equal(wind.log((180, 6), (0, 0)), (0, -6))
    assert_array_equal(wind.mean([(10, 0), (20, 0)]), (0, 0))
    assert_array_equal(wind.exp((180, 6), (1, -7)), (0, 0))
    assert_array_equal(wind.volume_density((180, 6), [(1, -7), (1, -5), (4, 0)]), [0, 1, 0])
    assert not cf.Product(wind, cf.Euclidean()).is_atom((0, 0, 5))


def test_circle_mean_is_the_global_minimum():
    circle, rng, grid = cf.Circle(360), np.random.default_rng(0), np.arange(0, 360, 0.1)
    angles, weights = rng.uniform(0, 360, 15), rng.exponential(size=(50, 15))
    found = (circle.distance(circle.mean(angles, weights)[:, None], angles) ** 2 * weights).sum(axis=1)
    assert (found <= (circle.distance(grid[:, None], angles) ** 2 @ weights.T).min(axis=0) + 1e-12).all()


def test_circle_embeds_as_cosine_and_sine():
    angles = np.r_[np.arange(-720, 721, 15), 179.9999999]
    expected = np.c_[np.cos(np.radians(angles)), np.sin(np.radians(angles))]
    assert_allclose(cf.Circle(360).embed(angles), expected, atol=1e-14)


@pytest.mark.parametrize(
    "manifold",
    [cf.Sphere(4), cf.Stiefel(3, 2), cf.Stiefel(5, 2), cf.Grassmann(3, 1), cf.Grassmann(4, 2), cf.SPD(2)],
)
def test_frames_do_not_jump_where_a_coordinate_changes_sign(manifold):
    rng = np.random.default_rng(0)
    base = np.eye(*manifold.shape) if len(manifold.shape) == 2 else np.eye(manifold.dim + 1)[0]
    near = manifold.exp(base, 1e-4 * rng.standard_normal((50, manifold.dim)))
    assert abs(manifold.embedding_jacobian(near) - manifold.embedding_jacobian(base)).max() < 0.01


def test_a_torus_with_one_period_is_a_product_of_circles():
    torus, product = cf.Torus(2, 360, centred=True), cf.Product(*[cf.Circle(360, centred=True)] * 2)
    a, b = np.random.default_rng(0).uniform(-720, 720, (2, 1000, 2))
    calls = {"validate": (a,), "embed": (a,), "exp": (a[0], b), "log": (a[0], b), "distance": (a, b)}
    for name, values in (calls | {"project": (np.c_[a, b],), "mean": (a,)}).items():
        assert_allclose(getattr(torus, name)(*values), getattr(product, name)(*values), atol=1e-12)
    assert_allclose(cf.Euclidean(2).log(a[:3, None], b), b - a[:3, None])


def balanced_matrices(n, sd, seed):
    """A centre AAᵀ, and 15 pairs A·exp(±S)·Aᵀ, whose mean it is."""
    rng = np.random.default_rng(seed)
    root, steps = rng.normal(size=(n, n)), np.triu(rng.normal(0, sd, (15, n, n)))
    steps += np.triu(steps, 1).mT
    return root @ root.T, root @ linalg.expm(np.r_[steps, -steps]) @ root.T, steps


@pytest.mark.parametrize(("n", "sd"), [(3, 3), (8, 1.5), (16, 1.5)])
@pytest.mark.parametrize("seed", [1, 3])
def test_spd_means_and_distances_of_ill_conditioned_matrices(n, sd, seed):
    spd, (centre, points, steps) = cf.SPD(n), balanced_matrices(n, sd, seed)
    assert spd.distance(centre, spd.mean(points)) < 1e-4
    lengths = 2 * np.linalg.norm(steps, axis=(1, 2))
    assert_allclose(spd.distance(points[:15], points[15:]), lengths, rtol=1e-4)
    assert_allclose(np.linalg.norm(spd.log(points[0], points[15])), lengths[0], rtol=1e-4)


def test_the_mean_of_one_nearly_singular_matrix_is_that_matrix():
    matrix = np.array([[1, 1 - 1e-12], [1 - 1e-12, 1]])
    assert_allclose(cf.SPD(2).mean([matrix] * 3), matrix, rtol=1e-14)


def test_matrices_too_large_for_the_arithmetic_are_refused():
    assert_allclose(cf.SPD(2).mean([1e60 * np.eye(2), 1e-40 * np.eye(2)]) / 1e10, np.eye(2), atol=1e-9)
    with pytest.raises(ValueError, match=r"row 1: .* another unit"):
        cf.SPD(2).validate([np.eye(2), 1e200 * np.eye(2)])


@pytest.mark.parametrize("manifold", [cf.Sphere(5), cf.Rotations("D2"), cf.Grassmann(4, 2)], ids=repr)
def test_the_mean_of_uniform_points_converges(manifold):
    for seed in range(4):
        points = manifold.sample_uniform(2000, seed)
        assert_allclose(manifold.log(manifold.mean(points), points).mean(axis=0), 0, atol=1e-9)


def test_a_mean_does_not_stop_on_a_saddle():
    around_the_equator = cf.Sphere.from_lat_lon(0, [0, 120, 240])
    assert_allclose(abs(cf.Sphere(2).mean(around_the_equator)), [0, 0, 1], atol=1e-8)


class PlainSPD(cf.SPD):
    """A manifold of negative curvature, with the mean that a user's subclass gets."""

    _means = cf.Manifold._means


def test_a_subclass_has_a_mean_that_converges_or_raises():
    centre, points, _ = balanced_matrices(8, 1.5, seed=1)
    assert cf.SPD(8).distance(centre, PlainSPD(8).mean(points)) < 1e-4

    class Backwards(PlainSPD):
        def exp(self, base, v):
            return super().exp(base, -v)

    with pytest.raises(ValueError, match="did not converge"):
        Backwards(2).mean(balanced_matrices(2, 1, seed=1)[1])


@pytest.mark.parametrize("name", ["C6", "D3", "O"])
def test_the_nearest_rotation_is_found_even_on_a_ridge(name):
    manifold = cf.Rotations(name)
    about_an_axis = Rotation.from_rotvec(np.outer(np.arange(48) * pi / 24, [0, 0, 1]))
    target = manifold.embed(Rotation.random(random_state=0) * about_an_axis).mean(axis=0)
    rivals = manifold.embed(manifold.sample_uniform(2000, 0))
    assert manifold.embed(manifold.project(target)) @ target >= (rivals @ target).max()
