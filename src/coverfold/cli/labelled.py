"""A table of labelled rows, as a saved model reads it: what `check` and `compare` share."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from coverfold.cli.options import Reading
from coverfold.cli.rows import Rows
from coverfold.cli.table_model import TableModel
from coverfold.inputs.cells import CATEGORY, DATE
from coverfold.io.columns import Column, spelt_as
from coverfold.io.table import Table


@dataclass(frozen=True)
class Labelled:
    """`by`, `groups` and `time` are the names under which the table holds those columns."""

    file: Path
    model: TableModel
    table: Table
    by: tuple[str, ...]
    groups: str | None
    time: str | None

    @classmethod
    def open(
        cls,
        file: Path,
        model: TableModel,
        reading: Reading,
        zero: Any,
        groups: str | None,
        time: str | None,
        by: tuple[str, ...] = (),
    ) -> Self:
        """Groups and dates that are not named are those of the fit, if the file has them."""
        model = model.reading(file, reading)
        if zero:
            model = replace(model, response=replace(model.response, zero=zero))
        known, needed = {c.name: c for c in model.columns}, [*model.response.names, *model.inputs]
        # The column that fit sorted by, if it had one, comes after the covariates.
        dates = next((column.name for column in model.columns[::-1] if column.kind == DATE), None)
        if (model.groups and not groups) or (dates and not time):
            plain = Table(file, needed, model.read_options(reading, needed))
            groups = groups or (model.groups if model.groups and plain.offers(model.groups) else None)
            time = time or (dates if dates and plain.offers(dates) else None)
        groups, time = (name and spelt_as(name, list(known)) for name in (groups, time))
        if time and model.ensemble and time in model.ensemble.case and time not in model.covariates:
            known[time] = Column(time)  # The fit may have read it as labels.
        if groups:
            known.setdefault(groups, Column(groups, CATEGORY))
        by = tuple(dict.fromkeys(spelt_as(name, list(known)) for name in by))
        names = [*needed, *by, *filter(None, (groups, time))]
        table = Table(file, [known.get(name, name) for name in names], model.read_options(reading, names))
        table.learn_top()
        return cls(file, model, table, by, groups, time)

    def chunks(self) -> Iterator[Rows]:
        """The rows that have a response, a set and any group."""
        is_first = True
        for rows in self.model.stream(self.table):
            if self.time:
                rows.require_times(self.time)
            if is_first:
                self.model.response.check_zeros(rows.chunk)
            rows.need_points(self.model.response)
            self.model.screen(rows)
            rows.need_cells(self.groups)
            if is_first and self.model.was_fitted_on(rows):
                message = "starts with rows that the model was fitted on, which flatter its coverage"
                warnings.warn(f"{self.file} {message}", stacklevel=1)
            yield rows
            is_first = is_first and not len(rows)

    def arguments(self, rows: Rows) -> dict[str, Any]:
        """What the model is asked of the kept rows, under `evaluate`'s names."""
        first, named = self.model.question(rows)
        return {"covariates": named.pop("X", None), "X": first, **named}
