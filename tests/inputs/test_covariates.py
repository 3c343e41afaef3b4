import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from coverfold.compute.arguments import check_level
from coverfold.inputs.covariates import Covariates

COLUMNS = {
    "angle": [-90.0, 360.0, None],
    "flag": [True, False, None],
    "site": ["b", None, "a"],
    "day": [datetime.date(1970, 1, 2), None, datetime.date(1970, 1, 1)],
    "moment": [None, *(datetime.datetime(1970, 1, 1, hour, tzinfo=datetime.UTC) for hour in (1, 2))],
}
NAN = np.nan


@pytest.mark.parametrize(
    "make", [pd.DataFrame, lambda c: pd.DataFrame(c).convert_dtypes(), pl.DataFrame, pa.table]
)
def test_every_kind_of_frame_reads_alike(make):
    frame = make(COLUMNS)
    values = Covariates.learn(frame, {"angle": 360}).read(frame, allow_missing=True)
    expected = [[270, 1, 1, 86400, NAN], [0, 0, NAN, NAN, 3600], [NAN, NAN, 0, 0, 7200]]
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": [1, np.nan]}, "row 1, column 'a': the value is missing"),
        ({"a": [np.inf, 1]}, "row 0, column 'a': infinity"),
        ({"a": [1, 999]}, "row 1, column 'a': 999 is more than two periods"),
        ({"a": ["1.5", "M"]}, "row 1, column 'a': 'M'"),
        ({"b": ["x", "z"]}, "row 1, column 'b': the category"),
    ],
)
def test_a_bad_value_is_named(change, message):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]})
    with pytest.raises(ValueError, match=message):
        Covariates.learn(frame, {"a": 360}).read(frame.assign(**change))


def test_a_wrong_column_is_named():
    frame = pd.DataFrame({"a": [1.0]})
    with pytest.raises(ValueError, match="periodic names the column 'b'"):
        Covariates.learn(frame, {"b": 360})
    with pytest.raises(ValueError, match=r"lacks the columns \['a'\]"):
        Covariates.learn(frame, None).read(frame.rename(columns={"a": "c"}))


def test_a_level_is_read_as_typed():
    assert check_level(np.float32(0.9)) == 0.9
    for level in (0, 1, 90, np.nan, "0.9"):
        with pytest.raises(ValueError, match="strictly between 0 and 1"):
            check_level(level)
