"""Tubes on `Paths`, beside the tube from the largest standardised error.

That peer takes each step's root mean square error from half of the rows, and ranks the other half. Each line
gives the ratio of our mean width to its own, at the worst step and on average, and both coverages.
It runs the ball on every case, and the default shape on a few, or with `--all` on every one.
"""

import sys
import time
from itertools import product

import numpy as np

import coverfold as cf

LEVEL, NEW_ROWS = 0.9, 2000


def errors(kind, rng, hardness, steps):
    shape = len(hardness), steps
    if kind == "walk":
        return rng.normal(size=shape).cumsum(axis=1)
    if kind == "independent":
        return rng.normal(size=shape) * np.linspace(1, 3, steps)
    if kind == "heavy":
        return rng.standard_t(3, shape).cumsum(axis=1)
    return rng.normal(size=shape).cumsum(axis=1) * np.exp(2 * hardness)  # "varied": X tells the hard rows.


def once(kind, rows, steps, shape, seed):
    """Both tubes' widths at each step, their coverages, and our CPU seconds to fit."""
    rng = np.random.default_rng(seed)
    X = rng.random((rows + NEW_ROWS, 1))
    predicted = rng.normal(size=(len(X), 1)) + rng.normal(size=(len(X), 1)) * np.linspace(0, 1, steps)
    wrong = errors(kind, rng, X, steps)
    spreads = np.sqrt((wrong[: rows // 2] ** 2).mean(axis=0))
    scores = abs(wrong / spreads).max(axis=1)
    limit = np.sort(scores[rows // 2 : rows])[int(np.ceil((rows // 2 + 1) * LEVEL)) - 1]

    start, paths = time.process_time(), cf.Paths(cf.Euclidean(), steps)
    known = predicted[:rows], (predicted + wrong)[:rows]
    model = cf.conformalize(paths, *known, X=X[:rows], shape=shape, random_state=seed, n_jobs=1)
    seconds = time.process_time() - start
    tubes = model.predict_set(predicted[rows:], LEVEL, X=X[rows:])
    widths = [tubes[:200].at(step).volume().mean() for step in range(steps)]
    covered = tubes.contains((predicted + wrong)[rows:]).mean()
    return np.r_[widths, 2 * limit * spreads, covered, (scores[rows:] <= limit).mean(), seconds]


def report(kind, rows, steps, shape, repeats):
    found = np.mean([once(kind, rows, steps, shape, seed) for seed in range(repeats)], axis=0)
    ratios, (ours, theirs, seconds) = found[:steps] / found[steps:-3], found[-3:]
    print(
        f"{shape:8}{kind:12}{rows:5} rows {steps:4} steps  worst {ratios.max():.3f}  mean {ratios.mean():.3f}"
        f"  coverage {ours:.3f} and {theirs:.3f}  fit {seconds:.2f} s",
        flush=True,
    )


if __name__ == "__main__":
    kinds = ("walk", "independent", "heavy")
    for kind, rows, steps in product(kinds, (200, 1000, 5000), (2, 12, 100)):
        report(kind, rows, steps, "ball", {200: 40, 1000: 10, 5000: 3}[rows])
    few = [*product(kinds, [200], [12]), ("walk", 5000, 100), ("varied", 1000, 12)]
    for case in product((*kinds, "varied"), (200, 1000, 5000), (2, 12, 100)) if "--all" in sys.argv else few:
        report(*case, "density", 8 if case[1] == 200 else 2)
