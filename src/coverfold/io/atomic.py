"""Outputs that appear whole or not at all, and never replace an input."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]


def check_output(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse an output that cannot be written or would change an input. Call it before long work."""
    target = Path(path).resolve()
    for source in map(Path, inputs):
        if source.is_dir() and target.is_relative_to(source.resolve()):
            raise ValueError(f"the output {path} lies inside the input folder {source}; write it elsewhere")
        files = source.rglob("*") if source.is_dir() else [source]
        if target == source.resolve() or (
            target.exists() and any(file.exists() and target.samefile(file) for file in files)
        ):
            raise ValueError(f"the output {path} would overwrite the input {source}; give it another name")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if not os.access(path if Path(path).exists() else target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: permission denied")


@contextmanager
def atomic_write(path: StrPath, inputs: Iterable[StrPath] = ()) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    check_output(path, inputs)
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device must not be replaced.
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
