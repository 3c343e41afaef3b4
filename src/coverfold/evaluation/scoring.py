"""The costly step of an evaluation, which needs neither other rows nor a position among them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array
from coverfold.evaluation.columns import Column, group_keys, read_by, values_or_column
from coverfold.evaluation.models import Subject
from coverfold.inputs.covariates import as_frame
from coverfold.inputs.labels import learn_labels
from coverfold.inputs.samples import aligned, as_samples
from coverfold.inputs.times import Clock, dates_in, read_times


@dataclass(frozen=True, eq=False)
class Scored:
    """A chunk of rows with their p-values. It refers to the caller's arrays until it is tallied.

    Attributes
    ----------
    level
        The confidence level.
    p, covered
        Each row's p-value, and whether its set holds its response.

    Examples
    --------
    >>> from coverfold.evaluation import score_rows
    >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
    >>> score_rows(model, X[100:], y[100:]).covered.shape
    (100,)
    """

    level: float
    p: Array
    covered: Array
    by: dict[str, Column]
    group_keys: Array | None
    arguments: dict[str, Any]  # What the model needs to give these rows' sets, one entry a row each
    y: Array
    row_numbers: Array | None
    clock: Clock | None
    times: Array | None
    places: Array | None = None  # Where each row comes among these, if they are not to be taken in order

    def __len__(self) -> int:
        return len(self.p)

    def _in_order_of_time(self) -> "Scored":
        """The same rows, to be tallied from the earliest to the latest. They keep their numbers."""
        assert self.times is not None
        places = self.times.argsort(kind="stable").argsort()
        return replace(self, places=places, row_numbers=np.arange(len(self)))


def score_rows(
    model: Any,
    X: Any,
    y: Any,
    confidence_level: float | None = None,
    *,
    by: Any = None,
    groups: Any = None,
    time: Any = None,
    strata: Any = None,
    likelihood_ratio: Any = None,
    covariates: Any = None,
    covariance: Any = None,
    row_numbers: Any = None,
) -> Scored:
    """Score each row once. This is the costly step of `evaluate`, and any worker can run it on any chunk.

    Parameters
    ----------
    model, X, y, confidence_level, by, groups, time, strata, likelihood_ratio, covariates, covariance
        As for `evaluate`.
    row_numbers
        What the result calls these rows, such as their lines in a file. By default, their positions.

    Returns
    -------
    Scored
        The rows with their p-values, for `Tally.of`.

    Examples
    --------
    >>> from coverfold.evaluation import score_rows
    >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
    >>> len(score_rows(model, X[100:], y[100:], 0.8))
    100
    """
    subject = Subject.of(model, confidence_level)
    X = as_samples(X, subject.manifold.shape)
    named = {"y": y, "by": by, "groups": groups, "time": time, "strata": strata, "X": covariates}
    y, by, groups, time, strata, covariates = (aligned(X, value, name) for name, value in named.items())
    groups, strata = values_or_column(groups, X, "groups"), values_or_column(strata, X, "strata")
    given = {"X": X, "strata": strata, "covariates": covariates, "covariance": covariance}
    given["likelihood_ratio"] = aligned(X, likelihood_ratio, "likelihood_ratio")
    arguments = {name: value for name, value in given.items() if value is not None}
    p, covered = subject.judge(arguments, y)
    table = X if as_frame(covariates) is None else covariates
    columns = read_by(by, table, len(p))
    if strata is not None:
        labels, codes = learn_labels(strata, len(p), "strata")
        arguments["strata"] = np.array(labels, dtype=object)[codes]
    if row_numbers is not None:
        row_numbers = np.asarray(row_numbers, dtype=np.int64)
        check_lengths(X=len(p), row_numbers=len(row_numbers))
    time = values_or_column(time, table, "time")
    time = next((own for own in (time, dates_in(table), dates_in(y)) if own is not None), None)
    clock, times = (None, None) if time is None else read_times(time, len(p), allows_missing=True)
    keys, points = group_keys(groups, len(p)), subject.points(y)
    return Scored(subject.level, p, covered, columns, keys, arguments, points, row_numbers, clock, times)
