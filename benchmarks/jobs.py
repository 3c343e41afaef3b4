"""The jobs that everything.py times at ten times each of their sizes.

A job yields named calls, and may rely on each having run before it yields the next. It learns from so many
`rows`, and answers so many `new` ones. Slow readings take a share of those.
"""

from functools import partial
from itertools import count

import forecasts as winds
import intervals
import numpy as np
import operations
import pandas as pd
import poses as frames
import samples
import tubes
from command_line import FIT, in_this_process
from matplotlib.figure import Figure

import coverfold as cf

SHARES = [0.05, 0.5, 0.95]


def numbers(threads, rows=1000, new=1000, columns=10):
    """Plain numbers, with edges that are learnt or declared."""
    kinds = {
        "skewed": (None, "uneven, skewed noise", np.asarray),
        "mostly zero": (None, "mostly zero", np.asarray),
        "Interval": (cf.Interval(), "steps, heavy tails", lambda y: (y / 6).clip(0, 1)),
        "Counts": (cf.Counts(), "mostly zero", np.ceil),
    }
    for kind, (manifold, problem, response) in kinds.items():
        (X, y), (later, seen) = (
            intervals.table(problem, n, 5 + k, columns) for k, n in enumerate((rows, new))
        )
        y, seen, model = response(y), response(seen), cf.ConformalForest(manifold, **_options(threads))
        quick = cf.ConformalForest(manifold, effort="quick", **_options(threads))
        yield f"{kind}: quick fit", partial(quick.fit, X, y)
        yield f"{kind}: fit", partial(model.fit, X, y)
        yield from _answers(kind, model, later, seen)
        yield f"{kind}: to_frame", model.predict_set(_share(later, 10)).to_frame
    past, today = _write("past", x=X, y=y), _write("today", x=later, y=seen)
    fit = f"fit {past} --response y0 --covariates {_names('x', columns)}"
    yield _command(f"{fit} --effort quick --out quick.model", threads, "--effort quick")
    yield _command(f"{fit} --manifold counts --out full.model", threads, "--manifold counts")
    asked = "--interval --quantiles 0.1 0.9 --above 2"
    yield _command(f"predict full.model {today} {asked} --out out.csv", threads, asked)
    yield _command(f"compare full.model quick.model {past}", threads)


def functions(threads, rows=1000, new=1000):
    """Numbers that follow from real winds, which repeat if there are too few."""
    hours = cf.datasets.load_wind().sample(rows + new, replace=rows + new > 8000, random_state=1)
    X, y = hours.iloc[:, 1:5], hours.iloc[:, 5:].to_numpy(float)
    model = cf.ConformalForest(winds.WIND, periodic={0: 360, 2: 360}, **_options(threads)).fit(
        X[:rows], y[:rows]
    )

    def crosswind(points, runway=40):
        return points[:, 1] * np.sin(np.radians(points[:, 0] - runway))

    def with_a_new_function():
        model.predict_interval(X[:1], of=partial(crosswind, runway=next(runways)))

    later, runways = _share(X[rows:], 10), count(41)
    yield "a function's first call, which integrates the ranked rows", with_a_new_function
    for name, of in ("a name", "speed"), ("a function", crosswind):
        model.predict_interval(X[:1], of=of)
        yield f"predict_interval of {name}, a tenth", partial(model.predict_interval, later, of=of)
        yield f"predict_quantiles of {name}, a tenth", partial(model.predict_quantiles, later, SHARES, of=of)
        yield f"cdf of {name}, a tenth", partial(model.cdf, later, 10, of=of)


def ensembles(threads, rows=1000, new=1000, members=20):
    """Biased members with too little spread, in one and two dimensions, and hypotheses of rotations."""
    rng = np.random.default_rng(5)
    for kind in "skewed, 2D", "two regimes":
        draws = samples.ensemble(kind, rng, rows + new)[1](members + 1)
        x, y = 1 + (draws[:, 1:] + draws[:, 1:].mean(axis=1, keepdims=True)) / 2, draws[:, 0]
        model, later = cf.ConformalPredictions(**_options(threads)), cf.Samples(x[rows:])
        yield f"{kind}: conformalize", partial(model.fit, cf.Samples(x[:rows]), y[:rows])
        yield from _answers(kind, model, later, y[rows:], is_number=y.shape[1] == 1)
        yield f"{kind}: to_frame, a hundredth", model.predict_set(_share(later, 100)).to_frame
    past, today = _write("past", m=x[:rows], y=y[:rows]), _write("today", m=x[rows:])
    yield _command(f"fit {past} --response y0 --members m* --out members.model", threads, "--members")
    yield _command(f"predict members.model {today} --quantiles 0.1 0.9 --out out.csv", threads)
    *guesses, y = samples.hypotheses_of("three, weighted", rng, rows + new)
    guesses, model = cf.Samples(*guesses), cf.ConformalPredictions(cf.Rotations(), **_options(threads))
    yield "hypotheses: conformalize", partial(model.fit, guesses[:rows], y[:rows])
    yield "hypotheses: p_value", partial(model.p_value, guesses[rows:], y[rows:])
    yield "hypotheses: to_frame, a hundredth", model.predict_set(_share(guesses[rows:], 100)).to_frame


def poses(threads, rows=1000, new=1000):
    """A tracker that sometimes flips."""
    predicted, observed, _ = frames.simulate("two modes", rows + new, np.random.default_rng(5))
    later = predicted[rows:]
    for shape in "ellipsoid", "density":
        model = cf.ConformalPredictions(frames.POSES, shape=shape, **_options(threads))
        yield f"{shape}: conformalize", partial(model.fit, predicted[:rows], observed[:rows])
        yield f"{shape}: p_value", partial(model.p_value, later, observed[rows:])
        yield f"{shape}: both radii", partial(frames.both_radii, model, later, None)
        few = model.predict_set(_share(later, 300))
        yield (
            f"{shape}: bounds, 1 in 300",
            partial(few.bounds, lambda points: points[:, 0, 3] + points[:, 0, 1]),
        )
        yield f"{shape}: intervals, 1 in 300", partial(few.intervals, "x")
        yield f"{shape}: to_frame, 1 in 300", few.to_frame
    yield (
        "plot_pose",
        lambda: cf.plots.plot_pose(few[0], Figure().add_subplot(**cf.plots.subplot_kw(few.manifold))),
    )
    for name, points in {
        "truth": observed[:rows],
        "run": predicted[:rows],
        "next": _share(later, 300),
    }.items():
        np.savetxt(
            f"{name}.txt", np.c_[np.arange(len(points)), *cf.Poses.to_quaternions(points, order="xyzw")]
        )
    yield _command("fit truth.txt --estimate run.txt --out pose.model", threads, "--estimate")
    yield _command("predict pose.model next.txt --out out.csv", threads, "on 1 in 300")


def paths(threads, rows=1000, new=1000, steps=6):
    """Tubes around walks in the plane, some of which are far harder than others."""
    rng = np.random.default_rng(5)
    X = rng.random((rows + new, 1))
    y = np.stack([tubes.errors(kind, rng, X, steps) for kind in ("varied", "heavy")], axis=2)
    for shape in "ball", "density":
        model = cf.ConformalPredictions(cf.Paths(cf.Euclidean(2), steps), shape=shape, **_options(threads))
        yield f"{shape}: conformalize", partial(model.fit, 0 * y[:rows], y[:rows], X=X[:rows])
        sets = model.predict_set(0 * y[rows:], X=X[rows:])
        yield f"{shape}: contains", partial(sets.contains, y[rows:])
        yield f"{shape}: at, and to_frame, a hundredth", _share(sets, 100).at(-1).to_frame
        yield f"{shape}: swept, and volume, a hundredth", _share(sets, 100).swept().volume
    yield (
        "density: 20 draws, a tenth",
        partial(model.sample, _share(0 * y[rows:], 10), 20, X=_share(X[rows:], 10)),
    )
    yield "plot_tube", lambda: cf.plots.plot_tube(sets[0], Figure().add_subplot())
    past, today = _write("past", x=X[:rows], y=y[:rows]), _write("today", x=_share(X[rows:], 100))
    variables = f"--manifold euclidean --steps {steps} --covariates x0 --response {_names('y', 2 * steps)}"
    yield _command(f"fit {past} {variables} --out tube.model", threads, "--steps")
    yield _command(f"predict tube.model {today} --out out.csv", threads, "on a hundredth")


def scores(threads, rows=1000, new=1000, columns=10, members=20):
    """Proper scores of ensembles and of models."""
    rng = np.random.default_rng(5)
    y, x = rng.standard_t(3, (new, 3)), rng.standard_t(3, (new, members, 3))
    yield "crps", partial(cf.crps, y[:, 0], x[..., 0], n_jobs=threads)
    yield "energy_score (every pair of members)", partial(cf.energy_score, y, x, n_jobs=threads)
    yield "interval_score", partial(cf.interval_score, y[:, 0], np.sort(x[:, :2, 0]), 0.9)
    yield "rank_histogram", partial(cf.rank_histogram, y[:, 0], x[..., 0])
    yield "compare_scores", partial(cf.compare_scores, dict(zip("abc", rng.random((3, rows)), strict=True)))
    for manifold in cf.Euclidean(), winds.WIND:
        past, later = (
            operations.simulate(manifold, *size) for size in ((rows, columns, 5), (1 + new, columns, 6))
        )
        kinds = (
            cf.ConformalForest(manifold, effort=effort, **_options(threads)) for effort in ("full", "quick")
        )
        models, kind = [model.fit(*past) for model in kinds], type(manifold).__name__
        yield f"{kind}: evaluate", partial(cf.evaluate, models[0], *later)
        yield f"{kind}: compare", partial(cf.compare, models, *later)
        yield f"{kind}: scorer", partial(cf.scorer(), models[0], *later)
        few = (part[: 2 + new // 30] for part in later)
        yield f"{kind}: importance, 1 in 30", partial(cf.importance, models[0], *few, repeats=1)


def forecasts(threads, rows=1500, new=1500, leads=2, series=1):
    """Hourly winds at some stations. `rows` is the length of each one's past."""
    _, y, times = winds.winds(rows + new, series)
    hours = [f"{lead}h" for lead in range(1, leads + 1)]
    every = {"y": y, "time": times, "series": np.arange(series).repeat(rows + new)}
    known = {name: values[times < times[rows]] for name, values in every.items()}
    for effort in "quick", "full":
        model = cf.ConformalForecaster(winds.WIND, hours, effort=effort, **_options(threads))
        yield f"{effort} fit", partial(model.fit, **known)
    yield "forecast", lambda: model.forecast(**every).centres()
    yield "backtest", partial(model.backtest, **every)
    past, now = model.backtest(**every), model.forecast(**every)
    yield "sets, and contains", lambda: [past.sets(lead).contains(y[: len(past)]) for lead in hours]
    yield "tube, and to_frame", lambda: [now.tube(lead).to_frame() for lead in hours]
    yield "cone, and volume", lambda: now.cone().volume()
    yield "20 paths, a hundredth", partial(_share(past, 100).sample, 20, 0)
    yield "plot_forecast", lambda: cf.plots.plot_forecast(now[:1]).figure.clear()
    table = pd.DataFrame({"time": times, "station": every["series"], "dir": y[:, 0], "speed": y[:, 1]})
    table.to_csv("winds.csv", index=False)
    variables = f"{FIT.partition(' --covariates')[0]} --time time --series station --leads {' '.join(hours)}"
    yield _command(f"forecast winds.csv {variables} --effort quick --save f.model --out out.csv", threads)
    yield _command("forecast winds.csv --model f.model --out out.csv", threads, "--model")
    yield _command(f"backtest winds.csv {variables} --effort quick", threads)


def effects(threads, rows=1000, new=1000, columns=10):
    """Average effects, on independent rows and on rows in groups or in time."""
    (X, y), (later, _) = (intervals.table("steps, heavy tails", n, 5, columns) for n in (rows, new))
    order, model = np.arange(rows), cf.ForestRegressor(**_options(threads))
    for kind, given in {
        "": {},
        " with groups": {"groups": order // 10},
        " with time": {"time": order},
    }.items():
        yield f"fit{kind}", partial(model.fit, X, y, **given)
        yield (
            f"partial_dependence{kind}, and contrast",
            lambda: model.partial_dependence(later, {2: [0.2, 0.8]}).contrast([-1, 1]),
        )
    past, at = _write("past", x=X, y=y, g=order // 10), _write("at", x=later[:10])
    variables = f"--manifold euclidean --response y0 --covariates {_names('x', columns)}"
    yield _command(f"mean {past} {variables} --groups g0 --at {at}", threads, "--groups")


JOBS = numbers, functions, ensembles, poses, paths, scores, forecasts, effects


def _answers(kind, model, X, y, *, is_number=True):
    yield f"{kind}: p_value", partial(model.p_value, X, y)
    yield f"{kind}: log_density", partial(model.log_density, X, y)
    yield f"{kind}: 100 draws", partial(model.sample, X, 100)
    if is_number:
        yield f"{kind}: predict_interval", partial(model.predict_interval, X)
        yield f"{kind}: predict_quantiles", partial(model.predict_quantiles, X, SHARES)
        yield f"{kind}: cdf", partial(model.cdf, X, y)


def _options(threads):
    return {"random_state": 0, "n_jobs": threads}


def _share(rows, parts):
    return rows[: max(1, len(rows) // parts)]


def _names(stem, columns):
    return " ".join(f"{stem}{j}" for j in range(columns))


def _write(name, **arrays):
    """A CSV file, whose columns are numbered after the names of the arrays."""
    parts = [
        pd.DataFrame(values.reshape(len(values), -1)).add_prefix(stem) for stem, values in arrays.items()
    ]
    pd.concat(parts, axis=1).to_csv(f"{name}.csv", index=False, float_format="%.6g")
    return f"{name}.csv"


def _command(line, threads, note=""):
    return f"coverfold {line.split()[0]} {note}".strip(), partial(in_this_process, f"{line} --jobs {threads}")
