"""Small models of every estimator, and all that they answer, for the tests of model files."""

import warnings
from copy import copy
from functools import cache

import numpy as np
import pandas as pd

import coverfold as cf
from tests.cases import MANIFOLDS, regression

WIND = MANIFOLDS["cylinder"]
EVERY = cf.Product(*(manifold for name, manifold in MANIFOLDS.items() if name != "custom"))
NAMES = ["partition", "partition_grid", "conformal_forest", "pnn", "pnn_forest", "forest_regressor"]
NAMES += ["wrapper", "predictions", "online", "bound", "likelihood_ratio", "flattened", "chances"]


def table(rows, seed, manifold=WIND):
    """A frame with an angle, a category and a date; responses, with some calms; and strata."""
    rng = np.random.default_rng(seed)
    values, y = regression(manifold, rows, rng)
    if manifold == WIND:
        y[::9, 1] = 0
    X = pd.DataFrame({"x": values[:, 0], "angle": 180 * values[:, 1], "kind": np.resize(["a", "é"], rows)})
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D")
    return X, y, np.resize(["north", "north", "south"], rows)


def speed(points):
    return points[:, 1]


def guess(X):
    """Someone else's model."""
    return np.c_[350 + 20 * X["x"], 5 + 0 * X["x"]]


def covariance(X):
    return np.diag([0.05, 0.5]) * (2 + X["x"].to_numpy())[:, None, None]


@cache
def fitted_models():
    """Between them, they hold every class that a file can name."""
    (X, y, strata), later = table(100, 0), table(120, 2)[:2]
    many = table(400, 3)[:2]
    many[1][:, 1] *= 1 + 5 * (many[0]["x"] > 0)  # Errors of two sizes, for an ellipsoid's forest
    common = {"periodic": {"angle": 360}, "random_state": 0}
    partition, pnn = cf.ConformalPartition(WIND, **common).fit(*many), cf.PNNRegressor(3, manifold=WIND)
    pnn.fit(X, y)
    online = cf.OnlineConformal(cf.ConformalRegressor(pnn, shape="ball").conformalize(*later), 0.8)
    online.update(X[:20], y[:20]).predict_set(X[20:25])
    grid = cf.ConformalPartition(WIND, bins=[2, 1, 1, 1], bandwidth=0.5, **common)
    disc = np.hypot(many[0]["x"], many[0]["angle"] / 180) < 0.6
    plateau = 5 * disc + np.random.default_rng(0).normal(0, 0.3, len(disc))
    towns = np.arange(400) // 5
    events = np.random.default_rng(0).random(400) < 0.1 + 0.8 * (towns % 12 < 6)
    sites = many[0].assign(kind=[f"site {town % 12}" for town in towns])
    return {
        "partition": partition,
        "partition_grid": grid.fit(X, y, strata=strata),
        "conformal_forest": cf.ConformalForest(WIND, **common).fit(X, y, strata=strata),
        "pnn": cf.PNNRegressor(manifold=EVERY, **common).fit(*table(20, 0, EVERY)[:2]),
        "pnn_forest": cf.PNNRegressor(weighting="forest", n_estimators=4, manifold=WIND, **common).fit(X, y),
        "forest_regressor": cf.ForestRegressor(manifold=WIND, **common).fit(X, y),
        "flattened": cf.ForestRegressor(random_state=0).fit(many[0], plateau),
        "chances": cf.ForestRegressor(**common).fit(sites, events, groups=towns),
        "wrapper": cf.ConformalRegressor(pnn, shape="ellipsoid", **common).conformalize(*many),
        "predictions": cf.conformalize(WIND, guess(X), y, X=X, covariance=covariance(X), **common),
        "online": online,
        "bound": cf.ConformalBound(pnn, speed, **common).conformalize(*later),
        "likelihood_ratio": cf.LikelihoodRatio(**common).fit(X, later[0]),
    }


@cache
def edged_models():
    """Models of responses with edges, each with some rows. They hold the classes that the others lack."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(160, 2))
    amounts = np.exp(5 * X[:, 0] + rng.normal(0, 0.3, 160)) * (rng.random(160) < 0.7)
    shares = rng.gamma(2, size=(160, 3)) * (rng.random((160, 3)) < [0.6, 1, 1])
    mixed = np.c_[shares / shares.sum(axis=1, keepdims=True), rng.poisson(3, 160), X[:, 1] ** 2, 9 * X[:, 0]]
    every = cf.Product(cf.Simplex(3), cf.Counts(), cf.Interval(), cf.Circle(360))
    cases = {
        "amounts": (None, amounts),
        "counts": (None, rng.poisson(np.exp(8 * X[:, 0]))),
        "faces": (every, mixed),
    }
    return {
        name: (cf.ConformalForest(on, random_state=0).fit(X, y), X[:9], y[:9])
        for name, (on, y) in cases.items()
    }


@cache
def pooled_model():
    """A model of places that gather in towns, with some rows."""
    rng = np.random.default_rng(0)
    X, towns = rng.uniform(size=(300, 1)), cf.Sphere(2).sample_uniform(25, rng)
    y = cf.Sphere(2).exp(towns[rng.integers(25, size=300)], rng.normal(0, 0.01, (300, 2)))
    return cf.ConformalForest(cf.Sphere(2), random_state=0).fit(X, y), X[:9], y[:9]


def save(model, path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the function, speed, is not inside")
        cf.save(model, path)


def load(path, name):
    return cf.load(path, f=speed) if name == "bound" else cf.load(path)


def answers(model, X, y, strata, *, volumes=True):
    """What each of the model's methods says of some rows."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        if isinstance(model, cf.ConformalBound):
            return {"bound": model.predict_bound(X)}
        if isinstance(model, cf.OnlineConformal):
            model = copy(model).update(X, y)
            return {"level": np.array(model.level_), "volume": model.predict_set(X[:1]).volume()}
        named = {}
        if isinstance(model, cf.ConformalPredictions):
            X, named = guess(X), {"X": X, "covariance": covariance(X)}
        found = {"predict": model.predict(X)}
        if hasattr(model, "predict_set"):
            if model.ranking_.labels if hasattr(model, "ranking_") else model.strata_:
                named["strata"] = strata
            sets = model.predict_set(X, 0.8, **named)
            found |= {"p_value": model.p_value(X, y, **named), "contains": sets.contains(y)}
            return found | ({"volume": sets[:2].volume()} if volumes else {})
        region = getattr(model, "confidence_region", None) or getattr(model, "expectation_region", None)
        return found | ({"variance": region(X[:2]).covariance.diagonal()} if region else {})


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in found.items():
        np.testing.assert_array_equal(values, expected[name], err_msg=name, strict=True)
