"""Time a fit and 95% intervals at 20 points, against econml's RegressionForest, and R's mgcv and grf.

The forests have their default trees and estimate variances. mgcv's `bam` has a smooth of each covariate and
of each pair, with `discrete = TRUE`, its fastest setting. A peer that is not installed is left out: econml
comes with the `benchmarks` extra, and the others need an Rscript on the PATH. R's start-up is not timed.
"""

import argparse
import importlib.util
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from timing import print_table

import coverfold as cf

MEANS = {
    "friedman": lambda x: (
        10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    ),
    "jump": lambda x: 3 * (x[:, 0] > 0.4) + np.sin(4 * x[:, 1]),
}
# Each defines `estimate`, which gives the estimates and then their standard errors.
R_PEERS = {
    "mgcv": """
singles <- sprintf("s(V%d, k = 15, bs = 'cr')", 1:5)
pairs <- combn(5, 2, function(j) sprintf("ti(V%d, V%d, k = 6)", j[1], j[2]))
estimate <- function() {
  model <- bam(reformulate(c(singles, pairs), "V6"), data = rows, discrete = TRUE, nthreads = threads)
  unlist(predict(model, points, se.fit = TRUE))
}
invisible(estimate())
""",
    "grf": """
estimate <- function() {
  forest <- regression_forest(rows[, 1:5], rows[, 6], num.threads = threads, seed = 1)
  found <- predict(forest, points, estimate.variance = TRUE, num.threads = threads)
  c(found$predictions, sqrt(found$variance.estimates))
}
""",
}
R_PROGRAM = """
suppressMessages(library({package}))
threads <- {threads}; rows <- read.table("rows"); points <- read.table("points")
{definition}
times <- system.time(found <- estimate())
cat({seconds}, found)
"""


def coverfold(X, y, points, threads):
    model = cf.ForestRegressor(random_state=0, n_jobs=threads).fit(X, y)
    return model.confidence_region(points).intervals().T


def econml(X, y, points, threads):
    from econml.grf import RegressionForest

    model = RegressionForest(random_state=0, n_jobs=threads).fit(X, y)
    return np.reshape(model.predict(points, interval=True, alpha=0.05)[1:], (2, -1))


def timed(method, X, y, points, options):
    method(X, y, points, options.threads)  # Imports and compiles.
    clock, times = time.process_time if options.cpu else time.perf_counter, []
    while len(times) < 7 and sum(times) < 2:
        start = clock()
        limits = method(X, y, points, options.threads)
        times.append(clock() - start)
    return min(times), limits


def timed_in_r(package, X, y, points, options):
    seconds = "sum(times[1:2])" if options.cpu else "times[3]"
    program = R_PROGRAM.format(
        package=package, threads=options.threads, definition=R_PEERS[package], seconds=seconds
    )
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "rows"), np.column_stack([X, y]))
        np.savetxt(Path(folder, "points"), points)
        printed = subprocess.check_output(["Rscript", "-"], input=program, text=True, cwd=folder)
    seconds, *values = map(float, printed.split())
    estimate, errors = np.reshape(values, (2, -1))
    return seconds, (estimate - 1.96 * errors, estimate + 1.96 * errors)


def installed():
    methods = {"coverfold": partial(timed, coverfold)}
    if importlib.util.find_spec("econml"):
        methods["econml"] = partial(timed, econml)
    for package in R_PEERS if shutil.which("Rscript") else ():
        probe = ["Rscript", "-e", f"library({package})"]
        if not subprocess.run(probe, capture_output=True, check=False).returncode:
            methods[package] = partial(timed_in_r, package)
    return methods


def measure(methods, name, rows, options):
    rng = np.random.default_rng(rows)
    X, points = rng.random((rows, 5)), rng.uniform(0.2, 0.8, (20, 5))
    y, truth = MEANS[name](X) + rng.normal(size=rows), MEANS[name](points)
    seconds, covered = {}, {}
    for method, run in methods.items():
        seconds[f"{method} (s)"], (low, high) = run(X, y, points, options)
        covered[f"{method} covers"] = float(np.mean((low <= truth) & (truth <= high)))
    ours, *theirs = seconds.values()
    return (
        {"mean": name, "rows": rows} | seconds | {"speed-up": min(theirs) / ours if theirs else ""} | covered
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="2,000 rows alone, without 50,000")
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    options = parser.parse_args()
    methods, sizes = installed(), [2_000] if options.quick else [2_000, 50_000]
    print_table(measure(methods, name, rows, options) for rows in sizes for name in MEANS)


if __name__ == "__main__":
    main()
