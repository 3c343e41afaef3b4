"""Categories with many labels."""

import numpy as np
import pandas as pd
import pytest

import coverfold as cf
from coverfold.learners.label_effects import LabelEffects

LABELS = 300


def shops(rows, rng):
    """A table, and each row's shop as a number. A few shops have most of the rows."""
    shares = 1 / np.arange(5, LABELS + 5)
    shop = rng.permutation(LABELS)[rng.choice(LABELS, rows, p=shares / shares.sum())]
    return pd.DataFrame({"price": rng.normal(size=rows), "shop": [f"shop {k}" for k in shop]}), shop


def learn(codes, inputs, y, clusters=None):
    clusters = np.arange(len(y)) if clusters is None else clusters
    return LabelEffects.learn(codes + 1.0, inputs, y[:, None], clusters, np.random.default_rng(0), 1)


def test_crossed_effects_and_slopes_are_those_of_the_true_mixed_model():
    rng, rows = np.random.default_rng(0), 3000
    codes, x = np.c_[shops(rows, rng)[1], rng.integers(40, size=rows)], rng.normal(size=(rows, 1))
    design = np.c_[np.eye(LABELS)[codes[:, 0]], 0.5 * np.eye(40)[codes[:, 1]], np.eye(40)[codes[:, 1]] * x]
    effect = design @ rng.normal(size=design.shape[1])
    noisy = effect + rng.normal(size=rows)
    best = design @ np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ noisy)
    found = learn(codes, x, noisy)[0].apply(codes + 1.0, x)[:, 0]
    assert np.corrcoef(found, best)[0, 1] > 0.98


def test_a_rows_columns_have_not_seen_its_cluster():
    rng = np.random.default_rng(0)
    clusters = np.arange(3000) // 5
    codes, shared = rng.integers(LABELS, size=600)[clusters], rng.normal(size=600)[clusters]
    y = rng.normal(size=LABELS)[codes] + shared + 0.1 * rng.normal(size=3000)
    effects, columns = learn(codes[:, None], rng.normal(size=(3000, 1)), y, clusters)
    assert abs(np.corrcoef(columns[:, 0], shared)[0, 1]) < 0.12
    assert np.corrcoef(effects.apply(codes[:, None] + 1.0, np.zeros((3000, 1)))[:, 0], shared)[0, 1] > 0.3


def test_a_useless_category_gives_no_column():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2))
    assert learn(shops(2000, rng)[1][:, None], x, np.sin(2 * x[:, 0]) + rng.normal(size=2000)) is None


@pytest.mark.parametrize("effort", ["full", "quick"])
def test_sets_follow_each_shops_level_and_widen_for_rare_ones(effort, tmp_path):
    rng = np.random.default_rng(0)
    X, shop = shops(5000, rng)
    y = X.price.to_numpy() + rng.normal(size=LABELS)[shop] + 0.4 * rng.normal(size=5000)
    model = cf.ConformalForest(effort=effort, random_state=0).fit(X[:3000], y[:3000])
    cf.save(model, tmp_path / "model")
    low, high = cf.load(tmp_path / "model").predict_interval(X[3000:]).T
    assert np.array_equal(model.predict_interval(X[3000:3001])[0], [low[0], high[0]])
    counts, is_held = (
        np.bincount(shop[:3000], minlength=LABELS)[shop[3000:]],
        (low < y[3000:]) & (y[3000:] < high),
    )
    assert np.mean((high - low)[counts > 20]) < 1.2 * 3.29 * 0.4
    assert is_held[counts < 3].mean() > 0.8
    unseen = model.predict_interval(pd.DataFrame({"price": [0.0], "shop": ["new"]}))
    assert np.ptp(unseen) > 0.7 * 3.29


@pytest.mark.parametrize("shape", ["density", "ellipsoid"])
def test_a_models_sets_follow_each_shops_noise(shape, tmp_path):
    rng = np.random.default_rng(0)
    X, shop = shops(8000, rng)
    noise = np.exp(0.7 * rng.normal(size=LABELS))[shop]
    predicted = rng.normal(size=(8000, 2))
    y, old, new = predicted + noise[:, None] * rng.normal(size=(8000, 2)), slice(5000), slice(5000, None)
    model = cf.conformalize(cf.Euclidean(2), predicted[old], y[old], X=X[old], shape=shape, random_state=0)
    cf.save(model, tmp_path / "model")
    is_held = cf.load(tmp_path / "model").p_value(predicted[new], y[new], X=X[new]) > 0.1
    assert is_held[noise[new] > np.quantile(noise, 0.8)].mean() > 0.72  # One size for all would hold 55%.


def test_the_chance_of_zero_follows_the_shop():
    rng = np.random.default_rng(0)
    X, shop = shops(5000, rng)
    chance = rng.choice([0.1, 0.9], LABELS)[shop]
    y = np.where(rng.random(5000) < chance, 0, rng.lognormal(size=5000))
    model = cf.ConformalForest(effort="quick", random_state=0).fit(X[:4000], y[:4000])
    assert abs(model.cdf(X[4000:], np.zeros(1000)) - chance[4000:]).mean() < 0.17  # 0.4 without the shop
