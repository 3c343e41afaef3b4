"""Files that earlier releases wrote still open, and answer as they did."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coverfold as cf
from coverfold.cli import main
from coverfold.io.model_file import load_described
from tests.io.corruptions import pack, unpack
from tests.io.jobs import COMMANDS, job_answers, run
from tests.io.models import answers, assert_same, load, save
from tests.io.saved.write import write_command, write_jobs, write_small

SAVED = Path(__file__).parent / "saved"
FILES = sorted(SAVED.glob("*/*.coverfold"))
FIRST = SAVED / "0.1.0"


def release_and_name(path):
    return f"{path.parents[1].name}-{path.stem}"


def check_answers(path, again):
    record = json.loads(path.with_name("answers.json").read_text())
    rows, expected = record["rows"], record["answers"][path.stem]
    X = pd.DataFrame(rows["X"]).astype({"day": "datetime64[s]"})
    model = load(path, path.stem)
    save(model, again)
    found = answers(model, X, np.array(rows["y"]), rows["strata"])
    for method, values in expected.items():
        # Networks round in float32, differently on each processor, and a volume is promised within 2%.
        tolerance = 0.05 if method == "volume" else 1e-3
        np.testing.assert_allclose(found[method], values, tolerance, 1e-6, err_msg=method)
    assert json.loads(unpack(again.read_bytes())["model.json"])["coverfold_format"] == 2
    assert_same(answers(load(again, path.stem), X, np.array(rows["y"]), rows["strata"]), found)


def check_predictions(folder, out):
    model, rows = folder / "dates_and_labels.model", folder / "dates_and_labels.csv"
    assert main(["predict", str(model), str(rows), "--out", str(out)]) == 0
    found, expected = pd.read_csv(out), pd.read_csv(folder / "predictions.csv")
    np.testing.assert_allclose(found["y_centre"], expected["y_centre"])
    np.testing.assert_allclose(found["volume"], expected["volume"], 0.05)
    assert isinstance(cf.load(model), cf.ConformalPartition)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_old_file_gives_its_old_answers_even_when_saved_again(path, tmp_path):
    check_answers(path, tmp_path / "again")


@pytest.mark.parametrize("folder", sorted({path.parent for path in FILES}), ids=lambda folder: folder.name)
def test_an_old_model_of_the_command_line_gives_its_old_predictions(folder, tmp_path):
    check_predictions(folder, tmp_path / "out.csv")


def check_job(path):
    expected = dict(np.load(path.with_suffix(".npz")))
    found = job_answers(path.stem, cf.load(path), expected.pop("X"), expected.pop("y"))
    for method, values in expected.items():
        np.testing.assert_allclose(found[method], values, 1e-3, 1e-3, err_msg=method)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/jobs/*.coverfold")), ids=release_and_name)
def test_an_old_model_of_a_job_gives_its_old_answers(path):
    check_job(path)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/jobs/*.model")), ids=release_and_name)
def test_an_old_model_of_a_job_on_the_command_line_gives_its_old_table(path, tmp_path):
    run(COMMANDS[path.stem][1], path.parent, path.stem, tmp_path / "out.csv")
    found, expected = (
        pd.read_csv(tmp_path / "out.csv"),
        pd.read_csv(path.with_name(f"{path.stem}_answers.csv")),
    )
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=0.01, atol=0.01)


def test_the_files_of_a_release_can_be_written(tmp_path):
    write_small(tmp_path)
    write_command(tmp_path)
    write_jobs(tmp_path / "jobs")
    check_job(tmp_path / "jobs" / "forecaster.coverfold")
    check_answers(tmp_path / "pnn_forest.coverfold", tmp_path / "again")
    check_predictions(tmp_path, tmp_path / "out.csv")


def rewritten(name, old, new, path):
    members = unpack((FIRST / name).read_bytes())
    assert old in members["model.json"]
    path.write_bytes(pack(members | {"model.json": members["model.json"].replace(old, new)}, sign=True))
    return path


def test_format_1_keeps_a_users_description(tmp_path):
    path = rewritten("pnn.coverfold", b'"description":null', b'"description":{"class":["x"]}', tmp_path / "m")
    assert load_described(path)[1] == {"class": ["x"]}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"Forest"', b'"Support"', "a class of release 0.1.0"),
        (b'"row_count"', b'"leaf_rows":8,"row_count"', "has no field leaf_rows"),
        (b'"usual_height"', b'"height_share":0.5,"usual_height"', "as 0.1.0 wrote it"),
        (b'"n_jobs":-1,', b"", "lacks the field n_jobs"),
    ],
)
def test_format_1_is_only_what_the_first_release_wrote(old, new, cause, tmp_path):
    with pytest.raises(ValueError, match=f"is damaged or was altered.*{cause}"):
        cf.load(rewritten("conformal_forest.coverfold", old, new, tmp_path / "m"))
