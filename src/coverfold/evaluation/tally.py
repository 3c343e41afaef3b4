"""All that an evaluation keeps of its rows, in bounded memory. Tallies of chunks merge in any order."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coverfold.calibration.ranks import significance
from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array
from coverfold.evaluation.columns import Column, check_label_count, needs_bins
from coverfold.evaluation.sample import Sample
from coverfold.evaluation.scoring import Scored
from coverfold.inputs.times import Clock

SLOTS = 1024
"""Sums are kept for this many runs of consecutive rows, or for this many classes of groups."""

P_UNIT = 2**20
"""P-values are summed as whole multiples of one over this, so that no sum depends on its order."""

LEVELS = np.arange(1, 100) / 100
_ALPHAS = np.array([significance(level) for level in LEVELS[::-1].tolist()])


@dataclass(frozen=True, eq=False)
class Breakdown:
    """For each value of a column, `(2, SLOTS)` counts of rows and of those covered."""

    kind: str | None
    counts: dict[Any, Array] | None  # `None` once the column needs bins

    @classmethod
    def of(cls, column: Column, units: Array, covered: Array) -> Self:
        """Count one chunk."""
        if (groups := column.groups()) is None:
            return cls(column.kind, None)
        values, codes = groups
        return cls(column.kind, dict(zip(values, count(units, covered, codes, len(values)), strict=True)))

    def coarser(self, doublings: int) -> Self:
        """The counts in slots that are 2 ** `doublings` times as long."""
        if self.counts is None:
            return self
        return type(self)(self.kind, {key: _coarser(sums, doublings) for key, sums in self.counts.items()})

    def merge(self, other: Self, name: str) -> Self:
        """The counts of both chunks."""
        kind = self.kind or other.kind
        if other.kind not in (None, kind):
            raise ValueError(f"by, column {name!r}: some rows hold a {kind}, and others a {other.kind}")
        if self.counts is None or other.counts is None:
            return type(self)(kind, None)
        counts = self.counts | {key: sums + self.counts.get(key, 0) for key, sums in other.counts.items()}
        check_label_count(len(counts) - (None in counts), name)
        return type(self)(kind, None if needs_bins(kind, len(counts)) else counts)


@dataclass(frozen=True, eq=False)
class Tally:
    """Exact counts, and a sample of rows. It is the same however the rows were cut into chunks.

    Attributes
    ----------
    level, rows
        The confidence level, and how many rows were tallied.

    Examples
    --------
    >>> from coverfold.evaluation import Tally, score_rows
    >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
    >>> Tally.of(score_rows(model, X[100:], y[100:])).level
    0.9
    """

    level: float
    end: int  # One past the last position
    position_sum: int  # It tells whether each position came exactly once.
    by_position: Array  # (3, SLOTS): rows, those covered, and the sum of p, for runs of consecutive rows
    by_unit: Array | None  # (2, SLOTS): rows and those covered, for classes of groups
    curve: Array  # The rows covered at each of `LEVELS`
    breakdowns: dict[str, Breakdown]
    sample: Sample
    clock: Clock | None

    @classmethod
    def of(cls, scored: Scored, start: int = 0) -> Self:
        """Tally one chunk.

        Parameters
        ----------
        scored
            What `score_rows` gave for the chunk.
        start
            How many rows come before it.

        Returns
        -------
        Tally

        Examples
        --------
        >>> from coverfold.evaluation import Tally, score_rows
        >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
        >>> Tally.of(score_rows(model, X[150:], y[150:]), start=50).rows
        50
        """
        start = check_count("start", start, least=0)
        end = start + len(scored)
        positions = np.arange(start, end) if scored.places is None else start + scored.places
        slots = positions >> _doublings(end)
        p_sums = np.bincount(slots, np.rint(scored.p * P_UNIT), SLOTS).astype(np.int64)
        units = slots if scored.group_keys is None else _classes(scored.group_keys)
        levels_held = np.bincount(np.searchsorted(_ALPHAS, scored.p), minlength=len(LEVELS) + 1)
        return cls(
            scored.level,
            end,
            (start + end - 1) * len(scored) // 2,
            np.vstack([count(slots, scored.covered)[0], p_sums]),
            None if scored.group_keys is None else count(units, scored.covered)[0],
            levels_held[::-1].cumsum()[:-1],
            {name: Breakdown.of(column, units, scored.covered) for name, column in scored.by.items()},
            Sample.of(scored, positions),
            scored.clock,
        )

    @property
    def rows(self) -> int:
        """How many rows were tallied."""
        return int(self.by_position[0].sum())

    def merge(self, other: Self) -> Self:
        """Add another chunk's tally. The order of merging does not matter.

        Parameters
        ----------
        other
            A tally of other rows, scored in the same way.

        Returns
        -------
        Tally
            That of both sets of rows. Neither tally is changed.

        Examples
        --------
        >>> from coverfold.evaluation import Tally, score_rows
        >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
        >>> a, b = (score_rows(model, X[i : i + 50], y[i : i + 50]) for i in (100, 150))
        >>> Tally.of(a).merge(Tally.of(b, start=50)).rows
        100
        """
        if not self.rows or not other.rows:
            return self if self.rows else other
        if self._settings != other._settings:
            raise ValueError("chunks must be scored at one level, and with the same arguments and columns")
        end = max(self.end, other.end)
        (along, ours), (more, theirs) = self._stretched(end), other._stretched(end)
        return type(self)(
            self.level,
            end,
            self.position_sum + other.position_sum,
            along + more,
            None if self.by_unit is None or other.by_unit is None else self.by_unit + other.by_unit,
            self.curve + other.curve,
            {name: breakdown.merge(theirs[name], name) for name, breakdown in ours.items()},
            self.sample.merge(other.sample),
            self.clock or other.clock,
        )

    @property
    def _settings(self) -> tuple[Any, ...]:
        return self.level, list(self.sample.fields), list(self.breakdowns), list(self.sample.arguments)

    def _stretched(self, end: int) -> tuple[Array, dict[str, Breakdown]]:
        doublings = _doublings(end) - _doublings(self.end)
        breakdowns = self.breakdowns
        if doublings and self.by_unit is None:
            breakdowns = {name: breakdown.coarser(doublings) for name, breakdown in breakdowns.items()}
        return _coarser(self.by_position, doublings), breakdowns


def check_complete(tally: Tally) -> None:
    """Refuse a tally with no rows, or one whose chunks overlap or leave a gap."""
    if not tally.rows:
        raise ValueError("there are no rows to evaluate")
    if tally.end != tally.rows or tally.position_sum != tally.rows * (tally.rows - 1) // 2:
        raise ValueError("the chunks overlap or leave a gap: each must start where the one before ends")


def sampled_units(tally: Tally) -> Array:
    """The slot in which each sampled row's counts lie."""
    fields = tally.sample.fields
    if "group_key" in fields:
        return _classes(fields["group_key"])
    return fields["position"] >> _doublings(tally.end)


def count(units: Array, covered: Array, codes: Array | int = 0, groups: int = 1) -> Array:
    """`(groups, 2, SLOTS)`: the rows in each slot, and those covered."""
    cells = np.bincount((2 * codes + covered) * SLOTS + units, minlength=groups * 2 * SLOTS)
    counts = cells.reshape(groups, 2, SLOTS)
    counts[:, 0] += counts[:, 1]
    return counts


def _classes(group_keys: Array) -> Array:
    """Groups that share a class count as one: classes stay independent, and their number bounded."""
    return (group_keys % np.uint64(SLOTS)).astype(np.int64)


def _doublings(end: int) -> int:
    """A slot is 2 to this power rows long: the shortest that reaches position `end`."""
    return (max(end - 1, 0) // SLOTS).bit_length()


def _coarser(sums: Array, doublings: int) -> Array:
    pooled, result = np.add.reduceat(sums, np.arange(0, SLOTS, 2**doublings), axis=-1), np.zeros_like(sums)
    result[..., : pooled.shape[-1]] = pooled
    return result
