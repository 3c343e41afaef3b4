"""The order of the response's columns, as far as their names show it. The values have the last word."""

import re
from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple


class Guess(NamedTuple):
    """An order of the columns, the rule that asks for it, and whether every name points to it."""

    names: Sequence[str]
    rule: str
    is_sure: bool = True


def of_pair(manifold: str, names: Sequence[str], roles: dict[str, str]) -> Guess | None:
    """Two columns. `roles` says what the first and the second are, with a pattern for the names of each.

    It is `None` if the names speak for neither order.
    """

    def signs(order: Sequence[str]) -> int:
        return sum(
            bool(re.search(form, words(name))) for form, name in zip(roles.values(), order, strict=True)
        )

    rule = f"--manifold {manifold} takes {' and then '.join(roles)}"
    given, swapped = signs(names), signs(names[::-1])
    if swapped > given:
        return Guess(names[::-1], rule, swapped == 2)
    return Guess(names, rule) if given else None


def of_quaternion(names: Sequence[str], order: str) -> Guess | None:
    """The last four columns, as a quaternion's entries in the stated order."""
    entries = {words(name)[-1:]: name for name in names[-4:]}
    if set(entries) != set("wxyz"):
        return None
    rule = f"--quaternion-order is {order}, but the columns are {' '.join(names[-4:])}"
    return Guess([*names[:-4], *(entries[letter] for letter in order)], rule)


def of_matrix(names: Sequence[str], *, triangle: bool) -> Guess | None:
    """Entries such as r12 or Sxy, row by row, with the axes in the order in which they first come."""
    places = [tuple(re.sub(r"\W", "", _plain(name))[-2:]) for name in names]
    axes = list(dict.fromkeys(axis for place in places for axis in place))
    if not re.fullmatch(r"[xyz]+|\d+", "".join(axes)):
        return None
    if triangle:
        places = [tuple(sorted(place, key=axes.index)) for place in places]
    expected = list(combinations_with_replacement(axes, 2) if triangle else product(axes, repeat=2))
    if sorted(places) != sorted(expected):
        return None
    in_order = [names[places.index(place)] for place in expected]
    # Xy may as well be the y entry of the axis X, which is a column.
    return Guess(in_order, "a matrix's entries go row by row", triangle or axes[0].isdigit())


def _plain(name: str) -> str:
    """A name in lower case, without its unit, and with spaces between its parts."""
    return re.sub(r"\s+[\[(].*", "", name).replace("_", " ").lower().strip()


def words(name: str) -> str:
    """The same, with its words apart and without its digits."""
    return _plain(re.sub(r"(?<=[a-z])(?=[A-Z])|\d", " ", name))
