"""One pure function over a stream of tasks, in this process or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import joblib

from coverfold.compute.threads import as_worker

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_PER_THREAD = 2  # One that runs and one that travels
_SECONDS_TO_CONNECT = 10


@contextmanager
def connect(scheduler: str | None) -> Iterator[Any]:
    """The client of the cluster at an address, or `None` for none. A fit inside the block is spread over it."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a cluster needs Dask: pip install 'coverfold[dask]'") from None
    try:
        client = Client(scheduler, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise ValueError(f"no Dask scheduler answers at {scheduler}: {error}") from None
    with client, joblib.parallel_config(backend="dask"):
        yield client


def map_stream(work: Callable[[Task], Result], tasks: Iterable[Task], client: Any = None) -> Iterator[Result]:
    """Results in the order of the tasks, of which only a few are held at once.

    With a `client`, `work` and whatever it holds are sent once, and the tasks of a worker that dies are run
    again elsewhere. A task may be a chunk of rows, or the name of a piece of a file that workers can read.
    """
    if client is None:
        yield from map(work, tasks)
        return
    shared, pending = share(client, work), deque[Any]()
    window = _TASKS_PER_THREAD * max(1, sum(client.nthreads().values())) + 1
    for task in tasks:
        pending.append(client.submit(_run, shared, _Sealed(task), pure=False))
        if len(pending) >= window:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def share(client: Any, value: Any) -> Any:
    """A future of `value`. Unlike scattered data, it outlives the workers that hold it."""
    return client.submit(_Sealed(value).open, pure=False)


class _Sealed:
    """Hides a value from Dask, which would search a tuple, a list or a dataclass for tasks and keys."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def _run(work: Callable[[Task], Result], task: _Sealed) -> Result:
    with as_worker():
        return work(task.open())
