"""`coverfold demo`: forecasts of real wind from its own past, measured and drawn."""

from pathlib import Path

from coverfold.cli.terminal import progress, show

_LEADS, _START = ("1h", "3h", "12h"), "2013-10-01"
_MEASURED = 100  # Forecasts whose sets' areas are averaged


def demo(*, out: Path = Path("coverfold-demo")) -> None:
    """Forecast the wind at JFK up to twelve hours ahead, check the forecasts, and draw one.

    Parameters
    ----------
    out
        The folder for the picture.
    """
    from coverfold.io.atomic import atomic_write, check_output

    if out.is_file():
        raise NotADirectoryError(f"{out} is a file; --out takes a folder")
    out.mkdir(parents=True, exist_ok=True)
    check_output(path := out / "demo.png")
    show("Forecasting the hourly wind at JFK from its own past. The fit has January to September 2013.\n")
    with progress("Fitting (the first run also compiles)"):
        import numpy as np

        import coverfold as cf
        from coverfold.plots.forecasts import forecast_figure

        hours = cf.datasets.load_wind(2013)
        y, time = hours[["jfk_dir_deg", "jfk_speed_kt"]], hours["time"]
        model = cf.ConformalForecaster(cf.Cylinder(period=360), _LEADS, effort="quick", random_state=0)
        past = model.fit(y[time < _START], time[time < _START]).backtest(y, time, start=_START)
        result = cf.evaluate(past, volume_rows=_MEASURED)
    show(repr(result))

    # The choice is blind to the wind that then blew.
    some = past[np.random.default_rng(0).choice(np.flatnonzero(past.is_observed()), _MEASURED, replace=False)]
    typical = some[int(some.sets(_LEADS[0]).volume().argsort()[_MEASURED // 2])]
    figure = forecast_figure(typical, ["", "knots"])
    direction, speed = typical.last[0]
    figure.axes[0].set_title(
        f"The wind at JFK, after {speed:g} knots from {direction:g}° ({typical.times[0]:%Y-%m-%d %H:%M} UTC)"
    )
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)
    show(f"\nThe picture shows a forecast whose first set has the median area: {path}")
