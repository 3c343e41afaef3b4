"""What is painted agrees with `contains`. Pixels are read back through projections written out here."""

import subprocess
import sys

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

import coverfold as cf
from coverfold import plots
from tests.cases import MANIFOLDS, base_point, regression
from tests.sets.shapes import Shell, blobs

SPHERE, WIND = cf.Sphere(2), cf.Cylinder(period=360)
place = cf.Sphere.from_lat_lon
axis = cf.Grassmann.from_plunge_azimuth


def union(manifold, modes, radii, level=0.9, **options):
    batch = blobs(manifold, [modes], [radii], guess=min(abs(radii[0]), 1) / 2, **options)
    batch.confidence_level = level
    return batch[0]


def plain_axes():
    return Figure(figsize=(5, 5), dpi=100).add_subplot()


def colours(ax, x, y):
    """The colours at these data, once everything but the fills is hidden; NaN outside the view."""
    outlines = [patch for patch in ax.patches if not patch.get_fill()]
    for artist in [*outlines, *ax.lines, *ax.texts, *ax.spines.values(), ax.xaxis, ax.yaxis]:
        artist.set_visible(False)
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    image, spots = np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255, ax.transData.transform(np.c_[x, y])
    seen = ((spots > ax.bbox.min + 1) & (spots < ax.bbox.max - 1)).all(axis=1)
    found = np.full((len(spots), 3), np.nan)
    found[seen] = image[spots[seen, 1].astype(int), spots[seen, 0].astype(int)]
    return found


def depths(ax, x, y):
    """How many levels are painted at each place, going by the legend; NaN on an outline or out of view."""
    handles, labels = ax.get_legend_handles_labels()
    shades = [h.get_facecolor()[:3] for h, label in zip(handles, labels, strict=True) if "% set" in label[:9]]
    gaps = abs(colours(ax, x, y)[:, None] - [(1, 1, 1), *shades]).max(axis=2)
    return np.where(gaps.min(axis=1) < 0.01, gaps.argmin(axis=1), np.nan)


def on_globe(ax, centre, points):
    (lat0, lon0), (lat, lon) = (np.radians(cf.Sphere.to_lat_lon(p)) for p in (centre, points))
    k = np.sqrt(2 / (1 + np.sin(lat0) * np.sin(lat) + np.cos(lat0) * np.cos(lat) * np.cos(lon - lon0)))
    x = k * np.cos(lat) * np.sin(lon - lon0)
    y = k * (np.cos(lat0) * np.sin(lat) - np.sin(lat0) * np.cos(lat) * np.cos(lon - lon0))
    return np.where(np.hypot(x, y) < ax.patches[0].radius, x, 9), y


def on_map(ax, _, points):
    lat, lon = cf.Sphere.to_lat_lon(points)
    west = ax.get_xlim()[0]
    return west + (lon - west) % 360, lat


def on_net(_, __, points):
    lines = points if points.shape[2] == 1 else np.linalg.svd(points).U[..., 2:]
    plunge, azimuth = np.radians(cf.Grassmann.to_plunge_azimuth(lines))
    return 2 * np.sin(np.pi / 4 - plunge / 2) * np.array([np.sin(azimuth), np.cos(azimuth)])


def on_ring(_, __, points):
    return points * 2 * np.pi / 24, np.full(len(points), 0.9)


def on_dial(ax, _, points):
    return np.radians(points[:, 0]), points[:, 1]


def on_plane(_, __, points):
    return points.T


def on_triangle(_, __, points):
    return points[:, 1] + points[:, 2] / 2, points[:, 2] * np.sqrt(3) / 2


PAINTED = {
    "ring across midnight": (plots.plot_ring, on_ring, cf.Circle(24), [23, 9], [0.9, 0.5]),
    "ring, centred": (plots.plot_ring, on_ring, cf.Circle(24, centred=True), [11.5], [1]),
    "wind across north": (plots.plot_polar, on_dial, WIND, [(350, 3), (120, 2)], [1, 0.7]),
    "wind all round": (plots.plot_polar, on_dial, WIND, [(90, 2)], [3.5]),
    "plane": (plots.plot_plane, on_plane, cf.Euclidean(2), [(0, 1e6), (3, 1e6)], [1, 0.7]),
    "plane, tiny": (plots.plot_plane, on_plane, cf.Euclidean(2), [(5, 7)], [1e-6]),
    "torus corner": (plots.plot_torus, on_plane, MANIFOLDS["torus"], [(355, 1), (180, 12)], [1.2, 0.8]),
    "globe": (plots.plot_globe, on_globe, SPHERE, place([20, -10], [175, -140]), [0.4, 0.3]),
    "globe, pole": (plots.plot_globe, on_globe, SPHERE, place([88], [30]), [0.1]),
    "globe, far side": (plots.plot_globe, on_globe, SPHERE, place([10, -20], [0, 140]), [0.8, 0.6]),
    "globe, tiny": (plots.plot_globe, on_globe, SPHERE, place([40], [-74]), [1e-5]),
    "map, antimeridian": (plots.plot_map, on_map, SPHERE, place([20], [179]), [0.1]),
    "map, pole": (plots.plot_map, on_map, SPHERE, place([-75, 30], [170, 0]), [0.7, 0.5]),
    "map, tiny": (plots.plot_map, on_map, SPHERE, place([60], [-180]), [1e-5]),
    "net, level axis": (
        plots.plot_stereonet,
        on_net,
        cf.Grassmann(3, 1),
        axis([5, 60], [70, 200]),
        [0.5, 0.3],
    ),
    "net, planes": (plots.plot_stereonet, on_net, cf.Grassmann(3, 2), [np.eye(3)[:, 1:]], [0.6]),
    "ternary side": (
        plots.plot_ternary,
        on_triangle,
        cf.Simplex(3),
        [(0.7, 0.3, 0), (0.1, 0.2, 0.7)],
        [0.4, 0.2],
    ),
}


def around(manifold, modes, radii, n=3000):
    rng = np.random.default_rng(0)
    which = rng.integers(len(radii), size=n)
    steps = 0.7 * np.array(radii)[which, None] * rng.normal(size=(n, manifold.dim))
    bases = np.array(modes, float)[which]
    return manifold.exp(bases, steps)[manifold.volume_density(bases, steps) > 0]


@pytest.mark.parametrize("case", PAINTED)
def test_each_level_is_painted_just_where_it_holds_the_point(case):
    draw, project, manifold, modes, radii = PAINTED[case]
    nested = [union(manifold, modes, np.divide(radii, 2), 0.5), union(manifold, modes, radii)]
    points = around(manifold, modes, radii)
    ax = draw(nested, plain_axes(), points[0])
    x, y = project(ax, nested[0].centre, points)
    (mark,) = (line for line in ax.lines if line.get_label() == "observed")
    drawn_at, expected_at = ax.transData.transform([mark.get_xydata()[0], (x[0], y[0])])
    assert abs(drawn_at - expected_at).max() < (5 if draw is plots.plot_ring else 0.01)

    painted, truth = depths(ax, x, y), np.sum([region.contains(points) for region in nested], axis=0)
    read = ~np.isnan(painted)
    assert read[truth > 0].mean() > 0.7
    assert set(painted[read]) == {0, 1, 2}
    assert (painted[read] != truth[read]).mean() < 0.003


def test_a_hole_is_left_unpainted():
    ax = plots.plot_set(union(cf.Euclidean(2), [(0, 0)], [1], kind=Shell), plain_axes())
    assert depths(ax, [0, 0.3, 0.75, 0.9], [0, 0, 0, 0.9]).tolist() == [0, 0, 1, 0]


def test_many_small_pieces_are_all_painted():
    modes = [(30 + 60 * i, 30 + 100 * j) for i in range(6) for j in range(3)]
    ax = plots.plot_torus(union(cf.Torus(2, 360), modes, [0.07] * 18), plain_axes())
    assert (depths(ax, *np.transpose(modes)) == 1).all()
    assert (depths(ax, *np.transpose(modes) + 8) == 0).all()


@pytest.mark.parametrize("estimator", [cf.ConformalForest, cf.ConformalPartition])
def test_a_fitted_set_of_real_wind_is_painted_as_it_is(estimator):
    wind = cf.datasets.load_wind()[::8]
    X, y = wind[["lga_dir_deg", "lga_speed_kt"]], wind[["jfk_dir_deg", "jfk_speed_kt"]]
    region = estimator(WIND, periodic={0: 360}, random_state=0).fit(X, y).predict_set(X[:1])[0]
    ax = plots.plot_set(region, plain_axes())
    points = np.random.default_rng(0).uniform((0, 0.5), (360, ax.get_rmax()), (3000, 2))
    painted, truth = depths(ax, *on_dial(ax, None, points)), region.contains(points)
    read = ~np.isnan(painted)
    assert read[truth].mean() > 0.7
    assert (painted[read] != truth[read]).mean() < 0.003
    assert region.bounds(lambda winds: winds[:, 1]).high < ax.get_rmax()


def test_north_is_up_and_east_is_right():
    ax = plots.plot_polar(union(WIND, [(90, 5)], [1]), plain_axes())
    middle, north, east = ax.transData.transform([(0, 0), (0, 5), (np.pi / 2, 5)])
    assert np.allclose(np.sign(np.round([north - middle, east - middle])), [(0, 1), (1, 0)])


@pytest.mark.parametrize(
    ("speed", "words"), [(5, "not in the set"), (1.5, "in the 90% set"), (0.5, "in the 50% set")]
)
def test_the_calm_is_shown_as_held_or_not(speed, words):
    nested = [union(WIND, [(90, speed)], [2]), union(WIND, [(90, speed)], [1], 0.5)]
    ax = plots.plot_polar(nested, plain_axes())
    (calm,) = (line for line in ax.lines if line.get_label() == f"calm: {words}")
    assert (calm.get_markerfacecolor() != "white") == nested[0].contains([0, 0])


def texts(ax):
    FigureCanvasAgg(ax.figure).draw()
    return [text.get_text() for text in ax.figure.findobj(Text) if text.get_visible()]


EVERY = MANIFOLDS | {
    "pose": cf.Product(cf.Rotations(), cf.Euclidean(3)),
    "wind and a number": cf.Product(cf.Cylinder(360), cf.Euclidean()),
    "many numbers": cf.Euclidean(14),
    "three angles": cf.Torus(3, 2 * np.pi),
    "three variables": cf.SPD(3),
    "one direction": cf.Stiefel(3, 1),
    "subspaces": cf.Grassmann(4, 2),
}


@pytest.mark.parametrize("name", EVERY)
def test_every_manifold_draws_whole_proper_and_empty_sets(name):
    manifold = EVERY[name]
    base, points = base_point(manifold), regression(manifold, 5, np.random.default_rng(0))[1]
    nested = [
        union(manifold, [base], [r], level) for r, level in [(0.2, 0.5), (np.inf, 0.99), (-np.inf, 0.1)]
    ]
    _, ax = plots.subplots(manifold, figure=Figure(figsize=(3, 3), dpi=40))
    assert plots.plot_set(nested, ax, points[0], background=points) is ax
    shown = texts(ax)
    assert {"99% set: everything", "50% set", "10% set: empty", "predicted", "observed"} <= set(shown)


@pytest.mark.parametrize("name", ["euclidean", "cylinder", "torus", "simplex", "spd", "rotations", "numbers"])
@pytest.mark.parametrize(("radius", "depth"), [(np.inf, 1), (-np.inf, 0)])
def test_a_whole_set_is_painted_and_an_empty_one_is_not(name, radius, depth):
    manifold = MANIFOLDS[name]
    ax = plots.plot_set(union(manifold, [base_point(manifold)], [radius]), plain_axes())
    spot = ax.transData.inverted().transform(ax.transAxes.transform((0.55, 0.45)))
    assert depths(ax, *spot[:, None]) == depth


def test_a_set_too_small_to_see_is_ringed():
    for radius in (1e-4, 0.3):
        ax = plots.plot_torus(union(cf.Torus(2, 360), [(100, 200)], [radius]), plain_axes())
        assert ("a tiny set lies here" in texts(ax)) == (radius < 0.1)


def test_ranges_show_each_interval_and_cut_an_arc_at_the_wrap():
    ax = plots.plot_set(union(cf.Euclidean(), [0, 5], [1, 2]), plain_axes())
    assert depths(ax, [-1.2, -0.8, 0.8, 2, 3.2, 6.8, 7.2], np.zeros(7)).tolist() == [0, 1, 1, 0, 1, 1, 0]
    ax = plots.plot_ranges(union(cf.Torus(3, 360), [(350, 180, 90)], [np.radians(36)]), plain_axes())
    assert depths(ax, np.array([10, 40, 300, 340]) / 360, np.zeros(4)).tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(("symmetry", "side"), [(None, "right"), ("O", "right"), ("O", "left")])
def test_cones_of_a_ball_have_its_radius_and_hold_its_members(symmetry, side):
    manifold = cf.Rotations(symmetry, side=side)
    region = union(manifold, [base_point(manifold)], [np.radians(12)])
    members, turn = region.sample(200, 0), np.array(manifold.symmetry or [np.eye(3)])[-1]
    members = members @ turn if side == "right" else turn @ members
    ax = plots.plot_cones(region, plain_axes(), members)
    assert {f"{name}\nwithin 12°" for name in "xyz"} <= set(texts(ax))
    tips = next(line for line in ax.lines if line.get_label() == "observed").get_xydata()
    assert (colours(ax, *tips.T) < 1).any(axis=1).all()
    tips = next(line for line in ax.lines if line.get_label() == "predicted").get_xydata()
    aside = tips + 1.2 * np.sin(np.radians(12)) * tips[:, ::-1] * (-1, 1) / np.hypot(*tips.T)[:, None]
    assert (depths(ax, *aside.T) == 0).all()


def test_a_turn_about_one_axis_leaves_its_cone_narrow():
    region = union(cf.Rotations(), [np.eye(3)], [np.radians(20)], stretch=np.diag([10, 10, 1]))
    assert {"x\nwithin 20°", "z\nwithin 2°"} <= set(texts(plots.plot_cones(region, plain_axes())))


def test_the_band_of_a_ball_of_matrices_has_its_closed_form():
    centre, radius = np.array([[4, 1.2], [1.2, 1]]), 0.6
    ax = plots.plot_ellipses(union(cf.SPD(2), [centre], [radius]), plain_axes())
    turn = np.linspace(0, 6, 20)
    ellipse = np.linalg.cholesky(centre) @ [np.cos(turn), np.sin(turn)]
    for power, depth in [(-1.2, 0), (-0.75, 1), (0.8, 1), (1.15, 0)]:
        assert (depths(ax, *np.exp(power * radius / 2) * ellipse) == depth).all()


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("numbers", 1),
        ("circle", 1),
        ("cylinder", 2),
        ("torus", 2),
        ("simplex", 3),
        ("rotations", 3),
        ("spd", 2),
        ("product", 3),
    ],
)
def test_names_stay_text(name, count):
    manifold, names = MANIFOLDS[name], [rf"$\oops{k}$ in US$ or A$" for k in range(count)]
    ax = plots.plot_set(union(manifold, [base_point(manifold)], [0.3]), plain_axes(), names=names)
    shown = {
        text.replace(r"\$", "$").split("\n")[0] for text in texts(ax)
    }  # As mathematics, they would raise.
    assert set(names) <= shown


def test_mistakes_are_named_before_anything_is_drawn():
    ax, region = plain_axes(), union(SPHERE, place([0], [0]), [0.1])
    mistakes = [
        (lambda: plots.plot_set(blobs(WIND, [[(0, 1)]] * 2, [[1]] * 2), ax), "batch has 2"),
        (lambda: plots.plot_set([], ax), "no sets"),
        (lambda: plots.plot_set([region, union(WIND, [(0, 1)], [1])], ax), "different manifolds"),
        (lambda: plots.plot_ternary(region, ax), "Simplex of three parts.*Sphere"),
        (lambda: plots.plot_set(region, ax, [[1, 0, 0], [1, 1, 1]]), "observed.*row 1"),
        (lambda: plots.plot_set(union(WIND, [(0, 1)], [1]), ax, names=["a"]), "list of 2"),
        (lambda: plots.plot_globe(region, ax, radius_degrees=0), "radius_degrees"),
        (lambda: plots.plot_map(region, Figure().add_subplot(polar=True)), "plain axes"),
    ]
    for call, words in mistakes:
        with pytest.raises(ValueError, match=words):
            call()
    assert not ax.has_data()


def test_pyplot_is_used_only_without_axes():
    program = """
import sys, coverfold as cf
from matplotlib.figure import Figure
sets = cf.conformalize(cf.Circle(360), [0] * 20, range(20), shape="ball").predict_set([10])
cf.plots.plot_set(sets, Figure().add_subplot())
assert "matplotlib.pyplot" not in sys.modules
import matplotlib
matplotlib.use("agg")
assert cf.plots.plot_set(sets).figure is sys.modules["matplotlib.pyplot"].gcf()
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
