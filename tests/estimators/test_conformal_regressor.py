import tracemalloc
from functools import partial
from math import ceil, pi

import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln
from scipy.stats import chi2
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import coverfold as cf
from coverfold.sets.volumes.integrals import measure
from tests.cases import MANIFOLDS, base_point, regression

SHAPES = ["ball", "ellipsoid", "density"]
RADIANS, WIND, SPHERE = cf.Circle(2 * pi), cf.Cylinder(360), cf.Sphere(2)
conformalize = partial(cf.conformalize, random_state=0, n_jobs=1)


def forecasts(manifold, n, rng, noise=0.1):
    """Covariates, predictions, and responses whose errors grow with the first covariate."""
    X, predicted = regression(manifold, n, rng, noise=0)
    spreads = noise * np.exp(X[:, :1]) * np.linspace(0.4, 1.3, manifold.dim)
    return X, predicted, manifold.exp(predicted, spreads * rng.standard_normal(spreads.shape))


def winds(n, rng):
    """Rounded winds, with calms among the predictions and the responses."""
    predicted = np.c_[rng.uniform(0, 360, n), np.maximum(rng.normal(7, 5, n), 0)]
    observed = predicted + rng.normal(0, [25, 2], (n, 2))
    return predicted, np.c_[observed[:, 0].round(-1), np.maximum(observed[:, 1].round(), 0)]


def tenths(count):
    return np.arange(1, count + 1) / 10


@pytest.mark.parametrize(("count", "level", "radius"), [(10, 0.8, 0.9), (19, 0.9, 1.8), (12, 0.75, 1.0)])
def test_a_ball_reaches_the_exact_rank(count, level, radius):
    sets = conformalize(RADIANS, np.zeros(count), tenths(count), shape="ball").predict_set([0, 0], level)
    assert sets.volume() == pytest.approx(2 * radius)
    assert sets.contains([radius, radius + 1e-6]).tolist() == [True, False]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", [{}, {"calibration_size": 0.5}, {"split": "ordered"}])
def test_too_few_rows_give_the_whole_manifold(shape, options):
    pole = np.tile([0.0, 0, 1], (8, 1))
    observed = np.c_[np.sin(tenths(8)), np.zeros(8), np.cos(tenths(8))]
    with pytest.warns(UserWarning, match="8 ranked rows.*at least 9"):
        sets = conformalize(SPHERE, pole, observed, shape=shape, **options).predict_set(pole[:1], 0.9)
    assert sets.volume() == pytest.approx([4 * pi], rel=1e-15)
    with pytest.warns(UserWarning, match="at least 19"):
        sets = conformalize(RADIANS, np.zeros(12), tenths(12), shape=shape, **options).predict_set([0], 0.95)
    assert sets.volume() == [2 * pi]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("count", "level"), [(9, 0.9), (19, 0.95), (49, 0.98), (99, 0.99)])
def test_learning_never_costs_a_finite_set(shape, count, level):
    _, predicted, observed = forecasts(SPHERE, 3000, np.random.default_rng(count))
    model = conformalize(SPHERE, predicted[:count], observed[:count], shape=shape)
    sets, p = model.predict_set(predicted, level), model.p_value(predicted, observed)
    assert 0 < sets[0].volume() < 2 * pi
    assert np.array_equal(sets.contains(observed), p > 1 - level + 1e-9)
    assert not sets.contains(observed).all()
    assert (sets.contains(observed) >= model.predict_set(predicted, 0.9).contains(observed)).all()


def test_an_arc_crosses_north():
    model = conformalize(cf.Circle(360), np.full(9, 100), 100 + np.linspace(1, 20, 9), shape="ball")
    found = model.predict_set([350])[0]
    [arc] = found.arcs()
    assert tuple(arc)[:2] == pytest.approx((330, 10), abs=0.05)
    assert found.contains([5, 180]).tolist() == [True, False]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("ranked", "refits"), [(20, 25), (100, 10), (1000, 4)])
def test_exact_coverage(shape, ranked, refits):
    refits *= {"ball": 4, "ellipsoid": 4, "density": 1}[shape]
    rng, n, shares = np.random.default_rng(ranked), ranked + 45 * (shape != "ball"), []
    for _ in range(refits):
        X, predicted, observed = forecasts(WIND, n + 200, rng)
        size = "auto" if shape == "ball" else ranked
        model = conformalize(WIND, predicted[:n], observed[:n], X=X[:n], shape=shape, calibration_size=size)
        assert len(model.ranking_) == ranked
        shares.append(model.predict_set(predicted[n:], X=X[n:]).contains(observed[n:]).mean())
    error = np.sqrt(0.09 * (1 / (ranked + 2) + 1 / 200) / refits)
    assert np.mean(shares) == pytest.approx(ceil(0.9 * (ranked + 1)) / (ranked + 1), abs=3 * error)


@pytest.mark.parametrize("shape", ["ellipsoid", "density"])
def test_ranked_rows_teach_nothing(shape):
    X, predicted, observed = forecasts(SPHERE, 120, np.random.default_rng(0))
    moved = np.r_[observed[:70], observed[:69:-1]]
    first, second = (
        conformalize(SPHERE, predicted, y, X=X, shape=shape, calibration_size=50, split="ordered")
        for y in (observed, moved)
    )
    scores = [model.ask(predicted, X=X).scorer.scores(observed) for model in (first, second)]
    assert np.array_equal(*scores)


@pytest.mark.parametrize("count", [1, 2, 7, 30])
@pytest.mark.parametrize("manifold", [WIND, cf.Product(cf.Circle(360), cf.Euclidean())])
def test_a_balls_units_are_medians_of_a_ring_that_holds_the_query(manifold, count):
    rng = np.random.default_rng(count)
    (predicted, observed), (queries, responses) = (
        rng.uniform(1, 170, (2, count, 2)),
        rng.uniform(1, 170, (2, 60, 2)),
    )
    weights, order = rng.uniform(0.5, 2, count), np.random.default_rng(0).permutation(count)
    expected = []
    for query, response in zip(queries, responses, strict=True):
        ring = np.r_[predicted[order], [query]]
        spans = abs(ring - np.roll(ring, 1, axis=0))
        if manifold is WIND:
            spans = np.c_[np.full(count + 1, 180 / pi), (ring + np.roll(ring, 1, axis=0))[:, 1] / 4]
        units = np.sort(spans, axis=0)[(count + 1) // 2]
        worse = np.linalg.norm((observed - predicted) / units, axis=1) >= np.linalg.norm(
            (response - query) / units
        )
        expected.append((1 + weights @ worse) / (1 + weights.sum()))
    model = conformalize(manifold, predicted, observed, shape="ball", likelihood_ratio=weights)
    assert model.p_value(queries, responses, likelihood_ratio=np.ones(60)) == pytest.approx(expected)


@pytest.mark.parametrize("shape", ["ball", "ellipsoid"])
@pytest.mark.parametrize("manifold", [WIND, cf.Product(cf.Circle(360), cf.Euclidean())])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_change_of_unit_gives_the_same_sets(shape, manifold, is_constant):
    predicted, observed = winds(400, np.random.default_rng(0))
    predicted[:] = (200, 7) if is_constant else predicted
    p = [
        conformalize(manifold, predicted[:200] * unit, observed[:200] * unit, shape=shape).p_value(
            predicted[200:] * unit, observed[200:] * unit
        )
        for unit in ([1, 1], [1, 1852])
    ]
    assert p[0] == pytest.approx(p[1])


def test_a_ball_on_real_wind_is_about_as_small_as_one_in_standardised_errors():
    hours = cf.datasets.load_wind()
    predicted, observed = (
        hours[[f"{at}_dir_deg", f"{at}_speed_kt"]].to_numpy(float) for at in ("lga", "jfk")
    )
    predicted, observed = predicted[predicted[:, 1] > 0], observed[predicted[:, 1] > 0]
    covariance = np.diag(WIND.log(predicted, observed).var(axis=0))
    ball = conformalize(WIND, predicted, observed, shape="ball").predict_set(predicted[::100])
    standard = conformalize(WIND, predicted, observed, shape="ellipsoid", covariance=covariance)
    area = standard.predict_set(predicted[::100], covariance=covariance).volume().mean()
    assert ball.volume().mean() == pytest.approx(area, rel=0.15)


@pytest.mark.parametrize("shape", ["ellipsoid", "density"])
def test_labels_that_new_rows_will_not_have_do_not_help_the_ranked_ones(shape):
    rng = np.random.default_rng(0)
    group = np.repeat(rng.permutation(800), 4)
    X = pd.DataFrame({"name": [f"storm {k:03}" for k in group]})
    y = np.exp(abs(group - 400) / 100) * rng.normal(size=3200)
    model = conformalize(None, 0 * y[:1600], y[:1600], X=X[:1600], groups=group[:1600], shape=shape)
    assert model.predict_set(0 * y[1600:], X=X[1600:]).contains(y[1600:]).mean() == pytest.approx(
        0.9, abs=0.04
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_a_calm_has_no_direction(shape):
    predicted, observed = winds(2600, np.random.default_rng(0))
    model = conformalize(WIND, predicted[:600], observed[:600], shape=shape)
    assert len(set(model.p_value([[90, 3]] * 3, [[0, 0], [90, 0], [200, 0]]))) == 1
    assert model.predict_set(predicted[600:]).contains(observed[600:]).mean() == pytest.approx(0.9, abs=0.05)
    still = model.predict_set([[0, 0]])[0]
    assert still.holds_calm
    if shape != "density":
        assert still.contains([[0, 1], [120, 1], [240, 1]]).all()
        assert still.volume() == pytest.approx(2 * pi * still.bounds(lambda wind: wind[:, 1])[1], rel=0.03)


@pytest.mark.parametrize("name", ["euclidean", "torus", "cylinder", "sphere", "rotations", "grassmann"])
@pytest.mark.parametrize("noise", [0.1, 2.5])
def test_formulas_for_balls_agree_with_integration(name, noise):
    _, predicted, observed = forecasts(MANIFOLDS[name], 50, np.random.default_rng(0), noise)
    sets = conformalize(MANIFOLDS[name], predicted, observed, shape="ball").predict_set(predicted[:2])
    shapes = sets._batch.shapes()
    assert sets.log_volume() == pytest.approx(measure(shapes, shapes.cover()).log_value, abs=0.025)


@pytest.mark.parametrize("name", MANIFOLDS)
def test_every_manifold_has_a_smaller_ellipsoid_than_ball(name):
    manifold = MANIFOLDS[name]
    X, predicted, observed = forecasts(manifold, 2000, np.random.default_rng(0))
    sizes = []
    for shape in ("ellipsoid", "ball"):
        model = conformalize(manifold, predicted[:1000], observed[:1000], X=X[:1000], shape=shape)
        sets = model.predict_set(predicted[1000:], X=X[1000:])
        assert sets.contains(observed[1000:]).mean() == pytest.approx(0.9, abs=0.05)
        sizes.append(sets[:12].log_volume().mean())
    assert sizes[0] < sizes[1]


@pytest.mark.parametrize("manifold", [cf.Sphere(50), cf.SPD(10), cf.Stiefel(10, 3)], ids=repr)
@pytest.mark.parametrize("shape", SHAPES)
def test_many_dimensions(manifold, shape):
    rng = np.random.default_rng(0)
    predicted = np.repeat(base_point(manifold)[None], 300, axis=0)
    dim, coverages, sizes = manifold.dim, [], []
    for _ in range(4):
        observed = manifold.exp(predicted, rng.normal(0, 0.03, (300, dim)))
        model = conformalize(manifold, predicted[:100], observed[:100], shape=shape)
        sets = model.predict_set(predicted[100:])
        coverages.append(sets.contains(observed[100:]).mean())
        sizes.append(sets[0].log_volume())
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.06)
    # The true set is a ball that is nearly flat, and this is within 5% of its radius.
    best = dim / 2 * np.log(pi * 0.03**2 * chi2.ppf(0.9, dim)) - gammaln(dim / 2 + 1)
    assert np.mean(sizes) == pytest.approx(best, abs=0.05 * dim)


def test_an_ellipsoid_turns_with_the_covariates():
    rng = np.random.default_rng(0)
    tilt = rng.choice([-1.0, 1.0], 3000)
    errors = rng.normal(0, 1, (3000, 1)) * np.c_[np.ones(3000), tilt] + rng.normal(0, 0.2, (3000, 2))
    model = conformalize(None, np.zeros((3000, 2)), errors, X=tilt, shape="ellipsoid")
    sets = model.predict_set(np.zeros((2, 2)), X=[1, -1])
    assert sets.contains([[1, 1], [1, 1]]).tolist() == [True, False]
    assert sets.volume() == pytest.approx(pi * chi2.ppf(0.9, 2) * np.sqrt(2.04 * 0.04), rel=0.2)


def test_a_density_finds_two_modes_and_a_bias():
    rng = np.random.default_rng(0)
    predicted = rng.uniform(0, 360, 1200)
    observed = (predicted + rng.choice([30, 210], 1200) + rng.normal(0, 5, 1200)) % 360
    found = conformalize(cf.Circle(360), predicted, observed).predict_set([100])[0]
    assert found.contains([130, 310, 100, 220]).tolist() == [True, True, False, False]


def test_a_filters_covariance_is_only_scaled():
    rng = np.random.default_rng(0)
    roots = np.tril(rng.uniform(0.3, 2, (999, 2, 2)))
    z = rng.normal(0, 3, (999, 2))
    errors, covariance = (roots @ z[..., None])[..., 0], roots @ roots.swapaxes(1, 2)
    model = conformalize(None, 0 * errors, errors, covariance=covariance, shape="ellipsoid")
    volumes = model.predict_set(np.zeros((5, 2)), covariance=covariance[:5]).volume()
    assert volumes == pytest.approx(pi * np.sort((z**2).sum(axis=1))[899] * np.linalg.det(roots[:5]))
    learnt = conformalize(None, 0 * errors, errors, covariance=covariance)
    own, scaled = (m.predict_set(np.zeros((60, 2)), covariance=covariance[:60]) for m in (learnt, model))
    assert own.volume().mean() == pytest.approx(scaled.volume().mean(), rel=0.2)
    assert np.corrcoef(own.volume(), scaled.volume())[0, 1] > 0.9


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([[4, 2], [2, 1]], "singular"),
        ([[1, 0.5], [0, 1]], "not symmetric"),
        ([[1, 0], [0, np.nan]], "missing"),
        ([[1, 0], [0, -1]], "not positive"),
    ],
)
def test_a_bad_covariance_is_refused_by_row(matrix, cause):
    with pytest.raises(ValueError, match=f"covariance, row 1: .*{cause}"):
        conformalize(None, np.zeros((2, 2)), np.ones((2, 2)), covariance=[np.eye(2), matrix])


def test_misuse_is_named():
    X, predicted, observed = forecasts(SPHERE, 50, np.random.default_rng(0))
    model = conformalize(SPHERE, predicted, observed, X=X, shape="ellipsoid")
    for call, message in [
        (lambda: conformalize(SPHERE, predicted, observed, shape="box"), "shape must be"),
        (lambda: conformalize(SPHERE, predicted[1:], observed), "predicted has 49, observed has 50"),
        (lambda: conformalize(SPHERE, 0.9 * predicted, observed), "predictions: row 0.*project"),
        (lambda: conformalize(SPHERE, predicted, observed, covariance=np.eye(3)), "2 tangent coordinates"),
        (lambda: model.predict_set(predicted), "X must be given"),
        (lambda: model.predict_set(predicted, X=X[1:]), "X has 49"),
        (lambda: model.predict_set(predicted, X=X, covariance=np.eye(2)), "if, and only if"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotFittedError, match="conformalize"):
        cf.ConformalRegressor(Ridge()).predict_set(X)
    assert len(model.predict_set(predicted[:0], X=X[:0]).volume()) == 0


def test_each_stratum_has_its_own_radius_and_a_group_counts_once():
    errors, strata = np.r_[tenths(9), 10 * tenths(19)], ["a"] * 9 + ["b"] * 19
    model = conformalize(None, 0 * errors, errors, shape="ball", strata=strata)
    with pytest.warns(UserWarning, match="did not see the label"):
        assert model.predict_set([0, 0, 0], strata=list("abc")).volume() == pytest.approx([1.8, 36, np.inf])
    errors, groups = np.r_[np.full(100, 0.01), tenths(18)], np.r_[np.full(100, -1), np.arange(18)]
    assert conformalize(None, 0 * errors, errors, shape="ball", groups=groups).predict_set(
        [0]
    ).volume() == pytest.approx(3.4)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_frame_reaches_the_pipeline_untouched(shape):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"kind": rng.choice(["a", "b"], 40), "x": rng.normal(size=40)}, index=range(40, 0, -1)
    )
    y = pd.Series(frame["x"].to_numpy() + rng.normal(size=40))
    frame.iloc[3, 1] = np.nan
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), (SimpleImputer(), ["x"]))
    pipeline, seen = make_pipeline(encoder, Ridge()).fit(frame, y), []

    def predict(X):
        seen.append(X)
        return pipeline.predict(X)

    model = cf.ConformalRegressor(predict, shape=shape, random_state=0).conformalize(frame, y)
    predicted = pipeline[-1].predict(encoder.transform(frame))
    direct = conformalize(None, predicted, y.to_numpy(), X=frame, shape=shape)
    whole = frame["x"].notna().to_numpy()  # The wrapper knows that the gap was among the model's inputs.
    ours, theirs = model.predict_set(frame), direct.predict_set(predicted, X=frame)
    assert np.array_equal(ours[whole].volume(), theirs[whole].volume())
    assert all(X is frame for X in seen)


def test_what_cannot_be_read_is_left_to_the_model():
    rng = np.random.default_rng(0)
    texts, y = [f"word{i % 5} note{i}" for i in range(80)], np.arange(80) % 5 + rng.normal(size=80)
    reader = make_pipeline(CountVectorizer(), Ridge()).fit(texts[:20], y[:20] + 0.1)
    frame = pd.DataFrame({"text": texts, "ratio": np.r_[np.inf, y[1:]], "lists": [[i] for i in range(80)]})
    for estimator, X, columns in [
        (reader, texts, None),
        (reader, frame["text"], None),
        (lambda images: images.mean(axis=(1, 2)), rng.random((80, 4, 4)), None),
        (lambda batch: batch["y"], {"y": y + 1}, None),
        (lambda table: reader.predict(table["text"]), frame, ("ratio",)),
    ]:
        model = cf.ConformalRegressor(estimator, shape="ellipsoid").conformalize(X, y)
        feature_map = model.calibration_.feature_map_
        assert (feature_map and feature_map.covariates.names) == columns
        assert model.predict_set(X).contains(y).mean() > 0.7


@pytest.mark.parametrize("regressor", [cf.PNNRegressor, cf.ForestRegressor])
def test_our_regressors_lend_their_manifold_and_periods(regressor):
    X, y = regression(SPHERE, 260, np.random.default_rng(0))
    inner = regressor(manifold=SPHERE, periodic={1: 4}).fit(X[:100], y[:100])
    model = clone(cf.ConformalRegressor(inner, shape="ellipsoid")).conformalize(X[100:], y[100:])
    assert model.manifold_ == SPHERE
    assert model.calibration_.feature_map_.covariates.periods == (0, 4)
    assert model.predict_set(X[:3]).centre == pytest.approx(inner.predict(X[:3]))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_saved_wrapper_keeps_its_calibration(shape, tmp_path):
    X, y = winds(300, np.random.default_rng(0))
    model = cf.ConformalRegressor(np.array, WIND, shape=shape).conformalize(X, y)
    with pytest.warns(UserWarning, match="not inside"):
        cf.save(model, tmp_path / "model")
    loaded = cf.load(tmp_path / "model")
    assert np.array_equal(loaded.calibration_.p_value(X, y, X=X), model.p_value(X, y))
    with pytest.raises(ValueError, match="only its calibration"):
        loaded.predict_set(X)


@pytest.mark.parametrize("shape", SHAPES)
def test_no_answer_depends_on_the_batch_or_on_later_changes(shape):
    predicted, observed = winds(300, np.random.default_rng(0))
    given = predicted.copy(), observed.copy()
    model = conformalize(WIND, *given, shape=shape, n_jobs=2)
    p, sets = model.p_value(*given), model.predict_set(given[0])
    for array in given:
        array[:] = 1
    assert p[:20].tolist() == [model.p_value(predicted[[i]], observed[[i]])[0] for i in range(20)]
    assert np.array_equal(sets.contains(observed), p > 0.1)


def test_memory_does_not_grow_as_rows_times_queries():
    predicted, observed = winds(80_000, np.random.default_rng(0))
    model = conformalize(WIND, predicted[40_000:], observed[40_000:], shape="ball")
    tracemalloc.start()
    inside = model.predict_set(predicted[:40_000]).contains(observed[:40_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    for rows in np.arange(40_000).reshape(-1, 1000)[::8]:
        assert np.array_equal(model.predict_set(predicted[rows]).contains(observed[rows]), inside[rows])
