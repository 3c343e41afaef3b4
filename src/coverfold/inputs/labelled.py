"""xarray's arrays, read by the names of their dimensions. It is imported only if the user has done so."""

import sys
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

from coverfold.compute.arrays import Array

MEMBER_NAMES = ("member", "members", "number", "realization", "realisation", "ensemble", "ens", "member_id")
MEMBER_NAMES += ("ensemble_member", "sample", "draw", "particle", "hypothesis")  # type: ignore[assignment]
_VARIABLE = "variable of the dataset"


def is_labelled(value: Any) -> bool:
    """Whether this is a `DataArray` or a `Dataset`."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Dataset)


@dataclass(frozen=True, eq=False)
class Labels:
    """Labelled members. Each combination of the dimensions that are not theirs or a point's is a row."""

    array: Any
    weights: Any
    member: str
    point: tuple[str, ...]

    @staticmethod
    def member_of(values: Any) -> str | None:
        """The dimension that has a usual name for members."""
        names = {str(dim).lower(): dim for dim in values.dims}
        return next((names[name] for name in MEMBER_NAMES if name in names), None)

    @classmethod
    def of(cls, values: Any, weights: Any, member: str | None) -> Self:
        """A dataset's variables are the numbers of a point."""
        if (found := member or cls.member_of(values)) not in values.dims or not found:
            raise ValueError(f"say which dimension runs over members: member= one of {list(values.dims)}")
        array = _one_array(values)
        return cls(array, weights, found, (_VARIABLE,) if _VARIABLE in array.dims else ())

    @property
    def rows(self) -> list[str]:
        """The dimensions of the rows, of which the last runs fastest."""
        return [dim for dim in self.array.dims if dim not in (self.member, *self.point)]

    def with_points(self, shape: tuple[int, ...] | None) -> Self:
        """With the last dimensions that have these sizes as a point's."""
        if self.point or not shape or prod(shape) == 1:
            return self
        point: list[str] = []
        for size in reversed(shape):
            if not (fits := [dim for dim in self.rows if self.array.sizes[dim] == size and dim not in point]):
                raise ValueError(
                    f"samples have the dimensions {dict(self.array.sizes)}, but a point has shape {shape}"
                )
            point.insert(0, fits[-1])
        return replace(self, point=tuple(point))

    def arrays(self) -> tuple[Array, Any]:
        """`(rows, members, *shape)` points, and their weights."""
        points = self._flat(self.array, [self.member, *self.point])
        if not is_labelled(self.weights):
            return points, self.weights
        return points, self._flat(self._matched(self.weights, "weights", self.member), [self.member])

    def align(self, values: Any, name: str) -> Any:
        """One entry a row, matched by labels, and repeated along any dimension that it lacks."""
        if name == "X" and hasattr(values, "data_vars"):
            import pandas as pd

            return pd.DataFrame({str(key): self.align(own, f"X[{key!r}]") for key, own in values.items()})
        values = self._matched(_one_array(values), name)
        others = [dim for dim in values.dims if dim not in (*self.rows, *self.point)]
        if others and name != "X" and len(self.point) != len(others):
            raise ValueError(f"{name} has the dimensions {others}, which the samples' rows {self.rows} lack")
        return self._flat(values, [*(dim for dim in self.point if dim in values.dims), *others])

    def _matched(self, values: Any, name: str, *also: str) -> Any:
        """The values at the samples' own labels."""
        for dim in (*self.rows, *self.point, *also):
            if dim in values.indexes and dim in self.array.indexes:
                ours, theirs = self.array.indexes[dim], values.indexes[dim]
                if len(lacking := ours.difference(theirs)) and not (
                    dim == _VARIABLE and len(lacking) == len(ours)
                ):
                    raise ValueError(f"{name} has no {dim} {lacking[0]!r}, which the samples have")
                values = values if len(lacking) or ours.equals(theirs) else values.sel({dim: ours})
            if values.sizes.get(dim, self.array.sizes[dim]) != self.array.sizes[dim]:
                raise ValueError(
                    f"{name} has {values.sizes[dim]} of {dim}, and the samples {self.array.sizes[dim]}"
                )
        return values

    def _flat(self, values: Any, inner: list[str]) -> Array:
        sizes = {dim: values.sizes.get(dim) or self.array.sizes[dim] for dim in (*self.rows, *inner)}
        rows = prod(sizes[dim] for dim in self.rows)
        return values.variable.set_dims(sizes).to_numpy().reshape(rows, *(sizes[dim] for dim in inner))


def _one_array(values: Any) -> Any:
    if not hasattr(values, "data_vars"):
        return values
    return values.to_dataarray(_VARIABLE) if len(values.data_vars) > 1 else next(iter(values.values()))
