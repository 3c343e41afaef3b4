"""What fitted estimators say of Gaussian responses, against the truth, for one row and for many."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

import coverfold as cf
from tests.cases import MANIFOLDS, base_point

NOISE = 0.1


def draw(manifold, n, seed):
    """A covariate that says nothing, and responses about one point."""
    rng = np.random.default_rng(seed)
    return rng.random((n, 1)), manifold.exp(base_point(manifold), rng.normal(0, NOISE, (n, manifold.dim)))


@cache
def fitted(name, kind):
    manifold = MANIFOLDS[name]
    X, y = draw(manifold, 2000, 0)
    if kind == "forest":
        return cf.ConformalForest(manifold, calibration_size=1000, random_state=0, n_jobs=1).fit(X, y)
    if kind == "partition":
        return cf.ConformalPartition(manifold, bins=1, random_state=0, n_jobs=1).fit(X, y)
    centres = lambda X: np.repeat(base_point(manifold)[None], len(X), axis=0)  # noqa: E731
    return cf.ConformalRegressor(centres, manifold, shape=kind, random_state=0, n_jobs=1).fit(X, y)


@pytest.mark.parametrize("kind", ["forest", "partition", "density", "ellipsoid"])
@pytest.mark.parametrize("name", ["numbers", "circle", "cylinder", "sphere", "simplex", "spd"])
def test_centres_volumes_radii_and_ranges_are_those_of_the_gaussians_ball(name, kind):
    manifold, X = MANIFOLDS[name], np.linspace(0.1, 0.9, 9)[:, None]
    sets, base, dim = fitted(name, kind).predict_set(X), base_point(manifold), manifold.dim
    radius = NOISE * stats.chi(dim).ppf(0.9)

    def along(points):
        return manifold.log(base, points)[:, 0]

    assert manifold.distance(base, sets.centre).mean() < 0.25 * NOISE
    assert sets.volume().mean() == pytest.approx(
        {1: 2, 2: np.pi, 3: 4 * np.pi / 3}[dim] * radius**dim, rel=0.15
    )
    # A radius is that of the worst direction, so it gathers the errors of the fit in every dimension.
    assert 0.95 < sets.radius().mean() / radius < 1.1 + 0.1 * dim
    np.testing.assert_allclose(np.mean(sets.bounds(along), axis=1), [-radius, radius], rtol=0.15)
    spread = along(sets.sample(300, random_state=0).reshape(-1, *manifold.shape)).std()
    assert spread == pytest.approx(radius / np.sqrt(dim + 2), rel=0.12)
    alone = fitted(name, kind).predict_set(X[4:5])
    assert (alone.volume(), alone.radius()) == (sets.volume()[4], sets.radius()[4])


@pytest.mark.parametrize("name", ["numbers", "circle", "cylinder", "sphere", "simplex", "spd"])
def test_densities_probabilities_and_draws_are_those_of_the_gaussian(name):
    manifold, model = MANIFOLDS[name], fitted(name, "forest")
    (X, y), base, dim = draw(manifold, 200, 1), base_point(manifold), manifold.dim
    v = manifold.log(base, y)
    truth = stats.norm(0, NOISE).logpdf(v).sum(axis=1) - np.log(manifold.volume_density(base, v))
    assert np.mean(model.log_density(X, y) - truth) == pytest.approx(0, abs=0.07 * dim)
    median = NOISE * stats.chi(dim).median()
    chances = model.probability(X[:20], lambda points: manifold.distance(base, points) < median)
    assert chances.mean() == pytest.approx(0.5, abs=0.06)
    for rows, n in (400, 1), (10, 100):
        draws = manifold.log(base, model.sample(np.linspace(0, 1, rows)[:, None], n)).reshape(-1, dim) / NOISE
        np.testing.assert_allclose(draws.mean(axis=0), 0, atol=0.2)
        np.testing.assert_allclose(draws.std(axis=0), 1, atol=0.15)


@pytest.mark.parametrize("kind", ["forest", "partition"])
@pytest.mark.parametrize(("side", "sign"), [("upper", 1), ("lower", -1)])
def test_a_bound_is_the_gaussians_quantile_at_any_level(kind, side, sign):
    manifold = MANIFOLDS["numbers"]
    bound = cf.ConformalBound(fitted("numbers", kind), np.asarray, side=side, random_state=0)
    X = np.linspace(0, 1, 50)[:, None]
    bound.conformalize(*draw(manifold, 3000, 1))
    for level, tolerance in (0.5, 0.1), (0.9, 0.15), (0.99, 0.5):
        steps = sign * (bound.predict_bound(X, level) - base_point(manifold)) / NOISE
        assert steps.mean() == pytest.approx(stats.norm.ppf(level), abs=tolerance)
    # With the fewest rows that give a bound, it is on average the greatest of nine Gaussians.
    few = [bound.conformalize(*draw(manifold, 9, seed)).predict_bound(X[::5]).mean() for seed in range(100)]
    steps = sign * (np.array(few) - base_point(manifold)) / NOISE
    assert steps.mean() == pytest.approx(1.485, abs=3.5 * stats.sem(steps))


@pytest.mark.parametrize("rows", [9, 999])
@pytest.mark.parametrize(
    ("name", "volume"),
    [
        ("numbers", lambda r: 2 * r),
        ("sphere", lambda r: 2 * np.pi * (1 - np.cos(r))),
        ("rotations", lambda r: 8 * np.pi * (r - np.sin(r))),
    ],
)
def test_a_ball_has_the_radius_and_volume_of_its_ranked_error(name, volume, rows):
    manifold = MANIFOLDS[name]
    y, centres = draw(manifold, rows, 0)[1], np.repeat(base_point(manifold)[None], rows, axis=0)
    one = cf.conformalize(manifold, centres, y, shape="ball").predict_set(centres[:1])[0]
    radius = np.sort(manifold.distance(centres, y))[(rows + 1) * 9 // 10 - 1]
    assert radius <= one.radius() <= radius + 1.001 * one.radius().error < 1.0001 * radius
    assert one.volume() == pytest.approx(volume(radius))
