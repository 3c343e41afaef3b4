"""Very many columns, and very large or small units: an answer in modest memory, or a clear refusal."""

import tracemalloc

import numpy as np
import pytest

import coverfold as cf


def wrapper(shape):
    def fit(manifold, X, y):
        return cf.ConformalRegressor(
            lambda X: y[:1].repeat(len(X), axis=0), manifold, shape=shape, random_state=0
        ).fit(X, y)

    return fit


LEARNERS = {
    "forest": lambda manifold, X, y: cf.ConformalForest(manifold, random_state=0).fit(X, y),
    "density": wrapper("density"),
    "ellipsoid": wrapper("ellipsoid"),
}
SETS = LEARNERS | {
    "partition": lambda manifold, X, y: cf.ConformalPartition(manifold, random_state=0).fit(X, y)
}


@pytest.mark.parametrize(("columns", "dim"), [(3000, 1), (2, 200)])
@pytest.mark.parametrize("name", LEARNERS)
def test_memory_does_not_grow_with_the_square_of_the_columns(name, columns, dim):
    rng, manifold = np.random.default_rng(0), cf.Sphere(dim)
    X, y = rng.random((100, columns)), manifold.project(1 + rng.normal(size=(100, dim + 1)))
    LEARNERS[name](manifold, X[:50, :40], y[:50]).p_value(X[:2, :40], y[:2])  # Compiling takes memory too.
    tracemalloc.start()
    try:
        LEARNERS[name](manifold, X, y).p_value(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * max(columns**2, 100 * dim**2)


@pytest.mark.filterwarnings("ignore:.*(clipped|effective sample size)")
def test_a_likelihood_ratio_takes_thousands_of_columns():
    X = np.random.default_rng(0).normal(size=(300, 5000))
    X[200:] += 0.05
    tracemalloc.start()
    try:
        ratios = cf.LikelihoodRatio(random_state=0).fit(X[:100], X[200:250]).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 5000**2
    assert np.median(ratios[250:]) > np.median(ratios[100:200])


@pytest.mark.parametrize("dim", [20, 300])
def test_a_partitions_kernels_reach_each_other_in_many_dimensions(dim):
    rng = np.random.default_rng(0)
    X, y = rng.random((1600, 1)), rng.normal(size=(1600, dim))
    sets = SETS["partition"](None, X[:1000], y[:1000]).predict_set(X[1000:])
    assert sets.contains(y[1000:]).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("name", LEARNERS)
def test_too_many_dimensions_are_refused(name):
    with pytest.raises(ValueError, match=r"2,049 dimensions.*at most 2,048"):
        LEARNERS[name](None, np.arange(60.0)[:, None], np.eye(60, 2049))


def test_a_region_in_too_large_an_embedding_is_refused():
    model = cf.ForestRegressor(manifold=cf.Sphere(256)).fit(np.arange(9.0)[:, None], np.eye(9, 257))
    with pytest.raises(ValueError, match="at most 256"):
        model.confidence_region([[1.0]])


def plane():
    rng = np.random.default_rng(0)
    X = rng.random((300, 2))
    return X, 3 * X + rng.normal(0, 0.3, (300, 2))


@pytest.mark.parametrize("name", SETS)
def test_units_change_no_p_value(name):
    X, y = plane()
    expected = SETS[name](None, X, y).p_value(X, y)
    for x_unit, y_unit in ((2.0**660, 2.0**-400), (2.0**-660, 2.0**400)):
        found = SETS[name](None, X * x_unit, y * y_unit).p_value(X * x_unit, y * y_unit)
        assert abs(found - expected).mean() < 0.01


@pytest.mark.parametrize("unit", [1e200, 1e-200])
@pytest.mark.parametrize("name", [*SETS, "ball"])
def test_responses_that_cannot_be_squared_are_refused_by_column(name, unit):
    X, y = plane()
    with pytest.raises(ValueError, match=r"y, column 1: values of about \de[-+]200.*change their unit"):
        (SETS.get(name) or wrapper(name))(None, X, y * [1, unit])


@pytest.mark.parametrize("unit", [2.0**660, 2.0**-660])
def test_regions_follow_any_unit(unit):
    X, y = plane()
    for region in (
        lambda y: cf.ForestRegressor(random_state=0).fit(X, y).confidence_region(X[:3]),
        lambda y: cf.PNNRegressor().fit(X, y).expectation_region(X[:3]),
    ):
        assert region(y * unit).band() / unit == pytest.approx(region(y).band())
