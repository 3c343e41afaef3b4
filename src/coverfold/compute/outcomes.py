"""A task's result together with its warnings, which would otherwise stay on the worker that ran it."""

import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# While this is set, the library adds its warnings to the list. `warnings.catch_warnings` is not thread-safe.
collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def warn(message: str) -> None:
    """Issue a `UserWarning` that points at the caller's own line, however deep the call."""
    if (messages := collected.get()) is not None:
        messages.append(message)
        return
    package, depth = str(Path(__file__).parents[1]), 1
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, UserWarning, stacklevel=depth)


@dataclass(frozen=True)
class Outcome:
    """What some work returned, or the message of the `ValueError` with which it refused its input."""

    result: Any
    refusal: str | None
    warnings: list[str]

    def unpack(self, reword: Callable[[str], str]) -> Any:
        """The result. The warnings and the refusal are raised here, reworded."""
        for message in self.warnings:
            warnings.warn(reword(message), stacklevel=2)
        if self.refusal is not None:
            raise ValueError(reword(self.refusal))
        return self.result


def attempt(work: Callable[..., Any], *arguments: Any) -> Outcome:
    """Run `work`, and keep what it has to say."""
    messages: list[str] = []
    token = collected.set(messages)
    try:
        return Outcome(work(*arguments), None, messages)
    except ValueError as error:
        return Outcome(None, str(error), messages)
    finally:
        collected.reset(token)
