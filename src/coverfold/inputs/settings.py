"""Values to give some covariates, as in a partial dependence."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from coverfold.compute.arguments import column_position
from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError
from coverfold.inputs.covariates import Covariates, as_frame


def read_settings(covariates: Covariates, settings: Any) -> tuple[list[int], Array, list[str]]:
    """The columns that a mapping or a frame names, its `(rows, columns)` values, and each row in words."""
    import pandas as pd

    if (frame := as_frame(settings)) is not None:
        settings = {column.name: column.to_list() for column in frame.iter_columns()}
    if not isinstance(settings, Mapping):
        raise ValueError(
            f'settings must map columns to values, such as {{"treated": [0, 1]}}; got {settings!r}'
        )
    if not settings:
        return [], np.zeros((1, 0)), []
    columns = [column_position(key, covariates.names, len(covariates), "settings") for key in settings]
    lists = [pd.Series(values).reset_index(drop=True) for values in settings.values()]
    if len(set(columns)) < len(columns):
        raise ValueError(f"settings names a column twice: {list(settings)}")
    if len(set(lengths := [len(values) for values in lists])) > 1 or not lengths[0]:
        raise ValueError(
            f"settings must give each column equally many values, and at least one; got {lengths}"
        )
    names = tuple(str(covariates.column(j)) for j in range(len(covariates)))
    chosen = replace(covariates, names=names).take(columns)
    labels = [", ".join(map(str, row)) for row in zip(*lists, strict=True)]
    try:
        return columns, chosen.read(pd.DataFrame(dict(zip(chosen.names or (), lists, strict=True)))), labels
    except InputError as error:
        raise InputError(error.cause, error.row, "settings", error.column) from None
