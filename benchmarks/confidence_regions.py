"""Time a fit and 95% intervals at 20 points, against econml's RegressionForest and R's grf.

Each peer has its default trees and estimates variances. One that is not installed is left out: econml comes
with the `benchmarks` extra, and grf needs an Rscript that has it on the PATH. R's start-up is not timed.
"""

import argparse
import importlib.util
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import best_time, print_table

import coverfold as cf

MEANS = {
    "friedman": lambda x: (
        10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    ),
    "jump": lambda x: 3 * (x[:, 0] > 0.4) + np.sin(4 * x[:, 1]),
}
GRF = """
arguments <- as.integer(commandArgs(TRUE)); threads <- arguments[1]
rows <- as.matrix(read.table("rows")); points <- as.matrix(read.table("points"))
library(grf)
seconds <- system.time({
  forest <- regression_forest(rows[, -1], rows[, 1], num.threads = threads, seed = 1)
  found <- predict(forest, points, estimate.variance = TRUE, num.threads = threads)
})[["elapsed"]]
cat(seconds, found$predictions, sqrt(found$variance.estimates))
"""


def coverfold(X, y, points, threads):
    model = cf.ForestRegressor(random_state=0, n_jobs=threads).fit(X, y)
    return model.confidence_region(points).intervals().T


def econml(X, y, points, threads):
    from econml.grf import RegressionForest

    model = RegressionForest(random_state=0, n_jobs=threads).fit(X, y)
    return np.reshape(model.predict(points, interval=True, alpha=0.05)[1:], (2, -1))


def timed(method, X, y, points, threads):
    method(X[:500], y[:500], points, threads)  # Imports and compiles.
    found = []
    return best_time(lambda: found.append(method(X, y, points, threads))), found[0]


def timed_grf(X, y, points, threads):
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "rows"), np.column_stack([y, X]))
        np.savetxt(Path(folder, "points"), points)
        command = ["Rscript", "-", str(threads)]
        printed = subprocess.check_output(command, input=GRF, text=True, cwd=folder)
    seconds, *values = map(float, printed.split())
    estimate, errors = np.reshape(values, (2, -1))
    return seconds, (estimate - 1.96 * errors, estimate + 1.96 * errors)


def installed():
    methods = {"coverfold": partial(timed, coverfold)}
    if importlib.util.find_spec("econml"):
        methods["econml"] = partial(timed, econml)
    probe = ["Rscript", "-e", "library(grf)"]
    if shutil.which("Rscript") and not subprocess.run(probe, capture_output=True, check=False).returncode:
        methods["grf"] = timed_grf
    return methods


def measure(methods, name, rows, threads):
    rng = np.random.default_rng(rows)
    X, points = rng.random((rows, 5)), rng.uniform(0.2, 0.8, (20, 5))
    y, truth = MEANS[name](X) + rng.normal(size=rows), MEANS[name](points)
    seconds, covered = {}, {}
    for method, run in methods.items():
        seconds[f"{method} (s)"], (low, high) = run(X, y, points, threads)
        covered[f"{method} covers"] = float(np.mean((low <= truth) & (truth <= high)))
    ours, *theirs = seconds.values()
    return (
        {"mean": name, "rows": rows} | seconds | {"speed-up": min(theirs) / ours if theirs else ""} | covered
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="2,000 rows alone, without 50,000")
    options = parser.parse_args()
    methods, sizes = installed(), [2_000] if options.quick else [2_000, 50_000]
    print_table(measure(methods, name, rows, options.threads) for rows in sizes for name in MEANS)


if __name__ == "__main__":
    main()
