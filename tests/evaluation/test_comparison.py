"""`compare`, `importance` and `scorer`, and the errors that they share."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import coverfold as cf
from coverfold.evaluation.means import Panel
from tests.evaluation.rows import autoregression, clustered

STATION, HOUR = np.divmod(np.arange(2000), 100)


def shuffled_series(rng):
    order = rng.permutation(1000)
    return autoregression(rng, 1000, 0.8)[order], Panel(times=order)


def in_groups(rng):
    values, labels = clustered(rng, 15, 30, 0.4)
    return values, Panel(labels)


def panel(rng):
    values = 0.3 * rng.normal(size=20)[STATION] + 0.3 * autoregression(rng, 100, 0.5)[HOUR]
    return values + rng.normal(size=2000), Panel(STATION, HOUR)


DESIGNS = {
    "independent": lambda rng: (rng.normal(size=300), Panel()),
    "persistent": lambda rng: (autoregression(rng, 1500, 0.95), Panel()),
    "hidden": lambda rng: (0.3 * autoregression(rng, 2000, 0.95) + rng.normal(size=2000), Panel()),
    "overlapping": lambda rng: (np.convolve(rng.normal(size=1500), np.ones(24), "valid"), Panel()),
    "shuffled": shuffled_series,
    "groups": in_groups,
    "panel": panel,
}


@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_cover_as_stated_and_are_no_wider_than_need_be(design):
    rng = np.random.default_rng(0)
    means = [panel.mean(values) for values, panel in (DESIGNS[design](rng) for _ in range(400))]
    assert 0.91 < np.mean([mean.low < 0 < mean.high for mean in means]) < 0.985
    assert np.median([mean.high - mean.value for mean in means]) < 2.5 * np.std([m.value for m in means])
    assert all((mean.p_value < 0.05) == (mean.low * mean.high > 0) for mean in means)


@pytest.fixture(scope="module")
def case():
    """One covariate moves the mean, one only the spread, and one nothing."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(2000, 3)), columns=["level", "spread", "idle"])
    y = 5 * X["level"] + (0.1 + 2 * X["spread"] ** 2) * rng.normal(size=2000)
    forest = cf.ConformalForest(effort="quick", random_state=0, n_jobs=1).fit(X[:1000], y[:1000])
    line = LinearRegression().fit(X[:500], y[:500])
    ball = cf.conformalize(None, line.predict(X[500:1000]), y[500:1000], shape="ball")
    return forest, line, ball, X[1000:], y[1000:]


def test_models_and_forecasts_of_every_kind_are_ranked_together(case):
    forest, line, ball, X, y = case
    members = line.predict(X)[:, None] + np.array([-0.3, 0, 0.3])
    models = {"line": line, "ball": (ball, line.predict(X)), "members": members, "forest": forest}
    result = cf.compare(models, X, y)
    assert list(result.table.index) == ["forest", "ball", "members", "line"]
    assert list(result.table["is_worse"]) == [False, True, True, True]
    assert result.table.loc["line", "score"] == pytest.approx(abs(line.predict(X) - y).mean())
    assert result.table.loc["forest", "coverage"] == forest.predict_set(X).contains(y).mean()
    assert result.table.loc["forest", "score"] == pytest.approx(
        cf.evaluate(forest, X, y).scores["crps"].value
    )
    gap = result.scores["ball"] - result.scores["line"]
    assert result.difference("ball", "line").error == pytest.approx(gap.sem(), rel=0.35)
    assert "chance cannot explain" in repr(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["models"][0]["model"] == "forest"
    assert not cf.compare([forest, forest], X, y, "log_score").table["is_worse"].any()


def test_a_biased_ensemble_loses_to_its_calibration():
    rng = np.random.default_rng(0)
    signal = 3 * rng.normal(size=700)
    y, members = signal + rng.normal(size=700), cf.Samples(signal[:, None] + rng.normal(1, 0.3, (700, 10)))
    model = cf.conformalize(None, members[:300], y[:300], random_state=0)
    table = cf.compare({"raw": members[300:], "calibrated": model}, members[300:], y[300:]).table
    assert table["is_worse"].to_dict() == {"calibrated": False, "raw": True}
    assert table.loc["calibrated", "score"] == pytest.approx(np.pi**-0.5, rel=0.12)


def test_groups_and_time_reach_the_errors():
    rng = np.random.default_rng(0)
    errors, labels = clustered(rng, 10, 100, 0.5)
    X, models = pd.DataFrame({"site": labels}), {"a": errors + 9, "b": np.full(1000, 9.0)}
    plain, *aware = (
        cf.compare(models, X, np.zeros(1000), **options).difference("a", "b").error
        for options in ({}, {"groups": "site"}, {"time": pd.to_datetime(labels, unit="D").astype(str)})
    )
    assert aware[0] == pytest.approx(pd.Series(errors).groupby(labels).mean().sem())
    assert min(aware) > 3 * plain


def test_equal_models_are_seldom_called_worse():
    rng = np.random.default_rng(0)
    tables = (cf.compare_scores(pd.DataFrame(rng.normal(size=(60, 6)))).table for _ in range(100))
    assert np.mean([table["is_worse"].any() for table in tables]) <= 0.08


def test_an_impossible_response_loses_unless_both_find_it_so():
    table = cf.compare_scores({"a": [1, np.inf, 1], "b": [2, 3, 5]}).table
    assert table["is_worse"].to_dict() == {"b": False, "a": True}
    assert cf.compare_scores({"a": [1, np.inf], "b": [2, np.inf]}).difference("b", "a").value == 0.5


def test_models_with_only_sets_are_ranked_by_volume():
    y = np.random.default_rng(0).normal(size=(600, 2)) * [1, 10]
    models = {s: cf.conformalize(None, 0 * y[:300], y[:300], shape=s) for s in ("ball", "ellipsoid")}
    result = cf.compare(models, 0 * y[300:], y[300:])
    assert (result.score, result.best) == ("volume", "ellipsoid")
    with pytest.raises(ValueError, match="model 'ball': this model has no density"):
        cf.compare(models, 0 * y[300:], y[300:], "energy_score")


def test_unlike_things_are_not_compared(case):
    forest, line, _, X, y = case
    amounts = np.maximum(y - 2, 0)
    models = [
        cf.ConformalForest(m, effort="quick").fit(X[:200], amounts[:200]) for m in (None, cf.Euclidean())
    ]
    with pytest.raises(ValueError, match="log scores cannot be compared"):
        cf.compare(models, X[200:], amounts[200:], "log_score")
    with pytest.raises(ValueError, match="answers on Circle"):
        cf.compare([forest, cf.ConformalPartition(cf.Circle(24)).fit(X, y)], X, y)
    with pytest.raises(ValueError, match="'LinearRegression': it gives only points"):
        cf.compare([forest, line], X, y, "log_score")
    with pytest.raises(ValueError, match="score must be one of"):
        cf.compare([forest, line], X, y, "brier")
    with pytest.raises(cf.InputError, match="time, row 1: the time is missing"):
        cf.compare([forest, line], X[:2], y[:2], time=[0, np.nan])
    with pytest.raises(cf.InputError, match="row 1, column 'b'"):
        cf.compare_scores({"a": [1, 2], "b": [1, np.nan]})


def test_a_covariate_that_moves_only_the_spread_matters(case):
    forest, line, _, X, y = case
    table = cf.importance(forest, X, y, most_rows=800)
    assert table["matters"].to_dict() == {"level": True, "spread": True, "idle": False}
    assert list(table.index) == ["level", "spread", "idle"]
    assert abs(cf.importance(line, X, y).loc["spread", "importance"]) < table.loc["spread", "importance"] / 4
    joint = cf.importance(forest, X, y, columns={"both": ["level", "spread"]}, most_rows=300)
    assert joint.loc["both", "importance"] > 5 * table.loc["spread", "importance"]


def test_importance_covers_its_true_value():
    """With y = x + e and the prediction x, the error grows from |e| to |e + x − x′|."""
    rng, line = np.random.default_rng(0), LinearRegression().fit([[0, 0], [1, 0]], [0, 1])
    truth, tables = (2 / np.pi) ** 0.5 * (3**0.5 - 1), []
    for _ in range(150):
        X = np.column_stack([autoregression(rng, 600, 0.8), rng.normal(size=600)])
        tables.append(cf.importance(line, X, X[:, 0] + rng.normal(size=600), columns=0, random_state=rng))
    found = pd.concat(tables)
    assert 0.89 < ((found["low"] < truth) & (truth < found["high"])).mean() < 0.995
    y = X[:, 0]
    pd.testing.assert_frame_equal(cf.importance(line, sparse.csr_array(X), y), cf.importance(line, X, y))


def test_a_wrappers_covariates_are_shuffled_and_its_predictions_are_not(case):
    _, _, _, X, y = case
    predicted = 5 * X["level"]
    model = cf.conformalize(None, predicted[:600], y[:600], X=X[:600], random_state=0)
    table = cf.importance(model, predicted[600:], y[600:], "log_score", covariates=X[600:])
    assert table.index[0] == "spread"


def test_scikit_learn_searches_by_a_proper_score(case):
    forest, _, _, X, y = case
    scoring = pickle.loads(pickle.dumps(cf.scorer("log_score")))
    assert scoring(forest, X, y) == pytest.approx(forest.log_density(X, y).mean())
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    search = GridSearchCV(
        pipeline, {"linearregression": [LinearRegression(), forest]}, scoring=cf.scorer(), cv=2
    )
    assert search.fit(X, y).best_index_ == 1
    expected = cross_val_score(pipeline, X, y, scoring="neg_mean_absolute_error", cv=2)
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(expected.mean())
