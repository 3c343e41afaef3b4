"""Intervals and counts, as manifolds and on every estimator."""

import numpy as np
import pytest

import coverfold as cf
from coverfold.manifolds import edges

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(900, 2))
CASES = {
    "interval": (cf.Interval(), np.clip(1.4 * X[:, 0] - 0.2 + RNG.normal(0, 0.1, 900), 0, 1)),
    "counts": (cf.Counts(), RNG.poisson(30 * X[:, 0] ** 3).astype(float)),
}
TEST = slice(600, None)


def fitted(kind, manifold, y):
    if kind in ("forest", "partition"):
        estimator = cf.ConformalForest if kind == "forest" else cf.ConformalPartition
        return estimator(manifold, random_state=0).fit(X[:600], y[:600])
    slope, start = np.polyfit(X[:100, 0], y[:100], 1)  # A straight line, which leaves the range
    wrapper = cf.ConformalRegressor(lambda X: start + slope * X[:, 0], manifold, shape=kind, random_state=0)
    return wrapper.conformalize(X[100:600], y[100:600])


@pytest.mark.parametrize("manifold", [cf.Interval(-1, 12), cf.Interval(0, np.inf), cf.Counts()])
def test_they_obey_the_laws(manifold):
    cf.check_manifold(manifold, [1, 4, 6, 9])


@pytest.mark.parametrize(
    ("manifold", "values", "message"),
    [
        (cf.Interval(), [0.5, 37], "row 1: 37 is above 1"),
        (cf.Counts(), [1, 2, -999], "row 2: -999 is below 0"),
        (cf.Counts(), [2.5], "row 0: 2.5 is not a whole number"),
        (cf.Product(cf.Interval(), cf.Counts()), [[0.5, 0.5]], "row 0, column 1: 0.5 is not a whole"),
    ],
)
def test_a_value_off_the_range_is_named(manifold, values, message):
    with pytest.raises(cf.PointError, match=message):
        manifold.validate(values)


@pytest.mark.parametrize("ends", [(1, 1), (2, 1), (np.nan, 1), ("0", 1), (np.inf, np.inf)])
def test_ends_must_be_in_order(ends):
    with pytest.raises(ValueError, match="low below high"):
        cf.Interval(*ends)


def test_rounding_past_an_end_lands_on_it():
    assert cf.Interval().validate([-1e-17, 0.1 + 0.2 + 0.7000000001]).tolist() == [0, 1]


def test_edges_are_found_within_nested_products():
    manifold = cf.Product(cf.Sphere(2), cf.Product(cf.Counts(), cf.Interval()))
    assert edges.nearest(manifold, np.array([0, 0, -1, 2.6, 7])).tolist() == [0, 0, -1, 3, 1]
    assert edges.whole_axes(manifold).tolist() == [False, False, True, False]


@pytest.mark.parametrize("kind", ["forest", "partition", "density", "ellipsoid", "ball"])
@pytest.mark.parametrize("case", CASES)
def test_every_answer_keeps_the_edges_and_matches_membership(case, kind):
    manifold, y = CASES[case]
    model = fitted(kind, manifold, y)
    sets, queries = model.predict_set(X[TEST]), np.r_[X[TEST][:12], [[0, 0.5], [1.3, 0.5]]]
    assert 0.82 < sets.contains(y[TEST]).mean() < 0.98
    few = model.predict_set(queries)
    table, has_volume = few.to_frame(), few.volume() > 0
    answers = [table[["low", "high"]].dropna(), few[has_volume].sample(5, 0), model.predict_interval(queries)]
    answers += [model.predict_quantiles(queries, [0.02, 0.5, 0.98])]
    answers += [[piece.mode for pieces in few[:2].pieces() for piece in pieces]]
    for values in answers:
        assert edges.admits(manifold, np.ravel(values)).all()
    assert model.predict(queries).min() >= 0
    grid, step = (np.arange(300.0), 1) if case == "counts" else (np.linspace(0, 1, 2001), 1 / 2000)
    for one, volume, ranges in zip(few, table.volume, few.intervals(), strict=True):
        inside = one.contains(grid)
        assert volume == pytest.approx(step * inside.sum(), rel=0.02, abs=0.002)
        assert (inside != [any(low <= at <= high for low, high in ranges) for at in grid]).sum() <= 2 * (
            step < 1
        )


@pytest.mark.parametrize("kind", ["forest", "ball"])
@pytest.mark.parametrize("case", CASES)
def test_bounds_keep_the_edges(case, kind):
    manifold, y = CASES[case]
    bound = cf.ConformalBound(fitted(kind, manifold, y), lambda points: points, side="lower", random_state=0)
    limits = bound.conformalize(X[600:800], y[600:800]).predict_bound(X[800:])
    assert edges.admits(manifold, limits).all()
    assert (y[800:] >= limits).mean() > 0.8


def test_the_mean_of_counts_need_not_be_whole():
    manifold, y = CASES["counts"]
    region = (
        cf.ForestRegressor(manifold=manifold, random_state=0)
        .fit(X, y)
        .confidence_region([[0, 0.5], [0.5, 0.5]])
    )
    assert region.estimate[1] == pytest.approx(3.75, abs=0.5)
    assert region.intervals().min() >= 0
    assert not region.contains([0.5, 9.5])


def test_pairs_of_counts_are_counted_and_drawn():
    y = np.c_[CASES["counts"][1], np.random.default_rng(1).poisson(2, len(X))]
    sets = (
        cf.ConformalForest(cf.Product(cf.Counts(), cf.Counts()), random_state=0).fit(X, y).predict_set(X[:4])
    )
    grid = np.stack(np.meshgrid(np.arange(90), np.arange(30)), axis=-1).reshape(-1, 2)
    for one, row in zip(sets, sets.to_frame().itertuples(), strict=True):
        inside = grid[one.contains(grid)]
        assert row.volume == pytest.approx(len(inside), rel=0.03)
        assert [row.y0_low, row.y1_low, row.y0_high, row.y1_high] == [
            *inside.min(axis=0),
            *inside.max(axis=0),
        ]
