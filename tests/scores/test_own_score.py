"""A user's score gets calibration, every reading and the pictures."""

from copy import deepcopy

import numpy as np
import pytest
from scipy import stats

import coverfold as cf
from tests.cases import MANIFOLDS, base_point


class Distance(cf.Score):
    def conformity(self, rows, points):
        return -self.manifold.distance(rows.predicted[:, None], points)


class Mirror(cf.Score):
    """The response is the prediction or its negative, give or take a spread that follows the covariate."""

    def fit(self, rows, points):
        self.rows_seen = len(rows)

    def peaks(self, rows):
        return np.c_[rows.predicted, -rows.predicted]

    def conformity(self, rows, points):
        return -abs(abs(points) - rows.predicted[:, None]) / rows.features


def mirrored(count, rng):
    predicted, spread = rng.uniform(100, 200, count), rng.uniform(1, 3, (count, 1))
    return predicted, (predicted + spread[:, 0] * rng.normal(size=count)) * rng.choice([-1, 1], count), spread


@pytest.mark.parametrize("unit", [1e-6, 1])
@pytest.mark.parametrize("name", [name for name in MANIFOLDS if name not in ("cylinder", "product")])
def test_a_score_by_distance_gives_the_ball(name, unit):
    manifold, rng = MANIFOLDS[name], np.random.default_rng(0)
    predicted = manifold.exp(base_point(manifold), 0.1 * rng.normal(size=(80, manifold.dim)))
    observed = manifold.exp(predicted, 0.05 * unit * rng.normal(size=(80, manifold.dim)))
    own, ball = (cf.conformalize(manifold, predicted, observed, shape=s) for s in (Distance(), "ball"))
    assert np.array_equal(own.p_value(predicted, observed), ball.p_value(predicted, observed))
    ours, theirs = own.predict_set(predicted[:1]), ball.predict_set(predicted[:1])
    assert ours.volume() == pytest.approx(theirs.volume(), rel=0.03, abs=0)
    assert ours.radius()[0] == pytest.approx(theirs.radius()[0], rel=0.02, abs=0)


def test_a_score_that_learns_covers_exactly_and_is_left_unchanged():
    rng, score, coverages = np.random.default_rng(0), Mirror(), []
    for seed in range(100):
        predicted, observed, X = mirrored(1200, rng)
        model = cf.conformalize(
            None, predicted[:200], observed[:200], X=X[:200], shape=score, random_state=seed
        )
        coverages.append(np.mean(model.p_value(predicted[200:], observed[200:], X=X[200:]) > 0.1))
    assert (model.score_.rows_seen, len(model.ranking_), vars(score)) == (101, 99, {})
    assert np.mean(coverages) == pytest.approx(0.9, abs=3 * stats.sem(coverages))


def test_its_far_pieces_are_measured_read_and_drawn():
    predicted, observed, X = mirrored(4000, np.random.default_rng(0))
    model = cf.conformalize(None, predicted, observed, X=X, shape=Mirror(), random_state=0)
    one = model.predict_set([150.0], X=[[2.0]])[0]
    ends = np.ravel([tuple(interval) for interval in sorted(one.intervals(), key=lambda part: part.low)])
    assert ends == pytest.approx(np.array([-150, -150, 150, 150]) + 3.29 * np.array([-1, 1, -1, 1]), abs=0.2)
    assert one.volume() == pytest.approx(4 * 3.29, rel=0.06)
    assert [piece.share for piece in one.pieces()] == pytest.approx([0.5, 0.5], abs=0.03)
    assert np.mean(one.sample(400, 0) > 0) == pytest.approx(0.5, abs=0.1)
    assert cf.plots.plot_set(one).get_xlim()[0] < -150


def test_it_works_with_strata_groups_ratios_streams_and_evaluation():
    rng = np.random.default_rng(0)
    X, is_wide = rng.random((4000, 1)), np.arange(4000) % 2 == 0
    y = X[:, 0] + np.where(is_wide, 5, 1) * rng.normal(size=4000)
    model = cf.ConformalRegressor(lambda X: X[:, 0], shape=Distance())
    model.conformalize(X, y, strata=is_wide, groups=np.arange(4000) // 4, likelihood_ratio=1 + X[:, 0])
    sets = model.predict_set(X[:2], strata=is_wide[:2], likelihood_ratio=[1, 1])
    assert sets.volume() == pytest.approx([5 * 3.29, 3.29], rel=0.08)
    model.conformalize(X[:2000], y[:2000])
    assert cf.evaluate(model, X[2000:], y[2000:], volume_rows=3).coverage == pytest.approx(0.9, abs=0.03)
    online = cf.OnlineConformal(model)
    for start in range(2000, 4000, 20):
        online.update(X[start : start + 20], 3 * y[start : start + 20])
    assert online.n_covered_ / online.n_seen_ == pytest.approx(0.9, abs=0.04)


def test_mistakes_are_named():
    class Flat(cf.Score):
        def conformity(self, rows, points):
            return -abs(points[:, 0] - rows.predicted)

    with pytest.raises(ValueError, match=r"Flat.conformity must return .* of shape \(30, 1\)"):
        cf.conformalize(None, np.zeros(30), np.arange(30.0), shape=Flat())
    with pytest.raises(ValueError, match=r"an instance of a coverfold\.Score"):
        cf.conformalize(None, np.zeros(30), np.arange(30.0), shape=Distance)


class Bell(cf.Score):
    def conformity(self, rows, points):
        return np.exp(-((points - rows.predicted[:, None]) ** 2) / 2)


class Cosine(cf.Score):
    def conformity(self, rows, points):
        return np.einsum("md,mkd->mk", rows.predicted, points)


def test_a_score_that_is_nearly_zero_keeps_its_order():
    errors = np.linspace(0, 20, 199)
    model = cf.conformalize(None, np.zeros(199), errors, shape=Bell())
    assert model.predict_set([0.0]).volume() == pytest.approx(2 * errors[179], rel=0.02)
    online = cf.OnlineConformal(model)
    assert online.predict_set([0.0]).volume() == pytest.approx(2 * errors[179], rel=0.02)
    assert model.p_value([0.0], [30.0]) == online.p_value([0.0], [30.0]) == 1 / 200


def test_a_score_that_is_nearly_one_keeps_its_order():
    angles, pole = np.linspace(1e-5, 3e-5, 99), np.tile([0.0, 0, 1], (99, 1))
    points = np.c_[np.sin(angles), 0 * angles, np.cos(angles)]
    model = cf.conformalize(cf.Sphere(2), pole, points, shape=Cosine())
    assert model.p_value(pole, points) == pytest.approx(np.arange(100, 1, -1) / 100)


def test_its_features_are_the_covariates_alone():
    class Recorder(Distance):
        def fit(self, rows, points):
            self.rows = rows

    X = np.random.default_rng(0).normal(size=(100, 2))
    model = cf.ConformalRegressor(lambda X: X @ [1, 2], shape=Recorder()).conformalize(X, X[:, 0])
    assert model.score_.rows.features @ [1, 2] == pytest.approx(model.score_.rows.predicted)


class Line(cf.Manifold):
    """It does not define equality."""

    dim, shape, volume = 1, (1,), np.inf

    def embed(self, points):
        return points

    def project(self, embedded):
        return embedded

    def exp(self, base, vectors):
        return base + vectors

    def log(self, base, points):
        return points - base

    def volume_density(self, base, vectors):
        return np.ones(np.broadcast_shapes(np.shape(base), vectors.shape)[:-1])


@pytest.mark.filterwarnings("ignore:.*is not inside")
def test_a_copy_of_it_goes_back_into_its_file_on_its_own_manifold_only(tmp_path):
    path, points = tmp_path / "model.coverfold", np.arange(30.0)[:, None]
    model = cf.conformalize(Line(), points, 2 * points, shape=Distance())
    cf.save(model, path)
    loaded = cf.load(path, manifold=Line(), score=deepcopy(model.score_))
    assert np.array_equal(loaded.p_value(points, -points / 2), model.p_value(points, -points / 2))
    days, weeks = (cf.conformalize(cf.Circle(n), [0] * 9, [1] * 9, shape=Distance()) for n in (24, 7))
    cf.save(days, path)
    with pytest.raises(ValueError, match="a score on the model's manifold"):
        cf.load(path, score=weeks.score_)
