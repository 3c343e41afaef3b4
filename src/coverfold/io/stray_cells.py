"""Refusing a sheet that one far cell would make vast, before it is loaded."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

_MOST_BLANKS = 2**22  # A sheet is loaded as one rectangle, at 32 bytes a cell.
_BLANKS_PER_CELL = 20
_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>/]*+>(?!</)')  # A cell that has only a style is empty.
_PIECE = 2**22  # bytes


@dataclass
class _Extent:
    """How many cells of a sheet are filled, and the row and column of the furthest, counted from 1."""

    count: int = 0
    lowest: tuple[int, int] = (0, 0)
    rightmost: tuple[int, int] = (0, 0)

    def reach(self, row: int, column: int) -> None:
        self.lowest = max(self.lowest, (row, column))
        if column > self.rightmost[1]:
            self.rightmost = (row, column)


def check_extent(path: Path, sheets: Sequence[str]) -> None:
    """Only XML shows the places of cells cheaply, so the binary formats pass."""
    extents = {".xlsx": _excel, ".xlsm": _excel, ".ods": _open_document}.get(path.suffix.lower())
    if not extents:
        return
    try:
        with zipfile.ZipFile(path) as archive:
            found = dict(extents(archive, sheets))
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, ElementTree.ParseError) as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    for sheet, extent in found.items():
        if extent.lowest[0] * extent.rightmost[1] > _MOST_BLANKS + _BLANKS_PER_CELL * extent.count:
            cells = dict.fromkeys(f"{_letters(j)}{i}" for i, j in (extent.lowest, extent.rightmost))
            raise ValueError(
                f"{path}, sheet {sheet!r}: the cell {' or '.join(cells)} holds something, perhaps only a "
                "space, far from all others; delete it, or name another sheet with --sheet"
            )


def _excel(archive: zipfile.ZipFile, sheets: Sequence[str]) -> Iterator[tuple[str, _Extent]]:
    """Each sheet is a file, whose cells bear their names."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.attrib["Target"].removeprefix("/").removeprefix("xl/") for link in links}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        if _attribute(sheet, "name") not in sheets:
            continue
        extent, rest = _Extent(), b""
        with archive.open(f"xl/{targets[_attribute(sheet, 'id')]}") as file:
            while piece := file.read(_PIECE):
                text, _, rest = (rest + piece).rpartition(b"row>")
                cells = _FILLED_CELL.findall(text)
                extent.count += len(cells)
                for letters, row in dict(cells).items():  # The last cell of each column
                    extent.reach(int(row), _number(letters))
        yield _attribute(sheet, "name"), extent


def _open_document(archive: zipfile.ZipFile, sheets: Sequence[str]) -> Iterator[tuple[str, _Extent]]:
    """One file holds every sheet, and says how often each row and cell repeats."""
    extent, row = _Extent(), 0
    with archive.open("content.xml") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.endswith("}table-row"):
                row, column = row + int(_attribute(element, "number-rows-repeated") or 1), 0
                for cell in element:
                    column += int(_attribute(cell, "number-columns-repeated") or 1)
                    if _attribute(cell, "value-type"):
                        extent.count += 1
                        extent.reach(row, column)
                element.clear()
            elif element.tag.endswith("}table"):
                if _attribute(element, "name") in sheets:
                    yield _attribute(element, "name"), extent
                extent, row = _Extent(), 0


def _attribute(element: ElementTree.Element, name: str) -> str:
    """In whichever namespace."""
    return next((value for key, value in element.items() if key.rpartition("}")[2] == name), "")


def _number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _letters(number: int) -> str:
    return _letters((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""
