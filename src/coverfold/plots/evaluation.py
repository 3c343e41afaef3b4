"""Pictures of an evaluation."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from coverfold.evaluation import BacktestEvaluation, Evaluation, lead_wording, wording
from coverfold.plots import style
from coverfold.plots.docstrings import documented

_MOST_GROUPS = 30
_LEVEL: dict[str, Any] = {"color": "0.25", "linestyle": "--", "linewidth": 1}


def plot_evaluation(result: Evaluation, figure: FigureBase | None = None) -> FigureBase:
    """Coverage by group, calibration and drift, under the verdict.

    Parameters
    ----------
    result : Evaluation
        What `evaluate` returned.
    figure : matplotlib.figure.Figure, optional
        Where to draw. Without it, pyplot makes one.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> model = cf.conformalize(None, 10 * X[:100, 0], y[:100], shape="ball")
    >>> figure = cf.plots.plot_evaluation(cf.evaluate(model, 10 * X[100:, 0], y[100:]))
    """
    figure = style.own_figure(figure, (11, 8))
    axes = figure.subplot_mosaic("gc;gd" if len(result.by_group) > 10 else "gc;dd")
    plot_groups(result, axes["g"]).set_title("Coverage by group", loc="left")
    plot_calibration(result, axes["c"]).set_title("Calibration", loc="left")
    test = f"p = {result.drift.p_value:.2g}" if result.drift.blocks else "sorted by the response: not tested"
    plot_drift(result, axes["d"]).set_title(f"Drift ({test})", loc="left")
    figure.suptitle(wording.headline(result))
    return figure


@documented
def plot_groups(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Coverage with its interval: overall, in the worst slice and in each group, or the 30 worst of many.

    Examples
    --------
    >>> model = cf.conformalize(None, 10 * X[:100, 0], y[:100], shape="ball")
    >>> ax = cf.plots.plot_groups(cf.evaluate(model, 10 * X[100:, 0], y[100:]))
    """
    ax, worst = style.own_axes(ax), result.worst_slice
    lines = [("all rows", result.coverage, *result.interval, result.status == "fails")]
    lines += [
        (_label(row.column, row.group), row.coverage, row.low, row.high, row.too_low)
        for row in wording.worst_groups(result.by_group, _MOST_GROUPS).itertuples()
    ]
    if worst is not None:
        label = f"worst slice\n{_label(worst.column, worst.values)}"
        lines.append((label, worst.coverage, *worst.interval, worst.too_low))
    labels, coverage, low, high, too_low = (np.array(column) for column in zip(*lines, strict=True))
    places = np.arange(len(lines))
    for chosen, color, marker in ((~too_low, style.BLUE, "o"), (too_low, style.VERMILION, "X")):
        ax.hlines(places[chosen], low[chosen], high[chosen], color=color, linewidth=1.5)
        ax.plot(coverage[chosen], places[chosen], marker, color=color)
    ax.axvline(result.confidence_level, **_LEVEL)
    ax.set_yticks(places, [style.literal(label) for label in labels], fontsize="small")
    ax.set(ylim=(len(lines) - 0.5, -0.5), xlabel="coverage, with its 95% interval")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return _finish(ax)


@documented
def plot_calibration(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Coverage at every level. Honest sets keep the diagonal inside the band.

    Examples
    --------
    >>> model = cf.conformalize(None, 10 * X[:100, 0], y[:100], shape="ball")
    >>> ax = cf.plots.plot_calibration(cf.evaluate(model, 10 * X[100:, 0], y[100:]))
    """
    ax, curve = style.own_axes(ax), result.calibration
    band = curve["level"], curve["low"], curve["high"]
    ax.fill_between(*band, color=style.BLUE, alpha=0.2, linewidth=0, label="95% interval")
    ax.plot(curve["level"], curve["coverage"], color=style.BLUE, label="coverage")
    ax.plot([0, 1], [0, 1], label="as promised", **_LEVEL)
    ax.plot(result.confidence_level, result.coverage, "o", color=style.BLUE)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="confidence level", ylabel="coverage")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="upper left", **style.LEGEND)
    return _finish(ax)


@documented
def plot_drift(result: Evaluation, ax: Axes | None = None) -> Axes:
    """Coverage and the mean p-value along the rows, with the rows that changed if a drift was detected.

    Examples
    --------
    >>> model = cf.conformalize(None, 10 * X[:100, 0], y[:100], shape="ball")
    >>> ax = cf.plots.plot_drift(cf.evaluate(model, 10 * X[100:, 0], y[100:]))
    """
    ax, blocks, drift = style.own_axes(ax), result.timeline, result.drift
    edges, changed = np.r_[blocks["start"], result.rows], np.array([drift.start, drift.stop])
    if result.period:
        edges = style.along([*blocks["time"], result.period[1]])
        changed = style.along([drift.start_time, drift.stop_time]) if drift.detected else changed
    if drift.detected:
        ax.axvspan(changed[0], changed[1], color=style.VERMILION, alpha=0.1, linewidth=0, label="changed")
    for column, label, color, due in (
        ("coverage", "coverage", style.BLUE, result.confidence_level),
        ("mean_p", "mean p-value", style.ORANGE, 0.5),
    ):
        ax.stairs(blocks[column], edges, baseline=None, color=color, linewidth=1.6, label=label)
        ax.axhline(due, **_LEVEL).set_color(color)
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.02), xlabel="time" if result.period else "rows, in order")
    if not result.period:
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 2.5, 5, 10]))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    else:
        style.time_axis(ax, result.period[0])
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="lower left", ncols=3, columnspacing=1, **style.LEGEND)
    return _finish(ax)


@documented
def plot_ranks(result: Evaluation, ax: Axes | None = None) -> Axes:
    """The rank histogram, with 95% intervals. Honest distributions give level bars.

    Examples
    --------
    >>> model = cf.conformalize(None, 10 * X[:100, 0], y[:100], shape="ball")
    >>> ax = cf.plots.plot_ranks(cf.evaluate(model, 10 * X[100:, 0], y[100:]))
    """
    if (ranks := result.rank_histogram) is None:
        raise ValueError("there are no ranks to draw: the model has no distribution, or no rows were scored")
    ax, width = style.own_axes(ax), 1 / len(ranks)
    middles = (np.arange(len(ranks)) + 0.5) * width
    ax.bar(middles, ranks["share"], 0.92 * width, color=style.BLUE, alpha=0.35)
    ax.vlines(middles, ranks["low"], ranks["high"], color=style.BLUE, linewidth=1.5)
    ax.axhline(width, **_LEVEL)
    ax.set_xticks([0.05, 0.95], ["low", "high"] if result.ranks_by_size else ["central", "outlying"])
    ax.set(xlim=(0, 1), xlabel="the observed value's rank in its forecast", ylabel="share of rows")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return _finish(ax)


@documented
def plot_leads(result: BacktestEvaluation, ax: Axes | None = None, *, of: str = "score") -> Axes:
    """One figure of a backtest at each lead, with its 95% interval, beside persistence and climatology.

    Parameters
    ----------
    result : BacktestEvaluation
        What `evaluate` returned for a backtest.
    of : {"score", "volume", "coverage"}, default "score"

    Examples
    --------
    >>> ax = cf.plots.plot_leads(cf.evaluate(forecasts), of="coverage")
    """
    volume, score = lead_wording.measures(result)
    labels = {"coverage": "coverage", "volume": volume, "score": score}
    if of not in labels:
        raise ValueError(f"of must be one of {list(labels)}; got {of!r}")
    ax, ours = style.own_axes(ax, size=(6.4, 4.6)), result.by_lead
    if of == "coverage":
        low, high = ours["low"], ours["high"]
        ax.axhline(result.confidence_level, **_LEVEL)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        ours = ours.iloc[:-1]  # The tube's figures are on another scale.
        low, high = (ours[of] + sign * 1.96 * ours[f"{of}_error"] for sign in (-1, 1))
    places, line = np.arange(len(ours)), "" if of == "coverage" else "-"
    ax.vlines(places, low, high, color=style.BLUE, linewidth=1.5)
    ax.plot(places, ours[of], f"o{line}", color=style.BLUE, label="forecaster", zorder=3)
    rivals = result.baselines[of].groupby("baseline", sort=False)
    for (name, theirs), color, marker in zip(rivals, (style.ORANGE, "0.45"), "s^", strict=False):
        ax.plot(places, theirs.iloc[: len(ours)], marker + line, color=color, mfc="white", lw=1, label=name)
    ticks = places[::-1][:: 1 + len(places) // 9]
    ax.set_xticks(ticks, [style.literal(lead) for lead in ours.index[ticks]])
    ax.set(xlim=(-0.4, len(ours) - 0.6), xlabel="lead", ylabel=labels[of])
    if of != "coverage":
        ax.set_ylim(bottom=0)
        ax.yaxis.set_major_formatter(lambda value, _: wording.number(value))
    style.legend_below(ax, ncols=3, columnspacing=1)
    return _finish(ax)


@documented
def plot_timeline(result: BacktestEvaluation, ax: Axes | None = None) -> Axes:
    """A backtest's coverage through time: at the first lead, at the last, and for the tube.

    Parameters
    ----------
    result : BacktestEvaluation
        What `evaluate` returned for a backtest.

    Examples
    --------
    >>> ax = cf.plots.plot_timeline(cf.evaluate(forecasts))
    """
    ax, leads = style.own_axes(ax, size=(6.4, 4.6)), result.by_lead.index
    for lead, color in {leads[0]: style.ORANGE, leads[-2]: style.BLUE, leads[-1]: "0.35"}.items():
        own = result.timeline[result.timeline["lead"] == lead]
        edges, label = style.along([*own["start"], result.period[1]]), style.literal(lead)
        ax.stairs(own["coverage"], edges, baseline=None, color=color, linewidth=1.6, label=label)
    ax.axhline(result.confidence_level, **_LEVEL)
    ax.set(ylim=(max(0, min(ax.dataLim.y0, 2 * result.confidence_level - 1) - 0.1), 1.01), ylabel="coverage")
    style.time_axis(ax, result.period[0])
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(loc="lower left", ncols=3, columnspacing=1, **style.LEGEND)
    return _finish(ax)


def _label(column: str, values: str) -> str:
    return f"{wording.shorten(column, 20)}: {wording.shorten(values, 30)}"


def _finish(ax: Axes) -> Axes:
    ax.grid(**style.GRID)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
