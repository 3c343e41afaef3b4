"""What is written reads back the same with other tools."""

import csv
import json
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coverfold.io.writers import write_table


@pytest.mark.parametrize(("name", "separator"), [("a.CSV", ","), ("a.tsv", "\t")])
def test_text_stays_text_in_a_spreadsheet(tmp_path, name, separator):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", '=HYPERLINK("a","b")']
    plain = ["-2.5", "-1,5", "+3", "-1e-3", "-", 'a "b",\nc', "Köln", ""]
    with write_table(tmp_path / name) as out:
        for texts in ([], formulas, plain):
            out.write({"y": np.full(len(texts), -0.1)}, pa.table({"=name": pa.array(texts, pa.string())}))
    with (tmp_path / name).open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=separator))
    assert rows == [
        ["'=name", "y"],
        *(["'" + text, "-0.1"] for text in formulas),
        *([text, "-0.1"] for text in plain),
    ]


def test_parquet_chunks_share_one_schema(tmp_path):
    with write_table(tmp_path / "a.parquet") as out:
        out.write({"y": np.array([np.nan]), "note": [None]}, pa.table({"y": ["=1"]}))
        out.write({"y": np.array([0.5]), "note": ["ok"]}, pa.table({"y": ["b"]}))
    expected = {"y_input": ["=1", "b"], "y": [None, 0.5], "note": [None, "ok"]}
    assert pq.read_table(tmp_path / "a.parquet").to_pydict() == expected


def test_geojson(tmp_path):
    point = {"type": "Point", "coordinates": [1, 2]}
    with write_table(tmp_path / "a.geojson") as out:
        out.write({"v": np.array([np.inf])}, pa.table({"t": [datetime(2024, 1, 2)]}), [point])
        out.write({"v": np.array([0.5])}, pa.table({"t": [None]}), [None])
    first, second = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert first["geometry"] == point
    assert first["properties"] == {"t": "2024-01-02T00:00:00", "v": None}
    assert second == {"type": "Feature", "geometry": None, "properties": {"t": None, "v": 0.5}}


@pytest.mark.parametrize(
    ("name", "message"), [("a.doc", "end it in .csv"), ("a.geojson", "places on the globe")]
)
def test_a_refusal_leaves_no_file(tmp_path, name, message):
    with pytest.raises(ValueError, match=message), write_table(tmp_path / name) as out:
        out.write({"y": [1.0]})
    assert not list(tmp_path.iterdir())
