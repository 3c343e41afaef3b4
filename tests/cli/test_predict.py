"""`predict` keeps every row, and adds the library's sets in the user's own columns."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import stats
from scipy.spatial.transform import Rotation

import coverfold as cf


def test_the_columns_are_the_librarys_in_any_format_and_chunking(run, winds, wind_model, monkeypatch):
    rows = winds(12, 1)
    rows.to_csv("a.csv", index=False)
    expected = pd.concat(
        [rows, cf.load(wind_model).predict_set(rows, 0.8).to_frame(["dir", "speed"])], axis=1
    )
    printed = run(f"predict {wind_model} a.csv --level 0.8")
    pd.testing.assert_frame_equal(printed.table, expected.assign(note=""), check_dtype=False)

    monkeypatch.setattr("coverfold.cli.predict._ROWS_AT_ONCE", 5)
    counts = run(f"predict {wind_model} a.csv --level 0.8 --out b.csv --json").json
    assert counts == {"rows": 12, "skipped": 0, "skipped_by_cause": {}}
    assert Path("b.csv").read_text(encoding="utf-8") == printed.out

    Path("parts").mkdir()
    rows[:7].to_parquet("parts/part.2.parquet")
    rows[7:].to_parquet("parts/part.10.parquet")
    run(f"predict {wind_model} parts --level 0.8 --out b.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("b.parquet"), expected.assign(note=""), check_dtype=False)


GAPS = "Title\nsite,hour,temp,volume,note\nBonn,3,M,a,b\n\nKiel,4,9,=1+1,\nBonn,5,9,c,\nBonn,6,M,d,\n"


def test_the_forest_answers_gaps_and_warns_once(run, wind_model, monkeypatch):
    monkeypatch.setattr("coverfold.cli.predict._ROWS_AT_ONCE", 1)
    Path("a.csv").write_text(GAPS)
    ran = run(f"predict {wind_model} a.csv")
    assert ran.table["note"].tolist() == ["missing temp", "new label in site", "", "missing temp"]
    assert (ran.table["volume"] > 0).all()
    assert ran.table["volume_input"].tolist() == ["a", "'=1+1", "c", "d"]
    assert ran.table["note_input"][0] == "b"
    assert [line.partition(";")[0] for line in ran.err.splitlines()] == [
        "warning: a.csv, line 3: missing temp",
        "warning: a.csv, line 5: new label in site",
        "Passed over 1 line (empty: 1) that held no data.",
    ]


@pytest.mark.parametrize("out", ["b.csv", "b.parquet"])
def test_a_row_without_a_set_stays(run, winds, wind_options, monkeypatch, out):
    monkeypatch.setattr("coverfold.io.table.CHUNK_ROWS", 1)
    winds(80).to_csv("train.csv", index=False)
    run(f"fit train.csv {wind_options} --method partition --out m")
    Path("a.csv").write_text(GAPS)
    causes = {"missing temp": 2, "new label in site": 1, "empty": 1}
    assert run(f"predict m a.csv --out {out} --json").json == {
        "rows": 1,
        "skipped": 4,
        "skipped_by_cause": causes,
    }
    sets = (pd.read_csv if out.endswith("csv") else pd.read_parquet)(out)
    assert sets["hour"].tolist() == [3, 4, 5, 6]
    assert (
        sets["volume"].notna().tolist() == sets["holds_calm"].notna().tolist() == [False, False, True, False]
    )


def test_the_librarys_warnings_name_the_files_line(run, winds, wind_options):
    winds(100).assign(kind="a").to_csv("train.csv", index=False)
    run(f"fit train.csv {wind_options} --method partition --strata kind --out m")
    Path("a.csv").write_text("Title\nsite,hour,temp,kind\nBonn,1,2,\nBonn,1,2,a\nBonn,1,2,b\n")
    ran = run("predict m a.csv")
    assert "warning: a.csv, line 5: calibration did not see the label" in ran.err
    assert "row 1" not in ran.err
    assert ran.table["note"][0] == "missing kind"
    assert ran.table["volume"][1] < ran.table["volume"][2] == np.inf


def test_a_file_without_rows_gives_a_header(run, wind_model):
    Path("a.csv").write_text("site,hour,temp\n")
    table = run(f"predict {wind_model} a.csv").table
    assert table.empty
    assert "dir_from" in table


def calibrate_balls(run, manifold, points, options=""):
    """Each of 20 points is predicted by the next."""
    names = [f"y{letter}_" for letter in "abcdefghi"[: points.shape[1]]]
    predicted = [f"p{name}" for name in names]
    pd.DataFrame(np.hstack([points, np.roll(points, 1, 0)]), columns=names + predicted).to_csv(
        "a.csv", index=False
    )
    columns = f"--response {' '.join(names)} --predicted {' '.join(predicted)}"
    run(f"fit a.csv --manifold {manifold} {options} {columns} --shape ball --out m")
    return names, predicted


NOISE = np.random.default_rng(0).normal(size=(20, 3))
TURNS = Rotation.from_rotvec([0.3, 0.6, 0.9] + 0.05 * NOISE)


@pytest.mark.parametrize(
    ("manifold", "options", "points"),
    [
        ("euclidean", "", NOISE[:, :1]),
        ("torus", "--period 360 24", [100, 12] + NOISE[:, :2]),
        ("sphere", "", [40, -70] + NOISE[:, :2]),
        ("sphere", "", TURNS.as_matrix()[:, 0]),
        ("axis", "", [40, 250] + NOISE[:, :2]),
        ("rotations", "--quaternion-order xyzw", TURNS.as_quat()),
        ("rotations", "", TURNS.as_matrix().reshape(-1, 9)),
        ("mechanism", "", np.add([30, 80, 60], NOISE)),
        ("pose", "--quaternion-order xyzw", np.hstack([NOISE, TURNS.as_quat()])),
        ("stiefel", "--vectors 2", TURNS.as_matrix()[:, :2].reshape(-1, 6)),
        ("spd", "", [4, 1, 2] + 0.1 * NOISE),
        ("simplex", "", np.add([50, 30, 20], NOISE - NOISE.mean(axis=1, keepdims=True))),
    ],
)
def test_centres_come_back_in_the_users_columns(run, manifold, options, points):
    names, predicted = calibrate_balls(run, manifold, points, options)
    pd.read_csv("a.csv")[:2].to_csv("b.csv", index=False)
    sets = run("predict m b.csv").table
    np.testing.assert_allclose(sets[[f"{name}_centre" for name in names]], sets[predicted], atol=1e-9)
    assert (sets["volume"] > 0).all()


def test_a_pose_with_euler_angles_has_ranges_in_the_users_columns(run):
    points = np.hstack([NOISE, TURNS.as_euler("ZXZ", degrees=True)])
    names, _ = calibrate_balls(run, "pose", points, "--euler bunge --period 360")
    pd.read_csv("a.csv")[:1].to_csv("b.csv", index=False)
    ranges = [column for column in run("predict m b.csv").table if column.endswith(("_low", "_high"))]
    assert ranges == [f"{name}_{end}" for name in names[:3] for end in ("low", "high")]


def test_geojson_outlines_the_sets(run):
    calibrate_balls(run, "sphere", [40, -70] + NOISE[:, :2])
    Path("b.csv").write_text("name,pya_,pyb_\nlost,,\nfound,10,20\n")
    run("predict m b.csv --out c.geojson")
    lost, found = json.loads(Path("c.geojson").read_text())["features"]
    assert (lost["geometry"], lost["properties"]["note"]) == (None, "no prediction")
    outline, radius = shapely.geometry.shape(found["geometry"]), found["properties"]["radius_degrees"]
    assert outline.contains(shapely.Point(20, 10 + 0.95 * radius))
    assert not outline.contains(shapely.Point(20, 10 + 1.05 * radius))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--out b.geojson", "places on the globe"),
        ("--out b.xlsx", ".csv"),
        ("--json", "--out"),
        ("--level 90", "0.9"),
    ],
)
def test_mistakes(refused, winds, wind_model, options, words):
    winds(2).to_csv("a.csv", index=False)
    assert words in refused(f"predict {wind_model} a.csv {options}")
    assert [path.name for path in Path().iterdir()] == ["a.csv"]


def test_a_late_error_leaves_the_old_output(refused, wind_model, monkeypatch):
    monkeypatch.setattr("coverfold.cli.predict._ROWS_AT_ONCE", 1)
    Path("a.csv").write_text("site,hour,temp\nBonn,1,2\nBonn,1,2\nBonn,1,-999\n")
    Path("b.csv").write_text("old")
    assert "line 4, column 'temp'" in refused(f"predict {wind_model} a.csv --out b.csv")
    assert Path("b.csv").read_text() == "old"


def test_a_terminal_is_shown_escapes_as_text(run, wind_model, monkeypatch):
    Path("a.csv").write_text("id,site,hour,temp\n\x1b[2J[red]x,Bonn,1,2\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run(f"predict {wind_model} a.csv").table["id"].tolist() == [r"\x1b[2J[red]x"]


def test_the_fits_codes_may_be_repeated(run, refused, wind_model):
    Path("a.csv").write_text("site,hour,temp\nBonn,1,-999\n")
    assert run(f"predict {wind_model} a.csv --missing DIR=999 temp=-999").table["note"][0] == "missing temp"
    assert "no column 'tmp'" in refused(f"predict {wind_model} a.csv --missing tmp=-999")


def test_an_interval_quantiles_and_chances_of_a_winds_speed(run, refused, winds, wind_model):
    rows, model = winds(40, 1), cf.load(wind_model)
    rows.to_csv("a.csv", index=False)
    table = run(
        f"predict {wind_model} a.csv --level 0.8 --interval --quantiles 0.1 0.9 --above -1 10.5"
    ).table
    ends = table[["speed_interval_low", "speed_interval_high"]]
    np.testing.assert_allclose(ends, model.predict_interval(rows, 0.8, of="speed"))
    quantiles = table[["speed_quantile_0.1", "speed_quantile_0.9"]]
    np.testing.assert_allclose(quantiles, model.predict_quantiles(rows, [0.1, 0.9], of="speed"))
    assert abs(table["speed_above_10.5"] - stats.norm.sf(10.5, 8 + rows["temp"] / 5)).mean() < 0.15
    assert (table["speed_above_-1"] == 1).all()

    assert "--of must be among speed; got 'dir'" in refused(f"predict {wind_model} a.csv --interval --of dir")
    assert "--of needs" in refused(f"predict {wind_model} a.csv --of speed")
    assert "between 0 and 1" in refused(f"predict {wind_model} a.csv --quantiles 5 95")
