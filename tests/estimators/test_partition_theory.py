"""Coverage, convergence, volumes and densities, against closed forms and brute force."""

import numpy as np
import pytest
from scipy import stats

import coverfold as cf
from tests.cases import MANIFOLDS, base_point, regression

KAPPA, SPHERE = 200, cf.Sphere(2)


def turn(points, x):
    """Rotate (1, 0, 0) to the mean at x of the paper's sphere model."""
    (a, b, c), cos, sin = points.T, 1 / np.hypot(1, x), x / np.hypot(1, x)
    return np.c_[a * cos - c * sin, b, a * sin + c * cos]


def sphere_model(n, rng):
    x = rng.uniform(-1, 1, n)
    return x[:, None], turn(stats.vonmises_fisher([1, 0, 0], KAPPA).rvs(n, rng), x)


def box(manifold, base, reach, n=2**16):
    """Points that fill a box of tangent coordinates evenly, and the volume that each stands for."""
    v = reach * (2 * stats.qmc.Sobol(manifold.dim, rng=0).random(n) - 1)
    return manifold.exp(base, v), manifold.volume_density(base, v) * (2 * reach) ** manifold.dim / n


def assert_exact(coverages, counts):
    """Over refits (rows), each column's coverage is ⌈(n + 1)·0.9⌉ / (n + 1), neither more nor less."""
    excess = np.array(coverages) - -(-(np.array(counts) + 1) * 9 // 10) / (np.array(counts) + 1)
    assert (abs(excess.mean(axis=0)) < 3.3 * stats.sem(excess)).all()
    assert abs(excess.mean()) < 3.3 * stats.sem(excess.ravel())


@pytest.mark.filterwarnings("ignore:.*whole manifold")
@pytest.mark.parametrize("bandwidth", [0.5, None])
def test_coverage_is_exact_in_each_cell(bandwidth):
    rng, coverages, counts = np.random.default_rng(0), [], []
    model = cf.ConformalPartition(SPHERE, bins=[np.linspace(-1, 1, 5)], bandwidth=bandwidth, random_state=rng)
    for _ in range(250):
        X, y = sphere_model(500, rng)  # With 25 rows a cell, one rank too many would be 4 points of coverage.
        inside, cells = (
            model.fit(X[:100], y[:100]).predict_set(X[100:]).contains(y[100:]),
            (X[100:, 0] + 1) // 0.5,
        )
        coverages.append([inside[cells == cell].mean() for cell in range(4)])
        counts.append(model.densities_.counts[:4])
    assert_exact(coverages, counts)


@pytest.mark.filterwarnings("ignore:.*whole manifold")
def test_coverage_is_exact_in_each_stratum():
    rng, coverages, counts = np.random.default_rng(1), [], []
    for _ in range(200):
        X, strata = rng.uniform(size=(500, 1)), np.tile([0, 0, 0, 1], 125)
        y = rng.normal(size=500) * (1 + 9 * strata)
        model = cf.ConformalPartition(random_state=rng).fit(X[:100], y[:100], strata=strata[:100])
        inside = model.predict_set(X[100:], strata=strata[100:]).contains(y[100:])
        coverages.append([inside[strata[100:] == label].mean() for label in (0, 1)])
        counts.append(model.densities_.counts[:2])
    assert_exact(coverages, counts)


def test_density_and_set_converge_to_the_oracle():
    around, volumes = box(SPHERE, np.array([1.0, 0, 0]), 0.6, 2**11)
    truth = stats.vonmises_fisher([1, 0, 0], KAPPA).pdf(around)
    cap, errors = around[:, 0] > 1 + np.log(0.1) / KAPPA, []
    assert volumes[cap].sum() == pytest.approx(0.0723, rel=0.03)
    for n in (400, 4000, 40_000):
        model = cf.ConformalPartition(SPHERE, random_state=0).fit(*sphere_model(n, np.random.default_rng(n)))
        found = []
        for x in np.linspace(-0.9, 0.9, 7):
            X, points = np.full((len(around), 1), x), turn(around, x)
            apart = model.predict_set(X).contains(points) != cap
            found.append([abs(model.density(X, points) - truth).max(), volumes[apart].sum()])
        errors.append(np.max(found, axis=0))
    assert (np.diff(errors, axis=0) < 0).all()
    assert (errors[2] < 0.7 * errors[0]).all()


@pytest.mark.parametrize("name", MANIFOLDS)
def test_volume_and_density_match_brute_force(name):
    manifold = MANIFOLDS[name]
    X, y = regression(manifold, 200, np.random.default_rng(0), noise=0.06)
    model = cf.ConformalPartition(manifold, bins=1, random_state=0).fit(X, y)
    points, volumes = box(manifold, base_point(manifold), 0.75)
    points, volumes = points[volumes > 0], volumes[volumes > 0]
    region = model.predict_set(X[:1])[0]
    assert region.volume() == pytest.approx(volumes[region.contains(points)].sum(), rel=0.02)
    assert model.density(np.zeros((len(points), 2)), points) @ volumes == pytest.approx(1, rel=0.02)


def test_density_is_the_gaussian_kernel_estimate_on_the_line_even_far_out():
    y, at = np.random.default_rng(0).normal(size=100), np.linspace(-9, 9, 19)
    model = cf.ConformalPartition(bins=1, bandwidth=0.3).fit(np.zeros((100, 1)), y)
    expected = stats.norm.pdf(at[:, None], y, 0.3).mean(axis=1)
    np.testing.assert_allclose(model.density(np.zeros((19, 1)), at), expected, rtol=1e-3)


def test_density_integrates_to_one_with_the_papers_wide_kernel():
    model = cf.ConformalPartition(SPHERE, bins=1, bandwidth=0.5).fit(
        *sphere_model(100, np.random.default_rng(0))
    )
    at = SPHERE.sample_uniform(5, 0)
    laws = [stats.vonmises_fisher(point, 4) for point in model.densities_.points]
    expected = np.mean([law.pdf(at) for law in laws], axis=0)
    np.testing.assert_allclose(model.density(np.zeros((5, 1)), at), expected, rtol=5e-3)


@pytest.mark.parametrize(("pieces", "bandwidth"), [(1, None), (1, 0.5), (2, None), (2, 1e-3)])
@pytest.mark.parametrize("name", ["sphere", "torus", "rotations", "stiefel"])
def test_volume_of_tiny_sets_in_far_pieces(name, pieces, bandwidth):
    manifold, rng = MANIFOLDS[name], np.random.default_rng(0)
    base, spread = base_point(manifold), 7e-4
    bases = [base, manifold.project(-manifold.embed(base))][:pieces]
    y = np.concatenate([manifold.exp(b, spread * rng.normal(size=(200, manifold.dim))) for b in bases])
    model = cf.ConformalPartition(manifold, bins=1, bandwidth=bandwidth, random_state=0)
    region = model.fit(np.zeros((len(y), 1)), y).predict_set([[0]])[0]
    expected = sum(
        volumes[region.contains(points)].sum()
        for points, volumes in (box(manifold, b, 5 * spread) for b in bases)
    )
    assert region.volume() == pytest.approx(expected, rel=0.02)
    assert expected < 2e-6 * manifold.volume
