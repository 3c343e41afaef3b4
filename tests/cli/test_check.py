"""`check` counts what the library's sets cover."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coverfold as cf


def test_coverage_and_volume_are_those_of_the_sets(run, winds, wind_model):
    rows = winds(60, 1)
    rows.loc[5, "speed"] = np.nan
    rows.to_csv("a.csv", index=False)
    found, rows = run(f"check {wind_model} a.csv --level 0.8 --json").json, rows.drop(5)
    sets = cf.load(wind_model).predict_set(rows, 0.8)
    assert (found["rows"], found["skipped"], found["skipped_by_cause"]) == (
        59,
        1,
        {"direction but no speed": 1},
    )
    assert found["coverage"] == sets.contains(rows[["dir", "speed"]]).mean()
    assert found["volume"] == pytest.approx(sets.volume().mean())
    assert found["verdict"][:30] in run(f"check {wind_model} a.csv --level 0.8").out


def test_by_groups_and_report(run, winds, wind_model):
    rows = winds(60, 1).assign(day=np.arange(60) // 3, mast=["<script>a</script>", "\x1b[2J[red]"] * 30)
    rows.to_csv("a.csv", index=False)
    found = run(f"check {wind_model} a.csv --by MAST site --groups day --report p.html --json").json
    covered = cf.load(wind_model).predict_set(rows).contains(rows[["dir", "speed"]])
    by_group = {group["group"]: group["coverage"] for group in found["by_group"]}
    assert by_group == {
        label: covered[rows[name] == label].mean() for name in ("mast", "site") for label in rows[name]
    }
    assert found["units"] == "groups"
    assert "&lt;script&gt;a" in Path("p.html").read_text(encoding="utf-8")
    printed = run(f"check {wind_model} a.csv --by mast --volume-rows 2").out
    assert "[2J[red]" in printed
    assert "\x1b" not in printed


def test_the_fits_groups_are_used_where_the_file_has_them(run):
    Path("a.csv").write_text("y,p,g\n" + "".join(f"{i % 7},3,{i // 2}\n" for i in range(60)))
    run("fit a.csv --manifold euclidean --response y --predicted p --shape ball --groups g --out m")
    assert run("check m a.csv --json").json["units"] == "groups"
    Path("b.csv").write_text("y,p\n1,3\n9,3\n")
    found = run("check m b.csv --json").json
    assert (found["units"], found["coverage"]) == ("blocks", 0.5)


@pytest.mark.parametrize(
    ("body", "words"), [("", "none below the header"), ("Bonn,1,2,M,M\n", "no response: 1")]
)
def test_nothing_to_check(refused, wind_model, body, words):
    Path("a.csv").write_text("site,hour,temp,dir,speed\n" + body)
    assert words in refused(f"check {wind_model} a.csv --json")


def test_a_cluster_gives_the_same_answers_and_warnings(run, winds, wind_model, wind_options, cluster):
    winds(300).to_csv("a.csv", index=False)
    Path("parts").mkdir()
    for k in range(4):
        winds(5, k).to_parquet(f"parts/{k}.parquet")
    commands = [f"check {wind_model} parts --json", f"predict {wind_model} parts --level 0.999"]
    alone = [run(command) for command in commands]
    assert alone[1].err.count("warning") == 1
    scheduler = f"--scheduler {cluster.scheduler_address}"
    assert [run(f"{command} {scheduler}") for command in commands] == alone
    run(f"fit a.csv {wind_options} --out m {scheduler}")
    assert Path("m").read_bytes() == wind_model.read_bytes()


def test_the_fits_own_rows_get_a_warning(run, winds, wind_model):
    for seed in (0, 1):
        winds(300, seed)[:30].to_parquet("a.parquet")
        assert ("was fitted on" in run(f"check {wind_model} a.parquet --volume-rows 1").err) == (seed == 0)


def test_a_true_model_is_not_blamed_by_its_response(run):
    rng = np.random.default_rng(0)
    for name in "ab":
        pd.DataFrame({"p": 0, "y": rng.normal(size=2000)}).sort_values("y").to_csv(f"{name}.csv", index=False)
    run("fit a.csv --manifold euclidean --response y --predicted p --shape ball --out m")
    found = run("check m b.csv --by Y --json --volume-rows 1").json
    assert min(group["coverage"] for group in found["by_group"]) < 0.8
    assert found["status"] == "holds"
