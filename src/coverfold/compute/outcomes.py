"""A task's result together with its warnings, which would otherwise stay on the worker that ran it."""

import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from coverfold.compute.errors import InputError, InputWarning, relabel

# While this is set, the library adds its warnings to the list. `warnings.catch_warnings` is not thread-safe.
collected: ContextVar[list[InputWarning] | None] = ContextVar("collected", default=None)


def warn(warning: str | InputWarning) -> None:
    """Issue a warning that points at the user's own line, however deep the call."""
    warning = InputWarning(warning) if isinstance(warning, str) else warning
    if (kept := collected.get()) is not None:
        kept.append(warning)
        return
    package, depth = str(Path(__file__).parents[1]), 1
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(warning, stacklevel=depth)


@dataclass(frozen=True)
class Outcome:
    """What some work returned, or the error with which it refused its input, and its warnings."""

    result: Any
    error: ValueError | None
    warnings: list[InputWarning]

    def unpack(self, name_of_row: Callable[[int], str]) -> Any:
        """The result. The warnings and the error are raised here, with their rows renamed."""
        for warning in self.warnings:
            warn(warning if warning.row is None else relabel(warning, name_of_row(warning.row)))
        if isinstance(self.error, InputError) and self.error.row is not None:
            raise relabel(self.error, name_of_row(self.error.row))
        if self.error is not None:
            raise self.error
        return self.result


def attempt(work: Callable[..., Any], *arguments: Any) -> Outcome:
    """Run `work`, and keep its warnings and its refusal."""
    kept: list[InputWarning] = []
    token = collected.set(kept)
    try:
        return Outcome(work(*arguments), None, kept)
    except ValueError as error:
        return Outcome(None, error, kept)
    finally:
        collected.reset(token)


def quietly(work: Callable[[], Any], row_name: str) -> Any:
    """The result of work on rows that the user did not give, without warnings. Errors say `row_name`."""
    return replace(attempt(work), warnings=[]).unpack(lambda _: row_name)
