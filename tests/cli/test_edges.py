"""Edges on the command line."""

import numpy as np
import pandas as pd
import pytest

from coverfold.cli import main


@pytest.fixture
def visits(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=300)
    pd.DataFrame({"x": x, "n": rng.poisson(6 * x**2), "guess": 6 * x - 1}).to_csv(
        tmp_path / "a.csv", index=False
    )
    return tmp_path / "a.csv"


def fit(file, options):
    return main(
        ["fit", str(file), "--response", "n", *options.split(), "--out", str(file.with_suffix(".model"))]
    )


@pytest.mark.parametrize(
    ("options", "is_whole"),
    [
        ("--covariates x", True),
        ("--predicted guess", True),
        ("--manifold counts --predicted guess --shape ball", True),
        ("--manifold interval --high inf --covariates x", False),
    ],
)
def test_ranges_keep_the_edges(visits, options, is_whole):
    assert fit(visits, options) == 0
    out = visits.with_name("b.csv")
    assert main(["predict", str(visits.with_suffix(".model")), str(visits), "--out", str(out)]) == 0
    ends = pd.read_csv(out)[["n_low", "n_high"]].dropna().to_numpy()
    assert ends.min() == 0
    assert (ends == ends.round()).all() == is_whole


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--manifold interval --low -inf --high 3", "is above 3"),
        ("--manifold counts --low 0", "--low does not apply"),
    ],
)
def test_a_wrong_range_is_refused(visits, options, message, capsys):
    assert fit(visits, f"{options} --covariates x") != 0
    assert message in " ".join(capsys.readouterr().err.split())
