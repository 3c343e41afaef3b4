"""Outputs that appear whole or not at all, and never replace an input."""

import errno
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_drafts: set[Path] = set()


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
        with writing(path), Path(path).open("wb") as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    with writing(path), _removed_at_end(draft):
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


@contextmanager
def writing(what: StrPath) -> Iterator[None]:
    """Name the output when there is no room for it, which the system's own error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM or error.__cause__:
            raise
        raise OSError(error.errno, f"cannot write {what}: {os.strerror(error.errno).lower()}") from error


@contextmanager
def _removed_at_end(draft: Path) -> Iterator[None]:
    """Also if a signal ends the process, which runs no `finally`. A program's own handlers stay."""
    is_main = threading.current_thread() is threading.main_thread()
    caught = [ending for ending in _ENDINGS if is_main and signal.getsignal(ending) == signal.SIG_DFL]
    owner = os.getpid()

    def end(ending: int, _: object) -> None:
        for path in list(_drafts) if os.getpid() == owner else ():  # A forked worker inherits this handler.
            path.unlink(missing_ok=True)
        signal.signal(ending, signal.SIG_DFL)
        signal.raise_signal(ending)
        raise SystemExit(128 + ending)  # The first process of a container survives its own signal.

    _drafts.add(draft)
    for ending in caught:
        signal.signal(ending, end)
    try:
        yield
    finally:
        draft.unlink(missing_ok=True)
        _drafts.discard(draft)
        for ending in caught:
            signal.signal(ending, signal.SIG_DFL)
