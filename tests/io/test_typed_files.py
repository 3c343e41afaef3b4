"""Parquet files and workbooks, whose cells have types, give the values that were stored."""

import time
import zipfile
from datetime import datetime, timedelta
from datetime import time as clock
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from coverfold.io.columns import Column
from coverfold.io.table import Table


def save_sheet(path, rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return path


@pytest.mark.parametrize("writer", ["polars", "pandas"])
@pytest.mark.parametrize("keys", [["03772", "10384"], ["a b/c", None], [3, 12]])
def test_a_partitioned_folder_keeps_its_keys(tmp_path, writer, keys):
    columns = {"station": keys, "year": [2020, 2021], "x": [1.5, 2.5]}
    if writer == "polars":
        pl.DataFrame(columns).write_parquet(tmp_path / "a", partition_by=["station", "year"])
    else:
        pd.DataFrame(columns).to_parquet(tmp_path / "a", partition_cols=["station", "year"])
    chunk = Table(tmp_path / "a", [Column("station", "category"), Column("x", "number")]).whole(9)
    assert chunk.typed_cells().sort_by("x").to_pydict() == columns
    assert set(chunk.values["station"].dropna()) == {str(key) for key in keys if key}


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([Decimal("1.25"), Decimal("-3.50")], [1.25, -3.5]),
        (["1.25", "n/a", " 7"], [1.25, np.nan, 7]),
        ([clock(6, 30), clock(23, 0, 36)], [6.5, 23.01]),
        ([timedelta(minutes=90), timedelta(hours=26), timedelta(hours=-1)], [5400, 93_600, -3600]),
    ],
)
def test_cells_that_are_numbers(tmp_path, name, cells, values):
    if name.endswith("xlsx"):
        save_sheet(tmp_path / name, [["n", "x"], *enumerate(cells)])
    else:
        pd.DataFrame({"x": cells}).to_parquet(tmp_path / name)
    np.testing.assert_allclose(Table(tmp_path / name, ["x"]).learn().values["x"], values)


def test_a_duration_comes_in_the_fits_unit_from_any_file(tmp_path):
    frame = pd.DataFrame({"n": [1], "x": [timedelta(minutes=90)]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv")
    save_sheet(tmp_path / "a.xlsx", [["n", "x"], [1, timedelta(minutes=90)]])
    (tmp_path / "clock.csv").write_text("n,x\n1,1:30:00\n")
    for first in tmp_path.iterdir():
        (fit := Table(first, ["x"])).learn()
        for later in tmp_path.iterdir():
            assert Table(later, fit.columns).whole(9).values["x"][0] == (
                1.5 if first.stem == "clock" else 5400
            )
    for name, old in {"a.parquet": 5400, "a.xlsx": 1.5}.items():
        with pytest.raises(ValueError, match="'0 days 01:30:00' is a duration, but the fit read plain"):
            Table(tmp_path / name, [Column("x", "number", unit="")]).whole(9)
        # A model of release 0.1.0 has no unit.
        assert Table(tmp_path / name, [Column("x", "number")]).whole(9).values["x"][0] == old


def test_periods_and_an_unnamed_index(tmp_path):
    days, months = [datetime(2024, 1, 2), datetime(2024, 1, 3)], pd.PeriodIndex(["2020-01", None], freq="M")
    pd.DataFrame({"month": months, "__id": [7, 8]}, days).to_parquet(tmp_path / "a.parquet")
    table = Table(tmp_path / "a.parquet", ["month", "index"])
    assert table.learn().values.to_dict("list") == {"month": [datetime(2020, 1, 1), pd.NaT], "index": days}
    cells = Table(tmp_path / "a.parquet", table.columns).whole(9).typed_cells()
    assert cells.to_pydict() == {"month": ["2020-01", None], "__id": [7, 8], "index": days}


def test_only_a_dictionary_tells_spellings_apart(tmp_path):
    labels = ["mW", "MW", "kW", "mW"]
    pd.DataFrame({"own": pd.Categorical(labels), "text": labels}).to_parquet(tmp_path / "a.parquet")
    table = Table(tmp_path / "a.parquet", ["own", "text"])
    assert table.learn().values.to_dict("list") == {"own": labels, "text": ["mW", "mW", "kW", "mW"]}
    (tmp_path / "b.csv").write_text("own,text\nMW,MW\nmW,mw\nKW,KW\nmw,x\n")
    later = Table(tmp_path / "b.csv", table.columns).whole(9).values
    assert later.to_dict("list") == {"own": ["MW", "mW", "kW", "mw"], "text": ["mW", "mW", "kW", "x"]}


ROWS = [["x", "y"], *([i, 2] for i in range(300))]


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576", "XFD300"])
def test_a_far_cell_is_named_before_the_sheet_is_loaded(tmp_path, monkeypatch, cell):
    monkeypatch.setattr("coverfold.io.workbook._filled", None)
    with pytest.raises(ValueError, match=f"sheet 'Sheet': the cell .*{cell} holds something"):
        Table(save_sheet(tmp_path / "a.xlsx", ROWS, **{cell: " "}), ["x"])


def test_a_far_cell_of_an_open_document_is_named(tmp_path):
    def save(last):
        rows = (
            '<table:table-row><table:table-cell office:value-type="string"><text:p>x</text:p>'
            "</table:table-cell></table:table-row><table:table-row>"
            '<table:table-cell office:value-type="float" office:value="7"/>'
            '</table:table-row><table:table-row table:number-rows-repeated="1048573"><table:table-cell/>'
            f'</table:table-row><table:table-row><table:table-cell table:number-columns-repeated="25"/>{last}'
        )
        with zipfile.ZipFile(tmp_path / "a.ods", "w") as file:
            file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            file.writestr("META-INF/manifest.xml", "<manifest/>")
            file.writestr(
                "content.xml",
                '<office:spreadsheet xmlns:office="o" xmlns:table="t" xmlns:text="x">'
                f'<table:table table:name="S">{rows}</table:table-row></table:table></office:spreadsheet>',
            )
        return tmp_path / "a.ods"

    assert Table(save(""), ["x"]).learn().values["x"].tolist() == [7]
    with pytest.raises(ValueError, match="sheet 'S': the cell Z1048576 holds something"):
        Table(save('<table:table-cell office:value-type="float" office:value="1"/>'), ["x"])


@pytest.mark.parametrize("cell", ["Z50000", "ALL3"])
def test_a_nearer_space_changes_nothing(tmp_path, cell):
    start, table = (
        time.process_time(),
        Table(save_sheet(tmp_path / "a.xlsx", ROWS[:99], **{cell: " "}), ["x"]),
    )
    assert (table.learn().values["x"].tolist(), table.passed_over) == (list(range(98)), {})
    assert time.process_time() - start < 2
