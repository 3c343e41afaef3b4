"""The scores of ensembles and intervals, beside the faster of scoringrules' NumPy and Numba backends."""

import argparse
from functools import partial

import numpy as np
import scoringrules as sr
from timing import best_time, print_table

import coverfold as cf

MOST_PAIRS = 5e7  # The NumPy backend holds every pair of members at once.


def cases(size, threads):
    """Each case's name, our call, theirs, and the numbers that their NumPy backend would hold."""
    rng = np.random.default_rng(0)
    for members in (10, 50, 1000):
        rows = size // members
        y, x, w = rng.normal(size=rows), rng.normal(size=(rows, members)), rng.random((rows, members))
        name, ours = f"CRPS, {rows:,} × {members}", partial(cf.crps, y, x, n_jobs=threads)
        yield name, ours, partial(sr.crps_ensemble, y, x), 0
        if members == 50:
            yield (
                f"{name}, fair",
                partial(ours, fair=True),
                partial(sr.crps_ensemble, y, x, estimator="pwm"),
                0,
            )
            yield f"{name}, weighted", partial(ours, weights=w), partial(sr.crps_ensemble, y, x, ens_w=w), 0
    for members, dim in ((10, 2), (50, 3), (500, 3), (20, 100)):
        rows = 4 * size // (members**2 * dim) + 1
        y, x = rng.normal(size=(rows, dim)), rng.normal(size=(rows, members, dim))
        ours, theirs = partial(cf.energy_score, y, x, n_jobs=threads), partial(sr.es_ensemble, y, x)
        yield f"Energy, {rows:,} × {members} × {dim}", ours, theirs, x.size * members
    y, ends = rng.normal(size=size), np.sort(rng.normal(size=(size, 2)))
    theirs = partial(sr.interval_score, y, *ends.T.copy(), 0.1)
    yield f"Interval, {size:,}", partial(cf.interval_score, y, ends, 0.9), theirs, 0


def timings(size, threads):
    for name, ours, theirs, held in cases(size, threads):
        backends = ["numba", "numpy"][: 1 + (held < MOST_PAIRS)]
        for backend in backends:  # This compiles both.
            np.testing.assert_allclose(ours(), theirs(backend=backend), rtol=1e-8, atol=1e-10)
        own = best_time(ours)
        other, backend = min((best_time(partial(theirs, backend=each)), each) for each in backends)
        yield {
            "score": name,
            "ours, ms": 1e3 * own,
            "scoringrules, ms": 1e3 * other,
            "its backend": backend,
            "times faster": other / own,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=-1)
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    print_table(timings(200_000 if arguments.quick else 4_000_000, arguments.threads))
