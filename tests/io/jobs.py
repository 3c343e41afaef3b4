"""Models of ensembles, poses, paths, series and effects, each with some inputs and a way to ask it."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

import coverfold as cf
from coverfold.cli import main

ASKED = 12


def margins(sets, points):
    return np.ravel([one.margin(point) for one, point in zip(sets, points, strict=True)])


def members(rng):
    truth = rng.normal(0, 3, (200, 1)) + rng.normal(size=(200, 1))
    guesses = 1 + truth + rng.normal(0, 0.3, (200, 1)) + rng.normal(0, [0.1, 2, 2, 2], (200, 4))
    return cf.conformalize(None, cf.Samples(guesses), truth[:, 0], random_state=0), guesses, truth[:, 0]


def ask_members(model, guesses, y):
    guesses = cf.Samples(guesses)
    return {
        "margin": margins(model.predict_set(guesses), y),
        "quantiles": model.predict_quantiles(guesses, [0.1, 0.5, 0.9]),
    }


def poses(rng):
    guess, truth = np.tile(np.eye(4), (2, 150, 1, 1))
    guess[:, :3, 3] = rng.normal(size=(150, 3))
    truth[:, :3, 3] = guess[:, :3, 3] + rng.normal(0, 0.02, (150, 3))
    truth[:, :3, :3] = Rotation.from_rotvec(rng.normal(0, [0.01, 0.01, 0.05], (150, 3))).as_matrix()
    return cf.conformalize(cf.Poses(), guess, truth, shape="ellipsoid", random_state=0), guess, truth


def paths(rng):
    guess = rng.normal(size=(150, 3))
    truth = guess + rng.normal(size=(150, 3)).cumsum(axis=1)
    return cf.conformalize(cf.Paths(cf.Euclidean(), 3), guess, truth, random_state=0), guess, truth


def ask_sets(model, guess, y):
    return {"margin": margins(model.predict_set(guess), y)}


def shops(rng):
    X = np.c_[rng.integers(60, size=600), rng.normal(size=600)]
    y = rng.normal(0, 2, 60)[X[:, 0].astype(int)] + X[:, 1] + 0.3 * rng.normal(size=600)
    return cf.ConformalForest(effort="quick", random_state=0).fit(labelled(X), y), X, y


def labelled(X):
    return pd.DataFrame({"shop": [f"shop {code:.0f}" for code in X[:, 0]], "price": X[:, 1]})


def ask_shops(model, X, y):
    X = labelled(X)
    return {"interval": model.predict_interval(X), "density": model.log_density(X, y), "cdf": model.cdf(X, y)}


def forecaster(rng):
    y, time = lfilter([1], [1, -0.8], rng.normal(size=300)), np.arange(300.0)
    model = cf.ConformalForecaster(leads=[1, 3], effort="quick", random_state=0).fit(y[:250], time[:250])
    return model.update(y[:-ASKED], time[:-ASKED]), time[::-1], y[::-1]


def ask_forecaster(model, time, y):
    now = model.forecast(y, time)
    return {
        "centres": now.centres(),
        "set": margins(now.sets(1), y[:1]),
        "tube": margins(now.tube(), y[None, :2]),
    }


def rough_series(rng):
    X = rng.normal(size=(500, 3))
    steps = (X[:, rng.integers(3, size=(30, 2))] > rng.normal(size=(30, 2))).all(axis=2) @ rng.normal(size=30)
    y = steps + sum(lfilter([np.sqrt(1 - r**2)], [1, -r], rng.normal(size=500)) for r in (0.5, 0.97)) / 3
    return cf.ForestRegressor(random_state=0).fit(X, y), X, y


def rare_events(rng):
    X = rng.normal(size=(500, 2))
    y = 1.0 * (rng.logistic(size=500) < X[:, 0] - 3)
    return cf.ForestRegressor(random_state=0).fit(X, y), X, y


def ask_mean(model, X, _):
    region, effect = model.confidence_region(X), model.partial_dependence(X, {0: [-1, 1]}).contrast([-1, 1])
    return {"intervals": region.intervals(), "effect": effect.intervals()}


JOBS = {
    "members": (members, ask_members),
    "poses": (poses, ask_sets),
    "paths": (paths, ask_sets),
    "shops": (shops, ask_shops),
    "forecaster": (forecaster, ask_forecaster),
    "rough_series": (rough_series, ask_mean),
    "rare_events": (rare_events, ask_mean),
}
# For each table: the command that fits and saves a model, and the one that asks it.
COMMANDS = {
    "columns": ("fit {rows} --response y --members m* --out {model}", "predict {model} {rows} --out {out}"),
    "series": (
        "forecast {rows} --response y --time t --leads 1 --effort quick --save {model}",
        "forecast {rows} --model {model} --out {out}",
    ),
}


@cache
def fitted_job(name):
    model, *inputs = JOBS[name][0](np.random.default_rng(0))
    return model, *(part[:ASKED] for part in inputs)


def job_answers(name, model, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return JOBS[name][1](model, X, y)


def run(command, folder, name, out):
    files = {"rows": folder / f"{name}.csv", "model": folder / f"{name}.model", "out": out}
    assert main([word.format(**files) for word in command.split()]) == 0
