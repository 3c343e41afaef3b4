"""A user's score gets calibration, every reading and the pictures."""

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
        return -abs(abs(points) - rows.predicted[:, None]) / rows.features[:, -1:]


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
