"""The size of ConformalForest's 90% sets on manifolds, beside the local ellipsoid of ellipsoids.py.

Each seed shuffles a table, keeps at most 8,000 rows and holds out a quarter. The ellipsoids are sized in
hindsight, to cover exactly 90% of those. public_data.py says where the tables come from.
"""

import argparse
from statistics import geometric_mean

import numpy as np
import pandas as pd
from ellipsoids import fit_ellipsoids, unrolled
from public_data import Table, jfk_wind, newark_direction, r_table, storms
from timing import print_table

import coverfold as cf

MEASURED = slice(300)  # The held-out rows whose volumes are averaged.


def two_directions():
    hours = cf.datasets.load_wind(2023).query("jfk_speed_kt > 0 and lga_speed_kt > 0")
    y = hours[["jfk_dir_deg", "lga_dir_deg"]].to_numpy(float)
    return Table(cf.Torus(2, 360), hours.filter(like="ewr"), y, {"ewr_dir_deg": 360})


def arrivals():
    """When a flight lands, from the timetable. The table writes a time as hhmm."""
    flights = r_table("nycflights13", "flights").dropna(subset="arr_time")
    clock = flights[["arr_time", "sched_arr_time", "sched_dep_time"]]
    minutes = 60 * (clock // 100) + clock % 100
    y, X = minutes.pop("arr_time").to_numpy(), minutes.join(flights[["distance", "month", "day"]])
    return Table(cf.Circle(1440), X, y, {"sched_arr_time": 1440})


def quakes():
    events = r_table("datasets", "quakes")
    places = cf.Sphere.from_lat_lon(events.lat, events.long)
    return Table(cf.Sphere(2), events[["depth", "mag", "stations"]], places)


def budgets():
    """The shares of a household's spending that go on food, on fuel and on everything else."""
    homes = r_table("Ecdat", "BudgetUK")
    shares = np.c_[homes.wfood, homes.wfuel, 1 - homes.wfood - homes.wfuel]
    return Table(cf.Simplex(3), homes[["totexp", "income", "age", "children"]], shares)


def returns():
    """The second moments of two shares' returns over five days, from the market's and the last five days'."""
    days = r_table("Ecdat", "CRSPday")[["ge", "ibm", "crsp"]].to_numpy()
    weeks = 100 * days[: len(days) // 5 * 5].reshape(-1, 5, 3)
    moments = weeks.mT @ weeks / 5
    sizes = np.log(moments.diagonal(axis1=1, axis2=2))
    X = pd.DataFrame(np.c_[sizes[:-1], sizes[1:, 2]]).add_prefix("x")
    return Table(cf.SPD(2), X, moments[1:, :2, :2])


# Each table, and the steps to which its responses are rounded.
TABLES = {
    "Wind at JFK": (jfk_wind, [10, 1]),
    "Wind direction at Newark": (newark_direction, 10),
    "Wind directions at two airports": (two_directions, 10),
    "Flights' times of arrival": (arrivals, 1),
    "Atlantic storms, a day ahead": (storms, 0),
    "Earthquakes off Fiji": (quakes, 0),
    "Household budgets in Britain": (budgets, 0),
    "Covariances of two shares": (returns, 0),
}


def compare(table, steps, seed):
    """Our coverage, our mean volume and the ellipsoids'."""
    rng, manifold = np.random.default_rng(seed), table.manifold
    # A set could gain by shrinking onto the rounded values, so they are blurred. An atom cannot be.
    rows = rng.permutation(np.flatnonzero(~manifold.is_atom(table.y)))[:8000]
    X, y = table.X.iloc[rows], table.y[rows]
    y = manifold.validate(y + steps * rng.uniform(-0.5, 0.5, y.shape))
    new = np.arange(len(y)) < len(y) // 4

    model = cf.ConformalForest(manifold, periodic=table.periodic, random_state=seed).fit(X[~new], y[~new])
    sets = model.predict_set(X[new], 0.9)
    columns = unrolled(X, table.periodic)
    peer = fit_ellipsoids(manifold, columns[~new], y[~new], columns[new])
    theirs = peer.at(MEASURED).volumes(np.quantile(peer.radii(y[new]), 0.9))
    return sets.contains(y[new]).mean(), sets[MEASURED].volume().mean(), theirs.mean()


def rows(seeds):
    def row(name, manifold, coverage, gain):
        return {"Data": name, "Manifold": manifold, "Coverage": coverage, "Times smaller": gain}

    gains = []
    for name, (read, steps) in TABLES.items():
        table = read()
        coverage, ours, theirs = np.mean([compare(table, steps, seed) for seed in range(seeds)], axis=0)
        gains.append(theirs / ours)
        yield row(name, type(table.manifold).__name__, f"{coverage:.1%}", f"{gains[-1]:.2f}")
    yield row("**Geometric mean**", "", "", f"**{geometric_mean(gains):.2f}**")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    print_table(rows(parser.parse_args().seeds))
