"""Labels that put rows into strata or groups."""

import re
import unicodedata
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.inputs.checks import check_lengths
from coverfold.inputs.covariates import as_label


def spelling(text: str) -> str:
    """What is left of a label without its case, spacing and width. True is 1, and 3.0 is 3."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return {"true": "1", "false": "0"}.get(plain) or re.sub(r"^(-?\d+)\.0$", r"\1", plain)


def learn_labels(values: Any, rows: int, name: str) -> tuple[tuple[str, ...], Array]:
    """The distinct labels as sorted text, and each row's position among them.

    `values` is a list, an array or a series with `rows` entries, and `name` is what messages call it.
    """
    distinct, positions = _factorise(values, rows, name)
    labels = tuple(sorted(set(distinct)))
    return labels, _codes(distinct, labels)[positions]


def read_labels(values: Any, labels: tuple[str, ...], rows: int, name: str) -> Array:
    """Each row's position among the learnt `labels`, or −1 for a label that is not there."""
    distinct, positions = _factorise(values, rows, name)
    return _codes(distinct, labels)[positions]


def _codes(texts: list[str], labels: tuple[str, ...]) -> Array:
    code_of = {label: code for code, label in enumerate(labels)}
    return np.array([code_of.get(text, -1) for text in texts], dtype=np.int64)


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
    if len(missing := np.flatnonzero(positions < 0)):
        raise ValueError(f"{name}, row {missing[0]}: the label is missing")
    return [_text(value) for value in distinct], positions


def _text(value: Any) -> str:
    """One text for a value, whichever library's type it came in."""
    if isinstance(value, np.datetime64) or hasattr(value, "toordinal"):
        import pandas as pd

        moment = pd.Timestamp(value)
        return str(moment.tz_convert(None) if moment.tz else moment).removesuffix(" 00:00:00")
    return as_label(float(str(value)) if isinstance(value, np.floating) else value)


def read_strata(strata: Any, labels: tuple[str, ...] | None, rows: int) -> Array:
    """As `read_labels`, for a model that has the strata `labels`, or none; all rows are then in stratum 0."""
    if (strata is None) != (labels is None):
        raise ValueError("strata must be given here if, and only if, the model was calibrated with strata")
    return np.zeros(rows, np.int64) if labels is None else read_labels(strata, labels, rows, "strata")
