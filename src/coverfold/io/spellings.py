"""One name for a label, however its cells spell it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from coverfold.inputs.labels import spelling

_REMEMBERED = 10_000  # Later labels go by their plain spelling, so that a stream's memory stays bounded.


class Spellings:
    """A label keeps the spelling that the fit knew, or else the first that this file shows."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known, self._new = set(known), dict[str, str]()
        self._alike = [(key, _grouped(self._known, key)) for key in (spelling, _without_zeros)]

    def name(self, label: str) -> str:
        """A label that could be either of two known ones is neither."""
        if label in self._known:
            return label
        for key, alike in self._alike:
            if found := alike.get(key(label)):
                return found[0] if len(found) == 1 else label
        plain = spelling(label)
        if len(self._new) < _REMEMBERED:
            self._new.setdefault(plain, label)
        return self._new.get(plain, plain)


def told_apart(categories: Iterable[str]) -> set[str]:
    """Those of a user's own categories that differ from another only in their spelling."""
    return {label for alike in _grouped(set(categories), spelling).values() if alike[1:] for label in alike}


def _without_zeros(label: str) -> str:
    """A spreadsheet turns 03772 into 3772."""
    return re.sub(r"^0+(?=\d+$)", "", spelling(label))


def _grouped(labels: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for label in labels:
        groups[key(label)].append(label)
    return groups
