from itertools import combinations

import numpy as np
import pytest
from scipy.special import ndtr

import coverfold as cf
from coverfold.evaluation.dependence import best_stretch, measure_dependence, step_shares, stretch_shares
from coverfold.evaluation.drift import find_drift
from tests.evaluation.rows import autoregression, ball, check


def drift_p_value(p):
    rows = np.bincount(slots := np.arange(len(p)) // -(-len(p) // 256))
    sums = np.bincount(slots, p)
    return find_drift(rows, rows, sums, measure_dependence(rows, sums)).p_value


def daily(rng, count):
    return np.sin(np.arange(count) * np.pi / 12 + rng.uniform(0, 2 * np.pi))


STATIONARY = {
    "independent": lambda rng: rng.uniform(size=1000),
    "ties": lambda rng: np.ceil(3 * ndtr(autoregression(rng, 1000, 0.9))) / 3,
    "0.9, short": lambda rng: ndtr(autoregression(rng, 200, 0.9)),
    "0.9": lambda rng: ndtr(autoregression(rng, 2000, 0.9)),
    "0.99, short": lambda rng: ndtr(autoregression(rng, 500, 0.99)),
    "0.99": lambda rng: ndtr(autoregression(rng, 8000, 0.99)),
    "daily": lambda rng: ndtr(daily(rng, 2000) + 0.7 * autoregression(rng, 2000, 0.9)),
    "under noise": lambda rng: ndtr(0.5 * autoregression(rng, 4000, 0.99) + rng.normal(size=4000)),
}


@pytest.mark.parametrize("name", STATIONARY)
def test_it_fires_no_more_than_its_level_on_stationary_rows(name):
    rng = np.random.default_rng(0)
    p_values = np.array([drift_p_value(STATIONARY[name](rng)) for _ in range(100)])
    assert (p_values <= 0.05).mean() <= 0.05
    assert (p_values <= 0.2).mean() <= 0.2


TIME = np.arange(4000) / 4000
CHANGES = {
    "step": 0.4 * (TIME > 0.5),
    "late step": 1.0 * (TIME > 0.9),
    "trend": 0.8 * TIME,
    "spell": 1.0 * (abs(TIME - 0.5) < 0.15),
    "stairs": np.floor(3 * TIME),
}


@pytest.mark.parametrize("name", CHANGES)
def test_it_fires_on_changes(name):
    rng = np.random.default_rng(0)
    p_values = [drift_p_value(ndtr(autoregression(rng, 4000, 0.3) - CHANGES[name])) for _ in range(20)]
    assert (np.array(p_values) <= 0.05).mean() >= 0.85


@pytest.mark.parametrize(("start", "stop"), [(3000, 5000), (1000, 2200)])
def test_it_says_which_rows_changed(start, stop):
    rng = np.random.default_rng(0)
    errors = rng.normal(size=5000)
    errors[start:stop] += 2
    result = check(ball(rng.normal(size=999)), errors)
    assert (result.drift.start, result.drift.stop) == pytest.approx((start, stop), abs=30)
    assert (result.drift.coverage_within, result.drift.coverage_elsewhere) == pytest.approx(
        (0.36, 0.9), abs=0.04
    )
    assert "drift" in result.verdict


def test_equal_p_values_are_no_drift():
    assert drift_p_value(np.full(1000, 0.3)) == 1


def test_shares_are_those_of_least_squares():
    means, time = np.random.default_rng(0).normal(size=(3, 12)), np.arange(12)
    for series, steps, stretches in zip(means, step_shares(means), stretch_shares(means), strict=True):
        share = {
            (a, b): np.corrcoef(series, (time >= a) & (time < b))[0, 1] ** 2
            for a, b in combinations(range(1, 13), 2)
        }
        assert steps == pytest.approx([share[a, 12] for a in range(1, 12)])
        assert stretches.max() == pytest.approx(max(share.values()))
        assert stretch_shares(series) == pytest.approx(stretches)
        assert best_stretch(series) == slice(*max(share, key=share.get))


def test_it_fires_when_the_vane_at_jfk_turns():
    old, new = cf.datasets.load_wind(2013), cf.datasets.load_wind(2023)
    upstream, response = ["lga_dir_deg", "lga_speed_kt"], ["jfk_dir_deg", "jfk_speed_kt"]
    model = cf.ConformalPartition(cf.Cylinder(period=360), periodic={"lga_dir_deg": 360}, random_state=0)
    model.fit(old[upstream], old[response])
    half = len(new) // 2
    new.loc[half:, "jfk_dir_deg"] = (new.loc[half:, "jfk_dir_deg"] + 40) % 360
    result = cf.evaluate(model, new[upstream], new[response], volume_rows=0)
    assert (result.drift.detected, result.status) == (True, "fails")
    assert result.drift.start == pytest.approx(half, abs=200)
