"""Errors and warnings say where they apply, as data."""

import pickle

import numpy as np
import pandas as pd
import pytest

import coverfold as cf
from coverfold.compute.errors import in_partition, relabel
from coverfold.compute.outcomes import attempt, warn
from coverfold.manifolds import PointError


def test_a_refusal_holds_its_place():
    X = pd.DataFrame({"a": np.arange(9.0), "row 1": np.r_[np.ones(4), np.inf, np.ones(4)]})
    with pytest.raises(cf.InputError) as caught:
        cf.PNNRegressor().fit(X, np.arange(9.0))
    error = caught.value
    assert (error.argument, error.row, error.column) == ("X", 4, "row 1")
    assert str(relabel(error, "a.csv, line 6")) == "a.csv, line 6, column 'row 1': infinity is not a value"


@pytest.mark.parametrize(
    "error",
    [
        in_partition(cf.InputError("{odd}", 3, argument="X", column="{a}"), 2),
        relabel(cf.InputWarning("is thin", 3, template="the cell of {place} {cause}"), "line 5"),
        PointError((1, 2), "it is off", 0),
    ],
)
def test_pickling_loses_nothing(error):
    other = pickle.loads(pickle.dumps(error))
    assert (type(other), str(other), vars(other)) == (type(error), str(error), vars(error))


def test_only_the_row_at_fault_is_renamed():
    def work():
        warn("row 0 is a label here")
        warn(cf.InputWarning("so is row 0", 1, "strata"))
        raise cf.InputError("and row 0", 2, "y")

    with pytest.warns(cf.InputWarning) as caught, pytest.raises(cf.InputError, match=r"^c: and row 0$"):
        attempt(work).unpack("abc".__getitem__)
    assert [str(each.message) for each in caught] == ["row 0 is a label here", "b: so is row 0"]
