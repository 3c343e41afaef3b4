"""A quick fit keeps the guarantee, and gives sets near the true ones."""

import numpy as np
import pytest

import coverfold as cf
from coverfold.cli import main


def rows(count, rng):
    X = rng.uniform(-1, 1, (count, 4))
    mean, noise = 3 * np.sin(3 * X[:, 0]) + 2 * (X[:, 1] > 0.2), 0.6 + 0.4 * X[:, 2]
    return X, mean + noise * rng.normal(size=count), noise


def test_coverage_is_exact_over_refits():
    rng, covered = np.random.default_rng(0), []
    for seed in range(60):
        (X, y, _), (new, observed, _) = rows(200, rng), rows(300, rng)
        model = cf.ConformalForest(effort="quick", random_state=seed, n_jobs=1).fit(X, y)
        covered.append(np.mean(model.p_value(new, observed) > 0.1))
    assert np.mean(covered) == pytest.approx(0.9, abs=3 * np.std(covered) / 60**0.5)


def test_intervals_are_near_the_true_ones_and_the_model_can_be_saved(tmp_path):
    X, y, noise = rows(8000, np.random.default_rng(1))
    model = cf.ConformalForest(effort="quick", random_state=0).fit(X, y)
    ends = model.predict_interval(X[:500], 0.9)
    assert np.median(np.diff(ends)[:, 0] / (3.29 * noise[:500])) == pytest.approx(1.03, abs=0.1)
    cf.save(model, tmp_path / "quick.model")
    assert np.array_equal(cf.load(tmp_path / "quick.model").predict_interval(X[:500], 0.9), ends)


@pytest.mark.parametrize("effort", ["fast", None, ["full"]])
def test_any_other_effort_is_refused(effort):
    with pytest.raises(ValueError, match='effort must be "full" or "quick"'):
        cf.ConformalForest(effort=effort).fit(*rows(50, np.random.default_rng(0))[:2])


def test_the_command_line_fits_quickly_too(tmp_path):
    X, y, _ = rows(300, np.random.default_rng(0))
    np.savetxt(tmp_path / "rows.csv", np.c_[X, y], delimiter=",", header="a,b,c,d,y", comments="")
    options = [
        "--response",
        "y",
        "--covariates",
        "a",
        "b",
        "c",
        "--effort",
        "quick",
        "--out",
        str(tmp_path / "quick.model"),
    ]
    assert main(["fit", str(tmp_path / "rows.csv"), *options]) == 0
    assert cf.load(tmp_path / "quick.model").density_.pilot.forest is None
