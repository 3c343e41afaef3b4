"""A NetCDF file as a table, with a row for each combination of the wanted variables' dimensions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from coverfold.compute.threads import blocks
from coverfold.io.columns import Column, matches
from coverfold.io.sources import Block, Source, reading_as

NETCDF_SUFFIXES = (".nc", ".nc4", ".netcdf")
_MOST_ROWS = 2**27


class NetcdfSource(Source):
    """It offers every variable, but gives cells only for those that have no other dimensions than these."""

    typed = True

    def __init__(self, path: Path, wanted: Sequence[Column]) -> None:
        try:
            import xarray
        except ImportError:
            raise ValueError(f"to read {path}, run: pip install 'coverfold[xarray]'") from None
        self.place, self._path = str(path), path
        with reading_as("NetCDF", path, OSError, ValueError):
            self._data = data = xarray.open_dataset(path, decode_timedelta=False)
        every = [str(name) for name in dict.fromkeys([*data.dims, *data.variables])]
        found = [[every[j] for j in matches(column.name, every)] for column in wanted]
        # The largest variable sets the order of the rows.
        chosen = sorted((data[name] for own in found for name in own), key=lambda variable: -variable.ndim)
        self.dimensions = tuple(dict.fromkeys(str(dim) for variable in chosen for dim in variable.dims))
        within = [name for name in every if set(data[name].dims) <= set(self.dimensions)]
        self.names = within if found and all(found) else every
        self._shape = tuple(data.sizes[dim] for dim in self.dimensions)
        if np.prod(self._shape, dtype=float) > _MOST_ROWS:
            raise ValueError(
                f"{path} has over {_MOST_ROWS:,} values of {self.dimensions}; select a part of it"
            )

    def blocks(self, rows: int, passed_over: Counter[str]) -> Iterator[Block]:
        for block in blocks(int(np.prod(self._shape)), rows):
            lines = np.arange(block.start, block.stop)
            is_flat = not (self._shape and len(lines))  # NumPy cannot unravel no rows, or no dimensions.
            at = (lines,) * len(self._shape) if is_flat else np.unravel_index(lines, self._shape)
            columns = [pa.array(np.atleast_1d(values[at]), from_pandas=True) for values in self._values]
            yield Block(pa.table(columns, self.names), lines + 1, np.full(len(lines), len(self.names)))

    def where(self, line: int) -> str:
        at = zip(self.dimensions, np.unravel_index(line - 1, self._shape), strict=True)
        return ", ".join([self.place, *(f"{dim} {self._data[dim].to_numpy()[j]}" for dim, j in at)])

    @cached_property
    def _values(self) -> list[np.ndarray]:
        """Views of the variables, each repeated along the dimensions that it lacks."""
        sizes, found = dict(zip(self.dimensions, self._shape, strict=True)), []
        with reading_as("NetCDF", self._path, OSError, ValueError), self._data:
            for name in self.names:
                variable = self._data[name].variable
                variable = variable.astype(str) if variable.dtype.kind in "OS" else variable
                found.append(variable.to_base_variable().set_dims(sizes).to_numpy())
        return found
