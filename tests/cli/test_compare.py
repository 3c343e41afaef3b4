import numpy as np
import pandas as pd
import pytest

import coverfold as cf


def test_models_are_ranked_on_the_rows_that_all_can_answer(run, refused, winds, wind_model):
    winds(300).to_csv("old.csv", index=False)
    response = "--manifold cylinder --period 360 --response dir speed"
    run(f"fit old.csv {response} --covariates temp --method partition --out blind.model")
    new = winds(200, seed=1).assign(day=np.arange(200) % 20)
    new.loc[:4, "temp"], new.loc[9, "speed"] = np.nan, np.nan
    new.to_csv("new.csv", index=False)
    found = run(f"compare blind.model {wind_model} new.csv --time day --json").json
    assert (found["rows"], found["skipped"], found["best"]) == (194, 6, str(wind_model))

    new, X = new.dropna(), ["hour", "temp", "site"]
    models = {"blind": (cf.load("blind.model"), new[["temp"]]), "full": cf.load(wind_model)}
    expected = cf.compare(models, new[X], new[["dir", "speed"]], time=new["day"]).table
    columns = ["score", "difference", "error", "coverage"]
    np.testing.assert_allclose(pd.DataFrame(found["models"])[columns], expected[columns])
    assert "worse" in run(f"compare blind.model {wind_model} new.csv --groups day --score volume").out

    run("fit old.csv --response speed --covariates temp --method partition --out speed.model")
    assert "the same --response" in refused("compare blind.model speed.model new.csv")
    assert "two or more" in refused("compare blind.model new.csv")
    assert "holds labels" in refused(f"compare blind.model {wind_model} new.csv --time site")


def test_check_gives_dates_and_scores(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"day": pd.date_range("2020-01-01", periods=600), "guess": 0, "y": rng.normal(size=600)}
    )
    table[:300].to_csv("old.csv", index=False)
    table[300:].to_csv("new.csv", index=False)
    table[:299:-1].to_csv("reversed.csv", index=False)
    run("fit old.csv --response y --predicted guess --shape ball --time day --out model")
    found = run("check model new.csv --json").json
    assert found["period"] == ["2020-10-27T00:00:00", "2021-08-22T00:00:00"]
    assert found["scores"]["crps"]["value"] == pytest.approx(np.pi**-0.5, rel=0.15)
    assert "not in the order of 'day'" in run("check model reversed.csv --time day").err


@pytest.mark.parametrize(("names", "unit"), [("lat lon", "km"), ("inclination declination", "°")])
def test_only_places_are_measured_in_kilometres(run, names, unit):
    rng = np.random.default_rng(0)
    for file in "old.csv", "new.csv":
        pd.DataFrame(rng.uniform(20, 30, (60, 3)), columns=["x", *names.split()]).to_csv(file, index=False)
    options = f"--manifold sphere --response {names} --covariates x --method partition"
    for model in "ab":
        run(f"fit old.csv {options} --out {model}")
    checked, compared = (run(f"{line} new.csv --json").json for line in ("check a", "compare a b"))
    assert checked["score_unit"] == compared["unit"] == unit
    score = checked["scores"]["energy_score"]["value"]
    assert score == pytest.approx(compared["models"][0]["score"])
    assert score == pytest.approx(2.6 * (111 if unit == "km" else 1), rel=0.25)
