"""`fit` gives the model that the library gives on the same rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coverfold as cf

COVARIATES, RESPONSE = ["hour", "temp", "site"], ["dir", "speed"]
SETTINGS = {"manifold": cf.Cylinder(360), "periodic": {"hour": 24}, "random_state": 0}


def assert_same(path, expected, rows, **named):
    X, y = rows[COVARIATES], rows[RESPONSE]
    np.testing.assert_array_equal(cf.load(path).p_value(X, y, **named), expected.p_value(X, y, **named))


def test_the_default_is_the_forest(wind_model, winds):
    rows = winds(300)
    assert_same(
        wind_model, cf.ConformalForest(**SETTINGS).fit(rows[COVARIATES], rows[RESPONSE]), winds(50, 1)
    )


def test_an_export_gives_the_bytes_of_its_clean_twin(run, winds, wind_model, wind_options):
    lines = winds(300).to_csv(sep=";", decimal=",", index=False, lineterminator="\n")
    header, body = lines.replace("\n", ";\r\n").split("\n", 1)
    text = f"Station 7\r\n\r\n{header.upper()}\n;h;°C;deg;m/s\r\n{body}Bonn;3;2,5;M;M\r\nBonn;3;2,5;VRB;8\r\n"
    Path("a.txt").write_bytes(text.encode("latin-1"))
    ran = run(f"fit a.txt {wind_options} --jobs 1 --out m --json")
    causes = {"no response": 1, "speed but no direction": 1, "units": 1}
    assert ran.json == {"rows": 300, "skipped": 3, "skipped_by_cause": causes}
    assert "units: 1" in ran.err
    assert Path("m").read_bytes() == wind_model.read_bytes()


@pytest.mark.parametrize("codes", ["-999 Ice", "-999 --missing temp=Ice", "temp=-999 temp=Ice"])
def test_only_the_partition_skips_a_missing_covariate(run, refused, winds, wind_options, codes):
    rows = winds(80).astype({"temp": object})
    rows.loc[[3, 4], "temp"] = [-999, "Ice"]
    rows.to_csv("a.csv", index=False)
    fit = f"fit a.csv {wind_options} --out m --json"
    assert "line 5, column 'temp': -999 looks like a code" in refused(f"{fit} --missing Ice")
    assert run(f"{fit} --missing {codes}").json["rows"] == 80
    assert run(f"{fit} --missing {codes} --method partition").json["skipped_by_cause"] == {"missing temp": 2}
    kept = winds(80).drop([3, 4])
    assert_same("m", cf.ConformalPartition(**SETTINGS).fit(kept[COVARIATES], kept[RESPONSE]), kept)


def test_groups_strata_and_time_reach_the_estimator(run, winds, wind_options):
    rows = winds(120).assign(
        day=np.arange(120) // 3, when=pd.date_range("2024-01-10", periods=120, freq="7h")
    )
    rows[::-1].to_csv("a.csv", index=False, date_format="%d.%m.%Y %H:%M")
    run(f"fit a.csv {wind_options} --groups day --strata SITE --time when --seed 3 --out m")
    expected = cf.ConformalForest(**SETTINGS | {"random_state": 3}, split="ordered")
    expected.fit(rows[COVARIATES], rows[RESPONSE], groups=rows["day"], strata=rows["site"])
    assert_same("m", expected, rows, strata=rows["site"])


def test_saved_predictions_are_calibrated_without_a_fit(run):
    errors = np.arange(1, 20) * (-1) ** np.arange(19)
    rows = "".join(f"{(350 + error) % 360},350\n" for error in errors)
    Path("a.csv").write_text(f"seen,forecast\n{rows}10,\n,10\n")
    columns = "--response seen --predicted forecast"
    fitted = run(f"fit a.csv --manifold circle --period 360 {columns} --shape ball --out m --json")
    assert fitted.json["skipped_by_cause"] == {"no response": 1, "no prediction": 1}
    Path("b.csv").write_text("id,forecast\n1,355\n2,M\n")
    sets = run("predict m b.csv").table
    np.testing.assert_allclose(sets.loc[0, ["seen_from", "seen_to"]].astype(float), [337, 13], atol=0.2)
    assert sets["note"].tolist() == ["", "no prediction"]
    assert run("check m a.csv --json").json["coverage"] == 18 / 19


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--covariates tmp", "no column 'tmp'; the nearest are 'temp'"),
        ("", "give --covariates"),
        ("--covariates dir", "'dir' is in --response"),
        ("--covariates temp --periodic hour=24", "'hour', which is not one of --covariates"),
        ("--covariates hour --periodic hour", "COLUMN=PERIOD"),
        ("--covariates hour --periodic hour=0", "COLUMN=PERIOD"),
        ("--covariates hour --periodic hour=24 --categorical HOUR", "named twice"),
        ("--covariates hour --missing 99", "99 could be a true value of 'dir'"),
        ("--covariates hour --method partition --groups site", "--groups does not apply"),
        ("--covariates hour --shape ball", "needs --predicted"),
        ("--covariates hour --method tree", "partition"),
        ("--covariates hour --time site", "'site' holds labels"),
        ("--covariates hour --seed -1", "--seed"),
        ("--covariates hour --jobs 0", "--jobs"),
        ("--predicted temp hour", "a column for each of --response"),
    ],
)
def test_mistakes(refused, winds, options, words):
    winds(30).to_csv("a.csv", index=False)
    assert words in refused(f"fit a.csv --manifold circle --period 360 --response dir {options} --out m")
    assert not Path("m").exists()


def test_a_file_with_nothing_to_use_says_why(refused):
    Path("a.csv").write_text("x,d,s\n1,M,3\n2,10,M\n")
    error = refused("fit a.csv --manifold cylinder --period 360 --response d s --covariates x --out m")
    assert "speed but no direction: 1" in error
