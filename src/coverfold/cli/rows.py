"""The rows of a chunk that can be used, and the cause of every other's omission."""

import zlib
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from coverfold.cli.terminal import by_cause
from coverfold.compute.arrays import Array
from coverfold.compute.cluster import map_stream
from coverfold.compute.errors import InputWarning, relabel
from coverfold.compute.outcomes import Outcome, attempt, warn
from coverfold.inputs.cells import CATEGORY
from coverfold.inputs.samples import Samples
from coverfold.io.columns import Column
from coverfold.io.response import ResponseFormat
from coverfold.io.table import Chunk, with_labels

_FINGERPRINTED_ROWS = 20


class Rows:
    """Starts with every row kept. A row that is dropped counts once, under its first cause."""

    def __init__(self, chunk: Chunk, samples: Samples | None = None) -> None:
        self.chunk, self.samples = chunk, samples  # The members of each row of the chunk, in an ensemble
        self.kept = np.arange(len(chunk))
        self.skipped: Counter[str] = Counter()
        self._notes: list[tuple[str, Array]] = []
        self._points: dict[ResponseFormat, tuple[Array, Array]] = {}

    def __len__(self) -> int:
        return len(self.kept)

    def drop(self, wrong: Any, cause: str) -> None:
        """Leave out the rows that a mask over the chunk marks."""
        wrong = np.asarray(wrong)[self.kept]
        self._notes.append((cause, self.kept[wrong]))
        self.skipped += Counter({cause: int(wrong.sum())})
        self.kept = self.kept[~wrong]

    def remark(self, marked: Any, note: str, risk: str = "its set may be larger") -> None:
        """Note something of rows that stay, and warn of the first."""
        if len(rows := self.kept[np.asarray(marked)[self.kept]]):
            self._notes.append((note, rows))
            warning = InputWarning(f"{note}; such a row is answered, but {risk}", rows[0])
            warn(relabel(warning, self.chunk.where(rows[0])))

    def unremarked(self, marked: Array) -> Array:
        """A mask over the chunk, of the kept rows that are `marked` and have no note yet."""
        whole = np.zeros(len(self.chunk), bool)
        whole[self.kept] = marked
        return whole & (self.notes() == "")

    def need_points(self, form: ResponseFormat, cause: str | None = None) -> None:
        """Drop the rows without a point. With no `cause` the format gives them, so it must come first."""
        found = form.read(self.chunk)
        self._points[form] = found.points, np.cumsum(found.used) - 1
        if cause:
            self.drop(~found.used, cause)
        else:
            self.kept, self.skipped = np.flatnonzero(found.used), found.skipped

    def need_members(self) -> None:
        """Drop the rows that have no member of any weight."""
        if self.samples is not None and self.samples.weights is not None:
            self.drop(~self.samples.weights.any(axis=1), "no prediction")

    def need_cells(self, name: str | None) -> None:
        """Drop the rows whose cell of a column is missing."""
        if name:
            self.drop(self.chunk.values[name].isna(), f"missing {name}")

    def learnt(self, columns: Iterable[Column], labelled: Collection[str | None]) -> tuple[Column, ...]:
        """The columns as a model knows them: with the kept rows' labels if they are `labelled`, else none."""
        return tuple(
            with_labels(column, self.values(column.name))
            if column.name in labelled
            else replace(column, labels=())
            for column in columns
        )

    def has_new_label(self, column: Column) -> Any:
        """Which rows of the chunk have a label that the column does not know."""
        values = self.chunk.values[column.name]
        if column.kind != CATEGORY:
            return np.zeros(len(values), bool)
        return values.notna() & ~values.isin(column.labels)

    def sort_by(self, name: str) -> None:
        """Put the kept rows in the order of a column. Ties keep the file's order."""
        self.require_times(name)
        self.kept = self.kept[self.values(name).array.argsort(kind="stable")]

    def require_times(self, name: str) -> None:
        """Refuse a column that cannot be `--time`."""
        if self.chunk.values[name].dtype == "category":
            raise ValueError(f"--time needs dates or numbers, but {name!r} holds labels")

    def points(self, form: ResponseFormat) -> Array:
        """The kept rows' points, after `need_points`."""
        points, positions = self._points[form]
        return points[positions[self.kept]]

    def values(self, names: str | list[str] | None) -> Any:
        """The kept rows of a column, or of several as a frame; `None` for no column."""
        return self.chunk.values[names].take(self.kept) if names else None

    def fingerprint(self, names: list[str]) -> str:
        """A digest of the first kept rows, by which to know the same table again."""
        top = self.chunk.values[names].take(self.kept[:_FINGERPRINTED_ROWS])
        return f"{zlib.crc32(top.to_csv(index=False, lineterminator=';').encode()):08x}"

    def notes(self) -> Array:
        """For each row of the chunk, why it was dropped or what was remarked; else empty text."""
        notes = np.full(len(self.chunk), "", object)
        for note, rows in self._notes:
            notes[rows] += np.where(notes[rows] == "", note, "; " + note).astype(object)
        return notes

    def result_of(self, outcome: Outcome) -> Any:
        """The result of work on the kept rows. Its warnings and error are raised with the file's lines."""
        return outcome.unpack(lambda row: self.chunk.where(self.kept[row]))


def map_rows(
    work: Callable[[Any], Any], tasks: Iterable[tuple[Rows, Any]], client: Any
) -> Iterator[tuple[Rows, Any]]:
    """Each chunk's rows, with what `work` makes of its task. Only the tasks travel to a cluster."""
    waiting: deque[Rows] = deque()

    def sent() -> Iterator[Any]:
        for rows, task in tasks:
            waiting.append(rows)
            yield task

    for outcome in map_stream(partial(attempt, work), sent(), client):
        rows = waiting.popleft()
        yield rows, rows.result_of(outcome)


def require_rows(count: int, skipped: Counter[str], file: object) -> None:
    """Refuse a table of which nothing is left."""
    if not count:
        cause = f"all were skipped: {by_cause(skipped)}" if skipped else "there is none below the header"
        raise ValueError(f"{file} has no row to use; {cause}")
