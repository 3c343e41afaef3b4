"""What every picture shares. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

from datetime import datetime
from fractions import Fraction
from math import isclose, tau
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import FigureBase
from matplotlib.patches import Rectangle
from matplotlib.typing import ColorType

from coverfold.compute.arrays import Array

BLUE, ORANGE, VERMILION = "#0072B2", "#E69F00", "#D55E00"
GRID: dict[str, Any] = {"color": "black", "alpha": 0.14, "linewidth": 0.6}
NOTE: dict[str, Any] = {"color": "0.35", "fontsize": "small"}
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small"}
PREDICTED: dict[str, Any] = {"marker": "+", "color": "black", "markersize": 8, "linestyle": "", "zorder": 4}


def background(count: int) -> dict[str, Any]:
    """How to show this many points faintly."""
    alpha = min(0.55, 15 / (1 + count) ** 0.5)
    return {"marker": ".", "color": "0.35", "ms": 4, "mew": 0, "alpha": alpha, "ls": "", "zorder": 1.8}


def observed(count: int) -> dict[str, Any]:
    """How to mark this many observed points."""
    size = 7 if count < 10 else 4
    outline = {"mec": "white", "mew": size / 8}
    return {"marker": "o", "color": VERMILION, "ms": size, "ls": "", "zorder": 5, **outline}


def literal(text: object) -> str:
    """Text that Matplotlib will show as it is, and not read as mathematics."""
    return str(text).replace("$", r"\$") if mpl.rcParams["text.parse_math"] else str(text)


def tints(color: ColorType, count: int) -> list[ColorType]:
    """Opaque shades for nested levels, the palest first."""
    strengths = np.linspace(0.22, 0.62, count) if count > 1 else [0.35]
    return [tuple(1 - strength * (1 - np.array(to_rgb(color)))) for strength in strengths]


def own_figure(figure: FigureBase | None, size: tuple[float, float]) -> FigureBase:
    """The caller's figure, or a new one of this size. Only then is pyplot imported."""
    if figure is not None:
        return figure
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def own_axes(ax: Axes | None, *, polar: bool = False, size: tuple[float, float] = (5.2, 6)) -> Axes:
    """The caller's axes, or those of a new pyplot figure. Plain axes get polar ones laid over them."""
    if ax is None:
        return own_figure(None, size).add_subplot(polar=polar)
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes; got {type(ax).__name__}")
    if polar and ax.name == "rectilinear":
        ax.set_axis_off()
        laid = [child for child in ax.child_axes if isinstance(child, Axes) and child.name == "polar"]
        return laid[0] if laid else ax.inset_axes((0.08, 0.08, 0.84, 0.84), polar=True)
    if ax.name != ("polar" if polar else "rectilinear"):
        raise ValueError(f"this picture needs plain axes, not {ax.name} ones; see coverfold.plots.subplots")
    return ax


def flood(ax: Axes, **style: Any) -> None:
    """Fill the axes, whatever their limits become: the picture of a set without bounds."""
    ax.add_artist(Rectangle((0, 0), 1, 1, transform=ax.transAxes, linewidth=0, **style))


def legend_below(ax: Axes, **options: Any) -> None:
    """A legend under the axes and their labels, where it hides nothing."""
    ticks = ax.axison and (ax.name == "polar" or len(ax.get_xticks()) > 0)
    gap = 0.6 + 2.2 * ticks + 1.6 * bool(ax.get_xlabel())
    ax.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=gap, **{"ncols": 2} | LEGEND | options
    )


def along(times: list[Any]) -> Any:
    """Times as positions on an axis."""
    return date2num(times) if isinstance(times[0], datetime) else np.array(times)


def time_axis(ax: Axes, first: Any) -> None:
    """Mark the x axis with times of the kind of this one."""
    ax.set_xlabel("time")
    if isinstance(first, datetime):
        ax.xaxis.set_major_locator(locator := AutoDateLocator(first.tzinfo, minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, first.tzinfo))
        ax.set_xlabel(literal(first.tzinfo or ""))


def angle_ticks(period: float, low: float = 0.0) -> tuple[Array, list[str]]:
    """Ticks over one turn, both ends included, and their labels in the user's unit."""
    steps = next((n for n in (8, 12, 10, 7, 6) if period % n == 0), 4)
    ticks = low + np.linspace(0, period, steps + 1)
    if isclose(period, tau, rel_tol=1e-4):
        return ticks, [_of_pi(Fraction(round(4 * tick / period), 2)) for tick in ticks]
    return ticks, [f"{tick:g}{'°' * (period == 360)}".replace("-", "−") for tick in ticks]


def read_pair(pair: tuple[int, int], count: int) -> list[int]:
    """The positions of the two things to draw, out of `count`."""
    if np.shape(pair) != (2,) or pair[0] == pair[1] or any(k not in range(count) for k in pair):
        raise ValueError(f"pair must be two different positions from 0 to {count - 1}; got {pair!r}")
    return [int(k) for k in pair]


def _of_pi(multiple: Fraction) -> str:
    top = {0: "0", 1: "π", -1: "−π"}.get(multiple.numerator, f"{multiple.numerator}π")
    return top if multiple.denominator == 1 else f"{top}/{multiple.denominator}"
