"""Dask frames give the answers of pandas frames."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import coverfold as cf
from tests.cases import regression
from tests.compute.test_cluster import die_once
from tests.io.models import WIND, fitted_models, table

COLUMNS, RESPONSE = ["x", "angle", "kind", "day"], ["direction", "speed"]
X, Y, STRATA = table(90, 5)
FRAME = X.assign(direction=Y[:, 0], speed=Y[:, 1], side=STRATA).set_axis(np.arange(90) * 2)


@pytest.fixture
def lazy():
    """Partitions of unequal lengths, one of them empty."""
    return dd.from_pandas(FRAME, npartitions=1).repartition(divisions=[0, 21, 22, 100, 178])


def assert_equal(found, expected):
    computed = found.compute()
    assert computed.index.equals(FRAME.index)
    assert np.all(computed.dtypes == found.dtypes)
    np.testing.assert_array_equal(computed.to_numpy(), expected)


@pytest.mark.parametrize("name", ["partition_grid", "conformal_forest", "wrapper"])
def test_sets_and_p_values(name, lazy):
    model = fitted_models()[name]
    ours, theirs = ({} if name == "wrapper" else {"strata": frame["side"]} for frame in (lazy, FRAME))
    assert_equal(model.p_value(lazy[COLUMNS], lazy[RESPONSE], **ours), model.p_value(X, Y, **theirs))
    sets, expected = model.predict_set(lazy, 0.7, **ours), model.predict_set(X, 0.7, **theirs)
    assert_equal(sets.contains(lazy[RESPONSE]), expected.contains(Y))
    assert_equal(sets.centre, expected.centre)
    np.testing.assert_array_equal(sets.compute().contains(Y), expected.contains(Y))


def test_readings_of_sets(lazy):
    model = cf.ConformalPartition(WIND, bins=1, bandwidth=0.5).fit(X, Y)
    sets, expected = model.predict_set(lazy), model.predict_set(X)
    for name in ("volume", "log_volume", "share", "radius"):
        assert_equal(getattr(sets, name)(), getattr(expected, name)())
    assert_equal(sets.is_whole, expected.is_whole)
    assert_equal(sets.holds_calm, expected.holds_calm)
    frame = expected.to_frame(["from", "knots"]).set_axis(FRAME.index)
    pd.testing.assert_frame_equal(sets.to_frame(["from", "knots"]).compute(), frame)


@pytest.mark.parametrize("name", ["pnn_forest", "forest_regressor", "likelihood_ratio", "wrapper"])
def test_predictions(name, lazy):
    assert_equal(fitted_models()[name].predict(lazy[COLUMNS]), fitted_models()[name].predict(X))


def test_bounds(lazy):
    assert_equal(fitted_models()["bound"].predict_bound(lazy), fitted_models()["bound"].predict_bound(X))


def test_someone_elses_model_and_its_saved_predictions(lazy):
    theirs = LinearRegression().fit(FRAME[["x"]], FRAME["speed"])
    wrapper = cf.ConformalRegressor(theirs, shape="ball").conformalize(FRAME[["x"]], FRAME["speed"])
    assert_equal(wrapper.p_value(lazy[["x"]], lazy["speed"]), wrapper.p_value(FRAME[["x"]], FRAME["speed"]))
    with pytest.warns(UserWarning, match="gathers predicted and observed"):
        saved = cf.conformalize(None, lazy["x"], lazy["speed"], shape="ball")
    assert_equal(saved.predict_set(lazy["x"]).volume(), saved.predict_set(FRAME["x"]).volume())


def test_matrices_are_flattened_into_columns():
    values, points = regression(cf.Rotations(), 90, np.random.default_rng(0))
    model = cf.ConformalPartition(cf.Rotations(), bins=1, bandwidth=0.5).fit(values, points)
    rows = dd.from_pandas(pd.DataFrame(np.c_[values, points.reshape(90, 9)], FRAME.index), npartitions=2)
    assert_equal(model.predict(rows[[0, 1]]), model.predict(values).reshape(90, 9))
    assert_equal(model.p_value(rows[[0, 1]], rows[list(range(2, 11))]), model.p_value(values, points))


def test_fit_gathers_and_says_so(lazy, tmp_path):
    model = cf.ConformalPartition(WIND, random_state=0)
    with pytest.warns(
        UserWarning, match="fit needs all rows at once, so it gathers X and y and strata"
    ) as said:
        cf.save(model.fit(lazy[COLUMNS], lazy[RESPONSE], strata=lazy["side"]), tmp_path / "lazy")
    assert said[0].filename == __file__
    cf.save(model.fit(X, FRAME[RESPONSE], strata=STRATA), tmp_path / "eager")
    assert (tmp_path / "lazy").read_bytes() == (tmp_path / "eager").read_bytes()


def test_nothing_is_read_until_it_is_computed_and_a_later_fit_changes_nothing(lazy):
    model = clone(fitted_models()["pnn_forest"]).fit(X, Y)
    unreadable = lazy.map_partitions(lambda _: 1 / 0, meta=FRAME[:0])
    expected, waiting, failing = model.predict(X), model.predict(lazy), model.predict(unreadable)
    model.fit(X[:9], Y[:9])
    assert_equal(waiting, expected)
    with pytest.raises(ZeroDivisionError):
        failing.compute()


def test_mistakes(lazy):
    model = fitted_models()["partition"]
    with pytest.raises(ValueError, match=r"lacks the columns \['day'\]"):
        model.predict(lazy[COLUMNS[:3]])
    with pytest.raises(ValueError, match="confidence_level"):
        model.predict_set(lazy, 90)
    with pytest.raises(ValueError, match="y must be columns of the same frame"):
        model.p_value(lazy, Y)
    with pytest.raises(ValueError, match="X has 4 partitions, but y has 2"):
        model.p_value(lazy, dd.from_pandas(FRAME[RESPONSE], npartitions=2))
    backwards = lazy[RESPONSE].map_partitions(lambda part: part[::-1])
    with pytest.raises(ValueError, match="X and y have different indexes"):
        model.p_value(lazy, backwards).compute()
    with pytest.raises(ValueError, match=r"partition 2: X, row 1, column 'x': the value is missing"):
        model.predict(lazy.assign(x=lazy["x"].where(lazy["x"] != FRAME["x"][24]))).compute()


def test_a_workers_warning_reaches_the_user(lazy, client):
    with pytest.warns(UserWarning, match="partition .*the whole manifold"):
        assert fitted_models()["partition"].predict_set(lazy, 0.9999).is_whole.compute().all()


def passing_through(marker, part):
    if 100 in part.index:
        die_once(marker)
    return part


def test_a_cluster_evaluates_parquet_files_as_one_process_does_even_if_a_worker_dies(lazy, client, tmp_path):
    model = fitted_models()["conformal_forest"]
    lazy.repartition(npartitions=11).to_parquet(tmp_path / "rows")
    rows = dd.read_parquet(tmp_path / "rows")
    rows = rows.map_partitions(partial(passing_through, tmp_path / "died"), meta=rows._meta)
    found, expected = (
        cf.evaluate(
            model, f[COLUMNS], f[RESPONSE], 0.8, by={"side": f["side"]}, strata=f["side"], volume_rows=4
        )
        for f in (rows, FRAME)
    )
    assert (tmp_path / "died").exists()
    assert found.to_dict() == expected.to_dict()


def test_columns_of_parquet_files_stay_aligned(lazy, tmp_path):
    """Dask joins files into fewer partitions, the fewer of their columns are read."""
    wide = lazy.repartition(npartitions=12).assign(**{f"unused {k}": 0.5 for k in range(30)})
    wide.to_parquet(tmp_path)
    rows, model = dd.read_parquet(tmp_path), fitted_models()["partition"]
    p = model.p_value(rows[COLUMNS], rows[RESPONSE])
    assert_equal(p, model.p_value(X, Y))
    assert_equal(rows.assign(p=p)["p"], model.p_value(X, Y))
    found = cf.evaluate(model, rows[COLUMNS], rows[RESPONSE], by="kind", groups="day", volume_rows=4)
    assert found.to_dict() == cf.evaluate(model, X, Y, by="kind", groups="day", volume_rows=4).to_dict()


def test_an_answer_joins_its_frame_where_the_index_repeats(tmp_path):
    for part in range(3):
        FRAME[30 * part :][:30].to_parquet(tmp_path / f"{part}.parquet", index=False)
    rows, model = dd.read_parquet(tmp_path), fitted_models()["partition"]
    joined = rows.assign(p=model.p_value(rows, rows[RESPONSE]))[["x", "p"]].compute()
    np.testing.assert_array_equal(joined, np.c_[X["x"], model.p_value(X, Y)])
