import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import check_estimator

import coverfold as cf
from tests.cases import MANIFOLDS, regression

HALVES = [[-1, 0, 1], [-1, 1]]


def rank(cell, candidate, bandwidth):
    """Equation 6 as it is written: add the candidate, estimate the density, and count."""
    rows = np.r_[cell, [candidate]]
    heights = np.exp(-cdist(rows, rows, "sqeuclidean") / (2 * bandwidth**2)).sum(axis=1)
    return (heights <= heights[-1] * (1 + 1e-12)).mean()


@pytest.mark.parametrize("bandwidth", [0.08, 0.5])
@pytest.mark.parametrize("name", MANIFOLDS)
@pytest.mark.filterwarnings("ignore:.*so narrow")
def test_p_values_and_sets_follow_the_definition(name, bandwidth):
    manifold, rng = MANIFOLDS[name], np.random.default_rng(0)
    X, y = regression(manifold, 200, rng)
    rows = np.r_[:180, 160:180]  # Some responses are repeated, and half the queries repeat one.
    model = cf.ConformalPartition(manifold, bins=HALVES, bandwidth=bandwidth).fit(X[rows], y[rows])
    embedded, right = manifold.embed(manifold.validate(y)), X[:, 0] >= 0
    expected = [
        rank(embedded[rows][right[rows] == right[i]], embedded[i], bandwidth) for i in range(160, 200)
    ]
    assert model.p_value(X[160:], y[160:]).tolist() == expected
    p = model.p_value(X, y)
    for level, alpha in [(0.5, 0.5), (0.9, 0.1)]:
        sets = model.predict_set(X, confidence_level=level)
        assert (sets.contains(y) == (p > alpha)).all()
    assert (sets[0].contains(y) == (sets[0].margin(y) >= 0)).all()
    assert manifold.distance(model.predict([[0.5, 0]])[0], manifold.mean(y[rows][right[rows]])) < 1e-6


@pytest.mark.parametrize("bandwidth", [0.02, 0.4, 50])
def test_rounded_wind_ties_exactly_from_cylinder_to_cylinder(bandwidth):
    wind, cylinder = cf.datasets.load_wind()[:600], cf.Cylinder(period=360)
    X, y = wind[["lga_dir_deg", "lga_speed_kt"]], wind[["jfk_dir_deg", "jfk_speed_kt"]].to_numpy()
    model = cf.ConformalPartition(cylinder, bins=[[-90, 90, 270], 1], bandwidth=bandwidth, periodic={0: 360})
    model.fit(X, y)
    north, embedded = ((X["lga_dir_deg"] + 90) % 360 < 180).to_numpy(), cylinder.embed(y)
    p = model.p_value(X, y)
    assert p[::15].tolist() == [
        rank(embedded[north == north[i]], embedded[i], bandwidth) for i in range(0, 600, 15)
    ]
    assert (model.predict_set(X, confidence_level=0.5).contains(y) == (p > 0.5)).all()
    assert len(set(model.p_value(X.iloc[[0, 0, 0]], [[0, 0], [90, 0], [200, 0]]))) == 1


@pytest.mark.parametrize("bandwidth", [0.01, 0.1, 3])
def test_bounds_agree_with_p_values_in_large_cells(bandwidth):
    X, y = regression(cf.Sphere(2), 8000, np.random.default_rng(1))
    model = cf.ConformalPartition(cf.Sphere(2), bins=HALVES, bandwidth=bandwidth).fit(X[:6000], y[:6000])
    assert (model.predict_set(X).contains(y) == (model.p_value(X, y) > 0.1)).all()


def test_no_answer_depends_on_threads_batches_or_processes():
    X, y = regression(cf.Sphere(2), 5000, np.random.default_rng(2))
    one, three = (
        cf.ConformalPartition(cf.Sphere(2), bins=1, random_state=0, n_jobs=n).fit(X, y) for n in (1, 3)
    )
    assert (one.densities_.sums == three.densities_.sums).all()
    assert (one.p_value(X, y)[77:80] == three.p_value(X[77:80], y[77:80])).all()
    assert (one.p_value(X[:9], y[:9]) == pickle.loads(pickle.dumps(one)).p_value(X[:9], y[:9])).all()
    with joblib.parallel_config(backend="loky"):
        assert (three.set_params(n_jobs=2).fit(X, y).densities_.sums == one.densities_.sums).all()


def test_thin_and_empty_cells_give_the_whole_manifold():
    X, y = np.r_[np.zeros(9), np.ones(8)][:, None], np.linspace(10, 50, 17)
    model = cf.ConformalPartition(cf.Circle(period=360), bins=[[0, 1, 2, 3]], bandwidth=0.3).fit(X, y)
    assert model.predict_set([[0]]).volume() < 2
    with pytest.warns(UserWarning, match=r"row 1 .*has 8 ranked rows.* at least 9"):
        sets = model.predict_set([[0], [1], [2]])
    assert sets.volume()[1:].tolist() == [2 * np.pi] * 2
    assert sets.contains([200] * 3).tolist() == [False, True, True]
    with pytest.warns(UserWarning, match="no ranked rows"):
        assert model.p_value([[2]], [200]) == 1
    with pytest.warns(UserWarning, match="no ranked rows"):
        assert model.density([[2]], [200]) == 1 / (2 * np.pi)
    assert model.predict([[2]]) == pytest.approx(30)


def test_a_bandwidth_that_reaches_no_neighbour_gives_the_whole_manifold():
    model = cf.ConformalPartition(bins=1, bandwidth=0.01).fit(np.zeros((30, 1)), np.arange(30))
    with pytest.warns(UserWarning, match="so narrow"):
        region = model.predict_set([[0]])[0]
    assert region.volume() == np.inf
    assert region.contains(1e6)


@pytest.mark.parametrize("bins", [None, 2])
def test_strata_have_cells_of_their_own(bins):
    rng = np.random.default_rng(3)
    X, strata = rng.uniform(size=(1000, 1)), rng.choice(["low", "high"], 1000)
    y = rng.normal(size=1000) + 100 * (strata == "high")
    model = cf.ConformalPartition(bins=bins, random_state=0).fit(X, y, strata=strata)
    assert model.predict(X[:2], strata=["low", "high"]) == pytest.approx([0, 100], abs=0.5)
    assert model.predict(X[:2]) == pytest.approx([50, 50], abs=15)
    with pytest.warns(UserWarning, match="whole manifold"):
        sets = model.predict_set(X[:3], strata=["low", "high", "new"])
    assert sets.contains([100, 100, 1e6]).tolist() == [False, True, True]
    with pytest.raises(ValueError, match="strata"):
        model.p_value(X, y)


@pytest.mark.parametrize("n", [1, 2, 4, 11, 40])
@pytest.mark.parametrize("name", ["numbers", "cylinder", "product"])
@pytest.mark.filterwarnings("ignore:.*whole manifold")
def test_defaults_survive_tiny_and_constant_samples(name, n):
    X, y = regression(MANIFOLDS[name], n, np.random.default_rng(n))
    for responses in (y, y[[0] * n]):
        model = cf.ConformalPartition(MANIFOLDS[name], random_state=0).fit(X, responses)
        assert (model.p_value(X, responses) > 0).all()
    assert model.predict_set(X).contains(responses).all()


@pytest.mark.filterwarnings("error::UserWarning")
def test_defaults_find_the_columns_that_matter_and_leave_no_thin_cell():
    rng = np.random.default_rng(4)
    X = pd.DataFrame(rng.normal(size=(6000, 30))).add_prefix("noise")
    X = X.assign(one=1, site=rng.choice(list("abcd"), 6000), day=pd.date_range("2000", periods=6000))
    y = 10 * X["site"].isin(["b", "d"]) + 10 * (X.index > 3000) + rng.normal(size=6000)
    test = rng.random(6000) < 0.1
    sets = cf.ConformalPartition(random_state=0).fit(X[~test], y[~test]).predict_set(X[test])
    assert np.median(sets.volume()) < 4.5  # 3.3 at best, and 9 without the columns


@pytest.mark.filterwarnings("error::UserWarning")
def test_default_sets_on_rounded_responses_have_no_teeth_and_ignore_units():
    rng = np.random.default_rng(5)
    X, y = rng.uniform(size=(4000, 1)), rng.normal(0, 2, 4000).round()
    region = cf.ConformalPartition(random_state=0).fit(X, y).predict_set([[0.5]])[0]
    assert np.diff(region.contains(np.linspace(-10, 10, 2001))).sum() == 2

    wind = cf.datasets.load_wind()[:2000]
    X, y = wind[["lga_dir_deg", "lga_speed_kt"]], wind[["jfk_dir_deg", "jfk_speed_kt"]]
    model = cf.ConformalPartition(cf.Cylinder(period=360), random_state=0)
    knots, metres = (
        model.fit(X * unit, y * unit).p_value(X * unit, y * unit) for unit in ([1, 1], [1, 0.5144])
    )
    assert (knots == metres).all()


def test_the_pilot_alone_chooses_the_defaults():
    X, y = regression(cf.Euclidean(2), 1000, np.random.default_rng(6))
    first = cf.ConformalPartition(random_state=0).fit(X, y)
    ranked = np.isin(y[:, 0], first.densities_.points[:, 0])
    second = cf.ConformalPartition(random_state=0).fit(X, np.where(ranked[:, None], y**3, y))
    assert ranked.sum() == 800
    assert (first.partition_.cuts == second.partition_.cuts).all()
    assert (first.densities_.bandwidths == second.densities_.bandwidths).all()
    assert (first.densities_.scale == second.densities_.scale).all()


def test_bad_input_is_named_and_the_callers_arrays_are_left_alone():
    X, y = regression(cf.Sphere(2), 50, np.random.default_rng(7))
    copies = X.copy(), y.copy()
    model = cf.ConformalPartition(cf.Sphere(2), bins=1, bandwidth=0.3).fit(X, y)
    before, sets = model.p_value(X, y), model.predict_set(X)
    assert (copies[0] == X).all()
    assert (copies[1] == y).all()
    X[3, 1], y[5] = np.nan, 2
    assert (model.p_value(*copies) == before).all()
    assert (sets.contains(copies[1]) == (before > 0.1)).all()
    for call in (model.p_value, model.density, model.fit):
        for arguments, cause in [
            ((X, copies[1]), "row 3"),
            ((copies[0], y), "row 5"),
            ((X[4:], y[6:]), "differ"),
        ]:
            with pytest.raises(ValueError, match=cause):
                call(*arguments)
    with pytest.raises(ValueError, match="confidence_level"):
        model.predict_set(copies[0], confidence_level=90)
    for bandwidth in (0, -1, np.nan, np.inf, "scott"):
        with pytest.raises(ValueError, match="bandwidth"):
            model.set_params(bandwidth=bandwidth).fit(*copies)
    with pytest.raises(ValueError, match="bins"):
        model.set_params(bandwidth=1, bins=0).fit(copies[0][:, :1], copies[1])
    assert (model.p_value(*copies) == before).all()


def test_scikit_learn_conventions():
    check_estimator(cf.ConformalPartition(), on_skip=None)
