"""A line that holds anything usable is data, and every other is counted."""

import openpyxl
import pytest

from coverfold.io.columns import Column
from coverfold.io.table import Table

TOP = ["sample,depth,soil,ph,carbon", *(f"s{i},{i}.5,{'clay' if i % 2 else 'loam'},7.1,3" for i in range(60))]


@pytest.fixture(params=["a.csv", "a.xlsx"])
def table(request, tmp_path):
    def table(lines, *columns):
        path = tmp_path / request.param
        path.write_text("\n".join(lines) + "\n")
        if path.suffix == ".xlsx":
            book = openpyxl.Workbook()
            for line in lines:
                book.active.append([cell or None for cell in line.split(",")])
            book.save(path)
        return Table(path, columns)

    return table


@pytest.mark.parametrize("count", [1, 40, 130])
@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("Plot {},8.24,,,", "depth"),
        ("Plot {},8.24", "depth"),
        ("#{},8.24", "depth"),
        ("Plot: {},8.24,,pending,n.d.", "depth"),
        ("(spare {}),,,6.5,", "depth"),
        ("Plot {},,peat,,", "soil"),
    ],
)
def test_sparse_rows_at_the_end_are_data(table, line, column, count):
    read = table([*TOP, *map(line.format, range(count)), "Source: the soil survey"], column)
    assert len(read.learn()) == 60 + count
    assert read.passed_over == {"footer": 1}
    assert sum(map(len, read.chunks(7))) == 60 + count
    assert read.passed_over == {"footer": 1}


@pytest.mark.parametrize(
    "line", ["Total,1800,,426,180", "Rows:,60", "* estimated,,,,", "Source: survey, second edition"]
)
def test_totals_and_prose_are_counted(table, line):
    read = table([*TOP, line], "depth")
    assert (len(read.learn()), read.passed_over) == (60, {"footer": 1})


def test_a_label_is_not_a_total_or_prose(table):
    rows = ["grade,x", *(f"Poor,{i}" for i in range(60))]
    assert len(table([*rows, "Average,3", "Average,4"], "x").learn()) == 62
    known = Column("grade", "category", labels=("Average", "Very good"))
    for line in ("average,3", "Very good,"):
        assert len(table([*rows, line], known, Column("x", "number")).whole(99)) == 61
    assert len(table(["id,x", "Plot 1,5", "Plot 2,6", "Plot 3,"], "x").learn()) == 3
