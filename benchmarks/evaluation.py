"""The cost of tallying scored rows, in time and memory, and how often the drift test fires by chance."""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import signal
from timing import peak_megabytes, print_table

import coverfold as cf
from coverfold.evaluation import Tally, score_rows, summarise

CHUNK = 100_000


def zeros(X):
    return np.zeros(len(X))


def streams(rows, threads):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(CHUNK, 4)), columns=list("abcd"))
    X["site"], X["storm"] = rng.choice(list("ABCDEFGHIJ"), CHUNK), np.arange(CHUNK) // 50
    model = cf.ConformalRegressor(zeros, shape="ball", n_jobs=threads)
    model.conformalize(X[:999], rng.normal(size=999))
    for options in ({}, {"by": "site"}, {"by": ["site", "a"], "groups": "storm"}):
        tally, seconds = None, np.zeros(3)
        for start in range(0, rows, CHUNK):
            y, clock = rng.normal(size=CHUNK), [time.process_time()]
            model.p_value(X, y)
            clock.append(time.process_time())
            scored = score_rows(model, X, y, **options)
            clock.append(time.process_time())
            part = Tally.of(scored, start)
            tally = tally.merge(part) if tally else part
            seconds += np.diff([*clock, time.process_time()])
        began = time.process_time()
        summarise(model, tally)
        yield {
            "options": str(options),
            "rows": rows,
            "p-values, ns a row": 1e9 * seconds[0] / rows,
            "all else, ns a row": 1e9 * (seconds[1] - seconds[0] + seconds[2]) / rows,
            "summary, s": time.process_time() - began,
            "peak MB": peak_megabytes(),
        }


def false_alarms(repeats):
    rng = np.random.default_rng(0)

    def errors(rows, rho):
        shocks = rng.normal(size=rows) * np.r_[1, np.full(rows - 1, np.sqrt(1 - rho**2))]
        return signal.lfilter([1], [1, -rho], shocks)

    for rows, rho in ((2000, 0), (500, 0.9), (2000, 0.9), (2000, 0.99), (8000, 0.99)):
        results = []
        for _ in range(repeats):
            model = cf.conformalize(None, np.zeros(1999), errors(1999, rho), shape="ball")
            results.append(cf.evaluate(model, np.zeros(rows), errors(rows, rho), volume_rows=0))
        yield {
            "rows": rows,
            "autocorrelation": str(rho),
            "drift detected": np.mean([r.drift.detected for r in results]),
            "interval holds 90%": np.mean([r.interval[0] <= 0.9 <= r.interval[1] for r in results]),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=-1)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    print_table(streams(500_000 if arguments.quick else 10_000_000, arguments.threads))
    print()
    print_table(false_alarms(20 if arguments.quick else 400))
