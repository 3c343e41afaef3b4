"""The forecaster's sets, speed and memory: forecasts.py [sizes] [mapie] [leads] [many] [next] [--threads=N].

`sizes` backtests 90% sets and tubes on real series (see public_data.py), beside the local ellipsoids of
ellipsoids.py. Those are sized in hindsight, to cover exactly 90%. The rest time simulated winds.

`mapie` fits on a year of hourly winds and backtests another at five leads, with effort="quick". MAPIE's
quantile regression on LightGBM does the same for each lead and each of the wind's two components, on lags
that it is handed. The others use the default effort. `many` runs first, since it reports peak memory.
"""

import sys
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from ellipsoids import fit_ellipsoids, unrolled
from public_data import hours_on, storm_tracks
from scipy.signal import lfilter
from scipy.stats import gmean, rankdata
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
    X, cut, inside = np.column_stack([*lags, times.hour, times.day_of_year]), int(0.8 * YEAR), []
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


class History(NamedTuple):
    """A real series. It is learnt before `start`, and forecast from then on. Leads and lags are in hours."""

    manifold: cf.Manifold
    rows: dict  # The arguments of `fit`.
    periodic: dict | None
    start: pd.Timestamp
    leads: list
    lags: list

    def later(self, values, hours):
        return hours_on(values, self.rows["time"], self.rows["series"], hours)


def jfk():
    hours = pd.concat(map(cf.datasets.load_wind, [2013, 2023])).query("ewr_speed_kt < 200")
    hours = hours.drop_duplicates("time").reset_index(drop=True)
    y, X = hours.filter(like="jfk").to_numpy(float), hours.filter(regex="ewr|lga")
    rows = {"y": y, "time": pd.to_datetime(hours.time), "X": X, "series": np.zeros(len(y))}
    periodic = {"ewr_dir_deg": 360, "lga_dir_deg": 360}
    return History(WIND, rows, periodic, pd.Timestamp("2023"), LEADS, [1, 2, 3, 6, 12, 24])


def atlantic():
    fixes = storm_tracks()
    y, X = cf.Sphere.from_lat_lon(fixes.lat, fixes.long), fixes[["wind", "pressure"]]
    rows = {"y": y, "time": fixes.time, "X": X, "series": fixes.storm}
    return History(cf.Sphere(2), rows, None, pd.Timestamp("2012"), [12, 24, 48, 72], [6, 12, 24])


def our_sizes(history, seed):
    """Rows with a column for each lead: the sets' coverage and volume, and the tube's volume and coverage."""
    leads, early = [f"{lead}h" for lead in history.leads], history.rows["time"] < history.start
    model = cf.ConformalForecaster(history.manifold, leads, periodic=history.periodic, random_state=seed)
    model.fit(**{name: values[early] for name, values in history.rows.items()})
    past = model.backtest(**history.rows, start=history.start, confidence_level=LEVEL)
    past = past[past.is_observed()]
    some = past[:: len(past) // 300]
    return (
        [past.sets(lead).contains(past.observed(lead)).mean() for lead in leads],
        [some.sets(lead).volume().mean() for lead in leads],
        [some.tube(lead).volume().mean() for lead in leads],
        [past.tube().contains(past.observed()).mean()] * len(leads),
    )


def peer_sizes(history):
    """Each lead's mean volume, for its own sets and for a tube that cuts every lead at the same rank."""
    manifold, y, times = history.manifold, history.rows["y"], history.rows["time"]
    now = manifold.embed(y)
    changes = [np.nan_to_num(now - history.later(now, -lag)) for lag in history.lags]
    cycles = pd.DataFrame({"hour": times.dt.hour, "day": times.dt.day_of_year})
    covariates = unrolled(history.rows["X"], history.periodic), unrolled(cycles, {"hour": 24, "day": 365})
    X, futures = np.column_stack([now, *changes, *covariates]), [history.later(y, h) for h in history.leads]

    new = (times >= history.start) & np.isfinite(futures).all(axis=(0, 2))
    peers, radii = [], []
    for future in futures:
        known = (times < history.start) & np.isfinite(future).all(axis=1)
        peer = fit_ellipsoids(manifold, X[known], future[known], X[new])
        peers.append(peer.at(slice(None, None, new.sum() // 300)))
        radii.append(peer.radii(future[new]))
    joint = np.quantile(rankdata(radii, axis=1).max(axis=0), LEVEL) / new.sum()
    return [
        [peer.volumes(cut).mean() for peer, cut in zip(peers, np.quantile(radii, level, axis=1), strict=True)]
        for level in (LEVEL, joint)
    ]


def sizes(seeds=3):
    for name, history in ("Wind at JFK", jfk()), ("Atlantic storms", atlantic()):
        covered, *volumes, joint = np.mean([our_sizes(history, seed) for seed in range(seeds)], axis=0)
        sets, tubes = gmean(np.divide(peer_sizes(history), volumes), axis=1)
        yield {
            "Series": name,
            "Leads": f"{history.leads[0]} to {history.leads[-1]} h",
            "Each lead's coverage": f"{covered.min():.1%} to {covered.max():.1%}",
            "The tube's": f"{joint[0]:.1%}",
            "Sets, times smaller": f"{sets:.2f}",
            "Tubes, times smaller": f"{tubes:.2f}",
        }


if __name__ == "__main__":
    every = {"many": many, "mapie": beside_mapie, "leads": by_leads, "next": next_forecast, "sizes": sizes}
    for name in [name for name in every if name in sys.argv] or every:
        print_table(every[name]())
        print()
