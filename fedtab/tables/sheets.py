"""What a workbook says about a sheet, and openpyxl's streaming reader passes over."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

from openpyxl.utils import range_boundaries

_LOCAL_DATES = {*range(27, 37), *range(50, 59), *range(71, 82)}
"""The built-in formats for Chinese, Japanese, Korean and Thai dates (ECMA-376, 18.8.30)."""
_OF_INTEREST = re.compile(rb"[<:](f[ >/]|mergeCell )")


@dataclass(frozen=True)
class Markup:
    """Rows count from 1, and columns from 0."""

    merged: dict[int, list[tuple[int, int, int]]] = field(default_factory=lambda: defaultdict(list))
    """By a range's first row: its first and last column, and its last row."""
    totals: set[int] = field(default_factory=set)
    uncalculated: dict[int, int] = field(default_factory=dict)
    """By column: the first row with a formula that has no result."""


def add_local_dates(book: Any) -> None:
    styles = enumerate(book._cell_styles)
    local = {index for index, style in styles if style.numFmtId in _LOCAL_DATES}
    book._date_formats = {*book._date_formats, *local}


def read_markup(archive: ZipFile, sheet: Any) -> Markup:
    path, markup = sheet._worksheet_path, Markup()
    folder, name = posixpath.split(path)
    if (links := f"{folder}/_rels/{name}.rels") in archive.namelist():
        for link in ElementTree.fromstring(archive.read(links)):
            if link.attrib["Type"].endswith("/table"):
                part = posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"]))
                table = ElementTree.fromstring(archive.read(part[1:])).attrib
                end = range_boundaries(table["ref"])[3] or 0
                markup.totals.update(range(end, 0, -1)[: int(table.get("totalsRowCount", 0))][:9])
    with archive.open(path) as xml:
        blocks = (block + xml.peek(16)[:16] for block in iter(partial(xml.read, 2**20), b""))  # type: ignore[attr-defined]
        if not any(map(_OF_INTEREST.search, blocks)):
            return markup
    zeros: dict[int, int] = {}
    has_result = False
    with archive.open(path) as xml:
        for _, element in ElementTree.iterparse(xml):
            tag = element.tag.rpartition("}")[2]
            if tag == "mergeCell":
                left, top, right, bottom = (n or 0 for n in range_boundaries(element.attrib["ref"]))
                markup.merged[top].append((left - 1, right - 1, bottom))
            elif tag == "c" and element.find("{*}f") is not None and "r" in element.attrib:
                column, row = (n or 0 for n in range_boundaries(element.attrib["r"])[:2])
                result = element.findtext("{*}v")
                if row in markup.totals:
                    continue
                if not result and element.get("t") != "str":
                    markup.uncalculated.setdefault(column - 1, row)
                zeros.setdefault(column - 1, row)
                has_result |= result not in (None, "", "0")
            elif tag == "row":
                element.clear()
    # Some libraries write 0 for each result, and leave it to Excel to calculate on opening.
    books = [name for name in archive.namelist() if name.endswith("workbook.xml")]
    if not has_result and any(b'fullCalcOnLoad="1"' in archive.read(name) for name in books):
        markup.uncalculated.update(zeros)
    return markup
