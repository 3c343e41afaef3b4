"""Write a folder of model files, with their answers, that every later release must open.

Run `python -m tests.io.saved.write` for each release.
The folder is named after the version. Those of released versions are never rewritten.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import coverfold as cf
from coverfold.cli import main
from tests.io.jobs import COMMANDS, JOBS, fitted_job, job_answers, run
from tests.io.large_models import fine_answers, large_models
from tests.io.models import answers, edged_models, fitted_models, pooled_model, save, table


def write_small(folder):
    """Every kind of record, and every kind of column."""
    folder.mkdir(exist_ok=True)
    X, y, strata = table(6, 1)
    expected = {}
    for name, model in fitted_models().items():
        save(model, folder / f"{name}.coverfold")
        expected[name] = {method: found.tolist() for method, found in answers(model, X, y, strata).items()}
    rows = {"X": X.astype({"day": str}).to_dict("list"), "y": y.tolist(), "strata": strata.tolist()}
    (folder / "answers.json").write_text(json.dumps({"rows": rows, "answers": expected}) + "\n")


def write_large(folder):
    """Every constant."""
    folder.mkdir(exist_ok=True)
    small = edged_models() | {"towns": pooled_model()}
    for name, model, X, y in [*large_models(), *((name, *case) for name, case in small.items())]:
        save(model, folder / f"{name}.coverfold")
        np.savez_compressed(folder / f"{name}.npz", X=X, y=y, **fine_answers(model, X, y))


def write_command(folder):
    """A model of the command line, the rows that it was fitted on, and what it predicts for them."""
    rows, model = folder / "dates_and_labels.csv", folder / "dates_and_labels.model"
    table = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=90), "k": ["a", "b"] * 45, "y": range(90)})
    table.to_csv(rows, index=False)
    options = "--manifold euclidean --response y --method partition --covariates t k"
    assert main(["fit", str(rows), *options.split(), "--out", str(model)]) == 0
    assert main(["predict", str(model), str(rows), "--out", str(folder / "predictions.csv")]) == 0


def write_jobs(folder):
    """The kinds of record that only some jobs need, from the library and from the command line."""
    folder.mkdir(exist_ok=True)
    for name in JOBS:
        model, X, y = fitted_job(name)
        save(model, folder / f"{name}.coverfold")
        np.savez_compressed(folder / f"{name}.npz", X=X, y=y, **job_answers(name, model, X, y))
    numbers = np.random.default_rng(0).normal(size=(3, 80)).cumsum(axis=0).round(3)
    table = pd.DataFrame({"t": range(80), "y": numbers[0], "m1": numbers[1], "m2": numbers[2]})
    for name, commands in COMMANDS.items():
        table.to_csv(folder / f"{name}.csv", index=False)
        for command in commands:
            run(command, folder, name, folder / f"{name}_answers.csv")


if __name__ == "__main__":
    release = Path(__file__).parent / cf.__version__
    write_small(release)
    write_command(release)
    write_large(release / "large")
    write_jobs(release / "jobs")
