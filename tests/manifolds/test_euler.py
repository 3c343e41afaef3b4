"""Euler angles, and the side on which a symmetry acts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import coverfold as cf

BUNGE = {"convention": "bunge", "period": 360}
# What orix gives for the Bunge angles (30°, 40°, 50°) in a cubic crystal, and for one of their equivalents.
ORIX = [[0.71984631, -0.33682409, 0.05939117, -0.60402277], [0.93611681, -0.2801665, -0.19617469, 0.08189961]]


def test_the_equivalents_of_a_crystal_are_one_point():
    crystal = cf.Rotations("O", side="left")
    point, listed = crystal.from_euler([30, 40, 50], **BUNGE), crystal.from_quaternions(ORIX, order="wxyz")
    assert_allclose(point, listed[0], atol=1e-7)
    equivalents = np.r_[listed, Rotation.create_group("O").as_matrix() @ point]
    assert crystal.distance(equivalents[:, None], equivalents).max() < 1e-7
    assert_allclose(crystal.embed(equivalents) - crystal.embed(point), 0, atol=1e-7)
    assert crystal.distance(crystal.mean(equivalents), point) < 1e-7
    assert cf.Rotations("O").distance(point, equivalents).max() > 0.9


@pytest.mark.parametrize("side", ["left", "right"])
def test_euler_angles_suit_either_side(side):
    crystal = cf.Rotations("O", side=side)
    angles = np.array([[30, 40, 50], [30, 40, 320], [120, 40, 50], [0, 0, 0]])
    points = crystal.from_euler(angles, **BUNGE)
    assert crystal.distance(points[0], points[1]) < 1e-9  # The crystal, turned about its own z
    assert crystal.distance(points[0], points[2]) > 0.5  # The sample, turned about its z
    assert_allclose(crystal.to_euler(points, **BUNGE), angles, atol=1e-9)


def test_conventions_compose_their_turns_in_order():
    yaw, pitch, roll = angles = [0.3, -0.2, -1.1]
    x, y, z = Rotation.from_rotvec(np.diag([roll, pitch, yaw])).as_matrix()
    for convention, matrix in {"intrinsic-zyx": z @ y @ x, "extrinsic-zyx": x @ y @ z}.items():
        options = {"convention": convention, "period": 2 * np.pi}
        assert_allclose(cf.Rotations().from_euler(angles, **options), matrix, atol=1e-12)
        assert_allclose(cf.Rotations().to_euler(matrix, **options), angles, atol=1e-12)
    assert cf.Rotations().from_euler(np.empty((0, 3)), **BUNGE).shape == (0, 3, 3)


@pytest.mark.parametrize("convention", ["zxz", "intrinsic-zzx", None])
def test_a_convention_must_be_named_in_full(convention):
    with pytest.raises(ValueError, match="intrinsic-zyx"):
        cf.Rotations().from_euler([1, 2, 3], convention=convention, period=360)


def test_a_model_keeps_its_side(tmp_path):
    crystal, rng = cf.Rotations("O", side="left"), np.random.default_rng(0)
    centre = crystal.from_euler([30, 40, 50], **BUNGE)
    observed = Rotation.create_group("O").as_matrix()[rng.integers(24, size=99)] @ centre
    observed = observed @ Rotation.from_rotvec(rng.normal(0, 0.01, (99, 3))).as_matrix()
    cf.save(cf.conformalize(crystal, [centre] * 99, observed, shape="ball"), tmp_path / "model")
    model = cf.load(tmp_path / "model")
    assert model.manifold_ == crystal
    assert model.predict_set([centre]).radius()[0] == pytest.approx(0.025, abs=0.005)
