"""A thread that is one of several workers starts no threads of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_state = threading.local()


def is_worker() -> bool:
    """Whether the calling thread should do all its work itself."""
    return getattr(_state, "is_worker", False)


def stay_on_this_thread() -> None:
    """Make the calling thread a worker for good."""
    _state.is_worker = True


@contextmanager
def as_worker() -> Iterator[None]:
    """Be a worker, in linear algebra too, for one task on a thread that someone else owns."""
    from coverfold.compute.blas import serial_blas

    before, _state.is_worker = is_worker(), True
    try:
        with serial_blas():
            yield
    finally:
        _state.is_worker = before
