"""The operations that everything.py times, with their inputs and peers."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from operator import attrgetter, methodcaller

import confidence_regions
import intervals
import numpy as np
import pandas as pd
import prediction_sets
from command_line import in_this_process
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.neighbors import KernelDensity

import coverfold as cf

TRAINING = 1000
FLAGS = {  # One manifold of each kind, as the command line names it.
    cf.Cylinder(360): "cylinder --period 360",
    cf.Euclidean(3): "euclidean",
    cf.Circle(360): "circle --period 360",
    cf.Torus(2, 360): "torus --period 360",
    cf.Sphere(2): "sphere",
    cf.Rotations(): "rotations",
    cf.Stiefel(3, 2): "stiefel --vectors 2",
    cf.Grassmann(3, 1): "axis",
    cf.SPD(3): "spd",
    cf.Simplex(3): "simplex",
    cf.Poses(): "pose",
    cf.Product(cf.Sphere(2), cf.Euclidean(1)): None,
}


@dataclass
class Operation:
    """`prepare(n)` returns the call to time on n rows, and so does each of the `peers`."""

    manifold: cf.Manifold
    name: str
    prepare: Callable
    peers: dict = field(default_factory=dict)
    cap: float = 0.15  # Seconds for one call
    least: int = 1
    most: int = 100_000


def label(manifold):
    return re.sub(r"\w+=|, centred=False|, percent=False|\.0\b", "", repr(manifold))


def simulate(manifold, rows, columns=5, seed=0):
    """Responses whose centre follows five covariates, and whose spread follows the first."""
    fixed, rng = np.random.default_rng(manifold.dim), np.random.default_rng([seed, rows])
    width = len(manifold.embedding_scale(np.ones((1, *manifold.shape))))
    base = manifold.project(fixed.uniform(0.8, 1.6, width) if width < 4 else fixed.standard_normal(width) / 3)
    X, size = rng.uniform(-1, 1, (rows, columns)), 0.2 / np.sqrt(manifold.dim)
    centres = manifold.exp(base, np.sin(2 * X[:, :5]) @ fixed.normal(0, size, (5, manifold.dim)))
    return X, manifold.exp(centres, rng.normal(0, size, (rows, manifold.dim)) * (1 + X[:, :1] / 3))


def on(work, inputs):
    """A `prepare` that calls `work` on `inputs(n)`."""
    return lambda n: partial(work, *inputs(n))


def of_geometry(_threads, prefix):
    import geometry

    for manifold in (manifold for manifold in geometry.MANIFOLDS if repr(manifold).startswith(prefix)):
        arguments = cache(partial(geometry.arguments, manifold))
        for name in arguments(1):
            inputs = partial(lambda every, name, n: every(n)[name], arguments, name)
            peers = {peer: on(work, inputs) for peer, work in geometry.peers(manifold, name).items()}
            yield Operation(manifold, name, on(getattr(manifold, name), inputs), peers, cap=0.3)


def with_peers(threads, _prefix):
    """Whole jobs that another library, or a few lines of NumPy, can do too."""
    winds, numbers, sphere = cf.Cylinder(360), cf.Euclidean(), cf.Sphere(2)

    def compared(manifold, name, inputs, ours, peers, **limits):
        return Operation(
            manifold, name, on(ours, inputs), {k: on(f, inputs) for k, f in peers.items()}, **limits
        )

    def wind_job(n):
        return *prediction_sets.winds(n, 2), *prediction_sets.winds(n // 10, 3), threads

    def mean_job(n):
        return *simulate(numbers, n), np.random.default_rng(0).uniform(-0.6, 0.6, (20, 5)), threads

    def halves(manifold, columns):
        return lambda n: [a for seed in (0, 1) for a in _first(simulate(manifold, n, seed=seed), columns)]

    def ball(x, y, x_new, y_new):
        return cf.conformalize(None, x[:, 0], y, shape="ball").predict_set(x_new[:, 0]).contains(y_new)

    def plain_ball(x, y, x_new, y_new):
        return abs(y_new - x_new[:, 0]) <= np.sort(abs(y - x[:, 0]))[int(np.ceil(0.9 * (len(y) + 1))) - 1]

    def partition(x, y, x_new, y_new):
        model = cf.ConformalPartition(sphere, bins=[np.linspace(-1, 1, 5)], bandwidth=0.1, n_jobs=threads)
        return model.fit(x, y).predict_set(x_new).contains(y_new)

    def kernel_density(x, y, x_new, y_new):
        for cell in range(-2, 2):
            own, new = y[x[:, 0] // 0.5 == cell], y_new[x_new[:, 0] // 0.5 == cell]
            density = KernelDensity(bandwidth=0.1).fit(own)
            _ = density.score_samples(new) >= np.quantile(density.score_samples(own), 0.1)

    def neighbours(x, y, x_new, _):
        return cf.PNNRegressor(5, n_jobs=threads).fit(x, y).predict(x_new[:20])

    def plain_neighbours(x, y, x_new, _):
        for query in x_new[:20]:
            gaps, voters = x - query, []
            for row in np.argsort(abs(gaps).sum(axis=1)):
                others = gaps[voters]
                if ((others * gaps[row] >= 0) & (abs(others) <= abs(gaps[row]))).all(axis=1).sum() < 5:
                    voters.append(row)
            y[voters].mean()

    def interval_job(n):
        return *intervals.table("steps, heavy tails", n, 2), intervals.table("even noise", n, 3)[0], threads

    def quantile_regression(X, y, new, threads):
        return intervals.mapie(X, y, new, threads, ranked=min(len(X) // 5, int(9 * len(X) ** 0.5)))

    forests = {"MAPIE": prediction_sets.mapie, "quantile-forest": prediction_sets.quantile_forest}
    for job in (prediction_sets.ours, *forests.values()):  # Imports, before a run that is timed only once.
        with contextlib.suppress(ImportError):
            job(*wind_job(400))
    confidence_regions.coverfold(*mean_job(400))
    name = "ConformalForest: fit, and test a tenth as many"
    yield compared(winds, name, wind_job, prediction_sets.ours, forests, cap=40, least=1000)
    name, peers = "A quick ConformalForest: fit, and as many intervals", {"MAPIE": quantile_regression}
    yield compared(numbers, name, interval_job, intervals.ours, peers, cap=5, least=1000)
    name, peers = "ForestRegressor: fit, and 20 intervals", {"econml": confidence_regions.econml}
    yield compared(numbers, name, mean_job, confidence_regions.coverfold, peers, cap=15, least=1000)
    name, peers = "ConformalPartition: fit, and test as many", {"KernelDensity": kernel_density}
    yield compared(sphere, name, halves(sphere, 1), partition, peers, cap=5, least=100)
    name, peers = "conformalize a ball, and test as many", {"NumPy": plain_ball}
    yield compared(numbers, name, halves(numbers, 1), ball, peers, cap=0.5, least=100)
    name, peers = "PNNRegressor: fit, and 20 means", {"NumPy": plain_neighbours}
    yield compared(numbers, name, halves(numbers, 2), neighbours, peers, cap=0.9, least=100)


def of_models(threads, prefix):
    for manifold in (manifold for manifold in FLAGS if repr(manifold).startswith(prefix)):
        yield from _of_estimators(manifold, threads)
        if FLAGS[manifold]:
            yield from _of_commands(manifold, threads)


def _of_estimators(manifold, threads):
    """Fits, and then answers from models of 1,000 rows. What no manifold changes is timed on winds alone."""
    rows, is_wind = cache(partial(simulate, manifold)), isinstance(manifold, cf.Cylinder)
    options, training = {"random_state": 0, "n_jobs": threads}, simulate(manifold, TRAINING, seed=1)

    def answer(name, work, **limits):
        return Operation(manifold, name, on(work, rows), **limits)

    def fit(name, work):
        return answer(name, work, least=TRAINING, cap=10 if is_wind else 1)

    def size(points):
        return manifold.embed(points)[:, -1]

    kinds = cf.ConformalForest, cf.ConformalPartition, cf.ForestRegressor, cf.PNNRegressor
    models = forest, partition, regressor, neighbours = [kind(manifold=manifold, **options) for kind in kinds]
    for model in models:
        name = type(model).__name__
        yield Operation(manifold, f"{name}.predict", on(model.fit(*training).predict, lambda n: rows(n)[:1]))
        yield fit(f"{name}.fit", clone(model).fit)
    for shape in ("ball", "ellipsoid", "density")[: 3 if is_wind else 2]:
        models.append(cf.ConformalRegressor(forest, shape=shape, **options).conformalize(*rows(TRAINING)))
        yield fit(f"ConformalRegressor({shape}).conformalize", clone(models[-1]).conformalize)
    for model in forest, partition, *models[4:]:
        name = type(model).__name__ + (f"({model.shape})" if hasattr(model, "shape") else "")
        yield answer(f"{name}.p_value", model.p_value)
        yield answer(f"{name}: contains", lambda X, y, model=model: model.predict_set(X).contains(y))
        if model is not forest and manifold.dim <= 3:
            yield answer(f"{name}: volume", lambda X, _, model=model: model.predict_set(X).volume())
    readings = {name: methodcaller(name) for name in ("volume", "to_frame", "radius", "pieces")}
    readings |= {"bounds": methodcaller("bounds", size), "sample": methodcaller("sample", 100, 0)}
    if is_wind:
        readings |= {name: methodcaller(name) for name in ("arcs", "intervals", "share")}
        readings |= {name: attrgetter(name) for name in ("centre", "is_whole", "holds_calm")}
    if manifold == cf.Sphere(2):
        readings["to_geojson"] = methodcaller("to_geojson")
    for name, read in readings.items():
        work = partial(lambda read, X, _: read(forest.predict_set(X)), read)
        cap = (4 if is_wind else 0.8) if name in ("volume", "to_frame") else 0.15
        yield answer(f"ConformalForest: {name}", work, cap=cap)
    yield answer("ConformalForest.log_density", forest.log_density)
    yield answer("ForestRegressor: band", lambda X, _: regressor.confidence_region(X).band(), most=100)
    yield answer("PNNRegressor: band", lambda X, _: neighbours.expectation_region(X).band(), most=100)
    yield answer("plot_set", lambda X, _: _draw(forest.predict_set(X)[0]), most=1)
    if not is_wind:
        return
    bound = cf.ConformalBound(forest, size, **options).conformalize(*rows(200))
    ratio = cf.LikelihoodRatio(random_state=0).fit(training[0], training[0] / 2)
    yield answer("ConformalForest.sample", lambda X, _: forest.sample(X, 100))
    yield answer("ConformalForest.probability", lambda X, _: forest.probability(X, lambda y: size(y) > 1))
    yield answer("ConformalPartition.density", partition.density)
    yield answer("ForestRegressor.weights", lambda X, _: regressor.weights(X))
    yield answer("PNNRegressor.weights", lambda X, _: neighbours.weights(X))
    yield answer("ConformalBound.conformalize", clone(bound).conformalize, least=10, cap=0.5)
    yield answer("ConformalBound.predict_bound", lambda X, _: bound.predict_bound(X))
    yield fit("LikelihoodRatio.fit", lambda X, _: clone(ratio).fit(X, X / 2))
    yield answer("LikelihoodRatio.predict", lambda X, _: ratio.predict(X))
    yield answer("OnlineConformal: sets, update", partial(_run_online, forest), cap=0.5)
    yield fit("evaluate", partial(cf.evaluate, forest))
    yield answer("save", lambda *_: cf.save(forest, "saved.model"), most=1)
    yield answer("load", lambda *_: cf.load("saved.model"), most=1)


def _of_commands(manifold, threads):
    """The commands, from file to file, in this process: the `start` section has the cost of a new one."""
    is_wind = isinstance(manifold, cf.Cylinder)

    @cache
    def file(n):
        X, y = simulate(manifold, n)
        y = cf.SPD.to_upper_triangle(y) if isinstance(manifold, cf.SPD) else y
        y = y.swapaxes(1, 2) if isinstance(manifold, cf.Stiefel) else y
        frame = pd.DataFrame(X).add_prefix("x").join(pd.DataFrame(y.reshape(n, -1)).add_prefix("y"))
        frame.to_csv(f"{n}.csv", index=False, float_format="%.6g")
        return f"{n}.csv"

    def run(line, path):
        in_this_process(f"{line.format(path)} --jobs {threads}")

    names = " ".join(pd.read_csv(file(1))).replace(" y0", " --response y0")
    variables = f"--manifold {FLAGS[manifold]} --covariates {names}"
    for line, least in (
        (f"fit {{0}} {variables} --out {{0}}.model", TRAINING),
        (f"predict {TRAINING}.csv.model {{}} --out sets.csv", 1),
        (f"check {TRAINING}.csv.model {{}}", 100 if is_wind else 10),
        (f"mean {{}} {variables} --at {file(10)}", TRAINING),
    ):
        prepare = on(partial(run, line), lambda n: [file(n)])
        yield Operation(
            manifold, f"coverfold {line.split()[0]}", prepare, cap=10 if is_wind else 1, least=least
        )


def _first(rows, columns):
    return rows[0][:, :columns], rows[1]


def _draw(region):
    figure = Figure()
    cf.plots.plot_set(region, figure.add_subplot(**cf.plots.subplot_kw(region.manifold)))


def _run_online(model, X, y):
    online = cf.OnlineConformal(model)
    online.predict_set(X)
    online.update(X, y)
