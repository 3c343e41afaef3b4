"""Backtests of an autoregression, whose best forecasts are known."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import coverfold as cf
from coverfold.evaluation.leads import Backtest

RHO, ROWS, START = 0.8, 3000, 1500
TIME = np.arange(ROWS)
Y = signal.lfilter([1], [1, -RHO], np.random.default_rng(0).normal(size=ROWS))


def backtest(y=Y, leads=(1, 4), start=START, **named):
    model = cf.ConformalForecaster(leads=leads, effort="quick", random_state=0)
    early = {name: values[:START] for name, values in named.items()}
    return model.fit(y[:START], TIME[:START], **early).backtest(y, TIME, start=start, **named)


@pytest.fixture(scope="module")
def past():
    return backtest()


@pytest.fixture(scope="module")
def result(past):
    return cf.evaluate(past)


@pytest.mark.parametrize("lead", [1, 4])
def test_each_lead_agrees_with_the_closed_forms(past, result, lead):
    row, deviation = result.by_lead.loc[lead], np.sqrt((1 - RHO ** (2 * lead)) / (1 - RHO**2))
    assert row["forecasts"] == ROWS - START - lead
    assert row["coverage"] == past[:-lead].sets(lead).contains(Y[START + lead :]).mean()
    assert row["low"] < 0.9 < row["high"]
    assert row["volume"] == pytest.approx(2 * stats.norm.ppf(0.95) * deviation, rel=0.15)
    assert row["score"] == pytest.approx(deviation / np.sqrt(np.pi), rel=0.12)
    assert row["mean_error"] == pytest.approx(deviation * np.sqrt(2 / np.pi), rel=0.12)
    stays, usual = (result.baselines.loc[name, lead] for name in ("persistence", "climatology"))
    assert stays["score"] == pytest.approx(abs(Y[START + lead :] - Y[START:-lead]).mean(), rel=0.05)
    assert usual["score"] == pytest.approx(1 / np.sqrt(np.pi * (1 - RHO**2)), rel=0.12)
    assert 0 < stays["skill_low"] < 1 - row["score"] / stays["score"] < stays["skill_high"]


def test_the_tube_is_judged_on_whole_paths(past, result):
    held = [past[:-4].tube(lead).contains(Y[START + lead :][: ROWS - START - 4]) for lead in (1, 4)]
    assert result.by_lead.loc["tube", "coverage"] == np.all(held, axis=0).mean()
    assert result.timeline.groupby("lead", sort=False)["forecasts"].sum().equals(result.by_lead["forecasts"])
    assert not result.missed.tube().contains(result.missed.observed()).any()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["status"] == "holds"


@pytest.mark.parametrize(
    ("rows", "lead", "series"), [(2000, 24, 1), (200, 24, 1), (60, 24, 1), (100, 1, 1), (30, 8, 40)]
)
def test_the_interval_allows_for_overlapping_leads(rows, lead, series):
    class Overlapping(SimpleNamespace):
        def __getitem__(self, _):
            return Overlapping(times=self.times[:1], valid_times=lambda _: self.times[:1] + lead)

    rng, found = np.random.default_rng(1), []
    labels = np.repeat(np.arange(series), rows)
    times = pd.Index(np.tile(np.arange(rows), series) + 20.0 * labels)
    forecasts = Overlapping(times=times, series=labels, confidence_level=0.9)
    for _ in range(150):
        errors = signal.lfilter(np.ones(lead), 1, rng.normal(size=(series, rows + lead)))[:, lead:]
        covered = abs(errors.ravel()) < stats.norm.ppf(0.95) * np.sqrt(lead)
        found.append(Backtest(forecasts, _covered={lead: 1.0 * covered}).coverage(lead))
    found = pd.DataFrame(found)
    assert ((found["low"] < 0.9) & (found["high"] > 0.9)).mean() > 0.9
    assert found["too_low"].mean() < 0.04
    assert (found["high"] - found["low"]).median() < 2.5 * 4 * found["coverage"].std()


def test_a_series_that_is_left_short_is_named():
    rng, labels = np.random.default_rng(0), np.repeat([*"abcdef", "wild"], 600)
    y, time = rng.normal(size=4200), np.tile(np.arange(600), 7)
    y[-300:] = np.random.default_rng(1).standard_cauchy(300) * 50 * (rng.random(300) < 0.5)
    model = cf.ConformalForecaster(leads=[1], effort="quick", random_state=0)
    model.fit(y[time < 300], time[time < 300], series=labels[time < 300])
    result = cf.evaluate(model.backtest(y, time, series=labels), volume_rows=20, scored_rows=50)
    assert set(result.by_series.query("too_low")["series"]) == {"wild"}
    assert "too low in the series wild" in result.verdict


def test_backtests_are_ranked_on_the_origins_that_they_share(past):
    hint = np.c_[np.roll(Y, -1) + np.random.default_rng(1).normal(0, 0.2, ROWS)]
    found = cf.compare({"plain": past[:400], "hinted": backtest(X=hint, start=START + 100)})
    assert list(found) == [1, 4, "tube"]
    assert list(found[1].table.index) == ["hinted", "plain", "persistence", "climatology"]
    assert found.table.loc[(1, "plain"), "is_worse"]
    np.testing.assert_allclose(found[1].scores["persistence"], abs(np.diff(Y))[START + 100 : START + 400])
    assert cf.compare(past[:300], score="volume").best[1] != "climatology"


def test_what_cannot_be_judged_is_refused(past):
    for call, words in [
        (lambda: cf.evaluate(past, confidence_level=0.8), "confidence_level does not apply"),
        (lambda: cf.evaluate(past[-1:]), "no response followed"),
        (lambda: cf.compare({"a": past, "b": Y}), "only with other backtests"),
        (lambda: cf.compare([past[:9], past[9:]]), "share no origin"),
        (lambda: cf.compare([past, backtest(leads=[1])]), "its leads are"),
        (lambda: cf.compare([past, backtest(Y + 1)]), "other responses"),
        (lambda: cf.compare(past, score="log_score"), "compared by 'crps'"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_a_lead_without_responses_is_said_to_be_unjudged(past):
    result = cf.evaluate(past[-3:])
    assert result.by_lead["forecasts"].tolist() == [2, 0, 0]
    assert "No forecast could be judged at 4 and for the tube" in repr(result).replace("\n", " ")
    assert "at 4 and for the tube" in cf.plots.report_page(result)


def test_a_raw_ensemble_is_scored_without_its_missing_members():
    members = np.random.default_rng(0).normal(size=(30, 5))
    gapped = np.where(np.arange(5) == np.arange(30)[:, None] % 5, np.nan, members)
    scores = cf.compare({"gapped": gapped, "whole": members}, None, Y[:30]).scores
    np.testing.assert_allclose(scores["gapped"], cf.crps(Y[:30], gapped[~np.isnan(gapped)].reshape(30, 4)))
    gapped[7] = np.nan
    with pytest.raises(ValueError, match=r"row 7.*every member is missing.*'gapped'"):
        cf.compare({"gapped": gapped, "whole": members}, None, Y[:30])
