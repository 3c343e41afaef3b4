"""An estimator together with the columns that it reads, which is what a command saves."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from coverfold.compute.arrays import require
from coverfold.io.columns import Column, Earlier, ReadOptions
from coverfold.io.model_file import read_model, write_model
from coverfold.io.response import ResponseFormat


@dataclass(frozen=True, kw_only=True)
class SavedModel:
    """`columns` holds every column that the fit read, with its kind, codes, range and labels."""

    estimator: Any
    response: ResponseFormat
    columns: tuple[Column, ...]
    covariates: tuple[str, ...]
    options: Earlier  # How the fit's file was read

    def __post_init__(self) -> None:
        known = {column.name for column in self.columns}
        require(known >= {*self.response.names, *self.inputs}, "a description of each column that it reads")
        ReadOptions(**asdict(self.options))  # It refuses options that the command line would.

    @property
    def inputs(self) -> list[str]:
        """The columns that a set depends on."""
        return list(self.covariates)

    def columns_named(self, names: Sequence[str]) -> list[Column]:
        """What to ask a later table for."""
        known = {column.name: column for column in self.columns}
        return [known[name] for name in names]

    def save(self, path: Path, inputs: Iterable[Path]) -> None:
        """Write one file, which `coverfold.load` opens too."""
        self.estimator.n_jobs = -1  # The file must not depend on --jobs.
        # The response may be of a subclass that checks later tables, and only the base class is saved.
        response = ResponseFormat(**asdict(self.response))
        write_model(replace(self, response=response), path, None, inputs)


def read_saved(path: Path, command: str) -> Any:
    """What a model file holds, which may be a bare estimator. `command` is the one that makes such a file."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no model file {path}; {command} writes one")
    return read_model(path, {}, with_columns=True)[0]
