"""A backtest's evaluation in plain words, for the terminal and the report page alike."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from coverfold.compute.words import as_percent
from coverfold.evaluation import wording
from coverfold.evaluation.leads import TUBE
from coverfold.evaluation.wording import number, percent, shorten, span, stretch, with_unit

if TYPE_CHECKING:
    from coverfold.evaluation.backtests import BacktestEvaluation

_NAMED = 3


def title(lead: Any) -> str:
    """A lead, or the tube, as a heading."""
    return "All leads at once" if lead == TUBE else f"Lead {shorten(lead)}"


def headline(result: "BacktestEvaluation") -> str:
    """The coverage of the leads and of the tube, against the level."""
    table = result.by_lead
    shares = table["coverage"].drop(TUBE).dropna()
    held = " to ".join(dict.fromkeys(map(percent, (shares.min(), shares.max()))))
    found = f"{as_percent(result.confidence_level)} sets held {held} of the responses"
    if table["forecasts"][TUBE]:
        found += f", and tubes {percent(table['coverage'][TUBE])} of the paths"
    if table["too_low"].any():
        return f"Coverage is too low {_at(table.index[table['too_low']])}: {found}."
    if (table["low"].dropna() > result.confidence_level).all():
        return f"Coverage is above its level: {found}, so they may be larger than they need be."
    return f"Coverage {'is uncertain' if len(_uncertain(result)) else 'agrees with its level'}: {found}."


def findings(result: "BacktestEvaluation") -> list[str]:
    """A sentence for each thing that needs a look."""
    found, table = [], result.by_lead
    if len(unseen := table.index[table["forecasts"] == 0]):
        found.append(f"No forecast could be judged {_at(unseen)}, for want of later responses.")
    if len(uncertain := _uncertain(result)):
        found.append(f"The backtest is too short to say much {_at(uncertain)}.")
    for name, own in result.baselines[result.baselines["skill_high"] < 0].groupby("baseline"):
        found.append(f"{name.capitalize()} scores better {_at(own.index.get_level_values('lead'))}.")
    periods = [stretch(row.start, row.stop) for row in result.timeline.itertuples()]
    series = [f"in the series {shorten(name)}" for name in result.by_series["series"]]
    for frame in (result.timeline.assign(where=periods), result.by_series.assign(where=series)):
        short = frame[frame["too_low"].astype(bool)].sort_values("coverage").drop_duplicates("where")
        if named := [
            f"{r.where} ({percent(r.coverage)} {_at([r.lead])})" for r in short[:_NAMED].itertuples()
        ]:
            more = f", and in {len(short) - _NAMED:,} more" * (len(short) > _NAMED)
            found.append(f"Coverage is too low {', '.join(named)}{more}.")
    return found


def lead_table(result: "BacktestEvaluation") -> list[list[str]]:
    """A header, and a row for each lead."""
    error = with_unit("mean error", result.score_unit)
    return [["lead", "forecasts", "coverage", "95% interval", *measures(result), error]] + [
        [
            shorten(row.Index),
            f"{row.forecasts:,}",
            percent(row.coverage),
            span((row.low, row.high)),
            *map(number, (row.volume, row.score, row.mean_error)),
        ]
        for row in result.by_lead.itertuples()
    ]


def baseline_table(result: "BacktestEvaluation") -> list[list[str]]:
    """A header, and a row for each baseline and lead; or nothing."""
    rows = [
        [
            f"{row.Index[0]}, {shorten(row.Index[1])}",
            percent(row.coverage),
            *map(number, (row.volume, row.score)),
            percent(row.skill),
            span((row.skill_low, row.skill_high)),
        ]
        for row in result.baselines.itertuples()
    ]
    return rows and [["baseline", "coverage", *measures(result), "our skill", "95% interval"], *rows]


def measures(result: "BacktestEvaluation") -> tuple[str, str]:
    """What the volumes and the scores are called, with their units."""
    volume = with_unit(wording.size_title(result), result.volume_unit)
    return volume, with_unit(wording.score_words(result.score), result.score_unit)


def note(result: "BacktestEvaluation") -> str:
    """How to read the tables."""
    text = (
        f"The forecasts were made {stretch(*result.period)}. Sizes are means over {result.volume_rows:,} of "
        f"them, and scores over {result.scored_rows:,}. Lower scores are better."
    )
    if len(result.baselines):
        text += (
            " Skill is the share of a baseline's score that the forecaster saves. Persistence is a single "
            "point, so its score is its mean error."
        )
    return text


def describe(result: "BacktestEvaluation") -> str:
    """The verdict and the tables."""
    tables = (wording.aligned(cells) for cells in (lead_table(result), baseline_table(result)) if cells)
    verdict, remark = (
        textwrap.wrap(text, 100, break_on_hyphens=False) for text in (result.verdict, note(result))
    )
    return "\n\n".join(map("\n".join, [verdict, *tables, remark]))


def _uncertain(result: "BacktestEvaluation") -> Any:
    table = result.by_lead
    return table.index[(table["high"] - table["low"] > wording.WIDEST_USEFUL_INTERVAL) & ~table["too_low"]]


def _at(leads: Iterable[Any]) -> str:
    names = [shorten(lead) for lead in leads]
    alone = ", ".join(name for name in names if name != TUBE)
    return " and ".join([f"at {alone}"] * bool(alone) + ["for the tube"] * (TUBE in names))
