"""The public scores, against scoringrules and against their definitions."""

import numpy as np
import pytest
import scoringrules as sr
from scipy import stats
from scipy.spatial.transform import Rotation

import coverfold as cf
from tests.cases import MANIFOLDS, base_point


def by_definition(distance, observed, members, weights):
    weights = weights / weights.sum(axis=1, keepdims=True)
    error = (weights * distance(members, observed[:, None])).sum(axis=1)
    pairs = distance(members[:, None], members[:, :, None])
    return error - np.einsum("ij,ijk,ik->i", weights, pairs, weights) / 2


def scattered(manifold, rng, shape, spread, shift=0.0):
    return manifold.exp(base_point(manifold), shift + spread * rng.normal(size=(*shape, manifold.dim)))


@pytest.mark.parametrize("count", [2, 7, 40])
def test_they_agree_with_scoringrules(count):
    rng = np.random.default_rng(count)
    y, x = rng.normal(size=(50, 3)).round(1), rng.normal(size=(50, count, 3)).round(1)  # With ties
    weights, oracle = rng.random((50, count)), {"backend": "numpy"}
    for ours, theirs in (
        ({}, {}),
        ({"fair": True}, {"estimator": "fair"}),
        ({"weights": weights}, {"ens_w": weights}),
    ):
        expected = sr.crps_ensemble(y[:, 0], x[..., 0], **theirs, **oracle)
        np.testing.assert_allclose(cf.crps(y[:, 0], x[..., 0], **ours), expected, atol=1e-12)
        np.testing.assert_allclose(cf.energy_score(y, x, **ours), sr.es_ensemble(y, x, **theirs, **oracle))
    ends = np.sort(x[:, :2, 1])
    expected = sr.interval_score(y[:, 0], *ends.T, 0.2, **oracle)
    np.testing.assert_allclose(cf.interval_score(y[:, 0], ends, 0.8), expected)


def test_angles_are_scored_round_the_circle_in_their_own_unit():
    rng = np.random.default_rng(0)
    y, x, weights = rng.integers(-24, 48, 200), rng.integers(-24, 48, (200, 9)), rng.random((200, 9))
    expected = by_definition(lambda a, b: abs((a - b + 12) % 24 - 12), y, x, weights)
    np.testing.assert_allclose(cf.crps(y, x, period=24, weights=weights), expected, atol=1e-12)


def test_one_member_scores_its_distance_in_the_responses_units():
    turn = Rotation.from_rotvec([[0, 2, 0]], degrees=True)
    assert cf.energy_score(Rotation.identity(1), turn, cf.Rotations()) == pytest.approx(2, rel=1e-3)
    equator = cf.Sphere.from_lat_lon([0, 0], [0, 1])
    assert cf.energy_score(equator[:1], equator[1:], cf.Sphere(2)) == pytest.approx(111.19, rel=1e-3)
    paths = cf.energy_score([[0, 0]], [[357, 4]], cf.Paths(cf.Circle(360), 2))
    assert paths == pytest.approx(5, rel=1e-3)
    winds = cf.energy_score([[0, 3], [0, 0]], [[90, 4], [123, 7]], cf.Cylinder(360))
    assert winds == pytest.approx([5, 7])
    assert cf.energy_score([[50, 50, 0]], [[50, 47, 3]], cf.Simplex(3)) == pytest.approx(18**0.5)
    assert cf.energy_score([[359, 0]], [[2, 4]], cf.Torus(2, 360)) == pytest.approx(5, rel=1e-3)
    assert cf.energy_score([3], [[2.5, 2.5]], cf.Counts()) == pytest.approx(0.5)


@pytest.mark.parametrize("name", MANIFOLDS)
def test_the_truth_scores_best_and_ranks_evenly(name):
    manifold, rng = MANIFOLDS[name], np.random.default_rng(0)
    y = scattered(manifold, rng, [1500], 0.2)
    true, *false = (scattered(manifold, rng, [1500, 9], *how) for how in ([0.2], [0.1], [0.4], [0.2, 0.1]))
    best, *others = (cf.energy_score(y, own, manifold, fair=True).mean() for own in (true, *false))
    assert best < min(others)
    assert stats.chisquare(1500 * cf.rank_histogram(y, true, manifold)).pvalue > 0.001
    assert cf.rank_histogram(y, false[0], manifold)[-1] > 0.18


def test_ties_and_atoms_leave_an_honest_histogram_flat():
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.5, (4000, 5))
    np.testing.assert_allclose(cf.rank_histogram(counts[:, 0], counts[:, 1:]), 0.2, atol=0.015)
    winds = np.stack([rng.uniform(0, 360, counts.shape), counts], axis=-1)
    np.testing.assert_allclose(
        cf.rank_histogram(winds[:, 0], winds[:, 1:], cf.Cylinder(360)), 0.2, atol=0.015
    )


def test_a_score_depends_on_neither_its_batch_nor_the_size_of_its_numbers():
    rng = np.random.default_rng(0)
    y, x = rng.normal(size=(4000, 2)), rng.normal(size=(4000, 21, 2))
    whole = cf.energy_score(y, np.asfortranarray(x), n_jobs=2)
    assert np.array_equal(whole[3333:3336], cf.energy_score(y[3333:3336], x[3333:3336]))
    for unit in 1e-200, 1e200:
        np.testing.assert_allclose(cf.energy_score(unit * y[:9], unit * x[:9]), unit * whole[:9])
    assert cf.crps([], np.empty((0, 5))).shape == (0,)


def test_a_member_of_no_weight_may_be_missing():
    assert cf.crps([0], [[1, np.nan, 3]], weights=[1, 0, 1]) == cf.crps([0], [[1, 3]])
    ragged = cf.Samples([[1, 3], [4]], [[3, 1], [1]])
    np.testing.assert_allclose(cf.crps([0, 0], ragged), [1.5 - 2 * 3 / 16, 4])
    assert cf.interval_score([0], [[-np.inf, 1]]) == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cf.crps([0, 0], [[1, 2], [1, np.nan]]), "members, row 1: a value is missing"),
        (lambda: cf.energy_score([[0, 0]], [[[1, np.inf], [0, 0]]]), "members, row 0: a value is missing"),
        (lambda: cf.crps([0, np.nan], [[1, 2], [1, 2]]), "row 1"),
        (lambda: cf.crps([0, 0, 0], [[1, 2, 3], [1, 2, 3]]), "observed has 3, members has 2"),
        (lambda: cf.crps([[0, 0]], [[1, 2]]), "use energy_score"),
        (lambda: cf.crps([0], [[1, 2]], weights=[[2, -1]]), "weights, row 0"),
        (lambda: cf.crps([0], [[1]], fair=True), "two members"),
        (lambda: cf.energy_score([[0, 0]], [[[1, 2, 3]]]), r"\(rows, members, 2\)"),
        (lambda: cf.energy_score([[1, 0, 0]], [[[1, 0, 0], [3, 0, 0]]], cf.Sphere(2)), "unit vector"),
        (lambda: cf.interval_score([0, 0], [[0, 1], [2, 1]]), "intervals, row 1"),
        (lambda: cf.interval_score([np.nan], [[0, 1]]), "observed, row 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
