"""The forecaster's speed and memory: forecasts.py [mapie] [leads] [many] [next] [--threads=N].

`mapie` fits on a year of hourly winds and backtests another at five leads, with effort="quick". MAPIE's
quantile regression on LightGBM does the same for each lead and each of the wind's two components, on lags
that it is handed. The others use the default effort. `many` runs first, since it reports peak memory.
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from timing import best_time, peak_megabytes, print_table

import coverfold as cf

WIND, YEAR, LEADS, LEVEL = cf.Cylinder(360), 8760, [1, 3, 6, 12, 24], 0.9
THREADS = next((int(word[10:]) for word in sys.argv if word.startswith("--threads=")), 1)


def winds(rows, series=1):
    """Weather that lasts for a day or so, with gusts and a sea breeze: components, points and times."""
    rng, hours = np.random.default_rng(0), np.arange(rows)
    parts = lfilter([1], [1, -0.96], rng.normal(0, 1.5, (series, rows, 2)), axis=1)
    parts += rng.normal(size=parts.shape) + np.sin(2 * np.pi * hours / 24)[:, None] * [3, 1]
    times = pd.Timestamp("2021-01-01") + pd.to_timedelta(np.tile(hours, series), "h")
    parts = parts.reshape(-1, 2)
    return parts, WIND.from_uv(*parts.T), times


def forecaster(leads=LEADS, **settings):
    leads = [f"{lead}h" for lead in leads]
    return cf.ConformalForecaster(WIND, leads, random_state=0, n_jobs=THREADS, **settings)


def ours(y, times):
    past = forecaster(effort="quick").fit(y[:YEAR], times[:YEAR]).backtest(y, times)[: -LEADS[-1]]
    return np.mean([past.sets(lead).contains(past.observed(lead)) for lead in past.leads])


def mapie(parts, times):
    from lightgbm import LGBMRegressor
    from mapie.regression import ConformalizedQuantileRegressor

    lags = [np.roll(parts, lag, axis=0) for lag in (0, 1, 2, 3, 6, 12, 24)]
    X, cut, inside = np.column_stack([*lags, times.hour, times.dayofyear]), int(0.8 * YEAR), []
    for lead in LEADS:
        for y in np.roll(parts, -lead, axis=0).T:
            boosting = LGBMRegressor(objective="quantile", alpha=0.5, n_jobs=THREADS, verbose=-1)
            model = ConformalizedQuantileRegressor(boosting, confidence_level=LEVEL).fit(X[:cut], y[:cut])
            low, high = model.conformalize(X[cut:YEAR], y[cut:YEAR]).predict_interval(X[YEAR:])[1][..., 0].T
            inside.append((low <= y[YEAR:]) & (y[YEAR:] <= high))
    return np.mean(inside)


def beside_mapie():
    parts, y, times = winds(2 * YEAR)
    for name, work in ("coverfold", partial(ours, y, times)), ("MAPIE", partial(mapie, parts, times)):
        coverage = work()
        yield {"fit and backtest": name, "seconds": best_time(work, budget=3), "coverage": coverage}


def by_leads():
    _, y, times = winds(YEAR // 2)
    forecaster([1]).fit(y[:500], times[:500])  # It loads the kernels.
    for count in 1, 4, 16:
        seconds = best_time(partial(forecaster(range(1, count + 1)).fit, y, times), most=1)
        yield {"leads": count, "seconds to fit": seconds, "for each lead": seconds / count}


def many():
    _, y, times = winds(1000, 1000)
    start = time.perf_counter()
    model = forecaster().fit(y, times, series=np.arange(1000).repeat(1000))
    seconds = time.perf_counter() - start
    model.forecast(y, times, series=np.arange(1000).repeat(1000)).tube().contains(y[:5000].reshape(-1, 5, 2))
    yield {"series": 1000, "rows each": 1000, "seconds to fit": seconds, "peak MB": peak_megabytes()}


def next_forecast():
    """A year after the fit, one new row gives a set at every lead, and each is tested."""
    _, y, times = winds(2 * YEAR)
    model = forecaster().fit(y[:YEAR], times[:YEAR]).update(y[YEAR:-1], times[YEAR:-1])

    def work(rows):
        now = model.forecast(y[-rows:], times[-rows:])
        return [now.sets(lead).contains(y[-1:]) for lead in now.leads]

    for rows in 1, 200, 2 * YEAR:
        yield {"rows given": rows, "ms for the next forecast": 1000 * best_time(partial(work, rows), most=30)}


if __name__ == "__main__":
    every = {"many": many, "mapie": beside_mapie, "leads": by_leads, "next": next_forecast}
    for name in [name for name in every if name in sys.argv] or every:
        print_table(every[name]())
        print()
