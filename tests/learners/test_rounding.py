import numpy as np
import pytest
from scipy import stats

import coverfold as cf
from coverfold.learners.rounding import dither, resolution

KNOT = 1852 / 3600


def step_of(values):
    return resolution(cf.Euclidean(), np.asarray(values, float))[0]


@pytest.mark.parametrize("n", [100, 5000])
def test_grids_are_found(n):
    rng = np.random.default_rng(0)
    speeds = rng.gamma(4, 3, n)
    assert step_of(speeds.round()) == pytest.approx(1)
    assert step_of(1e6 + speeds.round(1)) == pytest.approx(0.1)
    assert step_of((speeds.round() * KNOT).round(1)) == pytest.approx(KNOT, rel=0.03)
    assert step_of(rng.integers(2, size=n) * 3) == 3
    assert resolution(cf.Euclidean(2), np.c_[speeds, 5 * (speeds / 5).round()]) == pytest.approx([0, 5])
    compass = 22.5 * rng.integers(16, size=n)
    assert resolution(cf.Circle(period=360), compass) == pytest.approx([np.pi / 8])


def test_a_few_finer_values_do_not_hide_a_grid():
    speeds = np.random.default_rng(0).gamma(4, 3, 3000)
    assert step_of(np.r_[speeds[100:].round(), speeds[:100]]) == pytest.approx(1)


@pytest.mark.parametrize("n", [0, 1, 10, 50, 3000])
def test_copies_and_floors_are_not_grids(n):
    for seed in range(20):
        values = np.random.default_rng(seed).normal(size=n)
        assert step_of(values) == step_of(np.r_[values, values[: n // 10]]) == 0
        assert step_of(np.maximum(values, 0)) == 0 or n == 10
    assert step_of(np.ones(n)) == 0


def test_curved_manifolds_and_their_products():
    rng, sphere = np.random.default_rng(0), cf.Sphere(2)

    def place(angles):
        lat, lon = np.radians(angles).T
        return np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]

    angles = rng.normal(0, 4, (1000, 2))
    assert resolution(sphere, place(angles.round())) == pytest.approx(np.radians([1, 1]), rel=0.02)
    assert not resolution(sphere, place(np.r_[angles, angles[:30]])).any()
    both = np.c_[place(angles), angles[:, 0].round()]
    assert resolution(cf.Product(sphere, cf.Euclidean()), both) == pytest.approx([0, 0, 1])


def test_wind_is_spread_evenly_and_calms_stay():
    cylinder = cf.Cylinder(period=360)
    wind = cylinder.validate(cf.datasets.load_wind()[["jfk_dir_deg", "jfk_speed_kt"]])
    steps, calm = resolution(cylinder, wind), wind[:, 1] == 0
    assert steps == pytest.approx([np.radians(10), 1])
    spread = dither(cylinder, wind, steps, np.random.default_rng(0))
    assert (spread[calm] == wind[calm]).all()
    for moves in (cylinder.log(wind[~calm], spread[~calm]) / steps).T:
        assert stats.kstest(moves + 0.5, "uniform").pvalue > 0.001


def test_dithering_stays_inside_a_boundary():
    simplex, edge = cf.Simplex(3), np.tile([0.5, 0.5, 0], (200, 1))
    spread = dither(simplex, edge, np.full(2, 0.1), np.random.default_rng(0))
    assert (spread > 0).all()
    assert simplex.distance(edge, spread).max() < 0.071
    np.testing.assert_allclose(spread.sum(axis=1), 1)
