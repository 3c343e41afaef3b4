import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import coverfold as cf
from tests.cases import MANIFOLDS, regression

WIND = cf.Cylinder(period=360)
UPSTREAM = ["ewr_dir_deg", "ewr_speed_kt", "lga_dir_deg", "lga_speed_kt"]


def forest(manifold=None, **options):
    return cf.ConformalForest(manifold, **{"random_state": 0, "n_jobs": 1} | options)


def assert_mean_is(values, expected):
    assert np.mean(values) == pytest.approx(expected, abs=3.5 * stats.sem(values))


@pytest.fixture(scope="module")
def gaussian():
    """A fit to y ~ N(2x₀, (0.3 + 0.2x₁)²), and new rows with their true laws."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (5000, 3))
    laws = stats.norm(2 * X[:, 0], 0.3 + 0.2 * X[:, 1])
    y = laws.rvs(random_state=rng)
    new = slice(3000, None)
    return forest().fit(X[:3000], y[:3000]), X[new], y[new], laws.mean()[new], laws.std()[new]


@pytest.fixture(scope="module")
def wind():
    hours = cf.datasets.load_wind().sample(frac=1, random_state=0)
    Y = hours[["jfk_dir_deg", "jfk_speed_kt"]].to_numpy(float)
    model = forest(WIND, periodic={"ewr_dir_deg": 360, "lga_dir_deg": 360})
    return model.fit(hours[UPSTREAM][:5000], Y[:5000]), hours[UPSTREAM][5000:], Y[5000:]


@parametrize_with_checks([cf.ConformalForest(n_jobs=1)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", MANIFOLDS)
def test_sets_are_small_nested_and_agree_with_p_values(name):
    manifold = MANIFOLDS[name]
    X, Y = regression(manifold, 1100, np.random.default_rng(0), noise=0.1)
    model = forest(manifold, calibration_size=0).fit(X[:400], Y[:400]).conformalize(X[400:800], Y[400:800])
    X, Y = X[800:], Y[800:]
    p = model.p_value(X, Y)
    for level, alpha in (0.5, 0.5), (0.9, 0.1):
        assert np.array_equal(model.predict_set(X, level).contains(Y), p > alpha)
    assert 0.82 < np.mean(p > 0.1) < 0.97
    dim = manifold.dim
    best = (np.pi * 0.01 * stats.chi2.ppf(0.9, dim)) ** (dim / 2) / special.gamma(dim / 2 + 1)
    assert 0.85 < (model.predict_set(X[:6]).volume().mean() / best) ** (1 / dim) < 1.3
    assert np.sqrt(np.mean(manifold.distance(model.predict(X), Y) ** 2) / dim) < 0.12


@pytest.mark.parametrize(("ranked", "exact"), [(20, 19 / 21), (100, 91 / 101)])
def test_fit_gives_exact_coverage_over_refits(ranked, exact):
    manifold, rng, coverages = cf.Circle(period=360), np.random.default_rng(1), []
    for seed in range(80):
        X, Y = regression(manifold, ranked + 220, rng)
        model = forest(manifold, calibration_size=ranked, random_state=seed).fit(X[200:], Y[200:])
        coverages.append(model.predict_set(X[:200], 0.9).contains(Y[:200]).mean())
    assert len(model.ranking_) == ranked
    assert_mean_is(coverages, exact)


def test_conformalize_gives_exact_coverage_in_each_stratum():
    rng, coverages = np.random.default_rng(2), []

    def draw(*counts):
        strata = np.repeat(["quiet", "loud"], counts)
        X = rng.normal(size=(len(strata), 1))
        return X, X[:, 0] + np.where(strata == "loud", 5, 1) * rng.normal(size=len(X)), strata

    model = forest().fit(*draw(50, 50)[:2])
    for _ in range(60):
        X, y, strata = draw(1000, 20)
        model.conformalize(X, y, strata=strata)
        X, y, strata = draw(200, 200)
        coverages.append(model.predict_set(X, 0.9, strata=strata).contains(y).reshape(2, -1).mean(axis=1))
    assert_mean_is(np.array(coverages)[:, 0], 901 / 1001)
    assert_mean_is(np.array(coverages)[:, 1], 19 / 21)
    with pytest.warns(UserWarning, match="row 1.*whole manifold"):
        assert model.predict_set(X[:2], strata=["loud", "new"]).is_whole.tolist() == [False, True]
    with pytest.raises(ValueError, match="strata must be given"):
        model.predict_set(X)


def test_groups_keep_coverage_for_new_groups_where_shuffled_rows_lose_it():
    rng, coverages = np.random.default_rng(3), []
    for seed in range(4):
        groups = np.r_[rng.permutation(np.repeat(np.arange(120), 8)), np.arange(120, 520)]
        X = rng.normal(size=(520, 2))[groups] + 0.01 * rng.normal(size=(len(groups), 2))
        y = rng.normal(size=520)[groups] + 0.1 * rng.normal(size=len(groups))
        fits = (
            forest(random_state=seed).fit(X[:960], y[:960], groups=given) for given in (groups[:960], None)
        )
        coverages.append([model.predict_set(X[960:]).contains(y[960:]).mean() for model in fits])
    grouped, shuffled = np.mean(coverages, axis=0)
    assert shuffled < 0.7
    assert 0.87 < grouped < 0.97


def test_new_stretches_of_a_smooth_path_are_covered():
    rng, coverages = np.random.default_rng(11), []
    for seed in range(40):
        waves = np.sin(
            np.linspace(0, 1, 1200)[:, None, None] * rng.uniform(5, 40, (3, 3)) + rng.random((3, 3))
        )
        X, y = waves[:, :2].sum(axis=2), waves[:, 2].sum(axis=1)
        new = rng.random(60).repeat(20) < 0.25
        coverages.append(
            forest(random_state=seed).fit(X[~new], y[~new]).predict_set(X[new]).contains(y[new]).mean()
        )
    assert 0.85 < np.mean(coverages) < 0.95


def test_the_density_is_near_the_true_one(gaussian):
    model, X, y, mean, sd = gaussian
    assert np.mean(stats.norm.logpdf(y, mean, sd)[:500] - model.log_density(X[:500], y[:500])) < 0.05
    assert model.predict_set(X[:300]).volume().mean() == pytest.approx(3.29 * sd[:300].mean(), rel=0.08)
    chances = model.probability(X[:50], lambda points: points > 0)
    assert np.abs(chances - stats.norm.sf(0, mean, sd)[:50]).mean() < 0.02


def test_density_samples_and_probabilities_describe_one_distribution(gaussian):
    model, X, _, mean, sd = gaussian
    grid = np.linspace(mean[0] - 9 * sd[0], mean[0] + 9 * sd[0], 301)
    masses = np.exp(model.log_density(X[[0] * len(grid)], grid)) * (grid[1] - grid[0])
    assert masses.sum() == pytest.approx(1, abs=0.02)
    below = np.cumsum(masses) - masses / 2
    assert stats.kstest(model.sample(X[:1], 2000)[0], lambda t: np.interp(t, grid, below)).statistic < 0.04
    assert model.probability(X[:1], lambda points: points < grid[160]) == pytest.approx(below[160], abs=0.015)


def test_two_modes_give_two_pieces():
    rng = np.random.default_rng(4)
    X = rng.uniform(-1, 1, (2000, 2))
    y = (90 * X[:, 0] + rng.choice([-70, 70], 2000) + rng.normal(0, 6, 2000)) % 360
    found = forest(cf.Circle(period=360)).fit(X, y).predict_set([[0.5, 0.0]])[0]
    assert len(found.arcs()) == 2
    assert found.contains([335, 115, 45, 225]).tolist() == [True, True, False, False]
    assert found.volume() < 1.3 * np.radians(2 * 3.29 * 6)


def test_no_fifth_of_the_upstream_wind_is_abandoned(wind):
    model, X, Y = wind
    inside = pd.Series(model.predict_set(X).contains(Y), X.index)
    assert inside.mean() == pytest.approx(0.9, abs=0.025)
    assert inside.groupby(pd.qcut(X.lga_speed_kt, 5), observed=True).mean().min() >= 0.85


def test_rounded_wind_gives_connected_sets_and_no_combs(wind):
    model, X, Y = wind
    sets = model.predict_set(X)
    assert np.mean([pieces[0].share for pieces in sets[:30].pieces()]) > 0.95
    blowing = Y[:, 1] > 0
    between = Y[blowing] + np.random.default_rng(0).choice([-1, 1], (blowing.sum(), 2)) * [5, 0.5]
    assert sets[blowing].contains(between).mean() > sets[blowing].contains(Y[blowing]).mean() - 0.04


def test_a_calm_is_one_outcome_held_in_light_winds_only(wind):
    model, X, Y = wind
    held = model.predict_set(X).holds_calm
    assert held[X.lga_speed_kt <= 3].mean() > 0.9
    assert held[X.lga_speed_kt >= 15].mean() < 0.02
    assert len(set(model.p_value(X.iloc[[0] * 3], [[0, 0], [90, 0], [200, 0]]))) == 1
    light = X[X.lga_speed_kt == 0][:40]
    chances = model.probability(light, WIND.is_atom)
    assert chances.mean() == pytest.approx(np.mean(Y[X.lga_speed_kt == 0, 1] == 0), abs=0.12)
    assert np.exp(model.log_density(light, np.zeros((40, 2)))) == pytest.approx(chances)


def test_no_answer_depends_on_its_batch(wind):
    model, X, Y = wind
    for ask in (
        lambda rows: model.predict(X[rows]),
        lambda rows: model.ask(X[rows]).scorer.scores(WIND.validate(Y[rows])),
    ):
        assert np.array_equal(
            ask(slice(None))[600:610], np.concatenate([ask(slice(i, i + 1)) for i in range(600, 610)])
        )
    assert model.predict_set(X[:9]).volume()[7] == model.predict_set(X[7:8]).volume()[0]
    assert np.array_equal(model.sample(X[:9], 3)[7], model.sample(X[7:8], 3)[0])
    assert model.predict(X[:0]).shape == (0, 2)
    assert model.p_value(X[:0], Y[:0]).shape == (0,)


def test_no_answer_depends_on_threads_or_changes_the_arguments():
    X, Y = regression(cf.Sphere(2), 1500, np.random.default_rng(5))
    X.flags.writeable = Y.flags.writeable = False
    one, three = (forest(cf.Sphere(2), n_jobs=n_jobs).fit(X, Y) for n_jobs in (1, 3))
    assert np.array_equal(one.predict(X), three.predict(X))
    assert np.array_equal(one.p_value(X, Y), three.p_value(X, Y))


def test_a_change_of_unit_gives_the_same_sets():
    X, Y = regression(WIND, 900, np.random.default_rng(6))
    units = np.array([2 * np.pi / 360, 0.5144])
    knots = forest(WIND).fit(X[:600], Y[:600])
    metres = forest(cf.Cylinder(period=2 * np.pi)).fit(1000 * X[:600] + 7, Y[:600] * units)
    p, q = knots.p_value(X[600:], Y[600:]), metres.p_value(1000 * X[600:] + 7, Y[600:] * units)
    assert np.abs(p - q).max() < 0.02


def test_frames_are_taken_as_they_come():
    rng, n = np.random.default_rng(7), 2000
    frame = pd.DataFrame(
        {
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 24 * 60, n), "h"),
            "site": rng.choice(["north", "south", None], n),
            "bearing": rng.uniform(0, 360, n),
            "gauge": np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
        }
    )
    mean = np.sin(frame.when.dt.hour * np.pi / 12) + (frame.site == "north") + frame.gauge.fillna(2)
    y = mean + np.cos(np.radians(frame.bearing)) + rng.normal(0, 0.1, n)
    model, new = forest(periodic={"bearing": 360}).fit(frame[:1500], y[:1500]), frame[1500:]
    predicted = model.predict(new)
    assert np.sqrt(np.mean((predicted - y[1500:]) ** 2)) < 0.2
    assert np.array_equal(model.predict(new[new.columns[::-1]].assign(extra=1)), predicted)
    assert np.array_equal(model.predict(pl.from_pandas(new)), predicted)
    assert model.predict(new.assign(bearing=new.bearing - 360)) == pytest.approx(predicted, abs=1e-4)
    assert np.isfinite(model.predict(new.assign(site="unseen"))).all()


@pytest.mark.parametrize("name", ["numbers", "cylinder", "sphere", "spd"])
@pytest.mark.parametrize("rows", [2, 3, 8])
def test_a_few_rows_give_the_whole_manifold(name, rows):
    X, Y = regression(MANIFOLDS[name], rows, np.random.default_rng(8))
    model = forest(MANIFOLDS[name]).fit(X, Y)
    with pytest.warns(UserWarning, match="at least 9 are needed"):
        assert model.predict_set(X).volume() == pytest.approx(MANIFOLDS[name].volume)


def test_fifty_rows_are_useful():
    rng, volumes = np.random.default_rng(9), []
    for _ in range(8):
        X, Y = regression(cf.Sphere(2), 55, rng, noise=0.1)
        volumes.append(forest(cf.Sphere(2)).fit(X[:50], Y[:50]).predict_set(X[50:]).volume().mean())
    assert np.median(volumes) < 2.2 * np.pi * 0.01 * stats.chi2.ppf(0.9, 2)


@pytest.mark.parametrize(
    ("manifold", "point"),
    [(None, 3.0), (None, 1e12), (WIND, [0, 0]), (WIND, [90, 5]), (cf.Simplex(3), [1, 0, 0])],
)
def test_a_constant_response_is_covered(manifold, point):
    X, Y = np.random.default_rng(10).normal(size=(300, 2)), np.array([point] * 300, float)
    model = forest(manifold).fit(X[:200], Y[:200])
    assert model.manifold_.distance(model.predict(X), Y).max() < 1e-6 * max(1, np.max(point))
    assert model.predict_set(X[200:]).contains(Y[200:]).mean() > 0.8


def test_wild_queries_get_finite_answers(gaussian):
    model = gaussian[0]
    X = np.array([[1e300, 0, 0], [0, -1e30, 1e9], [np.nan, np.nan, np.nan]])
    with warnings.catch_warnings(action="error"):
        assert np.isfinite(model.predict(X)).all()
        p = model.p_value(X, [1e300, -1e300, 1e9])
    assert p == pytest.approx(
        [1, *[1 / (len(model.ranking_) + 1)] * 2]
    )  # Only x₀ is strong enough to give up.


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"calibration_size": 1.5}, {}, "calibration_size must be"),
        ({"calibration_size": 30}, {}, "a count below the 30 rows"),
        ({"split": "late"}, {}, "split must be one of"),
        ({}, {"X": np.r_[np.zeros((29, 1)), [[np.inf]]]}, "row 29, column 0: infinity"),
        ({}, {"y": np.r_[np.zeros(4), np.nan, np.zeros(25)]}, "row 4.*NaN"),
        ({}, {"y": np.zeros(29)}, "X has 30, y has 29"),
        ({}, {"groups": [1] * 29 + [None]}, "groups, row 29"),
        ({}, {"likelihood_ratio": [1] * 29 + [-1]}, "likelihood_ratio, row 29"),
    ],
)
def test_bad_input_is_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        forest(**options).fit(**{"X": np.zeros((30, 1)), "y": np.zeros(30)} | arguments)


@pytest.mark.parametrize("copies", [1, 4])
def test_labels_that_new_rows_will_not_have_do_not_help_the_ranked_ones(copies):
    rng = np.random.default_rng(0)
    group = np.repeat(rng.permutation(2400 // copies), copies)
    X = pd.DataFrame({"name": [f"storm {k:04}" for k in group], "kind": rng.choice(["a", "b"], 2400)})
    y = 10 * group / group.max() + rng.normal(size=2400)
    model = cf.ConformalForest(random_state=0)
    model.fit(X[:1200], y[:1200], groups=group[:1200] if copies > 1 else None)
    assert model.covariates_.categories == ((), ("a", "b"))
    assert model.predict_set(X[1200:]).contains(y[1200:]).mean() == pytest.approx(0.9, abs=0.06)


def test_a_refit_that_fails_leaves_the_older_model_whole():
    X, y = np.random.default_rng(0).normal(size=(2, 40, 2))
    model = cf.ConformalForest(random_state=0).fit(X, y)
    before = model.p_value(X, y)
    with pytest.raises(ValueError, match="strata has 1"):
        model.fit(X[:, :1], y[:, 0], strata=["a"])
    assert np.array_equal(model.p_value(X, y), before)


def test_sixteen_compass_points_give_one_arc():
    rng, split = np.random.default_rng(0), []
    for _ in range(3):
        X = rng.uniform(-1, 1, (2000, 3))
        y = np.round((90 * X[:, 0] + rng.normal(0, 10, 2000)) / 22.5) * 22.5 % 360
        split += [len(arcs) > 1 for arcs in forest(cf.Circle(360)).fit(X, y).predict_set(X[:100]).arcs()]
    assert np.mean(split) < 0.04


def test_fit_gives_exact_coverage_in_each_stratum():
    rng, shares = np.random.default_rng(0), []
    for seed in range(25):
        X, is_wide = rng.normal(size=(480, 1)), np.arange(480) % 2 == 0
        y = X[:, 0] + np.where(is_wide, 5, 1) * rng.normal(size=480)
        model = forest(calibration_size=0.5, random_state=seed).fit(X[:80], y[:80], strata=is_wide[:80])
        inside = model.predict_set(X[80:], 0.8, strata=is_wide[80:]).contains(y[80:])
        shares.append([inside[::2].mean(), inside[1::2].mean()])
    for stratum in np.transpose(shares):
        assert_mean_is(stratum, 17 / 21)
