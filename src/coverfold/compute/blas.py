"""Linear algebra on one thread, which is faster for small matrices and rounds alike on every machine size."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  Its own BLAS must be loaded before the controller looks.
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_limits = ExitStack()
_users = 0


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit holds for the whole process, so the last of several concurrent users lifts it."""
    global _users
    with _lock:
        if not _users:
            _limits.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()
