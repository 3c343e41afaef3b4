"""A task's result together with its warnings, which would otherwise stay on the worker that ran it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from warnings import warn

# While this is set, the library adds its warnings to the list. `warnings.catch_warnings` is not thread-safe.
collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@dataclass(frozen=True)
class Outcome:
    """What some work returned, or the message of the `ValueError` with which it refused its input."""

    result: Any
    refusal: str | None
    warnings: list[str]

    def unpack(self, reword: Callable[[str], str]) -> Any:
        """The result. The warnings and the refusal are raised here, reworded."""
        for message in self.warnings:
            warn(reword(message), stacklevel=2)
        if self.refusal is not None:
            raise ValueError(reword(self.refusal))
        return self.result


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
