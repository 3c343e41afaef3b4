"""Refusing a sheet that one far cell would make vast, before it is loaded."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

_MOST_BLANKS = 2**22  # A sheet is loaded as one rectangle, at 32 bytes a cell.
_BLANKS_PER_CELL = 20
_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>/]*+>(?!</)')  # A cell that has only a style is empty.
_PIECE = 2**22  # bytes


def check_extent(path: Path, sheets: Sequence[str]) -> None:
    """Only the XML of .xlsx and .xlsm shows the places of cells cheaply; other formats pass."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return
    try:
        with zipfile.ZipFile(path) as archive:
            for sheet, member in _members(archive).items():
                if sheet in sheets and (cell := _stray_cell(archive, member)):
                    raise ValueError(
                        f"{path}, sheet {sheet!r}: the cell {cell} holds something, perhaps only a space, "
                        "far from all others; delete it, or name another sheet with --sheet"
                    )
    except (zipfile.BadZipFile, zlib.error, KeyError, ElementTree.ParseError) as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """The file that holds each sheet."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.attrib["Target"].removeprefix("/").removeprefix("xl/") for link in links}
    return {
        sheet.attrib["name"]: f"xl/{targets[value]}"
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id") and value in targets
    }


def _stray_cell(archive: zipfile.ZipFile, member: str) -> str | None:
    """The lowest or the rightmost cell, if the rectangle that reaches both is large and nearly empty."""
    count, rows, columns, lowest, rightmost = 0, 0, 0, b"", b""
    with archive.open(member) as file:
        rest = b""
        while piece := file.read(_PIECE):
            text, end, rest = (rest + piece).rpartition(b"row>")
            cells = _FILLED_CELL.findall(text + end)
            count += len(cells)
            if cells:
                rows, lowest = int(cells[-1][1]), b"".join(cells[-1])
            for letters, row in dict(cells).items():
                if (column := _column_number(letters)) > columns:
                    columns, rightmost = column, letters + row
    if rows * columns <= _MOST_BLANKS + _BLANKS_PER_CELL * count:
        return None
    return " or ".join(dict.fromkeys(cell.decode() for cell in (lowest, rightmost)))


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
