import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse, stats

import coverfold as cf
from coverfold.estimators.pnn_regressor import PNNRegressor
from coverfold.learners.neighbours.index import NeighbourIndex
from coverfold.regions.diagnostics import outside_data
from coverfold.regions.region import GaussianRegion
from coverfold.regions.small_samples import Allowances
from coverfold.regions.tangent import tangent_covariance
from coverfold.regions.weighted_means import weighted_mean_region


@pytest.fixture(autouse=True)
def borrow_no_noise(monkeypatch):
    """These weights have no covariates to borrow along, so the textbook's formulas hold."""

    def nothing(weights, _residuals, dof_per_row, embedded, *_):
        return sparse.csr_array((weights.shape[0] * embedded.shape[1], 0)), dof_per_row

    monkeypatch.setattr("coverfold.regions.weighted_means.borrow_noise", nothing)


def region_of(weights, y, manifold=None, level=0.95):
    y, weights = np.asarray(y, dtype=float), sparse.csr_array(weights, dtype=float)
    manifold = cf.Euclidean(*y.shape[1:]) if manifold is None else manifold
    index, queries = NeighbourIndex(np.zeros((len(y), 1)), np.zeros(1)), weights @ normal(len(y), 1)
    return weighted_mean_region(
        manifold, weights, manifold.embed(y), level, index, queries, Allowances(*PNNRegressor.allowances_)
    )


def known_region(manifold, weights, y, factor):
    """For a covariance `factor @ factor.T` that is known, not estimated."""
    weights, factor = sparse.csr_array(weights), sparse.csr_array(factor)
    means = weights @ manifold.embed(np.asarray(y, dtype=float))
    covariance = tangent_covariance(manifold, means, factor, weights, list, abs(means), np.inf)
    return GaussianRegion(manifold, manifold.project(means), covariance, 0.95)


def groups(count, size):
    """Points with separate, equal voters."""
    return sparse.kron(sparse.eye_array(count), np.full((1, size), 1 / size), format="csr")


def windows(count, size, step):
    """Points whose equal voters overlap."""
    rows = (step * np.arange(count)[:, None] + np.arange(size)).ravel()
    return sparse.csr_array((np.full(len(rows), 1 / size), rows, size * np.arange(count + 1)))


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_equal_voters_give_students_interval_and_test():
    y = normal(12)
    region, student = region_of(groups(1, 12), y), stats.ttest_1samp(y, 0.3)
    np.testing.assert_allclose(region.intervals(), [student.confidence_interval()])
    np.testing.assert_array_equal(region.band(), region.intervals())
    np.testing.assert_allclose(region.test(value=0.3), [student.statistic**2, 1, 11, student.pvalue])
    low, high = region.intervals()[0]
    assert [region.contains(v) for v in (low - 1e-6, low + 1e-6, high - 1e-6, high + 1e-6)] == [0, 1, 1, 0]


def test_a_contrast_of_two_groups_is_the_two_sample_test():
    y = normal(20)
    region, student = region_of(groups(2, 10), y), stats.ttest_ind(y[:10], y[10:])
    np.testing.assert_allclose(region.contrast([1, -1]).intervals(), [student.confidence_interval()])
    np.testing.assert_allclose(region.test([1, -1]), [student.statistic**2, 1, 18, student.pvalue])
    assert region.test([[1, -1], [-2, 2]]) == pytest.approx(region.test(sparse.csr_array([[1, -1]])))


def test_several_outputs_give_hotellings_test():
    y = normal(15, 3) @ normal(3, 3)
    region = region_of(groups(1, 15), y)
    statistic = 15 * y.mean(0) @ np.linalg.solve(np.cov(y.T), y.mean(0))
    np.testing.assert_allclose(region.covariance, np.cov(y.T) / 15)
    np.testing.assert_allclose(region.test(), [statistic, 3, 14, stats.f.sf(statistic * 12 / 42, 3, 12)])
    paired = stats.ttest_rel(y[:, 0], y[:, 2]).confidence_interval()
    np.testing.assert_allclose(region.contrast([[[1, 0, -1]]]).intervals(), [paired])


@pytest.mark.parametrize("weights", [windows(4, 10, 3).toarray(), windows(300, 3, 1).toarray()])
def test_overlapping_voters_give_the_sandwich(weights):
    (count, rows), size = weights.shape, np.count_nonzero(weights[0])
    y = normal(rows, 2)
    region = region_of(weights, y)
    factor = np.einsum("pi,pij->pji", weights, y - (weights @ y)[:, None]).reshape(2 * count, rows)
    covariance = factor @ factor.T * size / (size - 1)
    np.testing.assert_allclose(region.estimate, weights @ y, atol=1e-12)
    np.testing.assert_allclose(region.covariance, covariance, atol=1e-12)
    c = normal(3, count)
    both = np.kron(c, np.eye(2))
    np.testing.assert_allclose(region.contrast(c).covariance, both @ covariance @ both.T)
    assert region.contrast(c).intervals().shape == (3, 2, 2)


def test_unequal_weights_have_satterthwaites_degrees_of_freedom():
    w, y = np.array([0.5, 0.25, 0.125, 0.125]), normal(4)
    centring = np.eye(4) - w
    form = centring.T @ np.diag(w**2 / (centring**2).sum(axis=1)) @ centring
    dof = np.trace(form) ** 2 / np.trace(form @ form)
    expected = stats.t.interval(0.95, dof, w @ y, np.sqrt(y @ form @ y))
    np.testing.assert_allclose(region_of([w], y).intervals(), [expected])
    assert np.isinf(region_of([[1 - 1e-9, 1e-9]], [0, 1]).intervals()).all()


def test_known_noise_gives_normal_limits():
    region = known_region(cf.Euclidean(), groups(2, 4), np.zeros(8), np.eye(2))
    np.testing.assert_allclose(region.intervals()[:, 1], 1.959964)
    assert region.test(value=[1, 2]).p_value == pytest.approx(stats.chi2.sf(5, 2))


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_a_singular_covariance_keeps_values_to_its_range(unit):
    y = normal(30)
    region = region_of(groups(1, 30)[[0, 0]], np.c_[y, unit * y, np.full(30, 0.1 * unit)])
    assert region.degrees_of_freedom == 1
    inside = region.estimate + 0.1 * np.array([1, unit, 0])
    assert region.contains(inside)
    for column, size in enumerate([1, unit, unit]):
        off = inside.copy()
        off[1, column] += 1e-3 * size
        assert not region.contains(off)


@pytest.mark.parametrize(("unit", "origin"), [(1e-20, 0), (1e20, 0), (1, 1e9)])
def test_units_do_not_change_a_test(unit, origin):
    y = normal(100, 2)
    plain = region_of(windows(3, 50, 25), y).test()
    moved = region_of(windows(3, 50, 25), y * [1, unit] + [0, origin]).test(value=[[0, origin]] * 3)
    assert moved == pytest.approx(plain, rel=1e-5)


def test_constant_responses_give_a_point():
    region = region_of(windows(3, 7, 2), np.full(11, 0.1))
    np.testing.assert_allclose(region.band(), 0.1, rtol=1e-14)
    assert (region.degrees_of_freedom, region.contains([0.1] * 3), region.contains([0.1001] * 3)) == (0, 1, 0)
    assert region.test([0.1, 0.2, -0.3]).p_value == 1


def test_a_lone_voter_rules_nothing_out():
    region = region_of([[1, 0, 0, 0, 0], [0, 0.25, 0.25, 0.25, 0.25]], [7, 1, 2, 3, 4])
    assert np.isinf(region.band()).tolist() == [[True, True], [False, False]]
    assert np.isinf(region.contrast([1, -1]).intervals()).all()
    assert region.contains([1e6, 2.5])
    assert not region.contains([7, 100])


def test_too_few_rows_for_the_outputs_rule_nothing_out():
    assert region_of(groups(1, 3), normal(3, 5)).contains(np.full(5, 100))


@pytest.mark.parametrize("count", [20, 3000])
def test_the_band_of_separate_points_is_sidaks(count):
    region = region_of(groups(count, 6), normal(6 * count))
    critical = (region.band()[:, 1] - region.estimate) / region.standard_errors
    np.testing.assert_allclose(critical, stats.t.isf((1 - 0.95 ** (1 / count)) / 2, 5), rtol=0.03)


def test_repeating_points_does_not_widen_the_band():
    weights, y = windows(10, 900, 200), normal(2700)
    once, often = (region_of(weights[np.tile(np.arange(10), times)], y).band() for times in (1, 110))
    np.testing.assert_allclose(np.diff(often[:10]), np.diff(once), rtol=0.02)


def test_the_band_holds_its_level_with_few_shared_voters():
    weights, rng = windows(8, 10, 4), np.random.default_rng(0)
    regions = [region_of(weights, rng.normal(size=38), level=0.8) for _ in range(300)]
    assert 0.74 < np.mean([(region.band().prod(axis=1) < 0).all() for region in regions]) < 0.87


def test_the_ellipsoid_of_separate_points_matches_a_sum_of_students_squares():
    region = region_of(groups(5, 10), normal(50))
    sums = (np.random.default_rng(0).standard_t(9, size=(100_000, 5)) ** 2).sum(axis=1)
    offsets = np.sqrt(np.quantile(sums, 0.95) / 5) * region.standard_errors
    assert region.test(value=region.estimate + offsets).p_value == pytest.approx(0.05, abs=0.005)


def test_thousands_of_points_need_no_covariance_matrix():
    weights, y = windows(10_000, 40, 2), normal(20_038)
    tracemalloc.start()
    region = region_of(weights, y)
    band, peak = region.band(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # The matrix alone would take 800 MB.
    assert (np.diff(band) > 2 * np.diff(region.intervals())).all()


def test_the_mean_direction_has_the_textbook_standard_error():
    angles = np.random.default_rng(0).vonmises(0, 0.8, 500)
    region = region_of(groups(1, 500), angles % (2 * np.pi), cf.Circle(period=2 * np.pi))
    mean = np.exp(1j * angles).mean()
    variance = (np.sin(angles - np.angle(mean)) ** 2).sum() / 499 / (500 * abs(mean) ** 2)
    np.testing.assert_allclose(region.covariance, [[variance]], rtol=1e-6)
    assert region.intervals().shape == (1, 1, 2)


def test_a_contrast_of_directions_crosses_north():
    y = np.repeat([350.0, 20.0], 50) + 5 * normal(100)
    plain = region_of(groups(2, 50), np.radians(y + np.repeat([-360, 0], 50))).contrast([-1, 1])
    turn = region_of(groups(2, 50), y % 360, cf.Circle(period=360)).contrast([-1, 1])
    np.testing.assert_allclose(turn.intervals()[:, 0], plain.intervals(), atol=1e-3)


def test_a_contrast_on_the_sphere_uses_one_frame():
    # East turns by a right angle between these points, beside the pole. They share all their noise.
    sphere, noise = cf.Sphere(2), 0.01 * normal(100, 3) * [1, 0.1, 0]
    y = sphere.project(np.repeat([[0.05, 0, 1], [0, 0.05, 1]], 100, axis=0) + np.tile(noise, (2, 1)))
    region = known_region(sphere, groups(2, 100), y, np.tile(noise.T / 100, (2, 1)))
    step = region.contrast([-1, 1])
    assert np.linalg.norm(step.estimate) == pytest.approx(sphere.distance(*region.estimate))
    assert step.standard_errors.max() < 0.01 * region.standard_errors.max()
    with pytest.raises(ValueError, match=r"row 0.*sum to zero"):
        region.contrast([0.5, 0.5])
    with pytest.raises(ValueError, match="has no zero"):
        region.test()


def test_a_mean_pushed_past_a_boundary_keeps_its_variance():
    wind, y = cf.Cylinder(period=360), [[10, 1], [20, 1], [15, 9]]
    region = known_region(wind, [[0.75, 0.75, -0.5]], y, np.tile([0.75, 0.75, -0.5], (3, 1)))
    assert region.standard_errors[0, 1] == pytest.approx(np.sqrt(2 * 0.75**2 + 0.5**2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda region: region.contrast([1, -1, 0]), "one coefficient a point"),
        (lambda region: region.contrast([[1, -1], [0, 0]]), "row 1"),
        (lambda region: region.contrast([1, np.nan]), "finite"),
        (lambda region: region.contains([1, 2, 3]), "shape"),
        (lambda region: region.contains([1, np.nan]), "row 1"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(region_of(groups(2, 5), normal(10)))


def test_changing_a_result_leaves_the_region_alone():
    region = region_of(groups(2, 5), normal(10))
    before = pickle.loads(pickle.dumps(region)).intervals()
    for result in (region.covariance, region.standard_errors, region.intervals()):
        result[:] = 0
    np.testing.assert_array_equal(region.intervals(), before)


def test_diagnostics_match_their_formulas():
    y = np.r_[np.tile([-1, 1], 8), np.zeros(15), 16, np.ones(16)]
    region = region_of(groups(3, 16), y)
    frame = region.diagnostics()
    np.testing.assert_allclose(frame.effective_voters, 16)
    np.testing.assert_allclose(frame.largest_share, [1 / 16, 225 / 240, np.nan])
    np.testing.assert_allclose(frame.berry_esseen, [0.56 / 4, 0.56 * (15**3 + 15) / 240**1.5, np.nan])
    assert region.contrast([1, 0, -1]).diagnostics().largest_share[0] == pytest.approx(1 / 16)


def test_points_beyond_the_data_or_in_its_gaps_are_flagged():
    rng = np.random.default_rng(0)
    line = rng.random((1000, 1)) * [1, 1e6] + rng.normal(size=(1000, 2)) * [0.02, 0]
    queries = np.array([[0.5, 5e5], [0.1, 9e5], [0.5, -1.0]])
    assert list(outside_data(line, queries, [0, 0])) == [False, True, True]
    assert not outside_data(rng.random((1000, 3)), rng.uniform(0.02, 0.98, (500, 3)), [0, 0, 0]).any()
    night = np.c_[np.r_[rng.uniform(20, 23.9, 200), rng.uniform(0.01, 4, 200)], np.ones(400)]
    assert list(outside_data(night, np.array([[0, 1], [12, 1], [2, 2.0]]), [24, 0])) == [False, True, True]
