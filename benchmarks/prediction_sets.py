"""ConformalForest against random forests with an interval for each coordinate.

The job is `fit`, then 90% sets and their membership for a tenth as many rows: ten covariates and a wind.
"""

import argparse
import multiprocessing
import time

import numpy as np
from timing import best_time, peak_megabytes, print_table

import coverfold as cf


def winds(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 10))
    direction = 120 * X[:, 0] + 60 * X[:, 1] * X[:, 2] + (15 + 10 * X[:, 3]) * rng.standard_t(6, rows)
    speed = np.exp(2 + 0.5 * np.sin(3 * X[:, 4]) + 0.3 * X[:, 0] + 0.2 * rng.normal(size=rows))
    return X, np.c_[direction % 360, speed]


def ours(X, Y, X_new, Y_new, threads):
    model = cf.ConformalForest(cf.Cylinder(period=360), random_state=0, n_jobs=threads).fit(X, Y)
    return model.predict_set(X_new).contains(Y_new)


def mapie(X, Y, X_new, Y_new, threads):
    from mapie.regression import SplitConformalRegressor
    from sklearn.ensemble import RandomForestRegressor

    cut, inside = len(X) * 3 // 4, True
    for y, y_new in zip(Y.T, Y_new.T, strict=True):
        forest = RandomForestRegressor(n_jobs=threads, random_state=0).fit(X[:cut], y[:cut])
        wrapper = SplitConformalRegressor(forest, confidence_level=0.95).conformalize(X[cut:], y[cut:])
        low, high = wrapper.predict_interval(X_new)[1][:, :, 0].T
        inside &= (low <= y_new) & (y_new <= high)
    return inside


def quantile_forest(X, Y, X_new, Y_new, threads):
    from quantile_forest import RandomForestQuantileRegressor

    forest = RandomForestQuantileRegressor(n_jobs=threads, random_state=0).fit(X, Y)
    bounds = forest.predict(X_new, quantiles=[0.025, 0.975])
    return ((bounds[..., 0] <= Y_new) & (Y_new <= bounds[..., 1])).all(axis=1)


def timed(job, rows, threads, results):
    """Report seconds, after a small run has paid for imports and compiling; and peak megabytes."""
    job(*winds(600, 0), *winds(60, 1), threads)
    data = *winds(rows, 2), *winds(rows // 10, 3)
    results.send("started")
    results.send((best_time(lambda: job(*data, threads), budget=5, most=3), peak_megabytes()))


def in_own_process(job, rows, threads, limit):
    # Not in a pool, whose workers joblib would confine to one thread.
    results, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("spawn").Process(target=timed, args=(job, rows, threads, sender))
    process.start()
    sender.close()
    results.recv()
    found = results.recv() if results.poll(limit) else (None, None)
    process.kill()
    return found


def compare(sizes, threads, limit):
    for rows in sizes:
        seconds, megabytes = in_own_process(ours, rows, threads, 3600)
        row = {"rows": rows, "coverfold, s": seconds, "MB": megabytes}
        for name, job in ("MAPIE", mapie), ("quantile-forest", quantile_forest):
            theirs = in_own_process(job, rows, threads, limit)[0] if limit else None
            row[f"{name}, s"] = theirs or (f"> {limit:g}" if limit else "not run")
            row[f"{name} / ours"] = (
                theirs / seconds if theirs else f"> {limit / seconds:.1f}" if limit else ""
            )
        yield row


def latency(threads):
    model = cf.ConformalForest(cf.Cylinder(period=360), random_state=0, n_jobs=threads).fit(*winds(10_000, 2))
    times = []
    for x, y in zip(*winds(200, 3), strict=True):
        start = time.perf_counter()
        model.predict_set(x[None]).contains(y[None])
        times.append(time.perf_counter() - start)
    yield {"training rows": 10_000, "one new row, median ms": 1e3 * float(np.median(times))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rows", type=int, nargs="*", default=[5_000, 50_000, 500_000])
    parser.add_argument(
        "--limit", type=float, default=600, help="seconds before a peer is stopped; 0 skips peers"
    )
    options = parser.parse_args()
    print_table(compare(options.rows, options.threads, options.limit))
    print()
    print_table(latency(options.threads))
