import numpy as np
import pytest
from matplotlib.figure import Figure

import coverfold as cf
from coverfold import plots

rng = np.random.default_rng(0)
X = rng.random((400, 1))
Y = np.sin(4 * X) + rng.normal(0, [0.3, 0.1], (400, 2))


def region_at(points, y=Y[:, 0], level=0.95, k=20, **options):
    return cf.PNNRegressor(k, **options).fit(X, y).expectation_region(np.c_[points], confidence_level=level)


def limits_drawn(ax, x):
    """The band's and the intervals' lowest and highest values at each x."""
    outlines = [filled.get_paths()[0].vertices for filled in ax.collections]
    return np.array([[np.sort(xy[xy[:, 0] == at, 1])[[0, -1]] for at in x] for xy in outlines])


def test_the_band_and_the_intervals_are_drawn_at_unsorted_points():
    x = rng.permutation(np.linspace(0.1, 0.9, 9))
    region = region_at(x, Y)
    ax = plots.plot_band(region, x, Figure().add_subplot(), coordinate=1)
    assert np.allclose(limits_drawn(ax, x), [region.band()[:, 1], region.intervals()[:, 1]])
    assert (np.diff(ax.lines[0].get_xdata()) > 0).all()


def test_a_band_of_angles_is_in_the_users_unit_and_unbroken():
    x = np.linspace(0.1, 0.9, 9)
    region = region_at(x, (40 * Y[:, 0] - 15) % 360, manifold=cf.Circle(360))
    ax = plots.plot_band(region, x, Figure().add_subplot())
    curve = ax.lines[0].get_ydata()
    assert np.ptp(region.estimate) > 300
    assert np.ptp(curve) < 90
    assert np.allclose(limits_drawn(ax, x)[0], curve[:, None] + np.degrees(region.band()[:, 0]))


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_the_joint_ellipse_is_the_edge_of_what_the_pair_contains(level):
    ax = plots.plot_joint(region_at([0.3, 0.8, 0.33], level=level), Figure().add_subplot(), pair=(2, 0))
    both = region_at([0.33, 0.3], level=level)
    for step in ax.patches[0].get_xy()[::12] - both.estimate:
        assert both.contains(both.estimate + 0.99 * step)
        assert not both.contains(both.estimate + 1.01 * step)


def test_a_repeated_point_gives_its_interval_on_the_diagonal():
    region = region_at([0.5, 0.5])
    x, y = plots.plot_joint(region, Figure().add_subplot()).patches[0].get_xy().T
    assert np.allclose(x, y)
    assert np.allclose([x.min(), x.max()], region.intervals()[0], atol=1e-4)


def test_a_region_without_limits_says_so():
    region = cf.PNNRegressor(1).fit(X[:20], Y[:20, 0]).expectation_region(X[:2])  # Lone voters, few rows
    assert np.isinf(region.standard_errors).all()
    assert (
        "95% region: unbounded"
        in plots.plot_joint(region, Figure().add_subplot()).get_legend_handles_labels()[1]
    )
    assert (
        "no finite limits"
        in plots.plot_band(region, [0, 1], Figure().add_subplot()).get_legend_handles_labels()[1]
    )


def test_mistakes_are_named():
    region, ax = region_at([0.3, 0.6]), Figure().add_subplot()
    with pytest.raises(ValueError, match="pair must be"):
        plots.plot_joint(region, ax, pair=(0, 2))
    with pytest.raises(ValueError, match="coordinate must be"):
        plots.plot_band(region, [0, 1], ax, coordinate=1)
    with pytest.raises(ValueError, match="3"):
        plots.plot_band(region, [0, 1, 2], ax)


def test_a_band_that_winds_further_than_a_turn_is_drawn_within_one():
    rng = np.random.default_rng(0)
    x, at = rng.random((400, 1)), np.linspace(0, 1, 30)
    model = cf.PNNRegressor(manifold=cf.Circle(360)).fit(x, (900 * x[:, 0] + rng.normal(0, 9, 400)) % 360)
    region = model.expectation_region(at[:, None])
    ax = cf.plots.plot_band(region, at)
    assert ax.get_ylim() == (0, 360)
    drawn = np.array([line.get_ydata() for line in ax.lines])
    assert np.isclose(drawn, region.estimate).any(axis=0).all()
