"""Commands run in this process, in an empty folder, on small files."""

import io
import json
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from coverfold.cli import main


class Ran(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out), dtype={"note": str}).fillna({"note": ""})


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        returned, printed = main(shlex.split(line)), Ran(*capsys.readouterr())
        assert returned == status, printed.err
        return printed

    return run


@pytest.fixture
def refused(run):
    """The one line with which a command stops."""

    def refused(line):
        out, err = run(line, status=2)
        assert out == ""
        assert err.startswith("error: ")
        assert err.count("\n") == 1
        return err

    return refused


@pytest.fixture(scope="session")
def winds():
    def winds(rows, seed=0):
        rng = np.random.default_rng(seed)
        hour, temp = rng.integers(24, size=rows), rng.normal(10, 5, rows).round(1)
        return pd.DataFrame(
            {
                "site": rng.choice(["Köln", "Bonn"], rows),
                "hour": hour,
                "temp": temp,
                "dir": (15 * hour + rng.normal(0, 20, rows)).round() % 360,
                "speed": (8 + temp / 5 + rng.normal(0, 1, rows)).round(1),
            }
        )

    return winds


@pytest.fixture(scope="session")
def wind_options():
    return (
        "--manifold cylinder --period 360 --response dir speed --covariates hour temp site --periodic hour=24"
    )


@pytest.fixture(scope="session")
def wind_model(tmp_path_factory, winds, wind_options):
    """The path of a forest fitted on `winds(300)`."""
    folder = tmp_path_factory.mktemp("wind")
    winds(300).to_csv(folder / "a.csv", index=False)
    assert main(["fit", str(folder / "a.csv"), *wind_options.split(), "--out", str(folder / "model")]) == 0
    return folder / "model"
