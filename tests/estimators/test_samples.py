"""Ensembles, hypotheses and a model's own uncertainty, against known truth."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.spatial.transform import Rotation

import coverfold as cf
from coverfold.learners.members import fitting
from coverfold.learners.members.fitting import DRESSED, Fit, Problem
from coverfold.scores.members import Clustering


def ensemble(rows, seed, members=20):
    """Members that are biased and half as wide as the errors; responses; and their true means and spreads."""
    rng = np.random.default_rng(seed)
    state, spread = rng.normal(10, 5, rows), np.exp(rng.normal(0, 0.4, rows))
    return (
        rng.normal(1.5 + 0.9 * state, spread / 2, (members, rows)).T,
        rng.normal(state, spread),
        state,
        spread,
    )


@cache
def fitted():
    members, y, *_ = ensemble(1000, 0)
    return cf.conformalize(None, cf.Samples(members), y, random_state=0)


def around(manifold, rows, seed):
    """Eight biased members, and a response, about each of some points."""
    rng, size = np.random.default_rng(seed), manifold._embedding_size
    centres = manifold.project(3 + rng.normal(size=(rows, size)))
    members = manifold.exp(centres[:, None], rng.normal(0.03, 0.02, (rows, 8, manifold.dim)))
    return members, manifold.exp(centres, rng.normal(0, 0.04, (rows, manifold.dim)))


def test_an_ensemble_gives_nearly_the_true_distribution():
    members, y, state, spread = ensemble(1000, 1)
    model, new = fitted(), cf.Samples(members)
    sets = model.predict_set(new)
    assert 0.86 < sets.contains(y).mean() < 0.94
    assert 0.9 < sets.volume().mean() / (2 * 1.645 * spread.mean()) < 1.2
    quantiles = model.predict_quantiles(new, [0.1, 0.5, 0.9])
    chances = stats.norm.cdf(quantiles, state[:, None], spread[:, None])
    assert abs(chances - [0.1, 0.5, 0.9]).mean() < 0.05
    assert (stats.norm.logpdf(y, state, spread) - model.log_density(new, y)).mean() < 0.1
    above = model.probability(new[:5], lambda points: points > 10)
    np.testing.assert_allclose((model.sample(new[:5], 4000) > 10).mean(axis=1), above, atol=0.03)


def test_coverage_is_exact_over_refits_with_few_rows(monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_STEPS", 5)  # The guarantee does not wait for the fit to converge.
    found = []
    for seed in range(40):
        members, y, *_ = ensemble(116, seed, 5)
        model = cf.conformalize(None, cf.Samples(members[:16]), y[:16], random_state=seed)
        found.append((model.p_value(cf.Samples(members[16:]), y[16:]) > 0.2).mean())
    assert model.sample(cf.Samples(members[:2]), 3).shape == (2, 3)
    assert abs(np.mean(found) - 0.8) < 3 * np.std(found) / 40**0.5


def test_far_apart_hypotheses_cost_little_more_than_balls_and_too_sure_weights_are_tempered():
    rng = np.random.default_rng(0)
    first, chance = Rotation.random(1600, rng=rng), rng.uniform(0.2, 0.8, 1600)
    points = np.stack([first.as_matrix(), (first * Rotation.from_rotvec([0, 0, np.pi])).as_matrix()], axis=1)
    right = points[np.arange(1600), (rng.random(1600) > chance) * 1]
    y = right @ Rotation.from_rotvec(rng.normal(0, 0.05, (1600, 3))).as_matrix()
    guesses = cf.Samples(points, np.c_[chance, 1 - chance] ** 4)
    model = cf.conformalize(cf.Rotations(), guesses[:1000], y[:1000], random_state=0)
    sets = model.predict_set(guesses[1000:])
    radius = 0.05 * stats.chi.ppf(coverage := sets.contains(y[1000:]).mean(), 3)
    assert 0.85 < coverage < 0.95
    assert 0.8 < sets[:10].volume().mean() / (16 * np.pi * (radius - np.sin(radius))) < 1.3
    assert (cf.Rotations().distance(points[1000:1010], sets[:10].centre[:, None]).min(axis=1) < 0.05).all()
    likelier = model.probability(
        guesses[[chance.argmax()]], lambda at: cf.Rotations().distance(at, points[chance.argmax(), 0]) < 1
    )
    assert 0.7 < likelier[0] < 0.9


@pytest.mark.parametrize(
    "manifold",
    [cf.Circle(360), cf.Sphere(2), cf.Poses(), cf.SPD(2), cf.Simplex(3), cf.Euclidean(2)],
    ids=repr,
)
def test_every_manifold_has_sets_and_draws_whatever_the_order_or_batch(manifold, tmp_path):
    members, y = around(manifold, 500, 0)
    model = cf.conformalize(manifold, cf.Samples(members[:200]), y[:200], random_state=0)
    new, turned = cf.Samples(members[200:]), cf.Samples(members[200:, ::-1])
    sets, draws = model.predict_set(new), model.sample(new[:2], 300)
    assert 0.8 < sets.contains(y[200:]).mean() < 0.98
    errors = manifold.log(sets[:100].centre, y[200:300])
    assert abs(errors.mean(axis=0)).max() < 0.02
    assert 0.7 < manifold.log(sets[:2].centre[:, None], draws).std() / errors.std() < 1.4
    np.testing.assert_array_equal(model.sample(turned[:2], 300), draws)
    np.testing.assert_allclose(model.predict_set(turned[1]).volume(), sets[:3].volume()[1], rtol=1e-9)
    cf.save(model, tmp_path / "model")
    np.testing.assert_array_equal(
        cf.load(tmp_path / "model").p_value(new, y[200:]), model.p_value(turned, y[200:])
    )


@pytest.mark.parametrize("manifold", [None, cf.Interval(0, np.inf), cf.Counts(), cf.Cylinder(360)], ids=repr)
def test_members_at_zero_give_its_probability(manifold):
    rng = np.random.default_rng(0)
    state = rng.normal(0, 1.5, 1000)
    members, y = (rng.normal(state, 0.7, (k, 1000)).T.clip(0) for k in (20, 1))
    if manifold == cf.Counts():
        members, y = np.ceil(members), np.ceil(y)
    if manifold == cf.Cylinder(360):
        members, y = (np.stack([rng.normal(90, 20, a.shape), a], axis=2) for a in (members, y))
    model = cf.conformalize(manifold, cf.Samples(members[:700]), y[:700, 0], random_state=0)
    draws = model.sample(cf.Samples(members[700:800]), 300).reshape(100, 300, -1)[..., -1]
    assert draws.min() == 0
    assert abs((draws == 0).mean(axis=1) - stats.norm.cdf(0, state[700:800], 0.7)).mean() < 0.07
    assert 0.84 < model.predict_set(cf.Samples(members[700:])).contains(y[700:, 0]).mean() < 0.97


def test_draws_probabilities_and_the_density_agree_where_all_three_parts_blend():
    sphere, rng = cf.Sphere(2), np.random.default_rng(0)
    centres = sphere.exp([1, 0, 0], rng.normal(0, 0.3, (800, 1, 2)))
    members = sphere.exp(centres, rng.normal(0, 0.3, (800, 6, 2)))
    y = sphere.exp(members[:, 0], rng.normal(0, 0.1, (800, 2)))
    y[::2] = sphere.exp([0, 0, -1], rng.normal(0, 0.2, (400, 2)))  # A mode that the members miss
    model = cf.conformalize(sphere, cf.Samples(members), y, random_state=0)
    assert model.score_.errors
    row, grid = cf.Samples(members[:1]), sphere.sample_uniform(200_000, 0)
    density = np.exp(model.ask(row).scorer.at(slice(1)).log_density(grid[None])[0])
    assert density.mean() * sphere.volume == pytest.approx(1, abs=0.05)
    for event in (lambda at: at[:, 2] < -0.95, lambda at: sphere.distance(at, members[0, 0]) < 0.3):
        expected = density[event(grid)].sum() / density.sum()
        assert model.probability(row, event)[0] == pytest.approx(expected, abs=0.02)
        assert event(model.sample(row, 5000)[0]).mean() == pytest.approx(expected, abs=0.03)


def test_two_moded_errors_and_covariates_are_learnt():
    members, _, state, spread = ensemble(1500, 2)
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(-1, 1, 1500)})
    middle = state + 4 * X["x"].to_numpy()
    y = middle + spread * (rng.choice([-2, 2], 1500) + rng.normal(0, 0.3, 1500))
    model = cf.conformalize(None, cf.Samples(members[:1200]), y[:1200], X=X[:1200], random_state=0)
    sets = model.predict_set(cf.Samples(members[1200:]), X=X[1200:])
    assert sets.contains(y[1200:]).mean() > 0.84
    assert sets.contains(middle[1200:]).mean() < 0.3


@pytest.mark.parametrize("count", [1, 3, 3000])
def test_another_number_of_members_keeps_about_the_level(count):
    members, y, *_ = ensemble(400, 3, count)
    assert 0.83 < fitted().predict_set(cf.Samples(members)).contains(y).mean() < 0.98


def test_missing_members_are_as_if_left_out():
    members, y, *_ = ensemble(30, 4)
    gapped = np.where(np.arange(20) % 3 == 0, np.nan, members)
    expected = fitted().log_density(cf.Samples(members[:, np.arange(20) % 3 > 0]), y)
    ragged = [row[~np.isnan(row)] for row in gapped[:-1]] + [gapped[-1]]
    for same in cf.Samples(gapped), cf.Samples(members, np.arange(20) % 3 > 0), cf.Samples(ragged):
        np.testing.assert_allclose(fitted().log_density(same, y), expected, atol=1e-4)


def test_members_that_are_truly_distinct_get_their_own_bias_and_weight():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 5, 1000)
    members = cf.Samples(y[:, None] + rng.normal([1, -4, 3, 0], [0.3, 2, 2, 2], (1000, 4)))
    model = cf.conformalize(None, members[:700], y[:700], random_state=0)
    assert model.predict_set(members[700:]).volume().mean() < 1.4 * 2 * 1.645 * 0.3
    assert fitted().score_.clustering.roles is None


def test_the_gradient_is_that_of_the_likelihood():
    manifold, rng = cf.Sphere(2), np.random.default_rng(0)
    members, y = around(manifold, 60, 0)
    rows = cf.Rows(y, members=members, weights=rng.dirichlet(np.ones(8), 60))
    problem = Problem(manifold, Clustering(manifold, np.ones(3)).of(rows), rng.normal(size=(60, 1)), y)
    fit = Fit(problem, DRESSED)
    at = fit.start + 0.2 * rng.normal(size=len(fit.start))
    expected = optimize.approx_fprime(
        at, lambda x: fit._likelihood(x, problem.examples, with_gradient=False)[0].sum()
    )
    found = fit._likelihood(at, problem.examples, with_gradient=True)[1]
    np.testing.assert_allclose(found[fit.widths > 0], expected[fit.widths > 0], atol=1e-3)


def test_strata_groups_ratios_online_sets_and_evaluation_take_samples():
    members, y, *_ = ensemble(600, 5)
    every, strata, ones = cf.Samples(members), np.arange(600) % 2, np.ones(600)
    given = {"strata": strata[:300], "groups": np.arange(300) // 3, "likelihood_ratio": ones[:300]}
    model = cf.conformalize(None, every[:300], y[:300], **given, random_state=0)
    result = cf.evaluate(model, every[300:], y[300:], strata=strata[300:], likelihood_ratio=ones[300:])
    assert 0.8 < result.coverage < 0.99
    online = cf.OnlineConformal(fitted())
    covered = online.predict_set(every).contains(y).sum()
    assert online.update(cf.Samples(members[::-1, ::-1]), y[::-1]).n_covered_ == covered


def test_an_ensemble_of_paths_gives_tubes_that_follow_its_spread():
    rng = np.random.default_rng(0)
    spread = rng.choice([0.3, 3], (500, 1, 1))
    walks = spread * rng.normal(size=(500, 11, 4)).cumsum(axis=2) + rng.normal(0, 5, (500, 1, 4))
    members, y = cf.Samples(walks[:, 1:] + 1), walks[:, 0]
    model = cf.conformalize(cf.Paths(cf.Euclidean(), 4), members[:300], y[:300], random_state=0)
    tubes, is_wide = model.predict_set(members[300:]), spread[300:].ravel() > 1
    assert 0.8 < tubes.contains(y[300:]).mean() < 0.98
    widths = tubes.at(3).volume()
    assert widths[is_wide].mean() > 4 * widths[~is_wide].mean()


class TwoModes:
    """A model that knows the truth: its first column, give or take 3."""

    def sample(self, X, n, random_state=None):
        rng = np.random.default_rng(random_state)
        return np.asarray(X)[:, :1] + rng.choice([-3, 3], (len(X), n)) + rng.normal(0, 0.3, (len(X), n))

    def log_density(self, X, y):
        return -((abs(y - X["x"].to_numpy()) - 3) ** 2)


@pytest.mark.parametrize("shape", ["samples", "log_density"])
def test_a_models_own_draws_or_density_shape_its_sets(shape, tmp_path):
    X, own = pd.DataFrame({"x": np.random.default_rng(0).normal(size=500)}), TwoModes()
    y = own.sample(X, 1, 1)[:, 0]
    model = cf.ConformalRegressor(own, shape=shape, random_state=0).conformalize(X[:300], y[:300])
    sets = model.predict_set(X[300:])
    assert 0.8 < sets.contains(y[300:]).mean() < 0.97
    assert 0.75 < sets[:5].volume().mean() / (4 * 1.645 * 0.3) < 1.3
    few = model.predict_interval(X[300:305])
    np.testing.assert_array_equal(model.predict_interval(X[303:304]), few[3:4])
    if shape == "log_density":
        order = np.argsort(own.log_density(X[300:], y[300:]))
        assert (np.diff(model.p_value(X[300:], y[300:])[order]) >= 0).all()
    with pytest.warns(UserWarning, match="not inside"):
        cf.save(model, tmp_path / "model")
    loaded = cf.load(tmp_path / "model", estimator=own)
    np.testing.assert_array_equal(loaded.p_value(X[300:], y[300:]), model.p_value(X[300:], y[300:]))
    with pytest.raises(TypeError, match="needs an estimator with the method"):
        cf.ConformalRegressor(np.ravel, shape=shape).conformalize(X, y)


def test_labelled_arrays_are_matched_by_their_dimensions_and_labels():
    xr = pytest.importorskip("xarray")
    members, y, *_ = ensemble(120, 6)
    labels = {"time": np.arange(40), "site": ["a", "b", "c"]}
    forecast = xr.DataArray(members.T.reshape(20, 40, 3), labels, ("realization", "time", "site"))
    observed = xr.DataArray(y.reshape(40, 3), labels).T.isel(site=[2, 0, 1])
    model = cf.conformalize(None, forecast, observed, strata=forecast.site, random_state=0)
    plain = cf.conformalize(None, cf.Samples(members), y, strata=np.tile(labels["site"], 40), random_state=0)
    expected = plain.p_value(cf.Samples(members), y, strata=np.tile(labels["site"], 40))
    np.testing.assert_array_equal(model.p_value(forecast, observed, strata=forecast.site), expected)
    assert (
        cf.evaluate(model, forecast, observed, strata=forecast.site, volume_rows=5).coverage
        == (expected > 0.1).mean()
    )
    with pytest.raises(ValueError, match="observed has no site 'b'"):
        cf.conformalize(None, forecast, observed[:2])
    points, y = around(cf.Sphere(2), 30, 0)
    vectors = xr.DataArray(points.transpose(2, 1, 0), dims=("xyz", "run", "time"))
    model = cf.conformalize(cf.Sphere(2), cf.Samples(points), y)
    both = (
        cf.Samples(vectors, member="run"),
        cf.Samples(vectors.assign_coords(xyz=[*"xyz"]).to_dataset("xyz"), member="run"),
    )
    for same in both:
        np.testing.assert_allclose(model.predict(same), model.predict(cf.Samples(points)))


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (cf.Samples([[1, 2], [np.nan, np.nan]]), "row 1: every member is missing"),
        (cf.Samples([[1, 2], [3, np.inf]]), "row 1: member 1: infinity"),
        (cf.Samples([[1, 2]], [1, -1]), "row 0: member 1 has the weight -1"),
        (cf.Samples(np.ones((2, 3, 2))), r"need \(rows, members\)"),
        (np.ones(2), "calibrated on coverfold.Samples"),
    ],
)
def test_wrong_samples_are_refused_with_their_place(samples, message):
    with pytest.raises(ValueError, match=message):
        fitted().predict_set(samples)


def test_members_that_are_never_wrong_give_sets_with_no_width():
    y = np.random.default_rng(0).normal(size=200)
    model = cf.conformalize(None, members := cf.Samples(np.c_[y, y]), y, random_state=0)
    np.testing.assert_allclose(model.predict_interval(members), np.c_[y, y], atol=1e-9)


def test_a_cdf_matches_its_limits_by_their_labels():
    xr, (members, y, *_) = pytest.importorskip("xarray"), ensemble(5, 1)
    days = {"day": np.arange(5)}
    forecast, limits = xr.DataArray(members, days, ("day", "member")), xr.DataArray(y, days, "day")
    assert fitted().cdf(forecast, limits[::-1]).tolist() == fitted().cdf(cf.Samples(members), y).tolist()


def test_hypotheses_of_poses_may_be_their_top_three_rows():
    members, y = around(cf.Poses(), 30, 0)
    model = cf.conformalize(cf.Poses(), cf.Samples(members[:, :, :3]), y, shape="ball")
    np.testing.assert_array_equal(*(model.predict(cf.Samples(own)) for own in (members, members[:, :, :3])))
