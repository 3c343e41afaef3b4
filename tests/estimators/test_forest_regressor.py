import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

import coverfold as cf
from coverfold.learners.series.axes import EDGE
from tests.cases import MANIFOLDS, base_point

MEANS = {
    "smooth": lambda x: 3 * np.sin(4 * x[:, 0]) * x[:, 1] + 2 * x[:, 2] ** 2,
    "jump": lambda x: 2.5 * (x[:, 0] > 0.42) * (1 + x[:, 1]),
    "crease": lambda x: 6 * abs(x[:, 0] + x[:, 2] - 1),
    "spike": lambda x: 4 * np.exp(-60 * ((x[:, :2] - 0.45) ** 2).sum(axis=1)),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(X, y, **options):
    return cf.ForestRegressor(**{"random_state": 0, "n_jobs": 1} | options).fit(X, y)


def covers(limits, truth):
    return (limits[..., 0] <= truth) & (truth <= limits[..., 1])


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    X = rng.random((600, 3))
    return X, MEANS["jump"](X) + rng.normal(size=600), rng.random((12, 3))


@pytest.fixture(scope="module")
def model(data):
    return fit(*data[:2])


def test_scikit_learns_checks_pass():
    unlike = {"check_sample_weight_equivalence_on_dense_data": "a weight of 2 is not two independent rows"}
    check_estimator(cf.ForestRegressor(n_jobs=1), on_skip=None, expected_failed_checks=unlike)


@pytest.mark.parametrize(("name", "widest"), [("smooth", 0.7), ("jump", 0.7), ("crease", 1), ("spike", 1.4)])
def test_regions_cover_the_true_mean_over_refits_and_are_not_idly_wide(rng, name, widest):
    mean, results = MEANS[name], []
    for _ in range(20):
        X, points = rng.random((1000, 3)), rng.uniform(0.1, 0.9, (10, 3))
        model = fit(X, mean(X) + (0.3 + X[:, 1]) * rng.normal(size=1000))
        region, truth, near = model.confidence_region(points), mean(points), points + np.array([0.02, 0, 0])
        steps = model.confidence_region(np.vstack([points, near])).contrast(np.kron([-1, 1], np.eye(10)))
        results.append(
            [
                covers(region.intervals(), truth).mean(),
                covers(region.band(), truth).all(),
                region.contains(truth),
                covers(steps.intervals(), mean(near) - truth).mean(),
                covers(model.confidence_region(points, 0.5).intervals(), truth).mean(),
                np.diff(region.intervals()).mean(),
            ]
        )
    pointwise, band, ellipsoid, contrast, half, width = np.mean(results, axis=0)
    assert min(pointwise, contrast) >= 0.9
    assert min(band, ellipsoid) >= 0.8
    assert 0.45 < half < 0.8
    assert width < widest


def test_without_covariates_the_interval_is_students():
    y = np.tile([-2.0, 2.0], 50)
    region = fit(np.ones((100, 1)), y).confidence_region([[1.0]])
    np.testing.assert_allclose(region.intervals(), [[-0.39884, 0.39884]], atol=1e-4)
    assert region.diagnostics().effective_voters[0] == pytest.approx(100)


def test_grouped_rows_give_the_same_standard_error(rng):
    y = rng.normal(size=9000)
    region = fit(np.ones((9000, 1)), y).confidence_region([[1.0]])
    assert region.standard_errors[0] == pytest.approx(y.std() / np.sqrt(9000), rel=0.06)


def plateau(x):
    return 3.0 * (((x[:, :2] - 0.5) ** 2).sum(axis=1) < 0.07)


@pytest.mark.parametrize("mean", [plateau, MEANS["crease"], lambda x: np.c_[plateau(x), x[:, 2]]])
def test_the_weights_give_the_predictions_and_the_effective_voters(rng, mean):
    X, points = rng.random((2500, 3)), rng.random((7, 3))
    y = mean(X) + 0.1 * rng.normal(size=mean(X).shape)
    model = fit(X, y)
    weights = model.weights(points)
    assert (weights.format, weights.shape, model.weights(X[:0]).shape) == ("csr", (7, 2500), (0, 2500))
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose(weights @ y, model.predict(points), atol=1e-7)
    voters = model.confidence_region(points).diagnostics().effective_voters
    # Voters are counted before the weights are changed to reproduce the trees' part.
    np.testing.assert_allclose(voters, 1 / weights.power(2).sum(axis=1), 0.01 if model.model_.trees else 1e-7)


def test_diagnostics_count_single_rows_however_many_there_are(rng):
    y = rng.normal(size=9000)
    region, sizes = fit(np.ones((9000, 1)), y).confidence_region([[1.0], [1.0]]), abs(y - y.mean())
    sizes /= np.linalg.norm(sizes)
    for frame in (region.diagnostics(), region.contrast([1, 2]).diagnostics()):
        np.testing.assert_allclose(frame.largest_share, sizes.max() ** 2)
        np.testing.assert_allclose(frame.berry_esseen, 0.56 * (sizes**3).sum())


def test_a_plateau_is_flat_and_its_intervals_are_widest_at_the_rim(rng):
    X, points = rng.random((2000, 2)), rng.uniform(0.1, 0.9, (500, 2))
    region = fit(X, plateau(X) + rng.normal(size=2000)).confidence_region(points)
    rim = abs(np.linalg.norm(points - 0.5, axis=1) - 0.07**0.5) < 0.02
    assert np.median(abs(region.estimate - plateau(points))) < 0.1
    assert np.median(region.standard_errors[rim]) > 3 * np.median(region.standard_errors[~rim])
    assert covers(region.intervals(), plateau(points)).mean() > 0.93


def test_a_squares_edges_are_straight_and_a_discs_are_not(rng):
    def edges(y):
        axes = fit(X, y + 0.5 * rng.normal(size=len(X))).model_.series.terms.axes
        return np.sort(axes.centre[axes.kind == EDGE])

    X = rng.random((2000, 2))
    np.testing.assert_allclose(
        edges(3 * (abs(X - 0.5) < 0.25).all(axis=1)), [0.25, 0.25, 0.75, 0.75], atol=0.01
    )
    assert not len(edges(plateau(X)))


def test_a_flattened_fit_survives_saving_and_ignores_the_batch(rng, tmp_path):
    X, points = rng.random((600, 2)), rng.random((5, 2))
    model = fit(X, plateau(X) + 0.3 * rng.normal(size=600))
    assert model.model_.link is not None
    cf.save(model, tmp_path / "model.coverfold")
    loaded, limits = cf.load(tmp_path / "model.coverfold"), model.confidence_region(points).intervals()
    np.testing.assert_array_equal(loaded.confidence_region(points).intervals(), limits)
    np.testing.assert_allclose(model.confidence_region(points[3:4]).intervals(), limits[3:4])


def test_a_gentle_slope_across_a_plateau_is_still_covered(rng):
    X, points = rng.random((10_000, 2)), rng.uniform(0.1, 0.9, (400, 2))
    model = fit(X, plateau(X) + 0.6 * X[:, 0] + rng.normal(size=10_000))
    assert (
        covers(model.confidence_region(points).intervals(), plateau(points) + 0.6 * points[:, 0]).mean()
        > 0.96
    )


def test_the_ellipsoid_holds_the_mean_along_a_fine_grid(rng):
    grid = np.linspace(0.05, 0.95, 300)[:, None]
    for _ in range(3):
        x = rng.random((500, 1))
        region = fit(x, np.sin(6 * x[:, 0]) + rng.normal(0, 0.5, 500)).confidence_region(grid)
        assert region.degrees_of_freedom == 300
        assert region.contains(np.sin(6 * grid[:, 0]))
        assert not region.contains(np.sin(6 * grid[:, 0]) + 1)


def test_noise_free_waves_are_covered(rng):
    def waves(x):
        return np.sin(2 * np.pi * x[:, 0]) + np.cos(2 * np.pi * x[:, 1])

    X, points = rng.random((2000, 5)), rng.uniform(0.1, 0.9, (200, 5))
    limits = fit(X, waves(X)).confidence_region(points).intervals()
    assert covers(limits, waves(points)).mean() > 0.95
    assert np.diff(limits).max() < 1e-4


def test_intervals_widen_with_the_noise_and_beyond_the_data(rng):
    X = rng.random((2000, 1))
    model = fit(X, np.sin(6 * X[:, 0]) + np.where(X[:, 0] > 0.5, 1, 0.1) * rng.normal(size=2000))
    region = model.confidence_region([[0.2], [0.8], [1.5]])
    quiet, loud, beyond = region.standard_errors
    assert 2 * quiet < loud < beyond / 5
    assert region.diagnostics().outside_data.tolist() == [False, False, True]


def test_a_repeated_point_has_one_axis_and_a_near_one_two(model):
    point = [0.7, 0.5, 0.5]
    assert model.confidence_region([point, point]).degrees_of_freedom == 1
    near = model.confidence_region([point, [0.7, 0.501, 0.5]])
    assert near.degrees_of_freedom == 2
    assert 0 < near.contrast([-1, 1]).standard_errors[0] < near.standard_errors[0]


def test_answers_ignore_the_batch_the_threads_and_the_global_state(data, model):
    X, y, points = data
    state, before = np.random.get_state()[1].copy(), dict(vars(model))  # noqa: NPY002
    region = model.confidence_region(points)
    np.testing.assert_array_equal(region.estimate, model.predict(points))
    for i in range(3):
        assert model.predict(points[[i]]) == region.estimate[i]
        np.testing.assert_allclose(model.confidence_region(points[[i]]).intervals()[0], region.intervals()[i])
    with ThreadPoolExecutor(4) as pool:
        for band in pool.map(
            lambda jobs: fit(X, y, n_jobs=jobs).confidence_region(points).band(), [1, 2] * 2
        ):
            np.testing.assert_array_equal(band, region.band())
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    assert vars(model).keys() == before.keys()


@pytest.mark.parametrize("unit", [2.0**-300, 2.0**300])
def test_units_do_not_matter(data, model, unit):
    X, y, points = data
    region = fit(X * [unit, 1, 1], y * unit).confidence_region(points * [unit, 1, 1])
    np.testing.assert_allclose(region.intervals() / unit, model.confidence_region(points).intervals())


def test_later_changes_to_the_callers_arrays_change_nothing(data, model):
    X, y = data[0].copy(), data[1].copy()
    twin = fit(X, y)
    X[:], y[:] = 0, 0
    np.testing.assert_array_equal(*(m.confidence_region(data[2]).intervals() for m in (twin, model)))


@pytest.mark.parametrize("rows", [1, 2, 3, 5, 20])
@pytest.mark.parametrize("columns", [1, 200])
def test_few_rows_give_a_valid_covariance(rng, rows, columns):
    X, y = rng.random((rows, columns)), np.arange(rows) % 3
    region = fit(X, y).confidence_region(rng.random((4, columns)))
    assert np.isfinite(region.estimate).all()
    assert np.linalg.eigvalsh(region.covariance).min() > -1e-12
    assert (np.diff(region.intervals()) > (1e300 if rows == 1 else 0.3)).all()


def test_exact_responses_are_reproduced(data):
    X, _, points = data
    region = fit(X, np.column_stack([np.full(len(X), 0.1), X @ [1, -2, 3]])).confidence_region(points)
    np.testing.assert_array_equal(region.estimate[:, 0], 0.1)
    np.testing.assert_array_equal(region.standard_errors[:, 0], 0)
    np.testing.assert_allclose(region.estimate[:, 1], points @ [1, -2, 3], atol=1e-5)
    np.testing.assert_array_equal(fit(X, np.full(len(X), 7)).predict(points), 7)


def test_two_hundred_idle_columns_do_little_harm(rng):
    X, points = rng.random((1500, 203)), rng.random((200, 203))
    region = fit(X, MEANS["smooth"](X) + 0.5 * rng.normal(size=1500)).confidence_region(points)
    assert np.std(region.estimate - MEANS["smooth"](points)) < 0.2
    assert covers(region.intervals(), MEANS["smooth"](points)).mean() > 0.9


def test_a_frame_with_an_angle_and_a_category(rng):
    X = pd.DataFrame({"bearing": rng.uniform(0, 360, 900), "site": rng.choice(["a", "b", "c"], 900)})
    y = np.sin(np.radians(X.bearing)) * np.where(X.site == "b", 3, 1) + 0.3 * rng.normal(size=900)
    points = pd.DataFrame({"site": ["a", "b", "c", "c"], "bearing": [90, 90, 0, 360]})
    region = fit(X, y, periodic={"bearing": 360}).confidence_region(points, 0.99)
    assert region.contains([1, 3, 0, 0])
    assert region.degrees_of_freedom == 3
    assert region.standard_errors.max() < 0.1


@pytest.mark.parametrize("name", MANIFOLDS)
def test_regions_on_manifolds_hold_the_true_means_and_not_their_neighbours(rng, name):
    manifold = MANIFOLDS[name]

    def centres(x):
        return manifold.exp(base_point(manifold), 0.2 * np.sin(2 * x[:, :1] + np.arange(manifold.dim)))

    X, points = rng.uniform(-1, 1, (500, 2)), rng.uniform(-0.8, 0.8, (4, 2))
    y = manifold.exp(centres(X), 0.05 * rng.normal(size=(500, manifold.dim)))
    region = fit(X, y, manifold=manifold).confidence_region(points, 0.99)
    assert region.covariance.shape == (4 * manifold.dim, 4 * manifold.dim)
    assert region.contains(centres(points))
    assert not region.contains(manifold.exp(centres(points), np.full((4, manifold.dim), 0.04)))


def test_a_regions_memory_does_not_grow_with_the_rows(rng):
    X = rng.random((25_000, 1))
    model = fit(X, X[:, 0] + rng.normal(size=25_000))
    tracemalloc.start()
    model.confidence_region(X[:1000]).intervals()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 25_000 * 8


def test_bad_input_is_refused(data, model):
    X, y, points = data
    with pytest.raises(ValueError, match="row 1, column 2"):
        model.confidence_region([[0, 0, 0], [0, 0, np.inf]])
    with pytest.raises(ValueError, match="no rows"):
        model.confidence_region(points[:0])
    with pytest.raises(ValueError, match="confidence_level"):
        model.confidence_region(points, 95)
    with pytest.raises(ValueError, match="n_jobs"):
        fit(X, y, n_jobs=0)
    assert model.predict(points[:0]).shape == (0,)
