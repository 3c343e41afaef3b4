"""The worst slice: sought among one half of the rows, so that the other half can measure it fairly."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from coverfold.compute.arrays import Array
from coverfold.evaluation.columns import Column, bins, read_by, show, show_range
from coverfold.evaluation.sample import Sample
from coverfold.evaluation.tally import Tally, sampled_units
from coverfold.inputs.cells import CATEGORY, NUMBER
from coverfold.inputs.covariates import as_frame

_PARTS = 10
_LEAST_SHARE, _LEAST_ROWS = 0.08, 20
_SEGMENTS, _GAP = 4, 0.05


@dataclass(frozen=True)
class Slice:
    """The range or label of one column that is covered least.

    It is chosen on one half of the rows and measured on the other, so the search does not bias it.

    Attributes
    ----------
    column, values
        The column's name, and the slice's values in words.
    share
        The share of all rows that lie in it.
    rows, coverage, interval
        How many rows measured it, their coverage, and a 95% interval for that.
    too_low
        Whether the whole interval lies below the level.

    Examples
    --------
    >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
    >>> new = rng.uniform(size=(1000, 2))
    >>> cf.evaluate(model, new, 10 * new[:, 0] + 20 * (new[:, 1] > 0.5)).worst_slice.column
    'column 1'
    """

    column: str
    values: str
    share: float
    rows: int
    coverage: float
    interval: tuple[float, float]
    too_low: bool


class Candidate(NamedTuple):
    column: str
    values: str
    members: Array


def halves(tally: Tally, *, is_sorted: bool = False) -> tuple[Array, Array]:
    """Masks of the sampled rows that search and that measure: whole groups, or stretches kept apart."""
    if tally.by_unit is not None:
        occupied = np.flatnonzero(tally.by_unit[0])
        searching = np.isin(sampled_units(tally), occupied[::2])
        return searching, ~searching
    # In sorted rows a stretch would hold only one range of the response, so take every other row.
    if is_sorted:
        searching = np.arange(len(tally.sample)) % 2 == 0
        return searching, ~searching
    phase = tally.sample.fields["position"] * _SEGMENTS / tally.rows % 1
    return (phase >= _GAP) & (phase < 0.5 - _GAP), phase >= 0.5


def find_worst(
    columns: dict[str, Column], periodic: set[str], covered: Array, searching: Array
) -> Candidate | None:
    """The slice whose coverage falls most standard errors below the rest's, among the searching rows."""
    total, worst, lowest = searching.sum(), None, 0.0
    if total < 2 * _LEAST_ROWS:
        return None
    excess = covered[searching] - covered[searching].mean()
    least = max(_LEAST_ROWS, _LEAST_SHARE * total)
    for name, column in columns.items():
        codes, runs = _runs(column, searching, name in periodic)
        rows, sums = (np.bincount(codes[searching], w, codes.max() + 1) for w in (None, excess))
        for words, chosen in runs:
            size = rows[chosen].sum()
            if not least <= size <= total - least:
                continue
            if (z := sums[chosen].sum() / np.sqrt(size * (total - size))) < lowest:
                worst, lowest = (name, words, codes, chosen), z
    return None if worst is None else Candidate(worst[0], worst[1], np.isin(worst[2], worst[3]))


def searchable(model: Any, sample: Sample) -> tuple[dict[str, Column], set[str]]:
    """What was known of the rows beforehand, and the names of the columns that are angles."""
    columns, periodic = {}, set()
    X = sample.arguments["X"]
    if model.takes_predictions:
        points, X = model.predict(X), sample.arguments.get("covariates")
        for coordinate in (c for c in model.manifold_.coordinates if c.has_range):
            name = f"predicted {coordinate.name}".strip()
            columns[name] = Column(NUMBER, coordinate.read(points))
            periodic |= {name} if coordinate.period else set()
    learnt = getattr(model, "covariates_", None)
    named = _split(X, None if learnt is None else learnt.names)
    for position, (name, values) in enumerate(named.items()):
        try:
            columns |= read_by({name: values}, X, len(sample))
        except (ValueError, TypeError):  # Free text, say, which only the user's own model can read
            continue
        if learnt is not None and len(learnt) == len(named) and learnt.periods[position]:
            periodic.add(name)
    if "strata" in sample.arguments:
        columns["strata"] = Column(CATEGORY, sample.arguments["strata"])
    return columns, periodic


def _split(X: Any, names: tuple[str, ...] | None) -> dict[str, Any]:
    if (frame := as_frame(X)) is not None:
        return {str(c.name): c.to_native() for c in (frame.select(names) if names else frame).iter_columns()}
    if isinstance(X, np.ndarray) and X.ndim == 2:
        return {names[j] if names else f"column {j}": X[:, j] for j in range(X.shape[1])}
    return {}


def _runs(column: Column, searching: Array, periodic: bool) -> tuple[Array, Iterator[tuple[str, list[int]]]]:
    """Each row's bin, and the runs of bins that may make a slice."""
    if column.kind in (CATEGORY, None):
        codes, labels = pd.factorize(column.values, use_na_sentinel=False)
        return codes, ((show(CATEGORY, None if pd.isna(v) else v), [code]) for code, v in enumerate(labels))
    edges, codes = bins(column.kind, column.values, _PARTS, among=searching)
    count = len(edges) - 1

    def runs() -> Iterator[tuple[str, list[int]]]:
        if codes.max() == count:
            yield show(column.kind, None), [count]
        for low, high in combinations(range(count + 1), 2):
            yield show_range(column.kind, edges[low], edges[high]), list(range(low, high))
            if periodic and low and high < count:
                words = f"{show(NUMBER, edges[high])} round to under {show(NUMBER, edges[low])}"
                yield words, [*range(low), *range(high, count)]

    return codes, runs()
