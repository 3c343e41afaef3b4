"""The sets that were issued and whose responses have not come yet."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require_array


@dataclass(frozen=True, eq=False)
class Pending:
    """For each row, oldest first: its key, its batch's key, and the threshold that its set had."""

    keys: Array
    batches: Array
    thresholds: Array
    repeats: Array  # The batch was already waiting at this threshold, so it may only have been asked again.

    def __post_init__(self) -> None:
        require_array("keys", self.keys, np.int64, None)
        require_array("batches", self.batches, np.int64, len(self))
        require_array("thresholds", self.thresholds, np.float64, len(self))
        require_array("repeats", self.repeats, np.bool_, len(self))

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def none(cls) -> Self:
        """No rows."""
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0, bool))

    def added(self, keys: Array, threshold: float, most: int) -> Self:
        """With a new batch, and without the oldest rows beyond `most`."""
        batch = key_of(keys.tobytes())
        is_repeat = ((self.batches == batch) & (self.thresholds == threshold)).any()
        new = (keys, *(np.full(len(keys), value) for value in (batch, threshold, is_repeat)))
        return type(self)(*(np.r_[old, part][-most:] for old, part in zip(self._parts, new, strict=True)))

    def claimed(self, keys: Array, otherwise: float) -> tuple[Self, Array]:
        """The rows left waiting, and the thresholds of these ones.

        Among rows with one key, those issued as this very batch come first, and then the oldest.
        """
        known = np.flatnonzero(np.isin(self.keys, keys))
        is_other = self.batches[known] != key_of(keys.tobytes())
        waiting: dict[int, list[int]] = {}
        for position in known[np.lexsort((is_other, self.repeats[known]))][::-1]:
            waiting.setdefault(int(self.keys[position]), []).append(position)
        thresholds, kept = np.full(len(keys), otherwise), np.ones(len(self), bool)
        for row, key in enumerate(keys.tolist()):
            if waiting.get(key):
                position = waiting[key].pop()
                thresholds[row], kept[position] = self.thresholds[position], False
        return type(self)(*(part[kept] for part in self._parts)), thresholds

    @property
    def _parts(self) -> tuple[Array, ...]:
        return self.keys, self.batches, self.thresholds, self.repeats


def key_of(data: bytes) -> int:
    """A hash that is the same in every process."""
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def row_keys(numbers: Array) -> Array:
    """A key for each row of numbers, blind to last digits, which a user's model may round by batch."""
    coarse = np.nan_to_num(numbers, nan=np.pi).clip(-1e38, 1e38).astype(np.float32) + np.float32(0)
    return np.array([key_of(row.tobytes()) for row in coarse], np.int64)
