"""What users pass in: containers, conventions, units and mistakes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coverfold as cf
from tests.cases import MANIFOLDS, regression


@pytest.mark.parametrize("name", MANIFOLDS)
@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity"), ("N", "text"), (None, "NaN")]
)
def test_a_bad_value_is_refused_with_its_place(name, value, word):
    manifold = MANIFOLDS[name]
    points = regression(manifold, 5, np.random.default_rng(0))[1].astype(object)
    points.reshape(5, -1)[3, -1] = value
    column = f", column {points[0].size - 1}" if manifold.shape else ""
    with pytest.raises(ValueError, match=f"row 3{column}: .*{word}"):
        manifold.validate(points.tolist())


@pytest.mark.parametrize("name", MANIFOLDS)
def test_frames_give_the_same_points_as_arrays(name):
    manifold = MANIFOLDS[name]
    points = regression(manifold, 5, np.random.default_rng(0))[1]
    for frame in (pd.DataFrame(points.reshape(5, -1)), pl.DataFrame(points.reshape(5, -1), orient="row")):
        assert_array_equal(manifold.validate(frame), manifold.validate(points))
    assert_array_equal(manifold.validate(pd.Series(list(points))), manifold.validate(points))


@pytest.mark.parametrize(
    ("manifold", "points", "message"),
    [
        (cf.Sphere(1), [(0.6, 0.8), (0.6, 0.9)], "row 1: .*unit vector"),
        (cf.Sphere(1), [(0.6, 0.8), (1e300, 0)], "row 1: .*unit vector"),
        (cf.Sphere(2), [(0.6, 0.8)], r"shape \(3,\)"),
        (cf.Sphere(1), [(0.6, 0.8), (1,)], "row 1: .*shape"),
        (cf.Circle(2 * np.pi), [1, 270], "row 1: .*270.*degrees"),
        (cf.Circle(360), [1, 999], "row 1: .*999.*missing"),
        (cf.Circle(360), [1j], "Complex"),
        (cf.Circle(360), np.ma.masked_equal([1, 99], 99), "row 1: .*NaN"),
        (cf.Circle(360), pd.Series([1, None], dtype="Int64"), "row 1: .*NaN"),
        (cf.Torus(2, (360, 24)), [(100, 100)], "row 0, column 1: .*100"),
        (cf.Cylinder(360), [(0, 1), (0, -9)], "row 1, column 1: .*negative"),
        (cf.Rotations(), [np.eye(3), -np.eye(3)], "row 1: .*reflection"),
        (cf.Rotations(), [np.eye(3), np.zeros((3, 3))], "row 1: .*rotation"),
        (cf.Stiefel(3, 2), [np.eye(3, 2), np.ones((3, 2))], "row 1: .*orthonormal"),
        (cf.SPD(2), [np.eye(2), [[2, 1], [0, 2]]], "row 1: .*symmetric"),
        (cf.Simplex(2), [(0.5, 0.5), (5, 4)], "row 1: .*sum to 9"),
        (cf.Simplex(2), [(0.5, 0.5), (1.1, -0.1)], "row 1: .*negative"),
        (cf.Product(cf.Sphere(1), cf.Cylinder(360)), [(1, 0, 10, -9)], "row 0, column 3: .*negative"),
    ],
)
def test_mistakes_are_named(manifold, points, message):
    with pytest.raises(ValueError, match=message):
        manifold.validate(points)


class Ring(cf.Manifold):
    """A subclass that leaves `validate` to the base class."""

    dim, shape, volume = 1, (2,), 2 * np.pi
    embed, project = cf.Sphere(1).embed, cf.Sphere(1).project
    exp, log, volume_density = cf.Sphere(1).exp, cf.Sphere(1).log, cf.Sphere(1).volume_density


@pytest.mark.parametrize("manifold", [cf.Sphere(1), Ring()])
def test_rounding_is_projected_and_more_is_refused(manifold):
    for rounded in (np.float32([0.6, 0.8]), [0.7071, 0.7071]):
        assert np.linalg.norm(manifold.validate(rounded)) == pytest.approx(1, abs=1e-15)
    with pytest.raises(ValueError, match="row 1"):
        manifold.validate([(0.6, 0.8), (0.6, 0.9)])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "row 1: .*negative"),
        ([0, 0, 0], "zero"),
        ([1, 1], "3 points"),
        (np.eye(4, 3), "row 3: .*zero"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        cf.Circle(360).mean([1, 2, 3], weights)


@pytest.mark.parametrize(
    "build",
    [
        lambda: cf.Circle(0),
        lambda: cf.Cylinder("360"),
        lambda: cf.Torus(3, (1, 2)),
        lambda: cf.Sphere(2.5),
        lambda: cf.Stiefel(2, 3),
        lambda: cf.Product(cf.Sphere),
        lambda: cf.Rotations("cube"),
        lambda: cf.SPD(2).sample_uniform(3),
    ],
)
def test_impossible_requests_are_refused(build):
    with pytest.raises(ValueError, match=r"got|infinite"):
        build()


def test_angles_come_back_in_the_users_convention():
    plain = cf.Circle(360).adapt([350, 20])
    assert_array_equal(plain.validate([-10, 360, -1e-20, 720]), [350, 0, 0, 0])
    centred = cf.Circle(360).adapt([-10, 20])
    assert_array_equal(centred.validate([350, 180]), [-10, -180])
    answers = centred.mean([340, 0]), centred.exp(350, [0]), centred.project(plain.embed(350))
    assert_allclose(answers, -10)
    assert cf.Torus(2, (360, 24)).adapt([(-10, 23)]).validate((350, 23)).tolist() == [-10, 23]


def test_conventions_pass_through_a_product():
    raw = [(-10, 5, 20, 80), (-20, 5, 20, 80)]
    manifold = cf.Product(cf.Cylinder(360), cf.Simplex(2)).adapt(raw)
    assert_allclose(manifold.mean(raw), (-15, 5, 20, 80))
    assert_allclose(manifold.validate((350, 5, 0.2, 0.8)), (-10, 5, 20, 80))


def test_numbers_and_single_columns():
    for manifold in (cf.Euclidean(), cf.Euclidean(1)):
        for data in (np.arange(3), np.arange(3)[:, None], pd.DataFrame({"y": range(3)}), [1], [[1]]):
            assert manifold.adapt(data).validate(data).shape == np.shape(data)
    assert cf.Circle(360).validate([[10], [20]]).shape == (2,)


@pytest.mark.parametrize(
    "manifold", [cf.Cylinder(360), cf.Euclidean(2), cf.Product(cf.Circle(360), cf.Euclidean())]
)
@pytest.mark.parametrize("method", ["embedding_scale", "tangent_scale"])
def test_scales_follow_the_unit_and_shrug_off_an_outlier(manifold, method):
    rng, scale = np.random.default_rng(0), getattr(manifold, method)
    points = np.c_[rng.normal(200, 30, 500).round(-1), rng.gamma(4, 2, 500).round()]
    usual = scale(points)
    assert_allclose(scale(points * (1, 1e-9)), np.r_[usual[:-1], 1e-9 * usual[-1]])
    assert_allclose(scale(np.r_[points, [(200, 911)]]), usual, rtol=0.05)
    for constant in (points[:1], np.zeros((4, 2)), np.tile((10, 0.1), (7, 1))):
        assert (scale(constant) > 1e-3).all()
    if not isinstance(manifold, cf.Euclidean):
        vectors = manifold.embed(points) if method == "embedding_scale" else manifold.log((200, 8), points)
        variances = (vectors / usual).var(axis=0)
        assert variances[-1] == pytest.approx(variances[:-1].sum(), rel=0.2)
