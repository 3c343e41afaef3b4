"""Rows unlike the fit's get sets as wide as that needs, and rows like them pay nothing."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from sklearn.ensemble import HistGradientBoostingRegressor

import coverfold as cf
from coverfold.calibration.ranks import significance
from coverfold.learners.support.nearest import distances, furthest
from tests.cases import MANIFOLDS, regression

pytestmark = pytest.mark.filterwarnings("ignore:.*so far outside the data")
KINDS = ["forest", "partition", "density", "ellipsoid", "ball"]
MEANS = {"line": lambda x: x, "wave": np.sin, "growth": lambda x: np.exp(x / 3)}


def rows(count, seed, mean="line", low=0, high=10):
    """The first covariate matters, and the second does not."""
    rng = np.random.default_rng(seed)
    X = rng.uniform([low, 0], [high, 10], (count, 2))
    return X, MEANS[mean](X[:, 0]) + 0.3 * rng.normal(size=count)


def forest(manifold=None, seed=0, **options):
    return cf.ConformalForest(manifold, random_state=seed, n_jobs=1, **options)


@cache
def fitted(kind, mean="line"):
    if kind in ("forest", "partition"):
        model = forest() if kind == "forest" else cf.ConformalPartition(random_state=0)
        return model.fit(*rows(1000, 0, mean))
    theirs = HistGradientBoostingRegressor(max_iter=40).fit(*rows(1000, 9, mean))
    return cf.ConformalRegressor(theirs, shape=kind, random_state=0).conformalize(*rows(1000, 0, mean))


def coverage(model, X, y):
    inside = model.predict_set(X).contains(y)
    assert np.array_equal(inside, model.p_value(X, y) > 0.1)
    return inside.mean()


def dated(days):
    return pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})


@pytest.mark.parametrize("mean", MEANS)
@pytest.mark.parametrize("kind", KINDS)
def test_sets_grow_beyond_the_range_until_they_are_whole(kind, mean):
    model = fitted(kind, mean)
    assert coverage(model, *rows(400, 1, mean, 10, 15)) > 0.85
    assert coverage(model, *rows(400, 1, mean, -10, 0)) > 0.85
    with pytest.warns(UserWarning, match="row 4: it lies so far outside the data"):
        sets = model.predict_set(np.c_[[9.5, 11, 12, 13, 25], np.full(5, 5)])
    assert sets.outside_data.tolist() == [False, True, True, True, True]
    assert sets.is_whole.tolist() == [False, False, False, False, True]
    assert (np.diff(sets.volume()) > 0).all()
    assert sets[1].outside_data


@pytest.mark.parametrize("kind", KINDS)
def test_rows_like_the_fits_and_columns_that_do_not_matter_cost_nothing(kind):
    model, (X, y) = fitted(kind), rows(2000, 1)
    assert model.predict_set(X).outside_data.mean() < 0.01
    sets = model.predict_set(X * [1, 1000])
    assert sets.outside_data.mean() < 0.01
    assert sets.contains(y).mean() == pytest.approx(coverage(model, X, y), abs=0.05)


def test_coverage_stays_exact_when_a_small_table_is_often_passed():
    rng, coverages = np.random.default_rng(0), []
    for seed in range(150):
        X = rng.normal(size=(500, 2))
        y = X @ [3, 2] + 0.3 * rng.normal(size=500)
        model = forest(seed=seed, calibration_size=39).fit(X[:120], y[:120])
        coverages.append(model.predict_set(X[120:]).contains(y[120:]).mean())
    assert np.mean(coverages) == pytest.approx(0.9, abs=3 * stats.sem(coverages))


def test_a_weak_covariate_far_outside_gives_finite_sets_that_cover():
    X, y = rows(1500, 0, "line", 0, 10)
    model, (new, truth) = (
        forest().fit(X, y + 6 * np.random.default_rng(5).normal(size=1500)),
        rows(500, 1, "line", 15, 40),
    )
    assert coverage(model, new, truth + 6 * np.random.default_rng(6).normal(size=500)) > 0.9
    assert model.predict_set([[1e9, 0]]).volume() < np.inf


def test_a_long_tail_is_not_outside_the_data():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1.5, (20_300, 1))
    sets = forest().fit(X[:300], np.log(X[:300, 0]) + rng.normal(size=300)).predict_set(X[300:])
    assert X[300:].max() > 3 * X[:300].max()
    assert not sets.is_whole.any()


@pytest.mark.parametrize("kind", ["forest", "density", "ellipsoid", "ball"])
def test_a_new_gap_gets_the_width_of_the_response(kind):
    model, (X, y) = fitted(kind), rows(1000, 1)
    sets = model.predict_set(X * [np.nan, 1])
    assert sets.outside_data.all()
    assert coverage(model, X * [np.nan, 1], y) > 0.85
    assert 8.5 < sets[0].volume() < (10.5 if kind == "forest" else 18)  # The truth is 9 about the middle.
    assert not model.predict_set(X[:50] * [1, np.nan]).outside_data.any()


def test_a_gap_that_the_fit_learnt_is_no_surprise():
    X, y = rows(1500, 0)
    X[X[:, 0] > 9, 0] = np.nan
    sets = forest().fit(X[:1000], y[:1000]).predict_set(X[1000:][np.isnan(X[1000:, 0])])
    assert not sets.outside_data.any()
    assert sets[0].volume() < 2


@pytest.mark.parametrize("count", [60, 1000])
def test_a_new_label_may_be_like_any_other(count):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=count + 600)
    X, y = pd.DataFrame({"kind": np.array(list("abc"))[kind]}), 5 * kind + 0.3 * rng.normal(size=len(kind))
    model, new = forest().fit(X[:count], y[:count]), X[count:].assign(kind="z")
    assert coverage(model, new, y[count:]) > 0.85
    assert model.predict_set(new[:1]).volume() < 22


def test_a_hole_and_a_new_combination_are_outside_the_data():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (4000, 2))
    y = np.sin(X[:, 0] / 2) * X[:, 1] + 0.1 * rng.normal(size=4000)
    is_seen = np.hypot(*(X - 5).T) > 4
    model, new = forest().fit(X[is_seen], y[is_seen]), np.hypot(*(X - 5).T) < 2.5
    assert model.predict_set(X[new]).outside_data.mean() > 0.9
    assert coverage(model, X[new], y[new]) > 0.85


def test_a_covariate_that_moves_only_the_spread_matters():
    rng = np.random.default_rng(0)
    x, new = rng.uniform(0, 10, (1000, 1)), rng.uniform(12, 25, (500, 1))
    model = forest().fit(x, x[:, 0] * rng.normal(size=1000))
    assert coverage(model, new, new[:, 0] * rng.normal(size=500)) > 0.85


@pytest.mark.parametrize("name", MANIFOLDS)
def test_wider_sets_nest_and_do_not_depend_on_their_batch(name):
    manifold = MANIFOLDS[name]
    X, Y = regression(manifold, 700, np.random.default_rng(0), noise=0.05)
    model, new = forest(manifold).fit(X[:400], Y[:400]), X[400:].copy()
    new[::2, 0] = np.nan
    assert coverage(model, new[::2], Y[400::2]) > 0.85
    low, high = (model.predict_set(new, level).contains(Y[400:]) for level in (0.5, 0.95))
    assert low.mean() < high.mean()
    assert (high >= low).all()
    volumes = model.predict_set(new[:4]).volume()
    assert volumes[0] > volumes[1]
    assert [model.predict_set(new[[row]]).volume()[0] for row in (0, 1)] == list(volumes[:2])


@pytest.mark.parametrize("shape", ["density", "ellipsoid"])
@pytest.mark.parametrize("grows", [False, True])
def test_predictions_far_from_the_calibrations_are_covered(shape, grows):
    rng = np.random.default_rng(0)
    old, new = rng.uniform(1, 10, 1000), rng.uniform(12, 30, 1000)
    observed = [guess + rng.normal(size=1000) * (guess / 5 if grows else 1) for guess in (old, new)]
    model = cf.conformalize(None, old, observed[0], shape=shape, random_state=0)
    assert coverage(model, new, observed[1]) > 0.85
    assert (
        grows or np.median(model.predict_set(new[:9]).volume()) < (2.5 if shape == "density" else 1.3) * 3.29
    )


@pytest.mark.parametrize("kind", ["forest", "ball"])
@pytest.mark.parametrize("side", ["upper", "lower"])
def test_bounds_widen_too(kind, side):
    bound = cf.ConformalBound(fitted(kind), lambda y: y, side=side).conformalize(*rows(600, 2))
    sign, (X, y) = 1 if side == "upper" else -1, rows(1000, 1)
    assert np.mean(sign * (bound.predict_bound(X * [np.nan, 1]) - y) >= 0) > 0.85
    X, y = rows(500, 1, "line", *sorted([5 + 6 * sign, 5 + 20 * sign]))
    assert np.mean(sign * (bound.predict_bound(X) - y) >= 0) > 0.9


def test_a_bound_is_widened_from_where_calibration_put_it_and_agrees_with_its_p_values():
    X, y = rows(600, 2)
    plain, shifted = (
        cf.ConformalBound(fitted("forest"), lambda y: y).conformalize(X, y + shift) for shift in (0, 6)
    )
    X = rows(50, 1, "line", 9, 11)[0]
    assert shifted.predict_bound(X) - plain.predict_bound(X) == pytest.approx(6, abs=2)
    for level in (0.3, 0.9, 0.98):
        bounds = shifted.predict_bound(X, level)
        assert (shifted.p_value(X, bounds - 1e-6) > significance(level)).all()
        assert (shifted.p_value(X, bounds + 1e-6) <= significance(level)).all()


@pytest.mark.parametrize(("old", "new"), [(200, 60), (370, 300), (1100, 40)])
def test_a_random_walk_is_trusted_forward_only_as_far_as_it_has_shown(old, new):
    coverages = []
    for seed in range(6):
        X, y = dated(np.arange(old + new)), np.random.default_rng(seed).normal(size=old + new).cumsum()
        model = forest(seed=seed).fit(X[:old], y[:old])
        coverages.append(coverage(model, X[old:], y[old:]))
    assert np.mean(coverages) > 0.85
    assert model.predict_set(dated([old + 5, 2 * old])).is_whole.tolist() == [False, True]


@pytest.mark.parametrize("old", [400, 1100])
@pytest.mark.parametrize("kind", ["forest", "partition"])
def test_the_season_keeps_its_use_years_later(kind, old):
    coverages, days = [], np.r_[np.arange(4 * old) / 4, 3650 + np.arange(365)]
    for seed in range(3):
        y = 5 * np.sin(2 * np.pi * days / 365.25) + np.random.default_rng(seed).normal(size=len(days))
        model = forest(seed=seed) if kind == "forest" else cf.ConformalPartition(random_state=seed)
        model.fit(dated(days[:-365]), y[:-365])
        coverages.append(coverage(model, dated(days[-365:]), y[-365:]))
    assert np.mean(coverages) > 0.85
    later, earlier = (model.predict_set(dated(days[-365::10] - shift)).volume() for shift in (0, 3652))
    assert later.mean() < 1.2 * (3.29 if kind == "forest" else earlier.mean())


def test_weather_that_the_model_recalls_is_not_expected_again():
    rng, days = np.random.default_rng(0), np.arange(4000) / 4
    y = signal.lfilter([1], [1, -0.9], rng.normal(size=4000))
    order = rng.permutation(3000)
    model = forest().fit(dated(days[order[:2500]]), y[order[:2500]])
    assert coverage(model, dated(days[3000:]), y[3000:]) > 0.85
    later, between = (
        model.predict_set(dated(days[part][:20])).volume() for part in (slice(3500, None), order[2500:])
    )
    assert between.mean() < later.mean() < 2 * 3.29 * y.std()


def test_wind_a_day_ahead_has_finite_sets_ten_years_later():
    def lagged(year):
        hours = cf.datasets.load_wind(year)
        hours = hours.set_index(pd.to_datetime(hours["time"]))[["jfk_dir_deg", "jfk_speed_kt"]]
        table = hours.join(hours.shift(-24, freq="h").add_prefix("next_"), how="inner").reset_index()
        return table.iloc[:, :3], table.iloc[:, 3:]

    old, new = lagged(2013), lagged(2023)
    for seed in range(3):
        model = forest(cf.Cylinder(period=360), seed, periodic={"jfk_dir_deg": 360}).fit(*old)
        assert coverage(model, *new) > 0.85
        assert model.predict_set(new[0][::700]).volume().max() < 2 * np.pi * 35


def test_a_stream_relies_on_its_own_misses():
    model, (X, y) = fitted("partition"), rows(1500, 1, "wave", 20, 30)
    online = cf.OnlineConformal(model, step_size=0.01)
    for start in range(0, 1500, 10):
        online.update(X[start : start + 10], y[start : start + 10] + 9)
    assert online.n_covered_ / online.n_seen_ == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("kind", ["forest", "partition"])
def test_a_saved_model_widens_as_before(kind, tmp_path):
    X, y = rows(200, 1, "line", 5, 16)
    cf.save(fitted(kind), tmp_path / "model")
    assert np.array_equal(cf.load(tmp_path / "model").p_value(X, y), fitted(kind).p_value(X, y))


def test_nearest_distances_match_their_naive_twin():
    queries, places = np.random.default_rng(0).normal(size=(2, 70, 3)).astype(np.float32)
    queries[::5, 1] = np.nan
    naive = np.sqrt(np.nansum((queries[:, None] - places) ** 2, axis=2)).min(axis=1)
    assert distances(queries, places, 0) == pytest.approx(naive)
    assert np.array_equal(distances(queries, places, 0.5) > 0.5, naive > 0.5)
    assert furthest(queries, places) == pytest.approx(naive.max())
    between = np.linalg.norm(places[:, None] - places, axis=2) + 99 * np.eye(70)
    assert furthest(places, places, own=True) == pytest.approx(between.min(axis=1).max())


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.exponential(size=1000),
        lambda rng: rng.uniform(0, 10, 1000) * (rng.random(1000) < 0.1),
    ],
    ids=["long tail", "mostly zero"],
)
def test_far_values_of_a_lopsided_column_are_covered(draw):
    rng, (X, y) = np.random.default_rng(0), rows(300, 1, "line", 15, 25)
    x = draw(rng)
    assert coverage(forest().fit(x[:, None], x + 0.3 * rng.normal(size=1000)), X[:, :1], y) > 0.85


@pytest.mark.parametrize(("count", "gaps"), [(100, 3), (300, 9), (1000, 40)])
def test_a_few_gaps_do_not_teach_what_a_gap_means(count, gaps):
    (new, truth), coverages = rows(500, 99), []
    for seed in range(4):
        X, y = rows(count, seed)
        X[:gaps, 0] = np.nan
        coverages.append(coverage(forest(seed=seed).fit(X, y), new * [np.nan, 1], truth))
    assert np.mean(coverages) > 0.85


def test_a_new_label_is_not_a_blank():
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=1500)
    X, y = pd.DataFrame({"kind": np.array(["a", "b", None])[kind]}), 5 * kind + rng.normal(size=1500)
    model = forest().fit(X[:1000], y[:1000])
    assert not model.predict_set(X[1000:]).outside_data.any()
    assert coverage(model, X[1000:].assign(kind="z"), y[1000:]) > 0.85


def test_rows_that_were_ranked_later_are_inside_the_data():
    model, (X, y) = forest().fit(*rows(500, 0)), rows(2000, 2, "line", 15, 25)
    sets = model.conformalize(X[:1000], y[:1000]).predict_set(X[1000:])
    assert sets.outside_data.mean() < 0.01
    assert sets.contains(y[1000:]).mean() == pytest.approx(0.9, abs=0.04)
    assert model.conformalize(*rows(500, 3)).predict_set(X).outside_data.all()


def test_a_slight_slope_and_a_growing_spread_are_noticed():
    rng = np.random.default_rng(0)
    x, days = rng.uniform(0, 10, (500, 1)), np.arange(800)
    assert forest().fit(x, 0.1 * x[:, 0] + rng.normal(size=500)).predict_set([[20]]).outside_data
    model = forest().fit(dated(days), np.exp(days / 400) * rng.normal(size=800))
    assert model.predict_set(dated([900])).outside_data


def test_more_columns_than_rows_do_not_all_seem_to_matter():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 500))
    sets = cf.ConformalPartition().fit(X[:100], rng.normal(size=100)).predict_set(X[100:])
    assert sets.outside_data.mean() < 0.1
