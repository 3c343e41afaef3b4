"""The columns of a response, matched by name as the covariates' are."""

from typing import Any

from coverfold.inputs.covariates import as_frame
from coverfold.inputs.labels import LabelIndex

Names = tuple[str, ...] | None


def names_of(y: Any) -> Names:
    """The names of a frame's columns, if it has several."""
    columns = [] if (frame := as_frame(y)) is None else frame.columns
    return tuple(map(str, columns)) if len(columns) > 1 else None


def by_name(y: Any, names: Names, argument: str = "y") -> Any:
    """A frame's columns, or one row of it, in the order of `names`. Other names go by position."""
    if names is None:
        return y
    frame = as_frame(y)
    keys = list(getattr(y, "keys", tuple)()) if frame is None else frame.columns
    places = LabelIndex(list(map(str, keys))).codes(names).tolist()
    if min(places) >= 0 and len(set(places)) == len(names):
        return [y[keys[j]] for j in places] if frame is None else frame[:, places].to_native()
    # Whole numbers are only the positions that the columns once had.
    if moved := [name for j, name in enumerate(names) if places[j] not in (-1, j) and not name.isdigit()]:
        raise ValueError(
            f"{argument} has the columns {keys}, but fit saw {list(names)}, with {moved[0]!r} in another "
            "place; give them the same names"
        )
    return y
