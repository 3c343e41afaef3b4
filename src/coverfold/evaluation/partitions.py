"""The tally of a Dask frame, in one pass. Only the merged tally comes back to this process."""

from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import pandas as pd
from dask.delayed import delayed

from coverfold.estimators.dask_frames import map_partitions
from coverfold.estimators.lazy import Arguments, is_lazy
from coverfold.evaluation.scoring import score_rows
from coverfold.evaluation.tally import Tally

_MERGED_AT_ONCE = 8


def tally_partitions(model: Any, arguments: Arguments) -> Tally:
    """`arguments` are those of `score_rows`."""
    by = arguments["by"]
    if isinstance(by, Mapping) and by and all(map(is_lazy, by.values())):
        arguments = arguments | {"by": next(iter(by.values())).to_frame()[[]].assign(**by)}
    scored = map_partitions(partial(_score, model), arguments, pd.Series(dtype=object))
    # Dask may join small partitions when it optimises, so their lengths must come from this same graph.
    start, tallies = 0, []
    for part in scored.to_delayed():
        tallies.append(delayed(_tally)(part, start))
        start = delayed(_end)(part, start)
    while len(tallies) > 1:
        runs = (tallies[at : at + _MERGED_AT_ONCE] for at in range(0, len(tallies), _MERGED_AT_ONCE))
        tallies = [delayed(_merge)(*run) for run in runs]
    return tallies[0].compute()


def _score(model: Any, /, **arguments: Any) -> Any:
    return pd.Series({0: score_rows(model, **arguments)}, dtype=object)


def _tally(part: Any, start: int) -> Tally:
    return Tally.of(part[0], start)


def _end(part: Any, start: int) -> int:
    return start + len(part[0])


def _merge(*tallies: Tally) -> Tally:
    return reduce(Tally.merge, tallies)
