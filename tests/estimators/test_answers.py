"""Intervals, quantiles and the density's answers, on each estimator, against the truth."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import coverfold as cf

SEEDED = {"random_state": 0, "n_jobs": 1}
P = np.array([0.05, 0.5, 0.95])


def truth(X):
    return stats.norm(5 * (X[:, 0] > 0.5), 1 + (X[:, 1] > 0.5))


def table(rows, seed):
    rng = np.random.default_rng(seed)
    return (X := rng.random((rows, 2))), truth(X).rvs(random_state=rng)


def mean(X):
    return truth(X).mean()


def coverage(ends, y):
    return np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]))


@pytest.fixture(scope="module", params=["forest", "partition", "wrapper"])
def model(request):
    return {
        "forest": cf.ConformalForest(calibration_size=0.4, **SEEDED),
        "partition": cf.ConformalPartition(bins=[[0, 0.5, 1]] * 2, **SEEDED),
        "wrapper": cf.ConformalRegressor(mean, **SEEDED),
    }[request.param].fit(*table(4000, 0))


def test_every_answer_is_near_the_truth(model):
    X, y = table(300, 1)
    law, ends, quantiles = truth(X), model.predict_interval(X), model.predict_quantiles(X, P)
    assert np.mean(law.cdf(ends[:, 1]) - law.cdf(ends[:, 0])) == pytest.approx(0.9, abs=0.025)
    assert np.mean(np.diff(ends)[:, 0] / law.std()) == pytest.approx(3.29, rel=0.12)
    np.testing.assert_allclose(law.cdf(quantiles.T).mean(axis=1), P, atol=0.035)
    for p, quantile in zip(P, quantiles.T, strict=True):
        np.testing.assert_allclose(model.cdf(X, quantile), p, atol=1e-4)
    assert abs(model.cdf(X, y) - law.cdf(y)).mean() < 0.05
    assert np.median(abs(model.log_density(X, y) - law.logpdf(y))) < 0.15
    assert abs(model.probability(X[:30], lambda points: points > 4) - law.sf(4)[:30]).mean() < 0.05
    positions = law.cdf(model.sample(X, 20).T).ravel()
    assert stats.kstest(positions, "uniform").statistic < 0.05


def test_a_rising_function_has_the_responses_quantiles(model):
    X = table(20, 1)[0]
    expected, found = model.predict_quantiles(X, P), model.predict_quantiles(X, P, of=np.exp)
    assert abs(np.log(found) - expected).mean() < 0.05


@pytest.mark.filterwarnings("ignore:the wrapped model")
def test_no_answer_depends_on_its_batch_or_on_saving(model, tmp_path):
    X, y = table(600, 1)
    cf.save(model, tmp_path / "m")
    loaded = cf.load(tmp_path / "m", **({"estimator": mean} if hasattr(model, "estimator") else {}))
    for ask in [
        lambda model, at: model.predict_interval(X[at]),
        lambda model, at: model.predict_quantiles(X[at], P),
        lambda model, at: model.cdf(X[at], y[at]),
    ]:
        np.testing.assert_array_equal(ask(loaded, [590]), ask(model, slice(None))[[590]])
        assert len(ask(model, slice(0))) == 0


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda model, X: model.predict_quantiles(X, [5, 95]), "probabilities from 0 to 1"),
        (lambda model, X: model.predict_interval(X, 90), "strictly between 0 and 1"),
        (lambda model, X: model.predict_interval(X, of="speed"), "of must be a function.*got 'speed'"),
        (lambda model, X: model.predict_interval(X, of=np.mean), "n points into n numbers"),
        (lambda model, X: model.predict_interval(X, of=np.log), "of is nan at -"),
        (lambda model, X: model.cdf(X, [1, np.nan]), "y, row 1: the value is missing"),
        (lambda model, X: model.cdf(X, [1, 2, 3]), "X has 2, y has 3"),
    ],
)
def test_bad_input_is_refused(model, ask, cause):
    with pytest.raises(ValueError, match=cause):
        ask(model, table(2, 1)[0])


def test_a_partitions_short_intervals_are_exact_in_each_cell():
    rng, X, found = np.random.default_rng(0), np.arange(4.0).repeat(59)[:, None], []
    for _ in range(100):
        model = cf.ConformalPartition(bins=4, bandwidth=1, n_jobs=1).fit(X, rng.exponential(size=len(X)))
        found.append(model.predict_interval(X[::59]))
    covered = np.diff(stats.expon.cdf(np.concatenate(found)))[:, 0]
    assert abs(covered.mean() - 0.9) < 3.3 * stats.sem(covered)
    assert np.diff(found).mean() < 2.75  # Equal tails would give 3.1.


@pytest.fixture(scope="module")
def wind():
    rng = np.random.default_rng(0)
    X = rng.random((2500, 1))
    speeds = rng.weibull(2, 2500) * (2 + 8 * X[:, 0]) * (rng.random(2500) > 0.3)
    y = pd.DataFrame({"from": rng.normal(90 * X[:, 0], 30) % 360, "knots": speeds})
    model = cf.ConformalForest(cf.Cylinder(360), calibration_size=600, **SEEDED)
    return model.fit(X[:1800], y[:1800]), X[1800:], y[1800:]


def crosswind(points):
    return points[:, 1] * np.sin(np.radians(points[:, 0]))


def test_a_function_is_ranked_once_until_it_changes(wind):
    (model, X, _), runway, calls = wind, [10], []

    def across(points):
        calls.append(len(points))
        return crosswind(points - [runway[0], 0])

    def ask():
        calls.clear()
        return model.predict_interval(X[:3], of=across).tolist(), len(calls)

    (first, cost), (second, less) = ask(), ask()
    assert first == second
    assert less < cost / 3
    runway[0] = 70
    turned, again = ask()
    assert turned != first
    assert again == cost


def test_functions_and_coordinates_on_a_manifold_with_an_atom(wind):
    model, X, y = wind
    ends = model.predict_interval(X, of=crosswind)
    assert coverage(ends, crosswind(y.to_numpy())) == pytest.approx(0.9, abs=0.05)
    assert np.diff(ends[:30]).sum() < np.diff(model.predict_set(X[:30]).bounds(crosswind), axis=0).sum()
    speeds = model.predict_quantiles(X[:50], [0, 0.1, 0.9], of="speed")
    assert np.median(speeds[:, 1]) == speeds[:, 0].max() == speeds.min() == 0
    np.testing.assert_allclose(speeds[:, 2].mean(), np.mean(2 + 8 * X[:50]) * np.log(7) ** 0.5, 0.15)
    assert model.cdf(X[:50], 0, of="speed").mean() == pytest.approx(0.3, abs=0.06)
    assert np.array_equal(model.cdf(X[:5], y[:5], of="speed"), model.cdf(X[:5], y["knots"][:5], of="speed"))
    with pytest.raises(ValueError, match=r"or be one of \['.*'\]; a point of Cylinder"):
        model.predict_interval(X)


@pytest.mark.parametrize("of", [None, np.negative])
def test_rows_outside_the_data_get_what_their_sets_do(of):
    rng = np.random.default_rng(0)
    X = rng.random((600, 1))
    model = cf.ConformalForest(**SEEDED).fit(X, 10 * X[:, 0] + rng.normal(size=600))
    new = np.array([[0.5], [1.25], [1e6]])
    with pytest.warns(cf.InputWarning, match="X, row 2: it lies so far outside the data"):
        ends, quantiles, chances, spans = (
            model.predict_interval(new, of=of),
            model.predict_quantiles(new, P, of=of),
            model.cdf(new, 5, of=of),
            model.predict_set(new).volume(),
        )
    assert spans[1] > 2 * spans[0]
    for widths in np.diff(ends)[:, 0], quantiles[:, 2] - quantiles[:, 0]:
        np.testing.assert_allclose(widths[1:], spans[1:], 0.03)
    assert chances[2] == 0.5
    assert model.cdf(new[1:2], quantiles[1, 2], of=of) == pytest.approx(0.95, abs=0.002)


def test_a_shape_without_a_density_gives_its_sets_span_and_its_errors_quantiles():
    rng = np.random.default_rng(0)
    centres, errors, spreads = rng.normal(size=99), rng.exponential(size=99), rng.uniform(1, 3, 99)
    ball = cf.conformalize(None, centres, centres + errors, shape="ball")
    np.testing.assert_allclose(ball.predict_interval([0.0])[0], np.sort(errors)[89] * np.array([-1, 1]), 1e-3)
    np.testing.assert_allclose(ball.predict_quantiles([7.0], P)[0], 7 + np.sort(errors)[[4, 49, 94]])
    scaled = cf.conformalize(
        None, centres, centres + spreads * errors, shape="ellipsoid", covariance=spreads**2
    )
    np.testing.assert_allclose(scaled.predict_quantiles([0.0], 0.5, covariance=[4.0]), 2 * np.median(errors))
    for ask in lambda: ball.sample([0.0]), lambda: ball.predict_quantiles([0.0], P, of=abs):
        with pytest.raises(ValueError, match="this model has no density"):
            ask()


def test_saved_predictions_take_their_covariates_by_name():
    (X, y), (new, _) = table(2000, 0), table(200, 1)
    model = cf.conformalize(None, mean(X), y, X=X, **SEEDED)
    widths = np.diff(model.predict_interval(mean(new), X=new))[:, 0]
    assert widths[new[:, 1] > 0.5].mean() / widths[new[:, 1] < 0.5].mean() == pytest.approx(2, abs=0.4)
    assert model.sample(predicted=mean(new), n=3, X=new).shape == (200, 3)


def test_dask_frames_are_answered_by_partition():
    import dask.dataframe as dd

    X, y = table(200, 0)
    frame, model = pd.DataFrame({"guess": mean(X), "y": y}), cf.conformalize(None, mean(X), y, **SEEDED)
    lazy = dd.from_pandas(frame, 2)
    np.testing.assert_array_equal(
        model.predict_interval(lazy["guess"]).compute(), model.predict_interval(mean(X))
    )
    np.testing.assert_array_equal(model.cdf(lazy["guess"], 3).compute(), model.cdf(mean(X), 3))


@pytest.mark.filterwarnings("ignore:.*whole manifold")
def test_a_file_without_ranked_rows_spans_its_sets_and_says_that_its_quantiles_are_estimates():
    path = Path(__file__).parents[1] / "io/saved/0.1.0/large/forest.coverfold"
    model, X = cf.load(path), np.load(path.with_suffix(".npz"))["X"][:3]

    def last(points):
        return points.reshape(len(points), -1)[:, -1]

    np.testing.assert_allclose(model.predict_interval(X, of=last).T, model.predict_set(X).bounds(last))
    with pytest.warns(cf.InputWarning, match="kept no ranked rows"):
        found = model.predict_quantiles(X, 0.8, of=last)
    draws = last(np.concatenate(model.sample(X, 4000))).reshape(3, -1)
    np.testing.assert_allclose((draws <= found[:, None]).mean(axis=1), 0.8, atol=0.03)


def test_a_pipeline_gives_its_last_steps_answers_and_can_be_evaluated():
    X, y = table(600, 0)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": np.where(X[:, 1] > 0.5, "far", "near")})
    steps = (
        make_column_transformer((StandardScaler(), ["a", "b"])),
        "passthrough",
        cf.ConformalForest(**SEEDED),
    )
    plain, new = make_pipeline(*steps).fit(frame[:400], y[:400]), frame[400:]
    expected = plain[-1].predict_interval(plain[0].transform(new), 0.8)
    for pipeline in (
        cf.ConformalPipeline(plain.steps),
        clone(cf.ConformalPipeline(plain.steps)).fit(frame[:400], y[:400]),
    ):
        np.testing.assert_array_equal(pipeline.predict_interval(new, 0.8), expected)
    result = cf.evaluate(plain, new, y[400:], by="site")
    assert result.coverage == pipeline.predict_set(new).contains(y[400:]).mean()
    with pytest.raises(ValueError, match="PNNRegressor gives no prediction sets"):
        cf.evaluate(make_pipeline(StandardScaler(), cf.PNNRegressor()).fit(X, y), X, y)


def test_a_step_that_learns_from_the_responses_must_not_see_the_ranked_rows():
    X, y = table(300, 0)
    pipeline = cf.ConformalPipeline(
        [("best", SelectKBest(f_regression, k=1)), ("sets", cf.ConformalForest(**SEEDED))]
    )
    with pytest.warns(cf.InputWarning, match="the step 'best' learnt from the ranked rows"):
        pipeline.fit(X, y)
    pipeline.set_params(sets__calibration_size=0).fit(X[:200], y[:200]).conformalize(X[200:], y[200:])
    assert coverage(pipeline.predict_interval(X[200:]), y[200:]) == 0.91
