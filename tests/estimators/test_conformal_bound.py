import numpy as np
import pytest
from scipy.stats import norm

import coverfold as cf


def draw(n, rng):
    X = rng.uniform(-1, 1, (n, 1))
    return X, X + np.exp(X) * rng.normal(size=(n, 2))


def total(points):
    return points.sum(axis=1)


@pytest.fixture(scope="module")
def models():
    X, y = draw(1500, np.random.default_rng(0))
    kinds = {"forest": cf.ConformalForest, "partition": cf.ConformalPartition, "pnn": cf.PNNRegressor}
    return {name: kind(random_state=0).fit(X, y) for name, kind in kinds.items()}


@pytest.mark.parametrize("name", ["forest", "partition", "pnn"])
@pytest.mark.parametrize(("side", "sign"), [("upper", 1), ("lower", -1)])
def test_bounds_cover_and_follow_the_true_quantile(models, name, side, sign):
    rng = np.random.default_rng(1)
    bound = cf.ConformalBound(models[name], total, side=side, random_state=0).conformalize(*draw(2000, rng))
    X, y = draw(2000, rng)
    found, spread = bound.predict_bound(X), 2**0.5 * np.exp(X[:, 0])
    held = sign * total(y) <= sign * found
    assert [held[X[:, 0] < 0].mean(), held[X[:, 0] > 0].mean()] == pytest.approx([0.9, 0.9], abs=0.05)
    assert np.median(abs(found - 2 * X[:, 0] - sign * norm.ppf(0.9) * spread) / spread) < 0.4
    assert np.array_equal(bound.predict_bound(X[70:73]), found[70:73])


def test_a_bound_is_tighter_than_the_sets(models):
    X, y = draw(500, np.random.default_rng(1))
    bound = cf.ConformalBound(models["forest"], total).conformalize(X, y)
    assert (bound.predict_bound(X[:5]) < models["forest"].predict_set(X[:5]).bounds(total)[1]).all()


def test_the_rank_is_exact(models):
    X, y = draw(19, np.random.default_rng(1))
    for model in models.values():
        bound = cf.ConformalBound(model, total).conformalize(X, y)
        assert np.sum(total(y) <= bound.predict_bound(X, 0.9)) == 18
        with pytest.warns(UserWarning, match="at least 99"):
            assert bound.predict_bound(X[:1], 0.99) == [np.inf]


def test_saved_predictions_with_strata():
    errors, strata = np.r_[1:10, 10:100:10], np.repeat(["a", "b"], 9)
    bound = cf.ConformalBound(cf.conformalize(None, 0 * errors, errors), np.negative, side="lower")
    bound.conformalize(0 * errors, errors, strata=strata)
    assert bound.predict_bound([1, 2], strata=["a", "b"]) == pytest.approx([-10, -92])


def test_misuse_is_named(models):
    X, y = draw(50, np.random.default_rng(1))
    with pytest.raises(ValueError, match="side must be"):
        cf.ConformalBound(models["pnn"], total, side="both").conformalize(X, y)
    with pytest.raises(ValueError, match="n points into n numbers"):
        cf.ConformalBound(models["pnn"], np.sum).conformalize(X, y)
    with pytest.raises(ValueError, match="X has 49"):
        cf.ConformalBound(models["pnn"], total).conformalize(X[1:], y)
