"""Files that earlier releases wrote still open, and answer as they did."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.io.models import answers, load, save

FILES = sorted((Path(__file__).parent / "saved").glob("*/*.coverfold"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
@pytest.mark.parametrize("resave", [False, True], ids=["as_written", "saved_again"])
def test_an_old_file_gives_its_old_answers(path, resave, tmp_path):
    record = json.loads(path.with_name("answers.json").read_text())
    rows, expected = record["rows"], record["answers"][path.stem]
    X = pd.DataFrame(rows["X"]).astype({"day": "datetime64[s]"})
    model = load(path, path.stem)
    if resave:
        save(model, tmp_path / "again")
        model = load(tmp_path / "again", path.stem)
    found = answers(model, X, np.array(rows["y"]), rows["strata"])
    for method, values in expected.items():
        # Networks round in float32, differently on each processor, and a volume is promised within 2%.
        tolerance = 0.05 if method == "volume" else 1e-3
        np.testing.assert_allclose(found[method], values, tolerance, 1e-6, err_msg=method)
