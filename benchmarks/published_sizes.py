"""ConformalForest beside the best figures that three papers report, on their authors' own tables.

`--data` is a folder with clones of the repositories that public_data.py names. The papers' figures are from:

- Agarwal and others (2025), on PCS-UQ: the result files under experiments/results in aagarwal1996/PCS_UQ.
- Braun, Berta, Jordan and Bach (2025), the best of five methods: experiments/results/results/
  to_table_results.ipynb in ElSacho/Multivariate_Standardized_Residuals.
- De Bortoli and others (2022), the best of five methods: the README of oxcsml/riemannian-score-sde.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from public_data import disasters, mvcs_table, pcs_table, river_flows
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import QuantileTransformer
from timing import print_table

import coverfold as cf


def width(X, y, seed):
    """The mean width of the one interval that spans each set, on the authors' splits."""
    X, new_X, y, new_y = train_test_split(X, y, train_size=0.8, random_state=777 + seed)
    sets = cf.ConformalForest(random_state=seed).fit(X[:5000], y[:5000]).predict_set(new_X, 0.9)
    return sets.contains(new_y).mean(), sets[:500].to_frame().eval("high - low").mean()


def blurred(column, rng):
    """A rounded column moved at random within its steps, since a set could gain by shrinking onto them."""
    values = np.unique(column)
    is_rounded = 10 * len(values) < len(column)
    return column + is_rounded * np.median(np.diff(values)) * rng.uniform(-0.5, 0.5, len(column))


def root_volume(X, y, seed):
    """The mean d-th root of the volume, once every column is turned into normal scores."""
    y, dim = np.apply_along_axis(blurred, 0, y, np.random.default_rng(seed)), y.shape[1]
    known, new = train_test_split(np.c_[y, X], test_size=0.1, random_state=seed)
    scores = QuantileTransformer(output_distribution="normal", random_state=seed).fit(known)
    (y, X), (new_y, new_X) = (np.hsplit(scores.transform(part), [dim]) for part in (known, new))
    sets = cf.ConformalForest(random_state=seed).fit(X, y).predict_set(new_X, 0.9)
    return sets.contains(new_y).mean(), np.exp(sets[: 400 // dim].log_volume() / dim).mean()


def log_loss(X, y, seed):
    """The mean negative logarithm of the density at held-out places."""
    X, new_X, y, new_y = train_test_split(X, y, test_size=0.1, random_state=seed)
    model = cf.ConformalForest(cf.Sphere(2), random_state=seed).fit(X, y)
    return model.predict_set(new_X, 0.9).contains(new_y).mean(), -model.log_density(new_X, new_y).mean()


MEASURES = {width: ("Width", 10), root_volume: ("Root of volume", 3), log_loss: ("Log loss", 5)}  # And seeds.
BENCHMARKS = {
    "Concrete": (partial(pcs_table, "concrete"), width, 13.05),
    "Energy efficiency": (partial(pcs_table, "energy_efficiency"), width, 1.101),
    "Kin8nm": (partial(pcs_table, "kin8nm"), width, 0.39),
    "Parkinsons": (partial(pcs_table, "parkinsons"), width, 9.647),
    "Power plant": (partial(pcs_table, "powerplant"), width, 10.0),
    "Elevators": (partial(pcs_table, "elevator"), width, 0.007888),
    "California housing": (partial(pcs_table, "ca_housing"), width, 130_850.0),
    "CASP": (partial(mvcs_table, "CASP"), root_volume, 1.3),
    "Taxi": (partial(mvcs_table, "taxi"), root_volume, 2.64),
    "River flows": (river_flows, root_volume, 0.28),
    "Earthquakes": (partial(disasters, "quakes_all", 4), log_loss, -0.19),
    "Fires": (partial(disasters, "fire", 1), log_loss, -1.33),
}


def compare(name, folder):
    read, measure, published = BENCHMARKS[name]
    (X, y), (label, seeds) = read(folder), MEASURES[measure]
    coverage, ours = np.mean([measure(X, y, seed) for seed in range(seeds)], axis=0)
    gain = np.exp(published - ours) if measure is log_loss else published / ours
    return {
        "Table": name,
        "Measure": label,
        "Published": published,
        "Ours": ours,
        "Times better": f"{gain:.2f}",
        "Our coverage": f"{coverage:.1%}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of clones")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS, metavar="TABLE")
    options = parser.parse_args()
    print_table(compare(name, options.data) for name in options.only)
