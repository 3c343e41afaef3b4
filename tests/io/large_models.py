"""Models with rows enough, and queries varied enough, that every constant they store shows in an answer."""

import warnings
from copy import copy

import numpy as np

import coverfold as cf
from tests.io.models import speed

WIND = cf.Cylinder(period=360)
QUERIES = 150


def winds(rows, rng):
    """Calms, and winds in narrow bands that only kernels can follow. Their spread varies a hundredfold."""
    X = rng.random((rows, 2))
    spread = 0.02 * 100 ** X[:, 1]
    direction = 90 * X[:, 0] + 25 * rng.integers(14, size=rows) + 3 * spread * rng.normal(size=rows)
    speeds = abs(5 + 3 * X[:, 0] + spread * rng.normal(size=rows)) * (rng.random(rows) > 0.2 * X[:, 0])
    return X, np.c_[direction % 360, speeds]


def bands(rows, rng):
    """The same in still finer clumps, with idle columns that give a row many neighbours."""
    X, y = winds(rows, rng)
    y[:, 0] = (25 * rng.integers(14, size=rows) + rng.normal(size=rows)) % 360
    return np.c_[X, rng.random((rows, 2))], y


def zigzag(rows, rng):
    """Two lines too crooked for networks, so that near kernels weigh much more than far ones."""
    X = rng.random((rows, 1))
    return X, np.sin(40 * X[:, 0]) * rng.choice([-1, 1], rows) + 0.02 * rng.normal(size=rows)


def levels(rows, rng):
    """Few-valued covariates, which leave huge leaves."""
    X = rng.integers(2, size=(rows, 2)).astype(float)
    return X, np.c_[360 * rng.random(rows), (1 + 3 * X[:, 0]) * rng.gamma(3, size=rows)]


def vectors(rows, rng):
    """Too many outputs for their correlations to vary."""
    X = rng.random((rows, 2))
    return X, X[:, :1] + np.exp(2 * X[:, 1:] * np.linspace(-1, 1, 7)) * rng.normal(size=(rows, 7))


def curves(rows, rng):
    """A jump, and curves of falling size along many axes."""
    X = rng.random((rows, 8))
    mean = 3 * (X[:, 0] > 0.5) + np.sin(5 * X[:, 1:]) @ np.linspace(1, 0.6, 7) + np.sin(9 * X[:, 1] * X[:, 2])
    return X, mean + 0.1 * rng.normal(size=rows)


def slight(rows, rng):
    """Curves along two axes, of which one only just counts as steep."""
    X = rng.random((rows, 2))
    return X, np.sin(5 * X) @ [1, 0.094] + 0.002 * rng.normal(size=rows)


def plateau(rows, rng):
    X = rng.random((rows, 2))
    return X, 5 * (np.hypot(*(X - 0.5).T) < 0.3) + 0.3 * rng.normal(size=rows)


def events(rows, rng):
    """Mostly zeros, so that voters often agree."""
    X = rng.random((rows, 1))
    return X, (X[:, 0] > 0.6) * rng.normal(size=rows)


def wide(rows, rng):
    """Columns enough for a digest, and a few wild responses."""
    X = rng.normal(size=(rows, 40))
    return X, X.mean(axis=1) + np.exp(X[:, 0] / 2) * rng.normal(size=rows) + 500 * (np.arange(rows) < 3)


def large_models():
    """Each model, with the rows that it is asked about. Some lie outside the data, or far outside."""
    rng, seeded = np.random.default_rng(0), {"random_state": 0}
    pnn = cf.PNNRegressor(manifold=WIND).fit(*winds(100, rng))
    forest = cf.ConformalForest(WIND, **seeded).fit(*bands(900, rng))
    ball = cf.ConformalRegressor(pnn, shape="ball").conformalize(*winds(400, rng))
    plain = cf.PNNRegressor().fit(*vectors(100, rng))
    small = cf.ConformalForest(WIND, **seeded).fit(*winds(80, rng))
    models = {
        "forest": (forest, bands),
        "zigzag": (cf.ConformalForest(**seeded).fit(*zigzag(400, rng)), zigzag),
        "density": (cf.ConformalRegressor(plain, **seeded).conformalize(*vectors(300, rng)), vectors),
        "ellipsoid": (
            cf.ConformalRegressor(plain, shape="ellipsoid", **seeded).conformalize(*vectors(600, rng)),
            vectors,
        ),
        "ball": (ball, winds),
        "partition": (cf.ConformalPartition(WIND, **seeded).fit(*winds(600, rng)), winds),
        "online": (cf.OnlineConformal(ball).update(*winds(60, rng)), winds),
        "bound": (cf.ConformalBound(pnn, speed, **seeded).conformalize(*winds(1500, rng)), winds),
        "bound_levels": (cf.ConformalBound(pnn, speed, **seeded).conformalize(*levels(1600, rng)), levels),
        "bound_density": (cf.ConformalBound(small, speed).conformalize(*winds(100, rng)), winds),
        "curves": (cf.ForestRegressor(**seeded).fit(*curves(600, rng)), curves),
        "plateau": (cf.ForestRegressor(**seeded).fit(*plateau(400, rng)), plateau),
        "slight": (cf.ForestRegressor(**seeded).fit(*slight(150, np.random.default_rng(0))), slight),
        "pnn": (cf.PNNRegressor(1).fit(*events(200, rng)), events),
        "ratio": (cf.LikelihoodRatio(**seeded).fit(rng.random((500, 2)), rng.beta(3, 3, (500, 2))), winds),
        "wide": (cf.ConformalForest(**seeded).fit(*wide(200, rng)), wide),
    }
    for name, (model, draw) in models.items():
        X, y = draw(QUERIES, rng)
        X[:10] *= 1.5
        if name in ("forest", "zigzag", "density"):
            X[10:30] = rng.choice([-1, 1], X[10:30].shape) * 10 ** rng.uniform(0, 30, X[10:30].shape)
        if name == "curves":
            X[10:30, 0] = np.linspace(0.495, 0.505, 20)  # Across the jump
        yield name, model, X, y


def fine_answers(model, X, y):
    """Answers that move smoothly with the model's numbers, as p-values and membership do not."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        if isinstance(model, cf.ConformalBound):
            return {"bound": model.predict_bound(X)}
        if isinstance(model, cf.OnlineConformal):
            model = copy(model)
            levels = [model.update(X[i : i + 10], y[i : i + 10]).level_ for i in range(0, len(X), 10)]
            return {"steps": 1000 * np.diff(levels), "p_value": model.p_value(X, y)}
        found = {"predict": model.predict(X)}
        if hasattr(model, "predict_set"):
            margins = [one.margin(point) for one, point in zip(model.predict_set(X), y, strict=True)]
            return found | {"margin": np.ravel(margins)}
        if region := getattr(model, "confidence_region", None) or getattr(model, "expectation_region", None):
            region = region(X)
            contrasts = region.contrast(np.diff(np.eye(len(X))[np.argsort(X[:, 0])], axis=0))
            found |= {"errors": region.standard_errors, "contrasts": contrasts.standard_errors}
        return found
