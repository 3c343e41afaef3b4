import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

import coverfold as cf
from tests.cases import MANIFOLDS, base_point, regression

LINE_X, LINE_Y = np.arange(1.0, 9)[:, None], np.array([3, 8, 2, 9, 5, 12, 6, 1])
BETWEEN = [[3.5], [4.5], [6.5]]


def inverse_distance(offsets):
    return 1 / (0.1 + abs(offsets).sum(axis=1))


WEIGHTINGS = ["uniform", "forest", inverse_distance]


@pytest.fixture
def line():
    return cf.PNNRegressor(k=2).fit(LINE_X, LINE_Y)


@pytest.mark.filterwarnings("ignore:.*of the rows vote")
@pytest.mark.parametrize("weighting", ["uniform", "forest"])
def test_scikit_learns_checks_pass(weighting):
    check_estimator(cf.PNNRegressor(weighting=weighting, n_estimators=5), on_skip=None)


def test_nearby_points_covary_through_their_shared_voters(line):
    weights, region = line.weights(BETWEEN), line.expectation_region(BETWEEN)
    assert sparse.issparse(weights)
    assert weights.format == "csr"
    np.testing.assert_array_equal(region.estimate, [6, 7, 6])
    np.testing.assert_array_equal(16 * (weights @ weights.T).toarray(), [[4, 3, 1], [3, 4, 2], [1, 2, 4]])
    terms = weights.toarray() * (LINE_Y - region.estimate[:, None])
    np.testing.assert_allclose(region.covariance, terms @ terms.T * 4 / 3)


def test_a_repeated_point_has_one_degree_of_freedom(line):
    once, twice = line.expectation_region([[4.5]]), line.expectation_region([[4.5], [4.5]])
    assert twice.degrees_of_freedom == np.linalg.matrix_rank(twice.covariance) == 1
    assert twice.test(value=[9, 9]) == pytest.approx(once.test(value=9))
    np.testing.assert_allclose(twice.band(), once.intervals()[[0, 0]])
    assert twice.contains([8, 8])
    assert not twice.contains([7, 7.01])


def test_near_points_with_the_same_voters_may_differ_by_one_of_them(line):
    region = line.expectation_region([[4.4], [4.6], [4.6]])
    np.testing.assert_array_equal(region.intervals(), line.expectation_region([[4.4]]).intervals()[[0, 0, 0]])
    variance = np.var([2, 9, 5, 12], ddof=1)
    np.testing.assert_allclose(region.covariance.diagonal(), variance / 4)
    np.testing.assert_allclose(region.contrast([1, -1, 0]).covariance, 2 * variance / 4**2)
    assert region.degrees_of_freedom == 2
    assert [region.contains(values) for values in ([7, 7.1, 7.1], [7, 7, 7.1], [7, 40, 40])] == [1, 0, 0]


@pytest.mark.parametrize("trees", [5, 50, 500])
def test_the_covariance_is_positive_semidefinite(trees):
    X = np.arange(1.0, 21)[:, None]
    model = cf.PNNRegressor(weighting="forest", n_estimators=trees, random_state=0).fit(X, X[:, 0] % 3)
    covariance = model.expectation_region(X).covariance
    np.testing.assert_array_equal(covariance, covariance.T)
    assert covariance.diagonal().min() > 0
    assert np.linalg.eigvalsh(covariance).min() > -1e-12


def test_identical_calls_agree_and_leave_the_global_state_alone():
    before = np.random.get_bit_generator().state
    model = cf.PNNRegressor(weighting="forest").fit(LINE_X, LINE_Y)
    assert len({model.expectation_region(BETWEEN).band().tobytes() for _ in range(5)}) == 1
    np.testing.assert_equal(np.random.get_bit_generator().state, before)


def test_an_interval_for_the_mean_is_not_one_for_a_new_response():
    noise = np.random.default_rng(0).normal(size=100)
    model = cf.PNNRegressor().fit(np.zeros((100, 1)), 2 * noise / noise.std(ddof=1))
    assert np.diff(model.expectation_region([[0]]).intervals()) / 2 == pytest.approx(0.39, abs=0.01)
    assert not hasattr(model, "confidence_region")


@pytest.mark.parametrize(
    ("rows", "columns", "k", "voters", "least"), [(2000, 2, 25, 400, 0.925), (500, 1, 5, 10, 0.93)]
)
def test_the_region_covers_the_expectation_jointly(rows, columns, k, voters, least):
    rng = np.random.default_rng(0)
    points, regions = np.linspace(0.25, 0.75, 5)[:, None].repeat(columns, axis=1), []
    for _ in range(600):
        X = rng.random((rows, columns))
        model = cf.PNNRegressor(k).fit(X, np.sin(3 * X[:, 0]) + (0.5 + X[:, -1]) * rng.normal(size=rows))
        regions.append(model.expectation_region(points))
    expectation = np.mean([region.estimate for region in regions], axis=0)
    assert regions[0].diagnostics().effective_voters.mean() == pytest.approx(voters, rel=0.1)
    assert least <= np.mean([region.contains(expectation) for region in regions]) <= 0.975


NOISES = {
    "skewed": lambda rng, rows: rng.exponential(size=rows) - 1,
    "rare": lambda rng, rows: (rng.random(rows) < 0.1) - 0.1,
}


@pytest.mark.parametrize("noise", NOISES)
def test_ten_voters_cover_under_lopsided_noise(noise):
    rng, points = np.random.default_rng(0), np.linspace(0.1, 0.9, 5)[:, None]
    models = (cf.PNNRegressor().fit(rng.random((500, 1)), NOISES[noise](rng, 500)) for _ in range(400))
    assert 0.93 <= np.mean([model.expectation_region(points).contains(0) for model in models]) < 0.999


@pytest.mark.parametrize("options", [{"k": 1}, {"k": 2, "weighting": "forest", "random_state": 0}])
def test_a_couple_of_voters_give_intervals_near_those_of_known_noise(options):
    rng, points = np.random.default_rng(0), np.linspace(0.01, 0.99, 400)[:, None]
    model = cf.PNNRegressor(**options).fit(rng.random((4000, 1)), rng.normal(size=4000))
    limits = model.expectation_region(points).intervals()
    known = 2 * 1.96 * np.sqrt(model.weights(points).power(2).sum(axis=1))
    assert 1 < np.mean(np.diff(limits)[:, 0] / known) < 1.35
    assert 0.93 < np.mean(limits.prod(axis=1) < 0) < 0.998


def test_voters_that_agree_follow_the_rule_of_three():
    X = np.repeat([[0], [1]], 100, axis=0)
    region = cf.PNNRegressor().fit(X, X[:, 0]).expectation_region([[0]])
    np.testing.assert_allclose(region.intervals(), [[0, 0.03]], rtol=0.01)
    assert np.diff(cf.PNNRegressor().fit(X, np.full(200, 2.5)).expectation_region([[0]]).intervals()) < 1e-12


def test_the_gaps_between_groups_are_not_borrowed_as_noise():
    rng, X = np.random.default_rng(0), np.arange(50).repeat(10)[:, None]
    y, order = 1000 * rng.normal(size=50).repeat(10) + rng.normal(size=500), rng.permutation(500)
    model = cf.PNNRegressor(1).fit(X[order], y[order])
    errors = model.expectation_region(X[::10]).standard_errors
    assert errors.mean() == pytest.approx(10**-0.5, rel=0.15)


@pytest.mark.parametrize("manifold", MANIFOLDS.values(), ids=MANIFOLDS)
def test_regions_on_manifolds_are_calibrated(manifold):
    # Each cell of a grid is a replicate. The noise is wide, so embedded means lie well inside.
    rng, cells, size, centre = np.random.default_rng(0), 400, 60, base_point(manifold)
    spread = 0.15 if isinstance(manifold, cf.Simplex) else 0.5
    y = manifold.exp(centre, spread * rng.normal(size=(cells * size, manifold.dim)))
    X = np.arange(cells)[:, None]
    region = cf.PNNRegressor(1, manifold=manifold).fit(X.repeat(size, axis=0), y).expectation_region(X)
    errors = manifold.log(region.estimate, centre) / region.standard_errors.reshape(cells, -1)
    np.testing.assert_allclose(errors.std(axis=0), 1, atol=0.13)
    steps = region.contrast(np.kron(np.eye(cells // 2), [-1, 1]))
    assert 0.9 < np.mean(steps.intervals().prod(axis=-1) < 0) < 0.99


@pytest.mark.parametrize("manifold", MANIFOLDS.values(), ids=MANIFOLDS)
def test_a_points_answer_does_not_depend_on_its_batch(manifold):
    X, y = regression(manifold, 200, np.random.default_rng(0))
    model, points = cf.PNNRegressor(manifold=manifold).fit(X, y), X[:4] / 2
    region, alone = model.expectation_region(points), model.expectation_region(points[2:3])
    np.testing.assert_array_equal(region.estimate, model.predict(points))
    np.testing.assert_allclose(region.intervals()[2:3], alone.intervals(), rtol=1e-9)
    assert region.covariance.shape == (4 * manifold.dim, 4 * manifold.dim)
    assert region.contains(region.estimate)
    assert not region.contains(manifold.exp(region.estimate, np.full(manifold.dim, 0.2)))
    assert model.predict(X[:0]).shape == (0, *manifold.shape)


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_weights_do_not_depend_on_threads_batches_or_responses(weighting):
    rng = np.random.default_rng(0)
    X, y, points = rng.random((300, 2)), rng.normal(size=300), rng.random((600, 2))
    options = {"weighting": weighting, "n_estimators": 10, "random_state": 0, "periodic": {0: 1}}
    one, many = (
        cf.PNNRegressor(**options, n_jobs=1).fit(X, y),
        cf.PNNRegressor(**options, n_jobs=3).fit(X, y**2),
    )
    weights = one.weights(points).toarray()
    np.testing.assert_array_equal(many.weights(points[::-1]).toarray()[::-1], weights)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose(one.predict(points), weights @ y, atol=1e-12)
    assert one.weights(points[:0]).shape == (0, 300)


def test_a_rule_weighs_the_voters_by_their_offsets():
    model = cf.PNNRegressor(2, weighting=lambda offsets: np.maximum(offsets[:, 0], 0)).fit(LINE_X, LINE_Y)
    weights = model.weights([[4.5]])
    assert (list(weights.indices), list(weights.data)) == ([4, 5], [0.25, 0.75])
    with pytest.raises(ValueError, match="row 300: weighting"):
        model.predict([[4.5]] * 300 + [[9]])


@pytest.mark.parametrize("result", [1, [1, 1], [1, 1, 1, -1], [1, 1, 1, np.inf], [1, 1, 1, np.nan]])
def test_a_bad_rule_is_refused(result):
    with pytest.raises(ValueError, match="row 0: weighting"):
        cf.PNNRegressor(2, weighting=lambda _: result).fit(LINE_X, LINE_Y).predict(BETWEEN)


@pytest.mark.parametrize(
    "options", [{"k": 0}, {"k": 2.5}, {"weighting": "tree"}, {"n_estimators": 0}, {"n_jobs": 0}]
)
def test_bad_parameters_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cf.PNNRegressor(**options).fit(LINE_X, LINE_Y)


def test_bad_queries_are_refused(line):
    with pytest.raises(ValueError, match="row 1, column 0"):
        line.expectation_region([[1], [np.nan]])
    with pytest.raises(ValueError, match="confidence_level"):
        line.expectation_region(BETWEEN, confidence_level=95)
    with pytest.raises(ValueError, match="at least one point"):
        line.expectation_region(LINE_X[:0])


def test_frames_wrap_by_name_and_flag_points_outside():
    frame = pd.DataFrame({"hour": np.arange(24.0), "height": 2.0})
    model = cf.PNNRegressor(1, periodic={"hour": 24}).fit(frame, np.arange(24))
    region = model.expectation_region(pd.DataFrame({"height": [2, 3], "hour": [-0.5, 3.5]}))
    np.testing.assert_array_equal(region.estimate, [11.5, 3.5])
    assert list(region.diagnostics().outside_data) == [False, True]


def test_changing_the_callers_arrays_changes_no_answer():
    X, y = LINE_X.copy(), LINE_Y.astype(float)
    model = cf.PNNRegressor(2).fit(X, y)
    X[:], y[:] = 0, 0
    np.testing.assert_array_equal(model.predict(BETWEEN), [6, 7, 6])


def test_many_columns_warn_once_and_answer_in_bounded_memory():
    rng = np.random.default_rng(0)
    X, y = rng.random((2000, 200)), rng.normal(size=2000)
    with warnings.catch_warnings(record=True, action="always") as caught:
        cf.PNNRegressor().fit(X[:, :3], y)
        model = cf.PNNRegressor(n_jobs=1).fit(X, y)
        tracemalloc.start()
        predicted, peak = model.predict(X / 2 + 0.25), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert ["200 columns, 100% of the rows vote" in str(warning.message) for warning in caught] == [True]
    np.testing.assert_allclose(predicted, y.mean())
    assert peak < 40e6  # All the weights at once would take 64 MB.
