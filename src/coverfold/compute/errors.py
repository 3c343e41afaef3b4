"""The error and the warning about input. Both hold their row and column as data."""

from copy import copy
from numbers import Integral
from typing import TypeVar

import numpy as np

from coverfold.compute.arrays import Array


class _Located(Exception):
    """A cause, and the place in the input to which it applies."""

    def __init__(
        self,
        cause: str,
        row: int | None = None,
        argument: str | None = None,
        column: int | str | None = None,
        *,
        template: str = "{place}: {cause}",
    ) -> None:
        # `args` stays as `Exception.__new__` set it, which lets any subclass be pickled.
        self.cause, self.argument, self.template = cause, argument, template
        self.column = int(column) if isinstance(column, Integral) else column
        self.row = None if row is None else int(row)
        self.row_name = f"row {row}" if argument is None else f"{argument}, row {row}"
        if row is None:
            self.template = "{cause}"

    def __str__(self) -> str:
        place = self.row_name if self.column is None else f"{self.row_name}, column {self.column!r}"
        return self.template.format(place=place, cause=self.cause)


Located = TypeVar("Located", bound=_Located)


class InputError(_Located, ValueError):
    """Input that is refused, with the place of the fault. The parameters are kept as attributes.

    Parameters
    ----------
    cause
        What is wrong, without the place.
    row
        The position of the first row at fault, from 0, or `None` if no one row is.
    argument
        The argument that holds the row, such as `"X"`, if it is known.
    column
        The name or position of the column at fault, if one is.
    template
        How the message joins the place and the cause.

    Examples
    --------
    >>> error = cf.InputError("infinity is not a value", 3, "X", "speed")
    >>> error.row, error.column, str(error)
    (3, 'speed', "X, row 3, column 'speed': infinity is not a value")
    """


class InputWarning(_Located, UserWarning):
    """Input that is answered, but deserves a look.

    Parameters
    ----------
    cause, row, argument, column, template
        As for `InputError`. They are kept as attributes.

    Examples
    --------
    >>> cf.InputWarning("calibration did not see the label", 3, "strata").row
    3
    """


def relabel(problem: Located, row_name: str) -> Located:
    """A copy whose message calls the row by another name, such as its line in a file."""
    other = copy(problem).with_traceback(problem.__traceback__)
    other.row_name = row_name
    return other


def in_partition(problem: Located, number: int) -> Located:
    """A copy whose message says in which partition of a Dask frame the rows were counted."""
    other = relabel(problem, problem.row_name)
    other.template = f"partition {number}: {problem.template}"
    return other


def first_of(count: int) -> str:
    """The template of a message that names the first of `count` rows."""
    return f"{{place}} (one of {count} such rows): {{cause}}" if count > 1 else "{place}: {cause}"


def refuse_rows(is_bad: Array | np.bool_, cause: str, argument: str) -> None:
    """Raise for the first row in which anything `is_bad`."""
    if is_bad.any():
        raise InputError(cause, np.argwhere(is_bad)[0, 0], argument)
