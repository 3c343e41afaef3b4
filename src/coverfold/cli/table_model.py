"""What `fit` saves, and how `predict`, `check` and `compare` put a later table's rows to it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from sklearn.utils import get_tags

from coverfold.cli.members import Ensemble
from coverfold.cli.options import Reading
from coverfold.cli.rows import Rows
from coverfold.cli.saved_model import SavedModel, read_saved
from coverfold.io.columns import ReadOptions, spelt_as
from coverfold.io.response import predictions_of
from coverfold.io.table import CHUNK_ROWS, Table

Question = tuple[Any, dict[str, Any]]  # The first argument of `predict_set`, and those that go by name.


@dataclass(frozen=True, kw_only=True)
class TableModel(SavedModel):
    """A model of independent rows, or the calibration of someone else's predictions."""

    gapped: tuple[str, ...]  # The covariates that were sometimes missing in the fit.
    predicted: tuple[str, ...]  # Someone else's predictions, if the model calibrates those.
    strata: str | None
    groups: str | None
    fingerprint: str  # Of the rows that it was fitted on
    ensemble: Ensemble | None = None  # Its columns then stand in `predicted`.

    @classmethod
    def load(cls, path: Path, jobs: int) -> Self:
        """Read what `save` wrote, to answer with `jobs` threads."""
        model = read_saved(path, "coverfold fit")
        if hasattr(getattr(model, "estimator", model), "backtest"):
            raise ValueError(f"{path} is a forecaster; give it to coverfold forecast or backtest, as --model")
        if not isinstance(model, cls):
            raise ValueError(
                f"{path} was saved from Python, and names no columns; make it with coverfold fit"
            )
        model.estimator.n_jobs = jobs
        return model

    @property
    def inputs(self) -> list[str]:
        return [*self.predicted, *self.covariates, *([self.strata] if self.strata else [])]

    def reading(self, file: Path, reading: Reading) -> Self:
        """The model as it reads this file, which may have other members than the fit's had."""
        if not self.ensemble:
            return self
        names = [*(self.ensemble.names if self.ensemble.member else ()), *self.covariates]
        likely = () if self.ensemble.member else self.predicted
        table = Table(file, names, replace(reading, missing=()).options(self.options), likely)
        ensemble = self.ensemble.found_in(table, [*self.response.names, *self.covariates])
        wanted = {column.name: column for column in ensemble.columns(self.response)}
        columns = wanted | {column.name: column for column in self.columns}
        return replace(self, columns=tuple(columns.values()), predicted=tuple(wanted), ensemble=ensemble)

    def stream(self, table: Table, size: int = CHUNK_ROWS) -> Iterator[Rows]:
        """A later table's rows, about so many at a time."""
        if self.ensemble:
            return self.ensemble.stream(table, self.response, size)
        return map(Rows, table.chunks(size))

    def read_options(self, reading: Reading, names: Sequence[str]) -> ReadOptions:
        """For a table of these columns. A `--missing` repeated from `fit` may name one that it lacks."""
        if reading.estimate and not self.options.is_trajectory:
            raise ValueError("--estimate applies only to a model that was fitted with it")
        if self.options.is_trajectory and bool(reading.estimate) != (self.response.names[0] in names):
            raise ValueError(
                "the model was fitted on trajectories, so predict takes an estimated one alone, "
                "and check takes the ground truth and --estimate"
            )
        known = [column.name for column in self.columns]
        unread = set(known) - set(names)
        missing = [code for code in reading.missing if spelt_as(code.rpartition("=")[0], known) not in unread]
        return replace(reading, missing=tuple(missing)).options(self.options)

    def was_fitted_on(self, rows: Rows) -> bool:
        """Whether the kept rows start as those of the fit did."""
        return rows.fingerprint([*self.response.names, *self.covariates]) == self.fingerprint

    def screen(self, rows: Rows) -> None:
        """Drop the rows that can have no set, and remark on those unlike any that were calibrated."""
        rows.need_members()
        if self.predicted and not self.ensemble:
            rows.need_points(predictions_of(self.response, self.predicted), "no prediction")
        rows.need_cells(self.strata)
        keeps_gaps = self.estimator.takes_predictions or get_tags(self.estimator).input_tags.allow_nan
        for name in self.covariates:
            if not keeps_gaps:
                rows.need_cells(name)
            elif name not in self.gapped:
                rows.remark(rows.chunk.values[name].isna(), f"missing {name}")
        for column in self.columns_named(self.covariates):
            treat = rows.remark if keeps_gaps else rows.drop
            treat(rows.has_new_label(column), f"new label in {column.name}")

    def question(self, rows: Rows) -> Question:
        """What the estimator is asked of the kept rows."""
        X, named = rows.values(list(self.covariates)), {}
        if self.strata:
            named["strata"] = rows.values(self.strata)
        if rows.samples is not None:
            return rows.samples[rows.kept], named | {"X": X}
        if self.predicted:
            return rows.points(predictions_of(self.response, self.predicted)), named | {"X": X}
        return X, named
