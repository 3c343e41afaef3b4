"""An ensemble gives the library's answers, whether its members are columns, rows or a dimension."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coverfold as cf

ROWS = 90


@pytest.fixture
def wide(run):
    rng = np.random.default_rng(0)
    state = rng.normal(10, 5, ROWS)
    members = pd.DataFrame(rng.normal(state + 1, 0.5, (11, ROWS)).T.round(3)).add_prefix("m")
    members.iloc[5, 2] = members.iloc[7] = np.nan
    days = pd.date_range("2024-01-01", periods=ROWS // 2).repeat(2)
    table = pd.DataFrame(
        {"day": days, "site": ["a", "b"] * (ROWS // 2), "measured": rng.normal(state).round(3)}
    )
    table = pd.concat([table, members], axis=1)
    table.to_csv("wide.csv", index=False)
    return table


def long(wide):
    return wide.melt(["day", "site", "measured"], var_name="run", value_name="forecast")


def volumes(wide, weights=None):
    known = wide.drop(index=7)
    members = cf.Samples(known.filter(regex=r"m\d"), weights)
    model = cf.conformalize(None, members, known["measured"], random_state=0)
    return np.insert(model.predict_set(members).volume(), 7, np.nan)


def test_members_as_columns(run, wide):
    assert run("fit wide.csv --response measured --members 'm*' --out m --json").json["rows"] == ROWS - 1
    table = run("predict m wide.csv").table
    np.testing.assert_allclose(table["volume"], volumes(wide), rtol=1e-4)
    assert table["note"][7] == "no prediction"
    wide.drop(columns=["m0", "m4", "measured"]).assign(m50=wide["m0"], m60=wide["m4"]).to_csv(
        "new.csv", index=False
    )
    np.testing.assert_allclose(run("predict m new.csv").table["volume"], table["volume"], rtol=1e-4)
    Path("fewer.csv").write_text("Tomorrow's run\n\n" + wide.drop(columns="m3").to_csv(index=False))
    assert run("check m fewer.csv --by site --json").json["coverage"] > 0.8


def test_weighted_members_as_rows_in_any_order(run, wide):
    table = long(wide).assign(w=np.arange(1, 12).repeat(ROWS))
    table.to_csv("long.csv", index=False)
    options = "--predicted forecast --member-id run --case day site --weights w"
    run(f"fit long.csv --response measured {options} --out m")
    table.sample(frac=1, random_state=0).to_csv("mixed.csv", index=False)
    run("predict m mixed.csv --out sets.parquet")
    found = pd.read_parquet("sets.parquet").sort_values(["day", "site"])
    assert "run" not in found
    np.testing.assert_allclose(found["volume"], volumes(wide, np.arange(1, 12)), rtol=1e-4)
    assert run("check m long.csv --time day --json --report page.html").json["rows"] == ROWS - 1


def test_members_as_a_dimension_of_netcdf(run, wide):
    pytest.importorskip("xarray")
    data = long(wide).rename(columns={"run": "number"}).set_index(["number", "day", "site"]).to_xarray()
    data["measured"] = data["measured"].isel(number=0, drop=True).T
    data.assign(unrelated=("level", [1, 2])).to_netcdf("ensemble.nc")
    run("fit ensemble.nc --response measured --predicted forecast --out m")
    np.testing.assert_allclose(run("predict m ensemble.nc").table["volume"], volumes(wide), rtol=1e-4)
    assert run("check m ensemble.nc --by site --json").json["rows"] == ROWS - 1
    assert "'forecast'" in run("fit ensemble.nc --response measured --predicted forcast --out m", 2).err


def test_members_of_a_wind_have_a_pattern_for_each_column(run):
    rng = np.random.default_rng(0)
    winds = rng.uniform([30, 3], [330, 9], (40, 1, 2)) + rng.normal(0, [5, 0.5], (40, 4, 2))
    pd.DataFrame(
        winds.reshape(40, 8), columns=[a + b for b in ["", "1", "2", "3"] for a in ("dir", "speed")]
    ).to_csv("w.csv")
    run("fit w.csv --manifold cylinder --period 360 --response dir speed --members 'dir*' 'speed*' --out m")
    assert abs(run("predict m w.csv").table["dir_centre"] - winds[:, 0, 0]).mean() < 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("wide.csv --members 'x*'", "no column matches 'x*'"),
        ("wide.csv --members m1", "needs one *"),
        ("wide.csv --predicted m1 --weights m2", "needs --members or --member-id"),
        ("long.csv --predicted forecast --member-id run", "needs --case"),
        ("long.csv --predicted forecast --member-id run --case day", "line 3: an earlier row has the same"),
        ("long.csv --predicted forecast --member-id site --case day run", "'measured' differs"),
    ],
)
def test_a_table_that_is_no_ensemble_is_refused(run, wide, options, message):
    long(wide).to_csv("long.csv", index=False)
    assert message in " ".join(run(f"fit {options} --response measured --out m", 2).err.split())
