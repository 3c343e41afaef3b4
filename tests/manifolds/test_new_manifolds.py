"""A manifold that the library has never heard of gets ranges, tables, pictures and columns."""

from dataclasses import dataclass

import numpy as np
import pytest
from matplotlib.figure import Figure

import coverfold as cf
from coverfold.io.response import ResponseFormat
from coverfold.io.table import Table
from coverfold.manifolds import layout
from tests.cases import MANIFOLDS, Positive, regression
from tests.sets.shapes import ball, balls


@dataclass(frozen=True)
class Quadrant(cf.Manifold):
    """Pairs of positive numbers compared by their ratios, with only the members that are required."""

    dim, shape, volume = 2, (2,), np.inf

    def embed(self, points):
        return np.log(points)

    def project(self, embedded):
        return np.exp(np.clip(embedded, -300, 300))

    def exp(self, base, v):
        return self.project(np.log(base) + v)

    def log(self, base, point):
        return np.log(point / base)

    def volume_density(self, base, v):
        return np.ones(np.broadcast_shapes(base.shape, v.shape)[:-1])


@dataclass(frozen=True)
class Segment(cf.Manifold):
    """Numbers from 0 to 1, with an atom at each end."""

    dim, shape, volume, diameter = 1, (), 1.0, 1.0
    atoms = property(lambda _: {"low": 0.0, "high": 1.0})
    coordinates = (cf.Coordinate("cover", np.asarray, (0, 1), unit="share"),)

    def embed(self, points):
        return np.asarray(points)[..., None]

    def project(self, embedded):
        return embedded[..., 0].clip(0, 1)

    def exp(self, base, v):
        return self.project(self.embed(base) + v)

    def log(self, base, point):
        return self.embed(point) - self.embed(base)

    def volume_density(self, base, v):
        return (abs(base + v[..., 0] - 0.5) <= 0.5).astype(float)


def test_the_required_members_give_ranges_and_tables():
    region = ball(Quadrant(), [2, 10], 0.5)
    ends = np.outer([2, 10], np.exp([-0.5, 0.5]))
    np.testing.assert_allclose([region.intervals(0)[0], region.intervals("y1")[0]], ends, rtol=2e-3)
    row = region.to_frame().iloc[0]
    np.testing.assert_allclose(row[["y0_low", "y0_high", "y1_low", "y1_high"]], ends.ravel(), rtol=0.02)
    assert "y0 1.21" in repr(region)


def test_the_plane_is_traced_though_its_grid_leaves_the_manifold():
    ax = cf.plots.plot_set(ball(Quadrant(), [1, 1], 2), Figure().add_subplot())
    edge = ax.patches[-1].get_path().vertices
    assert np.median(abs(np.linalg.norm(np.log(edge), axis=1) - 2)) < 0.01
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("y0", "y1")


def test_the_plane_is_not_labelled_with_coordinates_that_are_not_its_axes():
    class Polar(Quadrant):
        coordinates = (cf.Coordinate("sum", lambda p: p.sum(axis=-1)),)

    assert cf.plots.plot_set(ball(Polar(), [1, 1], 1), Figure().add_subplot()).get_xlabel() == "y0"


def test_an_unknown_picture_is_named():
    class Sketched(Quadrant):
        picture = "sketch"

    with pytest.raises(ValueError, match=r"'sketch'.*'plane'"):
        cf.plots.plot_set(ball(Sketched(), [1, 1], 1))


def test_two_atoms_go_by_their_names():
    sets = balls(Segment(), [0.1, 0.5, 0.9], [0.2, 0.2, 0.2])
    assert Segment().is_atom([0, 0.5, 1]).tolist() == sets.holds_atom().tolist() == [True, False, True]
    assert sets.holds_atom("high").tolist() == sets.to_frame()["holds_high"].tolist() == [False, False, True]
    assert not sets.holds_calm.any()
    (first,), _, (last,) = sets.intervals("cover")
    assert (first.low, last.high) == (0, 1)
    assert (first.high, last.low) == pytest.approx((0.3, 0.7), abs=2e-3)
    assert "holds the low" in repr(sets[0])
    assert cf.plots.plot_set(sets[0], Figure().add_subplot()).get_xlabel() == "cover (share)"
    with pytest.raises(ValueError, match=r"\['low', 'high'\]; got 'calm'"):
        sets.holds_atom("calm")


def test_a_forest_covers_both_atoms_but_cannot_draw_them():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(900, 1))
    y = (X[:, 0] + rng.normal(0, 0.2, 900)).clip(0, 1)
    model = cf.ConformalForest(Segment(), random_state=0).fit(X[:600], y[:600])
    assert model.predict_set(X[600:]).contains(y[600:]).mean() == pytest.approx(0.9, abs=0.07)
    with pytest.raises(ValueError, match="total probability of the atoms"):
        model.sample(X[:1])


def test_a_products_atoms_are_those_of_every_factor_at_once():
    wind = cf.Cylinder(360)
    assert list(cf.Product(wind, wind).atoms) == ["calm"]
    assert not cf.Product(wind, cf.Euclidean()).atoms
    assert cf.Product(wind, Segment()).atoms["calm_high"].tolist() == [0, 0, 1]


def test_an_atom_is_found_from_is_atom_alone():
    class Marked(Positive):
        def is_atom(self, points):
            return np.asarray(points) == 1

    assert balls(Marked(), [1.1, 3], [0.2, 0.2]).holds_calm.tolist() == [True, False]


def test_check_manifold_refuses_too_small_a_diameter():
    class Short(Segment):
        diameter = 0.5

    with pytest.raises(AssertionError, match="diameter"):
        cf.check_manifold(Short(), [0.1, 0.4, 0.9])


@pytest.mark.parametrize("name", [name for name, each in MANIFOLDS.items() if each.volume < np.inf])
def test_the_volume_of_a_ball_is_its_share_of_uniform_points(name):
    manifold = MANIFOLDS[name]
    centres, radii = regression(manifold, 3, np.random.default_rng(0))[1], np.array([0.8, 2.5, 9])
    distances = manifold.distance(centres[:, None], manifold.sample_uniform(20_000, 0))
    assert distances.max() <= manifold.diameter
    if (logs := manifold.log_ball_volume(centres, radii)) is not None:
        shares = (distances <= radii[:, None]).mean(axis=1)
        np.testing.assert_allclose(np.exp(logs) / manifold.volume, shares, atol=0.012)


def test_a_layout_adds_a_value_of_the_manifold_option(tmp_path, monkeypatch):
    monkeypatch.setitem(layout.LAYOUTS, "quadrant", None)  # So that it is taken out again

    class QuadrantLayout(layout.Layout, name="quadrant"):
        takes = "two positive numbers"

        def build(self):
            self.require_count(self.count == 2)
            return Quadrant()

    form = ResponseFormat("quadrant", ("a", "b"))
    (path := tmp_path / "a.csv").write_text("a,b\n1,2\n3,\n")
    found = form.read(next(Table(path, form.columns).chunks()))
    assert (found.points.tolist(), found.skipped) == ([[1, 2]], {"incomplete response": 1})
    with pytest.raises(ValueError, match="takes two positive numbers"):
        ResponseFormat("quadrant", ("a",))
    with pytest.raises(ValueError, match=r"one of .*quadrant"):
        ResponseFormat("octant", ("a",))
