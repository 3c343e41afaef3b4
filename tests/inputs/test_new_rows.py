"""A later table is read as the fit's was, however it spells, types and orders things."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import coverfold as cf
from coverfold.inputs.covariates import Covariates

RNG = np.random.default_rng(0)
NUMBERS = RNG.random(200).round(3)
MOMENTS = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(10**5, size=200), "min"))
SECONDS = (MOMENTS - pd.Timestamp(0)).dt.total_seconds().to_numpy()


def read(fitted, asked=None, responses=None):
    first, second = (pd.DataFrame({"a": column}) for column in (fitted, fitted if asked is None else asked))
    return Covariates.learn(first, None, responses).read(second, allow_missing=True)[:, 0]


@pytest.mark.parametrize(
    ("fitted", "asked"),
    [
        (["No", "Yes"], ["NO ", "yes"]),
        (["No", "Yes"], ["Ｎｏ", "\u00a0YES"]),
        (["New  York", "Straße"], ["new york", "STRASSE"]),
        (pd.Categorical([False, True]), [0, 1]),
        (pd.Categorical([0, 1]), [False, True]),
        (pd.Categorical([False, True]), ["FALSE", "1.0"]),
        (["03772", "x"], [3772, "X"]),
        (pd.Categorical(["A", "a"]), ["A", "a"]),
    ],
)
def test_a_label_is_found_however_it_is_spelt(fitted, asked):
    assert read(fitted, asked).tolist() == [0, 1]


def test_a_spelling_of_two_categories_is_neither():
    assert np.isnan(read(pd.Categorical(["Co", "CO"]), ["co"])).all()


def test_mixed_spellings_give_the_model_of_a_clean_table():
    rng = np.random.default_rng(0)
    is_yes = rng.random(300) < 0.5
    y, clean = 5 * is_yes + rng.normal(size=300), np.where(is_yes, "Yes", "No")
    mixed = [rng.choice([text, text.lower(), f" {text.upper()}"]) for text in clean]
    found = [
        cf.ConformalForest(random_state=0).fit(pd.DataFrame({"a": labels}), y, strata=labels)
        for labels in (clean, mixed)
    ]
    first, second = (model.p_value(pd.DataFrame({"a": clean}), y, strata=mixed) for model in found)
    assert np.array_equal(first, second)


def test_spellings_whose_responses_differ_stay_apart():
    rng = np.random.default_rng(0)
    copies = rng.integers(3, size=300)
    genotypes = np.array(["AA", "Aa", "aa"])[copies]
    assert np.array_equal(read(genotypes, responses=(copies + rng.normal(size=300))[:, None]), copies)
    assert not read(genotypes, responses=rng.normal(size=(300, 1))).any()


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([Decimal(str(x)) for x in NUMBERS], NUMBERS),
        (pd.arrays.SparseArray(NUMBERS), NUMBERS),
        (NUMBERS.astype(str), NUMBERS),
        (np.arange(200).astype(str), np.arange(200)),
        ([*NUMBERS[1:], "n/a"], [*NUMBERS[1:], np.nan]),
        (["0.5", "1.5", "", None], [0.5, 1.5, np.nan, np.nan]),
        (pd.Series([timedelta(seconds=s) for s in SECONDS], dtype=object), SECONDS),
        (MOMENTS.dt.time, SECONDS % 86400 / 3600),
        (MOMENTS.dt.strftime("%H:%M"), SECONDS % 86400 / 3600),
        (MOMENTS.dt.to_period("D"), SECONDS // 86400 * 86400),
        (MOMENTS.astype(str), SECONDS),
        (["1970-01-01", "1970-01-02"] * 99, [0, 86400] * 99),
    ],
)
def test_numbers_and_times_are_not_taken_for_labels(column, expected):
    np.testing.assert_allclose(read(column), expected)


def test_polars_decimals_and_times_are_read_and_a_time_of_day_wraps():
    frame = pl.DataFrame({"a": [Decimal(str(x)) for x in NUMBERS], "b": list(MOMENTS.dt.time)})
    covariates = Covariates.learn(frame, None)
    np.testing.assert_allclose(covariates.read(frame), np.c_[NUMBERS, SECONDS % 86400 / 3600])
    assert covariates.periods == (0, 24)


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ([*NUMBERS[:7], "broken", *NUMBERS], "row 7, column 'a': 'broken'"),
        ([f"{k},5" for k in range(50)], "row 0, column 'a': '0,5'"),
        ([f"{k}/02/2020" for k in range(1, 29)], "row 0, column 'a': '1/02/2020'"),
        ([f"${x}" for x in NUMBERS], r"row 0, column 'a': '\$"),
        ([f"{k} Jan 2020" for k in range(1, 29)], "row 0, column 'a': '1 Jan 2020'"),
        ([[1], [2]], r"row 0, column 'a': \[1\] is not a single value"),
        ([*MOMENTS.astype(str), "2020-01-01T00:00Z"], "row 200, column 'a'.*has a time zone"),
    ],
)
def test_a_cell_that_cannot_be_read_is_named(column, cell):
    with pytest.raises(ValueError, match=cell):
        read(column)


def test_a_few_recurring_codes_stay_labels():
    assert read(["1", "2", "3+"] * 20, ["3+", "1"]).tolist() == [2, 0]


def test_a_zone_cannot_be_dropped_or_added_but_may_be_converted():
    zoned = MOMENTS.dt.tz_localize("Australia/Adelaide")
    with pytest.raises(ValueError, match="no zone, but those in fit were in Australia/Adelaide"):
        read(zoned, MOMENTS)
    with pytest.raises(ValueError, match="are in Australia/Adelaide, but those in fit had no zone"):
        read(MOMENTS, zoned)
    with pytest.raises(ValueError, match="no zone"):
        read(zoned, MOMENTS.astype(str))
    assert np.array_equal(read(zoned, zoned.dt.tz_convert("UTC")), read(zoned))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("kind", ["forest", "partition", "wrapper", "predictions", "online"])
def test_responses_are_matched_by_name(kind, make, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.random((300, 2))
    y = make({"u": X[:, 0] + rng.normal(size=300), "v": 50 + rng.normal(size=300)})
    if kind == "predictions":
        X = make({"u": X[:, 0], "v": np.full(300, 50.0)})
        model = cf.conformalize(None, X[["v", "u"]], y, shape="ball")
    elif kind == "wrapper":
        model = cf.ConformalRegressor(cf.PNNRegressor().fit(X[:99] + 1e-9, y[:99])).conformalize(
            X, y[["v", "u"]]
        )
    else:
        model = (cf.ConformalPartition() if kind == "partition" else cf.ConformalForest()).fit(X, y)
    cf.save(cf.OnlineConformal(model) if kind == "online" else model, tmp_path / "model")
    model, swapped = cf.load(tmp_path / "model"), y[["v", "u"]]
    sets, plain = model.predict_set(X), y.to_numpy()
    assert sets.contains(plain).mean() > 0.8
    assert np.array_equal(sets.contains(swapped), sets.contains(plain))
    assert np.array_equal(sets.contains(make({"V": plain[:, 1], "U": plain[:, 0]})), sets.contains(plain))
    assert np.array_equal(sets[0].contains(swapped), sets[0].contains(plain))
    assert np.array_equal(model.p_value(X, swapped), model.p_value(X, plain))
    assert cf.evaluate(model, X, swapped, volume_rows=2).covered == sets.contains(plain).sum()
    assert np.array_equal(sets.contains(make({"a": plain[:, 0], "b": plain[:, 1]})), sets.contains(plain))
    with pytest.raises(ValueError, match="with 'v' in another place"):
        sets.contains(make({"v": plain[:, 1], "w": plain[:, 0]}))


@pytest.mark.parametrize("model", [cf.ForestRegressor(), cf.PNNRegressor(20)])
def test_a_regions_values_are_matched_by_name(model):
    rng = np.random.default_rng(0)
    X, y = rng.random((200, 1)), pd.DataFrame(rng.normal([0, 50], size=(200, 2)), columns=["u", "v"])
    model.fit(X, y)
    region = getattr(model, "confidence_region", None) or model.expectation_region
    assert region(X[:1]).contains(pd.DataFrame(model.predict(X[:1])[:, ::-1], columns=["v", "u"]))
    assert model.score(X, y[["v", "u"]]) == model.score(X, y)


def test_a_sparse_table_teaches_a_wrappers_shape():
    rng = np.random.default_rng(0)
    X = sparse.csr_array((rng.random((600, 3)) < 0.5).astype(float))
    y = rng.normal(size=600) * (1 + 9 * X.toarray()[:, 0])
    model = cf.ConformalRegressor(lambda X: np.zeros(X.shape[0]), shape="ellipsoid").conformalize(X, y)
    easy, hard = model.predict_set(sparse.csr_array([[0.0, 0, 0], [1, 0, 0]])).volume()
    assert hard > 4 * easy
