"""A code for a missing value stops the reading, and honest numbers do not."""

import shlex

import numpy as np
import pandas as pd
import pytest

from coverfold.io.codes import find_code
from coverfold.io.columns import Column, ReadOptions
from coverfold.io.table import Table

RNG = np.random.default_rng(0)
VISIBILITY = np.r_[400, 80_500, RNG.integers(4, 805, 298) * 100].astype(float)


def learnt(path, values, missing=()):
    frame = pd.DataFrame({"x": values, "n": 1})
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    table = Table(path, ["x"], ReadOptions(missing))
    return table.learn().values["x"].to_numpy(), table.columns


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("count", [2, 150])
@pytest.mark.parametrize(
    ("others", "code"),
    [
        *((VISIBILITY, code) for code in (-9900, -6543, 1e20, -3.4028235e38, 9.96921e36, 654_321)),
        *((VISIBILITY / 4, code) for code in (77_777, -7999, -999.25, -32_768)),
        (RNG.normal(5, 8, 300).round(), -555),
        (RNG.normal(1000, 9, 300).round(1), 1),
        (RNG.integers(18, 90, 300), -1),
        (RNG.exponential(5, 300).round(1) * (RNG.random(300) < 0.3), 1234),
    ],
)
def test_a_code_stops_and_either_option_settles_it(tmp_path, name, count, others, code):
    values = np.r_[others, [code] * count].astype("f4" if name.endswith("parquet") else float)
    with pytest.raises(ValueError, match=r"(line 302|row 301), column 'x': .* looks like a code") as refusal:
        learnt(tmp_path / name, values)
    drop, keep = (shlex.split(part)[0] for part in str(refusal.value).split("--missing ")[1:])
    for missing in (drop, drop.removeprefix("x=")):
        read = learnt(tmp_path / name, values, [missing])[0]
        np.testing.assert_array_equal(read, np.r_[values[:300], [np.nan] * count])
    np.testing.assert_array_equal(learnt(tmp_path / name, values, [keep])[0], values)


@pytest.mark.parametrize("codes", [(77_777, 88_888), (-4321, 4321), (-5000, -6000)])
def test_codes_do_not_hide_each_other(codes):
    values = np.r_[RNG.uniform(0, 100, 300), np.repeat(codes, 20)]
    first, _ = find_code(values, Column("x"))
    second, span = find_code(values[values != first], Column("x"))
    assert {first, second} == set(codes)
    assert span == (values[:300].min(), values[:300].max())


HONEST = {
    "flag": lambda rng, n: rng.random(n) < 0.05,
    "two values": lambda rng, n: rng.choice(rng.choice([-1, 0, 5, 99, 999, 50_000], 2), n),
    "doses": lambda rng, n: rng.choice([0, 1, 10, 100, 1000], n),
    "levels": lambda rng, n: rng.choice([*range(1, 9), 24], n),
    "vast": lambda rng, n: 10 ** rng.uniform(20, 28, n),
    "sines": lambda rng, n: np.sin(np.pi * rng.choice([0, 1, 2, 3, 4, 4.5], n)),
    "prices": lambda rng, n: rng.choice([19, 49, 99], n),
    "doubling": lambda rng, n: 2.0 ** rng.integers(12, size=n),
    "rain": lambda rng, n: rng.gamma(0.6, 8, n).round(1) * (rng.random(n) < 0.1),
    "zero far below": lambda rng, n: rng.normal(1000, 5, n) * (rng.random(n) < 0.7),
    "counts": lambda rng, n: rng.lognormal(1, 2, n).round(),
    "pareto": lambda rng, n: rng.pareto(1, n).round(),
    "cauchy": lambda rng, n: rng.standard_cauchy(n).round(1),
    "copies": lambda rng, n: np.tile(rng.lognormal(0, 3, n), 2),
    "capped": lambda rng, n: rng.lognormal(8.5, 1, n).round(-2).clip(None, 9999),
    "rarely below zero": lambda rng, n: rng.normal(8, 3, n).round(),
}


@pytest.mark.parametrize("kind", HONEST)
def test_honest_columns_pass(kind):
    draws = [HONEST[kind](np.random.default_rng(seed), n) for seed in range(20) for n in (100, 1000, 5000)]
    assert not any(find_code(values.astype(float), Column("x")) for values in draws if np.ptp(values * 1.0))


def test_later_rows_are_judged_by_the_fit(tmp_path):
    columns = learnt(tmp_path / "a.csv", VISIBILITY)[1]

    def later(*values):
        (tmp_path / "b.csv").write_text("x\n" + "".join(f"{value}\n" for value in values))
        return Table(tmp_path / "b.csv", columns).whole(999).values["x"].tolist()

    for values in ([-9900], [777_777], [1e20], [-3.4028235e38], [123_456_789], [*VISIBILITY, -6543, -6543]):
        with pytest.raises(ValueError, match="looks like a code, as the others run from 400 to 80500"):
            later(*values)
    for values in ([0], [-5000], [77_777], [400_000] * 50, range(90_000, 900_000, 10_000)):
        assert later(*values) == list(values)


@pytest.mark.parametrize("rows", [1, 7, 200, 1000])
def test_whether_a_value_recurs_is_judged_on_the_whole_file(tmp_path, rows):
    columns = learnt(tmp_path / "a.csv", VISIBILITY)[1]

    def later(*values):
        pd.DataFrame({"x": values}).to_parquet(tmp_path / "b.parquet")
        return sum(map(len, Table(tmp_path / "b.parquet", columns).chunks(rows)))

    with pytest.raises(ValueError, match=r"row 2, column 'x': -6543 looks like a code"):
        later(500, -6543, *VISIBILITY, -6543)
    # Within the first 200 rows 400,000 recurs and stands alone, but later rows fill the gap.
    assert (
        later(*VISIBILITY[:150], 400_000, 400_000, *VISIBILITY[150:], *range(90_000, 400_000, 10_000)) == 333
    )


def test_a_fault_met_while_reading_ahead_keeps_its_line(tmp_path):
    columns = learnt(tmp_path / "a.csv", VISIBILITY)[1]
    (tmp_path / "b.csv").write_text("x,n\n400000,1\n" + "500,1\n" * 80 + "oops,1\n")
    with pytest.raises(ValueError, match=r"b\.csv, line 83, column 'x': 'oops' is not a number"):
        list(Table(tmp_path / "b.csv", columns).chunks(2))
