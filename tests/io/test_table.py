"""Files as people save them give the values of a clean one, or an error that names the cause."""

import bz2
import csv
import dataclasses
import gzip
import io
import json
from datetime import UTC, datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from coverfold.io.columns import Column, ReadOptions
from coverfold.io.table import Table

NAN = np.nan


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def read(path, *columns, **options):
    """The values read whole, which must be those of a stream wherever its chunks fall."""
    table = Table(path, columns, ReadOptions(**options))
    whole = table.learn()
    saved = json.loads(json.dumps([dataclasses.asdict(column) for column in table.columns]))
    again = Table(path, [Column(**column) for column in saved], ReadOptions(**options | {"missing": ()}))
    assert again.columns == table.columns
    for rows in (1, 2) if len(whole) < 100 else (1000,):
        chunks = list(again.chunks(rows))
        streamed = pd.concat([chunk.values.astype(object) for chunk in chunks], ignore_index=True)
        pd.testing.assert_frame_equal(streamed, whole.values.astype(object))
        assert [line for chunk in chunks for line in chunk.lines] == whole.lines.tolist()
    return whole.values


def column_of(save, cells, column="x", **options):
    text = "n;x\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate(cells))
    return read(save(text), column, **options)["x"].tolist()


CLEAN = "site,temp,dir\nKöln,1.5,120\nBonn,-2.25,360\nKöln,3,10\n"
SAME = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "latin-1": CLEAN.encode("latin-1"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed": CLEAN.replace("ö", "o\u0308"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'site,temp,dir\nKöln,"1,5",120\nBonn,"-2,25",360\nKöln,3,10',
    "pipes": CLEAN.replace(",", "|"),
    "closing separator": CLEAN.replace("\n", ",\n"),
    "closing separator in rows": CLEAN.replace("0\n", "0,\n"),
    "opening separator": "," + CLEAN.replace("\n", "\n,"),
    "padding and case": ' SITE , Temp , "Dir"\n "Köln",  1.5,120\nBonn , -2.25 , 360\nKöln,3,10\n',
    "units in names": CLEAN.replace("site,temp,dir", "#site [], temp (°C), dir [deg]"),
    "titles": 'sep=,\nThe site, its temp and dir\n"open quote\n\n' + CLEAN,
    "legend": "# site temp dir are the columns below\n# site,temp,dir\n#\n" + CLEAN[14:],
    "units": CLEAN.replace("dir\n", "dir\n,degC,m\n,Avg,Smp\n"),
    "dashes for units": CLEAN.replace("dir\n", "dir\n,-,-\n"),
    "field widths": CLEAN.replace("dir\n", "dir\n5s,14n,14n\n").replace(",", "\t"),
    "empty rows": CLEAN.replace("120\n", "120\n\n,,\n   \n") + ",,\n\n",
    "joined files": "Title\nsite,temp,dir\n,C,deg\nKöln,1.5,120\n\ufeffTitle\nsite,temp,dir\n,C,deg\n"
    + CLEAN[27:],
    "footer": CLEAN + "Total,2.25,490\n\nSource: the weather office, Bonn, Germany, Europe\n",
    "a year in a caption": CLEAN + "Source: the weather office, 2019\n",
    "notes beside": "site;temp;dir;;Notes:\nKöln;1.5;120;;one, two\nBonn;-2.25;360\nKöln;3;10\n",
    "aligned": "The site has temp and dir\n#site  temp dir\n#-  degC deg\n"
    " Köln   1.5 120 \nBonn\t-2.25 360\nKöln 3 10\nEnd of file\n",
    "aligned in quotes": '"site" "temp" "dir"\n"Köln" 1.5 120\n"Bonn"  -2.25 360\n"Köln" 3 10\n',
    "byte-order mark before a quote": CLEAN.replace("Bonn", '\ufeff"Bonn"'),
    "line breaks in the header": CLEAN.replace(
        "site,temp,dir", '"site\n",  "temp\n(°C, dry)","dir\r\n[deg]"'
    ),
    "line breaks below a title": "Title\n" + CLEAN.replace("temp", '"temp\n\n(°C)"').replace(",", ";"),
    "compass": CLEAN.replace("360", "north").replace("dir\n", "dir\n# a comment\n"),
}


def assert_clean(values):
    assert values["site"].tolist() == ["Köln", "Bonn", "Köln"]
    assert values["temp"].tolist() == [1.5, -2.25, 3]
    assert (values["dir"] % 360).tolist() == [120, 0, 10]


WANTED = ("site", "temp", Column("dir", period=360))


@pytest.mark.parametrize("form", SAME)
def test_layouts(save, form):
    assert_clean(read(save(SAME[form]), *WANTED))


def test_compressed_and_headerless_text(save):
    assert_clean(read(save(gzip.compress(CLEAN.encode()), "a.csv.gz"), *WANTED))
    assert_clean(read(save(bz2.compress(CLEAN.encode("cp1252")), "a.txt.bz2"), *WANTED))
    assert_clean(read(save(CLEAN[14:]), *WANTED, header=["site", "temp", "dir"]))


def test_the_first_accent_may_lie_far_down(save):
    path = save(("site,x\n" + "Bonn,1\n" * 12_000 + "Köln,2\n").encode("latin-1"))
    assert read(path, "site")["site"].iloc[-1] == "Köln"
    with pytest.raises(ValueError, match=r"line 12002: .*--encoding"):
        read(path, "site", encoding="utf-8")


def test_one_column(save):
    assert read(save("wind speed\nm/s\n1,5\n2\n"), "wind speed")["wind speed"].tolist() == [1.5, 2]
    assert read(save("x\nid;x\na;1\n"), "x")["x"].tolist() == [1]
    assert read(save("t\n2024-01-02 03:00\n"), "t")["t"].tolist() == [datetime(2024, 1, 2, 3)]


def test_rows_keep_their_cells_and_lines(save):
    path = save('title\nid,note,x,flag,flag\n007,"two\nlines",1.50,a,b\n\n#12,,M,,\nNew York,,,,\n008,,2,,\n')
    table = Table(path, [Column("X", "number")])
    for rows in (1, 100):
        chunks = list(table.chunks(rows))
        cells = [tuple(row.values()) for chunk in chunks for row in chunk.cells.to_pylist()]
        assert cells[0] == ("007", "two\nlines", "1.50", "a", "b")
        assert [row[0] for row in cells] == ["007", "#12", "New York", "008"]
        assert [line for chunk in chunks for line in chunk.lines] == [3, 6, 7, 8]
    assert chunks[0].cells.column_names == ["id", "note", "x", "flag.1", "flag.2"]
    assert chunks[0].typed_cells()["x"].to_pylist() == [1.5, None, None, 2]


@pytest.mark.parametrize("filling", ["x", 'a,"b"\n', " "])
def test_a_long_cell_is_read(save, filling):
    note = "<" + filling * (200_000 // len(filling)) + ">"
    path = save(pd.DataFrame({"note": ["a", note, "b"], "x": [1, 2, 3]}).to_csv(index=False) + "c\n")
    np.testing.assert_array_equal(read(path, "x")["x"], [1, 2, 3, NAN])
    assert Table(path, [Column("x", "number")]).whole(9).cells["note"].to_pylist() == ["a", note, "b", "c"]


def test_a_cell_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr("coverfold.io.text._LONGEST_CELL", 1000)
    with pytest.raises(ValueError, match="line 3: a quotation mark is never closed within 1,000 characters"):
        read(save('x,y\n1,a\n2,"b\n' + "3,c\n" * 5000), "x")


def test_cells_and_lines_are_those_of_the_csv_module(save):
    rng, text = np.random.default_rng(0), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["x", "a", "b", "c"])
    for i in range(300):
        notes = ("<" + "".join(rng.choice(list('a ,"\né'), rng.integers(6))) + ">" for _ in range(3))
        writer.writerow([i, *notes][: rng.integers(1, 5)])
    reader = csv.reader(io.StringIO(text.getvalue()))
    ends, rows = zip(*((reader.line_num, [*row, "", "", ""][:4]) for row in reader), strict=True)
    for size in (1, 7, 1000):
        chunks = list(Table(save(text.getvalue()), [Column("x", "number", span=(0, 299))]).chunks(size))
        assert [list(row.values()) for chunk in chunks for row in chunk.cells.to_pylist()] == list(rows[1:])
        assert [line - 1 for chunk in chunks for line in chunk.lines] == list(ends[:-1])


def test_a_binary_file_is_called_one(save):
    rng, array, sheet = np.random.default_rng(0), io.BytesIO(), io.BytesIO()
    np.save(array, rng.normal(size=500))
    openpyxl.Workbook().save(sheet)
    for content in (rng.bytes(300), rng.bytes(400_000), bytes(999), array.getvalue(), sheet.getvalue()):
        with pytest.raises(ValueError, match=r"data\.csv is a binary file"):
            read(save(content), "temp")
    assert_clean(read(save(CLEAN.replace(",", "\x01")), *WANTED, separator="\x01"))
    assert_clean(read(save(CLEAN + "\0" * 999), *WANTED))


def test_lines_that_are_not_data_are_counted(save):
    table = Table(save("a,b\nm,s\n1,2\n# note\n,\na,b\n3,4\n\nMean,3\n\n"), ["b"])
    assert len(table.learn()) == 2
    assert table.passed_over == {"units": 1, "comment": 1, "repeated header": 1, "empty": 2, "footer": 1}


@pytest.mark.parametrize("legend", ["name;unit\ndir;degrees\n", "# dir : direction\n", "dir\n"])
def test_a_legend_is_not_the_header(save, legend):
    assert read(save(legend + "day;hour;dir\n2024-01-01;1;20\n"), "dir")["dir"].tolist() == [20]


def test_parts_of_a_cell(save):
    path = save('WND,v[1]\n"180,1,N,0046,1",1\n"999,9,C,0000,1",2\n,3\n')
    values = read(path, "WND[1]", "wnd[4]", "v[1]", missing=["WND[1]=999"])
    np.testing.assert_array_equal(values, [[180, 46, 1], [NAN, 0, 2], [NAN, NAN, 3]])


def test_an_exact_name_wins(save):
    path = save("#YY MM mm\n#yr mo mn\n2019 08 10\n2019 08 MM\n")
    np.testing.assert_array_equal(read(path, "yy", "MM", "mm"), [[2019, 8, 10], [2019, 8, NAN]])
    with pytest.raises(ValueError, match="could be 'MM', 'mm'"):
        read(path, "Mm")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "Title\nsite,tmp,temps\nA,1,2\n",
            "line 2: there is no column 'temp'; the nearest are 'temps', 'tmp'",
        ),
        ("a,temp,temp\n1,2,3\n", "could be 'temp.1', 'temp.2'"),
        ("a,temp\n1,2\n\n3,4,5\n", "line 4: 3 cells, but the header names 2"),
        ("a,temp,\n" + "1,2,\n" * 60 + "3,4,5\n", "line 62: 3 cells"),
        ("a b temp\n1 2 3\n4   6\n7 8 9\n", "line 3: 2 cells"),
        ('temp,b\n1,x\n2,"y\n3,z\n4,"w"\n', "line 3: a quotation mark is never closed"),
        ('temp,b\n1,x\n2,"y\n', "line 3: a quotation mark is never closed"),
        ("a,temp\nB,oops\nA,2\nA,3\n", "line 2, column 'temp': 'oops' is not a number"),
        ("a,temp\n1,2\n2,3\n3,oops\n", "line 4, column 'temp': 'oops' is not a number"),
        ("a,temp\n1,Ice\n2,Ice\n3,Ice\n4,5\n", "line 2, .*--missing temp=Ice"),
        ("a,temp\n1,5 m/s\n2,6 m/s\n", "line 2, .*--categorical"),
        ('a,temp\n1,"+0056,1"\n2,"-0011,1"\n', "line 2, .*is not a number"),
        ("a,temp\n1,1012\n2,T\n3,1013\n", "line 3, .*'T' is not a number"),
        ("a,temp\n1,2\n2,inf\n", "line 3, .*not a finite number"),
        ("a,temp\n1,M\n2,\n", "'temp' has no values"),
        ("a,temp\n", "no rows"),
        ("1 2\n3 4\n", "give --header"),
        ("\n", "is empty"),
    ],
)
def test_faults_name_their_line(save, text, message):
    with pytest.raises(ValueError, match=message):
        read(save(text), "temp")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234", "2.5"], [1.234, 2.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1,234", "1,234.5"], [1234, 1234.5]),
        (["1,234", "1\xa0234,5", "−2", "1e3"], [1.234, 1234.5, -2, 1000]),
        (["0.02", "T", "M", "NA", "", "NAN", "Calm", "+3"], [0.02, 0, NAN, NAN, NAN, NAN, 0, 3]),
        (["TRUE", "false"], [1, 0]),
        (["06:30", "1:15 PM"], [6.5, 13.25]),
    ],
)
def test_numbers(save, cells, values):
    np.testing.assert_array_equal(column_of(save, cells), values)


def test_an_ambiguous_number_is_not_guessed(save):
    with pytest.raises(
        ValueError, match=r"line 3, column 'x': '1.234' could be 1.234 or 1234; give --decimal"
    ):
        column_of(save, ["7", "1.234"])
    assert column_of(save, ["7", "1.234"], decimal=",") == [7, 1234]
    assert column_of(save, ["7", "1.234"], decimal=".") == [7, 1.234]
    assert column_of(save, ["1.234"] * 5000 + ["0,5"])[0] == 1234
    assert read(save("x;y\n1.234;0,5\n"), "x")["x"].tolist() == [1234]
    assert read(save("x,y\n1.234,5\n"), "x")["x"].tolist() == [1.234]
    with pytest.raises(ValueError, match="--decimal"):
        read(save('x,y\n"1,234",5\n'), "x")


def test_angles_and_categories(save):
    angles = column_of(save, ["NNW", "e", "South-West", "VRB", "10"], Column("x", period=360))
    np.testing.assert_array_equal(angles, [337.5, 90, 225, NAN, 10])
    assert column_of(save, ["M", "F", "NA", "", "T"]) == ["M", "F", "NA", NAN, "T"]
    assert column_of(save, ["3.0", "3", "007"], Column("x", "category")) == ["3", "3", "007"]


@pytest.mark.parametrize(
    "spelling",
    [
        *("2024-01-31 15:00", "2024/1/31 15:00", "31/01/2024 15:00", "1/31/24 3:00 PM"),
        *("31.01.2024 15:00", "31-jan-2024 15:00", "January 31, 2024 15:00"),
    ],
)
def test_dates(save, spelling):
    assert column_of(save, [spelling, "NA"]) == [datetime(2024, 1, 31, 15), pd.NaT]


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-31T15:00:00Z",
        "2024-01-31T16:30+01:30",
        "2024-01-31 15 UTC",
        "Wed, 31 Jan 2024 10:00:00 -0500",
    ],
)
def test_dates_with_a_zone(save, spelling):
    moment = datetime(2024, 1, 31, 15, tzinfo=UTC)
    assert column_of(save, [spelling, "NA", "2024-01-31 17:00+02:00"]) == [moment, pd.NaT, moment]
    with pytest.raises(ValueError, match=r"line 3, .*has no zone"):
        column_of(save, [spelling, "2024-01-31 15:00"])
    with pytest.raises(ValueError, match=r"line 3, .*has the zone"):
        column_of(save, ["2024-01-31 15:00", spelling])


def test_a_period_is_its_first_day(save):
    days = [datetime(2020, 2, 1), datetime(2020, 7, 1), datetime(2020, 1, 6)]
    assert column_of(save, ["2020-02", "2020Q3", "2020-01-06/2020-01-12"]) == days


def test_an_ambiguous_date_is_not_guessed(save):
    with pytest.raises(
        ValueError, match=r"line 3, column 'x': '01/02/2024' could be 2024-02-01 \(--date-order"
    ):
        column_of(save, ["01/01/2024", "01/02/2024"])
    assert column_of(save, ["01/02/2024"], date_order="mdy") == [datetime(2024, 1, 2)]
    assert column_of(save, ["01/02/2024"] * 5000 + ["13/02/2024"])[0] == datetime(2024, 2, 1)
    with pytest.raises(ValueError, match=r"line 3, .*not a date in the column's order"):
        column_of(save, ["13/02/2024", "02/13/2024"])
    assert column_of(save, ["2024013124"], Column("x", "date")) == [datetime(2024, 2, 1)]


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        ([1.5, 20, 99.0], "99"),
        ([0, 20000, -999], "-999"),
        ([1010, 1020, 9999.9], "9999.9"),
        ([999, 999, 999, 280, 290], "999"),
        ([*range(30)] * 5 + [911, 99], "99"),
    ],
)
def test_far_nines_are_never_values(save, cells, code):
    with pytest.raises(ValueError, match=rf"column 'x': {code} looks like a code.*--missing x={code} "):
        column_of(save, cells)
    expected = [NAN if cell == float(code) else cell for cell in cells]
    np.testing.assert_array_equal(column_of(save, cells, missing=[f"X={code}"]), expected)
    np.testing.assert_array_equal(column_of(save, cells, missing=[code]), expected)
    assert column_of(save, cells, missing=["x=none"]) == cells


def test_a_column_of_nines_is_refused(save):
    with pytest.raises(ValueError, match="99 looks like a code, as there is no other value"):
        column_of(save, ["99.00"] * 3)


@pytest.mark.parametrize(
    ("cells", "column"),
    [([1015, 1020, 999], "x"), ([60, 85, 99], "x"), ([280, 300, 99], Column("x", period=360))],
)
def test_near_nines_are_values(save, cells, column):
    assert column_of(save, cells, column) == cells
    with pytest.raises(ValueError, match="could be a true value of 'x'"):
        column_of(save, cells, column, missing=[str(cells[-1])])


def test_other_codes(save):
    with pytest.raises(ValueError, match=r"line 3, .*--missing x=990"):
        column_of(save, [10, 990], Column("x", period=360))
    np.testing.assert_array_equal(column_of(save, [1, "Ice", "0.2s"], missing=["Ice", "x=*s"]), [1, NAN, NAN])
    with pytest.raises(ValueError, match="--missing y=9: there is no column 'y'"):
        column_of(save, [1], missing=["y=9"])


def test_a_single_row_is_judged_by_the_fit(save):
    table = Table(
        save("p,v,site\n1010,3,A\n1020,-999,B\n1015,9,x1\n"), ["p", "v", "site"], ReadOptions(["-999"])
    )
    table.learn()

    def later(row):
        return next(Table(save(f"p,v,site\n{row}\n", "new.csv"), table.columns).chunks()).values

    assert later("999,-999.0,7").iloc[0].tolist() == pytest.approx([999, NAN, "7"], nan_ok=True)
    assert later("").shape == (0, 3)
    with pytest.raises(
        ValueError, match="line 2, column 'v': 99 looks like a code, as the others run from 3 to 9"
    ):
        later("1000,99,A")
    with pytest.raises(ValueError, match="line 2, column 'p': 'high' is not a number"):
        later("high,4,A")


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these data"])
    sheet = book.create_sheet("hours")
    for row in [[], ["Title"], [None, "Time", "x", "y"], [None, None, "m", "s"]]:
        sheet.append(row)
    sheet.append([None, datetime(2024, 1, 2, 3), 1.234, 7])
    sheet.append([None, datetime(2024, 1, 3), "2,5", "oops"])
    book.save(path := tmp_path / "a.XLSX")
    values = read(path, "time", "x")
    assert values.to_dict("list") == {
        "time": [datetime(2024, 1, 2, 3), datetime(2024, 1, 3)],
        "x": [1.234, 2.5],
    }
    with pytest.raises(ValueError, match="sheet 'hours', row 6, column 'y'"):
        read(path, "y")
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(ValueError, match="--sheet"):
        read(path, "x")
    assert len(read(path, "x", sheet="hours")) == 2


def test_parquet_folder(tmp_path):
    for part, x in [(2, [1, 2]), (10, [3.5, 99.9])]:
        (folder := tmp_path / f"year={part}").mkdir()
        time = pd.to_datetime(["2024-01-01 01:00+01:00"] * 2)
        frame = pd.DataFrame(
            {"x": np.array(x, "f4" if part > 2 else "i2"), "t": time, "s": pd.Categorical(["a", None])}
        )
        frame.to_parquet(folder / "part.parquet")
    (tmp_path / "_SUCCESS").touch()
    with pytest.raises(ValueError, match=r"year=10.part.parquet, row 2, column 'X': .*--missing X=99.9 "):
        read(tmp_path, "X")
    values = read(tmp_path, "X", "t", "s", "year", missing=["99.9"])
    np.testing.assert_array_equal(values[["X", "year"]], [[1, 2], [2, 2], [3.5, 10], [NAN, 10]])
    assert set(values["t"]) == {datetime(2024, 1, 1, tzinfo=UTC)}
    assert values["s"].tolist() == ["a", NAN] * 2


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.csv.gz"])
def test_a_damaged_file_is_named(save, name):
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        read(save(CLEAN, name), "temp")


@pytest.mark.parametrize("last", ["7,12.", "7,1", "7,12.5", "7"])
def test_a_last_line_cut_short_is_refused(save, last):
    whole = "x,y\n" + "".join(f"{i},1{i}.25\n" for i in range(25))
    with pytest.raises(ValueError, match=r"line 27: .*cut short"):
        read(save(whole + last), "x", "y")
    assert len(read(save(whole + last + "\n"), "x", "y")) == 26
    assert read(save(whole + "7,12.50"), "x", "y")["y"].iloc[-1] == 12.5


def test_a_spreadsheets_day_counts_are_dates_where_the_name_says_so(save):
    days, moments = "\n45296.5,1\n45297.29167,2\n", [datetime(2024, 1, 5, 12), datetime(2024, 1, 6, 7)]
    assert read(save("obsDate,y" + days), "obsDate")["obsDate"].tolist() == moments
    assert read(save("valid,y" + days), Column("valid", "date"))["valid"].tolist() == moments
    for name in ("candidates", "julian_date"):
        assert read(save(f"{name},y" + days), name)[name].tolist() == [45296.5, 45297.29167]
    with pytest.warns(UserWarning, match="'Time' is read as plain numbers"):
        assert read(save("Time,y" + days), "Time")["Time"].tolist() == [45296.5, 45297.29167]


def test_a_date_where_the_fit_read_numbers_is_named(save):
    table = Table(save("t,y\n2024-01-05,1\n"), [Column("t", "number", span=(20230101, 20231231))])
    with pytest.raises(ValueError, match="is a date, but the fit read plain numbers here, such as 20231231"):
        list(table.chunks())


def test_a_hemispheres_letter_signs_a_coordinate(save):
    text = "Lat;best_lon\n28.0N;94.8W\n28,125 s;10E\nN 5;W0.5\n28°30'S;7°15′36″E\n-3;200\n"
    values = read(save(text), "lat", "best_lon")
    assert values["lat"].tolist() == [28, -28.125, 5, -28.5, -3]
    assert values["best_lon"].tolist() == pytest.approx([-94.8, 10, -0.5, 7.26, 200])
    assert read(save("lat\tlon\n16s\t14n\n28N\t5W\n1.5\t2\n"), "lat", "lon")["lon"].tolist() == [-5, 2]


@pytest.mark.parametrize(
    ("name", "cell"),
    [("longwave", "100W"), ("lat", "94.8W"), ("lat", "2830N"), ("lat", "-28S"), ("lon", "E5W")],
)
def test_other_letters_beside_a_number_are_refused(save, name, cell):
    with pytest.raises(ValueError, match="is not a number"):
        read(save(f"{name},y\n1,1\n{cell},2\n"), name)


@pytest.mark.parametrize(
    ("header", "angles", "period"),
    [
        ("x (10s deg)", [3, 20], 36),
        ("x [rad]", [0.5, 1], 6.28318531),
        ("x", np.arange(72) % 36 + 1, 36),
        ("x", np.linspace(0, 6.28, 80).round(2), 6.28318531),
        ("x", np.linspace(-3.14, 3.14, 80).round(2), 6.28318531),
    ],
)
def test_angles_in_another_unit_are_not_taken_for_degrees(save, header, angles, period):
    path = save(f"{header},y\n" + "".join(f"{angle},1\n" for angle in angles))
    with pytest.raises(ValueError, match=f"period (is )?{period}"):
        read(path, Column("x", "number", 360))
    assert read(path, Column("x", "number", period))["x"].tolist() == list(angles)


def test_small_angles_in_degrees_are_kept(save):
    rng = np.random.default_rng(0)
    for angles in (rng.normal(0, 1, 500).clip(-3.1, 3.1), rng.exponential(6, 500).round().clip(0, 36)):
        assert column_of(save, angles, Column("x", "number", 360)) == angles.tolist()


def test_a_degree_sign_may_follow_a_number(save):
    assert column_of(save, ["120°", "-2,5°", "7"]) == [120, -2.5, 7]


@pytest.mark.parametrize("text", ["x,y\n<0.1,<2\n1,3\n2,4\n", "x,y\n1,3\n2,4\n>10,\n"])
def test_a_row_of_detection_limits_is_neither_units_nor_a_footer(save, text):
    with pytest.raises(ValueError, match="is not a number"):
        read(save(text), "x", "y")


def test_bytes_that_are_not_utf_8_are_windows_1252(save):
    path = save("site,x\nŁódź,1\n".encode() + "Köln €,2\n".encode("cp1252") + b"a\x81,3\n")
    assert read(path, "site")["site"].tolist() == ["Łódź", "Köln €", "a\x81"]


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y %H:%M:%S", "%m-%d-%y %I:%M:%S %p", "%a, %d %B %Y %X", "%b %d, %y %X", "%Y%m%dT%H%M%S"]
)
def test_dates_are_read_as_strftime_wrote_them(save, form):
    seconds = np.random.default_rng(0).integers(3 * 10**9, size=300)
    moments = pd.to_datetime(seconds, unit="s")
    assert column_of(save, moments.strftime(form), Column("x", "date")) == moments.tolist()


@pytest.mark.parametrize("cell", ["30.02.2024", "2023/2/29", "31.01.2024 24:30", "2024-01-311", "2024-13"])
def test_a_day_or_hour_that_does_not_exist_is_refused(save, cell):
    with pytest.raises(ValueError, match=r"line 3, .*is not a date such as"):
        column_of(save, ["2024/1/31", cell], Column("x", "date"))
