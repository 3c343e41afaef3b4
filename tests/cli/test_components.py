"""Winds as u and v, and places in kilometres."""

import numpy as np
import pandas as pd
import pytest

import coverfold as cf

WIND = cf.Cylinder(360)


def test_directions_follow_the_named_convention():
    u, v = np.array([[0, -5], [-5, 0], [0, 5], [3, 3], [0, 0], [-0.0, 0]]).T
    speeds = np.hypot(u, v)
    np.testing.assert_allclose(WIND.from_uv(u, v), np.c_[[0, 90, 180, 225, 0, 0], speeds])
    np.testing.assert_allclose(WIND.from_uv(u, v, convention="to"), np.c_[[180, 270, 0, 45, 0, 0], speeds])
    assert WIND.is_atom(WIND.from_uv(u, v)).sum() == 2
    for cylinder in (WIND, cf.Cylinder(2 * np.pi, centred=True)):
        for convention in ("from", "to"):
            points = cylinder.from_uv(u, v, convention=convention)
            np.testing.assert_allclose(cylinder.to_uv(points, convention=convention), [u, v], atol=1e-14)
    with pytest.raises(ValueError, match="row 1, column 1"):
        WIND.from_uv([1, 2], [1, np.nan])
    with pytest.raises(ValueError, match="convention must be"):
        WIND.from_uv(1, 1, convention="towards")


def test_components_give_the_sets_that_directions_do(run, refused):
    rng = np.random.default_rng(0)
    pu, pv = rng.normal(4, 3, (2, 200))
    table = pd.DataFrame({"pu": pu, "pv": pv, "u": pu + rng.normal(size=200), "v": pv + rng.normal(size=200)})
    table.loc[::20, ["u", "v"]] = 0
    table.loc[1, ["pu", "pv"]] = 0
    for start in ("", "p"):
        u, v = table[start + "u"], table[start + "v"]
        table[start + "dir"], table[start + "spd"] = (
            (270 - np.degrees(np.arctan2(v, u))) % 360,
            np.hypot(u, v),
        )
    table.to_csv("a.csv", index=False)
    table[:3].to_csv("b.csv", index=False)
    fit, polar = "fit a.csv --shape ball --out m --manifold", "cylinder --period 360 --convention from"
    run(f"{fit} {polar} --response dir spd --predicted pdir pspd")
    expected = run("predict m b.csv").table
    run(f"{fit} uv --response u v --predicted pu pv")
    found = run("predict m b.csv --of u --interval").table
    np.testing.assert_allclose(expected[["u_centre", "v_centre"]], table[["pu", "pv"]][:3], atol=1e-9)
    columns = ["u_centre", "v_centre", "direction_centre", "direction_from", "speed_high", "volume"]
    others = [name.replace("direction", "dir").replace("speed", "spd") for name in columns]
    np.testing.assert_allclose(found[columns], expected[others], rtol=1e-2, atol=1e-9)
    assert found["holds_calm"][1]
    assert (found["u_interval_low"] < pu[:3] * [1, 0, 1]).all()
    assert "--response u v" in refused(f"{fit} uv --response v u --predicted pu pv")
    assert "--convention does not apply" in refused(
        f"{fit} euclidean --response u --predicted pu --convention to"
    )


def test_places_have_kilometres_and_other_directions_do_not(run):
    north = np.linspace(-60, 60, 50)
    for names, is_place in [("lat lon", True), ("inc dec", False)]:
        columns = [*names.split(), "a", "b"]
        pd.DataFrame(np.c_[north + 1, north, north, north], columns=columns).to_csv("a.csv", index=False)
        run(f"fit a.csv --manifold sphere --response {names} --predicted a b --shape ball --out m")
        pd.read_csv("a.csv")[:1].to_csv("b.csv", index=False)
        row = run("predict m b.csv").table.iloc[0]
        assert ("radius_km" in row) == ("area_km2" in row) == is_place
        if is_place:  # A degree of latitude is 111.2 km.
            assert 111.19 < row["radius_km"] < 112
            assert row["area_km2"] == pytest.approx(np.pi * 111.195**2, rel=1e-3)
