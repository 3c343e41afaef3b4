"""The time for one frame's set with both radii, and how far the radii exceed the furthest pose that is found.

    python benchmarks/poses.py

It fails if a radius is too small, or if a frame takes 2 ms of processor time.
"""

import sys
import time

import numpy as np
from timing import print_table

import coverfold as cf

POSES, NAMES = cf.Poses(), ("position", "rotation")
SPREAD = np.array([0.01, 0.02, 0.06, 0.01, 0.02, 0.04])
ROWS, FRAMES, CHECKED, LIMIT = 1500, 200, 5, 2.0


def both_radii(model, predicted, X):
    sets = model.predict_set(predicted, X=X)
    return [sets.radius(name)[0] for name in NAMES]


def errors(centre, points):
    return np.linalg.norm(POSES.log(centre, points).reshape(-1, 2, 3), axis=2)


def furthest(one, factor, rng):
    """By random walks that never leave the set."""
    points = one.sample(300, random_state=0)
    spread = POSES.log(one.centre, points).std(axis=0)
    for size in np.geomspace(1, 0.01, 60):
        moved = POSES.exp(points, size * spread * rng.normal(size=(len(points), 6)))
        points = np.r_[points, moved[one.contains(moved)]]
        points = points[errors(one.centre, points)[:, factor].argsort()[-300:]]
    return errors(one.centre, points)[-1, factor]


def simulate(problem, count, rng):
    """Predicted poses, the true ones, and any covariates."""
    predicted = POSES.join([rng.normal(0, 3, (count, 3)), cf.Rotations().sample_uniform(count, 0)])
    steps, X = SPREAD * rng.normal(size=(count, 6)), None
    if problem == "uneven noise":
        X = rng.uniform(-1, 1, (count, 3))
        steps *= np.exp(X[:, :1])
    elif problem == "two modes":
        steps += (rng.random((count, 1)) < 0.3) * np.array([0.3, 0, 0, 0, 0, 1])
    return predicted, POSES.exp(predicted, steps), X


def measure(problem, shape):
    rng, count = np.random.default_rng(0), ROWS + FRAMES
    predicted, observed, X = simulate(problem, count, rng)

    def rows(at):
        return predicted[at], None if X is None else X[at]

    known, side = rows(slice(ROWS))
    model = cf.conformalize(POSES, known, observed[:ROWS], X=side, shape=shape, random_state=0, n_jobs=1)
    frames, times = [rows(slice(row, row + 1)) for row in range(ROWS, count)], []
    for frame in frames:
        start = time.process_time()
        both_radii(model, *frame)
        times.append(1e3 * (time.process_time() - start))
    sets = [model.predict_set(pose, X=side)[0] for pose, side in frames[:CHECKED]]
    ratios = [one.radius(factor) / furthest(one, factor, rng) for one in sets for factor in range(2)]
    row = {"Errors": problem, "Shape": shape, "Median ms": np.median(times)}
    return row | {"Least ratio": min(ratios), "Median ratio": np.median(ratios), "Greatest": max(ratios)}


if __name__ == "__main__":
    cases = [("even noise", shape) for shape in ("ball", "ellipsoid", "density")]
    cases += [("uneven noise", "ellipsoid"), ("uneven noise", "density"), ("two modes", "density")]
    print_table(results := [measure(*case) for case in cases])
    sys.exit(any(row["Least ratio"] < 1 or row["Median ms"] >= LIMIT for row in results))
