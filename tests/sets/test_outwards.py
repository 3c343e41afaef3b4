"""What `contains` accepts lies within every range that is read from a set."""

import re
from dataclasses import replace

import numpy as np
import pytest

import coverfold as cf
from coverfold.learners.mixture import Sites, TangentMixture
from coverfold.scores.ellipsoid import LocalEllipsoids
from coverfold.sets.results import Arc, Bounds
from coverfold.sets.shapes import LevelSets
from coverfold.sets.union import Union
from tests.cases import MANIFOLDS, base_point, regression
from tests.sets.shapes import Blobs, ball, balls, blobs

WIND = cf.Cylinder(360)


def within(values, ends, period):
    """Which values lie in any of some intervals or arcs."""
    low, high = np.reshape(ends, (-1, 2)).T[..., None]
    is_across = (low > high) & bool(period)
    return np.where(is_across, (low <= values) | (values <= high), (low <= values) & (values <= high)).any(0)


def assert_ranges_hold(one, points):
    manifold, row = one.manifold, one.to_frame().iloc[0]
    members = points[one.contains(points)]
    assert len(members)
    assert manifold.distance(one.centre, members).max() <= min(one.radius(), row["radius"])
    slope = np.sin(1 + np.arange(manifold.embed(members).shape[1]))
    assert within(manifold.embed(members) @ slope, one.bounds(lambda y: manifold.embed(y) @ slope), 0).all()
    printed = iter(re.findall(r"(\S+) to ([^,]+),", repr(one)))
    for j, c in enumerate(manifold.coordinates):
        if c.has_range:
            values = c.read(members[~np.broadcast_to(c.is_void(members), len(members))])
            columns = [
                f"{c.name}_{end}".lstrip("_") for end in (("from", "to") if c.period else ("low", "high"))
            ]
            spans = row[columns].to_numpy(float)
            for ends in (
                (one.arcs if c.period else one.intervals)(j),
                spans,
                np.array(next(printed, spans), float),
            ):
                assert within(values, ends, c.period).all()
                assert (np.clip(ends, *c.limits) == ends).all()


def around(manifold, y, rng):
    """The responses, and points at many distances from them, of which some land on any boundary."""
    moves = rng.normal(size=(8000, manifold.dim)) * np.exp(rng.uniform(-7, -1, (8000, 1)))
    return np.concatenate([y, manifold.exp(y[rng.integers(len(y), size=8000)], moves)])


def sets_of(kind, manifold, X, y):
    if kind == "forest":
        return cf.ConformalForest(manifold, random_state=0, n_jobs=1).fit(X, y).predict_set(X[:1])
    if kind == "partition":
        return cf.ConformalPartition(manifold, bins=1, bandwidth=0.04).fit(X, y).predict_set(X[:1])
    predicted = np.repeat(manifold.mean(y)[None], len(y), axis=0)
    return cf.conformalize(manifold, predicted, y, shape=kind, random_state=0).predict_set(predicted[:1])


@pytest.mark.parametrize("kind", ["forest", "partition", "ellipsoid", "ball"])
@pytest.mark.parametrize("name", ["numbers", "circle", "torus", "sphere", "rotations", "product", "custom"])
def test_members_lie_within_every_range(name, kind):
    manifold, rng = MANIFOLDS[name], np.random.default_rng(0)
    X, y = regression(manifold, 300, rng, noise=0.1)
    y[:45] = manifold.exp(base_point(manifold), rng.uniform(-1.5, 1.5, (5, manifold.dim))).repeat(9, axis=0)
    assert_ranges_hold(sets_of(kind, manifold, X, y)[0], around(manifold, y, rng))


@pytest.mark.parametrize("kind", ["forest", "partition", "ellipsoid", "ball"])
@pytest.mark.parametrize(
    ("manifold", "base", "column"),
    [
        (WIND, [350, 0.1], 1),
        (cf.Simplex(3), [0.6, 0.39, 0.01], 2),
        (cf.Product(WIND, cf.Euclidean()), [90, 0.1, 0], 1),
    ],
    ids=["calm", "face", "calm in a product"],
)
def test_a_range_that_reaches_a_boundary_ends_exactly_on_it(manifold, base, column, kind):
    rng = np.random.default_rng(1)
    X, y = rng.random((300, 1)), manifold.exp(base, rng.normal(0, 0.2, (300, manifold.dim)))
    one = sets_of(kind, manifold, X, y)[0]
    assert_ranges_hold(one, around(manifold, y, rng))
    assert one.bounds(lambda points: points[:, column]).low == one.intervals(column)[0].low == 0
    assert one.to_frame()[f"{manifold.coordinates[column].name}_low"][0] == 0


@pytest.mark.parametrize("parts", [3, 4])
def test_a_set_that_reaches_the_corners_of_a_simplex_has_their_ranges(parts):
    manifold, centres = cf.Simplex(parts), np.random.default_rng(0).dirichlet(np.full(parts, 2), 30)
    sets, furthest = balls(manifold, centres, [3] * 30), manifold.distance(centres[:, None], np.eye(parts))
    np.testing.assert_allclose(sets.radius() - furthest.max(axis=1), 1e-13, atol=1e-13, rtol=0)
    assert np.transpose(sets.bounds(lambda shares: shares[:, 0])).tolist() == [[0, 1]] * 30


def test_a_calm_has_no_direction_in_a_product_either():
    (arc,) = ball(cf.Product(WIND, cf.Euclidean()), [90, 0.1, 0], np.radians(20)).arcs()
    assert arc == pytest.approx((70, 110), abs=1e-3)


@pytest.mark.parametrize("offset", [0, 7, 1e9])
def test_errors_that_tie_with_the_threshold_are_within_the_range(offset):
    errors = np.random.default_rng(0).integers(-1, 2, 300)
    model = cf.conformalize(None, np.full(300, offset), offset + errors, shape="ball")
    one = model.predict_set([offset])[0]
    assert_ranges_hold(one, offset + np.array([-1.0, 0, 1]))
    np.testing.assert_allclose(one.to_frame()[["low", "high"]].iloc[0] - offset, [-1, 1], atol=0.007)
    np.testing.assert_allclose(np.subtract(one.intervals(), offset), [(-1, 1)], atol=3e-5)


@pytest.mark.parametrize("kind", ["forest", "partition", "ball"])
@pytest.mark.parametrize("dry", [0.9, 0.97, 1])
def test_the_range_of_rain_holds_the_dry_days(kind, dry):
    rng = np.random.default_rng(0)
    X, rain = rng.random((600, 1)), rng.gamma(0.7, 5, 600) * (rng.random(600) > dry)
    if kind == "ball":
        sets = cf.conformalize(None, 0 * rain, rain, shape="ball").predict_set(np.zeros(4))
    else:
        model = cf.ConformalForest if kind == "forest" else cf.ConformalPartition
        sets = model(random_state=0).fit(X, rain).predict_set(X[:4])
    tiny = np.geomspace(1e-18, 1, 2000)
    for one in sets:
        assert_ranges_hold(one, np.r_[rain, tiny, -tiny])


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("radius", [1e-3, 1e-9, 0])
def test_a_far_speck_is_read_to_its_edge(dim, radius):
    one = blobs(cf.Euclidean(dim), [[np.zeros(dim), np.full(dim, 50)]], [[1, radius]])[0]
    assert 0 <= one.to_frame()["y0_high"][0] - (50 + radius) < 0.2
    near, (low, high) = one.intervals(0)
    assert near == pytest.approx((-1, 1), abs=1e-4)
    assert 50 - radius - 1e-4 < low <= 50 - radius
    assert 50 + radius <= high < 50 + radius + 1e-4


def test_a_piece_known_by_one_point_is_searched_to_its_end_though_it_starts_behind():
    class Unsampled(Blobs):
        def cover(self):
            sites = Sites(self.modes[:, 1:], np.full((len(self), 1, 2), 1e-3))
            return [replace(super().cover()[0], sites=sites)]

    one = blobs(cf.Euclidean(2), [[[0, 0], [1e4, 0.9]]], [[1, 0.15]], kind=Unsampled)[0]
    assert 0 <= one.bounds(lambda points: points[:, 1]).high - 1.05 < 1e-4


@pytest.mark.parametrize("width", [0.1, 1e-2, 1e-4])
def test_a_table_spans_a_piece_known_by_one_point_and_far_wider_than_its_peak(width):
    class Unsampled(Blobs):
        def cover(self):
            sites = Sites(self.modes[:, 1:], np.full((len(self), 1, 2), width))
            return [replace(super().cover()[0], sites=sites)]

    one = blobs(cf.Euclidean(2), [[[0, 0], [1e4, 9.9]]], [[10, 0.5]], guess=7, kind=Unsampled)[0]
    assert 0 <= one.to_frame()["y1_high"][0] - 10.4 < 0.1


def test_a_piece_that_lies_between_responses_and_holds_none_is_found():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(0, 10, 150), 100 + np.array([-0.7, 0.7]).repeat(4)]
    model = cf.ConformalPartition(bins=1, bandwidth=1).fit(0 * y[:, None], y)
    one = model.predict_set([[0]], 1 - model.p_value([[0], [0]], [99.3, 100]).mean())[0]
    assert one.contains([99.3, 100, 100.7]).tolist() == [False, True, False]
    assert_ranges_hold(one, np.linspace(98, 102, 801))


def test_every_one_of_many_small_pieces_is_within_the_ranges():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(0, 0.05, (300, 2)), rng.uniform(-9, 9, (80, 2)).repeat(3, axis=0)]
    y += rng.normal(0, 0.003, y.shape)
    one = cf.ConformalPartition(bins=1, bandwidth=0.002).fit(0 * y[:, :1], y).predict_set([[0]])[0]
    assert one.contains(y[300:]).reshape(80, 3).any(axis=1).sum() > 60
    assert_ranges_hold(one, around(one.manifold, y, rng))


@pytest.mark.parametrize("dim", [1, 2, 5])
@pytest.mark.parametrize(
    ("place", "size"), [(0, 1000), (30, 20), (0, -np.inf)], ids=["over", "beside", "empty"]
)
def test_a_union_of_a_small_set_and_a_far_larger_ellipsoid(dim, place, size):
    manifold, axes = cf.Euclidean(dim), np.linspace(1, 0.5, dim)
    ellipsoid = LocalEllipsoids.of(manifold, place * np.eye(1, dim), np.diag(axes)[None])
    small = Blobs(manifold, np.zeros((1, 1, dim)), np.ones((1, 1)), 0.3)
    union = Union(small, LevelSets(manifold, ellipsoid, np.array([-size], float)))
    one, size = cf.PredictionSets(manifold, 0.9, union.take, [0])[0], max(size, 0)
    unit = {1: 2, 2: np.pi, 5: 8 * np.pi**2 / 15}[dim]
    assert one.volume() == pytest.approx(unit * (size**dim * axes.prod() + (size < 100)), rel=0.02)
    truth = {1000: [(-1000, 1000)], 20: [(-1, 1), (10, 50)], 0: [(-1, 1)]}[size]
    over = (np.array(one.intervals(0)) - truth) * [-1, 1] / truth[-1][1]
    assert 0 <= over.min() <= over.max() < 1e-4
    assert 1 <= one.radius() / truth[-1][1] < 1.0001
    assert len(one.pieces()) == len(truth)
    draws = one.sample(1000, random_state=0)[:, 0]
    assert np.median(draws) == pytest.approx(place - 2 * (dim == 1 and place > 0) / 2, abs=0.1 * max(size, 1))


@pytest.mark.parametrize(
    ("manifold", "ends"),
    [
        (cf.Euclidean(), [-np.inf, np.inf, np.inf]),
        (cf.Circle(24), [0, 24, np.pi]),
        (WIND, [0, 360, 0, np.inf, np.inf]),
        (cf.Sphere(2), [-90, 90, -180, 180, np.pi]),
        (cf.Torus(2, 360), [0, 360, 0, 360, np.pi * 2**0.5]),
    ],
    ids=repr,
)
def test_a_whole_set_has_the_manifolds_own_ranges(manifold, ends):
    frame = balls(manifold, [base_point(manifold)], [np.inf]).to_frame()
    assert frame.filter(regex="low|high|from|to$|radius$").iloc[0].tolist() == pytest.approx(ends, rel=1e-12)


def test_printing_rounds_outwards():
    assert repr(Bounds(-1.0000001, 2.0000001)) == "Bounds(-1.00001, 2.00001, error=0)"
    assert repr(Bounds(0.1, np.inf)) == "Bounds(0.1, inf, error=0)"
    assert repr(Arc(359.99999, 10.000001, 10.000011)) == "Arc(359.999, 10.0001, width=10.0001, error=0)"
    assert repr(Arc(180.00008, 180.00001, 359.99993)).startswith("Arc(180.00008, 180.00001,")
    assert "radius 10.01°" in repr(ball(cf.Sphere(2), [0, 0, 1], np.radians(10.001)))


def test_the_ranges_of_needles_in_six_dimensions_reach_their_points():
    manifold, rng = cf.Euclidean(6), np.random.default_rng(0)
    means, ways = rng.normal(0, 0.1, (2, 24, 6)) * [[[1]], [[6]]]
    covariances = ways[:, :, None] * ways[:, None] + 1e-4 * np.eye(6)
    means[0], covariances[0] = 0, np.eye(6)  # A ball holds nearly all of the volume.
    roots = np.linalg.cholesky(covariances)

    class Needles(Blobs):
        def margin(self, points):
            whitened = np.einsum("kij,mnkj->mnki", np.linalg.inv(roots), points[:, :, None] - means)
            return 1 - np.linalg.norm(whitened, axis=3).min(axis=2)

        def cover(self):
            return [TangentMixture(np.zeros((1, 6)), np.full((1, 24), 1 / 24), means[None], roots[None] / 9)]

    one = blobs(manifold, np.zeros((1, 1, 6)), [[1]], kind=Needles)[0]
    for slope in rng.normal(size=(12, 6)):
        reach = np.linalg.norm(slope @ roots, axis=1)
        truth = np.array([min(means @ slope - reach), max(means @ slope + reach)])
        over = (one.bounds(lambda y, slope=slope: y @ slope) - truth) * [-1, 1]
        assert 0 <= over.min() <= over.max() < 1e-3 * np.ptp(truth)


@pytest.mark.parametrize("seed", range(4))
def test_tables_span_the_specks_that_copied_responses_leave(seed):
    manifold, rng = MANIFOLDS["torus"], np.random.default_rng(seed)
    X, y = regression(manifold, 300, rng, noise=0.1)
    y[:45] = manifold.exp(base_point(manifold), rng.uniform(-1.5, 1.5, (5, 2))).repeat(9, axis=0)
    sets = cf.ConformalForest(manifold, random_state=0, n_jobs=1).fit(X, y).predict_set(X[:30])
    points = around(manifold, y[:45], rng)
    for one, (_, row) in zip(sets, sets.to_frame().iterrows(), strict=True):
        members = points[one.contains(points)]
        assert manifold.distance(one.centre, members).max(initial=0) <= row["radius"]
        for j, period in enumerate(manifold.period):
            assert within(members[:, j], row[[f"y{j}_from", f"y{j}_to"]].to_numpy(float), period).all()
