import json
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats
from sklearn.base import clone

import coverfold as cf

START = pd.Timestamp("2021-03-01")


def quick(manifold=None, leads=(1, 4), **settings):
    return cf.ConformalForecaster(manifold, leads, effort="quick", random_state=0, n_jobs=1, **settings)


def autoregression(count, seed=0, memory=0.8):
    return signal.lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=count))


def hours(count):
    return START + pd.to_timedelta(np.arange(count), "h")


def coverage(past, lead=None):
    judged = past[past.is_observed(lead)]
    return (judged.tube() if lead is None else judged.sets(lead)).contains(judged.observed(lead)).mean()


def error(past, lead):
    centres = past.centres()[:, past.leads.index(lead)]
    return np.sqrt(np.nanmean((centres - past.observed(lead)) ** 2))


def margins(forecasts, points):
    """Numbers that change with any change to a set or a tube."""
    batches = [read(lead) for lead in forecasts.leads for read in (forecasts.sets, forecasts.tube)]
    return np.array([[own.margin(points) for own in sets] for sets in batches])


@cache
def plain():
    y, time = autoregression(7000), np.arange(7000)
    return quick().fit(y[:3000], time[:3000]).backtest(y, time)


@cache
def stations():
    """Two series with gaps, reports in between, unsteady clocks and a covariate, and a model of the start."""
    rng, parts = np.random.default_rng(0), []
    for name in "ab":
        minutes = np.r_[
            60 * np.arange(800) + 51 + rng.integers(-9, 9, 800), rng.uniform(0, 48_000, 60).round()
        ]
        minutes = np.unique(minutes[rng.random(len(minutes)) > 0.05])
        y, time = autoregression(len(minutes), ord(name)), START + pd.to_timedelta(minutes, "min")
        parts.append(pd.DataFrame({"y": y, "time": time, "x": y + rng.normal(size=len(y)), "series": name}))
    table = pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)
    return table, quick(leads=["1h", "3h"]).fit(**arguments(table[table.time < "2021-03-20"]))


def arguments(table):
    return {"y": table.y, "time": table.time, "X": table[["x"]], "series": table.series}


@pytest.mark.parametrize("lead", [1, 4])
def test_sets_are_those_of_the_true_law(lead):
    past, spread = plain(), np.sqrt((1 - 0.64**lead) / 0.36)
    assert coverage(past, lead) == pytest.approx(0.9, abs=0.015)
    assert past[::40].sets(lead).volume().mean() == pytest.approx(2 * stats.norm.ppf(0.95) * spread, rel=0.1)
    assert np.std(past.centres()[:, past.leads.index(lead)] - 0.8**lead * past.last) < 0.25 * spread


def test_a_tube_holds_every_lead_at_once():
    past = plain()[:-4]
    slices = [past.tube(lead).contains(past.observed(lead)) for lead in past.leads]
    assert np.array_equal(np.all(slices, axis=0), past.tube().contains(past.observed()))
    assert coverage(past) == pytest.approx(0.9, abs=0.015)
    assert np.mean(slices, axis=1) == pytest.approx(0.945, abs=0.02)


def test_paths_are_coherent_and_do_not_depend_on_their_batch():
    paths = plain()[:6].sample(500, random_state=0)
    errors = (paths - paths.mean(axis=1, keepdims=True)).reshape(-1, 2)
    assert np.corrcoef(errors.T)[0, 1] == pytest.approx(0.8**3 / np.sqrt((1 - 0.64**4) / 0.36), abs=0.12)
    assert np.array_equal(plain()[4].sample(500, random_state=0), paths[4:5])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 20_000), st.integers(0, 2**32), st.sampled_from([0.02, 1.0]))
def test_changing_later_rows_changes_no_earlier_forecast(minutes, seed, share):
    (table, model), rng = stations(), np.random.default_rng(seed)
    now = pd.Timestamp("2021-03-20 04:00") + pd.Timedelta(minutes=minutes)
    other, is_later = table.copy(), (table.time > now) & (rng.random(len(table)) < share)
    other.loc[is_later, ["y", "x"]] = rng.choice([np.nan, -50, 3], (is_later.sum(), 2))
    other.loc[is_later, "time"] = now + pd.to_timedelta(rng.integers(1, 300, is_later.sum()), "min")
    other.loc[is_later, "series"] = rng.choice(list("abc"), is_later.sum())
    first, second = (model.backtest(**arguments(own)) for own in (table, other))
    first, second = (
        own[(own.times <= now) & (own.times > now - pd.Timedelta("3h"))] for own in (first, second)
    )
    assert np.array_equal(first.origins, second.origins)
    assert np.array_equal(margins(first, [0, 2]), margins(second, [0, 2]))
    assert np.array_equal(first.sample(2, 0), second.sample(2, 0))


def test_a_saved_forecaster_goes_on_as_the_backtest_does(tmp_path):
    table, model = stations()
    past, since = model.backtest(**arguments(table), confidence_level=0.8), pd.Timestamp("2021-03-20")
    for now in pd.date_range("2021-03-24 05:00", periods=4, freq="71h"):
        new = table[(table.time >= since) & (table.time < now)]
        whole = stations()[1].forecast(**arguments(table[table.time < now]), confidence_level=0.8)
        latest = model.forecast(**arguments(new), confidence_level=0.8)
        then = past[past.origins.searchsorted(new.index[latest.origins])]
        assert np.array_equal(margins(latest, [0, 2]), margins(then, [0, 2]))
        assert np.array_equal(margins(whole, [0, 2]), margins(then, [0, 2]))
        cf.save(model, tmp_path / "model")
        cf.save(cf.load(tmp_path / "model").update(**arguments(new)), tmp_path / "model")
        model, since = cf.load(tmp_path / "model"), now


def test_order_repeats_and_missing_responses_change_nothing():
    table, model = stations()
    wrong = table.assign(y=99.0).iloc[::3]
    blank = table.assign(y=np.nan, time=table.time + pd.Timedelta("1s")).iloc[::5]
    messy = pd.concat([wrong, table.iloc[::-1], blank])
    other = clone(model).fit(**arguments(messy[messy.time < "2021-03-20"]))
    first, second = model.forecast(**arguments(table)), other.forecast(**arguments(messy))
    assert np.array_equal(margins(first, [0]), margins(second[::-1], [0]))


def test_irregular_reports_are_matched_by_time():
    table, model = stations()
    past = model.backtest(**arguments(table))
    due = pd.DataFrame({"time": past.valid_times("3h").as_unit("ns"), "series": past.series}).sort_values(
        "time"
    )
    reports = table.astype({"time": "M8[ns]"}).sort_values("time")
    limit = pd.Timedelta(seconds=model.models_.lags.schedule.tolerance)
    found = pd.merge_asof(due, reports, on="time", by="series", direction="nearest", tolerance=limit)
    assert np.array_equal(found.y, past.observed("3h")[due.index], equal_nan=True)
    assert past.is_observed("3h").mean() > 0.8


@pytest.mark.parametrize("factor", [4, 0.25])
def test_coverage_returns_after_a_shift(factor):
    y, time = autoregression(8000), np.arange(8000)
    y[1500:] *= factor
    past = quick().fit(y[:1500], time[:1500]).backtest(y, time)
    assert [coverage(past, lead) for lead in (1, 4, None)] == pytest.approx([0.9] * 3, abs=0.025)
    assert np.isfinite(past[::100].sets(4).volume()).all()


def test_the_first_forecasts_after_a_small_fit_are_covered():
    time, shares = np.arange(260), []
    for seed in range(16):
        y = autoregression(260, seed)
        model = quick(leads=[2]).set_params(effort="full").fit(y[:200], time[:200])
        shares.append(coverage(model.backtest(y, time), 2))
    assert 0.85 < np.mean(shares) < 0.96


def test_a_series_that_has_just_begun_gets_an_honest_set():
    rng = np.random.default_rng(0)
    y = autoregression(4400, memory=0.95).cumsum()
    model = quick().fit(y[:4000], np.arange(4000))
    starts = rng.integers(4000, 4399, 300)
    new = model.forecast(y[starts], np.full(300, 5000), series=np.arange(300))
    assert new.sets(1).contains(y[starts + 1]).mean() > 0.75


@pytest.mark.parametrize(("period", "has_dates"), [(24, True), (168, True), (37, False)])
def test_cycles_are_found(period, has_dates):
    rng = np.random.default_rng(0)
    y = np.resize(rng.normal(0, 3, period), 4000) + rng.normal(size=4000)
    time, lead = (hours(4000), "5h") if has_dates else (np.arange(4000), 5)
    assert error(quick(leads=[lead]).fit(y[:3500], time[:3500]).backtest(y, time), lead) < 1.3


def test_noise_has_no_cycle():
    y = np.maximum(autoregression(3000) - 1.5, 0) ** 3
    assert not len(quick().fit(y, np.arange(3000)).models_.lags.cycles)


def test_series_of_very_different_scales_are_each_covered():
    y = np.concatenate([10**power * (5 + autoregression(1200, power)) for power in range(4)])
    time, names = np.tile(np.arange(1200), 4), np.arange(4).repeat(1200)
    past = (
        quick().fit(y[time < 600], time[time < 600], series=names[time < 600]).backtest(y, time, series=names)
    )
    assert [coverage(past[past.series == name], 1) for name in range(4)] == pytest.approx([0.9] * 4, abs=0.06)


def test_a_trend_is_followed_beyond_the_fit():
    y, time = np.random.default_rng(0).normal(0.5, 1, 3000).cumsum(), np.arange(3000)
    assert error(quick().fit(y[:1000], time[:1000]).backtest(y, time), 4) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("manifold", "spread"), [(None, 0.5), (cf.Counts(), 3), (cf.Interval(0, np.inf), 3)], ids=repr
)
def test_a_rounded_or_bounded_series_is_followed_beyond_the_fit(manifold, spread):
    y, time = (300 + spread * np.random.default_rng(0).normal(0.1, 1, 3000).cumsum()).round(), np.arange(3000)
    past = quick(manifold).fit(y[:1500], time[:1500]).backtest(y, time)
    assert error(past, 4) == pytest.approx(2 * spread, rel=0.25)
    assert [coverage(past, 4), coverage(past)] == pytest.approx([0.9, 0.9], abs=0.025)
    assert np.array_equal(past.manifold.validate(paths := past[:3].sample(5, 0)), paths)


def test_a_series_that_comes_near_zero_keeps_that_edge():
    y, time = np.exp(0.4 * autoregression(1500, memory=0.95)), np.arange(1500)
    past = quick().fit(y[:1000], time[:1000]).backtest(y, time)
    assert not past.sets(4).contains(np.full(500, -1e-6)).any()


def test_a_short_walk_is_not_expected_to_turn_back():
    time, ratios = np.arange(300), []
    for seed in range(12):
        y = autoregression(300, seed, memory=1)
        past = quick(leads=[6]).fit(y[:220], time[:220]).backtest(y, time)
        ratios.append(error(past, 6) / np.sqrt(np.nanmean((past.observed(6) - past.last) ** 2)))
    assert np.mean(ratios) < 1.12


def test_a_tube_holds_while_a_series_calms_down():
    y, time = autoregression(4000, memory=0.3), np.arange(4000)
    y[2000:] /= 4
    assert 0.87 < coverage(quick().fit(y[:2000], time[:2000]).backtest(y, time)) < 0.96


def test_columns_known_ahead_are_read_at_the_valid_time():
    rng, time = np.random.default_rng(0), hours(900)
    X = pd.DataFrame(rng.normal(0, 5, (900, 2)), columns=["model", "gauge"])
    y = X.sum(axis=1).to_numpy() - 0.8 * X.gauge.to_numpy()
    model = quick(leads=["2h"], known_ahead=["model"]).fit(y[:600], time[:600], X[:600])
    past = model.backtest(y, time, X)
    assert error(past, "2h") == pytest.approx(1, rel=0.2)
    now = model.forecast(np.r_[y[:898], np.nan, np.nan], time, X)
    assert np.array_equal(now.centres(), past[-3].centres())
    with pytest.warns(cf.InputWarning, match="column 'model'.*no row gives it 2h later"):
        model.forecast(y, time, X)


def test_storms_have_cones_across_the_antimeridian():
    rng, sphere = np.random.default_rng(0), cf.Sphere(2)
    moves = rng.normal([0.2, 1], 0.3, (120, 1, 2)) + rng.normal(0, 0.05, (120, 20, 2)).cumsum(axis=1)
    places = sphere.from_lat_lon(
        *(rng.uniform([10, 150], [30, 190], (120, 1, 2)) + moves.cumsum(1)).reshape(-1, 2).T
    )
    time, names = np.tile(6 * np.arange(20), 120), np.arange(120).repeat(20)
    model = quick(sphere, [12, 48]).fit(places[:1800], time[:1800], series=names[:1800])
    past = model.backtest(places[1800:], time[1800:], series=names[1800:], start=0)
    assert coverage(past) == pytest.approx(0.9, abs=0.1)
    longitudes = sphere.to_lat_lon(past.last)[1]
    one = past[int(abs(longitudes - 177).argmin())]
    cone = one.cone()[0]
    assert cone.contains(np.r_[one.last, one.centres()[0]]).all()
    assert not one.tube(12).contains(one.last)[0]
    shape = json.loads(json.dumps(cone.to_geojson()))
    assert shape["type"] == "MultiPolygon"
    assert all(np.ptp(np.array(rings[0])[:, 0]) < 30 for rings in shape["coordinates"])


@pytest.mark.parametrize(
    "manifold",
    [cf.Cylinder(360), cf.Circle(360), cf.Rotations(), cf.Simplex(3), cf.Counts(), cf.Euclidean(1)],
    ids=repr,
)
def test_any_manifold_is_covered(manifold):
    columns = [autoregression(1400, seed, 0.97) for seed in range(manifold._embedding_size)]
    y, time = manifold.project(3 + np.column_stack(columns) / 2), np.arange(1400)
    y = y.round() if manifold == cf.Counts() else y
    past = quick(manifold).fit(y[:700], time[:700]).backtest(y, time)
    assert 0.82 < coverage(past, 4) < 0.98
    assert 0.82 < coverage(past) < 0.98
    assert manifold.validate(past[:2].sample(3)).shape == (2, 3, 2, *manifold.shape)


def test_a_refit_is_a_fit_on_the_rows_before_it():
    y, time = autoregression(700), np.arange(700)
    past = quick().fit(y[:300], time[:300]).backtest(y, time, start=300, refit=150)
    for start in 300, 450, 600:
        fresh = quick().fit(y[:start], time[:start]).backtest(y, time)[[0, 99]]
        assert np.array_equal(margins(past[[start - 300, start - 201]], [1]), margins(fresh, [1]))


def test_baselines_are_calibrated_and_beaten():
    past = plain()[::-1]
    persistence, climatology = past.baseline("persistence"), past.baseline("climatology")
    assert np.array_equal(persistence.centres()[:, 1], past.last)
    assert error(climatology, 1) == pytest.approx(1 / 0.6, rel=0.1)
    for rival in persistence, climatology:
        assert [coverage(rival, 4), coverage(rival)] == pytest.approx([0.9, 0.9], abs=0.02)
    assert persistence[::99].sets(4).volume().mean() > past[::99].sets(4).volume().mean()


def test_threads_and_a_cluster_give_the_same_forecasts(client):
    table, model = stations()
    other = clone(model).set_params(n_jobs=2)
    with joblib.parallel_config(backend="dask"):
        other.fit(**arguments(table[table.time < "2021-03-20"]))
    assert np.array_equal(*(margins(own.forecast(**arguments(table)), [0]) for own in (model, other)))


@pytest.mark.parametrize(
    ("leads", "time", "message"),
    [
        (["90min"], hours(200), "series 'a' reports every 1h, so it cannot reach the lead 90min"),
        (["50min"], hours(200), "reports every 1h, so it cannot reach the lead 50min"),
        (["10min"], hours(200), "cannot reach the lead 10min"),
        (["1h"], [*hours(100), *hours(300)[::3]], "series 'b' reports every 3h"),
        (["9D"], hours(200), "too little history in the series 'a': it lasts 4.125D, and the lead is 9D"),
        (["1h"], [*hours(150), None, *hours(49)], "row 150: the time is missing, so the series 'b' cannot"),
        ([1], [*map(str, range(199)), "soon"], "row 199.*the series 'b' cannot be ordered"),
        ([1], np.zeros(200), "no series has rows at two different times"),
        ([1], hours(200), 'a lead must be a positive duration, such as "6h"'),
        (["1h"], np.arange(200), "a lead must be a positive number"),
        (["1h", "60min"], hours(200), "different durations"),
        ([], hours(200), "leads must list"),
        ([1], np.arange(199), "y has 200, time has 199"),
    ],
)
def test_bad_input_names_the_series_and_the_cause(leads, time, message):
    with pytest.raises(ValueError, match=message):
        quick(leads=leads).fit(autoregression(200), time, series=np.repeat(["a", "b"], 100))


def test_bad_questions_are_refused():
    y, time, names = autoregression(80), np.arange(80), ["a"] * 80
    model = quick().fit(y, time, series=names)
    with pytest.raises(ValueError, match=r"too little history in the series 'a' for the level 0\.99"):
        model.forecast(y, time, series=names, confidence_level=0.99)
    with pytest.raises(ValueError, match="fit saw this response of the series 'a'"):
        model.backtest(y, time, series=names, start=40)
    with pytest.raises(ValueError, match="no response from 99 on"):
        model.backtest(y, time, series=names, start=99)
    with pytest.raises(
        ValueError, match="the times are dates without a time zone, but those in fit were numbers"
    ):
        model.forecast(y, hours(80), series=names)
    with pytest.raises(ValueError, match=r"the leads are \[1, 4\]; got 2"):
        model.forecast(y, time, series=names).sets(2)
    with pytest.raises(ValueError, match="the lead 1 has 6 earlier responses"):
        model.fit(y[:14], time[:14])
