"""A set's radius in one factor is never under the truth, and seldom far over it."""

import numpy as np
import pytest
from scipy.optimize import brentq

import coverfold as cf
from coverfold.learners.mixture import TangentMixture
from coverfold.scores import mixture_distribution
from coverfold.scores.factors import distances
from coverfold.scores.reach import Gaussians, mixture_radii
from tests.cases import MANIFOLDS, regression

POSES = cf.Poses()
SPREAD = np.array([1, 2, 6, 0.01, 0.02, 0.04])


def errors_about(manifold, predicted, spread, seed=0):
    return manifold.exp(
        predicted, spread * np.random.default_rng(seed).normal(size=(len(predicted), manifold.dim))
    )


def poses(n, manifold=POSES):
    return manifold.join(
        [np.random.default_rng(1).normal(0, 100, (n, 3)), cf.Rotations().sample_uniform(n, 0)]
    )


def climbed(manifold, holds, starts, centre, spread):
    """The furthest that random walks get in each factor without leaving the set."""
    rng, found = np.random.default_rng(0), []
    for factor in range(len(manifold.factor_names())):
        points = starts[holds(starts)]
        for size in np.geomspace(1, 0.01, 40):
            moved = manifold.exp(points, size * spread * rng.normal(size=(len(points), manifold.dim)))
            points = np.r_[points, moved[holds(moved)]]
            points = points[np.argsort(distances(manifold, centre, points)[:, factor])[-400:]]
        found.append(distances(manifold, centre, points)[:, factor].max())
    return np.array(found)


@pytest.mark.parametrize("manifold", [POSES, cf.Poses("C3"), cf.Product(cf.Euclidean(3), cf.Rotations())])
def test_an_ellipsoid_reaches_its_marginal_axes(manifold):
    predicted, mixing = poses(99, manifold), np.random.default_rng(2).normal(size=(6, 6))
    covariance = SPREAD[:, None] * (mixing @ mixing.T) * SPREAD
    observed = errors_about(manifold, predicted, SPREAD / 9)
    model = cf.conformalize(manifold, predicted, observed, shape="ellipsoid", covariance=covariance)
    steps = manifold.log(predicted, observed)
    square = np.sort((steps @ np.linalg.inv(covariance) * steps).sum(axis=1))[89]
    sets = model.predict_set(predicted[:2], covariance=covariance)
    for name, axes in {"position": slice(3), "rotation": slice(3, 6)}.items():
        truth = np.sqrt(square * np.linalg.eigvalsh(covariance[axes, axes])[-1])
        assert truth <= sets[1].radius(name) == pytest.approx(truth, rel=1e-7)
        assert sets.radius(name).error.max() < 1e-7 * truth


def test_a_ball_ends_where_its_radii_say():
    predicted = poses(200)
    one = cf.conformalize(POSES, predicted, errors_about(POSES, predicted, SPREAD), shape="ball")
    one = one.predict_set(predicted[:1])[0]
    for axis, name in [(0, "position"), (4, "rotation")]:
        ends = POSES.exp(one.centre, np.outer([1 - 1e-6, 1], one.radius(name) * np.eye(6)[axis]))
        assert one.contains(ends).tolist() == [True, False]


def test_whole_sets_reach_as_far_as_each_factor_does():
    with pytest.warns(UserWarning, match="rows"):
        one = cf.conformalize(POSES, poses(3), poses(3), shape="ball").predict_set(poses(1))[0]
    assert (one.radius("position"), one.radius("rotation"), one.radius(0).error) == (np.inf, np.pi, 0)


@pytest.mark.parametrize("manifold", [POSES, cf.Product(cf.Sphere(2), cf.Circle(24), cf.Euclidean())])
@pytest.mark.parametrize("width", [0.05, 0.4])
@pytest.mark.parametrize("has_kernels", [False, True])
def test_the_bound_holds_every_point_of_a_mixture(manifold, width, has_kernels):
    rng, dim = np.random.default_rng(3), manifold.dim
    centre = manifold.project(rng.normal(size=(1, manifold._embedding_size)))
    charts = []
    for base in (centre, manifold.exp(centre, 0.3 * rng.normal(size=dim))):
        means = manifold.log(base, centre)[:, None] + width * rng.normal(size=(1, 3, dim))
        roots = width / 2 * (np.eye(dim) + 0.3 * np.tril(rng.normal(size=(1, 3, dim, dim)), -1))
        charts.append(TangentMixture(base, np.full((1, 3), 1 / 6), means, roots, 11.0))
    places = manifold.exp(centre, 1.5 * width * rng.normal(size=(9, dim)))
    embedded = manifold.embed(places) + width / 9 * rng.normal(size=(9, manifold._embedding_size))
    scale, level = manifold.embedding_scale(places), -dim * np.log(width) - 5
    widths = np.full((1, 9), width / 2 / scale.mean())
    kernels = Gaussians(np.full((1, 9), 9.0), embedded[None], widths, scale) if has_kernels else None

    def holds(points):
        logs = [
            c.log_density(manifold.log(c.base, points)[None], manifold.tangent_periods)[0] for c in charts
        ]
        squares = (((manifold.embed(points)[:, None] - embedded) / scale / widths[0, 0]) ** 2).sum(axis=2)
        return (
            np.exp(np.array(logs) - level).sum(axis=0) + 9 * has_kernels * np.exp(-squares / 2).sum(axis=1)
            >= 1
        )

    starts = np.r_[places, errors_about(manifold, centre.repeat(4000, axis=0), 1.2 * width)]
    truth = climbed(manifold, holds, starts, centre, width)
    ratios = mixture_radii(manifold, centre, charts, np.full((2, 1), level), kernels)[0] / truth
    assert ratios.min() >= 1
    assert ratios.max() < 1.3


def test_the_bound_is_close_for_one_kernel_on_a_sphere():
    sphere, far = cf.Sphere(2), 2.0
    centre, place = sphere.from_lat_lon([0], [0]), sphere.from_lat_lon([0], [np.degrees(far)])
    nothing = TangentMixture(centre, np.zeros((1, 1)), np.zeros((1, 1, 2)), np.eye(2)[None, None], 12.0)
    kernel = Gaussians(np.array([[50.0]]), place[None], np.array([[0.2]]), np.ones(3))
    truth = far + brentq(lambda angle: 50 * np.exp((np.cos(angle) - 1) / 0.2**2) - 1, 0, 2)
    assert 1 <= mixture_radii(sphere, centre, [nothing], np.zeros((1, 1)), kernel).item() / truth < 1.01


def test_a_learnt_density_is_bounded_closely():
    predicted = poses(600)
    model = cf.conformalize(POSES, predicted, errors_about(POSES, predicted, SPREAD), random_state=0)
    asked = predicted[:3].copy()
    asked[2, :3, 3] += 1e3
    sets = model.predict_set(asked)
    assert sets.outside_data.tolist() == [False, False, True]
    for row, one in enumerate(sets):
        starts = errors_about(POSES, asked[[row] * 500], SPREAD)
        truth = climbed(POSES, one.contains, starts, one.centre, 2 * SPREAD)
        for factor in (0, 1):
            assert truth[factor] <= one.radius(factor) == sets.radius(factor)[row] < 1.35 * truth[factor]


def test_a_table_of_poses_holds_every_lobe():
    rng = np.random.default_rng(0)
    X, stops = rng.uniform(size=(500, 1)), errors_about(POSES, np.tile(np.eye(4), (25, 1, 1)), 0.05)
    y = errors_about(POSES, stops[rng.integers(25, size=500)], 0.003)
    sets = cf.ConformalForest(POSES, random_state=0).fit(X, y).predict_set(X[:1])
    row = sets.to_frame().iloc[0]
    for axis, name in enumerate("xyz"):
        low, high = sets[0].bounds(lambda points, axis=axis: points[:, axis, 3])
        assert row[f"{name}_low"] < low < high < row[f"{name}_high"]
        assert row[f"{name}_high"] - row[f"{name}_low"] < 1.4 * (high - low)
    both = np.hypot(row["position_radius"], row["rotation_radius"])
    assert row["radius"] == sets[0].radius() == pytest.approx(both)


def test_predictions_without_error_give_sets_with_no_radius():
    points = np.random.default_rng(0).normal(size=(200, 2))
    one = cf.conformalize(cf.Euclidean(2), points, points, shape="ellipsoid").predict_set(points)[0]
    assert "volume 0" in repr(one)
    assert one.radius() < 1e-12


def test_the_bound_is_given_every_term_of_the_score(monkeypatch):
    rng = np.random.default_rng(0)
    X, stops = rng.uniform(size=(500, 1)), errors_about(POSES, np.tile(np.eye(4), (25, 1, 1)), 0.05)
    y = errors_about(POSES, stops[rng.integers(25, size=500)], 0.003)
    one, given = cf.ConformalForest(POSES, random_state=0).fit(X, y).predict_set(X[:1])[0], []
    monkeypatch.setattr(
        mixture_distribution, "mixture_radii", lambda *terms: given.extend(terms) or np.ones((1, 2))
    )
    one.radius("position")
    *_, charts, levels, kernels = given
    points = errors_about(POSES, y, 0.003, seed=1)
    squares = (((POSES.embed(points)[:, None] - kernels.centres) / kernels.scale) ** 2).sum(axis=2)
    total = (kernels.heights * np.exp(-squares / (2 * kernels.widths**2))).sum(axis=1)
    for chart, level in zip(charts, levels, strict=True):
        total += np.exp(chart.log_density(POSES.log(chart.base, points)[None])[0] - level)
    ratios = total / np.exp(one.margin(points))
    assert 1 - 1e-6 < ratios.min() <= ratios.max() < 1.05


@pytest.mark.parametrize("shape", ["ellipsoid", "density"])
def test_a_wind_has_a_worst_direction_and_a_worst_speed(shape):
    wind, predicted = cf.Cylinder(360), np.c_[np.arange(300.0), np.full(300, 12)]
    model = cf.conformalize(
        wind, predicted, errors_about(wind, predicted, [0.2, 2]), shape=shape, random_state=0
    )
    one = model.predict_set([[150, 12]])[0]
    [(start, end)], [(low, high)] = one.arcs(), one.intervals()
    assert np.degrees(one.radius("direction")) == pytest.approx(max(150 - start, end - 150), rel=2e-3)
    assert one.radius("speed") == pytest.approx(max(12 - low, high - 12), rel=2e-3)


def test_a_calm_centre_may_err_in_any_direction():
    wind, predicted = cf.Cylinder(360), np.c_[np.arange(99.0), np.linspace(1, 9, 99)]
    model = cf.conformalize(wind, predicted, errors_about(wind, predicted, 0.1), shape="ball")
    assert model.predict_set([[0, 0]])[0].radius("direction") == np.pi


@pytest.mark.parametrize("manifold", MANIFOLDS.values(), ids=MANIFOLDS)
def test_the_factors_of_any_manifold_bound_its_radius(manifold):
    y = regression(manifold, 60, np.random.default_rng(0))[1]
    one = cf.conformalize(manifold, y[::-1], y, shape="ball").predict_set(y[:1])[0]
    radii = [one.radius(name) for name in manifold.factor_names()]
    assert 0.999 * max(radii) <= one.radius() <= 1.001 * np.linalg.norm(radii)


def test_a_name_must_fit_one_factor():
    both = cf.Product(cf.Circle(24), cf.Circle(360), cf.Euclidean())
    one = cf.conformalize(both, np.ones((20, 3)), np.ones((20, 3)) + 0.1, shape="ball").predict_set(
        [[1, 1, 1]]
    )[0]
    assert one.radius("number") == one.radius(-1)
    with pytest.raises(ValueError, match=r"\(0, 1, 2 or 'number'\); got 'angle'"):
        one.radius("angle")
