"""What all commands share: help, exit statuses, and the safety of inputs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import coverfold as cf
from coverfold.cli import _app


def test_help_imports_no_numerics():
    command = [sys.executable, "-X", "importtime", "-m", "coverfold", "fit", "--help"]
    ran = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "--manifold" in ran.stdout
    assert "cyclopts" in ran.stderr
    assert not re.search(r"\b(numpy|pandas|pyarrow)\b", ran.stderr)


@pytest.mark.parametrize(
    "command", ["", "demo", "fit", "predict", "check", "compare", "forecast", "backtest", "mean"]
)
def test_the_examples_in_help_parse(run, command):
    examples = (
        run(f"{command} --help").out.partition("Examples:\n")[2].replace("\\\n", "").strip().splitlines()
    )
    assert examples
    for example in examples:
        name, *arguments = example.split()
        assert name == "coverfold"
        assert _app().parse_args(arguments)[0].__name__ == (command or arguments[0])


def test_version(run):
    assert run("--version").out == f"coverfold {cf.__version__}\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fot", '"fit"'),
        ("fit a.csv --out m", "--response"),
        ("check m a.csv --lvel 0.9", "--level"),
        ("predict m a.csv", "no model file m"),
        ("predict a.csv a.csv", "a.csv is not a"),
        ("fit b.csv --manifold euclidean --response y --covariates x --out m", "no file b.csv"),
        ("fit a.csv --manifold circle --response y --covariates x --out m", "--period"),
        ("fit a.csv --manifold euclidean --response y --covariates x --out no/m", "no folder"),
        ("predict '[/red]\x1b[2J\nx' a.csv", r"[/red]\x1b[2J x"),
    ],
)
def test_a_mistake_gets_one_line(refused, line, words):
    Path("a.csv").write_text("x,y\n1,2\n")
    assert words in refused(line)


def test_a_model_from_python_names_no_columns(refused):
    cf.save(cf.conformalize(None, np.zeros(9), np.ones(9), shape="ball"), "m")
    assert "make it with coverfold fit" in refused("predict m a.csv")


@pytest.mark.parametrize(
    "line",
    [
        "fit a.csv --manifold euclidean --response speed --covariates temp --out ./a.csv",
        "predict m.csv a.csv --out a.csv",
        "predict m.csv a.csv --out m.csv",
        "check m.csv a.csv --report a.csv",
        "check m.csv a.csv --report m.csv",
        "mean a.csv --manifold euclidean --response speed --covariates temp --at m.csv --out m.csv",
    ],
)
def test_no_output_overwrites_an_input(refused, winds, wind_model, line):
    winds(20).to_csv("a.csv", index=False)
    shutil.copy(wind_model, "m.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "would overwrite the input" in refused(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_interrupt_is_quiet_and_leaves_nothing(run, winds, wind_model, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    winds(2).to_csv("a.csv", index=False)
    monkeypatch.setattr("coverfold.cli.predict._read_sets", interrupt)
    assert run(f"predict {wind_model} a.csv --out b.csv", status=130) == ("", "")
    assert [path.name for path in Path().iterdir()] == ["a.csv"]


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
def test_a_closed_pipe_is_quiet(tmp_path, winds, wind_model):
    winds(2).to_csv(tmp_path / "a.csv", index=False)
    command = [sys.executable, "-m", "coverfold", "predict", wind_model, tmp_path / "a.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_progress_shows_at_a_terminal_only(run, winds, wind_model, monkeypatch):
    winds(2).to_csv("a.csv", index=False)
    assert run(f"predict {wind_model} a.csv --out b.csv").err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "Predicting: 2 rows" in run(f"predict {wind_model} a.csv --out b.csv").err
