"""Response columns in an order that would give valid but wrong points."""

import re
from collections.abc import Sequence
from itertools import combinations_with_replacement, product

from coverfold.compute.arrays import Array

# What the first and the second column are, each with the names that give it away.
_PAIRS = {
    "sphere": (("the latitude", r"lat(?!e)|breite|\bdec"), ("the longitude", r"lon|lng|l(ä|ae)nge|\bra\b")),
    "axis": (("the plunge", r"plunge|pl\b|dip\b|incl"), ("the azimuth", r"az|trend|decl|dir|bearing")),
    "cylinder": (
        ("the direction", r"dir|drct|richt|riktning|deg|\b(wd|dd?)\b"),
        ("the speed", r"speed|spd|sknt|wdsp|wspm|vel|geschw|hastighet|\b(ws|f[fh]?)\b"),
    ),
}


def check_pair(manifold: str, names: Sequence[str]) -> None:
    """Refuse longitude before latitude, azimuth before plunge, and speed before direction."""
    (first, first_form), (second, second_form) = _PAIRS[manifold]
    a, b = map(_words, names)
    wrong = bool(re.search(second_form, a)) + bool(re.search(first_form, b))
    if wrong > bool(re.search(first_form, a)) + bool(re.search(second_form, b)):
        raise ValueError(f"--manifold {manifold} takes {first} and then {second}: {_response(names[::-1])}")


def check_wind_ranges(names: Sequence[str], winds: Array, period: float) -> None:
    """Refuse speeds that fill the compass beside directions that stay small."""
    if period == 360 and len(winds) >= 20 and abs(winds[:, 0]).max() < 60 and 300 < winds[:, 1].max() <= 360:
        raise ValueError(
            f"{names[0]!r} stays below 60 and {names[1]!r} reaches {winds[:, 1].max():g}, but --manifold "
            f"cylinder takes the direction and then the speed: {_response(names[::-1])}"
        )


def check_mechanism(names: Sequence[str]) -> None:
    """Refuse names that show another order than strike, dip, rake."""
    found = [name for word in ("str", "dip", "rak") for name in names if word in _words(name)]
    if sorted(found) == sorted(names) and found != list(names):
        raise ValueError(f"--manifold mechanism takes strike, dip and then rake: {_response(found)}")


def check_quaternion(names: Sequence[str], order: str) -> None:
    """Refuse names that contradict the stated order, or that put a pose's quaternion before its position."""
    letters = "".join(_words(name)[-1:] for name in names)
    turned = all(re.match("q|ori|rot", _words(name)) for name in names[:3])
    if letters == "wxyzxyz" or (letters == "xyzwxyz" and turned):
        raise ValueError(f"a pose's position comes first: {_response([*names[4:], *names[:4]])}")
    if set(letters[-4:]) == set("wxyz") and letters[-4:] != order:
        raise ValueError(f"--quaternion-order is {order}, but the columns are {' '.join(names[-4:])}")


def check_matrix(names: Sequence[str], *, triangle: bool) -> None:
    """Refuse entries whose names, such as r12 or Sxy, show that they do not go row by row."""
    places = [tuple(re.sub(r"\W", "", _words(name))[-2:]) for name in names]
    axes = sorted({axis for place in places for axis in place})
    if not re.fullmatch(r"xyz?|\d+", "".join(axes)):
        return
    if triangle:
        places = [tuple(sorted(place)) for place in places]
    expected = list(combinations_with_replacement(axes, 2) if triangle else product(axes, repeat=2))
    if sorted(places) == expected != places:
        in_order = [names[places.index(place)] for place in expected]
        raise ValueError(f"a matrix's entries go row by row: {_response(in_order)}")


def _words(name: str) -> str:
    """A name in lower case, without its unit, and with spaces between its parts."""
    return re.sub(r"\s+[\[(].*", "", name).replace("_", " ").lower().strip()


def _response(names: Sequence[str]) -> str:
    return f"give --response {' '.join(names)}"
