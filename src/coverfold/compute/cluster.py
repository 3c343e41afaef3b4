"""One pure function over a stream of tasks, in this process or on a Dask cluster."""

import logging
import pkgutil
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import joblib

from coverfold import __version__
from coverfold.compute.worker import as_worker

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_PER_THREAD = 2  # One that runs and one that travels
_SECONDS_TO_CONNECT = 10
_VERSION = "coverfold:__version__"


@contextmanager
def connect(scheduler: str | None) -> Iterator[Any]:
    """The client of the cluster at an address, if one is given. A fit inside the block is spread over it."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
        from distributed.comm.addressing import get_address_host_port
    except ImportError:
        raise ValueError("a cluster needs Dask: pip install 'coverfold[dask]'") from None
    with _without_logs():
        try:
            get_address_host_port(scheduler)  # A client with a malformed address hangs at exit.
            client = Client(scheduler, timeout=_SECONDS_TO_CONNECT)
        except (OSError, ValueError) as error:
            raise ValueError(f"no Dask scheduler answers at {scheduler}: {error}") from None
        with client, joblib.parallel_config(backend="dask"):
            try:
                _check_installations(client)
                yield client
            except KilledWorker:
                raise OSError("one task ended every worker that tried it; they may lack memory") from None
            except Exception:
                if client.status == "running":
                    raise
                raise ConnectionError(f"the Dask scheduler at {scheduler} was lost") from None


@contextmanager
def _without_logs() -> Iterator[None]:
    """Dask logs a traceback for each failure that it also raises."""
    before = logging.root.manager.disable
    logging.disable()  # Its many loggers, and Tornado's, each have their own level.
    try:
        yield
    finally:
        logging.disable(before)


def _check_installations(client: Any) -> None:
    """The scheduler unpacks tasks too. The question is a standard function, so that all can unpack it."""
    try:
        workers = client.run(pkgutil.resolve_name, _VERSION)
        versions = {*workers.values(), client.run_on_scheduler(pkgutil.resolve_name, _VERSION)}
    except ImportError as error:
        raise ValueError(f"install coverfold on the scheduler and on every worker: {error}") from None
    if others := sorted(versions - {__version__}):
        raise ValueError(f"the cluster has coverfold {others[0]}, but this is {__version__}")
    if not workers:
        warnings.warn("the cluster has no worker yet; waiting for one", stacklevel=1)


def map_stream(work: Callable[[Task], Result], tasks: Iterable[Task], client: Any = None) -> Iterator[Result]:
    """Results in the order of the tasks, of which only a few are held at once.

    With a `client`, `work` and whatever it holds are sent once, and the tasks of a worker that dies are run
    again elsewhere.
    """
    if client is None:
        yield from map(work, tasks)
        return
    # Unlike scattered data, the result of a task is made again if the workers that hold it die.
    shared, pending = _submit(client, _Sealed(work).open), deque[Any]()
    window = _TASKS_PER_THREAD * max(1, sum(client.nthreads().values())) + 1
    for task in tasks:
        pending.append(_submit(client, _run, shared, _Sealed(task)))
        if len(pending) >= window:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _submit(client: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    import dask

    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):  # It is sent once.
        return client.submit(function, *arguments, pure=False)


class _Sealed:
    """Hides a value from Dask, which would search a tuple, a list or a dataclass for tasks and keys."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def _run(work: Callable[[Task], Result], task: _Sealed) -> Result:
    with as_worker():
        return work(task.open())
