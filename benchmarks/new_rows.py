"""What 90% sets cover at rows that are unlike the fit's, and how large they are there."""

import argparse
import warnings

import numpy as np
import pandas as pd
from timing import print_table

import coverfold as cf


def numbers(rng, mean, low, high, gap=False):
    old, new = rng.uniform(0, 10, (1000, 1)), rng.uniform(low, high, (500, 1))
    y = [mean(x[:, 0]) + rng.normal(0, 0.3, len(x)) for x in (old, new)]
    return cf.ConformalForest(), old, y[0], np.full_like(new, np.nan) if gap else new, y[1]


def days(y, old):
    X = pd.DataFrame({"day": pd.date_range("2020", periods=len(y))})
    return cf.ConformalForest(), X[:old], y[:old], X[old:], y[old:]


def wind(columns):
    parts = []
    for year in (2013, 2023):
        hours = cf.datasets.load_wind(year)
        hours = hours.set_index(pd.to_datetime(hours["time"]))[["jfk_dir_deg", "jfk_speed_kt"]]
        table = hours.join(hours.shift(-24, freq="h").add_prefix("next_"), how="inner").reset_index()
        parts += [table.iloc[:, columns], table.iloc[:, 3:]]
    return cf.ConformalForest(cf.Cylinder(360), periodic={"jfk_dir_deg": 360}), *parts


CASES = {
    "x, inside": lambda rng: numbers(rng, np.positive, 0, 10),
    "x, missing": lambda rng: numbers(rng, np.positive, 0, 10, gap=True),
    "sin x, at 10 to 11": lambda rng: numbers(rng, np.sin, 10, 11),
    "exp(x/3), at 10 to 14": lambda rng: numbers(rng, lambda x: np.exp(x / 3), 10, 14),
    "x, at 15 to 25": lambda rng: numbers(rng, np.positive, 15, 25),
    "a random walk, 100 days on": lambda rng: days(rng.normal(size=1100).cumsum(), 1000),
    "a season, a year on": lambda rng: days(
        5 * np.sin(np.arange(1460) / 58.13) + rng.normal(size=1460), 1095
    ),
    "wind, with its date": lambda rng: wind(slice(0, 3)),
    "wind, without": lambda rng: wind(slice(1, 3)),
}


def measure(name, repeats):
    found = []
    for seed in range(repeats):
        model, X, y, new, truth = CASES[name](np.random.default_rng(seed))
        sets = model.set_params(random_state=seed).fit(X, y).predict_set(new)
        volume = np.median(sets[:: len(sets) // 50].volume())
        found.append((sets.contains(truth).mean(), sets.outside_data.mean(), volume))
    coverage, outside, volume = np.mean(found, axis=0)
    return {
        "case": name,
        "coverage": f"{coverage:.1%}",
        "outside": f"{outside:.1%}",
        "volume": f"{volume:.3g}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    warnings.filterwarnings("ignore", ".*so far outside the data")
    print_table(measure(name, parser.parse_args().repeats) for name in CASES)
