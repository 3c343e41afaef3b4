"""Estimators' methods on Dask data frames, partition by partition. Importing this imports Dask."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from dask.base import compute
from dask.delayed import delayed

from coverfold.compute.errors import InputError, in_partition
from coverfold.compute.outcomes import attempt
from coverfold.compute.words import as_percent
from coverfold.compute.worker import as_worker
from coverfold.estimators.lazy import Arguments, is_lazy

# Arguments with one entry a row, which must all be cut alike.
_BY_ROW = ("X", "y", "predicted", "observed", "covariates", "strata", "groups", "likelihood_ratio")


class LazySets:
    """The prediction sets of a Dask frame's rows. Each answer is a Dask series or frame with its index."""

    def __init__(self, model: Any, arguments: Arguments) -> None:
        self._model, self._arguments = copy(model), arguments
        empty = model.predict_set(**_empty(arguments))
        self.manifold, self.confidence_level = empty.manifold, empty.confidence_level

    def __repr__(self) -> str:
        return f"<lazy prediction sets at {as_percent(self.confidence_level)} on {self.manifold!r}>"

    def contains(self, y: Any) -> Any:
        """Whether each row's set holds that row's point."""
        return self._read("contains", y=y)

    def volume(self) -> Any:
        """Each set's volume."""
        return self._read("volume")

    def log_volume(self) -> Any:
        """The logarithms of the volumes."""
        return self._read("log_volume")

    def share(self) -> Any:
        """Each set's share of the manifold's volume."""
        return self._read("share")

    def radius(self, of: int | str | None = None) -> Any:
        """The distance from each centre to the furthest point of the set, in all factors or in one."""
        return self._read("radius", of=of)

    def to_frame(self, names: Sequence[str] | None = None) -> Any:
        """A row for each set: its centre, ranges, volume and radius."""
        return self._read("to_frame", names=names)

    @property
    def centre(self) -> Any:
        """The predicted points."""
        return self._read("centre")

    @property
    def is_whole(self) -> Any:
        """Which sets are the whole manifold."""
        return self._read("is_whole")

    @property
    def outside_data(self) -> Any:
        """Which rows are unlike those that the model saw."""
        return self._read("outside_data")

    @property
    def holds_calm(self) -> Any:
        """Which sets hold the calm."""
        return self._read("holds_calm")

    def holds_atom(self, name: str | None = None) -> Any:
        """Which sets hold the named atom, or any."""
        return self._read("holds_atom", name=name)

    def compute(self) -> Any:
        """Gather the rows into ordinary `PredictionSets`, which can be indexed and drawn."""
        return self._model.predict_set(**gather(self._arguments))

    def _read(self, name: str, /, **arguments: Any) -> Any:
        work = partial(_read_sets, self._model, name, tuple(arguments))
        return map_rows(work, self._arguments | arguments, name)


def gather(arguments: Arguments) -> Arguments:
    """The arguments in memory, after one pass over the data."""
    lazy = {name: value for name, value in arguments.items() if is_lazy(value)}
    return arguments | _aligned(dict(zip(lazy, compute(*lazy.values()), strict=True)))


def map_rows(work: Callable[..., Any], arguments: Arguments, name: str) -> Any:
    """A Dask series or frame of the rows that `work(**arguments)` gives for each partition."""
    return map_partitions(partial(_as_table, work, name), arguments)


def map_partitions(work: Callable[..., Any], arguments: Arguments, meta: Any = None) -> Any:
    """`work(**arguments)`, a pandas object, for each partition.

    `meta` is an empty one. By default `work` makes it from no rows, and so refuses a wrong column at once.
    """
    lazy = {name: _in_full(value) for name, value in arguments.items() if is_lazy(value)}
    (first_name, first), *others = lazy.items()
    for name in arguments.keys() - lazy.keys():
        if name in _BY_ROW and not isinstance(arguments[name], str | float | int | None):
            raise ValueError(f"{first_name} is a Dask frame, so {name} must be columns of the same frame")
    for name, other in others:
        if other.npartitions != first.npartitions:
            raise ValueError(
                f"{first_name} has {first.npartitions} partitions, but {name} has {other.npartitions}; "
                "take both from one Dask frame"
            )
    fixed = {name: value for name, value in arguments.items() if name not in lazy}
    return first.map_partitions(
        _on_partition,
        # As a task of its own, the model goes to each worker once.
        delayed(_Job(partial(work, **fixed), tuple(lazy)), traverse=False, pure=False),
        *(other for _, other in others),
        meta=work(**_empty(arguments)) if meta is None else meta,
        align_dataframes=False,
        enforce_metadata=False,
    )


def _in_full(frame: Any) -> Any:
    """Dask takes the columns that a step gives for those that it needs, so this step gives them all.

    Otherwise it may read the arguments from their files separately, and in different partitions.
    """
    return frame.map_partitions(lambda part: part, meta=frame._meta, enforce_metadata=False)


class _Job:
    """Work that waits for the partitions of the arguments that it `names`."""

    def __init__(self, work: Callable[..., Any], names: tuple[str, ...]) -> None:
        self.work, self.names = work, names


def _on_partition(first: Any, job: _Job, *others: Any, partition_info: Any = None) -> Any:
    with as_worker():
        outcome = attempt(lambda: job.work(**_aligned(dict(zip(job.names, (first, *others), strict=True)))))
    number = partition_info["number"]
    if (error := outcome.error) is not None:
        raise in_partition(error if isinstance(error, InputError) else InputError(str(error)), number)
    for warning in outcome.warnings:
        from distributed import warn  # On a cluster, it reaches the client.

        warn(in_partition(warning, number))
    return outcome.result


def _aligned(parts: Arguments) -> Arguments:
    """Rows are matched by position, which Dask keeps only among columns of one frame."""
    (first_name, first), *others = parts.items()
    for name, other in others:
        if not other.index.equals(first.index):
            raise ValueError(f"{first_name} and {name} have different indexes; take both from one Dask frame")
    return parts


def _empty(arguments: Arguments) -> Arguments:
    return {name: value._meta if is_lazy(value) else value for name, value in arguments.items()}


def _as_table(work: Callable[..., Any], name: str, /, **arguments: Any) -> Any:
    """One value a row becomes a series. Points become columns, and a matrix is flattened row by row."""
    index = next(value.index for value in arguments.values() if isinstance(value, pd.DataFrame | pd.Series))
    answer = work(**arguments)
    if isinstance(answer, pd.DataFrame):
        return answer.set_axis(index)
    values = np.asarray(answer)
    if values.ndim == 1:
        return pd.Series(values, index, name=name)
    return pd.DataFrame(values.reshape(len(values), prod(values.shape[1:])), index)


def _read_sets(model: Any, name: str, own: tuple[str, ...], /, **arguments: Any) -> Any:
    given = {key: arguments.pop(key) for key in own}
    answer = getattr(model.predict_set(**arguments), name)
    return answer(**given) if callable(answer) else answer
