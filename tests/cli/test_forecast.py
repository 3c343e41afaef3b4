"""`coverfold forecast` and `coverfold backtest`, against the library on the same rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path as Outline
from scipy import signal

import coverfold as cf

OPTIONS = "--response level --time year month day hour --series site --leads 3h 1h --effort quick"


@pytest.fixture
def gauges(run):
    """Two sites' hours, in the order of time."""
    rng, time = np.random.default_rng(0), pd.date_range("2024-02-20", periods=300, freq="h").repeat(2)
    level = signal.lfilter([1], [1, 0, -0.8], rng.normal(size=600)).round(3)
    parts = {name: getattr(time, name) for name in ("year", "month", "day", "hour")}
    table = pd.DataFrame({"site": ["=Bonn", "Köln"] * 300, **parts, "level": level}, time)
    table.to_csv("all.csv", index=False)
    return table


def fitted(rows):
    model = cf.ConformalForecaster(leads=["1h", "3h"], effort="quick", random_state=0)
    return model.fit(rows["level"], rows.index, series=rows["site"])


def test_the_table_holds_the_librarys_sets_whatever_the_order(run, gauges):
    now = fitted(gauges).forecast(gauges["level"], gauges.index, series=gauges["site"], confidence_level=0.8)
    pd.concat([gauges[:3].assign(level=9), gauges.sample(frac=1, random_state=0)]).to_csv(
        "a.csv", index=False
    )
    ran = run(f"forecast a.csv {OPTIONS} --level 0.8 --picture a.svg")
    assert "a later row has the same time: 3" in ran.err
    assert ran.table[["series", "lead"]].values.tolist() == [
        [s, k] for s in ("'=Bonn", "Köln") for k in ("1h", "3h")
    ]
    later = ran.table.query("lead == '3h'")
    assert set(later["valid_time"]) == {"2024-03-03 14:00:00"}
    for prefix, sets in (("", now.sets("3h")), ("tube_", now.tube("3h"))):
        np.testing.assert_allclose(
            later[[f"{prefix}level_low", f"{prefix}level_high"]], sets.to_frame().iloc[:, 1:3]
        )
    assert Path("a.svg").read_text("utf-8").count('id="axes_') == 2


def test_a_saved_forecaster_goes_on_from_where_it_stopped(run, refused, gauges):
    for name, rows in {"a": gauges[:400], "b": gauges[400:598], "c": gauges[598:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    run(f"forecast a.csv {OPTIONS} --save m")
    at_once = run("forecast all.csv --model m").out
    assert run("backtest all.csv --model m --json").json["by_lead"][0]["forecasts"] == 198
    run("forecast b.csv --model m --save m")
    assert run("forecast c.csv --model m").out == at_once
    assert cf.load("m").leads_ == ("1h", "3h")
    assert "--leads does not apply to --model" in refused("forecast c.csv --model m --leads 2h")
    assert "m is a forecaster" in refused("predict m c.csv")


def test_a_backtest_is_the_librarys_and_its_table_agrees(run, gauges):
    found = run(f"backtest all.csv {OPTIONS} --start 2024-02-29 --out a.parquet --report a.html --json").json
    past = fitted(gauges[:"2024-02-28"]).backtest(gauges["level"], gauges.index, series=gauges["site"])
    assert found["by_lead"] == cf.evaluate(past).to_dict()["by_lead"]
    table = pd.read_parquet("a.parquet").query("lead == '1h'").dropna()
    assert table["in_set"].mean() == found["by_lead"][0]["coverage"]
    truth = gauges.set_index("site", append=True)["level"]
    assert list(table["level_observed"]) == list(
        truth[zip(table["valid_time"], table["series"], strict=True)]
    )
    assert found["verdict"].split(": ")[0] in Path("a.html").read_text("utf-8")


def test_columns_known_ahead_come_from_rows_without_a_response(run, gauges):
    table = gauges.assign(model=gauges["level"] + np.random.default_rng(1).normal(0, 0.1, 600))
    table.assign(level=table["level"].where(np.arange(600) < 594)).to_csv("a.csv", index=False)
    ran = run(f"forecast a.csv {OPTIONS} --known-ahead model")
    assert "warning" not in ran.err
    np.testing.assert_allclose(ran.table["level_centre"], table["level"].iloc[[594, 598, 595, 599]], atol=0.5)
    table.to_csv("b.csv", index=False)
    assert "no row gives it 1h later" in run(f"forecast b.csv {OPTIONS} --known-ahead model").err


def test_a_cone_is_cut_at_the_antimeridian(run):
    rng, step = np.random.default_rng(0), np.tile(np.arange(20), 20)
    lat, lon = rng.normal(0, 0.1, (2, 20, 20)).cumsum(axis=2).reshape(2, -1)
    lon = (lon + step + 159 + 180) % 360 - 180
    pd.DataFrame({"storm": np.arange(400) // 20, "t": step, "lat": lat, "lon": lon}).to_csv(
        "a.csv", index=False
    )
    line = "forecast a.csv --manifold sphere --response lat lon --time t --series storm --leads 1 4"
    run(f"{line} --effort quick --save m")
    pd.DataFrame({"storm": "new", "t": np.arange(20, 26), "lat": 0, "lon": np.arange(173, 179)}).to_csv(
        "b.csv", index=False
    )
    run("forecast b.csv --model m --out a.geojson")
    features = json.loads(Path("a.geojson").read_text())["features"]
    assert [feature["properties"]["lead"] for feature in features] == ["cone", "1", "4"]
    rings = [np.array(polygon[0]) for polygon in features[0]["geometry"]["coordinates"]]
    assert all(abs(ring[:, 0]).max() == 180 and np.ptp(ring[:, 0]) < 10 for ring in rings)
    inside = np.any(
        [Outline(ring).contains_points([(179.5, 0), (-179, 0), (170, 0), (-179, 9)]) for ring in rings],
        axis=0,
    )
    assert inside.tolist() == [True, True, False, False]


def test_a_cluster_gives_the_same_table(run, gauges, client):
    here = run(f"backtest all.csv {OPTIONS} --out here.csv")
    assert run(f"backtest all.csv {OPTIONS} --out there.csv --scheduler {client.scheduler.address}") == here
    assert Path("here.csv").read_text("utf-8") == Path("there.csv").read_text("utf-8")


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        ("day", "30", "30 is no day from 1 to 29"),
        ("hour", "", "the time is missing"),
        ("level", "high", "not a number"),
    ],
)
def test_a_bad_cell_is_named_with_its_line_and_series(refused, gauges, column, cell, words):
    table = gauges.astype(str)
    table.iloc[7, table.columns.get_loc(column)] = cell
    table.to_csv("a.csv", index=False)
    error = refused(f"forecast a.csv {OPTIONS}")
    assert "a.csv, line 9 (series 'Köln')" in error
    assert words in error


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("--series site", "", "line 3: an earlier row has the same time"),
        ("3h 1h", "90min", "reports every 1h"),
        ("3h 1h", "3 1", "need units"),
        ("3h 1h", "30D", "too little history"),
        ("--leads 3h 1h", "", "give --time"),
        ("quick", "quick --level 0.999", "for the level 0.999"),
        ("quick", "quick --start 01/03/2024", "year first"),
        ("quick", "quick --start 2025-01-01", "within the times"),
        ("quick", "quick --out a.geojson", "places on the globe"),
    ],
)
def test_mistakes_are_named_and_write_nothing(refused, gauges, old, new, words):
    assert words in refused(f"backtest all.csv {OPTIONS.replace(old, new)} --report a.html")
    assert [path.name for path in Path().iterdir()] == ["all.csv"]
