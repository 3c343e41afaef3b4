import numpy as np
import pandas as pd
import pytest

import coverfold as cf


@pytest.mark.parametrize("side", ["upper", "lower"])
@pytest.mark.parametrize("kind", [cf.ConformalForest, cf.PNNRegressor])
def test_a_bound_is_evaluated_as_sets_are(kind, side):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(2000), "site": rng.choice(["a", "b"], 2000)})
    y = rng.normal(X["x"]) + 2 * (X["site"] == "b") * (np.arange(2000) >= 1000) * (
        1 if side == "upper" else -1
    )
    model = kind(random_state=0).fit(X[["x"]][:300], y[:300])
    bound = cf.ConformalBound(model, np.exp, side=side).conformalize(X[["x"]][300:1000], y[300:1000])

    new, sites = X[["x"]][1000:], X["site"][1000:]
    result = cf.evaluate(bound, new, y[1000:], 0.8, by={"site": sites, "f": np.exp(y[1000:])})
    held = (np.exp(y[1000:]) <= bound.predict_bound(new, 0.8)) == (side == "upper")
    assert result.covered == held.sum()
    assert result.calibration.set_index("level")["coverage"][0.8] == pytest.approx(held.mean())
    good, bad = result.by_group.query("column == 'site'").itertuples()
    assert good.low < 0.8 < good.high
    assert result.by_group.query("too_low")["group"].tolist() == [bad.group]
    assert "80% bounds held" in cf.plots.report_page(result)
    assert result.to_dict()["volume"] is None
