from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from coverfold.inputs.labels import learn_labels, read_labels

CONTAINERS = [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("values", [["b", "a"], [7, 3], [0.5, 0.1], [date(2020, 1, 2), date(2020, 1, 1)]])
def test_every_container_gives_the_same_labels(container, values):
    labels, codes = learn_labels(container([*values, values[0]]), 3, "groups")
    assert labels == tuple(map(str, values[::-1]))
    assert codes.tolist() == [1, 0, 1]


def test_a_number_is_one_label_however_typed_and_an_unseen_one_is_minus_one():
    labels, _ = learn_labels(pd.Series([3, 10], index=[9, 0]), 2, "strata")
    assert read_labels([3.0, "3", np.float32(10), 4], labels, 4, "strata").tolist() == [1, 1, 0, -1]


@pytest.mark.parametrize(
    "values",
    [
        ["a", None],
        ["a", np.nan],
        pd.array([1, None]),
        pl.Series(["a", None]),
        np.ma.array([1, 2], mask=[0, 1]),
    ],
)
def test_a_missing_label_is_refused_by_row(values):
    with pytest.raises(ValueError, match="groups, row 1: the label is missing"):
        learn_labels(values, 2, "groups")


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="X has 3, strata has 2"):
        learn_labels([1, 2], 3, "strata")
    with pytest.raises(ValueError, match="one label a row"):
        learn_labels("season", 6, "strata")
