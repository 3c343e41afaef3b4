"""Tubes on `Paths`, against closed forms and the tube from the largest standardised error."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import shapely
from matplotlib.figure import Figure
from scipy import stats

import coverfold as cf
from coverfold.learners.copula import Copula
from coverfold.learners.step_scales import StepScales

LINE = cf.Euclidean()


def walks(rows, steps, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, steps)).cumsum(axis=1)


def about_zero(errors, manifold=LINE, **settings):
    paths = cf.Paths(manifold, errors.shape[1])
    return cf.conformalize(paths, 0 * errors, errors, **{"shape": "ball", "random_state": 0} | settings)


def half_widths(tubes):
    return np.array([tubes.at(step).volume().mean() / 2 for step in range(tubes.manifold.steps)])


def moving(manifold, start, rows=300, steps=4):
    """Predicted paths, and responses that wander off them."""
    rng = np.random.default_rng(0)
    speeds = 0.1 + 0.01 * rng.normal(size=(rows, 1, manifold.dim))
    predicted = manifold.exp(np.array(start, float), speeds * np.arange(1, steps + 1)[:, None])
    return predicted, manifold.exp(predicted, 0.005 * rng.normal(size=(rows, steps, manifold.dim)).cumsum(1))


STARTS = [
    (cf.Circle(360), 350),
    (cf.Euclidean(2), [0, 0]),
    (cf.Sphere(2), cf.Sphere.from_lat_lon(10, 168)),
    (cf.Cylinder(360), [30, 5]),
    (cf.Rotations(), np.eye(3)),
]


@pytest.mark.parametrize(("manifold", "start"), STARTS, ids=repr)
def test_a_tube_is_its_slices_on_any_manifold(manifold, start, tmp_path):
    paths, (predicted, y) = cf.Paths(manifold, 4), moving(manifold, start)
    cf.check_manifold(paths, y[:20])
    model = cf.conformalize(paths, predicted[:200], y[:200], shape="ball", random_state=0)
    tubes = model.predict_set(predicted[200:], 0.7)
    inside = tubes.contains(y[200:])
    assert 0.5 < inside.mean() < 0.9
    assert (inside == np.all([tubes.at(step).contains(y[200:, step]) for step in range(4)], axis=0)).all()
    assert (inside == (model.p_value(predicted[200:], y[200:]) > 0.3 + 1e-12)).all()
    one = tubes[0]
    assert one.volume() == pytest.approx(np.prod([one.at(step).volume() for step in range(4)]))
    assert one.to_frame()["step3_radius"][0] == pytest.approx(one.at(-1).radius(), rel=0.02)
    assert one.contains(one.sample(5, random_state=0)).all()
    cf.plots.plot_set(one, Figure().add_subplot(), observed=y[200]).figure.savefig(io.BytesIO())
    cf.save(model, tmp_path / "m")
    assert (cf.load(tmp_path / "m").p_value(predicted, y) == model.p_value(predicted, y)).all()


def test_coverage_over_refits_is_the_rank_rules():
    covered, expected = [], []
    for seed in range(150):
        model, new = about_zero(walks(80, 6, seed), random_state=seed), walks(200, 6, 1000 + seed)
        covered.append(model.predict_set(0 * new, 0.8).contains(new).mean())
        expected.append(np.ceil(0.8 * (len(model.ranking_) + 1) - 1e-9) / (len(model.ranking_) + 1))
    assert abs(np.mean(covered) - np.mean(expected)) < 3.5 * stats.sem(covered)


def test_a_tube_is_as_narrow_as_the_dependence_allows():
    sizes, normal = np.array([1, 30, 2, 0.01, 5, 5]), np.random.default_rng(0).normal(size=(5000, 6))
    for errors, chance in ((normal, 0.9 ** (1 / 6)), (normal[:, :1], 0.9)):
        tubes = about_zero(errors * sizes).predict_set(np.zeros((1, 6)))
        assert half_widths(tubes) == pytest.approx(sizes * stats.norm.ppf(0.5 + chance / 2), rel=0.08)


def test_few_rows_keep_the_simple_score_and_still_draw_coherent_paths(tmp_path):
    errors, new = walks(300, 12), np.zeros((1, 12))
    model = about_zero(errors, shape="density")
    limit = np.quantile(abs(walks(20_000, 12, seed=1) / np.sqrt(np.arange(1, 13))).max(axis=1), 0.9)
    assert (half_widths(model.predict_set(new)) < 1.2 * limit * np.sqrt(np.arange(1, 13))).all()
    draws = model.sample(new, 2000)[0]
    assert np.corrcoef(draws.T)[-1] == pytest.approx(np.sqrt(np.arange(1, 13) / 12), abs=0.25)
    assert 0.8 < stats.iqr(np.diff(draws)) / 1.35 < 1.3
    cf.save(model, tmp_path / "m")
    assert (cf.load(tmp_path / "m").sample(new, 2000)[0] == draws).all()


def test_a_density_follows_hard_rows_and_a_bias():
    X = np.random.default_rng(1).random((2000, 1))
    errors = (walks(2000, 4) + 2 * np.arange(1, 5)) * np.exp(2 * X)
    learnt, simple = about_zero(errors[:1000], shape="density", X=X[:1000]), about_zero(errors[:1000])
    tubes = learnt.predict_set(0 * errors[1000:], X=X[1000:])
    assert 0.85 < tubes.contains(errors[1000:]).mean() < 0.95
    assert (half_widths(tubes[:100]) < 0.6 * half_widths(simple.predict_set(0 * errors[:1]))).all()


def test_a_users_positive_score_gives_finite_slices():
    class Laplace(cf.Score):
        def conformity(self, rows, points):
            return np.exp(-abs(points - rows.predicted[:, None]))

    errors, new = walks(2000, 5), np.zeros((1, 5))
    own, balls = (half_widths(about_zero(errors, shape=s).predict_set(new)) for s in (Laplace(), "ball"))
    assert own == pytest.approx(balls, rel=0.1)


def test_a_given_covariance_sizes_each_rows_steps():
    sizes = np.exp(np.random.default_rng(1).normal(size=(400, 1, 1)))
    covariance = sizes**2 * np.minimum.outer([1.0, 2, 3], [1, 2, 3])
    model = about_zero(walks(400, 3) * sizes[:, 0], shape="ellipsoid", covariance=covariance)
    widths = model.predict_set(np.zeros((2, 3)), covariance=covariance[:2]).at(2).volume()
    assert widths[0] / widths[1] == pytest.approx((sizes[0] / sizes[1]).item())


def test_a_forest_with_strata_groups_online_levels_and_evaluation(tmp_path):
    X = np.random.default_rng(1).random((1600, 2))
    y, strata = 5 * X[:, :1] * [1, 2, 3] + walks(1600, 3), X[:, 1] > 0.5
    model = cf.ConformalForest(cf.Paths(LINE, 3), effort="quick", random_state=0)
    model.fit(X[:1000], y[:1000], strata=strata[:1000], groups=np.arange(1000) // 2)
    new, named = (X[1000:], y[1000:]), {"strata": strata[1000:]}
    assert 0.82 < cf.evaluate(model, *new, **named).coverage < 0.97
    tubes = cf.OnlineConformal(model).predict_set(new[0], **named)
    assert half_widths(tubes[:50]) == pytest.approx(2.0 * np.sqrt([1, 2, 3]), rel=0.3)
    cf.save(model, tmp_path / "m")
    assert (cf.load(tmp_path / "m").p_value(*new, **named) == model.p_value(*new, **named)).all()


def test_the_cone_holds_every_slice_and_the_gaps_across_the_antimeridian():
    predicted, y = moving(*STARTS[2])
    tube = cf.conformalize(cf.Paths(cf.Sphere(2), 4), predicted, y, shape="ball").predict_set(predicted[:1])[
        0
    ]
    cone = shapely.from_geojson(json.dumps(tube.to_geojson()))
    between = cf.Sphere(2).project(predicted[0, 1:] + predicted[0, :-1])
    held = np.concatenate([tube.sample(50, random_state=0).reshape(-1, 3), between])
    assert len(cone.geoms) == 2
    assert shapely.intersects_xy(cone, *cf.Sphere.to_lat_lon(held)[::-1]).all()
    assert not any(tube.at(step).contains(between).any() for step in range(4))
    length, radii = cf.Sphere(2).distance(*predicted[0, [0, -1]]), [tube.at(s).radius() for s in range(4)]
    assert tube.swept().volume() == pytest.approx(
        2 * np.mean(radii) * length + np.pi * radii[2] ** 2, rel=0.15
    )


def test_a_copula_keeps_each_steps_distribution_and_joins_them():
    plane, rng = cf.Euclidean(2), np.random.default_rng(0)
    copula = Copula.learn(rng.normal(size=(1000, 2, 2)).cumsum(axis=1), rng)

    def draw(step, rows, count, seeds):
        return np.array([np.random.default_rng(seed).exponential(1 + step, (count, 2)) for seed in seeds])

    paths = copula.sample(plane, np.zeros((2, 2, 2)), draw, 2000, [1, 2])
    assert (paths[1:] == copula.sample(plane, np.zeros((1, 2, 2)), draw, 2000, [2])).all()
    assert stats.kstest(paths[0, :, 1, 1], stats.expon(scale=2).cdf).statistic < 0.05
    ranks, joined = stats.spearmanr(paths[0].reshape(-1, 4)).statistic, 6 / np.pi * np.arcsin(0.5**1.5)
    assert ranks[[0, 1, 0], [2, 3, 3]] == pytest.approx([joined, joined, 0], abs=0.1)


def test_steps_with_different_tails_share_the_misses():
    rng = np.random.default_rng(0)
    scores = np.c_[5 - rng.chisquare(1, 4000), -100 * rng.chisquare(6, 4000), rng.normal(size=4000)]
    scales = StepScales.learn(scores)
    least = np.quantile(scales.joint(scores), 0.1)
    misses = [(scores[:, step] < scales.threshold(least, step)).mean() for step in range(3)]
    assert misses == pytest.approx([0.035] * 3, abs=0.012)


def test_bad_input_names_the_step():
    counts = np.ones((50, 3))
    with pytest.raises(ValueError, match="row 7, column 2: at step 2, -1 is below 0"):
        cf.conformalize(cf.Paths(cf.Counts(), 3), -counts, counts - 2 * (np.arange(150) == 23).reshape(50, 3))
    with pytest.raises(IndexError, match="from 0 to 2"):
        about_zero(walks(50, 3)).predict_set(counts).at(3)
    with pytest.raises(ValueError, match="not tubes"):
        cf.conformalize(None, counts, walks(50, 3), shape="ball").predict_set(counts).at(0)


def test_the_command_line_reads_one_step_after_another(tmp_path):
    from coverfold.cli import main

    observed, predicted = (["a", "b", "c"], ["pa", "pb", "pc"])
    table, model, out = (str(tmp_path / name) for name in ("t.csv", "t.model", "out.csv"))
    pd.DataFrame(np.c_[walks(2000, 3), np.zeros((2000, 3))], columns=observed + predicted).to_csv(table)
    columns = ["--response", *observed, "--predicted", *predicted, "--steps", "3"]
    assert not main(["fit", table, *columns, "--shape", "ball", "--out", model])
    assert not main(["predict", model, table, "--out", out])
    highs = pd.read_csv(out)[["a_high", "b_high", "c_high"]].mean()
    assert highs.to_numpy() == pytest.approx(2.0 * np.sqrt([1, 2, 3]), rel=0.1)
