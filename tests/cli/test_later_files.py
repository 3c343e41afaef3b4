"""A later file is read as the fit's was, or refused, and its own columns come out as they went in."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import coverfold as cf

RNG = np.random.default_rng(0)
FIT = "--manifold euclidean --response y --method partition --out m"


def test_every_line_is_answered_or_counted(run):
    rows = "".join(f"Plot {i},{i % 9}.24,{'7,' + str(i % 7) if i < 60 else ','}\n" for i in range(100))
    Path("a.csv").write_text(f"sample,depth,ph,y\n{rows}Source: the survey\n")
    used = {"rows": 60, "skipped": 41, "skipped_by_cause": {"no response": 40, "footer": 1}}
    answered = {"rows": 100, "skipped": 1, "skipped_by_cause": {"footer": 1}}
    assert run(f"fit a.csv {FIT} --covariates depth --json").json == used
    assert run("check m a.csv --json").json.items() >= used.items()
    assert run("predict m a.csv --out b.csv --json").json == answered
    means = run(
        "mean a.csv --manifold euclidean --response y --covariates depth --at a.csv --out b.csv --json"
    )
    assert means.json == used | {"at": answered}


def test_spellings_whose_responses_differ_are_two_labels(run):
    copies = np.arange(300) % 3
    table = pd.DataFrame({"k": np.array(["AA", "Aa", "aa"])[copies], "y": 9 * copies + RNG.normal(size=300)})
    table.to_csv("a.csv", index=False)
    table[:3].to_csv("b.csv", index=False)
    run("fit a.csv --manifold euclidean --response y --covariates k --out m")
    assert run("predict m b.csv").table["y_centre"].tolist() == pytest.approx([0, 9, 18], abs=0.5)


def test_a_row_outside_the_data_is_noted_and_covered(run):
    x = RNG.uniform(0, 10, 400)
    pd.DataFrame({"x": x, "y": x**2 + RNG.normal(size=400)}).to_csv("a.csv", index=False)
    pd.DataFrame({"x": [5, 12, 25]}).to_csv("b.csv", index=False)
    run("fit a.csv --manifold euclidean --response y --covariates x --out m")
    sets = run("predict m b.csv").table
    assert sets["note"].tolist() == ["", "outside the data", "outside the data"]
    assert ((sets["y_low"] < sets["x"] ** 2) & (sets["x"] ** 2 < sets["y_high"])).all()


def test_spellings_are_one_label(run, monkeypatch):
    monkeypatch.setattr("coverfold.io.table.CHUNK_ROWS", 2)
    is_yes = np.arange(200) % 2 == 0
    labels = np.where(is_yes, RNG.choice(["Yes", "yes"], 200), RNG.choice(["No", "NO"], 200))
    pd.DataFrame({"k": labels, "y": 50 * is_yes + RNG.normal(size=200)}).to_csv("a.csv", index=False)
    run(f"fit a.csv {FIT} --covariates k")
    asked = ["YES", "ｙｅｓ", "no", "maybe", "Yes"]
    pd.DataFrame({"k": asked, "y": [50, 50, 0, 0, 50]}).to_csv("b.csv", index=False)
    sets = run("predict m b.csv").table
    assert (sets["k"].tolist(), sets["note"].tolist()) == (asked, ["", "", "", "new label in k", ""])
    np.testing.assert_allclose(sets["y_centre"], [50, 50, 0, np.nan, 50], atol=1)
    by = run("check m b.csv --by k --json").json["by_group"]
    assert sorted((group["group"].lower(), group["rows"]) for group in by) == [("no", 1), ("yes", 3)]
    means = run("mean a.csv --manifold euclidean --response y --covariates k --at b.csv").table
    np.testing.assert_allclose(means["y_mean"], [50, 50, 0, 25, 50], atol=1)


@pytest.mark.parametrize(("other", "radii"), [("10384", [1, 1]), ("3772", [1, 9])])
def test_leading_zeros_count_only_if_the_fit_saw_both(run, other, radii):
    Path("a.csv").write_text("y,p,station\n" + f"1,0,03772\n-1,0,03772\n9,0,{other}\n-9,0,{other}\n" * 20)
    run("fit a.csv --manifold euclidean --response y --predicted p --shape ball --strata station --out m")
    Path("b.csv").write_text("p,station\n0,03772\n0,3772\n")
    np.testing.assert_allclose(run("predict m b.csv").table["y_high"], radii, rtol=0.01)


@pytest.mark.parametrize(("name", "zone"), [("a.parquet", "Australia/Adelaide"), ("a.csv", "+10:30")])
def test_a_zone_is_neither_dropped_nor_added(run, refused, name, zone):
    times = pd.Series(pd.date_range("2024-01-01", periods=100, freq="5h", tz="Australia/Adelaide"))
    rows = pd.DataFrame({"t": times, "y": np.arange(100) + RNG.normal(size=100)})
    rows.to_parquet("a.parquet")
    rows.to_csv("a.csv", index=False)
    rows.assign(t=times.dt.tz_convert("UTC")).to_csv("utc.csv", index=False)
    rows.assign(t=times.dt.tz_localize(None)).to_csv("bare.csv", index=False)
    rows.assign(t=times.dt.tz_localize(None)).to_parquet("bare.parquet")
    mean = "--manifold euclidean --response y --covariates t --at"

    run(f"fit {name} {FIT} --covariates t")
    expected = cf.load("m").predict_set(rows[["t"]]).centre
    np.testing.assert_allclose(run("predict m utc.csv").table["y_centre"], expected)
    for line in ("predict m bare.csv", "check m bare.parquet", f"mean {name} {mean} bare.csv"):
        assert f"has no zone, but the first time that the fit read here is in {zone}" in refused(line)
    run(f"fit bare.csv {FIT} --covariates t")
    for line in (f"predict m {name}", f"mean bare.csv {mean} {name}"):
        assert f"has the zone {zone}" in refused(line)


def test_a_description_of_the_first_release_keeps_its_reading(run):
    rows = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=90), "k": ["a", "b"] * 45, "y": range(90)})
    rows.to_csv("a.csv", index=False)
    run(f"fit a.csv {FIT} --covariates t k")
    old = Path(__file__).parents[1] / "io" / "saved" / "0.1.0" / "dates_and_labels.model"
    Path("old").write_bytes(old.read_bytes())
    Path("bare.csv").write_text("t,k\n2024-02-01 00:00,a\n2024-02-01 00:00,c\n")
    Path("zoned.csv").write_text("t,k\n2024-02-01 01:00+01:00,a\n2024-02-01 00:00,c\n")
    old, new = run("predict old zoned.csv").table, run("predict m bare.csv").table
    pd.testing.assert_frame_equal(old.drop(columns="t"), new.drop(columns="t"))
    assert old["note"].tolist() == ["", "new label in k"]


def test_the_fits_options_settle_what_a_later_file_leaves_open(run, refused):
    rows = "".join(f"Łódź:0{i % 9 + 1}/02/2024:{i % 5}.000:{i % 7}\n" for i in range(80))
    Path("a.txt").write_bytes(rows.encode("cp1250"))
    options = "--header site day x y --separator : --decimal , --date-order dmy --encoding cp1250"
    run(f"fit a.txt {FIT} --covariates site day x {options}")
    expected = run(f"predict m a.txt {options}")
    assert set(expected.table["note"]) == {""}
    assert run("predict m a.txt") == expected
    Path("b.csv").write_text("x,day,site\n0,2024-02-01,Łódź\n", encoding="utf-8")
    assert run("predict m b.csv").table["y_centre"][0] == expected.table["y_centre"][0]
    for text in ("a:b:c:d\nŁódź:01/02/2024:0:0\n", "Łódź:01/02/2024:0\n"):
        Path("b.csv").write_text(text, encoding="utf-8")
        assert "there is no column" in refused("predict m b.csv")


def test_unread_numbers_stay_numbers(run, monkeypatch):
    monkeypatch.setattr("coverfold.cli.predict._COSTLY_ROWS_AT_ONCE", 1)
    monkeypatch.setattr("coverfold.cli.predict._ROWS_AT_ONCE", 1)
    Path("a.csv").write_text("lat,lon,a,b\n" + "".join(f"{i % 5},{i % 3},1,1\n" for i in range(30)))
    run("fit a.csv --manifold sphere --response lat lon --predicted a b --shape ball --out m")
    Path("b.csv").write_text("a;b;count;depth;zip;sex\n1;1;3;2;12;M\n1;1;NA;-0,5;007;M\n")
    expected = {"count": [3, None], "depth": [2.0, -0.5], "zip": ["12", "007"], "sex": ["M", "M"]}
    run("predict m b.csv --out c.parquet")
    assert repr(pq.read_table("c.parquet", columns=list(expected)).to_pydict()) == repr(expected)
    run("predict m b.csv --out c.geojson")
    features = json.loads(Path("c.geojson").read_text())["features"]
    assert {name: [feature["properties"][name] for feature in features] for name in expected} == expected

    pd.DataFrame({"a": [1], "b": [1], "lag": [pd.Timedelta("26h")]}).to_parquet("b.parquet")
    assert pd.Timedelta(run("predict m b.parquet").table["lag"][0]) == pd.Timedelta("26h")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_a_full_disk_names_the_file(refused, run, winds, wind_model, monkeypatch):
    winds(80).to_csv("a.csv", index=False)
    fit = "fit a.csv --manifold euclidean --response speed --covariates temp --method partition --out"
    for name in ("b.csv", "b.parquet", "m"):
        Path(name).symlink_to("/dev/full")
        line = f"{fit} m" if name == "m" else f"predict {wind_model} a.csv --out {name}"
        assert refused(line) == f"error: cannot write {name}: no space left on device\n"
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", full)
        assert "cannot write standard output: no space" in refused(f"predict {wind_model} a.csv")
