"""Rows are read alike however many there are."""

import numpy as np
import pandas as pd
import pytest

import coverfold as cf

FORMS = {"flat": np.array, "list": list, "series": pd.Series, "frame": pd.DataFrame}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    "manifold", [None, cf.Torus(1, 360), cf.SPD(1), cf.Product(cf.Euclidean()), cf.Circle(360)], ids=repr
)
def test_single_numbers_are_rows_in_a_batch_of_any_length(manifold, form):
    predicted, observed = np.random.default_rng(0).uniform(1, 2, (2, 50))
    model = cf.conformalize(manifold, form(predicted), observed[:, None], shape="ball")
    p_values, centres = model.p_value(predicted, observed), model.predict(predicted)
    for count in (0, 1, 3):
        asked, seen = form(predicted[:count]), form(observed[:count])
        np.testing.assert_array_equal(model.p_value(asked, seen), p_values[:count], strict=True)
        np.testing.assert_array_equal(model.predict(asked), centres[:count], strict=True)
        assert model.predict_set(asked).contains(seen).tolist() == (p_values[:count] > 0.1).tolist()


def test_an_empty_list_is_no_rows_and_one_vector_is_not_three():
    points = cf.Sphere(2).sample_uniform(40, random_state=0)
    model = cf.conformalize(cf.Sphere(2), points[:20], points[20:], shape="ball")
    assert model.predict([]).shape == (0, 3)
    with pytest.raises(ValueError, match="a row"):
        model.predict(points[0])
