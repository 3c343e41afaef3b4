"""The scores, ranks and times that `evaluate` gives."""

import json

import numpy as np
import pandas as pd
import pytest
import scoringrules as sr
from scipy import stats

import coverfold as cf
from coverfold.evaluation import Tally, score_rows, summarise
from coverfold.evaluation.ensembles import histogram_shares
from coverfold.evaluation.entries import ModelEntry
from tests.cases import MANIFOLDS, regression
from tests.evaluation.rows import ball, check


def fitted(manifold, X, y):
    return cf.ConformalForest(manifold, effort="quick", random_state=0, n_jobs=1).fit(X, y)


def rank_counts(model, X, y):
    """The rank histogram alone, since the scores of many rows take far longer."""
    return histogram_shares(ModelEntry.of(model, {"X": X}, y, 0.9).ranks(), 10).sum(axis=0)


@pytest.mark.parametrize("zeros", [0, 0.5])
def test_a_numbers_scores_are_those_of_the_models_own_answers(zeros):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(2000, 2))
    y = np.exp(X[:, 0] + 0.3 * rng.normal(size=2000)) * (rng.random(2000) >= zeros)
    model, X, y = fitted(None, X[:1000], y[:1000]), X[1000:], y[1000:]
    result = cf.evaluate(model, X, y, 0.8, volume_rows=0)
    drawn = sr.crps_ensemble(y, model.sample(X, 500), estimator="pwm", backend="numpy")
    winkler = sr.interval_score(y, *model.predict_interval(X, 0.8).T, 0.2, backend="numpy")
    assert {name: mean.value for name, mean in result.scores.items()} == {
        "log_score": pytest.approx(-model.log_density(X, y).mean()),
        "crps": pytest.approx(drawn.mean(), rel=0.01),
        "interval_score": pytest.approx(winkler.mean()),
    }
    np.testing.assert_allclose(result.rank_histogram["share"], 0.1, atol=0.04)
    assert json.loads(json.dumps(result.to_dict()))["scores"]["crps"]["value"] == result.scores["crps"].value


@pytest.mark.parametrize("name", ["circle", "cylinder", "rotations"])
def test_other_responses_are_scored_as_the_models_draws_are(name):
    manifold = MANIFOLDS[name]
    X, y = regression(manifold, 500, np.random.default_rng(0))
    model, X = fitted(manifold, X[:200], y[:200]), X[200:]
    y = model.sample(X, random_state=1)[:, 0]  # So the model is the truth.
    result, drawn = cf.evaluate(model, X, y, volume_rows=0), model.sample(X, 200, random_state=2)
    assert list(result.scores) == ["log_score", "crps" if name == "circle" else "energy_score"]
    expected = cf.energy_score(y, drawn, manifold, fair=True).mean()
    assert list(result.scores.values())[1].value == pytest.approx(expected, rel=0.015)
    np.testing.assert_allclose(result.rank_histogram["share"], rank_counts(model, X, y) / len(X))
    X = X.repeat(10, axis=0)
    assert stats.chisquare(rank_counts(model, X, model.sample(X, random_state=3)[:, 0])).pvalue > 0.001


def test_a_model_without_a_density_has_the_scores_that_it_can():
    rng = np.random.default_rng(0)
    model, y = ball(rng.normal(size=3000)), 2 * rng.normal(size=3000)
    result = check(model, y, scored_rows=None)
    assert list(result.scores) == ["crps", "interval_score"]
    assert result.scores["crps"].value == pytest.approx(sr.crps_normal(y, 0, 1, backend="numpy").mean(), 0.01)
    np.testing.assert_allclose(result.rank_histogram["share"][[0, 9]], 0.26, atol=0.03)
    assert np.isfinite(check(ball(y[:12]), y, scored_rows=99).scores["crps"].value)
    assert check(model, np.sort(y), scored_rows=None).scores["crps"].error < 1.2 * result.scores["crps"].error
    assert check(model, y).scores == {}
    assert "a sample of 100 rows" in repr(check(model, y, scored_rows=100))
    vectors = rng.normal(size=(200, 2))
    plain = cf.evaluate(cf.conformalize(None, 0 * vectors, vectors, shape="ball"), 0 * vectors, vectors)
    assert (plain.scores, plain.rank_histogram) == ({}, None)


def test_sizes_are_shown_in_the_responses_units():
    errors = np.r_[np.full(99, 1.5), np.full(99, -1.5)]
    model = cf.conformalize(cf.Circle(24), 0 * errors, errors, shape="ball")
    result = cf.evaluate(model, 0 * errors, errors)
    assert result.volume == pytest.approx(np.pi / 4)
    assert "Mean width 3 on all rows; median 3, of 24 in all" in " ".join(repr(result).split())
    places = cf.Sphere.from_lat_lon(np.degrees(errors / 6371), 0 * errors)
    model = cf.conformalize(cf.Sphere(2), places[::-1], places, shape="ball")
    assert "28.3 km²" in repr(cf.evaluate(model, places, places))  # A disc of radius 3 km


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_drift_is_dated_however_the_rows_are_ordered(zone):
    rng = np.random.default_rng(0)
    model, dates = ball(rng.normal(size=999)), pd.date_range("2020-01-01", periods=1024, freq="D", tz=zone)
    y, order = rng.normal(size=1024) * np.where(np.arange(1024) < 731, 1, 20), rng.permutation(1024)
    result = check(model, y[order], time=dates[order])
    assert result.period == (dates[0], dates[-1])
    assert abs(result.drift.start_time - dates[731]).days < 8
    assert f"from {result.drift.start_time:%Y-%m-%d} to 2022-10-20" in result.verdict
    assert list(result.missed.times) == list(dates[order][result.missed.rows])
    json.dumps(result.to_dict())
    # An index of dates is found by itself, and chunks give the same result.
    y = pd.Series(y, dates)
    first, second = (Tally.of(score_rows(model, np.zeros(512), y.iloc[i : i + 512]), i) for i in (0, 512))
    assert (
        summarise(model, second.merge(first), volume_rows=0).to_dict()
        == check(model, y, scored_rows=None).to_dict()
    )
    assert summarise(model, second.merge(first), volume_rows=0).drift == result.drift
    assert check(model, y.iloc[order]).period is None
