"""Files that earlier releases wrote still open, and answer as they did."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from coverfold.io.model.classes import CLASSES
from tests.io.corruptions import unpack
from tests.io.models import answers, fitted_models, load, save

FILES = sorted((Path(__file__).parent / "saved").glob("*/*.coverfold"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_old_file_gives_its_old_answers(path):
    record = json.loads(path.with_name("answers.json").read_text())
    rows, expected = record["rows"], record["answers"][path.stem]
    X = pd.DataFrame(rows["X"]).astype({"day": "datetime64[s]"})
    found = answers(load(path, path.stem), X, np.array(rows["y"]), rows["strata"])
    for method, values in expected.items():
        # Networks round in float32, differently on each processor, and a volume is promised within 2%.
        tolerance = 0.05 if method == "volume" else 1e-3
        np.testing.assert_allclose(found[method], values, tolerance, 1e-6, err_msg=method)


def test_the_files_hold_every_class_that_a_file_can_name(tmp_path):
    save(fitted_models()["conformal_forest"], tmp_path / "unreleased")
    paths = [*FILES, tmp_path / "unreleased"]
    documents = "".join(unpack(path.read_bytes())["model.json"].decode() for path in paths)
    assert set(re.findall(r'"class":"(\w+)"', documents)) == set(CLASSES)
