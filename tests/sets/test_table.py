import numpy as np
import pytest

import coverfold as cf
from tests.sets.shapes import ball, balls


def test_wind_reads_across_north():
    sets = balls(
        cf.Cylinder(360), [[350, 8], [90, 0.2], [0, 5], [0, 5]], [np.radians(20), 0.3, np.inf, -np.inf]
    )
    frame = sets.to_frame()
    assert frame.iloc[0].to_dict() == pytest.approx(
        {
            "direction_centre": 350,
            "speed_centre": 8,
            "direction_from": 330 - 0.1,
            "direction_to": 10 + 0.1,
            "speed_low": 7.651,
            "speed_high": 8.349,
            "holds_calm": False,
            "volume": 0.383,
            "radius": 0.349,
        },
        rel=0.01,
    )
    assert frame["holds_calm"].tolist() == [False, True, True, False]
    assert frame["speed_low"][1] == 0
    np.testing.assert_array_equal(frame.iloc[2:, 2:6], [[0, 360, 0, np.inf], [np.nan] * 4])
    assert list(sets.to_frame(["drct", "sknt"]))[1:3] == ["sknt_centre", "drct_from"]
    with pytest.raises(ValueError, match="names must be a list of 2"):
        sets.to_frame(["drct"])


def test_places_read_in_degrees_across_the_antimeridian():
    row = ball(cf.Sphere(2), cf.Sphere.from_lat_lon(0, 175), np.radians(10)).to_frame().iloc[0]
    ends = row[["latitude_low", "latitude_high", "longitude_from", "longitude_to", "radius_degrees"]]
    np.testing.assert_allclose((ends - [-10, 10, 165, -175, 10]) * [-1, 1, -1, 1, 1], 0.05, atol=0.05)
    assert row["share"] == pytest.approx((1 - np.cos(np.radians(10))) / 2, rel=0.02)


def test_numbers_and_repr():
    sets = balls(cf.Euclidean(), [5, 7], [2, 1])
    assert list(sets.to_frame()) == ["centre", "low", "high", "volume", "radius"]
    assert repr(sets) == f"<2 prediction sets at 90% on {cf.Euclidean()!r}>"
    assert "centre 5, 2.999 to 7.001, volume" in repr(sets[0])
    assert "centre 101325, 101321.99 to 101328.01" in repr(balls(cf.Euclidean(), [101325], [3])[0])
