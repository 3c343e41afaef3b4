"""Pictures of forecasts show the sets that the forecasts hold."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from matplotlib.figure import Figure

import coverfold as cf

TIME = pd.date_range("2024-01-01", periods=300, freq="h")
WALK = np.random.default_rng(0).normal(size=(300, 2)).cumsum(axis=0)


def backtest(manifold, y, series=None):
    model = cf.ConformalForecaster(manifold, ["1h", "3h"], effort="quick", random_state=0)
    return model.fit(y[:250], TIME[:250], series=series and series[:250]).backtest(y, TIME, series=series)


def draw(forecast, y):
    return cf.plots.plot_forecast(forecast, Figure().add_subplot(), history=(y, TIME))


def test_a_fan_spans_each_set_at_its_valid_time():
    y = WALK[:, 0]
    one = backtest(None, y)[10]
    ax = draw(one, y)
    for band, read in zip(ax.collections, (one.sets, one.tube), strict=True):
        along, heights = band.get_paths()[0].vertices.T
        at = heights[along == date2num(TIME[263])]
        np.testing.assert_allclose([at.min(), at.max()], read("3h").to_frame().iloc[0, 1:3].to_numpy(float))
    _, observed, history = ax.lines
    np.testing.assert_array_equal(observed.get_ydata(), y[[261, 263]])
    np.testing.assert_array_equal(history.get_ydata(), y[254:261])


def test_a_fan_of_angles_does_not_tear_at_north():
    y = (np.random.default_rng(0).normal(0, 8, 300)) % 360
    assert np.ptp(draw(backtest(cf.Circle(360), y)[0], y).get_ylim()) < 120


def test_a_cone_crosses_the_antimeridian_whole():
    y = cf.Sphere.from_lat_lon(10 + WALK[:, 0] / 50, 180 + (np.arange(300) - 261) / 5 + WALK[:, 1] / 50)
    ax = draw(backtest(cf.Sphere(2), y)[10], y)
    assert np.ptp(ax.get_xlim()) < 10
    assert [text.get_text() for text in ax.texts] == ["1h", "3h"]
    assert all(ax.patches[0].get_path().contains_point(text.xy) for text in ax.texts)


def test_roses_share_a_scale_and_the_page_keeps_names_as_text():
    y = np.c_[10 * WALK[:, 0] % 360, 30 + WALK[:, 1]]
    past = backtest(cf.Cylinder(360), y, ["<script>$x^$"] * 300)
    first, second = draw(past[0], y).child_axes
    assert (first.name, first.get_ylim()) == ("polar", second.get_ylim())
    page = cf.plots.report_page(cf.evaluate(past[:2], volume_rows=2), title="<b>")
    assert "<script" not in page
    assert "&lt;b&gt;" in page
    assert "persistence, 3h" in page
    with pytest.raises(ValueError, match="this batch has 50"):
        cf.plots.plot_forecast(past)
