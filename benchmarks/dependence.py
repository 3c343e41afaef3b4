"""What ConformalForest's 90% sets cover under each split, when the test rows are later times or new groups.

public_data.py says where the tables come from. `--data`, a folder with a clone of evo, adds a camera's poses.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from public_data import Table, camera, jfk_wind, newark_direction, r_table, storms
from timing import print_table

import coverfold as cf


def countries():
    """Life expectancy every fifth year, in order of country."""
    years = r_table("gapminder", "gapminder")
    X = years[["year", "pop", "gdpPercap", "continent"]]
    return Table(cf.Euclidean(), X, years.lifeExp.to_numpy(), groups=years.country.to_numpy())


def later_rows(table, repeats):
    """The test rows of each fit: between the last 35% and the last 15%."""
    shares = np.linspace(0.65, 0.85, repeats, endpoint=False)
    return [np.arange(len(table.y)) >= share * len(table.y) for share in shares]


def new_groups(table, repeats):
    """The test rows of each fit: a quarter of the groups."""
    rng, labels = np.random.default_rng(0), pd.unique(table.groups)
    return [
        np.isin(table.groups, rng.choice(labels, len(labels) // 4, replace=False)) for _ in range(repeats)
    ]


def cases(folder):
    yield "Hourly wind at JFK", jfk_wind(), "Later", later_rows
    yield "Hourly direction at Newark", newark_direction(), "Later", later_rows
    yield "Storms", storms(), "Later", later_rows
    yield "Storms", storms(), "New storms", new_groups
    yield "Life expectancy", countries(), "New countries", new_groups
    if folder:
        yield "A camera's orientation", camera(folder), "Later", later_rows
        yield "A camera's orientation", camera(folder), "New seconds", new_groups


def coverage(table, tests, split="blocks", by_groups=False):
    shares = []
    for seed, new in enumerate(tests):
        model = cf.ConformalForest(table.manifold, periodic=table.periodic, split=split, random_state=seed)
        model.fit(table.X[~new], table.y[~new], groups=table.groups[~new] if by_groups else None)
        shares.append(model.predict_set(table.X[new], 0.9).contains(table.y[new]).mean())
    return f"{np.mean(shares):.1%}"


def rows(folder, repeats):
    for name, table, label, hold_out in cases(folder):
        covered = partial(coverage, table, hold_out(table, repeats))
        yield {
            "Data": name,
            "Test rows": label,
            '`"random"`': covered("random"),
            '`"blocks"`': covered("blocks"),
            '`"ordered"`': covered("ordered") if hold_out is later_rows else "",
            "`groups=`": covered(by_groups=True) if hold_out is new_groups else "",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of clones")
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    warnings.simplefilter("error", UserWarning)  # A whole-manifold set would flatter the coverage.
    warnings.filterwarnings("ignore", ".*so far outside the data")
    print_table(rows(options.data, options.repeats))
