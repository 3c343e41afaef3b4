"""Effects, chances, counts, weights, gaps and rough means."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom, chi2
from sklearn.ensemble import HistGradientBoostingRegressor

import coverfold as cf


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(X, y, manifold=None, **rows):
    return cf.ForestRegressor(manifold=manifold, random_state=0, n_jobs=1).fit(X, y, **rows)


def covered(limits, truth):
    return np.mean((limits[..., 0] <= truth) & (truth <= limits[..., 1]))


def test_a_faint_confounded_effect_is_what_least_squares_finds(rng):
    for _ in range(8):
        X = pd.DataFrame(rng.normal(size=(400, 5))).add_prefix("x")
        X["treated"] = 1.0 * (rng.random(400) < expit(1.5 * X.x0))
        y = X.x0 - X.x1 + 0.15 * X.treated + rng.normal(size=400)
        design, model = np.c_[X, np.ones(400)], fit(X, y)
        slope, error = np.linalg.lstsq(design, y)[0][5], np.linalg.inv(design.T @ design)[5, 5] ** 0.5
        effect = model.partial_dependence(X, {"treated": [0, 1]}).contrast([-1, 1])
        assert effect.estimate[0] == pytest.approx(slope, abs=0.7 * error)
        assert 0.85 < effect.standard_errors[0] / error < 1.35
    by_hand = model.confidence_region(pd.concat([X.assign(treated=0), X.assign(treated=1)]))
    by_hand = by_hand.contrast(np.repeat([-1, 1], 400) / 400)
    np.testing.assert_allclose(by_hand.intervals(), effect.intervals(), rtol=1e-3)


def test_an_effect_curve_is_covered_and_only_a_covariate_that_matters_is_found(rng):
    grid, steps, results = np.linspace(-1.5, 1.5, 7), np.diff(np.eye(7), axis=0), []
    for _ in range(12):
        X = rng.normal(size=(600, 3)) + 0.5 * rng.normal(size=(600, 1))
        model = fit(X, 0.5 * np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(size=600))
        curve, idle = (model.partial_dependence(X, {column: grid}) for column in (0, 2))
        held = covered(curve.band(), 0.5 * np.sin(2 * grid) + X[:, 1].mean()) == 1
        results.append([held, curve.test(steps).p_value < 0.05, idle.test(steps).p_value > 0.05])
    assert np.mean(results, axis=0).min() > 0.8


def test_settings_are_read_as_covariates_are(rng):
    X = pd.DataFrame({"x": rng.normal(size=300), "kind": rng.choice(["a", "b"], 300)})
    y = X.x + 2 * (X.kind == "b") + 0.1 * rng.normal(size=300)
    model = fit(X, y)
    region = model.partial_dependence(X, pd.DataFrame({"kind": ["b", "a"], "x": [0, 1]}))
    np.testing.assert_allclose(region.estimate, [2, 1], atol=0.06)
    assert [line[:4] for line in repr(region).splitlines()[2:]] == ["b, 0", "a, 1"]
    assert model.partial_dependence(X, {}).estimate[0] == pytest.approx(y.mean())
    for settings, message in [
        ({"kind": ["a", "c"]}, "settings, row 1, column 'kind'"),
        ({"z": [1]}, "names the column 'z'"),
        ({"x": [1, 2], "kind": ["a"]}, "equally many"),
        ({"x": [1], 0: [2]}, "twice"),
        ([0, 1], "must map"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_dependence(X, settings)


@pytest.mark.parametrize(
    ("mean", "draw", "top"),
    [
        (lambda x: expit(2 * x - 2), lambda rng, mean: rng.random(len(mean)) < mean, 1),
        (
            lambda x: np.exp(x - 1),
            lambda rng, mean: rng.poisson(mean * rng.gamma(3, 1 / 3, len(mean))),
            np.inf,
        ),
    ],
    ids=["chances", "counts"],
)
def test_chances_and_counts_cover_and_stay_in_range(rng, mean, draw, top):
    points, results = np.linspace(-2, 1.5, 8)[:, None], []
    for _ in range(15):
        X = rng.normal(size=(500, 1))
        y = draw(rng, mean(X[:, 0]))
        model = fit(X, y)
        regions = (model.confidence_region(points, level) for level in (0.95, 0.5))
        results.append([covered(region.intervals(), mean(points[:, 0])) for region in regions])
        far = model.confidence_region([[-30.0], [3.0]])
        assert np.all((far.band() >= 0) & (far.band() <= top))
    assert np.mean(results, axis=0)[0] > 0.88
    assert 0.4 < np.mean(results, axis=0)[1] < 0.8
    assert far.contrast([1, -1]).intervals()[0, 0] < 0
    np.testing.assert_allclose(model.weights(points) @ y, model.predict(points), atol=1e-9)
    point = model.confidence_region(points[:1])
    assert [point.test(value=end).p_value for end in point.intervals()[0]] == pytest.approx([0.05] * 2)


def test_no_events_follow_the_rule_of_three(rng):
    X = rng.random((600, 2))
    for y, limits in (np.zeros(600), [0, 3 / 600]), (np.ones(600), [1 - 3 / 600, 1]):
        np.testing.assert_allclose(fit(X, y).confidence_region(X[:1]).intervals(), [limits], atol=2e-4)


def test_no_events_leave_room_in_averages_and_among_neighbours(rng):
    X, y = rng.random((600, 2)), np.zeros(600)
    averages = fit(X, y).partial_dependence(X, {0: [0.2, 0.8]})
    np.testing.assert_allclose(averages.intervals(), [[0, 3 / 600]] * 2, atol=2e-4)
    assert 3 / 600 < averages.contrast([-1, 1]).intervals()[0, 1] < 6 / 600
    region = cf.PNNRegressor(k=10).fit(X, y).expectation_region([[0.5, 0.5]])
    most = 3 / region.diagnostics().effective_voters[0]
    np.testing.assert_allclose(region.intervals(), [[0, most]], rtol=0.1)


def test_the_chances_of_neighbours_stay_in_range(rng):
    X = rng.random((600, 2))
    band = cf.PNNRegressor().fit(X, X[:, 0] > 0.5).expectation_region(X[:30]).band()
    assert (band.min(), band.max()) == (0, 1)


def test_a_few_counted_events_are_not_chased(rng):
    for _ in range(8):
        X, y = rng.normal(size=(600, 2)), 2.0 * (rng.permutation(600) < 4)
        region = fit(X, y).confidence_region([[0, 0]])
        assert 0.1 < region.estimate[0] / y.mean() < 3
        assert y.mean() < region.intervals()[0, 1] < 10 * y.mean()


def test_copies_count_once_among_weighted_rows(rng):
    X, weights = rng.normal(size=(200, 2)), rng.uniform(1, 2, 200)
    y, rows = X[:, 0] + rng.normal(size=200), np.tile(np.arange(200), 3)
    once, thrice = fit(X, y, sample_weight=weights), fit(X[rows], y[rows], sample_weight=weights[rows])
    np.testing.assert_allclose(*(model.confidence_region(X[:3]).intervals() for model in (once, thrice)))


def roughly_confounded(rng):
    X = rng.random((1000, 5))
    cause = 1.0 * ((X[:, 0] > 0.5) ^ (X[:, 1] > 0.3)) + (X[:, 2] * X[:, 3] > 0.3)
    treated = rng.random(1000) < expit(2 * cause - 1.7)
    return np.c_[X, treated], cause + 0.3 * treated + rng.normal(size=1000)


def confounded_by_many_labels(rng):
    shop, levels = rng.integers(150, size=1500), rng.normal(size=150)
    treated = 1.0 * (rng.random(1500) < expit(2 * levels[shop]))
    X = pd.DataFrame({"shop": pd.Categorical(shop), "treated": treated})
    return X, 0.4 * levels[shop] + 0.3 * treated + rng.normal(size=1500)


@pytest.mark.parametrize("draw", [roughly_confounded, confounded_by_many_labels])
def test_an_effect_is_covered_where_the_confounding_is_not_smooth(rng, draw):
    tables = (draw(rng) for _ in range(12))
    effects = (fit(X, y).partial_dependence(X, {-1: [0, 1]}).contrast([-1, 1]) for X, y in tables)
    limits = np.concatenate([effect.intervals() for effect in effects])
    assert covered(limits, 0.3) >= 0.75
    assert np.median(np.diff(limits)) < 0.8


def test_effects_built_by_hand_get_the_same_guard_whatever_their_batch(rng):
    X, y = roughly_confounded(rng)
    model, settings = fit(X, y), [(5, 0), (5, 1), (0, 0.2), (0, 0.8)]
    points = np.vstack([np.where(np.arange(6) == j, value, X[:50]) for j, value in settings])
    contrasts = np.kron([[-1, 1, 0, 0], [0, 0, -1, 1], [1, 0, 0, 0]], np.ones(50) / 50)
    region = model.confidence_region(points)
    together = region.contrast(contrasts).intervals()
    np.testing.assert_allclose(together, [region.contrast(row).intervals()[0] for row in contrasts])
    effect = model.partial_dependence(X[:50], {5: [0, 1]}).contrast([-1, 1])
    np.testing.assert_allclose(together[0], effect.intervals()[0], atol=0.01)


def test_several_chances_are_each_held_in_range_unless_they_are_called_plain(rng):
    X = rng.normal(size=(300, 1))
    y = np.c_[rng.random((300, 2)) < expit(3 * X), X + rng.normal(size=(300, 1))]
    band = fit(X, y).confidence_region([[-6.0], [6.0]]).band()
    assert np.all((band[:, :2] >= 0) & (band[:, :2] <= 1))
    assert band[0, 2, 1] < 0
    assert fit(X, y[:, 0], cf.Euclidean()).confidence_region([[-6.0]]).intervals()[0, 0] < 0


def test_weights_undo_a_biased_sample_on_any_scale(rng):
    X, noise = rng.normal(size=(4000, 1)), rng.normal(size=4000)
    chances = 0.1 + 0.6 * expit(2 * noise)
    kept = rng.random(4000) < chances
    X, y, weights = X[kept], (X[:, 0] + noise)[kept], 1 / chances[kept]
    weighted, scaled, plain = (
        fit(X, y, sample_weight=own).confidence_region([[0.0]], 0.99)
        for own in (weights, 1024 * weights, None)
    )
    assert weighted.contains([0])
    assert not plain.contains([0])
    np.testing.assert_allclose(weighted.intervals(), scaled.intervals())
    dropped = fit(X, np.where(np.arange(len(y)) < 99, 50, y), sample_weight=np.arange(len(y)) >= 99)
    np.testing.assert_allclose(dropped.predict(X[:3]), fit(X[99:], y[99:]).predict(X[:3]))


def test_learnt_gaps_have_their_own_mean_and_unknown_cells_widen_the_interval(rng):
    X = pd.DataFrame(
        {"x": rng.normal(size=900), "z": rng.normal(size=900), "kind": rng.choice([*"abc"], 900)}
    )
    is_gap = rng.random(900) < 0.2
    y = np.where(is_gap, 3, X.x) + X.z + X.kind.map({"a": -2, "b": 0, "c": 2}) + 0.3 * rng.normal(size=900)
    at = pd.DataFrame({"x": [np.nan, 0, 0], "z": [0, np.nan, 0], "kind": ["b", "b", "new"]})
    region = fit(X.assign(x=X.x.mask(is_gap)), y).confidence_region(at)
    assert region.estimate[0] == pytest.approx(3, abs=0.15)
    assert region.standard_errors[0] < 0.15
    assert np.all(region.standard_errors[1:] > [0.9, 1.5])


def test_a_rough_mean_is_covered_and_predicted_as_well_as_boosted_trees_do(rng):
    X = rng.normal(size=(1300, 6)) + rng.normal(size=(1300, 1))
    pairs, cuts = rng.integers(6, size=(40, 2)), rng.normal(size=(40, 2))
    truth = (X[:, pairs] > cuts).all(axis=2) @ rng.normal(size=40)
    y = truth[:1000] + 0.7 * rng.normal(size=1000)
    region = fit(X[:1000], y).confidence_region(X[1000:])
    boosted = HistGradientBoostingRegressor(random_state=0).fit(X[:1000], y).predict(X[1000:])
    assert np.std(region.estimate - truth[1000:]) < 1.05 * np.std(boosted - truth[1000:])
    assert covered(region.intervals(), truth[1000:]) > 0.9
    assert np.mean(region.standard_errors) < 2 * np.std(region.estimate - truth[1000:])


def test_a_region_prints_its_estimates():
    region = fit(np.ones((100, 1)), np.tile([-1.0, 3.0], 50)).confidence_region(np.ones((25, 1)))
    title, _, first, *_, last = repr(region).splitlines()
    assert title.startswith("GaussianRegion: 25 means")
    assert [float(word) for word in first.split()] == pytest.approx([0, 1, 0.201, 0.6012, 1.3988], abs=1e-3)
    assert last == "and 5 more"


def finely_detailed(rows, rng):
    X = rng.normal(size=(rows, 6)) + 0.5 * rng.normal(size=(rows, 1))
    pairs, cuts = rng.integers(6, size=(60, 2)), rng.normal(size=(60, 2))
    return X, X[:, :3].sum(axis=1) + 0.25 * (X[:, pairs] > cuts).all(axis=2) @ rng.normal(size=60)


def test_bands_and_ellipsoids_hold_a_mean_whose_detail_is_too_fine_for_the_rows(rng):
    results = []
    for _ in range(12):
        X, truth = finely_detailed(360, rng)
        model = fit(X[:300], truth[:300] + 0.5 * rng.normal(size=300))
        for points, means in zip(X[300:].reshape(3, 20, 6), truth[300:].reshape(3, 20), strict=True):
            region, half = (model.confidence_region(points, level) for level in (0.95, 0.5))
            held = covered(region.band(), means) == 1
            results.append([held, region.contains(means), covered(half.intervals(), means)])
    band, ellipsoid, half = np.mean(results, axis=0)
    assert min(band, ellipsoid) > 0.85
    assert 0.4 < half < 0.7


def test_a_few_events_get_the_limits_of_the_likelihood_ratio():
    y = np.arange(4000) % 500 == 0
    limits = fit(np.ones((4000, 1)), y).confidence_region([[1.0]]).intervals()[0]
    deviances = 2 * (binom.logpmf(8, 4000, 8 / 4000) - binom.logpmf(8, 4000, limits))
    np.testing.assert_allclose(deviances, chi2.ppf(0.95, 1), rtol=0.02)


def test_an_effect_built_by_hand_leaves_room_for_events_that_never_came(rng):
    X = np.c_[rng.random(600), rng.random(600) < 0.5]
    model = fit(X, np.zeros(600))
    points = np.c_[np.tile(X[:100, 0], 2), np.repeat([0, 1], 100)]
    by_hand = model.confidence_region(points).contrast(np.repeat([-1, 1], 100) / 100)
    effect = model.partial_dependence(X, {1: [0, 1]}).contrast([-1, 1])
    np.testing.assert_allclose(by_hand.intervals(), effect.intervals(), rtol=0.05)


def test_shares_that_crowd_their_ends_stay_in_range_and_a_line_that_stops_there_does_not(rng):
    X, far = rng.uniform(-1, 1, (500, 1)), [[-3.0], [-1.0], [1.0], [3.0]]
    band = fit(X, rng.beta(4 * expit(4 * X[:, 0]), 4 * expit(-4 * X[:, 0]))).confidence_region(far).band()
    assert (band.min(), band.max()) == (0, 1)
    band = fit(X, np.maximum(5 * X[:, 0] + rng.normal(size=500), 0)).confidence_region(far).band()
    assert band.min() == 0
    assert band.max() > 10
    both = np.c_[X > 0, rng.beta(0.5, 4 * expit(-4 * X))]
    assert fit(X, both).confidence_region(far).band().min() == 0
    np.testing.assert_allclose(fit(X, (X[:, 0] + 1) / 2).predict(far), [-1, 0, 1, 2], atol=1e-3)


def test_an_average_built_by_hand_is_not_pushed_up_by_the_end_of_a_range(rng):
    X = rng.uniform(-1, 1, (600, 2))
    y = (X[:, 0] > 0) * rng.gamma(1, 3 * abs(X[:, 0]))
    average = fit(X, y).confidence_region(X).contrast(np.ones(600) / 600)
    assert average.estimate[0] == pytest.approx(y.mean(), abs=0.01)


def test_an_effect_is_covered_where_the_treatment_follows_detail_that_no_model_finds(rng):
    limits = []
    for _ in range(16):
        X, truth = finely_detailed(400, rng)
        treated = rng.random(400) < expit(1.5 * truth / truth.std())
        X, y = np.c_[X, treated], truth + 0.2 * treated + 0.3 * rng.normal(size=400)
        limits.append(fit(X, y).partial_dependence(X, {-1: [0, 1]}).contrast([-1, 1]).intervals()[0])
    assert covered(np.array(limits), 0.2) > 0.8
    assert np.median(np.diff(limits)) < 0.6
