"""The rows of one or many series, in order, and searches among them by time."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, join_fields, require, require_array, require_indices


@dataclass(frozen=True, eq=False)
class History:
    """Rows sorted by series and then by time, with one row for each moment. Indexing gives some of them."""

    labels: tuple[str, ...]  # Sorted
    series: Array  # Positions among the labels
    times: Array
    points: Array
    values: Array  # The covariates
    positions: Array  # Among the rows that the user gave; −1 for one that the model had kept

    def __post_init__(self) -> None:
        require_array("times", self.times, np.float64, None)
        require_array("series", self.series, np.int64, len(self))
        require_array("positions", self.positions, np.int64, len(self))
        require_array("values", self.values, np.float64, len(self), None)
        require_indices("series", self.series, len(self.labels))
        require(self.points.shape[:1] == (len(self),), "a point for each time")

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Array) -> Self:
        parts = self.series, self.times, self.points, self.values, self.positions
        return type(self)(self.labels, *(part[rows] for part in parts))

    def ordered(self) -> Self:
        """From rows in any order. Of those that share a moment the last stays, as a correction would."""
        order = np.lexsort((self.times, self.series))
        return self[order[np.diff(self._keys[order], append=-1) != 0]]

    def after(self, earlier: Self) -> Self:
        """With the `earlier` rows that come before the first of their series here."""
        labels = np.union1d(self.labels, earlier.labels)
        own, other = (
            replace(each, labels=tuple(labels.tolist()), series=labels.searchsorted(each.labels)[each.series])
            for each in (self, earlier)
        )
        firsts = np.full(len(labels), np.inf)
        np.minimum.at(firsts, own.series, own.times)
        other = other[other.times < firsts[other.series]]
        parts = ((each.series, each.times, each.points, each.values) for each in (other, own))
        series, times, points, values = join_fields(parts)
        positions = np.r_[np.full(len(other), -1), own.positions]
        return type(self)(own.labels, series, times, points, values, positions).ordered()

    @property
    def lasts(self) -> Array:
        """The last row of each series."""
        return np.flatnonzero(np.diff(self.series, append=-1))

    @property
    def firsts(self) -> Array:
        """The first row of each series."""
        return np.flatnonzero(np.diff(self.series, prepend=-1))

    @property
    def durations(self) -> Array:
        """How long each series lasts."""
        return self.times[self.lasts] - self.times[self.firsts]

    @cached_property
    def identities(self) -> Array:
        """A number for each row's series, which no other series' presence changes."""
        digests = (blake2b(label.encode(), digest_size=6).digest() for label in self.labels)
        return np.array([int.from_bytes(digest) for digest in digests], float)[self.series]

    @property
    def gaps(self) -> Array:
        """The times between successive rows of a series."""
        return np.diff(self.times)[np.diff(self.series) == 0]

    def nearest(self, series: Array, times: Array, since: Array | float = -np.inf) -> Array:
        """The row of each series that is nearest each time, or −1. The earlier of two wins a tie.

        Rows before `since` count as absent, unless they are later than the time that is sought.
        """
        later = self._keys.searchsorted(series + 1j * times)
        rows = (later - 1).clip(0), later.clip(max=len(self) - 1)
        before, after = (
            np.where(self.series[own] == series, abs(self.times[own] - times), np.inf) for own in rows
        )
        before[self.times[rows[0]] < since] = np.inf
        return np.where(np.minimum(before, after) < np.inf, np.where(before <= after, *rows), -1)

    def at(self, series: Array, times: Array, tolerance: float) -> Array:
        """The same, but −1 where the nearest row is further off than `tolerance`."""
        rows = self.nearest(series, times)
        return np.where(abs(self.times[rows] - times) <= tolerance, rows, -1)

    def name(self, series: int | None = None) -> str:
        """What messages call one series, or all of them."""
        if series is None and len(self.labels) > 1:
            return f"the {len(self.labels):,} series from {self.labels[0]!r} to {self.labels[-1]!r}"
        return f"the series {label!r}" if (label := self.labels[series or 0]) else "the series"

    @cached_property
    def _keys(self) -> Array:
        return self.series + 1j * self.times  # Complex numbers sort by their real part first.
