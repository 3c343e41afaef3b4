import io
import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import coverfold as cf
from coverfold.io.model import archive
from coverfold.io.model.records import ESTIMATORS, evaluator
from coverfold.io.model_file import load_described
from tests.cases import MANIFOLDS, Positive, regression
from tests.io.corruptions import unpack
from tests.io.models import NAMES, answers, assert_same, fitted_models, load, save, speed, table

X, Y = regression(MANIFOLDS["numbers"], 60, np.random.default_rng(0))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.coverfold"


def reloaded(model, path):
    cf.save(model, path)
    return cf.load(path)


@pytest.mark.parametrize("name", NAMES)
def test_a_loaded_model_gives_identical_answers_and_identical_bytes(name, path):
    model, rows = fitted_models()[name], table(6, 1)
    save(model, path)
    first, loaded = path.read_bytes(), load(path, name)
    assert type(loaded) is type(model)
    assert_same(answers(loaded, *rows), answers(model, *rows))
    for again in (model, loaded):  # Neither answering nor loading leaves a trace.
        save(again, path)
        assert path.read_bytes() == first


def test_every_public_estimator_can_be_saved():
    public = [getattr(cf, name) for name in cf.__all__ if name[0].isupper()]
    estimators = {cls for cls in public if issubclass(cls, BaseEstimator)}
    estimators.remove(cf.ConformalPipeline)  # Its steps are other libraries' objects.
    assert estimators == set(map(evaluator, ESTIMATORS))
    # The forecaster takes other arguments, and has tests of its own.
    assert estimators == {cf.ConformalForecaster, *map(type, fitted_models().values())}


@pytest.mark.parametrize("manifold", [m for name, m in MANIFOLDS.items() if name != "custom"], ids=repr)
def test_manifolds_come_back_equal(manifold, path):
    values, points = regression(manifold, 12, np.random.default_rng(0))
    model = cf.PNNRegressor(manifold=manifold).fit(values, points)
    loaded = reloaded(model, path)
    assert (loaded.manifold, loaded.manifold_) == (manifold, model.manifold_)
    np.testing.assert_array_equal(loaded.predict(values), model.predict(values))


def test_parameters_keep_their_types(path):
    bins = [np.array([-np.inf, 0, np.inf], np.float32), (-1, 0.0, 1.0)]
    parameters = {"bandwidth": np.float32(0.1), "periodic": {1: np.int16(2)}, "n_jobs": np.int64(1)}
    loaded = reloaded(cf.ConformalPartition(bins=bins, **parameters).fit(X, Y), path)
    assert repr(loaded.bins) == repr(bins)
    assert repr({name: getattr(loaded, name) for name in parameters}) == repr(parameters)


def test_edges_may_be_dates(path):
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=60, tz="Europe/Paris")})
    edges = pd.date_range("2020-01-01", periods=3, freq="30D", tz="Europe/Paris")
    days = np.array(["2020-01-01", "2020-02-01", "2020-03-01"], "datetime64[D]")
    for bins in (edges, list(edges), days, days.tolist(), list(days)):
        model = cf.ConformalPartition(bins=[bins], bandwidth=1).fit(frame, Y)
        refitted = clone(reloaded(model, path)).fit(frame, Y)
        np.testing.assert_array_equal(refitted.partition_.cuts, model.partition_.cuts)


@pytest.mark.parametrize(
    "source",
    [
        np.random.default_rng(1),
        np.random.RandomState(1),
        np.random.SeedSequence([1, 2]).spawn(1)[0],
        np.random.Generator(np.random.Philox(1)),
        np.random.MT19937(1),
        np.random.SFC64(1),
        2**100,
    ],
    ids=lambda source: type(source).__name__,
)
def test_a_random_state_goes_on_from_where_it_stood(source, path):
    model = cf.PNNRegressor(weighting="forest", n_estimators=2, random_state=source).fit(X, Y)
    loaded = reloaded(model, path)
    assert type(loaded.random_state) is type(source)
    np.testing.assert_array_equal(loaded.fit(X, Y).predict(X), model.fit(X, Y).predict(X))


def test_a_description_travels_beside_the_model(path):
    description = {"columns": ["é", "\ud800"], "codes": [99.0, None]}
    cf.save(cf.PNNRegressor().fit(X, Y), path, description=description)
    assert load_described(path)[1] == description
    assert isinstance(cf.load(path), cf.PNNRegressor)


def test_the_file_is_plain_json_and_npy(path):
    cf.save(cf.PNNRegressor().fit(X, Y), path)
    members = unpack(path.read_bytes())
    document = json.loads(members["model.json"], parse_constant=pytest.fail)
    number = document["model"]["fields"]["index"]["fields"]["values"]["array"]
    assert document["coverfold_format"] == 2
    np.testing.assert_array_equal(np.load(io.BytesIO(members[f"arrays/{number}.npy"])), X)


def test_loading_imports_only_what_the_file_names(path):
    cf.save(cf.PNNRegressor().fit(X, Y), path)
    script = "import sys, coverfold; coverfold.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert "coverfold.estimators.pnn_regressor" in modules
    assert not {"coverfold.calibration", "dask", "distributed", "matplotlib"} & set(modules)


def test_someone_elses_model_is_left_out_and_can_be_given_back(path):
    theirs = LinearRegression().fit(X, Y)
    model = cf.ConformalRegressor(theirs, shape="ball").conformalize(X, Y)
    with pytest.warns(UserWarning, match="the wrapped model, LinearRegression, is not inside"):
        cf.save(model, path)
    bare, expected = cf.load(path), model.p_value(X, Y)
    with pytest.raises(ValueError, match=r"is not inside the file.*estimator="):
        bare.predict_set(X)
    np.testing.assert_array_equal(bare.calibration_.p_value(theirs.predict(X), Y), expected)
    np.testing.assert_array_equal(cf.load(path, estimator=theirs).p_value(X, Y), expected)
    with pytest.raises(ValueError, match="calibration of a LinearRegression, but was given a speed"):
        cf.load(path, estimator=speed)
    first = path.read_bytes()
    with pytest.warns(UserWarning, match="LinearRegression"):
        cf.save(bare, path)
    assert path.read_bytes() == first


def test_a_weighting_function_is_given_back(path):
    def nearer(offsets):
        return 1 / (1 + abs(offsets).sum(axis=1))

    model = cf.PNNRegressor(weighting=nearer).fit(X, Y)
    with pytest.warns(UserWarning, match="the function, nearer, is not inside"):
        cf.save(model, path)
    with pytest.raises(ValueError, match="needs weighting=nearer"):
        cf.load(path)
    np.testing.assert_array_equal(cf.load(path, weighting=nearer).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="holds its own manifold"):
        cf.load(path, weighting=nearer, manifold=cf.Euclidean())


@dataclass(frozen=True)
class Scaled(Positive):
    unit: float


def test_a_users_own_manifolds_are_given_back_and_told_apart(path):
    manifold = cf.Product(Scaled(1), cf.Circle(period=24), Scaled(2))
    points = np.c_[np.exp(Y), Y, np.exp(X[:, 0])]
    model = cf.ConformalPartition(manifold, random_state=0).fit(X, points)
    with pytest.warns(UserWarning, match=r"the manifold, Scaled\(unit=\d\).* is not inside"):
        cf.save(model, path)
    for given in (manifold, [Scaled(2), Scaled(1)]):
        loaded = cf.load(path, manifold=given)
        assert loaded.manifold_ == model.manifold_
        np.testing.assert_array_equal(loaded.p_value(X, points), model.p_value(X, points))
    with pytest.raises(ValueError, match=r"needs manifold=Scaled\(unit=2\)"):
        cf.load(path, manifold=[Scaled(1), Scaled(3)])


class Shifted(cf.Score):
    def fit(self, rows, points):
        self.bias = np.mean(points - rows.predicted)

    def conformity(self, rows, points):
        return -abs(points - rows.predicted[:, None] - self.bias)


def test_a_users_own_score_is_given_back_as_it_was_fitted(path):
    values, points = regression(MANIFOLDS["numbers"], 400, np.random.default_rng(0))
    model = cf.ConformalRegressor(cf.PNNRegressor().fit(X, Y), shape=Shifted()).conformalize(
        values, points + 1
    )
    fitted = model.calibration_.score_
    with pytest.warns(UserWarning, match="the score, Shifted, is not inside") as caught:
        cf.save(model, path)
    assert len(caught) == 1
    first, loaded = path.read_bytes(), cf.load(path, score=fitted)
    assert loaded.shape is loaded.calibration_.score_ is fitted
    np.testing.assert_array_equal(loaded.p_value(X, Y), model.p_value(X, Y))
    with pytest.warns(UserWarning, match="Shifted"):
        cf.save(loaded, path)
    assert path.read_bytes() == first
    for wrong in (None, speed):
        with pytest.raises(ValueError, match="needs score=Shifted"):
            cf.load(path, score=wrong)
    with pytest.raises(ValueError, match="needs the Shifted that was fitted"):
        cf.load(path, score=model.shape)


def test_a_score_that_had_too_few_rows_to_learn_is_not_needed(path):
    model = cf.conformalize(None, Y[:20], X[:20, 0], shape=Shifted())
    assert not isinstance(model.score_, Shifted)
    cf.save(model, path)
    for given in (None, model.score_):
        np.testing.assert_array_equal(cf.load(path, score=given).p_value(Y, -Y), model.p_value(Y, -Y))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    class Mine(cf.PNNRegressor):
        pass

    path.write_bytes(b"old")
    model = cf.PNNRegressor().fit(X, Y)
    with pytest.raises(NotFittedError):
        cf.save(cf.PNNRegressor(), path)
    for wrong in (Mine().fit(X, Y), LinearRegression().fit(X, Y), path):
        with pytest.raises(ValueError, match="coverfold's own estimators"):
            cf.save(wrong, path)
    with pytest.raises(ValueError, match="would overwrite the input"):
        cf.save(model, path, inputs=[path])
    with pytest.raises(ValueError, match=r"cannot save .*set is not JSON"):
        cf.save(model, path, description={1})
    with pytest.raises(ValueError, match=r"cannot save .*random_state holds a object"):
        cf.save(cf.PNNRegressor().fit(X, Y).set_params(random_state=object()), path)
    with pytest.raises(ValueError, match=r"cannot save .*the model is oversized.*20,000 coordinates"):
        cf.save(cf.PNNRegressor().fit(X[:2], np.zeros((2, 20_001))), path)
    monkeypatch.setattr(archive, "MOST_BYTES", 2000)
    with pytest.raises(ValueError, match=r"cannot save .*the model is oversized"):
        cf.save(model, path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]
