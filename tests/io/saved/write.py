"""Write a folder of model files, with their answers, that every later release must open.

Run `python -m tests.io.saved.write` for a release that adds an estimator or changes what one saves.
The folder is named after the version. Those of released versions are never rewritten.
"""

import json
from pathlib import Path

import coverfold as cf
from tests.io.models import answers, fitted_models, save, table

if __name__ == "__main__":
    folder = Path(__file__).parent / cf.__version__
    folder.mkdir(exist_ok=True)
    X, y, strata = table(6, 1)
    expected = {}
    for name, model in fitted_models().items():
        save(model, folder / f"{name}.coverfold")
        expected[name] = {method: found.tolist() for method, found in answers(model, X, y, strata).items()}
    rows = {"X": X.astype({"day": str}).to_dict("list"), "y": y.tolist(), "strata": strata.tolist()}
    (folder / "answers.json").write_text(json.dumps({"rows": rows, "answers": expected}) + "\n")
