"""A model as JSON and a list of arrays."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from inspect import get_annotations
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.io.model.archive import is_storable
from coverfold.io.model.generators import SOURCES, describe_source
from coverfold.io.model.outside import ARGUMENTS, label_of
from coverfold.io.model.records import Node, attributes, kind_of, record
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
        if kind := kind_of(value):
            return self._record(kind, value)
        if isinstance(value, tuple | list | range):
            items = [self.write(item, place) for item in value]
            return items if isinstance(value, tuple) else {"list": items}
        if isinstance(value, Mapping):
            return {"dict": [self.write(pair, place) for pair in value.items()]}
        if isinstance(value, SOURCES):
            return {"random": self._each(describe_source(value))}
        if isinstance(value, Manifold):
            return self._leave_out("manifold", value)
        if place in ("estimator", "score", "shape") or (place in ARGUMENTS and callable(value)):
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

    def _record(self, kind: str, value: Any) -> Node:
        held, name = attributes(kind), type(value).__name__
        if unlisted := _state_of(value) - set(held.values()):
            raise ValueError(f"the record {kind} has no field for {name}.{min(unlisted)}")
        if not all(hasattr(value, attribute) for attribute in held.values()):
            raise ValueError(f"the {name} is not fitted")
        return record(kind, self._each({field: getattr(value, held[field]) for field in held}))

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
        if argument != "shape" and first is not code and first != code and getattr(code, "__dict__", True):
            raise ValueError(
                f"two different objects are both the {argument} {label}, so a file could not tell them apart"
            )
        return {"outside": argument, "label": label}


def _state_of(value: Any) -> set[str]:
    """A dataclass's fields, or an estimator's parameters, fitted attributes and constants."""
    if is_dataclass(value):
        return {field.name for field in fields(value) if field.init}
    annotated = {name for cls in type(value).__mro__ for name in get_annotations(cls)}
    names = {*vars(value), *(name for name in annotated if getattr(type(value), name, None) is not None)}
    return {*value.get_params(deep=False), *(name for name in names if name[-1] == "_" and name[0] != "_")}
