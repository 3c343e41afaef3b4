"""Two single-threaded Dask workers against one, on the loopback address."""

import argparse
import tempfile
from pathlib import Path

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
from distributed import Client
from timing import best_time, print_table

import coverfold as cf

COVARIATES, RESPONSE = ["a", "b", "c"], ["direction", "speed"]
WIND = cf.Cylinder(period=360)


def winds(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.uniform(size=(rows, 3)), columns=COVARIATES)
    direction = (360 * frame["a"] + rng.normal(0, 10 + 30 * frame["b"])) % 360
    return frame.assign(direction=direction, speed=rng.gamma(4, 1 + frame["c"]))


def fit(model, frame):
    with joblib.parallel_config(backend="dask"):
        model.fit(frame[COVARIATES], frame[RESPONSE])


def jobs(folder, scale):
    """Each job's name, rows and work."""
    train, test_rows = winds(1000 * scale, 0), 4000 * scale
    dd.from_pandas(winds(test_rows, 1), npartitions=16).to_parquet(folder)
    rows = dd.read_parquet(folder)
    X, y, few = rows[COVARIATES], rows[RESPONSE], dd.from_pandas(winds(16 * scale, 2), npartitions=16)
    # The calling process keeps to one thread, so that only the workers differ.
    forest = cf.ConformalForest(WIND, random_state=0, n_jobs=1)
    partition = cf.ConformalPartition(WIND, bins=1, bandwidth=1.0, n_jobs=1)
    return [
        ("ConformalForest.fit", len(train), lambda: fit(forest, train)),
        ("ConformalPartition.fit", len(train), lambda: fit(partition, train)),
        ("p_value", test_rows, lambda: forest.p_value(X, y).mean().compute()),
        ("volume", len(few), lambda: forest.predict_set(few).volume().mean().compute()),
        ("evaluate", test_rows, lambda: cf.evaluate(forest, X, y, volume_rows=2 * scale)),
    ]


def seconds(work_list, workers):
    """The best of two runs, since each worker loads its kernels during the first."""
    with Client(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ):
        return [best_time(work, budget=np.inf, most=2) for _, _, work in work_list]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2, help="the workers to compare with one")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work_list = jobs(Path(folder), 1 if options.quick else 100)
        times = zip(work_list, seconds(work_list, 1), seconds(work_list, options.threads), strict=True)
        print_table(
            {"job": name, "rows": rows, "1 worker, s": one, f"{options.threads}, s": many, "gain": one / many}
            for (name, rows, _), one, many in times
        )
