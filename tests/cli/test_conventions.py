"""Conventions that a file does not show are asked for, and remembered."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

import coverfold as cf


@pytest.fixture
def station(run):
    """North is 360, and a tenth of the hours are calms, written as direction 0."""
    rng = np.random.default_rng(0)
    direction = rng.integers(1, 37, 600) * 10 * (np.arange(600) % 10 > 0)
    speed = np.where(direction, rng.integers(1, 9, 600), 0)
    table = pd.DataFrame({"x": rng.random(600), "dd": direction, "ff": speed, "fh": speed + 0.5})
    table.assign(waves=rng.integers(1, 360, 600)).to_csv("a.csv", index=False)
    table[::-1].assign(waves=5).to_csv("b.csv", index=False)
    return "fit a.csv --period 360 --covariates x --method partition --out m --json --manifold"


@pytest.mark.parametrize("response", ["circle --response dd", "torus --response waves dd"])
def test_zeros_beside_360s_must_be_explained(run, refused, station, response):
    assert "'dd' is 0 in 60 rows" in refused(f"{station} {response}")
    for zero, rows in {"calm": 540, "north": 600}.items():
        assert run(f"{station} {response} --zero {zero}").json["rows"] == rows
        assert run("check m b.csv --json --volume-rows 1").json["rows"] == rows


def test_a_speed_of_zero_settles_it_and_another_does_not(run, refused, station):
    assert run(f"{station} cylinder --response dd ff").json["rows"] == 600
    assert "--zero calm" in refused(f"{station} cylinder --response dd fh")
    for zero, calms in {"calm": 0.1, "north": 0}.items():
        assert run(f"{station} cylinder --response dd fh --zero {zero}").json["rows"] == 600
        speeds = cf.load("m").densities_.points[:, 1]
        assert np.mean(speeds == 0) == pytest.approx(calms, rel=0.3)


def test_check_asks_too_if_the_fit_had_no_need(run, refused, station):
    pd.read_csv("a.csv").query("dd > 0").to_csv("a.csv", index=False)
    run(f"{station} circle --response dd")
    assert "--zero calm" in refused("check m b.csv")
    assert run("check m b.csv --zero calm --json --volume-rows 1").json["rows"] == 540


def test_a_crystal_in_any_of_its_equivalent_spellings(run, refused):
    rng = np.random.default_rng(0)
    centre = Rotation.from_euler("ZXZ", [[30, 40, 50]] * 200, degrees=True)
    equivalents = Rotation.create_group("O")[rng.integers(24, size=200)]
    seen = centre * Rotation.from_rotvec(rng.normal(0, 0.01, (200, 3))) * equivalents
    spellings = {
        "--euler bunge --period 360": lambda turns: turns.as_euler("ZXZ", degrees=True),
        "--quaternion-order xyzw --symmetry-side right": lambda turns: turns.as_quat(),
        "--quaternion-order xyzw --symmetry-side left": lambda turns: turns.inv().as_quat(),
    }
    for options, spell in spellings.items():
        table = pd.DataFrame(np.c_[spell(seen), spell(centre)]).add_prefix("c")
        table.to_csv("a.csv", index=False)
        observed, predicted = np.split(table.columns.to_numpy(), 2)
        columns = f"--response {' '.join(observed)} --predicted {' '.join(predicted)}"
        fit = f"fit a.csv --manifold rotations --symmetry O {columns} --shape ball --out m"
        run(f"{fit} {options}")
        table[:1].to_csv("b.csv", index=False)
        row = run("predict m b.csv").table.iloc[0]
        assert row["radius_degrees"] == pytest.approx(np.degrees(0.025), abs=0.25)
        assert list(row[[f"{name}_centre" for name in observed]]) == pytest.approx(list(row[predicted]))
    assert "--symmetry-side" in refused(f"{fit} --quaternion-order xyzw")
