"""No row is ranked beside its own copy, or by a model that learnt it."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    BaggingRegressor,
    ExtraTreesRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import coverfold as cf
from coverfold.inputs.copies import originals

WIND, PERIODIC = cf.Cylinder(period=360), {"lga_dir_deg": 360}


def rows(count, seed, width=5):
    rng = np.random.default_rng(seed)
    X = rng.random((count, width))
    return X, (X[:, 0] + rng.normal(size=count)).round(2)


def kept(X, y):
    return originals(np.asarray(X, float), np.asarray(y, float).reshape(len(y), -1), np.zeros(len(y)))


FITS = {
    "forest": lambda X, y: cf.ConformalForest(random_state=0).fit(X, y),
    "partition": lambda X, y: cf.ConformalPartition(random_state=0).fit(X, y),
    "wrapper": lambda X, y: cf.ConformalRegressor(lambda X: X[:, 0], random_state=0).conformalize(X, y),
    "later": lambda X, y: cf.ConformalForest(random_state=0).fit(*rows(200, 5)).conformalize(X, y),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("copies", [np.tile(np.arange(400), 3), np.r_[0:400, 0:400:3]], ids=["whole", "part"])
def test_a_table_with_copies_gives_the_sets_of_the_table_without(name, copies):
    (X, y), new = rows(400, 0), rows(200, 1)
    assert np.array_equal(FITS[name](X[copies], y[copies]).p_value(*new), FITS[name](X, y).p_value(*new))


def test_a_bound_ranks_no_copy():
    model, (X, y) = cf.PNNRegressor().fit(*rows(200, 2, 2)), rows(300, 0, 2)
    once, twice = (
        cf.ConformalBound(model, abs, random_state=0).conformalize(np.tile(X, (k, 1)), np.tile(y, k))
        for k in (1, 2)
    )
    assert np.array_equal(once.predict_bound(X), twice.predict_bound(X))


def test_shuffled_and_numbered_copies_are_covered():
    rng, coverages = np.random.default_rng(0), []
    for seed in range(12):
        (X, y), new, drawn = rows(300, seed), rows(500, 99), rng.integers(300, size=900)
        table = pd.DataFrame(X[drawn]).add_prefix("x").assign(id=[f"row {k}" for k in range(900)])
        model = cf.ConformalForest(random_state=seed).fit(table, y[drawn])
        coverages.append(
            model.predict_set(pd.DataFrame(new[0]).add_prefix("x").assign(id="?")).contains(new[1])
        )
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.03)
    assert len(kept(np.c_[10 * rng.permutation(900), X[drawn]], y[drawn])) == len(set(drawn))
    assert len(kept(np.r_[X, X.astype(np.float32)], np.r_[y, y])) == 300
    many = np.repeat(np.arange(300), rng.integers(8, 16, 300))
    assert len(kept(X[many], y[many])) == 300


@pytest.mark.parametrize("columns", [1, 2, 4])
def test_the_ties_of_rounded_wind_all_stay_and_its_copies_go(columns):
    hours = cf.datasets.load_wind().iloc[:, 1:].to_numpy(float)
    X, y = hours[:, :columns], hours[:, -2:]
    assert len(kept(X, y)) == len(y)
    assert np.array_equal(kept(np.r_[X, X], np.r_[y, y]), np.arange(len(y)))


def test_other_ties_that_chance_explains_all_stay():
    rng = np.random.default_rng(0)
    x, level = rng.integers(1000, size=(800, 1)), rng.integers(4, size=(800, 2))
    assert len(kept(x, x[:, 0] + rng.choice([-1, 0, 0, 1], 800))) == 800
    assert len(kept(x, rng.exponential(size=800) * (rng.random(800) < 0.1))) == 800
    assert len(kept(level, rng.poisson(level[:, 0]))) == 800
    assert len(kept(level, rng.normal(level[:, 0]).round(2))) == 800
    assert len(kept(level, level.sum(axis=1))) == 800


@pytest.mark.parametrize("model", [cf.ConformalForest(), cf.ForestRegressor(), cf.PNNRegressor()])
def test_our_own_models_know_the_rows_that_they_learnt(model):
    X, y = rows(400, 0, 2)
    model.fit(X[:200], y[:200])
    calibrations = [cf.ConformalRegressor(model, shape="ball"), cf.ConformalBound(model, abs)]
    for calibration in calibrations + [model] * hasattr(model, "conformalize"):
        with pytest.raises(ValueError, match=r"row \d+: the model was trained on this row"):
            calibration.conformalize(X[100:], y[100:])
        assert len(calibration.conformalize(X[200:], y[200:]).ranking_) > 90


def test_rounded_wind_that_recurs_by_chance_is_not_refused():
    hours = cf.datasets.load_wind().sample(frac=1, random_state=0)
    X, y = hours[["lga_dir_deg", "lga_speed_kt"]], hours[["jfk_dir_deg", "jfk_speed_kt"]]
    model = cf.ConformalForest(WIND, calibration_size=0, periodic=PERIODIC).fit(X[:6000], y[:6000])
    assert len(model.conformalize(X[6000:], y[6000:]).ranking_) == len(y) - 6000
    with pytest.raises(ValueError, match="trained on this row"):
        model.conformalize(X[:1000], y[:1000])


@pytest.mark.parametrize(
    ("theirs", "some"),
    [
        (RandomForestRegressor(10, random_state=0), True),
        (make_pipeline(StandardScaler(), RandomForestRegressor(10, random_state=0)), True),
        (RandomForestRegressor(10, min_samples_leaf=5, random_state=0), False),
        (ExtraTreesRegressor(3, random_state=0), True),
        (KNeighborsRegressor(), True),
        (SVR(C=100), True),
        (BaggingRegressor(random_state=0), True),
        (HistGradientBoostingRegressor(max_iter=20), False),
        (LinearRegression(), False),
    ],
)
def test_other_models_that_show_their_training_rows_are_refused(theirs, some):
    X, y = rows(400, 0, 20)
    wrapper = cf.ConformalRegressor(theirs.fit(X[:200], y[:200]), shape="ball")
    for count in (200, 100) if some else (200,):
        with pytest.raises(ValueError, match="was trained on"):
            wrapper.conformalize(X[:count], y[:count])
    assert len(wrapper.conformalize(X[200:], y[200:]).ranking_) == 200


@pytest.mark.parametrize("theirs", [make_pipeline(StandardScaler(), LinearRegression()), cf.PNNRegressor()])
def test_a_model_that_was_fitted_again_must_be_calibrated_again(theirs, tmp_path):
    X, y = rows(300, 0, 2)
    wrapper = cf.ConformalRegressor(theirs.fit(X[:100], y[:100]), shape="ball").conformalize(
        X[100:200], y[100:200]
    )
    joblib.dump(wrapper, tmp_path / "wrapper")
    assert np.array_equal(joblib.load(tmp_path / "wrapper").p_value(X, y), wrapper.p_value(X, y))
    theirs.fit(X[:100], y[:100] + 5)
    with pytest.raises(ValueError, match="fitted again"):
        wrapper.predict_set(X)
    assert wrapper.conformalize(X[100:200], y[100:200]).predict_set(X[200:]).contains(y[200:]).mean() > 0.8


@pytest.mark.parametrize(
    "sizes", [2, 6, np.random.default_rng(0).geometric(0.35, 300)], ids=["2", "6", "mixed"]
)
def test_a_days_rows_that_agree_by_being_zero_all_stay(sizes):
    rng = np.random.default_rng(1)
    day = np.repeat(np.arange(300), sizes)
    X, wetness = rng.random((300, 2))[day], rng.normal(size=300)[day]
    rain = (wetness > 0.5) * rng.gamma(2, 2, len(day)).round(1)
    for y in (rain, rng.logistic(size=len(day)) < 3 * wetness - 3):
        assert len(kept(X, y)) == len(day)
        assert len(kept(np.r_[X, X], np.r_[y, y])) == len(day)
