"""`mean` gives the regressor's limits, in the user's units."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

import coverfold as cf

RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(size=(150, 1)).round(3), RNG.normal(size=(150, 3))
AT = np.array([[0.2], [0.5]])


def means(run, manifold, responses, options="", at="0.2\n0.5\n"):
    pd.DataFrame({"x": X[:, 0], **responses}).to_csv("a.csv", index=False)
    Path("at.csv").write_text("x\n" + at)
    columns = f"--response {' '.join(responses)} --covariates x"
    return run(f"mean a.csv --manifold {manifold} {options} {columns} --at at.csv")


def region(manifold, y):
    return cf.ForestRegressor(manifold=manifold, random_state=0).fit(X, y).confidence_region(AT)


def test_numbers(run):
    y = 3 * X[:, 0] + NOISE[:, 0]
    table, expected = means(run, "euclidean", {"y": y}, at="0.2\nNA\n0.5\n").table, region(None, y)
    assert table["note"].tolist() == ["", "missing x", ""]
    table = table.drop(1)
    np.testing.assert_allclose(table["y_mean"], expected.estimate)
    np.testing.assert_allclose(table["y_standard_error"], expected.standard_errors)
    np.testing.assert_allclose(table[["y_interval_low", "y_interval_high"]], expected.intervals())
    np.testing.assert_allclose(table[["y_band_low", "y_band_high"]], expected.band(), rtol=1e-4)


def test_an_interval_crosses_north(run):
    y = 30 * (NOISE[:, 0] - NOISE[:, 0].mean()) % 360
    table, expected = means(run, "circle", {"y": y}, "--period 360").table, region(cf.Circle(360), y)
    limits = (expected.estimate[:, None] + np.degrees(expected.intervals()[:, 0])) % 360
    np.testing.assert_allclose(table[["y_interval_from", "y_interval_to"]], limits)
    assert (table["y_interval_from"] > table["y_interval_to"]).all()


def test_a_degree_of_longitude_is_shorter_in_the_north(run):
    lat, lon = ([60, 179.9] + NOISE[:, :2]).T
    table = means(run, "sphere", {"lat": lat, "lon": lon}).table
    east, north = np.degrees(region(cf.Sphere(2), cf.Sphere.from_lat_lon(lat, lon)).standard_errors).T
    np.testing.assert_allclose(table["lat_standard_error"], north, rtol=1e-5)
    np.testing.assert_allclose(
        table["lon_standard_error"], east / np.cos(np.radians(table["lat_mean"])), rtol=1e-5
    )


def test_two_shares_mirror_each_other(run):
    sand = 30 + 5 * NOISE[:, 0]
    table = means(run, "simplex", {"sand": sand, "clay": 100 - sand}).table
    np.testing.assert_allclose(table["sand_band_low"], 100 - table["clay_band_high"])
    np.testing.assert_allclose(table["sand_standard_error"], 5 / 150**0.5, rtol=0.6)


def test_rotations_get_margins_in_degrees(run):
    turns = Rotation.from_rotvec(0.1 * NOISE)
    quaternions = dict(zip(["qx", "qy", "qz", "qw"], turns.as_quat().T, strict=True))
    table = means(run, "rotations", quaternions, "--quaternion-order xyzw").table
    margins = np.degrees(region(cf.Rotations(), turns).intervals()[:, 0, 1])
    np.testing.assert_allclose(table["turn1_degrees_interval_margin"], margins, rtol=1e-3)
    assert (table["qw_mean"] > 0.999).all()


def test_a_point_outside_the_data_is_marked(run):
    ran = means(run, "euclidean", {"y": NOISE[:, 0]}, at="0.5\n7\n")
    assert ran.table["note"].tolist() == ["", "outside the data"]
    assert "at.csv, line 3: outside the data" in ran.err


def test_too_many_points_are_refused(refused):
    Path("a.csv").write_text("x,y\n" + "1,2\n" * 10_001)
    assert "10,000" in refused("mean a.csv --manifold euclidean --response y --covariates x --at a.csv")


def test_groups_times_weights_gaps_and_chances_reach_the_regressor(run):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": np.where(rng.random(150) < 0.1, np.nan, X[:, 0]), "kind": ["a", "b"] * 75})
    rows = rows.assign(
        y=1 * (NOISE[:, 0] > 0.5), who=np.arange(150) // 5, t=rng.permutation(150), w=X[:, 0] + 1
    )
    rows.to_csv("a.csv", index=False)
    Path("at.csv").write_text("x,kind\n0.2,a\nNA,b\n0.5,c\n")
    table = run(
        "mean a.csv --response y --covariates x kind --groups who --time t --weights w --at at.csv"
    ).table
    model = cf.ForestRegressor(random_state=0).fit(rows[["x", "kind"]], rows.y, rows.who, rows.t, rows.w)
    expected = model.confidence_region(pd.DataFrame({"x": [0.2, np.nan, 0.5], "kind": [*"abc"]}))
    np.testing.assert_allclose(table[["y_interval_low", "y_interval_high"]], expected.intervals(), rtol=1e-4)
    assert "new label in kind" in table["note"][2]
