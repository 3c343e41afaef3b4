"""A model out of JSON and arrays that anyone may have written."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from inspect import signature
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from coverfold.compute.arrays import Array, require
from coverfold.io.model.classes import class_named
from coverfold.io.model.generators import build_source

MOST_DEPTH = 32
_PLAIN: dict[Any, Any] = {bool: bool | np.bool_, int: Integral, float: Real, Array: np.ndarray, Any: object}
_annotations = cache(get_type_hints)


class Reader:
    """Undoes `Writer`. `take_back` finds the user's code from an argument of `load` and a label."""

    def __init__(self, arrays: list[Array], take_back: Callable[[str, str], Any]) -> None:
        # Each array is handed out once, so that a small file cannot stand for a large model.
        self._arrays, self._take_back = dict(enumerate(arrays)), take_back

    def read(self, node: Any, depth: int = 0) -> Any:
        """The value that a piece of JSON stands for."""
        require(depth < MOST_DEPTH, f"values nested fewer than {MOST_DEPTH} deep")
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return tuple(self.read(item, depth + 1) for item in node)
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"list": list(items)}:
                return list(self.read(items, depth))
            case {"dict": list(pairs)}:
                return dict(self.read(pairs, depth))
            case {"array": int(number)} if number in self._arrays:
                return self._arrays.pop(number)
            case {"scalar": int(number)} if number in self._arrays:
                return self._arrays.pop(number).reshape(())[()]
            case {"random": dict(parts)}:
                return build_source(**self._each(parts, depth))
            case {"outside": "manifold" | "weighting" | "estimator" as argument, "label": str(label)}:
                return self._take_back(argument, label)
            case {"class": str(name), "fields": dict(parts)}:
                return _build(class_named(name), self._each(parts, depth))
        raise ValueError(f"it holds {str(node)[:60]}, which stands for no value")

    def _each(self, parts: dict[str, Any], depth: int) -> dict[str, Any]:
        return {name: self.read(part, depth + 1) for name, part in parts.items()}


def _build(cls: Any, state: dict[str, Any]) -> Any:
    """A dataclass checks itself when it is made, and an estimator once its fitted attributes are set."""
    annotations = _annotations(cls)
    parameters = {} if is_dataclass(cls) else signature(cls).parameters
    for name in state.keys() - parameters.keys():
        require(_is_a(state[name], annotations.get(name, Any)), f"another type for {cls.__name__}.{name}")
    if is_dataclass(cls):
        return cls(**state)  # type: ignore[operator]
    fitted = {name: state.pop(name) for name in list(state) if name.endswith("_") and name[0] != "_"}
    estimator = cls(**state)
    vars(estimator).update(fitted)
    estimator._check_state()
    return estimator


def _is_a(value: Any, annotation: Any) -> bool:
    if annotation in _PLAIN:
        return isinstance(value, _PLAIN[annotation])
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_is_a(value, part) for part in parts)
    if origin is Literal:
        return isinstance(value, str) and value in parts
    if origin is tuple and isinstance(value, tuple):
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(parts) == len(value) and all(map(_is_a, value, parts))
    return isinstance(value, origin or annotation)
