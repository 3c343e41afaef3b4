import numpy as np
import pytest

import coverfold as cf
from coverfold.learners.trees.tails import tamed


def test_a_few_codes_for_missing_do_not_widen_the_sets():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1500, 3))
    y = X[:, 0] + rng.normal(0, 0.1, 1500)
    y[::250] = 99999
    sets = cf.ConformalForest(random_state=0).fit(X, y).predict_set(X[:40])
    assert sets.volume().mean() == pytest.approx(2 * 1.645 * 0.1, rel=0.15)


def test_far_responses_stay_where_the_features_foretell_them():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (1000, 2))
    y = rng.normal(size=(1000, 1)) + 100 * (X[:, :1] > 0.95)
    stray = X[:, 0].argmin()
    y[stray] = 100
    drawn_in = tamed(X, y, np.arange(1000), rng, 1)
    assert drawn_in[X[:, 0] > 0.96] == pytest.approx(y[X[:, 0] > 0.96])
    assert 0 < drawn_in[stray, 0] < 5
