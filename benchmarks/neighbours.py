"""Time the search for k potential nearest neighbours, for each query, against a baseline's `voters`."""

import argparse
import runpy
import warnings
from functools import partial

import numpy as np
from timing import best_time, print_table

import coverfold as cf

K = 5
CASES = [(2, 1000), (3, 200), (5, 40), (10, 20), (200, 20)]  # Columns and queries
WIDEST_BASELINE = 5  # Its time grows with the square of the number of voters.


def measure(rows, columns, count, threads, baseline):
    rng = np.random.default_rng(columns)
    X, y, queries = rng.random((rows, columns)), rng.normal(size=rows), rng.random((count, columns))
    model = cf.PNNRegressor(K, n_jobs=threads)
    weights = model.fit(X, y).weights(queries)
    ours = best_time(partial(model.weights, queries)) / count
    result = {
        "rows": rows,
        "columns": columns,
        "voters": weights.nnz // count,
        "fit (s)": best_time(partial(model.fit, X, y)),
        "query (ms)": 1e3 * ours,
        "baseline (ms)": "",
        "speed-up": "",
    }
    if baseline and columns <= WIDEST_BASELINE:
        for i in range(3):
            np.testing.assert_array_equal(weights[[i]].indices, baseline(X, queries[i], K))
        theirs = best_time(lambda: [baseline(X, query, K) for query in queries[:5]]) / 5
        result |= {"baseline (ms)": 1e3 * theirs, "speed-up": theirs / ours}
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plain", metavar="FILE", help="a Python file that defines voters(X, query, k)")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="5,000 rows in place of 100,000")
    options = parser.parse_args()
    baseline = options.plain and runpy.run_path(options.plain)["voters"]
    warnings.filterwarnings("ignore", message=".*of the rows vote")
    rows = 5_000 if options.quick else 100_000
    print_table(measure(rows, columns, count, options.threads, baseline) for columns, count in CASES)


if __name__ == "__main__":
    main()
