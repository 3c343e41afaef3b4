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
from coverfold.io.model.archive import Refusal
from coverfold.io.model.classes import class_named
from coverfold.io.model.generators import build_source
from coverfold.manifolds import Manifold

MOST_DEPTH = 32
_MOST_SIZE = 6 * 50_000  # A model names its manifold up to six times.
_GENERATOR_SIZE = 100
_PLAIN: dict[Any, Any] = {bool: bool | np.bool_, int: Integral, float: Real, Array: np.ndarray, Any: object}
_annotations = cache(get_type_hints)


class Reader:
    """Undoes `Writer`. `take_back` finds the user's code from an argument of `load` and a label."""

    def __init__(self, arrays: list[Array], take_back: Callable[[str, str], Any]) -> None:
        # Each array is handed out once, so that a small file cannot stand for a large model.
        self._arrays, self._take_back = dict(enumerate(arrays)), take_back
        self._size = 0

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
                entries = self.read(pairs, depth)
                # Other keys can be chosen to share one hash, which makes a dict quadratically slow.
                require(all(_is_column(key) for key, _ in entries), "keys that are names or positions")
                return dict(entries)
            case {"array": int(number)} if number in self._arrays:
                return self._arrays.pop(number)
            case {"scalar": int(number)} if number in self._arrays:
                return self._arrays.pop(number).reshape(())[()]
            case {"random": dict(parts)}:
                self._count(_GENERATOR_SIZE)
                return build_source(**self._each(parts, depth))
            case {"outside": "manifold" | "weighting" | "estimator" as argument, "label": str(label)}:
                return self._take_back(argument, label)
            case {"class": str(name), "fields": dict(parts)}:
                cls, state = class_named(name), self._each(parts, depth)
                if issubclass(cls, Manifold):
                    self._count(_manifold_size(name, state))
                return _build(cls, state)
        raise ValueError(f"it holds {str(node)[:60]}, which stands for no value")

    def _each(self, parts: dict[str, Any], depth: int) -> dict[str, Any]:
        return {name: self.read(part, depth + 1) for name, part in parts.items()}

    def _count(self, size: int) -> None:
        """A few bytes can name a manifold that takes hours or gigabytes to set up, so sizes are added up."""
        self._size += size
        if self._size > _MOST_SIZE:
            raise Refusal(
                "is oversized: the limit for its manifold is 50,000 coordinates, matrices of 800 rows, "
                "or 20 factors with a symmetry"
            )


def _manifold_size(name: str, state: dict[str, Any]) -> int:
    size = max([1, *(int(state[key]) for key in ("n", "dim", "parts") if state.get(key) is not None)])
    if name in ("SPD", "Stiefel", "Grassmann"):
        return 1 + size**2 // 13
    return size if state.get("symmetry") is None else 2500


def _is_column(key: Any) -> bool:
    return isinstance(key, str) or (isinstance(key, Integral) and abs(int(key)) < 2**32)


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
