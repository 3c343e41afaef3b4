"""A task's result together with its warnings, which would otherwise stay on the worker that ran it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

# While this is set, the library adds its warnings to the list. `warnings.catch_warnings` is not thread-safe.
collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@dataclass(frozen=True)
class Outcome:
    """What some work returned, or the message of the `ValueError` with which it refused its input."""

    result: Any
    refusal: str | None
    warnings: list[str]


def attempt(work: Callable[..., Any], *arguments: Any) -> Outcome:
    """Run `work`, and keep what it has to say."""
    warnings: list[str] = []
    token = collected.set(warnings)
    try:
        return Outcome(work(*arguments), None, warnings)
    except ValueError as error:
        return Outcome(None, str(error), warnings)
    finally:
        collected.reset(token)
