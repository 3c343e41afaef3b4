"""One name for a label, however its cells spell it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from coverfold.inputs.labels import LabelIndex, spelling

_REMEMBERED = 10_000  # Later labels go by their plain spelling, so that a stream's memory stays bounded.


class Spellings:
    """A label keeps the spelling that the fit knew, or else the first that this file shows."""

    def __init__(self, known: Sequence[str]) -> None:
        self._known, self._index, self._new = known, LabelIndex(known), dict[str, str]()
        self._known_plainly = set(map(spelling, known))

    def name(self, label: str) -> str:
        """A label that could be either of two known ones is neither."""
        if (code := self._index.code(label)) >= 0:
            return self._known[code]
        if (plain := spelling(label)) in self._known_plainly:
            return label
        if len(self._new) < _REMEMBERED:
            self._new.setdefault(plain, label)
        return self._new.get(plain, plain)


def told_apart(categories: Iterable[str]) -> set[str]:
    """Those of a user's own categories that differ from another only in their spelling."""
    labels = set(categories)
    counts = Counter(map(spelling, labels))
    return {label for label in labels if counts[spelling(label)] > 1}
