import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge

import coverfold as cf

pytestmark = pytest.mark.filterwarnings("ignore:.*the set is the whole manifold")

ERRORS = np.arange(1.0, 100)


@pytest.fixture
def ball():
    """At level k/100 its radius is k."""
    return cf.conformalize(None, 0 * ERRORS, ERRORS, shape="ball")


def radius(sets):
    return sets.volume()[0] / 2


@pytest.mark.parametrize("window", [0, 50])
def test_it_follows_a_naive_twin(window):
    rng = np.random.default_rng(0)
    errors = rng.random(50)
    online = cf.OnlineConformal(
        cf.conformalize(None, 0 * errors, errors, shape="ball"), 0.8, step_size=0.0313, window=window
    )
    level, scores = 0.8, list(-online.recent_ if window else errors)
    assert sorted(scores) == sorted(errors)
    for x, error in enumerate(rng.random(150) * np.linspace(1, 2, 150)):
        expected = np.r_[np.sort(scores), np.inf][min(int(np.ceil(level * 51)), 51) - 1]
        assert radius(online.predict_set([x])) == pytest.approx(expected)
        online.update([x], [x + error])
        level += 0.0313 * ((error > expected) - 0.2)
        scores = [*scores[1:], error] if window else scores
    assert online.level_ == pytest.approx(level)


@pytest.mark.parametrize("window", [0, 99])
def test_late_rows_are_judged_by_the_sets_that_they_were_issued(ball, window):
    online = cf.OnlineConformal(ball, step_size=0.1, window=window)
    assert radius(online.predict_set([1, 2])) == pytest.approx(90)
    online.update([3], [1000])
    assert radius(online.predict_set([4, 2])) > 95
    online.update([4, 2], [99, 97])
    assert online.n_covered_ == 2
    online.update([2], [97]).update([1], [96])
    assert (online.n_seen_, online.n_covered_, len(online.pending_)) == (5, 2, 0)


def test_ids_tell_equal_rows_apart_and_a_second_look_leaves_no_trace(ball):
    online = cf.OnlineConformal(ball, step_size=0.1, window=0)
    online.predict_set([0], ids=["monday"])
    for _ in range(2):
        online.predict_set([7])
    online.update([7], [1000])
    online.predict_set([0], ids=["tuesday"])
    online.predict_set([7])
    assert online.update([0], [95], ids=["tuesday"]).update([7], [102]).n_covered_ == 2
    assert online.update([0], [95], ids=["monday"]).n_covered_ == 2


@pytest.mark.parametrize("window", [0, "auto"])
@pytest.mark.parametrize("kind", ["ball", "partition"])
def test_a_level_past_either_end_gives_the_whole_or_the_empty_set(ball, kind, window):
    y = np.random.default_rng(0).normal(0, 20, 99)
    model = ball if kind == "ball" else cf.ConformalPartition(bins=1, bandwidth=10).fit(0 * y[:, None], y)
    X, online = [[0.0]], cf.OnlineConformal(model, 0.5, step_size=1.2, window=window)
    assert online.update(X, [1e6]).predict_set(X).volume() == [np.inf]
    assert online.update(X, [1e9]).level_ == pytest.approx(0.5)
    sets = online.update(X, [0]).predict_set(X)
    assert (sets.volume()[0], sets.contains([0])[0]) == (0, False)
    assert online.update(X, [0]).level_ == pytest.approx(0.5)


@pytest.mark.parametrize("estimator", [cf.ConformalForest, cf.ConformalPartition])
def test_it_covers_a_year_of_wind_that_turns_half_way(estimator):
    columns, response = ["lga_dir_deg", "lga_speed_kt"], ["jfk_dir_deg", "jfk_speed_kt"]
    past, future = cf.datasets.load_wind(2013)[::4], cf.datasets.load_wind(2023)
    model = estimator(cf.Cylinder(360), periodic={0: 360}, random_state=0).fit(past[columns], past[response])
    X, y = future[columns].to_numpy(float), future[response].to_numpy(float)
    y[len(y) // 2 :, 0] += 40
    before, online, inside, whole = model.p_value(X, y), cf.OnlineConformal(model), [], []
    for day in np.array_split(np.arange(len(y)), len(y) // 48):
        sets = online.predict_set(X[day])
        inside, whole = [*inside, *sets.contains(y[day])], [*whole, *sets.is_whole]
        online.update(X[day], y[day])
    assert np.mean(before > 0.1) < 0.85
    assert np.mean(inside) == pytest.approx(0.9, abs=0.015)
    assert online.n_covered_ == sum(inside)
    assert np.mean(whole) < 0.05
    assert np.array_equal(model.p_value(X[:99], y[:99]), before[:99])


def test_large_batches_do_not_overshoot(ball):
    rng, online = np.random.default_rng(0), cf.OnlineConformal(ball)
    for _ in range(8):
        online.update(np.zeros(5000), rng.uniform(0, 200, 5000))
        assert 0.85 < online.level_ < 0.97


def test_memory_is_bounded(ball):
    online, sizes = cf.OnlineConformal(ball, max_pending=500), []
    for X in np.arange(8000.0).reshape(8, -1):
        online.predict_set(X)
        sizes.append(len(pickle.dumps(online.update(X[:400], X[:400] + 1))))
    assert max(sizes) == min(sizes)


def test_a_saved_stream_goes_on_where_it_stopped(ball, tmp_path):
    online = cf.OnlineConformal(ball, step_size=0.1)
    online.predict_set([1])
    cf.save(online.update([2], [1000]), tmp_path / "stream")
    loaded = cf.load(tmp_path / "stream")
    assert loaded.update([1], [96]).level_ == online.update([1], [96]).level_ == pytest.approx(1.08)
    assert np.array_equal(loaded.recent_, online.recent_)
    assert clone(online).level_ == 0.9


def test_keywords_reach_the_model():
    errors, strata = np.r_[ERRORS, 10 * ERRORS], np.repeat(["a", "b"], 99)
    model = cf.ConformalRegressor(np.ravel, shape="ellipsoid")
    model.conformalize(0 * errors[:, None], errors, strata=strata, covariance=1.0)
    sets = cf.OnlineConformal(model).predict_set([[0], [0]], strata=["a", "b"], covariance=4.0)
    assert sets.volume() == pytest.approx([360, 3600], rel=0.02)


def test_bad_input_changes_nothing(ball):
    online = cf.OnlineConformal(ball)
    online.predict_set([1, 2])
    with pytest.raises(ValueError, match="row 1"):
        online.update([1, 2], [0, np.nan])
    assert (online.n_seen_, len(online.update([], []).pending_)) == (0, 2)
    with pytest.raises(TypeError, match="ConformalRegressor"):
        cf.OnlineConformal(Ridge())
    for name in ("confidence_level", "step_size", "window", "max_pending"):
        with pytest.raises(ValueError, match=name):
            cf.OnlineConformal(ball, **{name: -1})
