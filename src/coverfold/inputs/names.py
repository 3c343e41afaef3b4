"""The columns of a response, matched by name as the covariates' are."""

from typing import Any

from coverfold.inputs.covariates import as_frame

Names = tuple[str, ...] | None


def names_of(y: Any) -> Names:
    """The names of a frame's columns, if it has several and all are text."""
    columns = [] if (frame := as_frame(y)) is None else frame.columns
    return tuple(columns) if len(columns) > 1 and all(isinstance(name, str) for name in columns) else None


def by_name(y: Any, names: Names, argument: str = "y") -> Any:
    """A frame's columns, or one row of it, in the order of `names`. Other names go by position."""
    if names is None:
        return y
    frame = as_frame(y)
    found = list(getattr(y, "keys", tuple)()) if frame is None else frame.columns
    if set(names) <= set(found):
        return [y[name] for name in names] if frame is None else frame.select(names).to_native()
    if moved := [name for j, name in enumerate(names) if name in found and found.index(name) != j]:
        raise ValueError(
            f"{argument} has the columns {found}, but fit saw {list(names)}, with {moved[0]!r} in another "
            "place; give them the same names"
        )
    return y
