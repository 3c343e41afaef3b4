"""How the rows were gathered: in which groups, at what times, and with what weights."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from coverfold.compute.arguments import read_weights
from coverfold.compute.arrays import Array
from coverfold.inputs.columns import FEW_LABELS
from coverfold.inputs.copies import originals
from coverfold.inputs.labels import learn_kinds


@dataclass(frozen=True)
class Design:
    """The rows that count, sorted by group and then by time."""

    rows: Array  # Their positions in the table
    series: Array  # Their groups' codes from 0, or zeros
    times: Array  # Or their positions
    weights: Array  # Scaled so that they sum to Kish's effective number of rows
    has_clusters: bool  # Whether the groups are a sample, so that what a group's rows share is noise
    has_times: bool
    is_ordered: bool  # Whether neighbouring rows may share their noise

    @classmethod
    def read(cls, labels: Array, embedded: Array, groups: Any, time: Any, sample_weight: Any) -> Self:
        """From the arguments of a fit, whose categorical covariates and embedded responses have been read."""
        count = len(embedded)
        series = np.zeros(count, np.int64) if groups is None else learn_kinds(groups, count, "groups")[1]
        if groups is None and time is None:
            series = _runs_of_a_label(labels)
        times = np.arange(count, dtype=float) if time is None else _read_times(time, count)
        rows = np.arange(count) if groups is None and time is None else np.lexsort((times, series))
        weights = np.ones(count)
        if sample_weight is not None:
            weights = read_weights(sample_weight, count, "sample_weight")
            if not weights.any():
                raise ValueError("every sample_weight is zero, so no row is left to learn from")
        # In a table that was sorted by its response, neighbours are alike for no other reason.
        steps = np.diff(embedded[rows], axis=0)[np.diff(series[rows]) == 0]
        is_sorted = ((steps >= 0).all(axis=0) != (steps <= 0).all(axis=0)).any()
        has_clusters = groups is not None and not _is_a_covariate(series, labels)
        flags = has_clusters, time is not None, time is not None or not is_sorted
        design = cls(rows, series[rows], times[rows], weights[rows], *flags)
        return design if sample_weight is None else design.among(np.flatnonzero(weights))

    def among(self, rows: Array) -> Self:
        """Without the table's other rows."""
        kept = np.isin(self.rows, rows, kind="table")
        series, weights = self.series[kept], self.weights[kept] / self.weights[kept].max()
        return replace(
            self,
            rows=self.rows[kept],
            series=np.append(0, np.cumsum(np.diff(series) != 0)),
            times=self.times[kept],
            weights=weights * (weights.sum() / (weights @ weights)),
        )

    def without_copies(self, values: Array, embedded: Array, is_label: Array) -> Self:
        """Without the rows that repeat an earlier one, and its group, time and weight too."""
        strata = np.c_[self.weights, self.series, self.times * self.has_times]
        firsts = originals(values[self.rows], embedded[self.rows], strata, is_label)
        return self.among(self.rows[firsts])

    @property
    def clusters(self) -> Array | None:
        return self.series if self.has_clusters else None


def _runs_of_a_label(labels: Array) -> Array:
    """Codes for the runs of a category that has many labels and by which the table is sorted, or zeros.

    That neighbours in such a run are alike is then no sign of slow noise.
    """
    for column in labels.T:
        runs = np.append(0, np.cumsum(np.diff(np.nan_to_num(column, nan=-1)) != 0))
        if FEW_LABELS <= runs[-1] < min(len(runs) / 2, len(np.unique(column))):
            return runs
    return np.zeros(len(labels), np.int64)


def _is_a_covariate(groups: Array, labels: Array) -> bool:
    """Whether a categorical covariate names the groups. A group's level is then part of the mean."""
    firsts = labels[np.unique(groups, return_index=True)[1]]
    is_constant = (labels == firsts[groups]).all(axis=0)
    return any(len(np.unique(column)) == len(column) for column in firsts.T[is_constant])


def _read_times(time: Any, count: int) -> Array:
    from coverfold.inputs.times import read_times  # It loads pandas.

    return read_times(time, count)[1]
