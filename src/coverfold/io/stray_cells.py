"""Refusing a sheet that one far cell would make vast, before it is loaded."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from coverfold.io.sources import reading_as

_MOST_BLANKS = 2**22  # A sheet is loaded as one rectangle, at 32 bytes a cell.
_BLANKS_PER_CELL = 20
_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>/]*+>(?!</)')  # A cell that has only a style is empty.
_PIECE = 2**22  # bytes


# A sheet's name, the number of its filled cells, and the last filled row of each column, counted from 1
Extent = tuple[str, int, dict[int, int]]


def check_extent(path: Path, sheets: Sequence[str]) -> None:
    """Refuse a sheet that is nearly all blanks. Only the XML formats show this cheaply, so others pass."""
    if not (scan := {".xlsx": _excel, ".xlsm": _excel, ".ods": _open_document}.get(path.suffix.lower())):
        return
    errors = zipfile.BadZipFile, zlib.error, KeyError, ValueError, ElementTree.ParseError
    with reading_as("a workbook", path, *errors), zipfile.ZipFile(path) as archive:
        extents = list(scan(archive, sheets))
    for sheet, count, ends in extents:
        if ends and max(ends) * max(ends.values()) > _MOST_BLANKS + _BLANKS_PER_CELL * count:
            lowest = max(ends, key=lambda j: (ends[j], j))
            cells = dict.fromkeys(f"{_letters(j)}{ends[j]}" for j in (lowest, max(ends)))
            raise ValueError(
                f"{path}, sheet {sheet!r}: the cell {' or '.join(cells)} holds something, perhaps only a "
                "space, far from all others; delete it, or name another sheet with --sheet"
            )


def _excel(archive: zipfile.ZipFile, sheets: Sequence[str]) -> Iterator[Extent]:
    """Each sheet is a file of the archive, in which every cell states its address."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.attrib["Target"].removeprefix("/").removeprefix("xl/") for link in links}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        if (name := _attribute(sheet, "name")) in sheets:
            count, ends, rest = 0, dict[bytes, bytes](), b""
            with archive.open(f"xl/{targets[_attribute(sheet, 'id')]}") as file:
                while piece := file.read(_PIECE):
                    text, _, rest = (rest + piece).rpartition(b"row>")
                    ends.update(cells := _FILLED_CELL.findall(text))
                    count += len(cells)
            yield name, count, {_number(letters): int(row) for letters, row in ends.items()}


def _open_document(archive: zipfile.ZipFile, sheets: Sequence[str]) -> Iterator[Extent]:
    """One file holds every sheet, and says how often each row and cell repeats."""
    count, ends, row = 0, {}, 0
    for _, element in ElementTree.iterparse(archive.open("content.xml")):
        if element.tag.endswith("}table-row"):
            row, column = row + int(_attribute(element, "number-rows-repeated") or 1), 0
            for cell in element:
                column += int(_attribute(cell, "number-columns-repeated") or 1)
                if _attribute(cell, "value-type"):
                    count, ends[column] = count + 1, row
            element.clear()
        elif element.tag.endswith("}table"):
            if (name := _attribute(element, "name")) in sheets:
                yield name, count, ends
            count, ends, row = 0, {}, 0


def _attribute(element: ElementTree.Element, name: str) -> str:
    """An attribute, whatever its namespace."""
    return next((value for key, value in element.items() if key.rpartition("}")[2] == name), "")


def _number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _letters(number: int) -> str:
    return _letters((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""
