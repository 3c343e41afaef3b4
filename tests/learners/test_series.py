import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.polynomial import chebyshev
from scipy import linalg, stats

from coverfold.learners.series import evidence
from coverfold.learners.series.axes import EDGE, PLAIN, SQUEEZED, Axes, correlations, waves
from coverfold.learners.series.evidence import Moments, ridge, tune
from coverfold.learners.series.jumps import _unexplained, oblique_direction
from coverfold.learners.series.noise import Noise
from coverfold.learners.series.search import Sample, select
from coverfold.learners.series.terms import Terms, candidates


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(X, y):
    targets = ((y - y.mean()) / y.std())[:, None]
    return select(Sample(X, targets, Noise(np.ones(len(X)))), np.ones(X.shape[1]), 4096, 1).series, targets


def test_waves_are_a_line_a_parabola_and_stretched_chebyshev_polynomials(rng):
    t = rng.uniform(-1, 1, (3, 20))
    table = waves(t, np.array([1, 0, 9]), Terms.stretch)
    stretched = np.sin(0.425 * np.pi * t[2]) / np.sin(0.425 * np.pi)
    expected = [np.ones(20), t[0], t[2], 2 * t[2] ** 2 - 1, *chebyshev.chebvander(stretched, 9).T[3:]]
    np.testing.assert_allclose(table, expected, atol=1e-12)


def test_terms_their_sums_and_their_scores_equal_plain_products(rng):
    X = rng.random((50, 3))
    axes = Axes.along(np.eye(3), X)
    at, degrees = axes.coordinates(X), rng.integers(0, 6, (12, 3))
    terms = Terms.standardise(axes, degrees, at)
    single = [
        np.vstack([np.ones(50), stats.zscore(waves(t[None], np.array([5]), Terms.stretch)[1:], axis=1)])
        for t in at
    ]
    expected = np.array([np.prod([single[j][k] for j, k in enumerate(ks)], axis=0) for ks in terms.degrees])
    np.testing.assert_allclose(terms.at(at), expected, atol=1e-12)
    np.testing.assert_allclose(terms.subset([0, 7, 2]).at(at), expected[[0, 7, 2]], atol=1e-12)
    coefficients, residuals = rng.normal(size=(13, 2)), rng.normal(size=(50, 2))
    np.testing.assert_allclose(terms.sums(at, coefficients), expected.T @ coefficients)
    floors = rng.random(50)
    scores = ((expected @ residuals) ** 2 / (expected**2 @ np.maximum(residuals**2, floors[:, None]))).max(
        axis=1
    )
    np.testing.assert_allclose(
        correlations(terms.table(at), terms.factors, residuals, floors), scores, rtol=1e-3
    )


def test_axes_drop_constants_count_levels_and_squeeze_long_tails(rng):
    X = np.column_stack([np.ones(500), rng.integers(0, 3, 500), rng.lognormal(0, 2, 500)])
    axes = Axes.along(np.eye(3), X)
    assert axes.directions.argmax(axis=1).tolist() == [1, 2, 2]
    assert axes.kind.tolist() == [PLAIN, SQUEEZED, PLAIN]
    assert axes.degree[[0, 2]].tolist() == [2, 1]
    np.testing.assert_allclose(np.quantile(axes.coordinates(X), [0, 1], axis=1).T, [[-1, 1]] * 3)


def test_candidates_are_the_simplest_terms_in_order():
    degrees = candidates(np.array([20, 20, 20]), np.ones(3)).degrees
    every = np.sort(np.prod(list(itertools.product(range(1, 22), repeat=3)), axis=1))
    assert len(np.unique(degrees, axis=0)) == len(degrees) > 1000
    np.testing.assert_array_equal(np.prod(degrees + 1, axis=1), every[1 : len(degrees) + 1])


def test_evidence_is_the_gaussian_likelihood_of_the_contrasts(rng, monkeypatch):
    monkeypatch.setattr(evidence, "_COMPLEXITY_COST", 1)
    terms, y = np.vstack([np.ones(30), rng.normal(size=(5, 30))]), rng.normal(size=(30, 1))
    contrasts, gaps = linalg.null_space(terms[:1]).T, []
    for log_variances in rng.normal(-2, 2, (3, 5)):
        found = ridge(Moments.of(terms, y), log_variances)
        design = contrasts @ terms[1:].T
        covariance = found.noise * (np.eye(29) + design * np.exp(log_variances) @ design.T)
        gaps.append(found.evidence - stats.multivariate_normal(cov=covariance).logpdf(contrasts @ y[:, 0]))
    assert np.ptp(gaps) < 1e-8


def test_tuning_recovers_the_variances_of_two_kinds_of_term(rng):
    kinds = np.repeat(np.eye(2), 60, axis=0)
    terms = np.vstack([np.ones(1000), rng.normal(size=(120, 1000))])
    y = terms[1:].T @ (rng.normal(size=120) * np.exp(kinds @ [0, -5] / 2)) + rng.normal(size=1000)
    effects, found = tune(Moments.of(terms, y[:, None]), np.full(120, -3.0), 5 * kinds, np.zeros(2), steps=20)
    np.testing.assert_allclose(5 * effects - 3, [0, -5], atol=0.6)
    assert found.noise[0] == pytest.approx(1, abs=0.15)


def test_the_unexplained_part_of_each_jump_equals_its_definition(rng):
    white, order, gate = 0.1 * rng.normal(size=(40, 5)), rng.permutation(40), rng.normal(size=40)
    found = np.empty(40)
    _unexplained(white.astype(np.float32), order, gate, np.zeros(5, np.float32), found)
    jumps = np.tri(40)[:, np.argsort(order)] * gate
    np.testing.assert_allclose(found, np.diag(jumps @ (np.eye(40) - white @ white.T) @ jumps.T), rtol=1e-4)


def test_a_jump_is_placed_and_a_smooth_mean_gets_none(rng):
    X, noise = rng.random((2000, 3)), rng.normal(size=2000)
    axes = fit(X, 3 * (X[:, 1] > 0.37) + X[:, 0] + noise)[0].terms.axes
    (edge,) = np.flatnonzero(axes.kind == EDGE)
    assert axes.directions[edge].tolist() == [0, 1, 0]
    assert axes.centre[edge] == pytest.approx(0.37, abs=0.003)
    assert EDGE not in fit(X, 3 * np.sin(5 * X[:, 1]) + noise)[0].terms.axes.kind


def test_a_ridge_gets_an_axis_across_it_in_any_units(rng):
    X = rng.random((2000, 3))
    direction = fit(X * [1, 10, 1], 3 * np.sin(5 * (X[:, 0] - X[:, 1])) + rng.normal(size=2000))[0]
    across = direction.terms.axes.directions[3]
    np.testing.assert_allclose(across / across[0], [1, -0.1, 0], atol=0.01)
    assert oblique_direction(rng.normal(size=(3, 200))) is None


@pytest.mark.parametrize("rows", [300, 21_000])
def test_the_series_is_a_linear_smoother_of_all_its_rows(rng, rows):
    X = rng.random((rows, 2))
    series, targets = fit(X, np.sin(4 * X[:, 0]) * X[:, 1] + 0.3 * rng.normal(size=rows))
    at = series.terms.axes.coordinates(X)
    whitened = series.whiten(at)
    weights = whitened[:5] @ whitened.T
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose(weights @ targets, series.values(at[:, :5]), atol=1e-9)
    np.testing.assert_allclose(weights @ (targets - series.values(at)), series.twicing(at[:, :5]), atol=1e-9)
    assert series.degrees_of_freedom == pytest.approx((whitened**2).sum())


def test_inconsistent_state_is_refused(rng):
    series = fit(rng.random((50, 2)), rng.normal(size=50))[0]
    for degrees in (series.terms.degrees - 1, series.terms.degrees + 1, series.terms.degrees[:, :1]):
        with pytest.raises(ValueError, match="inconsistent model"):
            replace(series.terms, degrees=degrees)
    with pytest.raises(ValueError, match="inconsistent model"):
        replace(series, coefficients=series.coefficients[1:])
