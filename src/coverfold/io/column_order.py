"""The order of the response's columns, as far as their names show it. The values have the last word."""

import re
from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from coverfold.compute.arrays import Array

# What the first and the second column are, each with the names that give it away. A declination is a
# latitude in the sky and a longitude in a rock.
_PAIRS = {
    "sphere": (
        ("the latitude", r"lat(itude)?\b|breite|\b(inc|incl|inclination|dec|decl|declination)\b"),
        ("the longitude", r"(lon|long|lng|longitude)\b|l(ä|ae)nge|\b(ra|dec|decl|declination)\b"),
    ),
    "axis": (
        ("the plunge", r"plunge|pl\b|dip\b|\binc"),
        ("the azimuth", r"az\b|azim|trend|\bdec|dir\b|direction|bearing"),
    ),
    "cylinder": (
        ("the direction", r"dir\b|direction|drct|richt|riktning|deg\b|angle|heading|\b(wd|dd?)\b"),
        ("the speed", r"speed|spd|sknt|wdsp|wspm|\bvel|geschw|hastighet|\b(ws|f[fh]?)\b"),
    ),
}


class Guess(NamedTuple):
    """An order of the columns, the rule that asks for it, and whether every name points to it."""

    names: Sequence[str]
    rule: str
    is_sure: bool = True


def of_pair(manifold: str, names: Sequence[str], values: Array, period: float) -> Guess | None:
    """Latitude before longitude, plunge before azimuth, and direction before speed."""
    (first, first_form), (second, second_form) = _PAIRS[manifold]

    def signs(a: str, b: str) -> int:
        return bool(re.search(first_form, _words(a))) + bool(re.search(second_form, _words(b)))

    rule = f"--manifold {manifold} takes {first} and then {second}"
    given, swapped = signs(*names), signs(*names[::-1])
    if not given and manifold == "cylinder" and period == 360 and len(values) >= 20:
        turn, speed = abs(values).max(axis=0)
        if turn < 60 and 300 < speed <= 360:
            return Guess(
                names[::-1], f"{names[0]!r} stays below 60 and {names[1]!r} reaches {speed:g}, but {rule}"
            )
    return Guess(names[::-1], rule, swapped == 2) if swapped > given else None


def of_mechanism(names: Sequence[str]) -> Guess | None:
    """Strike, dip and rake."""
    found = [
        name for word in (r"strike|\bstr\b", "dip", "rak") for name in names if re.search(word, _words(name))
    ]
    rule = "--manifold mechanism takes strike, dip and then rake"
    return Guess(found, rule) if sorted(found) == sorted(names) else None


def of_quaternion(names: Sequence[str], order: str) -> Guess | None:
    """A pose's position, and then the quaternion's entries in the stated order."""
    letters = [_words(name)[-1:] for name in names]
    if set(letters[:4]) == set("wxyz") and letters[4:] == list("xyz"):
        return Guess([*names[4:], *names[:4]], "a pose's position comes first")
    if set(letters[-4:]) != set("wxyz"):
        return None
    entries = dict(zip(letters[-4:], names[-4:], strict=True))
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


def _words(name: str) -> str:
    """The same, with its words apart and without its digits."""
    return _plain(re.sub(r"(?<=[a-z])(?=[A-Z])|\d", " ", name))
