"""ConformalPartition against plain NumPy and scikit-learn's KernelDensity, on the paper's sphere model.

Every method gets the same threads. The baselines take one cell on each, and are handed their cells ready
made; ConformalPartition is timed from the user's arrays. `--plain` names a module with
`fit_cell(cell, bandwidth)` and `ranks(cell, sums, candidates, bandwidth)`.
"""

import argparse
import runpy
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.stats import vonmises_fisher
from sklearn.neighbors import KernelDensity
from threadpoolctl import threadpool_limits
from timing import best_time, peak_megabytes, print_table

import coverfold as cf

EDGES = np.linspace(-1, 1, 5)
KDE_ROWS = 400  # KernelDensity is timed on at most this many rows a cell, and the time is scaled up.


def sphere_model(n, seed):
    rng = np.random.default_rng(seed)
    x, (a, b, c) = rng.uniform(-1, 1, n), vonmises_fisher([1, 0, 0], 200).rvs(n, rng).T
    cos, sin = 1 / np.hypot(1, x), x / np.hypot(1, x)
    return x[:, None], np.c_[a * cos - c * sin, b, a * sin + c * cos]


def by_cell(X, y):
    return [y[np.digitize(X[:, 0], EDGES[1:-1]) == cell] for cell in range(4)]


def compare(n, queries, bandwidth, threads, plain):
    (X, y), (X_new, y_new) = sphere_model(n, 0), sphere_model(queries, 1)
    cells, candidates = by_cell(X, y), by_cell(X_new, y_new)
    model = cf.ConformalPartition(cf.Sphere(2), bins=[EDGES], bandwidth=bandwidth, n_jobs=threads)

    def timed_cells(work):
        """The time, and each cell's result. Small cells are quicker without threads."""
        results = []

        def run():
            if n < 4000:
                results[:] = map(work, range(4))
            else:
                with ThreadPoolExecutor(threads) as pool:
                    results[:] = pool.map(work, range(4))

        return best_time(run), results

    def kde_time(rows, fitted):
        seconds, _ = timed_cells(lambda c: fitted[c].score_samples(rows[c][:KDE_ROWS]))
        return seconds * sum(map(len, rows)) / sum(min(len(part), KDE_ROWS) for part in rows)

    ours = {
        "fit": best_time(lambda: model.fit(X, y)),
        "contains": best_time(lambda: model.predict_set(X_new).contains(y_new)),
        "p_value": best_time(lambda: model.p_value(X_new, y_new)),
    }
    building, fitted = timed_cells(lambda c: KernelDensity(bandwidth=bandwidth).fit(cells[c]))
    scoring = kde_time(candidates, fitted)
    rivals = {
        "KernelDensity": {"fit": building + kde_time(cells, fitted), "contains": scoring, "p_value": scoring}
    }
    if plain:
        fitting, sums = timed_cells(lambda c: plain["fit_cell"](cells[c], bandwidth))
        ranking, ranks = timed_cells(lambda c: plain["ranks"](cells[c], sums[c], candidates[c], bandwidth))
        rivals["NumPy"] = {"fit": fitting, "contains": ranking, "p_value": ranking}
        inside = np.concatenate(by_cell(X_new, model.predict_set(X_new).contains(y_new)))
        assert (inside == (np.concatenate(ranks) > 0.1)).all(), "the methods disagree"
    for step, seconds in ours.items():
        row = {"rows": n, "queries": queries, "h": bandwidth, "step": step, "ms": 1e3 * seconds}
        for name, times in rivals.items():
            row |= {f"{name} ms": 1e3 * times[step], f"gain on {name}": times[step] / seconds}
        yield row


def with_defaults(n, threads):
    X, y = sphere_model(n, 0)
    start = time.perf_counter()
    cf.ConformalPartition(cf.Sphere(2), random_state=0, n_jobs=threads).fit(X, y)
    return {"rows, with defaults": n, "fit s": time.perf_counter() - start, "peak MB": peak_megabytes()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plain", metavar="FILE")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    plain = runpy.run_path(options.plain) if options.plain else None
    large, queries, largest = (10_000, 2000, 50_000) if options.quick else (100_000, 10_000, 1_000_000)
    X, y = sphere_model(400, 0)
    cf.ConformalPartition(cf.Sphere(2)).fit(X, y).predict_set(X).contains(y)  # Compiles the kernels.
    runs = [(400, 400, 0.5), (large, queries, 0.5), (large, queries, 0.05), (large, queries, 0.01)]
    with threadpool_limits(1):
        print_table(row for run in runs for row in compare(*run, options.threads, plain))
        print()
        print_table([with_defaults(largest, options.threads)])


if __name__ == "__main__":
    main()
