"""How often ForestRegressor's 95% regions hold a known mean, beside those of R's mgcv (see mgcv.py).

Each problem is drawn many times, and asks for the mean at 20 new points or for one average effect. The gain
is mgcv's interval score over ours. public_data.py says where the real tables come from.
"""

import argparse
from functools import cache, partial
from statistics import geometric_mean
from typing import NamedTuple

import mgcv
import numpy as np
import pandas as pd
from confidence_regions import MEANS
from public_data import r_table
from scipy import signal, special, stats
from sklearn.ensemble import GradientBoostingRegressor
from timing import print_table

import coverfold as cf

POINTS = 20


class Draw(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    points: pd.DataFrame
    truth: np.ndarray
    groups: np.ndarray | None = None
    rho: float = 0  # The noise's autocorrelation, which only mgcv is told.
    is_binary: bool = False
    is_effect: bool = False


def named(X):
    return pd.DataFrame(X).add_prefix("x")


def simulated(mean, X, y, rng, **facts):
    """The covariates lie between 0 and 1, and the points keep a tenth away from the ends."""
    points = rng.uniform(0.1, 0.9, (POINTS, X.shape[1]))
    return Draw(named(X), y, named(points), mean(points), **facts)


def curves(x):
    return np.sin(5 * x[:, 0]) + 4 * (x[:, 1] - 0.4) ** 2


def hill(x):
    return 3 / (1 + 20 * ((x[:, 0] - 0.4) ** 2 + (x[:, 1] - 0.6) ** 2))


def smooth(mean, columns, rng):
    X = rng.random((2000, columns))
    return simulated(mean, X, mean(X) + rng.normal(size=len(X)), rng)


def autoregression(rho, rows, rng):
    """A stationary series of unit variance."""
    shocks = rng.normal(size=rows)
    shocks[1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], shocks)


def series(has_trend, rho, rng):
    """The covariates drift as the noise does. With a trend, the first of them is the time."""
    X = special.ndtr(np.column_stack([autoregression(rho, 3000, rng) for _ in range(3)]))
    if has_trend:
        X[:, 0] = np.linspace(0, 1, len(X))
    return simulated(curves, X, curves(X) + autoregression(rho, len(X), rng), rng, rho=rho)


def clusters(count, rng):
    """Half the variance of the noise, and of each covariate, is shared within a cluster."""
    groups = rng.integers(count, size=2000)
    normals = (rng.normal(size=(count, 4))[groups] + rng.normal(size=(len(groups), 4))) / np.sqrt(2)
    X = special.ndtr(normals[:, :3])
    return simulated(curves, X, curves(X) + normals[:, 3], rng, groups=groups)


def chances(offset, rng):
    def chance(x):
        return special.expit(offset + curves(x))

    X = rng.random((2000, 3))
    return simulated(chance, X, rng.binomial(1, chance(X)), rng, is_binary=True)


@cache
def boosted(package, name, response, *unused):
    """Up to 3,000 rows' covariates, a boosted model's fit to their response, and its residuals."""
    table = r_table(package, name).drop(columns=list(unused)).dropna()
    table = table.sample(min(len(table), 3000), random_state=0)
    y, X = table.pop(response).to_numpy(float), pd.get_dummies(table, drop_first=True).to_numpy(float)
    fit = GradientBoostingRegressor(random_state=0).fit(X, y).predict(X)
    return X, fit, y - fit


def rough(source, rng):
    X, mean, residuals = boosted(*source)
    new = rng.permutation(len(X)) < POINTS
    return Draw(named(X[~new]), (mean + rng.choice(residuals, len(X)))[~new], named(X[new]), mean[new])


def effect(draw_rows, rng):
    """A treatment adds a third of the noise's spread, and is likelier where the mean is high."""
    X, mean, noise = draw_rows(rng)
    treated, size = rng.binomial(1, special.expit(stats.zscore(mean))), noise.std() / 3
    X = named(X).assign(treated=treated)
    points = X.iloc[[0, 0]].assign(treated=[0, 1])  # For mgcv, whose effect is the same in every row.
    return Draw(X, mean + size * treated + noise, points, np.array([size]), is_effect=True)


def smooth_rows(rng):
    X = rng.random((500, 3))
    return X, curves(X), rng.normal(size=len(X))


def house_rows(rng):
    X, mean, residuals = boosted(*TABLES["Houses in Saratoga"])
    return X, mean, rng.permutation(residuals)


# The package, the table, the response and any columns to leave out.
TABLES = {
    "Baseball salaries": ("ISLR", "Hitters", "Salary"),
    "Cars' fuel": ("ISLR", "Auto", "mpg", "name"),
    "College fees": ("ISLR", "College", "Outstate"),
    "Computer prices": ("Ecdat", "Computers", "price"),
    "Concrete": ("modeldata", "concrete", "compressive_strength"),
    "Diamonds": ("ggplot2", "diamonds", "price"),
    "Houses in Boston": ("MASS", "Boston", "medv", "black"),
    "Houses in Sacramento": ("modeldata", "Sacramento", "price", "city", "zip"),
    "Houses in Saratoga": ("mosaicData", "SaratogaHouses", "price"),
    "Wages": ("ISLR", "Wage", "wage", "logwage"),
}
KINDS = {
    "Smooth means": {
        "A sum of curves": partial(smooth, curves, 3),
        "A hill": partial(smooth, hill, 2),
        "Friedman's function": partial(smooth, MEANS["friedman"], 5),
    },
    "Rough means": {name: partial(rough, source) for name, source in TABLES.items()},
    "Series and clusters": {
        "Drifting covariates": partial(series, False, 0.95),
        "A trend": partial(series, True, 0.8),
        "100 clusters": partial(clusters, 100),
        "20 clusters": partial(clusters, 20),
    },
    "Effects": {
        "Smooth confounding": partial(effect, smooth_rows),
        "Rough confounding": partial(effect, house_rows),
    },
    "Chances": {"Common events": partial(chances, -0.5), "Rare events": partial(chances, -4.5)},
}


def our_region(draw, seed):
    model = cf.ForestRegressor(random_state=seed).fit(draw.X, draw.y, groups=draw.groups)
    if draw.is_effect:
        return model.partial_dependence(draw.X, {"treated": [0, 1]}).contrast([-1, 1])
    return model.confidence_region(draw.points)


def judge(region, truth):
    """The coverage of the intervals, the band and the ellipsoid, and the interval score."""
    intervals = region.intervals()
    misses, band_misses = (abs(truth - truth.clip(*limits.T)) for limits in (intervals, region.band()))
    score = np.mean(np.ptp(intervals, axis=1) + 2 / 0.05 * misses)
    return np.mean(misses == 0), not band_misses.any(), region.contains(truth), score


def compare(problem, count):
    """Our three coverages, mgcv's, and the gain."""
    draws = [problem(np.random.default_rng(seed)) for seed in range(count)]
    ours, theirs = (
        np.mean([judge(region, draw.truth) for region, draw in zip(regions, draws, strict=True)], axis=0)
        for regions in (map(our_region, draws, range(count)), mgcv.regions(draws))
    )
    return *ours[:3], *theirs[:3], theirs[3] / ours[3]


def row(name, figures, style="{}"):
    *coverages, gain = figures
    headings = (
        "Problem",
        "Each point",
        "Band",
        "Ellipsoid",
        "mgcv: each point",
        "mgcv: band",
        "mgcv: ellipsoid",
        "Gain",
    )
    cells = name, *(f"{share:.0%}" for share in coverages), f"{gain:.2f}"
    return dict(zip(headings, map(style.format, cells), strict=True))


def rows(kinds, count):
    for kind in kinds:
        found = []
        for name, problem in KINDS[kind].items():
            found.append(compare(problem, count))
            yield row(name, found[-1])
        *coverages, gains = np.transpose(found)
        yield row(kind, [*np.mean(coverages, axis=1), geometric_mean(gains)], "**{}**")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    print_table(rows(options.only, options.draws))
