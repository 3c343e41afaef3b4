"""A model as JSON and a list of arrays."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.io.model.archive import is_storable
from coverfold.io.model.classes import fitted_defaults, is_fitted, name_of
from coverfold.io.model.generators import SOURCES, describe_source
from coverfold.io.model.outside import ARGUMENTS, label_of
from coverfold.manifolds import Manifold


class Writer:
    """Turns values into JSON, setting aside their `arrays`, and the user's code as `outside`."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.outside: dict[tuple[str, str], Any] = {}  # By the argument of `load`, and label

    def write(self, value: Any, place: str = "the model") -> Any:
        """A tuple becomes a JSON array; what JSON lacks becomes an object whose first key says what it is."""
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if isfinite(value) else {"float": str(value)}
        if isinstance(value, str):
            return str(value)
        if name := name_of(value):
            return self._object(name, value)
        if isinstance(value, tuple | list | range):
            items = [self.write(item, place) for item in value]
            return items if isinstance(value, tuple) else {"list": items}
        if isinstance(value, Mapping):
            return {"dict": [self.write(pair, place) for pair in value.items()]}
        if isinstance(value, SOURCES):
            return {"random": self._each(describe_source(value))}
        if isinstance(value, Manifold):
            return self._leave_out("manifold", value)
        if place == "estimator" or (place in ARGUMENTS and callable(value)):
            return self._leave_out(place, value)
        if isinstance(value, date):  # An edge of `bins`, which reads such a text as the same moment
            return value.isoformat()
        if hasattr(value, "__array__"):
            return self._array(value, place)
        if isinstance(value, Real):
            return self.write(float(value))
        raise ValueError(f"{place} holds a {type(value).__name__}, which a model file cannot store")

    def _each(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.write(value, name) for name, value in sorted(values.items())}

    def _object(self, name: str, value: Any) -> dict[str, Any]:
        if is_dataclass(value):
            state = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
        else:
            fitted = {key: part for key, part in vars(value).items() if is_fitted(key)}
            state = value.get_params(deep=False) | fitted_defaults(type(value)) | fitted
        return {"class": name, "fields": self._each(state)}

    def _array(self, value: Any, place: str) -> Any:
        array = np.asarray(value)
        if array.dtype == object and array.ndim:
            return self.write(array.tolist(), place)
        if array.dtype.kind == "M":
            return self.write(array.astype(str).tolist())
        if not is_storable(array.dtype):
            raise ValueError(f"{place} holds values of type {array.dtype}, which a model file cannot store")
        self.arrays.append(array)
        return {"scalar" if isinstance(value, np.generic) else "array": len(self.arrays) - 1}

    def _leave_out(self, argument: str, code: Any) -> dict[str, Any]:
        label = label_of(code)
        first = self.outside.setdefault((argument, label), code)
        if first is not code and first != code and getattr(code, "__dict__", True):
            raise ValueError(
                f"two different objects are both the {argument} {label}, so a file could not tell them apart"
            )
        return {"outside": argument, "label": label}
