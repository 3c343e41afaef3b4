"""Time every public operation, through the library and the command line, and flag what grows too fast.

    python benchmarks/everything.py [--only SECTION...] [--quick] [--processor-time]

In `geometry`, `peers` and `models`, each operation climbs from 1 to 100,000 rows by factors of ten, and stops
before a run would pass its cap. A time marked ~ is extended in a line from the most rows that ran, which
flatters a quadratic peer. Growth is from a tenth of those rows, and memory is the peak that Python and NumPy
allocate. `--patience 10` makes every cap ten times as long.

`jobs` stands for all the sections that follow `high`. Each is timed at a usual size, with one new row, and
with ten times its rows, new rows, columns, members, steps, leads or series.
"""

import argparse
import contextlib
import inspect
import os
import sys
import tempfile
import warnings
from pathlib import Path
from statistics import geometric_mean

import command_line
import jobs
import numpy as np
import operations
import timing
from threadpoolctl import threadpool_limits
from timing import best_time, clock, print_table, traced_megabytes

import coverfold as cf

LADDER = [10**power for power in range(6)]
SHOWN = [1, 1000, 100_000]
LIMITS = {"time": 15, "memory": 12}  # On the growth with ten times the work


def climb(prepare, cap, least, most, *, trace=False):
    """Seconds by rows, and megabytes if they are traced. The run that is traced also warms the caches."""
    times, peaks = {}, {}
    for n in (n for n in LADDER if least <= n <= most):
        work = prepare(n)
        if n == 1:
            work()  # Loads the kernels.
        if trace:
            peaks[n] = traced_megabytes(work)
        times[n] = best_time(work, budget=0.02, most=30)
        # One row's time is mostly the call's own, and says little of ten.
        following = times[n] + 10 * (times[n] - times.get(n // 10, 0.9 * times[n] if n == 1 else 0))
        if following > cap and (trace or n >= 1000):  # A peer is always compared at 1,000 rows.
            break
    return times, peaks


def seconds_at(times, n):
    """Measured, or extended from the last two rungs if the cost of a call no longer hides that of rows."""
    most = max(times)
    if n > most and times[most] > 3 * (before := times.get(most // 10, np.inf)):
        return times[most] + (times[most] - before) * (n - most) / (0.9 * most)
    return times.get(n)


def measure(operation, patience):
    """One row of the table."""
    cap, least = operation.cap * patience, operation.least
    times, peaks = climb(operation.prepare, cap, least, operation.most, trace=True)
    most, rivals, missing = max(times), {}, []
    for name, prepare in operation.peers.items():
        try:
            rivals[name] = climb(prepare, max(cap, 0.3), least, most)[0]
        except ImportError:
            missing.append(f"{name} is not installed")
    row = {"manifold": operations.label(operation.manifold), "operation": operation.name}
    for n in SHOWN:
        ours = n <= operation.most and seconds_at(times, n)
        row[f"ms at {n:,}"] = "~" * (n > most) + f"{float(f'{1e3 * ours:.3g}'):,.9g}" if ours else ""
    row |= {"most rows": most, "their ms": 1e3 * times[most], "peak MB": peaks[most]}
    for what, costs in ("time", times), ("memory", peaks):
        row[f"{what} ×"] = costs[most] / costs[most // 10] if most > least else ""
    growths = [own[most] / own[most // 10] for own in rivals.values() if most in own and most > least]
    row["peer's time ×"], fastest = max(growths, default=""), []
    for n in SHOWN:
        ours, known = seconds_at(times, n), [(seconds_at(own, n), name) for name, own in rivals.items()]
        theirs, name = min((pair for pair in known if pair[0]), default=(None, None))
        row[f"gain at {n:,}"] = theirs / ours if theirs and ours else ""
        fastest += [name + "~" * (max(rivals[name]) < most)] if name and n > 1 else []
    return row | {"peer": ", ".join(dict.fromkeys(fastest + missing))}


def tenfold(job, threads, faults, *, quick):
    """A row for each of a job's operations. What grows too fast is added to `faults`."""
    sizes = {
        name: size.default for name, size in inspect.signature(job).parameters.items() if name != "threads"
    }
    sizes |= {axis: sizes[axis] // (3 if quick else 1) for axis in ("rows", "new")}

    def costs(**changed):
        found = {}
        for name, work in job(threads, **sizes | changed):
            found[name] = {} if quick and changed else {"memory": traced_megabytes(work)}
            found[name]["time"] = best_time(work, budget=0.05)
        return found

    usual, single = costs(), costs(new=1)
    larger = {axis: costs(**{axis: 10 * size}) for axis, size in sizes.items()}
    for name, own in usual.items():
        row = {
            "operation": name,
            f"ms at {sizes['rows']:,} rows": 1e3 * own["time"],
            "peak MB": own["memory"],
        }
        row["ms with one new row"] = 1e3 * single[name]["time"]
        for axis, found in larger.items():
            growth = {what: cost / own[what] for what, cost in found[name].items()}
            row[f"time × at {10 * sizes[axis]:,} {axis}"] = growth["time"]
            faults += [
                f"{job.__name__}, {name}: {growth[what]:.1f} times the {what} for ten times the {axis}"
                for what in growth
                if growth[what] > LIMITS[what]
            ]
        yield row


def start(threads):
    """New processes: what a newcomer waits for, and what each command costs with its imports.

    Times include the start of the small process that watches memory.
    """

    def run(what, *arguments):
        seconds, peak = command_line.python("-c", command_line.WATCH, sys.executable, *arguments)
        return {"in a new process": what, "seconds": seconds, "peak MB": float(peak)}

    yield run("import coverfold (under 0.3)", "-c", "import coverfold")
    distance = "import coverfold as cf; cf.Sphere(2).distance([1, 0, 0], [0, 1, 0])"
    usual = os.environ.copy()
    for what, arguments in (("one distance", ["-c", distance]), ("demo", ["-m", "coverfold", "demo"])):
        os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=Path.cwd())
        yield run(f"{what}, in a new install", *arguments)
        yield run(f"{what}, again", *arguments)
    os.environ.clear()
    os.environ.update(usual)
    file = command_line.write_winds(1000)
    for line in (
        f"fit {file} {command_line.FIT} --out wind.model",
        f"predict wind.model {file} --out sets.csv",
        f"check wind.model {command_line.write_winds(1000, seed=1)} --report page.html",
        f"mean {file} {command_line.FIT} --at {command_line.write_winds(20)}",
    ):
        yield run(f"{line.split()[0]}, 1,000 winds", "-m", "coverfold", *line.split(), "--jobs", threads)


def high_dimensions(threads, learning=1500, ranked=500, new=2000, measured=4):
    """The default sets against a ball about the same predictions, ranked on the same rows."""
    for manifold, columns in (cf.Sphere(50), 5), (cf.SPD(10), 5), (cf.Stiefel(10, 3), 5), (cf.Sphere(2), 200):
        X, y = operations.simulate(manifold, learning + ranked + new, columns)
        train, rank, test = zip(*(np.split(a, [learning, learning + ranked]) for a in (X, y)), strict=True)
        forest = cf.ConformalForest(manifold, calibration_size=0, random_state=0, n_jobs=threads)
        fitting = best_time(lambda: forest.fit(*train), most=1)  # noqa: B023
        ball = cf.ConformalRegressor(forest.conformalize(*rank), shape="ball", n_jobs=threads)
        ours, balls = (model.predict_set(test[0]) for model in (forest, ball.conformalize(*rank)))
        # Rows evenly spread from easy to hard, since a few at random would mostly measure their luck.
        count = measured * (50 if manifold.dim == 2 else 4)
        rows = np.argsort(test[0][:, 0])[new // count // 2 :: new // count]
        began, logs = clock(), ours[rows].log_volume()
        seconds, ball_logs = clock() - began, balls[rows[:measured]].log_volume()
        yield {
            "manifold": operations.label(manifold),
            "covariates": columns,
            "fit, s": fitting,
            "volume, ms a row": 1e3 * seconds / len(rows),
            "coverage at 0.9": ours.contains(test[1]).mean(),
            "the ball's": balls.contains(test[1]).mean(),
            "standard error": np.sqrt(0.09 / ranked + 0.09 / new),
            "root of volume over the ball's (at most 1.02)": np.mean(np.exp(logs / manifold.dim))
            / np.mean(np.exp(ball_logs / manifold.dim)),
        }


def summarise(rows):
    def gains(part):
        return [(row, n, row[f"gain at {n:,}"]) for row in part for n in SHOWN[1:] if row[f"gain at {n:,}"]]

    for peers, part in ("any peer", rows), ("a library", [row for row in rows if row["peer"][:5] != "NumPy"]):
        if found := [gain for *_, gain in gains(part)]:
            print(f"Gain on {peers}, geometric mean of {len(found)}: {geometric_mean(found):.2f}×")
    faults = {"Slower than its peer": [(row, f"{g:.2f}× at {n:,}") for row, n, g in gains(rows) if g < 1]}
    for what, limit in LIMITS.items():
        faults[f"Over {limit} times the {what} for ten times the rows"] = [
            (row, f"{row[f'{what} ×']:.1f}×{_beside(row, what)} up to {row['most rows']:,}")
            for row in rows
            if (row[f"{what} ×"] or 0) > limit
        ]
    for title, found in faults.items():
        print(f"\n{title}: {len(found)}")
        for row, words in found:
            print(f"- {row['manifold']} {row['operation']}: {words} rows")


def _beside(row, what):
    theirs = row.get(f"peer's {what} ×")
    return f" (a peer's {theirs:.1f}×)" if theirs else ""


def main():
    timed = {
        "geometry": operations.of_geometry,
        "peers": operations.with_peers,
        "models": operations.of_models,
    }
    named = {job.__name__: job for job in jobs.JOBS}
    sections = ["start", *timed, "high", *named]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=[*sections, "jobs"], default=sections)
    parser.add_argument("--manifold", default="", help="in geometry and models, those that start with this")
    parser.add_argument("--patience", type=float, default=1, help="multiplies every cap")
    parser.add_argument(
        "--quick", action="store_true", help="less patience, small jobs, and models of winds alone"
    )
    parser.add_argument("--processor-time", action="store_true", help="in place of the time on the wall")
    options, rows, faults = parser.parse_args(), [], []
    timing.PROCESSOR_TIME, patience = options.processor_time, options.patience / (10 if options.quick else 1)
    warnings.simplefilter("ignore")  # Of too few rows, which is what the first rungs have.

    def table(section):
        if section in named:
            yield from tenfold(named[section], options.threads, faults, quick=options.quick)
        elif section in timed:
            only = options.manifold or "Cylinder" * (options.quick and section == "models")
            for operation in timed[section](options.threads, only):
                rows.append(measure(operation, patience))
                yield rows[-1]
        else:
            yield from (start if section == "start" else high_dimensions)(options.threads)

    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        threadpool_limits(options.threads),
    ):
        for section in (each for name in options.only for each in (named if name == "jobs" else [name])):
            began = clock()
            print(f"## {section}\n")
            print_table(table(section))
            print(f"\nThis took {clock() - began:.0f} s.\n")
    print("## summary\n")
    if rows:
        summarise(rows)
    print(f"\nJobs that grow too fast: {len(faults)}", *faults, sep="\n- ")


if __name__ == "__main__":
    main()
