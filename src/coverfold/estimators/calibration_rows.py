"""The calibration rows of a model that was fitted elsewhere: which learn a score, and which are ranked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coverfold.calibration.row_info import RowInfo
from coverfold.calibration.splits import BLOCKS, FEWEST_TO_LEARN, Split, count_blocks, split_to_rank_first
from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array
from coverfold.inputs.copies import originals
from coverfold.inputs.covariates import Covariates
from coverfold.inputs.side_inputs import as_table, read_table


@dataclass(frozen=True, eq=False)
class Table:
    """The covariates of the calibration rows."""

    X: Any
    covariates: Covariates
    values: Array

    @classmethod
    def read(cls, X: Any, periodic: Mapping[Any, float] | None, responses: Array) -> Self:
        """One row for each of the embedded `responses`."""
        covariates = Covariates.learn(as_table(X), periodic, responses)
        values = read_table(covariates, X)
        check_lengths(X=len(values), observed=len(responses))
        return cls(X, covariates, values)

    def recurring(self, learning: Array, info: RowInfo) -> Self | None:
        """With the labels that the `learning` rows share. Free text and identifiers are left out."""
        if not self.covariates.is_label.any():
            return self
        covariates = self.covariates.recurring(self.values, learning, info.groups)
        if covariates.names:
            kept = [
                j
                for j, is_label in enumerate(covariates.is_label)
                if not is_label or covariates.categories[j]
            ]
            if not kept:
                return None
            covariates = covariates.take(kept)
        return type(self)(self.X, covariates, read_table(covariates, self.X))


def split_calibration_rows(
    estimator: Any,
    table: Table | None,
    guesses: Array,
    responses: Array,
    info: RowInfo,
    rng: np.random.Generator,
    *,
    learns: bool,
    fewest: int = FEWEST_TO_LEARN,
) -> tuple[Split, Table | None]:
    """Leave out copies, and split the rest by the estimator's settings, if anything `learns` from them.

    Both the predictions, `guesses`, and the `responses` are embedded. The table that comes back knows only
    the labels that recur.
    """
    values, is_label = (table.values, table.covariates.is_label) if table else (guesses, False)
    kept = originals(values, responses, info.strata, is_label)
    blocks = count_blocks(responses[kept], guesses[kept]) if learns else BLOCKS
    split = split_to_rank_first(info[kept], estimator.calibration_size, estimator.split, rng, blocks, fewest)
    split = split.among(kept) if learns else Split.ranking_all(kept)
    return split, table and table.recurring(split.or_learning_all().learning, info)


def periods_of(model: Any, X: Any) -> Mapping[Any, float] | None:
    """The periodic columns of one of our own fitted estimators, as `X` knows them."""
    if (columns := getattr(model, "covariates_", None)) is None:
        return model.periodic
    keys = columns.names if columns.names and hasattr(X, "columns") else range(len(columns))
    return {key: period for key, period in zip(keys, columns.periods, strict=True) if period}
