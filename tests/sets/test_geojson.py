import json

import numpy as np
import pytest
import shapely

import coverfold as cf
from tests.sets.shapes import Blobs, Shell, ball, balls, blobs

SPHERE = cf.Sphere(2)


@pytest.mark.parametrize(
    ("latitude", "longitude", "radius", "kind", "polygons", "holes"),
    [
        (40, -74, 0.2, Blobs, 1, 0),
        (-17, 179, 0.1, Blobs, 2, 0),
        (80, 30, 0.3, Blobs, 1, 0),
        (-90, 0, 0.01, Blobs, 1, 0),
        (89, 120, 0.017, Blobs, 2, 0),
        (10, 20, 0.4, Shell, 1, 1),
        (51, 180, 1e-6, Blobs, 2, 0),
        (5, 170, 3.0, Blobs, 1, 1),
    ],
)
def test_outlines_are_valid_and_agree_with_contains(latitude, longitude, radius, kind, polygons, holes):
    centre = SPHERE.from_lat_lon(latitude, longitude)
    one = ball(SPHERE, centre, radius, kind=kind, guess=radius)
    region = shapely.from_geojson(json.dumps(one.to_geojson(), allow_nan=False))
    parts = shapely.get_parts(region)
    assert region.is_valid
    assert shapely.box(-180, -90, 180, 90).covers(region)
    assert (len(parts), sum(len(part.interiors) for part in parts)) == (polygons, holes)
    assert all(part.exterior.is_ccw and not any(hole.is_ccw for hole in part.interiors) for part in parts)
    points = SPHERE.exp(centre, np.random.default_rng(0).normal(0, radius, (5000, 2)))
    north, east = SPHERE.to_lat_lon(points)
    assert np.mean(shapely.contains_xy(region, east, north) != one.contains(points)) < 0.002
    turns = np.linspace(0, 2 * np.pi, 5000)
    rim = np.c_[np.cos(turns), np.sin(turns)] * radius
    rims = SPHERE.exp(centre, np.r_[(1 - 1e-9) * rim, (0.5 + 1e-9) * rim])
    assert shapely.intersects_xy(region, *SPHERE.to_lat_lon(rims)[::-1]).all()


@pytest.mark.parametrize("radius", [0.003, 1e-3, 1e-6])
def test_an_outline_holds_a_speck_between_the_lines_of_a_large_piece(radius):
    modes = SPHERE.from_lat_lon(np.array([0, 26]), np.array([0, 26]))
    one = blobs(SPHERE, [modes], [[0.5, radius]])[0]
    region = shapely.from_geojson(json.dumps(one.to_geojson()))
    points = SPHERE.exp(modes[1], np.random.default_rng(0).uniform(-radius, radius, (2000, 2)))
    assert shapely.intersects_xy(region, *SPHERE.to_lat_lon(points[one.contains(points)])[::-1]).all()
    assert len(shapely.get_parts(region)) == 2


def test_a_batch_with_whole_and_empty_sets():
    collection = balls(SPHERE, [[0, 0, 1]] * 3, [np.inf, -np.inf, -1]).to_geojson()
    regions = shapely.from_geojson(json.dumps(collection)).geoms
    assert [region.area for region in regions] == [360 * 180, 0, 0]
    assert collection["features"][1]["properties"] == {"row": 1, "confidence_level": 0.9}
    with pytest.raises(ValueError, match=r"Sphere\(2\)"):
        ball(cf.Circle(360), 0, 1).to_geojson()
