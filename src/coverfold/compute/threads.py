"""Work spread over threads or a cluster. Callers cut the work, so answers never depend on the workers."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from numbers import Integral
from typing import TypeVar

import joblib
import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.cluster import map_stream
from coverfold.compute.worker import is_worker, stay_on_this_thread

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_THREADS_PER_CORE = 8  # More would only use memory, and `n_jobs` may come from a file.

_cores = cache(joblib.cpu_count)


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for: -1 is every core, -2 all but one, and `None` one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a whole number other than 0, not {n_jobs!r}")
    if n_jobs is None or is_worker():
        return 1
    return min(n_jobs, _MOST_THREADS_PER_CORE * _cores()) if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)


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
    tasks = list(tasks)
    if getattr(backend, "uses_threads", False) or is_worker() or len(tasks) < 2:
        return map_threads(work, tasks, n_jobs)
    if client := getattr(backend, "client", None):
        # joblib would send the arrays in `work` with every task, or scatter them and lose them with a worker.
        return list(map_stream(work, tasks, client))
    return list(joblib.Parallel(n_jobs=n_jobs)(joblib.delayed(work)(task) for task in tasks))


def blocks(count: int, size: int) -> list[slice]:
    """Slices of at most `size` rows. No rows give one empty slice, so that results keep their shape."""
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def map_blocks(work: Callable[[slice], Array], count: int, size: int, n_jobs: int | None) -> Array:
    """The rows that `work` returns for each block of `count` rows, joined."""
    parts = map_threads(work, blocks(count, size), n_jobs)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
