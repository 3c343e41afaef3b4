"""Work spread over threads or a cluster. Callers cut the work, so answers never depend on the workers."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import TypeVar

import joblib
import numpy as np

from coverfold.compute.arrays import Array

Task = TypeVar("Task")
Result = TypeVar("Result")

_cores = cache(joblib.cpu_count)
_state = threading.local()


def stay_on_this_thread() -> None:
    """Make the calling thread do all its work itself, as one of several workers should."""
    _state.is_worker = True


@contextmanager
def as_worker() -> Iterator[None]:
    """The same for one task, on a thread that someone else owns."""
    before = getattr(_state, "is_worker", False)
    stay_on_this_thread()
    try:
        yield
    finally:
        _state.is_worker = before


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for: -1 is every core, -2 all but one, and `None` one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a whole number other than 0, not {n_jobs!r}")
    if n_jobs is None or getattr(_state, "is_worker", False):
        return 1
    return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)


def map_threads(work: Callable[[Task], Result], tasks: Iterable[Task], n_jobs: int | None) -> list[Result]:
    """Results in the order of the tasks. A single task runs inline."""
    tasks = list(tasks)
    threads = min(thread_count(n_jobs), len(tasks))
    if threads <= 1:
        return [work(task) for task in tasks]
    # A pool that outlived the call would have no threads after a fork.
    with ThreadPoolExecutor(threads, initializer=stay_on_this_thread) as pool:
        return list(pool.map(work, tasks))


def map_workers(work: Callable[[Task], Result], tasks: Iterable[Task], n_jobs: int | None) -> list[Result]:
    """Like `map_threads`, but on joblib's backend if the caller chose one. `work` must be pure."""
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    if getattr(backend, "uses_threads", False):
        return map_threads(work, tasks, n_jobs)
    return list(joblib.Parallel(n_jobs=n_jobs)(joblib.delayed(work)(task) for task in tasks))


def blocks(count: int, size: int) -> list[slice]:
    """Slices of at most `size` rows. No rows give one empty slice, so that results keep their shape."""
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def map_blocks(work: Callable[[slice], Array], count: int, size: int, n_jobs: int | None) -> Array:
    """The rows that `work` returns for each block of `count` rows, joined."""
    parts = map_threads(work, blocks(count, size), n_jobs)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
