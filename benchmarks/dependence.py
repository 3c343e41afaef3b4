"""What each split covers, at 90%, when the test rows are later times or new groups.

Without `--data` it runs on the packaged wind. `--data FOLDER` adds the public tables named below, which the
project does not distribute.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table

import coverfold as cf


def cases(folder):
    """Name, manifold, covariates, responses, periodic columns and groups."""
    t = cf.datasets.load_wind()
    yield "hourly wind", cf.Cylinder(360), t.iloc[:, 1:5], t.iloc[:, 5:].to_numpy(), {0: 360, 2: 360}, None
    if folder:
        t = pd.read_csv(folder / "winddir_london.csv")
        yield "hourly direction", cf.Circle(360), t.iloc[:, 1:7], t.dir_deg.to_numpy(), None, None
        t = pd.read_csv(folder / "storms_24h.csv")
        yield (
            "storms",
            cf.Sphere(2),
            t.iloc[:, 2:8],
            cf.Sphere.from_lat_lon(t.lat_24h, t.lon_24h),
            None,
            t.storm,
        )
        t = pd.read_csv(folder / "protein_phipsi.csv")
        yield (
            "proteins",
            cf.Torus(2, 360),
            t.iloc[:, 3:10],
            t.iloc[:, 10:].to_numpy(),
            {0: 360, 1: 360},
            t.pdb,
        )
        t = pd.read_csv(folder / "pose_tum_desk.csv")
        turns = cf.Rotations.from_quaternions(t.iloc[:, 4:], order="xyzw")
        yield "poses, in seconds", cf.Rotations(), t[["x", "y", "z"]], turns, None, t.time // 1


def coverages(folder, repeats):
    for name, manifold, X, y, periodic, groups in cases(folder):
        for test in ["later rows"] + ["new groups"] * (groups is not None):
            found = {}
            for seed in range(repeats):
                if test == "later rows":
                    new = np.arange(len(X)) >= len(X) * (0.65 + 0.2 * seed / repeats)
                else:
                    labels = np.random.default_rng(seed).permutation(groups.unique())
                    new = groups.isin(labels[: len(labels) // 4]).to_numpy()
                for split in ("random", "blocks", "ordered" if test == "later rows" else "groups="):
                    options, given = ({}, groups[~new]) if split == "groups=" else ({"split": split}, None)
                    model = cf.ConformalForest(manifold, periodic=periodic, random_state=seed, **options)
                    model.fit(X[~new], y[~new], groups=given)
                    found.setdefault(split, []).append(model.predict_set(X[new]).contains(y[new]).mean())
            columns = ("random", "blocks", "ordered", "groups=")
            yield {"data": name, "test": test} | {
                c: f"{np.mean(found[c]):.1%}" if c in found else "" for c in columns
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    warnings.simplefilter("error", UserWarning)  # A whole-manifold set would flatter the coverage.
    warnings.filterwarnings("ignore", ".*so far outside the data")
    print_table(coverages(options.data, options.repeats))
