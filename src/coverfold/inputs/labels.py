"""Labels: those of a covariate, and those that put rows into strata or groups."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array
from coverfold.compute.errors import refuse_rows

_CHANCE = 1e-6  # Of telling two spellings of one label apart by their responses
_MOST_COMPARED = 8
_MOST_NEW_LABELS = 10_000  # Later ones go by their plain spelling, so that a stream's memory is bounded.


def label_in(text: str) -> str:
    """The label in a cell of a file. 3.0 is 3, as spreadsheets write either, and accents have one form."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", text))


def spelling(text: str) -> str:
    """What is left of a label without its case, spacing and width. True is 1, and 3.0 is 3."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return {"true": "1", "false": "0"}.get(plain) or label_in(plain)


def as_label(value: Any) -> str:
    """The text that stands for a category, a group or a stratum."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


class LabelIndex:
    """Finds labels by their text, or else by a looser spelling that only one of them has."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels, self._exact = labels, {label: code for code, label in enumerate(labels)}
        self._new: dict[str, str] = {}

    def code(self, text: str) -> int:
        """The text's position among the labels, or −1."""
        if text in self._exact:
            return self._exact[text]
        return next((codes[key(text)] for key, codes in self._loose if key(text) in codes), -1)

    def codes(self, texts: Iterable[str]) -> Array:
        """That of each text."""
        return np.fromiter(map(self.code, texts), np.int64)

    def name(self, text: str) -> str:
        """The known label that the text spells, or else the first spelling of it that was asked about."""
        if (code := self.code(text)) >= 0:
            return self._labels[code]
        if (plain := spelling(text)) in self._loose[0][1]:  # It could be either of two, so it is neither.
            return text
        if len(self._new) < _MOST_NEW_LABELS:
            self._new.setdefault(plain, text)
        return self._new.get(plain, plain)

    @cached_property
    def _loose(self) -> list[tuple[Callable[[str], str], dict[str, int]]]:
        return [
            (key, {plain: codes[0] if len(codes) == 1 else -1 for plain, codes in _alike(self._labels, key)})
            for key in (spelling, _without_zeros)
        ]


def merge_spellings(texts: list[str], positions: Array, responses: Array | None = None) -> tuple[str, ...]:
    """The sorted labels of rows that have the `texts` at `positions`, or −1 for none.

    Spellings of one label go by the commonest, unless the rows' embedded `responses` show that they are
    different things, as the genotypes AA, Aa and aa are.
    """
    counts, labels = np.bincount(positions[positions >= 0], minlength=len(texts)), set[str]()
    for _, codes in _alike(texts, spelling):
        if len(codes) > 1 and (responses is None or not _differ([responses[positions == c] for c in codes])):
            codes = [min(codes, key=lambda code: (-counts[code], texts[code]))]
        labels.update(texts[code] for code in codes)
    return tuple(sorted(labels, key=lambda label: (spelling(label), label)))


def spelt_alike(labels: Iterable[str]) -> set[str]:
    """The labels that differ from another only in their spelling."""
    texts = list(set(labels))
    return {texts[code] for _, codes in _alike(texts, spelling) if len(codes) > 1 for code in codes}


def is_categorical(values: Any) -> bool:
    """Whether a column has the user's own list of categories, in which every spelling is meant."""
    column = nw.from_native(values, series_only=True, pass_through=True)
    return getattr(column, "dtype", None) in (nw.Categorical, nw.Enum) or hasattr(values, "categories")


def learn_labels(values: Any, rows: int, name: str) -> tuple[tuple[str, ...], Array]:
    """The distinct labels as sorted text, just as they are spelt, and each row's position among them.

    `values` is a list, an array or a series with `rows` entries, and `name` is what messages call it.
    """
    texts, positions = _factorise(values, rows, name)
    labels = tuple(sorted(set(texts)))
    return labels, LabelIndex(labels).codes(texts)[positions]


def learn_kinds(
    values: Any, rows: int, name: str, responses: Array | None = None
) -> tuple[tuple[str, ...], Array]:
    """As `learn_labels`, with the spellings of one label merged."""
    labels, codes = learn_labels(values, rows, name)
    if is_categorical(values) or np.asarray(values).dtype.kind in "iuf":
        return labels, codes
    merged = merge_spellings(list(labels), codes, responses)
    return merged, LabelIndex(merged).codes(labels)[codes]


def read_labels(values: Any, labels: tuple[str, ...], rows: int, name: str) -> Array:
    """Each row's position among the learnt `labels`, or −1 for a label that is not there."""
    texts, positions = _factorise(values, rows, name)
    return LabelIndex(labels).codes(texts)[positions]


def read_strata(strata: Any, labels: tuple[str, ...] | None, rows: int) -> Array:
    """As `read_labels`, for a model that has the strata `labels`, or none; all rows are then in stratum 0."""
    if (strata is None) != (labels is None):
        raise ValueError("strata must be given here if, and only if, the model was calibrated with strata")
    return np.zeros(rows, np.int64) if labels is None else read_labels(strata, labels, rows, "strata")


def _without_zeros(text: str) -> str:
    """A spreadsheet saves the code 03772 as 3772."""
    return re.sub(r"^0+(?=\d+$)", "", spelling(text))


def _alike(texts: Sequence[str], key: Callable[[str], str]) -> Iterable[tuple[str, list[int]]]:
    """Each key of these texts, with the positions of those that have it."""
    found: dict[str, list[int]] = {}
    for code, text in enumerate(texts):
        found.setdefault(key(text), []).append(code)
    return found.items()


def _differ(samples: list[Array]) -> bool:
    """Whether some coordinate differs between the samples, in place or in spread, by Kruskal and Wallis."""
    from scipy.stats import kruskal

    pooled = np.concatenate(samples)[:, :_MOST_COMPARED]
    traits = np.c_[pooled, abs(pooled - np.median(pooled, axis=0))]
    ends = np.cumsum([len(sample) for sample in samples[:-1]])
    return any(kruskal(*np.split(trait, ends)).pvalue < _CHANCE for trait in traits.T if np.ptp(trait))


def _factorise(values: Any, rows: int, name: str) -> tuple[list[str], Array]:
    import pandas as pd

    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    # Left to itself, NumPy would turn a NaN among texts into the text "nan".
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"{name} must hold one label a row, such as a column of a frame; got shape {array.shape}"
        )
    check_lengths(**{"X": rows, name: len(array)})
    positions, distinct = pd.factorize(array)
    refuse_rows(positions < 0, "the label is missing", name)
    return [_text(value) for value in distinct], positions


def _text(value: Any) -> str:
    """One text for a value, whichever library's type it came in."""
    if isinstance(value, np.datetime64) or hasattr(value, "toordinal"):
        import pandas as pd

        moment = pd.Timestamp(value)
        return str(moment.tz_convert(None) if moment.tz else moment).removesuffix(" 00:00:00")
    return as_label(float(str(value)) if isinstance(value, np.floating) else value)
