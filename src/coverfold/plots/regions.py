"""Confidence regions for means: bands along a covariate, and joint ellipses."""

from collections.abc import Sequence
from math import tau
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.typing import ColorType
from scipy import sparse

from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array
from coverfold.compute.words import as_percent
from coverfold.manifolds import Euclidean
from coverfold.plots import style
from coverfold.plots.docstrings import documented
from coverfold.regions.region import GaussianRegion, mapped
from coverfold.regions.tangent import holds_numbers

_FARTHEST = 1e6  # Standard errors, past which an ellipse counts as unbounded.


@documented
def plot_band(
    region: GaussianRegion,
    x: Any,
    ax: Axes | None = None,
    *,
    coordinate: int = 0,
    color: ColorType = style.BLUE,
    legend: bool = True,
) -> Axes:
    """The estimate against `x`, within its intervals and its simultaneous band.

    An angle is drawn in the user's unit, unbroken across a wrap if its band fits in one turn. If not, the
    axis spans one turn, and the band leaves at one edge to come back at the other.

    Parameters
    ----------
    region : GaussianRegion
    x : array-like of shape (points,)
        The covariate to draw along.
    coordinate : int, default 0
        Which of several outputs or angles to draw.

    Examples
    --------
    >>> model = cf.ForestRegressor(random_state=0).fit(X, y)
    >>> ax = cf.plots.plot_band(model.confidence_region(X[:20]), X[:20, 0])
    """
    manifold, x = region.manifold, np.asarray(x)
    if not manifold.is_flat:
        raise ValueError(f"a band shows numbers or angles, and the means are on {manifold!r}; use plot_joint")
    if coordinate not in range(manifold.dim):
        raise ValueError(f"coordinate must be from 0 to {manifold.dim - 1}; got {coordinate!r}")
    if x.ndim != 1 and x.shape[1:] != (1,):
        raise ValueError(f"x must be the one covariate to draw along; got shape {x.shape}")
    check_lengths(region=len(region), x=len(x))
    order, chosen = np.argsort(x.ravel(), kind="stable"), manifold.coordinates[coordinate]
    x, estimate = x.ravel()[order], chosen.read(region.estimate)[order]
    if chosen.period:
        estimate = np.unwrap(estimate, period=chosen.period)
    limits = np.reshape([region.band(), region.intervals()], (2, -1, manifold.dim, 2))[:, order, coordinate]
    if not holds_numbers(manifold):
        reach, least = (chosen.period / 2, -np.inf) if chosen.period else (np.inf, chosen.limits[0])
        limits = np.maximum(
            estimate[:, None] + np.clip(limits * (chosen.period / tau or 1), -reach, reach), least
        )
    ax, level = style.own_axes(ax, size=(6.4, 4.2)), as_percent(region.confidence_level)
    shifts = np.zeros(1)
    if chosen.period and np.ptp(limits) > chosen.period:
        first, last = (np.array([limits.min(), limits.max()]) - chosen.limits[0]) // chosen.period
        shifts = -chosen.period * np.arange(first, last + 1)
        ax.set_ylim(chosen.limits)
    labels = (f"{level} band, all points at once", f"{level} interval, each point alone")
    for (low, high), tint, label in zip(limits.mT, style.tints(color, 2), labels, strict=True):
        for k, shift in enumerate(shifts):
            ax.fill_between(
                x, low + shift, high + shift, facecolor=tint, linewidth=0, label=None if k else label
            )
    if (unbounded := np.isinf(limits[0]).any(axis=1)).any():
        across = ax.get_xaxis_transform()
        ax.vlines(x[unbounded], 0, 1, transform=across, color=color, alpha=0.3, label="no finite limits")
    ax.plot(x, estimate[:, None] + shifts, color=color)[0].set_label("estimated mean")
    ax.grid(True, **style.GRID)
    if legend:
        ax.legend(**style.LEGEND)
    return ax


@documented
def plot_joint(
    regions: GaussianRegion | Sequence[GaussianRegion],
    ax: Axes | None = None,
    *,
    pair: tuple[int, int] = (0, 1),
    names: Sequence[str] | None = None,
    color: ColorType = style.BLUE,
    legend: bool = True,
) -> Axes:
    """The joint ellipse of two means, at one level or several.

    On a manifold other than `Euclidean` the axes are tangent coordinates at the estimates.

    Parameters
    ----------
    regions : GaussianRegion or list of GaussianRegion
    pair : tuple of int, default (0, 1)
        The two means, counted as the rows of `region.covariance` are, point by point.
    names : list of str, optional
        The labels of the two axes.

    Examples
    --------
    >>> model = cf.ForestRegressor(random_state=0).fit(X, y)
    >>> ax = cf.plots.plot_joint(model.confidence_region(X[:2]))
    """
    nested = [regions] if isinstance(regions, GaussianRegion) else list(regions)
    nested.sort(key=lambda region: -region.confidence_level)
    dim, flat = nested[0].manifold.dim, holds_numbers(nested[0].manifold)
    chosen = style.read_pair(pair, len(nested[0]) * dim)
    if names is None:
        kind = "output" if flat else "tangent coordinate"
        names = [
            f"mean at point {k}" if flat and dim == 1 else f"point {k // dim}, {kind} {k % dim}"
            for k in chosen
        ]
    if isinstance(names, str) or len(names) != 2:
        raise ValueError(f"names must be a list of 2; got {names!r}")
    ax = style.own_axes(ax)
    for region, tint in zip(nested, style.tints(color, len(nested)), strict=True):
        middle = region.estimate.ravel()[chosen] if flat else np.zeros(2)
        outline, label = _outline(region, chosen), f"{as_percent(region.confidence_level)} region"
        if outline is None:
            style.flood(ax, facecolor=tint, label=f"{label}: unbounded")
        else:
            ax.fill(*(middle + outline).T, facecolor=tint, edgecolor=color, label=label)
    ax.plot(*middle, label="estimate", **style.PREDICTED)
    ax.set(xlabel=style.literal(names[0]), ylabel=style.literal(names[1]))
    ax.grid(True, **style.GRID)
    if legend:
        style.legend_below(ax)
    return ax


def _outline(region: GaussianRegion, chosen: list[int]) -> Array | None:
    """The edge of two coordinates' own region about the origin, found by its own test. None if unbounded."""
    picks = sparse.csr_array((np.ones(2), ([0, 1], chosen)), (2, len(region) * region.manifold.dim))
    both = mapped(region, picks, Euclidean(), np.zeros(2))
    if not np.isfinite(errors := both.standard_errors).all():
        return None
    scale = np.where(errors > 0, errors, 1)
    values, vectors = np.linalg.eigh(both.covariance / np.outer(scale, scale))
    root = errors[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    if errors.any() and both.contains(_FARTHEST * root[:, -1]):
        return None
    low, high = 0.0, _FARTHEST
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if both.contains(middle * root[:, -1]) else (low, middle)
    turn = np.linspace(0, tau, 241)
    return low * np.c_[np.cos(turn), np.sin(turn)] @ root.T
