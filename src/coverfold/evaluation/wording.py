"""An evaluation in plain words, for the terminal and the report page alike."""

import math
import textwrap
import unicodedata
from typing import TYPE_CHECKING, Any

import pandas as pd

from coverfold.compute.words import as_percent, counted
from coverfold.evaluation.rules import INTERVAL, LOG, TITLES, VOLUME

if TYPE_CHECKING:
    from coverfold.evaluation.backtests import BacktestEvaluation
    from coverfold.evaluation.comparison import Comparison
    from coverfold.evaluation.result import Evaluation

OUTCOME_NOTE = "This column follows from the response, so even a true model covers its groups unevenly."

WIDEST_USEFUL_INTERVAL = 0.25
_MOST_NEARLY_WHOLE = 0.1
_TOLERATED_MISSES = 1.1  # As a multiple of those that the level allows, since no calibration is exact
_GROUPS_NAMED, _GROUPS_PRINTED, _LONGEST_NAME = 3, 40, 40


def percent(share: float) -> str:
    """A share with one decimal."""
    return f"{100 * share:.1f}%" if math.isfinite(share) else "–"


def span(interval: tuple[float, float]) -> str:
    """An interval of shares."""
    return f"{percent(interval[0])} to {percent(interval[1])}"


def number(value: float) -> str:
    """A volume or a score, to three digits."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "infinite"
    return f"{value:,.0f}" if 999 <= abs(value) < 1e9 else f"{value:.3g}"


def amount(value: float, unit: str) -> str:
    """A number with its unit."""
    if not (unit and math.isfinite(value)):
        return number(value)
    return f"{number(value)}{' ' * (unit[0] not in '°%')}{unit}"


def with_unit(name: str, unit: str) -> str:
    """The heading of a column of figures."""
    return f"{name} ({unit})" if unit else name


def score_words(score: str) -> str:
    """What a score is called inside a sentence."""
    title = TITLES.get(score, score)
    return title if title.isupper() else title.lower().removeprefix("mean ")


def size(result: "Evaluation", volume: float) -> str:
    """A volume as a bare number, in the response's own units."""
    return number(volume * result.volume_unit.scale)


def size_title(result: "Evaluation | BacktestEvaluation") -> str:
    """What a volume is called in so many dimensions."""
    return {1: "width", 2: "area"}.get(result.dim, "volume")


def moment(time: Any) -> str:
    """A date to the minute, or a number."""
    if isinstance(time, pd.Timestamp):
        return time.strftime("%Y-%m-%d %H:%M").removesuffix(" 00:00")
    return "an unknown time" if pd.isna(time) else f"{time:.15g}"


def stretch(first: Any, last: Any) -> str:
    """From one time to another: by the day if they are long apart, and by the second if they are close."""
    if isinstance(first, pd.Timestamp) and not pd.Timedelta(hours=1) < last - first < pd.Timedelta(days=14):
        form = "%Y-%m-%d" if last - first > pd.Timedelta(hours=1) else "%Y-%m-%d %H:%M:%S"
        return f"from {first.strftime(form)} to {last.strftime(form)}"
    return f"from {moment(first)} to {moment(last)}"


def shorten(name: Any, length: int = _LONGEST_NAME) -> str:
    """A user's name on one line, without control characters, cut in the middle if it is long."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= length else f"{text[: length - length // 3 - 1]}…{text[-(length // 3) :]}"


def worst_groups(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """The groups whose coverage is most surely lowest, in the table's own order."""
    return table.nsmallest(count, "high").sort_index()


def period(result: "Evaluation") -> str:
    """The time that the rows span, if it is known."""
    return f"The rows run {stretch(*result.period)}." if result.period else ""


def status(result: "Evaluation") -> str:
    """One word for the outcome."""
    if result.interval[1] < result.confidence_level:
        return "fails"
    return "caution" if findings(result) else "holds"


def headline(result: "Evaluation") -> str:
    """The overall coverage against the level."""
    low, high = result.interval
    what, rows = "bounds" if result.is_bound else "sets", counted(result.rows, "row")
    found = f"{as_percent(result.confidence_level)} {what} held {percent(result.coverage)} of {rows}"
    found += ", with no online updates" * result.is_online
    if high < result.confidence_level:
        return f"Coverage is too low: {found}, fewer than chance explains."
    if low > result.confidence_level:
        excess = "looser" if result.is_bound else "larger"
        return f"Coverage is above its level: {found}, so they may be {excess} than they need be."
    if high - low > WIDEST_USEFUL_INTERVAL:
        return f"Coverage is uncertain: {found}."
    return f"Coverage agrees with its level: {found}."


def findings(result: "Evaluation") -> list[str]:
    """A sentence for each thing that needs a look."""
    found, (low, high), drift, worst = [], result.interval, result.drift, result.worst_slice
    if low <= result.confidence_level <= high and high - low > WIDEST_USEFUL_INTERVAL:
        found.append(f"There are too few independent rows to say more than {span(result.interval)}.")
    if (
        1 - result.fitted_interval[1] > _TOLERATED_MISSES * (1 - result.confidence_level)
        and high >= result.confidence_level
    ):
        found.append(
            f"This model falls short, at {span(result.fitted_interval)}, but chance in a calibration worth "
            f"{result.effective_ranked:,.0f} independent rows could explain it: more would help."
        )
    if drift.detected:
        changed = f"after the first {drift.start:,}"
        if drift.stop < result.rows:
            changed = f"in the {drift.stop - drift.start:,} that follow the first {drift.start:,}"
        if result.period:
            changed = stretch(drift.start_time, drift.stop_time)
        found.append(
            f"The errors drift {'over time' if result.period else 'along the rows'}: "
            f"coverage is {percent(drift.coverage_within)} {changed}, "
            f"and {percent(drift.coverage_elsewhere)} in the rest."
        )
    if len(short := result.by_group[result.by_group["too_low"]].sort_values("high", kind="stable")):
        names = [
            f"{_where(row.column, row.group)} ({percent(row.coverage)})"
            for row in short.head(_GROUPS_NAMED).itertuples()
        ]
        more = f", and in {len(short) - len(names):,} more groups" if len(short) > len(names) else ""
        found.append(f"Coverage is too low where {', where '.join(names)}{more}.")
    if worst is not None and worst.too_low:
        found.append(
            f"The worst slice, where {_where(worst.column, worst.values)}, "
            f"is covered only {percent(worst.coverage)} of the time."
        )
    if result.nearly_whole > _MOST_NEARLY_WHOLE:
        found.append(f"{percent(result.nearly_whole)} of the sets hold nearly everything, and so say little.")
    return found


def figures(result: "Evaluation") -> dict[str, tuple[str, str]]:
    """The main figures, each with a remark on how to read it."""
    unit = result.volume_unit
    sampled = "all rows" if result.volume_rows == result.rows else f"a sample of {result.volume_rows:,} rows"
    if result.volume_error > 0:
        sampled += f", with standard error {size(result, result.volume_error)}"
    usual, title = f"median {size(result, result.median_volume)}", f"Mean {size_title(result)}"
    if math.isfinite(result.manifold_volume):
        usual += f", of {size(result, result.manifold_volume)} in all"
    lines = {
        "Coverage": (percent(result.coverage), f"95% interval {span(result.interval)}"),
        title: (amount(result.volume * unit.scale, unit.name), f"on {sampled}; {usual}"),
        "Nearly whole": (percent(result.nearly_whole), "of those sets fill nine tenths of the space"),
        "Drift": (
            "detected" if result.drift.detected else "not detected",
            f"p = {result.drift.p_value:.2g}, from {result.drift.blocks} blocks",
        ),
    }
    if not result.drift.blocks:
        lines["Drift"] = ("not tested", "the rows are sorted by their response")
    if not result.volume_rows:
        del lines[title], lines["Nearly whole"]
    if (worst := result.worst_slice) is not None:
        where = f"{span(worst.interval)}, where {_where(worst.column, worst.values)}"
        lines["Worst slice"] = (percent(worst.coverage), where)
    return lines


def scores(result: "Evaluation") -> dict[str, tuple[str, str]]:
    """The proper scores, each with its interval."""
    lines = {}
    for name, mean in result.scores.items():
        remark = f"95% interval {number(mean.low)} to {number(mean.high)}" if mean.error >= 0 else ""
        if name == INTERVAL:
            remark = f"of the {as_percent(result.confidence_level)} intervals; {remark}".removesuffix("; ")
        lines[TITLES[name]] = amount(mean.value, "" if name == LOG else result.score_unit), remark
    return lines


def scores_note(result: "Evaluation") -> str:
    """How to read the scores."""
    sampled = f" These are means over a sample of {result.scored_rows:,} rows."
    return "Lower scores are better." + sampled * (result.scored_rows < result.rows)


def describe(result: "Evaluation") -> str:
    """The verdict, the figures and the groups."""
    lines = [*textwrap.wrap(result.verdict, 100, break_on_hyphens=False), *filter(None, [period(result)]), ""]
    shown_figures, title = figures(result) | scores(result), size_title(result)
    room = max(16, *(len(value) for value, _ in shown_figures.values()))
    lines += [
        f"{name:<16}{value:<{room}} {remark}".rstrip() for name, (value, remark) in shown_figures.items()
    ]
    lines += [scores_note(result)] * bool(result.scores)
    for column, table in result.by_group.groupby("column", sort=False):
        shown = worst_groups(table, _GROUPS_PRINTED)
        width = max(len(shorten(name)) for name in [column, *shown["group"]])
        lines += [
            "",
            f"{shorten(column):<{width}} {'rows':>10} {'coverage':>9} {'95% interval':>17} {title:>9}",
        ]
        lines += [
            f"{shorten(row.group):<{width}} {row.rows:>10,} {percent(row.coverage):>9} "
            f"{span((row.low, row.high)):>17} {size(result, row.volume):>9}{'  too low' * row.too_low}"
            for row in shown.itertuples()
        ]
        if len(shown) < len(table):
            lines.append(f"and {len(table) - len(shown):,} groups that are covered better: see by_group")
        if table["is_outcome"].any():
            lines.append(OUTCOME_NOTE)
        if table["sampled"].any():
            lines.append(f"Bins count a sample of {result.sampled_rows:,} rows.")
    return "\n".join(lines)


def ranking(result: "Comparison") -> str:
    """Which model is best, and which cannot be told from it."""
    table, rows = result.table, counted(len(result.scores), "row")
    found = f"{shorten(result.best)} has the lowest mean {score_words(result.score)} on {rows}"
    if close := [shorten(name) for name in table.index[1:][~table["is_worse"].iloc[1:]]]:
        found += f", but chance could explain its lead over {', '.join(close)}."
    else:
        found += ", and chance cannot explain its lead."
    return found + " A small set is good only if its coverage holds." * (result.score == VOLUME)


def describe_comparison(result: "Comparison") -> str:
    """The verdict and the table."""
    title = with_unit(TITLES.get(result.score, result.score), result.unit)
    cells = [["model", title, "above the best", "95% interval", "coverage", ""]]
    for place, row in enumerate(result.table.itertuples()):
        interval = f"{number(row.low)} to {number(row.high)}" if row.error >= 0 else "–"
        gap = [number(row.difference), interval] if place else ["", ""]
        cells.append(
            [shorten(row.Index), number(row.score), *gap, percent(row.coverage), "worse" * row.is_worse]
        )
    return "\n".join([*textwrap.wrap(result.verdict, 100), "", *aligned(cells)])


def aligned(cells: list[list[str]]) -> list[str]:
    """The lines of a table, whose first column holds names and whose others hold figures."""
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells]


def _where(column: str, values: str) -> str:
    text = f"{shorten(column)} is {shorten(values)}"
    # After a right-to-left name, the figures that follow would be drawn in its direction too.
    runs_leftward = any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text)
    return text + "\N{LEFT-TO-RIGHT MARK}" * runs_leftward
