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
from coverfold.io.model.generators import build_source
from coverfold.io.model.outside import ARGUMENTS
from coverfold.io.model.records import KINDS, UPGRADES, Node, attributes, evaluator
from coverfold.manifolds import Manifold

MOST_DEPTH = 32
MOST_COORDINATES = 20_000
_MOST_SIZE = 16 * MOST_COORDINATES  # Several parts of a model name its manifold.
_GENERATOR_SIZE = 100
_PLAIN: dict[Any, Any] = {bool: bool | np.bool_, int: Integral, float: Real, Array: np.ndarray, Any: object}
_annotations = cache(get_type_hints)


class Reader:
    """Undoes `Writer`. `take_back` finds the user's code from an argument of `load` and a label."""

    def __init__(self, arrays: list[Array], take_back: Callable[[str, str], Any]) -> None:
        self._arrays, self._take_back = list(arrays), take_back
        self._used: set[int] = set()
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
            case {"array": int(number)}:
                return self._array(number)
            case {"scalar": int(number)}:
                return self._array(number).reshape(())[()]
            case {"random": dict(parts)}:
                self._count(_GENERATOR_SIZE, self._size)
                return build_source(**self._each(parts, depth))
            case {"outside": str(argument), "label": str(label)} if argument in ARGUMENTS:
                return self._take_back(argument, label)
            case {"record": str(kind), "fields": dict(parts)} if kind in UPGRADES:
                return self.read(UPGRADES[kind](parts, self._arrays), depth)
            case {"record": str(kind), "fields": dict(parts)}:
                return self._record(kind, parts, depth)
        raise ValueError(f"it holds {str(node)[:60]}, which stands for no value")

    def _array(self, number: int) -> Array:
        """Each array is handed out once, so that a small file cannot stand for a large model."""
        require(number not in self._used and 0 <= number < len(self._arrays), "one use of each array")
        self._used.add(number)
        return self._arrays[number]

    def _record(self, kind: str, parts: Node, depth: int) -> Any:
        _check_kind(kind)
        held, cls, before = attributes(kind), evaluator(kind), self._size
        if odd := held.keys() ^ parts.keys():
            raise ValueError(f"{kind} {'lacks the' if min(odd) in held else 'has no'} field {min(odd)[:60]}")
        state = {held[field]: value for field, value in self._each(parts, depth).items()}
        if issubclass(cls, Manifold):
            self._count(_manifold_size(cls, state), before)
        return _build(cls, state)

    def _each(self, parts: dict[str, Any], depth: int) -> dict[str, Any]:
        return {name: self.read(part, depth + 1) for name, part in parts.items()}

    def _count(self, size: int, before: int) -> None:
        """A few bytes can name a manifold that takes hours or gigabytes to set up, so sizes are added up."""
        self._size += size
        if self._size - before > MOST_COORDINATES or self._size > _MOST_SIZE:
            raise Refusal(
                f"is oversized: the limit for a manifold is {MOST_COORDINATES:,} coordinates, "
                "matrices of 500 rows, or 10 factors with a symmetry"
            )


def _check_kind(kind: str) -> None:
    if kind in KINDS.values():
        return
    name, _, version = kind.partition("/")
    for known in KINDS.values():
        if known.startswith(f"{name}/") and int(version) > int(known.partition("/")[2]):
            raise Refusal(f"is newer than this coverfold: it holds {kind}, not {known}; upgrade coverfold")
    raise ValueError(f"it names {kind[:60]!r}, which is no kind of record")


def _manifold_size(cls: type[Manifold], state: dict[str, Any]) -> int:
    """The cost of setting it up, in coordinates. Its largest whole-number argument is taken for its size."""
    size = max([1, *(int(value) for value in state.values() if isinstance(value, Integral))])
    if cls._needs_square_matrices:
        return 1 + size**2 * (MOST_COORDINATES - 1) // 500**2
    return size if state.get("symmetry") is None else MOST_COORDINATES // 11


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
    estimator = cls.__new__(cls)  # A constructor may set to work on parameters that nothing has checked yet.
    vars(estimator).update(state)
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
