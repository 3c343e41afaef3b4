"""The `coverfold` command. Each command imports the numerics only when it runs, so that help is quick."""

import atexit
import gc
import os
import re
import sys
from collections.abc import Callable, Sequence
from inspect import cleandoc

from cyclopts import App, CycloptsError, Group, Parameter

from coverfold import __version__
from coverfold.cli import check, compare, demo, fit, forecast, mean, predict
from coverfold.cli.terminal import say, warning_lines
from coverfold.io.atomic import writing

_MISTAKE, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141

_EXAMPLES = """
    coverfold fit station.csv --manifold cylinder --period 360 \\
        --response drct sknt --covariates tmpf alti --out wind.model
    coverfold predict wind.model tomorrow.csv --level 0.9 --out sets.csv
    coverfold check wind.model next_year.csv --report page.html
    coverfold forecast station.csv --manifold cylinder --period 360 \\
        --response drct sknt --time valid --leads 1h 6h 24h
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if arguments is None:  # The process is ours. Its imports make many objects and no garbage to search for.
        gc.set_threshold(10_000, 10, 1000)
        atexit.register(gc.freeze)
    try:
        with warning_lines(), writing("standard output"):
            _app()(sys.argv[1:] if arguments is None else list(arguments))
            sys.stdout.flush()
    except BrokenPipeError:
        _empty_output()
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (CycloptsError, ValueError, OSError) as error:
        say("error: " + re.sub(r"^\[Errno \d+\] ", "", str(error)))
        _empty_output()
        return _MISTAKE
    except MemoryError:
        say("error: there is not enough memory")
        return 1
    return 0


def _empty_output() -> None:
    """Python would complain at exit of what is still in the buffer and cannot be written."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _app() -> App:
    app = App(
        name="coverfold",
        help="Prediction sets and confidence regions for angles, places, rotations, shares and numbers.",
        help_epilogue=_titled(_EXAMPLES),
        help_format="plaintext",  # The Markdown renderer is slow to import.
        version=f"coverfold {__version__}",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    commands: list[tuple[Callable[..., None], str]] = [
        (demo.demo, "coverfold demo --out pictures"),
        (fit.fit, fit.EXAMPLES),
        (predict.predict, predict.EXAMPLES),
        (check.check, check.EXAMPLES),
        (compare.compare, compare.EXAMPLES),
        (forecast.forecast, forecast.FORECAST_EXAMPLES),
        (forecast.backtest, forecast.BACKTEST_EXAMPLES),
        (mean.mean, mean.EXAMPLES),
    ]
    for place, (command, examples) in enumerate(commands):
        options = Group("Options", sort_key=1)
        app.command(command, help_epilogue=_titled(examples), sort_key=place, group_parameters=options)
    return app


def _titled(examples: str) -> str:
    return "Examples:\n  " + cleandoc(examples).replace("\n", "\n  ")
