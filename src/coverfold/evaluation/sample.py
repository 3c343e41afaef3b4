"""A bounded sample of rows, chosen by their positions alone."""

from dataclasses import dataclass
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array
from coverfold.evaluation.scoring import Scored
from coverfold.inputs.covariates import as_frame, unmasked
from coverfold.inputs.samples import Samples, joined

SAMPLE_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows whose positions hash lowest, in that order: so any first few are a uniform sample too."""

    fields: dict[str, Array]  # position, number, p, covered, y, and any group_key and time
    by: dict[str, Array]
    arguments: dict[str, Any]

    def __len__(self) -> int:
        return len(self.fields["position"])

    @classmethod
    def of(cls, scored: Scored, positions: Array) -> Self:
        """The sample of one chunk. It shares no memory with the caller's arrays."""
        numbers = positions if scored.row_numbers is None else scored.row_numbers
        fields = {"position": positions, "number": numbers, "p": scored.p, "covered": scored.covered}
        fields["y"] = scored.y
        if scored.group_keys is not None:
            fields["group_key"] = scored.group_keys
        if scored.times is not None:
            fields["time"] = scored.times
        by = {name: column.values for name, column in scored.by.items()}
        return cls(fields, by, scored.arguments)._subsampled()

    def merge(self, other: Self) -> Self:
        """The sample of both chunks' rows."""
        pairs = zip(self._tables, other._tables, strict=True)
        return type(self)(*({name: _join(a[name], b[name]) for name in a} for a, b in pairs))._subsampled()

    def take(self, rows: Array) -> Self:
        """Some of the rows, copied."""
        return type(self)(*({name: take(v, rows) for name, v in table.items()} for table in self._tables))

    @property
    def _tables(self) -> tuple[dict[str, Any], ...]:
        return self.fields, self.by, self.arguments

    def _subsampled(self) -> Self:
        keys = _hash(self.fields["position"])
        kept = np.arange(len(keys))
        if len(keys) > SAMPLE_ROWS:
            kept = np.argpartition(keys, SAMPLE_ROWS)[:SAMPLE_ROWS]
        return self.take(kept[np.argsort(keys[kept])])


def _hash(positions: Array) -> Array:
    """SplitMix64. It is one to one, so keys never tie, and it falls in step with no cycle of the rows."""
    keys = (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))


def _as_array(values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        return unmasked(values)
    return values.as_matrix() if hasattr(values, "as_matrix") else np.asarray(values)  # A SciPy rotation


def take(values: Any, rows: Array) -> Any:
    """Some rows of any argument that has one entry a row."""
    if isinstance(values, Samples):
        return values[rows]
    if (frame := as_frame(values)) is not None:
        return nw.maybe_reset_index(frame[rows]).to_native()
    return values.tocsr()[rows] if sparse.issparse(values) else _as_array(values)[rows]


def _join(a: Any, b: Any) -> Any:
    if isinstance(a, Samples):
        return joined(a, b)
    first, second = as_frame(a), as_frame(b)
    if first is not None and second is not None:
        return nw.concat([first, second], how="diagonal").to_native()
    return sparse.vstack([a, b], format="csr") if sparse.issparse(a) else np.concatenate([a, b])
