"""What goes with each row besides its values: its stratum, its group and its likelihood ratio."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coverfold.compute.arguments import read_weights
from coverfold.compute.arrays import Array, grouped, recoded, require_array
from coverfold.compute.errors import InputWarning
from coverfold.compute.outcomes import warn
from coverfold.inputs.labels import learn_kinds, read_strata


@dataclass(frozen=True)
class RowInfo:
    """One entry a row. Indexing gives that of some rows."""

    labels: tuple[str, ...] | None  # The strata's
    strata: Array  # Positions among the labels: 0 if there are none, and −1 for a label that is new
    groups: Array | None  # Codes from 0
    ratios: Array | None

    def __post_init__(self) -> None:
        require_array("strata", self.strata, np.int64, None)
        for part, dtype in (self.groups, np.int64), (self.ratios, np.float64):
            if part is not None:
                require_array("groups and ratios", part, dtype, len(self))

    def __len__(self) -> int:
        return len(self.strata)

    def __getitem__(self, rows: Array) -> Self:
        groups = None if self.groups is None else recoded(self.groups[rows])
        ratios = None if self.ratios is None else self.ratios[rows]
        return type(self)(self.labels, self.strata[rows], groups, ratios)

    @classmethod
    def learn(
        cls, responses: Array, strata: Any = None, groups: Any = None, likelihood_ratio: Any = None
    ) -> Self:
        """From the arguments of a fit. The embedded `responses` may tell two spellings of a label apart."""
        labels, codes = None, np.zeros(count := len(responses), np.int64)
        if strata is not None:
            labels, codes = learn_kinds(strata, count, "strata", responses)
        groups = None if groups is None else learn_kinds(groups, count, "groups")[1]
        return cls(labels, codes, groups, _read_ratios(likelihood_ratio, count))

    @classmethod
    def read(
        cls, count: int, labels: tuple[str, ...] | None, strata: Any = None, likelihood_ratio: Any = None
    ) -> Self:
        """For `count` new rows of a model whose strata have these `labels`."""
        codes = read_strata(strata, labels, count)
        if labels is not None and len(unseen := np.flatnonzero(codes < 0)):
            cause = "calibration did not see the label, so its set is the whole manifold"
            warn(InputWarning(cause, unseen[0], "strata"))
        return cls(labels, codes, None, _read_ratios(likelihood_ratio, count))

    def by_stratum(self) -> dict[int, Array]:
        """The rows of each known stratum that has any."""
        return {int(self.strata[rows[0]]): rows for rows in grouped(self.strata) if self.strata[rows[0]] >= 0}


def _read_ratios(likelihood_ratio: Any, count: int) -> Array | None:
    return None if likelihood_ratio is None else read_weights(likelihood_ratio, count, "likelihood_ratio")
