"""The time that it takes to measure and tabulate two-dimensional sets. The target is under 2 ms a row."""

import argparse

import numpy as np
from timing import best_time, print_table

import coverfold as cf


def simulate(manifold, rows, rng):
    """Responses whose centre, spread and skew follow three covariates."""
    X = rng.uniform(-1, 1, (rows, 3))
    base = cf.Sphere.from_lat_lon(30, 170) if manifold == cf.Sphere(2) else np.array([350.0, 3.0])
    noise = rng.standard_normal((rows, 2)) * (0.2 + 0.1 * X[:, 2:])
    noise[:, 1] += noise[:, 0] ** 2
    return X, manifold.exp(base, 0.5 * X[:, :2] + noise)


def measure(training, queries, threads):
    for manifold in (cf.Cylinder(period=360), cf.Sphere(2), cf.Torus(2, period=360), cf.Euclidean(2)):
        X, y = simulate(manifold, training + queries, np.random.default_rng(0))
        for estimator in (cf.ConformalForest, cf.ConformalPartition):
            model = estimator(manifold, random_state=0, n_jobs=threads).fit(X[:training], y[:training])
            sets = model.predict_set(X[training:], confidence_level=0.9)
            sets[:2].to_frame()  # Compile first.
            yield {
                "manifold": type(manifold).__name__,
                "estimator": estimator.__name__,
                "volume, ms a row": 1000 * best_time(sets.volume) / queries,
                "to_frame, ms a row": 1000 * best_time(sets.to_frame) / queries,
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    print_table(measure(*((500, 10) if options.quick else (10_000, 1000)), options.threads))
