"""The command line: memory on a long file, cost beside the library, and the gain from a second worker.

Run `python benchmarks/command_line.py`. The winds are simulated. Each figure comes from a new process.
"""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from timing import clock, print_table

FIT = "--manifold cylinder --period 360 --response dir speed --covariates hour temp --periodic hour=24"

# The same jobs from Python. A small call comes first, so that the clock sees neither imports nor the
# loading of kernels: the command's own run on a tiny file stands for those.
LIBRARY = """
import sys, time, pandas as pd, coverfold as cf
job, small, large, jobs = *sys.argv[1:4], int(sys.argv[4])
for path in (small, large):
    start = time.perf_counter()
    rows = pd.read_csv(path)
    X, y = rows[["hour", "temp"]], rows[["dir", "speed"]]
    if job == "fit":
        model = cf.ConformalForest(cf.Cylinder(360), periodic={"hour": 24}, random_state=0, n_jobs=jobs)
        cf.save(model.fit(X, y), "library.model")
    elif job == "predict":
        sets = cf.load("forest.model").set_params(n_jobs=jobs).predict_set(X)
        rows.join(sets.to_frame()).to_csv("library.csv", index=False)
    else:
        cf.evaluate(cf.load("forest.model").set_params(n_jobs=jobs), X, y)
print(time.perf_counter() - start)
"""

# A child's peak memory starts at its parent's, so a small process stands between.
WATCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def write_winds(rows, seed=0):
    """The name of a CSV file of this many rows."""
    rng, path = np.random.default_rng([seed, rows]), f"{rows}_{seed}.csv"
    if Path(path).exists():
        return path
    with Path(path).open("wb") as file:
        for start in range(0, rows, 10**6):
            n = min(10**6, rows - start)
            hour, temp = rng.integers(24, size=n), rng.normal(10, 5, n).round(1)
            direction = (15 * hour + rng.normal(0, 30, n)).round() % 360
            speed = (rng.gamma(4, 1.5, n) * np.exp(temp / 30)).round(1)
            table = pa.table({"hour": hour, "temp": temp, "dir": direction, "speed": speed})
            pa.csv.write_csv(table, file, pa.csv.WriteOptions(include_header=not start))
    return path


def python(*arguments):
    """The seconds that a new interpreter takes, and what it prints."""
    start = clock()
    ran = subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    )
    return clock() - start, ran.stdout


def command(line):
    return python("-m", "coverfold", *line.split())


def in_this_process(line):
    """Run a command from file to file, without the cost of a new interpreter."""
    from coverfold.cli import main

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        if main(line.split()):
            raise RuntimeError(errors.getvalue())


def memory(sizes, threads):
    for model, rows in sizes:
        line = f"check {model}.model {write_winds(rows)} --jobs {threads}"
        seconds, peak = python("-c", WATCH, sys.executable, "-m", "coverfold", *line.split())
        yield {"check with": model, "rows": rows, "seconds": seconds, "peak MB (under 1,000)": float(peak)}


def overhead(sizes, threads):
    lines = {
        "fit": f"fit {{}} {FIT} --out command.model",
        "predict": "predict forest.model {} --out command.csv",
        "check": "check forest.model {}",
    }
    for job, rows in sizes.items():
        small, large = write_winds(200 if job == "fit" else 5), write_winds(rows)
        start_up, whole = (
            min(command(f"{lines[job].format(path)} --jobs {threads}")[0] for _ in range(2))
            for path in (small, large)
        )
        library = min(float(python("-c", LIBRARY, job, small, large, threads)[1]) for _ in range(2))
        yield {
            "command": job,
            "rows": rows,
            "seconds": whole,
            "library": library,
            "start-up": start_up,
            "ratio (at most 1.2)": whole / (library + start_up),
        }


def workers(sizes):
    """Whole commands, start-up included, against workers that have answered before."""
    from distributed import Client, LocalCluster

    lines = {
        "predict": "predict forest.model {} --out cluster.csv --json",
        "check": "check forest.model {} --json",
    }
    seconds, answers = {}, {}
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=0, **settings) as cluster, Client(cluster) as client:
        for count in (1, 2):
            cluster.scale(count)
            client.wait_for_workers(count)
            client.run(warm_up, Path.cwd())
            for job, rows in sizes.items():
                line = f"{lines[job].format(write_winds(rows))} --scheduler {cluster.scheduler_address}"
                seconds[job, count], printed = command(line)
                answers[job, count] = json.loads(printed), Path("cluster.csv").read_bytes()
    for job, rows in sizes.items():
        yield {
            "command": job,
            "rows": rows,
            "one worker": seconds[job, 1],
            "two": seconds[job, 2],
            "gain (at least 1.5)": seconds[job, 1] / seconds[job, 2],
            "same answers": str(answers[job, 1] == answers[job, 2]),
        }


def warm_up(folder):
    import pandas as pd

    import coverfold as cf

    model, rows = cf.load(folder / "forest.model"), pd.read_csv(folder / "train.csv", nrows=5)
    model.predict_set(rows).to_frame()
    cf.evaluate(model, rows, rows[["dir", "speed"]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=-1)
    parser.add_argument("--quick", action="store_true", help="a fiftieth of the rows")
    parser.add_argument("--only", choices=["help", "memory", "overhead", "workers"])
    parser.add_argument("--forest-rows", type=int, help="for the memory of the forest, which is slower")
    options = parser.parse_args()
    unit = 20 if options.quick else 1000
    parts = {
        "help": lambda: (
            {"command": line, "seconds (under 0.3)": min(command(line)[0] for _ in range(5))}
            for line in ("--help", "fit --help")
        ),
        "memory": lambda: memory(
            [
                ("partition", 1000 * unit),
                ("partition", 10_000 * unit),
                ("forest", options.forest_rows or 1000 * unit),
            ],
            options.threads,
        ),
        "overhead": lambda: overhead(
            {"fit": 10 * unit, "predict": 2 * unit, "check": 100 * unit}, options.threads
        ),
        "workers": lambda: workers({"predict": 8 * unit, "check": 1300 * unit}),
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path(write_winds(5000, seed=1)).rename("train.csv")
        for method in ("forest", "partition"):
            command(f"fit train.csv {FIT} --method {method} --out {method}.model")
        for name, rows in parts.items():
            if options.only in (None, name):
                print_table(rows())
                print()


if __name__ == "__main__":
    main()
