"""Plain intervals beside MAPIE's quantile regression on LightGBM, and the cost of each answer for a number.

    python benchmarks/intervals.py [threads] [rows ...]

Both sides get the same rows and threads. MAPIE calibrates on as many rows as coverfold ranks.
"""

import sys
import warnings
from functools import partial

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from timing import best_time, print_table

import coverfold as cf

LEVEL = 0.9


def friedman(X):
    return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


PROBLEMS = {
    "even noise": lambda X, rng: friedman(X) + rng.normal(size=len(X)),
    "uneven, skewed noise": lambda X, rng: friedman(X) + (0.5 + 3 * X[:, 5]) * rng.exponential(size=len(X)),
    "steps, heavy tails": lambda X, rng: (
        4 * (X[:, 0] > 0.3) * (X[:, 1] > 0.5) + 2 * (X[:, 2] > 0.7) + rng.standard_t(3, len(X))
    ),
    "mostly zero": lambda X, rng: (rng.random(len(X)) < 0.7 * X[:, 0]) * rng.lognormal(2 * X[:, 1], 0.7),
}


def table(problem, rows, seed, columns=10):
    rng = np.random.default_rng(seed)
    return (X := rng.random((rows, columns))), PROBLEMS[problem](X, rng)


def ours(X, y, new, threads):
    model = cf.ConformalForest(effort="quick", random_state=0, n_jobs=threads).fit(X, y)
    return model.predict_interval(new, LEVEL), len(model.ranking_)


def mapie(X, y, new, threads, ranked):
    from lightgbm import LGBMRegressor
    from mapie.regression import ConformalizedQuantileRegressor

    boosting = LGBMRegressor(objective="quantile", alpha=0.5, n_jobs=threads, random_state=0, verbose=-1)
    model = ConformalizedQuantileRegressor(boosting, confidence_level=LEVEL).fit(X[ranked:], y[ranked:])
    return model.conformalize(X[:ranked], y[:ranked]).predict_interval(new)[1][..., 0]


def side_by_side(problem, rows, threads):
    (X, y), (new, observed) = table(problem, rows, 0), table(problem, rows, 1)
    ends, ranked = ours(X, y, new, threads)
    theirs = mapie(X, y, new, threads, ranked)
    seconds = best_time(partial(ours, X, y, new, threads))
    their_seconds = best_time(partial(mapie, X, y, new, threads, ranked))
    row = {"problem": problem, "rows": rows, "seconds": seconds, "MAPIE's": their_seconds}
    row["times faster"] = their_seconds / seconds
    for whose, (low, high) in ("", ends.T), ("MAPIE's ", theirs.T):
        row[whose + "width"] = np.mean((high - low).clip(0))
        row[whose + "coverage"] = np.mean((low <= observed) & (observed <= high))
    return row


def default_fit(rows, threads):
    from mapie.regression import SplitConformalRegressor

    X, y = table("uneven, skewed noise", rows, 0)
    model, cut = cf.ConformalForest(random_state=0, n_jobs=threads), rows * 3 // 4

    def theirs():
        forest = RandomForestRegressor(n_jobs=threads, random_state=0).fit(X[:cut], y[:cut])
        SplitConformalRegressor(forest, confidence_level=LEVEL).conformalize(X[cut:], y[cut:])

    seconds, their_seconds = best_time(partial(model.fit, X, y)), best_time(theirs)
    return {"rows": rows, "default fit, s": seconds, "random forest and MAPIE, s": their_seconds}


def costs(rows, threads):
    problem = "uneven, skewed noise"
    model = cf.ConformalForest(random_state=0, n_jobs=threads).fit(*table(problem, rows, 0))
    new, observed = table(problem, rows, 1)
    answers = {
        "interval": partial(model.predict_interval, new, LEVEL),
        "3 quantiles": partial(model.predict_quantiles, new, [0.05, 0.5, 0.95]),
        "log_density": partial(model.log_density, new, observed),
        "100 draws": partial(model.sample, new, 100),
    }
    for answer in answers.values():
        answer()  # The first call may compile.
    return {"rows": rows} | {
        f"{name}, µs a row": 1e6 * best_time(ask) / rows for name, ask in answers.items()
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    threads, *sizes = [int(argument) for argument in sys.argv[1:]] or [1]
    sizes = sizes or [1_000, 10_000, 100_000]
    print_table(side_by_side(problem, rows, threads) for rows in sizes for problem in PROBLEMS)
    print()
    print_table(default_fit(rows, threads) for rows in sizes)
    print()
    print_table(costs(rows, threads) for rows in sizes)
