"""What each stage of the learners buys: fit with it and without it, on a table of the kind that it is for.

For `ConformalForest` the loss is the mean volume of 90% sets. For `ForestRegressor` it is the interval score
of 95% intervals: their width, plus 40 times any miss. A ratio above 1 says that the stage helps.
"""

import argparse
from dataclasses import replace
from functools import cache, partial
from unittest.mock import patch

import numpy as np
from timing import print_table

import coverfold as cf
from coverfold.learners.effort import plan
from coverfold.learners.networks.fitting import folds
from coverfold.learners.trees.outliers import Outliers
from coverfold.regions.local_bias import LocalBias

ROWS = 1500  # To learn from, and as many to calibrate on


def table(name, rng):
    """A manifold, covariates and responses."""
    if name == "wind":
        hours = cf.datasets.load_wind().sample(2 * ROWS, random_state=rng)
        X, y = (hours[[f"{at}_dir_deg", f"{at}_speed_kt"]].to_numpy(float) for at in ("lga", "jfk"))
        return cf.Cylinder(period=360), X, y
    x, wide = rng.random((2 * ROWS, 20)), rng.normal(size=(2 * ROWS, 200))
    (a, b, c), noise = x.T[:3], rng.normal(size=2 * ROWS)
    twin = rng.integers(ROWS // 3, size=2 * ROWS)
    return None, *{
        "oblique": (x[:, :4], 3 * np.sin(9 * (a + b)) + 0.3 * noise),
        "linear": (x, x @ np.linspace(0, 3, 20) + 0.1 * noise),
        "idle columns": (x, 3 * np.sin(6 * a) * b + 0.3 * noise),
        "200 columns": (wide, 2 * np.sin(wide[:, 0]) + 0.3 * noise),
        "skewed columns": (np.exp(12 * x[:, :4]), np.sin(6 * a) + 2 * b + 0.3 * noise),
        "varying noise": (x, 10 * a + np.exp(3 * b - 3) * noise),
        "two modes": (x[:, :10], 2 * a + np.sign(wide[:, 0]) * (0.3 + 2 * b) + 0.15 * noise),
        "many modes": (x[:, :2], rng.normal(size=(40, 2))[(40 * c).astype(int)] + 0.03 * wide[:, :2]),
        "steps": (x[:, :6], np.floor(4 * x[:, :6]) ** 2 @ np.ones(6) + 0.3 * noise),
        "twins": (x[twin, :4] + 0.002 * wide[:, :4], wide[twin, 4:6] + 0.1 * wide[:, 6:8]),
        "missing codes": (x[:, :2], np.where(c < 0.01, 9999, a + 0.1 * noise)),
    }[name]


MEANS = {
    "jump": lambda x: 2.5 * (x[:, 0] > 0.42) * (1 + x[:, 1]),
    "varying jump": lambda x: 4 * (x[:, 0] > 0.42) * (2 * x[:, 1] - 1),
    "crease": lambda x: 6 * abs(x[:, 0] + x[:, 2] - 1),
    "disc": lambda x: 3.0 * (((x[:, :2] - 0.5) ** 2).sum(axis=1) < 0.07),
    "fast waves": lambda x: 2 * np.sin(25 * x[:, 0]) * np.cos(14 * x[:, 1]),
    "largest of three": lambda x: 40 * x.max(axis=1),
}


def volume(name, seed):
    manifold, X, y = table(name, np.random.default_rng(seed))
    model = cf.ConformalForest(manifold, calibration_size=0, random_state=seed, n_jobs=1)
    model.fit(X[:ROWS], y[:ROWS]).conformalize(X[ROWS:], y[ROWS:])
    return model.predict_set(X[-60:], confidence_level=0.9).volume().mean()


def interval_score(name, seed):
    rng, mean = np.random.default_rng(seed), MEANS[name]
    X, points = rng.random((ROWS, 3)), rng.uniform(0.1, 0.9, (200, 3))
    model = cf.ForestRegressor(random_state=seed, n_jobs=1).fit(X, mean(X) + rng.normal(size=ROWS))
    (low, high), truth = model.confidence_region(points).intervals().T, mean(points)
    return np.mean(high - low + 40 * abs(truth - truth.clip(low, high)))


def without_factors(*names):
    fit = LocalBias.fit

    def stand_in(*arguments):
        bias, corrections = fit(*arguments)
        return replace(bias, **dict.fromkeys(names, 1e-9)), corrections

    return stand_in


# Each stage, its table, and the stand-in that turns it off. Names are within `coverfold`.
DENSITY_STAGES = [
    (
        "Outliers",
        "missing codes",
        "learners.density.find_outliers",
        lambda _, y, *__: Outliers(0 * y[:, 0], y),
    ),
    ("Reduction of columns", "200 columns", "learners.columns.FEW_COLUMNS", np.inf),
    ("Normal scores", "skewed columns", "learners.scaling._MOST_MOMENTS", (np.inf, np.inf)),
    ("Feature weights", "idle columns", "learners.pilot._WEIGHT_POWER", 0),
    ("Fourier features", "two modes", "learners.trees.oblique._WAVE_VARIANCE", 0),
    ("Oblique splits", "oblique", "learners.trees.oblique._directions", lambda inputs, *_: inputs[:0]),
    ("Linear correction", "linear", "learners.trees.oblique._slopes", lambda x, y: 0 * y.T @ x),
    ("Input gains", "varying noise", "learners.networks.fitting._gains", lambda x, _: np.ones(x.shape[1])),
    ("Input noise", "wind", "learners.networks.training._NOISE", 0),
    ("Several networks", "oblique", "learners.density.folds", lambda *arguments: folds(*arguments)[:1]),
    ("Kernels", "twins", "learners.density.fit_kernels", lambda *_, **__: None),
    ("Pooled kernels", "many modes", "learners.kernels.pooling._MOST_DIMS", 1),
    ("Boosting", "steps", "learners.density.plan", lambda *given: plan(*given)._replace(folds=0)),
    ("Local bandwidths", "twins", "learners.kernels.fitting._WIDTH_POWERS", (0, 0)),
]
MEAN_STAGES = [
    ("Jumps", "jump", "learners.series.search.find_jumps", lambda *_: []),
    ("Jumps that vary", "varying jump", "learners.series.jumps._GATE_PRICE", np.inf),
    ("Oblique axis", "crease", "learners.series.search._oblique_axis", lambda *_: None),
    ("Terms from residuals", "fast waves", "learners.series.search._promote", lambda *_: None),
    ("Link", "disc", "learners.series.link._LEAST_ROWS", np.inf),
    (
        "Bias from shrinkage",
        "largest of three",
        "regions.local_bias.LocalBias.fit",
        without_factors("shrinkage_factor", "excess_shrinkage_factor"),
    ),
    (
        "Bias from disagreement",
        "largest of three",
        "regions.local_bias.LocalBias.fit",
        without_factors("misfit_factor"),
    ),
]


def compare(loss, stages, seeds):
    whole = cache(loss)
    for stage, name, target, stand_in in stages:
        kept = np.array([whole(name, seed) for seed in range(seeds)])
        with patch(f"coverfold.{target}", stand_in):
            logs = np.log(list(map(partial(loss, name), range(seeds))) / kept)
        ratio, error = float(np.exp(logs.mean())), logs.std(ddof=1) / np.sqrt(seeds)
        yield {"stage": stage, "table": name, "loss without it": ratio, "standard error": f"{error:.1%}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="3 seeds in place of 10")
    seeds = 3 if parser.parse_args().quick else 10
    print_table(compare(volume, DENSITY_STAGES, seeds))
    print()
    print_table(compare(interval_score, MEAN_STAGES, 4 * seeds))


if __name__ == "__main__":
    main()
