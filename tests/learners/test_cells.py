import numpy as np
import pandas as pd
import pytest

from coverfold.inputs.covariates import Covariates
from coverfold.learners.cells import Boxes, Grid, Occupied


def intervals(bins, X, periodic=None):
    covariates = Covariates.learn(X, periodic)
    values = covariates.read(X)
    return Grid.from_bins(bins, covariates, values).factors(values, np.zeros(len(X), int))[1].tolist()


def column(*values):
    return np.array(values, float)[:, None]


def test_cells_are_closed_below_and_the_ends_reach_out():
    x = column(-5, 0, 0.99, 1, 2, 3, 9)
    assert intervals([[0, 1, 2, 3]], x) == intervals([0, 1, 2, 3], x) == [0, 0, 0, 1, 2, 2, 2]
    assert intervals(2, x) == [0, 0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("edges", [[-45, 45, 135, 225, 315], [45, 135, 225, 315]])
def test_periodic_cells_wrap(edges):
    assert intervals([edges], column(315, 360, 0, -10, 44, 45, 314), {0: 360}) == [0, 0, 0, 0, 0, 1, 3]
    assert len(set(intervals(4, column(0, 360, 89), {0: 360}))) == 1


def test_dates_and_categories():
    days = pd.DataFrame({"day": pd.to_datetime(["2020-01-31", "2020-02-01"])})
    assert intervals([["2020-01-01", "2020-02-01", "2020-03-01"]], days) == [0, 1]
    assert intervals([pd.date_range("2020-01-01", periods=3, freq="MS", tz="UTC")], days) == [0, 1]
    assert intervals(2, pd.DataFrame({"site": list("cabc")})) == [2, 0, 1, 2]


@pytest.mark.parametrize(
    "bins", [0, 2.5, "auto", [[1]], [[0, 2, 1]], [[0, np.nan]], [[0, 1], [0, 1]], [[0, 400]], []]
)
def test_bad_bins_are_refused(bins):
    with pytest.raises(ValueError, match="bins"):
        intervals(bins, column(1, 2), {0: 360})


def test_only_occupied_cells_are_numbered():
    factors = np.random.default_rng(0).integers(1000, size=(40, 30))
    occupied, cells = Occupied.learn(list(np.c_[factors, factors]))
    assert sorted(cells[:30]) == list(range(len(occupied)))
    assert (occupied.find(list(factors)) == cells[30:]).all()
    for changed in (0, 20, 39):
        for value in (-1, 1000):
            unseen = factors.copy()
            unseen[changed] = value
            assert (occupied.find(list(unseen)) == 30).all()


def test_boxes_are_even_and_follow_the_column_that_matters():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(1000), rng.lognormal(size=(1000, 30))]
    y, strata = np.log(X[:, 7:8]) ** 2, np.zeros(1000, np.int64)
    boxes = Boxes.learn(X, y, strata, 0, Covariates.learn(X, None), 4000)
    counts = np.unique(boxes.factors(X, strata), return_counts=True)[1]
    assert boxes.columns[0] == 7
    assert 16 <= counts.min() <= counts.max() <= counts.min() + 1
