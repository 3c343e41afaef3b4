"""The container: an uncompressed zip of one JSON document, numbered `.npy` arrays and a digest of them all.

Nothing is compressed, so reading a file needs memory in proportion to its size, whatever it declares.
"""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator
from math import prod
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from coverfold.compute.arrays import Array

FORMAT = 2
MOST_BYTES = 8 * 2**30
MOST_JSON_BYTES = 32 * 2**20
DOCUMENT, DIGEST = "model.json", "sha256.txt"
_DTYPES = {np.dtype(code).newbyteorder("<") for code in "?bBhHiIqQefd"}
_HEADER_BYTES = 1024  # More than the header of any array, and than zip's records of it


class Refusal(ValueError):
    """What is wrong with a file, worded to follow its name."""


def write_archive(file: BinaryIO, document: dict[str, Any], arrays: list[Array]) -> None:
    """The same contents give the same bytes."""
    text = json.dumps({"coverfold_format": FORMAT, **document}, allow_nan=False, separators=(",", ":"))
    _check_sizes(len(text), len(text) + sum(array.nbytes + _HEADER_BYTES for array in arrays) + _HEADER_BYTES)
    digest = hashlib.sha256()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in _members(text, arrays):
            digest.update(content)
            archive.writestr(_entry(name), content)
        archive.writestr(_entry(DIGEST), digest.hexdigest())


def read_archive(file: BinaryIO) -> tuple[dict[str, Any], list[Array]]:
    """The document and the arrays, if they are whole and as they were written."""
    size = file.seek(0, os.SEEK_END)
    _check_sizes(0, size)
    with _open(file) as archive:
        entries = archive.infolist()
        if DOCUMENT not in archive.namelist():
            raise Refusal(f"is not a coverfold model, or is damaged: it holds no {DOCUMENT}")
        _check_sizes(archive.getinfo(DOCUMENT).file_size, sum(entry.file_size for entry in entries))
        text = _read(archive, DOCUMENT, size)
        document, digest, arrays = json.loads(text), hashlib.sha256(text), []
        _check_format(document["coverfold_format"])
        if sum(entry.file_size for entry in entries) > size:
            raise Refusal("is damaged or was altered: its members claim more bytes than it has")
        for number in range(len(entries) - 2):
            content = _read(archive, _array_name(number), size)
            digest.update(content)
            arrays.append(_as_array(content))
        if _read(archive, DIGEST, size) != digest.hexdigest().encode():
            raise Refusal("was altered after it was saved: its contents do not match their checksum")
    # An empty array costs no bytes however long one of its axes is, yet code may loop over that axis.
    if any(prod(filter(None, array.shape)) > size + 2**16 for array in arrays):
        raise Refusal("is oversized: an empty array claims more rows than the file could describe")
    return document, arrays


def is_storable(dtype: np.dtype[Any]) -> bool:
    """Only truth values, numbers and text are: an array of objects would need pickle."""
    return dtype.newbyteorder("<") in _DTYPES or (dtype.kind == "U" and dtype.itemsize > 0)


def _members(text: str, arrays: list[Array]) -> Iterator[tuple[str, bytes]]:
    yield DOCUMENT, text.encode()
    for number, array in enumerate(arrays):
        content = io.BytesIO()
        npy.write_array(content, array.astype(array.dtype.newbyteorder("<"), copy=False), (1, 0), False)
        yield _array_name(number), content.getvalue()


def _array_name(number: int) -> str:
    return f"arrays/{number}.npy"


def _entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)  # Dated 1980
    entry.create_system, entry.external_attr = 3, 0o644 << 16  # Unix, wherever it is written
    return entry


def _check_sizes(document: int, total: int) -> None:
    if document > MOST_JSON_BYTES:
        raise Refusal(
            f"is oversized: its names, labels and settings take {document:,} bytes, "
            f"and the limit is {MOST_JSON_BYTES >> 20} MiB"
        )
    if total > MOST_BYTES:
        raise Refusal(f"is oversized: it takes {total:,} bytes, and the limit is {MOST_BYTES >> 30} GiB")


def _check_format(found: Any) -> None:
    if type(found) is not int or found < 1:
        raise Refusal("is damaged or was altered: it states no format")
    if found > FORMAT:
        raise Refusal(f"is newer than this coverfold: it has format {found}, not {FORMAT}; upgrade coverfold")


def _open(file: BinaryIO) -> zipfile.ZipFile:
    file.seek(0)
    starts_as_zip = b"PK\x03\x04".startswith(file.read(4))
    if not zipfile.is_zipfile(file):
        raise Refusal("is cut short: its end is missing" if starts_as_zip else "is not a coverfold model")
    return zipfile.ZipFile(file)


def _read(archive: zipfile.ZipFile, name: str, file_size: int) -> bytes:
    entry = archive.getinfo(name)
    if entry.compress_type != zipfile.ZIP_STORED:
        raise Refusal(f"was altered after it was saved: {name} is compressed, and coverfold never does that")
    if not (
        entry.compress_size == entry.file_size and 0 <= entry.header_offset < file_size - entry.file_size
    ):
        raise Refusal(f"is damaged or was altered: {name} does not lie within the file")
    return archive.read(entry)


def _as_array(content: bytes) -> Array:
    """NumPy's own reader would allocate whatever the header declares."""
    stream = io.BytesIO(content)
    if npy.read_magic(stream) != (1, 0):
        raise Refusal("is damaged or was altered: an array has an unknown header")
    shape, fortran_order, dtype = npy.read_array_header_1_0(stream, max_header_size=_HEADER_BYTES)
    if not is_storable(dtype):
        raise Refusal(f"was altered after it was saved: it holds an array of type {dtype}")
    if min(shape, default=0) < 0 or prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise Refusal(f"is damaged or was altered: an array declares the shape {shape}, but is not that size")
    values = np.frombuffer(content, dtype, offset=stream.tell()).astype(dtype.newbyteorder("="))
    return values.reshape(shape, order="F" if fortran_order else "C")
