"""`coverfold demo`: three kinds of prediction set for real wind, measured and drawn."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from coverfold.cli.terminal import progress, show

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from coverfold.sets.prediction_sets import PredictionSet

_LEVEL = 0.9
_MEASURED = 100  # Held-out hours whose sets' areas are averaged.
_UPSTREAM, _DOWNSTREAM = ["lga_dir_deg", "lga_speed_kt"], ["jfk_dir_deg", "jfk_speed_kt"]


def demo(*, out: Path = Path("coverfold-demo")) -> None:
    """Predict the wind at JFK from the wind at LaGuardia, and draw the prediction sets.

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
    show("Predicting the hourly wind at JFK from the wind at LaGuardia (New York, 2013).")
    with progress("Fitting (the first run also compiles)"):
        import numpy as np

        held_out, sets = _predict()
        sample = np.random.default_rng(0).choice(len(held_out), _MEASURED, replace=False)
        coverage = {name: batch.contains(held_out[_DOWNSTREAM]).mean() for name, batch in sets.items()}
        areas = {name: batch[sample].volume() for name, batch in sets.items()}
    show(f"{_LEVEL:.0%} sets, tested on {len(held_out):,} hours of days that no method saw:\n")
    show(f"  {'':38}coverage   mean area")
    for name in sets:
        show(f"  {name:38}{coverage[name]:8.1%}{areas[name].mean():12.1f}")
    show(f"\nAreas are in radians x knots, over {_MEASURED} of those hours, drawn at random.")

    # The choice is blind to the wind that blew, and to the other two methods.
    typical = sample[np.argsort(next(iter(areas.values())))[_MEASURED // 2]]
    figure = _draw(held_out.iloc[typical], {name: batch[typical] for name, batch in sets.items()}, coverage)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)
    show(f"The picture shows the hour whose first set has the median area: {path}")


def _predict() -> tuple[Any, dict[str, Any]]:
    """The held-out hours, and each method's sets for them."""
    import coverfold as cf

    hours = cf.datasets.load_wind()
    # Whole days are held out, since one hour's wind gives away the next one's.
    turn = hours["time"].str[:10].factorize()[0] % 5
    held_out, for_ball = hours[turn == 0], hours[turn == 2]  # The ball ranks errors on days of its own.
    training = hours[(turn != 0) & (turn != 2)]
    X, y, wind = training[_UPSTREAM], training[_DOWNSTREAM], cf.Cylinder(period=360)
    forest = cf.ConformalForest(wind, periodic={"lga_dir_deg": 360}, random_state=0).fit(X, y)
    partition = cf.ConformalPartition(wind, periodic={"lga_dir_deg": 360}, random_state=0).fit(X, y)
    ball = cf.ConformalRegressor(forest, shape="ball").conformalize(
        for_ball[_UPSTREAM], for_ball[_DOWNSTREAM]
    )
    models = {
        "ConformalForest (the default)": forest,
        "ConformalPartition (the paper's)": partition,
        "A ball around the forest's prediction": ball,
    }
    return held_out, {name: model.predict_set(held_out[_UPSTREAM], _LEVEL) for name, model in models.items()}


def _draw(hour: Any, sets: dict[str, "PredictionSet"], coverage: dict[str, float]) -> "Figure":
    from matplotlib.figure import Figure

    from coverfold.plots import plot_polar

    figure = Figure(figsize=(10.5, 4.7))
    # Fixed margins, because a layout engine would draw everything twice.
    figure.subplots_adjust(left=0.04, right=0.96, bottom=0.18, top=0.77, wspace=0.3)
    panels = figure.subplots(1, len(sets), subplot_kw={"projection": "polar"})
    for ax, (name, region) in zip(panels, sets.items(), strict=True):
        plot_polar(region, ax, hour[_DOWNSTREAM].to_numpy(float), names=["", "knots"])
        ax.set_title(
            f"{name}\narea {region.volume():.1f}; covers {coverage[name]:.1%} of hours", size="medium"
        )
    fastest = max(ax.get_rmax() for ax in panels)
    for ax in panels:
        ax.set_rmax(fastest)
    direction, speed = hour[_UPSTREAM]
    figure.suptitle(
        f"The wind at JFK, given {speed:g} knots from {direction:g}° at LaGuardia "
        f"({hour['time'].replace('T', ' ')} UTC)"
    )
    return figure
