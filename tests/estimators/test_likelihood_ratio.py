import numpy as np
import pandas as pd
import pytest

import coverfold as cf


def shifted(rng, n, mean):
    X = rng.normal([mean, 0], 1, (n, 2))
    return X, np.exp(0.7 * X[:, 0]) * rng.normal(size=n)


def true_ratio(X):
    return np.exp(X[:, 0] - 0.5)


def coverage(source, errors, target, new_errors, ratio):
    given, asked = (None, None) if ratio is None else (ratio(source), ratio(target))
    model = cf.conformalize(None, 0 * errors, errors, shape="ball", likelihood_ratio=given)
    return np.mean(model.p_value(0 * new_errors, new_errors, likelihood_ratio=asked) > 0.1)


def test_ratios_restore_the_coverage_that_a_shift_breaks():
    rng = np.random.default_rng(0)
    runs = [(*shifted(rng, 1000, 0), *shifted(rng, 1000, 1)) for _ in range(60)]
    assert np.mean([coverage(*run, None) for run in runs]) < 0.78
    assert np.mean([coverage(*run, true_ratio) for run in runs]) == pytest.approx(0.904, abs=0.01)
    estimated = [
        coverage(*run, cf.LikelihoodRatio(random_state=0).fit(run[0], run[2]).predict) for run in runs[:20]
    ]
    assert np.mean(estimated) == pytest.approx(0.904, abs=0.015)


def test_it_finds_a_shift_in_a_category_and_in_a_correlation(tmp_path):
    rng = np.random.default_rng(0)
    source = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["a", "b"]).assign(
        kind=rng.choice(["u", "v"], 1500)
    )
    target = pd.DataFrame(rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 900), columns=["a", "b"])
    target["kind"] = rng.choice(["u", "v"], 900, p=[0.8, 0.2])
    model = cf.LikelihoodRatio(random_state=0).fit(source, target)
    ratios = model.predict(source)
    assert ratios.mean() == pytest.approx(1, abs=0.1)
    assert np.average(source["kind"] == "u", weights=ratios) == pytest.approx(0.8, abs=0.04)
    assert np.average(source["a"] * source["b"], weights=ratios) == pytest.approx(0.6, abs=0.2)
    cf.save(model, tmp_path / "ratio")
    assert np.array_equal(cf.load(tmp_path / "ratio").predict(source[:7]), ratios[:7])


def test_it_invents_no_shift():
    """About one pair of samples in twenty does differ by chance, so one fit says little."""
    pairs = np.random.default_rng(0).normal(size=(20, 2, 300, 20))
    sizes = [cf.LikelihoodRatio(random_state=0).fit(*pair).effective_size_ for pair in pairs]
    assert np.mean(sizes) > 290


def test_a_far_target_is_clipped_and_warned_of():
    rng = np.random.default_rng(0)
    source, target = shifted(rng, 400, 0)[0], shifted(rng, 400, 4)[0]
    with (
        pytest.warns(UserWarning, match="effective sample size"),
        pytest.warns(UserWarning, match="clipped at 20"),
    ):
        model = cf.LikelihoodRatio(random_state=0).fit(source, target)
    assert model.predict(target).max() == 20
    with pytest.raises(ValueError, match="X_target 2"):
        cf.LikelihoodRatio().fit(source, target[:2])
