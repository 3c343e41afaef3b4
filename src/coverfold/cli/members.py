"""An ensemble in a table: its members are columns that match patterns, or the rows of one case."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from coverfold.cli.rows import Rows
from coverfold.compute.threads import blocks
from coverfold.inputs.cells import CATEGORY, NUMBER
from coverfold.inputs.labelled import MEMBER_NAMES
from coverfold.inputs.samples import Samples
from coverfold.io.columns import Column, spelt_as
from coverfold.io.response import ResponseFormat, predictions_of
from coverfold.io.table import Chunk, Table

_MOST_ROWS = 2**27


@dataclass(frozen=True)
class Ensemble:
    """How one table holds members. With no `member`, `names` and `weights` have a * for each of `labels`."""

    names: tuple[str, ...]  # One for each column of the response
    weights: str | None
    member: str | None  # The column that tells the rows of a case apart
    case: tuple[str, ...]  # Those that its rows share
    labels: tuple[str, ...] = ()  # The members, in the order that the model knows
    absent: tuple[str, ...] = ()  # Those whose columns this table lacks

    def found_in(self, table: Table, reserved: Sequence[str]) -> Self:
        """The same in a table that has been opened. No pattern takes a `reserved` column."""
        if not self.member:
            return self._matched(
                [name for name in table.header if spelt_as(name, reserved) not in reserved], table
            )
        if table.dimensions:
            member = spelt_as(self.member, table.dimensions)
            return replace(self, case=tuple(dim for dim in table.dimensions if dim != member))
        if not self.case:
            raise ValueError("--member-id needs --case, the columns that the rows of one forecast share")
        return self

    def columns(self, response: ResponseFormat) -> list[Column]:
        """What to ask a table for, with those that tell cases and members apart last."""
        wanted: list[Column] = []
        for label in self._present:
            wanted += predictions_of(response, self._named(label)).columns
            wanted += [Column(self.weights.replace("*", label), NUMBER)] if self.weights else []
        return wanted + [Column(name, CATEGORY) for name in (*self.case, self.member) if name]

    def stream(self, table: Table, response: ResponseFormat, size: int) -> Iterator[Rows]:
        """A later table's rows. Those of a case may lie anywhere, so such a table is read whole."""
        if not self.member:
            yield from (self.read(chunk, response)[1] for chunk in table.chunks(size))
            return
        whole = self.read(table.whole(_MOST_ROWS), response)[1]
        assert whole.samples is not None
        for block in blocks(len(whole), size):
            yield Rows(whole.chunk.take(whole.kept[block], without=self._own), whole.samples[block])

    def read(self, chunk: Chunk, response: ResponseFormat) -> tuple[Self, Rows]:
        """The ensemble with the labels that it met, and one row for each forecast, with its members."""
        points = np.full((len(chunk), len(self._present), *response.manifold.shape), np.nan)
        weights = np.ones(points.shape[:2])
        for k, label in enumerate(self._present):
            found = predictions_of(response, self._named(label)).read(chunk)
            points[found.used, k] = found.points
            if self.weights:
                weights[:, k] = chunk.values[name := self.weights.replace("*", label)]
                if len(wrong := np.flatnonzero(found.used & ~(weights[:, k] >= 0))):
                    raise ValueError(
                        f"{chunk.where(wrong[0])}: the weight in {name!r} is missing or negative"
                    )
            weights[~found.used, k] = 0
        own, cases = self, np.arange(len(chunk))[:, None]
        places = np.flatnonzero(~np.isin(self.labels, self.absent))
        if self.member:
            own, chunk, cases, places = self._gathered(chunk)
        shape = len(chunk), max(len(own.labels), places.max(initial=0) + 1)
        members, shares = np.full((*shape, *points.shape[2:]), np.nan), np.zeros(shape)
        members[cases, places], shares[cases, places] = points, weights
        return own, Rows(chunk, Samples(members, shares))

    @property
    def _present(self) -> list[str]:
        return ["*"] if self.member else [label for label in self.labels if label not in self.absent]

    @property
    def _own(self) -> list[str]:
        """The columns that differ between the rows of a case."""
        return [*self.names, *filter(None, [self.weights, self.member])]

    def _named(self, label: str) -> list[str]:
        return [name.replace("*", label) for name in self.names]

    def _matched(self, header: Sequence[str], table: Table) -> Self:
        if wrong := [name for name in (*self.names, self.weights or "*") if name.count("*") != 1]:
            raise ValueError(f"{wrong[0]!r} needs one *, for the member's number or name, as in 'temp_*'")
        pattern = re.compile(re.escape(self.names[0]).replace(r"\*", "(.+)"), re.IGNORECASE)
        labels = [found[1] for name in header if (found := pattern.fullmatch(name.strip()))]
        # The columns of one pattern may also match the first, as speed_w1 would match speed_*.
        others = {
            name.replace("*", label) for name in (*self.names[1:], self.weights) if name for label in labels
        }
        if not (labels := [label for label in labels if self._named(label)[0] not in others]):
            raise ValueError(
                f"{table.place}: no column matches {self.names[0]!r}; they are {list(header[:40])}"
            )
        known = self._knowing(labels)
        return replace(known, absent=tuple(label for label in known.labels if label not in labels))

    def _knowing(self, labels: Sequence[str]) -> Self:
        """Members keep their places if the model has met them all."""
        if set(labels) <= set(self.labels):
            return self
        return replace(self, labels=tuple(sorted(labels, key=lambda label: (len(label), label))))

    def _gathered(self, chunk: Chunk) -> tuple[Self, Chunk, np.ndarray, np.ndarray]:
        """One row a case; and each old row's case, and its place there."""
        keys, values = [*self.case, self.member], chunk.values
        for wrong, cause in [
            (values[keys].isna().any(axis=1), f"one of {keys} is missing"),
            (
                values.duplicated(keys),
                f"an earlier row has the same {keys}; --case must tell forecasts apart",
            ),
        ]:
            if wrong.any():
                raise ValueError(f"{chunk.where(int(wrong.argmax()))}: {cause}")
        by_case = values.groupby(list(self.case) or np.zeros(len(values)), sort=False, observed=True)
        cases = by_case.ngroup().to_numpy()
        groups = values.drop(columns=self._own).groupby(cases)
        for name, differs in (groups.nunique() > 1).items():
            if differs.any():
                place = chunk.where(int((cases == differs.argmax()).argmax()))
                raise ValueError(f"{place}: {name!r} differs between the members of this case, but must not")
        labels = values[self.member].astype(str)
        known, places = self._knowing(labels.unique().tolist()), groups.cumcount().to_numpy()
        if len(known.labels) <= max(64, places.max(initial=0) + 1):
            places = pd.Index(known.labels).get_indexer(labels)
        else:  # Each case has names of its own.
            known = replace(self, labels=())
        firsts = chunk.take(np.unique(cases, return_index=True)[1])
        firsts = replace(firsts, values=firsts.values.assign(**groups.first()))
        return known, firsts, cases[:, None], places[:, None]


def member_dimension(table: Table) -> str | None:
    """The dimension of a NetCDF file that has a usual name for members."""
    return next((dim for dim in table.dimensions if dim.lower() in MEMBER_NAMES), None)
