"""What the commands print. Results go to standard output, and all else to standard error."""

import json
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from coverfold.compute.words import counted

# Control characters, and those that break a line or turn its direction.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBERS = re.compile(r"\b\d[\d.,]*")


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey. Line breaks and tabs stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(message: str) -> None:
    """One line on standard error."""
    print(printable(re.sub(r"\s*\n\s*", " ", message.strip())), file=sys.stderr)


def show(text: str) -> None:
    """A result on standard output, whichever characters its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def show_json(rows: int, skipped: Counter[str], others: Mapping[str, Any] | None = None) -> None:
    """The one JSON object of `--json`."""
    print(json.dumps(row_counts(rows, skipped) | dict(others or {}), allow_nan=False))


def row_counts(rows: int, skipped: Counter[str]) -> dict[str, Any]:
    """The keys that account for every line below a header."""
    return {"rows": rows, "skipped": skipped.total(), "skipped_by_cause": dict(+skipped)}


def by_cause(counts: Counter[str], noun: str = "row") -> str:
    """Such as "3 rows (no response: 2, no group: 1)"."""
    causes = ", ".join(f"{cause}: {count:,}" for cause, count in (+counts).most_common())
    return f"{counted(counts.total(), noun)} ({causes})"


def say_left_out(skipped: Counter[str], passed_over: Counter[str]) -> None:
    """Account for every line below the header that gave no result."""
    if skipped.total():
        say(f"Skipped {by_cause(skipped)}.")
    if passed_over.total():
        say(f"Passed over {by_cause(passed_over, 'line')} that held no data.")


def conclude(
    rows: int, skipped: Counter[str], passed_over: Counter[str], result: str | Mapping[str, Any]
) -> None:
    """End a command: say which lines gave no result, and show the result, as JSON if it is a mapping."""
    say_left_out(skipped, passed_over)
    if not isinstance(result, str):
        show_json(rows, skipped + passed_over, result)
    elif result:
        show(result)


@contextmanager
def warning_lines() -> Iterator[None]:
    """Print each warning as a plain line, once: every chunk of a file would repeat it with other numbers."""
    seen: set[str] = set()

    def print_once(message: Warning | str, *_: Any, **__: Any) -> None:
        if (kind := _NUMBERS.sub("", getattr(message, "cause", str(message)))) not in seen:
            seen.add(kind)
            say(f"warning: {message}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = print_once
        yield


@contextmanager
def progress(doing: str, *, wanted: bool = True) -> Iterator[Callable[[int], None]]:
    """A spinner with the time and the rows done, at a terminal only. It yields what adds to those rows."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), "{task.description}", TimeElapsedColumn())
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        task, done = display.add_task(doing), 0

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            display.update(task, description=f"{doing}: {counted(done, 'row')}")

        yield advance
