import numpy as np
import pytest

import coverfold as cf
from tests.sets.shapes import Shell, ball, blobs


@pytest.mark.parametrize(
    ("manifold", "modes"),
    [
        (cf.Circle(360), [359, 60]),
        (cf.Torus(2, 360), [[359, 1], [55, 0]]),
        (cf.Euclidean(2), [[0, 0], [0.92, 0]]),
        (cf.Euclidean(6), [np.zeros(6), np.ones(6)]),
    ],
)
def test_two_basins_with_their_modes_and_shares(manifold, modes):
    radii = np.array([0.4, 0.5])
    pieces = blobs(manifold, [modes], [radii])[0].pieces()
    shares = radii**manifold.dim / (radii**manifold.dim).sum()
    np.testing.assert_allclose([piece.share for piece in pieces], shares[::-1], atol=0.02)
    assert manifold.distance(np.array([piece.mode for piece in pieces]), np.array(modes[::-1])).max() < 1e-3


def test_touching_basins_and_a_ring_are_one_piece():
    (joined,) = blobs(cf.Euclidean(2), [[[0, 0], [0.88, 0]]], [[0.4, 0.5]])[0].pieces()
    np.testing.assert_allclose(joined.mode, [0.88, 0], atol=1e-3)
    (ring,) = ball(cf.Sphere(2), [0, 0, 1], 2, kind=Shell).pieces()
    assert ring.volume == pytest.approx(2 * np.pi * (np.cos(1) - np.cos(2)), rel=0.02)
