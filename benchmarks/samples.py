"""Sets from ensembles and hypotheses, beside the truth, fitted EMOS and the best union of balls.

python benchmarks/samples.py [ensembles] [hypotheses] [timings] [--seeds N] [--only NAME...]
"""

import argparse
import time

import numpy as np
from scipy import optimize, stats
from scipy.spatial.transform import Rotation

import coverfold as cf

ROWS, NEW_ROWS, LEVEL = 1000, 1000, 0.9


def two_modes(rng, n):
    return (rng.choice([-1, 1], n) + 0.35 * rng.normal(size=n)) / 1.06


ERRORS = {  # Each has mean 0 and variance about 1.
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: (rng.gamma(2, size=n) - 2) / 2**0.5,
    "two modes": two_modes,
    "heavy tails": lambda rng, n: rng.standard_t(3, n) / 3**0.5,
    "lognormal": lambda rng, n: (np.exp(0.8 * rng.normal(size=n)) - 1.377) / 1.304,
}


def ensemble(name, rng, n):
    """Members `(n, 20, dim)`, and a function that draws `(n, k, dim)` true responses."""
    dim = 2 if name.endswith("2D") else 1
    state, spread = rng.normal(10, 5, (n, 1, dim)), np.exp(rng.normal(0, 0.4, (n, 1, 1)))
    members = 1.5 + 0.9 * state + 0.5 * spread * rng.normal(size=(n, 20, dim))
    errors, regimes = ERRORS.get(name.removesuffix(", 2D"), ERRORS["normal"]), np.zeros((n, 2, 1))
    if name.startswith("EMOS"):
        state = -1 + 1.1 * members.mean(axis=1, keepdims=True)
        spread = np.sqrt(0.3 + 3 * members.var(axis=1, keepdims=True, ddof=1))
    if name == "two regimes":  # The members show both.
        regimes = rng.uniform(0, 5, (n, 1, 1)) * spread * [[-1], [1]]
        members += 0.8 * np.take_along_axis(regimes, rng.integers(2, size=(n, 20, 1)), axis=1)
    if name == "curved bias":
        members += np.sin(state / 2)

    def truth(k):
        regime = np.take_along_axis(regimes, rng.integers(2, size=(n, k, 1)), axis=1)
        return state + regime + spread * errors(rng, (n, k, dim))

    return members, truth


def emos(members, y):
    """Gaussian EMOS by maximum likelihood, one coordinate at a time. It gives a function that draws."""

    def moments(p, x):
        return p[0] + p[1] * x.mean(axis=1), np.sqrt(p[2] ** 2 + p[3] ** 2 * x.var(axis=1, ddof=1))

    fits = [
        optimize.minimize(lambda p, x=x, y=own: -stats.norm.logpdf(y, *moments(p, x)).mean(), [0, 1, 1, 1]).x
        for x, own in zip(members.transpose(2, 0, 1), y.T, strict=True)
    ]
    return lambda new, k, rng: np.stack(
        [rng.normal(*moments(p, new[..., j]), (k, len(new))).T for j, p in enumerate(fits)], axis=2
    )


def energy_score(draws, truths):
    """Its mean over several true responses a row."""
    near = np.linalg.norm(draws - truths, axis=2).mean()
    return near - np.linalg.norm(draws - np.roll(draws, 1, axis=1), axis=2).mean() / 2


def true_volume(draws):
    """The mean volume of the rows' highest-density regions, from the spacings of true draws."""
    if draws.shape[2] == 2:  # They are Gaussian.
        return np.mean(np.pi * stats.chi2.ppf(LEVEL, 2) * draws.std(axis=1).prod(axis=1))
    gaps = np.sort(np.diff(np.sort(draws[..., 0])[:, ::50]))
    return gaps[:, : round(LEVEL * draws.shape[1] / 50)].sum(axis=1).mean()


def ensembles(seeds, only):
    print("ensemble | coverage | volume / true | energy score / EMOS's")
    names = ["EMOS", "normal", "skewed", "two modes", "two regimes"]
    for name in [*names, "EMOS, 2D", "heavy tails", "lognormal", "curved bias"]:
        found = []
        for seed in range(seeds if not only or name in only else 0):
            rng = np.random.default_rng(seed)
            (old, past), (new, truth) = ensemble(name, rng, ROWS), ensemble(name, rng, NEW_ROWS)
            y, truths = past(1)[:, 0], truth(400)
            model = cf.conformalize(None, cf.Samples(old), y, random_state=seed, n_jobs=1)
            sets = model.predict_set(cf.Samples(new), LEVEL)
            scores = [
                energy_score(draws, truths)
                for draws in (model.sample(cf.Samples(new), 400), emos(old, y)(new, 400, rng))
            ]
            coverage = np.mean([sets.contains(truths[:, k]) for k in range(3)])
            volume = sets[:200].volume().mean() / true_volume(truth(4000)[:200])
            found.append([coverage, volume, scores[0] / scores[1]])
        if found:
            print(name, *(f"{value:.3f}" for value in np.mean(found, axis=0)), sep=" | ", flush=True)


def hypotheses_of(name, rng, n):
    """Rotations `(n, k, 3, 3)`, their stated weights, and the true rotations."""
    count = 3 if "three" in name else 2
    first = Rotation.random(n, rng=rng)
    if "flipped" in name:
        turns = [first * Rotation.from_rotvec([0, 0, 2 * np.pi * k / count]) for k in range(count)]
    else:
        turns = [Rotation.random(n, rng=rng) for _ in range(count)]
    points = np.stack([turn.as_matrix() for turn in turns], axis=1)
    chances = rng.dirichlet(np.full(count, 2.0), n) if "weighted" in name else np.full((n, count), 1 / count)
    if "ranked" in name:
        chances = np.tile([0.7, 0.25, 0.05], (n, 1))
    right = (rng.random((n, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    noise = 0.08 * (rng.standard_t(4, (n, 3)) if "heavy" in name else rng.normal(size=(n, 3)))
    y = (Rotation.from_matrix(points[np.arange(n), right]) * Rotation.from_rotvec(noise)).as_matrix()
    if "lost" in name:  # One time in twenty, no hypothesis is right.
        y[::20] = Rotation.random(len(y[::20]), rng=rng).as_matrix()
    return points, chances ** (3 if "too sure" in name else 1) if "weighted" in name else None, y


def hypotheses(seeds, only):
    print("hypotheses | coverage | volume / that of the union of balls with the same coverage")
    rotations, names = cf.Rotations(), ["two, flipped", "three", "three, weighted, too sure"]
    for name in [*names, "three, flipped, ranked", "two, heavy tails", "two, weighted, lost"]:
        found = []
        for seed in range(seeds if not only or name in only else 0):
            rng = np.random.default_rng(seed)
            (*old, y), (*new, truth) = hypotheses_of(name, rng, ROWS), hypotheses_of(name, rng, 4 * NEW_ROWS)
            model = cf.conformalize(rotations, cf.Samples(*old), y, random_state=seed, n_jobs=1)
            sets = model.predict_set(cf.Samples(*new), LEVEL)
            coverage, misses = sets.contains(truth).mean(), rotations.distance(new[0], truth[:, None])
            # In hindsight: the best of the unions around the first one, two or three hypotheses
            radii = np.quantile(np.minimum.accumulate(misses, axis=1), [coverage, LEVEL], axis=0)
            unions = (np.arange(1, radii.shape[1] + 1) * 8 * np.pi * (radii - np.sin(radii))).min(axis=1)
            found.append([coverage, *(sets[:40].volume().mean() / unions)])
        if found:
            means = np.mean(found, axis=0)
            print(f"{name} | {means[0]:.3f} | {means[1]:.2f} ({means[2]:.2f} of that at 90%)", flush=True)


def timings(*_):
    print(
        "CPU seconds: rows × members | conformalize | 1,000 p-values | 1,000 intervals | one row's interval"
    )
    rng = np.random.default_rng(0)
    for rows, count in [(300, 20), (100, 20), (1000, 20), (1000, 2000), (50_000, 50)]:
        state = rng.normal(0, 5, max(rows, 1000))
        members, y = cf.Samples(state[:, None] + rng.normal(1, 0.5, (len(state), count))), rng.normal(state)
        marks = [time.process_time()]
        model = cf.conformalize(None, members[:rows], y[:rows], random_state=0, n_jobs=1)
        marks.append(time.process_time())
        for ask, arguments in [
            (model.p_value, (members[:1000], y[:1000])),
            (model.predict_interval, (members[:1000],)),
            (model.predict_interval, (members[:1],)),
        ]:
            ask(*arguments)
            marks.append(time.process_time())
        if rows != 300:  # The first run loads the kernels.
            print(f"{rows:,} × {count:,}", *(f"{span:.3f}" for span in np.diff(marks)), sep=" | ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["ensembles", "hypotheses", "timings"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="*")
    arguments = parser.parse_args()
    for part in arguments.parts:
        {"ensembles": ensembles, "hypotheses": hypotheses, "timings": timings}[part](
            arguments.seeds, arguments.only
        )
