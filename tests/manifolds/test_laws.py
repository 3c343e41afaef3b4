"""One suite of laws, over every manifold and batch shape."""

import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import coverfold as cf
from tests.cases import MANIFOLDS, Positive, base_point, regression

EVERY = {
    **MANIFOLDS,
    "column": cf.Euclidean(1),
    "sphere1": cf.Sphere(1),
    "sphere3": cf.Sphere(3),
    "sphere50": cf.Sphere(50),
    "threefold": cf.Rotations("C3"),
    "cubic": cf.Rotations("O"),
    "left": cf.Rotations(side="left"),
    "left threefold": cf.Rotations("C3", side="left"),
    "stiefel31": cf.Stiefel(3, 1),
    "stiefel103": cf.Stiefel(10, 3),
    "planes": cf.Grassmann(3, 2),
    "grassmann52": cf.Grassmann(5, 2),
    "spd1": cf.SPD(1),
    "spd10": cf.SPD(10),
    "spd13": cf.SPD(13),
    "simplex4": cf.Simplex(4, percent=True),
    "poses": cf.Poses(),
    "symmetric poses": cf.Poses("C3"),
    "nested": cf.Product(cf.Rotations(), cf.Product(cf.Cylinder(360), cf.SPD(2)), Positive()),
}
COMPACT = {name: manifold for name, manifold in EVERY.items() if manifold.volume < np.inf}


@pytest.fixture(params=EVERY)
def manifold(request):
    return EVERY[request.param]


@pytest.fixture
def points(manifold):
    return regression(manifold, 24, np.random.default_rng(0), noise=0.2 / np.sqrt(manifold.dim))[1]


def assert_same_points(manifold, a, b, atol=1e-9):
    assert_allclose(*np.broadcast_arrays(manifold.embed(a), manifold.embed(b)), rtol=0, atol=atol)


def test_public_checker_passes(manifold, points):
    cf.check_manifold(manifold, points)


@pytest.mark.parametrize("name", COMPACT)
def test_laws_hold_between_far_points(name):
    cf.check_manifold(COMPACT[name], COMPACT[name].sample_uniform(20, random_state=3))


@pytest.mark.parametrize(
    ("first", "second"),
    [((), ()), ((), (4,)), ((4,), ()), ((0,), (0,)), ((3, 1), (3, 4)), ((3, 1), (4,)), ((1, 4), (2, 3, 1))],
)
def test_every_batch_shape_gives_the_answers_of_single_points(manifold, points, first, second):
    a = points[: np.prod(first, dtype=int)].reshape(first + manifold.shape)
    b = points[::-1][: np.prod(second, dtype=int)].reshape(second + manifold.shape)
    batch = np.broadcast_shapes(first, second)
    v, distance = manifold.log(a, b), manifold.distance(a, b)
    back, density = manifold.exp(a, v), manifold.volume_density(a, v)
    assert (v.shape, back.shape) == ((*batch, manifold.dim), batch + manifold.shape)
    assert distance.shape == density.shape == batch
    assert manifold.volume_density(a, np.zeros(manifold.dim)).shape == manifold.is_atom(a).shape == first
    assert manifold.project(manifold.embed(a)).shape == a.shape
    assert_same_points(manifold, manifold.validate(b.astype(np.float32)).reshape(b.shape), b, atol=1e-5)
    assert_same_points(manifold, back, b)
    a, b = (np.broadcast_to(side, batch + manifold.shape) for side in (a, b))
    for at in np.ndindex(batch):
        assert_array_equal(manifold.log(a[at], b[at]), v[at])
        assert_array_equal(manifold.exp(a[at], v[at]), back[at])
        assert_allclose(manifold.distance(a[at], b[at]), distance[at], rtol=1e-14)
        assert_allclose(manifold.volume_density(a[at], v[at]), density[at], rtol=1e-14)


def test_nearly_equal_points_keep_their_difference(manifold, points):
    v = 1e-9 * np.random.default_rng(1).standard_normal((len(points), manifold.dim))
    near = manifold.exp(points, v)
    assert_allclose(manifold.log(points, near), v, rtol=0, atol=1e-12)
    assert_allclose(manifold.distance(points, near), np.linalg.norm(v, axis=1), rtol=0, atol=1e-12)
    assert manifold.distance(points, points).max() < 1e-12


def test_float32_and_lists_are_accepted_and_nothing_is_shared(manifold, points):
    points.flags.writeable = False
    for given in (points, points.astype(np.float32), points.tolist()):
        checked = manifold.validate(given)
        assert checked.dtype == np.float64
        assert not np.shares_memory(checked, points)
        assert_same_points(manifold, checked, points, atol=1e-5)
        assert_allclose(manifold.distance(given, points), 0, atol=1e-5)
    assert not np.shares_memory(manifold.embed(points), points)


def test_wild_steps_and_vectors_give_finite_answers(manifold, points):
    rng = np.random.default_rng(2)
    v = rng.standard_normal((len(points), manifold.dim)) * np.logspace(0, 12, len(points))[:, None]
    assert np.isfinite(manifold.embed(manifold.exp(points, v))).all()
    assert np.isfinite(manifold.volume_density(points, v)).all()
    vectors = rng.standard_normal(manifold.embed(points).shape)
    vectors[0] = 0
    projected = manifold.project(vectors)
    assert_same_points(manifold, manifold.validate(projected), projected, atol=1e-7)


@pytest.mark.parametrize("name", COMPACT)
def test_projection_is_nearer_than_any_sampled_point(name):
    manifold = COMPACT[name]
    rivals = manifold.embed(manifold.sample_uniform(2000, random_state=0))
    vectors = 0.6 * rivals[:30] + 0.4 * rivals[30:60]
    gaps = np.linalg.norm(manifold.embed(manifold.project(vectors)) - vectors, axis=1)
    assert (gaps <= np.linalg.norm(rivals[:, None] - vectors, axis=2).min(axis=0) + 1e-9).all()


@pytest.mark.parametrize("name", [name for name, manifold in COMPACT.items() if manifold.dim <= 6])
def test_uniform_points_give_a_tangent_ball_its_volume(name):
    """Sampling, `log`, `volume_density` and `volume` must all agree for the two estimates to meet."""
    manifold, n = COMPACT[name], 20_000
    base, rng = base_point(manifold), np.random.default_rng(0)
    reach = np.quantile(np.linalg.norm(manifold.log(base, manifold.sample_uniform(n, rng)), axis=1), 0.5)
    v = rng.uniform(-reach, reach, (n, manifold.dim))
    terms = (
        manifold.volume_density(base, v) * (np.linalg.norm(v, axis=1) < reach) * (2 * reach) ** manifold.dim
    )
    assert abs(terms.mean() - manifold.volume / 2) < 4 * terms.std() / np.sqrt(n) + 0.015 * manifold.volume


def test_jacobian_is_the_derivative_of_the_embedding(manifold, points):
    v = 1e-6 * np.random.default_rng(3).standard_normal((len(points), manifold.dim))
    change = manifold.embed(manifold.exp(points, v)) - manifold.embed(manifold.exp(points, -v))
    assert_allclose((manifold.embedding_jacobian(points) @ v[..., None])[..., 0], change / 2, atol=1e-12)


def test_mean_minimises_the_weighted_squared_distance(manifold, points):
    rng = np.random.default_rng(4)
    weights = rng.exponential(size=len(points))
    mean = manifold.mean(points, weights)
    rivals = manifold.exp(mean, 1e-4 * rng.standard_normal((20, manifold.dim)))
    assert (manifold.distance(rivals[:, None], points) ** 2 @ weights).min() > (
        manifold.distance(mean, points) ** 2 @ weights
    )
    assert_same_points(manifold, manifold.mean(points[:1]), points[0])


def test_a_batch_of_means_is_its_rows_alone(manifold, points):
    rng = np.random.default_rng(5)
    weights = rng.exponential(size=(5, len(points))) * (rng.random((5, len(points))) < 0.5)
    stored = sparse.csr_array(weights)
    means = manifold.mean(points, stored)
    assert_array_equal(stored.toarray(), weights)
    assert_array_equal(manifold.mean(points, weights), means)
    for row, mean in zip(weights, means, strict=True):
        assert_array_equal(manifold.mean(points, row[None])[0], mean)
        assert_same_points(manifold, manifold.mean(points, row), mean, atol=1e-8)
    assert manifold.mean(points, weights[:0]).shape == (0, *manifold.shape)


def turn(n):
    matrix = np.linalg.qr(np.random.default_rng(6).standard_normal((n, n)))[0]
    return matrix * np.sign(np.linalg.det(matrix))


SHEAR = np.array([[2.0, 1.0], [0.0, 0.01]])
ISOMETRIES = {
    "euclidean": lambda y: y @ turn(2) + 7,
    "circle": lambda y: 100 - y,
    "torus": lambda y: y + np.array([170, 5]),
    "cylinder": lambda y: y + np.array([170, 0]),
    "sphere": lambda y: y @ turn(3),
    "sphere50": lambda y: y @ turn(51),
    "rotations": lambda y: turn(3) @ y @ turn(3),
    "cubic": lambda y: turn(3) @ y,
    "left threefold": lambda y: y @ turn(3),
    "stiefel": lambda y: turn(3) @ y @ turn(2),
    "grassmann": lambda y: -turn(3) @ y,
    "grassmann52": lambda y: turn(5) @ y @ turn(2),
    "spd": lambda y: SHEAR @ y @ SHEAR.T,
    "simplex": lambda y: np.roll(y, 1, axis=-1),
    "custom": lambda y: 3 / y,
}


@pytest.mark.parametrize("name", ISOMETRIES)
def test_mean_is_equivariant(name):
    manifold, move = EVERY[name], ISOMETRIES[name]
    points = regression(manifold, 30, np.random.default_rng(7), noise=0.1)[1]
    assert_same_points(manifold, manifold.mean(move(points)), move(manifold.mean(points)), atol=1e-8)


def test_a_manifold_is_a_value(manifold, points):
    manifold.mean(points)
    fields = {field.name: getattr(manifold, field.name) for field in dataclasses.fields(manifold)}
    if not isinstance(manifold, cf.Product):
        fields = json.loads(json.dumps(fields))
    for twin in (type(manifold)(**fields), copy.deepcopy(manifold), pickle.loads(pickle.dumps(manifold))):
        assert twin == manifold
        assert hash(twin) == hash(manifold)
    with pytest.raises(dataclasses.FrozenInstanceError):
        manifold.n = 1


class WrongDensity(cf.Sphere):
    def volume_density(self, base, v):
        return 1.0 * (super().volume_density(base, v) > 0)


class WrongVolume(cf.Sphere):
    volume = 2 * np.pi


class WrongLog(cf.Sphere):
    def log(self, base, point):
        return 1.1 * super().log(base, point)


class NoCutLocus(cf.Sphere):
    def volume_density(self, base, v):
        return abs(np.sinc(np.linalg.norm(v, axis=-1) / np.pi)) + 0 * base[..., 0]


class NoBatches(cf.Sphere):
    def log(self, base, point):
        return super().log(base, point).reshape(-1, 2)


@pytest.mark.parametrize(
    ("broken", "law"),
    [
        (WrongDensity, "stretches volume"),
        (WrongVolume, "integrates to volume"),
        (WrongLog, "exp undoes log"),
        (NoCutLocus, "past the cut locus"),
        (NoBatches, "log broadcasts"),
    ],
)
def test_public_checker_names_the_broken_law(broken, law):
    with pytest.raises(AssertionError, match=law):
        cf.check_manifold(broken(2), cf.Sphere(2).sample_uniform(20, random_state=0))
