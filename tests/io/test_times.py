"""Times that are spread over columns, against the standard library's calendar."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from coverfold.io.columns import Column
from coverfold.io.table import Table
from coverfold.io.times import join_times, time_columns

MOMENTS = [datetime(1998, 12, 30) + timedelta(hours=431 * k, minutes=7 * k) for k in range(60)]


def read(tmp_path, header, lines):
    (tmp_path / "a.csv").write_text("\n".join([header, *lines]) + "\n")
    table = Table(tmp_path / "a.csv", time_columns(header.split(","), has_dates=True))
    return join_times(table.learn().values, table.columns)


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("year,month,day,hour,minute", "%Y,%m,%d,%H,%M"),
        ("YY,MM,DD,hh,mm", "%y,%m,%d,%H,%M"),
        ("Jahr,Monat,Tag,Zeit", "%Y,%m,%d,%H:%M"),
        ("date,time", "%d.%m.%Y,%H:%M:%S"),
        ("date,hour,minute", "%Y%m%d,%H,%M"),
        ("day,time", "%Y-%m-%d,%I:%M %p"),
        ("date,time", "%Y%m%d,%H%M"),
        ("Year,DOY,HHMM", "%Y,%j,%H%M"),
        ("MESS_DATUM", "%Y%m%d%H%M"),
    ],
)
def test_every_layout_gives_the_same_moments(tmp_path, header, form):
    assert list(read(tmp_path, header, [f"{moment:{form}}" for moment in MOMENTS])) == MOMENTS


def test_hour_24_ends_the_day_and_a_missing_part_leaves_no_time(tmp_path):
    times = read(tmp_path, "year,month,day,hour", ["2024,2,29,24", "2024,,1,3", "2024,3,1,"])
    assert times[0] == datetime(2024, 3, 1)
    assert times[1:].isna().all()


def test_a_month_is_its_first_day(tmp_path):
    assert list(read(tmp_path, "year,month", ["2023,12", "2024,1"])) == [
        datetime(2023, 12, 1),
        datetime(2024, 1, 1),
    ]


def test_hours_are_those_of_the_wall_clock_in_the_dates_zone():
    days = pd.Series(pd.to_datetime(["2024-03-31"] * 2)).dt.tz_localize("Europe/Berlin")
    times = join_times(pd.DataFrame({"date": days, "hour": [1.0, 3.0]}), [Column("date"), Column("hour")])
    assert np.diff(times)[0] == timedelta(hours=1)


@pytest.mark.parametrize(
    ("header", "line", "words"),
    [
        ("year,month,day", "2023,2,29", "row 1, column 'day': 29 is no day from 1 to 28"),
        ("year,month,day", "2023,13,1", "13 is no month"),
        ("year,month,day", "2023,1.5,1", "1.5 is no month"),
        ("year,doy,hour", "2023,366,1", "366 is no day from 1 to 365"),
        ("year,doy,hour", "2023,1,25", "25 is no hour"),
        ("tag,monat,jahr", "15,1,23", "15 is no year"),
        ("day,month,year", "15,1,23", "'day' would be read as the year"),
        ("year,day,month", "2023,1,1", "'month' would be read as the hour"),
    ],
)
def test_a_wrong_part_is_named(tmp_path, header, line, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path, header, ["2023,1,1", line])
