"""Trajectories in the formats of TUM, EuRoC and KITTI."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import coverfold as cf

START = 1403636580
EUROC = (
    "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z [], "
    "v_RS_R_x [m s^-1], v_RS_R_y [m s^-1], v_RS_R_z [m s^-1]"
)


def flight(times):
    return cf.Poses().exp(np.eye(4), np.outer(times, [1, 0.5, 0.1, 0.1, 0.2, 0.3]))


def tracked(times):
    """Every pose is 2 cm and 0.01 radians off."""
    steps = np.random.default_rng(0).normal(size=(len(times), 2, 3))
    steps *= [[0.02], [0.01]] / np.linalg.norm(steps, axis=2, keepdims=True)
    return cf.Poses().exp(flight(times), steps.reshape(-1, 6))


def write(name, form, times, poses):
    places, turns = poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3])
    if form == "kitti":
        np.savetxt(name, poses[:, :3].reshape(-1, 12), "%.6e")
    elif form == "euroc":
        rows = np.c_[np.round(1e9 * (START + times)), places, turns.as_quat(scalar_first=True), places]
        np.savetxt(name, rows, ["%d"] + ["%.6f"] * 10, ",", "\r\n", EUROC, comments="")
    else:
        header = "ground truth trajectory\nfile: 'a.bag'\ntimestamp tx ty tz qx qy qz qw" * (form == "tum")
        np.savetxt(name, np.c_[START + times, places, turns.as_quat()], "%.6f", header=header)


@pytest.mark.parametrize(("truth", "estimate"), [("tum", "bare"), ("euroc", "tum"), ("kitti", "kitti")])
def test_errors_are_measured_against_the_truth_at_the_same_time(run, truth, estimate):
    times = np.arange(0.007, 8, 1 / 15)
    own = times if truth == "kitti" else np.r_[np.arange(0, 3, 0.05), np.arange(4, 8.1, 0.05)]
    write("truth.txt", truth, own, flight(own))
    write("run.txt", estimate, times, tracked(times))
    write("next.txt", estimate, times[:2], tracked(times[:2]))
    used = run("fit truth.txt --estimate run.txt --shape ellipsoid --out m --json").json
    assert used["skipped_by_cause"] == ({} if truth == "kitti" else {"no response": 15})

    table = run("predict m next.txt").table
    np.testing.assert_allclose(
        table[["x_centre", "y_centre", "z_centre"]], tracked(times[:2])[:, :3, 3], atol=1e-5
    )
    assert table["position_radius"].between(0.02, 0.045).all()
    assert table["rotation_radius"].between(0.01, 0.0225).all()
    assert run("check m truth.txt --estimate run.txt --volume-rows 1 --json").json["coverage"] >= 0.85


def test_mistakes_are_named(run, refused):
    times = np.arange(0, 3, 0.1)
    write("truth.txt", "tum", times, flight(times))
    fit = "fit truth.txt --estimate run.txt --shape ball --out m"
    write("run.txt", "tum", times + 100, tracked(times))
    assert "no times in common" in refused(fit)
    write("run.txt", "kitti", times[1:], tracked(times[1:]))
    assert "29 and 30 poses" in refused(fit)
    for text, message in [
        ("1 0 0 0 0 0 0 1\n\n2 0 0 0 0 0 0 0\n", "run.txt, line 3: the point is not a unit quaternion"),
        ("1 0 0 0 0 0 0 1\n2 0 0 0 0\n", "run.txt, line 2: 5 cells"),
        ("1.5,0,0,0,0,0,0,1\n", "whether qw is first or last"),
        ("# nothing\n", "holds no poses"),
    ]:
        Path("run.txt").write_text(text)
        assert message in refused(fit)
    write("run.txt", "tum", times, np.linalg.inv(flight([5.0])) @ tracked(times))
    assert "another frame" in run(fit).err
    assert "--estimate" in refused("check m truth.txt")
    assert "--response does not apply" in refused(f"{fit} --response x")
    assert "input" in refused("fit truth.txt --estimate run.txt --out run.txt")


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("tum", "--response tx ty tz qx qy qz qw --quaternion-order xyzw"),
        (
            "euroc",
            "--response p_RS_R_x p_RS_R_y p_RS_R_z q_RS_w q_RS_x q_RS_y q_RS_z --quaternion-order wxyz",
        ),
    ],
)
def test_one_file_is_an_ordinary_table(run, form, options):
    times = np.arange(0, 3, 0.1)
    write("a.txt", form, times, tracked(times))
    line = f"fit a.txt --manifold pose {options} --covariates timestamp --method partition --out m --json"
    assert run(line).json["rows"] == 30
    assert cf.load("m").manifold_ == cf.Poses()
