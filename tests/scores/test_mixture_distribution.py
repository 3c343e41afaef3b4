from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import coverfold as cf
from tests.cases import base_point

WIND = cf.Cylinder(360)


@pytest.fixture(scope="module")
def plane():
    """A fit to y = (3x, 3x) + ε."""
    rng = np.random.default_rng(0)
    X = rng.random((3000, 1))
    return cf.ConformalForest(random_state=0, n_jobs=1).fit(X, 3 * X + rng.normal(size=(3000, 2)))


@pytest.mark.parametrize(("rows", "n"), [(2000, 1), (200, 20), (100, 100)])
def test_draws_have_the_true_centre_and_spread_at_any_size(plane, rows, n):
    X = np.random.default_rng(1).random((rows, 1))
    errors = (plane.sample(X, n) - 3 * X[:, None]).reshape(-1, 2)
    np.testing.assert_allclose(errors.mean(axis=0), 0, atol=0.12)
    np.testing.assert_allclose(errors.std(axis=0), 1, atol=0.12)
    assert len(np.unique(errors[:, 0])) == rows * n


def test_all_draws_are_independent_even_those_of_identical_rows(plane):
    X = np.array([[0.5], [0.5], [0.5001], [0.5]])
    draws = plane.sample(X, 4001)[..., 0]
    correlations = np.corrcoef(np.r_[draws[:, 1:], draws[:, :-1]])
    np.testing.assert_allclose(correlations, np.eye(8), atol=0.055)
    assert np.array_equal(plane.sample(X[2:3], 4001)[0, :, 0], draws[2])
    assert np.array_equal(plane.sample(X[[0, 1, 3]], 4001)[..., 0], draws[[0, 1, 3]])
    assert not np.isin(plane.sample(X, 50, random_state=1), draws).any()


def test_centres_densities_and_probabilities_are_near_the_true_ones_alone_or_in_a_batch(plane):
    rng = np.random.default_rng(2)
    X, errors = rng.random((100, 1)), rng.uniform(-1, 1, (100, 2))
    for ask, truth, tolerance in [
        (lambda at: plane.predict(X[at]), 3 * X, 0.15),
        (
            lambda at: plane.log_density(X[at], (3 * X + errors)[at]),
            stats.norm.logpdf(errors).sum(axis=1),
            0.15,
        ),
        (
            lambda at: plane.probability(X[at], lambda y: y.sum(axis=1) > 3),
            stats.norm.sf(3, 6 * X[:, 0], 2**0.5),
            0.03,
        ),
    ]:
        found = ask(slice(None))
        assert abs(found - truth).mean() < tolerance
        np.testing.assert_allclose(ask([70]), found[[70]], rtol=1e-12)


def with_kernels(manifold, X, y, width):
    """A fit in which shifted kernels weigh as much as the networks, whether or not they would earn it."""
    with pytest.MonkeyPatch.context() as patch:
        rule = np.array([0, 0, 0, np.log(width), 0, 0, 0.5])
        patch.setattr(
            "coverfold.learners.kernels.fitting._Likelihood.maximise",
            lambda self, *_: (replace(self.kernels, coefficients=rule, predictor_means=np.zeros(3)), np.inf),
        )
        return cf.ConformalForest(manifold, random_state=0, n_jobs=1).fit(X, y)


@pytest.mark.parametrize(("dim", "width"), [(1, 0.5), (5, 0.02)])
def test_estimates_on_a_flat_manifold_match_the_mixtures_formula(dim, width):
    rng = np.random.default_rng(0)
    X, y = rng.random((400, 1)), rng.normal(size=(400, dim))
    model = with_kernels(None, X, y, width)
    local, scale = model.ask(X[:1]).scorer.at(slice(None)), model.density_.scale[0]
    kernels = stats.norm(
        scale * model.density_.kernels.centres_of(local.near)[0, :, 0], scale * local.near.bandwidths[0]
    )
    shares = np.concatenate([*(c.shares[0] for c in local.charts), local.near.weights[0]])
    laws = [stats.t(c.dof, c.base[0, 0] + c.means[0, :, 0], c.roots[0, :, 0, 0]) for c in local.charts]

    def above(limit):
        return np.concatenate([law.sf(limit) for law in (*laws, kernels)]) @ shares / shares.sum()

    for limit, tolerance in (0, 0.01), (2, 0.1), (4, 0.4):
        assert model.probability(X[:1], lambda y, t=limit: y[:, 0] > t) == pytest.approx(
            above(limit), tolerance
        )
    draws = model.sample(X[:1], 10_000)[0, :, 0]
    for limit in -1, 0, 0.3, 2:
        assert (draws > limit).mean() == pytest.approx(above(limit), abs=0.015)
    means = np.concatenate([law.mean() for law in (*laws, kernels)])
    assert model.predict(X[:1])[0, 0] == pytest.approx(means @ shares / shares.sum())
    # A flat manifold loses no mass, so the density needs no correction.
    assert model.log_density(X[:1], y[:1]) == pytest.approx(local.log_density(y[None, :1])[0], abs=0.01)


def midpoints(low, high, count=300):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def grid(manifold):
    """Points that cover the manifold, or all of it that matters, and the volume that each stands for."""
    if isinstance(manifold, cf.Circle):
        return midpoints(0, 360, 3600), np.radians(0.1)
    if isinstance(manifold, cf.Cylinder):
        return np.stack(np.meshgrid(midpoints(0, 360), midpoints(0, 6)), axis=-1).reshape(-1, 2), np.pi / 7500
    simplex = isinstance(manifold, cf.Simplex)
    z, turn = np.meshgrid(midpoints(simplex - 1, 1), midpoints(0, np.pi / 2 if simplex else 2 * np.pi))
    points = np.stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z], axis=-1)
    return manifold.project(points.reshape(-1, 3)), manifold.volume / z.size


@pytest.mark.parametrize("width", [0.15, 0.7])
@pytest.mark.parametrize("manifold", [cf.Circle(360), WIND, cf.Sphere(2), cf.Simplex(3)], ids=repr)
def test_every_estimate_agrees_with_the_density_summed_over_a_grid(manifold, width):
    rng = np.random.default_rng(0)
    X, base = rng.random((400, 1)), [350, 0.6] if manifold == WIND else base_point(manifold)
    # The responses cross any seam or boundary, and some are calms.
    spread = 0.5 if isinstance(manifold, cf.Simplex) else 1.5
    y = manifold.exp(base, spread * (rng.uniform(-1, 0.6, (400, manifold.dim)) + 0.4 * X))
    model, X, (points, cell) = with_kernels(manifold, X, y, width), np.array([[0.5]]), grid(manifold)
    local = model.ask(X).scorer.at(slice(None))
    calm, masses = local.atom[0], np.exp(local.log_density(points[None])[0])
    masses *= (1 - calm) / masses.sum()
    assert calm == pytest.approx(manifold.is_atom(y).mean(), abs=0.1)

    some = np.argsort(masses)[[-1, -300, -1000]]
    np.testing.assert_allclose(np.exp(model.log_density(X[[0] * 3], points[some])) * cell, masses[some], 0.01)

    draws = model.sample(X, 20_000)[0]
    assert manifold.is_atom(draws).mean() == pytest.approx(calm, abs=0.01)
    for middle, radius in zip(y[~manifold.is_atom(y)], [0.1, 0.3, 1], strict=False):

        def event(points, middle=middle, radius=radius):
            return (manifold.distance(middle, points) < radius) & ~manifold.is_atom(points)

        assert model.probability(X, event) == pytest.approx(masses[event(points)].sum(), abs=0.007)
        assert event(draws).mean() == pytest.approx(masses[event(points)].sum(), abs=0.012)
